"""The sure shield of Lemma 1: whatever an agent does within its admissible sets, it is never unsafe."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, row_any
from verishield.model.mdp import MDP
from verishield.resources.files import StrPath
from verishield.shields.base import Shield
from verishield.shields.paths import Path

WINNING = -1
"""The rank of a state in the winning region."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SureShield(Shield):
    """`permitted` marks the choices in the admissible sets G(s). The winning region W is the states that have one.

    `rank`, where there is one, proves that no shield could allow more: unsafe states have rank 0, and each choice
    of any other state outside W has a successor of lower rank.
    """

    permitted: Mask
    rank: Ints | None = None
    engine: str = "table"
    best_goal: float | None = None
    """A lower bound, within 1e-6 of it, on the best probability of the goal under this shield."""

    def __post_init__(self) -> None:
        self.permitted.flags.writeable = False

    @cached_property
    def winning(self) -> Mask:
        """Whether each state is in W."""
        return row_any(self.origin.layout.choice_start, self.permitted) if self.rank is None else self.rank == WINNING

    @property
    def winning_states(self) -> int:
        """The size of W, terminal states included."""
        return int(np.count_nonzero(self.winning))

    @property
    def initial_winning(self) -> bool:
        """Whether every initial state is in W. If not, the shield protects only the episodes that start in W."""
        return bool(self.winning[self.mdp.initial].all())

    def winning_region(self) -> list[Hashable]:
        """The states of W, by name."""
        return [self.origin.layout.states[state] for state in np.flatnonzero(self.winning).tolist()]

    def allowed(self, state: object) -> tuple[Hashable, ...]:
        """G(s), which is empty outside W."""
        layout = self.origin.layout
        index = layout.states.find(state)
        return () if index is None else tuple(layout.action_name(c) for c in layout.choices(index) if self.permitted[c])

    def why(self, state: object, action: object = None) -> Path | None:
        """A path to an unsafe state that begins with a blocked action, or in a state outside W; None if there is none.

        After its first step the path takes the actions that put failure off longest, and still fails.
        """
        layout = self.mdp.layout
        index = layout.state_index(state)
        return self.failure(index, None if action is None else layout.choice_index(index, action))

    def why_not_initial(self) -> Path | None:
        """The path to failure from the first initial state outside W, if there is one."""
        return self.failure(int(self.mdp.initial[np.argmin(self.winning[self.mdp.initial])]), None)

    def failure(self, state: int, choice: int | None) -> Path | None:
        """`why`, by numbers."""
        if self.rank is None:
            raise InputError("a shield read from a table has no certificate that explains it")
        mdp, rank = self.mdp, self.rank.view(np.uint32).data  # as unsigned, WINNING is the highest rank
        target, start = mdp.target.data, mdp.branch_start.data

        def worst(choice: int) -> int:
            return int(min(target[start[choice] : start[choice + 1]], key=rank.__getitem__))

        if self.winning[state] and (choice is None or self.permitted[choice]):
            return None
        moves: list[tuple[int, int]] = []
        while not mdp.unsafe[state]:
            if choice is None:
                choice = max(mdp.layout.choices(state), key=lambda c: rank[worst(c)])
            if moves and rank[worst(choice)] >= rank[state]:
                raise InputError("the shield's certificate is false; verify says where")
            moves.append((state, choice))
            state, choice = worst(choice), None
        return Path.of(mdp.layout, moves, state)

    def write_table(self, path: StrPath) -> None:
        """One row for each allowed pair. Terminal states need none."""
        from verishield.model.pairs import write_choices

        if self.monitor is not None:
            super().write_table(path)
        write_choices(path, self.origin.layout, self.permitted)

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        ranks = {} if self.rank is None else {"rank": self.rank}
        return {"kind": "sure", "engine": self.engine}, {"permitted": self.permitted, **ranks}

    def to_json(self) -> dict[str, Any]:
        data = {**self.mdp.counts(), "kind": "sure", "winning_states": self.winning_states}
        data |= {"initial_winning": self.initial_winning, "engine": self.engine, "verified": self.verified}
        data["unsafe"] = self.origin.specification.unsafe
        return data if self.mdp.goal is None else data | {"best_goal": self.best_goal} | self.mdp.caveats("best_goal")

    def __repr__(self) -> str:
        notes = [f"{self.winning_states:,} of {len(self.winning):,} states winning"]
        if isinstance(self.origin, MDP) and not self.initial_winning:
            notes.append("NOT every initial state")
        if isinstance(self.origin, MDP) and not self.origin.unsafe.any():
            notes.append("VACUOUS: no state is unsafe")
        if self.best_goal == 0:
            notes.append("the goal is cut off")
        claim = ", ".join(notes) + self.origin.specification.meaning
        return f"<SureShield: {claim}, {'verified' if self.verified else 'not verified'}>"
