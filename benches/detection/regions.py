"""Compare detection in a quarter of each image with detection in all of it: time and results."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import cascado
from benches.common.arguments import create_parser
from benches.common.reporting import print_header, print_row
from benches.common.timing import MeasuredSeconds, time_interleaved
from benches.datasets.frames import Pixels, load_speed_frames
from benches.detection.face_baseline import ALT2_PATH
from cascado.boxes import compute_iou
from cascado.images import as_pixels

# The top-left corner of each quarter, in fractions of the image's size. The center comes last.
_QUARTERS = ((0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5), (0.25, 0.25))
_MAX_IMAGE_COUNT = 20


def compare_regions(name: str, detector: cascado.Detector, images: Sequence[Pixels]) -> None:
    """Print a row with the relative CPU time of `_QUARTERS`, and how their detections differ."""
    results: dict[tuple[int, int], cascado.Detections] = {}

    def locate_quarter(quarter: int, index: int) -> list[float]:
        (x, y), (height, width) = _QUARTERS[quarter], images[index].shape[:2]
        return [x * width, y * height, (x + 0.5) * width, (y + 0.5) * height]

    def time_detection(quarter: int, index: int) -> MeasuredSeconds:
        region = locate_quarter(quarter, index) if quarter >= 0 else None
        start = time.thread_time()
        results[quarter, index] = detector.detect(images[index], region=region, threads=1)
        return MeasuredSeconds(time.thread_time() - start)

    timers = {str(quarter): partial(time_detection, quarter) for quarter in range(-1, 5)}
    whole, *corners, center = time_interleaved(timers, range(len(images))).values()
    counts: Counter[str] = Counter()
    score_changes = []
    for quarter, index in np.ndindex(len(_QUARTERS), len(images)):
        box, everywhere = locate_quarter(quarter, index), results[-1, index]
        centers = everywhere.xyxy.reshape(-1, 2, 2).mean(axis=1)
        expected = everywhere[((centers >= box[:2]) & (centers < box[2:])).all(axis=1)]
        actual = results[quarter, index]
        is_match = compute_iou(expected.xyxy, actual.xyxy) >= 0.5
        is_match &= expected.class_ids[:, None] == actual.class_ids
        lost_count, new_count = (int((~is_match.any(axis)).sum()) for axis in (1, 0))
        counts.update(expected=len(expected), lost=lost_count, new=new_count)
        score_changes += list(abs(expected.scores[:, None] - actual.scores)[is_match])
    print_row(
        name,
        f"{1000 * np.median(whole):.1f} ms",
        *(f"{np.median(seconds / whole):.0%}" for seconds in (np.mean(corners, axis=0), center)),
        *(str(counts[key]) for key in ("expected", "lost", "new")),
        f"{np.mean(score_changes):.3f}" if score_changes else "",
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--model",
        nargs=2,
        action="append",
        default=[],
        type=Path,
        metavar=("FILE", "IMAGES"),
        help="another model, and a directory of images for it; may be repeated",
    )
    arguments = parser.parse_args()
    print_header("Model", "Whole", "Corner", "Center", "Detections", "Lost", "New", "Score change")
    for width, height in ((640, 480), (1920, 1080)):
        frames = load_speed_frames(arguments.data, width, height)
        for name, model in {"face": "face", "person": "person", "alt2": str(ALT2_PATH)}.items():
            compare_regions(f"`{name}`, {width} × {height}", cascado.load(model), frames)
    for model_path, directory in arguments.model:
        paths = cascado.datasets.image_files(directory)
        images = list(map(as_pixels, paths[:: -(-len(paths) // _MAX_IMAGE_COUNT)]))
        compare_regions(f"`{model_path.stem}`", cascado.load(model_path), images)


if __name__ == "__main__":
    main()
