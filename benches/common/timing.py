"""The timing loop of all benchmarks."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_MAX_REPETITIONS = 200


class MeasuredSeconds(float):
    """The return value of a function that times itself. It replaces the wall time of the call."""


def time_call[Result](function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """Return the result of `function(*arguments)`, and the wall seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def time_cpu(function: Callable[..., object], *arguments: object) -> MeasuredSeconds:
    """Return the CPU seconds of `function(*arguments)`."""
    start = time.process_time()
    function(*arguments)
    return MeasuredSeconds(time.process_time() - start)


def time_interleaved[Input](
    functions: Mapping[str, Callable[[Input], object]],
    inputs: Sequence[Input],
    *,
    repetitions: int = 1,
    min_seconds: float = 0,
    warm_up: bool = True,
) -> dict[str, NDArray[np.float64]]:
    """Return the seconds of each call of `functions` on `inputs`, by function name.

    The functions alternate on each input, so that drift of the machine's speed affects all equally.
    There are at least `repetitions` passes over `inputs`, and up to 200 until `min_seconds` have
    elapsed. With `warm_up`, each function is first called once without being timed.
    """
    if warm_up:
        for function in functions.values():
            function(inputs[0])
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    deadline, pass_count = time.monotonic() + min_seconds, 0
    while pass_count < repetitions or (
        pass_count < _MAX_REPETITIONS and time.monotonic() < deadline
    ):
        pass_count += 1
        for argument in inputs:
            for name, function in functions.items():
                result, elapsed = time_call(function, argument)
                seconds[name].append(result if isinstance(result, MeasuredSeconds) else elapsed)
    return {name: np.array(times) for name, times in seconds.items()}
