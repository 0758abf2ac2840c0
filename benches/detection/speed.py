"""Compares the speed of detectors with that of a baseline."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

import cascado
from benches.common.timing import time_interleaved
from benches.datasets.frames import Pixels, load_speed_frames


def print_detection_speed(
    data_directory: Path,
    detect_baseline: Callable[[Pixels], object],
    detectors: Mapping[str, cascado.Detector],
    min_size: int,
    repetitions: int,
) -> None:
    """Print each detector's median time and its speedups, at 640x480 and 1920x1080.

    The speedups are of one thread over `detect_baseline`, and of two threads over one.
    """
    functions = {"baseline": detect_baseline} | {
        f"{name}, {threads}": partial(detector.detect, min_size=min_size, threads=threads)
        for name, detector in detectors.items()
        for threads in (1, 2)
    }
    for width, height in ((640, 480), (1920, 1080)):
        frames = load_speed_frames(data_directory, width, height)
        seconds = time_interleaved(functions, frames, repetitions=repetitions)
        baseline_ms = 1000 * np.median(seconds["baseline"])
        print(f"{width}x{height}, {cascado.simd_level()}: baseline {baseline_ms:.0f} ms")
        for name in detectors:
            one_thread, two_threads = seconds[f"{name}, 1"], seconds[f"{name}, 2"]
            print(
                f"  {name}: {1000 * np.median(one_thread):.1f} ms, "
                f"{np.median(seconds['baseline'] / one_thread):.1f}x the baseline; "
                f"two threads {np.median(one_thread / two_threads):.2f}x one"
            )
