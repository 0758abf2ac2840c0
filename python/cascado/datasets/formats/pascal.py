"""INRIA / PASCAL text: one file per image, with its path and a line for each box.

Both corners of a box are inclusive. Pixels count from 0, unless a comment gives another origin.
"""

import re
from pathlib import Path

from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_inclusive_corners
from cascado.datasets.label_set import LabelSet
from cascado.datasets.limits import read_file_bytes
from cascado.datasets.text import (
    add_line_context,
    decode_text,
    enumerate_lines,
    parse_image_size,
    read_prefix,
)
from cascado.datasets.values import parse_finite_float

_SIGNATURE = re.compile(
    r"^[^\S\n]*"
    r"(#\s*PASCAL\s+Annotation\s+Version|Image\s+filename\s*:|Bounding\s+box\s+for\s+object)",
    re.IGNORECASE | re.MULTILINE,
)
# INRIA's files are Latin-1, but ASCII outside this unused line.
_DATABASE_LINE = re.compile(rb"(?i)\bDatabase[ \t]*:[^\r\n]*")
_POINT = r"\( ?([^ ,()]+) ?, ?([^ ,()]+) ?\)"
_ORIGIN = re.compile(rf"# ?top left pixel co-?ordinates ?: ?{_POINT}", re.IGNORECASE)
# For the keyword that starts a line: the pattern of the rest, and an example for error messages.
_LINE_SYNTAX = {
    "image filename": (r' ?: ?"?([^"]+)"?', 'Image filename : "Test/pos/a.png"'),
    "image size": (r"[^:]*: ?(\d+) ?x ?(\d+)(?: ?x ?\d+)?", "Image size : 640 x 480 x 3"),
    "objects with ground truth": (r" ?: ?(\d+)\b.*", "Objects with ground truth : 2"),
    "bounding box": (
        rf'[^"]*"([^"]+)"[^:]*: ?{_POINT} ?- ?{_POINT}',
        'Bounding box for object 1 "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (4, 7) - (40, 90)',
    ),
}


def matches_format(file: Path) -> bool:
    """Return whether `file` has PASCAL's version comment, file name line or a box line."""
    return _SIGNATURE.search(read_prefix(file)) is not None


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the image of each file of `label_set` to `collector`."""
    for file in label_set.files:
        path, size, annotations = _parse_file(file)
        collector.class_aliases |= {f"pas{name}": name for name, *_ in annotations}
        if image := collector.resolve_paired_image(file, path):
            collector.add_image(image, annotations, size)


def _parse_file(file: Path) -> tuple[str | None, tuple[int, int], list[Annotation]]:
    """Return the image path, the (width, height) and the annotations that `file` records."""
    path, size, origin, declared_count, boxes = None, (0, 0), [0.0, 0.0], None, []
    text = decode_text(file, _DATABASE_LINE.sub(b"", read_file_bytes(file)))
    for line_number, line in enumerate_lines(text):
        with add_line_context(file, line_number):
            match _split_line(line):
                case "origin", *xy:
                    origin = list(map(parse_finite_float, xy))
                case "image filename", _ if path is not None:
                    raise ValueError("names a second image; expected one label file per image")
                case "image filename", name:
                    path = name
                case "image size", width, height:
                    size = parse_image_size(width, height)
                case "objects with ground truth", count:
                    declared_count = int(count)
                case "bounding box", name, *corners:
                    boxes.append((_parse_class_name(name), list(map(parse_finite_float, corners))))
    if path is None and not boxes:
        raise ValueError(f"{file}: not PASCAL text: it has no `Image filename` and no boxes")
    if declared_count not in (None, len(boxes)):
        raise ValueError(f"{file}: declares {declared_count} objects, but has {len(boxes)} boxes")
    return (
        path,
        size,
        [Annotation(name, from_inclusive_corners(box, origin)) for name, box in boxes],
    )


def _split_line(line: str) -> list[str]:
    """Return the keyword of `line` followed by its values, or [] if the line is not used."""
    if match := _ORIGIN.match(line):
        return ["origin", *match.groups()]
    for keyword, (pattern, example) in _LINE_SYNTAX.items():
        if line.lower().startswith(keyword):
            if not (match := re.fullmatch(keyword + pattern, line, re.IGNORECASE)):
                raise ValueError(f"cannot read {line!r}; expected a line like {example!r}")
            return [keyword, *match.groups()]
    return []


def _parse_class_name(name: str) -> str:
    """Return `name` in lowercase without the prefix of `PASperson`; `pasta` stays unchanged."""
    is_prefixed = name.startswith("PAS") or name.lower() == "pasperson"
    return (name[3:] if is_prefixed else name).lower()


FORMAT = AnnotationFormat(
    "PASCAL text", (".txt",), matches_format, read_annotations, is_per_image=True
)
