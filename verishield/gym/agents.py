"""Any trained agent as one function from an observation and its `info` to a decision."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from verishield.errors import InputError
from verishield.gym.spaces import Actions
from verishield.resources.signatures import signature

Act = Callable[[Any, dict[str, Any]], Any]


def acting(agent: Any, actions: Any, seed: int) -> Act:
    """`agent` is "uniform", has Stable-Baselines3's `predict`, or is a function of the observation, or of both."""
    if isinstance(agent, str) and agent == "uniform":
        random = np.random.default_rng(seed)
        if isinstance(actions, Box):
            return lambda *_: random.uniform(actions.low, actions.high).astype(actions.dtype)
        every = Actions.of(actions)
        return lambda *_: every.given(int(random.random() * len(every.names)))
    if hasattr(agent, "predict"):
        return _predicting(agent)
    if not callable(agent):
        raise InputError(f"in an environment the policy is 'uniform', a function or has predict, not {agent!r:.60}")
    if callable(getattr(agent, "seed", None)):
        agent.seed(seed)
    needed = [
        p for p in signature(agent).parameters.values() if p.default is Parameter.empty and p.kind < p.VAR_POSITIONAL
    ]
    return agent if len(needed) == 2 else lambda observation, _: agent(observation)


def _predicting(agent: Any) -> Act:
    """Its most likely action, so that a seed decides the result. It gets the mask if it takes one."""
    if "action_masks" not in signature(agent.predict).parameters:
        return lambda observation, _: agent.predict(observation, deterministic=True)[0]
    return lambda observation, info: agent.predict(
        observation, action_masks=info["action_mask"] > 0, deterministic=True
    )[0]
