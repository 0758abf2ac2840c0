"""A tiny model of three classes, with seeded weights and no cascade."""

import numpy as np

from cascado.model import Backbone, DenseProposer, Layer, Model, ObjectClass, RoiHead

LABELS = ("nut", "bolt", "washer")
THRESHOLDS = (0.125, 0.25, 0.0625)
_CHANNEL_COUNT = 16


def make_layer(rng, input_index, input_count, output_count, stride=1, relu=True, scale=0.004):
    """Return a random pointwise layer, or a 3x3 convolution if it has a `stride`."""
    kernel_size = 1 if stride == 1 else 3
    weights = rng.integers(-127, 128, output_count * kernel_size**2 * input_count, np.int8)
    return Layer(
        input=input_index,
        kernel_size=kernel_size,
        stride=stride,
        depthwise=False,
        relu=relu,
        weights=weights.tobytes(),
        scales=(scale,) * output_count,
        biases=(0.0,) * output_count,
    )


def make_network_model(seed=2):
    """Return a `Model` of `LABELS` with a backbone, a dense proposer and a head."""
    rng, count = np.random.default_rng(seed), _CHANNEL_COUNT
    layers = [
        make_layer(rng, index, count if index else 4, count, 2, scale=0.002) for index in range(3)
    ]
    proposer_layer = make_layer(rng, 0, count, 5, relu=False)
    # Each of the four samples, and the box's size, takes 32 channels.
    head_layer = make_layer(rng, 0, 5 * 32, 5 + len(LABELS), relu=False)
    return Model(
        scales_per_octave=4,
        classes=tuple(
            ObjectClass(name, threshold=value)
            for name, value in zip(LABELS, THRESHOLDS, strict=True)
        ),
        backbone=Backbone("Seeded weights.", tuple(layers), (3,)),
        dense_proposer=DenseProposer((proposer_layer,), (1,), 0.1, input_size=96),
        heads=(RoiHead(context=1.2, grid_sizes=(2,), layers=(head_layer,), prior_exponent=0.5),),
    )
