"""What the steps of training share: the configuration, the images and the random generator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from cascado._types import Floats
from cascado.datasets import Photo
from cascado.training.config.resolved import TrainingConfig
from cascado.training.data import DatasetSplit, TrainingData
from cascado.training.data.missing_labels import ignore_missing_labels
from cascado.training.data.subsets import sample_stratified_photos
from cascado.training.data.synthetic_images import build_validation_photos, tile_small_backgrounds
from cascado.training.image_cache import ImageCache
from cascado.training.sampling.negatives import MapBatches, NegativeMiner, map_locally
from cascado.training.sampling.positives import WindowSampler
from cascado.training.state import TrainingState

# For each scan of many images: its pixels as a multiple of `mining_pixels`, and its minimum number
# of images, without which a set of very large images would give no usable estimate.
_VALIDATION_BUDGET = 2, 40
_TRIAL_BUDGET = 0.3, 6
_SEARCH_BUDGET = 1.5, 24
# More pyramid levels would mostly find the same false positives again.
_MAX_MINING_SCALES_PER_OCTAVE = 5
# With fewer missing labels per object, they are a negligible part of the negatives.
_MIN_MISSING_LABEL_RATE = 0.1


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of all steps. Each list of images is small enough to scan within the budget."""

    config: TrainingConfig
    split: DatasetSplit
    validation_photos: Sequence[Photo]
    trial_photo_count: int
    """Settings are compared on this many of the first `validation_photos`."""
    searched_photos: Sequence[Photo]
    """The training images that are searched for missing labels."""
    mean_pixel_count: float
    """The mean cost of scanning a training image."""
    cache: ImageCache
    rng: np.random.Generator
    map_batches: MapBatches = map_locally

    @classmethod
    def from_data(
        cls, config: TrainingConfig, data: TrainingData, cache: ImageCache, rng: np.random.Generator
    ) -> Self:
        """Prepare the backgrounds and the validation images of `data` for `config`."""
        split, window = data.split, config.cascade.window
        if split.is_cropped:
            train, validation = (
                tile_small_backgrounds(photos, data.stats, cache, window, rng)
                for photos in (split.train_backgrounds, split.validation_backgrounds)
            )
            split = replace(split, train_backgrounds=train, validation_backgrounds=validation)
        get_cost = partial(data.count_scanned_pixels, window=window)

        def sample(photos: Sequence[Photo], factor: float, min_count: int) -> list[Photo]:
            max_cost = factor * config.budget.mining_pixels
            return sample_stratified_photos(photos, get_cost, max_cost, rng, min_count)

        photos = build_validation_photos(split, cache, window, config.schedule, rng)
        photos = sample(photos, *_VALIDATION_BUDGET)
        trial_photos = set(sample(photos, *_TRIAL_BUDGET))
        searched = [] if split.is_cropped else sample(split.mining_photos, *_SEARCH_BUDGET)
        return cls(
            config,
            split,
            validation_photos=sorted(photos, key=lambda photo: photo not in trial_photos),
            trial_photo_count=len(trial_photos),
            searched_photos=searched,
            mean_pixel_count=float(np.mean(list(map(get_cost, split.mining_photos)))),
            cache=cache,
            rng=rng,
        )

    def include_validation_images(self) -> Self:
        """Return the context in which the validation images are training images too."""
        return replace(self, split=self.split.include_validation_images())

    @property
    def mean_image_area(self) -> float:
        """The mean number of pixels in a training image."""
        return self.mean_pixel_count / self.config.cascade.window.upscaling**2

    @property
    def sampler(self) -> WindowSampler:
        """A sampler that pads crops with the texture of the training backgrounds."""
        backgrounds = self.split.train_backgrounds if self.split.is_cropped else ()
        return WindowSampler(
            self.cache, self.rng, backgrounds, self.config.cascade.neighbor_fraction
        )

    def compute_missing_label_rate(self, state: TrainingState) -> float:
        """Return the likely missing labels per labelled object; 0 unless there are many."""
        return sum(label.is_likely for label in state.missing_labels) / self._searched_object_count

    def get_ignore_regions(self, state: TrainingState) -> dict[Photo, Floats]:
        """Return the ignore regions of the images with missing labels, if the data has many."""
        is_partly_labelled = self.compute_missing_label_rate(state) > 0
        missing_labels = state.missing_labels if is_partly_labelled else ()
        return ignore_missing_labels(self.searched_photos, missing_labels)

    def has_many_missing_labels(self, state: TrainingState) -> bool:
        """Return whether an image that was not searched is likely to give false negatives."""
        return len(state.missing_labels) >= _MIN_MISSING_LABEL_RATE * self._searched_object_count

    @property
    def validation_object_count(self) -> int:
        """The number of labelled objects in `validation_photos`."""
        return sum(len(photo.objects_xyxy) for photo in self.validation_photos)

    @property
    def _searched_object_count(self) -> int:
        return max(sum(len(photo.objects_xyxy) for photo in self.searched_photos), 1)

    def create_miner(self, state: TrainingState) -> NegativeMiner:
        """Return a miner for the training images that avoids the missing labels of `state`."""
        cascade, searched = self.config.cascade, self.searched_photos
        return NegativeMiner(
            searched if self.has_many_missing_labels(state) else self.split.mining_photos,
            self.cache,
            cascade.window,
            min(cascade.scales_per_octave, _MAX_MINING_SCALES_PER_OCTAVE),
            self.config.budget.mining_pixels,
            self.rng,
            self.mean_pixel_count,
            chroma_blur=self.config.schedule.color_blur,
            ignored_xyxy=ignore_missing_labels(searched, state.missing_labels),
            map_batches=self.map_batches,
        )
