"""Takes a step of an environment and judges it, in just the same way whether that is explored or live."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import ismethod
from itertools import pairwise, product
from math import nan
from types import FunctionType
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.hazards import either
from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.extraction.heap import ATOMS
from verishield.gym.extraction.judge import Step, Text, When, holds_within
from verishield.gym.extraction.keys import Walker, brief
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.values import real
from verishield.gym.stack import (
    REMEMBER_OBSERVATIONS,
    REMEMBER_REWARDS,
    Patch,
    acting_layers,
    is_third_party,
    layers,
    repeats,
)
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE

BaseTest = Callable[[Any, Any, Any, Any], object]
"""Of the base environment after one of its own steps, its attribute `s` before, the action and the reward."""

_new = tuple.__new__


@dataclass(frozen=True)
class Judge:
    """All that is asked of an environment's steps."""

    unsafe: When | None = None
    goal: When | None = None
    labels: Mapping[str, When] = field(default_factory=dict)
    state: Callable[[Any], object] | None = None
    only_unsafe: bool = False
    own: tuple[tuple[int, str, BaseTest], ...] = ()
    """The marks that the base environment's steps have, each with its words."""
    held: tuple[Any, ...] = ()
    """What those hold of the user's."""
    asked: Mapping[str, Any] = field(default_factory=dict)
    """The options that all this was made from."""
    ruled: bool = False
    """Whether a rule will speak of the states."""

    def __post_init__(self) -> None:
        if self.state is not None and not callable(self.state):
            raise InputError(f"state is a function from the environment to its state, not {self.state!r:.60}")

    @property
    def conditions(self) -> list[When]:
        """Those that were given."""
        return [given for given in (self.unsafe, self.goal, *self.labels.values()) if given is not None]

    @property
    def functions(self) -> list[Any]:
        """The user's code."""
        return [*(given.test for given in self.conditions), self.state, *self.held]

    def acting(self, env: Any) -> list[Any]:
        """The layers on which a step and its verdict can depend."""
        tests = [given.test for given in self.conditions]
        if self.state is not None or not all(isinstance(test, Text) for test in tests):
            return acting_layers(env)
        paid = any("reward" in str(given) for given in self.conditions)
        return acting_layers(env, REMEMBER_OBSERVATIONS + REMEMBER_REWARDS * (not paid))

    def words(self, mark: int, flagged: bool = False) -> str | None:
        """What has a mark. `flagged` says that some `info` has the key "unsafe"."""
        given = self.unsafe if mark == UNSAFE else self.goal
        said = 'info["unsafe"]' if flagged and not self.only_unsafe and str(given) != "unsafe" else None
        return either(*(words for own, words, _ in self.own if own == mark), said, given.words if given else None)


