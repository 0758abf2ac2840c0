"""Validates arguments. Each check raises an error that names the parameter and its value."""

import math
from collections.abc import Sized
from numbers import Integral, Real

INPUT_ERRORS = (OSError, ValueError)
"""The exceptions that concern a single input, after which a batch continues."""


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Check that `value` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} is {value!r}; expected an integer of at least {minimum}")


def check_threads(threads: int | None) -> None:
    """Check that `threads` is `None` or an integer from 1 to 65,536."""
    if threads is not None:
        check_count("threads", threads)
        check_positive("threads", threads, 2**16)


def check_fpr_range(name: str, value: tuple[float, float]) -> None:
    """Check that `value` is a non-empty range (low, high) of false positive rates."""
    is_pair = isinstance(value, Sized) and [isinstance(end, Real) for end in value] == [True, True]
    if not (is_pair and 0 <= value[0] < value[1] <= 1):
        raise ValueError(f"{name} is {value!r}; expected (low, high) with 0 <= low < high <= 1")


def check_roc_range(fpr_range: tuple[float, float] | None, min_tpr: float | None) -> None:
    """Check that at most one of `fpr_range` and `min_tpr` is set, to a non-empty range."""
    if fpr_range is not None and min_tpr is not None:
        raise ValueError("pass fpr_range or min_tpr, not both")
    if fpr_range is not None:
        check_fpr_range("fpr_range", fpr_range)
    check_rate("min_tpr", min_tpr)
    if min_tpr == 1:
        raise ValueError("min_tpr is 1, which selects an empty band of the ROC; expected below 1")


def check_positive(name: str, value: float, maximum: float = math.inf) -> None:
    """Check that `value` is a finite number with 0 < `value` <= `maximum`."""
    if not (isinstance(value, Real) and 0 < value <= maximum and math.isfinite(value)):
        limit = f" up to {maximum:g}" if math.isfinite(maximum) else ""
        raise ValueError(f"{name} is {value!r}; expected a positive number{limit}")


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Check that `minimum` <= `value` <= `maximum`."""
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} is {value}; expected {minimum} to {maximum}")


def check_rate(name: str, value: float | None) -> None:
    """Check that `value` is `None` or a number from 0 to 1."""
    if value is not None and not (isinstance(value, Real) and 0 <= value <= 1):
        raise ValueError(f"{name} is {value!r}; expected a rate from 0 to 1")


def check_type(name: str, value: object, expected_type: type, optional: bool = False) -> None:
    """Check that `value` is an instance of `expected_type`, or `None` if it is `optional`."""
    if not isinstance(value, expected_type) and not (optional and value is None):
        raise TypeError(f"{name} is {value!r}; expected an instance of {expected_type.__name__}")
