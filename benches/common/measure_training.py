"""Measures the time and peak memory of training, in a new process."""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cascado
from benches.common.timing import time_call

type TrainingData = tuple[cascado.Dataset, list[Any]]
"""A data set and its backgrounds."""


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: int


def measure_in_subprocess(function: Callable[[], object]) -> ResourceUsage:
    """Call the picklable `function` in a new process, and return the resources that it used."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(_measure_call, function).result()


def train_in_subprocess(
    load_data: Callable[[], TrainingData], model_path: Path, **options: Any
) -> str:
    """Train on `load_data()` with `options`, and save to `model_path`. Describe the cost."""
    model_path.parent.mkdir(parents=True, exist_ok=True)
    usage = measure_in_subprocess(partial(_train_and_save, load_data, model_path, options))
    return f"trained in {usage.wall_seconds:.0f} s and {usage.peak_megabytes} MB"


def _train_and_save(
    load_data: Callable[[], TrainingData], model_path: Path, options: dict[str, Any]
) -> None:
    cascado.train(*load_data(), **options).save(model_path)


def _measure_call(function: Callable[[], object]) -> ResourceUsage:
    cpu_start = time.process_time()
    _, wall_seconds = time_call(function)
    return ResourceUsage(
        wall_seconds,
        time.process_time() - cpu_start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    )
