"""The kernel that checks a grid: from each cell, each plan that it is given is safe and lands in the region."""

from typing import NamedTuple

from verishield.checking.enclosures import DOUBLES, Route, Values, next_route, put, same, walk
from verishield.model import tape as op
from verishield.native.kernel import Buffer, Kernel

HOLDS, FAILS, HAZARD, OUT_OF_BOUNDS, OUTSIDE, OVER = range(6)
"""What can be found of a plan. `OVER` is for a box in which every episode ends safely."""
MOST_ROUTES = 8192
MOST_PIECES = 4096


class Dynamics(NamedTuple):
    """`tapes` has, for the step, each hazard and any ending, where its code begins and where its operand 0 is."""

    code: Buffer
    tapes: Buffer
    hazards: int
    ends: int
    entries: Buffer
    """For each choice."""
    inputs: Buffer
    """For each choice, the ends of each dimension of the action and of each noise."""
    bounds: Buffer
    variables: int
    state: int
    """Where the values of the state are."""


class Claim(NamedTuple):
    """`starts` has where each variable's cells begin in `least`, `lows` and `highs`, which have one more entry each.

    `sums` counts the cells of the region that are at or below a cell in every variable.
    """

    plans: Buffer
    plan_count: int
    length: int
    allowed: Buffer
    sums: Buffer
    sizes: Buffer
    starts: Buffer
    least: Buffer
    lows: Buffer
    highs: Buffer


class Room(NamedTuple):
    """What one thread works in. `boxes` has the cell, a state, and the part of that which goes on."""

    values: Values
    route: Route
    side_route: Route
    boxes: Buffer
    found: Buffer


def _ask(d: Dynamics, room: Room, tape: int) -> int:
    """Bits for a condition on the state: 1 if it can hold, 2 if it can be false, and 4 if it can be NaN."""
    v, boxes, n, zero = room.values, room.boxes, d.variables, d.tapes[2 * tape + 1]
    room.side_route.taken[0], room.side_route.taken[1], bits = 0, 0, 0
    for _ in range(MOST_ROUTES):
        for k in range(n):
            put(v, zero + k, boxes[2 * (n + k)], boxes[2 * (n + k) + 1], -1, False)
        answer = walk(v, room.side_route, d.code, d.tapes[2 * tape], 0, zero, 0, False)
        for k in range(n if answer == op.NO else 0):
            at = 2 * (2 * n + k)
            boxes[at] = min(boxes[at], v.low[zero + k]) if bits & 2 else v.low[zero + k]
            boxes[at + 1] = max(boxes[at + 1], v.high[zero + k]) if bits & 2 else v.high[zero + k]
        bits |= 1 if answer == op.YES else 2 if answer == op.NO else 4
        if not next_route(room.side_route):
            return bits
    return 4


def _safe(d: Dynamics, room: Room, may_end: bool) -> int:
    """Of the state, which then keeps only what goes on."""
    boxes, n = room.boxes, d.variables
    for hazard in range(d.hazards):
        if _ask(d, room, 1 + hazard) != 2:
            return HAZARD
    if may_end and d.ends:
        bits = _ask(d, room, 1 + d.hazards)
        if bits & 4 or bits == 1:
            return FAILS if bits & 4 else OVER
        for k in range(2 * n):
            boxes[2 * n + k] = boxes[4 * n + k]
    for k in range(n):
        if not d.bounds[2 * k] <= boxes[2 * (n + k)] <= boxes[2 * (n + k) + 1] <= d.bounds[2 * k + 1]:
            return OUT_OF_BOUNDS
    return HOLDS


def _cell_of(c: Claim, k: int, x: float, guess: int) -> int:
    """The cell of a variable that holds a value. It is -1 below the grid, and the number of cells above it."""
    start, below, above = c.starts[k], -1, c.sizes[k] + 1
    for near in range(max(guess, 0), min(guess + 3, above)):
        if c.least[start + near] > x:
            above = near
            break
        below = near
    while above - below > 1:
        half = (above + below) // 2
        below, above = (half, above) if c.least[start + half] <= x else (below, half)
    return below


