"""Calibrates the cascade that OpenCV runs.

OpenCV has no score threshold: it reports every cluster of over `minNeighbors` windows. So the
exported cascade gets its own threshold for the last stage. cascado's detector does not read it.
"""

from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Floats, Indices
from cascado.datasets import Photo
from cascado.images import as_gray
from cascado.metrics import match_boxes
from cascado.metrics.detection import FALSE_ALARM
from cascado.model import Model
from cascado.training.image_cache import ImageCache

# The defaults of `detectMultiScale`.
_SCALE_FACTOR = 1.1
_MIN_NEIGHBORS = 3
_GROUPING_EPS = 0.2
# No further image is scanned once either total is reached. A window that passes evaluates every
# tree, so hits are what makes a weak cascade slow.
_MAX_PIXEL_COUNT = 200_000_000
_MAX_HIT_COUNT = 1_000_000
# The candidate thresholds: each passes this many times the hits of the one before, up to a limit.
_HIT_COUNT_RATIO = 1.1
_MAX_HITS_PER_OBJECT = 300


class _Scan(NamedTuple):
    """The windows of one image that pass the cascade, and their sums in the last stage."""

    photo: Photo
    xywh: NDArray[np.int32]
    sums: Floats


def calibrate_for_opencv(
    model: Model, photos: Sequence[Photo], cache: ImageCache, max_fppi: float
) -> Model:
    """Return `model` with `training["opencv"]`: the last stage's threshold and its figures.

    The threshold gives `detectMultiScale(gray, 1.1, 3)` its best recall on the validation `photos`
    within `max_fppi`. `model.training` must not have that entry yet.
    """
    scans = _scan_images(model, photos, cache)
    if not any(len(scan.sums) for scan in scans):
        return model
    object_count = sum(len(scan.photo.objects_xyxy) for scan in scans)
    thresholds = _list_thresholds(scans, _MAX_HITS_PER_OBJECT * max(object_count, len(scans)))
    counts = np.zeros((len(thresholds), 2), int)
    for done, scan in enumerate(scans, 1):
        counts += [_count_matches(scan, threshold) for threshold in thresholds]
        cache.progress.report("calibrating", done, len(scans))
    true_counts, false_counts = counts.T
    index = _select_threshold(true_counts, false_counts, max_fppi * len(scans))
    record = {
        "last_stage_threshold": thresholds[index],
        "recall": int(true_counts[index]) / max(object_count, 1),
        "fppi": int(false_counts[index]) / len(scans),
    }
    return replace(model, training=model.training | {"opencv": record})


def _scan_images(model: Model, photos: Sequence[Photo], cache: ImageCache) -> list[_Scan]:
    """Return the ungrouped hits of `model` on the first `photos`, up to the two limits."""
    classifier = _core.Classifier(model.to_detector().to_json())
    scans, pixel_count, hit_count = [], 0, 0
    for photo, image in cache.iter_images(photos, "calibrating"):
        gray = as_gray(image)[..., np.newaxis]
        xywh, _, sums = classifier.detect(gray, _SCALE_FACTOR, 0, (0, 0), (0, 0), cache.threads)
        scans.append(_Scan(photo, xywh, sums))
        pixel_count, hit_count = pixel_count + gray.size, hit_count + len(sums)
        if pixel_count >= _MAX_PIXEL_COUNT or hit_count >= _MAX_HIT_COUNT:
            break
    return scans


def _list_thresholds(scans: Sequence[_Scan], max_hit_count: int) -> list[float]:
    """Return descending thresholds, from one that passes no hit to one for `max_hit_count`."""
    sums = -np.sort(-np.concatenate([scan.sums for scan in scans]))[:max_hit_count]
    step_count = int(np.log(len(sums)) / np.log(_HIT_COUNT_RATIO)) + 1
    ranks = np.geomspace(1, len(sums), step_count).round().astype(int)
    # The cascade stores thresholds in single precision.
    values = np.unique(sums[ranks - 1].astype(np.float32))[::-1]
    return [float(values[0] + 1), *values.tolist()]


def _select_threshold(true_counts: Indices, false_counts: Indices, max_false_count: float) -> int:
    """Return the index with the most true positives; of several, the lowest threshold.

    Neither count is monotonic, since clusters merge as the threshold falls.
    """
    is_feasible = false_counts <= max_false_count + 1e-9
    # On few images, one false positive with the top sum would leave a cascade that passes nothing.
    if max_false_count and not true_counts[is_feasible].any():
        is_feasible = false_counts <= max_false_count + 1
    max_true_count = true_counts[is_feasible].max()
    is_best = is_feasible & (true_counts == max_true_count)
    return int(np.flatnonzero(is_best)[-1])


def _count_matches(scan: _Scan, threshold: float) -> tuple[int, int]:
    """Return the numbers of true and false positives in one image at `threshold`."""
    hits = scan.xywh[scan.sums >= threshold]
    xywh = _core.group_rectangles(hits, _MIN_NEIGHBORS, _GROUPING_EPS)[0].astype(float)
    top_left, sizes = xywh[:, :2], xywh[:, 2:]
    bottom_right = top_left + sizes
    matches = match_boxes(np.hstack([top_left, bottom_right]), scan.photo)
    return int((matches >= 0).sum()), int((matches == FALSE_ALARM).sum())
