"""Encodes a table's non-numeric columns as floats. Pickles store the encodings."""

import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched, chain, count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Bools, Floats, Indices, Table
from cascado.classifiers.frames import ObjectColumn, replace_missing
from cascado.classifiers.repeats import merge_repeated_rows
from cascado.classifiers.samples import Samples

# Text with this many distinct numbers is numeric. Its other values, such as "?", are markers if
# they are within this count of distinct values, or this fraction of the rows.
_MIN_NUMBER_COUNT, _MAX_MARKER_COUNT, _MAX_MARKER_FRACTION = 10, 3, 0.1
_NUMBER_WITH_COMMA = re.compile(r"\s*[+-]?[\d.]*\d(,\d+)+(\.\d+)?\s*")
_BOOLEANS = {"true": True, "false": False}
# Of more categories than one column has codes for, only the frequent ones get a code.
_MAX_CODE_COLUMNS, _MIN_CODE_ROWS = 4, 10
# A category's rate is shrunk toward the overall one by this many rows of the rarer class.
_PRIOR_MINORITY_ROWS = 2
# Not a common seed, or the order might correlate with a table that was drawn with the same one.
_RATE_ORDER_SEED = 0x9E3779B9


@dataclass(frozen=True)
class CategoryMap:
    """A number for each category of the column with index `column`."""

    column: int
    numbers: dict[Any, float]
    unknown_number: float
    is_code: bool
    """Whether the numbers are unordered codes, rather than the categories' rates of positives."""

    def encode_values(self, values: NDArray[np.object_]) -> Floats:
        """Return the number of each of `values`."""
        numbers = map(self.numbers.get, values.tolist(), repeat(self.unknown_number))
        return np.fromiter(numbers, np.float64, len(values))

    def with_aliases(self, aliases: Mapping[Any, Any]) -> CategoryMap:
        """Return a copy in which each key of `aliases` has the number of its category."""
        numbers = {alias: self.numbers[it] for alias, it in aliases.items() if it in self.numbers}
        return replace(self, numbers=self.numbers | numbers)


@dataclass(frozen=True)
class TableEncoding:
    """The conversion of a table's non-numeric columns."""

    category_maps: Mapping[int, CategoryMap]
    """By the index in the matrix. A column's further maps have indices beyond the table's."""
    markers: Mapping[int, frozenset[str]]
    """The texts that stand for a missing value, by column."""

    def encode_table(self, matrix: Table, columns: Mapping[int, ObjectColumn]) -> Table:
        """Return the matrix for prediction, given the result of `split_table`."""
        encoded = {}
        for index, category_map in self.category_maps.items():
            if category_map.column in columns:
                values = columns[category_map.column].values
            else:
                # Categories may be numbers, and a column of only missing values has any type.
                values = replace_missing(matrix[:, category_map.column])
            encoded[index] = category_map.encode_values(values)
        for index in columns.keys() - encoded.keys():
            # If training had markers, new rows may have others.
            texts = columns[index].find_texts() if self.markers.get(index) else set()
            encoded[index] = columns[index].parse_numbers(texts - _find_comma_numbers(texts))
        return _insert_columns(matrix, encoded)

    def find_code_columns(self, column_count: int) -> list[bool]:
        """Return whether each of the matrix's `column_count` columns holds category codes."""
        maps = self.category_maps
        return [index in maps and maps[index].is_code for index in range(column_count)]

    def sum_by_column(self, values: Floats) -> Floats:
        """Return `values`, one per column of the matrix, summed by the table's column."""
        maps = self.category_maps
        columns = [maps[index].column if index in maps else index for index in range(len(values))]
        return np.asarray(np.bincount(columns, values), np.float64)


