"""A benchmark case, and workloads that run a subprocess."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benches.common.reporting import print_row
from benches.common.timing import time_interleaved

type Workload = Callable[[], object]

# A short case is repeated for this long.
_MIN_SECONDS = 1.5


class SuiteContext(NamedTuple):
    data_directory: Path
    temporary_directory: Path
    opencv_program_directory: Path | None
    """The directory of opencv_traincascade and opencv_createsamples."""


@dataclass(frozen=True)
class BenchmarkCase:
    """One feature on one input."""

    feature: str
    input_description: str
    workloads: Mapping[str, Workload]
    """cascado's workloads, by interface."""
    baseline_name: str = ""
    baseline: Workload | None = None
    min_repetitions: int = 1

    def run_and_print(self) -> None:
        """Time the workloads and the baseline, and print a table row for each interface."""
        workloads = {**self.workloads, **({"baseline": self.baseline} if self.baseline else {})}
        seconds = time_interleaved(
            {name: partial(_call_workload, workload) for name, workload in workloads.items()},
            [None],
            repetitions=self.min_repetitions,
            min_seconds=_MIN_SECONDS,
            warm_up=False,
        )
        for interface in self.workloads:
            comparison = ["", "", ""]
            if self.baseline:
                speedup = f"{np.median(seconds['baseline'] / seconds[interface]):.2f}x"
                comparison = [self.baseline_name, _format_median(seconds["baseline"]), speedup]
            median = _format_median(seconds[interface])
            print_row(self.feature, self.input_description, interface, median, *comparison)


def run_process(*arguments: object) -> bytes:
    """Run the command `arguments`, and return its stdout. Exit with its stderr if it fails."""
    command = list(map(str, arguments))
    process = subprocess.run(command, capture_output=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr.decode()}")
    return process.stdout


def make_python_workload(*arguments: object) -> Workload:
    """Return a workload that runs a new Python interpreter with `arguments`."""
    return partial(run_process, sys.executable, *arguments)


def make_command_workload(*arguments: object) -> Workload:
    """Return a workload that runs the `cascado` command with `arguments`."""
    return make_python_workload("-m", "cascado", *arguments)


def _call_workload(workload: Workload, _input: None) -> object:
    return workload()


def _format_median(seconds: NDArray[np.float64]) -> str:
    median = np.median(seconds)
    return f"{median:.2f} s" if median >= 0.9995 else f"{1000 * median:.3g} ms"
