"""Learners that weight weak learners by the class means and covariances of their outputs.

Both criteria maximize the distance between the class means relative to a variance. Fisher's uses
the variance of both classes. The linear asymmetric classifier (LAC; Wu, Mullin and Rehg, 2005) uses
only that of the positives, which suits a node that may accept half of the negatives.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cascado import _core
from cascado._checks import check_positive, check_range
from cascado._types import Bools, Floats
from cascado.learners import qp, trees
from cascado.learners.adaboost import AdaBoost
from cascado.learners.ensemble import EMPTY, Ensemble, Learner, normalize_leaves
from cascado.learners.protocols import Source, compute_balanced_weights, do_nothing
from cascado.learners.simplex_qp import SimplexQp

_DEFAULT_RIDGES = {"fisher": 0.001, "lac": 1.0}
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class FisherBoost:
    """Totally corrective boosting on Fisher's criterion (Shen, Wang, Paisitkriangkrai and van den
    Hengel, 2013).

    Each round minimizes ½wᵀSw − θ·wᵀ(μ₊ − μ₋) over w ≥ 0, Σw = 1, where S is the within-class
    covariance of the votes, and then adds the weak learner that best fits the negative gradient.

    Parameters
    ----------
    theta
        The weight of the distance between the class means, relative to the variance.
    negative_spread
        The weight of the negatives' covariance in S, from 0 to 1.
    max_depth
        The depth of the weak learners; 1 is a stump.
    """

    theta: float = 0.02
    negative_spread: float = 1.0
    max_depth: int = 1

    def __post_init__(self) -> None:
        check_positive("theta", self.theta, 10)
        check_range("negative_spread", self.negative_spread, 0, 1)
        trees.check_depth(self.max_depth)

    def extend(
        self,
        source: Source,
        rounds: int,
        earlier: Ensemble = EMPTY,
        *,
        reweight: bool = False,
        on_round: Callable[[], None] = do_nothing,
    ) -> Ensemble:
        """Return `earlier` plus up to `rounds` trees; `reweight` also refits its trees' weights."""
        fixed, voters = (EMPTY, earlier.voters()) if reweight else (earlier, [])
        problem = _FisherProblem(self, source, fixed.scores(source))
        for votes in trees.compute_votes(source, voters):
            problem.add_tree(votes)
        with qp.limit_blas_threads():
            tree_weights = problem.qp.solve()
            for _ in range(rounds):
                weights = problem.compute_sample_weights(tree_weights)
                avoid = [voter.tree for voter in voters]
                if (grown := trees.grow_tree(source, weights, self.max_depth, avoid=avoid)) is None:
                    break
                voters.append(trees.Voter.from_weights(*grown, weights))
                problem.add_tree(voters[-1].get_votes(grown[1]))
                tree_weights = problem.qp.solve()
                on_round()
        return fixed.plus_voters(voters, tree_weights)


@dataclass(frozen=True)
class LACBoost(FisherBoost):
    """FisherBoost on the criterion of the linear asymmetric classifier.

    The pure criterion is `negative_spread=0`. Every negative then has the same weight in every
    round, so boosting never focuses on hard negatives, and converges after a few dozen weak
    learners. The default keeps part of the negatives' covariance, and continues to improve.
    """

    theta: float = 0.01
    negative_spread: float = 0.3


class _FisherProblem:
    """FisherBoost's quadratic program for trees that add to the samples' fixed `base_scores`."""

    def __init__(self, learner: FisherBoost, source: Source, base_scores: Floats) -> None:
        self._source, self._base_scores, self._theta = source, base_scores, learner.theta
        self._votes = _core.VoteMatrix(len(base_scores))
        # The weights of the positives sum to 1, and those of the negatives to −1.
        self._signed_weights = 2 * compute_balanced_weights(source)
        prior = np.average(source.positive, weights=source.sample_weight)
        self._priors = np.where(source.positive, prior, learner.negative_spread * (1 - prior))
        self._gain_weights = self.compute_sample_weights(np.zeros(0))
        self.qp = SimplexQp()

    def add_tree(self, votes: Bools) -> None:
        """Add a row and a column to the covariance for a tree with `votes` on the samples."""
        self._votes.push_row(votes)
        gradient = self._compute_variance_gradient(signs := 2.0 * votes - 1)
        column = self._votes.compute_edges(gradient, 0, self._source.threads)
        self.qp.add_variable(column, float((self._gain_weights * signs).sum()))

    def compute_sample_weights(self, tree_weights: Floats) -> Floats:
        """Return the objective's negative gradient in the samples' scores, at `tree_weights`.

        The sign of a sample's weight can differ from that of its class.
        """
        scores = self._base_scores + self._votes.compute_scores(tree_weights, self._source.threads)
        return self._theta * self._signed_weights - self._compute_variance_gradient(scores)

    def _compute_variance_gradient(self, scores: Floats) -> Floats:
        """Return the gradient of half the within-class variance of `scores`."""
        classes, weights = self._source.positive.view(np.uint8), np.abs(self._signed_weights)
        means = np.bincount(classes, weights * scores, minlength=2)
        return np.asarray(self._priors * weights * (scores - means[classes]))


