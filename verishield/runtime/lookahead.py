"""The kernel that takes one episode of a continuous system through a step: it checks what happened, and finds the mask.

A choice is allowed if the state's cell allows it, or if a proof is found now: a sequence of choices that begins with
it, is safe over all noise and rounding, and ends in the region. A guide proposes the sequence, and is not trusted. The
rest of the proof of the choice that is taken is kept, so there is always one that needs no new proof.
"""

import math
from typing import NamedTuple

from verishield.native.kernel import Buffer, Kernel
from verishield.runtime.enclosure import UNIT, Machine
from verishield.runtime.reach import (
    ENDS,
    GOES,
    UNSAFE,
    Cells,
    action_box,
    answers,
    cell_of_middle,
    filled,
    judge,
    move,
    span,
    step_box,
    working_box,
)

START, STEP, RESUME, NEAREST = range(4)
"""Begin an episode; follow a step; find the mask with the plan that is kept; find the safe action nearest to one."""
LOST, HARMED, UNEXPLAINED, MAY_END, OVER, SCORED = (1 << bit for bit in range(6))
"""Bits of the result. The first `SHORT` flags of the mask come after `FLAGS` bits."""
FLAGS, SHORT = 6, 56
NO_GUIDE = -1
HALVINGS = 10


class Book(NamedTuple):
    """A shield's tables, and the memory of one episode.

    `numbers` has the state, a proposed action, each variable's period or 0 and how far from its bounds it may be, and
    then how much of a state is uncertain. `words` has the mode and the choice that was taken, the mask, and rows of
    `depth + 1`: a length and that many choices. Those are a proof for each choice and the spare one, then one that is
    being tried, and then the plan that is kept.
    """

    plans: Buffer
    plan_count: int
    length: int
    depth: int
    allowed: Buffer
    alive: Buffer
    guide: Buffer
    numbers: Buffer
    words: Buffer


def row(t: Machine, b: Book, number: int) -> int:
    """Where a row begins in `words`."""
    return 2 + t.choices + 1 + number * (b.depth + 1)


def _keep(b: Book, target: int, source: Buffer, first: int, count: int) -> None:
    for i in range(count):
        b.words[target + 1 + i] = source[first + i]
    b.words[target] = count


def _blur(t: Machine, box: int, point: int, share: float) -> None:
    """The states that a point stands for. One within the bounds stands for none beyond them."""
    boxes = t.boxes
    for k in range(0, 2 * t.variables, 2):
        x = boxes[point + k]
        low, high = x - share * abs(x), x + share * abs(x)
        if boxes[k] <= x <= boxes[k + 1]:
            low, high = max(low, boxes[k]), min(high, boxes[k + 1])
        boxes[box + k], boxes[box + k + 1] = low, high


def _proves(t: Machine, cells: Cells, guides: Cells, b: Book, choice: int) -> bool:
    """Whether a proof is found for a choice. It is then in the row of that choice."""
    box, trial, steps, plan = working_box(t, 3), row(t, b, t.choices + 1), 0, 0
    _blur(t, box, working_box(t, 2), UNIT)
    verdict = step_box(t, choice, box, True)
    while verdict & GOES and not (span(t, cells, box) and filled(cells, t.variables, b.alive)):
        if steps == b.depth or b.length == 1:
            return False
        if steps % b.length == 0:
            cell = cell_of_middle(t, guides, box)
            plan = NO_GUIDE if cell < 0 else b.guide[cell]
            if plan == NO_GUIDE:
                return False
        following = b.plans[plan * b.length + steps % b.length]
        b.words[trial + 1 + steps], steps = following, steps + 1
        verdict = step_box(t, following, box, True)
    if verdict == UNSAFE:
        return False
    _keep(b, row(t, b, choice), b.words, trial + 1, steps)
    return True