def fit_encoding(
    matrix: Table,
    columns: Mapping[int, ObjectColumn],
    positive: Bools,
    weight: Floats | None,
    has_category_splits: bool,
) -> tuple[TableEncoding, Table]:
    """Return the encoding of the result of `split_table`, and the matrix for training.

    With `has_category_splits`, the frequent categories become codes. The others become rates.
    """
    category_maps, markers, encoded, row_categories = {}, {}, {}, {}
    for index, column in columns.items():
        if not column.is_categorical and (found := _find_markers(column)) is not None:
            markers[index], encoded[index] = found, column.parse_numbers(found)
        else:
            row_categories[index] = _factorize_values(column.values)

    @cache
    def rank_rows() -> Indices:
        """Return a random rank for each row, which its copies share."""
        samples = Samples(_insert_columns(matrix, encoded | row_categories), positive, None)
        rows, _, positions = merge_repeated_rows(samples, np.arange(len(matrix)))
        return np.random.default_rng(_RATE_ORDER_SEED).permutation(len(rows))[positions]

    extra_indices = count(matrix.shape[1])
    rows = np.arange(len(matrix)) if weight is None else np.flatnonzero(weight)
    for index in row_categories:
        column = columns[index]
        counts = _count_categories(column.values[rows])
        if len(counts) > _core.MAX_CATEGORY_COUNT:
            # Copies of positives would otherwise decide which categories get a code.
            _, first_indices = np.unique(rank_rows()[rows], return_index=True)
            distinct_rows = np.sort(rows[first_indices])
            counts = _count_categories(column.values[distinct_rows])
        code_maps = _fit_codes(index, counts) if has_category_splits or len(counts) <= 2 else []
        encodings = [(codes, codes.encode_values(column.values)) for codes in code_maps]
        # Beside a code, a rate would let trees recover the labels of the withheld rows.
        if uncoded := [
            it for it in [None, *counts] if not any(it in codes.numbers for codes in code_maps)
        ]:
            encodings.append(
                _fit_rates(index, column.values, uncoded, positive, weight, rank_rows())
            )
        targets, aliases = chain([index], extra_indices), _find_aliases(counts)
        for (category_map, values), target in zip(encodings, targets, strict=False):
            category_maps[target], encoded[target] = category_map.with_aliases(aliases), values
    return TableEncoding(category_maps, markers), _insert_columns(matrix, encoded)


def _find_markers(column: ObjectColumn) -> frozenset[str] | None:
    """Return the texts among the numbers of `column`, or `None` if it holds categories."""
    if not (markers := column.find_texts()):
        return frozenset()
    counts, comma_texts = _count_categories(column.values), _find_comma_numbers(markers)
    has_numbers = len(counts) - len(markers) + len(comma_texts) >= _MIN_NUMBER_COUNT
    if has_numbers and comma_texts:
        raise ValueError(
            f"column {column.name!r} of X has numbers with commas, such as {min(comma_texts)!r}; "
            "convert them to numbers, or give the column a categorical type"
        )
    is_rare = sum(counts[marker] for marker in markers) <= _MAX_MARKER_FRACTION * counts.total()
    if not (has_numbers and (is_rare or len(markers) <= _MAX_MARKER_COUNT)):
        return None
    warnings.warn(
        f"column {column.name!r} of X is read as numbers, and {reprlib.repr(sorted(markers))} as "
        "missing values; give it a categorical type if it holds categories",
        stacklevel=5,
    )
    return frozenset(markers)


def _find_comma_numbers(texts: set[str]) -> set[str]:
    return set(filter(_NUMBER_WITH_COMMA.fullmatch, texts))


def _count_categories(values: NDArray[np.object_]) -> Counter[Any]:
    """Return the number of occurrences of each of `values` that is not missing."""
    counts = Counter(values.tolist())
    del counts[None]
    return counts


def _factorize_values(values: NDArray[np.object_]) -> Floats:
    """Return a number for each of `values`, which equal values share."""
    numbers: dict[Any, int] = {}
    return np.fromiter(map(numbers.setdefault, values.tolist(), count()), np.float64, len(values))


