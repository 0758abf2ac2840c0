"""Merges the copies of a row into one weighted row, so that they lie in the same fold.

Copies in different folds make out-of-fold scores optimistic. But where the columns have few values,
equal rows are independent observations, and folds that withheld all of them would be pessimistic.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado._types import Floats, Indices, Table
from cascado.classifiers.samples import Samples

# A longer table is searched in full only if a random subset of this many rows has copies.
_SAMPLED_ROW_COUNT = 2048
# Equal rows are copies if this many columns have this fraction of distinct values in other rows.
_MIN_CONTINUOUS_COLUMNS, _MIN_DISTINCT_FRACTION, _INSPECTED_ROW_COUNT = 2, 0.9, 64
# A table of very few distinct rows is discrete, whatever its columns.
_MIN_DISTINCT_ROW_COUNT, _MAX_MEAN_COPY_COUNT = 10, 8


class MergedRows(NamedTuple):
    """Distinct rows with their total weights, which are `None` if they are all equal."""

    rows: Indices
    weight: Floats | None
    positions: Indices
    """For each of the original rows, the position of its copy in `rows`."""


def merge_repeated_rows(samples: Samples, rows: Indices) -> MergedRows:
    """Return `rows` without copies. Merged rows are in an order that only their values decide."""
    weight = samples.get_targets(rows)[1]
    is_long = len(rows) > _SAMPLED_ROW_COUNT
    subset = np.random.default_rng(0).choice(rows, _SAMPLED_ROW_COUNT, False) if is_long else rows
    _, first, positions = np.unique(_hash_rows(samples, subset), True, True)
    is_discrete = len(first) < max(_MIN_DISTINCT_ROW_COUNT, len(subset) / _MAX_MEAN_COPY_COUNT)
    if (
        is_discrete
        or (is_long and len(first) == len(subset))
        or not _has_continuous_columns(samples.values[subset[first[:_INSPECTED_ROW_COUNT]]])
    ):
        return MergedRows(rows, weight, np.arange(len(rows)))
    if is_long:
        _, first, positions = np.unique(_hash_rows(samples, rows), True, True)
    totals = np.bincount(positions, weight).astype(np.float64)
    return MergedRows(rows[first], totals if np.ptp(totals) else None, positions)


def _hash_rows(samples: Samples, rows: Indices) -> NDArray[np.uint64]:
    """Return a hash of the values and the class of each of `rows`."""
    # At one precision, the order of the rows does not depend on the table's type.
    words = np.ascontiguousarray(samples.values[rows], np.float64).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("rw,w->r", words, factors) + samples.positive[rows])


def _has_continuous_columns(values: Table) -> bool:
    """Return whether two of the distinct rows `values` are unlikely to be equal by chance."""
    ordered = np.sort(values, axis=0)
    distinct_counts = 1 + (ordered[1:] > ordered[:-1]).sum(axis=0)
    is_continuous = distinct_counts >= _MIN_DISTINCT_FRACTION * len(values)
    return bool(is_continuous.sum() >= _MIN_CONTINUOUS_COLUMNS)
