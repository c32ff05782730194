"""First-order terms over booleans, integers and reals, with finite sums and products.

Nothing is simplified when a term is built. A bound variable is a de Bruijn index, so substitution cannot capture,
and terms that differ only in the names of bound variables are equal. Integers are a subset of the reals.
`x / 0` and `x ** n` for n < 0 are numbers about which nothing is known, as is `log(x)` for x <= 0. `0 ** 0` is 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import NoReturn, override

from verishield.errors import VerishieldError
from verishield.theory.kernel.notation import plain


class RuleError(VerishieldError):
    """A term is ill-formed, or the premises of a rule do not fit its conclusion."""

    exit_status = 3


class Sort(Enum):
    """The type of a term."""

    BOOL = "Bool"
    INT = "Int"
    REAL = "Real"

    def within(self, other: Sort) -> bool:
        """Whether every value of this sort is one of the other."""
        return self is other or (self is Sort.INT and other is Sort.REAL)


BOOL, INT, REAL = Sort.BOOL, Sort.INT, Sort.REAL
BINDERS = ("forall", "sum", "product")
"""Each binds one variable, in its last argument."""


@dataclass(frozen=True)
class Symbol:
    """An uninterpreted function. With no arguments it is a variable."""

    name: str
    domain: tuple[Sort, ...]
    sort: Sort

    def __post_init__(self) -> None:
        if not (type(self.name) is str and self.name.isascii() and self.name.isidentifier()):
            raise RuleError(f"{self.name!r} is not a name")
        if type(self.domain) is not tuple or any(type(sort) is not Sort for sort in (*self.domain, self.sort)):
            raise RuleError(f"{self.name} needs a tuple of sorts and a sort")

    def __call__(self, *arguments: Like) -> Term:
        return Term("apply", tuple(map(lift, arguments)), self)


def _operator(op: str, reflected: bool = False) -> Callable[[Term, Like], Term]:
    """The method for a binary operator."""
    return lambda self, other: make(op, other, self) if reflected else make(op, self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A well-sorted term. `==` compares structure; `eq` makes an equation."""

    op: str
    args: tuple[Term, ...] = ()
    data: Symbol | Fraction | Sort | tuple[int, Sort] | None = None
    """The symbol applied, the number, the sort that a binder binds, or a bound variable's index and sort."""
    label: str = ""
    """How a binder's variable is printed. It has no meaning."""
    sort: Sort = field(init=False)
    symbols: frozenset[Symbol] = field(init=False)
    loose: frozenset[tuple[int, Sort]] = field(init=False)
    """The bound variables whose binders are outside this term."""
    _hash: int = field(init=False)

    def __post_init__(self) -> None:
        if type(self.op) is not str or type(self.args) is not tuple or any(type(a) is not Term for a in self.args):
            raise RuleError("a term needs an operation and a tuple of terms")
        object.__setattr__(self, "sort", _sort(self))
        loose = [argument.loose for argument in self.args]
        if self.op in BINDERS:
            if any(index == 0 and sort is not self.data for index, sort in loose[-1]):
                raise RuleError("a bound variable is used at another sort than its binder's")
            loose[-1] = frozenset((index - 1, sort) for index, sort in loose[-1] if index)
        own_index = frozenset([self.data] if isinstance(self.data, tuple) else [])
        own_symbol = frozenset([self.data] if isinstance(self.data, Symbol) else [])
        object.__setattr__(self, "loose", own_index.union(*loose))
        object.__setattr__(self, "symbols", own_symbol.union(*(argument.symbols for argument in self.args)))
        object.__setattr__(self, "_hash", hash((self.op, self.args, self.data)))

    @override
    def __init_subclass__(cls) -> NoReturn:
        raise RuleError("Term cannot be subclassed")

    @override
    def __hash__(self) -> int:
        return self._hash

    @override
    def __eq__(self, other: object) -> bool:
        return type(other) is Term and (self.op, self.data, self.args) == (other.op, other.data, other.args)

    @override
    def __repr__(self) -> str:
        return plain(self)

    def __bool__(self) -> NoReturn:
        raise RuleError("a term has no truth value: write (a <= b) & (b <= c), not a <= b <= c, `and`, `or` or `not`")

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __le__, __lt__, __ge__, __gt__ = _operator("<="), _operator("<"), _operator(">="), _operator(">")
    __and__, __or__ = _operator("and"), _operator("or")

    def __abs__(self) -> Term:
        return make("abs", self)

    def __invert__(self) -> Term:
        return make("not", self)


type Like = Term | int | Fraction


def _signature(term: Term) -> tuple[tuple[Sort, ...], Sort]:
    """The sorts that the operation takes, and the sort that it gives."""
    number = REAL if any(argument.sort is REAL for argument in term.args) else INT
    match term.op, term.data:
        case "apply", Symbol() as symbol if type(symbol) is Symbol:
            return symbol.domain, symbol.sort
        case "number", Fraction() as value if type(value) is Fraction:
            return (), INT if value.denominator == 1 else REAL
        case "bound", tuple((int() as index, Sort() as sort)) if index >= 0:
            return (), sort
        case "forall", Sort():
            return (BOOL,), BOOL
        case "sum" | "product", Sort.INT:
            return (INT, REAL), REAL
        case "+" | "-" | "*", None:
            return (REAL, REAL), number
        case "abs", None:
            return (REAL,), number
        case "ite", None:
            return (BOOL, REAL, REAL), number
        case "/", None:
            return (REAL, REAL), REAL
        case "power", None:
            return (REAL, INT), REAL
        case "log" | "ceil_log2", None:
            return (REAL,), REAL if term.op == "log" else INT
        case "=" | "<=" | "<" | ">=" | ">", None:
            return (REAL, REAL), BOOL
        case "and" | "or", None:
            return (BOOL,) * len(term.args), BOOL
        case "=>", None:
            return (BOOL, BOOL), BOOL
        case "not", None:
            return (BOOL,), BOOL
    raise RuleError(f"there is no operation {term.op!r} with {term.data!r}")


