"""Theorems, and the only ways to make one.

A theorem says: whatever its symbols mean, if its hypotheses and assumptions are true, so is its claim.
An assumption is a hypothesis with a name, taken from outside: it is never discharged, and every report lists it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn, override

from verishield.errors import VerishieldError
from verishield.theory.kernel import smtlib, solvers
from verishield.theory.kernel.solvers import Obligation
from verishield.theory.kernel.terms import (
    BOOL,
    INT,
    REAL,
    Like,
    RuleError,
    Term,
    all_of,
    body_at,
    eq,
    forall,
    implies,
    lift,
    log,
    replace,
    symbol_of,
    variables,
)


class UnprovedError(VerishieldError):
    """A back end did not prove an obligation."""

    def __init__(self, obligation: Obligation) -> None:
        super().__init__(str(obligation))
        self.obligation = obligation
        self.exit_status = 1 if obligation.status == "refuted" else 3


@dataclass(frozen=True)
class Assumption:
    """A claim that is taken without proof, under a name and with a reason."""

    name: str
    reason: str
    claim: Term


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Theorem:
    """A claim with what it rests on. Calling it gives values to its outermost quantifiers."""

    claim: Term
    hypotheses: tuple[Term, ...]
    assumptions: tuple[Assumption, ...]
    rule: str
    premises: tuple[Theorem, ...]
    obligation: Obligation | None

    def __init__(self, *_: object, **__: object) -> None:
        raise RuleError("a theorem can only be made by a rule")

    @override
    def __init_subclass__(cls) -> NoReturn:
        raise RuleError("Theorem cannot be subclassed")

    def __call__(self, *values: Like) -> Theorem:
        return specialise(self, *values)

    @override
    def __repr__(self) -> str:
        context = [*(assumption.name for assumption in self.assumptions), *map(repr, self.hypotheses)]
        return f"{'; '.join(context)} ⊢ {self.claim!r}".lstrip()


def genuine(theorem: Theorem) -> Theorem:
    """The theorem, once it is known not to be a look-alike."""
    if type(theorem) is not Theorem:
        raise RuleError(f"{theorem!r} is not a theorem")
    return theorem


def _formula(term: Term) -> Term:
    if type(term) is not Term or term.sort is not BOOL or term.loose:
        raise RuleError(f"{term!r} is not a formula")
    return term


def _theorem(
    rule: str,
    claim: Term,
    premises: Sequence[Theorem] = (),
    *,
    obligation: Obligation | None = None,
    hypotheses: Iterable[Term] | None = None,
    assumptions: Iterable[Assumption] = (),
) -> Theorem:
    """Hypotheses and assumptions are inherited from the premises, unless the rule says otherwise."""
    premises = tuple(map(genuine, premises))
    if hypotheses is None:
        hypotheses = (hypothesis for premise in premises for hypothesis in premise.hypotheses)
    inherited = (assumption for premise in premises for assumption in premise.assumptions)
    theorem = object.__new__(Theorem)
    vars(theorem).update(
        claim=_formula(claim),
        hypotheses=tuple(dict.fromkeys(hypotheses)),
        assumptions=tuple(dict.fromkeys([*inherited, *assumptions])),
        rule=rule,
        premises=premises,
        obligation=obligation,
    )
    return theorem


def _verdict(obligation: Obligation, premises: Sequence[Theorem]) -> Theorem:
    if obligation.status != "proved":
        raise UnprovedError(obligation)
    return _theorem(obligation.backend, obligation.claim, premises, obligation=obligation)


def solve(name: str, claim: Term, *premises: Theorem, seconds: float = 20) -> Theorem:
    """The claim, if z3 finds that it follows from the premises."""
    query = smtlib.query([genuine(premise).claim for premise in premises], _formula(claim))
    status, detail = solvers.ask_z3(query, seconds)
    return _verdict(Obligation(name, "z3", status, claim, query, detail), premises)


def algebra(name: str, left: Term, right: Like) -> Theorem:
    """left = right where no divisor is zero, if sympy finds them to be the same rational function."""
    claim = _formula(eq(left, right))
    status, detail, divisors = solvers.ask_sympy(*claim.args)
    if divisors:
        claim = implies(all_of(*(~eq(divisor, 0) for divisor in divisors)), claim)
    return _verdict(Obligation(name, "sympy", status, claim, smtlib.query([], claim), detail), [])


def assume(name: str, reason: str, claim: Term) -> Theorem:
    """The claim, resting on itself under a name."""
    return _theorem("assumption", claim, assumptions=[Assumption(name, reason, claim)])


def suppose(claim: Term) -> Theorem:
    """φ ⊢ φ."""
    return _theorem("hypothesis", claim, hypotheses=[claim])


def discharge(hypothesis: Term, theorem: Theorem) -> Theorem:
    """From φ ⊢ ψ, conclude ⊢ φ ⇒ ψ."""
    claim = implies(hypothesis, genuine(theorem).claim)
    return _theorem("implication", claim, [theorem], hypotheses=(h for h in theorem.hypotheses if h != hypothesis))


def modus_ponens(implication: Theorem, condition: Theorem) -> Theorem:
    """From φ ⇒ ψ and φ, conclude ψ."""
    claim = genuine(implication).claim
    if claim.op != "=>" or claim.args[0] != genuine(condition).claim:
        raise RuleError(f"{condition!r} is not the condition of {claim!r}")
    return _theorem("modus ponens", claim.args[1], [implication, condition])


def split(theorem: Theorem) -> tuple[Theorem, ...]:
    """The parts of a conjunction."""
    if genuine(theorem).claim.op != "and":
        raise RuleError(f"{theorem.claim!r} is not a conjunction")
    return tuple(_theorem("conjunct", part, [theorem]) for part in theorem.claim.args)


def specialise(theorem: Theorem, *values: Like) -> Theorem:
    """From ∀x φ(x), conclude φ(value)."""
    claim = genuine(theorem).claim
    for value in values:
        if claim.op != "forall":
            raise RuleError(f"{claim!r} has no quantifier left for {value!r}")
        claim = body_at(claim, value)
    return _theorem("instantiation", claim, [theorem])


def generalise(bound: Sequence[Term], theorem: Theorem) -> Theorem:
    """From φ(x), conclude ∀x φ(x), if nothing was supposed or assumed about x."""
    bound = tuple(bound)
    for condition in (*genuine(theorem).hypotheses, *(assumption.claim for assumption in theorem.assumptions)):
        for variable in bound:
            if symbol_of(variable) in condition.symbols:
                raise RuleError(f"cannot generalise {variable!r}: the theorem rests on {condition!r}")
    return _theorem("generalisation", forall(bound, theorem.claim), [theorem])


def induct(n: Term, claim: Term, base: Theorem, step: Theorem) -> Theorem:
    """From φ(0) and ∀n (n ≥ 0 ⇒ φ(n) ⇒ φ(n+1)), conclude ∀n (n ≥ 0 ⇒ φ(n))."""
    if symbol_of(n).sort is not INT:
        raise RuleError(f"induction needs an integer, and {n!r} is not one")
    first = replace(_formula(claim), n, 0)
    following = forall([n], implies(n >= 0, implies(claim, replace(claim, n, n + 1))))
    for role, premise, wanted in ("base", base, first), ("step", step, following):
        if genuine(premise).claim != wanted:
            raise RuleError(f"the induction's {role} must be {wanted!r}, not {premise.claim!r}")
    return _theorem("induction", forall([n], implies(n >= 0, claim)), [base, step])


def unfold(term: Term) -> Theorem:
    """The definition of a sum, product, power or `ceil_log2`, at this term."""
    if type(term) is not Term or term.op not in ("sum", "product", "power", "ceil_log2"):
        raise RuleError(f"{term!r} has no definition to unfold")
    if term.op == "ceil_log2":
        x = term.args[0]
        least = implies(term >= 1, 2**term < 2 * x)
        return _theorem("definition", all_of(term >= 0, 2**term >= x, least))
    count = term.args[1 if term.op == "power" else 0]
    before = count.args[0] if count.op == "+" and count.args[1] == lift(1) else count - 1
    if term.op == "power":
        whole = term.args[0] * term.args[0] ** before
    else:
        shorter, last = Term(term.op, (before, term.args[1]), term.data, term.label), body_at(term, before)
        whole = shorter + last if term.op == "sum" else shorter * last
    empty = eq(term, 0 if term.op == "sum" else 1)
    return _theorem("definition", implies(eq(count, 0), empty) & implies(before >= 0, eq(term, whole)))


def logarithm() -> tuple[Theorem, Theorem]:
    """log xy = log x + log y, and log x ≤ x − 1. The natural logarithm is the only function with both."""
    x, y = variables("x y", REAL)
    adds = forall([x, y], implies((x > 0) & (y > 0), eq(log(x * y), log(x) + log(y))))
    return _theorem("definition", adds), _theorem("definition", forall([x], implies(x > 0, log(x) <= x - 1)))
