"""The checker's own way to z3: terms as SMT-LIB, with nothing simplified, and a solver that only `unsat` convinces."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from verishield.errors import UndecidedError
from verishield.model.terms import BOOL, INT, State, Term
from verishield.model.valuations import Variable
from verishield.resources.deadline import Deadline
from verishield.resources.solving import decided

_FORMS = {
    **{op: f"({op} {{}})" for op in ("+", "-", "*", "=", "<", "<=")},
    "&": "(and {})",
    "|": "(or {})",
    "!": "(not {})",
    "?": "(ite {})",
    "real": "(to_real {})",
    "floor": "(to_int {})",
}
_BINDING_FORMS = {
    "min": "(ite (<= a b) a b)",
    "max": "(ite (<= b a) a b)",
    "/": "(ite (= b 0.0) 0.0 (/ a b))",
    "mod": "(ite (< 0 b) (mod a b) 0)",
}
"""Operations that use their operands, a and b, more than once."""


def _integer(value: int, suffix: str = "") -> str:
    return f"{value}{suffix}" if value >= 0 else f"(- {-value}{suffix})"


def _leaf(term: Term) -> str:
    if term.op == "var":
        return f"v{term.value}"
    if term.sort == BOOL:
        return "true" if term.value else "false"
    if term.sort == INT:
        return _integer(term.value)
    return f"(/ {_integer(term.value.numerator, '.0')} {term.value.denominator}.0)"


def text(root: Term) -> str:
    """A term over the integers v0, v1, ... A part that is used again is bound to a name."""
    uses, waiting = Counter[Term](), [root]
    while waiting:
        for part in waiting.pop().args:
            uses[part] += 1
            if uses[part] == 1:
                waiting.append(part)
    written, bindings = dict[Term, str](), list[str]()
    for term in [*sorted(uses, key=lambda term: term.depth), root]:
        parts = [written[part] for part in term.args]
        if not parts:
            written[term] = _leaf(term)
        elif term.op in _FORMS:
            written[term] = _FORMS[term.op].format(" ".join(parts))
        else:
            written[term] = f"(let ((a {parts[0]}) (b {parts[1]})) {_BINDING_FORMS[term.op]})"
        if uses[term] > 1 and len(written[term]) > 50:
            bindings.append(f"(let ((p{len(bindings)} {written[term]})) ")
            written[term] = f"p{len(bindings) - 1}"
    return f"{''.join(bindings)}{written[root]}{')' * len(bindings)}"


def any_state(variables: Sequence[Variable]) -> str:
    """Commands that make v0, v1, ... the values of a state within the declared ranges."""
    return "".join(
        f"(declare-const v{place} Int)\n(assert (<= {_integer(v.low)} v{place} {_integer(v.high)}))\n"
        for place, v in enumerate(variables)
    )


def refuted(solver: Any, what: str, deadline: Deadline) -> bool:
    """Whether z3 proves that its assertions have no model. Unknown is an error."""
    import z3

    deadline.check(what)
    solver.set(timeout=deadline.milliseconds)
    if (answer := solver.check()) == z3.unknown:
        decided(answer, solver, what, deadline)  # only for its error, which gives the cause
        raise UndecidedError(f"{what}: z3 answered unknown")
    return bool(answer == z3.unsat)


class Search:
    """Looks for states, among those that `commands` and what is added later leave."""

    def __init__(self, commands: str, variables: int, deadline: Deadline) -> None:
        import z3

        self._solver, self._deadline = z3.SimpleSolver(ctx=z3.Context()), deadline
        self._solver.set(relevancy=0)
        self._state = [z3.Int(f"v{place}", self._solver.ctx) for place in range(variables)]
        self.add(commands)

    def add(self, commands: str) -> None:
        """Take definitions and assertions."""
        self._solver.from_string(commands)

    def assume(self, condition: str) -> None:
        """From now on, look only where this holds."""
        self.add(f"(assert {condition})")

    def find(self, condition: str) -> State | None:
        """A state in which the condition holds, or None if z3 proves that there is none."""
        self._solver.push()
        self.assume(condition)
        state = None
        if not refuted(self._solver, "the check", self._deadline):
            model = self._solver.model()
            state = tuple(model.eval(value, model_completion=True).as_long() for value in self._state)
        self._solver.pop()
        return state
