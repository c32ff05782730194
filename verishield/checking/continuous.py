"""Checks a continuous shield: its region is safe, and each plan that a cell has keeps to it."""

from functools import partial
from typing import Any

import numpy as np

from verishield.checking import cells
from verishield.checking.enclosures import DEEPEST, Route, Values, put
from verishield.checking.verdict import Verdict
from verishield.model.system import System
from verishield.model.tape import BELOW
from verishield.native.kernel import for_python
from verishield.resources.deadline import Deadline
from verishield.resources.threads import cores, in_parts

_APART = 16
"""Spare room, so that two threads do not write to one line of the cache."""
_FAULTS = {
    cells.FAILS: "can give NaN, or cannot be enclosed",
    cells.HAZARD: "can be unsafe",
    cells.OUT_OF_BOUNDS: "can leave the bounds",
    cells.OUTSIDE: "can end outside the region",
}


def check_grid(shield: Any, deadline: Deadline) -> Verdict:
    """From the fields of the shield and its system alone."""
    system, edges, plans, allowed = shield.origin, shield.grid.edges, np.array(shield.plans), shield.marks
    sizes, boxes = [len(line) - 1 for line in edges], shield.choices.boxes
    if fault := _malformed(system, edges, boxes, plans, allowed):
        return Verdict(False, f"the certificate is damaged: {fault}.", parts={"invariant": False})
    lines = [_sides(line, *_widened(variable[1:])) for line, variable in zip(edges, system.variables, strict=True)]
    region = allowed.any(axis=1).reshape(sizes)
    sums = region.astype(np.int32)
    for axis in range(len(sizes)):
        np.cumsum(sums, axis, out=sums)
    starts = np.cumsum([0, *map(len, edges)])
    tables = allowed.ravel(), sums.ravel(), np.array(sizes), starts
    least, lows, highs = np.hstack(lines)
    claim = cells.Claim(plans.ravel(), len(plans), plans.shape[1], *tables, least, lows, highs)
    dynamics, rooms = _linked(system, boxes)
    kernel = cells.first_fault.sized(100 * int(sums.flat[-1]) * plans.shape[1] * len(system.step.code))
    workers = [partial(kernel, dynamics, claim, room) for room in rooms[: 1 if region.size < 1000 else None]]
    faults = in_parts(workers, region.size, 1 + min(40_000 // plans.shape[1], region.size // 8), deadline, "checking")
    covered = _covers(system, region, [line[0] for line in lines])
    parts = {"invariant": not any(faults), "covers_initial": covered}
    if found := next(filter(None, faults), 0):
        cell, plan = divmod(found // 8, len(plans) + 1)
        where = ", ".join(
            f"{variable.name} in [{line[1][i]:.6g}, {line[2][i]:.6g}]"
            for variable, line, i in zip(system.variables, lines, np.unravel_index(cell, sizes), strict=True)
        )
        names = [shield.choices.names[choice] for choice in plans[plan]] if plan < len(plans) else []
        deed = f"the action {names[0]}" if len(names) == 1 else f"the plan {names}" if names else "the state itself"
        return Verdict(False, f"in the cell {where}, {deed} {_FAULTS[found % 8]}.", parts=parts)
    proved = (
        f"from each of the region's {sums.flat[-1]:,} cells, what the shield allows is safe and keeps to the region"
    )
    missing = "the region is empty" if system.initial is None else "the region lacks some initial state"
    return Verdict(covered, f"{proved}." if covered else f"{missing}.", parts=parts)


def _malformed(system: System, edges: Any, boxes: Any, plans: Any, allowed: Any) -> str | None:
    if len(edges) != len(system.variables) or not all(np.all(line[:-1] < line[1:]) for line in edges):
        return "its cells are not in order"
    if not all(np.array_equal(line, line.astype(np.float32)) and len(line) > 1 for line in edges):
        return "the edges of its cells are not float32 numbers"
    if plans.ndim != 2 or plans.dtype != np.int64 or not plans.size or plans.min() < 0 or plans.max() >= len(boxes):
        return "a plan has a choice that does not exist"
    size = np.prod([len(line) - 1 for line in edges], dtype=object)
    if allowed.dtype != np.uint8 or allowed.shape != (size, (len(plans) + 7) // 8) or size >= 2**31:
        return "it does not have marks for each cell"
    if np.any(allowed[:, -1].astype(np.uint16) >> (len(plans) - 1) % 8 + 1):
        return "it marks a plan that does not exist"
    if any(len(box) != len(system.controls) for box in boxes) or len(system.actions) not in (0, len(boxes)):
        return "its choices are not the system's actions"
    inside = (
        c.low <= low <= high <= c.high for box in boxes for (low, high), c in zip(box, system.controls, strict=True)
    )
    return None if all(inside) else "a choice is not within the Box of actions"


def _widened(ends: Any) -> tuple[float, float]:
    rounded = np.array(ends, np.float32).tolist()
    return min(ends[0], rounded[0]), max(ends[1], rounded[1])


def _sides(edges: Any, low: float, high: float) -> Any:
    """Rows: the least double that rounds to each edge, and the ends of the cell that begins there, within the bounds.

    A tie rounds to the float32 whose last bit is 0. The cell from 0 to the least float32 is for 0 alone.
    """
    single = edges.astype(np.float32)
    least = edges / 2 + np.nextafter(single, np.float32(-np.inf)).astype(float) / 2
    least = np.where(single.view(np.uint32) & 1, np.nextafter(least, np.inf), least)
    lows, highs = least.copy(), np.nextafter(np.roll(least, -1), -np.inf)
    for i in np.flatnonzero((single[:-1] == 0) & (single[1:].view(np.uint32) == 1)).tolist():
        least[i : i + 2], lows[i : i + 2], highs[[i - 1, i]] = (0, 5e-324), 0, 0
    return np.array([least, np.maximum(lows, low), np.minimum(highs, high)])


def _covers(system: System, region: Any, least: list[Any]) -> bool:
    if system.initial is None:
        return bool(region.any())
    for axis, (line, ends) in enumerate(zip(least, system.initial, strict=True)):
        first, last = (int(np.count_nonzero(line <= end)) - 1 for end in _widened(ends))
        if first < 0 or last >= len(line) - 1:
            return False
        region = region[(slice(None),) * axis + (slice(first, last + 1),)]
    return bool(region.all())


def _linked(system: System, boxes: Any) -> tuple[cells.Dynamics, list[cells.Room]]:
    """Each tape has values of its own, with its constants first."""
    tapes, count = [system.step, *system.hazards, *filter(None, [system.terminal])], len(system.variables)
    places, start, size = list[int](), 0, count
    for tape in tapes:
        places += start, size + len(tape.constants)
        start += 4 * len(tape.code)
        size = places[-1] + max([tape.inputs, *(line[3] + 1 for line in tape.code if line[0] < BELOW)])
    inputs = [_widened(ends) for box in boxes for ends in (*box, *(noise[1:] for noise in system.noise))]
    dynamics = cells.Dynamics(
        code=np.array([line for tape in tapes for line in tape.code], np.int64).ravel(),
        tapes=np.array(places),
        hazards=len(system.hazards),
        ends=int(system.terminal is not None),
        entries=np.array(system.step.entries * (1 if system.actions else len(boxes))),
        inputs=np.array(inputs, float).ravel(),
        bounds=np.ravel([_widened(each[1:]) for each in system.variables]),
        variables=count,
        state=0,
    )
    rooms = []
    for _ in range(cores()):
        low, high, middle, error = np.zeros((4, size + _APART))
        values = Values(low, high, middle, error, np.zeros(size * system.step.inputs + _APART), system.step.inputs)
        for tape, zero in zip(tapes, places[1::2], strict=True):
            for number, (first, last) in enumerate(tape.constants):
                put(for_python(values), zero - 1 - number, first, last, -1, True)
        route, side_route = (Route(np.zeros(DEEPEST + 2, np.int64)) for _ in range(2))
        rooms.append(
            cells.Room(values, route, side_route, np.zeros(6 * count + _APART), np.zeros(2 * count + _APART, np.int64))
        )
    return dynamics, rooms
