"""Evaluates detections that have classes: per-class metrics, their means and confusions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cascado._types import Floats, Indices
from cascado.datasets import Photo
from cascado.metrics.caltech import Subset
from cascado.metrics.coco import compute_ap50_95
from cascado.metrics.detection import (
    FALSE_ALARM,
    IGNORED,
    Evaluation,
    check_min_iou,
    match_objects,
    validate_detections,
)

type ClassResult = tuple[Photo, ArrayLike, ArrayLike, ArrayLike]
"""A `Photo`, and the boxes, scores and class ids of its detections."""

CLASS_METRICS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "average_precision": "AP50",
    "ap50_95": "AP50-95",
}
"""The JSON key and the title of each metric that a class has."""


class MatchedImage(NamedTuple):
    """The detections in `photo` by descending score, matched to the objects of their class."""

    photo: Photo
    xyxy: Floats
    scores: Floats
    class_ids: Indices
    matches: Indices
    """For each detection, the index of its object, `FALSE_ALARM` or `IGNORED`."""

    def apply_thresholds(self, thresholds: Sequence[float]) -> MatchedImage:
        """Return the detections that reach the entry of their class in `thresholds`."""
        photo, xyxy, scores, class_ids, matches = self
        rows = scores >= np.take(thresholds, class_ids)
        return MatchedImage(photo, xyxy[rows], scores[rows], class_ids[rows], matches[rows])

    def find_missed_objects(self) -> Indices:
        """Return the indices of the objects that no detection matches."""
        return np.setdiff1d(np.arange(len(self.photo.objects_xyxy)), self.matches)


@dataclass(frozen=True, eq=False, repr=False)
class ClassEvaluation(Evaluation):
    """An `Evaluation` of one or several classes. The inherited curves pool all classes."""

    class_ids: Indices
    """The class of each of `scores`."""
    labels: tuple[str, ...]
    thresholds: tuple[float, ...]
    """The operating point of each class."""
    min_iou: float
    matched_images: Sequence[MatchedImage]

    @classmethod
    def from_results(
        cls,
        results: Iterable[ClassResult],
        labels: Sequence[str],
        thresholds: Sequence[float],
        min_iou: float = 0.5,
        subset: Subset | None = None,
    ) -> ClassEvaluation:
        """Evaluate `results`, whose class ids index `labels` and `thresholds`.

        A Caltech `subset` requires a single class.
        """
        check_min_iou(min_iou)
        if len(thresholds) != len(labels):
            raise ValueError(f"there are {len(labels)} labels but {len(thresholds)} thresholds")
        check_subset_classes(subset, labels)
        images = [_match_image(result, len(labels), min_iou, subset) for result in results]
        if not (object_count := sum(len(image.photo.objects_xyxy) for image in images)):
            scope = "" if subset is None else " in this subset"
            raise ValueError(f"the test data has no labelled objects{scope}")
        scores, class_ids, matches = map(
            np.concatenate, zip(*(image[2:] for image in images), strict=True)
        )
        order = np.argsort(-scores, kind="stable")
        is_counted = matches[order] != IGNORED
        order = order[is_counted]
        pooled = scores[order], matches[order] >= 0, object_count, len(images), class_ids[order]
        return cls(*pooled, tuple(labels), tuple(map(float, thresholds)), min_iou, images)

    @cached_property
    def by_class(self) -> dict[str, Evaluation]:
        """The evaluation of each class that has an object, by label."""
        object_ids = np.concatenate([image.photo.class_ids for image in self.matched_images])
        evaluations = {}
        for class_id, count in zip(*np.unique_counts(object_ids), strict=True):
            rows = self.class_ids == class_id
            evaluations[self.labels[class_id]] = Evaluation(
                self.scores[rows], self.is_hit[rows], int(count), self.images
            )
        return evaluations

    @property
    def average_precision(self) -> float:
        """The mean of the all-point average precision of the classes that have an object."""
        return fmean(evaluation.average_precision for evaluation in self.by_class.values())

    def summary(self, threshold: float | None = None) -> dict[str, Any]:
        """Return the main metrics, `classes`, `class_means` and `confusion_matrix`, as JSON values.

        `threshold` applies to every class. By default, each has its entry in `thresholds`.
        """
        thresholds = self.thresholds if threshold is None else [threshold] * len(self.labels)
        matrix = self._count_confusions(thresholds)
        classes = [self._summarize_class(*item, matrix) for item in enumerate(thresholds)]
        means = {key: fmean(row[key] for row in classes if row["objects"]) for key in CLASS_METRICS}
        true_count = int(matrix.trace())
        return super().summary(np.inf) | {
            "recall": true_count / self.objects,
            "fppi": (int(matrix[:, :-1].sum()) - true_count) / self.images,
            "ap50_95": means["ap50_95"],
            "classes": classes,
            "class_means": means,
            "confusion_matrix": matrix.tolist(),
        }

    def _summarize_class(self, class_id: int, threshold: float, matrix: Indices) -> dict[str, Any]:
        """Return the metrics of a class, given the confusion `matrix`; None without objects."""
        label, true_count = self.labels[class_id], int(matrix[class_id, class_id])
        object_count, detection_count = int(matrix[class_id].sum()), int(matrix[:, class_id].sum())
        row = {"label": label, "objects": object_count, "threshold": float(threshold)}
        if not object_count:
            return row | dict.fromkeys(CLASS_METRICS)
        images = (
            (
                xyxy[class_ids == class_id],
                scores[class_ids == class_id],
                photo.objects_xyxy[photo.class_ids == class_id],
                photo.ignored_xyxy,
            )
            for photo, xyxy, scores, class_ids, _ in self.matched_images
            if class_id in class_ids or class_id in photo.class_ids
        )
        return row | {
            "precision": true_count / max(detection_count, 1),
            "recall": true_count / object_count,
            "f1": 2 * true_count / (object_count + detection_count),
            "average_precision": self.by_class[label].average_precision,
            "ap50_95": compute_ap50_95(images),
        }

    def _count_confusions(self, thresholds: Sequence[float]) -> Indices:
        """Return the counts by (labelled class, detected class), with the background last.

        Objects match detections of their own class first, so the diagonal is the true positives.
        """
        background = len(self.labels)
        matrix = np.zeros((background + 1, background + 1), np.intp)
        for unfiltered in self.matched_images:
            image = unfiltered.apply_thresholds(thresholds)
            photo, missed = image.photo, image.find_missed_objects()
            true_ids, is_false = image.class_ids[image.matches >= 0], image.matches == FALSE_ALARM
            confused = match_objects(
                image.xyxy[is_false], photo.objects_xyxy[missed], np.empty((0, 4)), self.min_iou
            )
            # `FALSE_ALARM` is -1, which indexes the background.
            labelled_ids = np.append(photo.class_ids[missed], background)[confused]
            undetected_ids = np.delete(photo.class_ids[missed], confused[confused >= 0])
            np.add.at(matrix, (true_ids, true_ids), 1)
            np.add.at(matrix, (labelled_ids, image.class_ids[is_false]), 1)
            np.add.at(matrix, (undetected_ids, background), 1)
        return matrix


def summarize_classes(
    results: Iterable[ClassResult], labels: Sequence[str], thresholds: Sequence[float]
) -> dict[str, Any]:
    """Return `ClassEvaluation.summary` for `results`, whose class ids index the other two."""
    return ClassEvaluation.from_results(results, labels, thresholds).summary()


def check_subset_classes(subset: Subset | None, labels: Sequence[str]) -> None:
    """Raise `ValueError` if a Caltech `subset` is combined with several `labels`."""
    if subset is not None and len(labels) > 1:
        raise ValueError(
            f"the Caltech protocols evaluate one class; choose one of {list(labels)} with "
            "`label=` or `--label`"
        )


def _match_image(
    result: ClassResult, class_count: int, min_iou: float, subset: Subset | None
) -> MatchedImage:
    """Validate and sort the detections of `result`, and match them within each class."""
    photo, class_ids = result[0], np.asarray(result[3], np.intp).reshape(-1)
    xyxy, scores = validate_detections(*result[:3])
    all_ids = np.concatenate([class_ids, photo.class_ids])
    if len(class_ids) != len(scores) or ((all_ids < 0) | (all_ids >= class_count)).any():
        raise ValueError(f"{photo.name}: expected a class id in [0, {class_count}) for each box")
    if subset is not None:
        photo, (xyxy, scores) = subset.relabel(photo), subset.filter_detections(xyxy, scores)
    order = np.argsort(-scores, kind="stable")
    xyxy, scores, class_ids = xyxy[order], scores[order], class_ids[order]
    matches = np.empty(len(order), np.intp)
    for class_id in np.unique(class_ids):
        rows, indices = class_ids == class_id, np.flatnonzero(photo.class_ids == class_id)
        local = match_objects(xyxy[rows], photo.objects_xyxy[indices], photo.ignored_xyxy, min_iou)
        local[local >= 0] = indices[local[local >= 0]]
        matches[rows] = local
    return MatchedImage(photo, xyxy, scores, class_ids, matches)
