"""Episodes under a sure or a reach-avoid shield, with or without a monitor."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from verishield.model.arrays import Mask
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.sure import SureShield
from verishield.shields.tracking.base import Interface, Memo, Offer, Tracker, Uniform
from verishield.shields.tracking.scout import Scout
from verishield.shields.tracking.steps import LOST, Step, Steps


class SureTracker(Tracker):
    """`place` is twice the state, plus 1 once the goal is reached. A step that was seen before is one look-up.

    `least_risky` and `default_gamma` give masks of choices. They are called only outside the region.
    """

    def __init__(
        self,
        shield: SureShield | ReachAvoidShield,
        interface: Interface,
        least_risky: Callable[[], Mask],
        default_gamma: Callable[[], Mask],
    ) -> None:
        super().__init__(interface)
        self.steps, self.least_risky, self.default_gamma = Steps(shield.mdp, interface), least_risky, default_gamma
        self.two_phases = isinstance(shield, ReachAvoidShield)
        self.phases = (
            (shield.permitted,) * 2 if isinstance(shield, SureShield) else (shield.before, shield.sure.permitted)
        )
        self.memories = (1 + self.two_phases) * self.steps.memories
        self.place = 2 * LOST
        self.moves: Memo[Hashable, tuple[int, Offer]] = Memo()
        self.offers: Memo[int, tuple[Offer, bool]] = Memo()

    @property
    def memory(self) -> int:
        return self.steps.memory(self.place >> 1) * (1 + self.two_phases) + (self.two_phases and self.reached)

    @property
    def reached(self) -> bool:
        return bool(self.place & 1)

    @property
    def at_initial(self) -> bool:
        return self.place >> 1 in self.steps.mdp.initial

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        self.guaranteed, self.unsafe = True, False
        if move := self.moves.get((seen,)):
            self.place, self.offer = move
            return None
        self.place = 0
        if self._enter(step := self.steps.first(seen)):
            self.moves.keep((seen,), (self.place, self.offer))
            return None
        return step.fault or f"the episode starts in {self.interface.name(seen)}, outside the shield's winning region"

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        key = self.place, action, seen, terminated, harm
        if move := self.moves.get(key):
            self.place, self.offer = move
            self.unsafe = False
            return None
        step = self.steps.follow(self.place >> 1, action, seen, reward, terminated, harm)
        if self._enter(step) and step.settled:
            self.moves.keep(key, (self.place, self.offer))
        return step.fault

    @property
    def position(self) -> Hashable:
        return self.place

    def scout(self) -> Tracker:
        return Scout(self.steps, self.phases)

    def gamma(self) -> Sequence[int]:
        if self._offer()[1]:
            return self.offer.allowed
        return self._marked(self.default_gamma()) or self.offer.allowed

    def _enter(self, step: Step) -> bool:
        """Whether the step keeps the guarantee."""
        self.place, self.unsafe = 2 * step.state + (self.reached or step.scores), step.unsafe
        self.offer, inside = self._offer()
        kept = inside and not step.unsafe and not step.fault
        self.guaranteed = self.guaranteed and kept
        return kept

    def _offer(self) -> tuple[Offer, bool]:
        """With whether the place is in the region."""
        if known := self.offers.get(self.place):
            return known
        state, layout = self.place >> 1, self.steps.mdp.layout
        permitted, modelled = self.phases[self.reached], self.steps.choices(state)
        inside = state != LOST and bool(permitted[layout.choices(state)].any())
        allowed = self._marked(permitted if inside or not modelled else self.least_risky())
        return self.offers.keep(
            self.place, (self.interface.offer(allowed, modelled, ended=self.steps.has_ended(state)), inside)
        )

    def _marked(self, choices: Mask) -> list[int]:
        return [action for action, choice in self.steps.choices(self.place >> 1).items() if choices[choice]]
