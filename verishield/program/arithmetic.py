"""A program's arithmetic: ints have 32 bits, doubles are exact rationals, and an operation may have no value."""

import math
from collections.abc import Callable
from fractions import Fraction

from verishield.model.operators import OPERATIONS

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
MAX_BITS = 1_000_000
"""The most bits in the numerator or denominator of a rational."""

Value = int | Fraction


class UndefinedError(Exception):
    """An operation has no value. The caller knows the place and the state."""


def apply(op: str, *operands: Value) -> Value:
    """The value of one operation. Operands of type double are always `Fraction`."""
    value: Value = _OPERATIONS[op](*operands)
    if isinstance(value, Fraction):
        if _bits(value) > MAX_BITS:
            raise UndefinedError(_TOO_LONG)
    elif not INT_MIN <= value <= INT_MAX:
        raise UndefinedError(_overflow(f" {op} ".join(map(str, operands)) if len(operands) == 2 else "the result"))
    return value


_TOO_LONG = f"the exact value is longer than the limit of {MAX_BITS:,} bits"


def _overflow(what: str) -> str:
    return f"integer overflow: {what} does not fit in 32 bits"


def _bits(value: Fraction) -> int:
    return max(abs(value.numerator), value.denominator).bit_length()


def _divide(top: Fraction, bottom: Fraction) -> Fraction:
    if not bottom:
        raise UndefinedError("division by zero")
    return top / bottom


def _modulo(number: int, modulus: int) -> int:
    if modulus <= 0:
        raise UndefinedError(f"mod({number},{modulus}) needs a positive modulus")
    return number % modulus


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(base, int) and isinstance(exponent, int):
        if exponent < 0:
            raise UndefinedError(f"the integer power {base}^{exponent} has a negative exponent; write {base}.0")
        if abs(base) > 1 and exponent > 31:
            raise UndefinedError(_overflow(f"{base} ^ {exponent}"))
        return int(base**exponent)
    base, exponent = Fraction(base), Fraction(exponent)
    if not base and exponent < 0:
        raise UndefinedError("division by zero")
    if base < 0 and exponent.denominator > 1:
        raise UndefinedError("a negative number has no fractional power")
    root = _root(base, exponent.denominator)
    if root is None:
        return _rounded(lambda: math.pow(base, exponent))
    if (_bits(root) - 1) * abs(exponent.numerator) > MAX_BITS:
        raise UndefinedError(_TOO_LONG)
    return root**exponent.numerator


def _root(value: Fraction, degree: int) -> Fraction | None:
    """The rational root of this degree, if there is one."""
    if degree == 1 or value in (0, 1):
        return value
    if degree > _bits(value):
        return None
    root = Fraction(_integer_root(value.numerator, degree), _integer_root(value.denominator, degree))
    return root if root**degree == value else None


def _integer_root(number: int, degree: int) -> int:
    root = 1 << -(-number.bit_length() // degree)
    while (better := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = better
    return root


def _logarithm(value: Fraction, base: Fraction) -> Fraction:
    if value <= 0 or base <= 0 or base == 1:
        raise UndefinedError("log(x,b) needs x > 0, b > 0 and b != 1")
    if value == 1:
        return Fraction(0)
    rounded = _rounded(lambda: _log(value) / _log(base))
    guess = rounded.limit_denominator(1000)
    root = _root(base, guess.denominator)
    if root is not None and (_bits(root) - 1) * abs(guess.numerator) <= _bits(value) and root**guess.numerator == value:
        return guess
    return rounded


def _log(value: Fraction) -> float:
    return math.log1p(value - 1) if 0.5 < value < 2 else math.log(value.numerator) - math.log(value.denominator)


def _rounded(irrational: Callable[[], float]) -> Fraction:
    """An irrational value is taken as its double. That is never 0, which would drop an edge."""
    try:
        if value := Fraction(irrational()):
            return value
    except ArithmeticError, ValueError:
        pass
    raise UndefinedError("the value is irrational and outside the range of a double")


_OPERATIONS = OPERATIONS.copy()
_OPERATIONS |= {"/": _divide, "mod": _modulo, "^": _power, "log": _logarithm}  # here, dividing by 0 is an error
