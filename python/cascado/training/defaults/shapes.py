"""Clusters the aspect ratios of the boxes into the shapes of one to three windows."""

import math
from collections.abc import Sequence
from copy import replace
from itertools import pairwise

import numpy as np

from cascado import boxes
from cascado._types import Floats, Indices
from cascado.datasets import Photo
from cascado.training.config import Window
from cascado.training.data import DatasetSplit

_MAX_SHAPE_COUNT = 3
# A refiner corrects a box's aspect ratio by this factor. Within it, more windows gain no accuracy.
_MAX_ONE_WINDOW_SPREAD = 2.0
# Boxes of equal area whose aspect ratios differ by this factor have an IoU of 0.65.
_MAX_RIGID_SPREAD = 1.6
_MIN_MATCHED_FRACTION = 0.95
_MIN_TRAIN_COUNT, _MIN_VALIDATION_COUNT = 10, 2
_ITERATION_COUNT = 20


def compute_object_sizes(photos: Sequence[Photo]) -> Floats:
    """Return the width and height of every object of `photos`, as (n, 2)."""
    return np.concatenate([boxes.compute_box_sizes(photo.objects_xyxy) for photo in photos])


def has_one_shape(photos: Sequence[Photo]) -> bool:
    """Return whether nearly all boxes of `photos` are close to their median aspect ratio."""
    log_aspects = _compute_log_aspects(photos)
    return _is_within(log_aspects - np.median(log_aspects), _MAX_RIGID_SPREAD)


def has_rigid_classes(photos: Sequence[Photo], shapes: Sequence[Window]) -> bool:
    """Return whether each class of `photos` has one shape, and `shapes` match nearly all boxes."""
    log_aspects = _compute_log_aspects(photos)
    class_ids = np.concatenate([photo.class_ids for photo in photos])
    groups = [log_aspects[class_ids == class_id] for class_id in np.unique(class_ids)]
    deviations = np.concatenate([group - np.median(group) for group in groups])
    centers = np.log([shape.object_width / shape.object_height for shape in shapes])
    return _is_within(deviations, _MAX_RIGID_SPREAD) and _is_covered(log_aspects, centers)


def choose_aspect_ratios(photos: Sequence[Photo], split: DatasetSplit) -> list[float]:
    """Return the fewest aspect ratios that match nearly all boxes of `photos`, in ascending order.

    If none do, it returns as many as have enough boxes in both parts of `split`.
    """
    log_aspects = _compute_log_aspects(photos)
    parts = [_compute_log_aspects(each) for each in (split.train_objects, split.validation_objects)]
    centers = np.median(log_aspects, keepdims=True)
    if _is_within(log_aspects - centers, _MAX_ONE_WINDOW_SPREAD):
        return [math.exp(centers[0])]
    for count in range(2, _MAX_SHAPE_COUNT + 1):
        if _is_covered(log_aspects, centers):
            break
        trial = _fit_centers(log_aspects, count)
        train_count, validation_count = (
            np.bincount(_assign_clusters(part, trial), minlength=count).min() for part in parts
        )
        if train_count >= _MIN_TRAIN_COUNT and validation_count >= _MIN_VALIDATION_COUNT:
            centers = trial
    return [math.exp(center) for center in centers]


def create_shape_windows(
    window: Window, aspects: Sequence[float], max_width: int
) -> tuple[Window, ...]:
    """Return a copy of `window` for each of `aspects`, which takes the boxes that are nearest.

    All have one height, because a model scans all views from the same minimum object height.
    """
    widths = [min(round(aspect * window.object_height), max_width) for aspect in aspects]
    limits = [0, *(math.sqrt(low * high) for low, high in pairwise(aspects)), math.inf]
    return tuple(
        replace(window, object_width=width, aspect_range=aspect_range)
        for width, aspect_range in zip(widths, pairwise(limits), strict=True)
    )


def _compute_log_aspects(photos: Sequence[Photo]) -> Floats:
    """Return the logarithm of the width over the height of every object of `photos`."""
    widths, heights = compute_object_sizes(photos).T
    log_aspects: Floats = np.log(widths / heights)
    return log_aspects


def _is_within(deviations: Floats, max_factor: float) -> bool:
    """Return whether nearly all logarithmic `deviations` are below `max_factor`."""
    return bool(np.quantile(np.abs(deviations), _MIN_MATCHED_FRACTION) < math.log(max_factor))


def _is_covered(log_aspects: Floats, centers: Floats) -> bool:
    """Return whether windows with the log aspect ratios `centers` match nearly all boxes."""
    deviations = log_aspects - centers[_assign_clusters(log_aspects, centers)]
    return _is_within(deviations, _MAX_RIGID_SPREAD)


def _fit_centers(values: Floats, count: int) -> Floats:
    """Return `count` ascending centers of `values` by k-means, from an even spacing."""
    low, high = np.quantile(values, [0.025, 0.975])
    centers: Floats = np.linspace(low, high, 2 * count + 1)[1::2]
    for _ in range(_ITERATION_COUNT):
        clusters = _assign_clusters(values, centers)
        sums, sizes = (np.bincount(clusters, weights, count) for weights in (values, None))
        centers = np.divide(sums, sizes, out=centers, where=sizes > 0)
    return centers


def _assign_clusters(values: Floats, centers: Floats) -> Indices:
    """Return the index of the nearest of the ascending `centers` for each of `values`."""
    return np.digitize(values, (centers[:-1] + centers[1:]) / 2)
