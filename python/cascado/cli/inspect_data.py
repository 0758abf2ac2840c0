"""`cascado inspect` of a data set."""

import math
import sys
from collections.abc import Iterable
from pathlib import Path

from cascado.cli.console import escape_control_characters, format_error, print_lines, show_progress
from cascado.data_inspection import tables
from cascado.data_inspection.contact_sheets import write_contact_sheets
from cascado.data_inspection.survey import Survey, find_shared_images, survey_dataset
from cascado.data_inspection.training_time import estimate_training_seconds
from cascado.datasets.label_reader import LabelReader
from cascado.datasets.writer import check_writable
from cascado.metrics.tables import format_table
from cascado.paths import is_image
from cascado.training.data.split import MIN_CLASS_COUNT

_FAILURE_LINE = "Training would fail."


def inspect_dataset(path: Path, draw: Path | None, threads: int | None) -> None:
    """Describe the data set at `path`, and exit with 1 if it has an error."""
    if draw is not None:
        if is_image(draw) and not draw.is_dir():
            raise ValueError(f"{draw}: for a data set, --draw takes a directory")
        check_writable(draw)
    reader = LabelReader(path)
    with show_progress() as update_bar:
        survey = survey_dataset(reader, threads, update_bar)
    print_lines(f"{path}: {reader.label_format.name}")
    if survey.splits:
        _print_table(tables.tabulate_splits(survey))
        _print_table(tables.tabulate_classes(survey))
        print_lines(
            "Counts are boxes in images. Sizes are the 5th, 50th and 95th percentiles, in pixels."
        )
    try:
        training_lines = _describe_training(survey)
    except ValueError as error:
        survey.errors.append(error)
        training_lines = [_FAILURE_LINE]
    _print_section("Errors", map(format_error, survey.errors))
    notes = [note for data in survey.splits.values() for note in data.notes]
    _print_section("Repaired or skipped", sorted(notes, key=lambda note: note.file))
    if len(survey.splits) > 1:
        _print_section("Duplicates across splits", find_shared_images(survey))
    print_lines("", *training_lines)
    if draw is not None:
        _check_outside_images(draw, survey)
        for sheet_path in write_contact_sheets(survey, draw, threads):
            print_lines(f"Wrote {sheet_path}")
    if survey.errors:
        sys.exit(1)


def _describe_training(survey: Survey) -> list[str]:
    """Return what to expect of `cascado train`; raise `ValueError` if it would fail."""
    if (split := survey.training_split) is None:
        # A split whose labels are invalid is absent from `survey.splits`.
        return [_FAILURE_LINE if survey.errors else "Training: there is no split named train."]
    dataset, min_count = survey.splits[split], 1 if "val" in survey.splits else 2
    if sum(len(photo.objects_xyxy) > 0 for photo in dataset.photos) < min_count:
        raise ValueError("too few images have a box to train and to validate on")
    if dataset.skipped_image_count > len(dataset):
        raise ValueError("over half of the training images are unusable")
    lines = [
        f"The class {label!r} has only {count} training boxes; add more."
        for label, rows in tables.list_boxes(survey).items()
        if (count := sum(row[0] == split for row in rows)) < MIN_CLASS_COUNT
    ]
    seconds = estimate_training_seconds(dataset, survey.stats)
    minutes = " to ".join(dict.fromkeys(str(math.ceil(each / 60)) for each in seconds))
    return [*lines, f"Training time: about {minutes} min on one core, with the default settings."]


def _check_outside_images(directory: Path, survey: Survey) -> None:
    """Raise `ValueError` if the sheets in `directory` could be read as images of the data set."""
    parents = {Path(photo.name).parent for photo in survey.stats}
    if any(directory.resolve().is_relative_to(parent.resolve()) for parent in parents):
        raise ValueError(f"{directory}: is among the data set's images; choose another directory")


def _print_table(rows: list[list[str]]) -> None:
    print_lines("", *format_table([list(map(escape_control_characters, row)) for row in rows]))


def _print_section(title: str, items: Iterable[object]) -> None:
    """Print `title` with the number of distinct `items`, and then a line for each."""
    lines = list(dict.fromkeys(f"  {item}" for item in items))
    print_lines("", f"{title}: {len(lines) or 'none'}", *lines)
