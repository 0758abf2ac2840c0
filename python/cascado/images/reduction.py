"""Decodes a large JPEG at 1/2, 1/4 or 1/8 of its size, which skips most of the inverse DCT."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado._types import Pixels, StrPath
from cascado.images import ImageHeader, ImageLike, as_pixels, get_image_header
from cascado.images.files import EncodedImage, open_image
from cascado.images.pillow import decode_pil_image, get_axis_steps

REDUCTION_FACTORS = 8, 4, 2

# A smaller image is decoded in a few milliseconds at any size.
_MIN_PIXEL_COUNT = 500_000


class ReducedImage(NamedTuple):
    """Upright `pixels`, each of which covers `factor` pixels of the original in x and y."""

    pixels: Pixels
    factor: int = 1
    origin_xy: tuple[int, int] = 0, 0
    """The top left corner in the original. It is negative where partial pixels were mirrored."""

    def to_original_boxes(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (n, 4) boxes `xyxy` of `pixels` in the coordinates of the original."""
        return xyxy * np.float32(self.factor) + np.array(self.origin_xy * 2, np.float32)


class LargeJpeg:
    """A JPEG that is decoded on demand, and at most once for each factor."""

    def __init__(self, source: StrPath | EncodedImage, header: ImageHeader) -> None:
        self.header, self._source, self._images = header, source, dict[int, ReducedImage]()

    def decode_image(self, factor: int) -> ReducedImage:
        """Return the image, reduced by `factor`: 1, or one of `REDUCTION_FACTORS`."""
        if factor not in self._images:
            reduced = self._decode_reduced(factor) if factor > 1 else None
            self._images[factor] = reduced or ReducedImage(as_pixels(self._source))
        return self._images[factor]

    def _decode_reduced(self, factor: int) -> ReducedImage | None:
        """Return the reduced image, or `None` if the full decoder must repair or reject it."""
        with suppress(ValueError), open_image(self._source) as image:
            width, height = image.size
            image.draft(None, (max(width // factor, 1), max(height // factor, 1)))
            if image.size == (-(-width // factor), -(-height // factor)):
                image.load()
                steps, size = get_axis_steps(self.header.orientation), self.header.size
                x, y = (
                    -(-side % factor) * (step < 0) for side, step in zip(size, steps, strict=True)
                )
                return ReducedImage(decode_pil_image(image), factor, (x, y))
        return None


def open_large_jpeg(image: ImageLike) -> LargeJpeg | None:
    """Return `image` undecoded if it is the file or the bytes of a large JPEG, or else `None`."""
    # A pipe can be read only once.
    if isinstance(image, bytes | bytearray | memoryview) or (
        isinstance(image, str | os.PathLike) and Path(image).is_file()
    ):
        with suppress(OSError, ValueError), open_image(image) as opened:
            if opened.format == "JPEG" and opened.width * opened.height >= _MIN_PIXEL_COUNT:
                return LargeJpeg(image, get_image_header(opened))
    return None
