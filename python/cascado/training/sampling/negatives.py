"""Hard-negative mining: samples the background windows that a model still accepts."""

import copy
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cascado import _core
from cascado._types import Floats, Pixels
from cascado.boxes import mirror_boxes
from cascado.cluster import Cluster
from cascado.datasets import Photo
from cascado.detector import Detector
from cascado.model import Model, View, encode_json
from cascado.training.config import Window
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.photometric import blur_chroma

MIN_NEGATIVE_FRACTION = 0.02
"""With a smaller fraction of the requested negatives, a node would memorize them."""

_MAX_PASS_COUNT = 16
# The budget is checked after each batch, which takes at most a quarter of it if the counts allow.
_BATCH_SIZE_RANGE = 4, 32
# A batch is scanned in chunks of this size, which bounds the memory and the time between reports.
_CHUNK_PIXELS_PER_THREAD = 4_000_000
_HALF_SCALE_PROBABILITY = 0.25
# No image contributes more than this many times the mean number of negatives per image.
_MAX_CONTRIBUTION_RATIO = 8
# A refiner soon learns all false proposals of the upright images.
_ROTATION_RATE = 0.5

type _Scan = Callable[[list[Any], int, int | None], tuple[Pixels, int, int]]
"""From the core's mining inputs, a limit per image and a thread count to the mined windows, and the
numbers of windows that were scanned and that passed."""


class MiningResult(NamedTuple):
    """The negatives of one round of mining."""

    windows: Pixels
    pass_rate: float
    """The fraction of the scanned windows that the cascade accepted."""
    pass_count: int
    """The number of passes over the images, each at other scales."""
    hits_per_image: float
    """The mean number of windows that the cascade accepted, also on labelled objects."""


class MiningTask(NamedTuple):
    """An image, and the random transformation and scale at which it is scanned."""

    photo: Photo
    ignored_xyxy: Floats
    quarter_turns: int
    is_mirrored: bool
    min_size: float
    seed: int
    upscaling: float

    def to_core_input(self, image: Pixels) -> tuple[Pixels, Any, Any, float, int]:
        """Return the transformed `image`, objects and ignore regions, `min_size` and `seed`."""
        regions = [self.photo.objects_xyxy, self.ignored_xyxy]
        for _ in range(self.quarter_turns):
            regions = [mirror_boxes(xyxy, image.shape[1])[:, [1, 0, 3, 2]] for xyxy in regions]
            image = np.rot90(image)
        if self.is_mirrored:
            regions = [mirror_boxes(xyxy, image.shape[1]) for xyxy in regions]
            image = image[:, ::-1]
        return image, regions[0].tolist(), regions[1].tolist(), self.min_size, self.seed


class _BatchResult(NamedTuple):
    windows: Pixels
    scanned_count: int
    passed_count: int
    pixel_count: float
    image_count: int


type _Batches = Iterable[list[MiningTask]]
type MapBatches = Callable[[_Batches, _Scan, int, ImageCache], Generator[_BatchResult]]
"""Scans each batch with a limit of windows per image, and yields the results in order."""


def map_locally(batches: _Batches, *arguments: Any) -> Generator[_BatchResult]:
    """Mine `batches` in this process."""
    return (_scan_batch(batch, *arguments) for batch in batches)


def create_cluster_mapper(cluster: Cluster, color: bool) -> MapBatches:
    """Return a function that mines on the workers of `cluster`, which decode the images."""
    cache = ImageCache(color, threads=1, capacity_bytes=0)

    def make_absolute(task: MiningTask) -> MiningTask:
        if not isinstance(path := task.photo.image, str | PathLike):
            return task
        return task._replace(photo=replace(task.photo, image=Path(path).absolute()))

    return lambda batches, scan, limit, _: cluster.map(
        _scan_batch, (list(map(make_absolute, batch)) for batch in batches), scan, limit, cache
    )


