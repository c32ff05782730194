"""Encloses one path through a tape. Synthesis and the run time use this; the checker has arithmetic of its own.

A register has an interval, and optionally an affine form c + Σ aᵢεᵢ ± r in symbols εᵢ from -1 to 1. Both hold the
value in real arithmetic, and as any mixture of float32 and float64 computes it: each result is widened by more than
those can round it. An end that is exactly 0 stays so, and adding it moves no other end, since rounding is monotone.
So a body at rest stays at rest, and one that cannot go backwards does not.
"""

import math
from typing import NamedTuple

from verishield.model.tape import (
    ABSOLUTE,
    ADD,
    ARCSINE,
    ARCTANGENT,
    AT_MOST,
    BELOW,
    COSINE,
    EXPONENTIAL,
    FAIL,
    FLOOR,
    GREATEST,
    LARGEST,
    LEAST,
    LOGARITHM,
    MULTIPLY,
    NEGATE,
    OUTPUT,
    POWER,
    RECIPROCAL,
    ROOT,
    SINE,
    SQUARE,
    SUBTRACT,
    TANH,
)
from verishield.native.kernel import Buffer

UNIT = 2.0**-24
"""The most by which float32 rounds, relatively."""
ROUNDING = 10 * UNIT
LIBRARY = 40 * UNIT
"""The margins for arithmetic, and for a library's functions."""
OWN = 2.0**-40
"""The margin for the doubles of a form, and for the functions that are called here."""
TINY = 1e-30
"""Below this, a float32 may lose digits or be flushed to 0."""
MOST_FORKS = 60

LOW, HIGH, CENTRE, REST, SIZE, TERMS = range(6)
"""The places in a register. `SIZE` bounds the sum of its form's parts."""


class Machine(NamedTuple):
    """A system's tapes, linked, with the memory to run them in. `runtime/reach.py` makes one."""

    code: Buffer
    registers: Buffer
    ways: Buffer
    """For a step and for a condition: the bits that choose at each fork, and how many forks were met."""
    entries: Buffer
    """Where each choice begins, and then each hazard, the ending and the goal. The last two may be -1."""
    boxes: Buffer
    """The bounds, the noise, each choice's actions and a spare one's, and then boxes to work in."""
    variables: int
    controls: int
    noises: int
    choices: int
    hazards: int
    stride: int
    constants: int
    """The first register that holds one."""


def fork(t: Machine, way: int) -> int:
    """Which side this way takes at its next fork, or -1 after too many."""
    met = t.ways[way + 1]
    t.ways[way + 1] = met + 1
    return (t.ways[way] >> met) & 1 if met < MOST_FORKS else -1


def another_way(t: Machine, way: int) -> bool:
    """Turn to the next way through the forks, unless that was the last."""
    met = min(t.ways[way + 1], MOST_FORKS) - 1
    while met >= 0 and (t.ways[way] >> met) & 1:
        met -= 1
    t.ways[way + 1] = 0
    t.ways[way] = 0 if met < 0 else (t.ways[way] & ((1 << met) - 1)) | (1 << met)
    return met >= 0


def load(t: Machine, d: int, low: float, high: float, symbol: int, symbols: int) -> None:
    """Put an interval in a register, as a symbol of its own unless that is -1."""
    r = t.registers
    r[d], r[d + HIGH] = low, high
    if symbols:
        size = max(-low, high)
        r[d + CENTRE], r[d + REST], r[d + SIZE] = (low + high) / 2, OWN * size, 2 * size
        for i in range(symbols):
            r[d + TERMS + i] = 0.0
        r[d + (REST if symbol < 0 else TERMS + symbol)] += (high - low) / 2


def copy(t: Machine, d: int, a: int, symbols: int) -> None:
    """Copy a register."""
    r = t.registers
    r[d], r[d + HIGH] = r[a], r[a + HIGH]
    if symbols:
        r[d + CENTRE], r[d + REST], r[d + SIZE] = r[a + CENTRE], r[a + REST], r[a + SIZE]
        for i in range(symbols):
            r[d + TERMS + i] = r[a + TERMS + i]


def _function(operation: int, x: float, power: float) -> float:
    if operation == SQUARE:
        return x * x
    if operation == RECIPROCAL:
        return 1 / x
    if operation == ROOT:
        return math.sqrt(x)
    if operation == EXPONENTIAL:
        return math.exp(max(x, -100.0))
    if operation == LOGARITHM:
        return math.log(x)
    if operation == POWER:
        return math.exp(min(max(power * math.log(x), -100.0), 100.0)) if x > 0 else 0.0
    if operation == ARCTANGENT:
        return math.atan(x)
    return math.tanh(x) if operation == TANH else math.asin(x)


