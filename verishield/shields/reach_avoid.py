"""The reach-avoid shield: never unsafe, and the goal always stays reachable with probability 1."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.mdp import MDP
from verishield.resources.files import StrPath
from verishield.shields.base import Shield
from verishield.shields.sure import SureShield


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReachAvoidShield(Shield):
    """`before` marks the choices allowed until the goal is reached; from then on `sure` applies.

    The shield does not make an agent go to the goal. It keeps every agent where some policy still gets there almost
    surely: each state in the region has an allowed choice that can reach the goal or lower `distance`.
    """

    sure: SureShield
    before: Mask
    distance: Ints

    def on(self, mdp: MDP, place: str = "the shield") -> Self:
        return self if self.origin is mdp else replace(self, sure=self.sure.on(mdp, place), origin=mdp)

    @cached_property
    def winning(self) -> Mask:
        """Whether each state is in the region."""
        return row_any(self.origin.layout.choice_start, self.before)

    @property
    def winning_states(self) -> int:
        """The size of the region."""
        return int(np.count_nonzero(self.winning))

    @property
    def initial_winning(self) -> bool:
        """Whether every initial state is in the region."""
        return bool(self.winning[self.mdp.initial].all())

    @property
    def best_goal(self) -> float:
        """The probability of starting in the region, from where the goal is sure."""
        return 1.0 if self.initial_winning else float(self.mdp.initial_distribution @ self.winning[self.mdp.initial])

    @cached_property
    def has_memory(self) -> bool:
        """Whether an episode can go on after the goal. Without the model, whether that would change anything."""
        if not isinstance(mdp := self.origin, MDP):
            deciding = ~mdp.layout.terminal[owners(mdp.layout.choice_start)]
            return bool(np.any((self.before != self.sure.permitted) & deciding))
        terminal = mdp.layout.terminal
        return not (terminal[mdp.target[mdp.goal_branches()]].all() and terminal[mdp.require_goal()].all())

    def allowed(self, state: object, reached: bool | None = None) -> tuple[Hashable, ...]:
        """The actions allowed in a state, before or after the episode has `reached` the goal."""
        if reached is None and self.has_memory:
            raise InputError(
                "this shield remembers whether the episode has reached the goal; give reached=False or reached=True, "
                "or let ShieldWrapper keep track"
            )
        return (self.sure if reached else self._until_goal).allowed(state)

    @cached_property
    def _until_goal(self) -> SureShield:
        return SureShield(origin=self.origin, permitted=self.before)

    def without_memory(self) -> SureShield:
        """The sure shield that follows `before` wherever that allows anything, even after the goal."""
        inside = self.winning[owners(self.origin.layout.choice_start)]
        return SureShield(origin=self.origin, permitted=np.where(inside, self.before, self.sure.permitted))

    def write_table(self, path: StrPath) -> None:
        """A table can hold the shield if reaching the goal ends the episode."""
        if self.has_memory:
            super().write_table(path)
        self._until_goal.write_table(path)

    def _promise(self) -> str:
        return f"{super()._promise()}, and can always still reach the goal with probability 1"

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, arrays = self.sure.stored()
        return header | {"kind": "reach-avoid"}, arrays | {"before": self.before, "distance": self.distance}

    def to_json(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in ("winning_states", "initial_winning", "verified", "best_goal")}
        return self.sure.to_json() | own | {"kind": "reach-avoid"}

    def __repr__(self) -> str:
        region = f"{self.winning_states:,} of {len(self.winning):,} states winning{self.origin.specification.meaning}"
        return f"<ReachAvoidShield: {region}, {'' if self.verified else 'not '}verified>"
