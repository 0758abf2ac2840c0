"""The classifiers: scikit-learn's conventions, accuracy and parameters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cascado
from cascado import AdaBoostClassifier, PAUCEnsClassifier, SAFSClassifier
from cascado.metrics import operating_point, partial_auc, partial_auc_scorer
from tabular_data import CLASSIFIER_TYPES, make_disk_and_ring, make_gaussians

VARIANTS = [
    PAUCEnsClassifier(10, min_tpr=0.9),
    PAUCEnsClassifier(10, max_depth=1),
    PAUCEnsClassifier(10, min_tpr=0.9, max_depth=2),
    AdaBoostClassifier(10, variant="real", reweight="lac"),
    AdaBoostClassifier(10, variant="gentle", target_fpr=0.1, cv=2),
]
MAIN_TYPES = [PAUCEnsClassifier, SAFSClassifier, AdaBoostClassifier]


def get_expected_failures(classifier):
    """Return the estimator checks that `classifier` is expected to fail, with the reason."""
    if isinstance(classifier, PAUCEnsClassifier) and classifier.max_depth == 1:
        reason = "the bound includes the full weight of the last sample in the FPR range"
    elif getattr(classifier, "variant", None) == "real":
        reason = "leaves are smoothed by the mean weight of a row"
    else:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [classifier_type(10) for classifier_type in CLASSIFIER_TYPES] + VARIANTS,
    expected_failed_checks=get_expected_failures,
)
@pytest.mark.filterwarnings("ignore:pAUCEns found no useful weights", "ignore:.* was widened")
def test_classifier_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def make_samples(seed, count=300, distance=2.5):
    """Return `count` rows per class of ten Gaussian columns, and their classes."""
    return make_gaussians(np.random.default_rng(seed), count, distance)


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_fit_gives_same_scores_for_dataframe_and_array(classifier_type):
    values, positive = make_samples(0)
    frame = pd.DataFrame(values, columns=list("abcdefghij"))
    labels = np.where(positive, "spam", "ham")
    model = classifier_type(20).fit(frame, labels)
    expected = classifier_type(20, n_jobs=2).fit(values, positive).decision_function(values)
    assert np.array_equal(model.decision_function(frame), expected)
    assert np.array_equal(model.predict(frame), np.where(expected > 0, "spam", "ham"))
    assert roc_auc_score(labels, expected) > 0.85


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_classifier_round_trips_through_pickle(classifier_type):
    values, positive = make_samples(0)
    model = classifier_type(20).fit(values, positive)
    expected = model.decision_function(values)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).decision_function(values), expected)


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_fit_learns_xor_only_with_deep_trees(classifier_type):
    values = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    positive = (values[:, 0] > 0.3) ^ (values[:, 1] > -0.2)
    train, test = slice(0, 2000), slice(2000, None)
    stumps, trees = (
        roc_auc_score(positive[test], model.decision_function(values[test]))
        for model in (
            classifier_type(15, max_depth=depth).fit(values[train], positive[train])
            for depth in (1, 3)
        )
    )
    assert stumps < 0.8 < 0.9 < trees


@pytest.mark.parametrize("classifier_type", MAIN_TYPES)
def test_column_groups_learn_oblique_boundary(classifier_type):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 4)), columns=list("abcd"))
    positive = frame.a + frame.b > 0
    model = classifier_type(3, column_groups=[["a", "b"], [2, 3]]).fit(
        frame[:1000], positive[:1000]
    )
    assert roc_auc_score(positive[1000:], model.decision_function(frame[1000:])) > 0.97
    assert model.feature_importances_[:2].sum() > 0.8


@pytest.mark.parametrize("missing_is_positive", [False, True])
@pytest.mark.parametrize("groups", [None, [[0]]])
def test_missing_values_take_learned_branch(missing_is_positive, groups):
    values = np.r_[np.linspace(-1, 1, 100), [np.nan] * 30][:, None]
    positive = np.r_[values[:100, 0] > 0.3, [missing_is_positive] * 30]
    model = AdaBoostClassifier(1, column_groups=groups).fit(values, positive)
    assert np.array_equal(model.predict(values), positive)


def test_binning_keeps_rare_value():
    values = np.zeros((100_000, 1), np.float32)
    values[[7, 70_000]] = 1
    positive = np.arange(100_000) % 7 == 0
    model = AdaBoostClassifier(1, variant="real").fit(values, positive)
    assert model.predict([[0], [1]]).tolist() == [False, True]


@pytest.mark.parametrize("classifier_type", MAIN_TYPES)
def test_fit_favors_rows_with_high_sample_weight(classifier_type):
    """Two subpopulations need opposite signs on one column, and one has negligible weight."""
    rng = np.random.default_rng(0)
    positive, is_weighted = np.arange(2000) % 2 == 0, np.arange(2000) % 4 < 2
    values = rng.normal(size=(2000, 2))
    values[:, 0] += 3 * (positive == is_weighted)
    model = classifier_type(10).fit(values, positive, np.where(is_weighted, 1, 1e-4))
    assert roc_auc_score(positive[is_weighted], model.decision_function(values[is_weighted])) > 0.95


def test_feature_importances_rank_informative_columns_first():
    values, positive = make_samples(1, 1000)
    values = np.c_[
        values[:, :3] + positive[:, None], np.random.default_rng(0).normal(size=(2000, 9))
    ]
    for depth in (1, 2, None):
        importances = (
            PAUCEnsClassifier(20, max_depth=depth).fit(values, positive).feature_importances_
        )
        assert importances.sum() == pytest.approx(1)
        assert set(importances.argsort()[-3:]) == {0, 1, 2}


@pytest.mark.parametrize("classifier_type", MAIN_TYPES)
@pytest.mark.parametrize("target", [{"target_fpr": 0.05}, {"target_tpr": 0.95}])
def test_target_rate_holds_on_test_data(classifier_type, target):
    errors = {"cross-validated": [], "on training data": []}
    for seed in range(5):
        rng = np.random.default_rng(seed)
        training, (values, positive) = (make_gaussians(rng, count, 2, 40) for count in (400, 4000))
        model = classifier_type(60, max_depth=1, **target).fit(*training)
        limit = {"max_fpr": 0.05} if "target_fpr" in target else {"min_tpr": 0.95}
        training_point = operating_point(training[1], model.decision_function(training[0]), **limit)
        for seed_errors, threshold in zip(
            errors.values(), (0, training_point.threshold), strict=True
        ):
            rates = operating_point(positive, model.decision_function(values), threshold=threshold)
            seed_errors.append(rates.fpr if "target_fpr" in target else 1 - rates.tpr)
    assert 0.025 < np.mean(errors["cross-validated"]) < 0.06
    assert np.mean(errors["on training data"]) > 0.08


def test_fit_cross_validates_only_with_target_rate(monkeypatch):
    calls, original = [], PAUCEnsClassifier._fit_model
    monkeypatch.setattr(
        PAUCEnsClassifier, "_fit_model", lambda *args: calls.append(1) or original(*args)
    )
    default_model = PAUCEnsClassifier(5).fit(*make_samples(0))
    assert len(calls) == 1
    target_model = PAUCEnsClassifier(5, target_fpr=0.01, cv=3).fit(*make_samples(0))
    assert len(calls) == 1 + 4
    assert np.array_equal(default_model.model_.arrays[-1], target_model.model_.arrays[-1])


@pytest.mark.parametrize("distance", [1, 3])
@pytest.mark.parametrize(("max_depth", "min_fraction"), [(1, 0.7), (None, 0.6)])
def test_paucens_handles_one_percent_positives(distance, max_depth, min_fraction):
    """The classes differ without interactions, which suits stumps best."""
    rng = np.random.default_rng(0)
    positive = np.arange(40_000) % 100 == 0
    values = rng.normal(size=(40_000, 4)) + positive[:, None] * distance / 2
    model = PAUCEnsClassifier(50, max_depth=max_depth).fit(values[:20_000], positive[:20_000])
    optimal_pauc = partial_auc(positive[20_000:], values[20_000:].sum(axis=1))
    assert (
        partial_auc(positive[20_000:], model.decision_function(values[20_000:]))
        > min_fraction * optimal_pauc
    )
    assert 0 < model.predict(values[20_000:]).mean() < 0.12


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_fit_warns_when_all_columns_are_constant(classifier_type):
    with pytest.warns(UserWarning, match="no column of X varies"):
        model = classifier_type().fit(np.ones((6, 2)), [0, 1] * 3)
    assert model.n_estimators_ == 0
    assert np.isfinite(model.decision_function(np.ones((2, 2)))).all()


@pytest.mark.parametrize("fpr_range", [(0, 0.001), (0.49, 0.51)])
def test_fit_succeeds_when_table_is_too_small_for_fpr_range(fpr_range):
    values, labels = np.arange(4.0)[:, None], [0, 0, 1, 1]
    assert (
        PAUCEnsClassifier(fpr_range=fpr_range).fit(values, labels).predict(values).tolist()
        == labels
    )


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [1] * 6, "only one class"),
        ({}, [0, 1, 2] * 2, "3 classes"),
        ({"fpr_range": (0.1, 0.1)}, [0, 1] * 3, "fpr_range is"),
        ({"fpr_range": 0.1}, [0, 1] * 3, "fpr_range is"),
        ({"min_tpr": 1}, [0, 1] * 3, "min_tpr is 1"),
        ({"fpr_range": (0, 0.1), "min_tpr": 0.9}, [0, 1] * 3, "not both"),
        ({"target_fpr": 5}, [0, 1] * 3, "target_fpr is 5"),
        ({"target_fpr": 0.1}, [0] * 5 + [1], "two samples of each class"),
        ({"column_groups": [[0, 9]]}, [0, 1] * 3, "the column 9"),
        ({"column_groups": [0, 1]}, [0, 1] * 3, "list of lists"),
        ({"column_groups": ["ab"]}, [0, 1] * 3, "list of lists"),
        ({"max_depth": 6}, [0, 1] * 3, "max_depth is 6"),
        ({"max_leaf_nodes": 257}, [0, 1] * 3, "max_leaf_nodes is 257"),
        ({"learning_rate": 0}, [0, 1] * 3, "learning_rate is 0"),
        ({"n_iter_no_change": 0}, [0, 1] * 3, "n_iter_no_change is 0"),
        ({"class_weight": {2: 1}}, [0, 1] * 3, "class_weight is {2: 1}"),
        ({"class_weight": {1: -1}}, [0, 1] * 3, r"class_weight\[1\] is -1"),
        ({"reweight": "svm"}, [0, 1] * 3, "'svm'"),
        ({"n_jobs": 0}, [0, 1] * 3, "n_jobs is 0"),
    ],
)
def test_fit_rejects_invalid_arguments(options, labels, message):
    with pytest.raises(ValueError, match=message):
        PAUCEnsClassifier(**options).fit(np.eye(6), labels)


def test_classifier_supports_grid_search_in_pipeline():
    values, positive = make_samples(2)
    pipeline = make_pipeline(StandardScaler(), PAUCEnsClassifier())
    grid = {"paucensclassifier__n_estimators": [2, 30]}
    search = GridSearchCV(pipeline, grid, scoring=partial_auc_scorer((0, 0.2)), cv=3)
    assert search.fit(values, positive).best_params_ == {"paucensclassifier__n_estimators": 30}


def test_classifier_supports_probability_calibration():
    values, positive = make_samples(2)
    calibrated = CalibratedClassifierCV(SAFSClassifier(30), cv=3).fit(values, positive)
    values, positive = make_samples(3, 2000)
    is_confident = calibrated.predict_proba(values)[:, 1] > 0.8
    assert positive[is_confident].mean() > 0.85


@pytest.mark.parametrize("classifier", [PAUCEnsClassifier(8), cascado.AsymBoostClassifier(8)])
def test_tune_refits_best_parameters(classifier):
    values, positive = make_disk_and_ring(np.random.default_rng(0), 100)
    tuned = cascado.tune(classifier, values, positive, (0, 0.2))
    results = tuned.search_results_
    best = results["params"][results["mean_test_score"].argmax()]
    assert len(results["params"]) >= 5
    expected = clone(classifier).set_params(**best).fit(values, positive)
    assert np.array_equal(tuned.decision_function(values), expected.decision_function(values))


def test_column_groups_ignore_column_scale_and_empty_column():
    values, positive = make_samples(4)
    groups = np.arange(10).reshape(2, 5)
    expected = (
        AdaBoostClassifier(5, column_groups=groups).fit(values, positive).decision_function(values)
    )
    rescaled = np.c_[values * 10.0 ** np.arange(-5, 5), np.full(600, np.nan)]
    model = AdaBoostClassifier(5, column_groups=[[*groups[0], 10], groups[1]]).fit(
        rescaled, positive
    )
    assert model.decision_function(rescaled) == pytest.approx(expected)


def test_ffs_stops_early_when_rounds_exceed_column_count():
    rng = np.random.default_rng(0)
    positive = np.arange(3000) % 2 == 0
    values = rng.normal(size=(3000, 40)) + 1.5 * np.outer(positive, np.arange(40) < 3)
    model = cascado.FFSClassifier().fit(values[:600], positive[:600])
    assert roc_auc_score(positive[600:], model.decision_function(values[600:])) > 0.85


@pytest.mark.parametrize("seed", range(6))
def test_target_tpr_holds_on_training_data_when_scores_tie(seed):
    values, positive = make_samples(seed)
    model = cascado.FFSClassifier(target_tpr=0.9).fit(values, positive)
    assert model.predict(values)[positive].mean() >= 0.9


@pytest.mark.filterwarnings("ignore:.* was widened")
def test_custom_folds_stay_aligned_when_rows_have_zero_weight():
    values, positive = make_samples(5)
    is_kept, folds = np.arange(600) % 7 > 0, np.arange(600) % 3
    weighted, dropped = (
        PAUCEnsClassifier(
            5, fpr_range=np.array([0, 0.2]), target_fpr=0.1, cv=PredefinedSplit(test_fold)
        ).fit(*data)
        for test_fold, data in [
            (folds, (values, positive, is_kept)),
            (folds[is_kept], (values[is_kept], positive[is_kept])),
        ]
    )
    assert weighted.decision_function(values) == pytest.approx(dropped.decision_function(values))
