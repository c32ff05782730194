"""The gate of a vector environment, and a gate at each of its copies, also if that lives in another process."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from verishield.errors import InputError
from verishield.gym.foresight import Observer
from verishield.gym.gate import OUTSIDE, Gate, Report, StoppedError, described, world_of
from verishield.gym.stack import core_of, layers, no_layer, suspects
from verishield.gym.vector import ModelVectorEnv, reset_mask
from verishield.gym.worlds import Assigned, World

Batch = tuple[Any, Any, Any, Any, dict[str, Any]]
Reports = dict[int, Report]

_KEY = "verishield"
"""Under this key a copy's `info` carries its message, and under this name a worker's environment has its `_Copy`."""


class _Message(NamedTuple):
    report: Report
    is_start: bool
    worlds: int
    """How many the copy has had."""
    own_step: bool


class _Copy:
    """Stands for one copy. What the gate stops is told and not raised, since an error would end a worker."""

    def __init__(self, env: Any, number: int, lenient: bool, modelled: type | None) -> None:
        own = modelled if modelled is not None and core_of(env, modelled) is not None else None
        self.env, self.number, self.gate, self.observer = env, number, Gate(env, lenient, own), Observer()
        self.world, self.worlds = self.gate.world, 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.gate.reset(**arguments) or (self.env.observation_space.sample(), {})
        self.world, self.worlds = self.gate.world, self.worlds + (self.gate.world is not self.world)
        return observation, {**info, _KEY: self.message(True)}

    def step(self, action: Any) -> Any:
        result = self.gate.step(int(action)) or (self.env.observation_space.sample(), 0.0, False, False, {})
        return *result[:4], {**result[4], _KEY: self.message(False)}

    def message(self, is_start: bool) -> _Message:
        return _Message(self.gate.report, is_start, self.worlds, self.gate.own_step)

    def survey(self) -> tuple[World, _Message, bool]:
        return self.world, self.message(True), self.gate.modelled is not None

    def limit(self, horizon: int | None) -> None:
        self.gate.horizon = horizon

    def foresee(self, state: Any, observation: Any) -> Any:
        return self.observer.of_copy(self.gate, state, observation)


class _Envoy:
    """Makes a `_Copy` in a worker, and answers for it.

    A worker hands its environment to nobody, so that is taken from the variables of the worker's loop, which is the
    caller. From then on the environment's `step` and `reset` are those of the copy.
    """

    def __init__(self, *settings: Any) -> None:
        self.settings = settings

    def __call__(self, numbers: Sequence[int] | None, method: str, *arguments: Any) -> tuple[bool, Any]:
        try:
            if method == "install":
                frame: Any = inspect.currentframe()
                self._install(next(x for x in frame.f_back.f_locals.values() if isinstance(x, gymnasium.Env)))
            elif numbers is None or self.copy.number in numbers:
                return True, getattr(self.copy, method)(*arguments)
        except Exception as error:  # it would end the worker
            return False, str(error) or type(error).__name__
        return True, None

    def _install(self, env: Any) -> None:
        if (earlier := getattr(vars(env).get("step"), "envoy", None)) is not None:
            earlier._withdraw()
        self.own = {name: vars(env)[name] for name in ("step", "reset") if name in vars(env)}
        self.copy = _Copy(env, *self.settings)
        self.ours: dict[str, Any] = {name: partial(self._run, name) for name in ("step", "reset")}
        self.ours["step"].envoy = self
        vars(env).update(self.ours)

    def _withdraw(self) -> None:
        for name in self.ours:
            del vars(self.copy.env)[name]
        vars(self.copy.env).update(self.own)

    def _run(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        self._withdraw()
        try:
            return getattr(self.copy, name)(*arguments, **keywords)
        finally:
            vars(self.copy.env).update(self.ours)


class Copies:
    """After each call, `steps` and `starts` have the report of each copy that took a step or began an episode.

    This class is for a vector environment whose copies are not objects of their own, and so have one world.
    """

    def __init__(self, env: Any, core: Any, lenient: bool, world: World) -> None:
        self.env, self.core, self.lenient, self.count = env, core, lenient, int(core.num_envs)
        self.mode = AutoresetMode(core.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.worlds, self.own_steps = [world] * self.count, [world.stepper is not type(core)] * self.count
        self.faults: list[str | None] = [None] * self.count
        """What is wrong with each copy's wrappers, before any reset."""
        self.horizon: int | None = None
        self.over, self._ages = np.zeros(self.count, bool), np.zeros(self.count, int)
        """Which copies have ended an episode and not begun the next."""
        self.steps: Reports = {}
        self.starts: Reports = {}
        self.fault: str | None = None
        """What a vector wrapper did in the last call."""
        self._approved: list[int] | None = None
        self._passed, self._inside, self._observer = False, False, Observer()

    def limit(self, horizon: int | None) -> None:
        """Truncate episodes there."""
        self.horizon = horizon

    def foresee(self, number: int, state: Any, observation: Any) -> Any:
        """The observation that a copy would give in a state."""
        return self._observer.through(layers(self.env, self.core), self._foresee(number, state, observation))

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self.worlds[number].observation(self.core, state)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]] | None:
        """None says that a wrapper was stopped."""
        return self._gated(None, lambda: self.env.reset(**arguments))  # type: ignore[no-any-return]

    def step(self, actions: list[int]) -> Batch | None:
        """None says that a wrapper was stopped."""
        result: Batch | None = self._gated(actions, lambda: self.env.step(np.array(actions)))
        if result is not None and not self._passed:
            self._note("does not hand the actions on to the environment")
        return result

    def _gated(self, actions: list[int] | None, call: Callable[[], Any]) -> Any:
        self._approved, self._passed, self.fault, self.steps, self.starts = actions, False, None, {}, {}
        core = self.core
        gates = {"step": partial(self._step_gate, core.step), "reset": partial(self._reset_gate, core.reset)}
        try:
            with Assigned(core, gates):
                return call()
        except StoppedError:
            return None

    def _step_gate(self, step: Callable[[Any], Batch], actions: Any) -> Batch:
        if self._approved is None:
            self._stop("takes a step of its own at a reset")
        elif self._passed:
            self._stop("takes more than one step for each action")
        elif (
            given := np.ravel(actions.tolist() if hasattr(actions, "tolist") else actions).tolist()
        ) != self._approved:
            self._stop(f"changes the actions {self._approved!s:.40} to {given!s:.40}")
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

    def _note(self, deed: str) -> None:
        self.fault = self.fault or f"{suspects(self.env, self.core)} {deed}. {OUTSIDE}"

    def _stop(self, deed: str) -> None:
        self._note(deed)
        if not self.lenient:
            raise StoppedError(self.fault)

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        mask = reset_mask(arguments.get("options"), self.count)
        result = reset(**arguments)
        self.over[mask] = False
        if not self.worlds[0].describes(self.core):
            self.worlds = [world_of(self.core)] * self.count
        self._begun(mask, *result)
        return result

    def _step(self, step: Callable[[Any], Batch], actions: Any) -> Batch:
        waiting, same_step = self.over.copy(), self.mode is AutoresetMode.SAME_STEP
        observations, rewards, terminated, truncated, info = step(actions)
        self._ages += 1
        ended = np.logical_or(terminated, truncated)
        if (late := ~waiting & ~ended & (self._ages == self.horizon)).any():
            if self.mode is not AutoresetMode.DISABLED:
                raise InputError(
                    f"the shield's horizon ends an episode after {self.horizon:,} steps, and this vector environment "
                    "cannot be told to; give it a time limit no longer than that, or the autoreset mode Disabled"
                )
            truncated, ended = truncated | late, ended | late
        said, entered = flags(info, "unsafe", self.count), self._entered(observations, info, ended & same_step)
        if same_step:
            last = flags(info.get("final_info", {}), "unsafe", self.count)
            said = [last[i] if over else said[i] for i, over in enumerate(ended.tolist())]
        columns = entered, np.asarray(rewards).tolist(), np.asarray(terminated).tolist(), said
        self.steps = dict(enumerate(map(Report._make, zip(*columns, repeat(None)))))
        for idle in np.flatnonzero(waiting).tolist():
            del self.steps[idle]
        self.over = ended & (not same_step)
        self._begun(ended if same_step else waiting, observations, info)
        return observations, rewards, terminated, truncated, info

    def _begun(self, mask: Any, observations: Any, info: dict[str, Any]) -> None:
        if mask.any():
            self._ages[mask], states, said = 0, self._states(observations), flags(info, "unsafe", self.count)
            self.starts |= {i: Report(states[i], 0.0, False, said[i], None) for i in np.flatnonzero(mask).tolist()}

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


