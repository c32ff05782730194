"""Single questions about a continuous system, in plain Python, to choose a grid or to put a failure in words."""

from collections.abc import Sequence

import numpy as np

from verishield.model.arrays import Floats
from verishield.model.grid import Choices
from verishield.model.system import Range, System
from verishield.native.kernel import for_python
from verishield.runtime import reach

_SAMPLES = 48
HELD = 60
"""For how many steps a choice is held, to see what ends that."""


def motion(system: System) -> tuple[Floats, list[int]]:
    """How far a step typically moves each variable, as a share of its bounds, and those that actions drive."""
    low, high = np.array([variable[1:] for variable in system.variables]).T
    choices, calm = Choices.of(system, points_only=True), [(each.low + each.high) / 2 for each in system.noise]
    picked = np.unique(np.linspace(0, len(choices) - 1, 5).round().astype(int)).tolist()
    moves, driven = [np.zeros(len(low))], np.zeros(len(low))
    for state in np.random.default_rng(0).uniform(low, high, (_SAMPLES, len(low))).tolist():
        results = (
            system.step.evaluate([*state, *(x for x, _ in choices.boxes[c]), *calm], c if system.actions else 0)
            for c in picked
        )
        if rows := [result for result in results if result]:
            shifts = np.abs(np.subtract(rows, state)) / (high - low)
            shifts[:, list(system.periodic)] = np.minimum(shifts, np.abs(1 - shifts))[:, list(system.periodic)]
            moves.append(shifts.max(axis=0))
            driven = np.maximum(driven, np.ptp(rows, axis=0) / (high - low))
    typical = np.mean(moves, axis=0)
    return typical, np.flatnonzero(driven > typical / 4).tolist()


class Probe:
    """Encloses steps from a box of states."""

    def __init__(self, system: System, choices: Choices) -> None:
        self._system, self._t = system, for_python(reach.machine_for(system, choices, 1, False))
        self._at = reach.working_box(self._t, 2)

    def _put(self, box: Sequence[Range]) -> None:
        for k, (low, high) in enumerate(box):
            self._t.boxes[self._at + 2 * k], self._t.boxes[self._at + 2 * k + 1] = low, high

    def _box(self) -> list[Range]:
        ends = self._t.boxes[self._at : self._at + 2 * self._t.variables].tolist()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def harm(self, box: Sequence[Range]) -> str | None:
        """What is, or may be, wrong with some state of a box."""
        t = self._t
        self._put(box)
        if reach.judge(t, self._at) != reach.UNSAFE:
            return None
        hazards = t.entries[t.choices + 1 : t.choices + 1 + t.hazards]
        if all(reach.answers(t, entry, self._at) == reach.GOES for entry in hazards):
            for k, (variable, (low, high)) in enumerate(zip(self._system.variables, self._box(), strict=True)):
                if low < t.boxes[2 * k] or high > t.boxes[2 * k + 1]:
                    return f"leave the bounds of {variable.name}"
        return "be unsafe"

    def step(self, box: Sequence[Range], choice: int) -> tuple[list[Range], str | None]:
        """The states that can follow and go on, and what may be wrong with any that follow."""
        self._put(box)
        if (verdict := reach.step_box(self._t, choice, self._at, True)) != reach.UNSAFE:
            return self._box() if verdict & reach.GOES else [], None
        self._put(box)
        if reach.step_box(self._t, choice, self._at, False) == reach.UNSAFE:
            return [], "give NaN, or a value that the step does not wrap or allow"
        image = self._box()
        return image, self.harm(image) or "be unsafe"

    def fate(self, box: Sequence[Range]) -> tuple[int, str] | None:
        """If each choice that is held fails: after how many steps the last does, and how."""
        fates = []
        for choice in np.unique(np.linspace(0, self._t.choices - 1, 9).round().astype(int)).tolist():
            now, steps, harm = list(box), 0, None
            while not harm:
                (now, harm), steps = self.step(now, choice), steps + 1
                if not harm and (not now or steps == HELD):
                    return None
            fates.append((steps, harm))
        return max(fates)
