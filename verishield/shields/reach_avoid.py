"""The reach-avoid shield: never unsafe, and the goal always stays reachable with probability 1."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, owners
from verishield.model.mdp import MDP
from verishield.resources.files import StrPath
from verishield.shields.archive import shaped
from verishield.shields.base import FirstMasks
from verishield.shields.listed import ListedShield
from verishield.shields.paths import Path
from verishield.shields.sure import SureShield
lazy from verishield.runtime.controller import Controller


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReachAvoidShield(ListedShield):
    """`before` marks the choices allowed until the goal is reached; from then on `sure` applies.

    The shield does not make an agent go to the goal. It keeps every agent where some policy still gets there almost
    surely: each state in the region has an allowed choice that can reach the goal or lower `distance`.
    """

    kind: ClassVar[str] = "reach-avoid"
    certifies: ClassVar[str] = "invariance and of a way to the goal"
    is_maximal: ClassVar[bool] = False
    sure: SureShield
    before: Mask
    distance: Ints

    @override
    def _on(self, mdp: MDP, place: str) -> Self:
        shield = replace(self, sure=self.sure.on(mdp, place), origin=mdp)
        return replace(shield, best_goal=shield.share_inside())

    @cached_property
    def _until_goal(self) -> SureShield:
        return SureShield(origin=self.origin, permitted=self.before)

    @property
    def winning(self) -> Mask:
        """Whether each state is in the region."""
        return self._until_goal.winning

    @property
    def winning_states(self) -> int:
        """The size of the region."""
        return self._until_goal.winning_states

    @property
    @override
    def initial_winning(self) -> bool:
        return self._until_goal.initial_winning

    def share_inside(self) -> float:
        """The probability of starting in the region, from where the goal is sure."""
        return 1.0 if self.initial_winning else float(self.mdp.initial_distribution @ self.winning[self.mdp.initial])

    @cached_property
    def _outlasts_goal(self) -> bool:
        """Whether an episode can go on after the goal. Without the model, whether that would change anything."""
        if not isinstance(mdp := self.origin, MDP):
            deciding = ~mdp.layout.terminal[owners(mdp.layout.choice_start)]
            return bool(np.any((self.before != self.sure.permitted) & deciding))
        terminal = mdp.layout.terminal
        return not (terminal[mdp.target[mdp.goal_branches()]].all() and terminal[mdp.require_goal()].all())

    @property
    @override
    def has_memory(self) -> bool:
        return super().has_memory or self._outlasts_goal

    def _phase(self, reached: bool | None) -> SureShield:
        if reached is None and self._outlasts_goal:
            raise InputError(
                "this shield remembers whether the episode has reached the goal; give reached=False or reached=True, "
                "or let ShieldWrapper keep track"
            )
        return self.sure if reached else self._until_goal

    @override
    def allowed(self, state: object, reached: bool | None = None) -> tuple[Hashable, ...]:
        """The actions allowed in a state, before or after the episode has `reached` the goal."""
        return self._phase(reached).allowed(state)

    @override
    def why(self, state: object, action: object = None, reached: bool | None = None) -> Path | None:
        """Why an action is blocked, before or after the episode has `reached` the goal."""
        return self.sure.why(state, action) if self._phase(reached) is self.sure else self.why_at_start(state, action)

    @override
    def why_at_start(self, state: object, action: object, longest: int | None = None) -> Path | None:
        index, choice = self._pair(state, action)
        if self.winning[index] and (choice is None or self.before[choice]):
            return None
        cause = "It is safe, but can lead out of the region in which the shield keeps the goal sure."
        return self.sure.reason(index, choice, longest) or Path.of(self.mdp.layout, [], index).because(cause)

    @override
    def _terms(self) -> dict[str, Any]:
        return {"keeps_goal": True}

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        return self._table(actions, numbered, self.before, self.sure.permitted)

    @override
    def without_memory(self) -> SureShield:
        """The sure shield that follows `before` wherever that allows anything, even after the goal."""
        inside = self.winning[owners(self.origin.layout.choice_start)]
        return SureShield(origin=self.origin, permitted=np.where(inside, self.before, self.sure.permitted))

    @override
    def write_table(self, path: StrPath) -> None:
        """A table can hold the shield if reaching the goal ends the episode."""
        if self.has_memory:
            super().write_table(path)
        self._until_goal.write_table(path)

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, arrays = self.sure.stored()
        return header | {"kind": self.kind}, arrays | {"before": self.before, "distance": self.distance}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        sure = SureShield.restored(header, arrays)
        before = shaped(arrays["before"], bool, len(sure.permitted))
        distance = shaped(arrays["distance"], np.int32, len(sure.winning))
        return cls(origin=sure.origin, sure=sure, before=before, distance=distance, engine=sure.engine)

    @override
    def to_json(self) -> dict[str, Any]:
        return self.sure.to_json() | self._json() | {"winning_states": self.winning_states, "best_goal": self.best_goal}

    @override
    def first_masks(self) -> FirstMasks:
        return FirstMasks(self.mdp, self.before)

    @override
    def describe(self) -> list[str]:
        return ["A reach-avoid shield, as it is until the goal is reached. From then on the sure shield applies."]

    @override
    def summary(self) -> list[str]:
        return [f"Reach-avoid region: {self.winning_states:,} states."]

    @override
    def losing_words(self) -> tuple[str, str]:
        return f"{self._until_goal.losing_words()[0].partition(';')[0]}: the goal cannot be made sure without risk.", ""

    @override
    def goal_words(self) -> list[str]:
        return replace(self._until_goal, best_goal=self.best_goal).goal_words()[:1]

    @override
    def _extent(self) -> list[str]:
        return self._until_goal._extent()
