"""Sums of trees, the interface of the learners that extend them, and the stagewise loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from cascado._types import Floats
from cascado.learners.protocols import Source, do_nothing
from cascado.learners.trees import Tree, Voter, check_depth, compute_leaf_indices

type FittedTrees = Iterator[tuple[Tree, ArrayLike]]
"""Trees with their leaf values, in the order of boosting rounds."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A sum of trees. A higher score means that a sample is more likely positive."""

    trees: tuple[Tree, ...] = ()
    leaves: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """The leaf values, as (trees, leaves). A shallower tree's are repeated to fill its row."""
    details: dict[str, float] = field(default_factory=dict)
    """The learner's diagnostics of the fit."""

    def __len__(self) -> int:
        return len(self.trees)

    def plus(
        self, trees: Sequence[Tree], leaves: Iterable[ArrayLike], **details: float
    ) -> Ensemble:
        """Return a copy with `trees` and their `leaves` appended, and with the given `details`."""
        rows = [*self.leaves, *(np.asarray(row, dtype=np.float64) for row in leaves)]
        width = max(map(len, rows), default=2)
        all_leaves = np.array([np.tile(row, width // len(row)) for row in rows]).reshape(-1, width)
        return Ensemble((*self.trees, *trees), all_leaves, details)

    def plus_voters(self, voters: Sequence[Voter], weights: Floats, **details: float) -> Ensemble:
        """Return a copy with the trees of `voters` appended, with leaf values of ±`weights`."""
        pairs = zip(voters, weights, strict=True)
        leaves = (np.where(voter.votes_for, weight, -weight) for voter, weight in pairs)
        return self.plus([voter.tree for voter in voters], leaves, **details)

    def voters(self) -> list[Voter]:
        """Return each tree as a `Voter` that votes for the positive class at leaves above zero."""
        voters = []
        for tree, leaf_values in zip(self.trees, self.leaves, strict=True):
            votes = tuple((leaf_values[: len(tree) + 1] > 0).tolist())
            # A tree of weight zero has no signs, so its high branches get the positive votes.
            voters.append(Voter(tree, votes if any(votes) else (False, True) * (len(votes) // 2)))
        return voters

    def starts_with(self, other: Ensemble) -> bool:
        """Return whether the first trees and their leaf values equal those of `other`."""
        prefix = self.leaves[: len(other), : other.leaves.shape[1]]
        return self.trees[: len(other)] == other.trees and np.array_equal(prefix, other.leaves)

    def scores(self, source: Source) -> Floats:
        """Return the raw score of each sample of `source`: the sum of its leaf values."""
        scores = np.zeros(len(source.positive))
        for row, indices in zip(self.leaves, compute_leaf_indices(source, self.trees), strict=True):
            scores += row.take(indices)
        return scores


EMPTY = Ensemble()


def normalize_leaves(leaves: Floats) -> tuple[Floats, Floats]:
    """Return `leaves` with each tree's range scaled to 2, and the divisors as (trees, 1).

    A constant tree has the divisor 0, and its leaves become 0.
    """
    scales = np.ptp(leaves, axis=1, keepdims=True) / 2
    return np.divide(leaves, scales, out=np.zeros_like(leaves), where=scales > 0), scales


class Learner(Protocol):
    """Builds an `Ensemble` from the stumps of any `Source`."""

    def extend(
        self,
        source: Source,
        rounds: int,
        earlier: Ensemble = ...,
        *,
        reweight: bool = False,
        on_round: Callable[[], None] = ...,
    ) -> Ensemble:
        """Return `earlier` plus `rounds` trees fitted to `source`; fewer if it has no more stumps.

        With `reweight`, the learner may also change the weights of the trees of `earlier`.
        `on_round` is called after each new tree.
        """


class StagewiseLearner(ABC):
    """A `Learner` whose subclasses, frozen dataclasses, implement only `_generate_trees`."""

    max_depth: int

    def __post_init__(self) -> None:
        check_depth(self.max_depth)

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
        fitted = self.fit_trees(source, earlier.scores(source), rounds, on_round)
        return earlier.plus(fitted.trees, fitted.leaves)

    def fit_trees(
        self, source: Source, scores: Floats, rounds: int, on_round: Callable[[], None]
    ) -> Ensemble:
        """Return up to `rounds` trees that add to the samples' raw `scores`."""
        trees, leaves = [], []
        for tree, leaf_values in islice(self._generate_trees(source, scores, rounds), rounds):
            trees.append(tree)
            leaves.append(leaf_values)
            on_round()
        return EMPTY.plus(trees, leaves)

    @abstractmethod
    def _generate_trees(self, source: Source, scores: Floats, rounds: int) -> FittedTrees:
        """Yield trees that add to the samples' raw `scores`; only the first `rounds` are used."""
