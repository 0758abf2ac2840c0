"""Formats the per-class part of an evaluation's summary as table cells and as aligned text."""

from typing import Any

from cascado.metrics.classes import CLASS_METRICS


def tabulate_classes(summary: dict[str, Any], min_iou: float = 0.5) -> list[list[str]]:
    """Return a header, a row for each class of `summary`, and a row of their means."""

    def format_metrics(metrics: dict[str, Any]) -> list[str]:
        return ["-" if metrics[key] is None else f"{metrics[key]:.3f}" for key in CLASS_METRICS]

    titles = CLASS_METRICS | {"average_precision": f"AP{100 * min_iou:g}"}
    return [
        ["Class", "Objects", "Threshold", *titles.values()],
        *(
            [row["label"], str(row["objects"]), f"{row['threshold']:.3f}", *format_metrics(row)]
            for row in summary["classes"]
        ),
        ["Mean", "", "", *format_metrics(summary["class_means"])],
    ]


def tabulate_confusions(summary: dict[str, Any]) -> list[list[str]]:
    """Return the confusion matrix of `summary`, with the class names along both sides."""
    names = [*(row["label"] for row in summary["classes"]), "(background)"]
    rows = zip(names, summary["confusion_matrix"], strict=True)
    return [["Labelled \\ detected", *names], *([name, *map(str, row)] for name, row in rows)]


def format_table(rows: list[list[str]], text_column_count: int = 1) -> list[str]:
    """Return a line per row, with the first `text_column_count` columns aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if i < text_column_count else '>'}{width}" for i, width in enumerate(widths)]
    return ["  ".join(map(format, row, specs, strict=True)) for row in rows]
