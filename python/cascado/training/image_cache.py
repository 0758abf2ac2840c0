"""The pixels of a run: decodes images on threads, caches and summarizes them, and scans them."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cascado import _core, boxes
from cascado._types import Floats, Indices, Pixels
from cascado.datasets import Photo
from cascado.model import Model
from cascado.threads import map_on_threads
from cascado.training.progress import Phase, ProgressTracker

_THUMBNAIL_SIZE, _SAMPLES_PER_SIDE = 24, 96
_OBJECT_THUMBNAIL_COUNT, _CONTEXT_FACTOR = 2, 2.5
# JPEG compression leaves this much mean chroma in a gray image.
_MAX_GRAY_CHROMA = 0.5

_CAPACITY_BYTES = 256 << 20


class ImageStats(NamedTuple):
    """The properties of one decoded image."""

    size: tuple[int, int]
    """The width and height."""
    is_color: bool
    checksum: int
    thumbnail: Pixels
    object_thumbnails: list[Pixels]
    """Those of the largest objects with their context."""


def compute_image_stats(photo: Photo, image: Pixels) -> ImageStats:
    """Return the properties of `image`, which holds the pixels of `photo`."""
    height, width, _ = image.shape
    sample = image[::8, ::8].astype(np.int16)
    is_color = np.abs(sample - sample[..., -1:]).mean(axis=(0, 1)).max() > _MAX_GRAY_CHROMA
    sizes = boxes.compute_mean_sizes(photo.objects_xyxy)
    object_thumbnails = []
    for index in np.argsort(-sizes, kind="stable")[:_OBJECT_THUMBNAIL_COUNT]:
        center = photo.objects_xyxy[index].reshape(2, 2).mean(axis=0)
        radius = max(_CONTEXT_FACTOR * sizes[index], _THUMBNAIL_SIZE) / 2
        object_thumbnails.append(_create_thumbnail(image, [*center - radius, *center + radius]))
    thumbnail = _create_thumbnail(image, (0, 0, width, height))
    checksum = compute_image_checksum(image)
    return ImageStats((width, height), bool(is_color), checksum, thumbnail, object_thumbnails)


def _create_thumbnail(image: Pixels, xyxy: Sequence[float]) -> Pixels:
    """Return the box `xyxy` of the middle channel of `image`, edge-padded and resized."""
    left, top, right, bottom = xyxy
    positions = (np.arange(_SAMPLES_PER_SIDE) + 0.5) / _SAMPLES_PER_SIDE
    rows = (top + positions * (bottom - top)).clip(0, image.shape[0] - 1).astype(np.intp)
    columns = (left + positions * (right - left)).clip(0, image.shape[1] - 1).astype(np.intp)
    samples = Image.fromarray(image[rows[:, np.newaxis], columns, image.shape[2] // 2])
    return np.asarray(samples.resize((_THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR))


def compute_image_checksum(image: Pixels) -> int:
    """Return the CRC-32 of the shape of `image` and of at least 128 of its rows, evenly spaced."""
    rows = image[:: max(len(image) // 128, 1)]
    return zlib.crc32(rows.tobytes(), zlib.crc32(repr(image.shape).encode()))


class ImageCache:
    """The source of all pixels in training. The first `capacity_bytes` are decoded only once."""

    def __init__(
        self,
        color: bool,
        threads: int | None,
        progress: ProgressTracker | None = None,
        capacity_bytes: int = _CAPACITY_BYTES,
    ) -> None:
        self.color = color
        self.threads = min(threads or _core.get_cpu_count(), _core.get_cpu_count())
        self.progress = progress or ProgressTracker()
        self._images: dict[Photo, Pixels] = {}
        self._free_bytes = capacity_bytes
        self.checksums: dict[Photo, int] = {}
        """Each image that is decoded again must still have this checksum."""

    def iter_images(
        self, photos: Sequence[Photo], phase: Phase | None = None
    ) -> Iterator[tuple[Photo, Pixels]]:
        """Yield each of `photos` with its (height, width, channels) pixels, in order.

        With a `phase`, progress is reported whenever the caller has processed an image.
        """
        cached = {photo for photo in photos if photo in self._images}
        decoded = self.map_photos(
            self.decode_photo, [photo for photo in photos if photo not in cached]
        )
        for done, photo in enumerate(photos, 1):
            if photo in cached:
                yield photo, self._images[photo]
            else:
                self.add(photo, image := next(decoded))
                yield photo, image
            if phase is not None:
                self.progress.report(phase, done, len(photos))

    def detect_objects(
        self, model: Model, photos: Sequence[Photo], phase: Phase, is_gray: bool = False
    ) -> list[tuple[Photo, Floats, Floats, Indices]]:
        """Return each of `photos` with the boxes, raw scores and class ids of its detections.

        Progress is reported as `phase`. With `is_gray`, the images are converted to gray first.
        """
        detector, results = model.to_detector()._model, []
        threads = max(self.threads // max(len(photos), 1), 1)

        def scan_photo(photo: Photo) -> tuple[Pixels, tuple[Floats, Floats, Indices]]:
            image = self._images[photo] if photo in self._images else self.decode_photo(photo)
            pixels = _core.to_gray(image)[..., np.newaxis] if is_gray else image
            xyxy, _, raw_scores, ids = detector.detect(pixels, "rgb", None, None, -np.inf, threads)
            return image, (xyxy.astype(np.float64), raw_scores, ids.astype(np.intp))

        for photo, (image, row) in zip(photos, self.map_photos(scan_photo, photos), strict=True):
            if photo not in self._images:
                self.add(photo, image)
            results.append((photo, *row))
            self.progress.report(phase, len(results), len(photos))
        return results

    def map_photos[Item, Result](
        self, function: Callable[[Item], Result], photos: Sequence[Item]
    ) -> Iterator[Result]:
        """Apply `function` to each of `photos` on the cache's threads, lazily and in order."""
        # One worker would read ahead while the caller works, which makes two threads.
        if self.threads == 1:
            return map(function, photos)
        return map_on_threads(lambda photo, _: function(photo), photos, self.threads)

    def map_with_progress[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield the results of `map_photos`, and repeat the last progress report for each."""
        for result in self.map_photos(function, items):
            self.progress.repeat_report()
            yield result

    def add(self, photo: Photo, image: Pixels) -> None:
        """Store `image` as the pixels of `photo`, if the capacity allows."""
        if not image.size:
            raise ValueError(f"{photo.name}: the image is empty")
        if image.size <= self._free_bytes:
            self._images[photo] = image
            self._free_bytes -= image.size

    def replace_photo(self, old: Photo, new: Photo) -> None:
        """Use the stored pixels of `old` for `new`, which has the same image and other labels."""
        if old in self._images:
            self._images[new] = self._images[old]

    def decode_photo(self, photo: Photo) -> Pixels:
        """Return the pixels of `photo` without storing them. Their checksum must not change."""
        image = photo.pixels(self.color)
        if photo in self.checksums and self.checksums[photo] != compute_image_checksum(image):
            raise ValueError(f"{photo.name}: the image was modified during training")
        return image
