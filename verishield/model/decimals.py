"""Many numbers from text and back, exactly, without a `Fraction` for each."""

from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np

from verishield.io.numerals import MAX_DIGITS, fraction_text
from verishield.io.tables import Table
from verishield.model.arrays import Floats, Ints
from verishield.model.rationals import NARROW, Rationals
from verishield.native.kernel import Buffer, Kernel

_OTHER, _LONG = -1, -2
"""In place of the digits: the text is no plain decimal, or has more digits than 63 bits hold."""
_MOST = 18
_ZERO, _NINE, _POINT, _MINUS, _PLUS, _E, _END = b"09.-+e\n"


def read_decimals(texts: Sequence[str], otherwise: Callable[[int], Fraction]) -> Rationals:
    """The table of these numbers. `otherwise` reads, by index, a text that is no decimal of moderate size."""
    joined = "\n".join(texts).encode(errors="replace") + b"\n"
    digits, places = np.full(len(texts), _OTHER, np.int64), np.zeros(len(texts), np.int64)
    if joined.count(b"\n") == len(texts):
        _split.sized(len(joined))(np.frombuffer(joined, np.uint8), len(texts), digits, places)
    plain = np.flatnonzero(digits != _OTHER)
    numerator, denominator = np.zeros(len(texts)), np.ones(len(texts))
    numerator[plain] = [float(texts[index]) for index in plain.tolist()]
    digits[~np.isfinite(numerator) | (np.abs(numerator) >= NARROW) | ((numerator == 0) & (digits != 0))] = _OTHER
    whole = (digits == 0) | ((digits > 0) & (places <= 0))
    short = np.flatnonzero((digits > 0) & (places > 0) & (places <= _MOST))
    common = np.gcd(digits[short], 10 ** places[short])
    top, bottom = digits[short] // common, 10 ** places[short] // common
    fits = (top < NARROW) & (bottom < NARROW)
    narrow = short[fits]
    numerator[narrow], denominator[narrow] = np.copysign(top[fits], numerator[narrow]), bottom[fits]
    is_wide = ~whole & (digits != _OTHER)
    is_wide[narrow] = False
    wide: dict[int, Fraction | str] = {index: texts[index] for index in np.flatnonzero(is_wide).tolist()}
    others = np.flatnonzero(digits == _OTHER).tolist()
    rest = Rationals.of([otherwise(index) for index in others])
    numerator[others], denominator[others] = rest.numerator, rest.denominator
    return Rationals(numerator + 0.0, denominator, wide | {others[index]: v for index, v in rest.wide.items()})


@Kernel
def _split(text: Buffer, count: int, digits: Buffer, places: Buffer) -> int:
    """Each text, which ends its line, as ±digits / 10^places, with no zero at the end of the digits."""
    at = 0
    for index in range(count):
        first = at
        if text[at] == _MINUS:
            at += 1
        value, length, zeros, shift, points, seen = 0, 0, 0, 0, 0, 0
        while _ZERO <= text[at] <= _NINE or text[at] == _POINT:
            if text[at] == _POINT:
                points += 1
            else:
                seen, shift, zeros = 1, shift + points, zeros + 1
                if text[at] != _ZERO:
                    length += zeros if length else 1
                    while zeros and length <= _MOST:
                        value, zeros = value * 10, zeros - 1
                    value, zeros = value + text[at] - _ZERO if length <= _MOST else 0, 0
            at += 1
        if text[at] | 32 == _E:
            sign, power = -1 if text[at + 1] == _MINUS else 1, 0
            at += 2 if text[at + 1] == _MINUS or text[at + 1] == _PLUS else 1
            if not _ZERO <= text[at] <= _NINE:
                seen = 0
            while _ZERO <= text[at] <= _NINE and power < 100:
                power, at = 10 * power + text[at] - _ZERO, at + 1
            shift -= sign * power
        if seen and points <= 1 and text[at] == _END and at - first <= MAX_DIGITS:
            digits[index], places[index] = value if length <= _MOST else _LONG, shift - zeros
        while text[at] != _END:
            at += 1
        at += 1
    return 0


def column_numbers(table: Table, name: str, empty: Fraction | None = None) -> Rationals:
    """`table.number` for each distinct value. A Parquet file's floats are read as any other floats are."""
    column = table.columns[name]
    if column.floats is not None and np.isfinite(column.floats).all():
        return Rationals.of_floats(column.floats)
    texts = ["0." + text[2:] if text[:2] == "0," else text for text in column.values]
    return read_decimals(texts, lambda code: table.number(name, code, empty))


def exact_text(value: Fraction) -> str:
    """A decimal if there is one, and otherwise a fraction."""
    top, bottom = value.as_integer_ratio()
    if pow(10, bottom.bit_length(), bottom):
        return fraction_text(value)
    return rounded_text(value, top.bit_length() + bottom.bit_length() + 1)


def rounded_text(value: Fraction, digits: int) -> str:
    """The nearest decimal with this many significant digits. It is 0 only if the value is."""
    context = Context(prec=digits)
    decimal = context.divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(context)
    return format(decimal, "f" if -7 < decimal.adjusted() < 20 else "e")


def exact_texts(values: Rationals) -> list[str]:
    """`exact_text` for each entry."""
    return [v if isinstance(v := values.wide.get(i), str) else exact_text(values[i]) for i in range(len(values))]


def as_doubles(values: Rationals) -> Ints:
    """The indices of the entries that are read back exactly from their nearest doubles."""
    again = Rationals.of_floats(values.nearest)
    same = (again.numerator == values.numerator) & (again.denominator == values.denominator)
    for index in values.wide:
        same[index] = values.ratio(index) == float(again.numerator[index]).as_integer_ratio()
        same[index] &= again.denominator[index] == 1
    return np.flatnonzero(same)


def float_texts(values: Floats) -> list[str]:
    """Floats, such as rewards, in the fewest digits that give them back."""
    distinct, codes = np.unique(values + 0.0, return_inverse=True)
    texts: list[str] = np.array([repr(v).removesuffix(".0") for v in distinct.tolist()], object)[codes].tolist()
    return texts
