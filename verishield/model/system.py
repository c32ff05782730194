"""A model with real-valued states."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.model.mdp import Specification
from verishield.model.names import canonical, from_plain, plain
from verishield.model.tape import LARGEST, Tape

MOST_VARIABLES = 8
MOST_NOISES = 16
MOST_ACTIONS = 256
MOST_CONTROLS = 3
"""The dimensions of a Box of actions."""
TURNS = {"float32": 16, "float64": 2**28}
"""How many periods from its bounds a variable that is never wrapped is covered, by the simulator's precision."""
SLACK = 2.0**-18
"""As a share of its period: what rounding can add to a periodic variable that has turned as far as `TURNS` allows.

A step is traced with that margin, so one that the step wraps itself may also be so far past its bounds at run time.
"""

type Range = tuple[float, float]


def at_any_precision(low: float, high: float) -> Range:
    """A range that also holds its ends as float32 has them."""
    return min(low, float(np.float32(low))), max(high, float(np.float32(high)))


class Quantity(NamedTuple):
    """A variable, a noise or a dimension of the action, with its bounds."""

    name: str
    low: float
    high: float

    @override
    def __str__(self) -> str:
        return f"{self.name} in [{self.low:.6g}, {self.high:.6g}]"


class Point(tuple[float, ...]):
    """A state, which prints with the names of its variables."""

    names: tuple[str, ...] = ()

    @override
    def __str__(self) -> str:
        return ",".join(f"{name}={value:.6g}" for name, value in zip(self.names, self, strict=False))


@dataclass(frozen=True, eq=False, repr=False)
class System:
    """A map in discrete time, on a box of real states. `from_dynamics` makes one."""

    specification: Specification
    variables: tuple[Quantity, ...]
    """With their bounds. A step that leaves those is unsafe, unless it ends the episode."""
    noise: tuple[Quantity, ...]
    """Each may be anything within its bounds, anew at each step."""
    actions: tuple[Hashable, ...]
    """The finite actions. There are none if `controls` has the dimensions of a Box."""
    controls: tuple[Quantity, ...]
    step: Tape
    hazards: tuple[Tape, ...] = ()
    goal: Tape | None = None
    terminal: Tape | None = None
    initial: tuple[Range, ...] | None = None
    """The box in which episodes start, if one was given."""
    periodic: Mapping[int, bool] = field(default_factory=dict)
    """By the number of each periodic variable: whether the step is the same on every turn, and so need not wrap it."""

    is_listed = False
    warnings = ()

    def __post_init__(self) -> None:
        count, conditions = len(self.variables), [*self.hazards, *filter(None, [self.goal, self.terminal])]
        ranges = [each[1:] for each in (*self.variables, *self.noise, *self.controls)] + list(self.initial or ())
        sound = [
            0 < count <= MOST_VARIABLES and len(self.noise) <= MOST_NOISES,
            bool(self.actions) != bool(self.controls),
            len(self.actions) <= MOST_ACTIONS and len(self.controls) <= MOST_CONTROLS,
            (self.step.inputs, self.step.outputs) == (count + len(self.controls) + len(self.noise), count),
            len(self.step.entries) == max(len(self.actions), 1),
            all((each.inputs, each.outputs, each.entries) == (count, 0, (0,)) for each in conditions),
            all(-LARGEST < low <= high < LARGEST for low, high in ranges),
            all(each.low < each.high for each in self.variables),
            self.initial is None or len(self.initial) == count,
            set(self.periodic) <= set(range(count)),
        ]
        if not all(sound):
            raise ValueError("the parts of the system do not fit together")

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the variables, in order."""
        return tuple(variable.name for variable in self.variables)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all but its words."""
        return hashlib.sha256(canonical(self.stored())).hexdigest()

    @property
    def fully_observed(self) -> Self:
        return self

    def require_unsafe(self) -> None:
        pass  # leaving the bounds always is

    def listed(self) -> NoReturn:
        raise InputError(
            f"{self.specification.source}: this needs a finite model. A continuous system has shield, verify, "
            "compare and report"
        )

    def point(self, state: object) -> Point:
        """A state from numbers in the order of the variables, a mapping from their names, or text as in `x=1,v=0`."""
        given: Any = state
        try:
            if isinstance(given, str):
                parts = [part.rpartition("=") for part in given.strip("() ").split(",")]
                named = {name.strip(): value for name, _, value in parts}
                given = (
                    [value for *_, value in parts] if set(named) == {""} else named if len(named) == len(parts) else ()
                )
            if isinstance(given, Mapping):
                given = [given[name] for name in self.names] if len(given) == len(self.names) else ()
            point = Point(np.ravel(np.asarray(given.tolist() if hasattr(given, "tolist") else given, float)).tolist())
        except TypeError, ValueError, KeyError:
            point = Point()
        if len(point) != len(self.variables):
            raise InputError(f"a state has a number for each of {', '.join(self.names)}, and {state!r:.60} does not")
        point.names = self.names
        return point

    def stored(self) -> dict[str, Any]:
        data = {key: getattr(self, key) for key in ("variables", "noise", "controls", "initial")}
        data |= {"actions": plain(self.actions), "periodic": sorted(self.periodic.items())}
        data |= {key: (tape := getattr(self, key)) and tape.stored() for key in ("step", "goal", "terminal")}
        return data | {"hazards": [hazard.stored() for hazard in self.hazards]}

    @classmethod
    def restored(cls, specification: Specification, data: Mapping[str, Any]) -> Self:
        """The inverse of `stored`. Damaged data raises anything."""
        step, goal, terminal = (data[key] and Tape.restored(data[key]) for key in ("step", "goal", "terminal"))
        variables, noise, controls = (_quantities(data[key]) for key in ("variables", "noise", "controls"))
        hazards, actions = tuple(map(Tape.restored, data["hazards"])), from_plain(data["actions"])
        initial = data["initial"] and tuple((float(low), float(high)) for low, high in data["initial"])
        periodic = {int(number): bool(winds) for number, winds in data["periodic"]}
        return cls(specification, variables, noise, actions, controls, step, hazards, goal, terminal, initial, periodic)

    @override
    def __str__(self) -> str:
        actions = f"{len(self.actions)} actions" if self.actions else ", ".join(map(str, self.controls))
        return f"{self.specification.source}: a continuous system of {', '.join(self.names)}, with {actions}"

    @override
    def __repr__(self) -> str:
        return f"<{self}{self.specification.meaning}>"


def _quantities(rows: Iterable[Any]) -> tuple[Quantity, ...]:
    return tuple(Quantity(str(name), float(low), float(high)) for name, low, high in rows)
