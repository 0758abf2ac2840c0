"""Partial AUC, operating points and their plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import cascado
from cascado.metrics import operating_point, partial_auc
from cascado.plots import plot_decision_boundary, plot_roc
from tabular_data import compute_pauc, make_disk_and_ring


def make_tied_scores(seed):
    """Return 62 classes, their integer scores with many ties, and the random generator."""
    rng = np.random.default_rng(seed)
    positive = np.r_[True, False, rng.random(60) < 0.4]
    return positive, rng.integers(6, size=62) + positive * rng.integers(3, size=62), rng


def test_partial_auc_matches_analytic_value():
    labels, scores = [1, 1, 1, 0, 0, 0, 0], [1, 0.5, -0.5, 0.5, 0, 0, -1]
    assert partial_auc(labels, scores, (0.125, 0.625)) == pytest.approx(31 / 48)
    assert partial_auc(labels, scores, (0.125, 0.625), scaling="raw") == pytest.approx(31 / 96)


@pytest.mark.parametrize("seed", range(10))
def test_partial_auc_matches_scikit_learn_with_ties(seed):
    positive, scores, rng = make_tied_scores(seed)
    weights, (low, high) = rng.uniform(0.1, 3, 62), np.sort(rng.random(2))
    expected = roc_auc_score(positive, scores, max_fpr=high, sample_weight=weights)
    assert partial_auc(
        positive, scores, (0, high), scaling="mcclish", sample_weight=weights
    ) == pytest.approx(expected)
    assert partial_auc(positive, scores, (low, high)) == pytest.approx(
        compute_pauc(positive, scores, low, high), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(10))
def test_partial_auc_min_tpr_matches_fpr_range_with_swapped_classes(seed):
    positive, scores, rng = make_tied_scores(seed)
    min_tpr = rng.random()
    expected = partial_auc(~positive, -scores, (0, 1 - min_tpr))
    assert partial_auc(positive, scores, min_tpr=min_tpr) == pytest.approx(expected)


def test_partial_auc_equals_chance_when_scores_are_constant():
    assert partial_auc([0, 1, 0], [2, 2, 2], (0.2, 0.4)) == pytest.approx(0.3)
    assert partial_auc(["a", "b"], [2, 2], (0.2, 0.4), scaling="mcclish") == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(10))
def test_operating_point_is_optimal_within_limit(seed):
    positive, scores, rng = make_tied_scores(seed)
    limit = rng.choice([0, 1, rng.random(), rng.random()])
    rates = [
        ((scores[positive] > threshold).mean(), (scores[~positive] > threshold).mean())
        for threshold in range(-1, 9)
    ]
    by_fpr, by_tpr = (
        operating_point(positive, scores, **{name: limit}) for name in ("max_fpr", "min_tpr")
    )
    assert by_fpr.tpr == pytest.approx(max(tpr for tpr, fpr in rates if fpr <= limit))
    assert by_tpr.fpr == pytest.approx(min(fpr for tpr, fpr in rates if tpr >= limit))
    assert by_fpr.fpr == pytest.approx(min(fpr for tpr, fpr in rates if tpr >= by_fpr.tpr - 1e-9))
    assert by_tpr.tpr == pytest.approx(max(tpr for tpr, fpr in rates if fpr <= by_tpr.fpr + 1e-9))
    for point in (by_fpr, by_tpr):
        assert operating_point(positive, scores, threshold=point.threshold) == pytest.approx(point)


@pytest.mark.parametrize(
    ("labels", "scores", "options", "message"),
    [
        ([1, 1], [0, 1], {}, "two classes"),
        ([0, 1, 2], [0, 1, 2], {}, "two classes"),
        ([0, 1], [0, np.nan], {}, "NaN"),
        ([0, pd.NA], [0, 1], {}, "y_true contains NaN or NA"),
        ([0, 1], [0, pd.NA], {}, "y_score contains NaN or NA"),
        ([0, 1], [[0, 1], [1, 0]], {}, "one value per sample"),
        ([0, 1], [0, 1], {"fpr_range": (0.3, 0.2)}, "fpr_range is"),
        ([0, 1], [0, 1], {"scaling": "unit"}, "scaling is"),
        ([0, 1], [0, 1], {"pos_label": 2}, "pos_label is 2"),
    ],
)
def test_partial_auc_rejects_invalid_input(labels, scores, options, message):
    with pytest.raises(ValueError, match=message):
        partial_auc(labels, scores, **options)


@pytest.mark.parametrize("name", ["y_true", "y_score", "sample_weight"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_partial_auc_excludes_masked_rows(name, shape):
    positive, scores, rng = make_tied_scores(0)
    inputs = {"y_true": positive, "y_score": scores, "sample_weight": rng.uniform(size=62)}
    mask = np.arange(62) % 3 == 0
    expected = partial_auc(**{key: values[~mask] for key, values in inputs.items()})
    inputs[name] = np.ma.array(inputs[name], mask=mask).reshape(shape)
    assert partial_auc(**inputs) == pytest.approx(expected)


def test_plot_roc_draws_curve_labelled_with_pauc():
    positive, scores, _ = make_tied_scores(0)
    ax = plot_roc(positive, scores, (0, 0.2), label="toy", ax=Figure().subplots())
    fpr, tpr = ax.lines[0].get_data()
    assert np.trapezoid(tpr, fpr) == pytest.approx(roc_auc_score(positive, scores))
    expected = f"toy, pAUC {partial_auc(positive, scores, (0, 0.2)):.3f}"
    assert ax.get_legend().texts[0].get_text() == expected


def test_plot_decision_boundary_fills_positive_region():
    values, positive = make_disk_and_ring(np.random.default_rng(0), 100)
    model = cascado.PAUCEnsClassifier(10).fit(values, positive)
    ax = plot_decision_boundary(model, values, positive, ax=Figure().subplots())
    region = ax.collections[0].get_paths()[0]
    assert region.contains_points([(0, 0), (2.2, 2.2)]).tolist() == [True, False]
