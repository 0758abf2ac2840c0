"""A set of label files that are read together, and the names of splits."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cascado.paths import casefold_name

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train(ing)?|val(id|idation)?|test(ing)?)(?![a-z])", re.IGNORECASE
)
_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass(frozen=True)
class LabelSet:
    """The label files of one format that belong to one split and one location."""

    location: Path
    """The file that labels many images, or the directory of per-image label files."""
    files: tuple[Path, ...]
    split: str | None = None
    """The split's name, if the labels declare it; otherwise it is inferred from the path."""
    list_file: Path | None = None
    """The file that lists the split's images, if they are a subset of those in `location`."""
    is_single_image: bool = False
    """Whether the user passed one per-image label file instead of its directory."""
    class_names: dict[str, str] = field(default_factory=dict)
    """YOLO's class names, keyed by class index."""
    has_keypoints: bool = False
    backgrounds: tuple[Path, ...] = ()
    """YOLO's images without a label file."""
    missing_paths: tuple[tuple[Path, str], ...] = ()
    """(listing file, cause) for each path that the split lists but that does not exist."""

    @property
    def is_single_file(self) -> bool:
        """Whether `location` is one file that labels many images."""
        return self.files == (self.location,)


def find_split_word(name: str) -> str | None:
    """Return the first split word in `name`, such as `val` in `instances_val2017`, or None."""
    match = _SPLIT_WORD.search(name)
    return match[0] if match else None


def normalize_split_name(name: str) -> str:
    """Return a key that is equal for the synonyms of a split, such as `Valid` and `val`."""
    return _SYNONYMS.get(casefold_name(name), casefold_name(name))
