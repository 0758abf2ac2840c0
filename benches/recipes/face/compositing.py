"""Renders training images: warped scenes, with portraits, distractors and occluders pasted in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import cv2
import numpy as np

from benches.datasets.frames import Pixels
from benches.recipes.face.labels import LabelledImage
from cascado.training.network.layers import Floats32

_MASK_COUNT, _MIN_OCTAVE_SIDE = 64, 16
_WIDE_ROLL_RATE, _MAX_ROLL_DEGREES, _ROLL_DEVIATION_DEGREES = 0.3, 45, 10
_ASPECT_DEVIATION = 0.06


@dataclass(frozen=True)
class Warp:
    """The affine map that takes the point `source_center` to `target_center` through `matrix`."""

    matrix: Floats32
    source_center: Floats32
    target_center: Floats32

    @classmethod
    def draw_random(
        cls,
        scale: float,
        source_center: Floats32,
        target_center: Floats32,
        rng: np.random.Generator,
        wide_roll_rate: float = _WIDE_ROLL_RATE,
    ) -> Self:
        """Return a warp by `scale`, with a random roll, mirroring and change of aspect ratio."""
        is_wide = rng.random() < wide_roll_rate
        degrees = (
            rng.uniform(-_MAX_ROLL_DEGREES, _MAX_ROLL_DEGREES)
            if is_wide
            else rng.normal(0, _ROLL_DEVIATION_DEGREES)
        )
        cos, sin = (scale * each(math.radians(degrees)) for each in (math.cos, math.sin))
        width = math.exp(rng.normal(0, _ASPECT_DEVIATION)) * (1 if rng.random() < 0.5 else -1)
        matrix = np.array([[cos * width, -sin], [sin * width, cos]], np.float32)
        return cls(matrix, source_center, target_center)

    def map_boxes(self, xyxy: Floats32) -> Floats32:
        """Return the bounding boxes of the warped ellipses that fill `xyxy`."""
        centers = (get_centers(xyxy) - self.source_center) @ self.matrix.T + self.target_center
        return create_boxes(centers, np.sqrt(get_sizes(xyxy) ** 2 @ self.matrix.T**2))

    def zoom(self, xyxy: Floats32, side: int) -> Warp:
        """Return this warp, followed by the one that stretches `xyxy` over a square of `side`."""
        scales = side / get_sizes(xyxy)
        target_center = (self.target_center - xyxy[:2]) * scales
        return Warp(self.matrix * scales[:, np.newaxis], self.source_center, target_center)

    def render(self, octaves: Sequence[Pixels], side: int) -> Pixels:
        """Return a square of `side` pixels from the nearest larger octave, as detection does."""
        (a, b), (c, d) = self.matrix.tolist()
        index = min(max(int(-math.log2(abs(a * d - b * c)) / 2), 0), len(octaves) - 1)
        (x, y), (target_x, target_y) = self.source_center.tolist(), self.target_center.tolist()
        # OpenCV's coordinates are those of pixel centers.
        factor = 2**index
        x, y = x - factor / 2, y - factor / 2
        affine = [
            [a * factor, b * factor, target_x - 0.5 - a * x - b * y],
            [c * factor, d * factor, target_y - 0.5 - c * x - d * y],
        ]
        pixels = cv2.warpAffine(
            octaves[index], np.array(affine), (side, side), borderMode=cv2.BORDER_REPLICATE
        )
        return np.asarray(pixels, np.uint8)


class SceneBox(NamedTuple):
    """A box in a scene, and its probability of being a face by the labels or by a detector."""

    scene_index: int
    xyxy: Floats32
    probability: float
    quarter_turns: int = 0
    """The rotation of the scene under which a detector has found the box, as for `np.rot90`."""


class Compositor:
    """Holds the octaves of the scenes and the portraits, and pastes parts of them into images."""

    def __init__(
        self,
        scenes: Sequence[LabelledImage],
        portraits: Sequence[LabelledImage],
        rng: np.random.Generator,
    ) -> None:
        self.scenes, self.portraits, self.rng = scenes, portraits, rng
        self.scene_octaves = [_build_octaves(scene.pixels) for scene in scenes]
        self._portrait_octaves = [_build_octaves(portrait.pixels) for portrait in portraits]
        self.portrait_wide_roll_rate = _WIDE_ROLL_RATE
        self._side = len(portraits[0].pixels)
        self._masks = [_build_octaves(_draw_mask(self._side, rng)) for _ in range(_MASK_COUNT)]
        self._empty_scenes = [
            index
            for index, scene in enumerate(scenes)
            if not len(scene.faces_xyxy) + len(scene.ignored_xyxy)
        ]

    def list_scene_faces(self, min_height: float) -> list[SceneBox]:
        """Return the faces of the scenes that are at least `min_height` pixels tall."""
        return [
            SceneBox(index, xyxy, float(probability))
            for index, scene in enumerate(self.scenes)
            for xyxy, probability in zip(scene.faces_xyxy, scene.face_probabilities, strict=True)
            if get_sizes(xyxy)[1] >= min_height
        ]

    def draw_portrait(
        self, center: Floats32, height: float, index: int | None = None
    ) -> tuple[int, Warp, Floats32]:
        """Return `index` or a random one, a warp of that portrait to `center`, and its box."""
        if index is None:
            index = int(self.rng.integers(len(self.portraits)))
        xyxy = self.portraits[index].faces_xyxy[0]
        scale, rate = height / float(xyxy[3] - xyxy[1]), self.portrait_wide_roll_rate
        warp = Warp.draw_random(scale, get_centers(xyxy), center, self.rng, rate)
        return index, warp, warp.map_boxes(xyxy)

    def render_portrait(self, index: int, warp: Warp, side: int) -> Pixels:
        """Return the portrait `index` alone, with its edges repeated outwards."""
        return warp.render(self._portrait_octaves[index], side)

    def paste_portrait(self, image: Pixels, index: int, warp: Warp) -> None:
        """Blend the portrait `index` into the square `image`."""
        self.blend_overlay(image, partial(self.render_portrait, index), warp)

    def paste_distractor(self, image: Pixels, warp: Warp) -> None:
        """Blend background into `image` in a portrait's outline, so that a seam means no face."""
        self.blend_overlay(image, lambda _, side: self.render_background(side), warp)

    def occlude_face(self, image: Pixels, xyxy: Floats32) -> None:
        """Blend background or a flat color into `image`, over a side or the bottom of `xyxy`."""
        rng, sizes = self.rng, get_sizes(xyxy)

        def render_occluder(_: Warp, side: int) -> Pixels:
            pixels = self.render_background(side)
            return pixels // 8 + rng.integers(0, 224, 3, np.uint8) if rng.random() < 0.5 else pixels

        angle = rng.normal(math.pi / 2, 1.2)
        direction = np.array([math.cos(angle), math.sin(angle)], np.float32)
        offset = sizes * np.float32(rng.uniform(0.5, 0.75)) * direction
        scale = float(sizes[1]) / self._side * rng.uniform(0.7, 1.0)
        center = np.full(2, self._side / 2, np.float32)
        warp = Warp.draw_random(
            scale, center, np.add(get_centers(xyxy), offset, dtype=np.float32), rng
        )
        self.blend_overlay(image, render_occluder, warp)

    def render_background(self, side: int) -> Pixels:
        """Return a random square of a scene without faces."""
        octaves = self.scene_octaves[self._empty_scenes[self.rng.integers(len(self._empty_scenes))]]
        center = (self.rng.uniform(0.15, 0.85, 2) * octaves[0].shape[1::-1]).astype(np.float32)
        target = np.full(2, side / 2, np.float32)
        warp = Warp.draw_random(2 ** self.rng.uniform(-1.5, 0.5), center, target, self.rng)
        return warp.render(octaves, side)

    def blend_overlay(
        self, image: Pixels, render_overlay: Callable[[Warp, int], Pixels], warp: Warp
    ) -> None:
        """Blend a rendered square into `image`, in a portrait's outline under `warp`."""
        center = warp.matrix @ (self._side / 2 - warp.source_center) + warp.target_center
        side = min(math.ceil(self._side * np.abs(warp.matrix).sum(1).max()) + 2, len(image))
        x, y = (min(max(round(each - side / 2), 0), len(image) - side) for each in center.tolist())
        warp = Warp(warp.matrix, warp.source_center, warp.target_center - (x, y))
        part = image[y : y + side, x : x + side]
        mask = warp.render(self._masks[self.rng.integers(_MASK_COUNT)], side)
        weights = mask * np.float32(1 / 255)
        part[:] = cv2.blendLinear(render_overlay(warp, side), part, weights, 1 - weights)


def get_centers(xyxy: Floats32) -> Floats32:
    return (xyxy[..., :2] + xyxy[..., 2:]) / np.float32(2)


def get_sizes(xyxy: Floats32) -> Floats32:
    return xyxy[..., 2:] - xyxy[..., :2]


def create_boxes(centers: Floats32, sizes: Floats32) -> Floats32:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], -1, dtype=np.float32)


def _build_octaves(pixels: Pixels) -> list[Pixels]:
    octaves = [pixels]
    while min(octaves[-1].shape[:2]) >= _MIN_OCTAVE_SIDE:
        half = cv2.resize(octaves[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        octaves.append(np.asarray(half, np.uint8))
    return octaves


def _draw_mask(side: int, rng: np.random.Generator) -> Pixels:
    """Return a feathered shape between a disk and a square, which is zero at the edges."""
    x, y = np.abs(np.meshgrid(*[np.linspace(-1, 1, side)] * 2))
    exponent = rng.uniform(2, 6)
    radii = ((x / rng.uniform(0.85, 1)) ** exponent + y**exponent) ** (1 / exponent)
    mask: Pixels = (255 * ((1 - radii) / rng.uniform(0.04, 0.2)).clip(0, 1)).astype(np.uint8)
    return mask
