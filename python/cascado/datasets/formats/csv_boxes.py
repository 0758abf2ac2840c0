"""CSV: a row for each box, with its image. A row without a box is an image without objects."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cascado._types import Floats
from cascado.datasets.annotations import UNNAMED, Annotation, AnnotationCollector, ImageAnnotations
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.formats.csv_schema import BOX_CONVERTERS, CsvTable, Row, parse_table
from cascado.datasets.formats.label_studio import parse_regions
from cascado.datasets.geometry import MAX_NORMALIZED, is_in_unit_square
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, parse_image_size, read_prefix, read_text
from cascado.datasets.values import AMBIGUOUS_NUMBER, parse_bool, parse_finite_float

_THOUSANDS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}(,\d+)?")
_EMPTY_SPLIT_NAME = "none"
_SIZE_COLUMNS = ("image width", "image height")


def matches_format(file: Path) -> bool:
    """Return whether `file` is a table of boxes, even a corrupt one, that has no score column."""
    try:
        table = parse_table(read_prefix(file))
    except ValueError:
        return True
    return table is not None and "score" not in table.unused_headings


def find_splits(label_set: LabelSet, _resolver: ImageResolver) -> list[LabelSet]:
    """Return a subset of `label_set` for each value of its split column."""
    splits = dict.fromkeys(row.get("split") for _, row in _read_table(label_set.location).rows)
    return [replace(label_set, split=split or _EMPTY_SPLIT_NAME) for split in splits if any(splits)]


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the rows of the file `label_set.location` that belong to `label_set.split`."""
    file = label_set.location
    table = _read_table(file)
    _replace_decimal_commas(table)
    if not table.box_columns:
        table = _select_last_annotations(file, table, collector)
    entries = []
    for line_number, row in table.rows:
        if label_set.split in (None, row.get("split") or _EMPTY_SPLIT_NAME):
            with add_line_context(file, line_number):
                entries.append((row, *_parse_row(row, table.box_columns)))
    xyxy = np.reshape([box.xyxy for _, boxes, _ in entries for box in boxes], (-1, 4))
    _check_box_convention(file, table, xyxy)
    is_normalized = np.abs(xyxy).max(initial=0) <= MAX_NORMALIZED
    collector.resolver.detect_hash_prefixes(file, (row["image"] for _, row in table.rows))
    if table.is_open_images:
        absent_ids = _find_absent_images(file, [row for row, _, _ in entries], collector)
        entries = [entry for entry in entries if entry[0]["image"] not in absent_ids]
    for row, annotations, size in entries:
        if image := collector.resolve_listed_image(file, row["image"], row.get("split", "")):
            if is_normalized and annotations:
                collector.add_normalized(image, annotations)
            else:
                collector.add_image(image, annotations, size)
    for text in _generate_class_warnings(table) if table.box_columns else []:
        collector.add_warning(file, text)


def _find_absent_images(file: Path, rows: list[Row], collector: AnnotationCollector) -> set[str]:
    """Return the image ids in `rows` that have no file, and add one warning for them all.

    Open Images has one CSV file for all images, of which users download a subset.
    """
    splits = {row["image"]: row.get("split", "") for row in rows}
    find_image = collector.resolver.register_listed_image
    absent_ids = {name for name, split in splits.items() if not find_image(file, name, split)}
    if absent_ids:
        subject = f"{len(absent_ids)} of its {len(splits)} images, such as {min(absent_ids)!r},"
        collector.add_warning(file, f"{subject} are not beside it or in images/; skipped")
    return absent_ids


def _select_last_annotations(
    file: Path, table: CsvTable, collector: AnnotationCollector
) -> CsvTable:
    """Return `table` with only the last row of each image; Label Studio has one per annotator."""
    rows = {}
    for line_number, row in table.rows:
        path = row["image"]
        if row.get("annotation") == "" and not row["regions"]:
            collector.add_warning(file, f"line {line_number}: {path!r} was not annotated; skipped")
            continue
        if path in rows:
            collector.add_warning(file, f"{path!r} has several annotations; only the last is read")
        rows[path] = line_number, row
    return table._replace(rows=list(rows.values()))


