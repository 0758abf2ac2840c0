"""dlib's HOG detector and trainer, on one thread. It needs `pip install dlib-bin`."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

import cascado
from benches.datasets.frames import Pixels


class DlibOptions(NamedTuple):
    scale: float
    """The factor by which every image is resized."""
    window_size: tuple[int, int]
    svm_cost: float
    mirror: bool

    def resize_image(self, image: Pixels) -> Any:
        return cv2.resize(image, None, fx=self.scale, fy=self.scale)


def train_dlib(data: cascado.Dataset, options: DlibOptions, model_path: Path) -> None:
    """Train on the boxes of `data` that dlib accepts, and save the detector to `model_path`."""
    import dlib

    images = [options.resize_image(photo.pixels()) for photo in data.photos]
    training_options = dlib.simple_object_detector_training_options()
    training_options.C = options.svm_cost
    training_options.add_left_right_image_flips = options.mirror
    training_options.detection_window_size = options.window_size[0] * options.window_size[1]
    training_options.num_threads, training_options.upsample_limit = 1, 0

    def is_matchable(xyxy: Any, tolerance: float) -> bool:
        width, height = (xyxy[2:] - xyxy[:2]) / options.window_size
        return bool(width * height > 1 / tolerance and 1 / tolerance < width / height < tolerance)

    # dlib raises an error, before it trains, if its window cannot match the area or shape of a box.
    for tolerance in (2.0, 1.8, 1.6, 1.4, 1.2):
        boxes = [
            [
                dlib.rectangle(*np.rint(xyxy - [0, 0, 1, 1]).astype(int).tolist())
                for xyxy in photo.objects_xyxy * options.scale
                if is_matchable(xyxy, tolerance)
            ]
            for photo in data.photos
        ]
        try:
            detector = dlib.train_simple_object_detector(images, boxes, training_options)
        except RuntimeError:
            continue
        detector.save(str(model_path))
        return
    raise SystemExit(f"dlib cannot match the boxes with a window of {options.window_size}")


class DlibBaseline:
    """A detector that `train_dlib` saved."""

    def __init__(self, model_path: Path, options: DlibOptions) -> None:
        import dlib

        self._detector, self._options = dlib.fhog_object_detector(str(model_path)), options

    def detect(self, image: Pixels) -> Any:
        """Return dlib's rectangles at its default threshold, in the resized `image`."""
        return self._detector(self._options.resize_image(image))

    def evaluate(self, data: cascado.Dataset) -> cascado.Evaluation:
        """Evaluate on `data`, with the threshold lowered by 1 to extend the recall."""
        results = []
        for photo in data.photos:
            boxes, scores, _ = self._detector.run(self._options.resize_image(photo.pixels()), 0, -1)
            xyxy = [[box.left(), box.top(), box.right() + 1, box.bottom() + 1] for box in boxes]
            results.append((photo, np.reshape(xyxy, (-1, 4)) / self._options.scale, scores))
        return cascado.Evaluation.from_detections(results)
