"""Plots of classifiers and detectors. Each draws on `ax`, or else on pyplot's current axes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cascado.metrics import Evaluation, partial_auc, roc_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


def plot_roc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    fpr_range: tuple[float, float] | None = None,
    *,
    min_tpr: float | None = None,
    label: str | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the ROC curve. A given FPR or TPR range is shaded, with its pAUC in the legend."""
    ax = ax or _get_current_axes()
    options = {"sample_weight": sample_weight, "pos_label": pos_label}
    if fpr_range is not None or min_tpr is not None:
        area = partial_auc(y_true, y_score, fpr_range, min_tpr=min_tpr, **options)
        label = f"{label}, pAUC {area:.3f}" if label else f"pAUC {area:.3f}"
        draw_span = ax.axhspan if fpr_range is None else ax.axvspan
        low, high = (min_tpr or 0, 1) if fpr_range is None else fpr_range
        draw_span(low, high, color="0.92", zorder=0)
    roc = roc_curve(y_true, y_score, **options)
    ax.plot(roc.fpr, roc.tpr, label=label)
    ax.set(xlabel="False-positive rate", ylabel="True-positive rate")
    if label:
        ax.legend(loc="lower right")
    return ax


def plot_decision_boundary(
    classifier: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Plot the rows of the two-column table `X`, and the region that is predicted positive."""
    ax = ax or _get_current_axes()
    points = np.asarray(X, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"X has shape {points.shape}; expected two columns")
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = 0.05 * (high - low)
    grid_x, grid_y = np.meshgrid(*np.linspace(low - margin, high + margin, 300).T)
    grid: Any = np.c_[grid_x.ravel(), grid_y.ravel()]
    if (names := getattr(X, "columns", None)) is not None:
        grid = type(X)(dict(zip(names, grid.T, strict=True)))  # type: ignore[call-arg, call-overload]
        ax.set(xlabel=names[0], ylabel=names[1])
    pos_label = getattr(classifier, "pos_label_", classifier.classes_[1])
    is_positive = (classifier.predict(grid) == pos_label).reshape(grid_x.shape)
    ax.contourf(grid_x, grid_y, is_positive, levels=[0.5, 1], colors="C1", alpha=0.2)
    for color, label in zip(("C0", "C1"), classifier.classes_, strict=True):
        x_values, y_values = points[np.asarray(y) == label].T
        ax.scatter(x_values, y_values, s=6, color=color, label=str(label))
    return ax


def plot_miss_rate(evaluations: Mapping[str, Evaluation], *, ax: Axes | None = None) -> Axes:
    """Plot miss rate against false positives per image, log-log, for each of `evaluations`.

    The legend gives the log-average miss rate, whose FPPI range is shaded.
    """
    ax = ax or _get_current_axes()
    min_fppi, max_fppi = 1e-3, 10
    curves = {name: evaluation.miss_rate_curve() for name, evaluation in evaluations.items()}
    visible_rates = [rate[(rate > 0) & (fppi <= max_fppi)] for fppi, rate in curves.values()]
    min_rate = np.concatenate([[0.05], *visible_rates]).min()
    # A log axis has no zero, so a miss rate of 0 is drawn below all other values.
    floor = min_rate / 2
    ticks = [step / 10**power for power in range(7) for step in (1, 0.5, 0.2)]
    labels = {tick: f"{tick:g}" for tick in ticks if tick >= floor}
    if any(rate[fppi <= max_fppi].min() == 0 for fppi, rate in curves.values()):
        labels = {tick: text for tick, text in labels.items() if tick >= min_rate} | {floor: "0"}
    lines = {}
    for name, (fppi, rate) in curves.items():
        # Extend a curve that ends early horizontally, as the metrics do.
        x_values, y_values = np.r_[fppi, max(max_fppi, fppi[-1])], np.r_[rate, rate[-1]]
        (line,) = ax.plot(x_values, y_values.clip(min=floor))
        lines[f"{evaluations[name].log_average_miss_rate:.1%}  {name}"] = line
    ax.axvspan(0.01, 1, color="0.95", zorder=0)
    ax.set(xscale="log", yscale="log", xlim=(min_fppi, max_fppi), ylim=(0.9 * floor, 1.05))
    ax.set(xlabel="False positives per image", ylabel="Miss rate")
    ax.set_yticks(list(labels), list(labels.values()))
    ax.tick_params(which="minor", labelleft=False)
    _add_grid_and_legend(ax, lines, "Log-average miss rate")
    return ax


def plot_precision_recall(evaluations: Mapping[str, Evaluation], *, ax: Axes | None = None) -> Axes:
    """Plot precision against recall for each of `evaluations`, with its AP in the legend."""
    ax = ax or _get_current_axes()
    lines = {}
    for name, evaluation in evaluations.items():
        recall, precision, _ = evaluation.curve()
        start = np.zeros_like(recall[:1])
        (line,) = ax.step(np.r_[start, recall], np.r_[precision[:1], precision], where="pre")
        lines[f"{evaluation.average_precision:.3f}  {name}"] = line
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    _add_grid_and_legend(ax, lines, "Average precision")
    return ax


def _add_grid_and_legend(ax: Axes, lines: dict[str, Line2D], legend_title: str) -> None:
    """Draw the grid, and a legend with the keys of `lines` as its labels."""
    ax.grid(color="0.85")
    legend = ax.legend(lines.values(), lines, loc="best", title=legend_title)
    # The labels contain file names, so dollar signs must not be parsed as math.
    for text in legend.get_texts():
        text.set_parse_math(False)


def _get_current_axes() -> Axes:
    """Return pyplot's current axes, or raise `ImportError` if matplotlib is missing."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("plots need matplotlib: pip install matplotlib") from None
    return pyplot.gca()