def _check_box_convention(file: Path, table: CsvTable, xyxy: Floats) -> None:
    """Raise `ValueError` if the (n, 4) boxes `xyxy` contradict the assumed column roles."""
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    # Widths and heights that are read as second corners give many negative sizes.
    if not table.has_header and (count := (sizes < 0).any(axis=1).sum()) > max(len(xyxy) / 4, 1):
        raise ValueError(
            f"{file}: has no header, and {count} rows do not fit `path,x1,y1,x2,y2,class`; "
            "add one, such as `filename,x,y,width,height,class`"
        )
    fits_as_center = "x" in table.box_columns and is_in_unit_square(xyxy - np.tile(sizes, 2) / 2)
    if fits_as_center and not is_in_unit_square(xyxy):
        raise ValueError(
            f"{file}: the boxes fit their images only if `x` and `y` are the center; "
            "rename the columns to `cx` and `cy`, or to `left` and `top`"
        )


def _generate_class_warnings(table: CsvTable) -> Iterator[str]:
    """Yield a warning if the class column is missing or empty, and for each class without a box."""
    if table.unused_headings and not any("class" in row for _, row in table.rows):
        yield f"none of {table.unused_headings} is a known class column; all boxes are one class"
    if {row.get("class") for _, row in table.rows} == {""} and table.has_header:
        yield "the class column is empty; all boxes are one class"
    for line_number, row in table.rows:
        if row.get("class") and not any(map(row.get, table.box_columns)):
            yield f"line {line_number} has the class {row['class']!r}, but no box"


def _read_table(file: Path) -> CsvTable:
    """Return the table of boxes in `file`; raise `ValueError` if it has none."""
    text = read_text(file)
    try:
        if table := parse_table(text):
            return table
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    raise ValueError(
        f"{file}: found no header like `filename,class,xmin,ymin,xmax,ymax`, and no rows "
        "like `path,x1,y1,x2,y2,class` without one"
    )


def _replace_decimal_commas(table: CsvTable) -> None:
    """Rewrite the numbers of `table` with decimal points, if one has an unambiguous decimal comma.

    Then `1,234` is a decimal number and `1.234` an integer in the whole file.
    """
    columns = (*table.box_columns, *_SIZE_COLUMNS)
    cells = [(row, name, row[name]) for _, row in table.rows for name in columns if name in row]
    if any("," in text and not AMBIGUOUS_NUMBER.fullmatch(text) for _, _, text in cells):
        for row, name, text in cells:
            digits = text.replace(".", "") if _THOUSANDS_POINT.fullmatch(text) else text
            row[name] = digits.replace(",", ".")


def _parse_row(row: Row, box_columns: tuple[str, ...]) -> ImageAnnotations:
    """Return the boxes in `row`, read from `box_columns` or its regions, and the image size."""
    if not row["image"]:
        raise ValueError("names no image")
    if "\n" in row["image"] + row.get("class", ""):
        raise ValueError("a name holds a line break; perhaps a quotation mark is never closed")
    if row["regions"]:
        return parse_regions(row["regions"])
    size = parse_image_size(*map(row.get, _SIZE_COLUMNS))
    if not any(cells := [row[name] for name in box_columns]):
        return ImageAnnotations([], size)
    if parse_finite_float(row.get("rotation") or 0):
        raise ValueError(f"the rotation is {row['rotation']}; expected axis-aligned boxes")
    xyxy = BOX_CONVERTERS[box_columns](*map(parse_finite_float, cells))
    annotation = Annotation(row.get("class", UNNAMED), xyxy, parse_bool(row.get("ignore")))
    return ImageAnnotations([annotation], size)


FORMAT = AnnotationFormat(
    "CSV", (".csv", ".tsv"), matches_format, read_annotations, find_splits=find_splits
)
