"""The baseline of `cascado detect`: cv2_detect.py (CASCADE.xml | HOG_STRIDE) FILE...

It is timed from the start of its process, so it imports only what it needs.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np


def create_detect_function(model: str) -> Callable[[Any], object]:
    """Return cv2's detector on one thread. `model` is a cascade's path, or the stride of HOG."""
    cv2.setNumThreads(1)
    if model.endswith(".xml"):
        return cv2.CascadeClassifier(model).detectMultiScale
    hog = cv2.HOGDescriptor()
    hog.setSVMDetector(np.asarray(cv2.HOGDescriptor.getDefaultPeopleDetector()))
    return partial(hog.detectMultiScale, winStride=(int(model),) * 2, padding=(16, 16), scale=1.05)


def read_frames(path: str) -> Iterator[Any]:
    """Yield the image of a JPEG file, or each frame of a video."""
    if path.endswith(".jpg"):
        yield cv2.imread(path)
        return
    video = cv2.VideoCapture(path)
    while (frame := video.read()[1]) is not None:
        yield frame


if __name__ == "__main__":
    detect = create_detect_function(sys.argv[1])
    for path in sys.argv[2:]:
        for frame in read_frames(path):
            print(path, detect(frame))
