"""Fitted ensembles as plain arrays, for prediction on tables. Pickles store their fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Bools, Floats, Indices, Table
from cascado.learners import Ensemble
from cascado.learners.lda_source import Projection

_CHUNK_ROWS = 16_384


class _CompiledModel:
    """A model that caches its trees in the core's layout, as `_forest`."""

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without `_forest`, which cannot be pickled."""
        return {name: value for name, value in self.__dict__.items() if name != "_forest"}


@dataclass(frozen=True, eq=False)
class ForestModel(_CompiledModel):
    """Trees of any shape. Their sum plus `offset` is the log-odds at equal class weights."""

    arrays: tuple[NDArray[Any], ...]
    """The split count of each tree; the leaf, column, threshold, missing values' branch and
    category set of each split; and the value of each leaf.
    """
    offset: float
    column_gains: Floats

    def __len__(self) -> int:
        return len(self.arrays[0])

    def compute_scores(self, values: Table, offset: float, threads: int | None) -> Floats:
        """Return the raw score plus `offset` for each row of `values`."""
        return self._forest.compute_scores(values, self.offset + offset, threads)

    def compute_importances(self, values: Table) -> Floats:
        """Return each column's fraction of the splits' decrease in loss."""
        return self.column_gains / (self.column_gains.sum() or 1)

    @cached_property
    def _forest(self) -> _core.Forest:
        return _core.Forest(self.arrays)


@dataclass(frozen=True, eq=False)
class TableModel(_CompiledModel):
    """Complete trees of one depth. The arrays of splits are (trees, splits), root first."""

    features: Indices
    """Column indices of the table, or indices into `projections` if there are any."""
    thresholds: Floats
    missing_high: Bools
    leaves: Floats
    projections: tuple[tuple[tuple[int, ...], tuple[float, ...]], ...]
    """The column indices and coefficients of each linear discriminant."""

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> TableModel:
        """Return the arrays of `ensemble`, fitted on a `TableSource` or an `LdaSource`."""
        stumps = [stump for tree in ensemble.trees for stump in tree]
        features = [stump.feature for stump in stumps]
        projections: tuple[Any, ...] = ()
        if stumps and isinstance(features[0], Projection):
            features, projections = list(range(len(stumps))), tuple(map(tuple, features))
        shape = len(ensemble), ensemble.leaves.shape[1] - 1
        return cls(
            np.array(features, dtype=np.intp).reshape(shape),
            np.array([stump.threshold for stump in stumps], dtype=np.float64).reshape(shape),
            np.array([stump.missing_high for stump in stumps], dtype=bool).reshape(shape),
            ensemble.leaves,
            projections,
        )

    def __len__(self) -> int:
        return len(self.leaves)

    def compute_scores(self, values: Table, offset: float, threads: int | None) -> Floats:
        """Return the raw score plus `offset` for each row of `values`."""
        if not self.projections:
            return self._forest.compute_scores(values, offset, threads)
        parts = []
        for start in range(0, len(values), _CHUNK_ROWS):
            rows = np.asfortranarray(values[start : start + _CHUNK_ROWS])
            projected = [Projection(*terms).project_rows(rows) for terms in self.projections]
            parts.append(self._forest.compute_scores(np.array(projected).T, offset, threads))
        return np.concatenate(parts)

    def compute_importances(self, values: Table) -> Floats:
        """Return the importance of each column of `values`, as a fraction of the total.

        A split's importance is the difference between the mean leaf values of its two branches,
        halved for each level below the root. A projection divides it among its columns in
        proportion to the standard deviations of its terms.
        """
        tree_count, leaf_count = self.leaves.shape
        levels = []
        for level in range(leaf_count.bit_length() - 1):
            means = self.leaves.reshape(tree_count, 2**level, 2, leaf_count >> level + 1).mean(3)
            differences = means[..., 1] - means[..., 0]
            levels.append(np.abs(differences) / 2**level)
        gains, totals = np.hstack(levels), np.zeros(values.shape[1])
        if self.projections:
            deviations = np.ma.masked_invalid(values[:_CHUNK_ROWS]).std(axis=0).filled(0)
            for gain, (columns, direction) in zip(gains.flat, self.projections, strict=True):
                terms = np.abs(direction) * deviations[list(columns)]
                np.add.at(totals, list(columns), gain * terms / (terms.sum() or 1))
        else:
            np.add.at(totals, self.features, gains)
        return totals / (totals.sum() or 1)

    @cached_property
    def _forest(self) -> _core.Forest:
        tree_count, split_count = self.features.shape
        # The core numbers leaves by creation: split i keeps its low branch's, and adds leaf i + 1.
        leaf_by_node = [0]
        for split in range(split_count):
            leaf_by_node += [leaf_by_node[split], split + 1]
        return _core.Forest(
            (
                np.full(tree_count, split_count, np.uint8),
                np.tile(np.array(leaf_by_node[:split_count], np.uint8), tree_count),
                self.features.ravel().astype(np.uint32),
                self.thresholds.ravel(),
                self.missing_high.ravel(),
                np.zeros(self.features.size, np.uint64),
                self.leaves[:, np.argsort(leaf_by_node[split_count:])].ravel(),
            )
        )
