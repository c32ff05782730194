"""The checker's own enclosure of a tape, which shares nothing with `runtime/enclosure.py`.

A value has ends, and a line `middle + Σ slope·symbol ± error` over symbols from -1 to 1. Both hold whatever a simulator
can compute that is within `SLIP` of each operation, and within `FUNCTION` of each library function. Those margins are
many times what the doubles here can round, so the ends need no directed rounding besides. Lines have `DOUBLES`.
"""

import math
from typing import NamedTuple

from verishield.model import tape as op
from verishield.native.kernel import Buffer

SLIP = 2.0**-21
"""Eight roundings in float32. For a sum it is a share of each term, and so covers eight terms in any order."""
FUNCTION = 2.0**-19
DOUBLES = 2.0**-42
FLUSHED = 1e-31
"""Nearer to 0 than this, float32 is not relied on to keep anything but the sign."""
DEEPEST = 64


class Values(NamedTuple):
    """Operand x of the tape that runs is at `x + zero`, where its constants come before `zero`."""

    low: Buffer
    high: Buffer
    middle: Buffer
    error: Buffer
    slope: Buffer
    symbols: int


class Route(NamedTuple):
    """One way through the forks: how many have been met, how many are set, and then the side of each."""

    taken: Buffer


def turn(route: Route) -> int:
    """0 or 1 at the next fork, or -1 if there are too many."""
    taken = route.taken
    if taken[0] == DEEPEST:
        return -1
    if taken[0] == taken[1]:
        taken[2 + taken[1]] = 0
        taken[1] += 1
    taken[0] += 1
    return taken[1 + taken[0]]  # type: ignore[no-any-return]


def next_route(route: Route) -> bool:
    """Whether a way is left, which is then the one to take."""
    taken = route.taken
    while taken[1] and taken[1 + taken[1]]:
        taken[1] -= 1
    taken[0] = 0
    if taken[1]:
        taken[1 + taken[1]] = 1
    return taken[1] > 0  # type: ignore[no-any-return]


def put(v: Values, at: int, low: float, high: float, symbol: int, lines: bool) -> None:
    """A range, which a symbol spans unless that is -1."""
    v.low[at], v.high[at] = low, high
    if lines:
        v.middle[at], v.error[at] = low / 2 + high / 2, DOUBLES * (abs(low) + abs(high))
        for i in range(v.symbols):
            v.slope[at * v.symbols + i] = high / 2 - low / 2 if i == symbol else 0.0
        if symbol < 0:
            v.error[at] += high / 2 - low / 2 + FLUSHED


def same(v: Values, at: int, source: int, lines: bool) -> None:
    """An exact copy."""
    v.low[at], v.high[at] = v.low[source], v.high[source]
    if lines:
        v.middle[at], v.error[at] = v.middle[source], v.error[source]
        for i in range(v.symbols):
            v.slope[at * v.symbols + i] = v.slope[source * v.symbols + i]


def _store(v: Values, at: int, low: float, high: float) -> bool:
    v.low[at] = low if abs(low) >= FLUSHED else 0.0 if low >= 0 else -FLUSHED
    v.high[at] = high if abs(high) >= FLUSHED else 0.0 if high <= 0 else FLUSHED
    return low >= -op.LARGEST and high <= op.LARGEST


def _flat(v: Values, at: int, low: float, high: float, lines: bool) -> bool:
    put(v, at, low, high, -1, lines)
    return _store(v, at, low, high)


def _sloped(
    v: Values, at: int, low: float, high: float, x: int, p: float, y: int, q: float, shift: float, off: float
) -> bool:
    """The value is `shift + p·x + q·y`, give or take `off`."""
    left, right, m = p * v.middle[x], q * v.middle[y], v.symbols
    error, size, reach = off + abs(p) * v.error[x] + abs(q) * v.error[y], abs(shift) + abs(left) + abs(right), 0.0
    for i in range(m):
        one, other = p * v.slope[x * m + i], q * v.slope[y * m + i]
        v.slope[at * m + i] = one + other
        size, reach = size + abs(one) + abs(other), reach + abs(one + other)
    error += DOUBLES * (size + error) + FLUSHED
    if not 2 * error < high - low:
        return _flat(v, at, low, high, True)
    middle = shift + left + right
    v.middle[at], v.error[at], reach = middle, error, reach + error
    if middle - reach > high or middle + reach < low:  # no state comes this way
        return _store(v, at, low, high)
    return _store(v, at, max(low, middle - reach), min(high, middle + reach))


