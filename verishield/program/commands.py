"""A program of guarded commands over bounded variables, as data. `builder` makes one, and checks it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from verishield.errors import InputError
from verishield.model.valuations import Valuation, Variable
from verishield.program.expressions import Expression, FrontEnd, Place


class Assignment(NamedTuple):
    """`variable` is an index into `Program.variables`."""

    at: Place
    variable: int
    value: Expression


class Update(NamedTuple):
    """One branch of a command. Its assignments all read the old state."""

    probability: Expression
    assignments: list[Assignment]
    low: Expression | None = None
    """Of an interval, whose high is `probability`."""


class Command(NamedTuple):
    """`name` is the module's name and the command's number in it, such as `pump.2`."""

    at: Place
    name: str
    guard: Expression
    updates: list[Update]


class Action(NamedTuple):
    """A synchronisation: a choice takes one enabled command from each part. It is unlabelled if `label` is ""."""

    name: str
    label: str
    parts: list[list[Command]]


class Reward(NamedTuple):
    """What a state pays, or a choice with this label if it is not None."""

    label: str | None
    value: Expression
    source: tuple[str, str] | None = None
    """An action's name and a command's, if it is only for the choices of that action that have that command."""


class Taken(NamedTuple):
    """What a choice is made of. `commands` are named only if the action offers several choices in the state."""

    label: str | None
    action: str
    commands: tuple[str, ...]

    def earns(self, reward: Reward) -> bool:
        """Whether a choice's reward applies, if the state is right."""
        if reward.source is None:
            return self.label == reward.label
        return self.action == reward.source[0] and (not self.commands or reward.source[1] in self.commands)


@dataclass(frozen=True, eq=False, repr=False)
class StateSpace:
    """All that evaluating an expression needs. `source` is a name for messages."""

    source: str
    front_end: FrontEnd
    variables: tuple[Variable, ...]

    def error_in(self, state: Iterable[int], at: Place, cause: str) -> InputError:
        """An error that names a place and a state."""
        values = ((v.name, bool(x) if v.boolean else x) for v, x in zip(self.variables, state, strict=False))
        return self.front_end.error(at, f"{cause}, in state {Valuation(values)}")


@dataclass(frozen=True, eq=False, repr=False)
class Program(StateSpace):
    """`labels` includes "init" and "deadlock". A Markov chain mixes the choices of a state evenly."""

    actions: list[Action]
    labels: Mapping[str, Expression]
    rewards: Mapping[str, list[Reward]]
    is_chain: bool
    observables: Mapping[str, Expression] | None = None
    """The ints and Booleans that the agent sees, if it does not see the state."""

    @property
    def commands(self) -> list[Command]:
        """In order of action, and then of part."""
        return [command for action in self.actions for part in action.parts for command in part]

    @property
    def has_intervals(self) -> bool:
        """Whether any probability is an interval."""
        return any(update.low is not None for command in self.commands for update in command.updates)


def choice_name(action: str, commands: Sequence[Command] = ()) -> str:
    """The commands are given only where the action offers several choices in one state."""
    return f"{action}@{'+'.join(command.name for command in commands)}" if commands else action


def out_of_range(variable: Variable, value: int) -> str:
    """What to say of an assignment that does not fit."""
    return f"{variable.name} would become {value}, outside its range [{variable.low}..{variable.high}]"
