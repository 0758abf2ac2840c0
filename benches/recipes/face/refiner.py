"""Trains the networks that score and adjust each proposal."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from benches.datasets.frames import Pixels
from benches.recipes.face.compositing import (
    Compositor,
    SceneBox,
    Warp,
    create_boxes,
    get_centers,
    get_sizes,
)
from benches.recipes.face.mining import HardSampler
from benches.recipes.face.networks import CROP_CONTEXT, CropNetwork
from benches.recipes.face.optimizer import fit_network
from benches.recipes.face.photometric import create_input, degrade_image
from cascado.training.network.layers import Floats32

_SCENE_FACE_COUNT, _PORTRAIT_COUNT, _NEGATIVE_COUNT = 14, 16, 34
# A smaller box in a scene has too little detail to be labelled, or to resemble a face of 24 pixels.
_MIN_HEIGHT = 16
_SHIFT_DEVIATION, _SCALE_DEVIATION, _ASPECT_DEVIATION = 0.06, 0.1, 0.05
# A tenth of the faces have no proposal at an IoU of 0.5, but nearly all have one at 0.2.
_COARSE_FACTOR = 2.4
_HEAD_CONTEXT_RATE, _REPLICATED_BORDER_RATE = 0.65, 0.05
_DISTRACTOR_RATE, _OCCLUDED_RATE = 0.25, 0.2
_MAX_RELATIVE_BLUR = 0.03
_INITIAL_PORTRAIT_ERROR = 0.3
_BOX_WEIGHT = 0.25
_QUARTER_TURN = np.array([[0, 1], [-1, 0]], np.float32)


class RefinerConfig(NamedTuple):
    crop_size: int
    stages: tuple[tuple[int, int], ...]
    """The argument of `CropNetwork`."""
    coarse_rate: float
    """The fraction of the proposals whose errors are `_COARSE_FACTOR` times as large."""
    step_count: int


REFINER_CONFIGS = (
    RefinerConfig(32, ((32, 1), (32, 1), (64, 2)), coarse_rate=0.4, step_count=10_000),
    RefinerConfig(40, ((32, 1), (32, 2), (96, 3)), coarse_rate=0.15, step_count=28_000),
)


class CropSampler:
    """Draws the crops of faces and of false proposals. A crop's box is in the crop's pixels."""

    def __init__(self, compositor: Compositor, config: RefinerConfig) -> None:
        self._compositor, self._rng = compositor, compositor.rng
        self._size, self._coarse_rate = config.crop_size, config.coarse_rate
        self._faces = compositor.list_scene_faces(_MIN_HEIGHT)

    def draw_scene_face(self) -> tuple[Pixels, Floats32, float]:
        """Return the crop of a face in a scene, its box, and the probability that it is a face."""
        face = self._faces[self._rng.integers(len(self._faces))]
        crop, xyxy = self._render_box(face)
        return self._augment_crop(crop, xyxy), xyxy, face.probability

    def render_portrait(self, index: int) -> tuple[Pixels, Floats32, float]:
        """Return the crop of a portrait, on another face's hair and shoulders or on background."""
        compositor, rng = self._compositor, self._rng
        warp, xyxy = self._draw_portrait_warp(index)
        if rng.random() < _REPLICATED_BORDER_RATE:
            crop = compositor.render_portrait(index, warp, self._size)
        elif rng.random() < _HEAD_CONTEXT_RATE:
            crop, _ = self._render_box(self._faces[rng.integers(len(self._faces))])
            compositor.paste_portrait(crop, index, warp)
        else:
            crop = compositor.render_background(self._size)
            compositor.paste_portrait(crop, index, warp)
        return self._augment_crop(crop, xyxy), xyxy, 1.0

    def render_negative(self, negative: SceneBox) -> Pixels:
        """Return the crop of `negative`, with the same seams and occluders as the faces have."""
        compositor = self._compositor
        crop, xyxy = self._render_box(negative)
        if self._rng.random() < _DISTRACTOR_RATE:
            overlay, crop = crop, compositor.render_background(self._size)
            warp = self._draw_portrait_warp()[0]
            compositor.blend_overlay(crop, lambda _, side: overlay[:side, :side], warp)
        return self._augment_crop(crop, xyxy)

    def _render_box(self, box: SceneBox) -> tuple[Pixels, Floats32]:
        warp = Warp.draw_random(1, get_centers(box.xyxy), np.zeros(2, np.float32), self._rng)
        for _ in range(box.quarter_turns):
            warp = Warp(warp.matrix @ _QUARTER_TURN, warp.source_center, warp.target_center)
        warp, xyxy = self._zoom_to_proposal(warp, box.xyxy)
        return warp.render(self._compositor.scene_octaves[box.scene_index], self._size), xyxy

    def _draw_portrait_warp(self, index: int | None = None) -> tuple[Warp, Floats32]:
        index, warp, _ = self._compositor.draw_portrait(np.zeros(2, np.float32), self._size, index)
        return self._zoom_to_proposal(warp, self._compositor.portraits[index].faces_xyxy[0])

    def _zoom_to_proposal(self, warp: Warp, xyxy: Floats32) -> tuple[Warp, Floats32]:
        """Return `warp` zoomed to an inexact proposal for `xyxy`, and `xyxy` after that warp."""
        factor = _COARSE_FACTOR if self._rng.random() < self._coarse_rate else 1
        x, y, scale, aspect = (factor * self._rng.standard_normal(4).clip(-2, 2)).tolist()
        warped, log_size = warp.map_boxes(xyxy), _SCALE_DEVIATION * scale
        sizes = get_sizes(warped)
        center = get_centers(warped) + _SHIFT_DEVIATION * sizes * (x, y)
        factors = [math.exp(log_size + sign * _ASPECT_DEVIATION * aspect) for sign in (1, -1)]
        warp = warp.zoom(
            create_boxes(center, sizes * np.multiply(CROP_CONTEXT, factors, dtype=np.float32)),
            self._size,
        )
        return warp, warp.map_boxes(xyxy)

    def _augment_crop(self, crop: Pixels, xyxy: Floats32) -> Pixels:
        if self._rng.random() < _OCCLUDED_RATE:
            self._compositor.occlude_face(crop, xyxy)
        return degrade_image(crop, _MAX_RELATIVE_BLUR * self._size, self._rng)


