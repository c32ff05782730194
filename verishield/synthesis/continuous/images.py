"""The kernel that follows plans from cells.

Cells that differ only in linear variables make a block. One affine form serves them all, and each cell reads its own
box off that. A cell keeps to its first plan that still lands in the region, and remembers where that lands. So each
pair of a cell and a plan is enclosed at most once, and the result does not depend on the order of the work.
"""

from typing import NamedTuple

from verishield.native.kernel import Buffer, Kernel
from verishield.runtime.enclosure import CENTRE, HIGH, REST, SIZE, TERMS, Machine, another_way
from verishield.runtime.reach import (
    COUNT,
    ENDS,
    FROM,
    GOES,
    STEP,
    STRIDE,
    TO,
    UNSAFE,
    Cells,
    advance,
    cell_of_middle,
    enter,
    filled,
    gather,
    judge,
    move,
    span,
    state_after,
    working_box,
)

FIRST_SWEEP, SWEEP, ALLOW, AIM = range(4)
"""Drop unsafe cells and then sweep; drop cells that have no plan; mark every plan that holds; note where each ends."""
NOWHERE, ENDED = -1, -2
MOST_WAYS = 256
RUN, TILE = 16, 4
_MARGIN = 2.0**-30


class Work(NamedTuple):
    """`blocks` has the first cell of each, unless each is one cell. `shares` is by member and variable: the middle and
    the radius of its cell, in units of its block's radius."""

    plans: Buffer
    plan_count: int
    length: int
    blocks: Buffer
    block_count: int
    members: int
    offsets: Buffer
    shares: Buffer
    linear: Buffer
    alive: Buffer
    plan: Buffer
    spans: Buffer
    allowed: Buffer
    ends: Buffer
    needy: Buffer
    holds: Buffer
    """These two belong to one thread."""


class Tiles(NamedTuple):
    """Where blocks are single cells, a sweep skips each run of them that lands only in tiles that have not changed."""

    grid: Cells
    hulls: Buffer
    """For each run, the range of tiles in which its cells land."""
    calm: Buffer
    still: Buffer
    """The tiles that have lost no cell since the last sweep began, and since this one did."""


def _cell_box(t: Machine, cells: Cells, w: Work, cell: int, box: int, whole: bool) -> None:
    for k in range(t.variables):
        first, count = cells.places[6 * k], cells.places[6 * k + COUNT]
        i = cell // cells.places[6 * k + STRIDE] % count
        least, most = (0, count - 1) if whole and w.linear[k] else (i, i)
        t.boxes[box + 2 * k], t.boxes[box + 2 * k + 1] = (
            cells.cuts[first + 3 * least + 1],
            cells.cuts[first + 3 * most + 2],
        )


def _box_after(t: Machine, cells: Cells, w: Work, cell: int, member: int, steps: int, box: int) -> None:
    r, n, first = t.registers, t.variables, state_after(t, steps)
    gather(t, box, first, False)
    for k in range(n if w.members > 1 else 0):
        d, start = first + k * t.stride, state_after(t, 0) + k * t.stride
        centre, reach = r[d + CENTRE], r[d + REST] + _MARGIN * r[d + SIZE]
        for i in range(n):
            centre += r[d + TERMS + i] * w.shares[2 * (member * n + i)]
            reach += abs(r[d + TERMS + i]) * w.shares[2 * (member * n + i) + 1]
        t.boxes[box + 2 * k] = min(max(r[d], centre - reach), r[d + HIGH])
        t.boxes[box + 2 * k + 1] = max(min(r[d + HIGH], centre + reach), r[d])
        for end in range(2 if w.linear[k] and r[d + TERMS + k] == r[start + TERMS + k] else 0):
            if r[d + end] == r[start + end]:  # nothing moves it this way, and the form would not show that
                i = cell // cells.places[6 * k + STRIDE] % cells.places[6 * k + COUNT]
                t.boxes[box + 2 * k + end] = cells.cuts[cells.places[6 * k] + 3 * i + 1 + end]


