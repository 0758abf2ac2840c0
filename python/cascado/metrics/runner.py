"""Runs a detector on a test set, and evaluates the detections on one or several subsets."""

import logging
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cascado._checks import check_threads
from cascado.datasets import Dataset, Note, Photo, screen_photo
from cascado.datasets.dataset import match_class_names
from cascado.datasets.image_validation import validate_photo
from cascado.detector import Detector, may_reduce_jpegs
from cascado.images.reduction import open_large_jpeg
from cascado.metrics.caltech import DEFAULT_SUBSET, SUBSETS, Subset, resolve_subset
from cascado.metrics.classes import ClassEvaluation, ClassResult, check_subset_classes
from cascado.metrics.detection import DetectionResult, Evaluation, check_min_iou
from cascado.threads import map_on_threads

_logger = logging.getLogger("cascado")


def evaluate(
    detector: Detector,
    data: Dataset,
    *,
    protocol: str = "plain",
    subset: str | Subset | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    min_iou: float = 0.5,
    threads: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> ClassEvaluation:
    """Run a detector on labelled images, and evaluate it at every threshold.

    The model's classes are matched to those of `data` by name. Images are validated as in
    `detect_photos`.

    Parameters
    ----------
    protocol
        `"plain"` counts all labelled objects and takes the boxes as they are. `"caltech"` is the
        pedestrian protocol, which counts a subset and sets each width to 0.41 of the height.
        `"caltech-usa"` also ignores people at the edge of that data set's 640x480 frames.
    subset
        For the Caltech protocols: a name in `metrics.SUBSETS`, or a `Subset`. The default is
        `"reasonable"`; `"everyone"` counts each labelled person.
    min_size, max_size
        These only bound the scan. Objects outside them still count.
    progress
        Called with the number of finished images.
    """
    # Invalid arguments are rejected before the scan, which may be long.
    check_min_iou(min_iou)
    data, resolved_subset = align_classes(detector, data), resolve_subset(protocol, subset)
    check_subset_classes(resolved_subset, data.labels)
    if resolved_subset is not None:
        check_has_people(data.photos, protocol, subset)
    (results,) = detect_classes([detector], data, min_size, max_size, threads, progress)
    thresholds = get_thresholds(detector, data.labels)
    return ClassEvaluation.from_results(results, data.labels, thresholds, min_iou, resolved_subset)


def align_classes(detector: Detector, data: Dataset) -> Dataset:
    """Return `data` with the classes on which `detector` is evaluated.

    Those are the classes of both. If `data` has several classes and none was deselected, the
    model's other classes follow, without boxes, so that their detections are false positives.
    """
    model_ids = {label: _find_model_class(detector, label, data.labels) for label in data.labels}
    labels = [label for label, class_id in model_ids.items() if class_id is not None]
    if not labels:
        raise ValueError(
            f"the model has the classes {list(detector.labels)}, but the data has "
            f"{list(data.labels)}; to score a model of one class on another, pass `label=` "
            "or `--label`"
        )
    if len(detector.labels) > 1 and (unknown := [it for it in data.labels if it not in labels]):
        _logger.warning("The model lacks the classes %s, which count as background.", unknown)
    if len(data.labels) > 1 and not any(len(photo.others_xyxy) for photo in data.photos):
        labels += [
            it for index, it in enumerate(detector.labels) if index not in model_ids.values()
        ]
    return data.select_classes(labels)


def get_thresholds(detector: Detector, labels: Sequence[str]) -> list[float]:
    """Return the threshold of `detector` for each of `labels`, as `align_classes` gives them."""
    return [
        detector.thresholds[detector.labels[index]]
        for index in list_model_classes(detector, labels)
    ]


def list_model_classes(detector: Detector, labels: Sequence[str]) -> list[int]:
    """Return the ids of the classes of `detector` that match `labels`, in that order."""
    class_ids = (_find_model_class(detector, label, labels) for label in labels)
    return [class_id for class_id in class_ids if class_id is not None]


def _find_model_class(detector: Detector, label: str, labels: Sequence[str]) -> int | None:
    """Return the id in `detector` of `label`, one of the data's `labels`, or None.

    If both have a single class, the names need not match.
    """
    if len(labels) == len(detector.labels) == 1:
        return 0
    names = match_class_names(label, detector.labels)
    is_unique = len(names) == 1 and match_class_names(names[0], labels) == [label]
    return detector.labels.index(names[0]) if is_unique else None


def detect_photos(
    detector: Detector,
    data: Dataset,
    *,
    min_size: float | None = None,
    max_size: float | None = None,
    threads: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> list[DetectionResult]:
    """Return each usable `Photo` with all the boxes and scores that the model accepts.

    Labels are fitted to resized or rotated images, and unusable images are skipped, as by
    `screen_photo`. Each change is logged as a warning to the `cascado` logger.
    The model and `data` must share exactly one class.
    """
    if len((data := align_classes(detector, data)).labels) > 1:
        raise ValueError(f"data has the classes {list(data.labels)}; choose one, or call evaluate")
    (results,) = detect_classes([detector], data, min_size, max_size, threads, progress)
    return [result[:3] for result in results]


def detect_classes(
    detectors: Sequence[Detector],
    data: Dataset,
    min_size: float | None,
    max_size: float | None,
    threads: int | None,
    progress: Callable[[int], None] | None,
    is_raw: bool = False,
) -> list[list[ClassResult]]:
    """Return, for each of `detectors`, the results of `detect_photos` with class ids.

    `data` is from `align_classes`. With `is_raw`, the scores are those before calibration.
    """
    check_threads(threads)
    all_data_ids = [np.full(len(detector.labels), -1) for detector in detectors]
    for detector, data_ids in zip(detectors, all_data_ids, strict=True):
        data_ids[list_model_classes(detector, data.labels)] = range(len(data.labels))

    def scan_photo(photo: Photo, thread_count: int) -> tuple[list[ClassResult], list[Note]]:
        jpeg = open_large_jpeg(photo.image) if may_reduce_jpegs(detectors, min_size) else None
        if jpeg:
            factor = detectors[0]._choose_reduction(min_size)
            valid_photo, pixels, notes = validate_photo(
                photo, lambda: jpeg.decode_image(factor).pixels, jpeg.header.size
            )
        else:
            valid_photo, pixels, notes = screen_photo(photo, True)
        if valid_photo is None or pixels is None:
            return [], notes
        row: list[ClassResult] = []
        for detector, data_ids in zip(detectors, all_data_ids, strict=True):
            try:
                xyxy, scores, raw_scores, class_ids = detector._scan_image(
                    jpeg or pixels, min_size, max_size, -np.inf, thread_count
                )
            except ValueError as error:
                raise ValueError(f"{photo.name}: {error}") from error
            is_kept, values = data_ids[class_ids] >= 0, raw_scores if is_raw else scores
            row.append((valid_photo, xyxy[is_kept], values[is_kept], data_ids[class_ids[is_kept]]))
        return row, notes

    rows: list[list[ClassResult]] = []
    for done_count, (row, notes) in enumerate(map_on_threads(scan_photo, data.photos, threads), 1):
        for note in notes:
            _logger.warning("%s", note)
        if row:
            rows.append(row)
        if progress is not None:
            progress(done_count)
    object_count = sum(len(row[0][0].objects_xyxy) for row in rows)
    if (object_count, len(rows)) != (data.object_count, len(data)):
        counts = object_count, data.object_count, len(rows), len(data)
        _logger.warning("Only %d of %d objects, in %d of %d images, are scored.", *counts)
    return [[row[index] for row in rows] for index in range(len(detectors))]


def evaluate_subsets(
    results: Iterable[DetectionResult], min_iou: float = 0.5, *, protocol: str = "caltech"
) -> dict[str, Evaluation]:
    """Return the evaluation of `results` on each non-empty Caltech subset, by name."""
    results = list(results)
    return {
        name: Evaluation.from_detections(results, min_iou, protocol=protocol, subset=name)
        for name in list_nonempty_subsets([photo for photo, _, _ in results], protocol)
    }


def list_nonempty_subsets(photos: Sequence[Photo], protocol: str) -> list[str]:
    """Return the names of the `SUBSETS` that select a person in `photos`."""
    return [name for name in SUBSETS if _has_people(photos, protocol, name)]


def check_has_people(photos: Sequence[Photo], protocol: str, subset: str | Subset | None) -> None:
    """Raise `ValueError` if `subset` is empty, even after the labels are fitted to the images."""
    if _has_people(photos, protocol, subset):
        return
    photos = [
        (photo.labelled_size and screen_photo(photo, False).photo) or photo for photo in photos
    ]
    if not _has_people(photos, protocol, subset):
        raise ValueError(
            f"the test data has no people in the subset {subset or DEFAULT_SUBSET!r}; "
            f"the non-empty subsets are {list_nonempty_subsets(photos, protocol)}"
        )


def _has_people(photos: Sequence[Photo], protocol: str, subset: str | Subset | None) -> bool:
    """Test whether `subset` selects a person, or the plain protocol any object, in `photos`."""
    subset = resolve_subset(protocol, subset)
    return any(subset.count_people(it) if subset else len(it.objects_xyxy) for it in photos)
