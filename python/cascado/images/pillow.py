"""Decodes PIL images to upright 8-bit pixels, without Pillow's lossy conversions of 16 bits."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from cascado._types import Pixels
from cascado.images.bit_depth import to_uint8

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_EXIF_ORIENTATION = 0x0112
_PIXELS_PER_STRIP = 1 << 22
_RAW_MODE_16_BIT = re.compile(r"(RGB[AX]?|LA|R);16")
_TIFF_PLANAR_CONFIGURATION = 284


def decode_pil_image(image: Image) -> Pixels:
    """Return the current frame of `image` upright, as (height, width, channels) uint8."""
    if _has_16_bit_color(image):
        image, samples = _decode_16_bit_color(cast("ImageFile", image))
    else:
        image = _load_image(image)
        samples = _copy_samples(image)
    # The orientation is read after loading, which rotates a TIFF and removes its tag.
    pixels, orientation = to_uint8(samples), get_orientation(image)
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    x_step, y_step = get_axis_steps(orientation)
    return pixels[::y_step, ::x_step]


def get_axis_steps(orientation: int) -> tuple[int, int]:
    """Return the upright image's x and y step: -1 if `orientation` reverses the axis, else 1."""
    return -1 if orientation in (2, 3, 6, 7) else 1, -1 if orientation in (3, 4, 7, 8) else 1


def _load_image(image: Image) -> Image:
    """Decode `image` and return it, or a copy if it is a JPEG that lacks only its end marker."""
    file: Any = getattr(image, "fp", None)
    try:
        image.load()
    except OSError:
        from cascado.images.jpeg import load_unterminated_jpeg

        is_open_jpeg = image.format == "JPEG" and file is not None and not file.closed
        if is_open_jpeg and (terminated := load_unterminated_jpeg(file)):
            return terminated
        raise
    return image


def get_orientation(image: Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8, or 1 if it is absent or invalid."""
    # Damaged EXIF data raise many exception types. Viewers show such an image as it is stored.
    with suppress(Exception):
        return range(1, 9).index(image.getexif().get(_EXIF_ORIENTATION, 1)) + 1
    return 1


def _copy_samples(image: Image) -> NDArray[Any]:
    """Return `_to_array(image)`, with a peak memory close to the size of the result."""
    width, height = image.size
    if width * height <= _PIXELS_PER_STRIP:
        return _to_array(image)
    # Pillow exports pixels through two more copies, so they are exported in strips.
    row_count = -(-_PIXELS_PER_STRIP // width)
    pixel = _to_array(image.crop((0, 0, 1, 1)))
    values = np.empty((height, width, *pixel.shape[2:]), pixel.dtype)
    for top in range(0, height, row_count):
        bottom = min(top + row_count, height)
        values[top:bottom] = _to_array(image.crop((0, top, width, bottom)))
    return values


def _to_array(image: Image) -> NDArray[Any]:
    """Return the gray, RGB or RGBA samples of `image`, as uint8, uint16 or float32."""
    # Pillow's own conversion would clip 16-bit values at 255.
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if not np.array_equal(samples := values.astype(np.uint16), values):
            raise ValueError("the image has integers outside 0 to 65535")
        return samples
    if image.mode in ("1", "LA", "La"):
        image = image.convert("LA").getchannel(0)
    elif image.mode not in ("L", "F", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _has_16_bit_color(image: Image) -> bool:
    """Test whether loading `image` would discard the low byte of each sample."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA") or getattr(image, "fp", None) is None:
        return False
    if image.format == "PPM":
        return bool(tiles[0].codec_name == "ppm" and tiles[0].args[1] > 255)
    if image.format == "PNG" and getattr(image, "is_animated", False):
        return False
    return image.format in ("PNG", "TIFF") and bool(_RAW_MODE_16_BIT.match(_get_raw_mode(tiles[0])))


def _decode_16_bit_color(image: ImageFile) -> tuple[Image, NDArray[np.uint16]]:
    """Return a loaded copy of `image`, and its samples as uint16.

    Pillow keeps the high byte only. Decoding again with the opposite byte order gives the low one.
    """
    assert image.fp is not None
    file = image.fp

    def decode_copy(map_raw_mode: Callable[[str], str]) -> Image:
        """Decode the current frame again, with `map_raw_mode` applied to each tile's raw mode."""
        file.seek(0)
        copy = type(image)(file)
        copy.seek(image.tell())
        for index, tile in enumerate(copy.tile):
            if image.format == "PPM":
                tile = tile._replace(codec_name="raw", args="RGB;16B")
            other_args = tile.args[1:] if isinstance(tile.args, tuple) else ()
            copy.tile[index] = tile._replace(args=(map_raw_mode(_get_raw_mode(tile)), *other_args))
        copy.load()
        return copy

    if _get_raw_mode(image.tile[0]) == "LA;16B":
        loaded = decode_copy(lambda _: "RGBA")
        return loaded, _copy_samples(loaded).view(">u2")[..., 0]
    values = _copy_samples(decode_copy(str)).astype(np.uint16)
    values <<= 8
    loaded = decode_copy(_swap_byte_order)
    values |= _copy_samples(loaded)
    # Pillow's libtiff decoder ignores the raw mode of separate planes, and repeats the high byte.
    is_planar = getattr(image, "tag_v2", {}).get(_TIFF_PLANAR_CONFIGURATION) == 2
    if is_planar and image.tile[0].codec_name == "libtiff" and values[..., :3].max() < 1 << 14:
        raise ValueError("16-bit planar compressed TIFF with under 15 bits in use; pass an array")
    return loaded, values


def _swap_byte_order(raw_mode: str) -> str:
    """Return the 16-bit `raw_mode` with the opposite byte order: "RGB;16L" for "RGB;16B"."""
    layout, _, byte_order = raw_mode.partition(";16")
    is_little_endian = byte_order == "L" or (byte_order == "N" and sys.byteorder == "little")
    return f"{layout};16{'B' if is_little_endian else 'L'}"


def _get_raw_mode(tile: Any) -> str:
    """Return Pillow's name for the sample layout of `tile`, such as "RGB;16B"."""
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)
