"""YOLO text: one file per image, with rows of `class x y width height`.

x and y are the center, and all four are fractions of the upright image. The splits and the class
names are in other files, which `yolo_layout` and `yolo_metadata` find.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado._types import Floats
from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat, ImagesBySplit, LabelFiles
from cascado.datasets.formats.yolo_config import format_data_yaml
from cascado.datasets.geometry import MAX_NORMALIZED, compute_bounding_box, from_cxcywh
from cascado.datasets.label_set import LabelSet
from cascado.datasets.text import add_line_context, read_list_lines, read_prefix
from cascado.datasets.values import parse_finite_float

_ROW = re.compile(r"(\s*#.*\n)*\s*\d+([.,]0*)?([^\S\n]+[-+]?[\d.,][-+\d.,eE]*){4}")
# The longest common keypoint set, COCO-WholeBody, has 133 points.
_MAX_KEYPOINT_VALUES = 4 + 3 * 133
_MAX_SAMPLED_ROWS = 200


class _Row(NamedTuple):
    file: Path
    line_number: int
    values: list[float]
    """The class index, then the coordinates."""


def matches_format(file: Path) -> bool:
    """Return whether `file` starts with a class index and four numbers."""
    return _ROW.match(read_prefix(file)) is not None


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the image of each file of `label_set`, and its backgrounds, to `collector`."""
    names = label_set.class_names
    collector.declared_classes += names.values()
    known = set(names.values())
    collector.class_aliases |= {index: name for index, name in names.items() if index not in known}
    rows_by_file = {file: _parse_rows(file) for file in label_set.files}
    all_rows = [row for rows in rows_by_file.values() for row in rows]
    starts_with_box = label_set.has_keypoints or _has_box_with_extra_values(all_rows)
    for file, rows in rows_by_file.items():
        annotations = []
        for row in rows:
            with add_line_context(file, row.line_number):
                annotations.append(_convert_row(row.values, names, starts_with_box))
        if image := collector.resolve_paired_image(file):
            collector.add_normalized(image, annotations)
    for image in label_set.backgrounds:
        collector.add_image(image, [])
    if label_set.backgrounds:
        first, *others = label_set.backgrounds
        subject = first.name + (f" and {len(others)} more" if others else "")
        collector.add_warning(first.parent, f"no label file for {subject}; read as background")
    for file, cause in label_set.missing_paths:
        collector.skip_image(file, cause)


def _parse_rows(file: Path) -> list[_Row]:
    """Return the numbers on each line of `file`; a comma is a decimal separator."""
    rows = []
    for line_number, line in read_list_lines(file):
        with add_line_context(file, line_number):
            values = list(map(parse_finite_float, line.replace(",", ".").split()))
        rows.append(_Row(file, line_number, values))
    return rows


def _convert_row(row: list[float], names: dict[str, str], starts_with_box: bool) -> Annotation:
    """Return the normalized annotation of `row`; `names` maps class indices to names.

    A row with more than 6 values is a polygon, unless `starts_with_box` is set.
    """
    index, *values = row
    if index < 0 or not index.is_integer():
        raise ValueError(f"the class is {index:g}; expected a non-negative integer")
    if names and str(int(index)) not in names:
        raise ValueError(f"the class {index:g} has no name; the names are {names}")
    if len(values) == 5 and not (0 <= values[4] <= 1 or (values[4] > 0 and values[4] % 1 == 0)):
        raise ValueError(
            f"the sixth value, {values[4]:g}, is neither a score nor a track id; "
            "write a rotated box as its four corners"
        )
    is_box = len(values) in (4, 5) or (starts_with_box and len(values) > 4)
    if is_box:
        values = values[:4]
    elif len(values) < 6 or len(values) % 2:
        raise ValueError(f"expected a class and 4 numbers, or a polygon, but got {len(row)} values")
    if (largest := max(map(abs, values))) > MAX_NORMALIZED:
        raise ValueError(f"{largest:g} is not a fraction of the image's size; is it in pixels?")
    name = names.get(str(int(index)), str(int(index)))
    return Annotation(name, from_cxcywh(*values) if is_box else compute_bounding_box(values))


