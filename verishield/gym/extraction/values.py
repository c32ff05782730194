"""Stand-ins for what is left out of the state. Running the code on them proves that it does not matter.

An `Opaque` stands for any value at all, and a `Count` for each value of a step counter at once. Arithmetic on either
gives another. A test takes both branches, which must come to the same. Any other use raises `MattersError`.
"""

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from types import FrameType
from typing import Any, NoReturn, override

import numpy as np

from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.extraction.signals import caller, is_ours
from verishield.gym.extraction.tree import Found, Tree, add
from verishield.model.assembly import UNSAFE

NUMBER, NUMBERS, LOG, TRUTH = "number", "numbers", "log", "truth"
"""What an `Opaque` stands for. Nothing can be taken out of a log, since that might be None, or part of the state."""

MATHS = "sqrt", "exp", "log", "tanh"
SHADOWED = frozenset({*MATHS, "int", "float", "len", "sum", "min", "max", "list", "tuple", "array", "asarray"})
"""Calls that must have a real value, unless their names are given other meanings in the caller's module."""
MARK = "__verishield_shadowed__"
REALS = frozenset({int, float, bool, Fraction, np.bool_, *(np.dtype(code).type for code in np.typecodes["All"][1:14])})
COMPARISONS = frozenset({operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne})

_MOST_FORKS = 10
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod, operator.pow
_UFUNCS: dict[Any, Callable[..., Any]] = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
_UFUNCS |= {np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.negative: operator.neg, np.abs: abs}
_UFUNCS |= {np.less: operator.lt, np.less_equal: operator.le, np.equal: operator.eq, np.not_equal: operator.ne}
_UFUNCS |= {np.greater: operator.gt, np.greater_equal: operator.ge, np.floor: math.floor, np.ceil: math.ceil}
_UFUNCS |= {np.rint: round}
_PURE = frozenset({"mean", "sum", "std", "var", "min", "max", "clip", "round", "copy", "ravel", "reshape"})
_PURE |= {"item", "astype", "flatten", "tolist", "concatenate", "append", "stack", "hstack", "where"}
_PUTS = frozenset({"append", "appendleft", "add", "insert", "fill", "__setitem__"})
_EDITS = frozenset({"clear", "sort", "reverse", "discard", "extend", "update", "pop", "popleft", "__delitem__"})


class Drawn(str):
    """The source of a value that comes from no attribute: the line that drew it, and what it is."""

    __slots__ = ()


class MattersError(Exception):
    """What a step does depends on these attributes or draws.

    With a `scope`, it may only seem so, until the names in `SHADOWED` are given other meanings there.
    """

    def __init__(self, sources: Iterable[str], scope: Any = None, pays: bool = False, classes: Any = None) -> None:
        super().__init__()
        self.sources, self.scope = frozenset(sources), scope
        self.pays = pays
        """Whether only the reward depends on them."""
        self.classes: Sequence[int] | None = classes
        """For a count: a number for each of its values, which is the same where the test cannot tell them apart."""


