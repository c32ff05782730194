"""From the entries of a .pomdp file to its model."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.formats.cassandra.syntax import ALL, Entry, File, Parser
from verishield.formats.hazards import Asked, require_unsafe
from verishield.formats.observations import emissions, rows_after_actions
from verishield.formats.selection import Selector, describe
from verishield.io.numerals import parse_number
from verishield.model.arrays import Floats, Ints, Mask, owners, positions, row_any, row_sums, starts
from verishield.model.assembly import GOAL, UNSAFE, Listing, Rows, assemble, bad_sum
from verishield.model.mdp import MDP, Specification
from verishield.model.names import Listed, some
from verishield.model.pomdp import POMDP, Emissions, observed
from verishield.model.rationals import Rationals, nearest_double
from verishield.resources.limits import Limits

MAX_WRITES = 1_000_000_000
"""The most cells that the entries of one table may set, with their wildcards written out."""

_COMPARISON = re.compile(r"\s*(reward|cost)\s*(<=|>=|<|>|=)(.*)")
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt, "=": operator.eq}


class _Cells(NamedTuple):
    """The cells of T or O that are not 0, in order of `row`, which is the action times the states plus the state."""

    row: Ints
    column: Ints
    code: Ints


def read_cassandra(source: str, text: str, asked: Asked) -> MDP | POMDP:
    """`unsafe` and `goal` name states, or transitions as in "reward<=-100". `initial` replaces the file's start.

    A file that declares no observations is an MDP.
    """
    unsafe, goal, initial, limits = asked.unsafe, asked.goal, asked.initial, asked.limits
    limits.check_memory(f"{source}: its text", 30 * len(text))
    parser = Parser(source, text)
    file = parser.whole_file()
    states, actions = file.names["states"], file.names["actions"]
    if asked.needs_unsafe:
        require_unsafe(source, unsafe, f"give --unsafe some of {some(states)}, or a test such as 'reward<=-100'")
    limits.check_model(source, len(states), len(states) * len(actions), 0, extra=300 * len(states) * len(actions))
    moves, setter = _filled(source, file, "T", limits)
    if len(bare := np.flatnonzero(np.bincount(moves.row, minlength=len(setter)) == 0)):
        action, state = divmod(int(bare[0]), len(states))
        raise InputError(f"{source}: T: {actions[action]} : {states[state]}: {bad_sum(0)}")
    sensor = _sensor(source, file, limits) if "observations" in file.names else None
    start, paid, mean = _rewards(source, file, moves, sensor, limits)
    selections, marks = {UNSAFE: unsafe, GOAL: goal}, np.zeros(len(moves.row), np.uint8)
    doubts = None
    for mark, given in selections.items():
        if isinstance(given, str) and _COMPARISON.fullmatch(given):
            marks[row_any(start, _passes(source, given, paid))] |= mark
            selections[mark], doubts = None, partial(_step_passes, source, given) if mark == UNSAFE else doubts
    selector, (action_of, state_of) = Selector(source, states), np.divmod(moves.row, np.int32(len(states)))
    listing = Listing(
        Specification(source, describe(unsafe), describe(goal)),
        states,
        actions,
        Rows.listed(state_of, action_of, moves.column, moves.code, marks),
        Rationals.of(file.numbers),
        selector.marks(selections[UNSAFE], selections[GOAL], asked.terminal),
        selector.distribution({states[s]: p for s, p in file.start.items()} if initial is None else initial),
        lambda cell: str(parser.error(int(setter[moves.row[cell]]), "")).removesuffix(": "),
        mean,
    )
    mdp = replace(assemble(listing, limits), doubts=doubts)
    if sensor is None:
        return mdp
    action_number, state_number = _own(len(mdp.layout.actions), len(actions)), _own(mdp.states, len(states))
    return observed(mdp, sensor, rows_after_actions(mdp, action_number, state_number, len(states)), None)


def _own(size: int, count: int) -> Ints:
    """Every state has rows and so is kept, in order. What the model adds comes after, and gets -1."""
    return np.where(np.arange(size) < count, np.arange(size), -1)


def _span(index: int, size: int) -> range:
    return range(size) if index == ALL else range(index, index + 1)


def _filled(source: str, file: File, table: str, limits: Limits) -> tuple[_Cells, Ints]:
    """The cells once every entry is applied, and for each row the position of the last entry that set it."""
    states, actions = len(file.names["states"]), len(file.names["actions"])
    width = states if table == "T" else len(file.names["observations"])
    rows: list[dict[int, int]] = [{} for _ in range(actions * states)]
    setter, writes = [0] * len(rows), 0
    for entry in file.entries[table]:
        action, state, column = (*entry.where, ALL, ALL)[:3]
        if ALL not in (action, state, column):
            rows[action * states + state][column], setter[action * states + state] = int(entry.values[0]), entry.at
            continue
        spans = _span(action, actions), _span(state, states)
        given = None if column != ALL else _rows(file, entry, states, width)
        cells = 1 if given is None else 1 + sum(map(len, given)) // len(given)
        writes += len(spans[0]) * len(spans[1]) * cells
        if writes > MAX_WRITES // 20:
            raise UndecidedError(f"{source}: {table} sets more than the limit of {MAX_WRITES // 20:,} probabilities")
        limits.check_memory(f"{source}: its table {table}", 100 * min(writes, len(rows) * width))
        for first in spans[0]:
            for s in spans[1]:
                row = first * states + s
                setter[row] = entry.at
                if given is None:
                    rows[row][column] = int(entry.values[0])
                else:
                    rows[row] = given[s % len(given)].copy()
    owner = owners(starts(np.fromiter(map(len, rows), np.int32, len(rows))))
    columns = np.fromiter(chain.from_iterable(rows), np.int32, len(owner))
    codes = np.fromiter(chain.from_iterable(map(dict.values, rows)), np.int32, len(owner))
    return _Cells(owner[codes > 0], columns[codes > 0], codes[codes > 0]), np.array(setter)


def _rows(file: File, entry: Entry, states: int, width: int) -> Sequence[dict[int, int]]:
    """The whole rows that an entry gives: one for every state, or one for each."""

    def code(value: Fraction) -> int:
        file.numbers.append(value)
        return len(file.numbers) - 1

    if entry.values == "uniform":
        return [dict.fromkeys(range(width), code(Fraction(1, width)))]
    if entry.values == "identity":
        one = code(Fraction(1))
        return [{state: one} for state in range(states)]
    if isinstance(entry.values, str):
        codes = {p: code(p) for p in set(file.start.values())}
        return [{state: codes[p] for state, p in file.start.items()}]
    if len(entry.where) == 3:
        return [dict.fromkeys(range(width), entry.values[0]) if entry.values[0] else {}]
    lines = (entry.values[first : first + width] for first in range(0, len(entry.values), width))
    return [{column: value for column, value in enumerate(line) if value} for line in lines]


def _sensor(source: str, file: File, limits: Limits) -> Emissions:
    states, actions, names = (file.names[axis] for axis in ("states", "actions", "observations"))
    cells, _ = _filled(source, file, "O", limits)
    table = emissions(
        (len(actions), len(states), len(names)),
        *cells,
        Rationals.of(file.numbers),
        lambda row: f"{source}: O: {actions[row // len(states)]} : {states[row % len(states)]}",
    )
    return table if isinstance(names, range) else table._replace(names=Listed(names))


def _rewards(
    source: str, file: File, moves: _Cells, sensor: Emissions | None, limits: Limits
) -> tuple[Ints, Floats, Floats]:
    """The reward of each transition under each observation that it can give, in compressed rows, and their means."""
    states, count = len(file.names["states"]), len(moves.row)
    start: Ints = np.arange(count + 1)
    seen: Ints = np.zeros(count, np.intp)
    chance, width = np.ones(count), 1
    by_observation = any(len(entry.where) < 4 or entry.where[3] != ALL for entry in file.entries["R"])
    if sensor is not None and by_observation:
        sizes, rows = np.bincount(sensor.row), moves.row - moves.row % states + moves.column
        limits.check_model(source, states, 0, int(sizes[rows].sum()), extra=48 * int(sizes[rows].sum()))
        entries, start = positions(starts(sizes), rows)
        seen, chance, width = sensor.observation[entries], sensor.weight[entries], sensor.observations
    entered, codes = moves.column[owners(start)], np.zeros(len(seen), np.int32)
    row_start = start[starts(np.bincount(moves.row))].tolist()
    writes = 0
    for entry in file.entries["R"]:
        action, state, target, observation = (*entry.where, ALL, ALL, ALL)[:4]
        for first in _span(action, len(file.names["actions"])):
            span = _span(state, states)
            low, high = row_start[first * states + span.start], row_start[first * states + span.stop]
            if (writes := writes + high - low + 500) > MAX_WRITES:
                raise UndecidedError(f"{source}: R sets more than the limit of {MAX_WRITES:,} rewards")
            cells = np.arange(low, high)
            cells = cells if target == ALL else cells[entered[low:high] == target]
            cells = cells if observation == ALL else cells[seen[cells] == observation]
            if len(entry.values) == 1:
                codes[cells] = entry.values[0]
            else:  # the values run over the last axes, so they take the last digits of a cell's number
                number = (moves.row[cells] % states * np.int64(states) if sensor is None else 0) + entered[cells]
                codes[cells] = np.array(entry.values)[(number * width + seen[cells]) % len(entry.values)]
    paid = Rationals.of(file.numbers).nearest[codes] * (-1 if file.costs else 1) + 0.0
    chance = np.maximum(chance, 1e-300)
    return start, paid, row_sums(start, paid * chance) / row_sums(start, chance)


def _step_passes(source: str, text: str, _state: object, _action: object, _successor: object, reward: float) -> bool:
    return bool(_passes(source, text, np.array(reward)))


def _passes(source: str, text: str, paid: Floats) -> Mask:
    test: Any = _COMPARISON.fullmatch(text)
    try:
        bound = nearest_double(parse_number(test[3]))
    except ValueError as error:
        raise InputError(f"{source}: in {test[0]!r:.60}: {error}") from None
    passes: Mask = _OPERATORS[test[2]](paid if test[1] == "reward" else -paid, bound)
    return passes