def _in_region(d: Dynamics, c: Claim, room: Room) -> bool:
    n, found, volume, total = d.variables, room.found, 1, 0
    for k in range(n):
        for end in range(2):
            found[2 * k + end] = _cell_of(c, k, room.boxes[2 * (n + k) + end], found[2 * k + end])
        if found[2 * k] < 0 or found[2 * k + 1] >= c.sizes[k]:
            return False
        volume *= found[2 * k + 1] - found[2 * k] + 1
    for corner in range(1 << n):
        cell, sign = 0, 1
        for k in range(n):
            place = found[2 * k] - 1 if corner >> k & 1 else found[2 * k + 1]
            sign = 0 if place < 0 else -sign if corner >> k & 1 else sign
            cell = cell * c.sizes[k] + max(place, 0)
        total += sign * c.sums[cell]
    return total == volume


def _one_route(d: Dynamics, c: Claim, room: Room, plan: int) -> int:
    v, n, zero = room.values, d.variables, d.tapes[1]
    extra = v.symbols - n
    for step in range(c.length):
        choice = c.plans[plan * c.length + step]
        for k in range(n):
            same(v, zero + k, d.state + k, True)
        for k in range(extra):
            at = 2 * (choice * extra + k)
            put(v, zero + n + k, d.inputs[at], d.inputs[at + 1], n + k, True)
        if walk(v, room.route, d.code, 0, d.entries[choice], zero, d.state, True) != op.YES:
            return FAILS
        for k in range(n):
            at = d.state + k
            room.boxes[2 * (n + k)], room.boxes[2 * (n + k) + 1] = v.low[at], v.high[at]
            for i in range(n, v.symbols):  # the next step has noise of its own
                v.error[at] = (v.error[at] + abs(v.slope[at * v.symbols + i])) * (1 + DOUBLES)
                v.slope[at * v.symbols + i] = 0.0
        verdict = _safe(d, room, True)
        if verdict != HOLDS:
            return HOLDS if verdict == OVER else verdict
    return HOLDS if _in_region(d, c, room) else OUTSIDE


def _in_pieces(d: Dynamics, c: Claim, room: Room, plan: int, cuts: int, pieces: int) -> int:
    """With the cell cut into so many parts along each variable."""
    boxes, taken = room.boxes, room.route.taken
    for piece in range(pieces):
        taken[0], taken[1], routes, more = 0, 0, 0, True
        while more:
            digits = piece
            for k in range(d.variables):
                low, high = boxes[2 * k], boxes[2 * k + 1]
                if cuts > 1:
                    i, digits, width = digits % cuts, digits // cuts, (high - low) / cuts
                    low, high = min(low + i * width, high), high if i == cuts - 1 else min(low + (i + 1) * width, high)
                put(room.values, d.state + k, low, high, k, True)
            verdict, routes = _one_route(d, c, room, plan), routes + 1
            if verdict != HOLDS or routes > MOST_ROUTES:
                return max(verdict, FAILS)
            more = next_route(room.route)
    return HOLDS


@Kernel
def first_fault(d: Dynamics, c: Claim, room: Room, first: int, last: int) -> int:
    """0, or `8 * (cell * (plan_count + 1) + plan) + fault`. The plan past the last stands for the cell itself."""
    n, width = d.variables, (c.plan_count + 7) // 8
    for cell in range(first, last):
        marks = 0
        for byte in range(width):
            marks |= c.allowed[cell * width + byte]
        if not marks:
            continue
        digits = cell
        for k in range(n - 1, -1, -1):
            at, digits = c.starts[k] + digits % c.sizes[k], digits // c.sizes[k]
            room.boxes[2 * k], room.boxes[2 * k + 1] = c.lows[at], c.highs[at]
            room.boxes[2 * (n + k)], room.boxes[2 * (n + k) + 1] = c.lows[at], c.highs[at]
        verdict = _safe(d, room, False)
        if verdict != HOLDS:
            return 8 * (cell * (c.plan_count + 1) + c.plan_count) + verdict
        for plan in range(c.plan_count):
            if c.allowed[cell * width + plan // 8] >> plan % 8 & 1:
                verdict, cuts, pieces = FAILS, 1, 1
                while verdict != HOLDS and pieces <= MOST_PIECES:
                    verdict = _in_pieces(d, c, room, plan, cuts, pieces)
                    cuts, pieces = 2 * cuts, pieces << n
                if verdict != HOLDS:
                    return 8 * (cell * (c.plan_count + 1) + plan) + verdict
    return 0
