"""Reads and validates every image once, ignores stray boxes, and splits the data."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cascado import boxes
from cascado._types import Bools
from cascado.datasets import Dataset, Note, Photo, Screened, screen_photo
from cascado.training.config import Window
from cascado.training.data.split import MIN_CLASS_COUNT, DatasetSplit, split_dataset
from cascado.training.image_cache import ImageCache, ImageStats, compute_image_stats

_logger = logging.getLogger("cascado")

# Outliers lie below a gap of this ratio in the sorted sizes, and are few.
_MIN_GAP_RATIO = 2.5
_MAX_OUTLIER_COUNT, _MAX_OUTLIER_FRACTION = 5, 0.05


@dataclass(frozen=True)
class TrainingData:
    """The usable images of a run, with their labels repaired."""

    dataset: Dataset
    """Its `notes` include those of the images."""
    extra_backgrounds: Sequence[Photo]
    extra_validation: Sequence[Photo]
    """The images of the data set's own validation split."""
    stats: Mapping[Photo, ImageStats]
    split: DatasetSplit
    photos_with_outliers: Sequence[Photo]
    """The images of `dataset` before their size outliers became ignore regions."""

    def count_scanned_pixels(self, photo: Photo, window: Window) -> float:
        """Return the area of `photo` after the upscaling that `window` needs: a scan's cost."""
        # Mosaics and synthetic images were never read, and are arrays.
        width, height = (
            self.stats[photo].size if photo in self.stats else photo.pixels().shape[1::-1]
        )
        return float(width * height) * window.upscaling**2

    def compute_checksum(self) -> int:
        """Return 64 bits: the CRC-32 of the split, then that of the images, boxes and groups."""
        photos = [*self.dataset.photos, *self.extra_backgrounds, *self.extra_validation]
        validation, checksum = (
            {*self.split.validation_objects, *self.split.validation_backgrounds},
            0,
        )
        for photo in photos:
            regions = photo.objects_xyxy, photo.ignored_xyxy, photo.others_xyxy
            record = self.stats[photo].checksum, photo.group, [xyxy.tolist() for xyxy in regions]
            # Nothing is added for one class, whose ids are all zero.
            checksum = zlib.crc32(np.trim_zeros(photo.class_ids).astype("<i4").tobytes(), checksum)
            checksum = zlib.crc32(repr(record).encode(), checksum)
        return zlib.crc32(bytes(photo in validation for photo in photos)) << 32 | checksum


def read_training_data(
    dataset: Dataset, backgrounds: Sequence[Photo], cache: ImageCache, rng: np.random.Generator
) -> TrainingData:
    """Decode every image into `cache`, log each repair and skipped image, and split the rest."""
    stats: dict[Photo, ImageStats] = {}
    notes = list(dataset.notes)

    def validate_photo(photo: Photo) -> tuple[Screened, ImageStats | None]:
        screened = screen_photo(photo, cache.color)
        if screened.photo is None or screened.pixels is None or not screened.pixels.size:
            return screened, None
        return screened, compute_image_stats(screened.photo, screened.pixels)

    def read_photos(photos: Sequence[Photo], name: str, skipped_count: int = 0) -> list[Photo]:
        """Return the usable `photos`. If most are not, training on the rest would hide why."""
        usable = []
        for done, (screened, image_stats) in enumerate(cache.map_photos(validate_photo, photos), 1):
            notes.extend(screened.notes)
            if screened.photo is not None and screened.pixels is not None:
                cache.add(screened.photo, screened.pixels)
                assert image_stats is not None
                usable.append(screened.photo)
                stats[screened.photo] = image_stats
            cache.progress.report("reading", done, len(photos))
        if 2 * len(usable) < (total_count := len(photos) + skipped_count):
            example = f", such as {notes[-1]}" if notes else ""
            raise ValueError(
                f"{total_count - len(usable)} of {total_count} {name} are unusable{example}; "
                "restore them, or remove them from the data"
            )
        return usable

    photos = read_photos(dataset.photos, "images", dataset.skipped_image_count)
    backgrounds = read_photos(backgrounds, "backgrounds")
    validation, validation_photos = dataset.validation, []
    if validation is not None:
        notes += validation.notes
        skipped_count = validation.skipped_image_count
        validation_photos = read_photos(validation.photos, "validation images", skipped_count)
    replacements, outlier_notes = ({}, []) if dataset.cropped else ignore_size_outliers(photos)
    if validation_photos and any(len(photo.objects_xyxy) for photo in photos):
        replacements |= _ignore_untrained_classes(photos, validation_photos)
        validation_photos = [replacements.get(it, it) for it in validation_photos]
    for old, new in replacements.items():
        stats[new] = stats[old]
        cache.replace_photo(old, new)
    notes += outlier_notes
    cache.checksums = {photo: image_stats.checksum for photo, image_stats in stats.items()}
    for note in notes:
        _logger.warning("%s: %s", *note)
    dataset = replace(dataset, photos=[replacements.get(it, it) for it in photos], notes=notes)
    if any(len(photo.objects_xyxy) for photo in validation_photos) and not dataset.cropped:
        split = DatasetSplit.from_photos([*dataset.photos, *backgrounds], validation_photos)
    else:
        split = split_dataset(dataset, backgrounds, stats, rng, cache.map_with_progress)
    _check_class_counts(dataset.labels, split)
    return TrainingData(dataset, backgrounds, validation_photos, stats, split, photos)


