"""Rewrites a formula for a language whose integers have 32 bits: whatever could pass them is done in reals."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import product

from verishield.model.terms import BOOL, INT, OPERATIONS, Term, const, make, subterms
from verishield.model.valuations import Variable

Span = tuple[Fraction, Fraction]

_LIMIT, _ZERO = 2**31, const(Fraction())
_ANY = Fraction(-(_LIMIT**2)), Fraction(_LIMIT**2)
"""Stands for a span that is not known."""


def widened(root: Term, variables: Sequence[Variable]) -> Term:
    """A term of equal value within the variables' ranges, in which no sum, difference or product overflows."""
    spans, made = dict[Term, Span](), dict[Term, Term]()
    for term in subterms([root]):
        op, args = term.op, [made[arg] for arg in term.args]
        wide = False
        if term.sort != BOOL:
            low, high = spans[term] = _span(term, [spans[arg] for arg in term.args if arg.sort != BOOL], variables)
            wide = op in ("+", "-", "*", "const") and (low < -_LIMIT or high >= _LIMIT)
        if not args:
            made[term] = _real(term) if wide else term
        elif op == "real":
            made[term] = _real(args[0])
        elif not wide and all(new.sort == old.sort for new, old in zip(args, term.args, strict=True)):
            made[term] = make(op, *args)
        elif op == "mod":
            value, modulus = map(_real, args)
            rest = make("-", value, make("*", modulus, _real(make("floor", make("/", value, modulus)))))
            made[term] = make("?", make("<=", modulus, _ZERO), _ZERO, rest)
        else:
            made[term] = make(op, *map(_real, args))
    return made[root]


def _real(term: Term) -> Term:
    return make("real", term) if term.sort == INT else term


def _span(term: Term, parts: list[Span], variables: Sequence[Variable]) -> Span:
    """Bounds on a number, from those on its operands."""
    if term.op == "var":
        ends = [variables[term.value].low, variables[term.value].high]
    elif term.op == "const":
        ends = [term.value]
    elif term.op == "mod":
        ends = [0, max(parts[1][1] - 1, 0)]
    elif term.op == "/" and parts[1][0] <= 0 <= parts[1][1]:
        return _ANY
    elif term.op == "?":
        ends = [*parts[0], *parts[1]]
    else:  # each of the others has its extremes at the corners
        ends = [OPERATIONS[term.op](*corner) for corner in product(*parts)]
    return Fraction(min(ends)), Fraction(max(ends))
