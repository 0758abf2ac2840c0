"""Least-squares boosting (Friedman, 2001), for quantities such as a box's offset."""

from collections.abc import Callable

import numpy as np

from cascado._types import Floats
from cascado.learners.ensemble import EMPTY, Ensemble
from cascado.learners.protocols import Source, do_nothing
from cascado.learners.trees import grow_tree

_LEARNING_RATE = 0.4
# Each leaf's mean is shrunk toward zero by this many pseudo-samples.
_PRIOR_SAMPLE_COUNT = 20


def fit_regression(
    source: Source,
    targets: Floats,
    rounds: int,
    depth: int,
    on_round: Callable[[], None] = do_nothing,
) -> Ensemble:
    """Return up to `rounds` trees of `depth` whose sum estimates `targets`, one per sample."""
    residuals, trees, leaves = targets.astype(np.float64), [], []
    for _ in range(rounds):
        # The residuals serve as the signed sample weights.
        if (grown := grow_tree(source, residuals, depth, "squares")) is None:
            break
        tree, indices = grown
        counts, sums = (np.bincount(indices, weights, 2**depth) for weights in (None, residuals))
        trees.append(tree)
        smoothed_counts = counts + _PRIOR_SAMPLE_COUNT
        leaves.append(_LEARNING_RATE * sums / smoothed_counts)
        residuals -= leaves[-1].take(indices)
        on_round()
    return EMPTY.plus(trees, leaves)
