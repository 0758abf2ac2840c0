"""Compare the results and speed of cascado.opencv.CascadeClassifier with those of cv2's."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import cascado
from benches.common.arguments import create_parser
from benches.common.timing import time_interleaved
from benches.datasets.frames import Pixels, load_speed_frames
from benches.detection.face_baseline import HAAR_DIRECTORY
from cascado import opencv
from cascado.datasets import image_files

LBP_DIRECTORY = Path("/usr/share/opencv4/lbpcascades")
MAIN_CASCADES = (
    "frontalface_default",
    "frontalface_alt",
    "frontalface_alt2",
    "lbpcascade_frontalface",
)
IMAGE_DIRECTORIES = ("cmu-mit", "inria-person/test", "backgrounds", "uiuc-cars", "bccd")


def detect_with_scores(classifier: Any, image: Pixels, *options: Any) -> list[list[float]]:
    """Return the boxes, reject levels and weights of `detectMultiScale3` as flat lists."""
    outputs = classifier.detectMultiScale3(image, *options, outputRejectLevels=True)
    return [np.ravel(output).tolist() for output in outputs]


def detect_with_counts(classifier: Any, image: Pixels, *options: Any) -> list[list[float]]:
    """Return the boxes and neighbor counts of `detectMultiScale2` as flat lists."""
    return [np.ravel(output).tolist() for output in classifier.detectMultiScale2(image, *options)]


def sample_crop_and_options(image: Pixels, rng: np.random.Generator) -> tuple[Any, ...]:
    """Return a random crop of `image`, followed by random options of `detectMultiScale`."""
    top, left = rng.integers(np.array(image.shape[:2]) // 2)
    height, width = rng.integers(10, 200, 2)
    bottom, right = top + height, left + width
    crop = image[top:bottom, left:right].copy()
    size_limits = [tuple(rng.integers(0, limit, 2).tolist()) for limit in (50, 200)]
    return crop, rng.uniform(1.05, 2), int(rng.integers(4)), 0, *size_limits[: rng.integers(3)]


def compare_results(data_directory: Path, cascade_paths: list[Path]) -> None:
    """Print how many results differ, on 100 images without grouping and on a crop of each."""
    rng = np.random.default_rng(0)
    images = []
    for name in IMAGE_DIRECTORIES:
        paths = image_files(data_directory / name)
        indices = rng.choice(len(paths), 20, replace=False)
        images += [np.asarray(cv2.imread(str(paths[index])), np.uint8) for index in indices]
    for path in cascade_paths:
        classifier, baseline = opencv.CascadeClassifier(path), cv2.CascadeClassifier(str(path))
        mismatch_count = box_count = 0
        for image in images:
            crop_arguments = sample_crop_and_options(image, rng)
            for detect, arguments in (
                (detect_with_scores, (image, 1.3, 0)),
                (detect_with_scores, crop_arguments),
                (detect_with_counts, crop_arguments),
            ):
                expected = detect(baseline, *arguments)
                mismatch_count += detect(classifier, *arguments) != expected
                box_count += len(expected[0]) // 4
        print(
            f"{path.stem}: {mismatch_count} of {3 * len(images)} calls differ; {box_count} boxes",
            flush=True,
        )


def detect_on_threads(classifier: opencv.CascadeClassifier, threads: int, frame: Pixels) -> None:
    opencv.setNumThreads(threads)
    classifier.detectMultiScale(frame)


def compare_speed(
    data_directory: Path, cascade_paths: list[Path], size: tuple[int, int], frame_step: int = 1
) -> None:
    """Print the median times and speedups on every `frame_step`th gray frame of `size`."""
    frames = load_speed_frames(data_directory, *size)[::frame_step]
    gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    print(f"{size[0]}x{size[1]}, {cascado.simd_level()}")
    for path in cascade_paths:
        classifier = opencv.CascadeClassifier(path)
        functions: dict[str, Any] = {
            "cv2": cv2.CascadeClassifier(str(path)).detectMultiScale,
            "one thread": partial(detect_on_threads, classifier, 1),
            "two threads": partial(detect_on_threads, classifier, 2),
        }
        baseline, one_thread, two_threads = time_interleaved(functions, gray_frames).values()
        print(
            f"  {path.stem}: cv2 {1000 * np.median(baseline):.1f} ms, cascado "
            f"{1000 * np.median(one_thread):.2f} ms, {np.median(baseline / one_thread):.1f}x; "
            f"two threads {np.median(one_thread / two_threads):.2f}x one",
            flush=True,
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--lbp", type=Path, default=LBP_DIRECTORY, help="a directory of cascades")
    parser.add_argument(
        "mode",
        nargs="?",
        choices=["results", "speed", "quick"],
        default="speed",
        help="quick times only the main face cascades, at 640x480",
    )
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    paths = sorted([*HAAR_DIRECTORY.glob("*.xml"), *arguments.lbp.glob("*.xml")])
    if arguments.mode == "results":
        compare_results(arguments.data, paths)
        return
    main_paths = [path for path in paths if path.stem.endswith(MAIN_CASCADES)]
    compare_speed(arguments.data, main_paths, (640, 480))
    if arguments.mode == "speed":
        compare_speed(arguments.data, main_paths, (1920, 1080))
        compare_speed(arguments.data, main_paths, (160, 120))
        other_paths = [path for path in paths if path not in main_paths]
        compare_speed(arguments.data, other_paths, (640, 480), frame_step=3)


if __name__ == "__main__":
    main()
