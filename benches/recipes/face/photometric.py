"""Varies the light, the color and the quality of a batch, and converts it to a network's input."""

import cv2
import numpy as np
import torch
from torch import Tensor

from benches.datasets.frames import Pixels

_BLUR_RATE, _JPEG_RATE, _GRAY_RATE, _NOISE_RATE, _DIM_RATE = 0.2, 0.3, 0.35, 0.25, 0.1
_STAGE_LIGHT_RATE = 0.06
# Rows of red, green and blue to Y, Cb and Cr (ITU-R BT.601), with an empty fourth channel.
_RGB_TO_YCBCR = torch.tensor(
    [[0.299, -0.168736, 0.5, 0], [0.587, -0.331264, -0.418688, 0], [0.114, 0.5, -0.081312, 0]]
)


def degrade_image(image: Pixels, max_blur: float, rng: np.random.Generator) -> Pixels:
    """Return `image`, sometimes blurred by up to `max_blur` pixels or compressed as a JPEG."""
    if rng.random() < _BLUR_RATE:
        sigma_x, sigma_y = rng.uniform(0.3, max_blur, 2)
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y), np.uint8)
    if rng.random() < _JPEG_RATE:
        _, data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))])
        image = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR), np.uint8)
    return image


def create_input(images: list[Pixels], rng: np.random.Generator) -> Tensor:
    """Return the relit square RGB `images` as the (n, 4, side, side) input of a backbone."""
    count, side = len(images), len(images[0])
    tables = _draw_tone_curves(count, rng)
    relit = [cv2.LUT(image, table) for image, table in zip(images, tables, strict=True)]
    saturations = np.exp(rng.normal(0, 0.25, count)) * (rng.random(count) >= _GRAY_RATE)
    matrices = _RGB_TO_YCBCR.repeat(count, 1, 1) / 32
    matrices[..., 1:3] *= torch.from_numpy(saturations).view(-1, 1, 1)
    pixels = torch.from_numpy(np.stack(relit)).view(count, -1, 3).float()
    inputs = torch.baddbmm(torch.tensor([-4.0, 0, 0, 1]), pixels, matrices)
    for index in np.flatnonzero(rng.random(count) < _NOISE_RATE):
        noise = rng.standard_normal(side * side, np.float32) * np.float32(rng.uniform(0, 0.18))
        inputs[index, :, 0] += torch.from_numpy(noise)
    return inputs.view(count, side, side, 4).permute(0, 3, 1, 2)


def _draw_tone_curves(count: int, rng: np.random.Generator) -> Pixels:
    """Return (count, 1, 256, 3) lookup tables, each with a gamma, a gain, a tint and haze."""
    shape = count, 1, 1, 1
    levels = np.linspace(0, 1, 256)[:, np.newaxis] ** rng.lognormal(0, 0.25, shape)
    is_dim = rng.random(shape) < _DIM_RATE
    gains = np.where(is_dim, rng.uniform(0.25, 0.6, shape), rng.lognormal(0, 0.17, shape))
    deviations = np.where(rng.random(shape) < _STAGE_LIGHT_RATE, 0.35, 0.06)
    tints, hazes = rng.lognormal(0, deviations, (count, 1, 1, 3)), 0.4 * rng.random(shape) ** 7
    # A negative haze clips the shadows, as print does.
    hazes *= np.where(rng.random(shape) < 0.3, -1, 1)
    curves = (hazes + (1 - hazes) * gains * tints * levels).clip(0, 1)
    tables: Pixels = (255 * curves + 0.5).astype(np.uint8)
    return tables
