"""The defaults of the network that may replace a cascade."""

import math
from copy import replace
from typing import NamedTuple

import numpy as np

from cascado import boxes
from cascado._types import Floats
from cascado.datasets import Photo
from cascado.model import RoiHead
from cascado.training.config.resolved import CropHeadConfig, NetworkConfig
from cascado.training.data import TrainingData
from cascado.training.defaults.request import TrainingRequest
from cascado.training.network.trainer import ROUND_IMAGE_COUNT

# At the reference input size, the smallest tenth of the objects has the reference size or less.
_REFERENCE_INPUT_SIZE, _REFERENCE_OBJECT_SIZE = 352, 24
# The cost is the square of the input size, so smaller objects get only part of what they need.
_SIZE_EXPONENT = 0.6
_MIN_INPUT_SIZE, _MAX_INPUT_SIZE, _MAX_UPSCALING = 224, 768, 1.5
# Objects that would have fewer pixels get a larger input whatever it costs, which runs in tiles.
_MIN_OBJECT_SIZE, _MAX_TILED_SIZE = 10, 2560
_CANVAS_SIZE, _MAX_CANVAS_SIZE = 320, 512
# The deeper maps take 60% of the time, and add little for objects of a few cells of the first.
_MAX_SHALLOW_LENGTH, _MIN_SHALLOW_INPUT_SIZE = 48, 640
_SHALLOW_CANVAS_SIZE, _SHALLOW_SAMPLE_FACTOR = 224, 1.8
# The objects' median size as a fraction of the canvas, and the probability of a mosaic there.
_MOSAIC_CURVE = (0.2, 0.5), (0.4, 0.1)
_SAMPLES_PER_IMAGE, _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 36, 12_000, 22_000
_MIN_ROUND_COUNT, _REFIT_FRACTION = 4, 0.4
_CROP_ROW_COUNT, _CROP_IMAGE_BUDGET = 36_000, 50
# With this many objects per image, a crop head gets the smaller of its sizes.
_CROWDED_OBJECT_COUNT = 4
# With few examples of a class, a head learns their context instead of the class. So the first
# crop head gets little context, and more weight than the head on the image's maps.
_FEW_SHOT_CONTEXT, _FEW_SHOT_PRIOR_EXPONENT = 1.05, 0.2
# More augmented copies of so few images only take longer.
_FEW_SHOT_SAMPLE_FACTOR = 0.5


class _Preference(NamedTuple):
    """What a value of `prefer` sets. The last two fields are those of `NetworkConfig`."""

    size_factor: float
    sample_factor: float
    crop_sizes: tuple[int, int]
    """For crowded images, and for others."""
    crop_contexts: tuple[float, ...]
    """One per crop head."""
    miss_rate: float
    cost_penalty: float
    tolerance: float


_PREFERENCES = {
    "balanced": _Preference(1, 1, (64, 96), (1.5,), 0.02, cost_penalty=0.02, tolerance=0.02),
    "accuracy": _Preference(1.2, 1.5, (80, 128), (1.3, 2), 0.005, cost_penalty=0.003, tolerance=0),
}


