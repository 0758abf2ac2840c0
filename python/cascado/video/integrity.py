"""Checks a video file against the sizes that its container declares.

FFmpeg treats a premature end of file as a normal one, and skips unparsable data silently.
"""

import os
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = 0x18538067, 0x1F43B675
_MAX_OGG_PAGE_SIZE = 65307


def is_container_intact(path: Path, format_name: str) -> bool:
    """Test whether the file at `path`, in FFmpeg's format `format_name`, has its declared size.

    A pipe, or a format that declares no sizes, counts as intact.
    """
    check = _CHECKS.get(format_name.partition(",")[0])
    if check is None or not path.is_file():
        return True
    with path.open("rb") as file:
        return check(file, os.fstat(file.fileno()).st_size)


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Return up to `size` bytes of `file` from `offset`, which is clamped to 0."""
    file.seek(max(0, offset))
    return file.read(size)


def _is_mov_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the top-level media boxes of an MP4 or MOV file end within `file_size`."""
    offset = 0
    while offset + 8 <= file_size:
        header = _read_at(file, offset, 16)
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if size < 8:
            break
        offset += size
        # Other trailing data is vendor metadata, which need not be a box.
        if offset > file_size:
            return header[4:8] not in (b"mdat", b"moof", b"moov")
        if header[4:8] == b"moof" and offset + 8 > file_size:
            return False
    return True


def _is_avi_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the top-level RIFF chunks end within `file_size`."""
    offset = 0
    while (header := _read_at(file, offset, 8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        # The placeholder of a muxer that could not seek.
        if size == 0xFFFFFFFF:
            break
        offset += 8 + size
    return offset <= file_size


def _is_matroska_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the EBML elements, down to those in clusters, fill the segment exactly."""
    offset, end = 0, file_size
    while offset < end:
        header = _read_at(file, offset, 12)
        id_length = 9 - header[0].bit_length()
        if id_length > 4 or len(header) <= id_length or not header[id_length]:
            return False
        size_length = 9 - header[id_length].bit_length()
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        element_id = int.from_bytes(header[:id_length])
        offset += id_length + size_length
        if offset + (0 if size == unknown_size else size) > end:
            return False
        if element_id == _MATROSKA_SEGMENT and size not in (0, unknown_size):
            end = offset + size
        if element_id not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            offset += size
    return offset == end


def _is_asf_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the header object and the data object end within `file_size`."""
    header_size = int.from_bytes(_read_at(file, 16, 8), "little")
    data_size = int.from_bytes(_read_at(file, min(header_size, file_size) + 16, 8), "little")
    return header_size + data_size <= file_size


def _is_flv_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the `filesize` in the metadata, if there is one, is at most `file_size`."""
    match = re.search(rb"\x00\x08filesize\x00(.{8})", file.read(4096), re.DOTALL)
    return match is None or not struct.unpack(">d", match[1])[0] > file_size


def _is_mxf_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the footer offset in the header partition pack lies within `file_size`."""
    pack = file.read(64)
    length_size = 1 + (pack[16] & 0x7F if pack[16] & 0x80 else 0)
    return int.from_bytes(pack[16 + length_size :][24:32]) < file_size


def _is_ogg_intact(file: BinaryIO, file_size: int) -> bool:
    """Test whether the last page is complete and has the end-of-stream flag."""
    tail = _read_at(file, file_size - _MAX_OGG_PAGE_SIZE, _MAX_OGG_PAGE_SIZE)
    page = tail[tail.rfind(b"OggS") :]
    if len(page) < 27:
        return False
    header_size = 27 + page[26]
    return bool(page[5] & 4) and header_size + sum(page[27:header_size]) <= len(page)


def _is_mpegts_intact(file: BinaryIO, file_size: int) -> bool:
    """Test for the sync byte of a complete last packet, without or with error correction."""
    return any(_read_at(file, file_size - size, 1) == b"G" for size in (188, 204))


def _is_mjpeg_intact(file: BinaryIO, file_size: int) -> bool:
    """Test for a JPEG end marker in the last 128 bytes."""
    return b"\xff\xd9" in _read_at(file, file_size - 128, 128)


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "asf": _is_asf_intact,
    "avi": _is_avi_intact,
    "flv": _is_flv_intact,
    "jpeg_pipe": _is_mjpeg_intact,
    "matroska": _is_matroska_intact,
    "mjpeg": _is_mjpeg_intact,
    "mov": _is_mov_intact,
    "mpegts": _is_mpegts_intact,
    "mxf": _is_mxf_intact,
    "ogg": _is_ogg_intact,
}
