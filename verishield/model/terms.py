"""Formulas over a model's variables, in exact arithmetic. Equal terms are one object, so `is` compares them.

A variable is an integer, known by its place; a Boolean variable is 0 or 1. Every term has a value in every state:
x/0 is 0, and so is mod(x,m) unless m is positive. The model's own failures are a formula of their own.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, override
from weakref import WeakValueDictionary

from verishield.errors import UndecidedError
from verishield.model.operators import OPERATIONS

BOOL, INT, REAL = "Bool", "Int", "Real"
MAX_DEPTH = 200
MAX_SIZE = 20_000_000
"""The most operators in a formula, with shared parts counted in full."""

State = Sequence[int]

_SORTS: dict[tuple[str, ...], str] = {
    **{(op, sort, sort): sort for op in ("+", "-", "*", "min", "max") for sort in (INT, REAL)},
    **{(op, sort, sort): BOOL for op in ("=", "<", "<=") for sort in (INT, REAL)},
    **{("?", BOOL, sort, sort): sort for sort in (BOOL, INT, REAL)},
    ("=", BOOL, BOOL): BOOL,
    ("!", BOOL): BOOL,
    ("/", REAL, REAL): REAL,
    ("mod", INT, INT): INT,
    ("floor", REAL): INT,
    ("real", INT): REAL,
}


class Term:
    """`value` is a constant's value or a variable's place. Make terms with the functions below."""

    __slots__ = ("__weakref__", "args", "depth", "op", "size", "sort", "value")

    def __init__(self, op: str, sort: str, args: tuple[Term, ...], value: Any) -> None:
        self.op, self.sort, self.args, self.value = op, sort, args, value
        self.size: int = 1 + sum([arg.size for arg in args])
        self.depth: int = 1 + max([arg.depth for arg in args], default=0)
        if self.depth > MAX_DEPTH or self.size > MAX_SIZE:
            raise UndecidedError(
                f"a formula is past the symbolic engine's limits of {MAX_DEPTH} levels and {MAX_SIZE:,} operators"
            )

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return _term, (self.op, self.sort, self.args, self.value)

    def __invert__(self) -> Term:
        return make("!", self)

    def __and__(self, other: Term) -> Term:
        return all_of([self, other])

    def __or__(self, other: Term) -> Term:
        return any_of([self, other])


_living: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


def _term(op: str, sort: str, args: tuple[Term, ...] = (), value: Any = None) -> Term:
    key = op, sort, args, value
    return _living.get(key) or _living.setdefault(key, Term(*key))


def const(value: int | Fraction) -> Term:
    """A constant of the sort of `value`."""
    return _term("const", {bool: BOOL, int: INT, Fraction: REAL}[type(value)], (), value)


def var(place: int) -> Term:
    """A variable."""
    return _term("var", INT, (), place)


TRUE, FALSE = const(True), const(False)


def make(op: str, *args: Term) -> Term:
    """An operation, folded where that is plain. Operands of the wrong sorts raise KeyError."""
    if op in ("&", "|"):
        return _junction(op, args)
    sort = _SORTS[op, *[arg.sort for arg in args]]
    if op == "?":
        if args[0].op == "const" or args[1] is args[2]:
            return args[1] if args[0].value else args[2]
    elif args[0].op == args[-1].op == "const":
        return const(OPERATIONS[op](*[arg.value for arg in args]))
    elif op == "!" and args[0].op == "!":
        return args[0].args[0]
    return _term(op, sort, args)


def all_of(parts: Iterable[Term]) -> Term:
    """The conjunction."""
    return _junction("&", parts)


def any_of(parts: Iterable[Term]) -> Term:
    """The disjunction."""
    return _junction("|", parts)


def _junction(op: str, parts: Iterable[Term]) -> Term:
    decisive, neutral = (TRUE, FALSE) if op == "|" else (FALSE, TRUE)
    kept = dict.fromkeys(inner for part in parts for inner in (part.args if part.op == op else (part,)))
    kept.pop(neutral, None)
    if any(part.sort != BOOL for part in kept):
        raise KeyError(op)
    if decisive in kept:
        return decisive
    return _term(op, BOOL, tuple(kept)) if len(kept) > 1 else next(iter(kept), neutral)


def balanced(op: str, terms: Sequence[Term]) -> Term:
    """An associative operator over one or more terms, as a tree of logarithmic depth."""
    half = len(terms) // 2
    return make(op, balanced(op, terms[:half]), balanced(op, terms[half:])) if half else terms[0]


def between(low: int, term: Term, high: int) -> Term:
    """low ≤ term ≤ high."""
    return make("<=", const(low), term) & make("<=", term, const(high))


def subterms(roots: Iterable[Term]) -> list[Term]:
    """Each part of these terms once, after its own parts."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        for arg in term.args:
            if arg not in found:
                visit(arg)
        found[term] = None

    for root in roots:
        visit(root)
    return list(found)


class Values(dict[Term, Any]):
    """The value of any term in one state, worked out when it is asked for."""

    def __init__(self, state: State) -> None:
        self.state = state

    def __missing__(self, term: Term) -> Any:
        op, args = term.op, term.args
        if not args:
            value = term.value if op == "const" else self.state[term.value]
        elif op in ("&", "|"):
            value = (all if op == "&" else any)(map(self.__getitem__, args))
        elif op == "?":
            value = self[args[1] if self[args[0]] else args[2]]
        else:
            value = OPERATIONS[op](*[self[arg] for arg in args])
        self[term] = value
        return value


class Substitution(dict[Term, Term]):
    """Any term, with these terms in the place of its variables."""

    def __init__(self, values: Sequence[Term]) -> None:
        self.update({var(place): value for place, value in enumerate(values)})

    def __missing__(self, term: Term) -> Term:
        args = tuple([self[arg] for arg in term.args])
        made = self[term] = term if args == term.args else make(term.op, *args)
        return made


def to_rows(roots: Sequence[Term]) -> tuple[list[list[Any]], list[int]]:
    """Terms as JSON data: a row for each part, which refers to earlier rows; and the rows of the roots."""
    number = {term: row for row, term in enumerate(subterms(roots))}
    rows: list[list[Any]] = []
    for term in number:
        if term.op == "const" and term.sort == REAL:
            rows.append(["ratio", *map(hex, term.value.as_integer_ratio())])
        else:
            rows.append([term.op, *([number[arg] for arg in term.args] or [term.value])])
    return rows, [number[root] for root in roots]


def from_rows(rows: list[list[Any]], variables: int) -> list[Term]:
    """The term of each row. Nothing but numbers is taken from the data, and a damaged row raises anything."""
    terms: list[Term] = []
    for op, *cells in rows:
        if op == "ratio":
            terms.append(const(Fraction(*[int(cell, 16) for cell in cells])))
        elif op == "const":
            terms.append(const(*cells))
        elif op == "var":
            terms.append(var(range(variables)[cells[0]]))
        else:
            terms.append(make(op, *[terms[cell] for cell in cells]))
        last = terms[-1]
        if last.op == "const" and max(map(abs, last.value.as_integer_ratio())).bit_length() > 10_000:
            raise ValueError("a number is too long")
    return terms
