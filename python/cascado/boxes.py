"""Computes sizes and overlaps of boxes, which are rows of left, top, right and bottom."""

import numpy as np
from numpy.typing import NDArray

from cascado._types import Floats, Table

# Gives an empty box an overlap of 0 instead of NaN.
_MIN_AREA = 1e-30


def compute_box_sizes(xyxy: Table) -> Floats:
    """Return the width and height of each box of `xyxy` (..., 4), as (..., 2)."""
    top_left, bottom_right = xyxy[..., :2], xyxy[..., 2:]
    sizes = bottom_right - top_left
    return np.asarray(sizes)


def compute_mean_sizes(xyxy: Floats) -> Floats:
    """Return the geometric mean of the width and height of each box of `xyxy` (n, 4), as (n,)."""
    return np.sqrt(_compute_areas(xyxy))


def compute_iou(first: Table, second: Table) -> Floats:
    """Return the intersection over union of `first` (n, 4) with `second` (m, 4), as (n, m)."""
    intersections = _compute_intersections(first, second)
    first_areas, second_areas = _compute_areas(first)[:, np.newaxis], _compute_areas(second)
    unions = first_areas + second_areas - intersections
    return intersections / unions.clip(min=_MIN_AREA)


def compute_ioa(first: Table, second: Table) -> Floats:
    """Return the fraction of each box of `first` (n, 4) inside each of `second`, as (n, m)."""
    areas = _compute_areas(first)[:, np.newaxis]
    return _compute_intersections(first, second) / areas.clip(min=_MIN_AREA)


def is_rescaled(size: tuple[float, float], other_size: tuple[float, float]) -> bool:
    """Test whether one (width, height) is a positive multiple of the other, up to rounding."""
    cross_difference = abs(size[0] * other_size[1] - size[1] * other_size[0])
    return min(*size, *other_size) > 0 and cross_difference <= max(*size, *other_size)


def _compute_areas(xyxy: Table) -> Floats:
    """Return the area of each box of `xyxy` (n, 4), as (n,)."""
    return np.asarray(compute_box_sizes(xyxy).prod(axis=-1))


def _compute_intersections(first: Table, second: Table) -> Floats:
    """Return the area that each box of `first` (n, 4) shares with each of `second`, as (n, m)."""

    def compute_overlaps(axis: int) -> Floats:
        first_starts, first_ends = first[:, axis, np.newaxis], first[:, axis + 2, np.newaxis]
        second_starts, second_ends = second[:, axis], second[:, axis + 2]
        overlaps: Floats = np.minimum(first_ends, second_ends)
        overlaps -= np.maximum(first_starts, second_starts)
        return overlaps.clip(min=0)

    return compute_overlaps(0) * compute_overlaps(1)


def mirror_boxes[Array: NDArray[np.floating]](xyxy: Array, width: int) -> Array:
    """Return the (n, 4) boxes `xyxy` in the mirror image of an image that is `width` wide."""
    mirrored = xyxy.copy()
    mirrored[:, [0, 2]] = width - xyxy[:, [2, 0]]
    return mirrored
