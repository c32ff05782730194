"""Numbers as text: reading them exactly, and printing bounds without overstating them."""

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

MAX_EXPONENT = 5000
MAX_DIGITS = 4000

_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


def ungrouped(text: str, marks: str = ".,") -> str:
    """The text, unless one of `marks` in it could either separate thousands or begin the decimals."""
    if (match := _GROUPED.fullmatch(text.strip())) and match[1] in marks:
        decimal = match[0].replace(",", ".").rstrip("0").rstrip(".")
        raise ValueError(f"{match[0]!r} could be {match[0].replace(match[1], '')} or {decimal}; write one of those")
    return text


def parse_count(text: str, most: int) -> int:
    """A whole number from 0 to `most`. Raises ValueError with the cause."""
    value = parse_number(ungrouped(text).replace(",", "."))
    if value.denominator != 1 or not 0 <= value <= most:
        raise ValueError(f"{text!r:.60} is not a whole number from 0 to {most:,}")
    return int(value)


def parse_number(text: str) -> Fraction:
    """The exact value of a decimal, a fraction such as `1/3`, or a percentage. Raises ValueError with the cause."""
    text = text.strip()
    if text.endswith("%"):
        return _parse_decimal(text[:-1], text) / 100
    top, slash, bottom = text.partition("/")
    if not slash:
        return _parse_decimal(top, text)
    if not (divisor := _parse_decimal(bottom, text)):
        raise ValueError(f"{text!r} divides by zero")
    return _parse_decimal(top, text) / divisor


def _parse_decimal(part: str, whole: str) -> Fraction:
    match = _DECIMAL.fullmatch(part.strip().replace("−", "-"))
    if not match:
        raise ValueError(f"{whole[:60]!r} is not a number")
    if len(part) > MAX_DIGITS or abs(int(match[1] or 0)) > MAX_EXPONENT:
        raise ValueError(f"{whole[:60]!r} is past the limit of {MAX_DIGITS} digits or an exponent of {MAX_EXPONENT}")
    return Fraction(*Decimal(match[0]).as_integer_ratio())


def text_below(value: float | Fraction, digits: int = 6) -> str:
    """A short decimal that is at most `value`: how a lower bound is printed."""
    return _rounded(value, digits, ROUND_FLOOR)


def text_above(value: float | Fraction, digits: int = 6) -> str:
    """A short decimal that is at least `value`: how an upper bound is printed."""
    return _rounded(value, digits, ROUND_CEILING)


def _rounded(value: float | Fraction, digits: int, rounding: str) -> str:
    context = Context(prec=digits, rounding=rounding)
    top, bottom = value.as_integer_ratio()
    rounded = context.divide(Decimal(top), Decimal(bottom)).normalize(context)
    return format(rounded, "f" if -5 <= rounded.adjusted() < 16 else "e")


def float_below(value: Fraction) -> float:
    """The greatest double that is at most `value`."""
    nearest = float(value)
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


def float_above(value: Fraction) -> float:
    """The least double that is at least `value`."""
    return 0.0 - float_below(-value)


def fraction_text(value: Fraction) -> str:
    """`3/17`, however long. `str` refuses an int of more than some thousand digits."""
    return "/".join(format(Decimal(part), "f") for part in value.as_integer_ratio()[: 1 + (value.denominator > 1)])
