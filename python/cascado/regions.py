"""Converts the `region` of a detection call to the boxes or the mask that the core takes."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascado._types import Pixels
from cascado.images import ImageLike, as_pixels
from cascado.images.files import open_image

type RegionLike = Sequence[float] | Sequence[Sequence[float]] | ImageLike
type Region = list[list[float]] | Pixels
"""Boxes as xyxy, or a (height, width) mask that is nonzero inside the region."""

# Compression and soft edges leave some gray pixels in a mask. A photograph has far more.
_MAX_GRAY_FRACTION = 0.1


def as_region(region: RegionLike) -> Region:
    """Return `region` as boxes or as a mask. A `Region` is returned without copying its pixels."""
    if isinstance(region, list | tuple) or _is_box_array(region):
        return _as_boxes(region)
    if isinstance(region, np.ndarray) and region.ndim == 2:
        return _as_mask(region)
    try:
        pixels = _decode_with_alpha(region)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"region is a {type(region).__name__}; expected boxes, a mask array or a mask image"
        ) from None
    return _threshold_image(pixels, region if isinstance(region, str | os.PathLike) else "region")


def stretch_region(region: Region, width: int, new_width: int) -> Region:
    """Return `region` for an image whose `width` has been resampled to `new_width`."""
    if isinstance(region, list):
        factor = new_width / width
        return [[left * factor, top, right * factor, bottom] for left, top, right, bottom in region]
    if region.shape[1] != width:
        raise ValueError(
            f"the region's mask is {region.shape[1]} pixels wide, but the stored frame is {width}"
        )
    return region.take((2 * np.arange(new_width) + 1) * width // (2 * new_width), axis=1)


def _is_box_array(region: object) -> bool:
    """Test whether `region` is an array of numbers that is meant as one box or as rows of boxes."""
    if not isinstance(region, np.ndarray) or region.dtype == bool:
        return False
    # The points of a polygon get the error for boxes, which says what to pass instead.
    return region.ndim < 2 or region.shape[1:] in ((4,), (2,), (1, 2))


def _as_boxes(region: Any) -> list[list[float]]:
    """Return one box, or a sequence of any number of them, as rows of four floats."""
    expected = "expected (left, top, right, bottom), a list of such boxes, or a mask"
    try:
        xyxy = np.asarray(region, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"region is not an array of numbers; {expected}") from None
    if xyxy.shape not in ((0,), (4,)) and xyxy.shape[1:] != (4,):
        raise ValueError(f"region has shape {xyxy.shape}; {expected}")
    boxes: list[list[float]] = xyxy.reshape(-1, 4).tolist()
    return boxes


def _as_mask(values: NDArray[Any]) -> Pixels:
    """Return a mask that is nonzero where the (height, width) `values` are."""
    if values.dtype in (np.uint8, np.bool):
        return np.asarray(values).view(np.uint8)
    if values.dtype.kind not in "iu" and not np.isin(values, (0, 1)).all():
        raise ValueError(
            f"region has shape {values.shape} and dtype {values.dtype}; expected (n, 4) boxes, or "
            "a mask of booleans or integers"
        )
    return np.asarray(values, bool).view(np.uint8)


def _decode_with_alpha(source: ImageLike) -> Pixels:
    """Return the pixels of `source`. Unlike `as_pixels`, this keeps a gray image's transparency."""
    from PIL import Image

    pixels = as_pixels(source)
    if isinstance(source, np.ndarray) or pixels.shape[2] > 1:
        return pixels
    with nullcontext(source) if isinstance(source, Image.Image) else open_image(source) as image:
        return as_pixels(image.convert("RGBA")) if image.has_transparency_data else pixels


def _threshold_image(pixels: Pixels, name: object) -> Pixels:
    """Return the mask of the bright and opaque `pixels` of the mask image `name`."""
    # The maximum over the last axis is many times slower.
    levels = np.maximum.reduce([*np.moveaxis(pixels[..., :3], 2, 0)])
    if pixels.shape[2] == 4:
        levels[pixels[..., 3] < 128] = 0
    peak = int(levels.max(initial=0))
    if not peak:
        raise ValueError(f"{name}: the mask is black or transparent; expected the region in white")
    gray_fraction = np.mean((levels > peak // 8) & (levels < peak - peak // 4))
    if gray_fraction > _MAX_GRAY_FRACTION:
        raise ValueError(
            f"{name}: {gray_fraction:.0%} of the mask is gray; expected a white region on black"
        )
    return (levels > peak // 2).view(np.uint8)
