"""The baseline of the face benchmarks, and their accuracy metric."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import cascado
from benches.datasets.frames import Pixels

MIN_FACE_SIZE = 24
HAAR_DIRECTORY = Path(cv2.__file__).with_name("data")
ALT2_PATH = HAAR_DIRECTORY / "haarcascade_frontalface_alt2.xml"


class OpenCvBaseline:
    """A cascade XML file, run by cv2 on one thread."""

    def __init__(self, cascade_path: Path = ALT2_PATH) -> None:
        cv2.setNumThreads(1)
        self._classifier = cv2.CascadeClassifier(str(cascade_path))

    def detect(self, image: Pixels) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the xyxy boxes in the gray or RGB `image`, and their neighbor counts as scores."""
        gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        xywh, neighbor_counts = self._classifier.detectMultiScale2(
            gray, 1.1, 1, minSize=(MIN_FACE_SIZE, MIN_FACE_SIZE)
        )
        xyxy = np.array(xywh, dtype=np.float64).reshape(-1, 4)
        xyxy[:, 2:] += xyxy[:, :2]
        return xyxy, np.array(neighbor_counts, dtype=np.float64)

    def evaluate(self, data: cascado.Dataset) -> cascado.Evaluation:
        return cascado.Evaluation.from_detections(
            (photo, *self.detect(photo.pixels(color=False)[..., 0])) for photo in data.photos
        )


def format_recalls(*evaluations: cascado.Evaluation) -> str:
    """Format the mean recall of `evaluations` at 0.1 and at 1 false positive per image."""
    return " / ".join(
        f"{np.mean([evaluation.recall_at(fppi) for evaluation in evaluations]):.3f}"
        for fppi in (0.1, 1)
    )
