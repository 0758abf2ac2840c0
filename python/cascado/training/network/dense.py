"""The training rows, the loss and the layers of the dense proposer.

Each feature map has a perceptron. Its input is a cell's 3x3 neighborhood, and the cell of each
coarser map that covers it. Nearly all cells are easy negatives, so only a sample is trained on.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado._types import Bools, Indices
from cascado.model import Layer
from cascado.training.network.augmentation import AugmentedImage
from cascado.training.network.layers import Floats32, quantize_layer
from cascado.training.network.losses import (
    compute_giou_gradient,
    compute_paired_iou,
    compute_sigmoid,
)
from cascado.training.network.perceptron import Features, Perceptron

STRIDES = 8, 16, 32
OUTPUT_BIASES = (-5, 0.5, 0.5, 0.5, 0.5)

_CANDIDATE_RADIUS, _POSITIVES_PER_OBJECT = 2, 10
_IOU_EXPONENT = 6
_BOX_LOSS_WEIGHT = 5
# The expected numbers of negative cells per image that are drawn by score, and uniformly.
_HARD_NEGATIVE_COUNT, _RANDOM_NEGATIVE_COUNT = 96, 32
_EDGE_SIGNS = np.array([-1, -1, 1, 1], np.float32)


class CellRows(NamedTuple):
    """Training rows for the perceptron of one feature map."""

    features: Features
    scores: Floats32
    """The target of the objectness, which is zero for a negative."""
    expected_xyxy: Floats32
    """In cells, from the cell's center."""
    weights: Floats32
    """The reciprocal of the probability that the row was sampled."""

    def compute_gradient(self, outputs: Floats32, rows: Indices) -> Floats32:
        """Return the gradient of the cross-entropy and of the GIoU loss for `outputs` of `rows`."""
        scores, gradient = self.scores[rows], np.zeros_like(outputs)
        gradient[:, 0] = (compute_sigmoid(outputs[:, 0]) - scores) * self.weights[rows]
        is_positive = scores > 0
        xyxy = _EDGE_SIGNS * np.exp(outputs[is_positive, 1:].clip(-5, 5))
        box_gradient = compute_giou_gradient(xyxy, self.expected_xyxy[rows[is_positive]]) * xyxy
        gradient[is_positive, 1:] = (
            _BOX_LOSS_WEIGHT * scores[is_positive, np.newaxis] * box_gradient
        )
        return gradient


