"""Any listed shield as one mask over choices, from which the map, the graph and the table are drawn."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from verishield.model.arrays import Ints, Mask, row_any
from verishield.model.mdp import MDP
from verishield.model.names import STAY
from verishield.shields.base import Shield

FREE, LIMITED, OUTSIDE, UNSAFE, GOAL, ENDED, MIXED = range(7)
KINDS = {
    "free": "all allowed",
    "limited": "some blocked",
    "outside": "none allowed",
    "unsafe": "unsafe",
    "goal": "goal",
    "ended": "episode over",
    "mixed": "states of several kinds",
}
"""The style and the words for each of the numbers above."""
STYLES = list(KINDS)

_COMPASS = {"gym:FrozenLake": ("left", "down", "right", "up"), "gym:CliffWalking": ("up", "right", "down", "left")}


def compass(mdp: MDP) -> tuple[str, ...]:
    """What the actions 0 to 3 mean in one of Gymnasium's grid worlds. Any other model has none."""
    return next((words for name, words in _COMPASS.items() if mdp.specification.source.startswith(name)), ())


def action_text(mdp: MDP, action: Hashable) -> str:
    """An action's name, with its meaning if it is only a number."""
    words = compass(mdp)
    return f"{action} ({words[action]})" if isinstance(action, int) and 0 <= action < len(words) else str(action)


def spread(indices: Ints, most: int) -> Ints:
    """At most this many, evenly from first to last."""
    return indices if len(indices) <= most else indices[np.linspace(0, len(indices) - 1, most).round().astype(int)]


@dataclass(frozen=True, eq=False)
class View:
    """What is allowed at the start of an episode. States before `first` are bookkeeping, and are not shown."""

    mdp: MDP
    permitted: Mask
    noun: str
    first: int

    @cached_property
    def kind(self) -> Ints:
        """FREE, LIMITED and so on, for each state."""
        mdp, start = self.mdp, self.mdp.layout.choice_start
        kind = np.where(row_any(start, ~self.permitted), np.int8(LIMITED), np.int8(FREE))
        kind[~row_any(start, self.permitted)] = OUTSIDE
        kind[mdp.layout.terminal] = ENDED
        if mdp.goal is not None:
            kind[mdp.layout.terminal & mdp.goal] = GOAL
        kind[mdp.unsafe] = UNSAFE
        return kind

    def where(self, *kinds: int) -> Ints:
        """The states of these kinds."""
        return self.first + np.flatnonzero(np.isin(self.kind[self.first :], kinds))

    def actions(self, state: int, allowed: bool) -> list[str]:
        """The allowed or the blocked actions of a state. There are none once the episode is over."""
        layout = self.mdp.layout
        choices = range(0) if layout.terminal[state] else layout.choices(state)
        names = (layout.action_name(c) for c in choices if self.permitted[c] == allowed)
        return [action_text(self.mdp, name) for name in names if name != STAY]


def view_of(shield: Shield | None) -> View | None:
    """None if there is no shield, or its states are not listed."""
    masks = None if shield is None else shield.first_masks()
    return None if masks is None else View(*masks)
