"""A trained model's accuracy and speed, and the likely cause if either is poor."""

import time
from collections.abc import Iterable
from copy import replace
from typing import NamedTuple

from cascado._types import Pixels
from cascado.inspection import summarize_nodes
from cascado.metrics.tables import format_table, tabulate_classes, tabulate_confusions
from cascado.model import Model

MIN_USEFUL_RECALL = 0.5
_MAX_FAST_MILLISECONDS = 50
_MIN_OBJECT_COUNT = 100
_MIN_OBJECT_AREA = 8 * 8
# A cascade whose last node receives more of the background windows has not separated the classes.
_MAX_INPUT_RATE = 1e-3
_MAX_MISSING_LABEL_FRACTION = 0.25
_MAX_TIMED_PIXEL_COUNT = 5_000_000


class TrainingSummary(NamedTuple):
    """What to expect of a model on new images."""

    expected_fppi: float
    milliseconds: float
    """The median detection time of an image, on one thread."""
    image_size: tuple[int, int]
    """The width and height of that image."""
    warnings: list[str]


def summarize_training(
    model: Model, images: Iterable[Pixels], max_fppi: float | None
) -> TrainingSummary:
    """Return the summary of `model`, from its record and from timing it on `images`."""
    figures = model.training["validation"]
    milliseconds, image_size = _time_detection(model, images)
    warnings = []
    if figures["recall"] < MIN_USEFUL_RECALL:
        warnings.append(
            f"the model is weak: it finds only {figures['recall']:.0%} of the validation objects; "
            f"{_explain_low_recall(model)}"
        )
    if milliseconds > _MAX_FAST_MILLISECONDS:
        warnings.append(f"the model is slow: {_explain_slow_detection(model, image_size)}")
    # A threshold just above the k-th false positive passes k + 1 in as many new images, on average.
    expected_fppi = figures["fppi"] + 1 / figures["images"]
    if max_fppi is not None and max_fppi * figures["images"] < 1:
        warnings.append(
            f"{figures['images']} validation images are too few to verify max_fppi={max_fppi:g}; "
            "the threshold is above all their false positives"
        )
    return TrainingSummary(expected_fppi, milliseconds, image_size, warnings)


def format_summary(model: Model, summary: TrainingSummary) -> list[str]:
    """Return the lines that describe `model`, without the warnings of `summary`."""
    record, figures = model.training, model.training["validation"]
    lines = [record["choice"]] if record.get("choice") else []
    if record.get("stopped"):
        lines.append(f"Stopped: {record['stopped']}.")
    if len(figures.get("classes", ())) > 1:
        lines += [*format_table(tabulate_classes(figures)), ""]
        if "confusion_matrix" in figures:
            lines += [*format_table(tabulate_confusions(figures)), ""]
    forecast = "Expect at most about {:.2f} on new images."
    if record.get("refitted"):
        forecast = "The model then learned from them; expect roughly {:.2f} on new images."
    lines += [
        f"Validation: {figures['recall']:.1%} of {figures['objects']} objects found, with "
        f"{figures['fppi']:.2f} false positives per image, in the {figures['images']} images that "
        f"set the threshold. {forecast.format(summary.expected_fppi)}",
        "Speed: {:.1f} ms per {}x{} image, on one thread.".format(
            summary.milliseconds, *summary.image_size
        ),
    ]
    if record.get("suspects"):
        lines.append(f"{record['suspects']} detections may be objects without a label.")
    return lines


def _time_detection(model: Model, images: Iterable[Pixels]) -> tuple[float, tuple[int, int]]:
    """Return the median milliseconds of `model` on the first `images`, and that image's size."""
    # A color data set may include a few gray images.
    detector, timings, pixel_count = replace(model, requires_color=False).to_detector(), [], 0
    for image in images:
        start_time = time.perf_counter()
        detector.detect(image, threads=1)
        timings.append(
            (1000 * (time.perf_counter() - start_time), (image.shape[1], image.shape[0]))
        )
        if (pixel_count := pixel_count + image[..., 0].size) >= _MAX_TIMED_PIXEL_COUNT:
            break
    return sorted(timings)[(len(timings) - 1) // 2]


def _explain_low_recall(model: Model) -> str:
    """Return the likely cause of the low validation recall of `model`, and its remedy."""
    record = model.training
    if model.views:
        left, top, right, bottom = model.views[0].object_xyxy
        if (right - left) * (bottom - top) <= _MIN_OBJECT_AREA:
            return "the objects have too few pixels; use images of a higher resolution"
        if _get_last_input_rate(model) > _MAX_INPUT_RATE:
            return (
                "the objects vary too much, or resemble the background too closely, for a cascade"
            )
    if record["objects"] < _MIN_OBJECT_COUNT:
        return f"{record['objects']} labelled objects are too few; add images"
    if record.get("suspects", 0) > _MAX_MISSING_LABEL_FRACTION * record["objects"]:
        return "many unlabelled regions look like the object; check them in the report"
    return "the validation objects differ from the training objects; add more varied images"


def _explain_slow_detection(model: Model, image_size: tuple[int, int]) -> str:
    """Return why `model` is slow on images of `image_size`, and the remedy."""
    if not model.views:
        return "its network reads many pixels (prefer='speed' trains a cascade instead)"
    _, top, _, bottom = model.views[0].object_xyxy
    min_size = model.min_size or bottom - top
    upscaling = (bottom - top) / min_size
    cause = (
        f"to find objects from {min_size:g} pixels it scans "
        f"{image_size[0] * image_size[1] * upscaling**2 / 1e6:.1f} megapixels per image "
        "(a larger min_size is faster)"
    )
    if (rate := _get_last_input_rate(model)) > _MAX_INPUT_RATE:
        return (
            f"{cause}, and the cascade is weak: {rate:.1%} of the background reaches its last node"
        )
    return cause


def _get_last_input_rate(model: Model) -> float:
    """Return the fraction of the background windows that reach the first view's last node."""
    return summarize_nodes(model, 0)[-1].input_rate or 0
