"""The gate of a vector environment, which also tells what happened in each copy."""

from collections.abc import Callable
from functools import partial
from itertools import compress, repeat
from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from verishield.errors import InputError
from verishield.gym.foresight import Observer
from verishield.gym.gate import Plants, Report, world_of
from verishield.gym.stack import Checkpoint, StoppedError, layers
from verishield.gym.vector import reset_mask
from verishield.gym.worlds import Assigned, World
from verishield.model.arrays import Ints

Batched = tuple[Any, Any, Any, Any, dict[str, Any]]
Reports = dict[int, Report]


class Copies(Checkpoint):
    """After each call, `idle` and `begun` mark the copies that took no step and that began an episode.

    `report` then puts each copy's step and start in `steps` and `starts`.

    This class is for a vector environment whose copies are not objects of their own, and so have one world.
    """

    def __init__(self, env: Any, core: Any, lenient: bool, world: World, plants: Plants = None) -> None:
        super().__init__(env, core, lenient)
        self._plants = plants
        self.count = int(core.num_envs)
        self.mode = AutoresetMode(core.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.worlds, self.own_steps = [world] * self.count, [world.stepper is not type(core)] * self.count
        self.faults: list[str | None] = [None] * self.count
        """What is wrong with each copy's wrappers, before any reset."""
        self.horizon: int | None = None
        """Episodes are truncated there."""
        self.over, self._ages = np.zeros(self.count, bool), np.zeros(self.count, int)
        """Which copies have ended an episode and not begun the next."""
        self.steps: Reports = {}
        self.starts: Reports = {}
        self.same_step, self.idle, self.begun = self.mode is AutoresetMode.SAME_STEP, self.over, self.over
        self._given: tuple[Any, ...] = ()
        self._approved: Ints | None = None
        self._passed, self._inside, self._observer = False, False, Observer()

    def foresee(self, number: int, state: Any, observation: Any) -> Any:
        """The observation that a copy would give in a state."""
        return self._observer.through(layers(self.env, self.core), self._foresee(number, state, observation))

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self.worlds[number].observation(self.core, state)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]] | None:
        """None says that a wrapper was stopped."""
        return self._gated(None, lambda: self.env.reset(**arguments))  # type: ignore[no-any-return]

    def step(self, actions: Ints) -> Batched | None:
        """None says that a wrapper was stopped."""
        result: Batched | None = self._gated(actions, lambda: self.env.step(actions.copy()))
        if result is not None and not self._passed:
            self._note("does not hand the actions on to the environment")
        return result

    def _gated(self, actions: Ints | None, call: Callable[[], Any]) -> Any:
        self._approved, self._passed, self.fault, self.steps, self.starts = actions, False, None, {}, {}
        core = self.core
        gates = {"step": partial(self._step_gate, core.step), "reset": partial(self._reset_gate, core.reset)}
        try:
            with Assigned(core, gates):
                result = call()
        except StoppedError:
            return None
        if not isinstance(result[-1], dict):
            raise InputError("the shield needs info as a dict; put DictInfoToList outside it")
        return result

    def _step_gate(self, step: Callable[[Any], Batched], actions: Any) -> Batched:
        if self._approved is None:
            self._stop("takes a step of its own at a reset")
        elif self._passed:
            self._stop("takes more than one step for each action")
        elif not np.array_equal(
            given := np.ravel(actions if isinstance(actions, np.ndarray) else listed(actions)), self._approved.ravel()
        ):
            self._stop(f"changes the actions {self._approved.tolist()!s:.40} to {given.tolist()!s:.40}")
        self._passed, self._inside = True, True
        try:
            return self._step(step, actions)
        finally:
            self._inside = False

    def _reset_gate(self, reset: Callable[..., Any], **arguments: Any) -> Any:
        if self._inside:
            return reset(**arguments)
        if self._approved is not None:
            self._stop("resets the environment within a step")
        return self._reset(reset, arguments)

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        mask = reset_mask(arguments.get("options"), self.count)
        result = reset(**arguments)
        if not self.worlds[0].describes(self.core):
            self.worlds = [world_of(self.core, plants=self._plants)] * self.count
        self.over, self.idle, self.begun, self._ages[mask] = self.over & ~mask, np.ones(self.count, bool), mask, 0
        self._given = result[0], None, None, result[1]
        return result

    def _step(self, step: Callable[[Any], Batched], actions: Any) -> Batched:
        observations, rewards, terminated, truncated, info = step(actions)
        self.idle, ended = self.over, np.logical_or(terminated, truncated)
        self._ages += self.horizon is not None
        if self.horizon is not None and (late := ~self.idle & ~ended & (self._ages == self.horizon)).any():
            if self.mode is not AutoresetMode.DISABLED:
                raise InputError(
                    f"the shield's horizon ends an episode after {self.horizon:,} steps, and this vector environment "
                    "cannot be told to; give it a time limit no longer than that, or the autoreset mode Disabled"
                )
            truncated, ended = truncated | late, ended | late
        if self.same_step and "final_obs" not in info and ended.any():
            raise InputError("in the mode SameStep, info must have final_obs, or nobody knows how an episode ended")
        self.over, self.begun = (self.idle, ended) if self.same_step else (ended, self.idle)
        if self.horizon is not None:
            self._ages[self.begun] = 0
        self._given = observations, np.array(rewards), np.array(terminated, bool), dict(info)
        return observations, rewards, terminated, truncated, info

    @property
    def terminated(self) -> Any:
        """Which episodes the base environment ended in the last step."""
        return self._given[2]

    @property
    def own_info(self) -> Any:
        """What the base environment said in the last call."""
        return self._given[3]

    def report(self) -> None:
        """Work out `steps` and `starts`."""
        observations, rewards, terminated, info = self._given
        said, begun = flags(info, "unsafe", self.count), np.flatnonzero(self.begun).tolist()
        states = self._states(observations) if begun else []
        self.starts = {i: Report(states[i], 0.0, False, said[i], None) for i in begun}
        if rewards is not None:
            last = flags(info.get("final_info", {}), "unsafe", self.count)
            for i in begun if self.same_step else ():
                said[i] = last[i]
            columns = (
                self._entered(observations, info, self.begun & self.same_step),
                rewards.tolist(),
                terminated.tolist(),
            )
            reports = map(Report._make, zip(*columns, said, repeat(None)))
            self.steps = dict(compress(enumerate(reports), (~self.idle).tolist()))

    def _states(self, observations: Any) -> list[Any]:
        world, core = self.worlds[0], self.core
        if not world.shows_state:
            return [None] * self.count
        return [world.state_of(core, observation) for observation in iterate(core.observation_space, observations)]

    def _entered(self, observations: Any, info: dict[str, Any], renewed: Any) -> list[Any]:
        """The states that the step led to, also in the copies that were then reset."""
        states = self._states(observations)
        for i in np.flatnonzero(renewed).tolist():
            states[i] = self.worlds[0].state_of(self.core, info["final_obs"][i])
        return states


