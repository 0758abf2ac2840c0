"""Composes training images from labelled ones, with random scale, offset, mirroring and color."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from cascado import _core
from cascado._types import Floats, Indices, Pixels
from cascado.boxes import compute_box_sizes, mirror_boxes
from cascado.datasets import Photo
from cascado.images import to_pil_image
from cascado.training.network.layers import Floats32

_STORED_ZOOM, _CACHE_BYTES = 1.2, 1.5e9
_MAX_ZOOM, _MAX_STRETCH = 1.5, 1.15
_MAX_SHIFT = 0.12
# The other tiles show a random position of a random image, which may have no object.
_OBJECT_TILE_PROBABILITY = 0.8
# A box with less of its area visible is ignored.
_MIN_VISIBLE_FRACTION = 0.35
_FILL_YCBCR = np.array([114, 128, 128], np.uint8).reshape(3, 1, 1)


class AugmentedImage(NamedTuple):
    """A training image and its labels, in its own pixels."""

    pixels: Pixels
    objects_xyxy: Floats32
    class_ids: Indices
    ignored_xyxy: Floats32


class ReducedImageCache:
    """Keeps images at a little over the network's input size, as many as fit in 1.5 GB."""

    def __init__(self, decode_photo: Callable[[Photo], Pixels], input_size: float) -> None:
        self._decode_photo, self._max_size = decode_photo, _STORED_ZOOM * input_size
        self._images: dict[Photo, tuple[Pixels, float]] = {}

    def select_photos(
        self, photos: Sequence[Photo], max_count: float, fraction: float
    ) -> list[Photo]:
        """Return as many of `photos` as fit, and evict the others.

        As `fraction` goes from 0 to 1, the selection slides over `max_count` of `photos` in a fixed
        random order, so that each is decoded once.
        """
        capacity = math.ceil(_CACHE_BYTES / (3 * self._max_size**2))
        if len(photos) <= capacity:
            return list(photos)
        start = int(fraction * max(min(max_count, len(photos)) - capacity, 0))
        order = np.random.default_rng(0).permutation(len(photos)).tolist()
        selected = [photos[index] for index in order[start : start + capacity]]
        if not any(len(photo.objects_xyxy) for photo in selected):
            selected.append(max(photos, key=lambda photo: len(photo.objects_xyxy)))
        self._images = {photo: self._images[photo] for photo in selected if photo in self._images}
        return selected

    def get_image(self, photo: Photo) -> tuple[Pixels, float]:
        """Return the reduced pixels of `photo`, and their scale relative to the original."""
        if photo in self._images:
            return self._images[photo]
        image = self._decode_photo(photo)
        height, width, _ = image.shape
        scale = min(self._max_size / (width * height) ** 0.5, 1)
        size = max(round(scale * width), 1), max(round(scale * height), 1)
        reduced = to_pil_image(image).resize(size, Image.Resampling.BILINEAR, reducing_gap=1.5)
        return self._images.setdefault(photo, (np.atleast_3d(np.asarray(reduced)), scale))