class _ModelCopies(Copies):
    def _step(self, step: Callable[[Any], Batch], actions: Any) -> Batch:
        core = self.core
        if self._known is not None and not np.array_equal(core.states, self._known):
            self._stop("changes the state of a copy without a step")
        limit = min(filter(None, [core.max_episode_steps, self.horizon]), default=None)
        with Assigned(core, {"max_episode_steps": limit}):
            result = super()._step(step, actions)
        self._known = core.states.copy()
        return result

    _known: Any = None

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        result = super()._reset(reset, arguments)
        self._known = self.core.states.copy()
        return result

    def _states(self, observations: Any) -> list[Any]:
        return self.core.states.tolist()  # type: ignore[no-any-return]

    def _entered(self, observations: Any, info: dict[str, Any], renewed: Any) -> list[Any]:
        return self.core.entered.tolist()  # type: ignore[no-any-return]


class _ListedCopies(Copies):
    """Gymnasium's own vector environments, whose copies tell what happened through `info`."""

    def __init__(self, env: Any, core: Any, lenient: bool, modelled: type | None) -> None:
        super().__init__(env, core, lenient, World(None))
        self.local: list[_Copy] | None = None
        if isinstance(core, SyncVectorEnv):
            self.local = [_Copy(one, i, lenient, modelled) for i, one in enumerate(core.envs)]
        else:
            core.set_attr(_KEY, [_Envoy(i, lenient, modelled) for i in range(self.count)])
            self._ask(None, "install")
        self.worlds, messages, found = map(list, zip(*self._ask(None, "survey"), strict=True))
        if modelled is not None and not any(found):
            raise no_layer(modelled)
        self.faults, self.own_steps = [m.report.fault for m in messages], [m.own_step for m in messages]
        self._versions = [0] * self.count

    def _ask(self, numbers: Sequence[int] | None, method: str, *arguments: Any) -> list[Any]:
        chosen = range(self.count) if numbers is None else numbers
        if self.local is not None:
            return [getattr(self.local[i], method)(*arguments) for i in chosen]
        answers = self.core.call(_KEY, numbers, method, *arguments)
        for i, (answered, answer) in enumerate(answers):
            if not answered:
                raise InputError(f"copy {i}: {answer}")
        return [answers[i][1] for i in chosen]

    def limit(self, horizon: int | None) -> None:
        self._ask(None, "limit", horizon)

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self._ask([number], "foresee", state, observation)[0]

    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        for copy, env in zip(self.local or (), getattr(self.core, "envs", ()), strict=False):
            copy.env = copy.gate.env = env
        with Assigned(self.core, {"envs": self.local} if self.local else {}):
            observations, info = reset(**arguments)
        self._collect(info)
        self.over[list(self.starts)] = False
        return observations, info

    def _step(self, step: Callable[[Any], Batch], actions: Any) -> Batch:
        with Assigned(self.core, {"envs": self.local} if self.local else {}):
            result = step(actions)
        self._collect(result[4])
        self.over = np.logical_or(result[2], result[3]) & (self.mode is not AutoresetMode.SAME_STEP)
        return result

    def _collect(self, info: dict[str, Any]) -> None:
        changed = []
        for part in info.get("final_info", {}), info:
            part.pop(f"_{_KEY}", None)
            for i, message in enumerate(part.pop(_KEY, ())):
                if message is not None:
                    (self.starts if message.is_start else self.steps)[i] = message.report
                    changed += [i] * (message.is_start and message.worlds != self._versions[i])
                    self.own_steps[i] = message.own_step
        for i, (world, message, _) in zip(changed, self._ask(changed, "survey") if changed else (), strict=True):
            self.worlds[i], self._versions[i] = world, message.worlds


def copies_of(env: Any, lenient: bool, modelled: type | None) -> Copies:
    """The gate that suits a vector environment."""
    if modelled is not None and (core := core_of(env, modelled)) is not None:
        return Copies(env, core, lenient, described(modelled))
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return _ListedCopies(env, core, lenient, modelled)
    if modelled is not None:
        raise no_layer(modelled)
    return (_ModelCopies if isinstance(core, ModelVectorEnv) else Copies)(env, core, lenient, world_of(core))


def flags(info: dict[str, Any], key: str, count: int) -> list[bool | None]:
    """Each copy's yes or no in a vector environment's `info`, or None for one that has none."""
    if key not in info:
        return [None] * count
    values = np.asarray(info[key], bool).astype(object)
    values[~np.asarray(info.get(f"_{key}", np.ones(count, bool)))] = None
    return values.tolist()  # type: ignore[no-any-return]
