"""A draw with too many values to list, such as `random()`. It holds an interval, and branches when it is compared.

Floats are read as everywhere else: one that is within a few units in the last place of a small fraction is that
fraction. Where that would close an interval that the floats leave open, the interval is kept, with no weight.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, override

import numpy as np

from verishield.gym.extraction.signals import where
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import (
    ABSTRACT,
    COMPARISONS,
    REALS,
    Abstract,
    Drawn,
    Opaque,
    combine,
    opaque,
)
from verishield.model.rationals import exact

Point = tuple[Any, Any]
"""A number as the floats have it, and as it is read. Each is a fraction, or an infinite float."""
Cdf = Callable[[Fraction], Fraction]

_SWAPPED = {operator.lt: operator.gt, operator.le: operator.ge, operator.gt: operator.lt, operator.ge: operator.le}
_NUMPY: dict[type, Any] = {int: np.int64, float: np.float64}
_WHOLE = int, np.integer
_FLOOR = None
_MOST_SPLITS = 100_000


@lru_cache(1 << 16, typed=True)
def point(number: Any) -> Point:
    """A user's number. NaN raises ValueError."""
    if isinstance(number, float | np.floating):
        return (float(number),) * 2 if math.isinf(number) else (Fraction(float(number)), exact(number))
    return (Fraction(number if isinstance(number, Fraction) else int(number)),) * 2


def weighed(shares: Sequence[Fraction]) -> tuple[int, ...] | None:
    """Whole numbers in these proportions and then their sum, or None if they are all alike."""
    if len(set(shares)) == 1:
        return None
    unit = math.lcm(*(share.denominator for share in shares))
    weights = [int(share * unit) for share in shares]
    return *weights, sum(weights)


class _Split(NamedTuple):
    count: int  # type: ignore[assignment]
    weights: tuple[int, ...] | None
    cells: list[Cell]
    answers: list[Any]


class Cell:
    """An interval in which a draw with this distribution function is known to be."""

    __slots__ = "bounded", "cdf", "high", "low", "splits", "values"

    def __init__(self, cdf: Cdf, low: Point, high: Point) -> None:
        self.cdf, self.low, self.high = cdf, low, high
        self.bounded = float not in (type(low[0]), type(high[0]))
        self.splits: dict[Hashable, _Split] = {}
        self.values: dict[Shape, Any] = {}
        """Those of the functions that are known to be constant on it."""

    def cut(self, points: Sequence[Point], answer: Callable[[Fraction], Any]) -> _Split:
        """Its parts between these points, each with the `answer` for a point within it."""
        inner = sorted({at[0]: at for at in points if self.low[0] < at[0] < self.high[0]}.values())
        cells = [Cell(self.cdf, low, high) for low, high in pairwise([self.low, *inner, self.high])]
        shares = [max(self._below(cell.high[1]) - self._below(cell.low[1]), Fraction()) for cell in cells]
        return _Split(len(cells), weighed(shares), cells, [answer(cell.inside) for cell in cells])

    @property
    def inside(self) -> Fraction:
        """Some point of it that is not an end."""
        low, high = self.low[0], self.high[0]
        if math.inf in (-low, high):
            return low + Fraction(1, 3) if low > -math.inf else (high if high < math.inf else 0) - Fraction(1, 3)
        return (low + high) / 2  # type: ignore[no-any-return]

    def _below(self, at: Any) -> Fraction:
        return Fraction(int(at > 0)) if abs(at) == math.inf else self.cdf(at)


class Shape:
    """A monotone function: steps that each round down, or are `scale * x + shift`. `cast` is the type of its values."""

    __slots__ = "_next", "cast", "of_numpy", "steps", "whole"

    def __init__(
        self, steps: tuple[tuple[Point, Point] | None, ...] = (), cast: type = float, of_numpy: bool = False
    ) -> None:
        self.steps, self.cast, self.whole = steps, cast, _FLOOR in steps
        self.of_numpy = of_numpy
        """Whether its values are numpy's, whose comparisons give Booleans that do not add up."""
        self._next: dict[Hashable, Shape] = {}

    def then(self, step: tuple[Any, Any] | None, cast: type, inverse: bool = False) -> Shape:
        """This, followed by rounding down, or by a scale and a shift. The scale may be given as its `inverse`."""
        key: Any = step, step and (type(step[0]), type(step[1])), cast, inverse
        if (shape := self._next.get(key)) is None:
            last = step and (point(step[0]), point(step[1]))
            last = last and ((1 / last[0][0], 1 / last[0][1]) if inverse else last[0], last[1])
            shape = self._next[key] = Shape(
                (*self.steps, last), cast, self.of_numpy or any(isinstance(x, np.generic) for x in step or ())
            )
        return shape

    def of(self, x: Any) -> Any:
        """Its value."""
        for step in self.steps:
            x = (x if abs(x) == math.inf else math.floor(x)) if step is _FLOOR else step[0][0] * x + step[1][0]
        return x

    def edge(self, bound: Point, closed: bool) -> Point:
        """Where its value passes from below `bound`, which counts as below if it is `closed`, to above."""
        if abs(bound[0]) == math.inf:
            return bound
        found = []
        for side, at in enumerate(bound):
            at, shut = bound[0] if self.whole else at, closed  # a whole number is compared with the float itself
            for step in reversed(self.steps):
                if step is _FLOOR:
                    at, shut = Fraction(math.floor(at) + 1 if shut else math.ceil(at)), False
                else:
                    at, shut = (at - step[1][side]) / step[0][side], shut != (step[0][side] < 0)
            found.append(at)
        return found[0], found[1]


