"""Compare `cascado traincascade` with opencv_traincascade, on equal samples and one thread."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benches.common.arguments import add_seed_count, add_selection, create_parser
from benches.common.timing import time_call
from benches.datasets.traincascade_samples import CascadeSamples, load_splits

STAGE_COUNTS = {"HAAR": 5, "LBP": 12}
# The buffers hold all of the baseline's Haar features, which is its fastest configuration.
FLAGS = "-numPos 2000 -numNeg 2000 -numThreads 1 -precalcValBufSize 2600 -precalcIdxBufSize 1400"


def measure_process(command: list[str], stop_path: Path | None = None) -> tuple[float, int]:
    """Return the wall seconds and the peak megabytes of `run_process`."""
    megabytes, seconds = time_call(run_process, command, stop_path)
    return seconds, megabytes


def run_process(command: list[str], stop_path: Path | None) -> int:
    """Run `command`, and return its peak megabytes.

    With a `stop_path`, the process is killed as soon as it has written that XML file.
    """
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        if stop_path:
            while not (stop_path.is_file() and stop_path.read_text().endswith("storage>\n")):
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} exited before it wrote {stop_path}")
                time.sleep(0.02)
            process.kill()
        return os.wait4(process.pid, 0)[2].ru_maxrss >> 10


def describe_accuracy(cascade_path: Path, samples: CascadeSamples) -> str:
    """Describe the cascade's hit rate and ungrouped false positives on `samples`, run by cv2."""
    classifier = cv2.CascadeClassifier(str(cascade_path))
    hit_rate = np.mean([len(classifier.detectMultiScale(face, 1.1, 0)) for face in samples.faces])
    images = [
        np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) for path in samples.background_paths
    ]
    false_positive_count = sum(len(classifier.detectMultiScale(image, 1.5, 0)) for image in images)
    megapixels = sum(image.size for image in images) / 1e6
    return (
        f"hit rate {hit_rate:.4f}, {false_positive_count / megapixels:.1f} false positives per "
        f"megapixel, {cascade_path.read_text().count('<internalNodes>')} weak learners"
    )


def compare_trainers(
    baseline_program: str,
    feature_type: str,
    splits: dict[str, CascadeSamples],
    seed_count: int,
    directory: Path,
) -> None:
    """Train in `directory` with the baseline and with cascado, and print a line for each run."""
    stage_count = STAGE_COUNTS[feature_type]
    flags = [*splits["training"].write_files(directory), *FLAGS.split()]
    flags += ["-featureType", feature_type, "-data", str(directory)]
    # With the exact -numStages, the baseline often stops a stage early, on a noisy estimate of its
    # false positive rate. So it is timed on a longer run, and a second run assembles the stages.
    baseline_seconds, baseline_megabytes = measure_process(
        [baseline_program, *flags, "-numStages", "20"], directory / f"stage{stage_count - 1}.xml"
    )
    flags += ["-numStages", str(stage_count)]
    measure_process([baseline_program, *flags])

    def print_result(name: str, seconds: float, megabytes: int) -> None:
        accuracy = describe_accuracy(directory / "cascade.xml", splits["test"])
        cost = f"{seconds:.2f} s ({baseline_seconds / seconds:.0f}x), {megabytes} MB"
        print(f"{feature_type}, {name}: {cost}; {accuracy}", flush=True)

    print_result("opencv_traincascade", baseline_seconds, baseline_megabytes)
    for seed in range(seed_count):
        command = [sys.executable, "-m", "cascado", "traincascade", "-rngseed", str(seed), *flags]
        print_result(f"cascado, seed {seed}", *measure_process(command))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--baseline", required=True, help="the path of opencv_traincascade")
    add_seed_count(parser, 3)
    add_selection(parser, "feature_types", STAGE_COUNTS)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    splits = load_splits(arguments.data)
    for feature_type in arguments.feature_types:
        with tempfile.TemporaryDirectory() as directory:
            compare_trainers(
                arguments.baseline, feature_type, splits, arguments.seeds, Path(directory)
            )


if __name__ == "__main__":
    main()
