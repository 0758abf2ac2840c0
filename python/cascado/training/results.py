"""Turns the final state of training into a calibrated model with its training record."""

from collections.abc import Sequence
from copy import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from cascado import _core
from cascado._types import Floats, Indices
from cascado.datasets import Dataset, Photo
from cascado.metrics import summarize_classes
from cascado.metrics.detection import DetectionResults
from cascado.model import Calibration, Model, ObjectClass
from cascado.training import calibration
from cascado.training.context import TrainingContext
from cascado.training.data.missing_labels import (
    MissingLabel,
    add_ignore_regions,
)
from cascado.training.state import Record, TrainingState

_MIN_CLASS_OBJECT_COUNT = 20
# The confusion matrix of more classes would take up much of the model file.
_MAX_MATRIX_CLASS_COUNT = 100


class TrainingResult(NamedTuple):
    """A trained model, and what its report shows."""

    model: Model
    validation_results: list[tuple[Photo, Floats, Floats, Indices]]
    """Each validation image with its boxes, calibrated scores and class ids, best first."""
    missing_labels: list[tuple[Photo, Floats]]


def finish_model(context: TrainingContext, state: TrainingState, data: Dataset) -> TrainingResult:
    """Return the model of `state` with its scores calibrated, its thresholds and its record."""
    config, class_results = context.config, calibration.get_class_results(context, state)
    missing = calibration.find_validation_missing_labels(context, state)
    classes = calibrate_classes(config.labels, config.max_fppi, class_results, missing)
    results = [
        apply_class_calibrations(photo, *detections, classes)
        for photo, detections in zip(
            context.validation_photos, state.validation_detections, strict=True
        )
    ]
    sources = (context.searched_photos, state.missing_labels), (context.validation_photos, missing)
    missing_labels = [
        (photos[it.image_index], np.array(it.xyxy)) for photos, labels in sources for it in labels
    ]
    thresholds = [object_class.threshold for object_class in classes]
    record: Record = {
        "seed": config.seed,
        "objects": data.object_count,
        "suspects": len(missing_labels),
        "validation": summarize_classes(results, config.labels, thresholds),
    }
    if len(config.labels) > _MAX_MATRIX_CLASS_COUNT:
        del record["validation"]["confusion_matrix"]
    if state.choice:
        record["choice"] = state.choice
    if state.is_refitted:
        record["refitted"] = True
    if state.model.views:
        record |= {"learner": config.learner_name, "schedule": repr(config.schedule)}
        record |= _merge_part_records(context, state)
    model = replace(
        state.model, label=", ".join(config.labels), threshold=min(thresholds), training=record
    )
    if len(classes) > 1:
        return TrainingResult(replace(model, classes=classes), results, missing_labels)
    model = replace(model, calibration=classes[0].calibration)
    photos = [
        row[0]
        for row in add_ignore_regions(class_results[0], missing if config.max_fppi is None else ())
    ]
    max_fppi = calibration.DEFAULT_MAX_FPPI if config.max_fppi is None else config.max_fppi
    return TrainingResult(
        config.target.adapt_model(model, photos, context.cache, max_fppi), results, missing_labels
    )


def calibrate_classes(
    labels: Sequence[str],
    max_fppi: float | None,
    class_results: list[DetectionResults],
    missing: list[MissingLabel],
) -> tuple[ObjectClass, ...]:
    """Return each class with a calibration and a threshold from its raw `class_results`.

    A class with few validation objects gets those of all classes together.
    """
    counted = [add_ignore_regions(results, missing) for results in class_results]
    pooled = [row for results in counted for row in results]
    sources = [
        it if calibration.count_objects(it) >= _MIN_CLASS_OBJECT_COUNT else pooled for it in counted
    ]

    def fit_class(results: DetectionResults) -> tuple[Calibration, float]:
        curve = calibration.fit_calibration(results)
        scored = calibration.apply_calibration(results, curve)
        return curve, calibration.choose_threshold(scored, None)

    fit_pooled = cache(partial(fit_class, pooled))
    fits = [fit_pooled() if results is pooled else fit_class(results) for results in sources]
    curves, thresholds = map(list, zip(*fits, strict=True))
    if max_fppi is not None:
        # A given budget is for all classes together, and for the labels as they are.
        scored = map(calibration.apply_calibration, class_results, curves, strict=True)
        rows = [row for results in scored for row in results]
        thresholds = [calibration.choose_threshold(rows, max_fppi / len(curves))] * len(curves)
    return tuple(map(ObjectClass, labels, curves, thresholds, strict=True))


def apply_class_calibrations(
    photo: Photo,
    xyxy: Floats,
    raw_scores: Floats,
    class_ids: Indices,
    classes: Sequence[ObjectClass],
) -> tuple[Photo, Floats, Floats, Indices]:
    """Return `photo` with its detections, by descending calibrated score."""
    scores = np.zeros(len(raw_scores))
    for class_id in np.unique(class_ids).tolist():
        curve, is_member = classes[class_id].calibration, class_ids == class_id
        scores[is_member] = _core.calibrate_scores(
            raw_scores[is_member].tolist(), curve.slope, curve.intercept
        )
    order = np.argsort(-scores, kind="stable")
    return photo, xyxy[order], scores[order], class_ids[order]


def _merge_part_records(context: TrainingContext, state: TrainingState) -> Record:
    """Return the records of the views and refiners, with their stop reasons joined into one."""
    views, refiners = list(map(dict, state.view_records)), list(map(dict, state.refiner_records))
    reasons = [record.pop("stopped") for record in views]
    for record, config in zip(refiners, context.config.refiners, strict=True):
        # The stop reason of a refiner that was added by default is omitted.
        if (reason := record.pop("stopped")) and config.is_requested:
            reasons.append(reason)
    return {"views": views, "reviews": refiners, "stopped": "; ".join(dict.fromkeys(reasons))}
