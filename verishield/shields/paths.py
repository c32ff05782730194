"""A path through a model, in the user's names."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, override

from verishield.model.layout import Layout
from verishield.model.names import plain

SHOWN = 12
"""Of a longer path, only this many steps at each end are printed."""
FAILS = "It can lead to an unsafe state, whatever the agent does afterwards."


class Step(NamedTuple):
    """A state and the action taken in it. The last step of a path has no action."""

    state: Hashable
    action: Hashable | None


class Path(tuple[Step, ...]):
    """Steps of which each follows the one before with positive probability. It has a `cause` too."""

    cause = FAILS
    """Why its first action is blocked. If that is not this failure, the path may be no more than a state."""
    conditions: tuple[Any, ...] = ()
    """The side conditions that the cause names."""

    def because(self, cause: str, conditions: tuple[Any, ...] = ()) -> Path:
        """The same steps, with another cause."""
        path = type(self)(self)
        path.cause, path.conditions = cause, conditions
        return path

    @classmethod
    def of(cls, layout: Layout, moves: Iterable[tuple[int, int]], end: int) -> Path:
        """The path that takes each (state, choice) and ends in a state."""
        steps = [Step(layout.states[state], layout.action_name(choice)) for state, choice in moves]
        return cls([*steps, Step(layout.states[end], None)])

    def to_json(self) -> list[dict[str, object]]:
        """One object for each step."""
        return [{"state": plain(state), "action": plain(action)} for state, action in self]

    @override
    def __str__(self) -> str:
        hidden = len(self) - 2 * SHOWN
        steps = [*self[:SHOWN], *self[-SHOWN:]] if hidden > 1 else self
        lines = [f"  {state} --{action}-->" for state, action in steps[:-1]] + [f"  {self[-1].state}"]
        if hidden > 1:
            lines.insert(SHOWN, f"  ... {hidden:,} more steps ...")
        return "\n".join(lines if self.cause == FAILS else [self.cause, *lines * (len(self) > 1)])
