"""Gives the names in PRISM expressions their meaning. A scope is the `FrontEnd` of its program."""

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np

from verishield.errors import InputError
from verishield.formats.prism.syntax import Definition, Node, Parser
from verishield.formats.prism.tokens import Tokens, without_comments
from verishield.io.numerals import parse_number
from verishield.model.valuations import Variable, pack_variables
from verishield.program.arithmetic import INT_MAX, Value
from verishield.program.commands import StateSpace
from verishield.program.expressions import (
    BOOL,
    INT,
    MAX_DEPTH,
    Evaluator,
    Expression,
    constant,
    deep_recursion,
    variables_in,
)
from verishield.program.operators import applied, typed
from verishield.program.runtime import evaluate_in
from verishield.resources.limits import Limits

MAX_SIZE = 2_000_000
"""The most operators in one expression, with its formulas written out."""

_ARITY = {"floor": 1, "ceil": 1, "round": 1, "pow": 2, "mod": 2, "log": 2, "min": 0, "max": 0}
_TRUTHS = "true", "false"


class Scope:
    """The names of a file, as the file itself or one renamed module sees them. A place is a token's position."""

    def __init__(self, source: str, outer: Scope | None = None, renames: Mapping[str, str] | None = None) -> None:
        self.source, self.renames = source, renames or {}
        self.tokens: Tokens = outer.tokens if outer else Tokens()
        self.outer: Scope = outer or self
        self.definitions: dict[str, Definition] = outer.definitions if outer else {}
        self.known: dict[str, Expression] = {}
        """Variables and given constants, and then whatever has been worked out. It never holds a label."""
        self.labels: Mapping[str, Expression] | None = None
        """None while the model is read, since only what a user writes about it may use labels."""
        self._open: set[str] = set()

    @classmethod
    def over(cls, source: str, variables: Sequence[Variable]) -> Scope:
        """A scope with no file behind it, whose only names are these variables."""
        scope = cls(source)
        scope.labels = {}
        for number, v in enumerate(variables):
            if v.name.isidentifier() and v.name not in _TRUTHS:
                scope.known[v.name] = Expression("var", BOOL if v.boolean else INT, None, (), (v.low, v.high), number)
        return scope

    def with_labels(self, labels: Mapping[str, Expression]) -> Scope:
        """The same names with other labels. This scope keeps its own."""
        scope = copy(self)
        scope.labels = labels
        return scope

    def error(self, at: int | None, cause: str) -> InputError:
        """An error that shows the line and points at the token."""
        return self.tokens.error(at or 0, cause)

    @deep_recursion()
    def condition(self, role: str, text: str) -> Expression:
        """A Boolean expression over the variables, formulas and labels. A label's bare name stands for the label."""
        if (label := self.bare_label(text)) is not None:
            return self._label(0, label)
        return self.typed(Parser(self.tokens, role, text).whole_expression(), BOOL, role)

    def bare_label(self, text: str) -> str | None:
        """The label whose name is all that the text says, if there is one."""
        labels = {name: label for name, label in (self.labels or {}).items() if label.type == BOOL}
        name = next((name for name in (text.strip(), without_comments(text)) if name in labels), None)
        other = self.known.get(name or "")
        if name is not None and other is not None and other.type == BOOL and not _alike(other, labels[name]):
            raise InputError(
                f'{self.source}: {name} is a label, and names something else too; write "{name}" or ({name})'
            )
        return name

    def name(self, at: int) -> str:
        """The name at a position, after renaming."""
        return self.renames.get(self.tokens.items[at], self.tokens.items[at])

    def typed(self, node: Node, kind: str, role: str) -> Expression:
        """An expression that must have this type. An int serves as a double."""
        made = self.expression(node)
        return made if made.type == kind else typed(self, node[1], made, kind, role)

    def value(self, node: Node, kind: str, role: str) -> Value:
        """The value of an expression that must be constant."""
        expression = self.typed(node, kind, role)
        if variables_in(expression):
            raise self.error(node[1], f"{role} must be constant, but this depends on a variable")
        return Evaluator((), self.error).value(expression)

    def expression(self, node: Node, depth: int = 0) -> Expression:
        """The typed form of a piece of syntax."""
        op, at = node[0], node[1]
        if depth > MAX_DEPTH:
            raise self._too_deep(at)
        if op == "atom":
            return self.known.get(self.tokens.items[at]) or self.atom(at, depth)
        operands = [self.expression(operand, depth + 1) for operand in node[2:]]
        op = self._function(at, len(operands)) if op == "call" else op
        made = applied(self, at, op, operands, self.tokens.items[at])
        if made.size > MAX_SIZE:
            raise self.error(at, f"with formulas written out, this is past the limit of {MAX_SIZE:,} operators")
        if made.depth > 2 * MAX_DEPTH:
            raise self._too_deep(at)
        return made

    def atom(self, at: int, depth: int = 0) -> Expression:
        """The meaning of a name, a label or a literal."""
        token = self.tokens.items[at]
        if token[0] == '"':
            return self._label(at, token[1:-1])
        if token not in self.known:
            if self.labels and token in self.labels and token.isidentifier() and token not in _TRUTHS:
                return self.labels[token]
            self.known[token] = self._named(at, token, depth) if token.isidentifier() else self._literal(at, token)
        return self.known[token]

    def _too_deep(self, at: int) -> InputError:
        return self.error(at, f"with formulas written out, this nests deeper than the limit of {MAX_DEPTH:,}")

    def _literal(self, at: int, token: str) -> Expression:
        try:
            value = parse_number(token)
        except ValueError as error:
            raise self.error(at, str(error)) from None
        if token.isdecimal() and value > INT_MAX:
            raise self.error(at, f"integer overflow: this does not fit in 32 bits; write {token[:30]}.0")
        return constant(int(value) if token.isdecimal() else value, at)

    def _label(self, at: int, name: str) -> Expression:
        if self.labels is None:
            raise self.error(at, "a label cannot be used inside the model; make it a formula")
        if name not in self.labels:
            raise self.error(at, f'unknown label "{name}"; {list_labels(self.labels)}')
        return self.labels[name]

    def _named(self, at: int, token: str, depth: int) -> Expression:
        if token in _TRUTHS:
            return constant(token == "true", at)
        definition = self.definitions.get(token)
        if definition and definition.type == "formula":  # PRISM writes formulas out before it renames
            return self._defined(at, token, depth)
        name = self.name(at)
        if name in self.outer.known:
            return self.outer.known[name]
        if name in self.definitions:
            return self.outer._defined(at, name, depth)
        from difflib import get_close_matches

        names = [known for known in (*self.outer.known, *self.definitions) if known.isidentifier()]
        hint = "".join(f"; is {near} meant?" for near in get_close_matches(name, names, n=1))
        labels = f" ({list_labels(self.labels)})" if self.labels is not None else ""
        raise self.error(at, f"unknown name {name}{labels}{hint}")

    def _defined(self, at: int, name: str, depth: int) -> Expression:
        definition = self.definitions[name]
        if definition.body is None:
            raise self.error(at, f"{name} is a variable, but a constant is needed here")
        if name in self._open:
            raise self.error(at, f"{name} is defined in terms of itself")
        if len(self._open) > MAX_DEPTH // 2:
            raise self._too_deep(at)
        self._open.add(name)
        if definition.type == "formula":
            made = self.expression(definition.body, depth + 1)
        else:
            made = constant(self.value(definition.body, definition.type, f"the constant {name}"), definition.at)
        self._open.remove(name)
        self.known[name] = made
        return made

    def _function(self, at: int, count: int) -> str:
        """The operator that a call with so many arguments stands for."""
        name = self.name(at)
        if name not in _ARITY:
            raise self.error(at, f"the function {name} is not supported; {', '.join(_ARITY)} are")
        if _ARITY[name] not in (0, count):
            raise self.error(at, f"{name} takes {_ARITY[name]}, not {count}, arguments")
        return "^" if name == "pow" else name


def _alike(left: Expression, right: Expression) -> bool:
    same = (left.op, left.value, len(left.operands)) == (right.op, right.value, len(right.operands))
    return left is right or (same and all(map(_alike, left.operands, right.operands)))


def list_labels(labels: Mapping[str, Expression]) -> str:
    """The labels that a user's expression may use, for a message."""
    return "the labels are " + ", ".join(f'"{name}"' for name in labels) if labels else "there are no labels"


def numbers_where(role: str, text: str, count: int) -> list[int]:
    """The numbers s below `count` that satisfy an expression."""
    variables = pack_variables([("s", 0, count - 1, False)])
    scope, states = Scope.over(role, variables), np.arange(count, dtype=np.int64)[:, None]
    holds = evaluate_in(StateSpace(role, scope, variables), scope.condition(role, text), states, Limits())
    return [int(s) for s in np.flatnonzero(holds)]
