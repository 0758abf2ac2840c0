"""Replaces the class logits of a crop head with a linear discriminant analysis of its input.

A perceptron memorizes the augmented copies of a few objects. A covariance that all classes share
learns from every copy what does not matter, and each class then needs only its mean.
"""

import math
from collections.abc import Sequence
from copy import replace

import numpy as np
from threadpoolctl import threadpool_limits

from cascado import _core
from cascado._types import Bools, Indices
from cascado.datasets import Photo
from cascado.model import Backbone, RoiHead
from cascado.training.image_cache import ImageCache
from cascado.training.network.crop_head import CropPooler
from cascado.training.network.head import CLASS_START, jitter_boxes
from cascado.training.network.layers import Floats32, quantize_layer
from cascado.training.network.perceptron import Features, compute_standardization

_JITTER_STRENGTH = 1.2
# Added to the within-class variance of each standardized feature.
_REGULARIZATION = 0.5
# Correlated features overstate the evidence, so the best logit's median margin is reduced to this.
_MEDIAN_MARGIN = 8
_ABSENT_CLASS_LOGIT = -100


def add_discriminant(
    head: RoiHead,
    backbone: Backbone,
    photos: Sequence[Photo],
    row_count: int,
    cache: ImageCache,
    rng: np.random.Generator,
) -> RoiHead:
    """Return `head` with class logits from about `row_count` crops of the objects of `photos`."""
    pooler, (*hidden, last) = CropPooler(backbone, head), head.layers
    pair_count = math.ceil(row_count / 2 / sum(len(photo.objects_xyxy) for photo in photos))
    seeds = dict(zip(photos, rng.integers(2**63, size=len(photos)), strict=True))

    def pool_objects(photo: Photo) -> tuple[Features, Indices, Bools]:
        """Return the rows of `photo`, their classes, and whether each is mirrored."""
        photo_rng, count = np.random.default_rng(seeds[photo]), 2 * pair_count
        xyxy = photo.objects_xyxy.astype(np.float32).repeat(count, axis=0)
        xyxy = jitter_boxes(xyxy, _JITTER_STRENGTH, photo_rng)
        is_flipped = np.arange(len(xyxy)) % 2 == 1
        features = pooler.pool_crops(cache.decode_photo(photo), xyxy, is_flipped, photo_rng)
        return features, photo.class_ids.repeat(count), is_flipped

    parts = []
    for done, part in enumerate(cache.map_photos(pool_objects, photos), 1):
        parts.append(part)
        cache.progress.report("mining", done, len(photos))
    features, class_ids, is_flipped = map(np.concatenate, zip(*parts, strict=True))
    mean, gain = compute_standardization(features)
    class_count = len(last.biases) - CLASS_START
    with threadpool_limits(1, "blas"):
        values = (features - mean) * gain
        weights, biases = fit_with_mirror_images(values, class_ids, is_flipped, class_count)
        weights = weights * gain[:, np.newaxis]
        biases = biases - mean @ weights
    kernel = np.pad(_core.ACTIVATION_ONE * weights.T, ((CLASS_START, 0), (0, 0)))[:, None, None]
    linear = quantize_layer(kernel, np.pad(biases, (CLASS_START, 0)), 0)
    # The last layer keeps its box offsets and quality, and adds the logits as its residual.
    scales, offsets = (it[:CLASS_START] + (0.0,) * class_count for it in (last.scales, last.biases))
    last = replace(last, residual=len(head.layers), scales=scales, biases=offsets)
    return replace(head, layers=(*hidden, linear, last))


def fit_with_mirror_images(
    values: Floats32, class_ids: Indices, is_flipped: Bools, class_count: int
) -> tuple[Floats32, Floats32]:
    """Return the (features, classes) weights and the biases for the standardized rows `values`.

    The rows `is_flipped` are omitted for a class whose mirror images mostly look like another
    class, as a left arrow's do.
    """
    weights, biases = _fit_discriminant(values[~is_flipped], class_ids[~is_flipped], class_count)
    is_correct = (values @ weights + biases).argmax(axis=1) == class_ids
    votes = np.bincount(class_ids, is_flipped * (is_correct - 0.5))
    is_used = ~is_flipped | (votes > 0)[class_ids]
    return _fit_discriminant(values[is_used], class_ids[is_used], class_count)


def _fit_discriminant(
    values: Floats32, class_ids: Indices, class_count: int
) -> tuple[Floats32, Floats32]:
    """Return the weights and the biases of regularized LDA with equal class priors."""
    from scipy.linalg import solve

    is_member = class_ids == np.arange(class_count)[:, np.newaxis]
    row_counts = is_member.sum(axis=1, dtype=np.float32)
    means = is_member @ values / row_counts.clip(min=1)[:, np.newaxis]
    residuals = values - means[class_ids]
    covariance = residuals.T @ residuals / len(values)
    covariance[np.diag_indices_from(covariance)] += _REGULARIZATION
    weights = solve(covariance, means.T, assume_a="pos")
    biases = -(weights * means.T).sum(axis=0) / 2
    second, best = np.sort(values @ weights + biases, axis=1)[:, -2:].T
    scale = _MEDIAN_MARGIN / max(np.median(best - second), _MEDIAN_MARGIN)
    return scale * weights, np.where(row_counts, scale * biases, _ABSENT_CLASS_LOGIT)
