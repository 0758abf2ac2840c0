"""The incremental solver of FisherBoost's program, against the optimality conditions."""

import numpy as np
import pytest

from cascado.learners.simplex_qp import SimplexQp


@pytest.mark.parametrize("sample_count", [3, 20, 300])
@pytest.mark.parametrize("seed", range(3))
def test_solve_is_optimal_after_each_variable(sample_count, seed):
    rng = np.random.default_rng(seed)
    # Few samples give duplicate and constant votes, and so a singular matrix.
    votes = rng.choice([-1.0, 1.0], (60, sample_count))
    matrix, gains = (
        np.cov(votes, bias=True),
        votes @ rng.normal(0.1, 0.3, sample_count) / sample_count,
    )
    problem = SimplexQp()
    for count in range(1, len(votes) + 1):
        problem.add_variable(matrix[count - 1, :count], gains[count - 1])
        weights = problem.solve()
        gradient = matrix[:count, :count] @ weights - gains[:count]
        assert weights.min() >= 0
        assert weights.sum() == pytest.approx(1)
        # This is the duality gap.
        assert gradient @ weights - gradient.min() < 1e-6
