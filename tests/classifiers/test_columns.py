"""Text and categorical columns, from pandas, polars and NumPy."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from cascado import AdaBoostClassifier, PAUCEnsClassifier, tune


def make_columns(seed, row_count=600, category_count=12):
    """Return a text and a numeric column, and labels that depend on every third category."""
    rng = np.random.default_rng(seed)
    codes, amounts = rng.integers(category_count, size=row_count), rng.normal(size=row_count)
    shops = [None if code == 0 else f"shop {code}" for code in codes]
    return {"shop": shops, "amount": amounts}, 3 * (codes % 3 == 0) + amounts > 2


@pytest.mark.parametrize("classifier", [PAUCEnsClassifier(10), AdaBoostClassifier(10)])
@pytest.mark.parametrize(
    "create_table",
    [
        lambda columns: pd.DataFrame(columns).astype({"shop": object}),
        lambda columns: pd.DataFrame(columns).astype({"shop": "string"}),
        lambda columns: pd.DataFrame(columns).astype({"shop": "category"}),
        lambda columns: pd.DataFrame(columns).to_numpy(),
        lambda columns: list(zip(*columns.values(), strict=True)),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns, schema_overrides={"shop": pl.Categorical}),
    ],
)
def test_column_types_give_equal_scores(classifier, create_table):
    (training, positive), (test, test_positive) = make_columns(0), make_columns(1)
    actual, expected = (
        classifier.fit(create(training), positive).decision_function(create(test))
        for create in (create_table, pd.DataFrame)
    )
    assert np.array_equal(actual, expected)
    assert roc_auc_score(test_positive, actual) > 0.97


def test_categories_match_by_value_across_libraries():
    columns, positive = make_columns(0)
    frame = pd.DataFrame(columns).astype({"shop": "category"})
    model = pickle.loads(pickle.dumps(PAUCEnsClassifier(10).fit(frame, positive)))
    expected = model.decision_function(frame)
    for index in range(12):
        row = {name: values[index : index + 1] for name, values in columns.items()}
        for create_table in (pl.DataFrame, pd.DataFrame):
            assert model.decision_function(create_table(row)) == expected[index]


def test_integer_categories_are_unordered():
    codes = np.arange(1000) % 50
    frame = pd.DataFrame({"code": pd.Categorical(codes)})
    model = PAUCEnsClassifier(1, max_leaf_nodes=2).fit(frame, codes % 2 == 0)
    assert model.score(frame.astype(int), codes % 2 == 0) == 1


def test_trees_learn_categories_without_marginal_effect():
    rng = np.random.default_rng(0)
    codes, amounts = rng.integers(20, size=3000), rng.normal(size=3000)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "amount": amounts})
    positive = (codes % 2 == 0) ^ (amounts > 0)
    model = PAUCEnsClassifier(20).fit(frame[:2000], positive[:2000])
    assert model.score(frame[2000:], positive[2000:]) > 0.95


@pytest.mark.parametrize("classifier", [PAUCEnsClassifier(20), AdaBoostClassifier(20)])
def test_fit_uses_many_categories_but_not_identifiers(classifier):
    (training, positive), (test, test_positive) = (make_columns(seed, 4000, 400) for seed in (0, 1))
    training["id"], test["id"] = ([f"{prefix}{i}" for i in range(4000)] for prefix in "ab")
    classifier.fit(pd.DataFrame(training), positive)
    assert roc_auc_score(test_positive, classifier.decision_function(pd.DataFrame(test))) > 0.95
    assert classifier.feature_importances_[2] < 0.05
    assert classifier.feature_importances_.shape == (3,)


def test_unknown_category_scores_as_missing():
    columns, positive = make_columns(0)
    model = PAUCEnsClassifier(10).fit(pd.DataFrame(columns), positive)
    unknown, missing = model.decision_function(pd.DataFrame({"shop": ["new", None], "amount": 0}))
    assert unknown == missing


def test_markers_among_numbers_are_missing_values():
    columns, positive = make_columns(0)
    columns["amount"][::9] = np.nan
    frame = pd.DataFrame(columns)
    marked = frame.assign(amount=frame.amount.astype(str).fillna("?"))
    with pytest.warns(UserWarning, match=r"column 'amount' of X is read as numbers, and \['\?'\]"):
        model = PAUCEnsClassifier(10).fit(marked, positive)
    expected = PAUCEnsClassifier(10).fit(frame, positive).decision_function(frame)
    assert np.array_equal(model.decision_function(marked), expected)


def test_tune_accepts_text_columns():
    columns, positive = make_columns(0)
    table = pl.DataFrame(columns)
    model = tune(PAUCEnsClassifier(10), table, positive, grid={"max_leaf_nodes": [4]})
    assert model.search_results_["mean_test_score"][0] > 0.8


@pytest.mark.parametrize("max_depth", [None, 1])
def test_category_matches_as_number_and_as_text(max_depth):
    categories = np.random.default_rng(0).choice(["02", "1", "2", "other"], 400)
    model = PAUCEnsClassifier(10, max_depth=max_depth)
    model.fit(pd.DataFrame({"grade": categories}), categories == "2")
    assert model.predict(pd.DataFrame({"grade": [1, 2, 3]})).tolist() == [False, True, False]

    for numbers in (np.arange(400) % 3, np.arange(400.0) % 3):
        model.fit(pd.DataFrame({"grade": pd.Categorical(numbers)}), numbers == 1)
        actual = model.predict(pd.DataFrame({"grade": ["0", "1", "2"]}))
        assert actual.tolist() == [False, True, False]


def test_fit_rejects_lazy_frame():
    columns, labels = make_columns(0)
    with pytest.raises(TypeError, match=r"LazyFrame; pass X\.collect"):
        PAUCEnsClassifier().fit(pl.LazyFrame(columns), labels)


class RecordingClassifier(PAUCEnsClassifier):
    def _complete_fit(self, fit, samples):
        self.unseen_scores_ = fit.unseen_scores


@pytest.mark.parametrize(("category_count", "copy_count"), [(200, 1), (1000, 1), (300, 8)])
def test_out_of_fold_scores_are_at_chance_on_noise(category_count, copy_count):
    rng, row_count = np.random.default_rng(0), 5000 if copy_count == 1 else 2000
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    frame["shop"] = pd.Categorical(rng.integers(category_count, size=row_count))
    positive = rng.random(row_count) < 0.1
    rows = np.repeat(range(row_count), np.where(positive, copy_count, 1))
    model = RecordingClassifier(30).fit(frame.iloc[rows], positive[rows])
    assert roc_auc_score(positive[rows], model.unseen_scores_) == pytest.approx(0.5, abs=0.06)


def test_rare_texts_among_numbers_are_missing_values():
    amounts = np.random.default_rng(0).normal(size=400)
    texts = ["?", "unknown", "-", "none", "tbd", *map(str, amounts[5:])]
    with pytest.warns(UserWarning, match="column 'amount' of X is read as numbers"):
        model = PAUCEnsClassifier(10).fit(pd.DataFrame({"amount": texts}), amounts > 0)
    assert model.predict(pd.DataFrame({"amount": [-1.0, 1.0]})).tolist() == [False, True]
    unseen, missing = model.decision_function(pd.DataFrame({"amount": ["lost", None]}))
    assert unseen == missing
    with pytest.raises(ValueError, match="column 'amount' of X is not numeric"):
        model.predict(pd.DataFrame({"amount": ["1,5"]}))


@pytest.mark.parametrize("template", ["{},5", "{},000.25", "1.{:03},5"])
def test_fit_rejects_numbers_with_commas(template):
    frame = pd.DataFrame({"amount": [template.format(index) for index in range(40)]})
    with pytest.raises(ValueError, match="column 'amount' of X has numbers with commas"):
        PAUCEnsClassifier().fit(frame, np.arange(40) % 2)


def test_boolean_matches_its_text():
    answers = np.random.default_rng(0).choice(["True", "False", "unknown"], 300)
    model = PAUCEnsClassifier(10).fit(pd.DataFrame({"answer": answers}), answers == "True")
    assert model.predict(pd.DataFrame({"answer": [True, False]})).tolist() == [True, False]


def test_fit_rejects_array_of_dates():
    with pytest.raises(TypeError, match="encode dates and durations as numbers"):
        PAUCEnsClassifier().fit(np.arange(40).reshape(-1, 1).astype("M8[s]"), np.arange(40) % 2)


def test_splits_on_missing_values_have_rows_in_both_branches():
    rng = np.random.default_rng(0)
    values, is_missing = rng.normal(size=(2000, 5)), rng.random(2000) < 0.4
    values[:, 0] = np.where(is_missing, np.nan, 1)
    model = PAUCEnsClassifier(20).fit(values, is_missing + values[:, 1] > 1)
    _, _, columns, thresholds, missing_high, *_ = model.model_.arrays
    assert (columns == 0).sum() > 10
    assert not ((columns == 0) & (thresholds <= 1) & missing_high).any()
