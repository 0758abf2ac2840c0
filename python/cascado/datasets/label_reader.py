"""Reads the annotations of one split at a time, from label files that are discovered once."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cascado._checks import INPUT_ERRORS
from cascado.datasets.annotations import Annotation, AnnotationCollector
from cascado.datasets.discovery import discover_label_sets
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet
from cascado.datasets.splits import Selection, find_splits, list_distinct_splits, select_split


class LabelReader:
    """The label files at `path`, which is a directory or a file as in `read_dataset`."""

    def __init__(self, path: Path) -> None:
        self.path, self._resolver = path, ImageResolver()
        self._root, self._sets_by_format = discover_label_sets(path, self._resolver)
        self.splits = find_splits(self._root, self._sets_by_format, self._resolver)
        self.label_format = next(iter(self._sets_by_format))
        label_sets = (each for sets in self._sets_by_format.values() for each in sets)
        self.label_paths = (path, *(file for each in label_sets for file in each.files))

    def list_splits(self) -> list[str]:
        """Return the normalized names of the splits that differ, or `[""]` if there is none."""
        return list_distinct_splits(self.splits) or [""]

    def read_split(self, split: str | None) -> AnnotationCollector:
        """Return the annotations of `split`, after comparing them with those of other formats."""
        root, selection = self._root, self._select_split(split)
        collector = _read_selection(selection, self._resolver)
        for label_format, sets in self._sets_by_format.items():
            if all(label_format is not selected_format for selected_format, _ in selection):
                try:
                    other_sets = {label_format: sets}
                    other_splits = find_splits(root, other_sets, self._resolver)
                    other_selection = select_split(root, other_sets, other_splits, split or "all")
                    other = _read_selection(other_selection, ImageResolver())
                except ValueError:
                    continue  # A format that is not used may be invalid, or lack the split.
                _compare_formats(self.path, collector, other, [selection[0], other_selection[0]])
        return collector

    def read_preferred_format(self, split: str) -> AnnotationCollector:
        """Return the annotations of `split`, without reading its other formats."""
        return _read_selection(self._select_split(split), self._resolver)

    def read_valid_files(self, split: str | None) -> tuple[AnnotationCollector, list[Exception]]:
        """Return the annotations in the valid label files of `split`, and the others' errors."""
        errors: list[Exception] = []

        def is_valid(label_format: AnnotationFormat, label_set: LabelSet, file: Path) -> bool:
            if label_format.is_per_image:
                label_set = replace(
                    label_set, files=(file,), list_file=None, backgrounds=(), missing_paths=()
                )
            try:
                label_format.read_annotations(label_set, AnnotationCollector(self._resolver))
            except INPUT_ERRORS as error:
                errors.append(error)
                return False
            return True

        try:
            return self.read_split(split), []
        except INPUT_ERRORS as error:
            first_error = error
        selection = []
        for label_format, label_set in self._select_split(split):
            if label_format.is_per_image:
                files = (it for it in label_set.files if is_valid(label_format, label_set, it))
                selection.append((label_format, replace(label_set, files=tuple(files))))
            elif is_valid(label_format, label_set, label_set.location):
                selection.append((label_format, label_set))
        return _read_selection(selection, self._resolver), errors or [first_error]

    def _select_split(self, split: str | None) -> Selection:
        return select_split(self._root, self._sets_by_format, self.splits, split)


def _read_selection(selection: Selection, resolver: ImageResolver) -> AnnotationCollector:
    """Return the merged annotations of the label sets in `selection`."""
    merged = AnnotationCollector(resolver)
    for label_format, label_set in selection:
        label_format.read_annotations(label_set, collector := AnnotationCollector(resolver))
        boxes = (box for image in collector.images.values() for box in image.annotations)
        values = [value for box in boxes for value in box.xyxy]
        if any(value % 1 for value in values) and all(abs(value) <= 2 for value in values):
            raise ValueError(
                f"{label_set.files[0]}: every box lies within 2 pixels of the origin; "
                "are the coordinates normalized to fractions of the image? Expected pixels"
            )
        merged.merge(collector)
    return merged


def _compare_formats(
    path: Path, used: AnnotationCollector, other: AnnotationCollector, sources: Selection
) -> None:
    """Warn if `other` has different boxes than `used`; raise an error if it has more images.

    `sources` holds the format and label set of each of the two, for the message.
    """
    boxes = {image: entry.annotations for image, entry in other.images.items() if entry.annotations}
    omitted = [image for image in boxes if image not in used.images]
    differing = omitted or [
        image
        for image in boxes
        if not _has_same_boxes(boxes[image], used.images[image].annotations)
    ]
    if differing:
        names = [f"the {source.name} labels ({labels.location})" for source, labels in sources]
        subject = " and ".join(names)
        text = f"{subject} disagree on {len(differing)} image(s), such as {differing[0].name}"
        if omitted:
            raise ValueError(f"{path}: {text}; pass the path of one, or move the other away")
        used.add_warning(path, f"{text}; the {sources[0][0].name} labels were read")


def _has_same_boxes(first: list[Annotation], second: list[Annotation]) -> bool:
    """Return whether the coordinates are equal in any order, up to the rounding of a conversion."""
    if len(first) != len(second):
        return False
    first_xyxy, second_xyxy = np.sort([[box.xyxy for box in boxes] for boxes in (first, second)], 1)
    return np.allclose(first_xyxy, second_xyxy, atol=2, rtol=0.01)
