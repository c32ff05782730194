"""Follows episodes through a program whose states are never listed. Each step is checked against the program itself."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, override

from verishield.errors import InputError
from verishield.model import notation
from verishield.model.programs import no_states, program_of
from verishield.model.symbolic import valuation
from verishield.model.terms import FALSE, State
from verishield.resources.deadline import Deadline
from verishield.resources.memo import Memo
from verishield.runtime.controller import LOST
from verishield.shields.symbolic import SymbolicShield
from verishield.tracking.follower import Follower, Interface, Step

_Moves = Mapping[int, Mapping[State, Fraction]]


class ProgramFollower(Follower):
    """A node is a state's values, and a choice is the place of an action among the environment's."""

    def __init__(self, shield: SymbolicShield, interface: Interface) -> None:
        super().__init__(interface)
        self.shield, self._first = shield, min(interface.actions)
        self._known: Memo[State, tuple[_Moves, bool, bool]] = Memo(20_000)
        self._code: Memo[None, Callable[..., list[Any]]] = Memo()

    @override
    def first(self, seen: Hashable) -> Step:
        with suppress(InputError):  # out of range, or a state in which the program has an error
            state = tuple(no_states(self.shield.variables).values_of(self.interface.name(seen)))
            _, unsafe, goal = self._facts(state)
            return Step(-1, -1, state, unsafe, goal and not unsafe, settled=True)
        return Step(-1, -1, LOST, True, settled=True)

    @override
    def follow(self, last: Step, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> Step:
        step = self.first(seen)
        if last.node == LOST or self._facts(last.node)[1]:
            return step._replace(unsafe=True)
        if step.node not in self._facts(last.node)[0].get(action, [last.node]):
            where = (
                f"from state {valuation(self.shield.variables, last.node)} by action {self.interface.actions[action]}"
            )
            return step._replace(unsafe=True, fault=f"{where}, the model cannot go to {self.interface.name(seen)}")
        moves = {} if step.node == LOST else self._facts(step.node)[0]
        may_end = step.scores or harm is False or all(after.keys() == {step.node} for after in moves.values())
        return step._replace(unsafe=True) if terminated and not may_end else step

    @override
    def choices(self, node: State) -> Mapping[int, int]:
        return {action: action - self._first for action in self._facts(node)[0]}

    @override
    def cautious(self, node: Any) -> Sequence[int]:
        moves = {} if node == LOST else self._facts(node)[0]
        risks = {a: sum(p for state, p in after.items() if self._labels(state)[0]) for a, after in moves.items()}
        return [action for action, risk in risks.items() if risk == min(risks.values())]

    def _facts(self, state: State) -> tuple[_Moves, bool, bool]:
        """A state's distributions by action, whether it is unsafe, and whether it is a goal."""
        if (known := self._known.get(state)) is None:
            unsafe, goal = map(bool, self._labels(state))
            choices = {} if unsafe else program_of(self.shield.mdp).choices(state)
            moves = {
                action: choices[str(name)] for action, name in self.interface.actions.items() if str(name) in choices
            }
            known = self._known.keep(state, (moves, unsafe, goal))
        return known

    def _labels(self, state: State) -> list[Any]:
        if None not in self._code:
            shield, text = self.shield, self.shield.mdp.specification.goal
            goal = FALSE if text is None else program_of(shield.mdp).condition("--goal", text, Deadline())
            self._code[None] = notation.compiled([shield.model.unsafe, goal], shield.variables)
        return self._code[None](*state)
