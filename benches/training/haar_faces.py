"""Train face cascades, and compare their recall and speed with OpenCV's frontalface_alt2."""

from functools import partial
from pathlib import Path

import numpy as np

import cascado
from benches.common.arguments import add_seed_count, create_parser
from benches.common.measure_training import train_in_subprocess
from benches.common.timing import time_interleaved
from benches.datasets.faces import load_face_training_data
from benches.datasets.frames import load_speed_frames
from benches.detection.face_baseline import MIN_FACE_SIZE, OpenCvBaseline, format_recalls
from benches.detection.speed import print_detection_speed


def evaluate_model(path: Path, test_data: cascado.Dataset) -> cascado.Evaluation:
    """Evaluate the model at `path` on `test_data`. An XML file is run by cv2."""
    if path.suffix == ".xml":
        return OpenCvBaseline(path).evaluate(test_data)
    return cascado.evaluate(cascado.load(path), test_data, min_size=MIN_FACE_SIZE)


def print_speed_in_cv2(data_directory: Path, cascade_paths: list[Path]) -> None:
    """Print the speedup of each of `cascade_paths` over alt2, with cv2 running both at 640x480."""
    functions = {"alt2": OpenCvBaseline().detect}
    functions |= {path.stem: OpenCvBaseline(path).detect for path in cascade_paths}
    seconds = time_interleaved(functions, load_speed_frames(data_directory, 640, 480))
    for path in cascade_paths:
        print(f"{path.stem}: {np.median(seconds['alt2'] / seconds[path.stem]):.2f}x alt2's speed")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--target", choices=["opencv"], help="train XML cascades that cv2 runs")
    parser.add_argument("--features", help="default: haar, or auto with --target")
    parser.add_argument(
        "--learner", nargs="+", help="default: auto pauc safs, or auto with --target"
    )
    add_seed_count(parser, 3)
    parser.add_argument("--threads", type=int, help="the number of training threads")
    parser.add_argument(
        "--output", type=Path, default=Path("target/faces"), help="the directory for the models"
    )
    parser.add_argument("--reuse", action="store_true", help="measure the models of an earlier run")
    arguments = parser.parse_args()
    features, learners, suffix = (
        ("auto", ["auto"], "xml") if arguments.target else ("haar", ["auto", "safs"], "json")
    )
    features = arguments.features or features
    train_model = partial(
        train_in_subprocess,
        partial(load_face_training_data, arguments.data),
        features=features,
        target=arguments.target,
        threads=arguments.threads,
    )

    test_data, baseline = cascado.read_dataset(arguments.data / "cmu-mit"), OpenCvBaseline()
    print("Recall on cmu-mit at 0.1 / 1 false positive per image")
    print(f"alt2: {format_recalls(baseline.evaluate(test_data))}")
    model_paths = []
    for learner in arguments.learner or learners:
        evaluations = []
        for seed in range(arguments.seeds):
            path = arguments.output / f"{features}-{learner}-{seed}.{suffix}"
            cost = "reused" if arguments.reuse else train_model(path, learner=learner, seed=seed)
            model_paths.append(path)
            evaluations.append(evaluate_model(path, test_data))
            print(f"  {path.stem}: {format_recalls(evaluations[-1])}; {cost}", flush=True)
        print(f"{learner}: {format_recalls(*evaluations)}")
    if arguments.target:
        print_speed_in_cv2(arguments.data, model_paths)
    else:
        detectors = {path.stem: cascado.load(path) for path in model_paths}
        print_detection_speed(arguments.data, baseline.detect, detectors, MIN_FACE_SIZE, 3)


if __name__ == "__main__":
    main()
