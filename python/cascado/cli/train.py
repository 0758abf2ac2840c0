"""`cascado train`."""

import re
from pathlib import Path
from typing import Any

import click

import cascado
from cascado.cli import options
from cascado.cli.console import print_lines
from cascado.cli.training_output import train_with_output
from cascado.detector import reserve_model_output
from cascado.outputs import OutputManager


def _parse_window(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    """Convert the `text` WIDTHxHEIGHT to (width, height)."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*[x×,]\s*(\d+)\s*", text, re.IGNORECASE)):
        raise click.BadParameter(f"{text!r} is not WIDTHxHEIGHT, such as 24x24")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("data", type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="The .json or OpenCV .xml to write."
)
@options.label
@click.option("--split", metavar="NAME", help="The split to train on.  [default: train]")
@click.option(
    "--validation",
    "validation_path",
    type=options.PATH,
    help="Labelled images that set the thresholds.  [default: the data's validation split, or "
    "else a part of the training images]",
)
@click.option(
    "--prefer",
    type=click.Choice(["speed", "balanced", "accuracy"]),
    default="balanced",
    show_default=True,
    help="What the choice of the model's components favors.",
)
@click.option(
    "--backbone",
    type=options.PATH,
    help="A local file with the backbone's weights.  [default: downloaded when needed]",
)
@click.option(
    "--backgrounds",
    type=options.PATH,
    multiple=True,
    help="A directory of images without the object. May be repeated.",
)
@click.option(
    "--features",
    default="auto",
    show_default=True,
    help="The feature family, such as haar. An unknown name lists the valid ones.",
)
@click.option(
    "--target",
    type=click.Choice(["opencv"]),
    help="Restrict the model to what OpenCV's XML can express. An .xml output implies it.",
)
@click.option(
    "--effort",
    type=click.Choice(["quick", "normal", "thorough"]),
    help="The number of samples and trees.  [default: normal, or for crops thorough]",
)
@click.option(
    "--color/--no-color",
    default=None,
    help="Whether channel features read color.  [default: from the data]",
)
@click.option(
    "--roll",
    "rolls",
    type=click.FloatRange(-180, 180),
    multiple=True,
    metavar="DEGREES",
    help="Train a view rotated by this angle, and its mirror image. May be repeated.  [default: 0]",
)
@click.option(
    "--learner",
    default="auto",
    show_default=True,
    help="The learning algorithm, such as pauc. An unknown name lists the valid ones.",
)
@click.option(
    "--window",
    callback=_parse_window,
    metavar="WxH",
    help="The size at which objects are learned.  [default: from the data]",
)
@click.option(
    "--max-fppi",
    type=click.FloatRange(min=0),
    help="Set the threshold for this many false positives per image.",
)
@click.option(
    "--mirror/--no-mirror",
    default=None,
    help="Whether a mirrored object is also a positive.  [default: from the data]",
)
@click.option(
    "--review/--no-review",
    default=None,
    help="Train a refiner, which improves the boxes.  [default: a small one for whole images]",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="The same seed gives the same model.",
)
@click.option(
    "--report",
    type=options.PATH,
    help="The HTML report to write.  [default: beside the model, as NAME.report.html]",
)
@click.option("--no-report", is_flag=True, help="Write no report.")
@click.option("--restart", is_flag=True, help="Discard the checkpoint, if there is one.")
@click.option("--scheduler", metavar="ADDRESS", help="Mine negatives on this Dask cluster.")
@options.threads
def train(
    data: Path,
    output: Path,
    labels: tuple[str, ...],
    validation_path: Path | None,
    backgrounds: tuple[Path, ...],
    split: str | None,
    mirror: bool | None,
    review: bool | None,
    target: str | None,
    rolls: tuple[float, ...],
    report: Path | None,
    no_report: bool,
    restart: bool,
    **settings: Any,
) -> None:
    """Train a detector on labelled images.

    DATA is a directory that a labelling tool exported, or a label file. After an interrupt, the
    same command resumes from its checkpoint.
    """
    from cascado.report import REPORT_OUTPUT
    from cascado.training.checkpoint import CHECKPOINT_OUTPUT, CheckpointError

    if no_report and report:
        raise click.UsageError("--report and --no-report exclude each other.")
    dataset = cascado.read_dataset(data, labels, split=split, default_split="train")
    validation = _read_validation(validation_path, dataset) if validation_path else None
    report = None if no_report else report or output.with_suffix(".report.html")
    checkpoint = Path(f"{output}.checkpoint")
    # Reserved here too, because --restart removes the checkpoint before training starts.
    outputs = OutputManager([*dataset.label_paths, *(validation.label_paths if validation else ())])
    reserve_model_output(outputs, output)
    if report:
        outputs.reserve_output(report, REPORT_OUTPUT)
    checkpoint_file = outputs.reserve_output(checkpoint, CHECKPOINT_OUTPUT)
    if restart:
        checkpoint_file.remove()
    schedule = None
    if rolls or mirror is not None or review is not None:
        reviews = None if review is None else [cascado.Review()] if review else []
        jitter = cascado.Jitter(mirror=mirror)
        schedule = cascado.Schedule(jitter=jitter, rolls=rolls or (0,), reviews=reviews)
    try:
        train_with_output(
            dataset,
            output,
            backgrounds=backgrounds,
            target="opencv" if output.suffix.lower() == ".xml" else target,
            schedule=schedule,
            validation=validation,
            report=report,
            checkpoint=checkpoint,
            **settings,
        )
    except CheckpointError as error:
        raise ValueError(f"{error} (--restart does that)") from error
    if report:
        print_lines(f"Wrote {report}")


def _read_validation(path: Path, training: cascado.Dataset) -> cascado.Dataset:
    """Read the validation images at `path`, with the classes of `training`."""
    label = training.label if len(training.labels) == 1 else None
    validation = cascado.read_dataset(path, label, default_split="val").select_classes(
        training.labels
    )
    if not validation.object_count:
        raise ValueError(f"{path}: has no boxes of the classes {list(training.labels)}")
    return validation
