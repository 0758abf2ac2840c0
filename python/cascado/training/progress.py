"""Progress reports, and the estimate of the remaining time."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type Phase = Literal["reading", "sampling", "mining", "learning", "calibrating"]

# The rate is measured over this latest fraction of the work, since a resumed run skips its start.
_RATE_WINDOW = 0.3


@dataclass(frozen=True)
class Progress:
    """The progress of one phase of training. A phase may recur, and then starts at zero again."""

    phase: Phase
    """`"reading"`, `"sampling"`, `"mining"`, `"learning"` or `"calibrating"`."""
    done: int
    total: int
    seconds_left: float | None = None
    """The estimated remaining time of the current cascade or network, or `None` if unknown."""


type ProgressCallback = Callable[[Progress], None]


class ProgressTracker:
    """Counts the boosting rounds of a run, and adds a time estimate to each report."""

    def __init__(self, on_progress: ProgressCallback | None = None) -> None:
        self._on_progress = on_progress
        self.completed_rounds = self.total_rounds = 0
        self._samples: deque[tuple[float, float]] = deque()
        self._end_time = -1.0
        self._last_report: tuple[Phase, int, int] = "reading", 0, 1

    def report(self, phase: Phase, done: int, total: int) -> None:
        """Pass a `Progress` to the callback."""
        self._last_report = phase, done, total
        if self._on_progress is not None:
            seconds_left = self._end_time - time.monotonic()
            estimate = seconds_left if seconds_left >= 0 else None
            self._on_progress(Progress(phase, done, total, estimate))

    def repeat_report(self) -> None:
        """Pass the last report to the callback again, with the current time estimate."""
        self.report(*self._last_report)

    def count_round(self) -> None:
        """Report one more boosting round, and update the time estimate."""
        self.completed_rounds += 1
        # Nodes grow, and each starts with mining, so early trees take longer than late ones.
        self.report_round(self.completed_rounds, self.total_rounds, exponent=0.5)

    def report_round(self, done: int, total: int, exponent: float = 1) -> None:
        """Report learning, of which `(done / total) ** exponent` of the time has passed."""
        now, fraction = time.monotonic(), (done / total) ** exponent
        if self._samples and fraction < self._samples[-1][1]:
            self._samples.clear()
        self._samples.append((now, fraction))
        while len(self._samples) > 2 and self._samples[1][1] < fraction - _RATE_WINDOW:
            self._samples.popleft()
        start_time, start_fraction = self._samples[0]
        if fraction - start_fraction > _RATE_WINDOW / 3:
            rate = (now - start_time) / (fraction - start_fraction)
            self._end_time = now + rate * (1 - fraction)
        self.report("learning", done, total)
