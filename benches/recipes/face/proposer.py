"""Trains the network that proposes faces."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benches.datasets.frames import Pixels
from benches.recipes.face.compositing import (
    Compositor,
    SceneBox,
    Warp,
    create_boxes,
    get_centers,
    get_sizes,
)
from benches.recipes.face.networks import PROPOSER_STRIDES, ProposerNetwork
from benches.recipes.face.optimizer import fit_network
from benches.recipes.face.photometric import create_input, degrade_image
from cascado import boxes
from cascado.training.network.layers import Floats32

_TILE_SIZE, _BATCH_SIZE = 96, 16
# The face heights that each stride learns. One within `_TOLERANCE` of these is not background.
_HEIGHT_RANGES, _TOLERANCE = ((10, 24), (20, 54)), 1.3
_MIN_HEIGHT, _MAX_HEIGHT = _HEIGHT_RANGES[0][0], _HEIGHT_RANGES[1][1]
_MAX_UPSCALING = 1.6
_CENTERED_RATE, _REPLACED_RATE, _DISTRACTOR_RATE, _OCCLUDED_RATE = 0.6, 0.3, 0.4, 0.1
_REPLICATED_BORDER_RATE, _MAX_PASTE_COUNT = 0.02, 4
# The fraction of the tiles without a face at their center that have a false proposal there.
_NEGATIVE_RATE = 0.6
# Cells within these fractions of a face's size from its center are positive, and not negative.
_POSITIVE_RADIUS, _IGNORED_RADIUS = 0.22, 0.4
_BOX_WEIGHT = 0.5


class TileSampler:
    """Draws the tiles on which the proposer trains, some of them around `negatives`."""

    def __init__(self, compositor: Compositor, negatives: Sequence[SceneBox]) -> None:
        self._negatives = negatives
        self._compositor, self._rng = compositor, compositor.rng
        self._faces = compositor.list_scene_faces(_MIN_HEIGHT)

    def draw_tile(self) -> tuple[Pixels, Floats32, Floats32]:
        """Return a tile, the boxes of its faces, and its ignore regions."""
        compositor, rng = self._compositor, self._rng
        if rng.random() < _REPLICATED_BORDER_RATE:
            index, warp, xyxy = compositor.draw_portrait(self._draw_center(), self._draw_height())
            tile = compositor.render_portrait(index, warp, _TILE_SIZE)
            return tile, xyxy[np.newaxis], np.empty((0, 4), np.float32)
        tile, faces, ignored = self._draw_scene()
        for index, xyxy in enumerate(faces):
            # A portrait in the position of a scene's face gets real hair and shoulders.
            if rng.random() < _REPLACED_RATE:
                height = 1.05 * float(get_sizes(xyxy)[1])
                portrait, warp, faces[index] = compositor.draw_portrait(get_centers(xyxy), height)
                compositor.paste_portrait(tile, portrait, warp)
        occupied = np.vstack([faces, ignored])
        for _ in range(rng.integers(_MAX_PASTE_COUNT + 1)):
            portrait, warp, xyxy = compositor.draw_portrait(
                self._draw_center(), self._draw_height()
            )
            outline = create_boxes(get_centers(xyxy), 1.2 * get_sizes(xyxy))[np.newaxis]
            if boxes.compute_ioa(occupied, outline).max(initial=0) > 0.2:
                continue
            if rng.random() < _DISTRACTOR_RATE:
                compositor.paste_distractor(tile, warp)
            else:
                compositor.paste_portrait(tile, portrait, warp)
                faces, occupied = np.vstack([faces, xyxy]), np.vstack([occupied, xyxy])
        for xyxy in faces[rng.random(len(faces)) < _OCCLUDED_RATE]:
            compositor.occlude_face(tile, xyxy)
        return degrade_image(tile, 0.8, rng), faces, ignored

    def _draw_scene(self) -> tuple[Pixels, Floats32, Floats32]:
        """Return a part of a scene, around a face, a negative or anywhere, with its boxes."""
        scenes, rng = self._compositor.scenes, self._rng
        is_face = rng.random() < _CENTERED_RATE
        if is_face or (self._negatives and rng.random() < _NEGATIVE_RATE):
            candidates = self._faces if is_face else self._negatives
            index, xyxy, *_ = candidates[int(rng.integers(len(candidates)))]
            height = float(get_sizes(xyxy)[1])
            scale = self._draw_height(_MAX_UPSCALING * height) / height
            center = get_centers(xyxy)
        else:
            index, scale = int(rng.integers(len(scenes))), 2 ** rng.uniform(-2, 0.4)
            center = rng.uniform(0.1, 0.9, 2).astype(np.float32) * scenes[index].pixels.shape[1::-1]
        warp = Warp.draw_random(scale, center, self._draw_center(), rng)
        faces = warp.map_boxes(scenes[index].faces_xyxy)
        is_visible = (faces[:, 2:] > 0).all(1) & (faces[:, :2] < _TILE_SIZE).all(1)
        tile = warp.render(self._compositor.scene_octaves[index], _TILE_SIZE)
        return tile, faces[is_visible], warp.map_boxes(scenes[index].ignored_xyxy)

    def _draw_center(self) -> Floats32:
        return self._rng.uniform(4, _TILE_SIZE - 4, 2).astype(np.float32)

    def _draw_height(self, limit: float = _MAX_HEIGHT) -> float:
        """Return a height up to `limit`. Small faces are the hardest, so they are more frequent."""
        ratio = min(limit, _MAX_HEIGHT) / _MIN_HEIGHT
        return _MIN_HEIGHT * math.pow(ratio, self._rng.random() ** 1.3)


def create_targets(faces: Floats32, ignored: Floats32, level: int) -> Floats32:
    """Return the (6, rows, columns) targets of a tile at the stride `PROPOSER_STRIDES[level]`.

    The planes are the label (1, 0, or -1 to ignore), the box's weight and its four log distances.
    """
    stride, (min_height, max_height) = PROPOSER_STRIDES[level], _HEIGHT_RANGES[level]
    cell_count = _TILE_SIZE // stride
    targets = np.zeros((6, cell_count, cell_count), np.float32)
    positions = np.arange(cell_count, dtype=np.float32) + 0.5

    def select_cells(start: float, end: float, radius: float) -> slice:
        center, reach = (start + end) / 2, max(radius * (end - start), 0.5)
        return slice(*(max(math.ceil(center + each - 0.5), 0) for each in (-reach, reach)))

    for is_face, group in enumerate((ignored, faces)):
        for left, top, right, bottom in (group / stride).tolist():
            height = stride * (bottom - top)
            if height > _TOLERANCE * max_height or (level and height < min_height / _TOLERANCE):
                continue
            columns, rows = (
                select_cells(*edges, _IGNORED_RADIUS) for edges in ((left, right), (top, bottom))
            )
            cells = targets[:, rows, columns]
            cells[0][cells[0] == 0] = -1
            if not is_face:
                continue
            x, y = positions[columns], positions[rows, np.newaxis]
            cells[1] = 0.3
            for plane, distances in enumerate((x - left, y - top, right - x, bottom - y), 2):
                clipped_distances = np.maximum(distances, 0.25)
                cells[plane] = np.log(clipped_distances)
            if min_height <= height <= max_height:
                columns = select_cells(left, right, _POSITIVE_RADIUS)
                targets[:2, select_cells(top, bottom, _POSITIVE_RADIUS), columns] = 1
    return targets


def _compute_loss(outputs: list[Tensor], targets: list[Tensor]) -> Tensor:
    """Return the focal loss of the cells and the L1 loss of their boxes, per tile."""
    loss = torch.zeros(())
    for output, target in zip(outputs, targets, strict=True):
        logits, labels = output[:, 0], target[:, 0].clamp(min=0)
        errors = binary_cross_entropy_with_logits(logits, labels, reduction="none")
        loss += (errors * (logits.sigmoid() - labels).abs() * (target[:, 0] >= 0)).sum()
        loss += _BOX_WEIGHT * ((output[:, 1:] - target[:, 2:]).abs() * target[:, 1:2]).sum() / 2
    return loss / _BATCH_SIZE


def train_proposer(
    network: ProposerNetwork,
    compositor: Compositor,
    negatives: Sequence[SceneBox],
    step_count: int,
) -> ProposerNetwork:
    """Return `network`, trained on `step_count` more batches of tiles."""
    sampler = TileSampler(compositor, negatives)

    def compute_batch_loss() -> Tensor:
        tiles = [sampler.draw_tile() for _ in range(_BATCH_SIZE)]
        targets = [
            torch.from_numpy(np.stack([create_targets(*tile[1:], level) for tile in tiles]))
            for level in range(len(PROPOSER_STRIDES))
        ]
        inputs = create_input([pixels for pixels, _, _ in tiles], compositor.rng)
        return _compute_loss(network(inputs), targets)

    fit_network(network, compute_batch_loss, step_count)
    return network
