"""Caltech bbGt text: one file per image, named as the image, with a row for each box.

A row is `label x y w h occluded vx vy vw vh ignore angle`, where the second box is the visible
part. Pixels count from 1, as in MATLAB. Versions before 3 have no angle, and before 2 no `ignore`.
"""

import re
from pathlib import Path

from cascado.datasets.annotations import UNNAMED, Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_xywh
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, enumerate_lines, read_prefix, read_text
from cascado.datasets.values import parse_finite_float
from cascado.paths import is_image

_HEADER = re.compile(r"^[^\S\n]*%\s*bbGt\s+version\s*=\s*(\S*)", re.IGNORECASE | re.MULTILINE)
# The label is a word, which distinguishes the row from one of YOLO's.
_ROW = re.compile(r"\s*[^\W\d]\S*([^\S\n]+-?[\d.]+){9,11}[^\S\n]*(\n|$)")
_VALUE_COUNTS_BY_VERSION = {"0": 9, "1": 9, "2": 10, "3": 11}
_CALTECH_CLASSES = {"person", "person?", "people", "person-fa", "ignore"}


def matches_format(file: Path) -> bool:
    """Return whether `file` has a bbGt header, or starts with a bbGt row."""
    prefix = read_prefix(file)
    # An OpenCV entry with two boxes has nine numbers too, but starts with an image path.
    is_row = _ROW.match(prefix) and not is_image(Path(prefix.split()[0].strip('"')))
    return bool(_HEADER.search(prefix) or is_row)


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the boxes of `label_set`; the classes `ignore`, `people` and `NAME?` are ignored."""
    boxes_by_file = {file: _parse_file(file) for file in label_set.files}
    names = {box.class_name for boxes in boxes_by_file.values() for box in boxes}
    # Maps the label of an ignore region to the class that it applies to.
    ignored = {name: name.rstrip("?") for name in names if name.endswith("?")} | {"ignore": UNNAMED}
    if names <= _CALTECH_CLASSES:
        collector.default_class = "person"
    if names <= _CALTECH_CLASSES or "person" in names:
        ignored["people"] = "person"
    for file, boxes in boxes_by_file.items():
        for index, box in enumerate(boxes):
            if box.class_name in ignored:
                boxes[index] = Annotation(ignored[box.class_name], box.xyxy, is_ignored=True)
        if image := collector.resolve_paired_image(file):
            collector.add_image(image, boxes)


def _parse_file(file: Path) -> list[Annotation]:
    """Return an annotation for each row of `file`."""
    annotations = []
    # Without a header, a row of any version is accepted.
    value_counts = sorted(set(_VALUE_COUNTS_BY_VERSION.values()))
    for line_number, line in enumerate_lines(read_text(file)):
        with add_line_context(file, line_number):
            if header := _HEADER.match(line):
                if header[1] not in _VALUE_COUNTS_BY_VERSION:
                    raise ValueError(f"the bbGt version is {header[1]!r}; expected 0 to 3")
                value_counts = [_VALUE_COUNTS_BY_VERSION[header[1]]]
            elif line[0] not in "%#":
                name, *tokens = line.split()
                if len(tokens) not in value_counts:
                    expected = " or ".join(map(str, value_counts))
                    raise ValueError(f"expected a label and {expected} numbers, but got {line!r}")
                annotations.append(_parse_row(name.lower(), tokens))
    return annotations


def _parse_row(class_name: str, tokens: list[str]) -> Annotation:
    """Return the annotation of a row, where `tokens` are the 9 to 11 numbers after the label."""
    values = list(map(parse_finite_float, tokens))
    (x, y, width, height), visible_xywh = values[:4], values[5:9]
    if min(visible_xywh[2:]) < 0:
        raise ValueError("the visible part has a negative width or height")
    xyxy, area = from_xywh(x - 1, y - 1, width, height), abs(width * height)
    if any(values[9:10]):
        return Annotation(class_name, xyxy, is_ignored=True)
    visibility = visible_xywh[2] * visible_xywh[3] / area if area and any(visible_xywh) else None
    return Annotation(class_name, xyxy, visibility=visibility)


FORMAT = AnnotationFormat(
    "bbGt text", (".txt",), matches_format, read_annotations, is_per_image=True
)
