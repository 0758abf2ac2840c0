"""Labels, weights, missing values and column types that the classifiers accept."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cascado import AdaBoostClassifier, tune
from cascado.metrics import partial_auc, partial_auc_scorer
from tabular_data import CLASSIFIER_TYPES

POSITIVE = np.arange(400) % 5 == 0
FEATURES = np.random.default_rng(0).normal(size=(400, 3)) + 1.5 * POSITIVE[:, np.newaxis]
LABELS = np.where(POSITIVE, "defect", "good")
ROW_MASK = np.arange(400) % 3 == 0


def compute_scores(*args):
    """Return the scores on `FEATURES` of an AdaBoost classifier fitted on `args`."""
    return AdaBoostClassifier(10).fit(*args).decision_function(FEATURES)


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
@pytest.mark.parametrize("target", [{}, {"target_fpr": 0.1}, {"target_tpr": 0.8}])
def test_pos_label_matches_boolean_labels(classifier_type, target):
    expected = classifier_type(8, **target).fit(FEATURES, POSITIVE).decision_function(FEATURES)
    model = classifier_type(8, pos_label="defect", **target).fit(FEATURES, LABELS)
    assert model.classes_.tolist() == ["defect", "good"]
    assert np.array_equal(model.decision_function(FEATURES), -expected)
    assert np.array_equal(model.predict(FEATURES) == "defect", expected > 0)
    assert get_scorer("roc_auc")(model, FEATURES, LABELS) == pytest.approx(
        roc_auc_score(POSITIVE, expected)
    )


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_pos_label_is_required_when_default_is_majority_string(dtype):
    labels = pd.Series(LABELS, dtype=dtype)
    with pytest.raises(ValueError, match="pos_label='defect'"):
        AdaBoostClassifier().fit(FEATURES, labels)
    with pytest.raises(ValueError, match="pos_label='defect'"):
        tune(AdaBoostClassifier(), FEATURES, labels)
    with pytest.raises(ValueError, match="pos_label='defect'"):
        partial_auc(labels, FEATURES[:, 0])


def test_fit_rejects_unknown_pos_label():
    with pytest.raises(ValueError, match="pos_label is 'Defect'"):
        AdaBoostClassifier(pos_label="Defect").fit(FEATURES, LABELS)


@pytest.mark.parametrize(
    "wrap_model",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: CalibratedClassifierCV(model, cv=KFold(2)),
        lambda model: GridSearchCV(model, {"max_depth": [1]}, cv=2),
    ],
)
def test_scorer_uses_pos_label_of_estimator(wrap_model):
    scoring = {"auc": "roc_auc", "pauc": pickle.loads(pickle.dumps(partial_auc_scorer()))}
    actual, expected = (
        cross_validate(wrap_model(model), FEATURES, labels, scoring=scoring, cv=KFold(2))
        for model, labels in [
            (AdaBoostClassifier(8, pos_label="defect"), LABELS),
            (AdaBoostClassifier(8), POSITIVE),
        ]
    )
    for key in ("test_auc", "test_pauc"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-3)


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_tune_scores_with_weights_of_pos_label(is_routing_enabled):
    weights, rows = np.random.default_rng(1).uniform(size=400), np.arange(400)
    train, test = rows[:200], rows[200:]
    model = AdaBoostClassifier(8, pos_label="defect")
    with config_context(enable_metadata_routing=is_routing_enabled):
        tuned = tune(
            model,
            FEATURES,
            LABELS,
            sample_weight=weights,
            grid={"max_depth": [1]},
            cv=[(train, test)],
        )
    model.fit(FEATURES[train], LABELS[train], weights[train])
    scores = -model.decision_function(FEATURES[test])
    expected = partial_auc(POSITIVE[test], scores, sample_weight=weights[test])
    assert tuned.search_results_["mean_test_score"] == pytest.approx([expected])


def test_scorer_receives_routed_weights():
    weights, rows = np.random.default_rng(1).uniform(size=400), np.arange(400)
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            AdaBoostClassifier(10).set_fit_request(sample_weight=False),
            FEATURES,
            POSITIVE,
            scoring=partial_auc_scorer().set_score_request(sample_weight=True),
            params={"sample_weight": weights},
            cv=[(rows, rows)],
        )
    expected = partial_auc(POSITIVE, compute_scores(FEATURES, POSITIVE), sample_weight=weights)
    assert results["test_score"] == pytest.approx([expected])


@pytest.mark.parametrize(
    "convert_table",
    [
        lambda table: table,
        lambda table: table.astype(np.int32),
        lambda table: table.astype(object),
        lambda table: np.where(table.mask, pd.NA, table.data),
        list,
        lambda table: pd.DataFrame(table).astype("Int64"),
        lambda table: pd.DataFrame(table).astype("Int64").astype(object),
        lambda table: pd.DataFrame(table).astype("Int64").astype("string"),
    ],
)
def test_masked_entries_equal_nan(convert_table):
    mask = np.random.default_rng(1).random(FEATURES.shape) < 0.3
    masked = np.ma.array((10 * FEATURES).round(), mask=mask)
    actual, expected = (
        AdaBoostClassifier(10).fit(table, POSITIVE).decision_function(table)
        for table in (convert_table(masked), masked.filled(np.nan))
    )
    assert np.array_equal(actual, expected)


def test_masked_labels_or_weights_exclude_rows():
    expected = compute_scores(FEATURES[~ROW_MASK], POSITIVE[~ROW_MASK])
    labels = np.ma.masked_invalid(np.where(ROW_MASK, np.nan, POSITIVE))
    weights = np.ma.array(np.ones(400), mask=ROW_MASK)
    assert compute_scores(FEATURES, labels) == pytest.approx(expected)
    assert compute_scores(FEATURES, POSITIVE, weights) == pytest.approx(expected)
    model = tune(AdaBoostClassifier(), FEATURES, labels, grid={"n_estimators": [10]})
    assert model.decision_function(FEATURES) == pytest.approx(expected)
    assert model.score(FEATURES, labels) == pytest.approx(
        np.mean((expected > 0) == POSITIVE, where=~ROW_MASK)
    )


@pytest.mark.parametrize("dtype", ["boolean", "Int64", "string"])
def test_fit_rejects_na_labels(dtype):
    labels = pd.Series(POSITIVE).astype(dtype).mask(np.arange(400) == 7)
    with pytest.raises(ValueError, match="y contains NaN or NA at index 7"):
        AdaBoostClassifier().fit(FEATURES, labels)


@pytest.mark.parametrize("column", [LABELS, pd.Categorical(LABELS)])
def test_predict_rejects_text_in_numeric_column(column):
    table = pd.DataFrame(FEATURES, columns=["a", "batch", "c"])
    model = AdaBoostClassifier(2).fit(table, POSITIVE)
    with pytest.raises(ValueError, match="column 'batch' of X"):
        model.predict(table.assign(batch=column))


@pytest.mark.parametrize(
    "column", [pd.date_range("2020", periods=400), pd.to_timedelta(range(400))]
)
def test_fit_rejects_time_column_by_name(column):
    table = pd.DataFrame(FEATURES, columns=["a", "batch", "c"]).assign(batch=column)
    with pytest.raises(TypeError, match="column 'batch' of X"):
        AdaBoostClassifier(2).fit(table, POSITIVE)
    with pytest.raises(TypeError, match="column 1 of X"):
        AdaBoostClassifier(2).fit(table.to_numpy().tolist(), POSITIVE)
