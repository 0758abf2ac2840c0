"""pAUCEns on synthetic tables."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize

from cascado import _core
from cascado.learners import AdaBoost, PAUCEns, TableSource
from cascado.learners.sources import select_samples
from tabular_data import compute_pauc, compute_scores, make_disk_and_ring, make_gaussians


def measure_mean_pauc(learner, rounds, make_data, fpr_range, seed_count=6):
    """Return the mean test pAUC of `learner` on tables from `make_data(rng, count)`."""
    areas = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        ensemble = learner.extend(TableSource(*make_data(rng, 200)), rounds)
        values, positive = make_data(rng, 2000)
        areas.append(compute_pauc(positive, compute_scores(ensemble, values), *fpr_range))
    return np.mean(areas)


@pytest.mark.parametrize("learner", [PAUCEns((0, 0.2)), PAUCEns((0, 0.2), 10, paper_mode=True)])
def test_paucens_reaches_published_pauc_on_toy_data(learner):
    assert measure_mean_pauc(learner, 10, make_disk_and_ring, (0, 0.2)) > 0.84
    assert measure_mean_pauc(AdaBoost(), 10, make_disk_and_ring, (0, 0.2)) < 0.8


@pytest.mark.parametrize("fpr_range", [(0, 0.2), (0.1, 0.4), (0.49, 0.51), (0, 1)])
@pytest.mark.parametrize("paper_mode", [False, True])
def test_paucens_risk_bounds_lost_area(fpr_range, paper_mode):
    values, positive = make_disk_and_ring(np.random.default_rng(0), 150)
    ensemble = PAUCEns(fpr_range, paper_mode=paper_mode).extend(TableSource(values, positive), 12)
    assert ensemble.details["band_end"] == fpr_range[1]
    lost_area = 1 - compute_pauc(positive, compute_scores(ensemble, values), *fpr_range)
    assert lost_area - 1e-4 <= ensemble.details["risk"] < 0.5


def test_paucens_matches_ranking_svm_when_fpr_range_is_full():
    values, positive = make_gaussians(np.random.default_rng(1), 15, 2, columns=3)
    source = TableSource(values, positive)
    ensemble = PAUCEns((0, 1), nu=2, paper_mode=True).extend(source, 3)
    votes = 2.0 * source.sides([stump for (stump,) in ensemble.trees]).T - 1
    pairs = (votes[positive][:, None] - votes[~positive]).reshape(-1, 3)

    def compute_objective(weights):
        return weights @ weights / 2 + 2 * np.maximum(0, 1 - pairs @ weights).mean()

    expected = minimize(compute_objective, np.ones(3), method="Nelder-Mead", tol=1e-10).fun
    assert compute_objective(ensemble.leaves[:, 1]) == pytest.approx(expected, abs=3e-3)


def test_paucens_paper_mode_warns_when_classes_overlap():
    source = TableSource(*make_gaussians(np.random.default_rng(0), 500, 1.2))
    with pytest.warns(UserWarning, match="no useful weights"):
        PAUCEns((0, 0.1), paper_mode=True).extend(source, 3)


def test_paucens_widens_fpr_range_when_classes_overlap():
    make_data = partial(make_gaussians, distance=1.2)
    ensemble = PAUCEns((0, 0.1)).extend(TableSource(*make_data(np.random.default_rng(0), 500)), 10)
    assert ensemble.details["band_end"] > 0.1
    assert np.abs(ensemble.leaves).sum() > 0.5
    assert measure_mean_pauc(PAUCEns((0, 0.1)), 10, make_data, (0, 0.1)) > 0.15


def test_paucens_repeats_stumps_only_in_paper_mode():
    source = TableSource(*make_disk_and_ring(np.random.default_rng(0), 200))
    assert len(set(PAUCEns((0, 0.2), nu=0.1).extend(source, 25).trees)) == 25
    assert len(set(PAUCEns((0, 0.2), nu=0.1, paper_mode=True).extend(source, 25).trees)) < 25


def test_paucens_stops_when_no_stump_is_left():
    values = np.array([[0.0], [1], [2], [2]])
    assert len(PAUCEns((0, 1)).extend(TableSource(values, values[:, 0] > 1), 10)) == 2


@pytest.mark.parametrize("reweight", [False, True])
def test_paucens_extends_earlier_ensemble_to_lower_risk(reweight):
    values, positive = make_disk_and_ring(np.random.default_rng(2), 200)
    source, learner = TableSource(values, positive), PAUCEns((0, 0.5))
    first = learner.extend(source, 5)
    second = learner.extend(source, 10, first, reweight=reweight)
    assert second.trees[:5] == first.trees
    assert second.starts_with(first) != reweight
    assert second.details["risk"] < first.details["risk"]
    scores = compute_scores(second, values)
    coefficients, loss = _core.find_most_violated_plane(scores, positive, None, 0, 0.5, True)
    assert loss - coefficients @ scores == pytest.approx(second.details["risk"])


@pytest.mark.parametrize("options", [{"fpr_range": (0.2, 0.2)}, {"fpr_range": (0, 2)}, {"nu": 0}])
def test_paucens_rejects_invalid_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PAUCEns(**options)


def test_paucens_min_tpr_matches_fpr_range_with_swapped_classes():
    values, positive = make_disk_and_ring(np.random.default_rng(3), 100)
    actual = PAUCEns(min_tpr=0.75).extend(TableSource(values, positive), 8)
    swapped = PAUCEns((0, 0.25)).extend(TableSource(values, ~positive), 8)
    assert compute_scores(actual, values) == pytest.approx(
        -compute_scores(swapped, values), abs=0.1
    )


def test_paucens_keeps_pauc_when_negatives_are_subsampled():
    rng = np.random.default_rng(4)
    positive = np.arange(200_000) < 400
    values = rng.normal(size=(200_000, 3)) + positive[:, None]
    test_values, test_positive = rng.normal(size=(40_000, 3)), np.arange(40_000) < 20_000
    test_values[test_positive] += 1
    # Equal weights give the same problem, but disable the subsampling.
    areas = [
        compute_pauc(
            test_positive, compute_scores(PAUCEns((0, 0.3)).extend(source, 12), test_values), 0, 0.3
        )
        for source in (
            TableSource(values, positive),
            TableSource(values, positive, np.ones(200_000)),
        )
    ]
    assert areas[0] == pytest.approx(areas[1], abs=0.015)


def test_reweigh_increases_pauc():
    rng = np.random.default_rng(5)
    source = TableSource(*make_disk_and_ring(rng, 200))
    ensemble = AdaBoost().extend(source, 12)
    values, positive = make_disk_and_ring(rng, 2000)
    reweighed = PAUCEns((0, 0.2), nu=10).reweigh(source, ensemble)
    before, after = (
        compute_pauc(positive, compute_scores(model, values), 0, 0.2)
        for model in (ensemble, reweighed)
    )
    assert reweighed.trees == ensemble.trees
    assert after > before + 0.01


@pytest.mark.parametrize("is_table", [True, False])
def test_select_samples_matches_zero_weights_elsewhere(is_table):
    rng = np.random.default_rng(6)
    values, positive = make_disk_and_ring(rng, 300)
    table = TableSource(values, positive)
    rows = np.flatnonzero(rng.random(len(values)) < 0.4)
    weights = np.zeros(len(values))
    weights[rows] = np.where(positive[rows], 1, -1) * rng.random(len(rows))
    expected = table.best_stump(weights)
    source = SimpleNamespace(positive=positive, best_stump=table.best_stump, sides=table.sides)
    subset = select_samples(table if is_table else source, rows)
    assert subset.best_stump(weights[rows]) == expected
    assert np.array_equal(subset.sides([expected])[0], values[rows, expected[0]] >= expected[1])
    assert np.array_equal(subset.positive, positive[rows])