def _sort(term: Term) -> Sort:
    wanted, result = _signature(term)
    given = [argument.sort for argument in term.args]
    if len(given) != len(wanted) or not all(map(Sort.within, given, wanted)):
        name = term.data.name if isinstance(term.data, Symbol) else term.op
        raise RuleError(f"{name} takes {[sort.value for sort in wanted]}, not {[sort.value for sort in given]}")
    return result


def lift(value: Like) -> Term:
    """A term from an exact number. A float is refused, and so is the bool that `==` gives by mistake."""
    if isinstance(value, Term):
        return value
    if type(value) not in (int, Fraction):
        raise RuleError(f"{value!r} is not a term, an int or a Fraction")
    return Term("number", (), Fraction(value))


def make(op: str, *arguments: Like) -> Term:
    return Term(op, tuple(map(lift, arguments)))


def variables(names: str, sort: Sort) -> tuple[Term, ...]:
    return tuple(Symbol(name, (), sort)() for name in names.split())


def symbol_of(variable: Term) -> Symbol:
    if type(variable) is not Term or not isinstance(variable.data, Symbol) or variable.args:
        raise RuleError(f"{variable!r} is not a variable")
    return variable.data


def eq(left: Like, right: Like) -> Term:
    return make("=", left, right)


def implies(condition: Term, consequence: Term) -> Term:
    return make("=>", condition, consequence)


def all_of(*parts: Term) -> Term:
    return make("and", *parts)


def ite(condition: Term, then: Like, otherwise: Like) -> Term:
    return make("ite", condition, then, otherwise)


def log(value: Like) -> Term:
    return make("log", value)


def _rewrite(term: Term, change: Callable[[Term, int], Term], wanted: Callable[[Term], bool], depth: int = 0) -> Term:
    """Apply `change` from the leaves up, to the wanted subterms, with the number of binders above each."""
    if not wanted(term):
        return term
    body = len(term.args) - 1 if term.op in BINDERS else None
    arguments = tuple(_rewrite(a, change, wanted, depth + (place == body)) for place, a in enumerate(term.args))
    return change(Term(term.op, arguments, term.data, term.label) if arguments else term, depth)


def _shift(term: Term, by: int) -> Term:
    """The same term, placed under `by` more binders."""

    def change(part: Term, depth: int) -> Term:
        if isinstance(part.data, tuple) and part.data[0] >= depth:
            return Term("bound", (), (part.data[0] + by, part.data[1]))
        return part

    return _rewrite(term, change, lambda part: bool(part.loose))


type Meaning = tuple[Sequence[Term], Term]
"""A function as its parameters and its body."""


def substitute(term: Term, meanings: Mapping[Symbol, Meaning]) -> Term:
    """Replace variables and functions, all at once."""

    def change(part: Term, depth: int) -> Term:
        if not isinstance(part.data, Symbol) or part.data not in meanings:
            return part
        parameters, body = meanings[part.data]
        if tuple(p.sort for p in parameters) != part.data.domain or not body.sort.within(part.data.sort):
            raise RuleError(f"{body!r} does not have the sort of {part.data.name}")
        arguments = {symbol_of(parameter): ((), value) for parameter, value in zip(parameters, part.args, strict=True)}
        return substitute(_shift(body, depth), arguments)

    return _rewrite(term, change, lambda part: not part.symbols.isdisjoint(meanings))


def replace(term: Term, variable: Term, value: Like) -> Term:
    return substitute(term, {symbol_of(variable): ((), lift(value))})


def _bind(op: str, variable: Term, *arguments: Like) -> Term:
    *outside, body = map(lift, arguments)
    if body.loose:
        raise RuleError("cannot bind in a term that was taken from under another binder")
    body = replace(body, variable, Term("bound", (), (0, variable.sort)))
    return Term(op, (*outside, body), variable.sort, symbol_of(variable).name)


def forall(bound: Sequence[Term], body: Term) -> Term:
    for variable in reversed(bound):
        body = _bind("forall", variable, body)
    return body


def total(index: Term, count: Like, body: Like) -> Term:
    """The sum of `body` over 0 <= index < count."""
    return _bind("sum", index, count, body)


def product(index: Term, count: Like, body: Like) -> Term:
    """The product of `body` over 0 <= index < count."""
    return _bind("product", index, count, body)


def body_at(binder: Term, value: Like) -> Term:
    """A binder's body, with `value` for its variable."""
    inner = lift(value)
    if binder.op not in BINDERS or not isinstance(binder.data, Sort) or binder.loose or inner.loose:
        raise RuleError(f"{binder!r} has no variable to give the value {inner!r}")
    if not inner.sort.within(binder.data):
        raise RuleError(f"{inner!r} is {inner.sort.value}, but {binder.label} is {binder.data.value}")

    def change(part: Term, depth: int) -> Term:
        return inner if part.data == (depth, binder.data) else part

    return _rewrite(binder.args[-1], change, lambda part: bool(part.loose))


def subterms(term: Term) -> Iterator[Term]:
    """The term and its parts, apart from the bodies of binders."""
    yield term
    for argument in term.args[:-1] if term.op in BINDERS else term.args:
        yield from subterms(argument)
