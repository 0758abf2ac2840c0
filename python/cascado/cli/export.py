"""`cascado export`."""

from pathlib import Path

import click

import cascado
from cascado.cli import options
from cascado.cli.console import print_lines
from cascado.detector import get_model_path, reserve_model_output, write_model
from cascado.outputs import OutputManager


@click.command()
@click.argument("model")
@click.argument("file", type=options.PATH, required=False)
@click.option("-o", "--output", type=options.PATH, help="The same as FILE.")
def export(model: str, file: Path | None, output: Path | None) -> None:
    """Write a model as an OpenCV cascade, or a cascade as a model.

    FILE ends in .xml or .json. Only a model that was trained for OpenCV can be a cascade.
    """
    if (output_path := file or output) is None or (file and output):
        raise click.UsageError("Expected one file to write, such as -o cascade.xml.")
    detector = cascado.load(model)
    outputs = OutputManager([get_model_path(model)])
    write_model(detector, reserve_model_output(outputs, output_path))
    print_lines(f"Wrote {output_path}")
