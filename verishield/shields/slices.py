"""What a continuous shield allows over a plane of states, for a picture."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.pictures import OUTSIDE, UNSAFE, Slice
from verishield.model.system import System
from verishield.runtime.lookahead import HARMED, LOST
from verishield.runtime.pilot import Chart, Pilot

PIXELS, MOST_SLICES = 160, 6


def slices_of(chart: Chart, axes: Sequence[str], at: Mapping[str, float]) -> list[Slice]:
    """One for `axes`, or else for each of some pairs. Other variables are as `at` says, or at the starts."""
    system, names = chart.system, chart.system.names
    if unknown := [name for name in (*axes, *at) if name not in names]:
        raise InputError(f"there is no variable {unknown[0]!r}; there are {', '.join(names)}")
    if axes and len(set(axes)) != 2:
        raise InputError(f"axes names two variables, not {axes!r:.60}")
    middle = [(low + high) / 2 for low, high in system.initial or [variable[1:] for variable in system.variables]]
    if system.initial is None and len(cells := np.flatnonzero(chart.alive)):
        places = np.unravel_index(cells[len(cells) // 2], chart.grid.shape)
        middle = [float(f"{edges[i : i + 2].mean():.4g}") for edges, i in zip(chart.grid.edges, places, strict=True)]
    point = [float(at.get(name, own)) for name, own in zip(names, middle, strict=True)]
    pairs = sorted(combinations(range(len(names)), 2), key=lambda pair: (pair[0] // 2 != pair[1] // 2, pair))
    pairs = [(names.index(axes[0]), names.index(axes[1]))] if axes else pairs[:MOST_SLICES] or [(0, 0)]
    pilot = Pilot(chart)
    return [_slice(system, pilot, point, *pair) for pair in pairs]


def _slice(system: System, pilot: Pilot, point: list[float], across: int, up: int) -> Slice:
    centres = (np.arange(PIXELS) + 0.5) / PIXELS
    xs, ys = (system.variables[k].low * (1 - centres) + system.variables[k].high * centres for k in (across, up))
    ys, pilot.state[:], classes = ys[: 1 if across == up else None], point, dict[bytes, int]()
    picture = np.zeros((len(ys), len(xs)), np.int64)
    for row, y in enumerate(ys.tolist()):
        for column, x in enumerate(xs.tolist()):
            pilot.state[up], pilot.state[across] = y, x
            if (bits := pilot.start()) & LOST:
                picture[row, column] = UNSAFE if bits & HARMED else OUTSIDE
            else:
                picture[row, column] = classes.setdefault(pilot.mask.tobytes(), len(classes))
    fixed = ", ".join(
        f"{name}={x:.4g}" for k, (name, x) in enumerate(zip(system.names, point, strict=True)) if k not in (across, up)
    )
    starts = (system.initial[across], system.initial[up]) if system.initial else None
    labels = [_words(system, pilot.chart.choices.names, np.frombuffer(mask, bool)) for mask in classes]
    return Slice(
        system.variables[across], None if across == up else system.variables[up], fixed, picture, labels, starts
    )


def _words(system: System, names: Sequence[Hashable], mask: Any) -> tuple[float, str]:
    """Where the allowed actions lie among all of them, from 0 to 1 or -1 for all, and what they are."""
    allowed: list[Any] = [name for name, flag in zip(names, mask, strict=True) if flag]
    if mask.all():
        return -1.0, "every action"
    place = float(np.flatnonzero(mask).mean()) / (len(mask) - 1)
    if len(system.controls) == 1:
        low, high = allowed[0][0], max(high for _, high in allowed)
        gaps = " (in part)" * (not mask[np.argmax(mask) : len(mask) - np.argmax(mask[::-1])].all())
        return place, f"only {low:.3g}" if low == high else f"{low:.3g} to {high:.3g}{gaps}"
    if system.controls or len(allowed) > 4:
        return place, f"{len(allowed)} of {len(mask)} actions"
    return place, "only " * (len(allowed) == 1) + ", ".join(map(str, allowed))
