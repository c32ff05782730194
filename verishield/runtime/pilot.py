"""One episode of a continuous system under its shield."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from verishield.model.grid import Choices, Grid, Plan
from verishield.model.system import SLACK, TURNS, Range, System
from verishield.runtime import lookahead
from verishield.runtime.enclosure import UNIT
from verishield.runtime.reach import action_box, cells_for, machine_for, working_box

PLANS_AHEAD = 8
"""A proof at run time follows at most so many plans."""
_COMPILED = 10**12


@dataclass(frozen=True, eq=False)
class Chart:
    """What all episodes share. `marks` has a bit for each cell and plan, and `guide` a plan for each coarse cell."""

    system: System
    grid: Grid
    choices: Choices
    plans: tuple[Plan, ...]
    marks: Any
    coarse: Grid
    guide: Any

    @cached_property
    def alive(self) -> Any:
        """The region, flat."""
        return self.marks.any(axis=1)

    @property
    def depth(self) -> int:
        """The most choices that a kept plan has."""
        return PLANS_AHEAD * len(self.plans[0]) if len(self.plans[0]) > 1 else 0


class Pilot:
    """`start` and `step` give the bits of `runtime/lookahead.py`. A Box action is first given to `nearest`."""

    def __init__(self, chart: Chart, compiled: bool = True) -> None:
        system, self.chart, self._compiled = chart.system, chart, compiled
        self.count, self._controls, self.spare = len(system.variables), len(system.controls), len(chart.choices)
        self._machine = machine_for(system, chart.choices, 1, False)
        self._cells = cells_for(system, chart.grid), cells_for(system, chart.coarse)
        self._book = lookahead.Book(
            *(np.array(chart.plans, np.int64).ravel(), len(chart.plans), len(chart.plans[0]), chart.depth),
            *(chart.marks.ravel(), chart.alive, chart.guide, np.zeros(3 * self.count + self._controls + 1)),
            np.zeros(3 + self.spare + (self.spare + 3) * (chart.depth + 1), np.int64),
        )
        self._bind()
        self.read_as("float64")

    def _bind(self) -> None:
        self._words, self._numbers = self._book.words.data, self._book.numbers.data
        self.state = self._book.numbers[: self.count]
        """Write a state here before `start` or `step`."""
        arguments = self._machine, *self._cells, self._book
        self._bound: Callable[[], int] = lookahead.steer.bound(_COMPILED * self._compiled, *arguments)

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_words", "_numbers", "state", "_bound")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()

    def __copy__(self) -> Self:
        """One for another episode."""
        return type(self)(self.chart, self._compiled)

    def read_as(self, precision: str) -> None:
        """Say whether states come in float32 or float64."""
        system, numbers = self.chart.system, self._book.numbers[self.count + self._controls :]
        for k, winds in system.periodic.items():
            period = system.variables[k].high - system.variables[k].low
            numbers[2 * k : 2 * k + 2] = (period, TURNS[precision] * period) if winds else (0, SLACK * period)
        numbers[-1] = UNIT * (precision == "float32")

    def start(self, plan: Sequence[int] | None = None) -> int:
        """Begin an episode in `state`, or with the `plan` that was kept go on with one."""
        self._words[0] = lookahead.START if plan is None else lookahead.RESUME
        if plan is not None:
            self._book.words[self._kept : self._kept + 1 + len(plan)] = len(plan), *plan
        return self._bound()

    def step(self, choice: int) -> int:
        """Follow a choice into `state`."""
        self._words[0], self._words[1] = lookahead.STEP, choice
        return self._bound()

    def nearest(self, action: Sequence[float]) -> list[float] | None:
        """The safe action that is nearest to one within the Box, if there is any. It becomes the choice `spare`."""
        numbers, first = self._numbers, self.count
        for k, value in enumerate(action):
            numbers[first + k] = value
        self._words[0] = lookahead.NEAREST
        return numbers[first : first + self._controls].tolist() if self._bound() else None

    def force(self, action: Sequence[float]) -> None:
        """Make an action the choice `spare`, whether or not it is safe."""
        safe, at = self.nearest(action) == list(action), action_box(self._machine, self.spare)
        self._words[2 + self.spare] = safe
        self._machine.boxes[at : at + 2 * len(action)] = [x + side * UNIT * abs(x) for x in action for side in (-1, 1)]

    def shortcut(self) -> tuple[Any, Any, Callable[[], int]]:
        """The words and the numbers of its `Book`, and the kernel, for a caller to whom a method is too slow."""
        return self._words, self._numbers, self._bound

    def allows(self, choice: int) -> bool:
        """Whether a choice, or the spare one, is allowed now."""
        return bool(self._words[2 + choice])

    @property
    def mask(self) -> Any:
        """The choices that are allowed now. There may be none."""
        return self._book.words[2 : 2 + self.spare] > 0

    @property
    def _kept(self) -> int:
        return lookahead.row(self._machine, self._book, self.spare + 2)

    @property
    def plan(self) -> tuple[int, ...]:
        """The one that is kept."""
        return tuple(self._words[self._kept + 1 : self._kept + 1 + self._words[self._kept]])

    @property
    def point(self) -> list[float]:
        """The state, with periodic variables within their bounds."""
        return [low for low, _ in self._box(2)]

    @property
    def expected(self) -> list[Range]:
        """The enclosure of the last step."""
        return self._box(4)

    def _box(self, number: int) -> list[Range]:
        at = working_box(self._machine, number)
        return list(map(tuple, self._machine.boxes[at : at + 2 * self.count].reshape(-1, 2).tolist()))
