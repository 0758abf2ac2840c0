"""Conversion of the `y` and `sample_weight` that users pass, and the validated samples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from cascado._types import Bools, Floats, Indices, Table
from cascado.metrics.binary_samples import find_missing_values

# The classes' mean weights count as different beyond this many standard errors.
_COST_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Samples:
    """A table as (rows, columns), the positive-class mask, and the row weights if they vary."""

    values: Table
    positive: Bools
    weight: Floats | None

    def filter_rows(self, rows: Indices | slice = slice(None)) -> Indices:
        """Return the indices of those `rows` whose weight is not zero."""
        indices = np.arange(len(self.positive))[rows]
        return indices if self.weight is None else indices[self.weight[indices] > 0]

    def get_targets(self, rows: Indices) -> tuple[Bools, Floats | None]:
        """Return the positive-class mask and the weights of `rows`."""
        return self.positive[rows], None if self.weight is None else self.weight[rows]

    def get_class_weights(self) -> list[Floats]:
        """Return the nonzero weights of the negatives and those of the positives."""
        positive, weight = self.get_targets(self.filter_rows())
        weight = np.ones(len(positive)) if weight is None else weight
        return [weight[~positive], weight[positive]]

    def compute_positive_cost(self) -> float:
        """Return the positives' mean weight divided by the negatives'.

        The learners normalize each class to the same total weight, which cancels this ratio. It is
        shrunk toward 1 by its sampling error, so that weights that are independent of the class,
        such as counts of duplicate rows, stay equivalent to repeated rows.
        """
        if self.weight is None:
            return 1.0
        negative, positive = class_weights = self.get_class_weights()
        log_ratio = np.log(positive.mean()) - np.log(negative.mean())
        variance = sum((weight / weight.mean()).var() / len(weight) for weight in class_weights)
        noise = _COST_STANDARD_ERRORS * np.sqrt(variance)
        return float(np.exp(log_ratio - np.clip(log_ratio, -noise, noise)))


def convert_targets(y: Any, sample_weight: ArrayLike | None) -> tuple[Any, Floats | None]:
    """Return `y` without a mask, and weights that are zero where either argument is masked."""
    if y is None:
        return None, None
    is_masked = np.ma.getmask(y) if isinstance(y, np.ma.MaskedArray) else np.False_
    labels = np.asarray(y)
    if is_masked.any():
        if is_masked.all():
            raise ValueError("all labels of y are masked")
        fill_label = labels[~is_masked][0]
        y = labels = np.where(is_masked, fill_label, labels)
    if len(missing_rows := np.flatnonzero(find_missing_values(labels))):
        raise ValueError(f"y contains NaN or NA at index {missing_rows[0]}; drop unlabelled rows")
    if sample_weight is None:
        return y, (~is_masked).ravel().astype(np.float64) if is_masked.any() else None
    if isinstance(sample_weight, np.ma.MaskedArray):
        sample_weight = sample_weight.filled(0)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != labels.shape[:1] or (weight < 0).any():
        raise ValueError(f"sample_weight must be {len(labels)} numbers, none negative")
    return y, weight * ~is_masked.ravel()


def resolve_column_groups(groups: Any, column_count: int, names: Iterable[str]) -> list[list[int]]:
    """Return `groups`, lists of column indices or of column `names`, as lists of indices."""
    indices: dict[int | str, int] = {index: index for index in range(column_count)}
    indices |= {name: index for index, name in enumerate(names)}
    try:
        lists: list[Any] = [[] if isinstance(group, str) else group for group in groups]
        resolved = [[indices[column] for column in group] for group in lists]
    except KeyError as error:
        raise ValueError(f"column_groups names the column {error}, which is not in X") from None
    except TypeError:
        resolved = []
    if not (resolved and all(resolved)):
        raise ValueError("column_groups must be a list of lists of columns, none of them empty")
    return resolved
