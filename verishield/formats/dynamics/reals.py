"""The stand-in for a real number, and the functions of one in terms of a tape's operations."""

import math
from collections.abc import Callable
from functools import reduce
from numbers import Real as Number
from typing import Any, NoReturn, override

import numpy as np

from verishield.formats.dynamics.tracer import Tracer, tracing
from verishield.model import tape as op
from verishield.model.system import at_any_precision

_WHOLE_POWERS = 64


class Truth(int):
    """The answer to a comparison. What differs between Python's Booleans and numpy's is refused."""

    @override
    def __invert__(self) -> NoReturn:
        raise tracing.get().refuse("~ negates numpy's Booleans and not Python's; write not")

    @override
    def __add__(self, other: Any) -> Any:
        if self and isinstance(other, Truth | np.bool) and other:
            raise tracing.get().refuse("True + True is 1 in numpy and 2 in Python; write or, or 1 * each")
        return int(self) + other

    @override
    def __and__(self, other: int) -> Any:
        return Truth(bool(self and other)) if other in (0, 1) else int(self) & other

    @override
    def __or__(self, other: int) -> Any:
        return Truth(bool(self or other)) if other in (0, 1) else int(self) | other


def number(value: Any) -> float | None:
    """A known number as a float, or None for anything else."""
    if type(value) is Real:
        return None
    if isinstance(value, Number | np.bool) or getattr(value, "is_number", False) is True:  # the last is sympy's
        return float(value)
    return None