def _mask(t: Machine, cells: Cells, guides: Cells, b: Book, cell: int) -> int:
    words, kept, bits = b.words, row(t, b, t.choices + 2), LOST
    for choice in range(t.choices + 1):
        words[2 + choice] = 0
    if words[kept]:
        words[2 + words[kept + 1]] = 1
        _keep(b, row(t, b, words[kept + 1]), words, kept + 2, words[kept] - 1)
    for plan in range(b.plan_count if cell >= 0 else 0):
        if b.allowed[cell * ((b.plan_count + 7) // 8) + plan // 8] >> plan % 8 & 1:
            words[2 + b.plans[plan * b.length]] = 1
            _keep(b, row(t, b, b.plans[plan * b.length]), b.plans, plan * b.length + 1, b.length - 1)
    for choice in range(t.choices):
        if not words[2 + choice] and (b.length > 1 or cell < 0) and _proves(t, cells, guides, b, choice):
            words[2 + choice] = 1
        if words[2 + choice]:
            bits = (bits & ~LOST if b.length > 1 or cell >= 0 else bits) | (
                1 << FLAGS + choice if choice < SHORT else 0
            )
    return bits


def _read(t: Machine, b: Book, point: int) -> bool:
    """Put the new state in a box, on the turn that is within the bounds. Give whether that can be done."""
    n, boxes, known = t.variables, t.boxes, True
    for k in range(n):
        x, at = b.numbers[k], n + t.controls + 2 * k
        low, high, period = boxes[2 * k], boxes[2 * k + 1], b.numbers[at]
        if not abs(x) < math.inf:
            known = False
        elif not low <= x <= high and low - b.numbers[at + 1] <= x <= high + b.numbers[at + 1]:
            x = min(max(x - period * math.floor((x - low) / period) if period else x, low), high)
        boxes[point + 2 * k], boxes[point + 2 * k + 1] = x, x
    return known


def _arrive(t: Machine, cells: Cells, guides: Cells, b: Book, mode: int) -> int:
    point, box, kept, bits = working_box(t, 2), working_box(t, 3), row(t, b, t.choices + 2), 0
    enclosed = False
    if mode == STEP:
        _blur(t, box, point, UNIT)
        taken = b.words[1]
        enclosed = step_box(t, taken, box, False) != UNSAFE
        bits = 0 if enclosed else HARMED
        _keep(b, kept, b.words, row(t, b, taken) + 1, b.words[row(t, b, taken)] if b.words[2 + taken] else 0)
    if not _read(t, b, point):
        for k in range(2 * t.variables):
            t.boxes[point + k] = t.boxes[k | 1] + abs(t.boxes[k | 1]) + 1
        bits |= HARMED | UNEXPLAINED
    for k in range(0, 2 * t.variables if enclosed else 0, 2):
        if not t.boxes[box + k] <= t.boxes[point + k] <= t.boxes[box + k + 1]:
            bits |= UNEXPLAINED
    if mode == START or bits:
        b.words[kept] = 0
    move(t, working_box(t, 4), box, False)
    cell = cell_of_middle(t, cells, point)
    cell = cell if cell >= 0 and b.alive[cell] else -1
    ending, goal, share = t.choices + 1 + t.hazards, t.choices + 2 + t.hazards, b.numbers[3 * t.variables + t.controls]
    if cell < 0 or t.entries[ending] >= 0:
        _blur(t, box, point, share)
        verdict = judge(t, box)
        bits |= HARMED if verdict == UNSAFE and cell < 0 else MAY_END if verdict & ENDS else 0
        bits |= OVER if verdict == ENDS and mode == STEP else 0
        if verdict == UNSAFE and cell < 0:
            return bits | _mask(t, cells, guides, b, cell) | LOST
    if t.entries[goal] >= 0:
        _blur(t, box, point, share)
        bits |= SCORED if answers(t, t.entries[goal], box) == ENDS else 0
    return bits | _mask(t, cells, guides, b, cell)


def _spare_proves(t: Machine, cells: Cells, guides: Cells, b: Book, near: int, share: float) -> bool:
    """Try the action that is a share of the way from a choice's nearest one to the proposed one."""
    spare = action_box(t, t.choices)
    for k in range(t.controls):
        x = _between(t, b, near, k, share)
        t.boxes[spare + 2 * k], t.boxes[spare + 2 * k + 1] = x - UNIT * abs(x), x + UNIT * abs(x)
    return _proves(t, cells, guides, b, t.choices)


def _between(t: Machine, b: Book, near: int, k: int, share: float) -> float:
    wanted, at = b.numbers[t.variables + k], action_box(t, near) + 2 * k
    safe = min(max(wanted, t.boxes[at]), t.boxes[at + 1])
    return wanted if share == 1 else safe + share * (wanted - safe)  # type: ignore[no-any-return]


def _nearest(t: Machine, cells: Cells, guides: Cells, b: Book) -> int:
    """Replace the proposed action by the safe one, which becomes the spare choice. Give 0 if there is none."""
    near, least, found = 0, math.inf, 0.0
    for choice in range(t.choices):
        distance = 0.0
        for k in range(t.controls):
            distance += (_between(t, b, choice, k, 0.0) - b.numbers[t.variables + k]) ** 2
        if b.words[2 + choice] and distance < least:
            near, least = choice, distance
    _keep(b, row(t, b, t.choices), b.words, row(t, b, near) + 1, b.words[row(t, b, near)])
    if least > 0 and _spare_proves(t, cells, guides, b, near, 1.0):
        found, least = 1.0, 0.0
    for halving in range(HALVINGS if 0 < least < math.inf else 0):
        if _spare_proves(t, cells, guides, b, near, found + 1 / (2 << halving)):
            found += 1 / (2 << halving)
    b.words[2 + t.choices] = 1 if least < math.inf else 0
    for k in range(t.controls):
        x, at = _between(t, b, near, k, found if least < math.inf else 1.0), action_box(t, t.choices) + 2 * k
        b.numbers[t.variables + k], t.boxes[at], t.boxes[at + 1] = x, x - UNIT * abs(x), x + UNIT * abs(x)
    return b.words[2 + t.choices]  # type: ignore[no-any-return]


@Kernel
def steer(t: Machine, cells: Cells, guides: Cells, b: Book) -> int:
    """Do what the first of `words` says."""
    return _nearest(t, cells, guides, b) if b.words[0] == NEAREST else _arrive(t, cells, guides, b, b.words[0])
