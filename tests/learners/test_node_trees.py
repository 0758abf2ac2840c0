"""pAUCEns's default trees for a cascade's nodes, on synthetic tables."""

from dataclasses import replace

import numpy as np
import pytest

from cascado.learners import AdaBoost, PAUCEns, TableSource
from cascado.learners.node_trees import NodeTrees
from tabular_data import compute_pauc, compute_scores, make_gaussians

BOOSTER = AdaBoost("real", learning_rate=0.3, max_depth=2)
LEARNER = NodeTrees(PAUCEns((0, 0.25)), BOOSTER)


def make_samples(seed, count):
    return make_gaussians(np.random.default_rng(seed), count, 2.5)


def test_extend_keeps_earlier_trees_and_raises_partial_auc():
    source, rounds = TableSource(*make_samples(0, 1000)), []
    earlier = LEARNER.extend(source, 4)
    extended = LEARNER.extend(source, 20, earlier, on_round=lambda: rounds.append(1))
    assert (len(extended), len(rounds)) == (24, 20)
    assert extended.starts_with(earlier)
    values, positive = make_samples(1, 2000)
    before, after = (
        compute_pauc(positive, compute_scores(it, values), 0, 0.25) for it in (earlier, extended)
    )
    assert after > before + 0.05


def test_svm_raises_training_partial_auc_over_unit_coefficients():
    values, positive = make_samples(0, 1000)
    source, booster = TableSource(values, positive), replace(BOOSTER, learning_rate=0.1)
    earlier = AdaBoost().extend(source, 2)
    weighted, unweighted = (
        NodeTrees(PAUCEns((0, 0.25), nu), booster).extend(source, 16, earlier) for nu in (10, 1e-6)
    )
    assert weighted.trees == unweighted.trees
    after, before = (
        compute_pauc(positive, it.scores(source), 0, 0.25) for it in (weighted, unweighted)
    )
    assert after > before


def test_negatives_outside_range_get_tenth_of_weight():
    source, searches = TableSource(*make_samples(0, 500)), []
    earlier = BOOSTER.extend(source, 30)
    search = source.best_stump
    source.best_stump = lambda weights, *rest: searches.append(weights) or search(weights, *rest)
    NodeTrees(PAUCEns((0.05, 0.25)), BOOSTER).extend(source, 1, earlier)
    scores = earlier.scores(source)[~source.positive]
    factors = searches[0][~source.positive] / np.exp(scores)
    is_outside = (scores < np.median(scores)) | (scores > np.quantile(scores, 0.95))
    assert factors / factors.min() == pytest.approx(np.where(is_outside, 0.1, 1))


def test_min_tpr_equals_fpr_range_with_swapped_classes():
    values, positive = make_samples(0, 300)
    actual = NodeTrees(PAUCEns(min_tpr=0.75), BOOSTER).extend(TableSource(values, positive), 16)
    swapped = LEARNER.extend(TableSource(values, ~positive), 16)
    assert actual.trees == swapped.trees
    assert actual.leaves == pytest.approx(-swapped.leaves, abs=1e-3)
