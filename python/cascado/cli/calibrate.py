"""`cascado calibrate`."""

from pathlib import Path
from typing import Any

import click

import cascado
from cascado.cli import options
from cascado.cli.console import print_lines, print_log_records, show_progress
from cascado.cli.evaluate import read_test_data
from cascado.detector import get_model_path, reserve_model_output, write_model
from cascado.outputs import OutputManager


@click.command()
@click.argument("model")
@click.argument("data", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True, help="The new .json to write.")
@click.option(
    "--max-fppi",
    type=click.FloatRange(min=0),
    help="Set the thresholds for this many false positives per image, of all classes together.",
)
@click.option(
    "--min-recall",
    type=click.FloatRange(0, 1, min_open=True),
    help="Set the thresholds to find this fraction of all objects.",
)
@options.label
@click.option("--split", metavar="NAME", help="The split to use.  [default: val, if there is one]")
@options.threads
def calibrate(
    model: str,
    data: Path,
    output: Path,
    labels: tuple[str, ...],
    split: str | None,
    **settings: Any,
) -> None:
    """Fit a model's scores and thresholds again, to labelled images from where it will run.

    DATA is a directory that a labelling tool exported, or a label file. The model must not have
    been trained on its images. A warning says if they are too few for the requested rate.
    """
    from cascado.metrics.tables import format_table

    if settings["max_fppi"] is not None and settings["min_recall"] is not None:
        raise click.UsageError("--max-fppi and --min-recall exclude each other.")
    if output.suffix.lower() != ".json":
        raise ValueError(f"{output}: must end in .json, the only format that holds a calibration")
    detector = cascado.load(model)
    with print_log_records():
        dataset = read_test_data(data, labels, split, [detector], default_split="val")
    for note in dataset.notes:
        print_lines(f"Note: {note}", err=True)
    outputs = OutputManager([*dataset.label_paths, get_model_path(model)])
    model_file = reserve_model_output(outputs, output)
    with show_progress() as update_bar, print_log_records("Warning: "):

        def count_image(done_count: int) -> None:
            update_bar("Calibrating", done_count, len(dataset))

        calibrated = cascado.calibrate(detector, dataset, progress=count_image, **settings)
    write_model(calibrated, model_file)

    record, old, new = calibrated.training["calibration"], detector, calibrated
    rows = [
        ("Recall", record["previous_recall"], record["recall"]),
        ("False positives per image", record["previous_fppi"], record["fppi"]),
        *((f"Threshold of {it!r}", old.thresholds[it], new.thresholds[it]) for it in new.labels),
    ]
    header = [f"{record['objects']} objects in {record['images']} images", "Before", "After"]
    cells = [[title, f"{before:.3f}", f"{after:.3f}"] for title, before, after in rows]
    print_lines(*format_table([header, *cells]), f"Wrote {output}")
