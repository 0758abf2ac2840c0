"""Loads the training images, with face boxes that YuNet labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import cascado
from benches.datasets.frames import Pixels
from benches.detection.yunet import YuNet
from cascado.training.network.layers import Floats32

# The scenes were stretched to squares, so each gets the shape in which its faces score higher.
_SCENE_SIZES = ((512, 384), (384, 512))
_SCENE_UPSCALING = 1.5
# A box between the first and one of the other two scores is neither a face nor background.
_MIN_IGNORED_SCORE, _MIN_SCORE_ON_PERSON, _MIN_SCORE = 0.3, 0.55, 0.7
# Some boxes with a low score are hands or shoes. From this score up, a box is certainly a face.
_MIN_CERTAIN_SCORE = 0.8
_PORTRAIT_SIZE, _PORTRAIT_BORDER = 80, 24
# Each portrait shows a face, and a higher limit would drop the dark and the turned ones.
_MIN_PORTRAIT_SCORE = 0.4


@dataclass(frozen=True)
class LabelledImage:
    """An RGB image, and the (n, 4) boxes of its faces and of the regions that may be faces."""

    pixels: Pixels
    faces_xyxy: Floats32
    ignored_xyxy: Floats32
    face_probabilities: Floats32
    """The probability that each of `faces_xyxy` is a face."""

    def to_photo(self) -> cascado.Photo:
        return cascado.Photo(
            self.pixels, self.faces_xyxy.astype(float), self.ignored_xyxy.astype(float)
        )


def label_scenes(data_directory: Path, split: str, yunet: YuNet) -> Iterator[LabelledImage]:
    """Yield the images of `split` of the set `open-images-people`."""
    for photo in cascado.read_dataset(data_directory / "open-images-people", split=split).photos:
        square, candidates = photo.pixels(color=True), []
        for size in _SCENE_SIZES:
            pixels = np.asarray(Image.fromarray(square).resize(size))
            enlarged = cv2.resize(pixels, None, fx=_SCENE_UPSCALING, fy=_SCENE_UPSCALING)
            faces = yunet.detect(np.asarray(enlarged, np.uint8), _MIN_IGNORED_SCORE)
            candidates.append((pixels, faces))
            if not len(faces.scores):
                break
        pixels, faces = max(candidates, key=lambda each: np.sum(each[1].scores ** 8))
        xyxy = faces.xyxy / np.float32(_SCENE_UPSCALING)
        scales = np.divide(square.shape[1::-1], pixels.shape[1::-1])
        centers = ((xyxy[:, :2] + xyxy[:, 2:]) / 2 * scales)[:, np.newaxis]
        people = photo.objects_xyxy
        is_on_person = ((people[:, :2] < centers) & (centers < people[:, 2:])).all(2).any(1)
        is_face = faces.scores >= np.where(is_on_person, _MIN_SCORE_ON_PERSON, _MIN_SCORE)
        certainties = faces.scores[is_face] / np.float32(_MIN_CERTAIN_SCORE)
        probabilities = np.minimum(certainties, 1) ** 1.5
        yield LabelledImage(pixels, xyxy[is_face], xyxy[~is_face], probabilities)


def label_portraits(data_directory: Path, yunet: YuNet) -> list[LabelledImage]:
    """Return FairFace's training crops.

    They are aligned, so a face that YuNet misses gets the median box. Those are the hardest faces.
    """
    portraits = []
    for path in sorted((data_directory / "fairface/train").iterdir()):
        with Image.open(path) as image:
            image.draft("RGB", (_PORTRAIT_SIZE, _PORTRAIT_SIZE))
            pixels = np.asarray(image.convert("RGB").resize((_PORTRAIT_SIZE, _PORTRAIT_SIZE)))
        brightened = (pixels * (255 / max(int(pixels.max()), 1))).astype(np.uint8)
        padding = [(_PORTRAIT_BORDER, _PORTRAIT_BORDER)] * 2 + [(0, 0)]
        faces = yunet.detect(np.pad(brightened, padding, "edge"), _MIN_PORTRAIT_SCORE)
        xyxy = faces.xyxy - _PORTRAIT_BORDER
        doubled_centers = xyxy[:, :2] + xyxy[:, 2:]
        offsets = np.abs(doubled_centers / _PORTRAIT_SIZE - 1)
        is_central = np.all(offsets < 0.5, axis=1)
        is_large = xyxy[:, 3] - xyxy[:, 1] > 0.6 * _PORTRAIT_SIZE
        portraits.append((pixels, xyxy[is_central & is_large][:1]))
    all_xyxy = np.vstack([xyxy for _, xyxy in portraits])
    median = np.median(all_xyxy, axis=0, keepdims=True).astype(np.float32)
    return [
        LabelledImage(pixels, xyxy if len(xyxy) else median, median[:0], np.ones(1, np.float32))
        for pixels, xyxy in portraits
    ]
