"""The exact value of a term in many states at once, in any library that follows the Python array API.

Every integer is bounded by interval arithmetic before it is computed, so none wraps around and no branch of this code
depends on the data. A rational is an integer numerator over a positive integer denominator.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import gcd
from operator import and_, floordiv, or_
from typing import Any, NamedTuple

import numpy as np

from verishield.errors import InputError
from verishield.model.operators import Span, elementwise, enclosure
from verishield.model.terms import BOOL, INT, REAL, Term, subterms
from verishield.model.valuations import Variable


class Integers(NamedTuple):
    """An integer for each state, all within `span`. Where that leaves only one value, no array is needed."""

    span: Span
    array: Any = None


Ratio = tuple[Integers, Integers]


def _constant(value: int) -> Integers:
    return Integers((value, value))


_ZERO, _ONE = _constant(0), _constant(1)


def evaluate_batch(terms: Sequence[Term], variables: Sequence[Variable], values: Any, xp: Any) -> list[Any]:
    """Whether each Boolean term holds in each row of `values`, an integer array [states, variables] of `xp`.

    The answer means nothing for a row that is outside the variables' ranges. If some state within them would need a
    number that the array's type cannot hold, that is an InputError, except in numpy, which has Python's integers.
    """
    values = xp.asarray(values)  # JAX may narrow the type here, and it is the narrowed one that counts
    if values.ndim != 2 or values.shape[1] != len(variables) or not xp.isdtype(values.dtype, "integral"):
        found = f"{values.dtype} in the shape {tuple(values.shape)}"
        raise InputError(f"states must be integers in the shape (states, {len(variables)}), not {found}")
    evaluator = ArrayEvaluator(xp.sum(values[:, :0], axis=1, dtype=values.dtype), xp)
    columns = [Integers((v.low, v.high), values[:, place]) for place, v in enumerate(variables)]
    known: dict[Term, Any] = {}
    for term in subterms(terms):
        args = [known[arg] for arg in term.args]
        known[term] = columns[term.value] if term.op == "var" else evaluator.value(term, args)
    return [known[term] for term in terms]


class ArrayEvaluator:
    """Applies operators to arrays. Constants take the shape and device of `like`, and integers its type."""

    def __init__(self, like: Any, xp: Any) -> None:
        self._like, self._xp, self._can_widen = like, xp, isinstance(like, np.ndarray)
        self._limits = xp.iinfo(np.int64 if self._can_widen else like.dtype)
        self._operations = elementwise(xp)
        self._operations |= {"?": xp.where, "//": floordiv}

    def value(self, term: Term, args: Sequence[Any]) -> Any:
        """Any term but a variable, from its operands' values. By its sort, a value is an array, Integers or a Ratio."""
        op = term.op
        if op == "const" and term.sort == BOOL:
            return self._xp.full_like(self._like, term.value, dtype=self._xp.bool)
        if op == "const":
            return tuple(map(_constant, term.value.as_integer_ratio())) if term.sort == REAL else _constant(term.value)
        if op in ("&", "|"):
            return reduce(and_ if op == "&" else or_, args)
        if op in ("real", "floor"):
            return (args[0], _ONE) if op == "real" else self._integers("//", *args[0])
        if term.args[-1].sort == BOOL:
            return self._operations[op](*args)
        return (self._integers if term.args[-1].sort == INT else self._ratios)(op, *args)

    def _integers(self, op: str, *args: Any) -> Any:
        """An operator on two integers, which for "?" follow the condition."""
        *condition, left, right = args
        low, high = span = enclosure(op, [(0, 1)] * len(condition) + [left.span, right.span])
        compares = op in ("=", "<", "<=")
        if low == high:
            return self._xp.full_like(self._like, bool(low), dtype=self._xp.bool) if compares else _constant(low)
        dtype = self._dtype([*span, *left.span, *right.span])
        array = self._operations[op](*condition, self._array(left, dtype), self._array(right, dtype))
        return array if compares else Integers(span, array)

    def _ratios(self, op: str, *args: Any) -> Any:
        """An operator on a/b and c/d, which for "?" follow the condition."""
        *condition, (a, b), (c, d) = args
        apply, times = self._integers, partial(self._integers, "*")
        if op == "*":
            return times(a, c), times(b, d)
        if op == "/":  # the sign moves to the numerator, which it makes 0 where c is
            sign = apply("max", _constant(-1), apply("min", c, _ONE))
            size = apply("max", _ONE, apply("max", c, apply("-", _ZERO, c)))
            return times(a, times(sign, d)), times(b, size)
        fixed = b.array is None and d.array is None
        if op == "?" and not fixed:
            return apply(op, *condition, a, c), apply(op, *condition, b, d)
        shared = _constant(gcd(b.span[0], d.span[0]) if fixed else 1)
        left, right = apply("//", d, shared), apply("//", b, shared)  # these scale each side to one denominator
        top = apply(op, *condition, times(a, left), times(c, right))
        return (top, times(b, left)) if isinstance(top, Integers) else top

    def _dtype(self, bounds: list[int]) -> Any:
        """A type that holds every integer between these."""
        if self._limits.min <= min(bounds) and max(bounds) <= self._limits.max:
            return np.int64 if self._can_widen else self._like.dtype
        if self._can_widen:
            return object
        raise InputError(
            f"the formulas need integers that {self._like.dtype} cannot hold; give the states as a numpy array, or as "
            "int64, for which JAX needs jax_enable_x64"
        )

    def _array(self, integers: Integers, dtype: Any) -> Any:
        if integers.array is None:
            return self._xp.full_like(self._like, integers.span[0], dtype=dtype)
        return self._xp.astype(integers.array, dtype, copy=False)
