"""Any model as a Gymnasium environment."""

from collections.abc import Hashable
from functools import cached_property
from operator import index
from typing import Any, override

import gymnasium
from gymnasium import spaces

from verishield.errors import InputError
from verishield.gym.dynamics import Dynamics, Tables, drawn
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.native.kernel import for_python


class ModelEnv(gymnasium.Env[Any, Any]):
    """Action i is `action_names[i]`. One that the state lacks is masked, and stands for the state's first action.

    An observation is the state's number, or with `observation="values"` the values of its variables. `rewards` names
    a reward structure; the default is the first. An episode ends in an unsafe or terminal state, and in one that
    nothing leaves and in which nothing is paid.
    """

    def __init__(
        self, mdp: MDP, *, rewards: str | None = None, observation: str = "number", max_episode_steps: int | None = None
    ) -> None:
        self.dynamics = Dynamics(mdp, rewards, observation, max_episode_steps)
        self.mdp, self.action_names = mdp, self.dynamics.action_names
        self.action_space = spaces.Discrete(len(self.action_names))
        self.observation_space = self.dynamics.observation_space
        self.index, self.steps, self.branch = -1, 0, -1

    @property
    def state(self) -> Hashable:
        """Where the episode is, by name."""
        return self.mdp.layout.states[self._running()]

    def action_masks(self) -> Mask:
        """Which actions the state has."""
        mask: Mask = self.dynamics.masks[self._running()].astype(bool)
        return mask

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options={"state": name}` starts in that state."""
        super().reset(seed=seed)
        self.index, self.steps = drawn(self._tables.sampler, self._tables.choices, self.np_random.random()), 0
        if options and "state" in options:
            self.index = self.mdp.layout.state_index(options["state"])
        return self.dynamics.shown(self.index), self._info()

    @override
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        tables = self._tables
        if not hasattr(action, "__index__") or not 0 <= index(action) < tables.actions:
            raise InputError(f"an action is a whole number from 0 to {tables.actions - 1}, not {action!r:.60}")
        choice = tables.choice[self._running() * tables.actions + index(action)]
        self.branch = branch = drawn(tables.sampler, choice, self.np_random.random())
        self.index, self.steps = tables.target[branch], self.steps + 1
        late = self.steps >= (self.dynamics.max_episode_steps or self.steps + 1)
        return self.dynamics.shown(self.index), tables.reward[branch], bool(tables.ends[self.index]), late, self._info()

    def _running(self) -> int:
        if self.index < 0:
            raise InputError("call reset first")
        return self.index

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.dynamics.masks[self.index].copy(), "unsafe": self.mdp.unsafe.item(self.index)}

    @cached_property
    def _tables(self) -> Tables:
        tables: Tables = for_python(self.dynamics.tables)
        return tables

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}
