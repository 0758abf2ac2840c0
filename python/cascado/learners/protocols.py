"""The interface between a learner and a source of weak learners.

A source holds the samples, and returns the best stump for signed sample weights. A learner uses
nothing else, so it runs unchanged on a table and on image windows. A stump's *edge* is
Σ weight · vote, with votes of ±1.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cascado import _core
from cascado._types import Bools, Floats

type Criterion = Literal["edge", "purity", "squares"]
"""The split criterion of discrete, real and gentle AdaBoost, respectively."""


class Stump(NamedTuple):
    """A split: a sample takes the high branch if its value of `feature` is at least `threshold`.

    The values of LBP features are codes, and their threshold is a set: 256 bits in eight words.
    """

    feature: Any
    threshold: Any
    missing_high: bool = False
    """Whether a missing value takes the high branch."""


class Pool(NamedTuple):
    """Candidate stumps for selection, and their votes on the source's samples."""

    stumps: list[Stump]
    votes_high: list[bool]
    """For each stump, whether its high branch votes for the positive class."""
    votes: _core.VoteMatrix


class Targets(Protocol):
    """The classes and the weights of some samples."""

    positive: Bools
    """Whether each sample is in the positive class."""
    sample_weight: Floats | None
    """The prior weight of each sample, above zero; `None` if all are equal."""
    threads: int | None


class StumpSearch(Protocol):
    """Finds the best stump for given sample weights, and evaluates stumps on the samples."""

    positive: Bools

    def best_stump(
        self, weights: Floats, criterion: Criterion = "edge", avoid: Sequence[Stump] = ()
    ) -> Stump | None:
        """Return the best stump by `criterion` for the signed sample `weights`.

        Stumps in `avoid` are excluded. The result is `None` if no stump is left.
        """

    def sides(self, stumps: Sequence[Stump]) -> Bools:
        """Return whether each sample takes each stump's high branch, as (stumps, samples)."""


class Source(Targets, StumpSearch, Protocol):
    """The training samples, and the weak learners on them."""

    rng: np.random.Generator

    def pool(self, weights: Floats) -> Pool:
        """Return the stump with the largest edge under `weights` for each candidate feature."""


def compute_balanced_weights(source: Targets, scores: Floats | None = None) -> Floats:
    """Return sample weights that sum to ½ over the positives and to −½ over the negatives.

    Within a class, they are proportional to `source.sample_weight` · exp(−y · `scores`).
    """
    positive, prior = source.positive, source.sample_weight
    if positive.all() or not positive.any():
        raise ValueError("training needs samples of both classes")
    weights = np.ones(len(positive)) if prior is None else prior.copy()
    for in_class, sign in ((positive, 1), (~positive, -1)):
        if scores is not None:
            exponents = -sign * scores[in_class]
            weights[in_class] *= np.exp(exponents - exponents.max())
        weights[in_class] *= sign / 2 / weights[in_class].sum()
    return weights


def do_nothing() -> None:
    """Do nothing; the default `on_round` callback."""
