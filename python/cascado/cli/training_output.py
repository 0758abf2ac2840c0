"""Shows the warnings, the progress and the summary of a training run."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cascado
from cascado.cli.console import print_lines, print_log_records

if TYPE_CHECKING:
    from cascado.training.progress import ProgressCallback

_SECONDS_PER_LINE = 1


def train_with_output(data: cascado.Dataset, model_path: Path, **settings: Any) -> cascado.Detector:
    """Call `cascado.train` with a progress display, and then print the model's summary."""
    with _capture_summary() as records, print_log_records("Note: "), _show_progress() as callback:
        detector = cascado.train(data, progress=callback, output=model_path, **settings)
    for record in records:
        is_warning = record.levelno >= logging.WARNING
        print_lines(f"Warning: {record.getMessage()}." if is_warning else record.getMessage())
    print_lines(f"Wrote {model_path}")
    return detector


@contextmanager
def _capture_summary() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives the records of the summary's logger."""
    logger, handler = logging.getLogger("cascado.summary"), BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True


@contextmanager
def _show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a bar on a terminal, and otherwise prints a line per second."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    is_terminal, last_print_time = sys.stderr.isatty(), time.monotonic()
    columns = BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Starting", total=None)

    def update_display(progress: cascado.Progress) -> None:
        nonlocal last_print_time
        text = f"{progress.phase.capitalize()} {progress.done}/{progress.total}"
        if progress.seconds_left is not None:
            text += ", about {}:{:02} left".format(*divmod(round(progress.seconds_left), 60))
        if progress.phase == "learning":
            bar.update(task, completed=progress.done**0.5, total=progress.total**0.5)
        bar.update(task, description=text)
        if not is_terminal and time.monotonic() > last_print_time + _SECONDS_PER_LINE:
            print_lines(text, err=True)
            last_print_time = time.monotonic()

    with bar if is_terminal else nullcontext():
        yield update_display
