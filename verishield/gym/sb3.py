"""Shields for Stable-Baselines3: a wrapper for its `VecEnv`, and two callbacks. This module needs that library."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from verishield.errors import InputError
from verishield.gym.each_copy import OF_STATES, OF_STEPS
from verishield.gym.listed_copies import KEY
from verishield.gym.vector_wrapper import VectorShieldWrapper
from verishield.gym.worlds import Assigned
from verishield.model.arrays import Mask
from verishield.resources.files import StrPath
from verishield.shields.base import Certified, Shield
from verishield.shields.guarantee import Guarantee

try:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
except ImportError as error:
    raise ImportError("this needs Stable-Baselines3; in verishield's folder, run: pip install '.[sb3]'") from error

_READ = "unsafe", "action_mask", KEY
"""The keys of a copy's `info` that the shield reads."""


class _AsGymnasium(VectorEnv[Any, Any, Any]):
    """A `VecEnv` as Gymnasium's vector environment that resets in the same step. `infos` are those of its last step."""

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs, self.metadata = venv, venv.num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = venv.observation_space, venv.action_space
        self.observation_space = batch_space(venv.observation_space, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)
        self.lists_copies = isinstance(venv, DummyVecEnv | SubprocVecEnv)
        self.infos: Sequence[dict[str, Any]] = ()
        if isinstance(venv, DummyVecEnv):
            self.envs = venv.envs

    def call(self, name: str, *arguments: Any) -> Any:
        return self.venv.env_method(name, *arguments)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for number, value in enumerate(values):
            self.venv.set_attr(name, value, number)

    def step_async(self, actions: Any) -> None:
        self.venv.step_async(actions)

    def _gated(self) -> Assigned:
        """The shield puts its gates in the place of `envs`."""
        return Assigned(self.venv, {"envs": self.envs} if hasattr(self, "envs") else {})

    @override
    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with self._gated():
            observations = self.venv.reset()
        return observations, self._joined(dict(enumerate(self.venv.reset_infos)))

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        with self._gated():
            self.step_async(actions)
            observations, rewards, dones, self.infos = self.venv.step_wait()
        ended, last = np.flatnonzero(dones).tolist(), np.full(self.num_envs, None, object)
        info = self._joined(dict(enumerate(self.infos)) | {i: self.venv.reset_infos[i] for i in ended})
        for i in ended:
            if "terminal_observation" not in self.infos[i]:
                raise InputError("a VecEnv must give terminal_observation, or nobody knows how an episode ended")
            last[i] = self.infos[i]["terminal_observation"]
        if ended:
            info |= {"final_obs": last, "final_info": self._joined({i: self.infos[i] for i in ended})}
        late = np.array([bool(each.get("TimeLimit.truncated")) for each in self.infos])
        return observations, rewards, dones & ~late, dones & late, info

    def _joined(self, infos: dict[int, dict[str, Any]]) -> dict[str, Any]:
        joined: dict[str, Any] = {}
        for number, own in infos.items():
            joined = self._add_info(joined, {key: own[key] for key in _READ if key in own}, number)
            own.pop(KEY, None)
        return joined


class VecShield(VecEnvWrapper):
    """`VectorShieldWrapper`, with the same options, for a `VecEnv`. Other `VecEnvWrapper`s go outside it.

    Each copy's `info` has the keys that `ShieldWrapper` gives. MaskablePPO gets the masks by itself.
    """

    def __init__(self, venv: VecEnv, shield: Certified | StrPath | None = None, **options: Any) -> None:
        if isinstance(venv, VecEnvWrapper):
            raise InputError(f"put {type(venv).__name__} outside VecShield, which must see each step as it happened")
        self._inner = _AsGymnasium(venv)
        self._shielded = VectorShieldWrapper(self._inner, shield, **options)
        self._seed: int | None = None
        self._actions: Any = None
        super().__init__(venv, self._shielded.single_observation_space)

    @property
    def shields(self) -> tuple[Shield, ...]:
        """The shield of each copy."""
        return self._shielded.shields

    @property
    def guarantee(self) -> Guarantee:
        """What is promised of each episode of every copy. It prints in words."""
        return self._shielded.guarantee

    def action_masks(self) -> Mask:
        """Which actions each copy allows now."""
        return self._shielded.action_masks()

    @override
    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        seeds = self.venv.seed(seed)
        self._seed = seeds[0]
        return seeds

    @override
    def reset(self) -> Any:
        seed, self._seed = self._seed, None
        observations, info = self._shielded.reset(seed=seed)
        self.reset_infos = [own | _of_copy(info, i) for i, own in enumerate(self.venv.reset_infos)]
        return observations

    @override
    def step_async(self, actions: Any) -> None:
        self._actions = actions

    @override
    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self._shielded.step(
            np.reshape(self._actions, (-1, *(self.action_space.shape or ())))
        )
        dones, infos = terminated | truncated, []
        for i, own in enumerate(self._inner.infos):
            infos.append(own | _of_copy(info["final_info"] if dones[i] else info, i))
            if dones[i]:
                infos[i]["terminal_observation"] = info["final_obs"][i]
                self.reset_infos[i] = self.venv.reset_infos[i] | _of_copy(info, i)
        return observations, rewards.astype(np.float32), dones, infos

    @override
    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "action_masks" or self.venv.has_attr(attr_name)

    @override
    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        if method_name == "action_masks":
            return list(self.action_masks()[list(self._get_indices(indices))])
        if method_name in ("step", "reset"):
            raise InputError(f"a copy's own {method_name} would go round the shield")
        return self.venv.env_method(method_name, *method_args, indices=indices, **method_kwargs)


