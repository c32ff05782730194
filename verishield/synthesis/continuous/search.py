"""Which grid, and which plans, to solve a continuous system on."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.model.arrays import Floats
from verishield.model.grid import Choices, Grid, Plan
from verishield.model.system import Range, System
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.runtime.lookahead import NO_GUIDE
from verishield.runtime.pilot import Chart
from verishield.runtime.probes import motion
from verishield.synthesis.continuous.guide import guide_to
from verishield.synthesis.continuous.plans import plans_of
from verishield.synthesis.continuous.region import Region
from verishield.synthesis.continuous.structure import linear, resting

FIRST, MOST, LAST_RESORT = 2**12, 2**21, 2**23
"""Numbers of cells: where a search starts, where refining stops, and the most that are tried before it gives up."""
FIRST_WITH_PLANS, MOST_WITH_PLANS, GUIDE = 2**14, 2**20, 2**17
GAIN = 0.004
"""A variable is refined for as long as halving its cells wins this share more."""
SETTLED = 0.03
"""If the last refinement of single steps won more than this, plans are tried too."""
CROSSED = 10
"""A plan is long enough to cross about so many cells."""


@dataclass
class _Attempt:
    grid: Grid
    counts: list[int]
    window: list[Range]
    region: Region
    covers: bool
    share: float
    """Of the volume of the bounds."""


class Search:
    """`chart` gives the best that was found, which may miss the starts."""

    def __init__(self, system: System, deadline: Deadline, limits: Limits) -> None:
        self.system, self.deadline, self.limits = system, deadline, limits
        self.bounds: list[Range] = [(low, high) for _, low, high in system.variables]
        self.rests, self.count, self.largest = resting(system), len(self.bounds), 0

    def on(self, cells: Sequence[int]) -> Chart:
        """With these cells. Plans are tried if single steps are short and miss the starts."""
        best = self._attempt(list(cells), self.bounds, 1, eager=False)
        if not best.covers and (length := self._length(cells)) > 1:
            planned = self._attempt(list(cells), self.bounds, length, eager=False)
            best = planned if (planned.covers, planned.share) > (False, best.share) else best
        return self._chart(best)

    def anywhere(self) -> Chart:
        """With a grid that is searched for."""
        best, gain, crossed = None, inf, self._crossed(self._shaped(MOST))
        if crossed >= 2:
            best, gain = self._single_steps(3 * MOST // max(len(Choices.of(self.system)), 6))
        if best is None or not best.covers or (gain > SETTLED and crossed < CROSSED):
            with suppress(UndecidedError) if best and best.covers else nullcontext():
                planned = self._with_plans()
                if best is None or (planned.covers, planned.share) > (best.covers, best.share * (1 + SETTLED)):
                    best = planned
        if best is None or not best.covers:
            last = self._attempt(self._shaped(LAST_RESORT), self.bounds, 1)
            best = last if last.covers or best is None else best
        return self._chart(best)

    def _single_steps(self, most: int) -> tuple[_Attempt, float]:
        size, best = FIRST, self._attempt(self._shaped(FIRST), self.bounds, 1)
        while not best.covers and size < most:
            size = min(4 * size, most)
            best = self._attempt(self._shaped(size), self.bounds, 1)
        return self._refined(best, most) if best.covers else (best, inf)

    def _with_plans(self) -> _Attempt:
        """Where speeds must be known finely, the grid has only the low ones. Look-ahead covers the others."""
        for counts, window, length in self._planned():
            if (best := self._attempt(counts, window, length)).covers:
                break
        return self._refined(best, self._most_with_plans)[0] if best.covers else best

    @property
    def _most_with_plans(self) -> int:
        return MOST_WITH_PLANS if linear(self.system) else MOST_WITH_PLANS // 4

    def _planned(self) -> Iterator[tuple[list[int], list[Range], int]]:
        length, most = max(self._length(self._shaped(MOST)), 4), self._most_with_plans
        sizes = [size for size in (FIRST_WITH_PLANS, 2**17) if size ** (1 / self.count) >= 20]
        rounds = [(size, (1, 3), length) for size in (*sizes, most)]
        for size, zooms, steps in *rounds, (most, (3, 9), min(2 * length, 40)), (4 * most, (3,), length):
            for zoom in zooms if self._driven else (1,):
                yield [round(size ** (1 / self.count))] * self.count, self._window(zoom), steps

    def _window(self, zoom: int) -> list[Range]:
        window = list(self.bounds)
        for k in self._driven:
            (low, high), starts = window[k], self.system.initial and self.system.initial[k]
            first, last = starts or (min(max(0.0, low), high),) * 2
            reach = max((high - low) / zoom / 2 - (last - first) / 2, (high - low) / zoom / 8)
            window[k] = window[k] if zoom == 1 else (max(low, first - reach), min(high, last + reach))
        return window

    def _refined(self, best: _Attempt, most: int) -> tuple[_Attempt, float]:
        """Halve the cells of whichever variable last won most by that. Also give what is likely left to win."""
        gains = [inf] * self.count
        with suppress(UndecidedError):
            while max(gains) >= GAIN and 2 * best.grid.size <= 1.1 * most and best.share < 1:
                if self.deadline.left < 2 * self.deadline.seconds / 3:  # the checker needs time too
                    break
                k = gains.index(max(gains))
                counts = [count * (2 if i == k else 1) for i, count in enumerate(best.counts)]
                try:
                    finer = self._attempt(counts, best.window, len(best.region.plans[0]))
                except InputError:  # float32 has no finer cells
                    finer = best
                gains[k] = finer.share / best.share - 1 if finer.covers else 0.0
                best = finer if gains[k] >= GAIN / 4 else best
        return best, 0.0 if best.share == 1 else max(gains)

    def _attempt(self, counts: list[int], window: list[Range], length: int, eager: bool = True) -> _Attempt:
        system, size = self.system, prod(counts)
        if size > min(self.limits.states, 2**30):
            raise UndecidedError(
                f"{size:,} cells are more than the limit of {self.limits.states:,}; --max-states sets it"
            )
        grid, choices = Grid.even(system, window, counts, self.rests), Choices.of(system, points_only=length > 1)
        plans: list[Plan] = plans_of(system, choices, length) if length > 1 else [(c,) for c in range(len(choices))]
        region = Region(system, grid.sides(system), choices, plans, self.deadline, self.limits)
        covers, self.largest = region.shrink(needs_starts=eager), max(self.largest, size)
        share = grid.share(system, region.alive) if covers or not eager else 0.0
        return _Attempt(grid, counts, window, region, covers, share)

    def _chart(self, found: _Attempt) -> Chart:
        system, region = self.system, found.region
        if not found.covers:
            region.shrink()
        looks, coarse = len(region.plans[0]) > 1, Grid.even(system, self.bounds, [1] * self.count)
        guide = np.array([NO_GUIDE], np.int16)
        if looks and region.alive.any():
            coarse = Grid.even(system, self.bounds, [min(int(GUIDE ** (1 / self.count)), 100)] * self.count)
            guide = guide_to(
                system, found.grid, region.alive, coarse, region.choices, region.plans, self.deadline, self.limits
            )
        return Chart(system, found.grid, region.choices, tuple(region.plans), region.allowed(not looks), coarse, guide)

    @cached_property
    def _motion(self) -> tuple[Floats, list[int]]:
        return motion(self.system)

    @property
    def _moves(self) -> Floats:
        return self._motion[0]

    @property
    def _driven(self) -> list[int]:
        return self._motion[1]

    def _shaped(self, size: int) -> list[int]:
        """About so many cells. A variable that moves slowly gets more of them."""
        steps = np.log(1 / np.clip(np.where(self._moves > 0, self._moves, 1), 1e-4, 0.2))
        counts = np.exp((steps - steps.mean()) / 2) * size ** (1 / self.count)
        return np.clip(counts.round(), 2, 2**16).astype(int).tolist()  # type: ignore[no-any-return]

    def _crossed(self, counts: Sequence[int]) -> float:
        """How many cells a step typically crosses."""
        crossed = (self._moves * counts)[self._moves > 0]
        return float(np.exp(np.log(crossed).mean())) if len(crossed) else inf

    def _length(self, counts: Sequence[int]) -> int:
        crossed = self._crossed(counts)
        return 1 if crossed >= CROSSED / 2 else min(max(round(CROSSED / crossed), 4), 32)
