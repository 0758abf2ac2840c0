"""Detects the delimiter, the header and the role of each column in a CSV file of boxes."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cascado.datasets.formats.label_studio import merge_region_cells
from cascado.datasets.geometry import from_cxcywh, from_xywh
from cascado.paths import is_image

type Row = dict[str, str]
"""The cells of a row, keyed by role: a key of `_HEADINGS`, or `regions` for Label Studio's JSON."""

_DELIMITERS = ",;\t|"
# A spreadsheet may have a title above the header.
_MAX_HEADER_ROW = 10
# For each role, its headings in order of precedence, without spaces and punctuation.
_HEADINGS = {
    "image": "filename imagepath filepath imagename imagefile image path file imgpath imgname img "
    "imageid frame name",
    "class": "class classname label labelname category categoryname classes labels classid "
    "labelid categoryid name",
    "ignore": "ignore ignored difficult iscrowd isgroupof",
    "split": "split subset set",
    "annotation": "annotationid",
    "rotation": "rotation",
    "left": "xmin x1 x0 left xtl minx bboxx",
    "top": "ymin y1 y0 top ytl miny bboxy",
    "right": "xmax x2 right xbr maxx",
    "bottom": "ymax y2 bottom ybr maxy",
    "center x": "xcenter centerx xcentre centrex cx xc",
    "center y": "ycenter centery ycentre centrey cy yc",
    "x": "x",
    "y": "y",
    "image width": "imagewidth imgwidth",
    "image height": "imageheight imgheight",
    "width": "bboxwidth boxwidth bboxw w width",
    "height": "bboxheight boxheight bboxh h height",
}
# For each set of roles that defines a box, the function that converts its values to xyxy.
BOX_CONVERTERS: dict[tuple[str, ...], Callable[..., list[float]]] = {
    ("left", "top", "right", "bottom"): lambda *corners: list(corners),
    ("center x", "center y", "width", "height"): from_cxcywh,
    ("left", "top", "width", "height"): from_xywh,
    ("x", "y", "width", "height"): from_xywh,
}
_DEFAULT_HEADER = ["image", "left", "top", "right", "bottom", "class"]
_NUMBER_OR_EMPTY = re.compile(r"[-+\d.,eE]*")


class CsvTable(NamedTuple):
    """The data rows of a CSV file of boxes, and its schema."""

    rows: list[tuple[int, Row]]
    """Each row with its line number."""
    box_columns: tuple[str, ...]
    """A key of `BOX_CONVERTERS`, or () if the boxes are Label Studio's regions."""
    unused_headings: list[str]
    is_open_images: bool
    has_header: bool = True


def parse_table(text: str) -> CsvTable | None:
    """Return the table of boxes in the CSV `text`, or None if no delimiter gives one."""
    is_label_studio = "original_width" in text and "[{" in text
    for delimiter in _DELIMITERS:
        rows = _split_rows(text, delimiter)
        try:
            first_rows = list(islice(rows, _MAX_HEADER_ROW))
        except ValueError:
            continue
        for index, (_, cells) in enumerate(first_rows):
            if _is_box_row(cells):
                # The previous row may be an unknown header, and then the column order is unknown.
                if index and sum(map(bool, first_rows[index - 1][1])) >= 5:
                    break
                table = _build_table([*first_rows[index:], *rows], _DEFAULT_HEADER)
                return table._replace(has_header=False)
            columns = _map_columns(cells)
            if "image" in columns and (_find_box_columns(columns) or is_label_studio):
                return _build_table([*first_rows[index + 1 :], *rows], cells)
    return None


def _split_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, stripped cells) for each non-empty row of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _is_box_row(cells: list[str]) -> bool:
    """Return whether `cells` are a data row in the order of `_DEFAULT_HEADER`."""
    # One invalid number is accepted here, so that the reader reports it.
    count = sum(_NUMBER_OR_EMPTY.fullmatch(cell) is not None for cell in cells[1:5])
    return len(cells) >= 5 and not any(cells[6:]) and is_image(Path(cells[0])) and count >= 3


def _map_columns(header: list[str]) -> dict[str, int]:
    """Return the column index of each role of `_HEADINGS` that `header` has."""
    unassigned = [re.sub(r"\(.{0,80}\)|[\W_]", "", cell.casefold()) for cell in header]
    # If there is an x0, then x1 is the second corner.
    if "x0" in unassigned:
        unassigned = [{"x1": "x2", "y1": "y2"}.get(heading, heading) for heading in unassigned]
    columns = {}
    for role, headings in _HEADINGS.items():
        if match := next((heading for heading in headings.split() if heading in unassigned), None):
            columns[role] = unassigned.index(match)
            unassigned[columns[role]] = ""
    # If the box has two corners, `width` and `height` are those of the image.
    for role in ("width", "height"):
        if {"right", role} <= columns.keys() and header[columns[role]].casefold() == role:
            columns.setdefault(f"image {role}", columns[role])
    return columns


def _find_box_columns(columns: dict[str, int]) -> tuple[str, ...]:
    """Return the first key of `BOX_CONVERTERS` whose roles are all in `columns`, or ()."""
    return next((roles for roles in BOX_CONVERTERS if set(roles) <= columns.keys()), ())


def _build_table(lines: list[tuple[int, list[str]]], header: list[str]) -> CsvTable:
    """Return the table of `lines`, which are (line number, cells) below `header`."""
    columns, rows = _map_columns(header), []
    for line_number, cells in lines:
        # Concatenated files repeat their header.
        if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise ValueError(f"line {line_number}: has {len(cells)} fields; expected {len(header)}")
        row = {role: cells[index] if index < len(cells) else "" for role, index in columns.items()}
        rows.append((line_number, row | {"regions": merge_region_cells(cells)}))
    unused = [name for index, name in enumerate(header) if name and index not in columns.values()]
    is_open_images = {"ImageID", "LabelName"} <= set(header)
    return CsvTable(rows, _find_box_columns(columns), unused, is_open_images)
