"""Counts and measures the boxes of a survey, as table cells."""

from collections import Counter

import numpy as np

from cascado import boxes
from cascado._types import Floats
from cascado.data_inspection.survey import Survey
from cascado.datasets import Photo

type _Table = list[list[str]]

_QUANTILES = (0.05, 0.5, 0.95)


def list_boxes(survey: Survey) -> dict[str, list[tuple[str, Photo, Floats]]]:
    """Return the split, the image and the xyxy box of each object, by class name."""
    rows: dict[str, list[tuple[str, Photo, Floats]]] = {label: [] for label in survey.labels}
    for split, data in survey.splits.items():
        labels = data.labels
        for photo in data.photos:
            for xyxy, class_id in zip(photo.objects_xyxy, photo.class_ids.tolist(), strict=True):
                rows[labels[class_id]].append((split, photo, xyxy))
    return rows


def tabulate_splits(survey: Survey) -> _Table:
    """Return a header, and for each split its counts and its most common image size."""
    rows = [["Split", "Images", "Backgrounds", "Boxes", "Ignored", "Skipped", "Usual size"]]
    for name, data in survey.splits.items():
        counts = (
            len(data),
            sum(not len(photo.objects_xyxy) for photo in data.photos),
            data.object_count,
            sum(len(photo.ignored_xyxy) for photo in data.photos),
            data.skipped_image_count,
        )
        sizes = Counter(survey.stats[photo].size for photo in data.photos).most_common(1)
        size = "{}x{}".format(*sizes[0][0]) if sizes else "-"
        rows.append([name or "(all)", *map(str, counts), size])
    return rows


def tabulate_classes(survey: Survey) -> _Table:
    """Return a header, and for each class its boxes and images per split, and its box sizes."""
    rows = [["Class", *(name or "(all)" for name in survey.splits), "Width", "Height"]]
    for label, objects in list_boxes(survey).items():
        if not objects:
            continue
        box_counts = Counter(split for split, _, _ in objects)
        image_counts = Counter(split for split, _ in {row[:2] for row in objects})
        counts = [f"{box_counts[split]} in {image_counts[split]}" for split in survey.splits]
        sizes = boxes.compute_box_sizes(np.array([xyxy for _, _, xyxy in objects]))
        ranges = np.quantile(sizes, _QUANTILES, axis=0).T
        rows.append([label, *counts, *("{:.0f} / {:.0f} / {:.0f}".format(*it) for it in ranges)])
    return rows
