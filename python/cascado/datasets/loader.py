"""The entry points that read data sets, backgrounds and image lists from paths."""

import errno
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cascado._types import StrPath
from cascado.datasets.dataset import Dataset, Note, Photo
from cascado.images import ImageLike
from cascado.paths import is_image, list_files

if TYPE_CHECKING:
    from cascado.datasets.label_reader import LabelReader

type Backgrounds = StrPath | Dataset | Iterable[Dataset | ImageLike]


def read_dataset(
    path: StrPath,
    label: str | Sequence[str] | None = None,
    *,
    split: str | None = None,
    default_split: str | None = None,
) -> Dataset:
    """Read a directory as a labelling tool exported it, or a label file.

    The format is detected from the content. No image is kept in memory. The result's `notes` has
    a warning for everything that was repaired or skipped, such as empty boxes and missing images.

    Parameters
    ----------
    label
        The class or classes to read; by default all. The other classes count as background.
    split
        The split to read, such as `"train"`; required if there are several. `"train+val"` joins
        two, and `"all"` joins them all. The training split comes with the data set's `validation`.
    default_split
        The split to read if `split` is None and the data set has one of this name.
    """
    # The readers of all formats are slow to import, and OpenCV's commands need none of them.
    from cascado.datasets.builder import build_dataset
    from cascado.datasets.label_reader import LabelReader
    from cascado.datasets.label_set import normalize_split_name

    reader = LabelReader(check_exists(path))
    if split is None and default_split and normalize_split_name(default_split) in reader.splits:
        split = default_split
    labels = [label] if isinstance(label, str) else label or ()
    dataset = build_dataset(reader.path, reader.read_split(split), labels)
    dataset = replace(dataset, label_paths=reader.label_paths)
    if normalize_split_name(split or "") != "train" or "val" not in reader.splits:
        return dataset
    return _attach_validation(reader, dataset)


def _attach_validation(reader: LabelReader, training: Dataset) -> Dataset:
    """Return `training` with the images of the split `val` that are in no other split.

    An invalid split only adds a warning.
    """
    from cascado.datasets.builder import build_validation

    path = reader.path
    try:
        collector = reader.read_preferred_format("val")
        test_images = reader.read_preferred_format("test").images if "test" in reader.splits else {}
        other_images = [photo.name for photo in training.photos] + list(map(str, test_images))
        excluded = set(map(os.path.realpath, other_images))
        for image in [it for it in collector.images if os.path.realpath(it) in excluded]:
            del collector.images[image]
        if not collector.images and not collector.skipped_images:
            return training
        validation = build_validation(path, collector, training)
    except (OSError, ValueError) as error:
        note = Note(str(path), f"the validation split is not used: {error}")
        return replace(training, notes=[*training.notes, note])
    return replace(training, validation=validation) if validation.object_count else training


def read_backgrounds(backgrounds: Backgrounds) -> list[Photo]:
    """Return a `Photo` per image of a directory, file, array or data set, or a list of them."""
    is_single = isinstance(backgrounds, str) or not isinstance(backgrounds, Iterable)
    if isinstance(backgrounds, np.ndarray):
        is_single = backgrounds.ndim == 2 or backgrounds.shape[2:] in [(1,), (3,), (4,)]
    photos: list[Photo] = []
    for item in [backgrounds] if is_single else backgrounds:  # type: ignore[union-attr]
        if isinstance(item, Dataset):
            photos.extend(item.photos)
        elif isinstance(item, str | os.PathLike):
            photos.extend(Photo(file) for file in image_files(item))
        else:
            photos.append(Photo(item))  # type: ignore[arg-type]
    return photos


def image_files(path: StrPath) -> list[Path]:
    """Return the sorted image files at any depth of the directory `path`, or the file `path`."""
    path = check_exists(path)
    files = list(filter(is_image, list_files(path))) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path}: the directory holds no images")
    return files


def check_exists(path: StrPath) -> Path:
    """Return `path` as a `Path`, or raise `FileNotFoundError`."""
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return Path(path)
