from dataclasses import replace

import pytest

import cascado
import synthetic
from synthetic import QUICK_SCHEDULE

DATA = synthetic.make_dataset(0, 20)
TINY = cascado.Schedule(node_sizes=(2, 2), positives=300, negatives=300, reviews=[])


def test_train_reports_progress_of_every_phase():
    reports = []
    cascado.train(
        DATA, schedule=replace(QUICK_SCHEDULE, node_sizes=(2, 3)), progress=reports.append
    )
    last = {report.phase: report for report in reports}
    assert list(last) == ["reading", "sampling", "mining", "learning", "calibrating"]
    assert all(report.done == report.total for report in last.values())


def test_train_stops_when_progress_callback_raises():
    def cancel(report):
        if report.phase == "learning":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        cascado.train(DATA, schedule=TINY, progress=cancel)


def test_train_estimates_remaining_time():
    reports = []
    cascado.train(
        synthetic.make_dataset(0, image_count=10),
        schedule=synthetic.QUICK_SCHEDULE,
        progress=reports.append,
    )
    assert reports[0].seconds_left is None
    assert max(progress.seconds_left or 0 for progress in reports) > reports[-1].seconds_left >= 0