@dataclass(frozen=True)
class Reweighted:
    """Selects the weak learners with `learner`, and then sets their weights by a discriminant.

    Parameters
    ----------
    method
        `"fisher"`, or `"lac"` for the linear asymmetric classifier. Fisher's is usually better.
    ridge
        Added to the covariance's diagonal, as a fraction of the mean variance. By default 0.001 for
        Fisher's method and 1 for LAC, which overfits with less.
    """

    learner: Learner = field(default_factory=AdaBoost)
    method: Literal["fisher", "lac"] = "fisher"
    ridge: float | None = None

    def __post_init__(self) -> None:
        if self.method not in _DEFAULT_RIDGES:
            raise ValueError(f"cannot reweight by {self.method!r}; expected 'fisher' or 'lac'")
        if self.ridge is not None:
            check_positive("ridge", self.ridge)

    def extend(
        self,
        source: Source,
        rounds: int,
        earlier: Ensemble = EMPTY,
        *,
        reweight: bool = False,
        on_round: Callable[[], None] = do_nothing,
    ) -> Ensemble:
        """Return `earlier` plus up to `rounds` trees; `reweight` also refits its trees' weights."""
        fitted = self.learner.extend(source, rounds, earlier, reweight=reweight, on_round=on_round)
        fixed = EMPTY if reweight else earlier
        if not (free_trees := fitted.trees[len(fixed) :]):
            return fitted
        # On a common scale, the ridge penalizes all trees equally.
        leaves, scales = normalize_leaves(fitted.leaves[len(fixed) :])
        relative_ridge = self.ridge or _DEFAULT_RIDGES[self.method]
        with qp.limit_blas_threads():
            scatter, difference = self._compute_moments(source, Ensemble(free_trees, leaves))
            ridge = relative_ridge * np.trace(scatter) / len(leaves) + 1e-9
            regularized = scatter + ridge * np.eye(len(leaves))
            weights = np.linalg.solve(regularized, difference)
        # Keep the distance between the class means, so that a later node can add to the sum.
        if (distance := weights @ difference) > 0 and (original := scales[:, 0] @ difference) > 0:
            weights *= original / distance
        return fixed.plus(free_trees, leaves * weights[:, np.newaxis])

    def _compute_moments(self, source: Source, ensemble: Ensemble) -> tuple[Floats, Floats]:
        """Return the within-class scatter matrix of the trees' outputs, and their μ₊ − μ₋."""
        leaf_indices = np.array(list(trees.compute_leaf_indices(source, ensemble.trees)))
        signed_weights = 2 * compute_balanced_weights(source)
        scatter, difference = np.zeros((len(ensemble),) * 2), np.zeros(len(ensemble))
        for sign in (1, -1):
            class_rows = np.flatnonzero(sign * signed_weights > 0)
            mean, second_moment = np.zeros_like(difference), np.zeros_like(scatter)
            for rows in np.split(class_rows, range(_CHUNK_ROWS, len(class_rows), _CHUNK_ROWS)):
                outputs = np.take_along_axis(ensemble.leaves, leaf_indices[:, rows], axis=1)
                weighted = outputs * np.abs(signed_weights[rows])
                mean += weighted.sum(axis=1)
                second_moment += weighted @ outputs.T
            difference += sign * mean
            if sign > 0 or self.method == "fisher":
                scatter += second_moment - np.outer(mean, mean)
        return scatter, difference
