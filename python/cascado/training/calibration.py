"""Fits what follows the trees to the validation images: grouping, boxes, scores and threshold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from typing import Any

import numpy as np

from cascado import _core, boxes
from cascado._types import Floats, Indices
from cascado.datasets import Photo
from cascado.metrics import Evaluation, match_boxes
from cascado.metrics.detection import DetectionResults
from cascado.model import Calibration, Model
from cascado.training.context import TrainingContext
from cascado.training.data.missing_labels import (
    MissingLabel,
    add_ignore_regions,
    find_missing_labels,
)
from cascado.training.state import Step, TrainingState
from cascado.training.steps import TrainingStep

type MultiClassResults = Sequence[tuple[Photo, Floats, Floats, Indices]]
"""Each image with the boxes, raw scores and class ids of its detections."""

# Tried in turn. A change is kept if it raises the average precision by `_MIN_AP_GAIN`.
_GROUPING_CHANGES = ("margin_power", 1), ("margin_power", 4), ("min_iou", 0.2), ("min_iou", 0.45)
_MIN_AP_GAIN = 0.002
_MIN_MATCHES_FOR_EDGE_OFFSETS = 20
DEFAULT_MAX_FPPI = 0.1
_MIN_GRAY_RECALL_RATIO = 0.8
_DUPLICATE_IOU = 0.6
_GAP_FRACTION = 0.25


def build_calibration_steps(context: TrainingContext) -> Iterator[Step]:
    """Yield the steps that fit the grouping and the box edges, and scan the validation images."""
    yield TrainingStep(
        "calibration/trial", lambda state: _scan_trial_images(context, state, state.model)
    )
    if context.config.schedule.grouping is None:
        for index, (field, value) in enumerate(_GROUPING_CHANGES):
            name = f"calibration/grouping/{index}"
            yield TrainingStep(name, partial(_try_grouping, context, {field: value}))
    # A refiner is trained on the unshifted boxes, and adjusts them itself.
    if not context.config.refiners:
        yield TrainingStep("calibration/edges", partial(_fit_edge_offsets, context))
    yield TrainingStep("calibration/scan", partial(_scan_remaining_images, context))


def get_validation_results(context: TrainingContext, state: TrainingState) -> DetectionResults:
    """Return the validation images that `state` has scanned, with their boxes and raw scores."""
    pairs = zip(context.validation_photos, state.validation_detections, strict=False)
    return [(photo, xyxy, raw_scores) for photo, (xyxy, raw_scores, _) in pairs]


def get_class_results(context: TrainingContext, state: TrainingState) -> list[DetectionResults]:
    """Return the validation results of `state` for each class alone."""
    pairs = zip(context.validation_photos, state.validation_detections, strict=True)
    return split_by_class([(photo, *row) for photo, row in pairs], len(context.config.labels))


def split_by_class(results: MultiClassResults, class_count: int) -> list[DetectionResults]:
    """Return `results` for each of the first `class_count` classes alone."""
    return [
        [
            (photo.select_class(class_id), xyxy[ids == class_id], raw_scores[ids == class_id])
            for photo, xyxy, raw_scores, ids in results
        ]
        for class_id in range(class_count)
    ]


def count_objects(results: DetectionResults) -> int:
    """Return the number of labelled objects in the images of `results`."""
    return sum(len(photo.objects_xyxy) for photo, _, _ in results)


def compute_mean_ap(context: TrainingContext, state: TrainingState) -> float:
    """Return the mean validation AP of `state` over the classes that have an object there.

    If the training images are partly labelled, the likely missing labels are ignore regions.
    """
    is_partly_labelled = context.compute_missing_label_rate(state) > 0
    missing = find_validation_missing_labels(context, state) if is_partly_labelled else []
    classes = (add_ignore_regions(each, missing) for each in get_class_results(context, state))
    evaluations = map(Evaluation.from_detections, filter(count_objects, classes))
    return float(np.mean([evaluation.average_precision for evaluation in evaluations]))


def find_validation_missing_labels(
    context: TrainingContext, state: TrainingState
) -> list[MissingLabel]:
    """Return the detections of `state`, of any class, that may be unlabelled validation objects."""
    rate = context.compute_missing_label_rate(state)
    # Without evidence from the training images, the rule holds only for the scores of trees.
    if context.split.is_cropped or (state.model.heads and not rate):
        return []
    results = merge_classes(get_validation_results(context, state))
    return find_missing_labels(results, rate or None)


def merge_classes(results: DetectionResults) -> DetectionResults:
    """Return `results`, best first, with one detection per object instead of one per class."""
    merged = []
    for photo, xyxy, raw_scores in results:
        order = np.argsort(-raw_scores, kind="stable")
        is_duplicate = np.triu(boxes.compute_iou(xyxy[order], xyxy[order]) > _DUPLICATE_IOU, 1)
        order = order[~is_duplicate.any(axis=0)]
        merged.append((photo, xyxy[order], raw_scores[order]))
    return merged


def scan_validation_images(
    context: TrainingContext, state: TrainingState, model: Model, photo_count: int | None = None
) -> TrainingState:
    """Return `state` with `model` and its detections on the first `photo_count` images, or all."""
    photos = context.validation_photos[:photo_count]
    results = context.cache.detect_objects(model, photos, "calibrating")
    return replace(state, model=model, validation_detections=tuple(row[1:] for row in results))


def _scan_trial_images(
    context: TrainingContext, state: TrainingState, model: Model
) -> TrainingState:
    """Return `state` with `model` and its detections on the trial images."""
    return scan_validation_images(context, state, model, context.trial_photo_count)


def _scan_remaining_images(context: TrainingContext, state: TrainingState) -> TrainingState:
    """Return `state` with the detections on the validation images after the trial images."""
    photos = context.validation_photos[context.trial_photo_count :]
    results = context.cache.detect_objects(state.model, photos, "calibrating")
    detections = (*state.validation_detections, *(row[1:] for row in results))
    return replace(state, validation_detections=detections)


def check_gray_recall(context: TrainingContext, state: TrainingState) -> TrainingState:
    """Return `state` with `requires_color` set, unless gray images keep most of the recall."""
    missing, count = find_validation_missing_labels(context, state), context.trial_photo_count
    results = add_ignore_regions(get_validation_results(context, state), missing)
    calibration = fit_calibration(results)
    threshold = choose_threshold(apply_calibration(results, calibration), None)
    photos = context.validation_photos[:count]
    gray_results = context.cache.detect_objects(state.model, photos, "calibrating", is_gray=True)
    color, gray = (
        Evaluation.from_detections(apply_calibration(each, calibration)).summary(threshold)
        for each in (results[:count], [row[:3] for row in gray_results])
    )
    requires_color = gray["recall"] < _MIN_GRAY_RECALL_RATIO * color["recall"]
    return replace(state, model=replace(state.model, requires_color=requires_color))


def _try_grouping(
    context: TrainingContext, change: Mapping[str, Any], state: TrainingState
) -> TrainingState:
    """Return `state` with `change` applied to its grouping, if that is more accurate."""

    def compute_ap(each: TrainingState) -> float:
        return Evaluation.from_detections(get_validation_results(context, each)).average_precision

    if (min_ap := compute_ap(state) + _MIN_AP_GAIN) >= 1:
        return state
    model = replace(state.model, grouping=replace(state.model.grouping, **change))
    trial = _scan_trial_images(context, state, model)
    return trial if compute_ap(trial) > min_ap else state


def _fit_edge_offsets(context: TrainingContext, state: TrainingState) -> TrainingState:
    """Return `state` with each box edge shifted by its median error, in window pixels."""
    object_size, parts = boxes.compute_box_sizes(np.array(state.model.views[0].object_xyxy)), []
    for photo, xyxy, _ in get_validation_results(context, state):
        matches = match_boxes(xyxy, photo)
        actual, expected = xyxy[matches >= 0], photo.objects_xyxy[matches[matches >= 0]]
        scales = object_size / boxes.compute_box_sizes(actual)
        parts.append((expected - actual) * np.tile(scales, 2))
    if len(errors := np.concatenate(parts)) < _MIN_MATCHES_FOR_EDGE_OFFSETS:
        return state
    limit = object_size.min() / 5
    offsets = tuple(np.median(errors, axis=0).clip(-limit, limit).round(2).tolist())
    views = tuple(replace(view, refinement_xyxy=offsets) for view in state.model.views)
    return _scan_trial_images(context, state, replace(state.model, views=views))


def fit_calibration(results: DetectionResults) -> Calibration:
    """Return the Platt scaling of the logarithm of the raw scores in `results`.

    A weak prior keeps the curve sensible without false positives, or without any detection: the
    slope is near 2, and a score of 0.5 lies well below the median true positive.

    If all false positives score below 0.5, the data does not say where the curve rises. Occluded
    objects score far lower than those of a clean validation set, so 0.5 is then moved most of the
    way to the best false positive, or to a raw score of 1 if that is higher.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    evaluation = Evaluation.from_detections(results)
    logs, is_true = np.log(evaluation.scores), evaluation.is_hit
    true_count, false_count = is_true.sum(), (~is_true).sum()
    center = float(np.median(logs[is_true] if true_count else logs)) if len(logs) else 0.0
    targets = np.where(is_true, (true_count + 1) / (true_count + 2), 1 / (false_count + 2))
    prior_mean, prior_precision = np.array([2.0, 4.0]), np.array([1.0, 0.1])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters[0] * (logs - center) + parameters[1]
        errors = expit(logits) - targets
        loss = (np.logaddexp(0, logits) - targets * logits).sum()
        gradient = np.array([(errors * (logs - center)).sum(), errors.sum()])
        prior_gradient = prior_precision * (parameters - prior_mean)
        prior_loss = (prior_gradient * (parameters - prior_mean)).sum() / 2
        return float(loss + prior_loss), gradient + prior_gradient

    bounds = [(0.25, 20), (None, None)]
    slope, bias = minimize(compute_loss_and_gradient, prior_mean, jac=True, bounds=bounds).x
    false_log = logs[~is_true].max(initial=0)
    if (gap := center - bias / slope - false_log) > 0 and bias > 0:
        slope = bias / (center - false_log - _GAP_FRACTION * gap)
    return Calibration(float(round(slope, 4)), float(round(bias - slope * center, 4)))


