"""A gate at each copy of `SyncVectorEnv` or `AsyncVectorEnv`, also if that lives in another process."""

import inspect
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, override

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from verishield.errors import InputError
from verishield.gym.copies import Batched, Copies, ModelCopies, PlantCopies
from verishield.gym.exploring_gate import Gates
from verishield.gym.foresight import Observer
from verishield.gym.gate import Report, described, world_of
from verishield.gym.plant import Plant
from verishield.gym.stack import core_of, no_layer
from verishield.gym.vector import ModelVectorEnv
from verishield.gym.worlds import Assigned, World

KEY = "verishield"
"""Under this key a copy's `info` carries its message, and under this name a worker's environment has its `_Copy`."""


class _Message(NamedTuple):
    report: Report
    is_start: bool
    worlds: int
    """How many the copy has had."""
    own_step: bool


class _Order(NamedTuple):
    """An action from the shield. A worker that is given a plain one is being used without it."""

    action: Any
    horizon: int | None


class _Copy:
    """Stands for one copy. What the gate stops is told and not raised, since an error would end a worker."""

    def __init__(self, env: Any, number: int, gates: Gates, modelled: type | None) -> None:
        own = modelled if modelled is not None and core_of(env, modelled) is not None else None
        self.env, self.number, self.gate, self.observer = env, number, gates.gate(env, own), Observer()
        self.world, self.worlds = self.gate.world, 0
        self.order: Callable[[int, Any], _Order] | None = None
        """Gives the order for an action, to a copy in the shield's own process."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.gate.reset(**arguments) or (self.env.observation_space.sample(), {})
        self.world, self.worlds = self.gate.world, self.worlds + (self.gate.world is not self.world)
        return observation, {**info, KEY: self.message(True)}

    def step(self, action: Any) -> Any:
        if self.order is not None:
            action = self.order(self.number, action)
        elif not isinstance(action, _Order):
            return self.env.step(action)
        self.gate.horizon = action.horizon
        result = self.gate.step(action.action) or (self.env.observation_space.sample(), 0.0, False, False, {})
        return *result[:4], {**result[4], KEY: self.message(False)}

    def message(self, is_start: bool) -> _Message:
        return _Message(self.gate.report, is_start, self.worlds, self.gate.own_step)

    def survey(self) -> tuple[World, _Message, bool]:
        return self.world, self.message(True), self.gate.modelled is not None

    def foresee(self, state: Any, observation: Any) -> Any:
        return self.observer.of_copy(self.gate, state, observation)


class _Envoy:
    """Makes a `_Copy` in a worker, and answers for it.

    A worker hands its environment to nobody, so that is taken from the variables of the worker's loop, which is the
    caller. From then on the environment's `step` and `reset` are those of the copy.
    """

    def __init__(self, number: int) -> None:
        self.number = number

    def __call__(self, numbers: Sequence[int] | None, method: str, *arguments: Any) -> tuple[bool, Any]:
        try:
            if numbers is not None and self.number not in numbers:
                return True, None
            if method != "install":
                return True, getattr(self.copy, method)(*arguments)
            frame: Any = inspect.currentframe()
            env = next(x for x in frame.f_back.f_locals.values() if isinstance(x, gymnasium.Env))
            self._install(env, *(settings := pickle.loads(arguments[0])))
            return True, None if self.number else cloudpickle.dumps(settings)
        except Exception as error:  # it would end the worker
            return False, str(error) or type(error).__name__

    def _install(self, env: Any, gates: Gates, modelled: type | None) -> None:
        if (earlier := getattr(vars(env).get("step"), "envoy", None)) is not None:
            earlier._withdraw()
        self.own = {name: vars(env)[name] for name in ("step", "reset") if name in vars(env)}
        self.copy = _Copy(env, self.number, gates, modelled)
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


class ListedCopies(Copies):
    """Gymnasium's own vector environments, whose copies tell what happened through `info`."""

    def __init__(self, env: Any, core: Any, gates: Gates, modelled: type | None) -> None:
        super().__init__(env, core, gates.lenient, World(None))
        self.local: list[_Copy] | None = None
        if hasattr(core, "envs"):
            self.local = [_Copy(one, i, gates, modelled) for i, one in enumerate(core.envs)]
            for copy in self.local:
                copy.order = self._order
        else:
            core.set_attr(KEY, list(map(_Envoy, range(self.count))))
            explored = self._ask([0], "install", cloudpickle.dumps((gates, modelled)))[0]  # so that only one explores
            self._ask(range(1, self.count), "install", explored)
        self.worlds, messages, found = map(list, zip(*self._ask(None, "survey"), strict=True))
        if modelled is not None and not any(found):
            raise no_layer(modelled)
        self.faults, self.own_steps = [m.report.fault for m in messages], [m.own_step for m in messages]
        self._versions = [0] * self.count

    def _ask(self, numbers: Sequence[int] | None, method: str, *arguments: Any) -> list[Any]:
        chosen = range(self.count) if numbers is None else numbers
        if self.local is not None:
            return [getattr(self.local[i], method)(*arguments) for i in chosen]
        answers = self.core.call(KEY, numbers, method, *arguments)
        for i, (answered, answer) in enumerate(answers):
            if not answered:
                raise InputError(f"copy {i}: {answer}")
        return [answers[i][1] for i in chosen]

    @override
    def report(self) -> None:
        """The copies have told already."""

    @override
    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self._ask([number], "foresee", state, observation)[0]

    @override
    def _reset(self, reset: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        for copy, env in zip(self.local or (), getattr(self.core, "envs", ()), strict=False):
            copy.env = copy.gate.env = env
        with Assigned(self.core, {"envs": self.local} if self.local else {}):
            observations, info = reset(**arguments)
        self._collect(info)
        self.over = self.over & ~np.isin(np.arange(self.count), list(self.starts))
        return observations, info

    @override
    def _step(self, step: Callable[[Any], Batched], actions: Any) -> Batched:
        core = self.core
        gates = {"envs": self.local} if self.local else {"step_async": partial(self._send, core.step_async)}
        with Assigned(core, gates):
            result = step(actions)
        self._collect(result[4])
        if len(self.steps.keys() | self.starts.keys()) < self.count:
            self._note("does not hand each action on to its copy")
        self.over = np.logical_or(result[2], result[3]) & (not self.same_step)
        return result

    def _order(self, number: int, action: Any) -> _Order:
        """A subclass of the vector environment can change an action too."""
        of_box = self._approved is not None and self._approved.dtype.kind == "f"
        approved: Any = action if self._approved is None else self._approved[number]
        if not np.array_equal(action, approved) if of_box else action != approved:
            self._stop(f"changes the action {approved} to {action}")
        return _Order(tuple(np.ravel(action).tolist()) if of_box else int(action), self.horizon)

    def _send(self, step_async: Callable[[Any], None], actions: Any) -> None:
        step_async([self._order(number, action) for number, action in enumerate(actions)])

    def _collect(self, info: dict[str, Any]) -> None:
        changed = []
        for part in info.get("final_info", {}), info:
            part.pop(f"_{KEY}", None)
            for i, message in enumerate(part.pop(KEY, ())):
                if message is not None:
                    (self.starts if message.is_start else self.steps)[i] = message.report
                    changed += [i] * (message.is_start and message.worlds != self._versions[i])
                    self.own_steps[i] = message.own_step
        for i, (world, message, _) in zip(changed, self._ask(changed, "survey") if changed else (), strict=True):
            self.worlds[i], self._versions[i] = world, message.worlds


def copies_of(env: Any, gates: Gates, modelled: type | None) -> Copies:
    """The gate that suits a vector environment."""
    lenient = gates.lenient
    if modelled is not None and (core := core_of(env, modelled)) is not None:
        return Copies(env, core, lenient, described(modelled))
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv) or getattr(core, "lists_copies", False):
        return ListedCopies(env, core, gates, modelled)
    if modelled is not None:
        raise no_layer(modelled)
    world = world_of(core, plants=gates.plants)
    kind = ModelCopies if isinstance(core, ModelVectorEnv) else PlantCopies if isinstance(world, Plant) else Copies
    return kind(env, core, lenient, world, gates.plants)