class ModelCopies(Copies):
    """Those of a `ModelVectorEnv`, whose states can be read, and which can be told to end an episode."""

    _known: Any = None

    @override
    def _step(self, step: Callable[[Any], Batched], actions: Any) -> Batched:
        core = self.core
        if self._known is not None and not np.array_equal(core.states, self._known):
            self._stop("changes the state of a copy without a step")
        limit = min(filter(None, [core.max_episode_steps, self.horizon]), default=None)
        with Assigned(core, {"max_episode_steps": limit}):
            result = super()._step(step, actions)
        self._known = core.states.copy()
        return result

    @override
    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        result = super()._reset(reset, arguments)
        self._known = self.core.states.copy()
        return result

    @override
    def _states(self, observations: Any) -> list[Any]:
        return self.core.states.tolist()  # type: ignore[no-any-return]

    @override
    def _entered(self, observations: Any, info: dict[str, Any], renewed: Any) -> list[Any]:
        return self.core.entered.tolist()  # type: ignore[no-any-return]


class PlantCopies(Copies):
    """Those of Gymnasium's own vector CartPole, whose parameters and states can be read."""

    _known: Any = None

    @override
    def _step(self, step: Callable[[Any], Batched], actions: Any) -> Batched:
        if not self.worlds[0].governs(self.core, None, 0):
            self.fault = "the environment's parameters have changed since the reset"
            self._stop("")
        if self._known is not None and not np.array_equal(self.core.state, self._known):
            self._stop("changes the state of a copy without a step")
        result = super()._step(step, actions)
        self._known = self.core.state.copy()
        return result

    @override
    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        result = super()._reset(reset, arguments)
        self._known = self.core.state.copy()
        return result


def listed(actions: Any) -> Any:
    """An array of any library, on any device, as a list."""
    return actions.tolist() if hasattr(actions, "tolist") else actions


def flags(info: dict[str, Any], key: str, count: int) -> list[bool | None]:
    """Each copy's yes or no in a vector environment's `info`, or None for one that has none."""
    if key not in info:
        return [None] * count
    values = np.asarray(info[key], bool).astype(object)
    values[~np.asarray(info.get(f"_{key}", np.ones(count, bool)))] = None
    return values.tolist()  # type: ignore[no-any-return]
