"""MOTChallenge's `gt.txt`: rows of `frame,track,x,y,width,height,flag,class,visibility`.

Frames and pixels count from 1, and a flag of 0 marks an ignore region. MOT15 has three world
coordinates instead of the last two values. The file is in `gt/`, and the frames are in `img1/`.
"""

import re
from collections import defaultdict
from pathlib import Path

from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.geometry import from_xywh
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, read_list_lines, read_prefix
from cascado.datasets.values import parse_finite_float
from cascado.paths import make_absolute

_ROW = re.compile(r'^[ "]*\d+(\.0*)?[,; \t"]+-?\d+(\.0*)?([,; \t"]+[-+\d.eE]+){4}', re.MULTILINE)
_LAST_NUMBER = re.compile(r"(\d+)\D*$")
_PERSON, _PERSON_IDS = "person", (-1, 1)
# From MOT16 on: a person on a vehicle, a static person, a distractor, a reflection and a crowd.
_PERSON_LIKE_IDS = (2, 7, 8, 12, 13)
# Vehicles and occluders.
_BACKGROUND_IDS = (3, 4, 5, 6, 9, 10, 11)


def matches_format(file: Path) -> bool:
    """Return whether `file` is named `gt.txt`, and has a row of two integers and a box."""
    return file.name.lower() == "gt.txt" and _ROW.search(read_prefix(file)) is not None


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add every frame of the sequence that `label_set.location` labels to `collector`."""
    file, resolver = label_set.location, collector.resolver
    # CVAT lists its own classes beside the file.
    names_files = resolver.find_entries(file.parent, r"labels\.txt")
    class_names = [name for each in names_files for _, name in read_list_lines(each)]
    collector.declared_classes += class_names or [_PERSON]
    annotations_by_frame, value_count = defaultdict[int, list[Annotation]](list), 0
    lines = read_list_lines(file)
    has_decimal_commas = any(";" in line and "," in line for _, line in lines)
    for line_number, line in lines:
        cells = _split_row(line)
        # Titles and a header precede the first row.
        if not cells or not (value_count or _ROW.match(line) or cells[0].strip().isdecimal()):
            continue
        with add_line_context(file, line_number):
            if has_decimal_commas and "." in line:
                raise ValueError("a point among decimal commas may mark thousands; remove it")
            value_count = value_count or len(cells)
            if len(cells) != value_count or not 6 <= value_count <= 10:
                expected = "6 to 10" if len(cells) == value_count else value_count
                raise ValueError(f"expected {expected} values, but got {len(cells)}")
            frame, _, *values = map(parse_finite_float, cells)
            if frame < 1 or not frame.is_integer():
                raise ValueError(f"the frame is {frame:g}; expected an integer from 1")
            annotations_by_frame[int(frame)] += _convert_row(values, class_names)
    for frame, image in _find_frames(file, resolver).items():
        collector.add_image(image, annotations_by_frame.pop(frame, []))
    for frame in annotations_by_frame:
        collector.skip_image(file, f"cannot find frame {frame} in img1/")


def _split_row(line: str) -> list[str]:
    """Return the cells of `line`, split at the separator that follows its first cell."""
    line = line.replace('"', "").rstrip(",; ")
    separator = re.search(r"[,;]| (?![ ,;])", line)
    return line.split(separator[0].strip() or None) if separator else line.split()


def _convert_row(values: list[float], class_names: list[str]) -> list[Annotation]:
    """Return the annotation, if any, of the `values` after a row's track id."""
    x, y, width, height, *extra = values
    xyxy, is_ignored = from_xywh(x - 1, y - 1, width, height), extra[:1] == [0]
    class_id, visibility = [*extra[1:], 1][:2] if len(extra) in (2, 3) else (1, 1)
    if visibility > 1:
        raise ValueError(f"the visibility is {visibility:g}; expected a fraction up to 1")
    if class_names:
        if class_id not in range(1, len(class_names) + 1):
            raise ValueError(f"the class {class_id:g} is not a line of labels.txt")
        name = class_names[int(class_id) - 1]
    elif class_id in _PERSON_IDS or class_id in _PERSON_LIKE_IDS:
        name, is_ignored = _PERSON, is_ignored or class_id in _PERSON_LIKE_IDS
    elif class_id in _BACKGROUND_IDS and is_ignored:
        return []
    else:
        raise ValueError(f"the class {class_id:g} has no name; list the names in gt/labels.txt")
    is_occluded = 0 <= visibility < 1 and not is_ignored
    return [Annotation(name, xyxy, is_ignored, visibility if is_occluded else None)]


def _find_frames(file: Path, resolver: ImageResolver) -> dict[int, Path]:
    """Return the images of the sequence of `file`, keyed by the frame number in their names."""
    parent = make_absolute(file.parent)
    sequence = parent.parent if parent.name.lower() == "gt" else parent
    directories = [*resolver.find_entries(sequence, "img1"), sequence]
    frames: dict[int, Path] = {}
    for image in next(filter(None, map(resolver.list_images, directories)), []):
        match = _LAST_NUMBER.search(image.stem)
        if match and (first := frames.setdefault(int(match[1]), image)) != image:
            raise ValueError(f"{file}: {first.name} and {image.name} have the same frame number")
    # CVAT numbers the files from 0.
    return {number + (0 in frames): frames[number] for number in sorted(frames)}


FORMAT = AnnotationFormat("MOTChallenge gt.txt", (".txt",), matches_format, read_annotations)