@dataclass(frozen=True)
class ImageAugmenter:
    """Creates square images of `canvas_size` pixels from `photos`."""

    photos: Sequence[Photo]
    ignored_xyxy: Mapping[Photo, Floats]
    """An entry replaces the ignore regions of its photo."""
    get_image: Callable[[Photo], tuple[Pixels, float]]
    """Returns the pixels of a photo, and their scale relative to its boxes."""
    input_size: float
    """At a zoom of 1, an image has the area of a square of this size."""
    canvas_size: int
    mosaic_probability: float
    is_mirrored: bool

    def sample_image(self, rng: np.random.Generator) -> AugmentedImage:
        """Return a random (3, size, size) YCbCr image: a region of one photo, or a 2x2 mosaic."""
        size = self.canvas_size
        tiles = [(0, 0, size, size)]
        if rng.random() < self.mosaic_probability:
            x, y = (size * rng.uniform(0.3, 0.7, 2)).astype(int).tolist()
            tiles = [(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)]
        planes, parts = np.empty((3, size, size), np.uint8), []
        for left, top, right, bottom in tiles:
            xyxy, class_ids, ignored = self._fill_tile(planes[:, top:bottom, left:right], rng)
            offset = np.array([left, top, left, top])
            parts.append((xyxy + offset, class_ids, ignored + offset))
        xyxy, class_ids, ignored = map(np.concatenate, zip(*parts, strict=True))
        if self.is_mirrored and rng.random() < 0.5:
            planes = planes[..., ::-1].copy()
            xyxy, ignored = mirror_boxes(xyxy, size), mirror_boxes(ignored, size)
        return AugmentedImage(
            planes, xyxy.astype(np.float32), class_ids, ignored.astype(np.float32)
        )

    @cached_property
    def _object_table(self) -> tuple[Indices, Floats, Floats]:
        """The photo index and the center of each object, and the cumulative sampling weights."""
        xyxy = np.concatenate([photo.objects_xyxy for photo in self.photos])
        photo_indices, weights = compute_object_weights(self.photos)
        return photo_indices, (xyxy[:, :2] + xyxy[:, 2:]) / 2, weights.cumsum()

    def _fill_tile(self, tile: Pixels, rng: np.random.Generator) -> tuple[Floats, Indices, Floats]:
        """Fill `tile` from a random photo; return its objects, classes and ignore regions."""
        photo_indices, centers, cumulative_weights = self._object_table
        index = int(np.searchsorted(cumulative_weights[:-1], rng.random()))
        shows_object = rng.random() < _OBJECT_TILE_PROBABILITY
        photo = self.photos[
            int(photo_indices[index] if shows_object else rng.integers(len(self.photos)))
        ]
        image, box_scale = self.get_image(photo)
        image_size, tile_size = np.array(image.shape[1::-1]), np.array(tile.shape[:0:-1])
        zoom = (
            self.input_size / image_size.prod() ** 0.5 * _MAX_ZOOM ** rng.triangular(-1.3, 0, 1.1)
        )
        zoom = zoom * _MAX_STRETCH ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        anchor = centers[index] * box_scale if shows_object else image_size * rng.random(2)
        # The anchor lies anywhere in the tile, as long as the image covers most of what it can.
        slack, margin = tile_size - zoom * image_size, _MAX_SHIFT * tile_size * rng.random(2)
        offset = tile_size * rng.uniform(0.15, 0.85, 2) - zoom * anchor
        offset = offset.clip(np.minimum(slack, 0) - margin, np.maximum(slack, 0) + margin)

        start = np.ceil(offset).clip(0, tile_size - 1).astype(int)
        end = (offset + zoom * image_size).clip(start + 1, tile_size).astype(int)
        tile[:] = _FILL_YCBCR
        planes = _resample_region(image, (start - offset) / zoom, zoom, end - start)
        tile[:, start[1] : end[1], start[0] : end[0]] = augment_colors(planes, rng)

        def transform_boxes(xyxy: Floats) -> tuple[Floats, Floats]:
            xyxy = xyxy * np.tile(zoom * box_scale, 2) + np.tile(offset, 2)
            clipped = xyxy.clip(np.tile(start, 2), np.tile(end, 2))
            clipped_areas, areas = (compute_box_sizes(it).prod(axis=1) for it in (clipped, xyxy))
            return clipped, clipped_areas / areas

        xyxy, visibility = transform_boxes(photo.objects_xyxy)
        ignored, _ = transform_boxes(self.ignored_xyxy.get(photo, photo.ignored_xyxy))
        is_visible = visibility >= _MIN_VISIBLE_FRACTION
        ignored = np.vstack([ignored, xyxy[~is_visible & (visibility > 0.1)]])
        return xyxy[is_visible], photo.class_ids[is_visible], ignored


def compute_object_weights(photos: Sequence[Photo]) -> tuple[Indices, Floats]:
    """Return the photo index of each object of `photos`, and the probability of sampling it."""
    counts = [len(photo.objects_xyxy) for photo in photos]
    class_ids = np.concatenate([photo.class_ids for photo in photos])
    # Neither crowded images nor common classes may take most of the samples.
    weights = 1 / np.repeat(counts, counts) ** 0.5
    weights /= np.bincount(class_ids, weights)[class_ids] ** 0.5
    return np.repeat(np.arange(len(counts)), counts), weights / weights.sum()


def _resample_region(image: Pixels, corner: Floats, zoom: Floats, size: Indices) -> Pixels:
    """Return YCbCr planes of `size` that show `image` from `corner`, enlarged by `zoom`."""
    # Only the part that is shown is converted.
    start = (corner - 2).clip(0, np.array(image.shape[1::-1]) - 1).astype(int)
    padded_end, min_end = corner + size / zoom + 3, start + 1
    end = np.maximum(padded_end, min_end).astype(int)
    (x, y), (x_step, y_step) = (corner - start).tolist(), (1 / zoom).tolist()
    warp = [[x_step, 0, x, 0, 0, 0], [0, y_step, y, 0, 0, 0]]
    (left, top), (right, bottom) = start, end
    part = image[top:bottom, left:right]
    planes: Pixels = _core.warp_windows(part, [warp], int(size[0]), int(size[1]), True)[0]
    return planes


def augment_colors(planes: Pixels, rng: np.random.Generator) -> Pixels:
    """Return YCbCr `planes` with a random brightness, contrast, saturation and white balance."""
    brightness, contrast, saturation = np.exp(rng.uniform(-1, 1, 3) * [0.3, 0.2, 0.4])
    gains = brightness * np.array([contrast, saturation, saturation])
    means = np.array([128 * brightness, *rng.normal(128, 4, 2)])
    # In 16-bit fixed point with 6 fractional bits, this is several times as fast as in floats.
    values = np.subtract(planes, 128, dtype=np.int16)
    values *= np.rint(64 * gains).astype(np.int16).reshape(3, 1, 1)
    values >>= 6
    values += np.rint(means + 0.5).astype(np.int16).reshape(3, 1, 1)
    return values.clip(0, 255, out=values).astype(np.uint8)
