"""Synthesizes samples and test images from one image of an object, as `createsamples -img` does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cascado import _core
from cascado._types import Floats, Pixels
from cascado.images import as_gray, as_pixels

type Size = tuple[int, int]
type _Texture = NDArray[np.uint32]
"""Each texel has its alpha in the low 16 bits, and its gray level times alpha in the high ones."""

# In units of the object's longer side.
_CAMERA_DISTANCE = 3
# The object is rendered at this multiple of the sample's resolution, which antialiases its edges.
_SUPERSAMPLING = 2
# Aliasing within one pixel is negligible in a larger sample, which is not supersampled.
_MAX_SUPERSAMPLED_PIXEL_COUNT = 100_000
# Chunks of samples, or bands of rows, have about this many pixels, which stay in the cache.
_CHUNK_PIXEL_COUNT = 20_000


@dataclass(frozen=True)
class DistortionParams:
    """The values of the flags that apply to `-img`. Angles are in radians."""

    background_gray: int
    gray_tolerance: int
    """Gray levels within this distance of `background_gray` are transparent."""
    inverts_always: bool
    inverts_randomly: bool
    max_brightness_shift: int
    max_x_angle: float
    max_y_angle: float
    max_z_angle: float
    seed: int


class Distorter:
    """Rotates the object at `image_path` in 3D, shifts its brightness and pastes it on images."""

    def __init__(self, image_path: Path, params: DistortionParams) -> None:
        gray = as_gray(image_path)
        is_opaque = np.abs(gray.astype(int) - params.background_gray) > params.gray_tolerance
        if not is_opaque.any():
            raise ValueError(
                f"{image_path}: every pixel is within -bgthresh {params.gray_tolerance} of "
                f"-bgcolor {params.background_gray}, so the whole image would be transparent"
            )
        self._params, self._rng = params, np.random.default_rng(abs(params.seed))
        self._object = Image.fromarray(np.dstack([gray, np.uint8(255) * is_opaque])).convert("La")
        self._get_texture = lru_cache(1)(self._create_texture)

    def create_samples(self, count: int, size: Size, background_paths: Sequence[str]) -> Pixels:
        """Return (`count`, height, width) samples, each on a random crop of a background.

        Without `background_paths`, the background is uniformly `background_gray`.
        """
        samples = np.full((count, size[1], size[0]), self._params.background_gray, np.uint8)
        # Decoding a background costs as much as dozens of samples, so they share the images.
        indices = self._rng.permutation(len(background_paths))[: math.ceil(count**0.5)]
        for offset, index in enumerate(indices.tolist()):
            part = samples[offset :: len(indices)]
            part[:] = self._crop_randomly(as_pixels(background_paths[index]), len(part), size)
        self._paste_objects(samples, keeps_corners=False)
        return samples

    def create_test_image(
        self, background_path: str, size: Size, max_scale: float
    ) -> tuple[Image.Image, tuple[int, ...]] | None:
        """Return the background with one object on it, and the object's (x, y, width, height).

        The object is 1 to `max_scale` times `size`. Returns `None` if it does not fit.
        """
        canvas = as_gray(background_path).copy()
        fitting_scale = min(np.divide(canvas.shape[::-1], size))
        max_scale = 0.7 * fitting_scale if max_scale < 0 else min(max_scale, fitting_scale)
        if max_scale < 1:
            return None
        width, height = np.multiply(size, self._rng.uniform(1, max_scale)).astype(int).tolist()
        margins = np.subtract(canvas.shape[::-1], (width, height))
        x, y = (self._rng.uniform(0.1, 0.8, 2) * margins).astype(int).tolist()
        self._paste_objects(canvas[np.newaxis, y : y + height, x : x + width], keeps_corners=True)
        return Image.fromarray(canvas), (x, y, width, height)

    def _crop_randomly(self, image: Pixels, count: int, size: Size) -> Pixels:
        """Return `count` gray crops of `image` at log-uniform scales, resized to `size`."""
        image_size = np.array(image.shape[1::-1])
        max_scale = min(image_size / size)
        scales = max_scale ** (self._rng.random(count) if max_scale > 1 else np.ones(count))
        warps = np.zeros((count, 2, 6))
        warps[:, 0, 0] = warps[:, 1, 1] = scales
        warps[:, :, 2] = self._rng.random((count, 2)) * (image_size - np.outer(scales, size))
        return _core.warp_windows(image, warps.tolist(), *size, False)[:, 0]

    def _paste_objects(self, canvases: Pixels, keeps_corners: bool) -> None:
        """Paste a randomly distorted object over each of the (n, height, width) `canvases`.

        With `keeps_corners` a canvas bounds the rotated object, and otherwise the unrotated one.
        """
        params, (count, height, width) = self._params, canvases.shape
        texture = self._get_texture((width, height))
        homographies = self._sample_homographies(texture, count, (width, height), keeps_corners)
        max_shift = params.max_brightness_shift
        shifts = self._rng.integers(-max_shift, max_shift + 1, (count, 1, 1)).astype(np.float32)
        probability = 0.5 if params.inverts_randomly else params.inverts_always
        is_inverted = self._rng.random((count, 1, 1)) < probability
        chunk_size = max(_CHUNK_PIXEL_COUNT // (width * height), 1)
        band_height = max(_CHUNK_PIXEL_COUNT // width, 1)
        for start, top in product(range(0, count, chunk_size), range(0, height, band_height)):
            chunk, band = slice(start, start + chunk_size), slice(top, top + band_height)
            gray, alpha = _render_texture(texture, homographies[chunk], (width, height), band)
            opaque_white = 255 * alpha
            gray = gray + shifts[chunk] * alpha
            gray = np.maximum(gray, 0)
            gray = np.minimum(gray, opaque_white)
            inverted, is_chunk_inverted = opaque_white - gray, is_inverted[chunk]
            gray = np.where(is_chunk_inverted, inverted, gray)
            backgrounds = canvases[chunk, band]
            canvases[chunk, band] = gray + (1 - alpha) * backgrounds + 0.5

    def _create_texture(self, size: Size) -> _Texture:
        """Return the object, filtered for samples of `size`, with a transparent border texel."""
        image, factor = self._object, _choose_supersampling(size)
        # With `factor` texels per rendered pixel and axis, the nearest one needs no filter.
        for scale in (factor * min(np.divide(size, image.size)), factor):
            width, height = (max(round(scale * side), 1) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        texture = np.zeros((image.height + 2, image.width + 2), np.uint32)
        texture[1:-1, 1:-1] = np.asarray(image.getchannel(0))
        texture <<= 16
        texture[1:-1, 1:-1] |= np.asarray(image.getchannel(1))
        return texture

    def _sample_homographies(
        self, texture: _Texture, count: int, size: Size, keeps_corners: bool
    ) -> Floats:
        """Return `count` random maps to `texture` from a sample of `size`, centered on (0, 0)."""
        half = np.array(texture.shape[::-1]) / 2 - 1
        projections = self._sample_projections(count, _CAMERA_DISTANCE * 2 * max(half))
        corners = np.c_[half * [(-1, -1), (1, -1), (1, 1), (-1, 1)], np.ones(4)].T
        bounded: Floats = projections @ corners if keeps_corners else corners[np.newaxis]
        xy, depths = bounded[:, :2], bounded[:, 2:]
        points = xy / depths
        low, high = points.min(axis=2), points.max(axis=2)
        from_sample = np.tile(np.eye(3), (len(points), 1, 1))
        from_sample[:, 0, 0] = from_sample[:, 1, 1] = ((high - low) / size).max(axis=1)
        from_sample[:, :2, 2] = (low + high) / 2
        center_x, center_y = half + 1
        from_center = np.array([[1, 0, center_x], [0, 1, center_y], [0, 0, 1]])
        homographies = from_center @ np.linalg.inv(projections) @ from_sample
        return np.asarray(homographies)

    def _sample_projections(self, count: int, distance: float) -> Floats:
        """Return the homographies of random 3D rotations, for a camera `distance` texels away."""
        params = self._params
        max_angles = np.abs([params.max_x_angle, params.max_y_angle, params.max_z_angle])
        vectors = self._rng.uniform(-1, 1, (count, 3)) * max_angles
        # Large angles about both axes would show the object nearly edge-on.
        x_angles, max_tilt = abs(vectors[:, 0]), max(*max_angles[:2], 1e-9)
        vectors[:, 1] *= 1 - x_angles / max_tilt
        # Rodrigues' formula.
        angles = np.linalg.norm(vectors, axis=1).clip(min=1e-9)[:, np.newaxis, np.newaxis]
        row_vectors = vectors[:, np.newaxis]
        cross = np.cross(np.eye(3), row_vectors) / angles
        projections: Floats = np.eye(3) + np.sin(angles) * cross
        projections += (1 - np.cos(angles)) * cross @ cross
        projections[:, 2] /= distance
        projections[:, :, 2] = 0, 0, 1
        return projections


def _choose_supersampling(size: Size) -> int:
    """Return the number of rendered pixels per pixel and axis of a sample of `size`."""
    return _SUPERSAMPLING if math.prod(size) <= _MAX_SUPERSAMPLED_PIXEL_COUNT else 1


def _render_texture(
    texture: _Texture, homographies: Floats, size: Size, band: slice
) -> list[NDArray[np.float32]]:
    """Return the gray level times alpha, and alpha from 0 to 1, as (n, rows of `band`, width)."""
    factor = _choose_supersampling(size)
    phases = (np.arange(factor) + 0.5) / factor
    x, y = (np.add.outer(phases - side / 2, np.arange(side)) for side in size)
    y = y[:, band]
    # The axes are the phases in y and in x, and then the rows and columns of a sample.
    x_grid, y_grid = x[:, np.newaxis], y[:, np.newaxis, :, np.newaxis]
    grid = np.broadcast_arrays(x_grid, y_grid, 1)
    points = np.array(grid, np.float32).reshape(3, -1)
    columns, rows, depths = homographies.astype(np.float32).transpose(1, 0, 2) @ points
    # Points beyond the horizon get large coordinates, and so the transparent border.
    depths.clip(1e-9, np.inf, out=depths)
    for coordinates, side in zip((rows, columns), texture.shape, strict=True):
        coordinates /= depths
        coordinates.clip(0, side - 1, out=coordinates)
    indices = rows.astype(np.int32) * texture.shape[1] + columns.astype(np.int32)
    texels = texture.take(indices).reshape(-1, factor**2, y.shape[1], size[0])
    sums = texels.sum(axis=1, dtype=np.uint32)
    gray, alpha = (sums >> 16).astype(np.float32), (sums & 0xFFFF).astype(np.float32)
    return [gray / factor**2, alpha / (255 * factor**2)]
