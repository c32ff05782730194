"""A model as formulas over its variables, and a solver for questions about its states."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from verishield.model.names import canonical
from verishield.model.notation import places, smtlib
from verishield.model.terms import FALSE, TRUE, State, Term, Values, all_of, between, to_rows, var
from verishield.model.valuations import Valuation, Variable
from verishield.resources.deadline import Deadline
from verishield.resources.solving import decided, satisfiable

ENGINE = "the symbolic engine"


class Branch(NamedTuple):
    """Where `possible` holds, the state with these values is a successor."""

    possible: Term
    values: tuple[Term, ...]


class Choice(NamedTuple):
    """What the action `name` does where `guard` holds. Choices with one name have disjoint guards."""

    name: str
    guard: Term
    branches: tuple[Branch, ...]


@dataclass(frozen=True, eq=False)
class SymbolicModel:
    """Each safe state has a choice. `fault` holds where exploring the state would be an error in the model."""

    variables: tuple[Variable, ...]
    initial: Term
    unsafe: Term
    fault: Term
    choices: tuple[Choice, ...]
    weights: tuple[Term, ...]
    """The probabilities, which matter only to the fingerprint."""

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the variables, the choices, and the unsafe and initial states."""
        import hashlib

        terms = [self.initial, self.unsafe, *self.weights]
        for choice in self.choices:
            terms += [choice.guard, *(term for b in choice.branches for term in (b.possible, *b.values))]
        shape = [(choice.name, len(choice.branches)) for choice in self.choices]
        return hashlib.sha256(canonical([[v[:4] for v in self.variables], shape, to_rows(terms)])).hexdigest()

    def states_where(self, condition: Term, most: int, deadline: Deadline) -> list[State] | None:
        """The states in which a condition holds, or None if there are more than `most`."""
        solver, found = StateSolver(self.variables, deadline), list[State]()
        solver.assume(condition)
        while len(found) <= most and (state := solver.find()) is not None:
            found.append(state)
            solver.assume(~all_of(between(value, var(place), value) for place, value in enumerate(state)))
        return sorted(found, key=tuple) if len(found) <= most else None

    def moves(self, state: State) -> dict[str, list[State]]:
        """The successors of a safe state without a fault, for each of its actions."""
        at = Values(state)
        return {
            choice.name: [tuple([at[value] for value in b.values]) for b in choice.branches if at[b.possible]]
            for choice in self.choices
            if at[choice.guard]
        }


def valuation(variables: Sequence[Variable], state: State) -> Valuation:
    """A state's name."""
    return Valuation((v.name, bool(value) if v.boolean else value) for v, value in zip(variables, state, strict=True))


def in_range(variables: Sequence[Variable]) -> Term:
    """Each variable is within its declared range."""
    return all_of(between(v.low, var(place), v.high) for place, v in enumerate(variables))


class StateSolver:
    """Asks z3 for states, within the variables' ranges, that satisfy a formula."""

    def __init__(self, variables: Sequence[Variable], deadline: Deadline) -> None:
        import z3

        self.deadline, context = deadline, z3.Context()
        self._solver = z3.SimpleSolver(ctx=context)
        self._solver.set(relevancy=0)  # tracking it costs more than it saves on many small queries
        self._constants = [z3.Int(name, context) for name in places(len(variables))]
        self._parsed: dict[Term, Any] = {}
        self._timeout = -1000
        self._solver.from_string("".join(f"(declare-const {name} Int)" for name in places(len(variables))))
        self.assume(in_range(variables))

    def assume(self, condition: Term) -> None:
        """From now on, look only where this holds."""
        self._solver.from_string(f"(assert {smtlib(condition)})")

    @contextmanager
    def assuming(self, condition: Term) -> Iterator[None]:
        """Within the block, look only where this holds."""
        self._solver.push()
        try:
            self.assume(condition)
            yield
        finally:
            self._solver.pop()

    def find(self, condition: Term = TRUE) -> State | None:
        """A state in which the condition holds, or None if it is proved that there is none."""
        if condition is FALSE:
            return None
        with self.assuming(condition):
            return self._state() if satisfiable(self._solver, ENGINE, self.deadline) else None

    def _state(self) -> State:
        """Through z3's C interface, since its Python objects cost more than a small query."""
        import z3

        model, value = self._solver.model(), (z3.Ast * 1)()
        context, state = model.ctx.ref(), []
        for constant in self._constants:
            z3.Z3_model_eval(context, model.model, constant.ast, True, value)
            state.append(int(z3.Z3_get_numeral_string(context, value[0])))
        return tuple(state)

    def find_all_of(self, conditions: Sequence[Term]) -> State | None:
        """`find`, for a conjunction whose parts come up again and again."""
        import z3

        self.deadline.check(ENGINE)
        if abs(self._timeout - self.deadline.milliseconds) > 100:  # setting it costs as much as a small query
            self._timeout = self.deadline.milliseconds
            self._solver.set(timeout=self._timeout)
        for part in conditions:
            if part not in self._parsed:
                self._parsed[part] = self._parser.from_string(f"(assert {smtlib(part)})")[0]
        parts = (z3.Ast * len(conditions))(*[self._parsed[part].ast for part in conditions])
        result = z3.Z3_solver_check_assumptions(self._solver.ctx.ref(), self._solver.solver, len(parts), parts)
        return self._state() if decided(z3.CheckSatResult(result), self._solver, ENGINE, self.deadline) else None

    @cached_property
    def _parser(self) -> Any:
        import z3

        parser = z3.ParserContext(self._solver.ctx)
        for constant in self._constants:
            parser.add_decl(constant.decl())
        return parser

    def possible(self, condition: Term) -> bool:
        """Whether the condition holds in some state."""
        return self.find(condition) is not None
