"""The selection learners, and counterexamples to the SAFS paper's guarantee."""

from itertools import combinations

import numpy as np

from cascado import _core
from cascado.learners import FFS, SAFS, RandomSelection, TableSource
from tabular_data import compute_scores, make_disk_and_ring, make_gaussians


def compute_fpr(positive, scores, miss_rate):
    """Return the FPR at the highest threshold that misses at most `miss_rate` of the positives."""
    threshold = np.sort(scores[positive])[int(miss_rate * positive.sum())]
    return (scores[~positive] >= threshold).mean()


def test_safs_paper_mode_matches_reference_greedy_search():
    values, positive = make_gaussians(np.random.default_rng(0), 100, 4, columns=30)
    values[:, ::2] *= -1
    source = TableSource(values, positive)
    ensemble = SAFS(0.05, paper_mode=True).extend(source, 12)

    pool = source.pool(np.where(positive, 1.0, -1.0))
    votes = source.sides(pool.stumps) == np.array(pool.votes_high)[:, None]
    assert ((votes == positive).mean(axis=1) > 0.5).all()
    counts, selected = np.zeros(200), []
    for _ in range(12):
        best = min(
            set(range(30)) - set(selected),
            key=lambda i: (
                compute_fpr(positive, counts + votes[i], 0.05),
                (votes[i] != positive).sum(),
                i,
            ),
        )
        selected.append(best)
        counts += votes[best]
    assert [stump.feature for (stump,) in ensemble.trees] == selected
    assert np.array_equal(compute_scores(ensemble, values), counts)


def test_safs_default_has_lower_test_fpr_than_paper_mode():
    rates = {True: [], False: []}
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shifts = rng.uniform(0, 1, 300)
        positive = np.arange(4000) % 2 == 0
        values = rng.normal(size=(4000, 300)) + positive[:, None] * shifts
        for paper_mode, seed_rates in rates.items():
            ensemble = SAFS(paper_mode=paper_mode).extend(
                TableSource(values[:600], positive[:600]), 25
            )
            seed_rates.append(
                compute_fpr(positive[600:], compute_scores(ensemble, values[600:]), 0.01)
            )
    assert np.mean(rates[False]) < 0.75 * np.mean(rates[True])


def test_selection_from_single_pool_stops_at_one_stump_per_column():
    source = TableSource(*make_disk_and_ring(np.random.default_rng(0), 50))
    learners = SAFS(paper_mode=True), RandomSelection(), SAFS()
    assert [len(learner.extend(source, 10)) for learner in learners] == [2, 2, 10]


def test_ffs_matches_reference_greedy_search():
    values, positive = make_gaussians(np.random.default_rng(1), 80, 2.5, columns=40)
    source = TableSource(values, positive)
    pool = source.pool(np.where(positive, 1.0, -1.0))
    votes = source.sides(pool.stumps) == np.array(pool.votes_high)[:, None]
    counts, selected = np.zeros(160), []

    def count_errors(index):
        """Return the error counts of the ensemble and of the stump at `index`, then `index`."""
        ensemble_errors = min(
            ((counts + votes[index] >= threshold) != positive).sum() for threshold in range(27)
        )
        return ensemble_errors, (votes[index] != positive).sum(), index

    for _ in range(25):
        selected.append(min(set(range(40)) - set(selected), key=count_errors))
        counts += votes[selected[-1]]
    assert [stump.feature for (stump,) in FFS().extend(source, 25).trees] == selected


def count_rejected(votes, positive):
    """Return the paper's objective: the negatives rejected when no positive may be missed."""
    counts = votes.sum(axis=0)
    return (counts[~positive] < counts[positive].min()).sum()


def test_safs_objective_is_not_submodular():
    votes, positive = np.array([[1, 0, 0], [0, 1, 0]]), np.arange(3) < 2
    assert [count_rejected(votes[selected], positive) for selected in ([], [0], [1], [0, 1])] == [
        0,
        0,
        0,
        1,
    ]


def test_safs_objective_is_not_monotone():
    votes, positive = np.array([[1, 1, 0, 0], [1, 0, 1, 0]]), np.arange(4) < 2
    assert [count_rejected(votes[selected], positive) for selected in ([0], [0, 1])] == [2, 1]


def test_safs_greedy_search_violates_published_bound():
    positive = np.arange(12) < 2
    votes = np.array(
        [np.arange(12) == 0, np.arange(12) == 1, np.arange(12) != 2, np.arange(12) != 3]
    )
    packed_votes = _core.VoteMatrix(12)
    for row in votes:
        packed_votes.push_row(row)
    selection = _core.Safs(packed_votes, positive, None, np.zeros(12, np.int32), 0)
    greedy = count_rejected(
        votes[[selection.select_next_learner(None, 1) for _ in range(2)]], positive
    )
    best = max(count_rejected(votes[list(pair)], positive) for pair in combinations(range(4), 2))
    assert (greedy, best) == (2, 10)
    assert greedy < (1 - 1 / np.e) * best
