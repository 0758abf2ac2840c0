import numpy as np
import pytest

from cascado import Photo
from cascado.training.calibration import apply_calibration, choose_threshold, fit_calibration

BOX = np.array([[50.0, 50, 60, 60]])


def make_results(false_scores):
    """Return one image with an object and one false positive for each of `false_scores`."""
    return [(Photo("unused", [0, 0, 9, 9]), BOX, np.array([score])) for score in false_scores]


@pytest.mark.parametrize("max_fppi", [0.1, 0.25])
def test_choose_threshold_meets_max_fppi_on_new_images(max_fppi):
    # The scores are uniform, so the rate on new images is known.
    scores = np.random.default_rng(0).uniform(0.5, 1, (300, 20))
    rates = [2 * (1 - choose_threshold(make_results(row), max_fppi)) for row in scores]
    assert np.mean(rates) == pytest.approx(max_fppi * 20 / 21, abs=0.015)


@pytest.mark.parametrize(
    ("scores", "max_fppi", "expected"),
    [([0.1] * 10, None, 0.5), ([0.7, 0.6], 0, 0.7), ([0.7, 0.6], None, 0.7), ([0.7, 0.6], 5, 0)],
)
def test_choose_threshold_handles_extreme_budgets(scores, max_fppi, expected):
    assert choose_threshold(make_results(scores), max_fppi) == pytest.approx(expected)


def test_fit_calibration_returns_prior_without_detections():
    results = [(Photo("unused", [0, 0, 9, 9]), np.empty((0, 4)), np.empty(0))]
    calibration = fit_calibration(results)
    assert calibration.slope == 2
    assert choose_threshold(apply_calibration(results, calibration), None) == 0.5


def test_fit_calibration_puts_threshold_near_false_positives_when_classes_are_separable():
    true_results = [(Photo("unused", BOX), BOX, np.array([1e8]))] * 20
    calibration = fit_calibration([*true_results, *make_results([10.0])])
    results = apply_calibration(make_results([10.0, 1e3, 1e8]), calibration)
    false_score, occluded_score, true_score = (scores[0] for _, _, scores in results)
    assert false_score < 0.5 < occluded_score
    assert true_score > 0.9