def _encode_offsets(xyxy: Floats32, crop_size: int) -> Tensor:
    """Return the head's four box outputs that turn the proposal of a crop into each of `xyxy`."""
    proposal_size = crop_size / CROP_CONTEXT
    shifts = (get_centers(xyxy) - crop_size / 2) / proposal_size / 0.1
    return torch.from_numpy(np.c_[shifts, np.log(get_sizes(xyxy) / proposal_size) / 0.2])


def train_refiner(
    compositor: Compositor, negatives: list[SceneBox], config: RefinerConfig
) -> CropNetwork:
    """Return a network that has been trained on crops of faces and of `negatives`.

    Hard negatives and hard portraits are drawn more often, which also favors the groups of people
    on whom the network does worst. Not so the scenes' hardest faces, which are often wrong labels.
    """
    network, rng = CropNetwork(config.crop_size, config.stages), compositor.rng
    sampler = CropSampler(compositor, config)
    negative_sampler = HardSampler([each.probability for each in negatives], _NEGATIVE_COUNT, rng)
    portrait_errors = np.full(len(compositor.portraits), _INITIAL_PORTRAIT_ERROR)
    portrait_sampler = HardSampler(portrait_errors, _PORTRAIT_COUNT, rng)

    def compute_batch_loss() -> Tensor:
        portrait_indices = next(portrait_sampler.batches)
        negative_indices = next(negative_sampler.batches)
        faces = [sampler.render_portrait(index) for index in portrait_indices]
        faces += [sampler.draw_scene_face() for _ in range(_SCENE_FACE_COUNT)]
        face_crops, face_boxes, probabilities = zip(*faces, strict=True)
        negative_crops = [sampler.render_negative(negatives[index]) for index in negative_indices]
        outputs = network(create_input([*face_crops, *negative_crops], rng))
        scores = outputs[:, 4].sigmoid().numpy(force=True)
        portrait_sampler.update_errors(portrait_indices, 1 - scores[:_PORTRAIT_COUNT])
        negative_sampler.update_errors(negative_indices, scores[len(faces) :])
        labels = torch.tensor([*probabilities, *[0.0] * _NEGATIVE_COUNT])
        offsets = _encode_offsets(np.stack(face_boxes), config.crop_size)
        box_loss = smooth_l1_loss(outputs[: len(faces), :4], offsets.float(), beta=0.3)
        return binary_cross_entropy_with_logits(outputs[:, 4], labels) + _BOX_WEIGHT * box_loss

    fit_network(network, compute_batch_loss, config.step_count)
    return network
