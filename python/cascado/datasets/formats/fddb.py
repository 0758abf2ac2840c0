"""FDDB: for each image its path without a suffix, a count, and an ellipse for each face."""

import math
import re
from itertools import islice
from pathlib import Path

from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_cxcywh
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, read_list_lines, read_prefix
from cascado.datasets.values import parse_finite_float

_ENTRY = re.compile(r"\S[^\S\n]*\n\s*\d+[^\S\n]*\n\s*([-+\d.,eE]+[^\S\n]+){5}1[^\S\n]*(\n|$)")


def matches_format(file: Path) -> bool:
    """Return whether `file` has a line with only a count, followed by the row of an ellipse."""
    return _ENTRY.search(read_prefix(file)) is not None


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add each entry of the file `label_set.location` to `collector`."""
    file = label_set.location
    lines = iter(read_list_lines(file))
    for line_number, path in lines:
        with add_line_context(file, line_number):
            _, count = next(lines, (0, ""))
            if not count.isdecimal():
                raise ValueError(f"expected a count of faces after {path!r}, but got {count!r}")
            rows = list(islice(lines, int(count)))
            if len(rows) < int(count):
                raise ValueError(f"declares {count} faces, but {len(rows)} follow")
        annotations = []
        for row_number, row in rows:
            with add_line_context(file, row_number):
                annotations.append(_parse_ellipse(row))
        if image := collector.resolve_listed_image(file, path):
            collector.add_image(image, annotations)


def _parse_ellipse(row: str) -> Annotation:
    """Return the bounding box of the ellipse `major_radius minor_radius radians x y 1`."""
    if len(tokens := row.replace(",", ".").split()) != 6:
        raise ValueError(f"expected two radii, an angle, x, y and 1, but got {row!r}")
    major, minor, angle, x, y = map(parse_finite_float, tokens[:5])
    cos, sin = math.cos(angle), math.sin(angle)
    width = 2 * math.hypot(major * cos, minor * sin)
    height = 2 * math.hypot(major * sin, minor * cos)
    return Annotation("face", from_cxcywh(x, y, width, height))


FORMAT = AnnotationFormat("FDDB", (".txt",), matches_format, read_annotations)
