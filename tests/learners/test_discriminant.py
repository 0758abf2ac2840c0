"""FisherBoost, LACBoost, `Reweighted` and `LdaSource`, against general solvers."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cascado.learners import AdaBoost, FisherBoost, LACBoost, LdaSource, Reweighted, TableSource
from tabular_data import compute_pauc, compute_scores, make_gaussians


def compute_signed_votes(ensemble, source):
    """Return the ±1 votes of the stumps of `ensemble`, as (stumps, samples)."""
    branches = source.sides([stump for (stump,) in ensemble.trees])
    votes_high = np.array([voter.votes_for[1] for voter in ensemble.voters()])
    return np.where(branches == votes_high[:, None], 1, -1)


def compute_objective(scores, positive, learner):
    """Return the FisherBoost objective of `scores` under the parameters of `learner`."""
    variance = positive.mean() * scores[positive].var()
    variance += learner.negative_spread * (~positive).mean() * scores[~positive].var()
    return variance / 2 - learner.theta * (scores[positive].mean() - scores[~positive].mean())


@pytest.mark.parametrize("learner", [FisherBoost(), LACBoost(), LACBoost(negative_spread=0)])
def test_fisherboost_weights_minimize_objective_on_simplex(learner):
    values, positive = make_gaussians(np.random.default_rng(0), 150, 2)
    values, positive = values[40:], positive[40:]
    source = TableSource(values, positive)
    ensemble = learner.extend(source, 10)
    votes = compute_signed_votes(ensemble, source)
    expected = minimize(
        lambda weights: compute_objective(weights @ votes, positive, learner),
        np.full(10, 0.1),
        bounds=[(0, 1)] * 10,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-14,
    )
    assert np.abs(ensemble.leaves[:, 1]).sum() == pytest.approx(1)
    actual = compute_objective(ensemble.scores(source), positive, learner)
    assert actual == pytest.approx(expected.fun, abs=1e-6)


def test_lacboost_default_outperforms_pure_criterion():
    def measure_test_pauc(learner):
        rng = np.random.default_rng(0)
        ensemble = learner.extend(TableSource(*make_gaussians(rng, 400, 4, columns=60)), 150)
        values, positive = make_gaussians(rng, 3000, 4, columns=60)
        return compute_pauc(positive, compute_scores(ensemble, values), 0, 0.1)

    assert measure_test_pauc(LACBoost()) > measure_test_pauc(LACBoost(negative_spread=0)) + 0.02


def test_reweighted_fisher_matches_scikit_learn_lda():
    values, positive = make_gaussians(np.random.default_rng(1), 200, 2)
    source = TableSource(values, positive)
    original, reweighted = AdaBoost().extend(source, 8), Reweighted(ridge=1e-9).extend(source, 8)
    assert reweighted.trees == original.trees
    votes = compute_signed_votes(original, source).T
    expected = LinearDiscriminantAnalysis().fit(votes, positive).decision_function(votes)
    assert np.corrcoef(expected, reweighted.scores(source))[0, 1] == pytest.approx(1)


def test_reweighted_lac_uses_only_covariance_of_positives():
    values, positive = make_gaussians(np.random.default_rng(2), 200, 2)
    source = TableSource(values, positive)
    votes = compute_signed_votes(AdaBoost().extend(source, 8), source)
    scatter = np.cov(votes[:, positive], bias=True)
    difference = votes[:, positive].mean(axis=1) - votes[:, ~positive].mean(axis=1)
    weights = np.linalg.solve(scatter + np.trace(scatter) / 8 * np.eye(8), difference)
    scores = Reweighted(method="lac").extend(source, 8).scores(source)
    assert np.corrcoef(weights @ votes, scores)[0, 1] == pytest.approx(1)


def test_lda_source_finds_informative_projection():
    rng = np.random.default_rng(3)
    values = rng.normal(size=(4000, 6))
    positive = values[:, 2] - 2 * values[:, 3] > 0
    source = LdaSource(values, [(0, 1), (2, 3), (4, 5)], positive)
    stump = source.best_stump(np.where(positive, 1.0, -1.0))
    assert stump.feature.columns == (2, 3)
    assert stump.feature.direction == pytest.approx((0.5, -1), abs=0.05)
    assert (source.sides([stump])[0] == positive).mean() > 0.98
