"""Where a step can lead from a box of states, whether that is safe, and which cells it meets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verishield.model.grid import Choices, Grid
from verishield.model.system import System, at_any_precision
from verishield.model.tape import AT_MOST, BELOW, FAIL, NO, OUTPUT, YES
from verishield.native.kernel import Buffer
from verishield.runtime.enclosure import HIGH, OWN, REST, TERMS, Machine, another_way, copy, load, run

STEP, CONDITION = 0, 2
"""Their places in `Machine.ways`."""
UNSAFE, ENDS, GOES = 1, 2, 4
"""Bits of a judgement: some state of a box is unsafe, some ends the episode safely, and some goes on."""
MOST_WAYS = 4096
_WORKING_BOXES = 6


def machine_for(system: System, choices: Choices, steps: int, affine: bool) -> Machine:
    """One with room for the states of so many steps, which are its first registers after the inputs."""
    tapes, count = [system.step, *system.hazards, system.terminal, system.goal], len(system.variables)
    inputs = system.step.inputs
    stride, free = TERMS + inputs * affine, inputs + (steps + 1) * count
    results = (c - tape.inputs for tape in tapes if tape for operation, _, _, c in tape.code if operation < BELOW)
    first_constant = free + 1 + max(results, default=0)
    code, constants, entries = list[int](), list[tuple[float, float]](), list[list[int]]()
    for tape in tapes:
        entries.append([-1] if tape is None else [len(code) + 4 * entry for entry in tape.entries])
        if tape is None:
            continue
        start, own = len(code), first_constant + len(constants)
        for operation, *operands, c in tape.code:
            a, b, result = (
                own + ~x if x < 0 else x if x < tape.inputs else free + x - tape.inputs for x in (*operands, c)
            )
            c = start + 4 * c if operation in (BELOW, AT_MOST) else stride * (c if operation == OUTPUT else result)
            code += operation, stride * a, stride * b, c
        constants += tape.constants
    starts = [*(entries[0] if system.actions else entries[0] * len(choices)), entries[0][0]]
    ranges = [at_any_precision(*each[1:]) for each in (*system.variables, *system.noise)]
    ranges += [at_any_precision(*each) for box in choices.boxes for each in box]
    machine = Machine(
        np.array(code, np.int64),
        np.zeros(stride * (first_constant + len(constants))),
        np.zeros(4, np.int64),
        np.array(starts + [each[0] for each in entries[1:]], np.int64),
        np.r_[np.ravel(ranges), np.zeros(2 * (len(system.controls) + _WORKING_BOXES * count))],
        *(count, len(system.controls), len(system.noise), len(choices), len(system.hazards)),
        *(stride, stride * first_constant),
    )
    for number, (low, high) in enumerate(constants):
        load(machine, stride * (first_constant + number), low, high, -1, inputs * affine)
    return machine


def action_box(t: Machine, choice: int) -> int:
    """Where a choice's actions are in `boxes`. The one past the last is spare."""
    return 2 * (t.variables + t.noises + choice * t.controls)


def working_box(t: Machine, number: int) -> int:
    """Where a box of states is in `boxes`. The first two belong to this module."""
    return action_box(t, t.choices + 1) + 2 * number * t.variables


def state_after(t: Machine, steps: int) -> int:
    """The first register of a state on the way through a plan."""
    return (t.variables + t.controls + t.noises + steps * t.variables) * t.stride


def advance(t: Machine, choice: int, steps: int, symbols: int) -> bool:
    """One more step on the present way, unless it fails. Its action and noise are symbols only while it lasts."""
    n, r, boxes, after = t.variables, t.registers, t.boxes, state_after(t, steps + 1)
    for k in range(n):
        copy(t, k * t.stride, state_after(t, steps) + k * t.stride, symbols)
    for k in range(t.controls + t.noises):
        at = action_box(t, choice) + 2 * k if k < t.controls else 2 * (n + k - t.controls)
        load(t, (n + k) * t.stride, boxes[at], boxes[at + 1], n + k, symbols)
    if run(t, t.entries[choice], after, symbols, STEP) != YES:
        return False
    for k in range(n):
        d = after + k * t.stride
        for i in range(n, symbols):
            r[d + REST] += abs(r[d + TERMS + i]) * (1 + OWN)
            r[d + TERMS + i] = 0.0
    return True


def enter(t: Machine, box: int, first: int, symbols: int) -> None:
    """Put a box in the registers from `first` on."""
    for k in range(t.variables):
        load(t, first + k * t.stride, t.boxes[box + 2 * k], t.boxes[box + 2 * k + 1], k, symbols)


def gather(t: Machine, box: int, first: int, widen: bool) -> None:
    """Make a box hold the registers from `first` on, and if `widen` also what it held."""
    for k in range(t.variables):
        low, high, at = t.registers[first + k * t.stride], t.registers[first + k * t.stride + HIGH], box + 2 * k
        t.boxes[at] = min(low, t.boxes[at]) if widen else low
        t.boxes[at + 1] = max(high, t.boxes[at + 1]) if widen else high


def move(t: Machine, target: int, source: int, widen: bool) -> None:
    """As `gather`, from another box."""
    boxes = t.boxes
    for k in range(0, 2 * t.variables, 2):
        boxes[target + k] = min(boxes[source + k], boxes[target + k]) if widen else boxes[source + k]
        boxes[target + k + 1] = max(boxes[source + k + 1], boxes[target + k + 1]) if widen else boxes[source + k + 1]