def resolve_network(
    request: TrainingRequest, data: TrainingData, is_cascade_tried: bool
) -> NetworkConfig:
    """Return the input size and the amount of training that suit the boxes of `data`."""
    preference, photos = _PREFERENCES[request.prefer], data.split.train_objects
    size_factor, effort = preference.size_factor, preference.sample_factor * request.network_effort
    image_sizes = [math.prod(data.stats[photo].size) ** 0.5 for photo in photos]
    relative_sizes = [
        boxes.compute_mean_sizes(photo.objects_xyxy) / size
        for photo, size in zip(photos, image_sizes, strict=True)
    ]
    small_size = _REFERENCE_INPUT_SIZE * np.quantile(np.concatenate(relative_sizes), 0.1)
    size = _REFERENCE_INPUT_SIZE * (_REFERENCE_OBJECT_SIZE / small_size) ** _SIZE_EXPONENT
    tiled_size = min(_REFERENCE_INPUT_SIZE * _MIN_OBJECT_SIZE / small_size, _MAX_TILED_SIZE)
    size = size_factor * np.maximum(np.clip(size, _MIN_INPUT_SIZE, _MAX_INPUT_SIZE), tiled_size)
    input_size = 32 * max(round(min(size, _MAX_UPSCALING * np.median(image_sizes)) / 32), 2)
    lengths = input_size * _compute_relative_lengths(photos, image_sizes)
    length, class_ids = np.quantile(lengths, 0.95), np.concatenate([it.class_ids for it in photos])
    # A rare class of large objects needs the deeper maps too.
    class_lengths = [np.median(lengths[class_ids == each]) for each in np.unique(class_ids)]
    is_shallow = (
        input_size >= _MIN_SHALLOW_INPUT_SIZE
        and max(length, *class_lengths) <= size_factor * _MAX_SHALLOW_LENGTH
    )
    # A training image must show nearly all objects whole.
    canvas_size = int(np.clip(32 * math.ceil(length / 32), _CANVAS_SIZE, _MAX_CANVAS_SIZE))
    canvas_size = min(_SHALLOW_CANVAS_SIZE if is_shallow else canvas_size, input_size)
    # A mosaic would show only fragments of objects that fill much of the canvas.
    median_fraction = np.median(np.concatenate(relative_sizes)) * input_size / canvas_size
    mosaic_probability = float(np.interp(median_fraction, *_MOSAIC_CURVE))

    sample_count = np.clip(_SAMPLES_PER_IMAGE * len(photos), _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT)
    sample_count *= (
        _SHALLOW_SAMPLE_FACTOR if is_shallow else min(_CANVAS_SIZE / canvas_size, 1) ** 2
    )
    sample_count *= _FEW_SHOT_SAMPLE_FACTOR if data.split.is_few_shot else 1
    is_crowded = np.mean(list(map(len, relative_sizes))) >= _CROWDED_OBJECT_COUNT
    crop_size = preference.crop_sizes[0 if is_crowded else 1]
    # The shallowest map of a large crop adds nothing to the deeper ones.
    grid_sizes = (4, 4, 2) if crop_size < 96 else (0, 4, 3)
    crop_heads = tuple(
        CropHeadConfig(
            # Each head, also the one on the image's maps, has an equal part in the score.
            RoiHead(
                crop_size=crop_size,
                context=context,
                grid_sizes=grid_sizes,
                prior_exponent=index / (index + 1),
            ),
            row_count=round(effort * _CROP_ROW_COUNT / len(preference.crop_contexts)),
            image_budget=effort * _CROP_IMAGE_BUDGET,
            miss_rate=preference.miss_rate,
        )
        for index, context in enumerate(preference.crop_contexts, 1)
    )
    cascade_head = crop_heads[0]
    if request.prefer == "balanced":
        # A few large crops would cost more than the cascade's whole scan.
        pooling = replace(cascade_head.pooling, crop_size=48, grid_sizes=(4, 3, 2))
        cascade_head = replace(cascade_head, pooling=pooling)
        # Tiny objects give many proposals.
        crop_heads = (cascade_head,) if is_shallow else crop_heads
    if data.split.is_few_shot and not is_shallow:
        pooling = replace(
            crop_heads[0].pooling,
            context=_FEW_SHOT_CONTEXT,
            prior_exponent=_FEW_SHOT_PRIOR_EXPONENT,
        )
        crop_heads = replace(crop_heads[0], pooling=pooling), *crop_heads[1:]
    round_count = max(round(effort * sample_count / ROUND_IMAGE_COUNT), _MIN_ROUND_COUNT)
    # A given false-positive rate must be measured on the final model, with images it has not seen.
    is_refitted = not data.split.is_prescribed and request.max_fppi is None
    refit_round_count = round(_REFIT_FRACTION * round_count * is_refitted)
    return NetworkConfig(
        backbone=request.backbone,
        input_size=input_size,
        map_count=1 if is_shallow else None,
        canvas_size=canvas_size,
        mosaic_probability=mosaic_probability,
        round_count=round_count - refit_round_count,
        refit_round_count=refit_round_count,
        crop_heads=crop_heads,
        cascade_head=cascade_head,
        cost_penalty=preference.cost_penalty,
        tolerance=preference.tolerance,
        is_cascade_tried=is_cascade_tried and not data.split.is_few_shot,
    )


def _compute_relative_lengths(photos: list[Photo], image_sizes: list[float]) -> Floats:
    """Return the longer side of each object, relative to the size of its image."""
    relative_lengths = [
        boxes.compute_box_sizes(photo.objects_xyxy).max(axis=1) / size
        for photo, size in zip(photos, image_sizes, strict=True)
    ]
    return np.concatenate(relative_lengths)
