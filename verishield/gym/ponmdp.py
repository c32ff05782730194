"""A PON-MDP as a Gymnasium environment: `gymnasium.make("verishield.gym:PONMDP-v0", rank=4, noise=0.3, changes=5)`."""

from typing import Any, override

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete

from verishield.errors import InputError
from verishield.resources.signatures import signature
from verishield.theory.pomdp.instances import random_ponmdp
from verishield.theory.pomdp.model import PONMDP


class PONMDPEnv(gymnasium.Env[Any, Any]):
    """Runs `model`, or the model that `random_ponmdp` makes from the other keywords.

    The keyword `instance` fixes the model, and the seed of `reset` only the episodes. An episode is truncated at
    the horizon. `info` holds the step, and for diagnosis the hidden state and segment, which an agent should not read.
    """

    def __init__(self, model: PONMDP | None = None, render_mode: None = None, **tuning: Any) -> None:
        known = signature(random_ponmdp).parameters
        if unknown := tuning.keys() - known.keys():
            raise InputError(f"unknown keyword {min(unknown)}; the keywords are model, {', '.join(known)}")
        if model is not None and (tuning or not isinstance(model, PONMDP)):
            raise InputError("model must be a PONMDP, and cannot be combined with keywords that tune a random one")
        if render_mode is not None:
            raise InputError("this environment has nothing to render")
        self.model = random_ponmdp(**tuning) if model is None else model
        self.observation_space = Discrete(self.model.observations)
        self.action_space = Discrete(self.model.actions)
        self._state = np.zeros(1, np.intp)
        self._step = self.model.horizon

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._step = self.model.start(1, self.np_random), 0
        return self._look()

    @override
    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._step == self.model.horizon:
            raise ResetNeeded("no episode is running; call reset()")
        if not self.action_space.contains(action):
            raise InputError(f"{action!r} is not an action; they run from 0 to {self.model.actions - 1}")
        reward = float(self.model.rewards[self._state[0], int(action)])
        self._state = self.model.move(self._step, self._state, np.array([int(action)]), self.np_random)
        self._step += 1
        observation, info = self._look()
        return observation, reward, False, self._step == self.model.horizon, info

    def _look(self) -> tuple[int, dict[str, Any]]:
        observation = int(self.model.observe(self._step, self._state, self.np_random)[0])
        return observation, {
            "step": self._step,
            "state": int(self._state[0]),
            "segment": self.model.segment(self._step),
        }
