"""A multilayer perceptron with ReLU units, trained by AdamW.

The first layer has nearly all weights. Threads share it in blocks of input features, whose number
is fixed, so that the sums do not depend on the thread count.
"""

import copy
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, pairwise
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._types import Indices
from cascado.training.network.layers import Floats32

_BETAS = 0.9, 0.99
_WARMUP_FRACTION = 0.05
# Keeps a feature that is nearly constant in the first samples from getting a huge weight.
_MIN_DEVIATION = 0.2
_MIN_BLOCK_WEIGHT_COUNT, _MAX_BLOCK_COUNT = 1 << 15, 8

type Features = NDArray[np.int16]
"""(rows, features) in the core's fixed-point format."""


class Hyperparams(NamedTuple):
    """The size of a perceptron, and the settings of its optimizer."""

    hidden_sizes: tuple[int, ...]
    learning_rate: float
    weight_decay: float
    epoch_count: int = 1
    """The passes over the rows in one call of `Perceptron.fit`."""


class Rows(Protocol):
    """Training rows, and the loss on them."""

    @property
    def features(self) -> Features: ...

    def compute_gradient(self, outputs: Floats32, rows: Indices) -> Floats32:
        """Return the gradient of the loss for `outputs`, which belong to the indices `rows`."""


def concatenate_rows[Table: tuple[Any, ...]](parts: Sequence[Table]) -> Table:
    """Return the named tuple whose columns are those of all `parts`."""
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def compute_standardization(features: Features) -> tuple[Floats32, Floats32]:
    """Return the mean of each column of `features`, and the reciprocal of its deviation."""
    values = features.astype(np.float32)
    deviation = values.std(axis=0).clip(min=_MIN_DEVIATION * _core.ACTIVATION_ONE)
    return values.mean(axis=0), 1 / deviation


class _AdamStep(NamedTuple):
    size: float
    decay: float

    def update_values(self, values: Floats32, moments: Floats32, gradient: Floats32) -> None:
        """Update the contiguous `values` and `moments` in place. Biases do not decay."""
        arrays = values.ravel(), moments.ravel(), gradient.ravel()
        _core.apply_adam_step(*arrays, _BETAS, self.size, self.decay if values.ndim == 2 else 0)


class _InputBlock:
    """The `columns` of `features`, and a view of their weights in the first layer."""

    def __init__(self, perceptron: Perceptron, features: Features, columns: slice) -> None:
        self._features, self._weights = features[:, columns], perceptron.parameters[0][columns]
        self._mean, self._gain = perceptron.input_mean[columns], perceptron.input_gain[columns]
        self.moments = perceptron.moments[0][:, columns].copy()

    def multiply_batch(self, batch: Indices) -> Floats32:
        """Return the product of the standardized rows `batch` and the weights."""
        self._values = self._features[batch].astype(np.float32)
        self._values -= self._mean
        self._values *= self._gain
        products: Floats32 = self._values @ self._weights
        return products

    def advance_step(self, gradient: Floats32, step: _AdamStep, next_batch: Indices) -> Floats32:
        """Update the weights from the last product's `gradient`, and multiply `next_batch`."""
        step.update_values(self._weights, self.moments, self._values.T @ gradient)
        return self.multiply_batch(next_batch)