def _sum(v: Values, at: int, x: int, y: int, sign: float, lines: bool) -> bool:
    if v.low[y] == 0 == v.high[y] or (sign > 0 and v.low[x] == 0 == v.high[x]):
        same(v, at, x if v.low[y] == 0 == v.high[y] else y, lines)
        return True
    least, most = min(sign * v.low[y], sign * v.high[y]), max(sign * v.low[y], sign * v.high[y])
    low, high = v.low[x] + least, v.high[x] + most
    if least != 0 and v.low[x] != 0:  # rounding cannot take a sum past a term if the other pulls the opposite way
        low -= SLIP * abs(v.low[x]) + SLIP * abs(least)
    if most != 0 and v.high[x] != 0:
        high += SLIP * abs(v.high[x]) + SLIP * abs(most)
    if not lines:
        return _store(v, at, low, high)
    off = SLIP * (max(abs(v.low[x]), abs(v.high[x])) + max(abs(least), abs(most)))
    return _sloped(v, at, low, high, x, 1.0, y, sign, 0.0, off)


def _product(v: Values, at: int, x: int, y: int, lines: bool) -> bool:
    low, high = math.inf, -math.inf
    for corner in range(4):
        value = (v.high[x] if corner & 1 else v.low[x]) * (v.high[y] if corner & 2 else v.low[y])
        low, high = min(low, value - SLIP * abs(value)), max(high, value + SLIP * abs(value))
    if not lines:
        return _store(v, at, low, high)
    p, q = v.middle[y], v.middle[x]  # xy = px + qy - pq + (x - q)(y - p)
    off = max(abs(v.low[x] - q), abs(v.high[x] - q)) * max(abs(v.low[y] - p), abs(v.high[y] - p))
    return _sloped(v, at, low, high, x, p, y, q, -p * q, off + SLIP * max(abs(low), abs(high)))


def _wave(v: Values, at: int, x: int, is_sine: bool, lines: bool) -> bool:
    """Its range is that of its ends, and of each peak between them."""
    first, last = v.low[x], v.high[x]
    if last - first > 7 or abs(first) > 1e9:
        return _flat(v, at, -1.0, 1.0, lines)
    one, other = (math.sin(first), math.sin(last)) if is_sine else (math.cos(first), math.cos(last))
    low, high, phase = min(one, other), max(one, other), 0.5 if is_sine else 0.0
    for peak in range(math.ceil(first / math.pi - phase - 1e-6), math.floor(last / math.pi - phase + 1e-6) + 1):
        low, high = (-1.0, high) if peak & 1 else (low, 1.0)
    size = max(abs(first), abs(last))
    margin = FUNCTION * (size if is_sine and size < 1 else 1.0)
    bend, point = max(abs(low), abs(high)) * (last - first + DOUBLES * size) ** 2 / 8, first / 2 + last / 2
    low, high = max(low - margin, -1.0), min(high + margin, 1.0)
    if not lines:
        return _store(v, at, low, high)
    value, slope = (math.sin(point), math.cos(point)) if is_sine else (math.cos(point), -math.sin(point))
    return _sloped(v, at, low, high, x, slope, x, 0.0, value - slope * point, bend + margin)


def _curve_at(operation: int, x: float, exponent: float) -> tuple[float, float]:
    """A function's value and its derivative. The second is 0 where it does not exist."""
    if operation == op.SQUARE:
        return x * x, x + x
    if operation == op.RECIPROCAL:
        return 1 / x, -1 / (x * x)
    if operation == op.EXPONENTIAL:
        value = math.exp(max(x, -200.0))
        return value, value
    if operation == op.LOGARITHM:
        return math.log(x), 1 / x
    if operation == op.ARCTANGENT:
        return math.atan(x), 1 / (1 + x * x)
    if operation == op.TANH:
        return math.tanh(x), 1 - math.tanh(x) * math.tanh(x)
    if operation == op.ARCSINE:
        return math.asin(x), 1 / math.sqrt((1 + x) * (1 - x)) if abs(x) < 1 else 0.0
    if x == 0:
        return 0.0, 0.0
    value = math.sqrt(x) if operation == op.ROOT else math.exp(max(-200.0, min(200.0, exponent * math.log(x))))
    return value, exponent * value / x


