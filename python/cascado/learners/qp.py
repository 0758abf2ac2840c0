"""The quadratic program of a one-slack structural SVM, restricted to some cutting planes.

    primal: minimize ½‖w‖² + νξ        subject to  Gw ≥ Δ − ξ,  ξ ≥ 0
    dual:   maximize λ·Δ − ½‖Gᵀλ‖²     subject to  λ ≥ 0,  Σλ ≤ ν

A proximal term ½ρ(ξ − ξ₀)² turns the primal into a least-distance problem, which non-negative least
squares solves exactly. Moving ξ₀ to the solution two or three times removes the term's effect.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cascado._types import Floats

_MAX_DUALITY_GAP = 1e-4
_MAX_PROXIMAL_STEPS = 20


class Solution(NamedTuple):
    """The primal and dual variables at the optimum."""

    multipliers: Floats
    """λ, one per plane."""
    weights: Floats
    """w = Gᵀλ, one per weak learner."""
    slack: float
    """ξ, the largest violation among the planes."""
    duality_gap: float
    """Primal minus dual objective, divided by ν."""


def limit_blas_threads() -> Any:
    """Return a context manager that limits BLAS to one thread.

    The learners' matrices are small. BLAS threads would only compete with the stump search, and
    would make the rounding depend on the thread count.
    """
    return _get_thread_pool_controller().limit(limits=1, user_api="blas")


@cache
def _get_thread_pool_controller() -> Any:
    """Return threadpoolctl's controller of NumPy's and SciPy's BLAS libraries."""
    # SciPy has its own BLAS, which the controller finds only if it is loaded.
    import scipy.optimize  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def solve_svm(margins: Floats, losses: Floats, nu: float, initial_slack: float = 1.0) -> Solution:
    """Return the solution for G = `margins`, as (planes, weak learners), and Δ = `losses`.

    These problems are often degenerate, and `nnls` can then return a wrong result without an error.
    So the duality gap is always checked, and a slower solver is used if it is too large.
    """
    gap = np.inf
    for solver in (_solve_nnls, _solve_bvls):
        with suppress(RuntimeError, np.linalg.LinAlgError):
            solution = _run_proximal_steps(solver, margins, losses, nu, initial_slack)
            if (gap := solution.duality_gap) <= _MAX_DUALITY_GAP:
                return solution
    raise ArithmeticError(f"the quadratic program did not converge (gap {gap:g}, nu {nu:g})")


def _run_proximal_steps(
    solver: Callable[..., Floats], margins: Floats, losses: Floats, nu: float, center: float
) -> Solution:
    """Return the solution by the non-negative least-squares `solver`, from ξ₀ = `center`."""
    rho = 0.01 * nu
    sigma = nu / np.sqrt(rho)
    plane_count, tree_count = margins.shape
    # One column per plane, and a last one for ξ ≥ 0.
    matrix = np.zeros((tree_count + 2, plane_count + 1))
    matrix[:tree_count, :plane_count] = margins.T
    matrix[tree_count] = 1 / np.sqrt(rho)
    target = np.append(np.zeros(tree_count + 1), 1)
    for _ in range(_MAX_PROXIMAL_STEPS):
        matrix[-1] = (np.append(losses, 0) - center + nu / rho) / sigma
        coefficients = solver(matrix, target)
        multipliers = sigma * coefficients / (1 - matrix[-1] @ coefficients)
        excess = multipliers.sum() - nu
        center += excess / rho
        if abs(excess) <= 1e-6 * nu:
            break
    multipliers = multipliers[:plane_count]
    multipliers *= nu / max(nu, multipliers.sum())
    weights = multipliers @ margins
    slack = float((losses - margins @ weights).max(initial=0))
    gap = float(weights @ weights + nu * slack - multipliers @ losses) / nu
    return Solution(multipliers, weights, slack, gap)


def _solve_nnls(matrix: Floats, target: Floats) -> Floats:
    """Return the x ≥ 0 that minimizes ‖`matrix` · x − `target`‖, by SciPy's `nnls`."""
    from scipy.optimize import nnls

    return nnls(matrix, target, maxiter=30 * matrix.shape[1])[0]


def _solve_bvls(matrix: Floats, target: Floats) -> Floats:
    """Return the same x as `_solve_nnls`, by the slower bounded-variable least squares."""
    from scipy.optimize import lsq_linear

    return np.asarray(lsq_linear(matrix, target, (0, np.inf), method="bvls", tol=1e-14).x)
