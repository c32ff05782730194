"""One state's choices, worked out from the program alone. The names and errors are those of the explorer."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import product
from math import prod

from verishield.errors import UndecidedError
from verishield.model.assembly import bad_sum
from verishield.model.mdp import ROW_TOLERANCE
from verishield.model.names import DEADLOCK, STAY
from verishield.model.rationals import nearest_double
from verishield.model.terms import State
from verishield.program.arithmetic import Value
from verishield.program.commands import Command, Program, choice_name, out_of_range
from verishield.program.expressions import Evaluator, Expression, Place, deep_recursion

MAX_BRANCHES = 1_000_000

Distribution = dict[State, Fraction]


class Stepper(Evaluator):
    """A program in one state."""

    def __init__(self, program: Program, state: State) -> None:
        super().__init__(state, partial(program.error_in, state))
        self.program = program

    @deep_recursion()
    def choices(self, unsafe: Expression | None, goal: Expression | None) -> dict[str, Distribution]:
        """The exact distribution of each action."""
        if unsafe is not None and self.value(unsafe):
            return {STAY: {self.state: Fraction(1)}}
        if goal is not None:
            self.value(goal)
        found = dict(self._enabled()) or {DEADLOCK: [(self.state, Fraction(1))]}
        if self.program.is_chain:
            found = {"&".join(found): [branch for branches in found.values() for branch in branches]}
        return {name: _merged(branches) for name, branches in found.items()}

    def _enabled(self) -> Iterator[tuple[str, list[tuple[State, Fraction]]]]:
        for action in self.program.actions:
            parts = [[command for command in part if self.value(command.guard)] for part in action.parts]
            if prod(sum(len(command.updates) for command in part) for part in parts) > MAX_BRANCHES:
                raise UndecidedError(f"one action has more than the limit of {MAX_BRANCHES:,} branches")
            for commands in product(*parts):
                branches: list[tuple[State, Fraction]] = []
                for updates in product(*map(self._updates, commands)):
                    changes = {place: value for _, values in updates for place, value in values.items()}
                    successor = tuple(changes.get(place, old) for place, old in enumerate(self.state))
                    branches.append((successor, Fraction(prod(weight for weight, _ in updates))))
                yield choice_name(action.name, commands if prod(map(len, parts)) > 1 else ()), branches

    def _updates(self, command: Command) -> list[tuple[Value, dict[int, int]]]:
        weights = [Fraction(self.value(update.probability)) for update in command.updates]
        if min(weights) < 0:
            raise self.error(command.at, f"the probability {nearest_double(min(weights)):.10g} is negative")
        if abs((total := sum(weights, Fraction())) - 1) > ROW_TOLERANCE:
            raise self.error(command.at, bad_sum(nearest_double(total)))
        return [
            (weight, {place: self._assigned(at, place, value) for at, place, value in update.assignments})
            for weight, update in zip(weights, command.updates, strict=True)
            if weight
        ]

    def _assigned(self, at: Place, place: int, expression: Expression) -> int:
        v, value = self.program.variables[place], int(self.value(expression))
        if not v.low <= value <= v.high:
            raise self.error(at, out_of_range(v, value))
        return value


def _merged(branches: list[tuple[State, Fraction]]) -> Distribution:
    total, merged = sum(weight for _, weight in branches), Distribution()
    for successor, weight in branches:
        merged[successor] = merged.get(successor, 0) + weight / total
    return merged
