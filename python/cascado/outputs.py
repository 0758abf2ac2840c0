"""The only module that writes files.

A run creates one `OutputManager` and reserves every output before it starts its work:

    outputs = OutputManager(input_paths)
    report_file = outputs.reserve_output(path, REPORT_OUTPUT)
    ...
    report_file.write_bytes(data)

The module that serializes a format defines its `OutputType`, which must also match the files of
earlier releases:

    REPORT_OUTPUT = OutputType.from_header("a training report", rb"<!doctype html>.*cascado")
    MODEL_OUTPUT = OutputType("a model", is_model_file)
"""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

if TYPE_CHECKING:
    from PIL.Image import Image

    from cascado._types import StrPath

WATERMARK = "Drawn by cascado"
"""The metadata comment that distinguishes a generated image or video from a user's own."""

IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}

# Every supported format stores its comment within this many bytes of its start or end.
_HEADER_SIZE = 1 << 14
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutputType(NamedTuple):
    """A file format. An output replaces only an empty file or a file of its own type."""

    description: str
    """Completes the error message "PATH: exists and is not ...", such as "a model"."""
    matches_file: Callable[[Path], bool]
    """Tests the content of an existing, non-empty regular file."""

    @classmethod
    def from_header(cls, description: str, pattern: bytes) -> Self:
        """Create a type whose first 16 KiB match `pattern`, in which `.` matches any byte."""
        return cls(description, lambda path: bool(re.match(pattern, read_header(path), re.DOTALL)))


def read_header(path: Path) -> bytes:
    """Return the first 16 KiB of the file at `path`."""
    with path.open("rb") as file:
        return file.read(_HEADER_SIZE)


def has_watermark(path: Path) -> bool:
    """Test whether the image, video or plot at `path` has `WATERMARK` in its metadata."""
    with path.open("rb") as file:
        header = file.read(_HEADER_SIZE)
        file.seek(max(file.seek(0, os.SEEK_END) - _HEADER_SIZE, 0))
        return WATERMARK.encode() in header + file.read()


DRAWING_OUTPUT = OutputType("a drawing by cascado", has_watermark)
"""An image, video or plot that was written with `WATERMARK`."""


class OutputManager:
    """The inputs and outputs of one run. `input_paths` is consumed only if an output exists."""

    def __init__(self, input_paths: Iterable[StrPath] = ()) -> None:
        self._input_paths = input_paths
        self._real_directories: dict[Path, Path] = {}
        # Both hold case-folded real paths, since many file systems ignore case.
        self._file_keys: set[str] = set()
        self._directory_keys: set[str] = set()

    def reserve_output(self, path: StrPath, file_type: OutputType) -> OutputFile:
        """Check that `path` may be written, and return its writer. No file is changed.

        Raises `ValueError` if `path` is an input, another output, a directory or a file that is
        not of `file_type`, and `OSError` if it is not writable.
        """
        path = Path(path)
        # Resolving is slow, so a directory that many outputs share is resolved only once, below.
        target = path.resolve() if path.is_symlink() or ".." in path.parts else path
        status = _read_file_status(path) or _read_file_status(target)
        if status and (stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode)):
            return OutputFile(self, path, None, file_type)
        if status and (input_path := self._inputs_by_id.get((status.st_dev, status.st_ino))):
            raise ValueError(f"{path}: the output would overwrite the input {input_path}")
        real_path = self._reserve_directory(target.parent, path) / target.name
        if self._is_reserved(real_path):
            raise ValueError(f"{path}: is also another output of this run; choose another name")
        output_file = OutputFile(self, path, real_path, file_type)
        output_file._check_replaceable(status)
        self._file_keys.add(_compute_path_key(real_path))
        return output_file

    @cached_property
    def _inputs_by_id(self) -> dict[tuple[int, int], StrPath]:
        """The inputs by device and inode, so that links and other spellings of a path match."""
        inputs_by_id = {}
        for path in self._input_paths:
            # An unreadable input is reported when it is read.
            with suppress(OSError, ValueError):
                status = os.stat(path)  # noqa: PTH116 (creating a Path costs more than the call)
                inputs_by_id[status.st_dev, status.st_ino] = path
        return inputs_by_id

    def _is_reserved(self, real_path: Path) -> bool:
        """Test whether `real_path` is an output of this run, or a parent directory of one."""
        key = _compute_path_key(real_path)
        return key in self._file_keys or key in self._directory_keys

    def _reserve_directory(self, directory: Path, output_path: Path) -> Path:
        """Check once that files can be created in `directory`, and return its real path."""
        if directory not in self._real_directories:
            real_directory = directory.resolve()
            ancestors = [real_directory, *real_directory.parents]
            keys = set(map(_compute_path_key, ancestors))
            if keys & self._file_keys:
                raise ValueError(f"{output_path}: its directory is another output of this run")
            # `os.access` misses read-only and virtual file systems.
            probe_path = _make_temporary_path(next(filter(Path.exists, ancestors)))
            with _add_path_to_errors(output_path, probe_path):
                probe_path.touch(0o600, exist_ok=False)
                probe_path.unlink()
            self._directory_keys |= keys
            self._real_directories[directory] = real_directory
        return self._real_directories[directory]


