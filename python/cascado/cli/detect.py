"""`cascado detect`."""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cascado
from cascado.cli import options
from cascado.cli.console import print_lines
from cascado.cli.detection_output import ErrorReporter, print_results, track_results
from cascado.cli.interrupts import handle_interrupts
from cascado.detector import BUNDLED_MODELS, get_model_path, merge_labels
from cascado.outputs import OutputFile, OutputManager

if TYPE_CHECKING:
    from cascado.batch.formats import ResultFormat


@click.command()
@click.argument("arguments", metavar="MODEL... INPUT...", nargs=-1, required=True)
@click.option(
    "-m", "--model", multiple=True, metavar="MODEL", help="A model with any name. May be repeated."
)
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="The file for the results.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["jsonl", "coco", "csv"]),
    help="The result format.  [default: coco for a .json file, csv for a .csv, or else jsonl]",
)
@click.option(
    "--coco-ids",
    type=options.PATH,
    metavar="FILE",
    help="Write COCO results with the image and category ids of this label file.",
)
@click.option(
    "--draw",
    type=options.PATH,
    metavar="PATH",
    help="Draw the boxes into this directory or, for one input, into this image or video file.",
)
@click.option(
    "--region",
    "region_values",
    multiple=True,
    metavar="L,T,R,B|MASK",
    help="Search only this box in pixels, which may be repeated, or the white part of this image.",
)
@options.min_size
@options.max_size
@click.option(
    "--threshold",
    type=click.FloatRange(max=1),
    help="The minimum score to report.  [default: the model's]",
)
@options.threads
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
def detect(
    arguments: Sequence[str],
    model: Sequence[str],
    output: Path | None,
    format_name: str | None,
    coco_ids: Path | None,
    draw: Path | None,
    region_values: Sequence[str],
    **settings: Any,
) -> None:
    """Detect objects in images and videos, and print one line of JSON per image or frame.

    A MODEL is a .json or .xml file, or a bundled model: face, person, person-hog-cov. An INPUT is
    an image, a video, a directory of them, or a camera such as camera:0. An unreadable input is
    reported and skipped, and the exit code is then 1. Ctrl-C keeps the results so far, as
    NAME.partial.SUFFIX if the output already exists.
    """
    from PIL import ImageFile

    from cascado.batch.result_writer import write_results
    from cascado.batch.sources import list_sources
    from cascado.batch.visualization import VisualizationWriter

    # Pillow acquires the GIL for each block. The setting is global, so the library leaves it.
    ImageFile.MAXBLOCK = 1 << 21
    # Written as a file, a redirected standard output would be replaced, not appended to.
    output = None if str(output) in ("-", "/dev/stdout", "/dev/fd/1") else output
    if output is None and sys.stdout is None:
        raise click.UsageError("Standard output is closed; write the results to a file with -o.")
    models, input_paths = _split_arguments(arguments, model)
    region = _parse_region(region_values)
    detectors = list(map(cascado.load, models))
    labels = merge_labels(detectors)
    result_format = _select_format(format_name, output, coco_ids, labels)
    # Sources are listed before anything is written, so that no drawing becomes an input.
    errors, sources = ErrorReporter(), []
    for path in input_paths:
        with errors.catch_errors(path):
            sources += list_sources(path)
    other_inputs = [path for path in (coco_ids, region) if isinstance(path, Path)]
    outputs = OutputManager([*sources, *map(get_model_path, models), *other_inputs])
    results_file = _reserve_results(outputs, output) if output else None
    drawings = draw and VisualizationWriter(outputs, sources, draw, labels, _print_partial_path)
    if coco_ids and settings["threshold"] is None:
        print_lines(
            "Note: detections below the model's threshold are omitted, so the average precision "
            "of these results is lower than that of `cascado eval`. Add --threshold 0 to keep all.",
            err=True,
        )
    results = cascado.detect_batch(
        detectors, sources, region=region, keep_pixels=bool(draw), **settings
    )

    with (
        handle_interrupts() as defer_interrupt,
        write_results(result_format, results_file, _print_partial_path)
        if results_file
        else print_results(result_format) as write_result,
        drawings or nullcontext(),
        # A bar would be interleaved with results on the same terminal.
        track_results(sources, is_enabled=bool(output) or not sys.stdout.isatty()) as count_result,
        closing(results),
    ):
        for result in results:
            count_result(result)
            with defer_interrupt():
                text = None
                with errors.catch_errors(result.source):
                    if result.error is None:
                        text = result_format.format_result(result)
                    else:
                        errors.report_error(result.error, result.source)
                # An error of the results file ends the run, so it is not caught.
                if text is not None:
                    write_result(result, text)
                    if drawings:
                        with errors.catch_errors(result.source):
                            drawings.write_result(result)
    if errors.last_message:
        sys.exit(1)


