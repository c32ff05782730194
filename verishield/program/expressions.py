"""Typed expressions over a few core operators, with constants folded and integer ranges known.

The core: `const`, `var`, `!`, `&` and `|` (any number of operands, short-circuit), `?`, and the operators of
`arithmetic`. Both operands of a binary operator have one type; `real` turns an int into a double.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from operator import attrgetter
from typing import Any, Protocol

from verishield.errors import InputError
from verishield.model.operators import Span, enclosure
from verishield.program.arithmetic import INT_MAX, INT_MIN, UndefinedError, Value, apply

BOOL, INT, DOUBLE = "bool", "int", "double"
MAX_DEPTH = 10_000
"""How deeply a front end may let an expression nest."""

Place = Any
"""Where something is written. Only its front end can read it. None is the source as a whole."""

_ANY: Span = INT_MIN - 1, INT_MAX + 1


class FrontEnd(Protocol):
    """What a program needs from the reader of its language."""

    def error(self, at: Place, cause: str) -> InputError:
        """An error that shows the place to the user."""

    def condition(self, role: str, text: str) -> Expression:
        """The Boolean expression that a user's text stands for. `role` names the text, as "--unsafe" does."""


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for expressions of `MAX_DEPTH`. Calls between Python functions use no machine stack."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 12 * MAX_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


class Expression:
    """`value` is a constant's value or a variable's number. `span` encloses an int's or a Boolean's values.

    An expression that is not `fallible` has a value in every state. `size` and `depth` count shared parts in full.
    """

    __slots__ = ("at", "depth", "fallible", "op", "operands", "size", "span", "type", "value")

    def __init__(self, op: str, kind: str, at: Place, operands: Sequence[Expression], span: Span, value: Value = 0):
        self.op, self.type, self.at, self.operands, self.span, self.value = op, kind, at, operands, span, value
        self.fallible, self.size, self.depth = False, 1, 1
        for operand in operands:
            self.fallible |= operand.fallible
            self.size += operand.size
            if operand.depth >= self.depth:
                self.depth = operand.depth + 1


def constant(value: Value, at: Place) -> Expression:
    """A constant of the type of `value`."""
    if type(value) is Fraction:
        return Expression("const", DOUBLE, at, (), _ANY, value)
    return Expression("const", BOOL if type(value) is bool else INT, at, (), (int(value), int(value)), value)


def operation(op: str, kind: str, at: Place, *operands: Expression) -> Expression:
    """An operation on well-typed operands. One that fails is kept, since it may sit in a branch never taken."""
    if op == "?" and operands[0].op == "const":
        return operands[1] if operands[0].value else operands[2]
    if op != "?" and operands[0].op == operands[-1].op == "const":
        try:
            return constant(apply(op, *[operand.value for operand in operands]), at)
        except UndefinedError:
            pass
    if op == "!" and operands[0].op == "!":
        return operands[0].operands[0]
    span = _ANY if kind == DOUBLE else _span(op, [operand.span for operand in operands], operands[0].type)
    made = Expression(op, kind, at, operands, span)
    if op in ("/", "^", "log", "floor") or (op == "mod" and operands[1].span[0] <= 0):
        made.fallible = True
    if kind == INT and (span[0] < INT_MIN or span[1] > INT_MAX):
        made.fallible, made.span = True, _clipped(span)
    if span[0] == span[1] and not made.fallible:
        return constant(bool(span[0]) if kind == BOOL else span[0], at)
    return made


def junction(op: str, at: Place, operands: Sequence[Expression]) -> Expression:
    """`&` or `|` of Boolean operands, flattened, in the order written: saved shields are matched by it."""
    decisive = op == "|"
    kept: list[Expression] = []
    for operand in operands:
        if operand.op == op and len(operand.operands) < 1000:  # so that shared formulas cannot double the list
            kept += operand.operands
        elif operand.op != "const":
            kept.append(operand)
        elif operand.value == decisive:
            if not any(earlier.fallible for earlier in kept):
                return operand
            kept.append(operand)
            break
    if len(kept) > 1:
        return Expression(op, BOOL, at, kept, (0, 1))
    return kept[0] if kept else constant(not decisive, at)


def in_turn(e: Expression) -> Sequence[Expression]:
    """The operands of `&` or `|` as they are evaluated. Those that can fail come last, so any other can spare them."""
    return sorted(e.operands, key=attrgetter("fallible")) if e.fallible else e.operands


def negation(operand: Expression) -> Expression:
    """`!operand`."""
    return operation("!", BOOL, operand.at, operand)


def as_double(operand: Expression) -> Expression:
    """A number as a double."""
    return operand if operand.type == DOUBLE else operation("real", DOUBLE, operand.at, operand)


def conjuncts(expression: Expression) -> Sequence[Expression]:
    """The parts that must all hold, in the order in which they are evaluated."""
    return in_turn(expression) if expression.op == "&" else [expression]


def variables_in(expression: Expression) -> set[int]:
    """The numbers of the variables that an expression reads."""
    found, seen, stack = set(), set(), [expression]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += node.operands
            if node.op == "var":
                found.add(int(node.value))
    return found


class Evaluator:
    """Works out expressions in one state. `error` makes the error for one that has no value."""

    def __init__(self, state: Sequence[int], error: Callable[[Place, str], InputError]) -> None:
        self.state, self.error = tuple(state), error
        self._known: dict[Expression, Value] = {}

    def value(self, e: Expression) -> Value:
        """What a short circuit skips is not evaluated."""
        if not e.operands:
            return e.value if e.op == "const" else self.state[int(e.value)]
        if e not in self._known:
            self._known[e] = self._operation(e)
        return self._known[e]

    def _operation(self, e: Expression) -> Value:
        if e.op in ("&", "|"):
            for operand in in_turn(e):
                if bool(self.value(operand)) == (e.op == "|"):
                    return e.op == "|"
            return e.op == "&"
        if e.op == "?":
            return self.value(e.operands[1 if self.value(e.operands[0]) else 2])
        try:
            return apply(e.op, *[self.value(operand) for operand in e.operands])
        except UndefinedError as error:
            raise self.error(e.at, str(error)) from None


def span_within(expression: Expression, box: Sequence[Span]) -> Span:
    """Encloses the values that an expression takes, where it has one, when each variable is within its span."""
    if expression.op == "var":
        return box[int(expression.value)]
    if expression.op == "const" or expression.type == DOUBLE:
        return expression.span
    spans = [span_within(operand, box) for operand in expression.operands]
    return _clipped(_span(expression.op, spans, expression.operands[0].type))


def _clipped(span: Span) -> Span:
    return min(max(span[0], INT_MIN), INT_MAX), max(min(span[1], INT_MAX), INT_MIN)


def _span(op: str, spans: Sequence[Span], operand_type: str) -> Span:
    if op in ("=", "<", "<=") and operand_type == DOUBLE:
        return 0, 1
    return _ANY if op in ("^", "floor") else enclosure(op, spans)
