"""LogitBoost (Friedman, Hastie and Tibshirani, 2000): Newton steps on the logistic loss."""

from dataclasses import dataclass

import numpy as np

from cascado._types import Floats
from cascado.learners.ensemble import FittedTrees, StagewiseLearner
from cascado.learners.protocols import Source, compute_balanced_weights
from cascado.learners.trees import grow_tree

# The Newton step is unbounded in a leaf whose samples are all misclassified by a wide margin.
_MAX_STEP = 4.0


@dataclass(frozen=True)
class LogitBoost(StagewiseLearner):
    """Boosting on the logistic loss. Scores are log-odds, with the classes at equal total weight.

    Parameters
    ----------
    max_depth
        The depth of the weak learners; 1 is a stump.
    """

    max_depth: int = 1

    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield trees whose leaf values are Newton steps from `scores`, which it updates."""
        weights, leaf_count = compute_balanced_weights(source), 2**self.max_depth
        while True:
            # The predicted probability of each sample's wrong class.
            errors = np.exp(-np.logaddexp(0, np.sign(weights) * scores))
            if (grown := grow_tree(source, weights * errors, self.max_depth, "squares")) is None:
                return
            tree, indices = grown
            gradients = np.bincount(indices, weights * errors, leaf_count)
            hessians = np.bincount(indices, np.abs(weights) * errors * (1 - errors), leaf_count)
            steps = (gradients / np.maximum(hessians, 1e-300)).clip(-_MAX_STEP, _MAX_STEP)
            yield tree, steps
            scores += steps.take(indices)
