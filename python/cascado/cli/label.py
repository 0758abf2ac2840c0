"""`cascado label`."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cascado
from cascado._checks import check_range
from cascado.cli import options
from cascado.cli.console import format_error, print_lines, show_progress
from cascado.cli.detection_output import ErrorReporter
from cascado.cli.interrupts import handle_interrupts

if TYPE_CHECKING:
    from cascado.autolabel.builder import DatasetBuilder


@click.command()
@click.argument("model")
@click.argument("input_paths", metavar="INPUT...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="DIRECTORY",
    required=True,
    help="The new or empty directory for the data set.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["yolo", "coco", "voc"], case_sensitive=False),
    help="The label format.  [default: yolo; for a labelled input its own format, or else coco]",
)
@click.option(
    "--every",
    "interval",
    type=click.FloatRange(min=0),
    default=1,
    show_default=True,
    metavar="SECONDS",
    help="The time between the frames taken from a video. 0 takes all but near-duplicates.",
)
@options.min_size
@options.max_size
@click.option(
    "--threshold",
    type=click.FloatRange(max=1),
    help="The minimum score of a box.  [default: the model's, or lower if many labels are missing]",
)
@options.threads
def label(
    model: str,
    input_paths: tuple[Path, ...],
    output: Path,
    format_name: str | None,
    interval: float,
    threads: int | None,
    **scan_options: Any,
) -> None:
    """Write a model's detections as a data set, to correct in a labelling tool.

    An INPUT is an image, a video, a directory of them, or a camera such as camera:0. One INPUT may
    be a labelled data set: its images and boxes are copied, the missing boxes are added, and
    changes.csv lists them. An unreadable image or video is reported and skipped, and the exit code
    is then 1. Ctrl-C keeps the images so far, with their labels.
    """
    from cascado.autolabel.builder import CHANGES_FILE, DatasetBuilder
    from cascado.autolabel.inputs import check_outside_inputs, read_inputs
    from cascado.autolabel.scanner import Scanner
    from cascado.datasets import Note
    from cascado.datasets.formats import coco, voc, yolo
    from cascado.datasets.writer import DatasetWriter

    check_range("--every", interval, 0, float("inf"))
    detector = cascado.load(model)
    check_outside_inputs(output, input_paths)
    writer = DatasetWriter(output)
    inputs = read_inputs(input_paths, detector.labels)
    formats = {"yolo": yolo.FORMAT, "coco": coco.FORMAT, "voc": voc.FORMAT}
    label_format = formats[format_name] if format_name else inputs.default_format
    scanner = Scanner(detector, inputs, **scan_options)
    builder, errors = DatasetBuilder(inputs, scanner, writer, label_format), ErrorReporter()
    indices = {source.path: index for index, source in enumerate(inputs.sources, 1)}
    with handle_interrupts() as defer_interrupt:
        try:
            images = scanner.scan_sources(inputs.sources, interval, threads)
            with closing(images), show_progress() as update_bar:
                for image in images:
                    path = image.source.path
                    update_bar("Labelling", indices[path], len(indices))
                    if image.error is not None:
                        errors.report_error(image.error, path)
                        text = format_error(image.error).removeprefix(f"{path}: ")
                        builder.errors.append(Note(str(path), text))
                        continue
                    with defer_interrupt():
                        builder.add_image(image)
        finally:
            for note in builder.notes:
                print_lines(f"Note: {note}", err=True)
            if builder.image_count:
                with defer_interrupt():
                    _print_summary(builder, builder.write_labels(), output)
                    if inputs.has_labels:
                        print_lines(f"The changes are listed in {output / CHANGES_FILE}")
    if errors.last_message:
        sys.exit(1)


def _print_summary(builder: DatasetBuilder, counts: Counter[tuple[str, str]], output: Path) -> None:
    """Print the `counts` of the added boxes by split and class, and what `builder` has written."""
    from cascado.metrics.tables import format_table

    splits, names = (sorted({key[index] for key in counts}) for index in range(2))
    rows = [[name, *(str(counts[split, name]) for split in splits)] for name in names]
    if len(counts) > 1:
        print_lines(*format_table([["Class", *(split or "Boxes" for split in splits)], *rows]))
    if builder.duplicate_count:
        print_lines(f"Skipped {builder.duplicate_count} near-duplicate frames.")
    print_lines(f"Wrote {output}: {builder.image_count} image(s), {counts.total()} new box(es)")
    if "test" in splits:
        print_lines(
            "Note: check the new boxes of the test split before you evaluate on it; they favor "
            "this model.",
            err=True,
        )
