"""The output of `cascado eval`: tables, JSON lines and curves."""

import json
from typing import TYPE_CHECKING, Any

from cascado.cli.console import print_lines
from cascado.outputs import WATERMARK, OutputFile

if TYPE_CHECKING:
    from cascado.metrics import ClassEvaluation

# Keyed by subset, which is None in the plain protocol, and then by model.
type Evaluations = dict[str | None, dict[str, ClassEvaluation]]


def print_json_lines(evaluations: Evaluations, protocol: str) -> None:
    """Print the summary of each subset and model."""
    for subset, by_model in evaluations.items():
        for model, evaluation in by_model.items():
            keys = {"model": model, "protocol": protocol, "subset": subset}
            print_lines(json.dumps(keys | evaluation.summary()))


def print_model_tables(by_model: dict[str, ClassEvaluation]) -> None:
    """Print a row per metric and a column per model, or for several classes each model's tables."""
    from cascado.metrics.tables import tabulate_classes, tabulate_confusions

    if len(next(iter(by_model.values())).labels) == 1:
        columns = [_select_metrics(evaluation.summary()) for evaluation in by_model.values()]
        rows = [[name, *(f"{column[name]:.3f}" for column in columns)] for name in columns[0]]
        _print_table([["", *by_model], *rows] if len(by_model) > 1 else rows)
        return
    for model, evaluation in by_model.items():
        summary = evaluation.summary()
        rates = f"recall {summary['recall']:.3f}, {summary['fppi']:.3f} false positives per image"
        print_lines("", f"{model}: {rates}")
        _print_table(tabulate_classes(summary, evaluation.min_iou))
        print_lines("")
        _print_table(tabulate_confusions(summary))


def _select_metrics(summary: dict[str, Any]) -> dict[str, float]:
    """Return the metrics in the `summary` of one class, keyed by row title."""
    (only_class,) = summary["classes"]
    return {
        "Average precision": summary["average_precision"],
        "AP50-95": summary["ap50_95"],
        **{
            f"Recall at {fppi} false positives per image": recall
            for fppi, recall in summary["recall_at_fppi"].items()
        },
        "Log-average miss rate": summary["log_average_miss_rate"],
        **{
            f"Mean miss rate up to {fppi} false positives per image": miss_rate
            for fppi, miss_rate in summary["mean_miss_rate"].items()
        },
        "The model's threshold": only_class["threshold"],
        "Recall at the model's threshold": summary["recall"],
        "False positives per image there": summary["fppi"],
        "Precision there": only_class["precision"],
        "F1 there": only_class["f1"],
    }


def print_subset_table(evaluations: Evaluations) -> None:
    """Print the miss rates and the average precision, with a row for each subset and model."""
    rows = [["Subset", "Model", "People", "Log-average", "Mean to 0.1", "Mean to 1", "AP"]]
    for subset, by_model in evaluations.items():
        for model, evaluation in by_model.items():
            means = map(evaluation.mean_miss_rate, (0.1, 1))
            values = evaluation.log_average_miss_rate, *means, evaluation.average_precision
            rows.append(
                [str(subset), model, str(evaluation.objects), *map("{:.3f}".format, values)]
            )
    _print_table(rows, text_column_count=2)


def _print_table(rows: list[list[str]], text_column_count: int = 1) -> None:
    from cascado.metrics.tables import format_table

    print_lines(*format_table(rows, text_column_count))


def format_heading(by_model: dict[str, ClassEvaluation], protocol: str, subset: str | None) -> str:
    """Return the numbers of objects and images, and for a subset also its protocol and name."""
    evaluation = next(iter(by_model.values()))
    labels = evaluation.labels
    objects = f"objects of {len(labels)} classes" if labels[1:] else f"{labels[0]!r} objects"
    counts = f"{evaluation.objects} {objects} in {evaluation.images} images"
    return counts if subset is None else f"{counts} ({protocol}, {subset})"


def draw_curves(evaluations: Evaluations, protocol: str, output_file: OutputFile) -> None:
    """Write a row of miss-rate and precision-recall curves for each subset to `output_file`."""
    from matplotlib.figure import Figure

    from cascado.plots import plot_miss_rate, plot_precision_recall

    figure = Figure(figsize=(11, 4.5 * len(evaluations)), layout="constrained")
    panels = figure.subfigures(len(evaluations), squeeze=False)[:, 0]
    for panel, (subset, by_model) in zip(panels, evaluations.items(), strict=True):
        miss_rate_axes, precision_axes = panel.subplots(1, 2)
        curves = {_escape_missing_glyphs(model): by_model[model] for model in by_model}
        plot_miss_rate(curves, ax=miss_rate_axes)
        plot_precision_recall(curves, ax=precision_axes)
        title = _escape_missing_glyphs(format_heading(by_model, protocol, subset))
        panel.suptitle(title, parse_math=False)
    file_format = output_file.path.suffix[1:].lower()
    metadata: dict[str, Any] = {"metadata": {"Creator": WATERMARK}}
    if file_format in ("jpg", "jpeg"):
        metadata = {"pil_kwargs": {"comment": WATERMARK}}
    with output_file.open_atomic() as file:
        figure.savefig(file, format=file_format, **metadata)


def _escape_missing_glyphs(text: str) -> str:
    """Escape the characters that matplotlib's font would draw as identical placeholders."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    return "".join(char if font.get_char_index(ord(char)) else ascii(char)[1:-1] for char in text)
