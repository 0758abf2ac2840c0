"""Finds the false detections in the scenes, and draws the hard samples more often."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

import cascado
from benches.recipes.face.compositing import SceneBox
from benches.recipes.face.labels import LabelledImage
from cascado import boxes
from cascado._types import Indices

# The quarter turns, the channels and the `min_size` of each scan of a scene.
_VIEWS = (
    (0, slice(None), 16),
    (0, slice(1, 2), 20),
    (1, slice(None), 20),
    (2, slice(None), 16),
    (3, slice(1, 2), 20),
)
_MAX_NEGATIVE_IOU, _MAX_IOA_OF_IGNORED = 0.2, 0.4
_BATCHES_PER_DRAW = 50
# Added to each error, so that an easy sample is drawn again at times.
_MIN_ERROR = 0.002
_ERROR_DECAY = 0.5


def mine_negatives(scenes: list[LabelledImage], miner: cascado.Detector) -> list[SceneBox]:
    """Return the detections in `scenes` that match neither a face nor an ignore region."""
    negatives: list[SceneBox] = []
    for index, scene in enumerate(scenes):
        for quarter_turns, channels, min_size in _VIEWS:
            pixels = scene.pixels[:, :, channels]
            pixels = np.rot90(pixels, quarter_turns)
            pixels = np.ascontiguousarray(pixels)
            detections = miner.detect(pixels, min_size=min_size, threads=1)
            xyxy, (height, width, _) = detections.xyxy, pixels.shape
            for _ in range(quarter_turns):
                xyxy = np.c_[height - xyxy[:, 3], xyxy[:, 0], height - xyxy[:, 1], xyxy[:, 2]]
                height, width = width, height
            ious = boxes.compute_iou(xyxy, np.vstack([scene.faces_xyxy, scene.ignored_xyxy]))
            ioas = boxes.compute_ioa(xyxy, scene.ignored_xyxy)
            is_negative = (ious < _MAX_NEGATIVE_IOU).all(1) & (ioas < _MAX_IOA_OF_IGNORED).all(1)
            # An uncalibrated score has the raw score as its odds.
            scores = detections.scores[is_negative]
            pairs = zip(xyxy[is_negative], (scores / (1 - scores)).tolist(), strict=True)
            negatives += (SceneBox(index, *pair, quarter_turns) for pair in pairs)
    return negatives


class HardSampler:
    """Draws batches of indices, each in proportion to the square root of its recent errors."""

    def __init__(self, errors: ArrayLike, batch_size: int, rng: np.random.Generator) -> None:
        smoothed_errors = np.add(errors, _MIN_ERROR)
        self._weights = np.sqrt(smoothed_errors)
        self.batches = self._iter_batches(batch_size, rng)

    def update_errors(self, indices: Indices, errors: ArrayLike) -> None:
        self._weights[indices] *= _ERROR_DECAY
        smoothed_errors = np.add(errors, _MIN_ERROR)
        new_weights = np.sqrt(smoothed_errors)
        self._weights[indices] += (1 - _ERROR_DECAY) * new_weights

    def _iter_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        while True:
            shape, weights = (_BATCHES_PER_DRAW, batch_size), self._weights
            yield from rng.choice(len(weights), shape, p=weights / weights.sum())
