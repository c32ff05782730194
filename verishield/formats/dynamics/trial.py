"""Compares what was traced with the function itself, on random points. This can only refuse: it proves nothing."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.grid import Choices
from verishield.model.system import System
from verishield.model.tape import OUTPUT, Tape
from verishield.native.kernel import for_python
from verishield.runtime import reach

POINTS = 120

type Stepping = Callable[[tuple[float, ...], Any, tuple[float, ...]], Any]
"""From a state, a finite action or the numbers of one in a Box, and noise, to the next state."""


def _points(system: System) -> Iterator[tuple[int, list[float], list[float], list[float]]]:
    """A fifth of the values are at a bound, or 0. Actions are float32 numbers, which a cast leaves alone."""
    parts, actions = (*system.variables, *system.controls, *system.noise), max(len(system.actions), 1)
    random, count = np.random.default_rng(0), max(POINTS, 4 * actions)
    low, high = np.array([part[1:] for part in parts]).T
    shape, states, controls = (count, len(parts)), len(system.variables), len(system.controls)
    special = np.choose(random.integers(3, size=shape), [low, high, np.clip(0, low, high)])
    rows = np.where(random.random(shape) < 0.2, special, random.uniform(low, high, shape))
    rows[:, states : states + controls] = rows[:, states : states + controls].astype(np.float32)
    for number, row in enumerate(rows.tolist()):
        yield number % actions, row[:states], row[states : states + controls], row[states + controls :]


def compare_steps(system: System, step: Stepping, what: str) -> None:
    """Refuse unless each step that `step` takes is within the enclosure of the system's."""
    choices = Choices.of(system)
    t = for_python(reach.machine_for(system, choices, 1, False))
    box, spare, noise_at = reach.working_box(t, 2), reach.action_box(t, len(choices)), 2 * t.variables
    for number, state, controls, noise in _points(system):
        for at, values in (box, state), (spare, controls), (noise_at, noise):
            _put(t, at, values)
        if reach.step_box(t, len(choices) if controls else number, box, False) == reach.UNSAFE:
            continue
        action = controls or system.actions[number]
        where = f"from {system.point(state)} by the action {action}" + f" with the noise {noise}" * bool(noise)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = system.point(step(tuple(state), action, tuple(noise)))
        except Exception as error:  # the user's function may raise anything
            raise InputError(f"{what}: {where}, it raises {error!r}, which was not traced") from error
        for k, (value, (name, least, most)) in enumerate(zip(result, system.variables, strict=True)):
            low, high = t.boxes[box + 2 * k], t.boxes[box + 2 * k + 1]
            if k in system.periodic and not low <= value <= high:
                value = least + (value - least) % (most - least) if system.periodic[k] else min(max(value, least), most)
            if not low <= value <= high:
                raise InputError(
                    f"{what}: {where}, it gives {name}={value:.9g}, and what was traced gives [{low:.9g}, {high:.9g}]"
                )


def compare_conditions(system: System, functions: Sequence[tuple[str, Callable[[Any], object] | None]]) -> None:
    """The same for its hazards, its ending and its goal, in that order."""
    t = for_python(reach.machine_for(system, Choices.of(system), 1, False))
    box = reach.working_box(t, 2)
    for entry, (role, function) in zip(t.entries[t.choices + 1 :], functions, strict=True):
        for _, state, _, _ in _points(system) if function else ():
            _put(t, box, state)
            traced = reach.answers(t, entry, box)
            if (
                function
                and traced in (reach.ENDS, reach.GOES)
                and bool(function(tuple(state))) != (traced == reach.ENDS)
            ):
                raise InputError(f"{role}: in {system.point(state)}, it does not give what was traced")


def require_one_turn(system: System, role: str, condition: Tape) -> None:
    """A condition sees a periodic variable within its bounds. Refuse one that was plainly written for another turn.

    On the turns to either side, it must be the same as within the bounds, or else have one answer throughout.
    """
    read = {operand for line in condition.code if line[0] < OUTPUT for operand in line[1:3]}
    for k in read.intersection(system.periodic):
        (name, low, high), t = (
            system.variables[k],
            for_python(reach.machine_for(replace(system, hazards=(condition,)), Choices.of(system), 1, False)),
        )
        reach.move(t, box := reach.working_box(t, 2), 0, False)
        misplaced = reach.answers(t, t.entries[t.choices + 1], box) == reach.GOES and read <= {
            k,
            *range(-len(condition.constants), 0),
            *range(condition.inputs, max(read) + 1),
        }
        for _, state, _, _ in islice(_points(system), 12):
            below, within, above = (
                [
                    condition.evaluate([*state[:k], low + (high - low) * (turn + (i + 0.41) / 240), *state[k + 1 :]])
                    for i in range(240)
                ]
                for turn in (-1, 0, 1)
            )
            misplaced |= any(len(set(beside)) > 1 and beside != within for beside in (below, above))
        if misplaced:
            raise InputError(
                f"{role}: it speaks of {name} beyond [{low:.6g}, {high:.6g}], where a condition never sees it; write "
                f"it for that range, or with cos({name}-...)"
            )


def _put(t: Any, at: int, values: Sequence[float]) -> None:
    for k, value in enumerate(values):
        t.boxes[at + 2 * k], t.boxes[at + 2 * k + 1] = sorted((value, float(np.float32(value))))
