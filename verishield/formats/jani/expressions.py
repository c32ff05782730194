"""JANI's expressions in terms of a program's."""

import math
from collections import ChainMap
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, override

from verishield.errors import InputError
from verishield.formats.jani.document import Part
from verishield.formats.prism.scope import MAX_SIZE, Scope
from verishield.program.arithmetic import INT_MAX, INT_MIN, Value
from verishield.program.expressions import BOOL, DOUBLE, INT, MAX_DEPTH, Evaluator, Expression, constant, variables_in
from verishield.program.operators import applied, typed

MAX_WORK = 20_000_000
"""The most operators in a file, with its functions and synchronisations written out."""
_BINARY = {"∧": "&", "∨": "|", "⇒": "=>", "≠": "!=", "≤": "<=", "≥": ">=", "%": "mod", "pow": "^"}  # noqa: RUF001
_BINARY |= {op: op for op in ("=", "<", ">", "+", "-", "*", "/", "log", "min", "max")}
_UNARY = {"¬": "!", "floor": "floor", "ceil": "ceil"}
_TYPES = {"bool": BOOL, "int": INT, "real": DOUBLE}

type Values = Mapping[str, Expression]


class JaniScope(Scope):
    """The front end. A user's conditions are PRISM expressions, and a place in the file is a `Part`."""

    work = 0

    @override
    def error(self, at: Any, cause: str) -> InputError:
        if isinstance(at, Part):
            _, marker, state = cause.rpartition(", in state ")
            return at.error(cause if at.cause is None else at.cause + (marker + state) * bool(marker))
        return InputError(f"{self.source}: {cause}") if at is None else super().error(at, cause)