class Draw(Abstract):
    """A function of one draw. All functions of it share `box`, which holds its cell, its kind and its line."""

    __slots__ = "box", "shape"

    def __init__(self, tree: Tree, box: list[Any], shape: Shape) -> None:
        self.tree, self.box, self.shape = tree, box, shape

    @property
    @override
    def sources(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({Drawn(f"{self.box[2] or 'a line'} draws {self.box[1]}")})

    @property
    def is_finite(self) -> bool:
        """Whether it has finitely many values."""
        return self.shape.whole and self.box[0].bounded

    def floor(self) -> Draw:
        """Rounded down."""
        return Draw(self.tree, self.box, self.shape.then(_FLOOR, int))

    def as_numpy(self) -> Draw:
        """As an element of an array."""
        return Draw(self.tree, self.box, self.shape.then((np.int64(1), 0), self.shape.cast))

    def affine(self, scale: Any, shift: Any, inverse: bool = False) -> Draw:
        """Times `scale`, plus `shift`."""
        whole = self.shape.cast is int and isinstance(scale, _WHOLE) and isinstance(shift, _WHOLE)
        if (
            scale == 1
            and not shift
            and whole == (self.shape.cast is int)
            and np.float64 not in (type(scale), type(shift))
        ):
            return self
        return Draw(self.tree, self.box, self.shape.then((scale, shift), int if whole else float, inverse))

    def compared(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        """The truth of a comparison with a number or an array."""
        array = type(other) is np.ndarray
        key = self.shape, function, *((other.tobytes(), other.dtype, other.shape) if array else (other, type(other)))
        if (split := self.box[0].splits.get(key)) is None:
            split = self._keep(key, self._comparison(function, other))
        answer = self._take(split)
        return (
            answer.copy()
            if array
            else np.bool_(answer)
            if self.shape.of_numpy or isinstance(other, np.generic)
            else answer
        )

    def _comparison(self, function: Callable[[Any, Any], Any], other: Any) -> _Split:
        shape, numbers = self.shape, list(other.flat) if type(other) is np.ndarray else [other]
        bounds = [point(number) if number == number else (math.nan, math.nan) for number in numbers]
        sides = {operator.lt: [False], operator.ge: [False], operator.le: [True], operator.gt: [True]}
        closings = sides.get(function, [False, True] * shape.whole)
        edges = [shape.edge(bound, closed) for bound in bounds if bound[0] == bound[0] for closed in closings]

        def answer(x: Fraction) -> Any:
            never = function is operator.ne  # no real draw is equal to a number
            found = [function(shape.of(x), bound[0]) if closings else never for bound in bounds]
            return np.reshape(found, other.shape) if type(other) is np.ndarray else found[0]

        split: _Split = self.box[0].cut(edges, answer)
        return split

    def _keep(self, key: Hashable, split: _Split) -> _Split:
        if len(splits := self.box[0].splits) > _MOST_SPLITS:
            splits.clear()
        splits[key] = split
        return split

    def _take(self, split: _Split) -> Any:
        chosen = self.tree.pick(split.count, split.weights)
        self.box[0] = split.cells[chosen]
        return split.answers[chosen]

    @override
    def real(self) -> Any:
        shape, cell = self.shape, self.box[0]
        if (value := cell.values.get(shape)) is not None:
            return value
        if not self.is_finite:
            self.matters()
        if (split := cell.splits.get(shape)) is None:
            inner = Shape(shape.steps[: len(shape.steps) - shape.steps[::-1].index(_FLOOR)])
            least, most = sorted([inner.of(cell.low[0]), inner.of(cell.high[0])])
            self.tree.require_few(most - least)
            edges = [inner.edge(point(value), False) for value in range(least, most + 1)]
            split = self._keep(
                shape, cell.cut(edges, lambda x: (_NUMPY[shape.cast] if shape.of_numpy else shape.cast)(shape.of(x)))
            )
            for part, value in zip(split.cells, split.answers, strict=True):
                part.values[shape] = value
        return self._take(split)

    @override
    def derived(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        first, whole = operands[0] is self, self.shape.whole
        other: Any = operands[first] if len(operands) == 2 else None
        if function in COMPARISONS and (type(other) in REALS or (type(other) is np.ndarray and other.dtype != object)):
            return self.compared(function if first else _SWAPPED.get(function, function), other)
        if self.is_finite or (type(other) is Draw and other.is_finite):
            finite = self if self.is_finite else other
            operands = [finite.real() if operand is finite else operand for operand in operands]
            return combine(function, *operands) if type(other) is Draw and other is not self else function(*operands)
        if len(operands) == 1 and (result := self._alone(function)) is not None:
            return result
        if function in (np.minimum, np.maximum) and type(other) in REALS:
            return (min if function is np.minimum else max)([*operands])
        if type(other) is np.ndarray and other.dtype != object:
            return np.frompyfunc(lambda x: function(*((self, x) if first else (x, self))), 1, 1)(other)
        if type(other) in REALS and math.isfinite(other) and (not whole or other == int(other)):
            if function is operator.add or function is operator.sub:
                minus = function is operator.sub
                return self.affine(-1 if minus and not first else 1, _negated(other) if minus and first else other)
            if function is operator.mul:
                return self.affine(other, 0) if other else self.shape.cast(0) * other
            if first and other and function is operator.floordiv:
                return self.affine(other, 0.0, inverse=True).floor().affine(1, self.shape.cast(0) * other)
            if first and other and function is operator.truediv and not whole:
                return self.affine(other, 0.0, inverse=True)
            if first and function is round and not whole:
                return round(self * 10**other).real() / 10**other
        return opaque(function, operands)

    def _alone(self, function: Callable[..., Any]) -> Any:
        if function is operator.neg or (function is abs and self < 0):  # type: ignore[operator]
            return self.affine(-1, 0)
        if function in (math.trunc, int):
            function = math.floor if self.shape.whole or self >= 0 else math.ceil  # type: ignore[operator]
        if function in (abs, operator.pos) or (function is float and not self.shape.whole):
            return self
        if function is float:
            return self.affine(1, 0.0)
        if function is math.ceil:
            return self.affine(-1, 0).floor().affine(-1, 0)
        if function is round:
            return self.affine(1, 0.5).floor()
        return self.floor() if function is math.floor else None

    @override
    def __bool__(self) -> bool:
        return self.compared(operator.ne, 0)  # type: ignore[no-any-return]

    @override
    def __int__(self) -> int:
        return int(self._alone(int).real())

    def astype(self, kind: Any) -> Any:
        """As that of a numpy scalar."""
        return combine(int if np.issubdtype(kind, np.integer) else float, self)

    def item(self) -> Draw:
        """As that of a numpy scalar."""
        return self

    def round(self, decimals: int = 0, out: object = None) -> Any:
        """As that of a numpy scalar."""
        return round(self, decimals) if decimals else round(self)

    rint = round
    __hash__ = Abstract.__hash__
    __class__ = property(lambda self: self.shape.cast)


def _negated(number: Any) -> Any:
    """An unsigned number would wrap round."""
    return -(int(number) if isinstance(number, np.integer | np.bool_) else number)


ABSTRACT.add(Draw)


class Laws:
    """Makes the draws of one tree. Cells and shapes are kept, with all that has been worked out for them."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.traces = tree, False
        """Whether each draw is told its line, which takes time."""
        self._cells: dict[Hashable, Cell] = {}
        self._uniform, self._shape = Cell(Fraction, point(0), point(1)), Shape()

    def uniform(self) -> Draw:
        """From 0 to 1."""
        return Draw(self.tree, [self._uniform, "a real number", self.traces and where()], self._shape)

    def of(self, what: str, low: float, cdf: Callable[..., tuple[float, float]], *parameters: float) -> Draw:
        """One from `low` on. `cdf` gives the probability below a point, and that above it."""
        if (cell := self._cells.get(key := (what, parameters))) is None:

            @lru_cache(1 << 12)
            def below(at: Fraction) -> Fraction:
                under, over = cdf(float(at), *parameters) if at > low else (0.0, 1.0)
                return Fraction(float(under)) if under < over else 1 - Fraction(float(over))

            cell = self._cells[key] = Cell(below, point(low), point(math.inf))
        return Draw(self.tree, [cell, what, self.traces and where()], self._shape)

    def unknown(self, what: str) -> Opaque:
        """A value that may be used for anything but the state, the hazards and the ending."""
        return Opaque(self.tree, [Drawn(f"{where() if self.traces else 'a line'} {what}")])