def _curve(v: Values, at: int, operation: int, x: int, exponent: float, lines: bool) -> bool:
    """Each is monotone, but for the square, and bends one way on each side of 0."""
    first, last = v.low[x], v.high[x]
    if operation == op.RECIPROCAL:
        defined = first >= FLUSHED or last <= -FLUSHED
    elif operation in (op.LOGARITHM, op.ROOT, op.POWER):
        defined = first >= (0.0 if operation != op.LOGARITHM and exponent > 0 else FLUSHED)
    else:
        defined = last < 200 if operation == op.EXPONENTIAL else operation != op.ARCSINE or max(-first, last) <= 1
    if not defined:
        return False
    one, other = _curve_at(operation, first, exponent)[0], _curve_at(operation, last, exponent)[0]
    both_sides, low, high = first < 0 < last, min(one, other), max(one, other)
    margin = SLIP if operation in (op.SQUARE, op.RECIPROCAL, op.ROOT) else FUNCTION
    margin += 100 * SLIP if operation == op.POWER else 0.0  # its exponent is rounded too
    low = 0.0 if both_sides and operation == op.SQUARE else low - margin * abs(low)
    high += margin * abs(high)
    point = first / 2 + last / 2
    if not lines or first == last or (operation == op.ARCSINE and (both_sides or abs(point) == 1)):
        return _flat(v, at, low, high, lines)
    value, slope = _curve_at(operation, point, exponent)
    one, other = one - value - slope * (first - point), other - value - slope * (last - point)
    below, above = min(0.0, min(one, other)), max(0.0, max(one, other))
    if both_sides and operation in (op.ARCTANGENT, op.TANH):  # neither's second derivative passes 1
        below, above = -((last - first) ** 2) / 8, (last - first) ** 2 / 8
    off = above / 2 - below / 2 + margin * max(abs(low), abs(high)) + DOUBLES * (last - first)
    return _sloped(v, at, low, high, x, slope, x, 0.0, value - slope * point + above / 2 + below / 2, off)


def _compute(v: Values, route: Route, operation: int, x: int, y: int, at: int, lines: bool) -> bool:
    if operation in (op.ADD, op.SUBTRACT):
        return _sum(v, at, x, y, 1.0 if operation == op.ADD else -1.0, lines)
    if operation == op.MULTIPLY:
        return _product(v, at, x, y, lines)
    if operation in (op.LEAST, op.GREATEST):
        x, y = (y, x) if v.high[y] <= v.low[x] else (x, y)
        if v.high[x] <= v.low[y]:
            same(v, at, x if operation == op.LEAST else y, lines)
            return True
        if operation == op.LEAST:
            return _flat(v, at, min(v.low[x], v.low[y]), min(v.high[x], v.high[y]), lines)
        return _flat(v, at, max(v.low[x], v.low[y]), max(v.high[x], v.high[y]), lines)
    if operation in (op.NEGATE, op.ABSOLUTE):
        if operation == op.ABSOLUTE and v.low[x] < 0 < v.high[x]:
            return _flat(v, at, 0.0, max(-v.low[x], v.high[x]), lines)
        same(v, at, x, lines)
        if operation == op.NEGATE or v.low[x] < 0:
            v.low[at], v.high[at], v.middle[at] = -v.high[x], -v.low[x], -v.middle[x]
            for i in range(v.symbols if lines else 0):
                v.slope[at * v.symbols + i] = -v.slope[x * v.symbols + i]
        return True
    if operation == op.FLOOR:
        if v.low[x] < -(2.0**23) or v.high[x] > 2.0**23:
            return False
        first, last = math.floor(v.low[x]), math.floor(v.high[x])
        side = turn(route) if last - first == 1 else 0
        return side >= 0 and _flat(
            v, at, float(first + side), float(first + side if last - first == 1 else last), lines
        )
    if operation in (op.SINE, op.COSINE):
        return _wave(v, at, x, operation == op.SINE, lines)
    return _curve(v, at, operation, x, v.low[y] if operation == op.POWER else 0.5, lines)


def walk(v: Values, route: Route, code: Buffer, start: int, entry: int, zero: int, outputs: int, lines: bool) -> int:
    """Follow a route through the tape whose code begins at `start`, and give the instruction that ends it."""
    at = start + 4 * entry
    while code[at] <= op.OUTPUT:
        operation, x, y, third = code[at], zero + code[at + 1], zero + code[at + 2], code[at + 3]
        at += 4
        if operation == op.OUTPUT:
            same(v, outputs + third, x, lines)
        elif operation < op.BELOW:
            if not _compute(v, route, operation, x, y, zero + third, lines):
                return op.FAIL
        else:
            strict = operation == op.BELOW
            can_hold = v.low[x] < v.high[y] if strict else v.low[x] <= v.high[y]
            can_fail = v.high[x] >= v.low[y] if strict else v.high[x] > v.low[y]
            fails = turn(route) if can_hold and can_fail else 0 if can_hold else 1
            if fails < 0:
                return op.FAIL
            if fails:
                at, x, y = start + 4 * third, y, x
            if x >= zero:
                v.high[x] = min(v.high[x], v.high[y])
            if y >= zero:
                v.low[y] = max(v.low[y], v.low[x])
    return code[at]  # type: ignore[no-any-return]
