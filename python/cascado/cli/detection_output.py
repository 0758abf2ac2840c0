"""The terminal output of `cascado detect`: results, errors and progress."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cascado._checks import INPUT_ERRORS
from cascado.cli.console import escape_control_characters, format_error, print_lines, show_progress

if TYPE_CHECKING:
    from cascado.batch import BatchResult
    from cascado.batch.formats import ResultFormat


class ErrorReporter:
    """Prints the errors of single inputs, so that the run can continue."""

    last_message = ""

    @contextmanager
    def catch_errors(self, source: object) -> Iterator[None]:
        """Report an input error that the block raises, and suppress it."""
        try:
            yield
        except INPUT_ERRORS as error:
            self.report_error(error, source)

    def report_error(self, error: Exception, source: object) -> None:
        """Print `error` with the name of `source`, unless it repeats the last message."""
        message = format_error(error)
        message = message if str(source) in message else f"{source}: {message}"
        # Every frame of a video may fail in the same way.
        if message != self.last_message:
            print_lines(f"Error: {message}", err=True)
        self.last_message = message


@contextmanager
def print_results(result_format: ResultFormat) -> Iterator[Callable[[BatchResult, str], None]]:
    """Yield `write_result(result, text)` for standard output. The footer follows an error too."""
    is_terminal, has_output = sys.stdout.isatty(), False

    def print_text(text: str) -> None:
        if is_terminal:
            text = "\n".join(map(escape_control_characters, text.split("\n")))
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()

    def write_result(_: BatchResult, text: str) -> None:
        nonlocal has_output
        print_text(text if has_output else result_format.header + text)
        has_output = True

    try:
        yield write_result
    finally:
        if has_output:
            print_text(result_format.footer)


@contextmanager
def track_results(
    sources: Sequence[Path], is_enabled: bool
) -> Iterator[Callable[[BatchResult], None]]:
    """Yield `count_result(result)`, which advances the bars of `sources` and of video frames."""
    from cascado.video.decoder import estimate_frame_count
    from cascado.video.sources import is_video

    is_enabled &= sys.stderr.isatty() and (len(sources) > 1 or any(map(is_video, sources)))
    source_count, frame_count, source = 0, 0, None

    def count_result(result: BatchResult) -> None:
        nonlocal source_count, frame_count, source
        if result.source != source:
            source_count, frame_count, source = source_count + 1, 0, result.source
            if is_enabled and result.frame is not None:
                with suppress(*INPUT_ERRORS):
                    frame_count = estimate_frame_count(Path(str(source)))
        if len(sources) > 1:
            update_bar("Detecting", source_count, len(sources))
        if result.frame is not None:
            update_bar("Frames", result.frame + 1, max(frame_count, result.frame + 1))

    with show_progress(is_enabled) as update_bar:
        yield count_result
