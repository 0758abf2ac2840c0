"""Reads and validates every split of a data set, and finds the images that several splits share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched, chain, compress
from pathlib import Path

import numpy as np
from PIL import Image

from cascado.datasets import Dataset, Note, Photo, Screened, screen_photo
from cascado.datasets.augmentation import find_source_groups
from cascado.datasets.builder import build_dataset
from cascado.datasets.label_reader import LabelReader
from cascado.images import as_gray
from cascado.threads import map_on_threads
from cascado.training.data.duplicates import find_copies
from cascado.training.data.reading import ignore_size_outliers
from cascado.training.image_cache import ImageStats

# Passing a small image to a thread alone would cost a good part of decoding it.
_BATCH_SIZE = 16
_THUMBNAIL_SIZE, _MIN_SAMPLES_PER_SIDE = (16, 16), 128


@dataclass
class Survey:
    """The usable images of a data set, and what is wrong with the others."""

    splits: dict[str, Dataset] = field(default_factory=dict)
    """By name, which is "" if there is no split. Each has its own classes and `notes`."""
    stats: dict[Photo, ImageStats] = field(default_factory=dict)
    errors: list[Exception] = field(default_factory=list)
    """The errors that would stop training or evaluation."""

    @property
    def labels(self) -> list[str]:
        """The class names of all splits."""
        return list(dict.fromkeys(name for data in self.splits.values() for name in data.labels))

    @property
    def training_split(self) -> str | None:
        """The name of the split that `cascado train` reads by default, if there is one."""
        names = list(self.splits)
        return "train" if "train" in names else names[0] if len(names) == 1 else None


def survey_dataset(
    reader: LabelReader, threads: int | None, on_progress: Callable[[str, int, int], None]
) -> Survey:
    """Decode each image of `reader`. `on_progress` gets a title, the done count and the total."""
    survey, names = Survey(), reader.list_splits()
    # VOC's `trainval` is the union of two other splits.
    if {"train", "val", "trainval"} <= set(names):
        names.remove("trainval")
    for name in names:
        try:
            collector, errors = reader.read_valid_files(name or None)
            survey.errors += errors
            if collector.images or not errors:
                survey.splits[name] = build_dataset(reader.path, collector, ())
        except ValueError as error:
            survey.errors.append(error)
    for name, dataset in survey.splits.items():
        photos, notes = [], list(dataset.notes)
        batches = batched(dataset.photos, _BATCH_SIZE, strict=False)
        results = chain.from_iterable(
            map_on_threads(lambda batch, _: list(map(_validate_photo, batch)), batches, threads)
        )
        for done_count, ((photo, _, image_notes), stats) in enumerate(results, 1):
            notes += image_notes
            if photo is not None and stats is not None:
                photos.append(photo)
                survey.stats[photo] = stats
            on_progress("Reading", done_count, len(dataset))
        if name == survey.training_split and not dataset.cropped:
            replacements, outlier_notes = ignore_size_outliers(photos)
            survey.stats |= {new: survey.stats[old] for old, new in replacements.items()}
            photos, notes = [replacements.get(it, it) for it in photos], notes + outlier_notes
        skipped_count = dataset.skipped_image_count + len(dataset) - len(photos)
        survey.splits[name] = replace(
            dataset, photos=photos, notes=notes, skipped_image_count=skipped_count
        )
    return survey


def _validate_photo(photo: Photo) -> tuple[Screened, ImageStats | None]:
    """Return the screened `photo` without its pixels, and those stats that a survey reads."""
    screened = screen_photo(photo, color=True)
    if screened.pixels is None:
        return screened, None
    height, width, channel_count = screened.pixels.shape
    # A strided view costs less than the resampling in `compute_image_stats`.
    y_step, x_step = (max(side // _MIN_SAMPLES_PER_SIDE, 1) for side in (height, width))
    samples = screened.pixels[y_step // 2 :: y_step, x_step // 2 :: x_step, channel_count // 2]
    thumbnail = Image.fromarray(samples).resize(
        _THUMBNAIL_SIZE, Image.Resampling.BILINEAR, reducing_gap=2
    )
    stats = ImageStats((width, height), channel_count > 1, 0, np.asarray(thumbnail), [])
    return screened._replace(pixels=None), stats


def find_shared_images(survey: Survey) -> Iterator[Note]:
    """Yield a warning for each image of `survey` that has a copy in an earlier split."""
    splits = survey.splits
    photos = [photo for data in splits.values() for photo in data.photos]
    split_ids = np.repeat(np.arange(len(splits)), [len(data) for data in splits.values()])
    names, paths = list(splits), [Path(photo.name) for photo in photos]
    thumbnails = [survey.stats[photo].thumbnail for photo in photos]
    copies = find_copies(thumbnails, split_ids, lambda index: as_gray(photos[index].image))
    originals = {index: (original, "looks the same as") for index, original in copies.items()}
    groups, first_indices = find_source_groups(paths), dict[str, int]()
    for index in compress(range(len(paths)), map(groups.__contains__, paths)):
        first = first_indices.setdefault(groups[paths[index]], index)
        if split_ids[first] != split_ids[index]:
            originals.setdefault(index, (first, "is named as a copy of"))
    for index, (original, relation) in sorted(originals.items()):
        text = f"in {names[split_ids[index]]}, {relation} {paths[original]}"
        yield Note(photos[index].name, f"{text}, in {names[split_ids[original]]}")
