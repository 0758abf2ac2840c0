"""The interface of a label format. Each format's module defines one instance, `FORMAT`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cascado.datasets.annotations import AnnotationCollector, ImageAnnotations
from cascado.datasets.image_resolver import ImageResolver
from cascado.datasets.label_set import LabelSet

type ImagesBySplit = Mapping[str, Mapping[str, ImageAnnotations]]
"""The images of each split, by file name. A data set without splits has one, named ""."""

type LabelFiles = Iterator[tuple[Path, str]]
"""The path below the data set's root, and the text, of each label file."""


class AnnotationFormat(NamedTuple):
    """The functions that detect, read and write one label format."""

    name: str
    """The name that error messages use."""
    suffixes: tuple[str, ...]
    """The lowercase suffixes of the files to test when a directory is scanned."""
    matches_format: Callable[[Path], bool]
    """Returns whether the content of a file is in this format."""
    read_annotations: Callable[[LabelSet, AnnotationCollector], None]
    """Adds the images and annotations of a label set to the collector."""
    is_per_image: bool = False
    """Whether each image has a label file of its own."""
    find_splits: Callable[[LabelSet, ImageResolver], list[LabelSet]] = lambda *_: []
    """Returns the splits that are declared within one label set."""
    format_files: Callable[[ImagesBySplit, Sequence[str]], LabelFiles] | None = None
    """Yields the label files for the images and the class names, if the format is writable."""


def get_image_directory(split: str) -> Path:
    """Return the directory of the images of `split`, below the root of a written data set."""
    return Path("images", split)