def apply_calibration(results: DetectionResults, calibration: Calibration) -> DetectionResults:
    """Return `results` with each raw score replaced by its calibrated score."""
    parameters = calibration.slope, calibration.intercept
    return [
        (photo, xyxy, np.array(_core.calibrate_scores(raw_scores.tolist(), *parameters)))
        for photo, xyxy, raw_scores in results
    ]


def choose_threshold(results: DetectionResults, max_fppi: float | None) -> float:
    """Return the lowest threshold at which new images are expected to stay within `max_fppi`.

    The default allows about 0.1 false positives per image or per object, whichever is more. With
    that budget or a lower one, the threshold is at least 0.5.
    """
    evaluation = Evaluation.from_detections(results)
    default_count = DEFAULT_MAX_FPPI * max(evaluation.images, evaluation.objects)
    max_count = default_count if max_fppi is None else max_fppi * evaluation.images
    if max_fppi is None:
        # One standard deviation more, or a single unlabelled object would decide a small set.
        index = int(max_count + math.sqrt(max_count))
    else:
        # Passing k false positives here means passing k + 1 in as many new images, on average.
        index = max(int(max_count + 1e-9) - 1, 0)
    false_scores = evaluation.scores[~evaluation.is_hit].astype(np.float32)
    threshold = np.nextafter(false_scores[index], 1) if index < len(false_scores) else 0
    return max(float(threshold), 0.5 if max_count <= default_count + 1e-9 else 0.0)
