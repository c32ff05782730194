"""The gate of an environment whose model may have to be found by exploring it, wrappers and all."""

import dis
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import dropwhile
from math import nan
from types import FunctionType
from typing import Any, override

from gymnasium import ActionWrapper

from verishield.errors import VerishieldError
from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.gate import Gate, Plants, Report, Transition
from verishield.gym.lava import Layout
from verishield.gym.plant import known_class
from verishield.gym.spaces import Actions
from verishield.gym.stack import acting_layers, is_third_party, layers
from verishield.gym.worlds import Assigned, World
from verishield.model.assembly import UNSAFE
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
lazy from verishield.gym.atlas import Atlas
lazy from verishield.gym.extraction.judge import judges_steps
lazy from verishield.gym.extraction.reading import Live
lazy from verishield.gym.extraction.referee import Referee
lazy from verishield.gym.extraction.session import Start

_OF_A_TABLE = "terminal", "initial", "actions", "decode"
_CASTS = "int", "np", "numpy", "int8", "int32", "int64", "item"
_PLUMBING = "RESUME", "LOAD_FAST", "PUSH_NULL", "CALL", "RETURN_VALUE"
_STATE = frozenset({"s", "state", "agent_pos", "agent_dir"})


class Gates:
    """Makes the gate for each copy of a wrapper's environment. `options` has `state`, `decode` and `actions` too."""

    def __init__(self, lenient: bool, options: dict[str, Any], model: Any, has_shield: bool, system: bool) -> None:
        self.lenient, self.options, self._has_shield = lenient, options, has_shield
        self.model: MDP | None = model and getattr(model, "base", model)
        if not isinstance(self.model, MDP) or self.model.extraction is None:  # of any other, only that there is one
            self.model = None
        self.has_model, self._is_pomdp = model is not None, isinstance(model, POMDP)
        self._atlas: Atlas | None = None
        reads = any(options.get(name) is not None for name in ("state", "decode", "actions"))
        self.plants: Plants = (
            None if reads else "compared" if system else None if has_shield or self.has_model else "needed"
        )
        self._has_system = system

    @override
    def __getstate__(self) -> dict[str, Any]:
        """An executor stays in its own process."""
        self.options.pop("executor", None)
        return vars(self)

    @property
    def atlas(self) -> Atlas:
        """It is made when it is first needed, since a table needs none of its code."""
        if self._atlas is None:
            self._atlas = Atlas(self.options, self.model, self._has_shield and not self.has_model)
        return self._atlas

    def letting(self, lenient: bool) -> Gates:
        """The same, with the same atlas, for gates that are lenient or not."""
        twin = object.__new__(Gates)
        vars(twin).update(vars(self), lenient=lenient, _atlas=None if self._has_system else self.atlas)
        return twin

    def gate(self, env: Any, modelled: type | None) -> Gate:
        """That of one environment."""
        if self._has_system or (self.plants and known_class(env.unwrapped)):
            return Gate(env, self.lenient, modelled, self.plants)
        if modelled is not None or self.options.get("decode") is not None or self._is_pomdp:
            return Gate(env, self.lenient, modelled)
        return ExploringGate(env, self)

    def must_explore(self, world: World) -> bool:
        """Whether what was given can only be about real steps."""
        given = [self.options.get("unsafe"), self.options.get("goal"), *dict(self.options.get("labels") or {}).values()]
        if self.model is not None:
            return True
        if given[0] is not None and world.covers(given[0]) and not self.options.get("only_unsafe"):
            given[0] = None
        if all(each is None or callable(each) for each in given):
            return False
        return any(map(judges_steps, given))