class OutputFile:
    """A reserved output, from `OutputManager.reserve_output`. It may be written repeatedly."""

    def __init__(
        self, manager: OutputManager, path: Path, real_path: Path | None, file_type: OutputType
    ) -> None:
        self.path = path
        self._manager = manager
        self._real_path = real_path  # None for a pipe or a device, which is written in place.
        self._file_type = file_type
        self._checked_version: tuple[int, int, int] | None = None

    @contextmanager
    def open_atomic(self) -> Iterator[BinaryIO]:
        """Yield a temporary file, which replaces `path` if the block raises no exception.

        The temporary file has the mode and, where permitted, the owner of the file it replaces.
        """
        if self._real_path is None:
            with _add_path_to_errors(self.path), self.path.open("wb") as file:
                yield file
            return
        self._real_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = _make_temporary_path(self._real_path.parent)
        try:
            with _add_path_to_errors(self.path, temporary_path):
                with _create_file(temporary_path, _read_file_status(self._real_path)) as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                version = _get_file_version(temporary_path.stat())
                self._check_replaceable(_read_file_status(self._real_path))
                temporary_path.replace(self._real_path)
                self._checked_version = version
        finally:
            temporary_path.unlink(missing_ok=True)

    def write_bytes(self, data: bytes) -> None:
        """Replace the file with `data` atomically."""
        with self.open_atomic() as file:
            file.write(data)

    def write_image(self, image: Image, quality: int = 92) -> None:
        """Write `image` with `WATERMARK`, in the format that the suffix of `path` names."""
        from PIL.PngImagePlugin import PngInfo

        (png_info := PngInfo()).add_text("Comment", WATERMARK)
        image_format = IMAGE_FORMATS[self.path.suffix.lower()]
        with self.open_atomic() as file:
            image.save(file, image_format, quality=quality, comment=WATERMARK, pnginfo=png_info)

    def exists(self) -> bool:
        """Test whether there is an earlier file that a write would replace."""
        return self._real_path is not None and self._real_path.exists()

    def remove(self) -> None:
        """Delete the file if it exists. Raises `ValueError` if it is of another type."""
        if self._real_path is not None:
            self._check_replaceable(_read_file_status(self._real_path))
            self._real_path.unlink(missing_ok=True)

    def redirect_to_partial(self) -> None:
        """Change `path` to an unused `NAME.partial.SUFFIX`, so that the earlier file is kept.

        Call it inside `open_atomic` when the content is valid but incomplete.
        """
        if self._real_path is None:
            return
        for index in count(1):
            marker = "partial" if index == 1 else f"partial-{index}"
            name = f"{self.path.stem}.{marker}{self.path.suffix}"
            real_path = self._real_path.with_name(name)
            if not (os.path.lexists(real_path) or self._manager._is_reserved(real_path)):
                self.path = real_path if self.path.is_symlink() else self.path.with_name(name)
                self._real_path = real_path
                return

    def _check_replaceable(self, status: os.stat_result | None) -> None:
        """Raise if the existing file with `status` is of another type, or is write-protected.

        A file that is unchanged since the last check is not read again.
        """
        if not (status and self._real_path) or _get_file_version(status) == self._checked_version:
            return
        if stat.S_ISDIR(status.st_mode):
            raise ValueError(f"{self.path}: is a directory; expected a file name")
        if not stat.S_ISREG(status.st_mode) or (
            status.st_size and not self._file_type.matches_file(self._real_path)
        ):
            raise ValueError(
                f"{self.path}: exists and is not {self._file_type.description}; "
                "choose another name or remove it"
            )
        # A rename would bypass the file's write protection.
        if not os.access(self._real_path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))
        self._checked_version = _get_file_version(status)


def _read_file_status(path: Path) -> os.stat_result | None:
    """Return the `stat` of `path`, or `None` if it does not exist."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _get_file_version(status: os.stat_result) -> tuple[int, int, int]:
    """Return the inode, size and modification time, which change when the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def _compute_path_key(real_path: Path) -> str:
    """Return a key that is equal for paths that differ only in letter case."""
    return str(real_path).casefold()


def _make_temporary_path(directory: Path) -> Path:
    """Return a random path for a hidden file in `directory`."""
    return directory / f".cascado-{os.urandom(6).hex()}.tmp"


@contextmanager
def _create_file(path: Path, template: os.stat_result | None) -> Iterator[BinaryIO]:
    """Yield the new file `path`, with the mode and owner in `template` if that is not `None`.

    The file is private until it has them.
    """
    mode = 0o600 if template else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if template and os.name == "posix":
            # Only root may change the owner, and some file systems have neither owners nor modes.
            for owner_ids in ((-1, template.st_gid), (template.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(file.fileno(), *owner_ids)
            with suppress(OSError):
                os.fchmod(file.fileno(), stat.S_IMODE(template.st_mode))
        yield file


@contextmanager
def _add_path_to_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Set `path` as the file name of a disk-full error, or of an error about `temporary_path`."""
    try:
        yield
    except OSError as error:
        is_failed_write = error.filename is None and error.errno in _DISK_FULL_ERRNOS
        if is_failed_write or (temporary_path and str(error.filename) == str(temporary_path)):
            error.filename = str(path)
        raise
