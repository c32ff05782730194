"""Formulas as text: SMT-LIB, PRISM and Python."""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, override

from verishield.model.terms import BOOL, INT, Term, Values, const, make, subterms
from verishield.model.valuations import Variable
from verishield.model.widening import widened

_SMT = {"&": "and", "|": "or", "!": "not", "?": "ite", "real": "to_real", "floor": "to_int"}
_MIRRORED = {"<": ">", "<=": ">=", "=": "="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "=": "!="}
_CHOICE, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(8)
_POWER = {"|": _OR, "&": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}


def places(count: int) -> list[str]:
    """Names for variables that hold none of the user's text."""
    return [f"v{place}" for place in range(count)]


def _may_fail(term: Term) -> bool:
    """Whether this is a division or a remainder that needs a test of its divisor."""
    return term.op in ("/", "mod") and not (term.args[1].op == "const" and term.args[1].value > 0)


def _worth_a_name(terms: list[Term], least: int) -> set[Term]:
    uses = Counter([arg for term in terms for arg in term.args])
    uses.update([arg for term in terms if term.op in ("min", "max") or _may_fail(term) for arg in term.args])
    return {term for term, count in uses.items() if count > 1 and term.size > least}


def smtlib(root: Term) -> str:
    """A term over the integers v0, v1, ..."""
    terms, text, lets = subterms([root]), dict[Term, str](), list[str]()
    named = _worth_a_name(terms, 7)
    for term in terms:
        text[term] = _smt(term, [text[arg] for arg in term.args])
        if term in named:
            lets.append(f"(let ((t{len(lets)} {text[term]})) ")
            text[term] = f"t{len(lets) - 1}"
    return "".join(lets) + text[root] + ")" * len(lets)


def _smt(term: Term, args: list[str]) -> str:
    op, value = term.op, term.value
    if op == "var":
        return f"v{value}"
    if op == "const":
        if term.sort == BOOL:
            return str(value).lower()
        size = str(abs(value)) if term.sort == INT else f"(/ {abs(value.numerator)}.0 {value.denominator}.0)"
        return f"(- {size})" if value < 0 else size
    if op in ("min", "max"):
        return f"(ite ({'<=' if op == 'min' else '>='} {args[0]} {args[1]}) {args[0]} {args[1]})"
    text = f"({_SMT.get(op, op)} {' '.join(args)})"
    if _may_fail(term):
        return f"(ite (= {args[1]} 0.0) 0.0 {text})" if op == "/" else f"(ite (<= {args[1]} 0) 0 {text})"
    return text