def _lands(t: Machine, cells: Cells, w: Work, cell: int, box: int, mode: int, plan: int) -> bool:
    if mode == AIM:
        w.ends[cell * w.plan_count + plan] = cell_of_middle(t, cells, box)
        return w.ends[cell * w.plan_count + plan] >= 0  # type: ignore[no-any-return]
    if not (span(t, cells, box) and filled(cells, t.variables, w.alive)):
        return False
    for k in range(0 if mode == ALLOW else t.variables):
        at = 2 * (cell * t.variables + k)
        w.spans[at] = min(w.spans[at], cells.places[6 * k + FROM])
        w.spans[at + 1] = max(w.spans[at + 1], cells.places[6 * k + TO])
    return True


def _holds(t: Machine, cells: Cells, w: Work, cell: int, member: int, done: int, mode: int, plan: int) -> bool:
    """Whether the present way, of which `done` steps did not fail, is safe from one cell and lands in the region."""
    box, hull, can_end = working_box(t, 2), working_box(t, 3), t.entries[t.choices + 1 + t.hazards] >= 0
    if not can_end:  # most plans fail by where they land, and most others are safe by a wide margin
        if done < w.length:
            return False
        _box_after(t, cells, w, cell, member, done, hull)
        if not _lands(t, cells, w, cell, hull, mode, plan):
            return False
        for steps in range(1, done):
            _box_after(t, cells, w, cell, member, steps, box)
            move(t, hull, box, True)
        if (done == 1 and mode != AIM) or judge(t, hull) == GOES:
            return True
    for steps in range(1, done + 1):
        _box_after(t, cells, w, cell, member, steps, box)
        verdict = judge(t, box)
        if verdict in (UNSAFE, ENDS):
            return verdict == ENDS
    return done == w.length and (not can_end or _lands(t, cells, w, cell, box, mode, plan))


def _still_lands(t: Machine, cells: Cells, w: Work, cell: int) -> bool:
    at = 2 * cell * t.variables
    if w.spans[at] > w.spans[at + 1]:  # every way ends the episode
        return True
    for k in range(t.variables):
        cells.places[6 * k + FROM], cells.places[6 * k + TO] = w.spans[at + 2 * k], w.spans[at + 2 * k + 1]
    return filled(cells, t.variables, w.alive)


def _try(t: Machine, cells: Cells, w: Work, base: int, needy: int, mode: int, plan: int) -> None:
    """Mark in `holds` the needy members for which a plan does."""
    hopeful, symbols, n = 0, t.variables + t.controls + t.noises, t.variables
    for j in range(needy):
        cell = base + w.offsets[w.needy[j]]
        w.holds[j] = 1 if mode == AIM or plan > w.plan[cell] or (mode == SWEEP and plan == w.plan[cell]) else 0
        hopeful += w.holds[j]
        if w.holds[j] and mode == AIM:
            w.ends[cell * w.plan_count + plan] = ENDED
        for k in range(n if w.holds[j] and mode == SWEEP else 0):
            w.spans[2 * (cell * n + k)], w.spans[2 * (cell * n + k) + 1] = cells.places[6 * k + COUNT], -1
    t.ways[STEP], t.ways[STEP + 1], ways = 0, 0, 0
    while hopeful:
        done, ways = 0, ways + 1
        while done < w.length and advance(t, w.plans[plan * w.length + done], done, symbols):
            done += 1
        for j in range(needy):
            member = w.needy[j]
            if w.holds[j] and (
                ways > MOST_WAYS or not _holds(t, cells, w, base + w.offsets[member], member, done, mode, plan)
            ):
                w.holds[j], hopeful = 0, hopeful - 1
        if not another_way(t, STEP):
            return