def answers(t: Machine, entry: int, box: int) -> int:
    """A condition on a box: `ENDS` if it may hold, `GOES` if it may not, and `UNSAFE` if it may be NaN.

    The first working box then holds the states in which it may not hold.
    """
    found, t.ways[CONDITION], t.ways[CONDITION + 1] = 0, 0, 0
    for _ in range(MOST_WAYS):
        enter(t, box, 0, 0)
        answer = run(t, entry, 0, 0, CONDITION)
        if answer == NO:
            gather(t, working_box(t, 0), 0, found & GOES > 0)
        found |= UNSAFE if answer == FAIL else GOES if answer == NO else ENDS
        if not another_way(t, CONDITION):
            return found
    return UNSAFE


def judge(t: Machine, box: int) -> int:
    """`UNSAFE`, or else `ENDS`, `GOES` or both. The box is narrowed to the states that go on."""
    for hazard in range(t.hazards):
        if answers(t, t.entries[t.choices + 1 + hazard], box) != GOES:
            return UNSAFE
    found, ending = GOES, t.entries[t.choices + 1 + t.hazards]
    if ending >= 0:
        found = answers(t, ending, box)
        if found & UNSAFE or found == ENDS:
            return UNSAFE if found & UNSAFE else ENDS
        move(t, box, working_box(t, 0), False)
    for k in range(0, 2 * t.variables, 2):
        if not (t.boxes[box + k] >= t.boxes[k] and t.boxes[box + k + 1] <= t.boxes[k + 1]):
            return UNSAFE
    return found


def step_box(t: Machine, choice: int, box: int, judged: bool) -> int:
    """Take a box one step on, in plain intervals. If each way is `judged`, only what goes on is kept."""
    found, t.ways[STEP], t.ways[STEP + 1], image = 0, 0, 0, working_box(t, 1)
    enter(t, box, state_after(t, 0), 0)
    for _ in range(MOST_WAYS):
        if not advance(t, choice, 0, 0):
            break
        gather(t, image, state_after(t, 1), False)
        verdict = judge(t, image) if judged else GOES
        if verdict == UNSAFE:
            break
        if verdict & GOES:
            move(t, box, image, found & GOES > 0)
        found |= verdict
        if not another_way(t, STEP):
            return found
    return UNSAFE


class Cells(NamedTuple):
    """A grid, as kernels take it. Cells are numbered with the last variable running fastest."""

    places: Buffer
    """For each variable: where its cuts begin, its number of cells, its stride, and three numbers to work with."""
    cuts: Buffer
    """For each variable: its cells to a unit, and then for each cell the least double, and its two ends."""


def cells_of(sides: Sequence[tuple[Buffer, Buffer, Buffer]]) -> Cells:
    """From `Grid.sides`."""
    places, cuts, start, stride = np.zeros((len(sides), 6), np.int64), [], 1, 1
    for row, (line, lows, highs) in zip(places, sides, strict=True):
        row[:2] = start, len(lows)
        cuts += [[len(lows) / (line[-1] - line[0])], np.c_[line[:-1], lows, highs].ravel(), line[-1:]]
        start += 3 * len(lows) + 2
    for row in places[::-1]:
        row[2], stride = stride, stride * row[1]
    return Cells(places.ravel(), np.concatenate(cuts))


def cells_for(system: System, grid: Grid) -> Cells:
    """New ones, for one thread."""
    return cells_of(grid.sides(system))


FIRST, COUNT, STRIDE, FROM, TO, AT = range(6)


def locate(cells: Cells, k: int, x: float) -> int:
    """Which cell of a variable holds a value, or -1."""
    cuts, first, count = cells.cuts, cells.places[6 * k], cells.places[6 * k + COUNT]
    if not (x >= cuts[first] and x < cuts[first + 3 * count]):
        return -1
    i = min(int((x - cuts[first]) * cuts[first - 1]), count - 1)
    while x < cuts[first + 3 * i]:
        i -= 1
    while x >= cuts[first + 3 * i + 3]:
        i += 1
    return i


def cell_of_middle(t: Machine, cells: Cells, box: int) -> int:
    """The number of the cell that holds the middle of a box, or -1."""
    cell = 0
    for k in range(t.variables):
        i = locate(cells, k, (t.boxes[box + 2 * k] + t.boxes[box + 2 * k + 1]) / 2)
        if i < 0:
            return -1
        cell += i * cells.places[6 * k + STRIDE]
    return cell


def span(t: Machine, cells: Cells, box: int) -> bool:
    """Put the range of cells that a box meets in `FROM` and `TO`, unless it is partly off the grid."""
    for k in range(t.variables):
        first, last = locate(cells, k, t.boxes[box + 2 * k]), locate(cells, k, t.boxes[box + 2 * k + 1])
        if first < 0 or last < 0:
            return False
        cells.places[6 * k + FROM], cells.places[6 * k + TO] = first, last
    return True


def filled(cells: Cells, variables: int, marks: Buffer) -> bool:
    """Whether all cells of that range are marked."""
    places, row, last = cells.places, 0, 6 * (variables - 1)
    for k in range(0, last + 1, 6):
        row += places[k + FROM] * places[k + STRIDE]
        places[k + AT] = places[k + FROM]
    width = places[last + TO] - places[last + FROM] + 1
    while True:
        for cell in range(row, row + width):
            if not marks[cell]:
                return False
        k = last - 6
        while k >= 0 and places[k + AT] == places[k + TO]:
            row -= (places[k + TO] - places[k + FROM]) * places[k + STRIDE]
            places[k + AT] = places[k + FROM]
            k -= 6
        if k < 0:
            return True
        places[k + AT] += 1
        row += places[k + STRIDE]
