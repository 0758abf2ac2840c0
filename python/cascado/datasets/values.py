"""Parses the numbers and booleans in label files."""

import math
import re

from cascado.datasets.limits import MAX_COORDINATE

AMBIGUOUS_NUMBER = re.compile(r"\s*[-+]?[1-9],\d{3}\s*")
"""A number such as `1,234`, whose comma may be a decimal or a thousands separator."""


def parse_bool(value: object) -> bool:
    """Return whether `value` is `true`, `yes` or a positive number; None and "" are false."""
    token = str(value).strip().lower()
    if token in ("true", "yes", "false", "no", "none", "unspecified", ""):
        return token in ("true", "yes")
    # Open Images writes -1 for an attribute that was not annotated.
    return parse_finite_float(token) > 0


def parse_finite_float(value: object) -> float:
    """Return `value` as a float within ±`MAX_COORDINATE`; accept an unambiguous decimal comma."""
    if AMBIGUOUS_NUMBER.fullmatch(token := str(value)):
        raise ValueError(
            f"the comma in {token!r} may mark decimals or thousands; use a point or none"
        )
    try:
        number = float(token.replace(",", ".").replace("−", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{token!r} is not a number")
    if abs(number) > MAX_COORDINATE:
        raise ValueError(f"{token!r} exceeds the limit of {MAX_COORDINATE:,.0f}")
    return number
