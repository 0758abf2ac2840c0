"""The public data types: `Photo`, `Dataset` and `Note`."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cascado import boxes
from cascado._types import Floats, Indices, Pixels
from cascado.images import ImageLike, as_gray, as_pixels

_make_empty_boxes = partial(np.empty, (0, 4))


def decode_image(image: ImageLike, color: bool) -> Pixels:
    """Return `image` as (height, width, channels), with one channel unless `color` is set."""
    return as_pixels(image)[..., :3] if color else as_gray(image)[..., np.newaxis]


def describe_read_error(file: str, error: OSError | ValueError) -> str:
    """Return the message of `error` without the name of `file`."""
    return getattr(error, "strerror", None) or str(error).removeprefix(f"{file}: ")


def match_class_names(label: str, names: Sequence[str]) -> list[str]:
    """Return the item of `names` that equals `label`, or else those that differ only in case."""
    return [label] if label in names else [n for n in names if n.casefold() == label.casefold()]


class Note(NamedTuple):
    """A warning about `file`: `text` states the problem, and how it was handled."""

    file: str
    text: str

    def __str__(self) -> str:
        return f"{self.file}: {self.text}"


@dataclass(frozen=True, eq=False)
class Photo:
    """One image and the objects in it. Boxes are rows of left, top, right and bottom."""

    image: ImageLike
    objects_xyxy: Floats = field(default_factory=_make_empty_boxes)
    ignored_xyxy: Floats = field(default_factory=_make_empty_boxes)
    """Regions that are neither object nor background, such as crowds."""
    group: Hashable = None
    """Images of one group, such as crops of one source image, stay in the same split."""
    labelled_size: tuple[int, int] | None = None
    """The (width, height) that the label file records, if any."""
    object_visibility: Floats = field(default_factory=partial(np.empty, 0), kw_only=True)
    """The visible fraction of each object. Infinity, the default, means unoccluded."""
    ignored_visibility: Floats = field(default_factory=partial(np.empty, 0), kw_only=True)
    """The same for ignore regions that are one object each, which a Caltech subset may count.
    NaN, the default, marks a region that never counts."""
    others_xyxy: Floats = field(default_factory=_make_empty_boxes, kw_only=True)
    """Objects of the other classes. They count as background."""
    class_ids: Indices = field(default_factory=lambda: np.empty(0, np.intp), kw_only=True)
    """The index in `Dataset.labels` of each object's class. The default is 0."""

    def __post_init__(self) -> None:
        for name in ("objects_xyxy", "ignored_xyxy", "others_xyxy"):
            object.__setattr__(self, name, self._validate_boxes(getattr(self, name)))
        self._set_visibility("object_visibility", len(self.objects_xyxy), default=np.inf)
        self._set_visibility("ignored_visibility", len(self.ignored_xyxy), default=np.nan)
        if any(map(isnan, self.object_visibility.tolist())):
            raise ValueError(f"{self.name}: object_visibility holds NaN")
        object.__setattr__(self, "class_ids", self._validate_class_ids())

    @property
    def name(self) -> str:
        """The name that messages use: the image's path, if it has one."""
        return str(self.image) if isinstance(self.image, str | PathLike) else "an image in memory"

    def pixels(self, color: bool = True) -> Pixels:
        """Decode the image to (height, width, channels), with one channel unless `color` is set."""
        pixels = decode_image(self.image, color)
        height, width, _ = pixels.shape
        if self.labelled_size not in (None, (width, height)):
            raise ValueError(
                f"{self.name}: the image is {(width, height)} pixels, but its labels are for "
                f"{self.labelled_size}; was it resized or rotated after labelling?"
            )
        is_outside = boxes.compute_ioa(self.objects_xyxy, np.array([[0.0, 0, width, height]])) == 0
        if is_outside.any():
            box = self.objects_xyxy[is_outside.argmax()].tolist()
            raise ValueError(f"{self.name}: the box {box} lies outside the {width}x{height} image")
        return pixels

    def select_class(self, class_id: int) -> Photo:
        """Return the one-class view for `class_id`: other objects move to `others_xyxy`."""
        is_selected = self.class_ids == class_id
        if class_id == 0 and is_selected.all():
            return self
        return self.map_classes(np.where(is_selected, 0, -1))

    def map_classes(self, class_ids: Indices) -> Photo:
        """Return a copy with new `class_ids`, one per object; -1 moves it to `others_xyxy`."""
        is_kept = class_ids >= 0
        return replace(
            self,
            objects_xyxy=self.objects_xyxy[is_kept],
            object_visibility=self.object_visibility[is_kept],
            others_xyxy=np.vstack([self.others_xyxy, self.objects_xyxy[~is_kept]]),
            class_ids=class_ids[is_kept],
        )

    def _validate_class_ids(self) -> Indices:
        """Return `class_ids` as an array with a non-negative integer for each object."""
        class_ids, count = np.array(self.class_ids, ndmin=1), len(self.objects_xyxy)
        # The default fits any number of boxes, so that `dataclasses.replace` can change the boxes.
        if not np.count_nonzero(class_ids):
            return np.zeros(count, np.intp)
        if class_ids.shape != (count,) or class_ids.dtype.kind not in "iu" or class_ids.min() < 0:
            raise ValueError(
                f"{self.name}: class_ids is {class_ids.tolist()}; expected an integer >= 0 for "
                f"each of {count} boxes"
            )
        return class_ids.astype(np.intp)

    def _validate_boxes(self, xyxy: ArrayLike) -> Floats:
        """Return `xyxy` as an (n, 4) array; raise `ValueError` for an empty or non-finite box."""
        rows = np.array(xyxy, dtype=np.float64, ndmin=2)
        if rows.size == 0:
            return _make_empty_boxes()
        if rows.shape[1:] != (4,):
            raise ValueError(f"{self.name}: the boxes have shape {rows.shape}; expected (n, 4)")
        # An image has too few boxes to repay NumPy's overhead.
        for box in rows.tolist():
            if not (-inf < box[0] < box[2] < inf and -inf < box[1] < box[3] < inf):
                raise ValueError(f"{self.name}: the box {box} is empty or not finite")
        return rows

    def _set_visibility(self, name: str, count: int, default: float) -> None:
        """Validate the visibility field `name`, and store it as an array of `count` values."""
        fractions = np.array(getattr(self, name), dtype=np.float64, ndmin=1)
        is_default = isnan if isnan(default) else default.__eq__
        # Defaults fit any number of boxes, so that `dataclasses.replace` can change the boxes.
        if fractions.ndim == 1 and all(map(is_default, fractions.tolist())):
            fractions = np.array([default] * count)
        elif fractions.shape != (count,) or (fractions < 0).any():
            raise ValueError(
                f"{self.name}: {name} is {fractions.tolist()}; expected a fraction >= 0 for each "
                f"of {count} boxes"
            )
        object.__setattr__(self, name, fractions)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images in which every object of one or several classes is labelled."""

    photos: Sequence[Photo] = field(repr=False)
    label: str | Sequence[str] = "object"
    """The class name, or for several classes a tuple of names. `labels` is always a tuple."""
    cropped: bool = False
    """Whether each image is a crop around one object, with no background to learn from.
    Images without boxes among such crops are backgrounds."""
    notes: Sequence[Note] = field(default=(), repr=False)
    """A warning for everything that the reader repaired or skipped."""
    skipped_image_count: int = 0
    """The number of images that the labels list but the reader skipped, as missing or unreadable.
    They are not in `photos`."""
    validation: Dataset | None = field(default=None, repr=False, kw_only=True)
    """The data set's own validation split, with the same `labels`."""
    label_paths: Sequence[Path] = field(default=(), repr=False, kw_only=True)
    """The path that was read and its label files, of every split. Training never replaces them."""

    def __post_init__(self) -> None:
        names = [self.label] if isinstance(self.label, str) else self.label
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"label is {self.label!r}; expected a string or a list of strings")
        if not names or len(set(names)) < len(names):
            raise ValueError(f"label is {self.label!r}; expected one or more distinct names")
        object.__setattr__(self, "label", names[0] if len(names) == 1 else tuple(names))
        for photo in self.photos:
            if (class_id := photo.class_ids.max(initial=0)) >= len(names):
                raise ValueError(f"{photo.name}: the class id {class_id} has no name in {names}")
        if self.validation is not None and self.validation.labels != self.labels:
            raise ValueError(
                f"validation has the labels {self.validation.labels}; expected {self.labels}"
            )

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names, in the order of their ids."""
        return (self.label,) if isinstance(self.label, str) else tuple(self.label)

    def select_classes(self, labels: Sequence[str]) -> Dataset:
        """Return the data set with the classes `labels`, in that order.

        Names match exactly, or else ignoring case. A name without a match is a class without
        boxes. The objects of all other classes move to `others_xyxy`.
        """
        if tuple(labels) == self.labels:
            return self
        new_ids = np.full(len(self.labels), -1)
        for class_id, label in enumerate(labels):
            matches = match_class_names(label, self.labels)
            if len(matches) == 1 and (matches[0] == label or matches[0] not in labels):
                new_ids[self.labels.index(matches[0])] = class_id
        photos = [photo.map_classes(new_ids[photo.class_ids]) for photo in self.photos]
        validation = None if self.validation is None else self.validation.select_classes(labels)
        return replace(self, photos=photos, label=labels, validation=validation)

    @classmethod
    def from_patches(
        cls,
        patches: Iterable[ImageLike],
        box_xyxy: ArrayLike | None = None,
        *,
        label: str = "object",
        groups: Iterable[Hashable] | None = None,
    ) -> Dataset:
        """Create a training set from crops that show one object each.

        Parameters
        ----------
        patches
            An array of shape (n, height, width) or (n, height, width, channels), or any images.
        box_xyxy
            The object's box in every patch; the rest is context. By default, the whole patch.
        label
            The class name.
        groups
            For each patch, the image that it came from. Patches of one image are then never split
            between training and validation.
        """
        if isinstance(patches, str | PathLike):
            raise TypeError("patches is one path; pass cascado.datasets.image_files(directory)")
        if isinstance(patches, np.ndarray) and patches.ndim not in (3, 4):
            raise ValueError(f"patches has shape {patches.shape}; expected (n, height, width)")
        images = [as_pixels(patch) for patch in patches]
        keys = [None] * len(images) if groups is None else list(groups)
        if len(keys) != len(images):
            raise ValueError(f"there are {len(images)} patches but {len(keys)} groups")
        photos = []
        for pixels, key in zip(images, keys, strict=True):
            height, width = pixels.shape[:2]
            full_box = np.array([0.0, 0.0, width, height])
            box = full_box if box_xyxy is None else np.asarray(box_xyxy, dtype=np.float64)
            if box.shape != (4,) or (box[:2] < 0).any() or (box[2:] > full_box[2:]).any():
                raise ValueError(
                    f"box_xyxy {box.tolist()} is not a box in a {width}x{height} patch"
                )
            photos.append(Photo(pixels, box, group=key))
        return cls(photos, label, cropped=True)

    @property
    def object_count(self) -> int:
        """The number of labelled objects in all images. `len` counts the images."""
        return sum(len(photo.objects_xyxy) for photo in self.photos)

    def __len__(self) -> int:
        return len(self.photos)
