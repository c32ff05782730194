"""The steps that `ShieldWrapper` has seen to be safe and to keep the guarantee, so that it can replay them."""

from collections.abc import Callable, Hashable
from typing import Any

from verishield.gym.worlds import World
from verishield.resources.memo import Memo
from verishield.tracking.follower import Step
from verishield.tracking.tracker import Place

Spot = dict[int, tuple[Callable[[Any], bool], dict[Hashable, tuple["Spot", Any, Step, Place]], dict[str, Any]]]
"""Where an episode is. For each action that was taken there: whether the base environment is still ready for it, where
each observation and reward has led, and the shield's keys of `info`."""


class Routine(Memo[Hashable, Spot]):
    """The spots of one tie."""

    def spot(self, place: Place, state: Any) -> Spot:
        """That of a place in the shield and a state of the world."""
        spot = self.get((place, state))
        return self.keep((place, state), {}) if spot is None else spot


def admitted(spot: Spot, world: World, state: Any, action: int, budget: float | None) -> Any:
    """The entry of an action that is new at a spot."""
    told: dict[str, Any] = {} if budget is None else {"budget": None}
    told |= {"action_mask": None, "guaranteed": True, "episode_interventions": 0, "unsafe": False}
    told |= {"episode_violations": 0, "proposed_action": action, "executed_action": action, "intervened": False}
    return spot.setdefault(action, (world.readiness(state, action), {}, told))