@dataclass(frozen=True)
class NegativeMiner:
    """Mines negatives from `photos` at the scales of `window`."""

    photos: Sequence[Photo]
    cache: ImageCache
    window: Window
    scales_per_octave: float
    max_pixel_count: int
    """One round of mining ends after this many pixels, counted after upscaling."""
    rng: np.random.Generator
    mean_pixel_count: float = 1
    """The mean area of `photos` after upscaling, if it is known."""
    chroma_blur: float = 0
    """The standard deviation, as a fraction of the object's height."""
    min_image_count: int | None = None
    """The number of images that the negatives are spread over. `None` is an eighth of them."""
    is_shuffled: bool = True
    """If false, each round starts with the images that are already cached."""
    ignored_xyxy: Mapping[Photo, Floats] = field(default_factory=dict)
    """Replaces the ignore regions of these images."""
    map_batches: MapBatches = map_locally

    @property
    def _affordable_image_count(self) -> float:
        """The number of images of mean size that fit in `max_pixel_count`."""
        return self.max_pixel_count / self.mean_pixel_count

    def mine_windows(self, view: View, target_count: int, spare_count: int = 0) -> MiningResult:
        """Return up to `target_count` windows that `view` accepts.

        Up to `spare_count` more are kept if the scanned images have them.
        """
        scan = partial(_core.mine_windows, encode_json(view), self.scales_per_octave)
        return self._mine(scan, self.window, target_count, spare_count, rotation_rate=0)

    def mine_proposals(
        self, model: Model, window: Window, min_logit: float, target_count: int
    ) -> MiningResult:
        """Return up to `target_count` false proposals of `model`, warped into `window`.

        They are those of each image that its last refiner scores highest, from `min_logit` up.
        """
        scan = partial(_scan_proposals, model.to_detector(), min_logit)
        return self._mine(scan, window, target_count, 0, _ROTATION_RATE)

    def _mine(
        self, scan: _Scan, window: Window, target_count: int, spare_count: int, rotation_rate: float
    ) -> MiningResult:
        """Run `scan` until `target_count` windows are found or the pixel budget is used up.

        The fraction `rotation_rate` of the images is rotated by a multiple of 90 degrees.
        """
        spread = self.min_image_count or len(self.photos) / _MAX_CONTRIBUTION_RATIO
        spread = min(max(min(spread, self._affordable_image_count / 2), 1), len(self.photos))
        self.cache.progress.report("mining", 0, target_count)
        limit = math.ceil((target_count + spare_count) / spread)
        parts, window_count, image_count, pixel_count = list[_BatchResult](), 0, 0, 0.0
        with closing(self._scan_batches(scan, limit, rotation_rate)) as results:
            for part in results:
                parts.append(part)
                window_count += len(part.windows)
                image_count += part.image_count
                pixel_count += part.pixel_count
                self.cache.progress.report("mining", min(window_count, target_count), target_count)
                is_spread = not spare_count or image_count >= spread
                is_complete = window_count >= target_count and is_spread
                if is_complete or pixel_count >= self.max_pixel_count:
                    break
        windows = np.concatenate([part.windows for part in parts])
        windows = windows[self.rng.permutation(window_count)[: target_count + spare_count]]
        if window.color and self.chroma_blur:
            blur_chroma(windows, self.chroma_blur * window.object_height)
        passed_count = sum(part.passed_count for part in parts)
        pass_rate = passed_count / max(sum(part.scanned_count for part in parts), 1)
        pass_count = math.ceil(image_count / len(self.photos))
        return MiningResult(windows, pass_rate, pass_count, passed_count / image_count)

    def _scan_batches(
        self, scan: _Scan, limit: int, rotation_rate: float
    ) -> Generator[_BatchResult]:
        """Yield the result of `scan` on each batch of images, up to `limit` windows per image."""
        # A cluster reads ahead, so `self.rng` advances only past the batches that are consumed.
        rng, rng_states = copy.deepcopy(self.rng), deque[Any]()

        def create_batches() -> Iterator[list[MiningTask]]:
            for photos in self._iter_photo_batches(rng):
                batch = [self.create_task(photo, rotation_rate, rng) for photo in photos]
                rng_states.append(rng.bit_generator.state)
                yield batch

        with closing(self.map_batches(create_batches(), scan, limit, self.cache)) as results:
            for result in results:
                self.rng.bit_generator.state = rng_states.popleft()
                yield result

    def _iter_photo_batches(self, rng: np.random.Generator) -> Iterator[list[Photo]]:
        """Yield `photos` in batches, for up to `_MAX_PASS_COUNT` passes."""
        count = len(self.photos)
        batch_size = int(np.clip(self._affordable_image_count / 4, *_BATCH_SIZE_RANGE))
        for _ in range(_MAX_PASS_COUNT):
            order = rng.permutation(count).tolist() if self.is_shuffled else range(count)
            for start in range(0, count, batch_size):
                yield [self.photos[index] for index in order[start : start + batch_size]]

    def create_task(
        self, photo: Photo, rotation_rate: float, rng: np.random.Generator
    ) -> MiningTask:
        """Return a task that scans `photo` with a random transformation and scale."""
        is_rotated = rotation_rate and rng.random() < rotation_rate
        quarter_turns = int(rng.integers(1, 4)) if is_rotated else 0
        is_mirrored = rng.random() < 0.5
        object_height = self.window.object_height
        min_size = self.window.min_size or object_height
        # The parts of an object that is larger than any here can be as large as these objects.
        if min_size > object_height and rng.random() < _HALF_SCALE_PROBABILITY:
            min_size = max(min_size / 2, object_height)
        min_size *= 2 ** (rng.random() / self.scales_per_octave)
        ignored_xyxy = self.ignored_xyxy.get(photo, photo.ignored_xyxy)
        seed = int(rng.integers(2**63))
        return MiningTask(
            photo, ignored_xyxy, quarter_turns, is_mirrored, min_size, seed, self.window.upscaling
        )


def _scan_batch(
    tasks: list[MiningTask], scan: _Scan, limit: int, cache: ImageCache
) -> _BatchResult:
    """Return up to `limit` negatives of each of `tasks`."""
    parts, chunk, chunk_start, pixel_count = [], [], 0.0, 0.0
    images = cache.iter_images([task.photo for task in tasks])
    for task, (_, image) in zip(tasks, images, strict=True):
        chunk.append(task.to_core_input(image))
        pixel_count += image[..., 0].size * task.upscaling**2
        is_full = pixel_count - chunk_start > _CHUNK_PIXELS_PER_THREAD * cache.threads
        if (is_full and len(chunk) >= cache.threads) or task is tasks[-1]:
            parts.append(scan(chunk, limit, cache.threads))
            chunk, chunk_start = [], pixel_count
            cache.progress.repeat_report()
    windows, scanned_counts, passed_counts = zip(*parts, strict=True)
    return _BatchResult(
        np.concatenate(windows), sum(scanned_counts), sum(passed_counts), pixel_count, len(tasks)
    )


def _scan_proposals(detector: Detector, *arguments: Any) -> tuple[Pixels, int, int]:
    """Call `_core.mine_proposals`. Unlike the core's class, `detector` can be pickled."""
    return _core.mine_proposals(detector._model, *arguments)
