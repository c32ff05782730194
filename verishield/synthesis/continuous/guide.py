"""For each cell of a coarse grid over all the bounds, a plan that is likely to lead into the region.

It comes from the middles of the cells, and so proves nothing. The run time proves each use of it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from verishield.model.arrays import Mask
from verishield.model.grid import Choices, Grid, Plan
from verishield.model.system import System
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.runtime.lookahead import NO_GUIDE
from verishield.runtime.pilot import PLANS_AHEAD
from verishield.synthesis.continuous.region import Region

DISCOUNT = 0.8


def guide_to(
    system: System,
    grid: Grid,
    alive: Mask,
    coarse: Grid,
    choices: Choices,
    plans: Sequence[Plan],
    deadline: Deadline,
    limits: Limits,
) -> Any:
    """Value iteration on blurred values, so that a plan is preferred that still works from nearby."""
    middles = [(cuts, (lows + highs) / 2, (lows + highs) / 2) for cuts, lows, highs in coarse.sides(system)]
    ends = Region(system, middles, choices, plans, deadline, limits).ends()
    places = [
        np.searchsorted(cuts, own[1], "right") for (cuts, *_), own in zip(grid.sides(system), middles, strict=True)
    ]
    value = core = np.pad(alive, 1)[np.ix_(*places)].astype(np.float32)
    for _ in range(PLANS_AHEAD):
        deadline.check("synthesis")
        outcomes = np.append(_blurred(value), np.array([1, 0], np.float32)).take(
            ends
        )  # the last two are ENDED and NOWHERE
        best = outcomes.max(axis=1).reshape(coarse.shape)
        value = np.maximum(core, DISCOUNT * best)
    guide = np.where(best > 0, outcomes.argmax(axis=1).reshape(coarse.shape), NO_GUIDE).astype(np.int16)
    for axis in range(guide.ndim):  # a state can be safe although the middle of its cell is not
        line, known = np.moveaxis(guide, axis, 0), np.moveaxis(guide, axis, 0).copy()
        line[1:] = np.where(line[1:] == NO_GUIDE, known[:-1], line[1:])
        line[:-1] = np.where(line[:-1] == NO_GUIDE, known[1:], line[:-1])
    return guide.ravel()


def _blurred(value: Any) -> Any:
    for axis in range(value.ndim):
        line = np.moveaxis(value, axis, 0)
        blurred = line / 2
        blurred[1:] += line[:-1] / 4
        blurred[:-1] += line[1:] / 4
        value = np.moveaxis(blurred, 0, axis)
    return value
