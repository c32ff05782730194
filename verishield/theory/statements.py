"""A statement of the paper with its verdict, and the checks that a verdict needs beyond a theorem.

A proved statement may rest only on the hypotheses that it lists, and an example must satisfy them and its assumptions
all at once, so that it is not true for lack of cases. A counterexample is an example in which the claim is false.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, override

from verishield.theory.kernel.rules import Assumption, Theorem, genuine
from verishield.theory.kernel.solvers import Obligation
from verishield.theory.kernel.terms import (
    BOOL,
    Like,
    Meaning,
    RuleError,
    Symbol,
    Term,
    eq,
    implies,
    lift,
    substitute,
    symbol_of,
)
from verishield.theory.tactics import show_each

Values = Mapping[Term | Symbol, Like | Callable[..., Like]]


@dataclass(frozen=True)
class Example:
    """Exact values for variables, and Python functions on terms for function symbols. The rest may be anything."""

    values: Values
    lemmas: Sequence[Theorem] = ()
    """Facts that z3 needs to check the example. They must rest on nothing."""
    facts: Sequence[Term] = ()
    """Further things that are checked to be true in it, such as the figures that a summary quotes."""

    def meanings(self) -> dict[Symbol, Meaning]:
        """Each symbol's parameters and body, for `substitute`."""
        meanings: dict[Symbol, Meaning] = {}
        for key, value in self.values.items():
            symbol = key if isinstance(key, Symbol) else symbol_of(key)
            parameters = [Symbol(f"x{place + 1}", (), sort)() for place, sort in enumerate(symbol.domain)]
            meanings[symbol] = parameters, lift(value(*parameters) if callable(value) else value)
        return meanings


@dataclass(frozen=True, repr=False)
class Statement:
    """Making one runs its checks. `proved`, `refuted` and `disproved` are the short ways to do it."""

    name: str
    summary: str
    status: Literal["proved", "refuted"]
    claim: Term
    theorem: Theorem | None
    """The proof of the claim, or of its negation. None if the example is the refutation."""
    given: Sequence[Theorem]
    """These bring every hypothesis and assumption that the statement may use."""
    example: Example
    hypotheses: tuple[Term, ...] = field(init=False)
    assumptions: tuple[Assumption, ...] = field(init=False)
    equations: tuple[Term, ...] = field(init=False)
    """The example, as formulas."""
    witness: tuple[Theorem, ...] = field(init=False)
    """The proofs that the example does what it must."""

    def __post_init__(self) -> None:
        given = tuple(map(genuine, self.given))
        object.__setattr__(self, "hypotheses", tuple(dict.fromkeys(h for fact in given for h in fact.hypotheses)))
        object.__setattr__(self, "assumptions", tuple(dict.fromkeys(a for fact in given for a in fact.assumptions)))
        conditions = [*self.hypotheses, *(assumption.claim for assumption in self.assumptions), *self.example.facts]
        if self.theorem is None and self.status == "refuted":
            self._check_example("the counterexample", [~self.claim, *conditions])
        elif self.theorem is not None and self.status in ("proved", "refuted"):
            self._check_theorem(genuine(self.theorem))
            self._check_example("an example meets the hypotheses", conditions)
        else:
            raise RuleError(f"{self.name} has no evidence for the verdict {self.status!r}")

    def _check_theorem(self, theorem: Theorem) -> None:
        if theorem.claim != (self.claim if self.status == "proved" else ~self.claim):
            raise RuleError(f"{self.name}: a proof of {theorem.claim!r} does not make {self.claim!r} {self.status}")
        extra = [repr(hypothesis) for hypothesis in theorem.hypotheses if hypothesis not in self.hypotheses]
        extra += [assumption.name for assumption in theorem.assumptions if assumption not in self.assumptions]
        if extra:
            raise RuleError(f"{self.name} also rests on {'; '.join(extra)}")

    def _check_example(self, role: str, formulas: Sequence[Term]) -> None:
        meanings = self.example.meanings()
        instances = [substitute(formula, meanings) for formula in formulas]
        witness = show_each(f"{self.name}: {role}", instances, *self.example.lemmas) if instances else ()
        for instance, theorem in zip(instances, witness, strict=True):
            if genuine(theorem).claim != instance or theorem.hypotheses or theorem.assumptions:
                raise RuleError(f"{self.name}: the example is not shown outright to satisfy {instance!r}")
        used = [symbol for symbol in meanings if any(symbol in formula.symbols for formula in formulas)]
        pairs = [(symbol(*meanings[symbol][0]), meanings[symbol][1]) for symbol in used]
        equations = [implies(f, g) & implies(g, f) if f.sort is BOOL else eq(f, g) for f, g in pairs]
        object.__setattr__(self, "equations", (*equations, *self.example.facts))
        object.__setattr__(self, "witness", witness)

    @override
    def __repr__(self) -> str:
        return f"{self.name}: {self.status}. {self.summary}"

    def _evidence(self) -> list[Theorem]:
        return [*([self.theorem] if self.theorem else []), *self.witness]

    def steps(self) -> Iterator[Theorem]:
        """Every theorem in the derivation, each after its premises."""
        seen: set[Theorem] = set()

        def visit(theorem: Theorem) -> Iterator[Theorem]:
            if theorem not in seen:
                seen.add(theorem)
                for premise in theorem.premises:
                    yield from visit(premise)
                yield theorem

        for theorem in self._evidence():
            yield from visit(theorem)

    def obligations(self) -> list[Obligation]:
        """What the back ends were asked. A refutation's last step is listed under the claim that it refutes."""
        decisive = self._evidence()[0]
        while decisive.obligation is None and decisive.premises:
            decisive = decisive.premises[0]
        return [
            replace(step.obligation, name=self.name, status="refuted", claim=self.claim)
            if step is decisive and self.status == "refuted"
            else step.obligation
            for step in self.steps()
            if step.obligation
        ]


def proved(name: str, summary: str, theorem: Theorem, *, given: Sequence[Theorem], example: Example) -> Statement:
    return Statement(name, summary, "proved", genuine(theorem).claim, theorem, given, example)


def refuted(
    name: str, summary: str, claim: Term, *, given: Sequence[Theorem], example: Example, where: Sequence[Term] = ()
) -> Statement:
    """The example meets all that is given, and not the claim. `where` adds to its facts."""
    return Statement(name, summary, "refuted", claim, None, given, replace(example, facts=(*example.facts, *where)))


def disproved(name: str, summary: str, negation: Theorem, *, given: Sequence[Theorem], example: Example) -> Statement:
    """A refutation by a proof of ¬claim, for a claim that no single example can refute."""
    if genuine(negation).claim.op != "not":
        raise RuleError(f"{name}: {negation.claim!r} is not a negation")
    return Statement(name, summary, "refuted", negation.claim.args[0], negation, given, example)
