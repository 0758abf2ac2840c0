"""Trains a dense proposer and a head together, on a stream of augmented images.

Each round bootstraps: the current proposer runs on new images, its hardest cells and its proposals
become training rows, and all perceptrons are fitted to those. No feature map outlives its round, so
memory does not grow with the data set.
"""

from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cascado import _core
from cascado.model import Backbone, DenseProposer, RoiHead, encode_json
from cascado.training.image_cache import ImageCache
from cascado.training.network import dense, head
from cascado.training.network.augmentation import ImageAugmenter
from cascado.training.network.perceptron import Hyperparams, Perceptron, Rows, concatenate_rows

type Perceptrons = tuple[Perceptron, ...]
"""One for each feature map of the proposer, and then that of the head."""

ROUND_IMAGE_COUNT = 192
_STEPS_PER_EPOCH = 24
_PROPOSER = Hyperparams(hidden_sizes=(32, 32), learning_rate=4e-3, weight_decay=0.05, epoch_count=2)
# On the first map alone, the proposer has to do the work of the deeper layers too.
_SHALLOW_PROPOSER = _PROPOSER._replace(hidden_sizes=(64, 32), epoch_count=4)
_HEAD = Hyperparams(hidden_sizes=(128, 128), learning_rate=1.5e-3, weight_decay=0.5, epoch_count=2)
_MIN_PROPOSAL_SCORE = 0.02


def encode_proposer(
    perceptrons: Perceptrons, backbone: Backbone, input_size: float
) -> DenseProposer:
    """Return the model's dense proposer for `perceptrons`."""
    outputs = backbone.outputs[: len(perceptrons) - 1]
    channel_counts = [len(backbone.layers[index - 1].scales) for index in outputs]
    map_count = len(outputs) if outputs != backbone.outputs else None
    layers, outputs = dense.encode_dense_layers(perceptrons[:-1], channel_counts)
    return DenseProposer(layers, outputs, _MIN_PROPOSAL_SCORE, map_count, input_size)


def encode_head(perceptrons: Perceptrons) -> RoiHead:
    """Return the model's head for `perceptrons`."""
    layers = head.encode_head_layers(perceptrons[-1])
    return replace(_create_pooling(len(perceptrons) - 1), layers=layers)


def _create_pooling(map_count: int) -> RoiHead:
    """Return the head on `map_count` feature maps, without its layers."""
    return RoiHead(context=1.5, grid_sizes=(4, 4, 2)[:map_count], prior_exponent=0.5)


@dataclass(frozen=True)
class NetworkTrainer:
    """Runs the `round_count` rounds that train the layers on top of `backbone`."""

    backbone: Backbone
    augmenter: ImageAugmenter
    class_count: int
    round_count: int
    cache: ImageCache

    def run_round(
        self, index: int, perceptrons: Perceptrons, rng: np.random.Generator
    ) -> Perceptrons:
        """Return `perceptrons` after round `index`. Empty ones are initialized first."""
        all_rows = self._mine_rows(perceptrons, rng)
        map_count = len(self.backbone.outputs)
        settings = [*[_PROPOSER if map_count > 1 else _SHALLOW_PROPOSER] * map_count, _HEAD]
        if not perceptrons:
            head_biases = [0] * (head.CLASS_START + self.class_count)
            biases = [*[dense.OUTPUT_BIASES] * map_count, head_biases]
            perceptrons = tuple(
                Perceptron.from_features(rows.features, params.hidden_sizes, each, rng)
                for rows, params, each in zip(all_rows, settings, biases, strict=True)
            )
        interval = index / self.round_count, (index + 1) / self.round_count
        thread_counts = [1] * map_count + [max(self.cache.threads - map_count, 1)]
        tasks = [
            partial(
                perceptron.fit,
                rows,
                params,
                interval,
                _STEPS_PER_EPOCH,
                np.random.default_rng(rng.integers(2**63)),
                threads,
            )
            for perceptron, rows, params, threads in zip(
                perceptrons, all_rows, settings, thread_counts, strict=True
            )
        ]
        # The longest tasks start first. One BLAS thread gives reproducible sums.
        with threadpool_limits(1, "blas"):
            ordered = self.cache.map_with_progress(lambda task: task(), [tasks[-1], *tasks[:-1]])
            fitted_head, *fitted_maps = ordered
        return *fitted_maps, fitted_head

    @cached_property
    def _extractor(self) -> _core.FeatureExtractor:
        return _core.FeatureExtractor(encode_json(self.backbone))

    def _mine_rows(self, perceptrons: Perceptrons, rng: np.random.Generator) -> list[Rows]:
        """Return the rows of a round's new images for each perceptron."""
        extractor, map_count = self._extractor, len(self.backbone.outputs)
        grid, proposer = dense.CellGrid(self.augmenter.canvas_size, map_count), None
        pooler = _core.RegionPooler(extractor, encode_json(_create_pooling(map_count)))
        if perceptrons:
            encoded = encode_proposer(perceptrons, self.backbone, self.augmenter.input_size)
            proposer = _core.DenseProposer(extractor, encode_json(encoded))

        def mine_image(seed: int) -> list[Any]:
            """Return each perceptron's rows from the augmented image that `seed` gives."""
            image_rng = np.random.default_rng(seed)
            image = self.augmenter.sample_image(image_rng)
            maps = extractor.compute_maps(image.pixels)
            cells, proposals = (
                proposer.predict(maps)
                if proposer
                else (grid.predict_prior(), np.empty((0, 5), np.float32))
            )
            xyxy = head.sample_boxes(image, proposals, image_rng)
            return [
                *grid.sample_rows(image, maps.to_arrays(), cells, image_rng),
                head.create_box_rows(image, xyxy, pooler.pool_maps(maps, xyxy)),
            ]

        per_image = self.cache.map_with_progress(
            mine_image, rng.integers(2**63, size=ROUND_IMAGE_COUNT).tolist()
        )
        return list(
            self.cache.map_with_progress(concatenate_rows, list(zip(*per_image, strict=True)))
        )
