"""Many copies of a model as one Gymnasium vector environment, stepped as arrays."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from verishield.errors import InputError
from verishield.gym.dynamics import Dynamics
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.resources.limits import check_count


def reset_mask(options: Mapping[str, Any] | None, copies: int) -> Mask:
    """Which copies a reset is for."""
    mask = np.array((options or {}).get("reset_mask", np.ones(copies, bool)))
    if mask.shape != (copies,) or mask.dtype != bool:
        raise InputError(f"reset_mask must have a Boolean for each of the {copies} copies")
    return mask


def with_masks(columns: Mapping[str, Any], present: Mask) -> dict[str, Any]:
    """As a vector environment's `info`, in which `_key` says which copies have `key`."""
    return {**columns, **{f"_{key}": present.copy() for key in columns}}


class ModelVectorEnv(VectorEnv):
    """`num_envs` copies of `ModelEnv(mdp, ...)`. They draw from one stream, so a seed is one number."""

    def __init__(
        self,
        mdp: MDP,
        num_envs: int,
        *,
        rewards: str | None = None,
        observation: str = "number",
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        check_count("num_envs", num_envs, 1)
        if autoreset_mode not in (modes := [*AutoresetMode, *(mode.value for mode in AutoresetMode)]):
            raise InputError(f"autoreset_mode is one of {modes[len(AutoresetMode) :]}, not {autoreset_mode!r}")
        self.dynamics = Dynamics(mdp, rewards, observation, max_episode_steps)
        self.mdp, self.action_names, self.num_envs = mdp, self.dynamics.action_names, int(num_envs)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.single_action_space = spaces.Discrete(len(self.action_names))
        self.single_observation_space = self.dynamics.observation_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.max_episode_steps = max_episode_steps
        self.states, self._steps = np.full(self.num_envs, -1), np.zeros(self.num_envs, np.int64)
        self.entered = self.states
        """The state that each copy's last step led to, before any reset."""
        self._over, self._every = np.zeros(self.num_envs, bool), np.ones(self.num_envs, bool)

    def action_masks(self) -> Mask:
        """Which actions the state of each copy has."""
        masks: Mask = self.dynamics.masks.take(self.states, axis=0).view(bool)
        return masks

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options={"reset_mask": mask}` resets only some copies."""
        super().reset(seed=seed)
        mask = reset_mask(options, self.num_envs)
        if (self.states[~mask] < 0).any():
            raise InputError("the first reset must be of every copy")
        self._restart(mask)
        return self._observations(), self._info(mask)

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        tables, actions, waiting = self.dynamics.tables, np.asarray(actions), self._over
        if actions.shape != waiting.shape or actions.dtype.kind not in "iu":
            raise InputError(f"expected a whole number for each of the {self.num_envs} copies, not {actions!r:.60}")
        if actions.min() < 0 or actions.max() >= tables.actions:
            raise InputError(f"an action is from 0 to {tables.actions - 1}")
        if self.states[0] < 0 or (self.autoreset_mode is AutoresetMode.DISABLED and waiting.any()):
            raise InputError("reset each copy before its episode")
        choices = tables.choice.take(self.states * tables.actions + actions.astype(np.intp, copy=False))
        branches = tables.sampler.draw(choices.astype(np.intp), self.np_random).astype(np.intp)
        self.states, rewards = tables.target.take(branches).astype(np.intp), tables.reward.take(branches)
        self._steps += 1
        self.entered = self.states.copy() if self.autoreset_mode is AutoresetMode.SAME_STEP else self.states
        terminated = tables.ends.take(self.states)
        if waiting.any():
            rewards[waiting], terminated[waiting] = 0, False
            self._restart(waiting)
        truncated = self._steps >= (self.max_episode_steps or np.iinfo(np.int64).max)
        self._over, final = terminated | truncated, {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._over.any():
            final = self._final(over := self._over.copy())
            self._restart(over)
        return self._observations(), rewards, terminated, truncated, self._info(self._every) | final

    def _restart(self, mask: Mask) -> None:
        tables, copies = self.dynamics.tables, np.flatnonzero(mask)
        self.states[copies] = tables.sampler.draw(np.full(len(copies), tables.choices), self.np_random)
        self._steps[copies], self._over[copies] = 0, False

    def _final(self, over: Mask) -> dict[str, Any]:
        last, shown = np.full(self.num_envs, None, object), self._observations()[over]
        last[over] = np.fromiter(shown, object, len(shown))
        return with_masks({"final_obs": last, "final_info": self._info(over)}, over)

    def _observations(self) -> Any:
        return self.dynamics.observations.take(self.states, axis=0)

    def _info(self, present: Mask) -> dict[str, Any]:
        masks = self.dynamics.masks.take(self.states, axis=0)
        return with_masks({"action_mask": masks, "unsafe": self.mdp.unsafe.take(self.states)}, present)
