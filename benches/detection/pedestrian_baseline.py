"""Evaluate OpenCV's HOG detector, the baseline of the pedestrian benchmarks, on INRIA."""

import cv2
import numpy as np
from numpy.typing import NDArray

import cascado
from benches.common.arguments import create_parser
from benches.datasets.frames import Pixels
from cascado import boxes
from cascado.metrics.caltech import standardize_widths

type Floats = NDArray[np.float64]

# The Caltech benchmark takes the person in a 128-pixel window to be 100 pixels tall.
_PERSON_HEIGHT_FRACTION = 100 / 128
_MAX_OVERLAP = 0.65


class OpenCvBaseline:
    """OpenCV's HOG people detector on one thread, with a window stride of `stride` pixels."""

    def __init__(self, stride: int) -> None:
        cv2.setNumThreads(1)
        self._stride = stride
        self._hog = cv2.HOGDescriptor()
        self._hog.setSVMDetector(np.asarray(cv2.HOGDescriptor.getDefaultPeopleDetector()))

    def detect(self, image: Pixels) -> tuple[Floats, Floats]:
        """Return the tight xyxy boxes in `image` and their SVM scores, by descending score."""
        # HOG takes the strongest gradient of the three channels, so their order does not matter.
        xywh, scores = self._hog.detectMultiScale(
            np.ascontiguousarray(image),
            hitThreshold=-0.5,
            winStride=(self._stride, self._stride),
            padding=(16, 16),
            scale=1.05,
            groupThreshold=0,
        )
        windows = np.array(xywh, dtype=np.float64).reshape(-1, 4)
        centers = windows[:, :2] + windows[:, 2:] / 2
        half_sizes = windows[:, 2:] * _PERSON_HEIGHT_FRACTION / 2
        xyxy = standardize_widths(np.c_[centers - half_sizes, centers + half_sizes])
        return _suppress_overlaps(xyxy, np.array(scores, dtype=np.float64).reshape(-1))

    def evaluate(self, data: cascado.Dataset) -> cascado.Evaluation:
        """Evaluate on `data` by the Caltech protocol, counting every labelled person."""
        results = ((photo, *self.detect(photo.pixels())) for photo in data.photos)
        return cascado.Evaluation.from_detections(results, protocol="caltech", subset="everyone")


def _suppress_overlaps(xyxy: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Apply greedy non-maximum suppression, with overlap as a fraction of the smaller box."""
    remaining, kept = np.argsort(-scores, kind="stable"), []
    while len(remaining):
        best, others = remaining[:1], remaining[1:]
        kept.append(best[0])
        best_inside = boxes.compute_ioa(xyxy[best], xyxy[others])[0]
        others_inside = boxes.compute_ioa(xyxy[others], xyxy[best])[:, 0]
        overlap = np.maximum(best_inside, others_inside)
        remaining = others[overlap <= _MAX_OVERLAP]
    return xyxy[kept], scores[kept]


def format_miss_rates(evaluation: cascado.Evaluation) -> str:
    return (
        f"{evaluation.objects} people: log-average miss rate "
        f"{evaluation.log_average_miss_rate:.1%}; mean miss rate "
        f"{evaluation.mean_miss_rate(0.1):.1%} / {evaluation.mean_miss_rate(1):.1%} "
        "over [0, 0.1] / [0, 1] false positives per image"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--stride", type=int, default=8, help="the window stride in pixels")
    arguments = parser.parse_args()
    test_data = cascado.read_dataset(arguments.data / "inria-person/test")
    print("OpenCV HOG,", format_miss_rates(OpenCvBaseline(arguments.stride).evaluate(test_data)))


if __name__ == "__main__":
    main()
