"""A backbone of fixed edge, line and color filters, which needs no pretrained weights."""

import numpy as np

from cascado.model import Backbone
from cascado.training.network.layers import quantize_layer

_EDGE_COUNT, _LINE_COUNT, _HUE_COUNT = 12, 6, 6


def build_filter_bank() -> Backbone:
    """Return a backbone with one map of stride 8: the rectified filter responses, averaged."""
    y, x = np.mgrid[-2:3, -2:3]
    gaussian = np.exp(-(x**2 + y**2) / 2.5)
    gaussian /= gaussian.sum()

    def list_directions(count: int, period: float) -> list[tuple[float, float]]:
        angles = np.arange(count) * period / count
        return list(zip(np.cos(angles), np.sin(angles), strict=True))

    edges = [
        4 * gaussian * (cos * x + sin * y) for cos, sin in list_directions(_EDGE_COUNT, 2 * np.pi)
    ]
    squares = [(cos * x + sin * y) ** 2 for cos, sin in list_directions(_LINE_COUNT, np.pi)]
    lines = [4 * gaussian * (square - (gaussian * square).sum()) for square in squares]
    luma_kernels = [*edges, *lines, *np.negative(lines), gaussian, -gaussian]
    kernels = [np.multiply.outer(kernel, [1, 0, 0, 0]) for kernel in luma_kernels]
    kernels += [
        np.multiply.outer(4 * gaussian, [0, *hue, 0])
        for hue in list_directions(_HUE_COUNT, 2 * np.pi)
    ]

    biases = np.zeros(len(kernels), np.float32)
    binomial_kernel = np.outer([1, 2, 1], [1, 2, 1])[..., np.newaxis] / 16
    blur = np.tile(binomial_kernel, (len(kernels), 1, 1, 1))
    layers = (
        quantize_layer(np.array(kernels), biases, 0, stride=2, relu=True),
        *(quantize_layer(blur, biases, index, stride=2) for index in (1, 2)),
    )
    return Backbone("Fixed filters, without pretrained weights.", layers, (len(layers),))