def _check_class_counts(labels: Sequence[str], split: DatasetSplit) -> None:
    """Raise `ValueError` if there is no training box, and warn of each rare class of several."""
    if not split.train_objects:
        raise ValueError(f"the training images have no boxes of {', '.join(map(repr, labels))}")
    class_ids = np.concatenate([photo.class_ids for photo in split.train_objects])
    for label, count in zip(labels, np.bincount(class_ids, minlength=len(labels)), strict=True):
        if len(labels) > 1 and count < MIN_CLASS_COUNT:
            _logger.warning("the class %r has only %d training boxes; add more", label, count)


def ignore_size_outliers(photos: Sequence[Photo]) -> tuple[dict[Photo, Photo], list[Note]]:
    """Map each of `photos` with far too small boxes to a copy that ignores them; list warnings."""
    image_sizes = [boxes.compute_mean_sizes(photo.objects_xyxy) for photo in photos]
    sizes = np.sort(np.concatenate([[], *image_sizes]))
    max_count = min(max(_MAX_OUTLIER_COUNT, _MAX_OUTLIER_FRACTION * len(sizes)), len(sizes) / 3)
    gaps = np.flatnonzero((sizes[1:] >= _MIN_GAP_RATIO * sizes[:-1])[: int(max_count)])
    if not len(gaps):
        return {}, []
    min_size, replacements, notes = sizes[gaps[-1] + 1], {}, []
    # A class whose boxes are all that small is a class of small objects.
    pairs = list(zip(photos, image_sizes, strict=True))
    large_classes = np.unique(
        np.concatenate([it.class_ids[each >= min_size] for it, each in pairs])
    )
    for photo, object_sizes in pairs:
        is_outlier = (object_sizes < min_size) & np.isin(photo.class_ids, large_classes)
        if is_outlier.any():
            replacements[photo] = _ignore_objects(photo, is_outlier)
            cause = f"is far smaller than the other objects, from {min_size:.0f} pixels; ignored"
            for box in photo.objects_xyxy[is_outlier].round().tolist():
                notes.append(Note(photo.name, f"the box {box} {cause}"))
    return replacements, notes


def _ignore_untrained_classes(
    train: Sequence[Photo], validation: Sequence[Photo]
) -> dict[Photo, Photo]:
    """Map each of `validation` with a class that `train` lacks to a copy that ignores it."""
    class_ids = list({class_id for photo in train for class_id in photo.class_ids})
    masks = {photo: np.isin(photo.class_ids, class_ids, invert=True) for photo in validation}
    return {photo: _ignore_objects(photo, mask) for photo, mask in masks.items() if mask.any()}


def _ignore_objects(photo: Photo, is_ignored: Bools) -> Photo:
    """Return a copy of `photo` in which the objects of the mask `is_ignored` are ignore regions."""
    return replace(
        photo,
        objects_xyxy=photo.objects_xyxy[~is_ignored],
        object_visibility=photo.object_visibility[~is_ignored],
        class_ids=photo.class_ids[~is_ignored],
        ignored_xyxy=np.vstack([photo.ignored_xyxy, photo.objects_xyxy[is_ignored]]),
        ignored_visibility=np.empty(0),
    )
