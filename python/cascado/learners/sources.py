"""Sources of stumps: a table's columns, and the features of image windows."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Bools, Floats, Indices, Pixels, Table
from cascado.families import FAMILIES, Effort, FeatureFamily
from cascado.learners.protocols import Criterion, Pool, Source, Stump, StumpSearch

_MIN_BINNING_ROWS, _MAX_BINNING_ROWS = 2048, 65_536


class TableSource:
    """Stumps on the columns of a table, each quantized to at most 255 bins and searched in full.

    `values` is (rows, columns). NaN is a missing value, and each stump learns which branch those
    take. If `rows` is given, only those rows are samples, and `positive` and `sample_weight` have
    one entry for each of them.
    """

    def __init__(
        self,
        values: Table,
        positive: Bools,
        sample_weight: Floats | None = None,
        rng: np.random.Generator | None = None,
        threads: int | None = None,
        rows: Indices | None = None,
    ) -> None:
        self.positive, self.sample_weight, self.threads = positive, sample_weight, threads
        self.rng = rng or np.random.default_rng(0)
        sample_rows = (np.arange(len(values)) if rows is None else rows).astype(np.uintp)
        binning_rows = np.sort(sample_rows[_subsample_for_binning(positive)])
        self.table = _core.BinnedTable(values, sample_rows, binning_rows, threads)

    def best_stump(
        self, weights: Floats, criterion: Criterion = "edge", avoid: Sequence[Stump] = ()
    ) -> Stump | None:
        """Return the best stump outside `avoid` for the signed sample `weights`, or `None`."""
        best = self.table.find_best_stump(weights, criterion, avoid)
        return None if best is None else Stump(*best)

    def sides(self, stumps: Sequence[Stump]) -> Bools:
        """Return whether each sample takes each stump's high branch, as (stumps, samples)."""
        return np.array([self.table.compute_branches(stump) for stump in stumps])

    def pool(self, weights: Floats) -> Pool:
        """Return each column's stump with the largest edge under the signed sample `weights`."""
        stumps, votes_high, votes = self.table.build_pool(weights)
        return Pool([Stump(*stump) for stump in stumps], votes_high, votes)


def _subsample_for_binning(positive: Bools) -> Indices:
    """Return the indices of the samples whose quantiles are the bin edges.

    A rare class gets up to half of the subsample, and so up to half of the bins.
    """
    if len(positive) <= _MIN_BINNING_ROWS:
        return np.arange(len(positive))
    per_class = np.clip(len(positive) // 16, _MIN_BINNING_ROWS, _MAX_BINNING_ROWS) // 2
    # Random indices, since a fixed stride could alias with a period in the rows.
    rng = np.random.default_rng(0)
    classes = np.flatnonzero(positive), np.flatnonzero(~positive)
    subsamples = [rng.choice(rows, min(per_class, len(rows)), replace=False) for rows in classes]
    return np.concatenate(subsamples)


def select_samples(source: Source, rows: Indices) -> StumpSearch:
    """Return a search on the samples of `source` at the ascending, distinct indices `rows`."""
    if len(rows) == len(source.positive):
        return source
    if not isinstance(source, TableSource):
        return _SubsetSearch(source, rows)
    # A contiguous copy of the bins saves most of a round's memory traffic.
    subset = copy.copy(source)
    subset.table = source.table.select_samples(rows.astype(np.uintp))
    subset.positive = source.positive[rows]
    return subset


class _SubsetSearch:
    """A search on the samples of `source` in `rows`, which gives the others a weight of zero."""

    def __init__(self, source: Source, rows: Indices) -> None:
        self._source, self._rows, self.positive = source, rows, source.positive[rows]

    def best_stump(
        self, weights: Floats, criterion: Criterion = "edge", avoid: Sequence[Stump] = ()
    ) -> Stump | None:
        all_weights = np.zeros(len(self._source.positive))
        all_weights[self._rows] = weights
        return self._source.best_stump(all_weights, criterion, avoid)

    def sides(self, stumps: Sequence[Stump]) -> Bools:
        return self._source.sides(stumps).take(self._rows, axis=1)


class WindowSource:
    """Stumps on the features of image windows, from one feature family.

    `windows` is (n, height, width), or (n, planes, height, width) with luma first and then any
    chroma planes. `effort` bounds the search for a stump.
    """

    def __init__(
        self,
        features: str | FeatureFamily,
        windows: Pixels,
        positive: Bools,
        rng: np.random.Generator,
        threads: int | None = None,
        effort: Effort = Effort(),
    ) -> None:
        self.positive, self.rng, self.threads = positive, rng, threads
        self.sample_weight: Floats | None = None
        planar = windows[:, np.newaxis] if windows.ndim == 3 else windows
        family = FAMILIES[features] if isinstance(features, str) else features
        self._windows = family.window_set_class(planar, family.has_tilted_rects, threads)
        self._effort = effort

    def best_stump(
        self, weights: Floats, criterion: Criterion = "edge", avoid: Sequence[Stump] = ()
    ) -> Stump | None:
        """Return the best stump found for the signed sample `weights`, or `None`.

        The features of the stumps in `avoid` are excluded, at any threshold.
        """
        features = [stump.feature for stump in avoid]
        effort = self._effort.candidates, self._effort.draws, self._effort.searches_per_draw
        best = self._windows.find_best_stump(
            weights, criterion, features, effort, self._draw_seed()
        )
        return None if best is None else Stump(*best)

    def sides(self, stumps: Sequence[Stump]) -> Bools:
        """Return whether each window takes each stump's high branch, as (stumps, windows)."""
        return np.asarray(self._windows.compute_branches([stump[:2] for stump in stumps]))

    def values(self, features: Sequence[Any]) -> NDArray[np.int16]:
        """Return each feature's value in each window, as (features, windows)."""
        return np.asarray(self._windows.compute_values(features))

    def pool(self, weights: Floats) -> Pool:
        """Return the best stump under `weights` for each of `effort.pool_size` random features."""
        pool_size = self._effort.pool_size
        stumps, votes_high, votes = self._windows.build_pool(weights, pool_size, self._draw_seed())
        return Pool([Stump(*stump) for stump in stumps], votes_high, votes)

    def _draw_seed(self) -> int:
        """Return a seed for the core's random generator, drawn from `rng`."""
        return int(self.rng.integers(2**63))
