"""Compare detectors trained with cascado's defaults against dlib's, tuned for each task."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

import cascado
from benches.common.arguments import add_seed_count, add_selection, create_parser
from benches.common.measure_training import ResourceUsage, measure_in_subprocess
from benches.common.timing import time_interleaved
from benches.training.dlib_baseline import DlibBaseline, DlibOptions, train_dlib


class Task(NamedTuple):
    sources: dict[str, tuple[str, str | None]]
    """The directory and split name of the `"training"` and `"test"` data."""
    label: str | None
    dlib_options: DlibOptions

    def read_split(self, data_directory: Path, name: str) -> cascado.Dataset:
        directory, split = self.sources[name]
        return cascado.read_dataset(data_directory / directory, self.label, split=split)


_CARS: dict[str, tuple[str, str | None]] = {
    "training": ("uiuc-cars/test_single_scale", None),
    "test": ("uiuc-cars/test_multi_scale", None),
}
_CELLS: dict[str, tuple[str, str | None]] = {
    "training": ("bccd", "trainval"),
    "test": ("bccd", "test"),
}
TASKS = {
    "cars": Task(_CARS, None, DlibOptions(1, (87, 35), svm_cost=20, mirror=True)),
    "platelets": Task(_CELLS, "Platelets", DlibOptions(2, (65, 63), svm_cost=50, mirror=False)),
    "wbc": Task(_CELLS, "WBC", DlibOptions(0.5, (84, 76), svm_cost=50, mirror=True)),
}


def train_cascado(
    task: Task, data_directory: Path, model_path: Path, seed: int = 0, copy_count: int = 1
) -> None:
    """Train on one thread, on `copy_count` copies of each image, and save to `model_path`."""
    data = task.read_split(data_directory, "training")
    photos = [replace(photo) for _ in range(copy_count) for photo in data.photos]
    cascado.train(replace(data, photos=photos), seed=seed, threads=1).save(model_path)


def train_baseline(task: Task, data_directory: Path, model_path: Path) -> None:
    train_dlib(task.read_split(data_directory, "training"), task.dlib_options, model_path)


def format_usage(usage: ResourceUsage) -> str:
    return f"{usage.cpu_seconds:.1f} s, {usage.peak_megabytes} MB"


def measure_cascado(name: str, data_directory: Path, model_path: Path, seed_count: int) -> float:
    """Print the AP and training cost of each seed on task `name`. Return the mean CPU seconds."""
    task, cpu_seconds = TASKS[name], []
    test_data = task.read_split(data_directory, "test")
    for seed in range(seed_count):
        usage = measure_in_subprocess(
            partial(train_cascado, task, data_directory, model_path, seed)
        )
        precision = cascado.evaluate(cascado.load(model_path), test_data).average_precision
        print(f"{name}, seed {seed}: AP {precision:.3f}, {format_usage(usage)}", flush=True)
        cpu_seconds.append(usage.cpu_seconds)
    return float(np.mean(cpu_seconds))


def measure_baseline(name: str, data_directory: Path, model_path: Path) -> tuple[float, float]:
    """Print dlib's AP and costs on task `name`.

    Return its CPU seconds of training, and its detection time divided by that of `model_path`.
    """
    task, baseline_path = TASKS[name], model_path.with_suffix(".svm")
    test_data = task.read_split(data_directory, "test")
    usage = measure_in_subprocess(partial(train_baseline, task, data_directory, baseline_path))
    baseline = DlibBaseline(baseline_path, task.dlib_options)
    functions: dict[str, Any] = {
        "dlib": baseline.detect,
        "cascado": partial(cascado.load(model_path).detect, threads=1),
    }
    seconds = time_interleaved(functions, [photo.pixels() for photo in test_data.photos])
    print(
        f"{name}, dlib: AP {baseline.evaluate(test_data).average_precision:.3f}, "
        f"{format_usage(usage)}; {1000 * np.median(seconds['dlib']):.2f} ms per image, "
        f"cascado {1000 * np.median(seconds['cascado']):.2f} ms",
        flush=True,
    )
    return usage.cpu_seconds, float(np.median(seconds["dlib"] / seconds["cascado"]))


def main() -> None:
    parser = create_parser(__doc__)
    add_seed_count(parser, 3)
    parser.add_argument("--no-baseline", action="store_true", help="do not run dlib")
    add_selection(parser, "tasks", TASKS)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        model_path, speedups = Path(directory, "model.json"), []
        for name in arguments.tasks:
            seconds = measure_cascado(name, arguments.data, model_path, arguments.seeds)
            if not arguments.no_baseline:
                dlib_seconds, detection_speedup = measure_baseline(name, arguments.data, model_path)
                speedups.append((dlib_seconds / seconds, detection_speedup))
        if speedups:
            training, detection = np.exp(np.log(speedups).mean(axis=0))
            print(f"Geometric means: training {training:.1f}x dlib, detection {detection:.1f}x")
        name = arguments.tasks[-1]
        usage = measure_in_subprocess(
            partial(train_cascado, TASKS[name], arguments.data, model_path, copy_count=10)
        )
        print(f"{name}, ten copies of each image: {format_usage(usage)}")


if __name__ == "__main__":
    main()
