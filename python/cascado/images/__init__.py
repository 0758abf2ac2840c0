"""Converts paths, encoded images, PIL images and arrays to upright 8-bit pixels."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Pixels, StrPath
from cascado.images.bit_depth import to_uint8
from cascado.images.files import EncodedImage, describe_source, open_image, seek_pages
from cascado.images.pillow import decode_pil_image, get_orientation

if TYPE_CHECKING:
    import PIL.Image

type ImageLike = StrPath | EncodedImage | PIL.Image.Image | NDArray[Any]


def as_pixels(image: ImageLike) -> Pixels:
    """Return `image` upright, as (height, width, channels) uint8. A uint8 array is not copied."""
    if isinstance(image, np.ndarray):
        if image.ndim != 2 and image.shape[2:] not in ((1,), (3,), (4,)):
            raise ValueError(
                f"the image has shape {image.shape}; expected (height, width), "
                "or (height, width, channels) with 1, 3 or 4 channels"
            )
        return to_uint8(np.asarray(image))
    if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        first_page, *other_pages = islice(read_pages(image), 2)
        if other_pages:
            raise ValueError(
                f"{describe_source(image)}: has several pages or frames; expected one. Use "
                "detect_batch for all of a file's, or pass a PIL image after seek()"
            )
        return first_page.pixels
    # A caller that has a PIL image has already imported PIL.
    if (pil_module := sys.modules.get("PIL.Image")) and isinstance(image, pil_module.Image):
        return decode_pil_image(image)
    actual = "None" if image is None else f"a {type(image).__name__}"
    raise TypeError(
        f"the image is {actual}; expected a path, encoded bytes, a PIL image or a numpy array"
    )


def as_gray(image: ImageLike) -> Pixels:
    """Return `image` upright, as the (height, width) uint8 luma that a gray model scans."""
    pixels = as_pixels(image)
    return pixels[:, :, 0] if pixels.shape[2] == 1 else _core.to_gray(pixels)


def to_pil_image(pixels: Pixels) -> PIL.Image.Image:
    """Convert (height, width, channels) `pixels` to a PIL image of mode L, RGB or RGBA."""
    from PIL import Image

    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


class ImageHeader(NamedTuple):
    """The metadata of an image file."""

    size: tuple[int, int]
    """The width and height of the upright image."""
    orientation: int
    """The EXIF tag: 1 is upright, and 5 to 8 swap width and height."""


def read_image_header(path: StrPath) -> ImageHeader:
    """Return the size and orientation of the first page of the image file at `path`."""
    with open_image(path) as image:
        next(seek_pages(image))
        return get_image_header(image)


def get_image_header(image: PIL.Image.Image) -> ImageHeader:
    """Return the size and orientation of the current page of the undecoded `image`."""
    orientation = get_orientation(image)
    # Pillow has already swapped a TIFF's width and height.
    is_transposed = orientation >= 5 and image.format != "TIFF"
    return ImageHeader(image.size[::-1] if is_transposed else image.size, orientation)


class Page(NamedTuple):
    """A decoded page of an image file, or a frame of an animation."""

    pixels: Pixels
    frame: int | None
    """The index from 0, or `None` if the file has only one page."""
    time: float | None
    """Seconds since the first frame of an animation."""


def read_pages(source: StrPath | EncodedImage) -> Iterator[Page]:
    """Yield each page or animation frame of `source`. An error follows the readable ones."""
    with open_image(source) as image:
        page_indices, milliseconds = seek_pages(image), 0.0
        next(page_indices)
        for index in count():
            time = None if image.format == "TIFF" else round(milliseconds / 1000, 6)
            page = Page(decode_pil_image(image), index, time)
            milliseconds += image.info.get("duration") or 0
            try:
                next(page_indices)
            except StopIteration:
                yield page if index else Page(page.pixels, None, None)
                return
            except Exception:
                yield page
                raise
            yield page


def has_multiple_pages(path: StrPath) -> bool:
    """Test whether `path` has several pages or frames. An unreadable file gives False."""
    with suppress(OSError, ValueError), open_image(path) as image:
        return len(list(islice(seek_pages(image), 2))) > 1
    return False
