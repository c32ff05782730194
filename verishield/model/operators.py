"""What each operator means: on numbers, on arrays of integers, and on the intervals that enclose its operands."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from types import SimpleNamespace
from typing import Any

Span = tuple[Any, Any]
"""A least and a greatest value, both included. False is 0, and true is 1."""


def elementwise(xp: Any) -> dict[str, Callable[..., Any]]:
    """The operators that take integers or truth values, in the functions of an array API namespace."""
    return {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "mod": lambda a, b: a % xp.where(b > 0, b, 1),
        "min": xp.minimum,
        "max": xp.maximum,
        "=": operator.eq,
        "<": operator.lt,
        "<=": operator.le,
        "!": xp.logical_not,
    }


_NUMBERS = SimpleNamespace(minimum=min, maximum=max, logical_not=operator.not_, where=lambda c, a, b: a if c else b)
OPERATIONS = elementwise(_NUMBERS)
"""On Python's exact numbers. Each is total: x/0 is 0, and so is mod(x,m) unless m is positive."""
OPERATIONS |= {"/": lambda a, b: a / b if b else Fraction(), "floor": math.floor, "real": Fraction}


def enclosure(op: str, spans: Sequence[Span]) -> Span:
    """Interval arithmetic: bounds on a result, from those on its operands. A divisor's span must not hold 0."""
    (a, b), (c, d) = spans[0], spans[-1]
    match op:
        case "=":
            return int(a == b == c == d), int(a <= d and c <= b)
        case "<":
            return int(b < c), int(a < d)
        case "<=":
            return int(b <= c), int(a <= d)
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "!":
            return 1 - b, 1 - a
        case "&" | "min":
            return min(low for low, _ in spans), min(high for _, high in spans)
        case "|" | "max":
            return max(low for low, _ in spans), max(high for _, high in spans)
        case "?":
            return spans[2 - a] if a == b else (min(spans[1][0], c), max(spans[1][1], d))
        case "mod":
            return (a % c, b % c) if 0 < c == d and a // c == b // c else (0, max(d - 1, 0))
    # What is left is monotone in each operand, so its extremes are at the corners.
    corners = [(operator.floordiv if op == "//" else OPERATIONS[op])(*corner) for corner in product(*spans)]
    return min(corners), max(corners)