def _find_aliases(categories: Mapping[Any, int]) -> dict[Any, Any]:
    """Return the category that a number or a text stands for, if it is not a category itself.

    A file reader infers types, so the `"2"` of one file is the `2` of another without other text.
    """
    aliases: dict[Any, Any] = {}
    for category in categories:
        with suppress(ValueError):
            # A missing value turns a column of integers into floats.
            texts = {str(category), str(category).removesuffix(".0")}
            is_text = isinstance(category, str)
            for alias in {float(_BOOLEANS.get(category.lower(), category))} if is_text else texts:
                if alias not in categories:
                    # Of "2" and "02", the number stands for the shorter.
                    aliases[alias] = min(
                        aliases.get(alias, category), category, key=lambda it: len(str(it))
                    )
    return aliases


def _fit_codes(column: int, counts: Counter[Any]) -> list[CategoryMap]:
    """Return codes for the categories in `counts`, by frequency, as one map per code column."""

    def create_map(categories: Iterable[Any], unknown_code: float) -> CategoryMap:
        codes = {category: float(code) for code, category in enumerate(categories)}
        return CategoryMap(column, codes | {None: np.nan}, unknown_code, is_code=True)

    if len(counts) <= _core.MAX_CATEGORY_COUNT:
        return [create_map(dict(counts.most_common()), np.nan)]
    # The last code of each column stands for all other categories.
    batch_size = _core.MAX_CATEGORY_COUNT - 1
    most_common = counts.most_common(_MAX_CODE_COLUMNS * batch_size)
    frequent = [category for category, row_count in most_common if row_count >= _MIN_CODE_ROWS]
    return [create_map(batch, len(batch)) for batch in batched(frequent, batch_size, strict=False)]


def _fit_rates(
    column: int,
    values: NDArray[np.object_],
    categories: list[Any],
    positive: Bools,
    weight: Floats | None,
    ranks: Indices,
) -> tuple[CategoryMap, Floats]:
    """Return the smoothed rate of positives of each of `categories`, and that of each of `values`.

    The latter come from the rows of lower `ranks` alone, as in CatBoost. Rates from all other rows,
    or from other folds, would reveal a row's label by their difference from the category's.
    """
    weight = np.ones(len(values)) if weight is None else weight / weight[weight > 0].mean()
    positions = {category: position for position, category in enumerate(categories)}
    indices = np.fromiter(map(positions.get, values.tolist(), repeat(-1)), np.intp, len(values))
    cells, cell_indices = np.unique(indices * len(values) + ranks, return_inverse=True)
    sums = np.array([np.bincount(cell_indices, each) for each in (weight * positive, weight)])
    prior_rate = float(sums[0].sum() / sums[1].sum())
    prior_count = _PRIOR_MINORITY_ROWS / min(prior_rate, 1 - prior_rate)

    def compute_rates(sums: Floats) -> Floats:
        rates: Floats = (sums[0] + prior_count * prior_rate) / (sums[1] + prior_count)
        return rates

    # The cells are sorted by category, and then by rank.
    preceding_sums, cell_categories = np.c_[[0, 0], sums.cumsum(axis=1)], cells // len(values)
    start_sums = preceding_sums[:, np.searchsorted(cell_categories, range(len(positions) + 1))]
    rates = dict(zip(positions, compute_rates(np.diff(start_sums)).tolist(), strict=True))
    training_rates = compute_rates(preceding_sums[:, cell_indices] - start_sums[:, indices])
    training_rates[indices < 0] = prior_rate
    return CategoryMap(column, rates, prior_rate, is_code=False), training_rates


def _insert_columns(matrix: Table, columns: Mapping[int, Floats]) -> Table:
    """Return a copy of `matrix` with `columns` at their indices, or `matrix` if there are none."""
    if not columns:
        return matrix
    result = np.empty((len(matrix), max(matrix.shape[1], max(columns) + 1)), order="F")
    result[:, : matrix.shape[1]] = matrix
    for index, values in columns.items():
        result[:, index] = values
    return result
