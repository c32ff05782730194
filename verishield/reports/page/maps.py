"""A shield on a map. The colour of a cell that holds several states is true of them all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Ints, Mask
from verishield.reports.page.coordinates import Plane, arrows_of, plane_of
from verishield.reports.page.masks import FREE, LIMITED, MIXED, OUTSIDE, STYLES, UNSAFE, View, action_text
from verishield.reports.page.text import clipped, counted

MAX_SIDE = 120
"""Past this many cells along an axis, neighbouring values share one."""
DETAIL_SIDE = 24
DETAIL_STATES = 20_000
MAX_FRAMES = 50
EMPTY = -1
TURNS = {"right": 0, "down": 90, "left": 180, "up": 270}


class Axis(NamedTuple):
    """Cell i along it begins at the value `low + i * step`."""

    name: str
    low: int
    high: int
    step: int
    cells: int

    @classmethod
    def of(cls, name: str, low: int, high: int) -> Axis:
        step = -(-(high - low + 1) // MAX_SIDE)
        return cls(name, low, high, step, (high - low) // step + 1)

    def ticks(self) -> list[tuple[int, int]]:
        """A few cells, with their values."""
        most = 13 if max(abs(self.low), abs(self.high)) < 100 else 6 if self.high - self.low < 10**5 else 3
        every = next(n for n in (1, 2, 5, 10, 20, 50) if self.cells <= most * n)
        return [(cell, self.low + cell * self.step) for cell in range(0, self.cells, every)]


class Cell(NamedTuple):
    """What is written on a cell of a small map. A mark is a turn in degrees, with "allowed", "blocked" or "depends"."""

    x: int
    y: int
    style: str
    label: str
    title: str
    marks: list[tuple[int, str]]


@dataclass(frozen=True, eq=False)
class Map:
    """Coordinates count cells from the top left."""

    across: Axis
    along: Axis
    downwards: bool
    areas: dict[str, str]
    """An SVG path for each style."""
    has_gaps: bool
    cliff: bool
    starts: list[tuple[int, int]]
    goals: list[tuple[int, int]]
    """Cells with a goal at which the episode goes on."""
    cells: list[Cell]
    arrows: dict[str, str]
    others: tuple[str, ...]


def map_of(view: View) -> Map | None:
    """None if the states have no coordinates."""
    mdp = view.mdp
    if (plane := plane_of(mdp)) is None:
        return None
    spans = [(int(values.min()), int(values.max())) for values in (plane.across, plane.along)]
    spans = spans if plane.size is None else [(0, side - 1) for side in plane.size]
    across, along = (Axis.of(name, *span) for name, span in zip(plane.axes, spans, strict=True))
    x, y = (plane.across - across.low) // across.step, (plane.along - along.low) // along.step
    cell = (y if plane.downwards else along.cells - 1 - y) * across.cells + x
    present = np.zeros((along.cells * across.cells, len(STYLES)), bool)
    present[cell, view.kind[plane.states]] = True
    grid = _kinds(present).reshape(along.cells, across.cells)
    passed = np.zeros(mdp.states, bool) if mdp.goal is None else mdp.goal & ~mdp.layout.terminal
    detailed = max(grid.shape) <= DETAIL_SIDE and mdp.states <= DETAIL_STATES
    arrows = arrows_of(mdp, plane) if detailed else {}
    turns = {action_text(mdp, action): way for action, way in arrows.items()}
    return Map(
        across,
        along,
        plane.downwards,
        {style: _area(grid == kind) for kind, style in enumerate(STYLES) if (grid == kind).any()},
        bool((grid == EMPTY).any()),
        plane.size == (12, 4) and str(mdp.specification.unsafe).startswith("cliff"),
        _framed(cell[np.isin(plane.states, mdp.initial)], across),
        _framed(cell[passed[plane.states]], across),
        [_cell(view, plane, cell == c, c, grid, turns) for c in np.unique(cell).tolist()] if detailed else [],
        turns,
        plane.others,
    )


def _framed(cells: Ints, across: Axis) -> list[tuple[int, int]]:
    """None are framed if there are so many that the frames would hide the map."""
    distinct = np.unique(cells).tolist()
    return [divmod(cell, across.cells)[::-1] for cell in distinct] if len(distinct) <= MAX_FRAMES else []


def _kinds(present: Mask) -> Ints:
    """A cell of free and limited states has "some blocked", and one of losing and unsafe states "none allowed"."""
    present[:, UNSAFE] &= ~present[:, OUTSIDE]
    present[:, FREE] &= ~present[:, LIMITED]
    count = present.sum(axis=1)
    return np.where(count == 0, EMPTY, np.where(count == 1, present.argmax(axis=1), MIXED))


def _area(inside: Mask) -> str:
    """One rectangle for each run of cells in a row."""
    rows, edges = np.nonzero(np.diff(inside.astype(np.int8), prepend=0, append=0))
    runs = zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True)
    return "".join(f"M{first} {row}H{end}v1H{first}z" for row, first, end in runs)


def _cell(view: View, plane: Plane, inside: Mask, number: int, grid: Ints, turns: dict[str, str]) -> Cell:
    states, (y, x) = plane.states[inside].tolist(), divmod(number, grid.shape[1])
    allowed, blocked = ([a for state in states for a in view.actions(state, side)] for side in (True, False))
    fates = dict.fromkeys(allowed, "allowed") | dict.fromkeys(blocked, "blocked")
    fates |= dict.fromkeys(set(allowed) & set(blocked), "depends")
    lines = [str(view.mdp.layout.states[states[0]]) if len(states) == 1 else counted(len(states), "state")]
    for fate in dict.fromkeys(fates.values()):
        lines.append(f"{fate}: {', '.join(action for action in fates if fates[action] == fate)}")
    marks = [(TURNS[way], fates[action]) for action, way in turns.items() if action in fates]
    title = "\n".join(clipped(line, 100) for line in lines)
    label = "" if plane.size is None else str(number)
    return Cell(x, y, STYLES[grid[y, x]], label, title, [] if grid[y, x] == OUTSIDE else marks)
