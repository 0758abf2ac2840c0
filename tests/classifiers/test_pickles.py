"""Classifiers pickled by release 0.2.0; make_pickle_fixture.py wrote the file."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from cascado.metrics import partial_auc, partial_auc_scorer

FEATURES, LABELS, RECORDS = pickle.loads(
    Path(__file__).with_name("classifiers-0.2.0.pickle").read_bytes()
)
pytestmark = pytest.mark.parametrize(
    ("model", "expected_repr", "expected_scores"), RECORDS, ids=lambda value: type(value).__name__
)


def test_unpickled_classifier_predicts_as_before(model, expected_repr, expected_scores):
    assert model.decision_function(FEATURES) == pytest.approx(expected_scores, abs=1e-12)
    expected_labels = np.where(np.array(expected_scores) > 0, "good", "defect")
    assert np.array_equal(model.predict(FEATURES), expected_labels)
    assert partial_auc_scorer()(model, FEATURES, LABELS) == pytest.approx(
        partial_auc(LABELS == "good", expected_scores)
    )


def test_unpickled_classifier_has_all_parameters(model, expected_repr, expected_scores):
    assert repr(model) == repr(clone(model))
    # Stumps are no longer pAUCEns's default, so its repr names them.
    assert repr(model).replace("max_depth=1, ", "") == expected_repr
    assert not hasattr(model, "predict_proba")
    assert model.get_params()["pos_label"] is None
    assert model.pos_label_ == "good"
