"""A table as a source of stumps on linear discriminants (LDA) of groups of its columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cascado._types import Bools, Floats, Table
from cascado.learners.protocols import Criterion, Pool, Stump
from cascado.learners.sources import TableSource

# As a fraction of the mean variance.
_RIDGE = 0.1


class Projection(NamedTuple):
    """A weighted sum of some columns, with the coefficients `direction`."""

    columns: tuple[int, ...]
    direction: tuple[float, ...]

    def project_rows(self, values: Table) -> Floats:
        """Return the sum for each row of `values`; it is NaN where any of its columns is."""
        # Column by column, so that the rounding of a row does not depend on the other rows.
        total = np.zeros(len(values))
        with np.errstate(invalid="ignore", over="ignore"):
            for column, coefficient in zip(self.columns, self.direction, strict=True):
                column_values = values[:, column]
                total += np.multiply(column_values, coefficient, dtype=np.float64)
        return total


class LdaSource:
    """Stumps on weighted linear discriminants, one per group of columns.

    `groups` holds column indices of `values`. The columns are standardized first, so that the ridge
    penalizes them equally. Each search tries the random fraction `share` of the groups, and at
    least ten.
    """

    def __init__(
        self,
        values: Table,
        groups: Sequence[Sequence[int]],
        positive: Bools,
        sample_weight: Floats | None = None,
        rng: np.random.Generator | None = None,
        threads: int | None = None,
        share: float = 0.1,
    ) -> None:
        self.positive, self.sample_weight, self.threads = positive, sample_weight, threads
        self.rng = rng or np.random.default_rng(0)
        self._values = np.asfortranarray(values)
        self._scales = np.array([_compute_scale(column) for column in self._values.T])
        # A column without any value would make its whole group missing.
        filtered = [tuple(column for column in group if self._scales[column]) for group in groups]
        self._groups = [group for group in filtered if group] or [tuple(groups[0])]
        self._scales[self._scales == 0] = 1
        self._candidate_count = max(10, round(share * len(groups)))

    def best_stump(
        self, weights: Floats, criterion: Criterion = "edge", avoid: Sequence[Stump] = ()
    ) -> Stump | None:
        """Return the best stump outside `avoid` on a random subset of the groups, or `None`."""
        indices = sorted(self.rng.permutation(len(self._groups))[: self._candidate_count])
        projections, table = self._fit_projections([self._groups[i] for i in indices], weights)
        columns = {projection: column for column, projection in enumerate(projections)}
        avoid = [s._replace(feature=columns[s.feature]) for s in avoid if s.feature in columns]
        best = table.best_stump(weights, criterion, avoid)
        return best and best._replace(feature=projections[best.feature])

    def sides(self, stumps: Sequence[Stump]) -> Bools:
        """Return whether each sample takes each stump's high branch, as (stumps, samples)."""
        branches = []
        for projection, threshold, missing_high in stumps:
            values = projection.project_rows(self._values)
            branches.append(~(values < threshold) if missing_high else values >= threshold)
        return np.array(branches)

    def pool(self, weights: Floats) -> Pool:
        """Return each group's stump with the largest edge under the signed sample `weights`."""
        projections, table = self._fit_projections(self._groups, weights)
        pool = table.pool(weights)
        stumps = [stump._replace(feature=projections[stump.feature]) for stump in pool.stumps]
        return pool._replace(stumps=stumps)

    def _fit_projections(
        self, groups: Sequence[tuple[int, ...]], weights: Floats
    ) -> tuple[list[Projection], TableSource]:
        """Return the discriminant of each of `groups`, and a source with one column for each."""
        rows, projections = np.flatnonzero(weights), []
        for group in groups:
            values, scales = self._values[:, group][rows], self._scales[list(group)]
            projections.append(Projection(group, _fit_discriminant(values, scales, weights[rows])))
        projected = np.array([projection.project_rows(self._values) for projection in projections])
        return projections, TableSource(projected.T, self.positive, threads=self.threads)


def _compute_scale(column: Table) -> float:
    """Return the standard deviation of `column`: 1 if it is constant, 0 if no value is finite."""
    finite = column[np.isfinite(column)].astype(np.float64)
    if not len(finite):
        return 0.0
    # Dividing first keeps the squares from overflowing.
    max_magnitude = np.abs(finite).max() or 1.0
    return float((finite / max_magnitude).std() * max_magnitude) or 1.0


def _fit_discriminant(values: Table, scales: Floats, weights: Floats) -> tuple[float, ...]:
    """Return Fisher's direction between the rows of `values` with positive and negative `weights`.

    The ridge applies to the columns divided by `scales`. The largest coefficient is ±1.
    """
    values, column_count = values / scales, len(scales)
    is_complete = np.isfinite(values).all(axis=1)
    scatter, difference = np.zeros((column_count, column_count)), np.zeros(column_count)
    for sign in (1, -1):
        in_class = is_complete & (sign * weights > 0)
        if in_class.any():
            fractions = weights[in_class] / weights[in_class].sum()
            mean = fractions @ values[in_class]
            centered = values[in_class] - mean
            scatter += (centered.T * fractions) @ centered
            difference += sign * mean
    # pAUCEns can leave fewer samples with weight than there are columns, so the ridge is needed.
    ridge = _RIDGE * np.trace(scatter) / column_count + 1e-12
    scatter += ridge * np.eye(column_count)
    direction = np.linalg.solve(scatter, difference) / scales
    return tuple((direction / (np.abs(direction).max() or 1)).tolist())
