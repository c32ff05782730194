"""The typing rules, and each operator that a front end may use, in terms of the core ones."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

from verishield.program import expressions as core
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, FrontEnd, Place

_ARITY = dict.fromkeys(["&", "|", "min", "max"], 0) | dict.fromkeys(["!", "negate", "floor", "ceil", "round"], 1)
"""How many operands each operator takes, or 0 for any number."""
_ARITY |= dict.fromkeys(["=>", "<=>", "=", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "^", "mod", "log"], 2)
_ARITY["?"] = 3
_ON_INTS = {"=": BOOL, "<": BOOL, "<=": BOOL, "+": INT, "-": INT}
_ARTICLE = {BOOL: "a Boolean", INT: "an int", DOUBLE: "a double"}


def typed(front_end: FrontEnd, at: Place, expression: Expression, kind: str, role: str) -> Expression:
    """An expression that must have this type. An int serves as a double."""
    if kind == DOUBLE and expression.type == INT:
        return core.as_double(expression)
    if expression.type != kind:
        hint = "; use floor, ceil or round" if (kind, expression.type) == (INT, DOUBLE) else ""
        cause = f"type error: {role} must be {_ARTICLE[kind]}, but this is {_ARTICLE[expression.type]}{hint}"
        raise front_end.error(at, cause)
    return expression


def applied(front_end: FrontEnd, at: Place, op: str, operands: Sequence[Expression], spelling: str = "") -> Expression:
    """An operator on operands whose types are checked. A type error calls it by its `spelling`, if it has one."""
    if op in _ON_INTS and len(operands) == 2 and operands[0].type == operands[1].type == INT:  # most of a large file
        return core.operation(op, _ON_INTS[op], at, operands[0], operands[1])
    if not operands or _ARITY.get(op) not in (0, len(operands)):
        raise front_end.error(at, f"there is no operator {spelling or op} that takes {len(operands)} operands")
    logical = op in ("&", "|", "!", "=>", "<=>") or (op in ("=", "!=", "?") and operands[-2].type == BOOL)
    kinds = (BOOL,) if logical else (INT,) if op == "mod" else (INT, DOUBLE)
    for index, operand in enumerate(operands):
        allowed = (BOOL,) if op == "?" and not index else kinds
        if operand.type not in allowed:
            wanted = "numbers" if len(allowed) > 1 else "Booleans" if BOOL in allowed else "ints"
            cause = f"type error: '{spelling or op}' takes {wanted}, but got {_ARTICLE[operand.type]}"
            raise front_end.error(at, cause)
    return _in_core(op, at, *operands)


def _in_core(op: str, at: Place, *operands: Expression) -> Expression:
    first = operands[0]
    match op:
        case "&" | "|":
            return core.junction(op, at, operands)
        case "=>":
            return core.junction("|", at, [core.negation(first), operands[1]])
        case "!":
            return core.negation(first)
        case "!=":
            return core.negation(_in_core("=", at, *operands))
        case "<=>":
            return core.operation("=", BOOL, at, *operands)
        case ">" | ">=":
            return _in_core(op.replace(">", "<"), at, *operands[::-1])
        case "negate":
            return _in_core("-", at, core.constant(0, at), first)
        case "min" | "max" if len(operands) != 2:
            return reduce(lambda left, right: _in_core(op, at, left, right), operands)
        case "floor" | "ceil" | "round" if first.type == INT:
            return first
        case "floor":
            return core.operation(op, INT, at, first)
        case "ceil":
            return _in_core("negate", at, _in_core("floor", at, _in_core("negate", at, first)))
        case "round":
            return _in_core("floor", at, _in_core("+", at, first, core.constant(Fraction(1, 2), at)))
    *condition, left, right = operands
    if left.type != right.type or op in ("/", "log"):
        left, right = core.as_double(left), core.as_double(right)
    return core.operation(op, BOOL if op in ("=", "<", "<=") else left.type, at, *condition, left, right)
