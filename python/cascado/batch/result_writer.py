"""Streams a batch's results to a file, and keeps those of a run that stops early."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cascado.batch.formats import ResultFormat
from cascado.batch.result import BatchResult
from cascado.outputs import OutputFile
from cascado.video.sources import is_camera


def needs_partial_name(error: BaseException | None, output_file: OutputFile, source: Path) -> bool:
    """Test whether `output_file` must be renamed, since `error` stopped the run at `source`.

    An interrupt is the normal end of a camera's run, and harmless if there is no earlier file.
    """
    if isinstance(error, KeyboardInterrupt):
        return output_file.exists() and not is_camera(source)
    return error is not None


@contextmanager
def write_results(
    result_format: ResultFormat, output_file: OutputFile, on_partial: Callable[[Path], None]
) -> Iterator[Callable[[BatchResult, str], None]]:
    """Yield `write_record(result, text)`, whose first call opens `output_file`.

    If the block raises, the complete records are kept. If they are not at the reserved path,
    `on_partial` is called with theirs.
    """
    reserved_path, source = output_file.path, Path()
    stream: _RecordStream | None = None
    error: BaseException | None = None

    def write_record(result: BatchResult, text: str) -> None:
        """Append `text`, the serialized `result`, after the header if it is the first."""
        nonlocal stream, source
        source = Path(str(result.source))
        if stream is None:
            file = stack.enter_context(output_file.open_atomic())
            stream = _RecordStream(file.fileno(), reserved_path)
            text = result_format.header + text
        stream.append_record(text)

    with ExitStack() as stack:
        try:
            yield write_record
            if stream:
                stream.append_record(result_format.footer)
        except BaseException as raised:
            error = raised
            if not (stream and stream.recover_with_footer(result_format.footer)):
                raise
            if needs_partial_name(error, output_file, source):
                output_file.redirect_to_partial()
    if output_file.path != reserved_path:
        on_partial(output_file.path)
    if error:
        raise error


class _RecordStream:
    """Writes to `descriptor` unbuffered, so a failed write can be rolled back to a record's end."""

    def __init__(self, descriptor: int, path: Path) -> None:
        self._path = path
        self._descriptor = descriptor
        # On a full disk, dropping one complete record frees enough space for any footer.
        self._record_ends: deque[int] = deque(maxlen=2)

    def append_record(self, text: str) -> None:
        """Write `text` as one record, and store the offset of its end."""
        if data := text.encode(errors="backslashreplace"):
            self._write_all(data)
            self._record_ends.append(len(data) + (self._record_ends or [0])[-1])

    def recover_with_footer(self, footer: str) -> bool:
        """Truncate to the last complete record and write `footer`. Return True on success."""
        for offset in reversed(self._record_ends):
            # A pipe cannot be truncated.
            with suppress(OSError):
                os.ftruncate(self._descriptor, offset)
                os.lseek(self._descriptor, offset, os.SEEK_SET)
            with suppress(OSError):
                self._write_all(footer.encode())
                return True
        return False

    def _write_all(self, data: bytes) -> None:
        """Write all of `data`. An `OSError` names the output path."""
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            error.filename = str(self._path)
            raise
