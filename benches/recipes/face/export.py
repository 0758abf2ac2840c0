"""Assembles the model from the trained networks."""

from collections.abc import Sequence
from copy import replace

import numpy as np

import cascado
from benches.recipes.face.networks import CROP_CONTEXT, Convolution, CropNetwork, ProposerNetwork
from cascado.model import (
    Backbone,
    DenseProposer,
    Layer,
    Model,
    RoiHead,
    ScalePyramid,
    Size,
    Suppression,
)

_NOTICE = (
    "Trained from scratch on FairFace, by Kimmo Kärkkäinen and Jungseock Joo, and on Human Dataset "
    "v2 of Roboflow Universe, both licensed under CC BY 4.0. Their boxes are model-labelled by "
    "YuNet."
)
_PYRAMID = ScalePyramid(Size(10, 12), scale_step=4)
_MIN_SIZE = 24
_MIN_PROPOSAL_SCORE, _MIN_MINED_SCORE, _MIN_NEGATIVE_SCORE = 0.15, 0.1, 0.01
# For each refiner, the `min_score` and the `prior_exponent` of each of its runs.
_HEAD_SETTINGS = [(0.0, 0.3)], [(0.25, 0.25), (0.3, 0.5)]
_GROUPING = Suppression(margin_power=4, min_iou=0.35)
# A head's input ends with this many channels for the proposal's size, which this one does not use.
_SIZE_CHANNEL_COUNT = 32


def build_model(proposer: ProposerNetwork, refiners: Sequence[CropNetwork]) -> Model:
    """Return the uncalibrated model. One backbone holds all networks, as separate branches."""
    layers, outputs = proposer.backbone.to_layers(), [*proposer.outputs]
    predictors = tuple(
        each.to_layer(each.source, None)
        for each in proposer.predictors
        if isinstance(each, Convolution)
    )
    map_count, heads = len(predictors), list[RoiHead]()
    for refiner, settings in zip(refiners, _HEAD_SETTINGS, strict=False):
        layers += refiner.backbone.to_layers(offset=len(layers))
        grid_sizes = [0] * (map_count + len(refiners))
        grid_sizes[len(outputs)] = refiner.grid_size
        outputs.append(len(layers))
        hidden, output = refiner.head.to_layers()
        heads += (
            RoiHead(
                crop_size=refiner.crop_size,
                context=CROP_CONTEXT,
                grid_sizes=tuple(grid_sizes),
                layers=(_pad_layer(hidden, 0, _SIZE_CHANNEL_COUNT), _pad_layer(output, 1, 0)),
                min_score=min_score,
                prior_exponent=prior_exponent,
            )
            for min_score, prior_exponent in settings
        )
    return Model(
        label="face",
        min_size=_MIN_SIZE,
        scales_per_octave=1,
        grouping=_GROUPING,
        backbone=Backbone(_NOTICE, layers, tuple(outputs)),
        dense_proposer=DenseProposer(
            layers=predictors,
            outputs=tuple(range(map_count, 2 * map_count)),
            min_score=_MIN_PROPOSAL_SCORE,
            map_count=map_count,
            pyramid=_PYRAMID,
        ),
        heads=tuple(heads),
    )


def build_miner(proposer: ProposerNetwork, refiners: Sequence[CropNetwork]) -> cascado.Detector:
    """Return a detector with more proposals than the model has, whose last network alone scores."""
    model = build_model(proposer, refiners)
    assert model.dense_proposer is not None
    return replace(
        model,
        dense_proposer=replace(model.dense_proposer, min_score=_MIN_MINED_SCORE),
        heads=tuple(replace(head, prior_exponent=0.0) for head in model.heads),
        grouping=Suppression(min_iou=1, max_share_inside=1),
        threshold=_MIN_NEGATIVE_SCORE,
    ).to_detector()


def _pad_layer(layer: Layer, output_count: int, input_count: int) -> Layer:
    """Return the fully connected `layer` with that many more outputs and inputs, of zero weight."""
    weights = np.frombuffer(layer.weights, np.int8).reshape(len(layer.scales), -1)
    return replace(
        layer,
        weights=np.pad(weights, [(0, output_count), (0, input_count)]).tobytes(),
        scales=(*layer.scales, *[0.0] * output_count),
        biases=(*layer.biases, *[0.0] * output_count),
    )