def _binary(make: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    def method(self: Real, other: Any) -> Any:
        if type(other) is not Real and (other := number(other)) is None:
            return NotImplemented
        return make(other, self) if swapped else make(self, other)

    return method


def apply(operation: int, *operands: Any) -> Real:
    """An operation on operands of which at least one is unknown."""
    tracer = next(x.tracer for x in operands if type(x) is Real)
    return Real(tracer, tracer.node(operation, *(node_of(tracer, x) for x in operands)))


def node_of(tracer: Tracer, value: Any) -> int:
    """That of an unknown or a known number."""
    if type(value) is Real and value.tracer is not tracer:
        raise tracer.refuse("it keeps a value from one call to the next")
    return value.node if type(value) is Real else tracer.constant(float(value))


def _times(a: Any, b: Any) -> Any:
    if 1.0 in (number(a), number(b)):
        return a if number(b) == 1 else b
    return apply(op.SQUARE, a) if type(a) is type(b) and a.node == b.node else apply(op.MULTIPLY, a, b)


def _over(a: Any, b: Any) -> Any:
    if type(b) is Real or not 1e-30 < abs(b) < 1e30:
        tracer = (b if type(b) is Real else a).tracer
        return _times(a, Real(tracer, tracer.node(op.RECIPROCAL, node_of(tracer, b))))
    low, high = at_any_precision(b, b)
    return a if b == 1 else apply(op.MULTIPLY, a, Real(a.tracer, a.tracer.constant(1 / b, (1 / high, 1 / low))))


def _power(base: Any, exponent: Any) -> Any:
    if type(exponent) is Real:
        return apply(
            op.EXPONENTIAL, exponent * apply(op.LOGARITHM, Real(exponent.tracer, node_of(exponent.tracer, base)))
        )
    if not math.isfinite(exponent):
        raise base.tracer.refuse(f"it takes the power {exponent}")
    if not exponent.is_integer() or abs(exponent) > _WHOLE_POWERS:
        return apply(op.ROOT, base) if exponent == 0.5 else apply(op.POWER, base, exponent)
    if exponent <= 1:
        return base if exponent == 1 else 1.0 if exponent == 0 else 1 / _power(base, -exponent)
    square = apply(op.SQUARE, _power(base, exponent // 2))
    return square * base if exponent % 2 else square


def _modulo(a: Any, period: Any) -> Any:
    if type(period) is Real or not 0 < period < math.inf:
        raise (period if type(period) is Real else a).tracer.refuse(
            "a remainder needs a positive constant on its right"
        )
    near = Real(a.tracer, a.tracer.modulo(a.node, period))
    return least(greatest(near - period * apply(op.FLOOR, near / period), 0.0), period)


def _compared(operation: int) -> Callable[[Any, Any], Truth]:
    def compare(a: Any, b: Any) -> Truth:
        if any(type(x) is not Real and not math.isfinite(x) for x in (a, b)):
            return Truth(b > 0 if type(a) is Real else a < 0)
        tracer = (a if type(a) is Real else b).tracer
        return Truth(tracer.holds(operation, node_of(tracer, a), node_of(tracer, b)))

    return compare


class Real:
    """Any real number. A comparison has one answer on each path, and what needs its value is refused."""

    __slots__ = "node", "tracer"

    def __init__(self, tracer: Tracer, node: int) -> None:
        self.tracer, self.node = tracer, node

    @property  # type: ignore[misc]
    @override
    def __class__(self) -> type:
        """So that a function that asks for its type does what it would for a float."""
        return float

    __add__, __radd__ = (_binary(lambda a, b: apply(op.ADD, a, b), swapped) for swapped in (False, True))
    __sub__, __rsub__ = (_binary(lambda a, b: apply(op.SUBTRACT, a, b), swapped) for swapped in (False, True))
    __mul__, __rmul__ = _binary(_times), _binary(_times, True)
    __truediv__, __rtruediv__ = _binary(_over), _binary(_over, True)
    __floordiv__, __rfloordiv__ = (_binary(lambda a, b: math.floor(a / b), swapped) for swapped in (False, True))
    __pow__, __rpow__ = _binary(_power), _binary(_power, True)
    __mod__, __rmod__ = _binary(_modulo), _binary(_modulo, True)
    __lt__, __gt__ = (_binary(_compared(op.BELOW), swapped) for swapped in (False, True))
    __le__, __ge__ = (_binary(_compared(op.AT_MOST), swapped) for swapped in (False, True))
    __eq__ = _binary(lambda a, b: a <= b and b <= a)
    __ne__ = _binary(lambda a, b: Truth(1 - (a == b)))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __pos__(self) -> Real:
        return self

    def __neg__(self) -> Real:
        return apply(op.NEGATE, self)

    def __abs__(self) -> Real:
        return apply(op.ABSOLUTE, self)

    def __floor__(self) -> Real:
        return apply(op.FLOOR, self)

    def __ceil__(self) -> Real:
        return -apply(op.FLOOR, -self)

    def __trunc__(self) -> Any:
        return math.floor(self) if self >= 0 else math.ceil(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Any:
        scale = 10.0 ** (digits or 0)
        return apply(op.FLOOR, self * scale + 0.5) / scale

    def __float__(self) -> NoReturn:
        raise self.tracer.refuse(
            "float() needs a known value, as do an array of floats and a function that has no stand-in; leave it out"
        )

    def __int__(self) -> NoReturn:
        raise self.tracer.refuse("int() and an index need a known value; use if, or math.floor")

    __index__ = __int__

    @override
    def __hash__(self) -> NoReturn:
        raise self.tracer.refuse("a key of a dict, a set or a cache needs a known value")

    @override
    def __repr__(self) -> NoReturn:
        raise self.tracer.refuse("text needs a known value")

    @override
    def __format__(self, _: str) -> NoReturn:
        self.__repr__()

    def __copy__(self, _: object = None) -> Real:
        return self

    __deepcopy__ = item = copy = conjugate = __copy__


def least(a: Any, b: Any) -> Any:
    """The lesser of two."""
    return b if number(a) == math.inf else a if number(b) == math.inf else apply(op.LEAST, a, b)


def greatest(a: Any, b: Any) -> Any:
    """The greater of two."""
    return b if number(a) == -math.inf else a if number(b) == -math.inf else apply(op.GREATEST, a, b)


def _angle(y: Any, x: Any) -> Any:
    """On the negative axis the sign of a zero decides, so a margin on y takes both sides there."""
    if abs(y) >= abs(x):
        return (math.pi / 2 if y > 0 else -math.pi / 2) - apply(op.ARCTANGENT, x / y)
    return apply(op.ARCTANGENT, y / x) + (0.0 if x > 0 else _with_sign(math.pi, y))


def _with_sign(size: Any, sign: Any) -> Any:
    if type(sign) is not Real:
        return abs(size) * math.copysign(1.0, sign)
    return abs(size) if Real(sign.tracer, sign.tracer.widened(sign.node, 1e-30)) * 1.0 > 0 else -abs(size)


def _exists(answer: bool) -> Callable[[Any], bool]:
    """A test for NaN or infinity. Where the value may be one, the path fails."""

    def test(x: Real) -> bool:
        x.tracer.raising.append(x.node)
        return answer

    return test


def _unary(operation: int) -> Callable[[Any], Any]:
    return lambda x: apply(operation, x)


sin, cos, exp, log, asin = map(_unary, (op.SINE, op.COSINE, op.EXPONENTIAL, op.LOGARITHM, op.ARCSINE))
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sin": sin,
    "cos": cos,
    "exp": exp,
    "log": lambda x, base=None: log(x) / (1.0 if base is None else math.log(base)),
    "tan": lambda x: sin(x) / cos(x),
    "asin arcsin": asin,
    "acos arccos": lambda x: math.pi / 2 - asin(x),
    "atan arctan": _unary(op.ARCTANGENT),
    "atan2 arctan2": _angle,
    "tanh": _unary(op.TANH),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": lambda x: log(1 + x),
    "expm1": lambda x: exp(x) - 1,
    "sqrt": _unary(op.ROOT),
    "square": _unary(op.SQUARE),
    "pow power float_power": pow,
    "hypot": lambda *xs: apply(op.ROOT, reduce(lambda total, x: total + x * x, xs[1:], xs[0] * xs[0])),
    "fabs abs absolute Abs": abs,
    "sign": lambda x: 1.0 if x > 0 else -1.0 if x < 0 else 0.0,
    "copysign": _with_sign,
    "floor": math.floor,
    "ceil ceiling": math.ceil,
    "fmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
    "trunc fix": math.trunc,
    "rint round around": round,
    "isfinite": _exists(True),
    "isnan isinf": _exists(False),
    "heaviside": lambda x, half: 1.0 if x > 0 else 0.0 if x < 0 else half,
    "minimum fmin": least,
    "maximum fmax": greatest,
    "radians deg2rad": lambda x: x * (math.pi / 180),
    "degrees rad2deg": lambda x: x * (180 / math.pi),
}
"""By their names in math, numpy and sympy. Each is called with at least one unknown number."""
FUNCTIONS = {name: function for names, function in FUNCTIONS.items() for name in names.split()}

for _name in "sin", "cos", "exp", "log", "sqrt", "tanh", "arctan":  # numpy calls these of an object that it holds
    setattr(Real, _name, FUNCTIONS[_name])
