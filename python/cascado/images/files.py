"""Opens image files and encoded images with Pillow, and finds their pages."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cascado._types import StrPath
from cascado.paths import is_unsupported_image

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

type EncodedImage = bytes | bytearray | memoryview

_MAX_FILE_PIXELS = 500_000_000
# Pillow's frames of these formats are previews, depth maps or layers of one image.
_SINGLE_PAGE_FORMATS = ("MPO", "PSD")
_TIFF_NEW_SUBFILE_TYPE, _TIFF_SUBFILE_TYPE, _TIFF_SUB_IFDS = 254, 255, 330
_TIFF_THUMBNAIL_OR_MASK = 0b101
_RAW_FILE_MESSAGE = "only its thumbnail can be decoded; convert camera raw files first"


def describe_source(source: StrPath | EncodedImage) -> str:
    """Return the name of `source` in messages: its path, or else its size."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return f"the encoded image of {memoryview(source).nbytes} bytes"


@contextmanager
def open_image(source: StrPath | EncodedImage) -> Iterator[ImageFile]:
    """Yield the undecoded image in `source`. Errors in the block become a ValueError naming it."""
    from PIL import UnidentifiedImageError

    name = describe_source(source)
    with (
        Path(source).open("rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source)
    ) as file:
        try:
            image = _identify_image(file if file.seekable() else io.BytesIO(file.read()))
            # Most raw formats are TIFF containers, in which Pillow finds only the previews.
            if image.format == "TIFF" and is_unsupported_image(Path(name)):
                raise ValueError(_RAW_FILE_MESSAGE)
            # Pillow would run it in Ghostscript, which an upload must not be able to cause.
            if image.format == "EPS" and not name.lower().endswith((".eps", ".ps")):
                raise ValueError("it is a PostScript program; convert it to PNG first")
            _check_size(image)
            yield image
        except UnidentifiedImageError:
            raise ValueError(f"{name}: not an image in a known format") from None
        # Pillow's decoders fail on damaged files with errors of many types.
        except Exception as error:
            raise ValueError(f"{name}: cannot read the image: {error}") from error


def check_image_header(path: str) -> None:
    """Raise `ValueError` if the header of the image file at `path` is invalid."""
    from cascado.images.jpeg import read_pixel_count

    # Following a JPEG's markers is several times faster than parsing its segments.
    with open(path, "rb") as file:  # noqa: PTH123
        if file.read(3) == b"\xff\xd8\xff" and 0 < read_pixel_count(file) <= _MAX_FILE_PIXELS:
            return
    with open_image(path) as image:
        next(seek_pages(image))


def seek_pages(image: ImageFile) -> Iterator[int]:
    """Seek `image` to each page or animation frame in turn, and yield its index in the file."""
    if image.format == "TIFF":
        yield from _seek_tiff_pages(image)
        return
    is_single_page = image.format in _SINGLE_PAGE_FORMATS
    frame_count = 1 if is_single_page else getattr(image, "n_frames", 1)
    is_truncated = image.format == "GIF" and _is_truncated_gif(image, frame_count)
    yield image.tell()
    for index in range(1, frame_count):
        image.seek(index)
        _check_size(image)
        yield index
    if is_truncated:
        raise ValueError(f"the file is truncated after {frame_count} frames")


def _seek_tiff_pages(image: ImageFile) -> Iterator[int]:
    """Seek the TIFF `image` to each page, and yield its index, skipping thumbnails and masks.

    The tags are parsed separately, since Pillow cannot seek to a mask.
    """
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file = image.fp
    assert file is not None
    file.seek(0)
    header = file.read(16)
    tags = ImageFileDirectory_v2(header if 43 in header[2:4] else header[:8])
    offsets: set[int] = set()
    has_page = has_sub_ifds = False
    while tags.next and tags.next not in offsets:
        index = len(offsets)
        offsets.add(file.seek(tags.next))
        tags.load(file)
        has_sub_ifds |= _TIFF_SUB_IFDS in tags
        is_auxiliary = tags.get(_TIFF_NEW_SUBFILE_TYPE, 0) & _TIFF_THUMBNAIL_OR_MASK
        if not is_auxiliary and tags.get(_TIFF_SUBFILE_TYPE) != 2:
            has_page = True
            image.seek(index)
            _check_size(image)
            yield index
    if not has_page:
        if has_sub_ifds:
            raise ValueError(_RAW_FILE_MESSAGE)
        yield 0


def _is_truncated_gif(image: ImageFile, frame_count: int) -> bool:
    """Test whether the animated GIF `image` lacks its trailer; it declares no frame count."""
    if image.fp is None or (frame_count == 1 and "loop" not in image.info):
        return False
    offset = image.fp.tell()
    image.fp.seek(max(0, image.fp.seek(0, os.SEEK_END) - 4096))
    tail = image.fp.read()
    image.fp.seek(offset)
    return not tail.rstrip(b"\0\r\n ").endswith(b"\0;")


def _identify_image(file: io.BufferedReader | io.BytesIO) -> ImageFile:
    """Parse the header of `file`. JPEG and PNG skip Pillow's size limit, which phones exceed."""
    signature = file.read(4)
    file.seek(0)
    if signature.startswith(b"\xff\xd8\xff"):
        from cascado.images.jpeg import open_jpeg

        return open_jpeg(file)
    if signature == b"\x89PNG":
        from PIL.PngImagePlugin import PngImageFile

        return PngImageFile(file)
    from PIL import Image

    return Image.open(file)


def _check_size(image: ImageFile) -> None:
    """Raise `ValueError` if the current page of `image` exceeds `_MAX_FILE_PIXELS`."""
    if image.width * image.height > _MAX_FILE_PIXELS:
        limit = _MAX_FILE_PIXELS // 10**6
        raise ValueError(f"its size is {image.width}x{image.height}, over {limit} megapixels")
