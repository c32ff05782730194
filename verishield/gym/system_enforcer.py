"""Enforcement for one copy of a continuous system."""

from typing import Any, override

import numpy as np

from verishield.errors import InputError
from verishield.gym.enforcer import Enforcer
from verishield.gym.options import Rules
from verishield.model.system import System


class SystemEnforcer(Enforcer):
    """For a Box, an action is a tuple of floats that its type can hold, and becomes the nearest safe one."""

    replays = False

    def __init__(self, tie: Any, rules: Rules) -> None:
        super().__init__(tie, rules)
        self.is_box = bool(tie.shield.system.controls)
        if self.is_box and rules.replacement != "safest":
            raise InputError("an action of a Box is replaced by the nearest safe one, so it takes no replacement=")

    @override
    def choose(self, action: Any) -> Any:
        if not self.is_box:
            return super().choose(action)
        if self.step == self.last_step:
            raise self._not_running()
        tracker: Any = self.tracker
        pilot, proposed = tracker.pilot, tuple(action)
        if self.mixes and not (self.rules.enforce and self.uniform() < self._beta()):
            executed = proposed
            pilot.force(executed)
        else:
            if self.mixes:
                box = pilot.chart.choices.boxes[self._any_of(tracker.gamma())]
                action = self._cast([low + (high - low) * self.uniform() for low, high in box])
            executed = self._safe(pilot, action)
        self._note(proposed, executed)
        if self._wary:
            self._look_ahead()
        return executed

    def _note(self, proposed: Any, executed: Any) -> None:
        self.proposed, self.executed = proposed, executed

    def _safe(self, pilot: Any, action: Any) -> tuple[float, ...]:
        wanted = [min(max(x, low), high) for x, (_, low, high) in zip(action, pilot.chart.system.controls, strict=True)]
        found = pilot.nearest(wanted) or wanted
        return tuple(found) if found == list(action) else self._cast(found)

    def _cast(self, values: list[float]) -> tuple[float, ...]:
        """The proof allows for this rounding."""
        tie: Any = self.tie
        return tuple(np.array(values, tie.space.dtype).tolist())

    @override
    def sample(self, distribution: Any) -> int:
        if self.is_box:
            raise InputError("step_distribution is for finite actions")
        return super().sample(distribution)

    @override
    def idle(self) -> Any:
        if not self.is_box:
            return super().idle()
        tracker: Any = self.tracker
        action = self._safe(tracker.pilot, self._cast([0.0] * len(tracker.pilot.chart.system.controls)))
        self._note(action, action)
        return action

    @override
    def _misfit(self, difference: str | None) -> str | None:
        return difference and f"the shield does not fit the environment: {difference}"

    @override
    def _look_ahead(self) -> None:
        if self._over and self.tracker.guaranteed:
            ended = f"the episode has ended in {self.name()}"
            self.mismatch(f"step {self.step + 1}: {ended}, and the model says nothing of what follows")


def enforcer_for(tie: Any, rules: Rules) -> Enforcer:
    """The one that suits a tie's model."""
    return (SystemEnforcer if isinstance(tie.shield.origin, System) else Enforcer)(tie, rules)
