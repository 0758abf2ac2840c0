"""`calibrate`: fits a trained model's scores and thresholds to the images of its deployment."""

import logging
import math
from collections.abc import Callable, Sequence
from copy import replace
from typing import cast

import numpy as np

from cascado._checks import check_positive, check_range, check_type
from cascado.datasets import Dataset
from cascado.detector import Detector
from cascado.metrics.classes import ClassEvaluation
from cascado.metrics.runner import align_classes, detect_classes, list_model_classes
from cascado.model import Model, ObjectClass
from cascado.training.calibration import MultiClassResults, split_by_class
from cascado.training.results import apply_class_calibrations, calibrate_classes

_logger = logging.getLogger("cascado")

# The rule of three: n trials without an error bound its rate only to 3 / n, at 95% confidence.
_MIN_EXPECTED_ERROR_COUNT = 3
_MIN_OBJECT_COUNT = 20


def calibrate(
    detector: Detector,
    data: Dataset,
    *,
    max_fppi: float | None = None,
    min_recall: float | None = None,
    threads: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Detector:
    """Return `detector` with its scores and thresholds fitted again, to the images of `data`.

    The boxes do not change. Classes are matched as in `evaluate`. The result's
    `training["calibration"]` has the recall and the false positives per image on `data`, before
    and after. If `data` is too small for the requested rate, a warning is logged.

    Parameters
    ----------
    data
        Labelled images from where the detector will run, which it was not trained on.
    max_fppi
        The false positives per image, of all classes together, to expect on new images.
    min_recall
        The fraction of all objects to find in new images. Pass this or `max_fppi`; without either,
        the thresholds follow the default rule of `train`.
    progress
        Called with the number of finished images.
    """
    check_type("detector", detector, Detector)
    check_type("data", data, Dataset)
    if max_fppi is not None and min_recall is not None:
        raise ValueError("pass max_fppi or min_recall, not both")
    if max_fppi is not None:
        check_range("max_fppi", max_fppi, 0, 1e6)
    if min_recall is not None:
        check_positive("min_recall", min_recall, 1)
    if data.cropped:
        raise ValueError("data consists of crops; calibration needs whole images")
    if not (data := align_classes(detector, data)).object_count:
        raise ValueError(f"data has no boxes of {list(data.labels)}; calibration needs objects")

    model, model_ids = Model.from_detector(detector), list_model_classes(detector, data.labels)
    classes = list(model.classes or [ObjectClass(model.label, model.calibration, model.threshold)])
    results = cast(
        "MultiClassResults",
        detect_classes([detector], data, None, None, threads, progress, True)[0],
    )
    before = _evaluate_classes(results, [classes[index] for index in model_ids])
    if not before.is_hit.any():
        raise ValueError(f"the model finds none of the {before.objects} objects, at any threshold")
    labels = [classes[index].name for index in model_ids]
    fitted = _fit_classes(results, labels, max_fppi, min_recall)
    for warning in _list_warnings(before, detector.labels, max_fppi, min_recall):
        _logger.warning("%s", warning)

    old, new = before.summary(), _evaluate_classes(results, fitted).summary()
    record = {
        **{key: new[key] for key in ("images", "objects", "recall", "fppi")},
        **{f"previous_{key}": old[key] for key in ("recall", "fppi")},
        "max_fppi": max_fppi,
        "min_recall": min_recall,
    }
    for index, object_class in zip(model_ids, fitted, strict=True):
        classes[index] = object_class
    if model.classes:
        model = replace(model, classes=tuple(classes))
    else:
        model = replace(model, calibration=classes[0].calibration)
    threshold, training = min(it.threshold for it in classes), {"calibration": record}
    return replace(model, threshold=threshold, training=model.training | training).to_detector()


def _fit_classes(
    results: MultiClassResults,
    labels: Sequence[str],
    max_fppi: float | None,
    min_recall: float | None,
) -> Sequence[ObjectClass]:
    """Return each of `labels` with the curve and the threshold that `results` give it."""
    classes = calibrate_classes(labels, max_fppi, split_by_class(results, len(labels)), [])
    if min_recall is None:
        return classes
    evaluation = _evaluate_classes(results, classes)
    true_scores = evaluation.scores[evaluation.is_hit]
    if (max_recall := len(true_scores) / evaluation.objects) < min_recall:
        raise ValueError(
            f"min_recall is {min_recall:g}, but the model finds only {len(true_scores)} of the "
            f"{evaluation.objects} objects ({max_recall:.1%}) at any threshold; train it again "
            "with such images"
        )
    # The k-th best of n scores is exceeded by k / (n + 1) of new objects, on average.
    count = min(math.ceil(min_recall * (evaluation.objects + 1)), len(true_scores))
    return [replace(each, threshold=float(true_scores[count - 1])) for each in classes]


def _evaluate_classes(
    results: MultiClassResults, classes: Sequence[ObjectClass]
) -> ClassEvaluation:
    """Return the evaluation of `results` with the curves and thresholds of `classes`."""
    scored = [apply_class_calibrations(*row, classes) for row in results]
    # The detector compares in single precision.
    thresholds = np.array([each.threshold for each in classes], np.float32).tolist()
    return ClassEvaluation.from_results(scored, [each.name for each in classes], thresholds)


def _list_warnings(
    evaluation: ClassEvaluation,
    model_labels: Sequence[str],
    max_fppi: float | None,
    min_recall: float | None,
) -> list[str]:
    """Return the reasons why the calibration on the data of `evaluation` may not hold."""
    warnings, images, objects = [], evaluation.images, evaluation.objects
    if others := [name for name in model_labels if name not in evaluation.labels]:
        warnings.append(f"the classes {others} are not calibrated, and keep their thresholds")
    if absent := [name for name in evaluation.labels if name not in evaluation.by_class]:
        warnings.append(
            f"the data has no boxes of {absent}, so all their detections count as false"
        )
    if max_fppi is not None:
        shortfall = _describe_shortfall(images, "images", f"{max_fppi=:g}", max_fppi)
    elif min_recall is not None:
        shortfall = _describe_shortfall(objects, "objects", f"{min_recall=:g}", 1 - min_recall)
    else:
        shortfall = None
    if shortfall is None and objects < _MIN_OBJECT_COUNT:
        shortfall = f"{objects} objects are too few for reliable scores; add labelled images"
    return [*warnings, *filter(None, [shortfall])]


def _describe_shortfall(count: int, unit: str, setting: str, error_rate: float) -> str | None:
    """Return a warning if `count` samples of `unit` cannot verify the `error_rate` of `setting`."""
    if not error_rate:
        return f"{count} {unit} are too few to verify {setting}, as any number would be"
    if count >= (min_count := math.ceil(round(_MIN_EXPECTED_ERROR_COUNT / error_rate, 6))):
        return None
    return (
        f"{count} {unit} are too few to verify {setting}, so new images may do worse; "
        f"use at least {min_count}"
    )
