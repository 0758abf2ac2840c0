"""Samples augmented windows of labelled objects, and wraps windows as a source of weak learners.

Crops are padded, so that a rotated window lies inside its image. Repeated edge pixels alone would
be flat streaks, which a model would learn as a feature of the object.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from cascado import _core, boxes
from cascado._types import Floats, Indices, Pixels
from cascado.datasets import Photo
from cascado.families import Effort, FeatureFamily
from cascado.learners import WindowSource
from cascado.training.config import Jitter, Window, compute_crop_context
from cascado.training.data import sample_photos
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.photometric import augment_lighting

OFFSET_NAMES = ("right", "down", "growth", "widening", "roll")
"""The model file's keys for the offsets of an object from the center of its window."""

_MAX_SAMPLES_PER_OBJECT = 64
_MAX_NEIGHBOR_COUNT, _NEIGHBOR_SOURCE_COUNT = 6, 256
# The distance between the centers of neighbors, in object sizes.
_NEIGHBOR_DISTANCES = 0.6, 0.85

_TEXTURE_COUNT, _TEXTURE_SIZE = 64, 512
# The distance from the crop, in window pixels, at which the texture reaches its full strength.
_FADE_DISTANCE = 2.0


class Positives(NamedTuple):
    """Positive windows, and the box regression targets of each."""

    windows: Pixels
    """(n, planes, height, width)."""
    offsets: Floats
    """(n, 5), with a column for each of `OFFSET_NAMES`."""


def sample_positives(
    images: Iterable[tuple[Photo, Pixels]],
    window: Window,
    samples_per_object: int,
    jitter: Jitter,
    rng: Generator,
    roll_degrees: float = 0.0,
    neighbor_fraction: float = 0.0,
) -> Positives:
    """Return augmented windows of each object in `images`, rotated clockwise by `roll_degrees`.

    In `neighbor_fraction` of them, other objects overlap its rim.
    """
    window_parts, offset_parts = [], []
    for photo, image in images:
        xyxy = photo.objects_xyxy[window.has_shape(photo.objects_xyxy)]
        xyxy = xyxy.repeat(samples_per_object, axis=0)
        warps, offsets = _sample_warps(xyxy, window, jitter, roll_degrees, rng)
        offset_parts.append(offsets)
        window_parts.append(
            _core.warp_windows(image, warps.tolist(), window.width, window.height, window.color)
        )
    windows = np.concatenate(window_parts)
    if neighbor_fraction:
        indices = np.flatnonzero(rng.random(len(windows)) < neighbor_fraction)
        _paste_neighbors(windows, indices, window, rng)
    if jitter.cover:
        _occlude(windows, np.flatnonzero(rng.random(len(windows)) < jitter.cover), window, rng)
    augment_lighting(windows, window, jitter.lighting, rng)
    if jitter.cut:
        _truncate(windows, np.flatnonzero(rng.random(len(windows)) < jitter.cut), window, rng)
    return Positives(windows, np.concatenate(offset_parts))


def _sample_warps(
    xyxy: Floats, window: Window, jitter: Jitter, roll_degrees: float, rng: Generator
) -> tuple[Floats, Floats]:
    """Return a random warp for each box of `xyxy`, and the object's offsets in that window.

    A warp is a (2, 6) matrix from the window's (x, y, 1, x², xy, y²) to image coordinates.
    """
    count = len(xyxy)
    size_noise, aspect_noise, *shift_noise = rng.uniform(-1, 1, (4, count))
    widths, heights = boxes.compute_box_sizes(xyxy).T
    scale = np.sqrt(widths * heights / (window.object_width * window.object_height))
    scale *= np.exp(jitter.scale * size_noise)
    stretch = np.exp(jitter.aspect * aspect_noise / 2)
    flip = np.where(bool(jitter.mirror) & (np.arange(count) % 2 == 1), -1, 1)
    angle = np.radians(jitter.roll_degrees * rng.triangular(-1, 0, 1, count) - roll_degrees)
    cos, sin = np.cos(angle), np.sin(angle)
    shift = jitter.shift_px * np.array(shift_noise)
    x, y = np.array([[window.width], [window.height]]) / 2 + shift

    # The object's axes as linear forms in (x, y, 1), in window pixels from its center.
    x_axis = np.array([cos, -sin, sin * y - cos * x])
    y_axis = np.array([sin, cos, -sin * x - cos * y])
    forms = []
    for (a, b, c), size in ((x_axis, window.object_width), (y_axis, window.object_height)):
        bend = jitter.bend * rng.triangular(-1, 0, 1, count) * 4 / size
        square_terms = [2 * a * c, 2 * b * c, c * c, a * a, 2 * a * b, b * b]
        linear = np.concatenate([[a, b, c], np.zeros((3, count))])
        form = linear + bend * np.array(square_terms)
        forms.append(form)
    x_form, y_form = forms[0] * flip * scale * stretch, forms[1] * scale / stretch
    warps = np.array([x_form, y_form])
    warps = warps.transpose(2, 0, 1)
    warps[:, :, 2] += (xyxy[:, :2] + xyxy[:, 2:]) / 2
    log_aspect = np.log(widths / heights * window.object_height / window.object_width)
    return warps, np.stack([*shift, -jitter.scale * size_noise, log_aspect, -angle], axis=1)