class _Infix:
    """PRISM's notation, with few brackets. Subclasses give other spellings."""

    AND, OR, NOT, EQUALS, CHOICE = " & ", " | ", "!", "=", "{0} ? {1} : {2}"

    def __init__(self, variables: Sequence[Variable], names: Sequence[str]) -> None:
        self.variables, self.names = variables, names
        self.known: dict[Term, tuple[str, int]] = {}

    def text(self, term: Term, least: int = _CHOICE) -> str:
        """In brackets if it binds less tightly than `least`."""
        if term not in self.known:
            self.known[term] = self._written(term)
        text, power = self.known[term]
        return text if power >= least else f"({text})"

    def _written(self, term: Term) -> tuple[str, int]:
        op, args = term.op, term.args
        if op == "const":
            return self._constant(term.value)
        if op == "var":
            return self._variable(term.value)
        if op in _MIRRORED or (op == "!" and args[0].op in _MIRRORED):
            return self._comparison(args[0] if op == "!" else term, op == "!")
        if op == "!":
            return self.NOT + self.text(args[0], _ATOM), _NOT
        if op in ("&", "|"):
            return (self.AND if op == "&" else self.OR).join([self.text(arg, _NOT) for arg in args]), _POWER[op]
        if op == "?":
            return self.CHOICE.format(*[self.text(arg, _OR) for arg in args]), _CHOICE
        if _may_fail(term):
            test = make("=" if op == "/" else "<=", args[1], const(Fraction() if op == "/" else 0))
            return self.CHOICE.format(self.text(test, _OR), "0", self._arithmetic(op, args)[0]), _CHOICE
        return self._arithmetic(op, args)

    def _comparison(self, term: Term, negated: bool) -> tuple[str, int]:
        op, (left, right) = term.op, term.args
        if left.op == "const":
            op, left, right = _MIRRORED[op], right, left
        if left.op == "var" and right.op == "const" and self.variables[left.value].boolean:
            off, on = (Values([value] * len(self.names))[term] != negated for value in (0, 1))
            if off != on:
                return (self.names[left.value], _ATOM) if on else (self.NOT + self.names[left.value], _NOT)
        op = _NEGATED[op] if negated else op
        return f"{self.text(left, _SUM)} {self.EQUALS if op == '=' else op} {self.text(right, _SUM)}", _COMPARISON

    def _arithmetic(self, op: str, args: Sequence[Term]) -> tuple[str, int]:
        if op in _POWER:
            power = _POWER[op]
            sign = f" {op} " if power == _SUM else op
            return self.text(args[0], power) + sign + self.text(args[1], power + 1), power
        if op == "real":  # so that what follows cannot overflow 32 bits
            return f"1.0*{self.text(args[0], _ATOM)}", _PRODUCT
        return f"{op}({', '.join(map(self.text, args))})", _ATOM

    def _variable(self, place: int) -> tuple[str, int]:
        name = self.names[place]
        return (f"{name} ? 1 : 0", _CHOICE) if self.variables[place].boolean else (name, _ATOM)

    def _constant(self, value: Any) -> tuple[str, int]:
        wide = max(abs(value.numerator), value.denominator) >= 2**31
        text = "/".join(part + ".0" * wide for part in str(value).lower().split("/"))
        return text, _SUM if value < 0 else _PRODUCT if "/" in text else _ATOM


class _Python(_Infix):
    AND, OR, NOT, EQUALS, CHOICE = " and ", " or ", "not ", "==", "{1} if {0} else {2}"

    @override
    def _arithmetic(self, op: str, args: Sequence[Term]) -> tuple[str, int]:
        if op == "real":
            return f"Fraction({self.text(args[0])})", _ATOM
        if op == "/":
            return f"Fraction({self.text(args[0])}, {self.text(args[1])})", _ATOM
        if op in ("mod", "floor"):
            rest = f"% {self.text(args[1], _ATOM)}" if op == "mod" else "// 1"
            return f"{self.text(args[0], _ATOM)} {rest}", _PRODUCT
        return super()._arithmetic(op, args)

    @override
    def _variable(self, place: int) -> tuple[str, int]:
        return self.names[place], _ATOM

    @override
    def _constant(self, value: Any) -> tuple[str, int]:
        return repr(value), _SUM if value < 0 else _ATOM


def prism(term: Term, variables: Sequence[Variable]) -> str:
    """A PRISM expression."""
    return _Infix(variables, [v.name for v in variables]).text(widened(term, variables))


def python(roots: Sequence[Term], variables: Sequence[Variable], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Statements that give names to large parts, and then an expression for each root. They may use `Fraction`."""
    terms, writer, statements = subterms(roots), _Python(variables, names), list[str]()
    named = _worth_a_name(terms, 40)
    for term in terms:
        if term in named or term.depth > 30:  # Python's parser takes only so many brackets
            statements.append(f"_{len(statements)} = {writer.text(term)}")
            writer.known[term] = f"_{len(statements) - 1}", _ATOM
    return statements, [writer.text(root) for root in roots]


def compiled(roots: Sequence[Term], variables: Sequence[Variable]) -> Callable[..., list[Any]]:
    """A function from the variables' values to the roots' values. Its source holds only operators and numbers."""
    names = places(len(variables))
    statements, results = python(roots, variables, names)
    scope: dict[str, Any] = {"__builtins__": {}, "Fraction": Fraction, "min": min, "max": max}
    exec("\n ".join([f"def values({', '.join(names)}):", *statements, f"return [{', '.join(results)}]"]), scope)
    function: Callable[..., list[Any]] = scope["values"]
    return function
