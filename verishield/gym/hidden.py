"""Any POMDP as a Gymnasium environment."""

from collections.abc import Hashable
from typing import Any, override

import gymnasium
import numpy as np
from gymnasium import spaces

from verishield.errors import InputError
from verishield.gym.environment import ModelEnv
from verishield.model.pomdp import POMDP
from verishield.runtime.streams import draw


def observation_name(pomdp: POMDP, number: Any) -> Hashable:
    """None for anything but the number of one of the model's observations."""
    return pomdp.observations[number] if number in range(pomdp.sensor.observations) else None


class POMDPEnv(gymnasium.Env[Any, Any]):
    """As `ModelEnv`, but the agent gets the number of an observation; `name_of` gives its name.

    If the model observes nothing before the first action, `reset` gives one more number that stands for that.
    `info["unsafe"]` and `state` are for diagnosis, and an agent should not read them.
    """

    def __init__(self, pomdp: POMDP, *, rewards: str | None = None, max_episode_steps: int | None = None) -> None:
        if not isinstance(pomdp, POMDP):
            raise InputError(f"expected a POMDP, not {pomdp!r:.80}; for a fully observed model, use ModelEnv")
        self.pomdp = pomdp
        self.hidden = ModelEnv(pomdp.fully_observed, rewards=rewards, max_episode_steps=max_episode_steps)
        self.action_names, self.action_space = self.hidden.action_names, self.hidden.action_space
        self.observation_space = spaces.Discrete(pomdp.sensor.observations + (not pomdp.sees_start))

    @property
    def state(self) -> Hashable:
        """Where the episode is, by name."""
        return self.hidden.state

    def name_of(self, observation: int) -> Hashable:
        """The model's name for an observation, or None for the one that stands for nothing."""
        return observation_name(self.pomdp, observation)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.hidden.np_random = self.np_random
        sensor, info = self.pomdp.sensor, {"unsafe": self.hidden.reset()[1]["unsafe"]}
        if not self.pomdp.sees_start:
            return sensor.observations, info
        return self._observe(sensor.first[np.argmax(self.hidden.mdp.initial == self.hidden.index)]), info

    @override
    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = self.hidden.step(action)
        seen = self._observe(self.pomdp.sensor.row.item(self.hidden.branch))
        return seen, reward, terminated, truncated, {"unsafe": info["unsafe"]}

    def _observe(self, row: int) -> int:
        sensor = self.pomdp.sensor
        first, end = sensor.start[row : row + 2].tolist()
        if end - first == 1:
            return int(sensor.emitted[first])
        shares = dict(zip(sensor.emitted[first:end].tolist(), self.pomdp.chances[first:end].tolist(), strict=True))
        return draw(shares, self.np_random.random())
