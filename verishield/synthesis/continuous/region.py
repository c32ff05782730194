"""The greatest set of cells from each of which some plan stays safe and lands in the set."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from math import prod
from typing import Any

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask
from verishield.model.grid import Choices, Plan, Sides, start_cells
from verishield.model.system import System
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.resources.threads import cores, in_parts
from verishield.runtime.reach import cells_of, machine_for
from verishield.synthesis.continuous import images
from verishield.synthesis.continuous.structure import linear

_PART = 200_000
"""About how many steps of cells a thread takes at a time."""
_MOST_MEMBERS = 20_000


class Region:
    """`sides` are a grid's. All plans have one length."""

    def __init__(
        self, system: System, sides: Sides, choices: Choices, plans: Sequence[Plan], deadline: Deadline, limits: Limits
    ) -> None:
        self.system, self.sides, self.choices, self.plans, self._deadline = system, sides, choices, plans, deadline
        self.shape, length = tuple(len(lows) for _, lows, _ in sides), len(plans[0])
        size, count = prod(self.shape), len(self.shape)
        limits.check_memory(f"a grid of {size:,} cells", size * (8 * count + 8 + len(plans) // 4))
        flat = np.zeros(count, np.uint8)
        for k in linear(system)[: count - 1] if length > 1 else ():
            flat[k] = prod(compress(self.shape, flat)) * self.shape[k] <= _MOST_MEMBERS
        members, shares = self._members(flat)
        blocks = self._members(1 - flat)[0] if len(members) > 1 else members
        self._work = images.Work(
            plans=np.array(plans, np.int64).ravel(),
            plan_count=len(plans),
            length=length,
            blocks=blocks,
            block_count=size // len(members),
            members=len(members),
            offsets=members,
            shares=shares.ravel(),
            linear=flat,
            alive=np.ones(size, np.uint8),
            plan=np.zeros(size, np.int16),
            spans=np.empty(2 * count * size, np.int32),
            allowed=np.zeros(1, np.uint8),
            ends=np.zeros(1, np.int32),
            needy=None,
            holds=None,
        )
        self._runs = -(-size // (len(members) if len(members) > 1 else images.RUN))
        coarse = [(np.arange(n + 1.0), np.zeros(n), np.zeros(n)) for n in (-(-n // images.TILE) for n in self.shape)]
        marks = np.ones((2, prod(len(lows) for _, lows, _ in coarse)), np.uint8)
        self._tiles = images.Tiles(cells_of(coarse), np.empty(2 * count * self._runs, np.int32), *marks)
        self._tools: list[Any] = [
            (
                machine_for(system, choices, length, True),
                cells_of(sides),
                cells_of(coarse),
                *np.zeros((2, len(members)), np.int64),
            )
            for _ in range(cores() if size > 1000 else 1)
        ]
        self.sweeps = 0

    def _members(self, varied: Any) -> tuple[Ints, Floats]:
        """The cells in which all but some variables are at their first, and their shares of the whole."""
        places = np.indices(np.where(varied, self.shape, 1).tolist()).reshape(len(varied), -1)
        shares = np.zeros((places.shape[1], len(varied), 2)) + np.array([0, 1])
        for k in np.flatnonzero(varied).tolist():
            _, lows, highs = self.sides[k]
            shares[:, k] = np.c_[lows + highs - lows[0] - highs[-1], highs - lows][places[k]] / (highs[-1] - lows[0])
        return np.asarray(np.ravel_multi_index(tuple(places), self.shape)), shares

    @property
    def alive(self) -> Mask:
        """The cells that have not been dropped."""
        return self._work.alive.view(bool).reshape(self.shape)  # type: ignore[no-any-return]

    def _run(self, mode: int) -> int:
        work, size = self._work, len(self._work.alive)
        steps = 50 * size * work.length * (len(self.system.step.code) if mode != images.SWEEP else 1)
        kernel = images.follow.sized(steps)
        self._tiles.calm[:], self._tiles.still[:] = self._tiles.still, 1
        workers = [
            partial(
                kernel, machine, cells, work._replace(needy=needy, holds=holds), self._tiles._replace(grid=coarse), mode
            )
            for machine, cells, coarse, needy, holds in self._tools
        ]
        part = min(_PART // (work.length if mode == images.SWEEP else work.length * work.plan_count), size // 8)
        return sum(in_parts(workers, self._runs, part * self._runs // size, self._deadline, "synthesis"))

    def shrink(self, needs_starts: bool = False) -> bool:
        """Drop cells until all that are left have a plan. With `needs_starts`, give up once a start is lost."""
        starts = start_cells(self.system, self.sides)
        while self._run(images.SWEEP if self.sweeps else images.FIRST_SWEEP):
            self.sweeps += 1
            progress.report(f"Shrinking a region of {self.alive.size:,} cells", self.sweeps)
            if needs_starts and not covers(self.alive, starts):
                return False
        return covers(self.alive, starts)

    def allowed(self, every_plan: bool) -> np.ndarray[tuple[int, int], np.dtype[np.uint8]]:
        """For each cell, a bit for its first plan that holds, or for each."""
        work = self._work
        bits = np.packbits(np.eye(work.plan_count, dtype=bool), axis=1, bitorder="little")
        marks = bits.take(work.plan, axis=0) * work.alive[:, None]
        if every_plan:
            self._work = work._replace(allowed=marks.reshape(-1))
            self._run(images.ALLOW)
        return marks  # type: ignore[no-any-return]

    def ends(self) -> np.ndarray[tuple[int, ...], np.dtype[np.int32]]:
        """For each cell and plan: the cell in which the middle of its image lands, or `NOWHERE` or `ENDED`."""
        ends = np.full((len(self._work.alive), len(self.plans)), images.NOWHERE, np.int32)
        self._work = self._work._replace(ends=ends.reshape(-1))
        self._run(images.AIM)
        return ends


def covers(alive: Mask, starts: tuple[slice, ...] | None) -> bool:
    """Whether a region holds the starts, or with none any cell."""
    return bool(alive.any() if starts is None else alive[starts].all())
