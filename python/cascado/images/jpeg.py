"""Opens JPEG files that Pillow rejects: very large ones, and those without an end marker."""

import io
import re
import struct
from collections.abc import Iterator
from typing import IO

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

_SEGMENT_HEADER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_CHUNK_SIZE = 1024
# Arbitrary entropy-coded data, before and after each of the eight restart markers.
_FILLER = b"".join(bytes([*range(37, 255, 7), 0xFF, 0xD0 + index % 8]) for index in range(9))


def open_jpeg(file: IO[bytes]) -> JpegImageFile:
    """Open the primary image of `file`, whatever its size.

    `Image.MAX_IMAGE_PIXELS` belongs to the host program, and phone cameras exceed it. Pillow
    checks it while parsing the header, so it parses a copy in which the size is 1 x 1.
    """
    width = height = 0
    for marker in _seek_segments(file):
        if marker in _START_OF_FRAME:
            _, height, width = struct.unpack(">BHH", file.read(5))
            break
    size_field = slice(file.tell() - 4, file.tell())
    file.seek(0)
    if Image.MAX_IMAGE_PIXELS is None or width * height <= Image.MAX_IMAGE_PIXELS:
        return JpegImageFile(file)
    copy = io.BytesIO(file.read())
    with copy.getbuffer() as buffer:
        buffer[size_field] = struct.pack(">HH", 1, 1)
        image = JpegImageFile(copy)
        buffer[size_field] = struct.pack(">HH", height, width)
    image._size = width, height
    image.tile = [image.tile[0]._replace(extents=(0, 0, width, height))]
    return image


def read_pixel_count(file: IO[bytes]) -> int:
    """Return width times height from the frame header of `file`, or 0 if no scan follows one."""
    pixel_count = 0
    for marker in _seek_segments(file):
        if marker in _START_OF_FRAME:
            fields = file.read(5)
            pixel_count = int.from_bytes(fields[1:3]) * int.from_bytes(fields[3:])
        elif marker == _START_OF_SCAN:
            return pixel_count
    return 0


def load_unterminated_jpeg(file: IO[bytes]) -> JpegImageFile | None:
    """Decode `file` if it lacks nothing but its end marker. Return `None` if it is truncated."""
    file.seek(0)
    data = file.read().removesuffix(b"\xff")
    image, padded = (open_jpeg(io.BytesIO(data + tail + _END_OF_IMAGE)) for tail in (b"", _FILLER))
    if _count_coefficients(file) < 64 * image.layers:
        return None
    # The decoder reads the filler only if the last scan is incomplete.
    return image if image.tobytes() == padded.tobytes() else None


def _count_coefficients(file: IO[bytes]) -> int:
    """Count the DCT coefficients, over all components, that some scan codes to the last bit."""
    count = 0
    for marker in _seek_segments(file):
        if marker == _START_OF_SCAN:
            (component_count,) = file.read(1)
            first, last, approximation = file.read(2 * component_count + 3)[-3:]
            if not approximation & 0x0F:
                count += component_count * (last - first + 1)
    return count


def _seek_segments(file: IO[bytes]) -> Iterator[int]:
    """Yield the marker of each segment, with `file` positioned at its payload."""
    offset = file.seek(0)
    while len(chunk := file.read(_CHUNK_SIZE)) >= 4:
        if match := _SEGMENT_HEADER.search(chunk):
            offset = file.seek(offset + match.end())
            yield match[1][0]
            offset += max(0, int.from_bytes(match[2]) - 2)
        else:
            offset += len(chunk) - 3
        file.seek(offset)
