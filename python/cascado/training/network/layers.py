"""Converts floating-point weights to the model's layers."""

import numpy as np
from numpy.typing import NDArray

from cascado.model import Layer

type Floats32 = NDArray[np.float32]


def quantize_layer(
    weights: Floats32,
    biases: Floats32,
    input_index: int,
    *,
    residual: int | None = None,
    stride: int = 1,
    relu: bool = False,
) -> Layer:
    """Return the layer of (output, y, x, input) `weights`, in 8 bits with a scale per output.

    A kernel with one input channel is depthwise.
    """
    scales = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / 127
    return Layer(
        input=input_index,
        residual=residual,
        kernel_size=weights.shape[1],
        stride=stride,
        depthwise=weights.shape[3] == 1,
        relu=relu,
        weights=np.rint(weights / scales).astype(np.int8).tobytes(),
        scales=tuple(scales.ravel().tolist()),
        biases=tuple(biases.tolist()),
    )
