"""Cells over a continuous system's states, and the choices and plans that a shield makes in them.

A cell is the set of real states whose values round, in float32, into a box. So a state and its float32 observation are
always in the same cell, and so is whatever a simulator of that precision stores.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Any, Self

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Floats, Mask
from verishield.model.system import Range, System, at_any_precision

LONGEST_PLAN = 64
MOST_PLANS = 256
_SMALLEST = float(np.finfo(np.float32).smallest_subnormal)
"""A cell that runs from 0 to this holds 0 alone."""
_PIECES = {1: 8, 2: 4, 3: 2}
"""Into how many ranges each dimension of a Box of actions is cut, by the number of dimensions."""

type Sides = Sequence[tuple[Floats, Floats, Floats]]
type Plan = tuple[int, ...]
"""Choices, to be taken one after another."""


@dataclass(frozen=True, eq=False)
class Grid:
    """For each variable: the least float32 of each cell, and then the first that is past the last cell."""

    edges: tuple[Floats, ...]

    def __post_init__(self) -> None:
        for edges in self.edges:
            exact = np.isfinite(edges).all() and np.array_equal(edges, edges.astype(np.float32))
            if len(edges) < 2 or not exact or not (np.diff(edges) > 0).all():
                raise ValueError("the edges of the cells are not rising float32 numbers")

    @classmethod
    def even(cls, system: System, window: Sequence[Range], counts: Sequence[int], rests: Sequence[int] = ()) -> Self:
        """Equal cells over a box. Each variable in `rests` has one more, which holds 0 alone."""
        lines = []
        for number, ((low, high), count) in enumerate(zip(window, counts, strict=True)):
            share = np.arange(count + 1) / count
            edges = (low * (1 - share) + high * share).astype(np.float32)
            edges[-1] = np.nextafter(edges[-1], np.float32(np.inf))
            if not (np.diff(edges) > 0).all():
                raise InputError(f"{count:,} cells of {system.names[number]} are finer than float32 can tell apart")
            lines.append(np.union1d(edges, [0, _SMALLEST]) if number in rests and low <= 0 <= high else edges)
        return cls(tuple(line.astype(float) for line in lines))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of cells of each variable."""
        return tuple(len(edges) - 1 for edges in self.edges)

    @property
    def size(self) -> int:
        """The number of cells."""
        return prod(self.shape)

    def share(self, system: System, region: Mask) -> float:
        """The part of the volume of a system's bounds that some cells have."""
        volume: Any = region
        for edges, (_, low, high) in zip(self.edges[::-1], system.variables[::-1], strict=True):
            volume = np.einsum("...i,i", volume, np.diff(edges.clip(low, high)) / (high - low))
        return min(round(float(volume), 6), 1.0) or float(volume)

    def sides(self, system: System) -> list[tuple[Floats, Floats, Floats]]:
        """For each variable: the least double of each cell and the first past them, and the ends of each cell.

        The reals between one cell's upper end and the next one's lower end lie within one unit in the last place.
        """
        found = []
        for edges, variable in zip(self.edges, system.variables, strict=True):
            ties = (edges + np.nextafter(edges.astype(np.float32), np.float32(-np.inf))) / 2
            cuts = np.where(ties.astype(np.float32) == edges, ties, np.nextafter(ties, np.inf))
            zero = np.flatnonzero((edges[:-1] == 0) & (edges[1:] == _SMALLEST))
            cuts[zero], cuts[zero + 1] = 0.0, np.nextafter(0.0, 1.0)
            low, high = at_any_precision(variable.low, variable.high)
            cuts = np.clip(cuts, low, np.nextafter(high, np.inf))
            ends = np.array([cuts[:-1], np.nextafter(cuts[1:], -np.inf)])
            ends[np.abs(ends) < 1e-300] = 0.0
            found.append((cuts, ends[0], ends[1]))
        return found


def start_cells(system: System, sides: Sides) -> tuple[slice, ...] | None:
    """Those that the initial box meets, if there is one. Past the grid, they run from -1 or to one too many."""
    if system.initial is None:
        return None
    found = (
        np.searchsorted(cuts, at_any_precision(*ends), "right")
        for (cuts, *_), ends in zip(sides, system.initial, strict=True)
    )
    return tuple(slice(first - 1, last) for first, last in found)


@dataclass(frozen=True)
class Choices:
    """What a shield allows or blocks: each finite action, or each of some boxes within a Box of actions."""

    names: tuple[Hashable, ...]
    boxes: tuple[tuple[Range, ...], ...]

    @classmethod
    def of(cls, system: System, points_only: bool = False) -> Self:
        """A Box is cut into ranges. Its ends and its middle are choices too, since a range may fail where they hold."""
        if system.actions:
            return cls(system.actions, ((),) * len(system.actions))
        lines = []
        for _, low, high in system.controls:
            count = (4 if len(system.controls) == 1 else 2) if points_only else _PIECES[len(system.controls)]
            marks = [low, *np.linspace(low, high, count + 1)[1:-1].astype(np.float32).clip(low, high).tolist(), high]
            points = [(x, x) for x in (marks if points_only else marks[:: count // 2])]
            lines.append(sorted({*points, *([] if points_only else pairwise(marks))}))
        return cls.within(tuple(product(*lines)))

    @classmethod
    def within(cls, boxes: tuple[tuple[Range, ...], ...]) -> Self:
        """Those of a Box. A choice of one dimension is named by its range, and any other by a range for each."""
        return cls(tuple(box[0] if len(box) == 1 else box for box in boxes), boxes)

    def __len__(self) -> int:
        return len(self.boxes)
