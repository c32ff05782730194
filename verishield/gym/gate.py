"""The gate at the base environment: only the action that the shield approved gets through, once, in the state that
it was approved for. The gate also sees each step as the base environment gives it, before any wrapper alters that.

It is in place only while a step or a reset runs, so the user's environment is left as it was.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from inspect import ismethod
from operator import index
from typing import Any, Literal, NamedTuple, override

import numpy as np
from gymnasium.wrappers import PassiveEnvChecker, TimeLimit

from verishield.gym.environment import ModelEnv
from verishield.gym.hidden import POMDPEnv
from verishield.gym.lava import Layout, minigrid_class
from verishield.gym.model_world import ModelWorld
from verishield.gym.plant import plant_of
from verishield.gym.spaces import BoxActions
from verishield.gym.stack import (
    OUTSIDE,
    Checkpoint,
    Patch,
    StoppedError,
    changes_actions,
    core_of,
    has_own_step,
    is_plain,
    layers,
    no_layer,
)
from verishield.gym.table_world import Table, has_table, no_table
from verishield.gym.vector import ModelVectorEnv
from verishield.gym.worlds import Assigned, World
from verishield.resources.signatures import signature
lazy from verishield.gym.obstacles import Obstacles

Transition = tuple[Any, Any, bool, bool, dict[str, Any]]
Step = Callable[[Any], Transition]


class Report(NamedTuple):
    """A step or a reset, as the base environment gave it."""

    state: Any
    """In the terms of its world, or None if that is not known."""
    reward: Any
    terminated: bool
    unsafe: bool | None
    """What the base environment's own `info` says."""
    fault: str | None
    """What was done between the shield and the environment, if anything was."""


_new = tuple.__new__
"""Makes a named tuple in a third of the time."""


type Plants = Literal["needed", "compared"] | None
"""Whether continuous dynamics are read: to make the shield from, or to compare with one that was given."""


def world_of(core: Any, just_reset: bool = False, plants: Plants = None) -> World:
    """A snapshot of what can be read of a base environment."""
    if plants and (plant := plant_of(core, refuse=plants == "needed")) is not None:
        return plant
    if isinstance(core, ModelEnv | ModelVectorEnv | POMDPEnv):
        return ModelWorld(core)
    if minigrid_class(core, "DynamicObstaclesEnv"):
        return Obstacles(core, just_reset)
    if minigrid_class(core):
        return Layout(core, just_reset)
    return Table(core) if has_table(core) else World(no_table(core))


def described(modelled: type) -> World:
    """The world of a layer that the user's model describes."""
    return World(f"the model is to describe {modelled.__name__}, and no table does; give a shield or model=")


