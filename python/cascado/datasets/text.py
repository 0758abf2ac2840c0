"""Decodes text label files, and adds the file and line to parse errors."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import webencodings

from cascado.datasets.limits import read_file_bytes
from cascado.datasets.values import parse_finite_float

# An error message may quote a line, and a line may be the whole file.
_MAX_MESSAGE_LENGTH = 500


def decode_text(file: Path, content: bytes) -> str:
    """Return `content` of `file` decoded as UTF-8 or by its byte-order mark, with LF newlines."""
    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{file}: line {line_number} is not valid {error.encoding.upper()}; "
            "save the file with the UTF-8 encoding"
        ) from None
    if "\0" in text:
        raise ValueError(f"{file}: is binary, or UTF-16 without a BOM; save it as UTF-8 text")
    # DOS programs end a file with Ctrl-Z.
    return _normalize_newlines(text).rstrip("\x1a")


def read_text(file: Path) -> str:
    """Return the decoded content of `file`, after checking its size."""
    return decode_text(file, read_file_bytes(file))


def read_prefix(file: Path, byte_count: int = 16384) -> str:
    """Return the first `byte_count` bytes of `file` as text, to identify its format.

    Invalid bytes are dropped, so that a label file in another encoding is identified and then
    rejected by `decode_text`, instead of being skipped.
    """
    with file.open("rb") as stream:
        text, _ = webencodings.decode(stream.read(byte_count), "utf-8", errors="ignore")
    return _normalize_newlines(text.replace("\0", ""))


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def enumerate_lines(text: str) -> list[tuple[int, str]]:
    """Return (line number, line) for the non-blank lines of `text`, with whitespace collapsed."""
    lines = enumerate(text.split("\n"), 1)
    return [(number, " ".join(line.split())) for number, line in lines if line.strip()]


def read_list_lines(file: Path) -> list[tuple[int, str]]:
    """Return (line number, line) for the lines of `file` that are not blank or `#` comments.

    Whitespace is not collapsed, because a path may contain consecutive spaces.
    """
    lines = enumerate(map(str.strip, read_text(file).replace("\t", " ").split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def parse_image_size(width: object, height: object) -> tuple[int, int]:
    """Return (`width`, `height`) as integers, with 0 for a value that is None or blank."""
    width, height = (str(value or "").strip() or 0 for value in (width, height))
    return int(parse_finite_float(width)), int(parse_finite_float(height))


def add_line_context(file: Path, line_number: int) -> AbstractContextManager[None]:
    """Re-raise a parse error in the block as a `ValueError` that names `file` and the line."""
    return add_record_context(file, f"line {line_number}")


@contextmanager
def add_record_context(file: Path, location: str) -> Iterator[None]:
    """Re-raise a parse error in the block as a `ValueError` that names `file` and `location`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{file}: {location} has no {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        message, half = str(error), _MAX_MESSAGE_LENGTH // 2
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[:half]} ... {message[-half:]}"
        raise ValueError(f"{file}: {location}: {message}") from None
