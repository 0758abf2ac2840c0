"""Finds objects that have no label, so that they are not learned as background."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cascado import boxes
from cascado._types import Bools, Floats
from cascado.datasets import Photo
from cascado.metrics import match_boxes
from cascado.metrics.detection import FALSE_ALARM, DetectionResults
from cascado.model import Box

# From this many unlabelled objects per labelled one, a data set counts as partly labelled.
_MIN_LIKELY_RATE = 0.25
# Too many missing labels cost a few hard negatives. With too few, objects become negatives.
_MISSING_LABELS_PER_STRONG_DETECTION = 4
# A missing label overlaps the labelled boxes of any class by at most this fraction.
_MAX_OVERLAP = 0.3
_DEVIATION_COUNT = 2


class MissingLabel(NamedTuple):
    """An unmatched detection that scores like a labelled object."""

    image_index: int
    """Its image's index in the results that were searched."""
    xyxy: Box
    raw_score: float
    is_likely: bool = False
    """Whether it is among the expected number in partly labelled data. Others are precautions."""
    view_index: int = 0
    """The view whose cascade found it."""


def find_missing_labels(
    results: DetectionResults, expected_rate: float | None = None, margin: float = 1
) -> list[MissingLabel]:
    """Return the possible missing labels in `results`, highest score first.

    If the data is known to have `expected_rate` unlabelled objects per labelled one, it returns
    somewhat more than `margin` times that many. Otherwise the scores give their number: about half
    of them score above the median true positive. A weak model's false positives do so too, so this
    estimate is limited to one per true positive.
    """
    true_scores, candidates = [], list[MissingLabel]()
    for image_index, (photo, xyxy, raw_scores) in enumerate(results):
        is_match, is_unlabelled = classify_detections(photo, xyxy)
        true_scores += raw_scores[is_match].tolist()
        for box, raw_score in zip(xyxy[is_unlabelled], raw_scores[is_unlabelled], strict=True):
            candidates.append(MissingLabel(image_index, tuple(box.tolist()), float(raw_score)))
    if not true_scores:
        return []
    candidates.sort(key=lambda candidate: -candidate.raw_score)
    match_count = len(true_scores)
    if expected_rate is None:
        possible_count, strong_count = (
            sum(candidate.raw_score > score for candidate in candidates)
            for score in (min(true_scores), float(np.median(true_scores)))
        )
        count = _MISSING_LABELS_PER_STRONG_DETECTION * strong_count
        return candidates[: min(count, possible_count, match_count)]
    expected_count = expected_rate * match_count
    # The number of unlabelled objects has a negative binomial distribution.
    deviation = math.sqrt(expected_count * (1 + expected_rate))
    candidates = candidates[: round(margin * expected_count + _DEVIATION_COUNT * deviation)]
    likely_count = expected_count if expected_rate >= _MIN_LIKELY_RATE else 0
    return [it._replace(is_likely=rank < likely_count) for rank, it in enumerate(candidates)]


def estimate_missing_rate(results: DetectionResults) -> float:
    """Return the unlabelled objects per labelled one among the best detections, or 0 if few.

    The model of `results` must have almost no false positives above its median true positive.
    """
    masks = [classify_detections(photo, xyxy) for photo, xyxy, _ in results]
    is_match, is_unlabelled = map(np.concatenate, zip(*masks, strict=True))
    raw_scores = np.concatenate([raw_scores for _, _, raw_scores in results])
    if not is_match.any():
        return 0
    is_strong = raw_scores >= np.median(raw_scores[is_match])
    rate = float(is_unlabelled[is_strong].sum() / is_match[is_strong].sum())
    return rate if rate >= _MIN_LIKELY_RATE else 0


def classify_detections(photo: Photo, xyxy: Floats) -> tuple[Bools, Bools]:
    """Return whether each of `xyxy`, best first, matches a label, and whether it may lack one."""
    matches = match_boxes(xyxy, photo)
    return matches >= 0, _is_unlabelled(xyxy, photo) & (matches == FALSE_ALARM)


def ignore_missing_labels(
    photos: Sequence[Photo], missing_labels: Iterable[MissingLabel]
) -> dict[Photo, Floats]:
    """Return the ignore regions, with `missing_labels` added, of those `photos` that have any."""
    regions: dict[Photo, Floats] = {}
    for image_index, xyxy, *_ in missing_labels:
        photo = photos[image_index]
        regions[photo] = np.vstack([regions.get(photo, photo.ignored_xyxy), xyxy])
    return regions


def add_ignore_regions(
    results: DetectionResults, missing_labels: Iterable[MissingLabel]
) -> DetectionResults:
    """Return `results` with each box of `missing_labels` added to its image's `ignored_xyxy`."""
    regions = ignore_missing_labels([photo for photo, _, _ in results], missing_labels)
    replacements = {
        photo: replace(photo, ignored_xyxy=xyxy, ignored_visibility=np.empty(0))
        for photo, xyxy in regions.items()
    }
    return [(replacements.get(photo, photo), xyxy, scores) for photo, xyxy, scores in results]


def _is_unlabelled(xyxy: Floats, photo: Photo) -> Bools:
    """Return whether each of `xyxy` is clear of all labelled boxes of `photo`."""
    objects = photo.objects_xyxy
    ious = boxes.compute_iou(xyxy, np.vstack([objects, photo.others_xyxy]))
    ioas = np.maximum(boxes.compute_ioa(xyxy, objects), boxes.compute_ioa(objects, xyxy).T)
    is_unlabelled: Bools = (np.hstack([ious, ioas]) <= _MAX_OVERLAP).all(axis=1)
    return is_unlabelled
