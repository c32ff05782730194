"""Acceleration: guesses many rounds of a fixed point, where each only shifts the cubes of an earlier one.

A battery of a million units would take a million rounds. A guess names them all at once, with the round in which each
state would have been found. That is its rank, and the caller has the solver confirm the guess by it.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from verishield.model.terms import Term, const, make
from verishield.model.valuations import Variable
from verishield.synthesis.symbolic.cubes import ONE, Cube, combined, cube_term, quotient, restrict, sum_term

NEVER = 1 << 60
"""Later than any round of a progression."""


class Progression(NamedTuple):
    """The round `start + k * period` finds the cube with the bounds `first + k * shift`, for k = 0, 1, ..."""

    first: Cube
    shift: Cube
    start: int
    period: int

    def _steps(self) -> list[Term]:
        """For each bound that moves out, the least k at which it admits the state."""
        return [quotient(form, d - 1 - self.first[form], d) for form, d in self.shift.items() if d > 0]

    def until(self, last: int) -> Cube:
        """The union of the cubes up to a round: k is eliminated between each bound that moves out and each other."""
        cube = {form: bound for form, bound in self.first.items() if self.shift[form] <= 0}
        excess = {form: {**dict(form), ONE: -bound} for form, bound in self.first.items()}
        rising = [form for form, d in self.shift.items() if d > 0]
        for form, steps in zip(rising, self._steps(), strict=True):
            if last < NEVER:
                cube[form] = self.first[form] + self.shift[form] * ((last - self.start) // self.period)
            for other, d in self.shift.items():
                if d < 0 and (d == -1 or self.shift[form] == 1):
                    restrict(cube, combined((-d, excess[form]), (self.shift[form], excess[other])))
                elif d < 0:
                    restrict(cube, combined((-d, {steps: 1}), (1, excess[other])))
        return cube

    def round(self, variables: Sequence[Variable]) -> Term:
        """The first round that finds the state."""
        steps = reduce(lambda a, b: make("max", a, b), self._steps(), const(0))
        inside = cube_term(self.until(NEVER), variables)
        return make("?", inside, sum_term([(steps, self.period)], self.start), const(NEVER))


def progressions(rounds: Sequence[Sequence[Cube]], period: int) -> Iterator[Progression]:
    """Cubes of the last period that are the third of a series. The round to come is round 0."""
    for start in range(period):
        oldest, middle, newest = (rounds[start - back * period] for back in (3, 2, 1))
        for cube in newest:
            for earlier in middle:
                if earlier.keys() == cube.keys():
                    shift = {form: bound - earlier[form] for form, bound in cube.items()}
                    if {f: earlier[f] - d for f, d in shift.items()} in oldest and max(shift.values()) > 0:
                        yield Progression({f: cube[f] + d for f, d in shift.items()}, shift, start, period)