class CellGrid:
    """The cells of the first feature maps of a square image, numbered map by map and row by row."""

    def __init__(self, image_size: int, map_count: int) -> None:
        strides = np.array(STRIDES[:map_count])
        self.sizes = -(-image_size // strides)
        self.starts = np.r_[0, (self.sizes**2).cumsum()]
        self.strides = np.repeat(strides.astype(np.float32), self.sizes**2)[:, np.newaxis]
        positions = np.vstack(
            [np.indices((size, size))[::-1].reshape(2, -1).T for size in self.sizes.tolist()]
        )
        self.centers = ((positions + 0.5) * self.strides).astype(np.float32)

    def predict_prior(self) -> Floats32:
        """Return the (cells, 5) box and objectness that an untrained proposer gives."""
        xyxy = np.tile(self.centers, 2) + _EDGE_SIGNS * np.exp(OUTPUT_BIASES[1]) * self.strides
        scores = np.full(len(xyxy), np.exp(OUTPUT_BIASES[0]))
        return np.c_[xyxy, scores].astype(np.float32)

    def sample_rows(
        self,
        image: AugmentedImage,
        maps: Sequence[NDArray[np.int16]],
        predictions: Floats32,
        rng: np.random.Generator,
    ) -> list[CellRows]:
        """Return, for each of `maps`, the positive cells of `image` and a sample of the others.

        `predictions` are the current (cells, 5) box and objectness.
        """
        scores, expected_xyxy = self._assign_objects(image.objects_xyxy, predictions)
        hardness = predictions[:, 4] * (scores == 0)
        probabilities = (
            _HARD_NEGATIVE_COUNT * hardness / hardness.sum() + _RANDOM_NEGATIVE_COUNT / len(scores)
        )
        probabilities[
            self._is_inside(self.centers[:, np.newaxis], image.ignored_xyxy).any(axis=1)
        ] = 0
        probabilities = np.where(scores > 0, 1, probabilities.clip(max=1))
        cells = np.flatnonzero(rng.random(len(scores)) < probabilities)
        relative_xyxy = (expected_xyxy[cells] - np.tile(self.centers[cells], 2)) / self.strides[
            cells
        ]
        columns = scores[cells], relative_xyxy, 1 / probabilities[cells]
        bounds, rows = np.searchsorted(cells, self.starts), []
        for level, (start, end) in enumerate(pairwise(bounds)):
            level_cells = cells[start:end] - self.starts[level]
            y, x = np.divmod(level_cells, self.sizes[level])
            features = gather_cell_features(maps[level:], x, y)
            level_columns = [column[start:end] for column in columns]
            rows.append(CellRows(features, *level_columns))
        return rows

    def _assign_objects(
        self, objects_xyxy: Floats32, predictions: Floats32
    ) -> tuple[Floats32, Floats32]:
        """Return the target objectness and box of each cell, by task alignment (Feng et al., 2021).

        Of the cells near an object's center, those with the best prediction become its positives.
        """
        centers = (objects_xyxy[:, :2] + objects_xyxy[:, 2:]) / 2
        offsets, parts = np.arange(-_CANDIDATE_RADIUS, _CANDIDATE_RADIUS + 1), []
        for stride, size, start in zip(STRIDES, self.sizes, self.starts, strict=False):
            x, y = (centers.T[..., np.newaxis] // stride + offsets).astype(int).clip(0, size - 1)
            cells = start + size * y[:, :, np.newaxis] + x[:, np.newaxis]
            parts.append(cells.reshape(len(centers), len(offsets) ** 2))
        cells, expected = np.hstack(parts), objects_xyxy[:, np.newaxis]
        is_candidate = self._is_inside(self.centers[cells], expected)
        # An object that is smaller than a cell may contain no cell's center.
        is_candidate[:, len(offsets) ** 2 // 2] = True
        ious = compute_paired_iou(predictions[cells, :4], expected).clip(min=0.01) * is_candidate
        alignment = (predictions[cells, 4].astype(float) ** 0.5 + 1e-6) * ious**_IOU_EXPONENT
        ranks = np.argsort(-alignment, axis=1, kind="stable")[:, :_POSITIVES_PER_OBJECT]
        cells, ious, alignment = (
            np.take_along_axis(each, ranks, 1) for each in (cells, ious, alignment)
        )
        max_alignment, max_ious = alignment[:, :1], ious.max(axis=1, keepdims=True)
        targets = alignment / max_alignment * max_ious

        # Of several objects, a cell takes the one with the highest IoU, which is written last.
        order = np.argsort(ious, axis=None, kind="stable")
        order = order[ious.ravel()[order] > 0]
        scores = np.zeros(len(predictions), np.float32)
        boxes = np.zeros((len(predictions), 4), np.float32)
        indices = cells.ravel()[order].astype(np.intp)
        scores[indices] = targets.ravel()[order]
        boxes[indices] = objects_xyxy[order // _POSITIVES_PER_OBJECT]
        return scores, boxes

    @staticmethod
    def _is_inside(points: Floats32, xyxy: Floats32) -> Bools:
        is_inside: Bools = ((points > xyxy[..., :2]) & (points < xyxy[..., 2:])).all(axis=-1)
        return is_inside


def gather_cell_features(maps: Sequence[NDArray[np.int16]], x: Indices, y: Indices) -> Features:
    """Return the input rows for the cells (`x`, `y`) of `maps[0]`. The strides double per map."""
    height, width, channel_count = maps[0].shape
    row_offsets, column_offsets = np.c_[-1:2], np.r_[-1:2]
    rows, columns = y[:, None, None] + row_offsets, x[:, None, None] + column_offsets
    neighborhoods = maps[0][rows.clip(0, height - 1), columns.clip(0, width - 1)]
    neighborhoods[(rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)] = 0
    coarser = [each[y >> shift, x >> shift] for shift, each in enumerate(maps[1:], 1)]
    return np.hstack([neighborhoods.reshape(len(x), 9 * channel_count), *coarser])


def encode_dense_layers(
    perceptrons: Sequence[Perceptron], channel_counts: Sequence[int]
) -> tuple[tuple[Layer, ...], tuple[int, ...]]:
    """Return the convolutions that compute `perceptrons` at every cell, and the output indices."""
    layers, outputs, map_count = list[Layer](), [], len(channel_counts)
    for level, perceptron in enumerate(perceptrons):
        (weights, biases), *later_layers = perceptron.to_raw_layers()
        widths = [9 * channel_counts[level], *channel_counts[level + 1 :]]
        blocks, residual = np.split(weights, np.cumsum(widths)[:-1], axis=1), None
        # The first layer is a sum over the maps, from the coarsest on.
        for index, block in reversed(list(enumerate(blocks, level))):
            size, is_last = (3, True) if index == level else (1, False)
            kernel = block.reshape(len(block), size, size, -1)
            layers.append(
                quantize_layer(kernel, biases * is_last, index, residual=residual, relu=is_last)
            )
            residual = map_count + len(layers) - 1
        for count, (weights, biases) in enumerate(later_layers, 1):
            index, relu = map_count + len(layers) - 1, count < len(later_layers)
            layers.append(quantize_layer(weights[:, None, None], biases, index, relu=relu))
        outputs.append(map_count + len(layers) - 1)
    return tuple(layers), tuple(outputs)