class Referee:
    """For one environment. `top` is its outermost layer that does anything.

    While `step` runs, the layers must have the attributes in `patches`. Through those it sees the base environment's
    own hazards, and each step that a wrapper repeats.
    """

    def __init__(self, env: Any, judge: Judge) -> None:
        acting = judge.acting(env)
        self.env, self.core, self.top, self.judge = env, env.unwrapped, acting[0], judge
        self.passed = {type(layer).__name__ for layer in layers(env) if layer not in acting}
        """The classes of the wrappers that are left out."""
        self._outermost, self.outside = acting[1:2], False
        """Whether steps were repeated beneath some further wrapper."""
        self.unseen = [type(layer).__name__ for layer in acting if _repeats_unseen(layer)]
        self.flagged = False
        """Whether some `info` has had the key "unsafe"."""
        self._tests = [(mark, given.test) for mark, given in ((UNSAFE, judge.unsafe), (GOAL, judge.goal)) if given]
        self._counts_flags, self._marks, self._inner = not judge.only_unsafe, 0, dict[int, Any]()
        beneath = [inner for outer, inner in pairwise(acting) if repeats(outer)]
        watched = beneath + [self.core] * (len(acting) > 1 and self.core not in beneath)
        patches = [(layer, Patch(partial(self._watched, layer), layer, "step")) for layer in watched]
        self.patches = [(layer, "step", patch) for layer, patch in patches]
        for outer, (_, patch) in product(acting, patches):  # a wrapper may keep the method itself
            self.patches += [(outer, n, patch) for n, x in vars(outer).items() if ismethod(x) and x == patch.method]
        self._afterwards = [test for mark, _, test in judge.own if mark == UNSAFE] * bool(watched)
        self._take = self.top.step if watched or not judge.own else partial(self._watched, self.core, self.core.step)
        self.has_extras = bool(judge.labels) or judge.state is not None
        self._walker, self._steps = Walker({}), [(layer, layer.step) for layer in acting]

    def is_current(self) -> bool:
        """Whether no layer has been given another `step`."""
        return all(layer.step == step for layer, step in self._steps)

    def step(self, action: Any) -> tuple[Any, int]:
        """The step as `top` gives it, and its marks."""
        self._marks = 0
        if self._inner:
            self._inner.clear()
        before = self.core.s if self.judge.held else None
        observation, reward, terminated, _, info = result = self._take(action)
        marks, terminated = self._marks, bool(terminated)
        for test in self._afterwards:  # a wrapper may move the agent, or go round the patch
            seen = id(self.core) in self._inner
            marks |= UNSAFE if test(self.core, None if seen else before, action, nan if seen else reward) else 0
        if self._tests:
            step = _new(Step, (self.core, observation, action, reward, terminated, info))
            for mark, holds in self._tests:
                marks |= mark if holds(step) else 0
        if "unsafe" in info:
            marks |= self._flag(info)
        return result, marks | TERMINAL if terminated else marks

    def reset(self, reset: Callable[[], Any]) -> tuple[Any, bool]:
        """What a reset gives, and whether a wrapper took an unsafe step in it."""
        self._marks, self._inner = 0, {id(layer): () for layer, _, _ in self.patches}
        return reset(), self._marks & UNSAFE > 0

    def assumptions(self) -> list[str]:
        """What is supposed of steps that could not be judged one by one."""
        outside = "what a wrapper makes of a repeated step shows any hazard that the step itself does not"
        unseen = f"the steps that {', '.join(self.unseen)} takes through a class show any hazard in their joint result"
        return [outside] * (self.outside and self.judge.unsafe is not None) + [unseen] * bool(self.unseen)

    def extras(self, observation: Any, action: Any, reward: Any, terminated: Any, info: Any) -> tuple[Hashable, ...]:
        """What a state's name has besides attributes: the user's own name, each label, and whether it is an ending."""
        judge, found = self.judge, list[Hashable]()
        if judge.state is not None:
            given = judge.state(self.env)
            given = tuple(given.values()) if isinstance(given, Mapping) else given
            found.append(given if type(given) in ATOMS else self._walker.whole([_real(given)])[0])
        if judge.labels:
            step = Step(self.core, observation, action, reward, bool(terminated), info)
            tests = [given.test for given in judge.labels.values()]
            found += [holds_within(test, step) if action is None else bool(test(step)) for test in tests]
            found.append(step.terminated)
        return tuple(found)

    def _flag(self, info: Mapping[str, Any]) -> int:
        self.flagged = True
        return UNSAFE if self._counts_flags and info["unsafe"] else 0

    def _watched(self, layer: Any, step: Callable[[Any], Any], action: Any) -> Any:
        """A step of an inner layer. If it is one of several, each is judged, since the outer step may hide it."""
        if (first := self._inner.get(id(layer))) is not None:
            if first and (self.judge.labels or self.judge.ruled):
                raise InexactError("a rule would not see each step that a wrapper repeats; put that outside the shield")
            self.outside |= bool(first) and layer not in self._outermost
            self._judge_inner(first)
        before = getattr(layer, "s", None) if layer is self.core and self.judge.held else None
        observation, reward, terminated, _, info = result = step(action)
        for mark, _, test in self.judge.own if layer is self.core else ():
            self._marks |= mark if test(layer, before, action, reward) else 0
        self._marks |= self._flag(info) if "unsafe" in info else 0
        taken = _new(Step, (self.core, observation, action, reward, terminated, info))
        self._inner[id(layer)] = taken if first is None else ()
        if first is not None:
            self._judge_inner(taken)
        return result

    def _judge_inner(self, step: Any) -> None:
        for mark, test in self._tests if step else ():
            self._marks |= mark if holds_within(test, step) else 0


def _repeats_unseen(layer: Any) -> bool:
    """Whether a layer's `step` may call another several times in a way that no patch sees."""
    for step in (vars(kind).get("step") for kind in type(layer).__mro__):
        if isinstance(step, FunctionType) and not is_third_party(step):
            flow, names = flow_of(step.__code__), step.__code__.co_names
            if flow.calls_again("step") and (layer is layer.unwrapped or "type" in names or "__class__" in names):
                return "super" in names or "type" in names or "__class__" in names
    return False


def _real(value: Any) -> Any:
    if isinstance(value := real(value), np.ndarray):
        value = value.tolist()
    return tuple(map(_real, value)) if isinstance(value, list | tuple) else value


def user_name(key: Hashable) -> Hashable:
    """The name for what the user's `state` gave."""
    return brief(key)
