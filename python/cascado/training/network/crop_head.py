"""Trains a head that runs the backbone on a crop around each proposal of a finished model.

A crop shows every object at the same size, from the image's full resolution.
"""

import math
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched

import numpy as np
from threadpoolctl import threadpool_limits

from cascado import _core, boxes
from cascado._types import Bools, Floats, Pixels
from cascado.datasets import Photo
from cascado.model import Backbone, Model, RoiHead, encode_json
from cascado.training.config.resolved import CropHeadConfig
from cascado.training.image_cache import ImageCache
from cascado.training.network import head
from cascado.training.network.augmentation import (
    AugmentedImage,
    augment_colors,
    compute_object_weights,
)
from cascado.training.network.layers import Floats32
from cascado.training.network.perceptron import Features, Hyperparams, Perceptron, concatenate_rows

_HYPERPARAMS = Hyperparams(hidden_sizes=(160,), learning_rate=1.5e-3, weight_decay=0.1)
_EPOCH_COUNT, _BATCH_SIZE = 6, 256
_MAX_ROLL_DEGREES = 10
_CHUNK_SIZE, _MAX_ROWS_PER_OBJECT = 256, 2000
# Only the best proposals give rows: this many per object, and this many more per image.
_PROPOSALS_PER_OBJECT, _EXTRA_PROPOSAL_COUNT = 3, 4
# An image without objects gives at most this fraction of the rows of an average image.
_BACKGROUND_WEIGHT = 0.25
# The logarithms of a box's width and height are the first of this many last features.
_SIZE_FEATURE_COUNT = 32


@dataclass(frozen=True)
class CropPooler:
    """Computes the input rows of a head with `pooling`, as detection does, from augmented crops."""

    backbone: Backbone
    pooling: RoiHead

    def pool_crops(
        self,
        image: Pixels,
        xyxy: Floats32,
        is_flipped: Bools | bool = False,
        rng: np.random.Generator | None = None,
    ) -> Features:
        """Return a row for each box of `xyxy`. With `rng`, crops get a random roll and color."""
        size = self.pooling.crop_size
        assert size is not None
        top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
        centers, sizes = (top_left + bottom_right) / 2, bottom_right - top_left
        rolls = np.zeros(len(xyxy)) if rng is None else rng.uniform(-1, 1, len(xyxy))
        rolls *= np.radians(_MAX_ROLL_DEGREES)
        steps = sizes * self.pooling.context / size
        steps[:, 0] *= np.where(is_flipped, -1, 1)
        cos, sin = np.cos(rolls), np.sin(rolls)
        rotations = np.array([[cos, -sin], [sin, cos]])
        warps = np.zeros((len(xyxy), 2, 6))
        matrices = rotations.transpose(2, 0, 1) * steps[:, np.newaxis]
        warps[..., :2] = matrices
        warps[..., 2] = centers - warps[..., :2].sum(axis=2) * size / 2

        (extractor, pooler), region = self._core_parts, np.array([[0, 0, size, size]], np.float32)
        rows = []
        for chunk in batched(warps.tolist(), _CHUNK_SIZE, strict=False):
            for crop in _core.warp_windows(image, list(chunk), size, size, True):
                maps = extractor.compute_maps(crop if rng is None else augment_colors(crop, rng))
                rows.append(pooler.pool_maps(maps, region))
        features = np.vstack(rows)
        log_sizes = np.log(sizes / np.sqrt(sizes.prod(axis=1, keepdims=True)))
        features[:, -_SIZE_FEATURE_COUNT:][:, :2] = _core.ACTIVATION_ONE * log_sizes
        return features

    @cached_property
    def _core_parts(self) -> tuple[_core.FeatureExtractor, _core.RegionPooler]:
        extractor = _core.FeatureExtractor(encode_json(self.backbone))
        pooling = replace(self.pooling, crop_size=None, context=1.0)
        return extractor, _core.RegionPooler(extractor, encode_json(pooling))


def train_crop_head(
    proposer: Model,
    backbone: Backbone,
    config: CropHeadConfig,
    photos: Sequence[Photo],
    ignored_xyxy: Mapping[Photo, Floats],
    class_count: int,
    is_mirrored: bool,
    cache: ImageCache,
    rng: np.random.Generator,
) -> RoiHead:
    """Return a head on `backbone` for the objects of `photos` and the detections of `proposer`.

    An entry of `ignored_xyxy` replaces the ignore regions of its photo.
    """
    detector, pooler = proposer.to_detector()._model, CropPooler(backbone, config.pooling)
    photo_indices, object_weights = compute_object_weights(photos)
    weights = np.bincount(photo_indices, object_weights, len(photos))
    weights[weights == 0] = _BACKGROUND_WEIGHT / np.count_nonzero(weights)
    row_counts = dict(zip(photos, config.row_count * weights / weights.sum(), strict=True))
    seeds = dict(zip(photos, rng.integers(2**63, size=len(photos)), strict=True))

    def mine_photo(photo: Photo) -> head.BoxRows | None:
        """Return the rows from the objects and proposals of `photo`, or `None` if it has none."""
        image, photo_rng = cache.decode_photo(photo), np.random.default_rng(seeds[photo])
        xyxy, _, raw_scores, _ = detector.detect(image, "rgb", None, None, -np.inf, 1)
        count = _PROPOSALS_PER_OBJECT * len(photo.objects_xyxy) + _EXTRA_PROPOSAL_COUNT
        xyxy = xyxy[np.argsort(-raw_scores, kind="stable")[:count]]
        # The ranks stand in for the raw scores, which span many orders of magnitude.
        proposals = np.c_[xyxy, 1 / np.arange(1, len(xyxy) + 1)].astype(np.float32)
        ignored = ignored_xyxy.get(photo, photo.ignored_xyxy).astype(np.float32)
        objects = photo.objects_xyxy.astype(np.float32)
        labels = AugmentedImage(image, objects, photo.class_ids, ignored)
        sample = partial(head.sample_boxes, labels, proposals, photo_rng)
        if not len(first := sample()):
            return None
        row_count = min(math.ceil(row_counts[photo]), _MAX_ROWS_PER_OBJECT * max(len(objects), 1))
        samples = np.vstack([first, *(sample() for _ in range(row_count // len(first)))])
        samples = photo_rng.permutation(samples)[:row_count]
        is_flipped = photo_rng.random(len(samples)) < 0.5 * is_mirrored
        features = pooler.pool_crops(image, samples, is_flipped, photo_rng)
        rows = head.create_box_rows(labels, samples, features)
        rows.expected_xyxy[is_flipped] = boxes.mirror_boxes(rows.expected_xyxy[is_flipped], 0)
        return rows

    parts = list[head.BoxRows]()
    for done, part in enumerate(cache.map_photos(mine_photo, photos), 1):
        parts += filter(None, [part])
        cache.progress.report("mining", done, len(photos))
    rows = concatenate_rows(parts)
    parts.clear()

    biases = [0] * (head.CLASS_START + class_count)
    perceptron = Perceptron.from_features(rows.features, _HYPERPARAMS.hidden_sizes, biases, rng)
    step_count = math.ceil(len(rows.features) / _BATCH_SIZE)
    for epoch in range(_EPOCH_COUNT):
        interval = epoch / _EPOCH_COUNT, (epoch + 1) / _EPOCH_COUNT
        with threadpool_limits(1, "blas"):
            perceptron = perceptron.fit(
                rows, _HYPERPARAMS, interval, step_count, rng, cache.threads
            )
        cache.progress.report("learning", epoch + 1, _EPOCH_COUNT)
    return replace(config.pooling, layers=head.encode_head_layers(perceptron))