def _has_box_with_extra_values(rows: list[_Row]) -> bool:
    """Return whether the long `rows` are boxes with keypoints or track ids, not polygons."""
    rows = [row for row in rows if len(row.values) > 6]
    # The vertex count of polygons varies; the number of extra values does not.
    if len({len(row.values) for row in rows}) != 1:
        return False
    values = np.array([row.values[1:] for row in rows[:: -(-len(rows) // _MAX_SAMPLED_ROWS)]])
    value_count = values.shape[1]
    if value_count > _MAX_KEYPOINT_VALUES:
        return False
    if value_count == 6 and (values[:, 5] % 1 == 0).all() and values[:, 5].any():
        return True  # A score and a track id.
    if value_count % 3 == 1:
        keypoints = values[:, 4:].reshape(len(values), -1, 3)
        has_visibility = value_count % 2 or np.isin(keypoints[..., 2], (0, 1, 2)).all()
        if has_visibility and _has_points_in_boxes(keypoints[..., :2], values[:, :4]):
            return True
    if value_count % 2:
        return False
    points = values.reshape(len(values), -1, 2)
    if not _has_points_in_boxes(points[:, 2:], values[:, :4]):
        return False
    if (_is_absent(points[:, 2:]).sum(axis=1) > 1).any():
        return True
    # A small polygon passes the test above too, but its outline does not intersect itself.
    is_intersecting = np.array([_is_self_intersecting(polygon) for polygon in points])
    if 0.1 < is_intersecting.mean() <= 0.5:
        raise ValueError(
            f"{rows[0].file}: line {rows[0].line_number}: the rows may be polygons, or boxes with "
            "keypoints; for keypoints, set `kpt_shape` in data.yaml"
        )
    return bool(is_intersecting.mean() > 0.5)


def _has_points_in_boxes(points: Floats, boxes_cxcywh: Floats) -> bool:
    """Return whether 90% of the (n, k, 2) `points` are absent or in their row's (n, 4) box."""
    centers, sizes = boxes_cxcywh[:, np.newaxis, :2], boxes_cxcywh[:, np.newaxis, 2:]
    is_inside = (np.abs(points - centers) <= 0.6 * sizes).all(axis=2)
    return bool((is_inside | _is_absent(points)).mean() >= 0.9)


def _is_absent(points: Floats) -> NDArray[np.bool]:
    """Return an (n, k) mask of the (n, k, 2) `points` that are written as (0, 0) or (-1, -1)."""
    return np.asarray((points <= 0).all(axis=2))


def _is_self_intersecting(polygon: Floats) -> bool:
    """Return whether two non-adjacent edges of the (k, 2) `polygon` cross or touch."""
    starts = polygon[(polygon != np.roll(polygon, 1, axis=0)).any(axis=1)]
    edges = np.roll(starts, -1, axis=0) - starts
    offsets = starts - starts[:, np.newaxis]
    edge_x, edge_y = edges[:, :1], edges[:, 1:]
    offset_x, offset_y = offsets[..., 0], offsets[..., 1]
    # sides[i, j] is the side of edge i on which vertex j lies.
    sides = edge_x * offset_y - edge_y * offset_x
    next_sides = np.roll(sides, -1, axis=1)
    straddles = (sides * next_sides <= 0) & (np.abs(sides - next_sides) > 1e-12)
    first, second = np.nonzero(straddles & straddles.T)
    return bool(((second - first > 1) & (second - first < len(starts) - 1)).any())


def format_files(splits: ImagesBySplit, class_names: Sequence[str]) -> LabelFiles:
    """Yield `labels/SPLIT/NAME.txt` for each image, and `data.yaml`.

    Boxes are clipped to the image. The format cannot hold ignore regions, so they are omitted.
    """
    class_ids = {name: index for index, name in enumerate(class_names)}
    for split, entries in splits.items():
        for name, (annotations, size) in entries.items():
            rows = []
            for annotation in (each for each in annotations if not each.is_ignored):
                start, end = (np.reshape(annotation.xyxy, (2, 2)) / size).clip(0, 1)
                values = class_ids[annotation.class_name], *(start + end) / 2, *(end - start)
                rows.append("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*values))
            yield Path("labels", split, name).with_suffix(".txt"), "".join(rows)
    yield Path("data.yaml"), format_data_yaml(splits, class_names)


FORMAT = AnnotationFormat(
    "YOLO text",
    (".txt",),
    matches_format,
    read_annotations,
    is_per_image=True,
    format_files=format_files,
)
