import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import cascado
import synthetic
from cascado.cli import main
from cascado.learners import WindowSource
from cascado.training import PAPER_CASCADE, PAPER_STRONG_CLASSIFIER
from cascado.training.defaults import resolve_request
from cascado.training.defaults.resolve import choose_windows

pytestmark = pytest.mark.usefixtures("low_effort")

SMALL = {"positives": 600, "negatives": 600, "scales_per_octave": 5}


def train_detector(schedule, features="hog-cov", learner="pauc"):
    photos = synthetic.make_dataset(0, 30)
    return cascado.train(
        photos, features=features, learner=learner, window=(24, 24), schedule=schedule
    )


def get_stages(detector):
    return json.loads(detector.to_json())["model"]["views"][0]["stages"]


@pytest.mark.parametrize(("features", "length"), [("hog", 36), ("hog-cov", 72)])
def test_best_stump_is_weighted_discriminant_of_its_block(features, length):
    rng = np.random.default_rng(0)
    windows = rng.integers(200, size=(333, 24, 28), dtype=np.uint8)
    positive = rng.random(333) < 0.4
    windows[positive, 8:16, 9:12] += 55
    weights = np.where(positive, 1, -3) * rng.random(333) * (rng.random(333) < 0.7)
    source = WindowSource(features, windows, positive, rng)
    stump = source.best_stump(weights)
    block, direction = stump.feature

    unit_features = [(block, row.tobytes()) for row in 127 * np.eye(length, dtype=np.int8)]
    table = source.values(unit_features).T / 127**2
    classes = [(table[mask], np.abs(weights[mask])) for mask in (positive, ~positive)]
    scatter = sum(np.cov(rows.T, aweights=row_weights, ddof=0) for rows, row_weights in classes)
    means = [np.average(rows, axis=0, weights=row_weights) for rows, row_weights in classes]
    ridge = 0.1 * np.trace(scatter) / length * np.eye(length)
    expected = np.linalg.solve(scatter + ridge, means[0] - means[1])
    expected *= 127 / np.abs(expected).max()
    assert np.frombuffer(direction, np.int8) == pytest.approx(expected, abs=2)

    (values,) = source.values([stump.feature])
    best = max(abs(weights @ np.where(values >= threshold, 1, -1)) for threshold in values)
    assert abs(weights @ np.where(source.sides([stump])[0], 1, -1)) > 0.97 * best


def test_best_stump_returns_none_when_windows_are_flat():
    positive = np.arange(40) < 20
    source = WindowSource(
        "hog-cov", np.full((40, 24, 24), 9, np.uint8), positive, np.random.default_rng(0)
    )
    assert source.best_stump(positive - 0.5) is None


@pytest.mark.parametrize(
    ("features", "learner"), [("hog", "pauc"), ("hog-cov", "auto"), ("hog-cov", "safs")]
)
def test_train_detects_objects_with_block_features(features, learner):
    detector = train_detector(cascado.Schedule(node_sizes=(2, 4, 8), **SMALL), features, learner)
    assert cascado.evaluate(detector, synthetic.make_dataset(1, 20)).average_precision > 0.9


def test_paper_cascade_has_full_negative_count_in_each_node(tmp_path):
    assert len(PAPER_CASCADE.node_sizes) == 19
    detector = train_detector(replace(PAPER_CASCADE, node_sizes=(2,) * 6, **SMALL))
    assert [len(stage["trees"]) for stage in get_stages(detector)] == [2, 4, 6, 8, 10, 12]
    assert [node["negatives"] for node in detector.training["views"][0]["nodes"]] == [600] * 6
    assert cascado.evaluate(detector, synthetic.make_dataset(1, 20)).average_precision > 0.9

    detector.save(tmp_path / "plate.json")
    arguments = ["inspect", str(tmp_path / "plate.json"), "--draw", str(tmp_path / "heat_maps.png")]
    assert "12 HOG and covariance features" in CliRunner().invoke(main, arguments).output
    assert (tmp_path / "heat_maps.png").exists()


def test_paper_strong_classifier_uses_one_set_of_negatives():
    assert np.cumsum(PAPER_STRONG_CLASSIFIER.node_sizes).tolist() == [10, 20, 50, 100, 200, 500]
    schedule = replace(
        PAPER_STRONG_CLASSIFIER, node_sizes=(3, 5, 8), first_cascade=(1, 1, 2), **SMALL
    )
    detector = train_detector(schedule)
    assert [node["negatives"] for node in detector.training["views"][0]["nodes"]] == [600] * 3
    assert cascado.evaluate(detector, synthetic.make_dataset(1, 20)).average_precision > 0.9


def test_choose_window_returns_paper_window_for_pedestrian_crops():
    crops = cascado.Dataset.from_patches(np.zeros((2, 160, 96), np.uint8), (28, 32, 68, 128))
    unset = dict.fromkeys(["target", "effort", "color", "window", "schedule", "max_fppi"])
    unset |= {"prefer": "speed", "backbone": None}
    request = resolve_request(crops, features="hog-cov", learner="auto", seed=0, **unset)
    window, _ = choose_windows(crops, request, color=False)
    assert (window.width, window.height) == (64 + 8, 128 + 8)
    assert window.object_xyxy == (16, 20, 56, 116)