def _paste_neighbors(windows: Pixels, indices: Indices, window: Window, rng: Generator) -> None:
    """Paste objects of other windows around that of `windows[indices]`, in front or behind it."""
    size, shape = np.array([window.object_height, window.object_width]), windows.shape[2:]
    # The corners of a box are often background, so an object is cut out as an ellipse.
    y, x = (np.indices(shape).T + 0.5 - np.divide(shape, 2)).T / size[:, np.newaxis, np.newaxis]
    mask = ((0.5 - np.hypot(x, y)) * size.min() + 0.5).clip(0, 1).astype(np.float32)
    height, width, uncovered = *shape, 1 - mask
    sources = windows[rng.integers(len(windows), size=_NEIGHBOR_SOURCE_COUNT)]
    for index in indices:
        count = rng.integers(2, _MAX_NEIGHBOR_COUNT + 1)
        # Neighbors are spread around the object, since they would also overlap each other.
        turns = rng.random() + rng.permutation(_MAX_NEIGHBOR_COUNT)[:count] / _MAX_NEIGHBOR_COUNT
        directions = np.array([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]).T
        offsets = np.rint(directions * size * rng.uniform(*_NEIGHBOR_DISTANCES, (count, 1)))
        pixels = windows[index].astype(np.float32)
        for dy, dx in offsets.astype(int).tolist():
            source, target = (
                (..., slice(max(y, 0), height + min(y, 0)), slice(max(x, 0), width + min(x, 0)))
                for y, x in ((-dy, -dx), (dy, dx))
            )
            alpha = mask[source] if rng.random() < 0.5 else mask[source] * uncovered[target]
            pixels[target] += alpha * (sources[rng.integers(len(sources))][source] - pixels[target])
        windows[index] = np.rint(pixels)


def _occlude(windows: Pixels, indices: Indices, window: Window, rng: Generator) -> None:
    """Paste the corner of another window, which is mostly background, into `windows[indices]`."""
    object_size = np.array([window.object_height, window.object_width])
    sizes = np.ceil(object_size * rng.uniform(0.2, 0.5, (len(indices), 2))).astype(int)
    centers = window.object_xyxy[1::-1] + object_size * rng.random((len(indices), 2))
    corners = (centers - sizes / 2).clip(0, windows.shape[2:] - sizes).astype(int)
    sources = rng.integers(len(windows), size=len(indices))
    for index, source, (y, x), (height, width) in zip(
        indices, sources, corners, sizes, strict=True
    ):
        windows[index, :, y : y + height, x : x + width] = windows[source, :, :height, :width]


def _truncate(windows: Pixels, indices: Indices, window: Window, rng: Generator) -> None:
    """Repeat a row or column to one edge of `windows[indices]`, as the scan does at a border."""
    left, top, _, _ = window.object_xyxy
    edges, fractions = rng.integers(4, size=len(indices)), rng.random(len(indices))
    fractions *= window.overhang or 0
    for index, edge, fraction in zip(indices, edges, fractions, strict=True):
        margin, size = (left, window.object_width) if edge % 2 else (top, window.object_height)
        depth = int(margin + fraction * size)
        rotated = np.rot90(windows[index], edge, axes=(1, 2))
        rotated[:, :depth] = rotated[:, depth, np.newaxis]