def _of_copy(info: dict[str, Any], number: int) -> dict[str, Any]:
    values = {
        key: info[key][number]
        for key in ("action_mask", *OF_STATES, *OF_STEPS)
        if key in info and info[f"_{key}"][number]
    }
    return {key: value if np.ndim(value) else value.item() for key, value in values.items()}


class ShieldLogger(BaseCallback):
    """Logs what the shield did, under `shield/`: totals over all of training, and means over the episodes that ended.

    It reads `info`, so it serves `VecShield` and copies that are wrapped in `ShieldWrapper` alike.
    """

    def __init__(self) -> None:
        super().__init__()
        self.totals = dict.fromkeys(["interventions", "violations", "episodes", "unguaranteed_episodes"], 0)
        self._counted: dict[tuple[int, str], int] = {}
        """What each copy's episode has added so far. A wrapper outside the shield can hide steps, but not totals."""

    @override
    def _on_training_start(self) -> None:
        if not self.model.num_timesteps:  # the learner has reset the copies
            self._counted.clear()

    @override
    def _on_step(self) -> bool:
        for i, (info, done) in enumerate(zip(_shielded(self.locals["infos"]), self.locals["dones"], strict=True)):
            for name in "interventions", "violations":
                before = self._counted.get((i, name), 0)
                total = info.get(f"episode_{name}", before + bool(info.get("unsafe")))
                self.totals[name] += total - before
                self._counted[i, name] = 0 if done else total
            self.totals["episodes"] += bool(done)
            self.totals["unguaranteed_episodes"] += bool(done) and not info["guaranteed"]
            for key in ("episode_interventions", "episode_violations", "budget") if done else ():
                self.logger.record_mean(f"shield/{key.replace('budget', 'budget_left')}_mean", info.get(key))
            if "episode_violations" not in info:  # nobody knows, so no total may claim to
                self.totals["uncounted_steps"] = self.totals.get("uncounted_steps", 0) + 1
        for name, total in self.totals.items():
            self.logger.record(f"shield/{name}", total)
        return True


class StoreExecutedActions(BaseCallback):
    """Has an off-policy learner, such as DQN, store the action that was executed in the place of its own."""

    @override
    def _on_step(self) -> bool:
        if "buffer_actions" not in self.locals:
            raise InputError("only an off-policy learner can store the executed action; mask an on-policy one")
        stored, infos = self.locals["buffer_actions"], _shielded(self.locals["infos"])
        proposed, executed = (
            np.reshape([info[f"{which}_action"] for info in infos], stored.shape) for which in ("proposed", "executed")
        )
        if stored.dtype.kind == "f":  # the buffer holds a Box's actions scaled to [-1, 1]
            proposed, executed = map(self.model.policy.scale_action, (proposed, executed))
        if not np.allclose(stored, proposed, rtol=0, atol=1e-5):
            raise InputError("a wrapper outside the shield changes actions, so the executed one is not the learner's")
        stored[...] = executed
        return True


def _shielded(infos: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
    if not all("intervened" in info for info in infos):
        raise InputError("this callback needs an environment in VecShield or ShieldWrapper")
    return infos
