"""Builds the data set from collected annotations, and repairs invalid boxes."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cascado.datasets.annotations import UNNAMED, Annotation, AnnotationCollector
from cascado.datasets.augmentation import find_source_groups
from cascado.datasets.dataset import Dataset, Note, Photo, match_class_names
from cascado.datasets.limits import MAX_COORDINATE, MIN_BOX_SIZE
from cascado.paths import normalize_nfc

DEFAULT_LABEL = "object"
# The class lists of label files without class names. YOLO then uses the class index.
UNNAMED_CLASS_LISTS = ([UNNAMED], ["0"])


def build_dataset(path: Path, collector: AnnotationCollector, labels: Sequence[str]) -> Dataset:
    """Return the data set of the classes `labels`, or of all if it is empty.

    `collector` holds the annotations that were read from `path`.
    """
    check_has_images(path, collector)
    warnings = list(dict.fromkeys(collector.warnings))
    classes, aliases = list_classes(collector), collector.class_aliases
    labels = [normalize_nfc(aliases.get(label.casefold(), label)) for label in labels]
    if not labels and collector.default_class is not None:
        labels = [collector.default_class]
    selected = [_select_class(path, label, classes) for label in labels] or classes
    if len(set(selected)) < len(selected):
        raise ValueError(f"{path}: the labels {labels} name a class twice")
    variants = {_simplify_name(name): name for name in reversed(selected)}
    warnings += [
        Note(str(path), f"{name or DEFAULT_LABEL!r} is read as another class than {variant!r}")
        for name in classes
        if (variant := variants.get(_simplify_name(name), name) if name else selected[-1]) != name
    ]
    class_ids = {name: class_id for class_id, name in enumerate(selected)}
    groups = find_source_groups(collector.images)
    photos = []
    for image, (annotations, size) in collector.images.items():
        photo, repairs = _build_photo(image, annotations, size, class_ids, groups.get(image))
        photos.append(photo)
        warnings += [Note(str(image), text) for text in repairs]
    names = labels if labels and classes in UNNAMED_CLASS_LISTS else selected
    unnamed = "unnamed" if DEFAULT_LABEL in names else DEFAULT_LABEL
    names = [name or unnamed for name in names]
    dataset = Dataset(photos, names, collector.is_cropped, warnings, len(collector.skipped_images))
    # A class may have only ignore regions, or only boxes that were dropped.
    used_ids = np.unique(np.concatenate([photo.class_ids for photo in photos]))
    if labels or not len(used_ids):
        return dataset
    return dataset.select_classes([names[class_id] for class_id in used_ids])


def check_has_images(path: Path, collector: AnnotationCollector) -> None:
    """Raise `ValueError` if `collector`, which was read from `path`, has no image."""
    if not collector.images:
        warnings = collector.warnings
        cause = f"none of its images can be used. {warnings[0]}" if warnings else "lists no images"
        raise ValueError(f"{path}: {cause}")


def build_validation(path: Path, collector: AnnotationCollector, training: Dataset) -> Dataset:
    """Return the data set in `collector`, read from `path`, with the classes of `training`."""
    is_unnamed = list_classes(collector) in UNNAMED_CLASS_LISTS
    # The caller may have given the only, unnamed class a name.
    is_renamed = is_unnamed and len(training.labels) == 1 and not training.labels[0].isdecimal()
    labels = training.labels if is_renamed else ()
    return build_dataset(path, collector, labels).select_classes(training.labels)


def list_classes(collector: AnnotationCollector) -> list[str]:
    """Return the names of the classes that have boxes, or else of the declared classes.

    Declared classes keep their order. The others follow, sorted, with numbers by value.
    """
    boxes = (box for image in collector.images.values() for box in image.annotations)
    used = {box.class_name for box in boxes if not _is_ignored_for_all_classes(box)}
    if collector.default_class is not None:
        used.add(normalize_nfc(collector.default_class))
    declared = dict.fromkeys(map(normalize_nfc, collector.declared_classes))
    undeclared = sorted(used - declared.keys(), key=lambda it: (it.isdecimal() * len(it), it))
    return [name for name in declared if name in used or not used] + undeclared or [UNNAMED]


def _is_ignored_for_all_classes(annotation: Annotation) -> bool:
    return annotation.is_ignored and annotation.class_name == UNNAMED


def _simplify_name(name: str) -> str:
    """Return the casefolded letters and digits of `name`, to detect variants of a class name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def _select_class(path: Path, label: str, classes: list[str]) -> str:
    """Return the item of `classes` that `label` refers to."""
    # A word gives an unnamed class its name, but a number is the index of another class.
    if classes in UNNAMED_CLASS_LISTS and not label.isdecimal():
        return classes[0]
    if label in classes:
        return label
    names = [name or DEFAULT_LABEL for name in classes]
    if len(matches := match_class_names(label, names)) != 1:
        raise ValueError(f"{path}: has no boxes of the class {label!r}, only of {names}")
    return classes[names.index(matches[0])]


def _build_photo(
    image: Path,
    boxes: list[Annotation],
    size: tuple[int, int],
    class_ids: dict[str, int],
    group: str | None,
) -> tuple[Photo, list[str]]:
    """Return the `Photo` of `image`, and a message for each repaired box.

    `size` is the (width, height) that the label file records. `class_ids` has the id of each
    selected class name.
    """
    selected: list[Annotation] = []
    others: list[Annotation] = []
    for box in boxes:
        is_selected = box.class_name in class_ids or _is_ignored_for_all_classes(box)
        (selected if is_selected else others).append(box)
    selected, repairs = repair_boxes(selected)
    objects = [box for box in selected if not box.is_ignored]
    ignored = [box for box in selected if box.is_ignored]
    return Photo(
        image,
        np.array([box.xyxy for box in objects]),
        np.array([box.xyxy for box in ignored]),
        group=group,
        # An image without boxes of the class is a valid background at any size.
        labelled_size=size if min(size) > 0 and selected else None,
        object_visibility=np.array([_get_visibility(box, np.inf) for box in objects]),
        ignored_visibility=np.array([_get_visibility(box, np.nan) for box in ignored]),
        others_xyxy=np.array([box.xyxy for box in repair_boxes(others)[0]]),
        class_ids=np.array([class_ids[box.class_name] for box in objects], np.intp),
    ), repairs


def _get_visibility(annotation: Annotation, default: float) -> float:
    return default if annotation.visibility is None else annotation.visibility


def repair_boxes(annotations: list[Annotation]) -> tuple[list[Annotation], list[str]]:
    """Return the valid, unique `annotations` with ordered corners, and a message per change."""
    kept: dict[Annotation, None] = {}
    repairs = []
    for annotation in annotations:
        left, top, right, bottom = annotation.xyxy
        xyxy = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
        if not all(map(math.isfinite, annotation.xyxy)):
            repair = "is not finite; dropped"
        elif max(map(abs, xyxy)) > MAX_COORDINATE:
            repair = f"exceeds the limit of {MAX_COORDINATE:,.0f}; dropped"
        elif min(abs(right - left), abs(bottom - top)) < MIN_BOX_SIZE:
            repair = "is empty; dropped"
        elif (ordered := annotation._replace(xyxy=xyxy)) in kept:
            repair = "is a duplicate; dropped"
        else:
            kept[ordered] = None
            repair = "has swapped corners; reordered" if ordered != annotation else ""
        if repair:
            repairs.append(f"the box {[round(value, 2) for value in annotation.xyxy]} {repair}")
    return list(kept), repairs
