"""A log's columns, from a file or from memory."""

import os
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.exchange.explicit import LABELS
from verishield.io.headings import Wanted, heading_key
from verishield.io.numerals import parse_count
from verishield.io.tables import read_table
from verishield.model.arrays import Ints, Mask, ranked
from verishield.model.decimals import column_numbers
from verishield.model.names import from_plain
from verishield.resources.limits import Limits

REQUIRED = "state", "action", "next_state"
FLAGS = "unsafe", "goal", "terminal", "terminated", "initial"
OF_MODELS = "probability", LABELS
"""Columns that only a model's table has."""
MAX_STEPS = 10**12
"""The limit on the sum of the column `count`."""

_NAMED = *REQUIRED, "episode"
_WANTED = Wanted(REQUIRED, (*FLAGS, "episode", "count", *OF_MODELS), harmless=["done"])
"""`done` is often true at a time limit too, so it cannot stand for `terminal`. Without it, less counts as safe."""
_CLOCKS = "step", "timestep", "t", "time"
_MEMORY = "the log"


@dataclass(frozen=True)
class Columns:
    """What the rows of a log say."""

    source: str
    named: dict[str, tuple[Sequence[Hashable], Ints]]
    """The distinct values of a column, and each row's index in them."""
    flags: dict[str, Mask]
    counts: Ints | None
    present: frozenset[str]
    place: Callable[[int], str]
    clock: Callable[[], NDArray[Any] | None]
    """Reads each row's step or time, if a column gives that as a number. Few logs need it, and it is slow to read."""


def read_columns(log: Any, limits: Limits) -> Columns:
    """From a table's path, or from anything that maps the names of columns to sequences, such as a data frame."""
    return _from_file(os.fspath(log), limits) if isinstance(log, str | os.PathLike) else _from_memory(log)


def _clock(headings: Sequence[str]) -> str | None:
    return next((heading for name in _CLOCKS for heading in headings if heading_key(heading) == name), None)


def _from_file(path: str, limits: Limits) -> Columns:
    table = read_table(path, REQUIRED, _WANTED.optional, limits, harmless=_WANTED.harmless)
    if not len(table):
        raise InputError(f"{path}: there are no rows under the header")
    present, counts = frozenset(table.columns), None
    if "count" in present:
        counts = np.array(table.parse("count", partial(parse_count, most=MAX_STEPS)))[table.columns["count"].codes]
    return Columns(
        path,
        _one_spelling({name: table.coded(name) for name in _NAMED if name in present}),
        {name: table.flags(name) for name in FLAGS if name in present},
        counts,
        present,
        table.place,
        partial(_clock_in_file, path, _clock(table.ignored), limits),
    )


def _one_spelling(named: dict[str, tuple[Sequence[Hashable], Ints]]) -> dict[str, tuple[Sequence[Hashable], Ints]]:
    """pandas makes floats of a column that it shifts. Beside a column of whole numbers, 1.0 is then the state 1."""
    for floats, wholes in ("state", "next_state"), ("next_state", "state"):
        spelt = zip((named[floats][0], named[wholes][0]), (r"-?[0-9]+\.0", r"-?[0-9]+"), strict=True)
        if all(re.fullmatch(pattern, str(name)) for names, pattern in spelt for name in names):
            named[floats] = [str(name).removesuffix(".0") for name in named[floats][0]], named[floats][1]
    return named


def _clock_in_file(path: str, heading: str | None, limits: Limits) -> NDArray[Any] | None:
    if heading is not None:
        table = read_table(path, REQUIRED, [heading], limits)
        with suppress(InputError):
            return column_numbers(table, heading).nearest[table.columns[heading].codes]
    return None


def _from_memory(log: Any) -> Columns:
    if not hasattr(log, "keys"):
        raise InputError(f"a log is a path, or a mapping from {', '.join(REQUIRED)} to sequences")
    pairs = [(str(key), log[key]) for key in log.keys()]  # noqa: SIM118  a Series or an archive iterates otherwise
    levels = [
        name for name in getattr(getattr(log, "index", None), "names", ()) if name is not None and name not in log
    ]
    pairs += [(str(name), log.index.get_level_values(name)) for name in levels]
    where, ignored = _WANTED.positions(_MEMORY, [heading for heading, _ in pairs])
    given = {name: pairs[at][1] for name, at in where.items()}
    lengths = {name: len(column) if hasattr(column, "__len__") else 0 for name, column in sorted(given.items())}
    if len(set(lengths.values())) > 1 or not lengths["state"]:
        raise InputError(f"the log: its columns must be sequences of one length, and not empty; they have {lengths}")
    return Columns(
        _MEMORY,
        {name: _factorised(name, given[name]) for name in _NAMED if name in given},
        {name: _whole(name, given[name], 1) > 0 for name in FLAGS if name in given},
        _whole("count", given["count"], MAX_STEPS) if "count" in given else None,
        frozenset(given),
        lambda row: f"the log, row {row}",
        partial(_clock_in_memory, dict(pairs).get(_clock(ignored) or ""), lengths["state"]),
    )


def _clock_in_memory(column: Any, rows: int) -> NDArray[Any] | None:
    times = np.asarray(column)
    return times if times.shape == (rows,) and times.dtype.kind in "iufmM" else None


def _factorised(name: str, column: Any) -> tuple[Sequence[Hashable], Ints]:
    if hasattr(column, "dtype"):
        column = np.asarray(column)
        if column.ndim == 1 and column.dtype.kind in "iu":
            values, places = ranked(column)
            return values.tolist(), places
        column = column.tolist()
    index: dict[Hashable, int] = {}
    try:
        codes = np.fromiter((index.setdefault(from_plain(x), len(index)) for x in column), np.int32, len(column))
    except TypeError as error:
        raise InputError(
            f"the log: column {name}: names must be hashable, such as numbers or tuples: {error}"
        ) from None
    names = [value.item() if isinstance(value, np.generic) else value for value in index]
    for code, value in enumerate(names):
        if value is None or (value == value) is not True:  # pandas' NA is neither equal to itself nor unequal
            raise InputError(f"the log, row {np.argmax(codes == code)}: column {name}: {value} is missing, or no name")
    return names, codes


def _whole(name: str, column: Any, most: int) -> Ints:
    values = np.asarray(column)
    if values.dtype == object and all(np.isscalar(value) for value in values.flat):
        values = np.array(values.tolist())
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise InputError(f"the log: column {name} must hold one number or Boolean a row, not {values.dtype}")
    if values.dtype != bool and (wrong := ~((values >= 0) & (values <= most) & (np.floor(values) == values))).any():
        row = int(np.argmax(wrong))
        raise InputError(f"the log, row {row}: column {name}: {values[row]} is not a whole number from 0 to {most:,}")
    return values.astype(np.int64)
