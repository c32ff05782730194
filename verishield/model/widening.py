"""Rewrites a formula for a language whose integers have 32 bits: whatever could pass them is done in reals."""

from collections.abc import Sequence
from fractions import Fraction

from verishield.model.operators import Span, enclosure
from verishield.model.terms import BOOL, INT, Term, const, make, subterms
from verishield.model.valuations import Variable

_LIMIT, _ZERO = 2**31, const(Fraction())
_ANY = Fraction(-(_LIMIT**2)), Fraction(_LIMIT**2)
"""Stands for a span that is not known."""


def widened(root: Term, variables: Sequence[Variable]) -> Term:
    """A term of equal value within the variables' ranges, in which no sum, difference or product overflows."""
    spans, made = dict[Term, Span](), dict[Term, Term]()
    for term in subterms([root]):
        op, args = term.op, [made[arg] for arg in term.args]
        low, high = spans[term] = _span(term, [spans[arg] for arg in term.args], variables)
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
    if term.sort == BOOL:
        return 0, 1
    if term.op == "var":
        return variables[term.value].low, variables[term.value].high
    if term.op == "const":
        return term.value, term.value
    return _ANY if term.op == "/" and parts[1][0] <= 0 <= parts[1][1] else enclosure(term.op, parts)
