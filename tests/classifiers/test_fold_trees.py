"""The default trees of `PAUCEnsClassifier`: accuracy, probabilities, weights and early stopping."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import make_classification

from cascado import PAUCEnsClassifier, _core
from cascado.learners import PAUCEns
from cascado.metrics import partial_auc


def make_samples(seed, row_count):
    """Return four Gaussian columns, labels from a logistic model, and its probabilities."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 4))
    probabilities = expit(1.5 * values[:, 0] + values[:, 1] - 2.5)
    return values, rng.random(row_count) < probabilities, probabilities


@pytest.mark.parametrize("rate_range", [{}, {"min_tpr": 0.9}])
@pytest.mark.filterwarnings("ignore:.* was widened")
def test_default_trees_beat_stumps_on_interactions(rate_range):
    values, labels = make_classification(3000, 10, n_informative=6, weights=[0.8], random_state=0)
    trees, stumps = (
        partial_auc(labels[1500:], model.decision_function(values[1500:]), **rate_range)
        for model in (
            PAUCEnsClassifier(40, **rate_range).fit(values[:1500], labels[:1500]),
            PAUCEnsClassifier(40, max_depth=1).fit(values[:1500], labels[:1500]),
        )
    )
    assert trees > stumps + 0.1


def test_fit_coefficients_favors_informative_output():
    rng = np.random.default_rng(0)
    positive = np.arange(2000) % 4 == 0
    outputs = np.float32(rng.normal(size=(2, 2000)) + np.outer([2, 0], positive))
    targets = SimpleNamespace(positive=positive, sample_weight=None, threads=1)
    (informative, noise), _ = PAUCEns(nu=30).fit_coefficients(targets, outputs, np.ones(2))
    assert 0 <= noise < 0.2 * informative


@pytest.mark.parametrize("row_count", [3000, 130_000])
def test_predict_proba_matches_true_probabilities(row_count):
    """The larger table gets trees for only some of its folds."""
    values, positive, _ = make_samples(0, row_count)
    model = PAUCEnsClassifier(30, max_leaf_nodes=8).fit(values, positive)
    values, _, expected = make_samples(1, 2000)
    actual = model.predict_proba(values)[:, 1]
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.015)
    assert np.abs(actual - expected).mean() < 0.05
    assert (model.n_estimators_ <= 2 * 36) == (row_count > 100_000)


def test_predict_proba_follows_classes_when_pos_label_sorts_first():
    values, positive, _ = make_samples(0, 500)
    expected = PAUCEnsClassifier(10).fit(values, positive).predict_proba(values)
    model = PAUCEnsClassifier(10, pos_label="fraud", target_fpr=0.01, cv=2)
    model.fit(values, np.where(positive, "fraud", "ok"))
    assert model.predict_proba(values) == pytest.approx(expected[:, ::-1])


@pytest.mark.parametrize("options", [{"max_depth": 1}, {"paper_mode": True}, {"reweight": "lac"}])
def test_paper_weak_learners_have_no_predict_proba(options):
    assert not hasattr(PAUCEnsClassifier(**options), "predict_proba")


def test_class_weight_equals_per_class_sample_weight():
    values, positive, _ = make_samples(0, 800)
    actual = PAUCEnsClassifier(10, class_weight={True: 0.25}).fit(values, positive)
    expected = PAUCEnsClassifier(10).fit(values, positive, np.where(positive, 0.25, 1))
    unweighted = PAUCEnsClassifier(10).fit(values, positive)
    assert actual.predict(values).sum() < unweighted.predict(values).sum()
    assert actual.decision_function(values) == pytest.approx(expected.decision_function(values))
    assert actual.predict_proba(values) == pytest.approx(expected.predict_proba(values))


def test_class_weight_moves_operating_point_outside_range():
    values, positive, _ = make_samples(0, 800)
    model = PAUCEnsClassifier(10, class_weight={True: 10}).fit(values, positive)
    assert model.predict(values[~positive]).mean() > 0.3


@pytest.mark.parametrize("row_count", [300, 1500])
def test_oversampled_class_changes_only_prior(row_count):
    """The longer table exceeds the subset in which copies are first looked for."""
    values, positive, _ = make_samples(0, row_count)
    rows = np.random.default_rng(0).permutation(np.arange(row_count).repeat(1 + 7 * positive))
    actual = PAUCEnsClassifier(10).fit(values[rows], positive[rows]).predict_proba(values)
    expected = PAUCEnsClassifier(10).fit(values, positive).predict_proba(values) * [1, 8]
    assert actual == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


def test_equal_rows_of_discrete_columns_stay_separate_samples():
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(3000, 2)).astype(float)
    expected = expit(values[:, 0] - 2 * values[:, 1])
    model = PAUCEnsClassifier(30, fpr_range=(0, 1)).fit(values, rng.random(3000) < expected)
    assert np.abs(model.predict_proba(values)[:, 1] - expected).mean() < 0.05


@pytest.mark.parametrize(("distinct_count", "copy_count"), [(2, 8), (12, 50)])
def test_few_distinct_rows_stay_separate_samples(distinct_count, copy_count):
    values = np.random.default_rng(0).normal(size=(distinct_count, 2)).repeat(copy_count, axis=0)
    labels = np.arange(distinct_count).repeat(copy_count) % 2
    probabilities = PAUCEnsClassifier(30).fit(values, labels).predict_proba(values)
    assert np.abs(probabilities[:, 1] - labels).max() < 0.2


@pytest.mark.parametrize("column_count", [8192, 8193])
def test_forest_scores_one_row_at_column_limit_of_compact_nodes(column_count):
    """Each tree splits on its own column, and then on column 0."""
    columns = np.c_[np.arange(column_count), np.zeros(column_count)].astype(np.uint32).ravel()
    splits = [np.zeros(len(columns), dtype) for dtype in (np.uint8, float, bool, np.uint64)]
    leaves = np.tile([0.0, 1, 0], column_count)
    forest = _core.Forest(
        (np.full(column_count, 2, np.uint8), splits[0], columns, *splits[1:], leaves)
    )
    row = np.random.default_rng(0).normal(size=(1, column_count))
    assert forest.compute_scores(row, 0, 1) == (row >= 0).sum()


def test_balanced_class_weight_removes_prior():
    values, positive, _ = make_samples(0, 800)
    balanced, default = (
        PAUCEnsClassifier(10, class_weight=weight).fit(values, positive).predict_proba(values)
        for weight in ("balanced", None)
    )
    expected = default / np.bincount(positive)
    assert balanced == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("target", [{"target_fpr": 0.1}, {"target_tpr": 0.9}])
def test_target_rate_holds_on_test_data(target):
    model = PAUCEnsClassifier(20, cv=3, **target).fit(*make_samples(0, 6000)[:2])
    values, positive, _ = make_samples(1, 20_000)
    is_in_class = positive if "target_tpr" in target else ~positive
    assert model.predict(values[is_in_class]).mean() == pytest.approx(*target.values(), abs=0.025)


def test_boosting_stops_when_partial_auc_stalls():
    values, positive, _ = make_samples(0, 300)
    stopped, full = (
        PAUCEnsClassifier(205, n_iter_no_change=count).fit(values, positive).details_["round_count"]
        for count in (20, None)
    )
    assert 30 <= stopped < 150
    assert full == 205
