"""The two back ends. z3 decides a query; sympy decides whether two rational functions are the same."""

import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, override

import sympy
import z3

from verishield.theory.kernel.terms import Term, lift

Status = Literal["proved", "refuted", "assumed", "unknown"]

_FIELD = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass(frozen=True)
class Obligation:
    """One question to a back end, and its answer."""

    name: str
    backend: str
    status: Status
    claim: Term
    query: str = ""
    """SMT-LIB that is unsatisfiable if the step is right. For z3 it is the very text that was solved."""
    detail: str = ""

    @override
    def __str__(self) -> str:
        return f"{self.name}: {self.status} ({self.backend})" + (f": {self.detail}" if self.detail else "")


def ask_z3(query: str, seconds: float) -> tuple[Status, str]:
    solver = z3.SimpleSolver(ctx=z3.Context())  # a context of its own, so that no answer depends on earlier queries
    solver.set(timeout=max(1, round(seconds * 1000)), ctrl_c=False)
    solver.from_string(query)
    answer = solver.check()
    if answer == z3.unsat:
        return "proved", ""
    if answer == z3.sat:
        model = solver.model()
        values = sorted(f"{name} = {model[name]}" for name in model if name.arity() == 0)
        return "refuted", "the step does not follow from its premises" + (" at " if values else "") + ", ".join(values)
    return "unknown", solver.reason_unknown()


def ask_sympy(left: Term, right: Term) -> tuple[Status, str, list[Term]]:
    """Whether the sides agree wherever none of the divisors, which are returned, is zero.

    sympy sees only + - * / over fresh symbols, so its conventions for powers and logarithms play no part.
    The divisors are read from the terms before sympy can cancel them.
    """
    atoms: dict[Term, sympy.Symbol] = {}
    divisors: dict[Term, sympy.Expr] = {}

    def expression(term: Term) -> sympy.Expr:
        if isinstance(term.data, Fraction):
            return sympy.Rational(term.data.numerator, term.data.denominator)
        if term.op not in _FIELD:
            return atoms.setdefault(term, sympy.Symbol(f"x{len(atoms)}"))
        first, second = map(expression, term.args)
        if term.op == "/":
            divisors[term.args[1]] = second
        return _FIELD[term.op](first, second)

    difference = expression(lift(left) - right)
    if any(sympy.cancel(divisor) == 0 for divisor in divisors.values()):
        return "unknown", "a divisor is always zero", []
    rest = sympy.cancel(difference)
    if rest != 0:
        return "unknown", f"the sides differ by {rest}, where {dict(zip(atoms.values(), atoms, strict=True))}", []
    return "proved", "", [divisor for divisor in divisors if not isinstance(divisor.data, Fraction)]