def _parse_region(values: Sequence[str]) -> Path | list[list[float]] | None:
    """Return the mask file or the boxes that the `values` of --region give, if there are any."""
    if len(values) == 1 and Path(values[0]).is_file():
        return Path(values[0])

    def parse_box(value: str) -> list[float]:
        try:
            left, top, right, bottom = map(float, value.strip("[]()").split(","))
        except ValueError:
            raise click.UsageError(
                f"--region is {value!r}; expected boxes as LEFT,TOP,RIGHT,BOTTOM, or else one "
                "existing mask image."
            ) from None
        return [left, top, right, bottom]

    return list(map(parse_box, values)) or None


def _reserve_results(outputs: OutputManager, path: Path) -> OutputFile:
    """Reserve `path` for the results. The name of an image or a video is an error."""
    from cascado.batch.formats import RESULTS_OUTPUT
    from cascado.paths import is_image
    from cascado.video.sources import has_video_suffix

    if is_image(path) or has_video_suffix(path):
        raise ValueError(f"{path}: --output takes the results as text; for images use --draw")
    return outputs.reserve_output(path, RESULTS_OUTPUT)


def _print_partial_path(path: Path) -> None:
    print_lines(f"The results so far are in {path}", err=True)


def _split_arguments(
    arguments: Sequence[str], option_models: Sequence[str]
) -> tuple[list[str], list[Path]]:
    """Return the leading models of `arguments` plus `option_models`, and the input paths."""
    count = 0 if option_models else 1
    while count < len(arguments) and _is_model_name(arguments[count]):
        count += 1
    if count == len(arguments):
        raise click.UsageError("Missing an INPUT after the models.")
    return [*arguments[:count], *option_models], list(map(Path, arguments[count:]))


def _is_model_name(argument: str) -> bool:
    """Test whether `argument` names a model. A directory is an input, even if called `person`."""
    has_model_suffix = Path(argument).suffix.lower() in (".json", ".xml")
    return (argument in BUNDLED_MODELS or has_model_suffix) and not Path(argument).is_dir()


def _select_format(
    name: str | None, output: Path | None, coco_ids: Path | None, labels: Sequence[str]
) -> ResultFormat:
    """Return the format `name`, or else the one that `output` or `coco_ids` implies."""
    from cascado.batch import formats
    from cascado.batch.coco_ids import LabelFileIds, SequentialIds

    names_by_suffix = {".json": "coco", ".csv": "csv", ".jsonl": "jsonl"}
    name = name or names_by_suffix.get(output.suffix.lower() if output else "")
    if coco_ids:
        if name not in (None, "coco"):
            raise click.UsageError(f"--coco-ids is for COCO results, but the format is {name}.")
        return formats.CocoFormat(LabelFileIds(coco_ids, labels))
    if name == "coco":
        return formats.CocoFormat(SequentialIds(labels))
    return formats.CsvFormat() if name == "csv" else formats.JsonLinesFormat()
