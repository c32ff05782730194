"""Gives names their meaning and expressions their types."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction

from verishield.errors import InputError
from verishield.formats.prism.arithmetic import INT_MAX, UndefinedError, Value, apply
from verishield.formats.prism.expressions import (
    BOOL,
    DOUBLE,
    INT,
    Expression,
    as_double,
    constant,
    junction,
    negation,
    operation,
    variables_in,
)
from verishield.formats.prism.syntax import MAX_DEPTH, Definition, Node
from verishield.formats.prism.tokens import Tokens
from verishield.io.numerals import parse_number

MAX_SIZE = 2_000_000
"""The most operators in one expression, with its formulas written out."""

_ARITY = {"floor": 1, "ceil": 1, "round": 1, "pow": 2, "mod": 2, "log": 2, "min": 0, "max": 0}
_ARTICLE = {BOOL: "a Boolean", INT: "an int", DOUBLE: "a double"}


class Scope:
    """The names of a file, as the file itself or one renamed module sees them."""

    def __init__(self, tokens: Tokens, outer: "Scope | None" = None, renames: Mapping[str, str] | None = None) -> None:
        self.tokens = tokens
        self.outer: Scope = outer or self
        self.renames = renames or {}
        self.definitions: dict[str, Definition] = outer.definitions if outer else {}
        self.known: dict[str, Expression] = {}
        """Variables and given constants, and then whatever has been worked out."""
        self.labels: Mapping[str, Expression] | None = None
        """Only a question about the model may use labels."""
        self._open: set[str] = set()

    def name(self, at: int) -> str:
        """The name at a position, after renaming."""
        return self.renames.get(self.tokens.items[at], self.tokens.items[at])

    def typed(self, node: Node, kind: str, role: str) -> Expression:
        """An expression that must have this type. An int serves as a double."""
        expression = self.expression(node)
        if kind == DOUBLE and expression.type == INT:
            return as_double(expression)
        if expression.type != kind:
            hint = "; use floor, ceil or round" if (kind, expression.type) == (INT, DOUBLE) else ""
            cause = f"type error: {role} must be {_ARTICLE[kind]}, but this is {_ARTICLE[expression.type]}{hint}"
            raise self.tokens.error(node[1], cause)
        return expression

    def value(self, node: Node, kind: str, role: str) -> Value:
        """The value of an expression that must be constant."""
        expression = self.typed(node, kind, role)
        if variables_in(expression):
            raise self.tokens.error(node[1], f"{role} must be constant, but this depends on a variable")
        while expression.op != "const":  # what did not fold has no value: find the operation that says why
            failing = [operand for operand in expression.operands if operand.op != "const"]
            if not failing:
                try:
                    apply(expression.op, *[operand.value for operand in expression.operands])
                except UndefinedError as error:
                    raise self.tokens.error(expression.at, str(error)) from None
            expression = failing[0]
        return expression.value

    def expression(self, node: Node, depth: int = 0) -> Expression:
        """The typed form of a piece of syntax."""
        op, at = node[0], node[1]
        if depth > MAX_DEPTH:
            raise self._too_deep(at)
        if op == "atom":
            return self.known.get(self.tokens.items[at]) or self.atom(at, depth)
        operands = [self.expression(operand, depth + 1) for operand in node[2:]]
        made = self._call(at, operands) if op == "call" else self._operator(op, at, operands)
        if made.size > MAX_SIZE:
            raise self.tokens.error(at, f"with formulas written out, this is past the limit of {MAX_SIZE:,} operators")
        if made.depth > 2 * MAX_DEPTH:
            raise self._too_deep(at)
        return made

    def atom(self, at: int, depth: int = 0) -> Expression:
        """The meaning of a name, a label or a literal."""
        token = self.tokens.items[at]
        if token[0] == '"':
            return self._label(at, token[1:-1])
        if token not in self.known:
            self.known[token] = self._named(at, token, depth) if token.isidentifier() else self._literal(at, token)
        return self.known[token]

    def _too_deep(self, at: int) -> InputError:
        return self.tokens.error(at, f"with formulas written out, this nests deeper than the limit of {MAX_DEPTH:,}")

    def _literal(self, at: int, token: str) -> Expression:
        try:
            value = parse_number(token)
        except ValueError as error:
            raise self.tokens.error(at, str(error)) from None
        if token.isdecimal() and value > INT_MAX:
            raise self.tokens.error(at, f"integer overflow: this does not fit in 32 bits; write {token[:30]}.0")
        return constant(int(value) if token.isdecimal() else value, at)

    def _label(self, at: int, name: str) -> Expression:
        if self.labels is None:
            raise self.tokens.error(at, "a label cannot be used inside the model; make it a formula")
        if name not in self.labels:
            raise self.tokens.error(at, f'unknown label "{name}"; {list_labels(self.labels)}')
        return self.labels[name]

    def _named(self, at: int, token: str, depth: int) -> Expression:
        if token in ("true", "false"):
            return constant(token == "true", at)
        definition = self.definitions.get(token)
        if definition and definition.type == "formula":  # PRISM writes formulas out before it renames
            return self._defined(at, token, depth)
        name = self.name(at)
        if name in self.outer.known:
            return self.outer.known[name]
        if name in self.definitions:
            return self.outer._defined(at, name, depth)
        if self.labels is not None and name in self.labels:
            return self.labels[name]
        names = [known for known in (*self.outer.known, *self.definitions) if known.isidentifier()]
        hint = "".join(f"; is {near} meant?" for near in get_close_matches(name, names, n=1))
        labels = f" ({list_labels(self.labels)})" if self.labels is not None else ""
        raise self.tokens.error(at, f"unknown name {name}{labels}{hint}")

    def _defined(self, at: int, name: str, depth: int) -> Expression:
        definition = self.definitions[name]
        if definition.body is None:
            raise self.tokens.error(at, f"{name} is a variable, but a constant is needed here")
        if name in self._open or len(self._open) > MAX_DEPTH // 2:
            raise (
                self.tokens.error(at, f"{name} is defined in terms of itself")
                if name in self._open
                else self._too_deep(at)
            )
        self._open.add(name)
        if definition.type == "formula":
            made = self.expression(definition.body, depth + 1)
        else:
            made = constant(self.value(definition.body, definition.type, f"the constant {name}"), definition.at)
        self._open.remove(name)
        self.known[name] = made
        return made

    def _require(self, at: int, operands: Sequence[Expression], *kinds: str) -> None:
        for operand in operands:
            if operand.type not in kinds:
                wanted = "numbers" if len(kinds) > 1 else "Booleans" if kinds[0] == BOOL else "ints"
                cause = f"type error: '{self.tokens.items[at]}' takes {wanted}, but got {_ARTICLE[operand.type]}"
                raise self.tokens.error(at, cause)

    def _alike(self, at: int, operands: list[Expression], booleans: bool = False) -> list[Expression]:
        """The operands in one type."""
        first = operands[0].type
        self._require(at, operands, *([BOOL] if booleans and first == BOOL else [INT, DOUBLE]))
        for operand in operands:
            if operand.type != first:
                return list(map(as_double, operands))
        return operands

    def _operator(self, op: str, at: int, operands: list[Expression]) -> Expression:
        if op in ("&", "|", "!", "=>", "<=>"):
            self._require(at, operands, BOOL)
            if op == "=>":
                return junction("|", at, [negation(operands[0]), operands[1]])
            if op == "<=>":
                return operation("=", BOOL, at, *operands)
            return negation(operands[0]) if op == "!" else junction(op, at, operands)
        if op == "?":
            self._require(at, operands[:1], BOOL)
            then, otherwise = self._alike(at, operands[1:], booleans=True)
            return operation(op, then.type, at, operands[0], then, otherwise)
        if op == "negate":
            op, operands = "-", [constant(0, at), *operands]
        left, right = self._alike(at, operands, booleans=op in ("=", "!="))
        if op in ("=", "<", "<="):
            return operation(op, BOOL, at, left, right)
        if op == "!=":
            return negation(operation("=", BOOL, at, left, right))
        if op in (">", ">="):
            return operation(op.replace(">", "<"), BOOL, at, right, left)
        if op in ("/", "log"):
            left, right = as_double(left), as_double(right)
        return operation(op, left.type, at, left, right)

    def _call(self, at: int, operands: list[Expression]) -> Expression:
        name = self.name(at)
        if name not in _ARITY:
            raise self.tokens.error(at, f"the function {name} is not supported; {', '.join(_ARITY)} are")
        if len(operands) != _ARITY[name] and (_ARITY[name] or len(operands) < 2):
            raise self.tokens.error(at, f"{name} takes {_ARITY[name] or '2 or more'}, not {len(operands)}, arguments")
        self._require(at, operands, *([INT] if name == "mod" else [INT, DOUBLE]))
        made = operands[0]
        for operand in operands[1:]:
            made = self._operator("^" if name == "pow" else name, at, [made, operand])
        if len(operands) > 1 or made.type == INT:
            return made
        if name == "round":
            made = operation("+", DOUBLE, at, made, constant(Fraction(1, 2), at))
        if name == "ceil":
            return self._operator("negate", at, [operation("floor", INT, at, self._operator("negate", at, [made]))])
        return operation("floor", INT, at, made)


def list_labels(labels: Mapping[str, Expression]) -> str:
    """The labels that a question may use, for a message."""
    return "the labels are " + ", ".join(f'"{name}"' for name in labels)
