"""Estimates the time of a training with default settings, from the work that it would count."""

from collections.abc import Mapping

import numpy as np

from cascado.datasets import Dataset, Photo
from cascado.training.config import Jitter, Schedule
from cascado.training.config.resolved import TrainingConfig
from cascado.training.data import DatasetSplit, TrainingData
from cascado.training.defaults import resolve_defaults, resolve_request
from cascado.training.image_cache import ImageCache, ImageStats
from cascado.training.network.trainer import ROUND_IMAGE_COUNT

# CPU seconds with AVX2, fitted to the trainings in docs/benchmarks.md.
_SECONDS_PER_DECODED_PIXEL = 3e-8
_SECONDS_PER_TREE = 0.08
_SECONDS_PER_SAMPLE, _SECONDS_PER_CANVAS_PIXEL = 0.008, 1e-7
_SECONDS_PER_CROP_ROW = 1.5e-3


def estimate_training_seconds(
    dataset: Dataset, stats: Mapping[Photo, ImageStats]
) -> tuple[float, float]:
    """Return the CPU seconds if training ends with its first chain, and if it tries all."""
    pixel_count = sum(np.prod(stats[photo].size, dtype=float) for photo in dataset.photos)
    return _estimate_seconds(_resolve_config(dataset, stats), pixel_count)


def _estimate_seconds(config: TrainingConfig, pixel_count: float) -> tuple[float, float]:
    """Return the two times for `config`, on images with `pixel_count` pixels in all."""
    cascade, network = config.cascade, config.network
    tree_count = len(cascade.views) * sum(node.tree_count for node in cascade.nodes)
    tree_count += sum(sum(refiner.settings.node_sizes) for refiner in config.refiners)
    reading, trees = _SECONDS_PER_DECODED_PIXEL * pixel_count, _SECONDS_PER_TREE * tree_count
    if network is None:
        return reading + trees, reading + trees
    per_sample = _SECONDS_PER_SAMPLE + _SECONDS_PER_CANVAS_PIXEL * network.canvas_size**2
    rounds = network.round_count * ROUND_IMAGE_COUNT * per_sample
    # The refit trains each crop head a second time.
    heads = 2 * _SECONDS_PER_CROP_ROW * sum(head.row_count for head in network.crop_heads)
    if network.is_cascade_tried:
        return reading + trees, reading + trees + rounds + heads
    return reading + rounds, reading + rounds + heads


def _resolve_config(dataset: Dataset, stats: Mapping[Photo, ImageStats]) -> TrainingConfig:
    """Return the default configuration for `dataset`, without decoding an image again."""
    # Whether objects are mirrored does not affect the time, and deciding it reads images.
    schedule = Schedule(jitter=Jitter(mirror=True))
    automatic = dict.fromkeys(("target", "effort", "color", "window", "max_fppi", "backbone"))
    request = resolve_request(
        dataset,
        features="auto",
        learner="auto",
        schedule=schedule,
        seed=0,
        prefer="balanced",
        **automatic,
    )
    # The real split needs a slow search for near-duplicates, and has about these sizes.
    labelled = [photo for photo in dataset.photos if len(photo.objects_xyxy)]
    split = DatasetSplit.from_photos(dataset.photos, labelled[::5])
    data = TrainingData(dataset, (), (), stats, split, dataset.photos)
    return resolve_defaults(request, data, ImageCache(color=True, threads=1))
