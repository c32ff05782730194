"""The world of an environment whose continuous dynamics are known: a classic control task, or a `SystemEnv`."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.gym.classic_control import Control, control_of
from verishield.gym.stack import Checkpoint, has_own_step
from verishield.gym.system_env import SystemEnv
from verishield.gym.table_world import source_of
from verishield.gym.worlds import World
from verishield.model.system import System
from verishield.model.tape import Tape
lazy from verishield.formats.dynamics.reader import from_dynamics
lazy from verishield.formats.dynamics.tracing import trace_condition
lazy from verishield.formats.dynamics.trial import compare_steps


def known_class(core: Any) -> type | None:
    """The class among a base environment's whose dynamics are known, if there is one."""
    return next((kind for kind in type(core).__mro__ if kind is SystemEnv or control_of(kind)), None)


def has_other_step(core: Any, known: Any) -> bool:
    """Whether its `step` is not the one that the known class came with."""
    gated = isinstance(getattr(getattr(core.step, "func", None), "__self__", None), Checkpoint)
    own = getattr(core.step.args[0], "__func__", None) is not known.step if gated else has_own_step(core)
    return own or type(core).step is not known.step or known.step.__module__ != known.__module__


class Plant(World):
    """A state is a tuple of the environment's own numbers, or for a vector environment of a copy's observation."""

    shows_state = True

    def __init__(self, core: Any, known: type) -> None:
        super().__init__(None)
        self.stepper, self.source, control = known, source_of(core), control_of(known)
        self.read = attrgetter(*control.parameters if control else ["system"])
        self.parameters: Any = self.read(core)
        self.copies = hasattr(core, "num_envs")
        self.space = core.single_action_space if self.copies else core.action_space
        if control and not all(isinstance(x, int | float | str | np.number) for x in self.parameters):
            raise InputError(f"{self.source}: each of {', '.join(control.parameters)} must be a number")

    @property
    def _key(self) -> tuple[object, ...]:
        return self.stepper, getattr(self.parameters, "fingerprint", self.parameters), repr(self.space)

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plant) and self._key == other._key

    @override
    def __hash__(self) -> int:
        return hash(self._key)

    @override
    def judged(self, selections: Mapping[str, Any]) -> Self:
        return self

    def system(self, selections: Mapping[str, Any], needs_unsafe: bool = True) -> System:
        """With the user's `unsafe`, `only_unsafe`, `goal` and `initial`, which speak of the variables."""
        given = {role: value for role, value in selections.items() if value is not None and value is not False}
        if (control := control_of(self.stepper or object)) is None:
            if given:
                raise InputError(f"{min(given)}= is for from_dynamics, which made this environment's system")
            return self.parameters  # type: ignore[no-any-return]
        if others := given.keys() - {"unsafe", "only_unsafe", "goal", "initial"}:
            raise InputError(f"{self.source} is a continuous system, which takes no {min(others)}=")
        try:
            own = {"actions": self.space} | self._described(control)
        except ArithmeticError, ValueError:
            raise InputError(f"{self.source}: its parameters {self.parameters} give no dynamics") from None
        if given.pop("only_unsafe", False) and "unsafe" in own:
            own["terminal"] = own.pop("unsafe")
        added = given.pop("unsafe", [])
        hazards = [*filter(None, [own.pop("unsafe", None)]), *(added if isinstance(added, list | tuple) else [added])]
        if needs_unsafe and not hazards:
            raise InputError(
                f"{self.source}: nothing is unsafe; give unsafe (--unsafe) a condition on {', '.join(own['bounds'])}"
            )
        system = from_dynamics(**own | given, unsafe=hazards, name=self.source)
        compare_steps(
            system, self._real_step(control.parameters), f"the step of {self.source} is not the one that is known"
        )
        return system

    def answers(self, conditions: Sequence[Any]) -> tuple[Tape, ...]:
        """What functions of the state say now. A hazard may have moved since they were last traced."""
        if not conditions or (control := control_of(self.stepper or object)) is None:
            return ()
        count = len(self._described(control)["bounds"])
        return tuple(trace_condition("a condition", condition, count) for condition in conditions)

    def _described(self, control: Control) -> dict[str, Any]:
        return control.describe(*(x if isinstance(x, str) else float(x) for x in self.parameters))

    def _real_step(self, names: tuple[str, ...]) -> Any:
        """That of a new environment of the class, with these parameters."""
        kind: Any = self.stepper
        twin = kind()
        twin.reset(seed=0)
        vars(twin).update(zip(names, self.parameters, strict=True))

        def step(state: Any, action: Any, _noise: Any) -> Any:
            twin.reset()
            twin.state = np.array(state)[:, None] if self.copies else np.array(state)
            twin.step(
                np.array(action, self.space.dtype)
                if isinstance(action, list)
                else np.array([action])
                if self.copies
                else action
            )
            return twin.state

        return step

    @override
    def describes(self, core: Any) -> bool:
        space = core.single_action_space if self.copies else core.action_space
        return self.governs(core, None, 0) and space is self.space and not has_other_step(core, self.stepper)

    @override
    def governs(self, core: Any, state: Any, action: Any) -> bool:
        return bool(self.read(core) == self.parameters)

    @override
    def state_of(self, core: Any, observation: Any) -> Any:
        if self.copies:
            return tuple(observation)
        state: Any = getattr(core, "state", None)
        return None if state is None else tuple(state.tolist() if type(state) is np.ndarray else map(float, state))


def plant_of(core: Any, refuse: bool) -> Plant | None:
    """None if the dynamics are not known. A subclass with a step of its own may have others, and so is not a plant."""
    if (known := known_class(core)) is None:
        return None
    if not has_other_step(core, known):
        return Plant(core, known)
    if refuse:
        raise InputError(
            f"{type(core).__name__} has a step of its own, so it may not have the dynamics of {known.__name__}. Change "
            "rewards or observations in a wrapper, or describe its dynamics with from_dynamics and give that as model="
        )
    return None
