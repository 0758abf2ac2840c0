"""FisherBoost's quadratic program: minimize ½wᵀSw − gᵀw over w ≥ 0, Σw = 1.

Boosting adds one variable per round, and few others then leave or enter the support. So this
active-set method keeps its solution and its Cholesky factor from round to round.
"""

import numpy as np

from cascado._types import Floats

_RIDGE = 1e-8
_MIN_DESCENT = 1e-12


class SimplexQp:
    """The program on the variables added so far."""

    def __init__(self) -> None:
        self._matrix, self._gains, self._weights = np.zeros((0, 0)), np.zeros(0), np.zeros(0)
        self._support: list[int] = []
        # Upper triangular, of the matrix's rows and columns in `_support`.
        self._factor = np.zeros((0, 0))

    def add_variable(self, column: Floats, gain: float) -> None:
        """Add a variable with the last `column` of S, and the entry `gain` of g."""
        if (count := len(column)) > len(self._matrix):
            self._matrix = np.pad(self._matrix, (0, count))
        # A constant in S changes nothing on the simplex, and makes S regular if a vote is constant.
        self._matrix[count - 1, :count] = self._matrix[:count, count - 1] = column + 1
        self._matrix[count - 1, count - 1] += _RIDGE
        self._gains, self._weights = np.append(self._gains, gain), np.append(self._weights, 0)

    def solve(self) -> Floats:
        """Return the optimal weights."""
        count, weights = len(self._weights), self._weights
        # The bound only stops cycles that rounding may cause.
        for _ in range(10 * count):
            gradient = self._matrix[:count, :count] @ weights - self._gains
            support_gradient = gradient[self._support].min(initial=np.inf)
            if gradient[index := int(gradient.argmin())] > support_gradient - _MIN_DESCENT:
                break
            self._extend_support(index)
            self._minimize_on_support()
            if weights[index] == 0:
                break
        return weights.copy()

    def _extend_support(self, index: int) -> None:
        from scipy.linalg import solve_triangular

        entries = self._matrix[index, self._support]
        column = solve_triangular(self._factor, entries, trans="T", check_finite=False)
        pivot = np.sqrt(max(self._matrix[index, index] - column @ column, _RIDGE))
        self._factor = np.pad(self._factor, (0, 1))
        self._factor[:, -1] = np.append(column, pivot)
        self._support.append(index)

    def _minimize_on_support(self) -> None:
        """Move the weights to the optimum on the support, and drop each that reaches zero."""
        from scipy.linalg import cho_solve, qr_delete

        while True:
            support, factor = self._support, self._factor
            right_sides = np.c_[self._gains[support], np.ones(len(support))]
            free, correction = cho_solve((factor.T, True), right_sides, check_finite=False).T
            target = free + correction * (1 - free.sum()) / correction.sum()
            if not len(negative := np.flatnonzero(target < 0)):
                self._weights[support] = target
                return
            weights = self._weights[support]
            steps = weights[negative] / (weights - target)[negative]
            position = int(negative[steps.argmin()])
            self._weights[support] = np.maximum(weights + steps.min() * (target - weights), 0)
            self._weights[support.pop(position)] = 0
            self._factor = qr_delete(np.eye(len(factor)), factor, position, which="col")[1][:-1]
