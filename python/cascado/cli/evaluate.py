"""`cascado eval`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

import cascado
from cascado.cli import evaluation_output, options
from cascado.cli.console import (
    escape_control_characters,
    print_lines,
    print_log_records,
    show_progress,
)
from cascado.detector import get_model_path, merge_labels
from cascado.outputs import DRAWING_OUTPUT, OutputFile, OutputManager

_PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


@click.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.argument("data", type=options.PATH)
@options.label
@options.split
@click.option(
    "--protocol",
    type=click.Choice(["plain", "caltech", "caltech-usa"], case_sensitive=False),
    default="plain",
    show_default=True,
    help="plain uses every box as labelled. caltech is the pedestrian protocol, and caltech-usa "
    "adds that data set's frame bounds.",
)
@click.option(
    "--subset",
    "subsets",
    metavar="NAME",
    multiple=True,
    help="The people to evaluate in a Caltech protocol: reasonable, all, large, near, medium, far, "
    "no-occlusion, partial-occlusion, heavy-occlusion, typical, atypical or everyone. May be "
    "repeated.  [default: reasonable]",
)
@click.option("--each-subset", is_flag=True, help="Evaluate every non-empty subset.")
@options.min_size
@options.max_size
@click.option(
    "--min-iou",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.5,
    show_default=True,
    help="The minimum IoU of a true positive.",
)
@click.option(
    "--draw",
    type=options.PATH,
    metavar="FILE",
    help="Draw miss-rate and precision-recall curves, as PNG, JPEG, SVG or PDF.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line per model and subset.")
@options.threads
def evaluate(
    models: tuple[str, ...],
    data: Path,
    labels: tuple[str, ...],
    split: str | None,
    protocol: str,
    subsets: tuple[str, ...],
    each_subset: bool,
    min_iou: float,
    draw: Path | None,
    as_json: bool,
    **scan_options: Any,
) -> None:
    """Evaluate one or several detectors on labelled images.

    DATA is a directory that a labelling tool exported, or a label file. The model's classes are
    matched to its classes by name. Invalid boxes and images are repaired or skipped, and listed on
    standard error.
    """
    from cascado.metrics.caltech import resolve_subset
    from cascado.metrics.classes import ClassEvaluation
    from cascado.metrics.runner import detect_classes, get_thresholds

    if protocol == "plain" and (subsets or each_subset):
        raise click.UsageError("subsets need --protocol caltech or --protocol caltech-usa")
    detectors = {escape_control_characters(model): cascado.load(model) for model in models}
    with print_log_records():
        dataset = read_test_data(data, labels, split, list(detectors.values()))
    for note in dataset.notes:
        print_lines(note, err=True)
    input_paths = [
        *dataset.label_paths,
        *map(get_model_path, models),
        *(photo.name for photo in dataset.photos),
    ]
    plot_file = _reserve_plot(OutputManager(input_paths), draw) if draw else None
    # Rejects invalid subsets before the scan, which may be long.
    _select_subsets(data, dataset, protocol, subsets, each_subset)

    evaluations: evaluation_output.Evaluations = {}
    with show_progress() as update_bar, print_log_records():
        all_results = detect_classes(
            list(detectors.values()),
            dataset,
            progress=lambda done_count: update_bar("Testing", done_count, len(dataset)),
            **scan_options,
        )
    valid_data = replace(dataset, photos=[photo for photo, *_ in all_results[0]])
    for subset in _select_subsets(data, valid_data, protocol, subsets, each_subset):
        for (model, detector), results in zip(detectors.items(), all_results, strict=True):
            thresholds = get_thresholds(detector, dataset.labels)
            evaluations.setdefault(subset, {})[model] = ClassEvaluation.from_results(
                results, dataset.labels, thresholds, min_iou, resolve_subset(protocol, subset)
            )

    if as_json:
        evaluation_output.print_json_lines(evaluations, protocol)
    elif len(evaluations) > 1:
        print_lines(f"Miss rates and average precision in {len(valid_data)} images ({protocol})")
        evaluation_output.print_subset_table(evaluations)
    else:
        ((subset, by_model),) = evaluations.items()
        print_lines(evaluation_output.format_heading(by_model, protocol, subset))
        evaluation_output.print_model_tables(by_model)
    if plot_file is not None:
        evaluation_output.draw_curves(evaluations, protocol, plot_file)
        print_lines(f"Wrote {draw}", err=True)


def read_test_data(
    path: Path,
    labels: Sequence[str],
    split: str | None,
    detectors: Sequence[cascado.Detector],
    default_split: str | None = None,
) -> cascado.Dataset:
    """Read the classes `labels`, by default all, and keep those on which `detectors` are scored."""
    from cascado.metrics.runner import align_classes

    model_labels = merge_labels(detectors)
    if not labels and len({name.casefold() for name in model_labels}) == 1:
        # Any error but a missing class is raised again by the second read.
        with suppress(ValueError):
            return cascado.read_dataset(
                path, min(model_labels), split=split, default_split=default_split
            )
    dataset = cascado.read_dataset(path, labels, split=split, default_split=default_split)
    aligned, *others = (align_classes(detector, dataset) for detector in detectors)
    if any(other.labels != aligned.labels for other in others):
        raise ValueError(f"{path}: the models have different classes; choose some with --label")
    if labels and (unknown := [name for name in dataset.labels if name not in aligned.labels]):
        raise ValueError(f"--label names {unknown}, but the model's classes are {model_labels}")
    if not labels and len(dataset.labels) == 1:
        for name in sorted({it.label for it in detectors if len(it.labels) == 1}):
            if name.casefold() != dataset.labels[0].casefold():
                print_lines(
                    f"A model of {name!r} is scored on the class {dataset.label!r}.", err=True
                )
    return aligned


def _select_subsets(
    data: Path, dataset: cascado.Dataset, protocol: str, names: Sequence[str], each_subset: bool
) -> Sequence[str | None]:
    """Return the names of the subsets to evaluate, or `[None]` for the plain protocol.

    Raises `ValueError` if `dataset`, which was read from `data`, has no object in one of them.
    """
    from cascado.metrics.caltech import DEFAULT_SUBSET, resolve_subset
    from cascado.metrics.classes import check_subset_classes
    from cascado.metrics.runner import check_has_people, list_nonempty_subsets

    check_subset_classes(resolve_subset(protocol, None), dataset.labels)
    nonempty_names = [] if protocol == "plain" else list_nonempty_subsets(dataset.photos, protocol)
    if not (dataset.object_count or nonempty_names):
        raise ValueError(f"{data}: has no labelled objects")
    if protocol == "plain":
        return [None]
    names = [*map(str.lower, names), *(nonempty_names if each_subset else [])] or [DEFAULT_SUBSET]
    for name in names:
        check_has_people(dataset.photos, protocol, name)
    return names


def _reserve_plot(outputs: OutputManager, path: Path) -> OutputFile:
    """Reserve `path` for the curves, after checking its suffix and that matplotlib exists."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(_PLOT_SUFFIXES)}")
    if find_spec("matplotlib") is None:
        raise ValueError("--draw needs matplotlib: pip install matplotlib")
    return outputs.reserve_output(path, DRAWING_OUTPUT)