def _split_columns(weights: Floats32) -> list[slice]:
    """Return the blocks of the inputs of `weights`: a power of two of them, for equal shares."""
    max_count = np.clip(weights.size // _MIN_BLOCK_WEIGHT_COUNT, 1, _MAX_BLOCK_COUNT)
    block_count = 2 ** int(math.log2(max_count))
    edges = (len(weights) * index // block_count for index in range(block_count + 1))
    return [slice(*pair) for pair in pairwise(edges)]


def _sum_blocks(
    function: Callable[[_InputBlock], Floats32],
    blocks: Sequence[_InputBlock],
    pool: Executor,
    threads: int,
) -> Floats32:
    """Return the sum of `function` over `blocks`, in order. The caller is one of the `threads`."""
    first, *others = batched(blocks, math.ceil(len(blocks) / threads), strict=False)
    futures = [pool.submit(list, map(function, group)) for group in others]
    total, *terms = map(function, first)
    for term in chain(terms, *(future.result() for future in futures)):
        total += term
    return total


@dataclass
class Perceptron:
    """The parameters, the optimizer's state, and the standardization of the input."""

    parameters: list[Floats32]
    """The (inputs, outputs) weights and the biases of each layer, in turn."""
    moments: list[Floats32]
    """For each parameter, the running means of its gradient and of the gradient's square."""
    input_mean: Floats32
    input_gain: Floats32
    step_count: int = 0

    @classmethod
    def from_features(
        cls,
        features: Features,
        hidden_sizes: Sequence[int],
        output_biases: Sequence[float],
        rng: np.random.Generator,
    ) -> Self:
        """Return random weights for inputs like `features`, with outputs near `output_biases`."""
        sizes, parameters = [features.shape[1], *hidden_sizes, len(output_biases)], []
        for input_count, output_count in pairwise(sizes):
            weights = (
                rng.standard_normal((input_count, output_count), np.float32) / input_count**0.5
            )
            parameters += [weights, np.zeros(output_count, np.float32)]
        parameters[-2] *= 0.1
        parameters[-1][:] = output_biases
        moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
        sample = features[rng.permutation(len(features))[:2048]]
        return cls(parameters, moments, *compute_standardization(sample))

    def forward(self, products: Floats32) -> list[Floats32]:
        """Return each hidden layer's activations, and the outputs.

        `products` are the standardized input times the first layer's weights.
        """
        activations = [products + self.parameters[1]]
        for weights, biases in batched(self.parameters[2:], 2, strict=True):
            np.maximum(activations[-1], 0, out=activations[-1])
            activations.append(activations[-1] @ weights + biases)
        return activations

    def backward(self, activations: Sequence[Floats32], gradient: Floats32) -> list[Floats32]:
        """Return the gradient of the `products` and of each later parameter, from the outputs'."""
        gradients: list[Floats32] = []
        for values, weights in zip(activations[-2::-1], self.parameters[-2:0:-2], strict=True):
            gradients[:0] = values.T @ gradient, gradient.sum(axis=0)
            gradient = gradient @ weights.T * (values > 0)
        return [gradient, gradient.sum(axis=0), *gradients]

    def fit(
        self,
        rows: Rows,
        params: Hyperparams,
        interval: tuple[float, float],
        steps_per_epoch: int,
        rng: np.random.Generator,
        threads: int,
    ) -> Perceptron:
        """Return a copy after `params.epoch_count` passes over `rows`.

        `interval` is the part of the whole training, from 0 to 1, that these steps make up. It
        sets the learning rate, which has a linear warm-up and then a cosine decay.
        """
        fitted, row_count = copy.deepcopy(self), len(rows.features)
        batches = [
            batch
            for _ in range(params.epoch_count)
            for batch in np.array_split(rng.permutation(row_count), steps_per_epoch)
        ]
        fractions = np.linspace(*interval, len(batches) + 1)[1:].tolist()
        all_columns = _split_columns(self.parameters[0])
        blocks = [_InputBlock(fitted, rows.features, columns) for columns in all_columns]
        with ThreadPoolExecutor(threads, "cascado-fit") as pool:
            sum_blocks = partial(_sum_blocks, blocks=blocks, pool=pool, threads=threads)
            products = sum_blocks(lambda block: block.multiply_batch(batches[0]))
            pairs = pairwise([*batches, np.empty(0, np.intp)])
            for (batch, next_batch), fraction in zip(pairs, fractions, strict=True):
                activations, step = fitted.forward(products), fitted._start_step(params, fraction)
                gradient, *gradients = fitted.backward(
                    activations, rows.compute_gradient(activations[-1], batch)
                )
                for arrays in zip(
                    fitted.parameters[1:], fitted.moments[1:], gradients, strict=True
                ):
                    step.update_values(*arrays)
                products = sum_blocks(methodcaller("advance_step", gradient, step, next_batch))
        fitted.moments[0] = np.concatenate([block.moments for block in blocks], axis=1)
        return fitted

    def _start_step(self, params: Hyperparams, fraction: float) -> _AdamStep:
        """Count one more step, and return its settings at `fraction` of the whole training."""
        self.step_count += 1
        decay_factor = (1 + math.cos(math.pi * fraction)) / 2
        learning_rate = params.learning_rate * min(fraction / _WARMUP_FRACTION, decay_factor)
        first, second = (1 - beta**self.step_count for beta in _BETAS)
        return _AdamStep(learning_rate * second**0.5 / first, learning_rate * params.weight_decay)

    def to_raw_layers(self) -> list[tuple[Floats32, Floats32]]:
        """Return the (outputs, inputs) weights and the biases of each layer, for unscaled input."""
        weights, biases = self.parameters[::2], self.parameters[1::2]
        first = weights[0] * self.input_gain[:, np.newaxis]
        weights[0], biases[0] = first * _core.ACTIVATION_ONE, biases[0] - self.input_mean @ first
        return [(matrix.T, vector) for matrix, vector in zip(weights, biases, strict=True)]
