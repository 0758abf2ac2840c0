"""The quadratic program of the structural SVM."""

import numpy as np
import pytest
from scipy.optimize import minimize

from cascado.learners import qp

MARGINS, LOSSES = np.array([[1.0, 0], [0, 2], [1, 1]]), np.array([1, 1, 0.5])


@pytest.mark.parametrize(
    ("nu", "multipliers", "slack"), [(0.5, (0.4, 0.1, 0), 0.6), (10, (1, 0.25, 0), 0)]
)
def test_solve_svm_matches_analytic_solution(nu, multipliers, slack):
    solution = qp.solve_svm(MARGINS, LOSSES, nu)
    assert solution.multipliers == pytest.approx(multipliers, abs=1e-6)
    assert solution.slack == pytest.approx(slack, abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_solve_svm_matches_primal_solver_when_degenerate(seed):
    rng = np.random.default_rng(seed)
    tree_count, nu = rng.integers(1, 6), 10 ** rng.uniform(-2, 2)
    margins = rng.integers(-1, 3, (12, tree_count))[rng.integers(12, size=25)] / 2
    losses = rng.integers(5, size=25) / 4
    primal = minimize(
        lambda x: x[1:] @ x[1:] / 2 / nu + x[0],
        np.r_[1.0, np.zeros(tree_count)],
        constraints={"type": "ineq", "fun": lambda x: np.r_[x[0], margins @ x[1:] + x[0] - losses]},
        tol=1e-12,
    )
    assert qp.solve_svm(margins, losses, nu).weights == pytest.approx(primal.x[1:], abs=1e-4)


def return_wrong_solution(matrix, target):
    """Mock a least-squares solver that fails without an error."""
    return np.full(matrix.shape[1], 1e-3)


def test_solve_svm_uses_bvls_when_nnls_is_wrong(monkeypatch):
    monkeypatch.setattr(qp, "_solve_nnls", return_wrong_solution)
    actual = qp.solve_svm(MARGINS, LOSSES, 0.5).multipliers
    assert actual == pytest.approx((0.4, 0.1, 0), abs=1e-6)


def test_solve_svm_raises_when_both_solvers_are_wrong(monkeypatch):
    monkeypatch.setattr(qp, "_solve_nnls", return_wrong_solution)
    monkeypatch.setattr(qp, "_solve_bvls", return_wrong_solution)
    with pytest.raises(ArithmeticError, match="did not converge"):
        qp.solve_svm(MARGINS, LOSSES, 0.5)
