"""Lists the images and videos to label, with the labels that they already have."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cascado.batch.sources import list_sources
from cascado.datasets import Note
from cascado.datasets.annotations import UNNAMED, AnnotationCollector, ImageAnnotations
from cascado.datasets.builder import (
    DEFAULT_LABEL,
    UNNAMED_CLASS_LISTS,
    check_has_images,
    list_classes,
)
from cascado.datasets.dataset import match_class_names
from cascado.datasets.discovery import has_labels
from cascado.datasets.formats import coco, yolo
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.label_reader import LabelReader
from cascado.datasets.loader import check_exists
from cascado.paths import is_image, list_directory, list_files, make_absolute, normalize_nfc
from cascado.video.sources import has_video_suffix, is_camera

# A larger number is a class name, not a YOLO class index.
_MAX_CLASS_INDEX = 10_000


@dataclass(frozen=True)
class Source:
    """An image or a video, and the split of the new data set that it goes to."""

    path: Path
    split: str = ""
    labels: ImageAnnotations | None = None
    """None if no label file lists it."""


@dataclass
class Inputs:
    """Everything that `cascado label` reads before it decodes an image."""

    class_names: list[str]
    """Those of the new data set."""
    names_by_class_id: list[str | None]
    """The item of `class_names` for each class of the model, or None if the data lacks it."""
    default_format: AnnotationFormat = yolo.FORMAT
    sources: list[Source] = field(default_factory=list)
    has_labels: bool = False
    notes: list[Note] = field(default_factory=list)


def check_outside_inputs(output: Path, paths: Sequence[Path]) -> None:
    """Raise `ValueError` if the directory `output` would later be read as a part of `paths`."""
    for path in paths:
        root = path.parent if path.is_file() and not _is_media(path) else path
        if output.resolve().is_relative_to(root.resolve()) and root.is_dir():
            raise ValueError(f"{output}: is inside the input {root}; choose a directory outside it")


def read_inputs(paths: Sequence[Path], model_labels: Sequence[str]) -> Inputs:
    """Return the contents of `paths`: images, videos, directories of them, and one data set."""
    paths = list(dict.fromkeys(path if is_camera(path) else check_exists(path) for path in paths))
    datasets = list(filter(has_labels, paths))
    if len(datasets) > 1:
        raise ValueError(f"{datasets[0]} and {datasets[1]} both have labels; pass one at a time")
    inputs = Inputs(list(model_labels), list(model_labels))
    if datasets:
        inputs = _read_labelled_inputs(LabelReader(datasets[0]), model_labels)
    split = "train" if any(source.split for source in inputs.sources) else ""
    known = {make_absolute(source.path) for source in inputs.sources}
    for file in (file for path in paths if path not in datasets for file in list_sources(path)):
        if make_absolute(file) not in known:
            known.add(make_absolute(file))
            inputs.sources.append(Source(file, split))
    for root in filter(Path.is_dir, datasets):
        files = filter(_is_media, list_files(root))
        if omitted := [file for file in files if make_absolute(file) not in known]:
            text = (
                f"{len(omitted)} file(s), such as {omitted[0]}, are not in the data set, and are "
                "not copied; to label them, pass their directory as another input"
            )
            inputs.notes.append(Note(str(root), text))
    return inputs


def _is_media(file: Path) -> bool:
    return is_image(file) or has_video_suffix(file)


def _read_labelled_inputs(reader: LabelReader, model_labels: Sequence[str]) -> Inputs:
    """Return the images of all splits of `reader`, and the unlisted images beside them."""
    merged, splits, keys = AnnotationCollector(), dict[Path, str](), reader.list_splits()
    for key in keys:
        collector = reader.read_split(key or None)
        merged.merge(collector)
        # A split's name becomes that of a directory. Without one, all images are training images.
        is_named = len(keys) > 1 or key in ("val", "test")
        split = re.sub(r"\W+", "-", key).strip("-") or "other" if is_named else ""
        splits = dict.fromkeys(collector.images, split) | splits
    check_has_images(reader.path, merged)
    class_names, names_by_class_id = _align_classes(reader.path, merged, model_labels)
    is_writable = reader.label_format.format_files is not None
    inputs = Inputs(
        list(dict.fromkeys(class_names.values())),
        names_by_class_id,
        reader.label_format if is_writable else coco.FORMAT,
        has_labels=True,
        notes=list(dict.fromkeys(merged.warnings)),
    )
    pairs = zip(model_labels, names_by_class_id, strict=True)
    if absent := [label for label, name in pairs if name is None]:
        inputs.notes.append(Note(str(reader.path), f"lacks the classes {absent}; none is added"))
    splits_by_directory = defaultdict(set)
    for image, (annotations, size) in merged.images.items():
        # An ignore region without a class applies to all, whichever name it gets.
        named = [
            each._replace(class_name=class_names.get(each.class_name, inputs.class_names[0]))
            for each in annotations
        ]
        inputs.sources.append(Source(image, splits[image], ImageAnnotations(named, size)))
        splits_by_directory[make_absolute(image.parent)].add(splits[image])
    if reader.path.is_dir():
        # Stems are compared, because a camera stores a raw file beside each JPEG.
        stems = {make_absolute(image).with_suffix("") for image in merged.images}
        for directory, (split, *others) in splits_by_directory.items():
            inputs.sources += [
                Source(file, "train" if others else split)
                for file in filter(is_image, list_directory(directory))
                if file.with_suffix("") not in stems
                and directory.is_relative_to(make_absolute(reader.path))
            ]
    return inputs


def _align_classes(
    path: Path, collector: AnnotationCollector, model_labels: Sequence[str]
) -> tuple[dict[str, str], list[str | None]]:
    """Return the new name of each class of `collector`, and that of each of `model_labels`.

    Classes without a box are kept, so that YOLO's class indices do not change.
    """
    used = list_classes(collector)
    names = list(dict.fromkeys([*map(normalize_nfc, collector.declared_classes), *used]))
    if names in UNNAMED_CLASS_LISTS and len(model_labels) == 1:
        return {names[0]: model_labels[0]}, [model_labels[0]]
    if not collector.declared_classes and all(
        name.isdecimal() and name == str(int(name)) and int(name) < _MAX_CLASS_INDEX
        for name in names
    ):
        names = list(map(str, range(max(map(int, names)) + 1)))
    new_names = {name: DEFAULT_LABEL if name == UNNAMED else name for name in names}
    names = list(new_names.values())
    matches = [match_class_names(label, names) for label in model_labels]
    if not any(matches):
        raise ValueError(
            f"{path}: has the classes {names}, but the model has {list(model_labels)}; rename "
            "them in the labels, or pass a directory with only the images"
        )
    return new_names, [each[0] if each else None for each in matches]
