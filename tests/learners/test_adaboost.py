"""AdaBoost and its variants, against a brute-force reference."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from cascado.learners import AdaBoost, AsymBoost, CostSensitiveAdaBoost, TableSource
from tabular_data import compute_scores, make_gaussians


def compute_reference_scores(values, positive, rounds, variant="discrete", asymmetry=1, cost=1):
    """Return the training scores of textbook boosting, with an exhaustive search for each stump."""
    sign = np.where(positive, 1, -1)
    costs = np.where(positive, 2 * cost, 2) / (1 + cost)
    weights = np.where(positive, 0.5 / positive.sum(), 0.5 / (~positive).sum())
    branches = np.vstack([column >= np.unique(column)[1:, None] for column in values.T])
    scores = np.zeros(len(sign))
    for _ in range(rounds):
        weights = weights * asymmetry ** (sign / (2 * rounds))
        weights /= weights.sum()
        # The weight of each class, as (branches, stumps).
        positives = np.array([~branches, branches]) @ (weights * positive)
        negatives = np.array([~branches, branches]) @ (weights * ~positive)
        if variant == "real":
            best = np.sqrt(positives * negatives).sum(axis=0).argmin()
            leaves = np.log((positives + 1 / len(sign)) / (negatives + 1 / len(sign)))[:, best] / 2
        elif variant == "gentle":
            best = ((positives - negatives) ** 2 / (positives + negatives)).sum(axis=0).argmax()
            leaves = ((positives - negatives) / (positives + negatives))[:, best]
        else:
            best = np.abs((2 * branches - 1) @ (costs * sign * weights)).argmax()
            gains = costs * sign * (2 * branches[best] - 1)
            fit = minimize_scalar(
                lambda step, u, g: u @ np.exp(-step * g), args=(weights, gains), tol=1e-12
            )
            leaves = np.array([-fit.x, fit.x])
        output = leaves[branches[best].astype(int)]
        scores += output
        weights = weights * np.exp(-costs * sign * output)
    return scores


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (AdaBoost(), {}),
        (AdaBoost("real"), {"variant": "real"}),
        (AdaBoost("gentle"), {"variant": "gentle"}),
        (AsymBoost(asymmetry=3), {"asymmetry": 3}),
        (CostSensitiveAdaBoost(asymmetry=1), {}),
        (CostSensitiveAdaBoost(asymmetry=2.5), {"cost": 2.5}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_adaboost_matches_reference(learner, options, seed):
    values, positive = make_gaussians(np.random.default_rng(seed), 101, 1.5, columns=4)
    values, positive = values[18:], positive[18:]
    source = TableSource(values, positive)
    ensemble = learner.extend(source, 12)
    expected = compute_reference_scores(values, positive, 12, **options)
    assert compute_scores(ensemble, values) == pytest.approx(expected, abs=1e-5)
    assert ensemble.scores(source) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("variant", ["discrete", "real"])
def test_adaboost_has_finite_leaves_when_classes_are_separable(variant):
    values = np.arange(10.0)[:, None]
    ensemble = AdaBoost(variant).extend(TableSource(values, values[:, 0] > 4), 200)
    assert np.isfinite(ensemble.leaves).all()
    assert np.array_equal(compute_scores(ensemble, values) > 0, values[:, 0] > 4)


def test_adaboost_rejects_single_class():
    with pytest.raises(ValueError, match="both classes"):
        AdaBoost().extend(TableSource(np.eye(3), np.ones(3, bool)), 1)
