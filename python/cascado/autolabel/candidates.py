"""Decides which detections become labels."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from cascado import boxes
from cascado._types import Bools, Floats, Indices
from cascado.datasets.annotations import Annotation
from cascado.metrics.detection import FALSE_ALARM, match_objects

# Detections that overlap more are one object, whatever their classes.
_DUPLICATE_IOU = 0.6
_MATCH_IOU, _LOOSE_MATCH_IOU = 0.5, 0.3
# A detection inside or around a labelled box of its class is a poor fit of that object.
_MAX_NESTED_FRACTION = 0.9
# A part lies mostly inside its object, and is too large to be another object in front of it.
_MIN_PART_IOA, _MIN_PART_IOU = 0.8, 0.25
_MIN_NESTED_CLASS_RATE = 1 / 3
_MIN_MATCH_COUNT = 20
# A missing box is worth this many false ones, which are easier to notice. The factor also allows
# for unlabelled objects scoring low, since the model has learned them as background.
_MISSING_BOX_WEIGHT = 4


class Candidates(NamedTuple):
    """The detected objects of one image, each with its most probable class."""

    xyxy: Floats
    scores: Floats
    """The calibrated scores."""
    class_ids: Indices
    objectness: Floats
    """The raw score of all classes together, which no calibration has distorted."""

    def select_rows(self, rows: Bools | Indices) -> Candidates:
        """Return the candidates that `rows` indexes."""
        return Candidates(*(column[rows] for column in self))  # type: ignore[arg-type]


NO_CANDIDATES = Candidates(np.empty((0, 4)), np.empty(0), np.empty(0, np.intp), np.empty(0))


def merge_detections(detections: Candidates) -> Candidates:
    """Return one of `detections` per object, with the sum of their `objectness`, highest first."""
    detections = detections.select_rows(np.argsort(-detections.objectness, kind="stable"))
    xyxy, objectness = detections.xyxy, detections.objectness
    leaders = np.full(len(xyxy), -1)
    for index in range(len(xyxy)):
        if leaders[index] < 0:
            is_duplicate = boxes.compute_iou(xyxy[index : index + 1], xyxy)[0] > _DUPLICATE_IOU
            leaders[is_duplicate & (leaders < 0)] = leaders[index] = index
    sums = np.bincount(leaders, objectness, len(xyxy)).astype(np.float64)
    indices = np.unique(leaders)
    leader_sums = sums[indices]
    order = indices[np.argsort(-leader_sums, kind="stable")]
    return detections._replace(objectness=sums).select_rows(order)


def find_parts(
    images: Sequence[Candidates], annotations: Sequence[Sequence[Annotation]], names: Sequence[str]
) -> list[Bools]:
    """Return for each candidate of `images`, best first, whether it is a part of a stronger one.

    A class that often lies inside other objects, as a helmet does in a person, has no parts. The
    existing `annotations` of each image count toward that. `names` has the name of each class id.
    """
    nested_counts, counts, part_masks = Counter[str](), Counter[str](), []
    for (xyxy, _, class_ids, _), labels in zip(images, annotations, strict=True):
        objects = [each for each in labels if not each.is_ignored]
        all_xyxy = np.vstack([xyxy, np.reshape([each.xyxy for each in objects], (-1, 4))])
        all_names = [*(names[index] for index in class_ids), *(it.class_name for it in objects)]
        is_inside = boxes.compute_ioa(all_xyxy, all_xyxy) >= _MIN_PART_IOA
        np.fill_diagonal(is_inside, False)
        nested_counts.update(compress(all_names, is_inside.any(axis=1)))
        counts.update(all_names)
        is_large = boxes.compute_iou(xyxy, xyxy) >= _MIN_PART_IOU
        part_masks.append(np.tril(is_inside[: len(xyxy), : len(xyxy)] & is_large).any(axis=1))
    is_nested_class = np.array(
        [nested_counts[name] > _MIN_NESTED_CLASS_RATE * counts[name] for name in names]
    )
    return [
        is_part & ~is_nested_class[each.class_ids]
        for each, is_part in zip(images, part_masks, strict=True)
    ]


def match_annotations(
    xyxy: Floats, class_names: Sequence[str | None], annotations: Sequence[Annotation]
) -> tuple[Bools, Bools]:
    """Return whether each of `xyxy`, best first, matches an annotation, and whether it is new.

    `class_names` has the class of each box. A box that matches an annotation of another class is
    not new: the existing labels take precedence.
    """
    objects = [each for each in annotations if not each.is_ignored]
    objects_xyxy = np.reshape([each.xyxy for each in objects], (-1, 4))
    ignored_xyxy = np.reshape([each.xyxy for each in annotations if each.is_ignored], (-1, 4))
    matches = match_objects(xyxy, objects_xyxy, ignored_xyxy, _MATCH_IOU)
    is_new = matches == FALSE_ALARM
    # An object without a match may have been labelled with a looser or a tighter box.
    missed_xyxy = np.delete(objects_xyxy, matches[matches >= 0], axis=0)
    is_new[is_new] = match_objects(xyxy[is_new], missed_xyxy, ignored_xyxy, _LOOSE_MATCH_IOU) < 0
    nested_fractions = np.maximum(
        boxes.compute_ioa(xyxy, objects_xyxy), boxes.compute_ioa(objects_xyxy, xyxy).T
    )
    names = np.array(class_names, object), np.array([each.class_name for each in objects], object)
    is_nested = (nested_fractions > _MAX_NESTED_FRACTION) & np.equal.outer(*names)
    is_duplicate = is_nested | (boxes.compute_iou(xyxy, objects_xyxy) >= _MATCH_IOU)
    return matches >= 0, is_new & ~is_duplicate.any(axis=1)


def choose_min_objectness(matched: Floats, unmatched: Floats) -> float:
    """Return the objectness from which the `unmatched` candidates count as missing labels.

    A model's thresholds are too high if it was trained on these labels, since every missing one
    was a false positive. But unlabelled objects score like the `matched` ones, so the candidates
    above their median give the rate of missing labels, and that their number above any score.
    """
    if len(matched) < _MIN_MATCH_COUNT:
        return np.inf
    median = np.median(matched)
    rate = np.count_nonzero(unmatched >= median) / np.count_nonzero(matched >= median)
    values = np.concatenate([[np.inf], matched, unmatched])
    gains = np.repeat([0, _MISSING_BOX_WEIGHT * rate, -1], [1, len(matched), len(unmatched)])
    order = np.argsort(-values, kind="stable")
    return float(values[order[gains[order].cumsum().argmax()]])
