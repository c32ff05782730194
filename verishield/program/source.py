"""The program behind a model: it is listed in stages, turned into formulas, or stepped one state at a time."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from math import prod
from typing import cast

import numpy as np

from verishield.errors import InputError, UndecidedError, VerishieldError
from verishield.model.mdp import MDP, Specification
from verishield.model.names import idle
from verishield.model.pomdp import POMDP
from verishield.model.programs import GLANCE, ProgramMDP
from verishield.model.valuations import Valuations
from verishield.program.commands import Program
from verishield.program.explorer import Explorer
from verishield.program.expressions import constant, deep_recursion
from verishield.program.runtime import evaluate_in
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
lazy from verishield.model.symbolic import SymbolicModel
lazy from verishield.model.terms import State, Term
lazy from verishield.program.observables import observed_program
lazy from verishield.program.stepping import Stepper
lazy from verishield.program.translation import Translation


def model_of(
    program: Program, specification: Specification, limits: Limits, added: str | None = None, lazy: bool = False
) -> MDP | POMDP:
    """A program's model. `added` is what the user named unsafe, if the program has hazards of its own besides.

    It is listed now, so its errors are raised now. Of one that seems vast, the rest is left to the calls that need it,
    unless limits were set: those are applied now. With `lazy`, nothing is listed.
    """
    source = ProgramSource(program, specification, limits, added)
    mdp = ProgramMDP.unlisted(source, specification, tuple(program.labels))
    if program.observables is not None:
        return observed_program(program, mdp.listed(), limits)
    if program.has_intervals:
        return replace(mdp.listed())  # a listed copy, since formulas do not describe intervals
    if not lazy and limits != Limits():
        mdp.list_states()
    elif not lazy:
        with suppress(UndecidedError):  # it is raised again by whatever needs the list
            if not mdp.is_vast(GLANCE) and not mdp.is_vast():
                mdp.list_states()
    return mdp


class ProgramSource:
    """The `Source` of a `ProgramMDP`."""

    def __init__(self, program: Program, specification: Specification, limits: Limits, added: str | None) -> None:
        self.program, self.specification, self.limits, self.added = program, specification, limits, added
        self.variables, self._read = program.variables, program.front_end.condition
        self.unsafe = None if specification.unsafe is None else self._read("--unsafe", specification.unsafe)
        self.goal = None if specification.goal is None else self._read("--goal", specification.goal)
        self._explorer: Explorer | None = None
        self._failure: VerishieldError | None = None
        self._symbolic: SymbolicModel | None = None

    def parsed(self) -> Program:
        """The program itself."""
        return self.program

    def listed(self, most: float) -> MDP | None:
        """The explorer is kept only where it paused, so one that failed or was interrupted frees its memory."""
        if self._failure:
            raise self._failure.with_traceback(None)
        explorer, self._explorer = self._explorer, None
        try:
            with deep_recursion():
                explorer = explorer or Explorer(self.program, self.unsafe, self.goal, self.limits)
            if explorer.advance(most):
                return self._noted(explorer.model(self.specification))
        except VerishieldError as error:
            self._failure = type(error)(*error.args)
            raise
        self._explorer = explorer
        return None

    def _noted(self, mdp: MDP) -> MDP:
        """The model, with a note if what the user added to the label holds in none of its unsafe states."""
        if self.added is not None and mdp.unsafe.any():
            words = cast(Valuations, mdp.layout.states).words[mdp.unsafe]
            with suppress(InputError):  # it need have no value where the label holds
                if not evaluate_in(self.program, self._read("--unsafe", self.added), words, Limits()).any():
                    return replace(mdp, notes=idle(self.added))
        return mdp

    def estimate(self) -> int:
        """Supposes that each variable with a wide range, or that has spread out, goes on to fill its range."""
        sizes = [v.high - v.low + 1 for v in self.variables]
        if self._explorer is None:
            return prod(sizes)
        states = self._explorer.states()
        sample = np.arange(0, len(states.words), len(states.words) // 50_000 + 1)
        seen = [int(np.ptp(states.column(v, sample))) + 1 for v in self.variables]
        growth = [
            Fraction(size, part) for size, part in zip(sizes, seen, strict=True) if part >= 16 or 256 <= size < 2**32
        ]
        return min(prod(sizes), int(len(states.words) * prod(growth)))

    def symbolic(self, deadline: Deadline) -> SymbolicModel:
        """It is translated once."""
        if self._symbolic is None:
            self._symbolic = Translation(self.program).model(self.unsafe or constant(False, None), self.goal, deadline)
        return self._symbolic

    def condition(self, role: str, text: str, deadline: Deadline) -> Term:
        """The front end reads the text."""
        return Translation(self.program).total(self._read(role, text), deadline)

    def choices(self, state: State) -> dict[str, dict[State, Fraction]]:
        """Nothing is listed for this, and no solver is asked."""
        return Stepper(self.program, state).choices(self.unsafe, self.goal)
