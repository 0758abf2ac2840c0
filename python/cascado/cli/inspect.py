"""`cascado inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import cascado
from cascado.cli import options
from cascado.cli.console import print_lines
from cascado.detector import get_model_path
from cascado.outputs import DRAWING_OUTPUT, IMAGE_FORMATS, OutputManager

if TYPE_CHECKING:
    from cascado.model import Model


@click.command()
@click.argument("name", metavar="MODEL|DATA")
@click.option(
    "--draw",
    type=options.PATH,
    metavar="PATH",
    help="For a model, the PNG or JPEG file for heat maps of the pixels that its features read. "
    "For a data set, the directory for a contact sheet of each class.",
)
@options.threads
def inspect(name: str, draw: Path | None, threads: int | None) -> None:
    """Describe a model, or a data set as training will see it.

    MODEL is a .json or .xml file, or the name of a bundled model. Its classes, its nodes and its
    networks are printed. A node's cost is in splits per background window.

    DATA is a directory that a labelling tool exported, or a label file. Its images and boxes per
    split and class, its errors, the duplicates across its splits and the expected training time
    are printed. The exit code is 1 if it has an error that stops training or evaluation.
    """
    if (detector := _load_unless_dataset(name)) is not None:
        _inspect_model(name, detector, draw)
    else:
        from cascado.cli.inspect_data import inspect_dataset

        inspect_dataset(Path(name), draw, threads)


def _load_unless_dataset(name: str) -> cascado.Detector | None:
    """Return the model `name`, or None if it is a directory or a label file."""
    if Path(name).is_dir():
        return None
    try:
        return cascado.load(name)
    except cascado.ModelError:
        from cascado.datasets.discovery import has_labels

        if Path(name).is_file() and has_labels(Path(name)):
            return None
        raise


def _inspect_model(model_name: str, detector: cascado.Detector, draw: Path | None) -> None:
    from cascado.inspection import describe_chain, draw_heat_maps
    from cascado.model import Model

    drawing_file = None
    if draw is not None:
        if draw.suffix.lower() not in IMAGE_FORMATS:
            raise ValueError(f"{draw}: expected a name that ends in .png or .jpg")
        outputs = OutputManager([get_model_path(model_name)])
        drawing_file = outputs.reserve_output(draw, DRAWING_OUTPUT)
    model = Model.from_detector(detector)
    if draw is not None and not model.views:
        raise ValueError(f"{model_name}: --draw shows a cascade's features, but the model has none")
    properties = [f"{len(detector.labels)} classes" if model.classes[1:] else repr(detector.label)]
    if detector.min_size is not None:
        properties.append(f"from {detector.min_size:g} pixels")
    if model.views:
        properties.append(f"{model.scales_per_octave:.3g} scales per octave")
    if model.classes[1:]:
        print_lines(", ".join(properties))
        for class_id, (label, threshold) in enumerate(detector.thresholds.items()):
            print_lines(f"Class {class_id}: {label!r}, threshold {threshold:.3f}")
    else:
        print_lines(", ".join([*properties, f"threshold {detector.threshold:.3f}"]))
    for index in range(len(model.views)):
        _print_view(model, index)
    if lines := list(describe_chain(model)):
        print_lines("", *lines)
    if drawing_file is not None:
        drawing_file.write_image(draw_heat_maps(model))
        print_lines("", f"Wrote {draw}")


def _print_view(model: Model, index: int) -> None:
    from cascado.inspection import summarize_nodes
    from cascado.model import describe_features

    print_lines(
        "", f"View {index}: {describe_features(model.views[index])}{_format_roll(model, index)}"
    )
    print_lines("node stage  trees  splits  exits  reached by    cost")
    nodes = summarize_nodes(model, index)
    for node_index, node in enumerate(nodes):
        counts = "{:>4} {:>5} {:>6} {:>7} {:>6}".format(node_index, *node[:4])
        rates = "" if node.input_rate is None else f" {node.input_rate:>11.3%} {node.cost:>7.2f}"
        print_lines(counts + rates)
    if nodes[0].input_rate is not None:
        total_cost = sum(node.cost for node in nodes)
        print_lines(f"Cost: at most {total_cost:.1f} splits per background window, on average.")


def _format_roll(model: Model, view_index: int) -> str:
    try:
        return f", trained at {model.training['views'][view_index]['roll_degrees']:g}°"
    except LookupError, TypeError, ValueError:
        return ""
