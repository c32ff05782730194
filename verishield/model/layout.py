"""Which states there are and which actions each offers: all that a shield needs of a model at run time."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask
from verishield.model.names import Names, canonical, lookup, plain, some


@dataclass(frozen=True, eq=False)
class Layout:
    """State s has the choices `choice_start[s]` up to `choice_start[s + 1]`, at least one.

    Choice c is named `actions[action[c]]`. No two choices of a state have one name.
    """

    states: Names
    actions: tuple[Hashable, ...]
    choice_start: Ints
    action: Ints
    terminal: Mask
    """States in which the episode is over, so that there is nothing to decide. Unsafe states are among them."""

    def choices(self, state: int) -> range:
        """The choices of a state."""
        return range(self.choice_start[state], self.choice_start[state + 1])

    def action_name(self, choice: int) -> Hashable:
        """The user's name for a choice."""
        return self.actions[int(self.action[choice])]

    @cached_property
    def action_index(self) -> dict[Hashable, int]:
        """From an action's name, or its text, to its place in `actions`."""
        return lookup((name, index) for index, name in enumerate(self.actions))

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """As JSON data and flat arrays."""
        names, words = self.states.stored()
        arrays = {"words": words, "choice_start": self.choice_start, "action": self.action, "terminal": self.terminal}
        return {"states": names, "actions": plain(self.actions)}, arrays

    def same_as(self, other: Layout) -> bool:
        """Whether both would be stored alike."""
        (names, arrays), (other_names, others) = self.stored(), other.stored()
        return canonical(names) == canonical(other_names) and all(np.array_equal(arrays[k], others[k]) for k in arrays)

    def state_index(self, name: object) -> int:
        """The number of a state that must be in the model."""
        index = self.states.find(name)
        if index is None:
            raise InputError(f"state {name} is not reachable in this model")
        return index

    def choice_index(self, state: int, action: object) -> int:
        """The choice that this action is in this state."""
        choices = self.choices(state)
        offered: list[int] = self.action[choices.start : choices.stop].tolist()
        index = self.action_index.get(action if isinstance(action, Hashable) else str(action))
        if index is None:
            index = self.action_index.get(str(action))
        if index is None or index not in offered:
            names = some([self.actions[index] for index in offered], 20)
            raise InputError(f"state {self.states[state]} has no action {action!r}; it has {names}")
        return choices.start + offered.index(index)