class ExploringGate(Gate):
    """It is a plain gate for as long as a table or a layout can be trusted. From then on, the whole stack is explored.

    Whatever the wrappers do is then part of the model, and nothing is stopped. A state is read off the attributes.
    """

    explores = _declined = False

    def __init__(self, env: Any, gates: Gates) -> None:
        self._gates = gates
        self._referee: Referee | None = None
        self._live: Live | None = None
        self._key: Any = None
        self._digest = ""
        self._plan: Any = None
        super().__init__(env, gates.lenient, None)
        self._switch(lambda: gates.atlas.first(env))

    @override
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_referee": None, "_live": None, "_key": self._key is not None or None}

    def _switch(self, find: Callable[[], Any]) -> None:
        """Explore if that is needed. If it only seems wise and cannot be done, the gate still stops any wrapper."""
        gates, world = self._gates, self.world
        if world.mdp is not None and not self.standing:
            return
        free = not gates.has_model and all(gates.options.get(name) is None for name in _OF_A_TABLE)
        narrow = isinstance(world, Layout) and len(Actions.of(self.env.action_space).names) != world.actions
        needed = gates.must_explore(world) or (free and (world.unread or self.standing or narrow))
        if not needed and not (
            free and gates.options.get("state") is None and not self._declined and self._is_suspect()
        ):
            return
        try:
            found = find()
        except VerishieldError:
            if needed:
                raise
            self._declined = True
            return
        self.explores, self.standing, self._plain, self.subclassed, self.world = True, None, False, False, found

    def _is_suspect(self) -> bool:
        """Whether a wrapper or a subclass looks as though it changed what a step does."""
        wrappers = acting_layers(self.env)[:-1]
        if not all(_casts(layer) for layer in wrappers if isinstance(layer, ActionWrapper)):
            return True
        return not all(_forwards(type(layer).step) for layer in wrappers + [self.core] * self.subclassed)

    @property
    @override
    def own_step(self) -> bool:
        return not self.explores and super().own_step

    @override
    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]] | None:
        result: tuple[Any, dict[str, Any]] | None
        if self.explores:
            self.steps, self._key = 0, None
            referee = self._refereeing(again=self._stack != [*layers(self.env), self.env.unwrapped])
            with self._patched(referee):
                result, unsafe = referee.reset(partial(self.env.reset, **arguments))
            self._find_masker([*layers(self.env), self.env.unwrapped])
            self.world = self._locate(result)
        else:
            world, stack, unsafe = self.world, self._stack, False
            if (result := super().reset(**arguments)) is None or (self.world is world and self._stack is stack):
                return result
            self._switch(lambda: self._locate(result))
        if not self.explores or result is None:
            return result
        self.report = Report(self.state, 0.0, False, unsafe, None)
        return result[0], self._with_mask(result[1])

    def _locate(self, result: Any) -> Any:
        referee = self._refereeing(again=self._stack != [*layers(self.env), self.env.unwrapped])
        world, self._live, place = self._gates.atlas.locate(self.env, referee, self._live, Start(*result))
        self._key, self.state = place[0] if referee.has_extras else place, self._live.name(place)
        self._digest, self._plan = self._live.digest, self._live.plan
        return world

    def _refereeing(self, again: bool = False) -> Referee:
        if self._referee is None or again or not self._referee.is_current():
            self._referee, self._live = Referee(self.env, self._gates.atlas.judge_for(self.env)), None
            self._stack, self._actions = [*layers(self.env), self.env.unwrapped], Actions.of(self.env.action_space)
            self.core = self.env.unwrapped
        return self._referee

    @override
    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        info = super()._with_mask(info)
        if self.explores and "action_mask" in info and self._actions.are_joint:
            return {**info, "action_mask": self._actions.flat_mask(info["action_mask"])}
        return info

    @override
    def step(self, action: int, taken: Transition | None = None) -> Transition | None:
        if not self.explores:
            return super().step(action, taken)
        referee = self._referee or self._refereeing()
        self.steps, before, fault = self.steps + 1, self.state, self._drift()
        fault = fault if referee.is_current() else "a layer has been given another step since the reset"
        if fault and not self.lenient:
            self.report = Report(before, nan, False, None, fault)
            return None
        given = self._actions.given(action) if self._actions.are_joint else action
        if referee.top is self.env and not referee.patches:
            result = self._judged(given)
        else:
            with self._patched(referee) as stack:
                if referee.top is not self.env:
                    stack.enter_context(Assigned(referee.top, {"step": self._judged}))
                result = self._judged(given) if referee.top is self.env else self.env.step(given)
        unsafe, (_, _, terminated, truncated, info) = self._marks & UNSAFE > 0, result
        if truncated and not unsafe and not referee.judge.ruled:
            self._explain(before, action)
        self.report = Report(self.state, nan, terminated, unsafe, fault)
        if self._masker is not None or self._actions.are_joint:
            return *result[:4], info if terminated and "action_mask" not in info else self._with_mask(info)
        return result

    @staticmethod
    def _patched(referee: Referee) -> ExitStack:
        stack = ExitStack()
        for layer, name, patch in referee.patches:
            stack.enter_context(Assigned(layer, {name: patch}))
        return stack

    def _drift(self) -> str | None:
        """Why the model says nothing of the coming step, if it does not."""
        if self._live is None:  # this is a copy
            self._live = self._gates.atlas.read(self.env, self._plan)
            if self._live is None or self._live.digest != self._digest:
                return "this copy of the environment has other constants than its original; reset it"
            self._key = self._key and self._live.key()
        if (key := self._live.key()) != self._key or key is None:
            return "the environment's state has changed without a step, or is past the end of its episode; reset it"
        return self._live.drift()

    def _judged(self, action: Any) -> Transition:
        referee: Any = self._referee
        result, self._marks = referee.step(action)
        extras = referee.has_extras and referee.extras(result[0], action, result[1], result[2], result[4])
        self._key = key = self._live and self._live.key()
        self.state = None if key is None or self._live is None else self._live.name((key, extras) if extras else key)
        return self._truncated(result) if self.steps == self.horizon else result

    def _explain(self, before: Any, action: int) -> None:
        """A step that truncates its episode may stop short, as under frame skipping. It is known to have been safe,
        and nothing follows it, so any safe outcome can stand for it."""
        try:
            safe = [outcome for outcome in self.world.outcomes(before, action) if not outcome.unsafe]
        except LookupError:
            return
        going = [outcome.state for outcome in safe if not outcome.ends and not outcome.goal]
        if going and all(outcome.state != self.state for outcome in safe):
            self.state, self._key = going[0], None


def _casts(wrapper: Any) -> bool:
    """Whether an action wrapper plainly gives each action back, at most in another type."""
    function = getattr(wrapper, "func", wrapper.action) if is_third_party(type(wrapper)) else wrapper.action
    if function is int or type(wrapper).__name__ == "StickyAction":  # one that sticks has been found already
        return True
    listing = dis.get_instructions(function) if hasattr(function, "__code__") else None
    return listing is not None and all(i.opname.startswith(_PLUMBING) or i.argval in _CASTS for i in listing)


def _forwards(step: Any) -> bool:
    """Whether a `step` plainly hands its action on, once, and does not move the agent."""
    if is_third_party(step) or not isinstance(step, FunctionType) or step.__code__.co_argcount < 2:
        return True
    flow, action = flow_of(step.__code__), step.__code__.co_varnames[1]
    after = dropwhile(lambda instruction: instruction.argval != "step", flow.instructions)
    handed = [i.argval for i in after if i.opname.startswith("LOAD_") and i.argval != "int"][1:2]
    assigns = any(
        i.opname.startswith("STORE_") and (i.argval == action or i.argval in _STATE) for i in flow.instructions
    )
    return handed == [action] and not assigns and not flow.calls_again("step")
