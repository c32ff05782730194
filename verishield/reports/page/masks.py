"""Any listed shield as one mask over choices, from which the map, the graph and the table are drawn."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from verishield.io.numerals import float_below
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.mdp import MDP
from verishield.model.names import STAY
from verishield.model.pomdp import POMDP
from verishield.model.programs import ProgramMDP
from verishield.model.supports import FIRST
from verishield.shields.belief import BeliefShield
from verishield.shields.budget import BudgetShield
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.symbolic import SymbolicShield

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


def is_listed(model: Any) -> bool:
    """Whether a model's arrays can be read without exploring it."""
    return not isinstance(model, ProgramMDP) or model.is_listed


def seen(model: MDP | POMDP) -> MDP:
    """The model as it would be if its state were seen."""
    return model.fully_observed if isinstance(model, POMDP) else model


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
    noun: str = "state"
    first: int = 0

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


def view_of(shield: Any) -> View | None:
    """None if there is no shield, or its states are not listed."""
    if shield is None:
        return None
    if isinstance(shield, SymbolicShield):
        return View(shield.mdp, shield.listed().permitted) if is_listed(shield.mdp) else None
    if isinstance(shield, BeliefShield):
        game = shield.supports.game(shield.origin.specification, shield.origin.layout)
        return View(game, shield.permitted, "support", FIRST)
    if isinstance(shield, BudgetShield):
        return View(shield.mdp, _first_masks(shield))
    return View(shield.mdp, shield.before if isinstance(shield, ReachAvoidShield) else shield.permitted)


def _first_masks(shield: BudgetShield) -> Mask:
    """The first mask of an episode that has the whole budget, for all states at once."""
    mdp, book, least = shield.mdp, shield.ledger, shield.bounds.above.values[0]
    budgets = np.full(mdp.states, float_below(shield.risk))
    for state in np.flatnonzero((least > budgets) & (least <= np.nextafter(budgets, 2))).tolist():
        budgets[state] = least[state] if shield.covers(state) else budgets[state]
    prices = np.asarray(book.price).reshape(book.levels, book.rows, mdp.choices)[:, 0].min(axis=0)
    state_of = owners(mdp.layout.choice_start)
    permitted: Mask = (prices <= budgets[state_of]) & ~mdp.unsafe[state_of] & (shield.horizon != 0)
    return permitted
