"""The tree grower on a source of stumps, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from cascado.learners import TableSource
from cascado.learners.trees import compute_leaf_indices, grow_tree


def make_source(seed, row_count=250):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 5)).astype(np.float32)
    positive = values[:, 0] * values[:, 1] + rng.normal(size=row_count) > 0
    weights = np.where(positive, 1, -1) * rng.uniform(0.5, 2, row_count)
    return TableSource(values, positive), values, weights


@pytest.mark.parametrize("depth", [1, 2, 3, 5])
def test_grow_tree_has_leaf_means_of_scikit_learn(depth):
    source, values, weights = make_source(depth)
    tree, leaf_indices = grow_tree(source, weights, depth, "squares")
    assert len(tree) == 2**depth - 1
    assert np.array_equal(leaf_indices, next(compute_leaf_indices(source, [tree])))
    sums, totals = (np.bincount(leaf_indices, it)[leaf_indices] for it in (weights, abs(weights)))
    expected = DecisionTreeRegressor(max_depth=depth).fit(values, np.sign(weights), abs(weights))
    assert sums / totals == pytest.approx(expected.predict(values))


def test_grow_tree_repeats_parent_split_in_node_without_stump():
    source, _, weights = make_source(0)
    stumps = iter([root := source.best_stump(weights), None, None])
    source.best_stump = lambda *_: next(stumps)
    tree, leaf_indices = grow_tree(source, weights, 2)
    assert tree == (root,) * 3
    assert set(leaf_indices) == {0, 3}


def test_grow_tree_returns_none_for_constant_table():
    source = TableSource(np.ones((4, 2)), np.arange(4) < 2)
    assert grow_tree(source, np.array([1.0, 1, -1, -1]), 3) is None


def test_grow_tree_raises_error_of_source():
    source, _, weights = make_source(0)
    stumps = [source.best_stump(weights)]
    source.best_stump = lambda *_: stumps.pop()
    with pytest.raises(IndexError, match="pop from empty list"):
        grow_tree(source, weights, 3)