class Gate(Checkpoint):
    """Runs one environment. After each call `report` tells what happened, and `world` is current.

    A step that was not approved is not executed, unless the gate is `lenient`.
    """

    def __init__(self, env: Any, lenient: bool, modelled: type | None, plants: Plants = None) -> None:
        super().__init__(env, None, lenient)
        self.modelled, self._plants = modelled, plants
        self.horizon: int | None = None
        self.steps, self.observation = 0, None
        self.state: Any = None
        self._approved: int | None = None
        self._result: Transition | None = None
        self._first: tuple[Any, dict[str, Any]] = None, {}
        self._inside = self._plain = False
        self._stack: list[Any] = []
        self._patch: Patch | None = None
        self._survey(just_reset=False)
        self.report = Report(None, 0.0, False, None, self.standing)

    @override
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_patch": None}

    def _survey(self, just_reset: bool) -> None:
        """Look at the wrappers and at the environment, if they are others or have changed."""
        stack = [*(wrappers := layers(self.env)), wrappers[-1].env if wrappers else self.env]
        still_plain = not self._plain or all(map(is_plain, layers(self.env, self.core)))
        if stack == self._stack and still_plain and self.world.describes(self.core):
            return
        core = core_of(self.env, self.modelled)
        if self.modelled is not None and core is None:
            raise no_layer(self.modelled)
        self.world: World = (
            world_of(core, just_reset, self._plants) if self.modelled is None else described(self.modelled)
        )
        self.core, self._stack, self._patch, between = core, stack, None, layers(self.env, core)
        known: Any = self.world.stepper
        self.subclassed = known is not None and not self.world.unread and type(core).step is not known.step
        self._plain = not self.subclassed and all(map(is_plain, between))
        self._kept = [
            (w, n) for w in between if not is_plain(w) for n, x in vars(w).items() if ismethod(x) and x == core.step
        ]
        """Where a wrapper keeps the base environment's `step`, and so would go round the gate."""
        self._timers = [layer for layer in between if type(layer) is TimeLimit]
        self.timer: Any = next(iter(self._timers), None)
        self._find_masker(stack)
        changer = next(filter(changes_actions, between), None)
        self.standing = changer and f"the wrapper {type(changer).__name__} changes what actions do. {OUTSIDE}"
        """What is wrong with the wrappers, before they have done anything."""

    def _find_masker(self, stack: list[Any]) -> None:
        holder = next((layer for layer in stack if hasattr(layer, "action_masks")), None)
        self._masker: Any = holder if _takes_nothing(getattr(holder, "action_masks", None)) else None

    @property
    def own_step(self) -> bool:
        """Whether the environment's `step` is other than the one that is known to follow its world."""
        return self.world.stepper is None or self.subclassed or has_own_step(self.core)

    @property
    def masks(self) -> bool:
        """Whether the environment has `action_masks`, other than one of our models' own."""
        return self._masker is not None and not (self._masker is self.core and self.world.mdp is not None)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]] | None:
        """The start as the outermost wrapper gives it, or None if one was stopped from taking a step of its own."""
        self._approved, self._result, self.fault, self.steps, core = None, None, None, 0, self.core
        result = None
        if self._plain and self.env is self._stack[0]:
            result = self._first = self.env.reset(**arguments)
        else:
            gates = {"step": Patch(self._enter, core, "step"), "reset": Patch(self._reset, core, "reset")}
            with Assigned(core, gates), suppress(StoppedError):
                result = self.env.reset(**arguments)
        self._survey(just_reset=True)
        self.observation, info = self._first if self.core is core else (None, {})
        self.state = self.world.entered(self.core, self.observation)
        self.report = Report(self.state, 0.0, False, info.get("unsafe"), self.standing or self.fault)
        return result and (result[0], self._with_mask(result[1]))

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        """An environment may give its own mask only by the method that MaskablePPO calls."""
        if self._masker is None or "action_mask" in info:
            return info
        return {**info, "action_mask": np.asarray(self._masker.action_masks(), np.int8)}

    def _reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self._inside = True
        try:
            self._first = reset(*arguments, **keywords)
        finally:
            self._inside = False
        return self._first

    @property
    def is_bare(self) -> bool:
        """Whether the base environment's `step` is known to follow the world, and may be called in the stack's place.

        Its wrappers then do nothing but count a step in `timer`, and there is no other mask.
        """
        checked = all(layer.checked_step for layer in self._stack if type(layer) is PassiveEnvChecker)
        return self._plain and checked and len(self._timers) < 2 and not self.own_step and not self.masks

    def step(self, action: int, taken: Transition | None = None) -> Transition | None:
        """The step as the outermost wrapper gives it, or None if it was stopped. The horizon truncates it.

        A caller that found the gate bare and the world ready may have `taken` the step already.
        """
        self.steps = steps = self.steps + 1
        world, core, result = self.world, self.core, None
        if taken or (self._plain and world.is_ready(core, self.observation, self.state, action)):
            result = base = taken or self.env.step(self._given(action))  # no wrapper can interfere
            self.observation, self.state, fault = base[0], world.entered(core, base[0]), None
        else:
            self._approved, self._result, self.fault = action, None, None
            result = self._through_wrappers(action)
            base, fault = self._result or result or (None, 0.0, False, False, {}), self.fault
        said = base[4].get("unsafe")
        self.report = _new(Report, (self.state, base[1], base[2], said if said is None else bool(said), fault))
        if result is None or (fault and not self.lenient):
            return None
        if self._masker is not None and not result[2] and "action_mask" not in result[4]:
            result = *result[:4], self._with_mask(result[4])
        return self._truncated(result) if steps == self.horizon else result

    def _given(self, action: Any) -> Any:
        """The approved action of a Box stays a tuple, which no wrapper can change in place."""
        return BoxActions(self.env.action_space).given(action) if type(action) is tuple else action

    def _through_wrappers(self, action: int) -> Transition | None:
        core, own = self.core, vars(self.core)
        earlier = own.get("step")
        if earlier is not None or self._patch is None or self._patch.stands_for_own:
            self._patch = Patch(self._enter, core, "step")
        own["step"] = self._patch
        for wrapper, name in self._kept:
            setattr(wrapper, name, self._patch)
        try:
            if self.modelled is None and self.env.unwrapped is not core:
                self._stop("replaces the environment within an episode")
            result: Transition = self.env.step(self._given(action))
        except StoppedError:
            return None
        finally:
            own["step"] = earlier
            for wrapper, name in self._kept:
                setattr(wrapper, name, self._patch.method)
            if earlier is None:
                del own["step"]
        if self._result is None:
            self._note(f"does not hand the action {action} on to the environment")
        if (state := self.world.state_of(core, self.observation)) != self.state:
            self._note(self._moves(state))
            self.state = state
        return result

    def _enter(self, step: Step, action: Any) -> Transition:
        """The base environment's `step`, as the wrappers see it. What that calls in turn is its own business."""
        if self._inside:
            return step(action)
        self._inside = True
        try:
            result = self._through_subclass(step, action) if self.subclassed else self._pass(step, action)
        finally:
            self._inside = False
        return self._truncated(result) if self.steps == self.horizon else result

    def _through_subclass(self, step: Step, action: Any) -> Transition:
        """A subclass's `step` is one more wrapper, so the gate is also put where it calls `super().step`."""
        self._admit(action)
        core, kind = self.core, self.core.__class__
        with Assigned(core, {"_verishield_gate": self._pass}):
            core.__class__ = _gated(kind, self.world.stepper)
            try:
                result = step(action)
            finally:
                core.__class__ = kind
        if self._result is None:
            self._result, self.observation, self.state = result, result[0], self.world.entered(core, result[0])
        elif "unsafe" in result[4]:
            self._result = *self._result[:4], result[4]
        return result

    def _pass(self, step: Step, action: Any) -> Transition:
        self._admit(action)
        self._result = result = step(action)
        self.observation = result[0]
        self.state = self.world.entered(self.core, result[0])
        return result

    def _admit(self, action: Any) -> None:
        world, state, approved = self.world, self.state, self._approved
        if approved is None:
            self._stop("takes a step of its own at a reset")
        elif self._result is not None:
            self._stop(f"takes more than one step for the action {approved}")
        elif action is not approved and not _is_action(action, approved):
            self._stop(f"changes the action {approved} to {action!r:.40}")
        elif state is None or world.is_ready(self.core, self.observation, state, approved):
            return
        elif (now := world.state_of(self.core, self.observation)) != state:
            self._stop(self._moves(now))
        elif not world.unread and not world.governs(self.core, state, approved):
            self.fault = (
                f"what the action {approved} does in state {world.name(state)} has changed since the reset; "
                "if the model allows for that, name the environment's class in modelled="
            )
            self._stop("")

    def _moves(self, state: Any) -> str:
        names = [None if s is None else self.world.name(s) for s in (self.state, state)]
        return f"changes the state from {names[0]} to {names[1]} without a step"

    @staticmethod
    def _truncated(result: Transition) -> Transition:
        return result[0], result[1], result[2], True, result[4]


@cache
def _gated(kind: type, known: Any) -> type:
    """`kind`, with the gate just above the class `known` in its order of methods."""

    def step(core: Any, action: Any) -> Any:
        return core._verishield_gate(partial(known.step, core), action)

    return type(kind.__name__, (kind, type(known.__name__, (known,), {"step": step})), {})


def _takes_nothing(method: Any) -> bool:
    try:
        signature(method).bind()
    except TypeError:
        return False
    return True


def _is_action(given: Any, approved: int | tuple[float, ...]) -> bool:
    if type(approved) is tuple:
        return np.asarray(given).dtype.kind == "f" and tuple(np.ravel(given).tolist()) == approved
    try:
        return index(given) == approved
    except TypeError:
        return getattr(given, "shape", ()) in ((), (1,)) and bool(given == approved)