def _drop(t: Machine, cells: Cells, w: Work, tiles: Tiles, cell: int) -> None:
    w.alive[cell], tile = 0, 0
    for k in range(t.variables):
        tile += (
            cell
            // cells.places[6 * k + STRIDE]
            % cells.places[6 * k + COUNT]
            // TILE
            * tiles.grid.places[6 * k + STRIDE]
        )
    tiles.calm[tile], tiles.still[tile] = 0, 0


def _block(t: Machine, cells: Cells, w: Work, tiles: Tiles, mode: int, base: int, needy: int) -> int:
    """Try the plans of a block's needy members, and give the number that have none left."""
    box, earliest = working_box(t, 2), w.plan_count
    for j in range(needy):
        earliest = min(earliest, w.plan[base + w.offsets[w.needy[j]]])
    _cell_box(t, cells, w, base, box, True)
    enter(t, box, state_after(t, 0), t.variables + t.controls + t.noises)
    for plan in range(earliest, w.plan_count):
        _try(t, cells, w, base, needy, mode, plan)
        kept = 0
        for j in range(needy):
            cell = base + w.offsets[w.needy[j]]
            if w.holds[j] and mode == SWEEP:
                w.plan[cell] = plan
                continue
            if w.holds[j] and mode == ALLOW:
                w.allowed[cell * ((w.plan_count + 7) // 8) + plan // 8] |= 1 << plan % 8
            if not w.holds[j] and mode == AIM:
                w.ends[cell * w.plan_count + plan] = NOWHERE
            w.needy[kept], kept = w.needy[j], kept + 1
        needy = kept
        if not needy:
            break
    for j in range(needy if mode == SWEEP else 0):
        _drop(t, cells, w, tiles, base + w.offsets[w.needy[j]])
    return needy if mode == SWEEP else 0


def _is_calm(t: Machine, tiles: Tiles, run: int) -> bool:
    at = 2 * run * t.variables
    for k in range(t.variables):
        tiles.grid.places[6 * k + FROM], tiles.grid.places[6 * k + TO] = (
            tiles.hulls[at + 2 * k],
            tiles.hulls[at + 2 * k + 1],
        )
    return tiles.hulls[at + 1] < 0 or filled(tiles.grid, t.variables, tiles.calm)


def _note_hull(t: Machine, w: Work, tiles: Tiles, run: int, end: int) -> None:
    n = t.variables
    for k in range(n):
        least, most = 1 << 30, -1
        for cell in range(run * RUN, end):
            if w.alive[cell]:
                least, most = min(least, w.spans[2 * (cell * n + k)]), max(most, w.spans[2 * (cell * n + k) + 1])
        tiles.hulls[2 * (run * n + k)], tiles.hulls[2 * (run * n + k) + 1] = least // TILE, most // TILE


@Kernel
def follow(t: Machine, cells: Cells, w: Work, tiles: Tiles, mode: int, first: int, last: int) -> int:
    """Work on a range of runs, and give the number of cells that were dropped."""
    dropped, box, opening = 0, working_box(t, 2), mode == FIRST_SWEEP
    mode = SWEEP if opening else mode
    for run in range(first, last):
        tiled = w.members == 1 and mode == SWEEP
        if tiled and not opening and _is_calm(t, tiles, run):
            continue
        size = RUN if w.members == 1 else 1
        end, changed = min((run + 1) * size, w.block_count), opening
        for block in range(run * size, end):
            base, needy = w.blocks[block] if w.members > 1 else block, 0
            for member in range(w.members):
                cell = base + w.offsets[member]
                if opening:
                    _cell_box(t, cells, w, cell, box, False)
                    if judge(t, box) == UNSAFE:
                        _drop(t, cells, w, tiles, cell)
                        dropped += 1
                if w.alive[cell] and (opening or mode != SWEEP or not _still_lands(t, cells, w, cell)):
                    w.needy[needy], needy = member, needy + 1
            if needy:
                dropped, changed = dropped + _block(t, cells, w, tiles, mode, base, needy), True
        if tiled and changed:
            _note_hull(t, w, tiles, run, end)
    return dropped
