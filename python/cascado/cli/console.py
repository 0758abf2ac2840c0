"""Terminal output. Commands print only through `print_lines`, which escapes control characters."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import click

# C0 and C1 controls, line separators, bidirectional overrides, and undecodable bytes of a path.
_UNSAFE_CHARACTERS = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret by its Python escape sequence."""
    return re.sub(_UNSAFE_CHARACTERS, lambda match: ascii(match[0])[1:-1], text)


def print_lines(*lines: object, err: bool = False) -> None:
    """Print each of `lines` escaped, on one line, to standard output or, with `err`, error."""
    text = "\n".join(escape_control_characters(str(line)) for line in lines)
    if not err:
        click.echo(text)
        return
    # An unwritable standard error must not abort the work. While a progress bar is shown,
    # `sys.stderr` is rich's proxy, which click would bypass.
    with suppress(OSError):
        click.echo(text, file=sys.stderr, err=True)


@contextmanager
def print_log_records(prefix: str = "") -> Iterator[None]:
    """Print the warnings of the `cascado` logger to standard error, each after `prefix`."""
    logger = logging.getLogger("cascado")
    logger.addHandler(handler := _PrintHandler(prefix))
    try:
        yield
    finally:
        logger.removeHandler(handler)


def format_error(error: Exception) -> str:
    """Return the message of `error`; for an `OSError`, the file name and the cause."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def show_progress(is_enabled: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Yield `update_bar(title, done, total)`, which shows a bar per title on a terminal."""
    if not (is_enabled and sys.stderr.isatty()):
        yield lambda title, done, total: None
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    title_column, bar_column, _, time_column = Progress.get_default_columns()
    columns = title_column, bar_column, MofNCompleteColumn(), time_column
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        get_task = cache(bars.add_task)
        yield lambda title, done, total: bars.update(get_task(title), completed=done, total=total)


class _PrintHandler(logging.Handler):
    """Prints each record to standard error, after `prefix`."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        print_lines(self._prefix + record.getMessage(), err=True)
