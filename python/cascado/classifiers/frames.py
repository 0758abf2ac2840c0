"""Splits the `X` that users pass into a matrix of floats and the columns of other types."""

import sys
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from cascado._types import Floats, Table
from cascado.metrics.binary_samples import find_missing_values

FLOAT_TYPES = np.dtype(np.float64), np.dtype(np.float32)


class ObjectColumn(NamedTuple):
    """A column whose type is not numeric."""

    name: object
    values: NDArray[np.object_]
    """`None` for each missing value."""
    is_categorical: bool
    """Whether its type says so. Text may also hold numbers."""

    def find_texts(self) -> set[str]:
        """Return the distinct strings that are not numbers."""
        texts = set[str]()
        for text in {value for value in self.values.tolist() if isinstance(value, str)}:
            try:
                float(text)
            except ValueError:
                texts.add(text)
        return texts

    def parse_numbers(self, markers: Set[str] = frozenset()) -> Floats:
        """Return the values as floats, with NaN for `markers` and missing values."""
        values = self.values.copy()
        if markers:
            values[[isinstance(value, str) and value in markers for value in values]] = None
        try:
            return values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"column {self.name!r} of X is not numeric ({error}); "
                "encode it as numbers or drop it"
            ) from None


def fill_masked(X: Any) -> Any:
    """Return `X` with NaN for masked entries, which scikit-learn's validation would unmask."""
    if isinstance(X, list | tuple):
        rows, X = X, np.ma.asarray(X)
        if X.dtype.kind in "SU":
            # NumPy would turn the numbers beside text into text.
            X = np.ma.asarray(rows, dtype=object)
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data if X.dtype.kind in "biufc" else X.data.astype(object))
    return X


def split_table(X: Any) -> tuple[Table, dict[int, ObjectColumn]]:
    """Return `X` as a validated matrix of floats, and the other columns, which are zero in it."""
    columns, objects = [], {}
    for index, column in enumerate(_iterate_mixed_columns(X)):
        if isinstance(column, ObjectColumn):
            objects[index], column = column, np.zeros(len(column.values))
        columns.append(column)
    if columns:
        X = np.array(columns, dtype=np.float64).T
    return check_array(X, dtype=FLOAT_TYPES, ensure_all_finite=False, input_name="X"), objects


def _iterate_mixed_columns(X: Any) -> Iterator[NDArray[Any] | ObjectColumn]:
    """Yield each column of `X`, unless all are numeric. Neither pandas nor polars is imported."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(X, pandas.DataFrame):
        if any(dtype.kind in "OSUMm" for dtype in X.dtypes):
            for name, series in X.items():
                if series.dtype.kind in "OSUMm":
                    is_categorical = isinstance(series.dtype, pandas.CategoricalDtype)
                    values = replace_missing(series.to_numpy(object))
                    yield ObjectColumn(name, values, is_categorical)
                else:
                    yield series.to_numpy(np.float64, na_value=np.nan)
    elif polars and isinstance(X, polars.LazyFrame):
        raise TypeError("X is a polars LazyFrame; pass X.collect()")
    elif polars and isinstance(X, polars.DataFrame):
        if not all(dtype.is_float() or dtype.is_integer() for dtype in X.dtypes):
            for series in X:
                if series.dtype.is_numeric() or series.dtype == polars.Boolean:
                    yield series.cast(polars.Float64).to_numpy()
                else:
                    is_categorical = series.dtype in (polars.Categorical, polars.Enum)
                    values = np.fromiter(series.to_list(), object, len(series))
                    yield ObjectColumn(series.name, values, is_categorical)
    elif isinstance(X, np.ndarray) and X.dtype.kind in "Mm":
        raise TypeError(f"X has the type {X.dtype}; encode dates and durations as numbers")
    elif isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "OSUT":
        for index, values in enumerate(X.T):
            yield ObjectColumn(index, replace_missing(values), is_categorical=False)


def replace_missing(values: NDArray[Any]) -> NDArray[np.object_]:
    """Return `values` as objects, with `None` for each NaN and NA."""
    values = values.astype(object)
    values[find_missing_values(values)] = None
    return values
