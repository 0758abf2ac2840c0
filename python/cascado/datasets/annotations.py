"""The format-independent result of reading labels: each image's annotations, of all classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascado.datasets.dataset import Note, describe_read_error
from cascado.datasets.image_resolver import ImageResolver
from cascado.images import read_image_header
from cascado.paths import normalize_nfc

UNNAMED = ""
"""The class name of an annotation that has none."""


class Annotation(NamedTuple):
    """One labelled box. An ignore region of the class `UNNAMED` applies to every class."""

    class_name: str
    xyxy: Sequence[float]
    """As in the label file, so possibly empty or with swapped corners."""
    is_ignored: bool = False
    visibility: float | None = None
    """The visible fraction, as in `Photo`, or None if the label file gives none."""


class ImageAnnotations(NamedTuple):
    """The annotations of one image, in pixels."""

    annotations: list[Annotation]
    size: tuple[int, int]
    """The (width, height) that the label file records, with 0 for an unknown value."""


@dataclass
class AnnotationCollector:
    """Collects the annotations, class names and warnings that a format's reader produces."""

    resolver: ImageResolver = field(default_factory=ImageResolver)
    images: dict[Path, ImageAnnotations] = field(default_factory=dict)
    warnings: list[Note] = field(default_factory=list)
    skipped_images: set[Note] = field(default_factory=set)
    """One of `warnings` for each image that is missing or unreadable."""
    declared_classes: list[str] = field(default_factory=list)
    """The class names that the label files declare, in their order."""
    default_class: str | None = None
    class_aliases: dict[str, str] = field(default_factory=dict)
    """Maps a lowercase alias, such as a YOLO class index, to its class name."""
    is_cropped: bool = False

    def add_image(
        self, image: Path, annotations: Iterable[Annotation], size: tuple[int, int] = (0, 0)
    ) -> None:
        """Add `annotations`, in pixels, to `image`; `size` is its recorded (width, height)."""
        self.images.setdefault(image, ImageAnnotations([], size)).annotations.extend(
            Annotation(normalize_nfc(class_name), tuple(xyxy), is_ignored, visibility)
            for class_name, xyxy, is_ignored, visibility in annotations
        )

    def add_normalized(self, image: Path, annotations: Iterable[Annotation]) -> None:
        """Add `annotations`, in fractions of the upright `image`; skip an unreadable image."""
        try:
            scale = read_image_header(image).size * 2
        except (OSError, ValueError) as error:
            return self.skip_image(image, describe_read_error(str(image), error))
        scaled = (box._replace(xyxy=np.multiply(box.xyxy, scale).tolist()) for box in annotations)
        self.add_image(image, scaled)

    def add_warning(self, file: Path, text: str) -> None:
        self.warnings.append(Note(str(file), text))

    def skip_image(self, file: Path, cause: str) -> None:
        """Count an image as skipped, with a warning that names `file` and `cause`."""
        self.add_warning(file, f"{cause}; skipped")
        self.skipped_images.add(self.warnings[-1])

    def resolve_listed_image(self, label_file: Path, path: str, split: str = "") -> Path | None:
        """Return the image at `path`, one of many in `label_file`, or skip it and return None."""
        if not (image := self.resolver.register_listed_image(label_file, path, split)):
            self.skip_image(label_file, f"cannot find {path!r} beside the label file or in images/")
        return image

    def resolve_paired_image(self, label_file: Path, path: str | None = None) -> Path | None:
        """Return the image of the per-image `label_file`, or skip it and return None.

        `path` is the image path that the file records, if any.
        """
        if not (image := self.resolver.register_paired_image(label_file, path)):
            name = repr(path) if path else f"an image named {label_file.stem!r}"
            self.skip_image(label_file, f"cannot find {name} beside the label file or in images/")
        return image

    def merge(self, other: AnnotationCollector) -> None:
        """Add the content of `other`, without repeating annotations of overlapping splits."""
        for image, (annotations, size) in other.images.items():
            existing = self.images.setdefault(image, ImageAnnotations([], size)).annotations
            known = set(existing)
            added = [annotation for annotation in annotations if annotation not in known]
            if added and known:
                self.add_warning(image, "several label files give different boxes; all were kept")
            existing += added
        self.warnings += other.warnings
        self.skipped_images |= other.skipped_images
        self.declared_classes += other.declared_classes
        self.default_class = other.default_class
        self.class_aliases |= other.class_aliases
        self.is_cropped = other.is_cropped
