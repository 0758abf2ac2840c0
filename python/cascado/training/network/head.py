"""The training rows, the loss and the layers of a head, which refines and classifies proposals."""

from copy import replace
from typing import NamedTuple

import numpy as np

from cascado import boxes
from cascado._types import Indices
from cascado.model import Layer, RoiHead
from cascado.training.network.augmentation import AugmentedImage
from cascado.training.network.layers import Floats32, quantize_layer
from cascado.training.network.losses import compute_giou_gradient, compute_sigmoid
from cascado.training.network.perceptron import Features, Perceptron

CLASS_START = 5
"""Four box offsets and the logit of the quality precede the class logits."""

# One unit of an output moves the center by this fraction of the size, or adds this to its log.
_OFFSET_UNITS = np.array([0.1, 0.1, 0.2, 0.2], np.float32)
# The quality rises from 0 to 1 over this range of IoU.
_MIN_QUALITY_IOU, _MAX_QUALITY_IOU = 0.3, 0.8
_MIN_POSITIVE_IOU, _MIN_MATCH_IOU = 0.35, 0.4
_BOX_LOSS_WEIGHT = 4
# The maximum rows per image from labelled boxes, from proposals on an object, and from the others.
_ROW_COUNTS = 8, 14, 12
_MAX_ROWS_PER_OBJECT = 2, 4
_LABEL_JITTER, _PROPOSAL_JITTER = 1.8, 0.75


class BoxRows(NamedTuple):
    """Training rows for a head."""

    features: Features
    ious: Floats32
    """With the nearest object."""
    expected_xyxy: Floats32
    """That object, in units of the box's size from the box's center."""
    class_ids: Indices

    def compute_gradient(self, outputs: Floats32, rows: Indices) -> Floats32:
        """Return the gradient of the quality, class and GIoU losses for `outputs` of `rows`."""
        ious, gradient = self.ious[rows], np.zeros_like(outputs)
        quality = ((ious - _MIN_QUALITY_IOU) / (_MAX_QUALITY_IOU - _MIN_QUALITY_IOU)).clip(0, 1)
        gradient[:, 4] = compute_sigmoid(outputs[:, 4]) - quality

        is_positive = ious >= _MIN_POSITIVE_IOU
        outputs, rows = outputs[is_positive], rows[is_positive]
        offsets = outputs[:, :4] * _OFFSET_UNITS
        centers, radii = offsets[:, :2], np.exp(offsets[:, 2:].clip(-2, 2)) / 2
        xyxy = np.hstack([centers - radii, centers + radii])
        starts, ends = np.hsplit(compute_giou_gradient(xyxy, self.expected_xyxy[rows]), 2)
        offset_gradient = np.hstack([starts + ends, (ends - starts) * radii])
        gradient[is_positive, :4] = _BOX_LOSS_WEIGHT * _OFFSET_UNITS * offset_gradient

        logits = outputs[:, CLASS_START:]
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities[np.arange(len(rows)), self.class_ids[rows]] -= 1
        gradient[is_positive, CLASS_START:] = probabilities
        return gradient


def sample_boxes(image: AugmentedImage, proposals: Floats32, rng: np.random.Generator) -> Floats32:
    """Return some objects of `image` and some of its (n, 5) scored `proposals`, jittered."""
    objects, (label_count, match_count, other_count) = image.objects_xyxy, _ROW_COUNTS
    is_match = boxes.compute_iou(proposals[:, :4], objects).max(axis=1, initial=0) >= _MIN_MATCH_IOU
    is_ignored = (
        boxes.compute_ioa(proposals[:, :4], image.ignored_xyxy).max(axis=1, initial=0) > 0.5
    )
    labels = rng.permutation(objects.repeat(_MAX_ROWS_PER_OBJECT[0], axis=0))[:label_count]
    match_count = min(match_count, _MAX_ROWS_PER_OBJECT[1] * len(objects))
    matches = _sample_by_score(proposals[is_match], match_count, rng)
    others = _sample_by_score(proposals[~is_match & ~is_ignored], other_count, rng)
    return np.vstack(
        [
            jitter_boxes(labels, _LABEL_JITTER, rng),
            jitter_boxes(np.vstack([matches, others]), _PROPOSAL_JITTER, rng),
        ]
    )


def create_box_rows(image: AugmentedImage, xyxy: Floats32, features: Features) -> BoxRows:
    """Return the rows of the boxes `xyxy`. The target of each is the nearest object of `image`."""
    # A placeholder object outside the image gives every box a nearest one.
    objects, class_ids = (
        np.vstack([image.objects_xyxy, [-2e4, -2e4, -1e4, -1e4]]),
        np.r_[image.class_ids, 0],
    )
    ious = boxes.compute_iou(xyxy, objects)
    nearest = ious.argmax(axis=1)
    top_left, bottom_right = xyxy[:, :2], xyxy[:, 2:]
    centers, sizes = np.tile((top_left + bottom_right) / 2, 2), np.tile(bottom_right - top_left, 2)
    expected_xyxy = ((objects[nearest] - centers) / sizes).astype(np.float32)
    return BoxRows(features, ious.max(axis=1).astype(np.float32), expected_xyxy, class_ids[nearest])


def encode_head_layers(perceptron: Perceptron) -> tuple[Layer, ...]:
    """Return the layers of `perceptron`."""
    layers = perceptron.to_raw_layers()
    return tuple(
        quantize_layer(weights[:, None, None], biases, index, relu=index + 1 < len(layers))
        for index, (weights, biases) in enumerate(layers)
    )


def scale_box_offsets(head: RoiHead, factor: float) -> RoiHead:
    """Return `head` with its four box offsets multiplied by `factor`."""
    *hidden, last = head.layers
    scales, biases = (
        (*(factor * value for value in values[:4]), *values[4:])
        for values in (last.scales, last.biases)
    )
    return replace(head, layers=(*hidden, replace(last, scales=scales, biases=biases)))


def _sample_by_score(proposals: Floats32, count: int, rng: np.random.Generator) -> Floats32:
    """Return the boxes of up to `count` of `proposals`, drawn by the square root of their score."""
    keys = rng.exponential(size=len(proposals)) / proposals[:, 4] ** 0.5
    return proposals[np.argsort(keys)[:count], :4]


def jitter_boxes(xyxy: Floats32, strength: float, rng: np.random.Generator) -> Floats32:
    """Return `xyxy` moved by normal offsets, whose deviation is uniform up to `strength` units."""
    offsets = (
        _OFFSET_UNITS * rng.standard_normal(xyxy.shape) * rng.uniform(0, strength, (len(xyxy), 1))
    )
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    centers, radii = (
        (xyxy[:, :2] + xyxy[:, 2:]) / 2 + offsets[:, :2] * sizes,
        sizes * np.exp(offsets[:, 2:]) / 2,
    )
    return np.hstack([centers - radii, centers + radii]).astype(np.float32)
