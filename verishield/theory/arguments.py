"""Range checks for the parameters of the paper's models and bounds."""

from fractions import Fraction
from numbers import Integral, Real
from typing import Literal

from verishield.errors import InputError, UndecidedError
from verishield.io.numerals import parse_number


def whole(name: str, value: object, least: int, limit: int | None = None) -> int:
    """An integer that is at least `least`. One past `limit` is valid, but too large to work with."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if limit is not None and int(value) > limit:
        raise UndecidedError(f"{name} is {int(value):,}, past the limit of {limit:,}")
    return int(value)


def between(name: str, value: object, high: float, ends: Literal["[]", "[)", "()"] = "[]") -> Fraction:
    """The exact value of a number from 0 to `high`. A float counts as the decimal that it prints as."""
    try:
        exact = value if isinstance(value, Fraction) else parse_number(str(value))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if not 0 <= exact <= high or (exact == 0 and ends[0] == "(") or (exact == high and ends[1] == ")"):
        shown = value if isinstance(value, Real) else repr(value)
        raise InputError(f"{name} must lie in {ends[0]}0, {high:g}{ends[1]}, not {shown}")
    return exact
