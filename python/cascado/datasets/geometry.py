"""Converts the box conventions of label formats to [left, top, right, bottom]."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cascado.datasets.limits import MAX_COORDINATE

# A normalized box may extend past the image, but larger values are pixels or percentages.
MAX_NORMALIZED = 1.5


def from_xywh(x: float, y: float, width: float, height: float) -> list[float]:
    """Return the xyxy box whose top left corner is (`x`, `y`)."""
    return [x, y, x + width, y + height]


def from_cxcywh(x: float, y: float, width: float, height: float) -> list[float]:
    """Return the xyxy box whose center is (`x`, `y`)."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def from_inclusive_corners(corners: Sequence[float], origin: Sequence[float]) -> list[float]:
    """Return the xyxy box that includes both pixels (x1, y1, x2, y2) of `corners`.

    `origin` is the (x, y) of the image's top left pixel. Equal corners come from an accidental
    click, and give an empty box.
    """
    first, second = np.reshape(corners, (2, 2)) - origin
    return [*(first + (first > second)).tolist(), *(second + (second > first)).tolist()]


def compute_bounding_box(points: ArrayLike) -> list[float]:
    """Return the xyxy bounding box of `points`, (x, y) pairs in a flat or an (n, 2) array."""
    xy = np.reshape(points, (-1, 2))
    return [*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist()]


def rotate_box(xyxy: list[float], degrees: float, pivot: ArrayLike | None = None) -> list[float]:
    """Return the bounding box of `xyxy` rotated clockwise about `pivot`, by default its center."""
    if not degrees or not all(abs(value) <= MAX_COORDINATE for value in xyxy):
        return xyxy
    corners = np.take(xyxy, [[0, 1], [2, 1], [0, 3], [2, 3]])
    origin = corners.mean(axis=0) if pivot is None else np.asarray(pivot)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return compute_bounding_box((corners - origin) @ [[cos, sin], [-sin, cos]] + origin)


def is_in_unit_square(xyxy: ArrayLike) -> bool:
    """Return whether all normalized boxes `xyxy` lie in the image, with a tolerance of 0.01."""
    return bool((np.abs(np.asarray(xyxy, dtype=float) - 0.5) <= 0.51).all())
