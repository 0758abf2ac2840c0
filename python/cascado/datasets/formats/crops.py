"""Directories of crops: each image in `pos/` is one object, and those in `neg/` are backgrounds."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cascado.datasets.annotations import UNNAMED, Annotation, AnnotationCollector
from cascado.datasets.formats.base import AnnotationFormat
from cascado.datasets.label_set import LabelSet
from cascado.paths import casefold_name, is_image

_OPTIONAL_NOUN = r"([-_ ]?(images?|imgs?|samples?|crops?|examples?))?"
_POSITIVE = re.compile(rf"p|(pos|positives?){_OPTIONAL_NOUN}")
_NEGATIVE = re.compile(rf"n|(neg|negatives?|bg|backgrounds?){_OPTIONAL_NOUN}")
_NEGATED_NAME = re.compile(r"(?:no[nt]?[-_ ]|non)(.+)")


def find_label_sets(root: Path, files: list[Path]) -> list[LabelSet]:
    """Return a set of images, of `files` below `root`, for each parent of a positive directory."""
    images = list(filter(is_image, files))
    directories = {parent for image in images for parent in image.relative_to(root).parents}
    subdirectories = defaultdict(list)
    for directory in sorted(directories - {Path()}):
        subdirectories[root / directory.parent].append(root / directory)
    # Maps a positive or negative directory to its parent. Those nested in another are omitted.
    locations: dict[Path, Path] = {}
    for parent, children in sorted(subdirectories.items()):
        positive, negative = _classify_directories(children)
        if positive and locations.keys().isdisjoint((parent, *parent.parents)):
            locations |= dict.fromkeys(positive + negative, parent)
    images_by_location = defaultdict(list)
    for image in images:
        if location := next(filter(None, map(locations.get, image.parents)), None):
            images_by_location[location].append(image)
    return [LabelSet(location, tuple(members)) for location, members in images_by_location.items()]


def read_annotations(label_set: LabelSet, collector: AnnotationCollector) -> None:
    """Add the images of `label_set`, with a box that covers each positive one."""
    root = label_set.location
    directories = {image: root / image.relative_to(root).parts[0] for image in label_set.files}
    positive = set(_classify_directories(set(directories.values()))[0])
    collector.is_cropped = True
    for image, directory in directories.items():
        if directory in positive:
            collector.add_normalized(image, [Annotation(UNNAMED, [0, 0, 1, 1])])
        else:
            collector.add_image(image, [])


def _classify_directories(directories: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the positive and the negative `directories`; `cars/` and `non-cars/` are a pair."""
    names = {directory: casefold_name(directory.name) for directory in directories}
    known_names = set(names.values())
    negations = {
        name: match[1]
        for name in known_names
        if (match := _NEGATED_NAME.fullmatch(name)) and match[1] in known_names
    }
    negated = set(negations.values())
    return (
        [path for path, name in names.items() if _POSITIVE.fullmatch(name) or name in negated],
        [path for path, name in names.items() if _NEGATIVE.fullmatch(name) or name in negations],
    )


FORMAT = AnnotationFormat("directories of crops", (), lambda _: False, read_annotations)
