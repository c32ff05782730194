"""What the shields of a listed, fully observed model share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, owners
from verishield.model.mdp import MDP
from verishield.model.numbering import action_names
from verishield.shields.base import Shield
from verishield.shields.paths import FAILS, Path
from verishield.shields.registry import Request, kind_of
lazy from verishield.runtime.table import Table
lazy from verishield.shields.automata import over_states

WINNING = -1
"""The rank of a state in the winning region."""


def failure(mdp: MDP, ranks: Ints, state: int, choice: int | None, longest: int | None = None) -> Path | None:
    """A path to an unsafe state that begins with a choice, or in a state, if the ranks say that there is one.

    After its first step the path takes the choices that put failure off longest, and still fails.
    """
    rank = ranks.view(np.uint32).data  # as unsigned, WINNING is the highest rank
    target, start = mdp.target.data, mdp.branch_start.data

    def worst(choice: int) -> int:
        return int(min(target[start[choice] : start[choice + 1]], key=rank.__getitem__))

    if ranks[state] == WINNING and (choice is None or ranks[worst(choice)] == WINNING):
        return None
    if longest is not None and ranks[state if choice is None else worst(choice)] > longest:
        return Path.of(mdp.layout, [], state).because(f"{FAILS} The run may be too long to show.")
    moves: list[tuple[int, int]] = []
    while not mdp.unsafe[state]:
        if choice is None:
            choice = max(mdp.layout.choices(state), key=lambda c: rank[worst(c)])
        if moves and rank[worst(choice)] >= rank[state]:
            raise InputError("the shield's certificate is false; verify says where")
        moves.append((state, choice))
        state, choice = worst(choice), None
    return Path.of(mdp.layout, moves, state)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ListedShield(Shield):
    """A shield that has an entry for each choice of its model."""

    @cached_property
    @override
    def action_names(self) -> tuple[Hashable, ...]:
        return action_names(self.origin.layout)

    def _table(self, actions: Sequence[Hashable] | None, numbered: bool | None, *phases: Mask) -> Table:
        names = self._columns(actions, numbered)
        encoder, graph = over_states(self.origin, names, numbered)
        fallback = None if self.subject is None else self._least_risky_choices
        table = Table(names, encoder, self.origin.layout.choice_start, graph, phases, fallback)
        table.memories = len(phases) * self._monitor_states
        return table

    @property
    def _monitor_states(self) -> int:
        return 1 if self.monitor is None else len(self.monitor.monitor.table)

    def _least_risky_choices(self) -> Mask:
        return self._least_risky

    @cached_property
    def _least_risky(self) -> Mask:
        """Most runs never leave the region, and so never ask."""
        lower, upper = kind_of("risk").solve(self.mdp, Request()).of_choices()
        start = self.mdp.layout.choice_start
        least: Mask = lower <= np.minimum.reduceat(upper, start[:-1])[owners(start)]
        return least

    def _pair(self, state: object, action: object) -> tuple[int, int | None]:
        """A state and an action, or none, as numbers."""
        layout = self.mdp.layout
        index = layout.state_index(state)
        return index, None if action is None else layout.choice_index(index, action)