class Names:
    """What the expressions of the model, or of one automaton, can name."""

    def __init__(self, scope: JaniScope, outer: Names | None = None) -> None:
        self.scope, self.outer = scope, outer
        self.values: ChainMap[str, Expression] = ChainMap({}, *(outer.values.maps if outer else ()))
        self._functions: dict[str, Part] = {}
        self._open: set[str] = set()
        self._calls: dict[str, Expression] = {}

    def declare(self, part: Part, value: Expression) -> None:
        """Give a declaration's name its value."""
        if (name := part.text("name")) in self.values:
            raise part.error(f"{name} is declared twice")
        self.values[name] = value

    def add_functions(self, holder: Part) -> None:
        """Those that the model or an automaton defines. They are written out where they are called."""
        for part in holder.each("functions", "name type parameters body"):
            if self._functions.setdefault(part.text("name"), part) is not part:
                raise part.error("a second function has this name")

    def type_of(self, part: Part) -> tuple[str, Value | None, Value | None]:
        """A declaration's type, and any bounds."""
        kind = part.member("type")
        if isinstance(kind.value, dict) and kind.value.get("kind") == "bounded":
            kind.only("kind base lower-bound upper-bound")
            base = self._basic(kind.member("base"))
            low, high = (
                self.fixed(kind.member(end), base) if end in kind.value else None
                for end in ("lower-bound", "upper-bound")
            )
            return base, low, high
        return self._basic(kind), None, None

    def _basic(self, kind: Part) -> str:
        name = kind.value.get("kind") if isinstance(kind.value, dict) else kind.value
        if not isinstance(name, str) or name not in _TYPES:
            raise kind.error(f"the type {name!s:.40} is not supported; bool, int, real and bounded ones are")
        return _TYPES[name]

    def fixed(self, part: Part, kind: str) -> Value:
        """The value of an expression that must be constant."""
        if variables_in(made := self.typed(part, kind)):
            raise part.error("this must be constant, but it depends on a variable")
        return Evaluator((), self.scope.error).value(made)

    def typed(self, part: Part, kind: str, changed: Values | None = None) -> Expression:
        """An expression of a type. `changed` has the values that earlier assignments of the same step gave."""
        made = self.expression(part, changed or {}, {}, 0)
        if kind == INT and made.op == "const" and made.type == DOUBLE and made.value.denominator == 1:
            made = constant(int(made.value), part) if INT_MIN <= made.value <= INT_MAX else made
        return typed(self.scope, part, made, kind, "this")

    def wrapped(self, holder: Part, key: str, kind: str, default: Value) -> Expression:
        """A guard, a probability or a restriction, each of which is an object around an expression."""
        if key not in holder.value:
            return constant(default, holder)
        return self.typed(holder.member(key).only("exp").member("exp"), kind)

    def expression(self, part: Part, changed: Values, arguments: Values, depth: int) -> Expression:
        """`arguments` are those of the function that it is in."""
        value, scope = part.value, self.scope
        scope.work += 1
        if depth > MAX_DEPTH or scope.work > MAX_WORK:
            raise part.error(f"written out, this passes the limit of {MAX_DEPTH:,} levels or {MAX_WORK:,} operators")
        if isinstance(value, str):
            if (found := arguments.get(value) or changed.get(value) or self.values.get(value)) is None:
                raise part.error(f"unknown name {value:.60}")
            return found
        if isinstance(value, int | Fraction):
            return constant(value if INT_MIN <= value <= INT_MAX else Fraction(value), part)
        if not isinstance(value, dict):
            raise part.error("expected an expression")
        if "op" not in value and value.get("constant") in ("e", "π"):
            return constant(Fraction(math.e if value["constant"] == "e" else math.pi), part)
        if "distribution" in value:
            raise part.error("sampling from a distribution is not supported; give each outcome a destination")
        if (op := part.text("op")) == "call":
            return self._call(part, changed, arguments, depth)
        keys = ("left", "right") if op in _BINARY else ("if", "then", "else") if op == "ite" else ("exp",)
        if len(keys) == 1 and op not in (*_UNARY, "abs", "sgn", "trc"):
            raise part.error(f"the operator {op:.20} is not supported")
        operands = [self.expression(part.member(key), changed, arguments, depth + 1) for key in keys]
        made = self._derived(part, op, *operands)
        if made.size > MAX_SIZE:
            raise part.error(f"written out, this is past the limit of {MAX_SIZE:,} operators")
        return made

    def _derived(self, at: Part, op: str, *operands: Expression) -> Expression:
        def apply(core: str, *given: Expression) -> Expression:
            return applied(self.scope, at, core, given, op)

        if op not in ("abs", "sgn", "trc"):
            return apply(_BINARY.get(op) or _UNARY.get(op, "?"), *operands)
        (x,), zero = operands, constant(0, at)
        if op == "abs":
            return apply("max", x, apply("negate", x))
        if op == "trc":
            return apply("?", apply("<", x, zero), apply("ceil", x), apply("floor", x))
        return apply("?", apply("<", x, zero), constant(-1, at), apply("?", apply("<", zero, x), constant(1, at), zero))

    def _call(self, part: Part, changed: Values, arguments: Values, depth: int) -> Expression:
        name = part.text("function")
        home = self if name in self._functions or self.outer is None else self.outer
        if (function := home._functions.get(name)) is None or name in home._open:
            raise part.error(
                f"unknown function {name:.60}" if function is None else f"{name} calls itself, which is not supported"
            )
        parameters, given = list(function.each("parameters", "name type")), list(part.each("args"))
        if len(parameters) != len(given):
            raise part.error(f"{name} takes {len(parameters)} arguments, not {len(given)}")
        if not given and not changed and name in home._calls:
            return home._calls[name]
        own = {
            parameter.text("name"): typed(
                self.scope, at, self.expression(at, changed, arguments, depth + 1), home.type_of(parameter)[0], "this"
            )
            for parameter, at in zip(parameters, given, strict=True)
        }
        home._open.add(name)
        try:
            made = home.expression(body := function.member("body"), changed, own, depth + 1)
        finally:
            home._open.remove(name)
        made = typed(self.scope, body, made, home.type_of(function)[0], "this")
        return made if given or changed else home._calls.setdefault(name, made)
