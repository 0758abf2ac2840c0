import logging
import re
from copy import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import cascado
from cascado import summary
from cascado.model import Model

METRICS = {"recall": 0.9, "fppi": 0.1, "images": 20, "objects": 40}


@pytest.fixture
def summarize(detector, monkeypatch):
    """A function that returns the summary's lines for a given record and detection time."""

    def format_lines(seconds=0.002, recall=0.9, input_rate=1e-5, max_fppi=None, **record):
        clock = SimpleNamespace(perf_counter=count(0, seconds).__next__)
        monkeypatch.setattr(summary, "time", clock)
        model = Model.from_detector(detector)
        model.training["views"][0]["nodes"][-1]["background_pass_rate_before"] = input_rate
        record = {
            "objects": 500,
            "suspects": 0,
            "validation": METRICS | {"recall": recall},
        } | record
        model = replace(model, training=model.training | record)
        result = summary.summarize_training(model, [np.zeros((30, 40, 1), np.uint8)], max_fppi)
        return "\n".join(summary.format_summary(model, result)), result.warnings

    return format_lines


def test_summary_gives_time_per_image_without_warning(summarize):
    text, warnings = summarize()
    assert "2.0 ms per 40x30 image" in text
    assert "at most about 0.15 on new images" in text
    assert warnings == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"recall": 0.2, "input_rate": 0.1}, "is weak: .* 20% .* vary too much"),
        ({"recall": 0.2, "objects": 30}, "is weak: .* 30 labelled objects are too few"),
        ({"recall": 0.2, "suspects": 200}, "is weak: .* unlabelled regions"),
        ({"recall": 0.2}, "is weak: .* more varied images"),
        ({"seconds": 1}, r"is slow: .* min_size is faster\)$"),
        ({"seconds": 1, "input_rate": 0.1}, "is slow: .* 10.0% of the background"),
        ({"max_fppi": 0.01}, "20 validation images are too few"),
    ],
)
def test_summary_warns_with_cause(settings, expected, summarize):
    (actual,) = summarize(**settings)[1]
    assert re.search(expected, actual)


def test_train_warns_when_objects_are_noise(caplog, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 80, 80), dtype=np.uint8)
    data = cascado.Dataset([cascado.Photo(image, [20, 20, 50, 50]) for image in images])
    schedule = cascado.Schedule(node_sizes=(4, 4), positives=300, negatives=300, miss_rate=0.9)
    with caplog.at_level(logging.INFO, "cascado.summary"):
        cascado.train(data, schedule=schedule, report=tmp_path / "report.html")
    assert "ms per 80x80 image" in caplog.text
    assert "the model is weak" in caplog.text
    assert "the model is weak" in (tmp_path / "report.html").read_text()
