"""Checks a symbolic shield, or a user's invariant, by asking for one state that breaks it.

There is no fixed point here. Each obligation is SMT-LIB text that must have no solution, for a solver of its own.
A set becomes a function of a state, and is applied to a branch's new values, and conditions are joined as text.
So none of the engine's substitution or simplification is trusted.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from verishield.checking.smt import Search, any_state, text
from verishield.checking.verdict import Verdict
from verishield.model.symbolic import Branch, Choice, SymbolicModel, valuation
from verishield.model.terms import FALSE, TRUE, State, Term, Values
from verishield.resources.deadline import Deadline
from verishield.shields.paths import Path, Step
from verishield.shields.symbolic import Layer

SOUND, COVERS, INVARIANT, MAXIMAL = "no_model_error", "covers_initial", "invariant", "maximal"


class Obligation(NamedTuple):
    """`broken` holds in the states that refute a part of the claim. If `leaves`, it is by a step out of the region."""

    part: str
    complaint: str
    broken: str
    leaves: bool = False


def _any(parts: Iterable[str]) -> str:
    return f"(or false {' '.join(parts)})"


class Claim:
    """That an agent can stay in `region`: by any action that the rules allow, or without rules by some action."""

    def __init__(self, model: SymbolicModel, domain: Term, region: Term, rules: Mapping[str, Term] | None) -> None:
        self.model, self.domain, self.region, self.rules = model, domain, region, rules
        self._text = cache(text)
        self._places = [f"v{place}" for place in range(len(model.variables))]

    def _define(self, name: str, term: Term) -> str:
        parameters = " ".join(f"({place} Int)" for place in self._places)
        return f"(define-fun {name} ({parameters}) {term.sort} {self._text(term)})\n"

    def _definitions(self) -> str:
        sets = {"domain": self.domain, "region": self.region, "unsafe": self.model.unsafe}
        return any_state(self.model.variables) + "".join(self._define(name, term) for name, term in sets.items())

    def _at(self, function: str, branch: Branch | None = None) -> str:
        """A function's value in the state, or after a branch."""
        values = self._places if branch is None else list(map(self._text, branch.values))
        return f"({function} {' '.join(values)})" if values else function

    def _may_leave(self, choice: Choice, function: str) -> str:
        return _any(f"(and {self._text(b.possible)} (not {self._at(function, b)}))" for b in choice.branches)

    def _invariance(self) -> Iterator[Obligation]:
        model, rules, say, leaves = self.model, self.rules, self._text, self._may_leave
        domain, region, unsafe, initial = *map(self._at, ("domain", "region", "unsafe")), say(model.initial)
        proof = "the proof that the model never reaches an error fails at the state {}"
        escapes = _any(f"(and {say(c.guard)} {leaves(c, 'domain')})" for c in model.choices)
        yield Obligation(SOUND, proof, f"(ite {domain} {say(model.fault)} (or {initial} {region}))")
        yield Obligation(SOUND, proof, f"(and {domain} (not {unsafe}) {escapes})")
        yield Obligation(COVERS, "the initial state {} is outside the set", f"(and {initial} (not {region}))")
        yield Obligation(INVARIANT, "the state {} is in the set, and is unsafe", f"(and {region} {unsafe})")
        if rules is None:
            stays = _any(f"(and {say(c.guard)} (not {leaves(c, 'region')}))" for c in model.choices)
            complaint = "in the state {} every action can leave the set"
            yield Obligation(INVARIANT, complaint, f"(and {region} (not {stays}))", True)
            return
        leaks = _any(f"(and {say(c.guard)} {say(self._rule(c))} {leaves(c, 'region')})" for c in model.choices)
        complaint = "in the state {} an allowed action can leave the set"
        yield Obligation(INVARIANT, complaint, f"(and {region} {leaks})", True)
        allowed = _any(map(say, rules.values()))
        yield Obligation(INVARIANT, "the state {} has no allowed action", f"(and {region} (not {allowed}))")
        absent = _any(
            f"(and {say(rule)} (not {_any(say(c.guard) for c in model.choices if c.name == name)}))"
            for name, rule in rules.items()
        )
        yield Obligation(INVARIANT, "the state {} is allowed an action that it lacks", f"(and {region} {absent})")

    def _rule(self, choice: Choice) -> Term:
        return TRUE if self.rules is None else self.rules.get(choice.name, FALSE)

    def query(self) -> str:
        """One query for all but maximality. It holds numbers only, and none of the user's names."""
        cases = "".join(f"; {o.complaint.replace(' {}', '')}\n{o.broken}\n" for o in self._invariance())
        head = "; Invariance of a set of states v0, v1, ... unsat: nothing below can happen.\n(set-logic ALL)\n"
        return f"{head}{self._definitions()}(assert (or\n{cases}))\n(check-sat)\n"

    def check(self, layers: Sequence[Layer] | None, deadline: Deadline) -> Verdict:
        """Maximality is claimed only with layers."""
        solver = Search(self._definitions(), len(self._places), deadline)
        found = [(o, state) for o in self._invariance() if (state := solver.find(o.broken)) is not None]
        if layers is not None and (state := self._unproved(layers, solver)) is not None:
            found.append((Obligation(MAXIMAL, "the proof of maximality fails at the state {}", ""), state))
        parts: dict[str, bool | None] = {
            part: all(o.part != part for o, _ in found) for part in (INVARIANT, COVERS, MAXIMAL, SOUND)
        }
        parts |= {MAXIMAL: None} if layers is None else {}
        if not found:
            return Verdict(True, self._proved(layers is not None), None, parts)
        obligation, state = found[0]
        name = valuation(self.model.variables, state)
        path = self._exit(state) if obligation.leaves else Path([Step(name, None)])
        return Verdict(False, obligation.complaint.format(name) + ".:"[len(path) > 1], path, parts)

    def _proved(self, maximal: bool) -> str:
        kept = "some action always stays in it" if self.rules is None else "allowed actions never leave it"
        reason = (
            f"the set holds the initial states and no unsafe one, and {kept}" + "; no shield can allow more" * maximal
        )
        left_out = " Some states are proved unreachable, and nothing is claimed of them."
        return f"{reason}.{left_out * (self.domain is not TRUE)}"

    def _exit(self, state: State) -> Path:
        at, variables = Values(state), self.model.variables
        allowed = {choice.name for choice in self.model.choices if at[self._rule(choice)]}
        moves = [
            (name, s) for name, successors in self.model.moves(state).items() if name in allowed for s in successors
        ]
        for name, successor in moves:
            if not Values(successor)[self.region]:
                return Path([Step(valuation(variables, state), name), Step(valuation(variables, successor), None)])
        return Path([Step(valuation(variables, state), None)])

    def _unproved(self, layers: Sequence[Layer], solver: Search) -> State | None:
        """A state at which something is blocked without proof that it must be.

        `clearI` says that the I-th successor is not known to lose. Each layer is checked, and then added to that.
        There are finitely many states, so a rank cannot fall for ever.
        """
        model, say = self.model, self._text
        solver.assume(f"(and {self._at('domain')} (not {self._at('unsafe')}))")
        blocked = _any(
            f"(and {say(c.guard)} (not {say(self._rule(c))}) (not {self._may_leave(c, 'region')}))"
            for c in model.choices
        )
        needless = f"(ite {self._at('region')} {blocked} (not {_any(say(layer.region) for layer in layers)}))"
        if (state := solver.find(needless)) is not None:
            return state
        successors = {branch.values: branch for choice in model.choices for branch in choice.branches}
        clear = {values: f"clear{number}" for number, values in enumerate(successors)}

        def unless(condition: str, *functions: str) -> str:
            facts = (
                f"(=> {clear[v]} (not {condition.format(*[self._at(f, b) for f in functions])}))"
                for v, b in successors.items()
            )
            return f"(and true {' '.join(facts)})"

        solver.add("".join(f"(declare-const {name} Bool)" for name in clear.values()))
        solver.assume(unless("{}", "unsafe"))
        ways = (
            (c.guard, _any(f"(and {say(b.possible)} (not {clear[b.values]}))" for b in c.branches))
            for c in model.choices
        )
        solver.assume(_any(f"(and {say(guard)} (not {loses}))" for guard, loses in ways))
        for number, layer in enumerate(layers):
            inside, rank = f"layer{number}", f"rank{number}"
            solver.add(self._define(inside, layer.region) + self._define(rank, layer.rank))
            lower = unless(f"(and {{}} (< {{}} {say(layer.rank)}))", inside, rank)
            if (state := solver.find(f"(and {say(layer.region)} {lower})")) is not None:
                return state
            solver.assume(f"(and (not {say(layer.region)}) {unless('{}', inside)})")
        return None
