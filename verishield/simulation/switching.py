"""Which probabilities a simulation uses at each step. Bounds never depend on this."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from verishield.errors import InputError
from verishield.model.arrays import Floats
from verishield.model.mdp import MDP
from verishield.model.modes import mode_probabilities
from verishield.model.names import some

RANDOM = "random"


@dataclass(frozen=True, eq=False)
class Schedule:
    """From step `firsts[i]` on, the branches have the probabilities `chances[modes[i]]`."""

    mdp: MDP
    chances: Mapping[int, Floats]
    firsts: tuple[int, ...] = (0,)
    modes: tuple[int, ...] = (-1,)
    """The mode -1 is the nominal distribution."""

    @classmethod
    def nominal(cls, mdp: MDP) -> Schedule:
        """The model's own weights throughout."""
        return cls(mdp, {-1: mdp.probabilities()})

    @classmethod
    def of(cls, mdp: MDP, switch: Any, horizon: int) -> Schedule:
        """`switch` maps steps to modes, by name or number, or is "random". By default the modes take equal turns."""
        names = mdp.uncertainty.modes if mdp.uncertainty else ("",)
        if len(names) == 1 and switch is not None:
            raise InputError(f"{mdp.specification.source}: there are no modes to switch between")
        if len(names) == 1 or (isinstance(switch, str) and switch == RANDOM):
            return cls.nominal(mdp)
        if switch is None:
            switch = {-(-k * horizon // len(names)): k for k in reversed(range(len(names)))}
        if not isinstance(switch, Mapping) or not all(isinstance(step, Integral) and int(step) >= 0 for step in switch):
            raise InputError(f"the switching is '{RANDOM}', or gives a mode for some steps from 0, not {switch!r:.60}")
        changes = sorted(({0: 0} | {int(step): _mode(names, mode) for step, mode in switch.items()}).items())
        firsts, modes = zip(*changes, strict=True)
        return cls(mdp, dict(enumerate(mode_probabilities(mdp))), firsts, modes)

    def mode(self, step: int) -> int:
        """The mode of the transition from this step to the next."""
        return self.modes[bisect_right(self.firsts, step) - 1]

    def stretches(self, horizon: int, longest: int) -> Iterator[tuple[int, int, int]]:
        """The first step, the end and the mode of runs that cover the horizon."""
        for begin, end, mode in zip(self.firsts, (*self.firsts[1:], horizon), self.modes, strict=True):
            for first in range(begin, min(end, horizon), longest):
                yield first, min(first + longest, end, horizon), mode

    def summary(self) -> list[str]:
        """What is bounded and what is simulated, if those differ."""
        given = self.mdp.uncertainty
        if given is None:
            return []
        turns = [
            f"{given.modes[mode]} from step {first:,}" for first, mode in zip(self.firsts, self.modes, strict=True)
        ]
        modes = "a mode drawn at each step" if self.modes == (-1,) else some(turns)
        used = [modes] * (len(given.modes) > 1) + ["nominal probabilities within the intervals"] * given.has_intervals
        return [f"Bounds hold for {given}.", f"The other columns use {', and '.join(used)}."]

    def to_json(self) -> dict[str, Any]:
        """As `compare --json` prints it."""
        data = self.mdp.caveats("exact", "empirical", "ci_low", "ci_high")
        if data and data["uncertainty"]["modes"]:
            data["switch"] = (
                RANDOM if self.modes == (-1,) else list(map(list, zip(self.firsts, self.modes, strict=True)))
            )
        return data


def _mode(names: tuple[str, ...], given: object) -> int:
    if str(given) in names:
        return names.index(str(given))
    if str(given) not in map(str, range(len(names))):
        raise InputError(f"there is no mode {given!r:.60}; the modes are 0 to {len(names) - 1}, named {some(names)}")
    return int(str(given))
