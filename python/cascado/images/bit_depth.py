"""Converts samples of any numeric type to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado._types import Pixels

# Resampling overshoots 0..1 a little. Values far outside are on some other scale.
_FLOAT_RANGE = (-0.25, 1.5)
# A cluster of defective sensor pixels is at most this wide or high.
_MAX_DEFECT_SIZE = 4
# A 16-bit image is stretched if a bit shift would leave it fewer gray levels.
_MIN_LEVEL_COUNT = 64


def to_uint8(values: NDArray[Any]) -> Pixels:
    """Convert (height, width) or (height, width, channels) `values` to 3-dimensional uint8.

    Floats range from 0 to 1, uint16 is scaled by its content, and other integers from 0 to 255.
    """
    values = np.atleast_3d(values)
    if values.dtype == np.uint8:
        return values
    kind = values.dtype.kind
    if kind not in "buif":
        raise TypeError(f"the image has dtype {values.dtype}; expected integers or floats")
    if not values.size:
        return values.astype(np.uint8)
    # Alpha has a scale of its own.
    values = values[..., :3]
    if kind == "u" and values.itemsize == 2:
        return _scale_uint16(values)
    low, high = values.min(), values.max()
    if kind in "ui":
        if low < 0 or high > 255:
            raise ValueError(
                f"the {values.dtype} image ranges from {low} to {high}; expected 0 to 255 "
                "(or uint16, for 16 bits)"
            )
        return values.astype(np.uint8)
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError("the image contains NaN or infinity")
    if low < _FLOAT_RANGE[0] or high > _FLOAT_RANGE[1]:
        raise ValueError(f"the float image ranges from {low:g} to {high:g}; expected 0 to 1")
    scaled = np.multiply(values, 255, dtype=np.float32)
    scaled += 0.5
    pixels: Pixels = scaled.clip(0, 255, out=scaled).astype(np.uint8)
    return pixels


def _scale_uint16(values: NDArray[np.uint16]) -> Pixels:
    """Return the top 8 bits in use of `values`, or their stretched range if it is narrow.

    Cameras use 10 to 14 of the bits, and thermal ones only a narrow range.
    """
    low, high = _compute_inlier_range(values)
    shift = max(0, high.bit_length() - 8)
    if shift and 0 < high - low < _MIN_LEVEL_COUNT << shift:
        levels = (np.arange(1 << 16) - low) * 255 // max(high - low, 255)
        return levels.clip(0, 255).astype(np.uint8)[values]
    shifted = values >> shift
    pixels: Pixels = shifted.clip(0, 255, out=shifted).astype(np.uint8)
    return pixels


def _compute_inlier_range(values: NDArray[np.uint16]) -> tuple[int, int]:
    """Return the min and max of `values`, without hot or dead pixels, rows and columns.

    A percentile would also discard a small bright object, so outliers are defined by their extent.
    """
    low, high = int(values.min()), int(values.max())
    grid = values[::_MAX_DEFECT_SIZE, ::_MAX_DEFECT_SIZE]
    if min(grid.shape[:2]) < 4:
        return low, high
    # No defect covers all four corners of a grid cell.
    corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]])
    area_low, area_high = int(corners.max(axis=0).min()), int(corners.min(axis=0).max())
    margin = 2 * (area_high - area_low)
    if margin <= 0:
        return low, high
    if high > area_high + margin:
        high = int(values.max(where=values <= area_high + margin, initial=area_high))
    if low < area_low - margin:
        low = int(values.min(where=values >= area_low - margin, initial=area_low))
    return low, high
