"""Stagewise boosting on the exponential loss: AdaBoost and its two asymmetric variants.

Arrays with one entry per class are in the order (negative, positive).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cascado._checks import check_positive
from cascado._types import Floats
from cascado.learners.ensemble import FittedTrees, StagewiseLearner
from cascado.learners.protocols import Criterion, Source, compute_balanced_weights
from cascado.learners.trees import grow_tree, select_leaf_votes

_CRITERIA: dict[str, Criterion] = {"discrete": "edge", "real": "purity", "gentle": "squares"}
# The weight of a discrete weak learner that makes no errors.
_MAX_STEP = 10.0


@dataclass(frozen=True)
class AdaBoost(StagewiseLearner):
    """Discrete, real or gentle AdaBoost. The classes start with equal total weight.

    Parameters
    ----------
    variant
        A `"discrete"` weak learner votes ±w (Freund and Schapire). A `"real"` one gives each leaf
        its half log-odds (Schapire and Singer), a `"gentle"` one its mean label (Friedman et al.).
    learning_rate
        The factor on every leaf value.
    max_weight
        The cap on a sample's fraction of the total weight, which keeps mislabelled samples from
        dominating. It is raised to at least eight times the largest initial weight.
    max_depth
        The depth of the weak learners; 1 is a stump.
    """

    variant: Literal["discrete", "real", "gentle"] = "discrete"
    learning_rate: float = 1.0
    max_weight: float = 1.0
    max_depth: int = 1

    def __post_init__(self) -> None:
        if self.variant not in _CRITERIA:
            raise ValueError(f"variant is {self.variant!r}; expected one of {list(_CRITERIA)}")
        check_positive("learning_rate", self.learning_rate, 1)
        check_positive("max_weight", self.max_weight, 1)
        super().__post_init__()

    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield trees fitted to the signed sample weights cost · y · exp(−cost · y · score)."""
        classes, leaf_count = source.positive.view(np.uint8), 2**self.max_depth
        costs, round_factors = self._get_class_costs(), self._get_round_factors(rounds)
        weights = compute_balanced_weights(source, costs[classes] * scores)
        weights *= (costs * round_factors)[classes]
        cap = max(self.max_weight, 8 * float(np.abs(compute_balanced_weights(source)).max()))
        while True:
            capped = weights.clip(-cap, cap) if self.max_weight < 1 else weights
            if not (grown := grow_tree(source, capped, self.max_depth, _CRITERIA[self.variant])):
                return
            tree, leaf_indices = grown
            # One bin per class and leaf.
            bins = (leaf_indices + leaf_count * classes).astype(np.intp)
            sums = np.bincount(bins, capped, 2 * leaf_count)
            fractions = np.abs(sums.reshape(2, leaf_count)) / np.abs(sums).sum()
            leaf_values = self.learning_rate * self._compute_leaf_values(fractions, len(classes))
            yield tree, leaf_values
            exponents = np.outer(costs * [1, -1], leaf_values)
            factors = np.exp(exponents) * round_factors[:, np.newaxis]
            totals = sums if capped is weights else np.bincount(bins, weights, 2 * leaf_count)
            weights *= (factors.ravel() / (factors.ravel() * np.abs(totals)).sum()).take(bins)

    def _get_class_costs(self) -> Floats:
        """Return each class's factor on the exponent of the loss."""
        return np.ones(2)

    def _get_round_factors(self, rounds: int) -> Floats:
        """Return the factor on each class's sample weights in each of `rounds` rounds."""
        return np.ones(2)

    def _compute_leaf_values(self, fractions: Floats, sample_count: int) -> Floats:
        """Return the leaf values for `fractions` of the total weight, given as (class, leaf)."""
        negative, positive = fractions
        if self.variant == "real":
            # Smoothing by the mean weight of a sample keeps the value of a pure leaf finite.
            odds = (positive + 1 / sample_count) / (negative + 1 / sample_count)
            return np.asarray(np.log(odds) / 2)
        if self.variant == "gentle":
            leaf_weights = np.maximum(positive + negative, 1e-300)
            return np.asarray((positive - negative) / leaf_weights)
        votes = np.array(select_leaf_votes(positive - negative))
        correct = np.array([negative[~votes].sum(), positive[votes].sum()])
        incorrect = np.array([negative[votes].sum(), positive[~votes].sum()])
        step = self._compute_step(correct, incorrect)
        leaf_values = np.where(votes, step, -step)
        return np.asarray(leaf_values)

    def _compute_step(self, correct: Floats, incorrect: Floats) -> float:
        """Return a discrete tree's weight from each class's `correct` and `incorrect` weight."""
        odds = correct.sum() / max(incorrect.sum(), 1e-300)
        return min(float(np.log(odds)) / 2, _MAX_STEP)


@dataclass(frozen=True, kw_only=True)
class _AsymmetricAdaBoost(AdaBoost):
    """AdaBoost with `asymmetry`, the cost of a positive relative to that of a negative."""

    asymmetry: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("asymmetry", self.asymmetry)


@dataclass(frozen=True)
class AsymBoost(_AsymmetricAdaBoost):
    """AdaBoost in which a miss costs `asymmetry` times a false positive (Viola and Jones, 2001).

    The extra weight of the positives is applied in equal factors over all rounds, so that the first
    weak learner cannot cancel it.
    """

    def _get_round_factors(self, rounds: int) -> Floats:
        return np.array([self.asymmetry ** (sign / (2 * rounds)) for sign in (-1, 1)])


@dataclass(frozen=True)
class CostSensitiveAdaBoost(_AsymmetricAdaBoost):
    """Minimizes Σ exp(−cost · y · score), where a positive costs `asymmetry` times a negative and
    the two costs average 1 (Masnadi-Shirazi and Vasconcelos, 2011).

    Each round selects the weak learner first and its weight second.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.variant != "discrete":
            raise ValueError("cost-sensitive AdaBoost has only the discrete variant")

    def _get_class_costs(self) -> Floats:
        return np.array([2 * cost / (1 + self.asymmetry) for cost in (1, self.asymmetry)])

    def _compute_step(self, correct: Floats, incorrect: Floats) -> float:
        """Return the tree weight that minimizes the loss; it has no closed form."""
        from scipy.optimize import brentq

        costs = self._get_class_costs()

        def compute_slope(step: float) -> float:
            growth, decay = np.exp(costs * step), np.exp(-costs * step)
            return float((incorrect * growth - correct * decay).sum())

        if compute_slope(0) >= 0:
            return 0.0
        return _MAX_STEP if compute_slope(_MAX_STEP) <= 0 else brentq(compute_slope, 0, _MAX_STEP)
