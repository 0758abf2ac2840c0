"""Learners that select trees from a pool. A sample's raw score is its count of positive votes."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from cascado import _core
from cascado._checks import check_positive
from cascado._types import Bools, Floats, Indices
from cascado.learners.ensemble import FittedTrees, StagewiseLearner
from cascado.learners.protocols import Source, compute_balanced_weights
from cascado.learners.trees import build_pool, compute_votes

# SAFS shortlists the trees that reject at most this fraction of the negatives fewer than the best.
_SHORTLIST_TOLERANCE = 0.1
# SAFS builds a new pool after this many rounds per tree in the pool.
_POOL_REUSE = 0.25
_VOTE_WEIGHT_GRID = np.geomspace(2, 0.01, 48)


@dataclass(frozen=True, kw_only=True)
class _SelectionLearner(StagewiseLearner):
    """The parameter that the selection learners share."""

    max_depth: int = 1


@dataclass(frozen=True)
class SAFS(_SelectionLearner):
    """Submodular asymmetric feature selection (Yu, Fang, Tao and Yin, AAAI 2016).

    Each round adds the weak learner that rejects the most negatives while at most `miss_rate` of
    the positives are missed. The paper's approximation guarantee does not hold: despite the name,
    that objective is not submodular.

    Parameters
    ----------
    miss_rate
        The fraction of the training positives that may be rejected.
    learning_rate
        Among the weak learners that come within a tenth of the negatives of the best, the default
        selects the one with the lowest exponential loss. A vote's weight in that loss is this
        fraction of the weight that best fits the votes so far. Lower it for overlapping classes.
    paper_mode
        Select the one that rejects the most, from a single pool, as published. That count ties
        often and depends on the few lowest positives, so it generalizes far worse. The default also
        allows repeats, and periodically builds a new pool for the current sample weights.
    max_depth
        The depth of the weak learners; 1 is a stump.
    """

    miss_rate: float = 0.01
    learning_rate: float = 0.8
    paper_mode: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.miss_rate, Real) and 0 <= self.miss_rate < 1):
            raise ValueError(f"miss_rate is {self.miss_rate}; expected from 0 to below 1")
        check_positive("learning_rate", self.learning_rate, 1)

    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield the selected trees, from one pool in paper mode and else from successive pools."""
        weights, counts = abs(compute_balanced_weights(source)), np.rint(scores).astype(np.intp)
        vote_weight = self._fit_vote_weight(source.positive, weights, counts)
        while True:
            margins = None if self.paper_mode else vote_weight * counts.astype(np.float64)
            pool_weights = compute_balanced_weights(source, margins)
            pool, votes = build_pool(source, pool_weights, self.max_depth)
            search = _core.Safs(
                votes, source.positive, source.sample_weight, counts.astype("i4"), self.miss_rate
            )
            for _ in range(len(pool) if self.paper_mode else math.ceil(_POOL_REUSE * len(pool))):
                smoothing = None if self.paper_mode else (_SHORTLIST_TOLERANCE, vote_weight)
                if (index := search.select_next_learner(smoothing, source.threads)) is None:
                    return
                yield pool[index]
                counts += next(compute_votes(source, [pool[index]]))
                vote_weight = self._fit_vote_weight(source.positive, weights, counts)
            if self.paper_mode or not pool:
                return

    def _fit_vote_weight(self, positive: Bools, weights: Floats, counts: Indices) -> float:
        """Return `learning_rate` times the s that minimizes Σ₊ exp(−s · count) · Σ₋ exp(s · count).

        The sums run over each class's vote `counts`, with the sample `weights`.
        """
        grid, bins = _VOTE_WEIGHT_GRID, counts - counts.min()
        bins *= 2
        bins += positive
        histograms = np.bincount(bins, weights)
        log_losses = np.zeros(len(grid))
        for sign, histogram in ((1, histograms[1::2]), (-1, histograms[::2])):
            exponents = -sign * np.flatnonzero(histogram)
            max_exponent, bin_weights = exponents.max(), histogram[histogram > 0]
            log_terms = np.outer(grid, exponents - max_exponent)
            terms = np.exp(log_terms) * bin_weights
            log_losses += np.log(terms.sum(axis=1)) + grid * max_exponent
        return self.learning_rate * float(grid[log_losses.round(12).argmin()])


@dataclass(frozen=True)
class FFS(_SelectionLearner):
    """Forward feature selection (Wu, Brubaker, Mullin and Rehg, 2008).

    Each round adds the weak learner whose ensemble has the lowest class-balanced error at its best
    threshold. Ties go to the one with the lowest error of its own. If the pool has no more trees
    than there are rounds, the ensemble ends at the round with the lowest error.
    """

    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield the trees of one pool in the order of greedy selection."""
        weights, counts = compute_balanced_weights(source), np.rint(scores).astype(np.intp)
        pool, votes = build_pool(source, weights, self.max_depth)
        edges = votes.compute_edges(weights, 0, source.threads).round(12)
        is_used = np.zeros(len(pool), dtype=bool)
        selected, round_errors = [], []
        for _ in pool:
            errors = _compute_min_errors(votes, weights, counts, is_used, source.threads).round(12)
            best = np.lexsort((-edges, errors))[0]
            is_used[best] = True
            counts += next(compute_votes(source, [pool[best]]))
            if len(pool) > rounds:
                yield pool[best]
            selected.append(pool[best])
            round_errors.append(errors[best])
        if selected:
            # Of the rounds with the lowest error, the last.
            yield from selected[: len(selected) - np.argmin(round_errors[::-1])]


def _compute_min_errors(
    votes: _core.VoteMatrix, weights: Floats, counts: Indices, is_used: Bools, threads: int | None
) -> Floats:
    """Return the error at the best threshold if each row of `votes` were added to `counts`.

    The result is exact for the candidates with the lowest error, and infinite where `is_used`. With
    the threshold just above some count, one more vote moves only the samples at that count.
    """
    counts = counts - counts.min()
    histogram = np.bincount(counts, weights)
    base_errors = 0.5 + np.cumsum(histogram)
    lower_bounds = base_errors - np.bincount(counts, weights.clip(min=0))
    errors = np.where(is_used, np.inf, 0.5)
    for count in np.argsort(lower_bounds):
        if lower_bounds[count] > errors.min() + 1e-12:
            break
        gains = (
            votes.compute_edges(weights * (counts == count), 0, threads) + histogram[count]
        ) / 2
        count_errors = base_errors[count] - gains
        errors = np.minimum(errors, count_errors)
        errors[is_used] = np.inf
    return errors


@dataclass(frozen=True)
class RandomSelection(_SelectionLearner):
    """Weak learners on random features: the baseline of the SAFS paper."""

    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield the trees of one pool in random order."""
        pool, _ = build_pool(source, compute_balanced_weights(source), self.max_depth)
        return (pool[index] for index in source.rng.permutation(len(pool)))
