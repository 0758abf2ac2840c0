"""Photometric augmentation of (n, planes, height, width) YCbCr windows, in place."""

import numpy as np
from numpy.typing import NDArray

from cascado._types import Floats, Indices, Pixels
from cascado.training.config.window import Window

_CHUNK_SIZE = 1024
# Standard deviations of the chroma shift at mid-gray. Whole images, whose windows have an overhang,
# give hard negatives that show which colors matter. With crops, a large shift erases faint colors.
_IMAGE_CHROMA_SHIFT, _CROP_CHROMA_SHIFT = 6, 3


def augment_lighting(
    windows: Pixels, window: Window, fraction: float, rng: np.random.Generator
) -> None:
    """Relight a random `fraction` of `windows`. For whole images, change the chroma of all."""
    indices = np.flatnonzero(rng.random(len(windows)) < fraction)
    for chunk in _split_indices(indices):
        windows[chunk, 0] = _augment_luma(windows[chunk, 0], rng)
    if windows.shape[1] == 1 or not fraction:
        return
    shift = _IMAGE_CHROMA_SHIFT if window.overhang else _CROP_CHROMA_SHIFT
    for chunk in _split_indices(np.arange(len(windows)) if window.overhang else indices):
        windows[chunk, 1:] = _augment_chroma(windows[chunk], shift, rng)


def _split_indices(indices: Indices) -> list[Indices]:
    return [indices[start : start + _CHUNK_SIZE] for start in range(0, len(indices), _CHUNK_SIZE)]


def blur_chroma(windows: Pixels, sigma: float) -> None:
    """Apply a Gaussian blur with a standard deviation of `sigma` pixels to the chroma planes."""

    def build_blur_matrix(size: int) -> NDArray[np.float32]:
        distances = np.subtract.outer(np.arange(size), np.arange(size))
        kernel = np.exp(-((distances / sigma) ** 2) / 2)
        # Integer weights keep the products exact, whatever order BLAS adds them in.
        cumulative = np.rint(256 * kernel.cumsum(axis=1) / kernel.sum(axis=1, keepdims=True))
        return np.asarray(np.diff(cumulative, prepend=0), np.float32)

    vertical, horizontal = map(build_blur_matrix, windows.shape[2:])
    for start in range(0, len(windows), _CHUNK_SIZE):
        chroma = windows[start : start + _CHUNK_SIZE, 1:]
        chroma[:] = np.rint(vertical @ chroma.astype(np.float32) @ horizontal.T / 256**2)


def _augment_luma(planes: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `planes` with a random tone curve, gradient and contrast, and some blur or noise."""
    count, height, width = planes.shape

    def sample_uniform(low: float, high: float) -> Floats:
        """Return one uniform random value per window, as (n, 1, 1)."""
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    luma = planes / np.float32(255)
    # Hard light and high-contrast prints clip the highlights and the shadows.
    is_clipped = rng.random(count) < 0.25
    centered = luma[is_clipped] - luma[is_clipped].mean(axis=(1, 2), keepdims=True)
    tones = centered / (centered.std(axis=(1, 2), keepdims=True) + 1e-3)
    tones -= sample_uniform(-0.8, 0.8)[is_clipped]
    slopes = sample_uniform(0.5, 1.5)[is_clipped]
    luma[is_clipped] = (1 + np.tanh(tones * slopes)) / 2
    luma **= np.exp(sample_uniform(-0.5, 0.5))
    x = np.linspace(-1, 1, width, dtype=np.float32)
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, np.newaxis]
    luma *= 1 + sample_uniform(-0.35, 0.35) * x + sample_uniform(-0.2, 0.2) * y
    mean = luma.mean(axis=(1, 2), keepdims=True)
    luma -= mean
    luma *= np.exp(sample_uniform(-1.0, 0.3))
    luma += mean

    degradation = rng.integers(4, size=count)
    blurred, noisy = degradation == 0, degradation == 1
    sharp = luma[blurred]
    luma[blurred] = sharp + sample_uniform(0.3, 1)[blurred] * (_blur_3x3(sharp) - sharp)
    noise = rng.standard_normal((noisy.sum(), height, width), dtype=np.float32)
    noise *= sample_uniform(0, 0.25)[noisy]
    luma[noisy] += noise * luma[noisy].std(axis=(1, 2), keepdims=True)
    luma *= 255
    augmented: Pixels = np.rint(luma.clip(0, 255, out=luma), out=luma).astype(np.uint8)
    return augmented


def _augment_chroma(planes: Pixels, shift_deviation: float, rng: np.random.Generator) -> Pixels:
    """Return the chroma of the YCbCr `planes` with a random saturation and white balance."""
    saturation = np.exp(rng.uniform(-0.5, 0.25, (len(planes), 1, 1, 1)))
    shift = rng.normal(0, shift_deviation, (len(planes), 2, 1, 1))
    # A lamp scales the RGB channels, so the shift is proportional to the luma.
    shift = shift * planes[:, :1] / 128
    shifted = (planes[:, 1:] - 128.0) * saturation + shift
    chroma: Pixels = (shifted + 128.5).clip(0, 255).astype(np.uint8)
    return chroma


def _blur_3x3(planes: Floats) -> Floats:
    """Return the (n, height, width) `planes` filtered with the 3x3 binomial kernel."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    left, center, right = rows[:, :, :-2], rows[:, :, 1:-1], rows[:, :, 2:]
    return (left + 2 * center + right) / 16