def _slope(operation: int, x: float, value: float, power: float) -> float:
    if operation == SQUARE:
        return 2 * x
    if operation == RECIPROCAL:
        return -value * value
    if operation in (ROOT, POWER):
        return (0.5 if operation == ROOT else power) * value / x
    if operation == EXPONENTIAL:
        return value
    if operation == LOGARITHM:
        return 1 / x
    if operation == ARCTANGENT:
        return 1 / (1 + x * x)
    return 1 - value * value if operation == TANH else 1 / math.sqrt((1 - x) * (1 + x))


def _is_defined(operation: int, low: float, high: float, power: float) -> bool:
    if operation == RECIPROCAL:
        return low >= TINY or high <= -TINY
    if operation == LOGARITHM or (operation == POWER and power <= 0):
        return low >= TINY
    if operation in (ROOT, POWER):
        return low >= 0
    if operation == EXPONENTIAL:
        return high < 100
    return operation != ARCSINE or (low >= -1 and high <= 1)


def _decide(t: Machine, operation: int, a: int, b: int, way: int) -> int:
    """Whether a comparison holds on this way, or -1. If that is a choice, the operands are narrowed to it."""
    r = t.registers
    if r[a + HIGH] < r[b] or (operation == AT_MOST and r[a + HIGH] == r[b]):
        return 1
    if r[a] > r[b + HIGH] or (operation == BELOW and r[a] == r[b + HIGH]):
        return 0
    holds = fork(t, way)
    lesser, greater = (a, b) if holds else (b, a)
    if lesser < t.constants:
        r[lesser + HIGH] = min(r[lesser + HIGH], r[greater + HIGH])
    if greater < t.constants:
        r[greater] = max(r[greater], r[lesser])
    return holds


