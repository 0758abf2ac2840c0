"""The operating point of the classifiers, by target rate and by class weight."""

import numpy as np
import pytest

import cascado
from cascado import AdaBoostClassifier, FFSClassifier, PAUCEnsClassifier
from tabular_data import CLASSIFIER_TYPES


def make_samples(seed, row_count, distance):
    """Return four Gaussian columns, each shifted by `distance` for one row in five."""
    positive = np.arange(row_count) % 5 == 0
    noise = np.random.default_rng(seed).normal(size=(row_count, 4))
    return noise + distance * positive[:, np.newaxis], positive


def measure_rates(model, distance):
    """Return the TPR and FPR of `model` on test samples with the class shift `distance`."""
    features, positive = make_samples(100, 5000, distance)
    predictions = model.predict(features)
    return predictions[positive].mean(), predictions[~positive].mean()


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
@pytest.mark.parametrize("target", [{"target_fpr": 0.05}, {"target_tpr": 0.95}])
@pytest.mark.parametrize(("row_count", "distance"), [(100, 6), (500, 4.5), (500, 6), (3000, 8)])
def test_target_keeps_both_rates_when_classes_are_separable(
    classifier_type, target, row_count, distance
):
    model = classifier_type(10, **target).fit(*make_samples(0, row_count, distance))
    tpr, fpr = measure_rates(model, distance)
    assert tpr > 0.9
    assert fpr < 0.1


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_target_fpr_holds_when_classes_overlap(classifier_type):
    model = classifier_type(20, target_fpr=0.1).fit(*make_samples(0, 2000, 1))
    tpr, fpr = measure_rates(model, 1)
    assert 0.02 < fpr < 0.13
    assert tpr > 0.45


def test_target_fpr_refers_to_weighted_negatives():
    features, positive = make_samples(0, 3000, 2)
    is_hard = np.arange(3000) % 5 == 1
    features[is_hard] += 1
    model = AdaBoostClassifier(20, target_fpr=0.1)
    model.fit(features, positive, np.where(is_hard | positive, 1, 1e-3))
    hard_negatives = np.random.default_rng(1).normal(1, size=(4000, 4))
    assert model.predict(hard_negatives).mean() == pytest.approx(0.1, abs=0.04)


def test_fit_warns_when_target_needs_constant_prediction():
    with pytest.warns(UserWarning, match="target_fpr=0.001 is met only by predicting one class"):
        FFSClassifier(1, target_fpr=0.001).fit(*make_samples(0, 500, 0.5))


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_per_class_weights_move_threshold(classifier_type):
    features, positive = make_samples(0, 1000, 0.7)
    options = {
        PAUCEnsClassifier: {"fpr_range": (0, 1)},
        cascado.SAFSClassifier: {"miss_rate": 0.95},
    }.get(classifier_type, {})
    model = classifier_type(20, **options)
    low, default, high = (
        model.fit(features, positive, np.where(positive, cost, 1)).predict(features).mean()
        for cost in (0.1, 1, 10)
    )
    assert low < default < high


@pytest.mark.parametrize(
    "model", [AdaBoostClassifier(5, target_fpr=0.1), cascado.SAFSClassifier(5)]
)
def test_fit_warns_when_per_class_weights_cannot_move_threshold(model):
    features, positive = make_samples(0, 500, 1)
    with pytest.warns(UserWarning, match="weights are constant within each class"):
        model.fit(features, positive, np.where(positive, 0.5, 1))


def test_class_independent_weights_keep_threshold():
    weights = np.random.default_rng(0).integers(1, 5, 500)
    assert AdaBoostClassifier(5).fit(*make_samples(0, 500, 1), weights).threshold_ == 0


def test_default_trees_warn_when_requested_range_is_widened():
    with pytest.warns(UserWarning, match="fpr_range=.* was widened"):
        PAUCEnsClassifier(fpr_range=(0, 0.01)).fit(*make_samples(0, 1000, 0.4))


@pytest.mark.parametrize("option", [{"fpr_range": (0, 0.01)}, {"min_tpr": 0.99}])
def test_fit_warns_only_when_requested_range_is_widened(option):
    with pytest.warns(UserWarning, match=f"{next(iter(option))}=.* was widened"):
        PAUCEnsClassifier(10, max_depth=1, **option).fit(*make_samples(0, 500, 0.4))
    model = PAUCEnsClassifier(10, max_depth=1, **option).fit(*make_samples(0, 500, 5))
    assert model.details_["band_end"] == pytest.approx(0.01)
