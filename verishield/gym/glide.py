"""`ShieldWrapper`'s routine step in a continuous system whose base environment can be called directly."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from verishield.gym.gate import Transition
from verishield.runtime.lookahead import FLAGS, NEAREST, SHORT, STEP

_ANY_FLAG = (1 << FLAGS) - 1


def glide_for(enforcer: Any, gate: Any, take: Callable[..., Transition]) -> Callable[[Any], Transition | None] | None:
    """What the enforcer would do, for as long as each step is safe, explained and within the region.

    `take` does the rest of a step that turns out otherwise. It is one function, as each call here costs 2% of a step.
    """
    tracker, core, world, timer = enforcer.tracker, gate.core, gate.world, gate.timer
    pilot, offers, choices, penalty = tracker.pilot, tracker.offers, tracker.choices, enforcer.rules.penalty
    if len(choices) > SHORT or enforcer.rules.replacement != "safest":
        return None
    (words, numbers, steer), count, spare = pilot.shortcut(), pilot.count, pilot.spare
    read, parameters, space, put = world.read, world.parameters, core.action_space, struct.Struct(f"{count}d").pack_into
    is_box, bounds = enforcer.is_box, [each[1:] for each in pilot.chart.system.controls]
    if is_box and (space.shape != (1,) or gate.env.action_space != space):
        return None
    (low, high), dtype, is_array = bounds[0] if is_box else (0, 0), space.dtype, isinstance(core.state, np.ndarray)
    told = {"guaranteed": True, "unsafe": False, "episode_violations": 0}
    told |= dict.fromkeys(
        ["action_mask", "episode_interventions", "proposed_action", "executed_action", "intervened"], 0
    )

    def glide(action: Any) -> Transition | None:
        nonlocal is_array
        shown: Any
        given: Any
        proposed: Any
        executed: Any
        before, offer = gate.state, enforcer.offer
        try:
            if (tuple(core.state.tolist()) if is_array else core.state) != before or read(core) != parameters:
                return None
        except AttributeError, ValueError:
            return None
        if not is_box:
            if type(action) is int and action in offer.allowed:
                proposed = executed = action
            else:
                executed, proposed = enforcer.choose(action), enforcer.proposed
            given, choice, shown = executed, choices[executed], proposed
        elif (
            type(action) is np.ndarray
            and action.dtype is dtype
            and action.shape == (1,)
            and low <= (x := action.item()) <= high
        ):
            words[0], numbers[count], choice = NEAREST, x, spare
            steer()
            shown = action.copy()
            given, proposed = shown, (x,)
            executed = proposed if numbers[count] == x else ((given := np.array([numbers[count]], dtype)).item(),)
        else:
            return None
        enforcer.proposed, enforcer.executed = proposed, executed
        try:
            observation, reward, terminated, truncated, info = core.step(given)
            if timer is not None:
                timer._elapsed_steps = elapsed = timer._elapsed_steps + 1
                truncated = truncated or elapsed >= timer._max_episode_steps
            is_array = type(state := core.state) is np.ndarray
            state = tuple(state.tolist()) if is_array else state
            put(numbers, 0, *state)
            words[0], words[1] = STEP, choice
            bits = steer()
        except BaseException:
            enforcer.halt()
            raise
        if bits & _ANY_FLAG or terminated or info.get("unsafe") or (offer := offers.get(bits)) is None:
            tracker.taken = bits, before
            return take(executed, (observation, reward, terminated, truncated, info))
        enforcer.state = enforcer.seen = gate.state = state
        enforcer.offer = tracker.offer = offer
        enforcer.step = gate.steps = enforcer.step + 1
        if replaced := executed != proposed:
            enforcer.interventions += 1
            reward = float(reward) - penalty if penalty else reward
        if enforcer.tally is not None:
            enforcer.tally.count(replaced, tracker.place.reached)
        info = info | told if info else told.copy()
        info["action_mask"], info["episode_interventions"] = offer.mask.copy(), enforcer.interventions
        info["proposed_action"], info["executed_action"], info["intervened"] = shown, given, replaced
        return observation, reward, terminated, truncated, info

    return glide