@dataclass(frozen=True)
class WindowSampler:
    """Creates the windows that all parts of a model are trained on."""

    cache: ImageCache
    rng: Generator
    padding_backgrounds: Sequence[Photo] = ()
    """If not empty, the images are crops, and are padded with the texture of these."""
    neighbor_fraction: float = 0.0

    def sample_positives(
        self,
        photos: Sequence[Photo],
        window: Window,
        target_count: int,
        jitter: Jitter,
        roll_degrees: float = 0.0,
    ) -> Positives:
        """Return about `target_count` augmented windows of the objects in `photos`."""
        counts = {photo: int(window.has_shape(photo.objects_xyxy).sum()) for photo in photos}
        photos = [photo for photo in photos if counts[photo]]
        if not self.padding_backgrounds:
            # Even two samples of each object would make memory grow with the data set.
            photos = sample_photos(photos, counts.__getitem__, target_count / 2, self.rng)
        object_count = sum(counts[photo] for photo in photos)
        # An even count, since every second sample is mirrored.
        per_object = int(np.clip(target_count // object_count // 2 * 2, 2, _MAX_SAMPLES_PER_OBJECT))
        images = self.cache.iter_images(photos, "sampling")
        if self.padding_backgrounds:
            padder = CropPadder(self.padding_backgrounds, self.cache, window, self.rng)
            images = starmap(padder.pad_crop, images)
        return sample_positives(
            images, window, per_object, jitter, self.rng, roll_degrees, self.neighbor_fraction
        )

    def create_source(
        self,
        family: FeatureFamily,
        positives: Pixels | None = None,
        negatives: Pixels | None = None,
        effort: Effort = Effort(),
    ) -> WindowSource:
        """Return a source that holds `positives` and then `negatives`."""
        windows = np.concatenate([part for part in (positives, negatives) if part is not None])
        is_positive = np.arange(len(windows)) < (0 if positives is None else len(positives))
        return WindowSource(family, windows, is_positive, self.rng, self.cache.threads, effort)


class CropPadder:
    """Pads crops with the texture of random `backgrounds`."""

    def __init__(
        self, backgrounds: Sequence[Photo], cache: ImageCache, window: Window, rng: Generator
    ) -> None:
        indices = rng.permutation(len(backgrounds))[:_TEXTURE_COUNT].tolist()
        images = cache.iter_images([backgrounds[index] for index in indices], "sampling")
        self._textures = [image[:_TEXTURE_SIZE, :_TEXTURE_SIZE].copy() for _, image in images]
        self._window, self._rng = window, rng

    def pad_crop(self, crop: Photo, image: Pixels) -> tuple[Photo, Pixels]:
        """Return `crop` and its `image`, padded with their edge pixels plus a zero-mean texture."""
        box, window = crop.objects_xyxy[0], self._window
        scale = boxes.compute_box_sizes(box)[1] / window.object_height
        radius = 0.55 * np.hypot(window.width, window.height) * scale
        center, size = (box[:2] + box[2:]) / 2, np.array(image.shape[1::-1])
        padding = int(np.ceil(radius - min(*center, *(size - center))))
        if padding <= 0:
            return crop, image
        padded = np.pad(image, ((padding, padding), (padding, padding), (0, 0)), mode="edge")
        height, width, _ = padded.shape
        texture = self._sample_texture(width, height, scale)

        x_distances, y_distances = (
            np.abs(np.arange(n) - (n - 1) / 2) - (n - 1) / 2 + padding for n in (width, height)
        )
        weights = (np.maximum.outer(y_distances, x_distances) / (_FADE_DISTANCE * scale)).clip(0, 1)
        change = texture - texture.mean(axis=(0, 1))
        # At the edge of an object the brightness may also jump, as in half of the tight crops.
        is_tight = compute_crop_context(box, image) < _FADE_DISTANCE / window.object_height
        if is_tight and self._rng.random() < 0.5:
            change, weights = texture - padded, np.ceil(weights)
        blended = (padded + weights[..., np.newaxis] * change + 0.5).clip(0, 255).astype(np.uint8)
        return Photo(blended, crop.objects_xyxy + padding), blended

    def _sample_texture(self, width: int, height: int, scale: float) -> NDArray[np.float32]:
        """Return a random part of a background, for a crop of `scale` pixels per window pixel."""
        source = self._textures[self._rng.integers(len(self._textures))]
        size = self._rng.uniform(1, 2) / scale * np.array([width, height])
        left, top = (self._rng.random(2) * (source.shape[1::-1] - size).clip(0)).astype(int)
        right, bottom = left + int(size[0]) + 1, top + int(size[1]) + 1
        part = source[top:bottom, left:right]
        planes = (Image.fromarray(plane) for plane in part.transpose(2, 0, 1))
        return np.dstack(
            [np.asarray(plane.resize((width, height)), np.float32) for plane in planes]
        )