class Abstract:
    """The operators of a number, which all go through `combine`."""

    __slots__ = "sources", "tree"
    tree: Tree
    sources: frozenset[str]

    def derived(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """The result of a function, of whose operands this is one."""
        raise NotImplementedError

    def real(self) -> Any:
        """A value that it may have. The others are other branches."""
        raise NotImplementedError

    def matters(self, *_: object, **__: object) -> NoReturn:
        """Stop the run, since it needs a real value."""
        self.tree.stop(MattersError(self.sources, unshadowed()))

    def __bool__(self) -> bool:
        return bool(self.real())

    def __index__(self) -> int:
        return operator.index(self.real())

    def __int__(self) -> int:
        return int(self.real())

    def __float__(self) -> float:
        return float(self.real())

    @override
    def __hash__(self) -> int:
        return hash(self.real())

    @override
    def __repr__(self) -> str:
        return "?" if _is_logged() else repr(self.real())

    @override
    def __str__(self) -> str:
        return "?" if _is_logged() else str(self.real())

    @override
    def __format__(self, spec: str) -> str:
        return "?" if _is_logged() else format(self.real(), spec)

    def __round__(self, digits: Any = None) -> Any:
        return combine(round, self, *([] if digits is None else [digits]))

    def __deepcopy__(self, _: object = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if keywords or method != "__call__" or len(inputs) > 2:
            return getattr(ufunc, method)(*map(real, inputs), **keywords)
        inputs = tuple(each[()] if type(each) is np.ndarray and not each.ndim else each for each in inputs)
        return combine(_UFUNCS.get(ufunc, ufunc), *inputs)


def _operator(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: combine(function, other, self)
    return lambda *operands: combine(function, *operands)


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift":
    setattr(Abstract, f"__{_name}__", _operator(getattr(operator, f"__{_name}__"), False))
    setattr(Abstract, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), True))
_UNARY: list[Callable[..., Any]] = [operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil, math.trunc]
for _function in *COMPARISONS, *_UNARY:
    setattr(Abstract, f"__{_function.__name__}__", _operator(_function, False))

ABSTRACT: set[type] = set()
"""The subclasses. `isinstance` would ask a value for its class, which is a use of it."""


def real(value: Any) -> Any:
    """The value itself, or one that it stands for."""
    return value.real() if type(value) in ABSTRACT else value


def combine(function: Callable[..., Any], *operands: Any) -> Any:
    """A function of operands of which some are abstract."""
    first = operands[0] if type(operands[0]) in ABSTRACT else operands[-1]
    if first.tree.mute:
        raise ValueError("a constant was overwritten")
    if len(operands) < 3 and (type(operands[-1]) is type(first) or type(operands[-1]) not in ABSTRACT):
        result = first.derived(function, operands)
    else:
        result = opaque(function, operands)
    return bool(result) if first.tree.eager and function in COMPARISONS and type(result) in ABSTRACT else result


def opaque(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result of a function of which nothing more is known than that it is pure."""
    ours = [operand for operand in operands if type(operand) in ABSTRACT]
    kinds = [each.kind for each in ours if type(each) is Opaque]
    plain = all(type(each) in REALS or type(each) in ABSTRACT or _is_numeric(each) for each in operands)
    if not plain or LOG in kinds or (_can_fail(function, operands) and _is_guarded()):
        return function(*map(real, operands))
    logical = TRUTH in kinds and function in (operator.and_, operator.or_, operator.xor)
    return Opaque.of(ours, TRUTH if logical or function in COMPARISONS else NUMBER)


def _can_fail(function: Any, operands: Sequence[Any]) -> bool:
    return type(operands[-1]) in ABSTRACT and (function in _DIVISIONS or function.__name__ in MATHS)


def _is_numeric(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


class Opaque(Abstract):
    """Any value of a kind. One that `pays` may change rewards, which the model then does without."""

    __slots__ = "_likes", "kind", "pays"

    def __init__(self, tree: Tree, sources: Iterable[str], kind: str = NUMBER, pays: bool = False) -> None:
        self.tree, self.sources, self.kind, self.pays = tree, frozenset(sources), kind, pays
        self._likes: dict[str, Opaque] = {}

    @staticmethod
    def of(parts: Sequence[Any], kind: str = NUMBER) -> Opaque:
        """One that is made from these."""
        pays = all(type(part) is Opaque and part.pays for part in parts)
        return Opaque(parts[0].tree, frozenset().union(*(part.sources for part in parts)), kind, pays)

    def like(self, kind: str) -> Opaque:
        """One that is made from this alone."""
        if (known := self._likes.get(kind)) is None:
            known = self._likes[kind] = Opaque.of([self], kind)
        return known

    @override
    def derived(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if self.kind is NUMBER and type(operands[-1]) in REALS:  # the usual case, sooner
            return self.like(TRUTH if function in COMPARISONS else NUMBER)
        if function in (operator.eq, operator.ne) and any(operand is None for operand in operands):
            return function is operator.ne
        return opaque(function, operands)

    @override
    def real(self) -> Any:
        return bool(self) if self.kind is TRUTH else self.matters()

    @override
    def __bool__(self) -> bool:
        scratch = self.tree.scratch
        scratch[Opaque] = forks = scratch.get(Opaque, 0) + 1
        if forks > _MOST_FORKS:
            self.tree.stop(MattersError(self.sources))
        return self.tree.fork(2, partial(_agreed, self.sources, self.pays, None)) == 1

    def __contains__(self, _: object) -> bool:
        return bool(self)

    def __getitem__(self, index: Any) -> Opaque:
        if type(index) is slice and self.kind is not NUMBER:
            return self.like(LOG if self.kind is LOG else NUMBER)
        return self.matters() if self.kind is LOG or _is_guarded() else self._with([index])

    def __iadd__(self, other: Any) -> Any:
        return self + other if self.kind not in (NUMBERS, LOG) else self._edit("extend", other) or self

    def __setitem__(self, index: Any, value: Any) -> None:
        self._edit("__setitem__", index, value)

    def __delitem__(self, index: Any) -> None:
        self._edit("__delitem__", index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _PUTS or name in _EDITS:
            return partial(self._edit, name)
        if self.kind is LOG:
            return partial(self.like, LOG) if name == "copy" else self.matters()
        if name in _PURE or name in ("count", "values"):
            return lambda *arguments, out=None, **_: self._with(arguments) if out is None else self.matters()
        return self._get if name == "get" else self.matters()

    def __array_function__(self, function: Any, _: object, arguments: Any, keywords: Any) -> Any:
        pure = function.__name__ in _PURE and "out" not in keywords and self.kind is not LOG
        return self._with([*arguments, *keywords.values()]) if pure else self.matters()

    def _with(self, others: Any) -> Opaque:
        return Opaque.of([self, *within(others)])

    def _get(self, key: object, default: object = None) -> Opaque:
        return self._with([key, default]) if _is_number(default) else self.matters()

    def _edit(self, name: str, *arguments: Any, **_: object) -> Any:
        """An edit is lost, so what it puts in must be of the container's kind."""
        if self.kind not in (NUMBERS, LOG) or (name.startswith(("pop", "__")) and _is_guarded()):
            self.matters()
        put = list(arguments[-1:]) if name in _PUTS else []
        if name in ("extend", "update") and arguments:
            given = arguments[0]
            single = type(given) in ABSTRACT or type(given) in REALS
            put = [given] if single else list(given.values() if type(given) is dict else given)
        if self.kind is NUMBERS and not all(map(_is_number, put)):
            self.tree.stop(MattersError(self.sources))
        if not name.startswith("pop"):
            return None
        if self.kind is NUMBERS and all(map(_is_number, arguments[1:])):
            return self._with(arguments)
        flow = flow_of((frame := _user_frame()).f_code)
        return None if flow.discards(flow.place(frame.f_lasti)) else self.matters()

    __len__ = __iter__ = __next__ = __call__ = __enter__ = __exit__ = Abstract.matters
    __hash__ = Abstract.__hash__
    __class__ = property(lambda self: self.matters() if self.tree.running and not self.tree.mute else Opaque)


def _is_number(value: Any) -> bool:
    """A Boolean is none, since it may be asked whether it `is True`."""
    if type(value) is Opaque:
        return value.kind is NUMBER
    return type(value) in ABSTRACT or (type(value) in REALS and type(value) is not bool)


def within(values: Any) -> list[Any]:
    """The abstract values in nested lists, tuples, dicts and arrays of objects."""
    if (kind := type(values)) in ABSTRACT:
        return [values]
    if kind is dict or (kind is np.ndarray and values.dtype.hasobject):
        values = values.values() if kind is dict else values.flat
    elif kind is not list and kind is not tuple:
        return []
    return [found for value in values if type(value) not in REALS for found in within(value)]


class Count(Abstract):
    """A function of one step counter, with a value for each of the counter's.

    A run keeps the places of those that are still possible, as the bits of a number.
    """

    __slots__ = "_classes", "_derived", "_open", "values"

    def __init__(self, tree: Tree, source: Iterable[str], values: Sequence[Any]) -> None:
        self.tree, self.sources, self.values = tree, frozenset(source), values
        self._derived: dict[Hashable, Any] = {}
        self._open: dict[int, list[tuple[Any, int]]] = {}
        self._classes: list[tuple[Any, int]] | None = None

    @property
    def possible(self) -> int:
        """The places of the counter's values that this run has not ruled out."""
        return self.tree.scratch[self.sources]  # type: ignore[no-any-return]

    @property
    def classes(self) -> list[tuple[Any, int]]:
        """Each value, with its places."""
        if self._classes is None:
            found: dict[Any, int] = {}
            for place, value in enumerate(self.values):
                found[value] = found.get(value, 0) | 1 << place
            self._classes = list(found.items())
        return self._classes

    @property
    def first(self) -> Any:
        """Its value at the least count that is possible."""
        return self.values[(self.possible & -self.possible).bit_length() - 1]

    @override
    def derived(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        other = operands[operands[0] is self] if len(operands) > 1 else 0
        if type(other) not in REALS and (type(other) is not Count or other.sources != self.sources):
            return opaque(function, operands)
        key: Any = (
            function,
            len(operands),
            operands[0] is self,
            type(other),
            id(other) if type(other) is Count else other,
        )
        if (known := self._derived.get(key)) is None:
            columns = [x.values if type(x) is Count else [x] * len(self.values) for x in operands]
            try:
                known = Count(self.tree, self.sources, list(map(function, *columns)))
            except ArithmeticError, ValueError:  # it may be for a count that this run has ruled out
                return function(*map(real, operands))
            self._derived[key] = known
        return known

    @override
    def real(self) -> Any:
        if (open_ := self._open.get(possible := self.possible)) is None:
            open_ = self._open[possible] = [(x, places & possible) for x, places in self.classes if places & possible]
        if len(open_) > 2 and (scope := unshadowed()) is not None:
            self.tree.stop(MattersError(self.sources, scope))
        chosen = 0 if len(open_) == 1 else self.tree.fork(len(open_), partial(_agreed, self.sources, True, self.values))
        value, self.tree.scratch[self.sources] = open_[chosen]
        return value

    @override
    def __bool__(self) -> bool:
        return bool(self.derived(bool, [self]).real())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.real(), name)

    __hash__ = Abstract.__hash__
    __class__ = property(lambda self: type(self.first))


ABSTRACT |= {Opaque, Count}


def _agreed(sources: frozenset[str], pays: bool, classes: Any, branches: list[Found]) -> Found:
    """What the branches of a test do. An outcome is a state, marks, a reward, and whether the episode is truncated.

    A branch that truncates the episode need only be no more dangerous than the others, since nothing follows it.
    """
    usual = next((branch for branch in branches if not _truncates(branch)), branches[0])
    for branch in branches:
        if branch is usual or _same(branch, usual, 3):
            continue
        if _truncates(branch) and _danger(branch) <= _danger(usual):
            continue
        if not (alike := _same(branch, usual, 2)) or not pays:
            raise MattersError(sources, None, alike, classes)
    return usual


def _truncates(branch: Found) -> bool:
    return all(len(outcome) > 3 and outcome[3] is not False for outcome in branch) and any(o[3] for o in branch)


def _danger(branch: Found) -> tuple[Fraction, bool]:
    shares = [Fraction(*share) for outcome, share in branch.items() if len(outcome) > 3 and outcome[1] & UNSAFE]
    return sum(shares, Fraction()), bool(shares)


def _same(left: Found, right: Found, width: int) -> bool:
    if len(left) == 1 == len(right):
        return next(iter(left))[:width] == next(iter(right))[:width]  # type: ignore[no-any-return]
    ours, theirs = merged(left, lambda outcome: outcome[:width]), merged(right, lambda outcome: outcome[:width])
    return equal(ours, theirs)


def merged(found: Found, key: Callable[[Any], Hashable]) -> Found:
    """The distribution of a function of the outcome."""
    result: Found = {}
    for outcome, share in found.items():
        add(result, key(outcome), *share)
    return result


def equal(left: Found, right: Found) -> bool:
    """Whether two distributions are one."""
    return left.keys() == right.keys() and all(a * right[o][1] == b * right[o][0] for o, (a, b) in left.items())


def _user_frame() -> FrameType:
    return caller() or sys._getframe()


def unshadowed() -> dict[str, Any] | None:
    """The globals of the caller, if it may have called one of the names in `SHADOWED` with its usual meaning."""
    frame: Any = sys._getframe()
    while str(frame.f_globals.get("__name__")).startswith("verishield.gym.extraction"):
        frame = frame.f_back
    library = str(frame.f_globals.get("__name__")).startswith(("numpy", "verishield"))
    return None if library or MARK in frame.f_globals or SHADOWED.isdisjoint(frame.f_code.co_names) else frame.f_globals


def _is_guarded() -> bool:
    """Whether the environment's code might catch an error, which a real value could raise here."""
    frame: Any = _user_frame()
    while frame is not None and frame.f_code is not Tree._enumerate.__code__:
        if not is_ours(frame) and flow_of(frame.f_code).catches:
            return True
        frame = frame.f_back
    return False


def _is_logged() -> bool:
    """Whether text that is made now goes to `print` or a logger, and nowhere else."""
    frame: Any = _user_frame()
    flow = flow_of(frame.f_code)
    return str(frame.f_globals.get("__name__")) == "logging" or flow.only_logs(flow.place(frame.f_lasti))
