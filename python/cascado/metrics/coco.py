"""COCO's AP50-95: average precision at 101 recall levels, averaged over ten IoU thresholds."""

from collections.abc import Iterable

import numpy as np

from cascado import boxes
from cascado._types import Bools, Floats

_MIN_IOUS = np.linspace(0.5, 0.95, 10)
_RECALL_LEVELS = np.linspace(0, 1, 101)
_MAX_DETECTIONS_PER_IMAGE = 100


def compute_ap50_95(images: Iterable[tuple[Floats, Floats, Floats, Floats]]) -> float:
    """Return the AP50-95 of one class, which must have an object.

    Each of `images` is the detections' boxes and scores by descending score, the objects' boxes,
    and the ignore regions, which are treated as COCO's crowds.
    """
    parts, object_count = [], 0
    for xyxy, scores, objects_xyxy, ignored_xyxy in images:
        top = slice(_MAX_DETECTIONS_PER_IMAGE)
        parts.append((scores[top], *_match_at_each_iou(xyxy[top], objects_xyxy, ignored_xyxy)))
        object_count += len(objects_xyxy)
    scores, is_true, is_ignored = map(np.concatenate, zip(*parts, strict=True))
    order, samples = np.argsort(-scores, kind="stable"), []
    for column, is_skipped in zip(is_true[order].T, is_ignored[order].T, strict=True):
        true_counts = np.cumsum(column[~is_skipped])
        precision = true_counts / np.arange(1, len(true_counts) + 1)
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        samples.append(envelope[np.searchsorted(true_counts / object_count, _RECALL_LEVELS)])
    return float(np.mean(samples))


def _match_at_each_iou(
    xyxy: Floats, objects_xyxy: Floats, ignored_xyxy: Floats
) -> tuple[Bools, Bools]:
    """Return (detection, IoU threshold) masks of the true positives and the ignored detections."""
    overlaps = boxes.compute_iou(xyxy, objects_xyxy[::-1])  # Of equal overlaps, the later wins.
    is_true = np.zeros((len(xyxy), len(_MIN_IOUS)), bool)
    is_unmatched = np.ones((len(_MIN_IOUS), len(objects_xyxy)), bool)
    for row in np.flatnonzero((overlaps >= _MIN_IOUS[0]).any(axis=1)):
        candidates = overlaps[row] * is_unmatched
        is_true[row] = candidates.max(axis=1) >= _MIN_IOUS
        is_unmatched[is_true[row], candidates.argmax(axis=1)[is_true[row]]] = False
    fractions_inside = boxes.compute_ioa(xyxy, ignored_xyxy).max(axis=1, initial=0)
    return is_true, ~is_true & (fractions_inside[:, np.newaxis] >= _MIN_IOUS)
