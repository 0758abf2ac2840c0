"""pAUCEns with strong weak learners, for the nodes of a soft cascade.

As on tables, a weak learner is a group of boosted trees with real-valued leaves, which are fitted
to the sample weights of the FPR range, and the structural SVM sets each group's coefficient. These
trees are too shallow to separate their training windows, so no samples are withheld for the SVM.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cascado._types import Floats
from cascado.learners.adaboost import AdaBoost
from cascado.learners.ensemble import EMPTY, Ensemble
from cascado.learners.pauc import PAUCEns
from cascado.learners.protocols import Source, do_nothing

_ROUNDS_PER_GROUP = 8
# Negatives that rank above the FPR range, or below this multiple of its end, have their weight
# scaled by the second number.
_RANGE_MULTIPLE, _OUT_OF_RANGE_WEIGHT = 2, 0.1
# A few coefficients need less regularization than a hundred stumps.
_NU_FACTOR = 3
# The SVM raises the coefficients, which speeds up a short sum and overfits a long one. So beyond
# this many trees, ν falls with the square of their number.
_MAX_FULL_NU_TREE_COUNT = 64


@dataclass(frozen=True)
class NodeTrees:
    """A `Learner` whose `booster` grows the trees, and whose `svm` has the range of rates and ν."""

    svm: PAUCEns
    booster: AdaBoost

    def extend(
        self,
        source: Source,
        rounds: int,
        earlier: Ensemble = EMPTY,
        *,
        reweight: bool = False,
        on_round: Callable[[], None] = do_nothing,
    ) -> Ensemble:
        """Return `earlier` plus up to `rounds` trees fitted to `source`; `reweight` is ignored."""
        base_scores = earlier.scores(source)
        groups, outputs, scores = list[Ensemble](), [], base_scores.copy()
        for start in range(0, rounds, _ROUNDS_PER_GROUP):
            count = min(_ROUNDS_PER_GROUP, rounds - start)
            shifted_scores = scores + self._compute_score_shifts(source, scores)
            if not len(group := self.booster.fit_trees(source, shifted_scores, count, on_round)):
                break
            groups.append(group)
            outputs.append(group.scores(source).astype(np.float32))
            scores += outputs[-1]
        if not groups:
            return earlier
        nu_decay = min(_MAX_FULL_NU_TREE_COUNT / (len(earlier) + rounds), 1) ** 2
        svm = replace(self.svm, nu=_NU_FACTOR * nu_decay * self.svm.nu)
        coefficients, details = svm.fit_coefficients(
            source, np.array(outputs), np.ones(len(groups)), base_scores
        )
        pairs = zip(coefficients, groups, strict=True)
        leaves = np.concatenate([coefficient * group.leaves for coefficient, group in pairs])
        return earlier.plus([tree for group in groups for tree in group.trees], leaves, **details)

    def _compute_score_shifts(self, source: Source, scores: Floats) -> Floats:
        """Return the changes of `scores` that reduce the exponential loss outside the range."""
        sign, (min_fpr, max_fpr) = self.svm.get_oriented_range()
        is_negative, oriented_scores = source.positive != (sign > 0), sign * scores
        quantiles = max(1 - _RANGE_MULTIPLE * max_fpr, 0), 1 - min_fpr
        low, high = np.quantile(oriented_scores[is_negative], quantiles)
        is_outside = is_negative & ((oriented_scores < low) | (oriented_scores > high))
        return np.where(is_outside, sign * np.log(_OUT_OF_RANGE_WEIGHT), 0.0)