def run(t: Machine, at: int, outputs: int, symbols: int, way: int) -> int:
    """Follow one way from an instruction to the `YES`, `NO` or `FAIL` that ends it. A possible NaN fails.

    A form is `centre + alpha·(a's terms) + beta·(b's terms) ± rest`, until it is written.
    """
    code, r = t.code, t.registers
    while True:
        operation, a, b, d = code[at], code[at + 1], code[at + 2], code[at + 3]
        at += 4
        if operation >= BELOW:
            if operation > OUTPUT:
                return operation  # type: ignore[no-any-return]
            if operation == OUTPUT:
                copy(t, outputs + d, a, symbols)
                continue
            holds = _decide(t, operation, a, b, way)
            if holds < 0:
                return FAIL
            if not holds:
                at = d
            continue
        a0, a1, b0, b1 = r[a], r[a + HIGH], r[b], r[b + HIGH]
        alpha, beta, centre, rest = 0.0, 0.0, 0.0, math.inf
        if operation <= SUBTRACT:
            if b0 == 0 and b1 == 0:
                copy(t, d, a, symbols)
                continue
            if operation == ADD and a0 == 0 and a1 == 0:
                copy(t, d, b, symbols)
                continue
            alpha, beta = 1.0, 1.0
            if operation == SUBTRACT:
                b0, b1, beta = -b1, -b0, -1.0
            # A margin on the terms, and not on their sum, covers a short sum in any order.
            low = a0 + b0 - (ROUNDING * (abs(a0) + abs(b0)) if a0 != 0 and b0 != 0 else 0.0)
            high = a1 + b1 + (ROUNDING * (abs(a1) + abs(b1)) if a1 != 0 and b1 != 0 else 0.0)
            centre = r[a + CENTRE] + beta * r[b + CENTRE]
            rest = r[a + REST] + r[b + REST] + ROUNDING * (max(-a0, a1) + max(-b0, b1))
        elif operation == MULTIPLY:
            low = min(min(a0 * b0, a0 * b1), min(a1 * b0, a1 * b1))
            high = max(max(a0 * b0, a0 * b1), max(a1 * b0, a1 * b1))
            if symbols:
                alpha, beta = r[b + CENTRE], r[a + CENTRE]
                centre, rest = alpha * beta, max(a1 - beta, beta - a0) * max(b1 - alpha, alpha - b0)
                rest += abs(alpha) * r[a + REST] + abs(beta) * r[b + REST] + ROUNDING * max(-low, high)
            low, high = low - ROUNDING * abs(low), high + ROUNDING * abs(high)
        elif operation <= GREATEST:
            if a1 <= b0 or b1 <= a0:
                copy(t, d, a if (a1 <= b0) == (operation == LEAST) else b, symbols)
                continue
            low, high = (min(a0, b0), min(a1, b1)) if operation == LEAST else (max(a0, b0), max(a1, b1))
        elif operation == NEGATE or (operation == ABSOLUTE and a1 <= 0):
            low, high, alpha, centre, rest = -a1, -a0, -1.0, -r[a + CENTRE], r[a + REST]
        elif operation == ABSOLUTE:
            if a0 >= 0:
                copy(t, d, a, symbols)
                continue
            low, high = 0.0, max(-a0, a1)
        elif operation == FLOOR:
            if max(-a0, a1) > 2.0**22:
                return FAIL
            low, high = float(math.floor(a0)), float(math.floor(a1))
            if high == low + 1:
                side = fork(t, way)
                if side < 0:
                    return FAIL
                low, high = low + side, low + side
        elif operation <= COSINE:
            middle, reach = (a0 + a1) / 2, (a1 - a0) / 2 + OWN * max(-a0, a1)
            sine = operation == SINE
            margin = LIBRARY * (min(max(-a0, a1), 1.0) if sine else 1.0)
            value = math.sin(middle) if sine else math.cos(middle)
            if not symbols and reach < 1e-4:
                low, high = value - reach, value + reach
            else:
                alpha = math.cos(middle) if sine else -math.sin(middle)
                bend = min(abs(value) + reach, 1.0) * reach * reach / 2
                low, high = value - abs(alpha) * reach - bend, value + abs(alpha) * reach + bend
                centre, rest = value + alpha * (r[a + CENTRE] - middle), abs(alpha) * r[a + REST] + bend + margin
            low, high = max(low - margin, -1.0), min(high + margin, 1.0)
        else:
            if not _is_defined(operation, a0, a1, b0):
                return FAIL
            first, last, across = _function(operation, a0, b0), _function(operation, a1, b0), a0 < 0 < a1
            low, high = 0.0 if across and operation == SQUARE else min(first, last), max(first, last)
            margin = ROUNDING if operation <= ROOT else LIBRARY
            if operation == POWER:  # float32 rounds the exponent too
                margin += 100 * ROUNDING
            middle = (a0 + a1) / 2
            smooth = operation not in (ROOT, POWER) or middle > TINY
            if symbols and smooth and (operation != ARCSINE or (not across and abs(middle) < 1)):
                value = _function(operation, middle, b0)
                alpha = _slope(operation, middle, value, b0)
                # A curve that bends one way is furthest from its tangent at an end. The others bend by at most 1.
                first, last = first - value - alpha * (a0 - middle), last - value - alpha * (a1 - middle)
                under, over = min(min(first, last), 0.0), max(max(first, last), 0.0)
                if across and operation >= ARCTANGENT:
                    over = (a1 - a0) * (a1 - a0) / 8
                    under = -over
                centre = value + alpha * (r[a + CENTRE] - middle) + (under + over) / 2
                rest = abs(alpha) * r[a + REST] + (over - under) / 2 + margin * max(-low, high)
                rest += OWN * (a1 - a0)  # the slope of tanh loses its digits where it is flat
            low, high = low - margin * abs(low), high + margin * abs(high)
        if not (low >= -LARGEST and high <= LARGEST):
            return FAIL
        if symbols:
            rest += OWN * (abs(alpha) * r[a + SIZE] + abs(beta) * r[b + SIZE] + abs(centre)) + TINY
            if rest < (high - low) / 2:
                spread = rest
                for i in range(symbols):
                    term = alpha * r[a + TERMS + i] + beta * r[b + TERMS + i]
                    r[d + TERMS + i] = term
                    spread += abs(term)
                r[d + CENTRE], r[d + REST], r[d + SIZE] = centre, rest, abs(centre) + spread
                if centre - spread <= high and centre + spread >= low:  # otherwise no state takes this way
                    low, high = max(low, centre - spread), min(high, centre + spread)
            else:
                load(t, d, low, high, -1, symbols)
                r[d + REST] += TINY
        if abs(low) < TINY:
            low = -TINY if low < 0 else 0.0
        if abs(high) < TINY:
            high = TINY if high > 0 else 0.0
        r[d], r[d + HIGH] = low, high
