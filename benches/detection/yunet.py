"""YuNet in ONNX Runtime: the baseline of the bundled face detector, and its source of labels."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime

from benches.datasets.frames import Pixels
from cascado.training.network.layers import Floats32

_STRIDES = (8, 16, 32)
_MAX_IOU = 0.3


class Faces(NamedTuple):
    """The detections in one image, by descending score."""

    xyxy: Floats32
    scores: Floats32
    landmarks: Floats32
    """The (n, 5, 2) positions of the eyes, the nose and the corners of the mouth."""


class YuNet:
    """The graph `yunet_n_dynamic.onnx`, on one thread."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)

    @staticmethod
    def create_input(image: Pixels) -> Floats32:
        """Return the graph's input for the RGB `image`: BGR planes, padded to a multiple of 32."""
        padding = [(0, 0), *((0, -side % _STRIDES[-1]) for side in image.shape[:2])]
        planes = np.pad(image.transpose(2, 0, 1)[::-1], padding)[np.newaxis]
        return np.ascontiguousarray(planes, np.float32)

    def run_graph(self, planes: Floats32) -> list[Floats32]:
        """Return the class scores, objectness, boxes and landmarks, each for the three strides."""
        outputs: list[Floats32] = self._session.run(None, {"input": planes})
        return outputs

    def detect(self, image: Pixels, min_score: float = 0.2) -> Faces:
        """Return the faces in the RGB `image`."""
        planes = self.create_input(image)
        outputs, parts = self.run_graph(planes), []
        for index, stride in enumerate(_STRIDES):
            class_scores, objectness, offsets, landmarks = (each[0] for each in outputs[index::3])
            scores = np.sqrt((class_scores * objectness).clip(min=0))[:, 0]
            cells = np.flatnonzero(scores >= min_score)
            y, x = np.divmod(cells, planes.shape[3] // stride)
            origins = np.c_[x, y]
            sizes = stride * np.exp(offsets[cells, 2:])
            corners = stride * (origins + offsets[cells, :2]) - sizes / 2
            points = stride * (origins[:, np.newaxis] + landmarks[cells].reshape(-1, 5, 2))
            parts.append((np.c_[corners, sizes], scores[cells], points))
        xywh, scores, points = (np.concatenate(each) for each in zip(*parts, strict=True))
        kept = np.array(cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), 0, _MAX_IOU), np.intp)
        corners, sizes = xywh[kept, :2], xywh[kept, 2:]
        xyxy = np.c_[corners, corners + sizes]
        return Faces(xyxy.astype(np.float32), scores[kept], points[kept].astype(np.float32))
