"""Matches detections to labelled boxes, and computes metrics from the resulting curve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cascado import boxes
from cascado._types import Bools, Floats, Indices
from cascado.datasets import Photo
from cascado.metrics.caltech import Subset, resolve_subset

type DetectionResult = tuple[Photo, ArrayLike, ArrayLike]
"""A `Photo`, and the boxes (left, top, right, bottom) and scores of its detections."""

type DetectionResults = Sequence[tuple[Photo, Floats, Floats]]
"""The results of several images as arrays, each in descending order of score."""

FALSE_ALARM = -1
IGNORED = -2

_REFERENCE_FPPI = [10 ** (step / 4 - 2) for step in range(9)]
# Detections are matched in chunks, so that the overlap matrix has at most this many elements.
_MAX_CHUNK_PAIRS = 1 << 18


def match_boxes(found_xyxy: Floats, photo: Photo, min_iou: float = 0.5) -> Indices:
    """Return for each detection the index of its object, `FALSE_ALARM` or `IGNORED`.

    `found_xyxy` is (n, 4), in descending order of score. By the Caltech rule, a detection matches
    the unmatched object with the highest IoU, if that reaches `min_iou`. Otherwise it is ignored
    if at least half of it lies inside an ignore region.
    """
    return match_objects(found_xyxy, photo.objects_xyxy, photo.ignored_xyxy, min_iou)


def match_objects(
    found_xyxy: Floats, objects_xyxy: Floats, ignored_xyxy: Floats, min_iou: float
) -> Indices:
    """Return the result of `match_boxes` for the given objects and ignore regions."""
    matches = np.empty(len(found_xyxy), np.intp)
    is_matched = np.zeros(len(objects_xyxy), bool)
    chunk_size = 1 + _MAX_CHUNK_PAIRS // max(len(is_matched), len(ignored_xyxy), 1)
    for start in range(0, len(found_xyxy), chunk_size):
        xyxy = found_xyxy[start : start + chunk_size]
        is_ignored = (boxes.compute_ioa(xyxy, ignored_xyxy) >= 0.5).any(axis=1)
        matches[start : start + chunk_size] = np.where(is_ignored, IGNORED, FALSE_ALARM)
        overlaps = boxes.compute_iou(xyxy, objects_xyxy)
        overlaps[:, is_matched] = 0
        for row in np.flatnonzero((overlaps >= min_iou).any(axis=1)):
            # Of equal overlaps, the later object wins.
            object_index = overlaps.shape[1] - 1 - overlaps[row, ::-1].argmax()
            if overlaps[row, object_index] >= min_iou:
                matches[start + row], is_matched[object_index] = object_index, True
                overlaps[:, object_index] = 0
    return matches


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """All detections on a test set by descending score, and whether each is a true positive."""

    scores: Floats
    is_hit: Bools
    objects: int
    images: int

    @classmethod
    def from_detections(
        cls,
        results: Iterable[DetectionResult],
        min_iou: float = 0.5,
        *,
        protocol: str = "plain",
        subset: str | Subset | None = None,
    ) -> Evaluation:
        """Evaluate any detector, given each `Photo` with the boxes and scores of its detections.

        `protocol` and `subset` are those of `evaluate`.
        """
        check_min_iou(min_iou)
        subset = resolve_subset(protocol, subset)
        score_arrays, hit_arrays, object_count = [], [], 0
        for photo, input_xyxy, input_scores in results:
            xyxy, scores = validate_detections(photo, input_xyxy, input_scores)
            if subset is not None:
                photo = subset.relabel(photo)
                xyxy, scores = subset.filter_detections(xyxy, scores)
            order = np.argsort(-scores, kind="stable")
            matches = match_boxes(xyxy[order], photo, min_iou)
            score_arrays.append(scores[order][matches != IGNORED])
            hit_arrays.append(matches[matches != IGNORED] >= 0)
            object_count += len(photo.objects_xyxy)
        if object_count == 0:
            scope = "" if subset is None else " in this subset"
            raise ValueError(f"the test data has no labelled objects{scope}")
        scores, is_hit = np.concatenate(score_arrays), np.concatenate(hit_arrays)
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], is_hit[order], object_count, len(score_arrays))

    def curve(self) -> tuple[Floats, Floats, Floats]:
        """Return the recall, precision and false positives per image at each distinct score."""
        ends = np.flatnonzero(np.diff(self.scores, append=-np.inf))
        true_counts = np.cumsum(self.is_hit)[ends]
        false_counts = ends + 1 - true_counts
        return true_counts / self.objects, true_counts / (ends + 1), false_counts / self.images

    def recall_at(self, fppi: float) -> float:
        """Return the highest recall with at most `fppi` false positives per image."""
        recall, _, curve_fppi = self.curve()
        return float(recall[curve_fppi <= fppi].max(initial=0))

    def miss_rate_curve(self) -> tuple[Floats, Floats]:
        """Return the FPPI and the miss rate: (0, 1), then a point for each detection.

        As in the Caltech benchmark, tied scores are not merged.
        """
        true_counts = np.cumulative_sum(self.is_hit, include_initial=True)
        false_counts = np.cumulative_sum(~self.is_hit, include_initial=True)
        return false_counts / self.images, 1 - true_counts / self.objects

    @property
    def log_average_miss_rate(self) -> float:
        """The geometric mean of nine miss rates, from 0.01 to 1 false positive per image."""
        fppi, miss_rate = self.miss_rate_curve()
        samples = miss_rate[np.searchsorted(fppi, _REFERENCE_FPPI, side="right") - 1]
        return float(samples.prod() ** (1 / len(samples)))

    def mean_miss_rate(self, max_fppi: float) -> float:
        """Return the mean miss rate over the linear range of 0 to `max_fppi`.

        This is the pAUCEns paper's "partial AUC score". A short curve keeps its last value.
        """
        if not 0 < max_fppi < np.inf:
            raise ValueError(f"max_fppi is {max_fppi}; expected a finite number above 0")
        fppi, miss_rate = self.miss_rate_curve()
        # A detection moves the curve either right or down, so its trapezoids are rectangles.
        widths = np.diff(fppi.clip(max=max_fppi), append=max_fppi)
        return float((miss_rate * widths).sum() / max_fppi)

    def summary(self, threshold: float) -> dict[str, Any]:
        """Return the main metrics. `recall` and `fppi` count the scores from `threshold` up."""
        is_hit = self.is_hit[self.scores >= threshold]
        return {
            "images": self.images,
            "objects": self.objects,
            "average_precision": self.average_precision,
            "recall_at_fppi": {str(fppi): self.recall_at(fppi) for fppi in (0.01, 0.1, 1)},
            "log_average_miss_rate": self.log_average_miss_rate,
            "mean_miss_rate": {str(fppi): self.mean_miss_rate(fppi) for fppi in (0.1, 1)},
            "recall": int(is_hit.sum()) / self.objects,
            "fppi": int((~is_hit).sum()) / self.images,
        }

    @property
    def average_precision(self) -> float:
        """The area under the precision envelope, over all points."""
        recall, precision, _ = self.curve()
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return float((np.diff(recall, prepend=0) * envelope).sum())

    def __repr__(self) -> str:
        return (
            f"<Evaluation of {self.objects} objects in {self.images} images: "
            f"AP {self.average_precision:.3f}, recall {self.recall_at(0.1):.3f} / "
            f"{self.recall_at(1):.3f} at 0.1 / 1 false positive per image>"
        )


def check_min_iou(min_iou: float) -> None:
    """Raise `ValueError` unless `min_iou` is in (0, 1]."""
    if not 0 < min_iou <= 1:
        raise ValueError(f"min_iou is {min_iou}; expected above 0, up to 1")


def validate_detections(photo: Photo, xyxy: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """Return `xyxy` as (n, 4) and `scores` as (n,) floats. An error names `photo`."""
    xyxy = np.asarray(xyxy, dtype=np.float64)
    scores = np.asarray(scores, dtype=np.float64).reshape(-1)
    if xyxy.size != 4 * len(scores):
        raise ValueError(
            f"{photo.name}: there are {len(scores)} scores, but the boxes have shape {xyxy.shape}"
        )
    xyxy = xyxy.reshape(-1, 4)
    if np.isnan(scores).any() or not np.isfinite(xyxy).all():
        raise ValueError(f"{photo.name}: the detections hold NaN, or a box that is not finite")
    if (is_reversed := (boxes.compute_box_sizes(xyxy) < 0).any(axis=1)).any():
        box = xyxy[is_reversed.argmax()].tolist()
        raise ValueError(f"{photo.name}: the detection {box} is not left, top, right and bottom")
    return xyxy, scores
