"""A log of transitions, from a file or from columns in memory, reduced to a count for each outcome."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.learning.columns import MAX_STEPS, Columns, read_columns
from verishield.learning.starts import ENDED, Steps, episode_starts
from verishield.model.arrays import Ints, distinct
from verishield.model.assembly import MARKS, TERMINAL, Rows
from verishield.model.names import numbered
from verishield.resources.limits import Limits

_MARKS = MARKS | {"terminated": TERMINAL}
_KINDS = 8  # of marks


class Starts(NamedTuple):
    """The states in which episodes began, by the column that says so. Of the `doubtful` ones, it is only possible."""

    states: list[Hashable]
    doubtful: list[Hashable]
    column: str | None


@dataclass(frozen=True)
class Log:
    """`rows` has each outcome once: a state, an action, a successor and its marks. They are sorted in that order."""

    source: str
    names: list[Hashable]
    actions: list[Hashable]
    rows: Rows
    counts: Ints
    starts: Callable[[], Starts]
    columns: frozenset[str]
    place: Callable[[int], str]
    """Where an outcome first occurs."""

    def has(self, mark: int) -> bool:
        """Whether some column gives this mark."""
        return any(_MARKS.get(column) == mark for column in self.columns)


def read_log(log: Any, limits: Limits, with_unsafe: bool = True) -> Log:
    """From a table's path, or from columns in memory. Without `with_unsafe`, the column of that name is left out."""
    given = read_columns(log, limits)
    present = given.present if with_unsafe else given.present - {"unsafe"}
    names, (source, target) = numbered(given.named["state"], given.named["next_state"])
    actions, (action,) = numbered(given.named["action"])
    if len(names) ** 2 * len(actions) * _KINDS >= 2**63:
        raise UndecidedError(
            f"{given.source}: {len(names):,} states and {len(actions):,} actions are too many; bin them"
        )
    marks = np.zeros(len(source), np.uint8)
    for column in present & _MARKS.keys():
        marks |= given.flags[column] * np.uint8(_MARKS[column])
    keys = ((source.astype(np.int64) * len(actions) + action) * len(names) + target) * _KINDS + marks
    outcomes, counts = _tallied(given, keys)
    parts = np.unravel_index(outcomes, (len(names), len(actions), len(names), _KINDS))
    of_source, of_action, of_target = (part.astype(np.int32) for part in parts[:3])
    return Log(
        given.source,
        names,
        actions,
        Rows.listed(of_source, of_action, of_target, np.arange(len(outcomes), dtype=np.int32), parts[3]),
        counts,
        cache(partial(_starts, given, names, keys, len(actions))),
        present,
        lambda outcome: given.place(int(np.argmax(keys == outcomes[outcome]))),
    )


def _tallied(given: Columns, keys: Ints) -> tuple[Ints, Ints]:
    if given.counts is None:
        return np.unique(keys, return_counts=True)
    if not 0 < given.counts.sum(dtype=float) <= MAX_STEPS:
        raise InputError(f"{given.source}: the counts must add up to between 1 and {MAX_STEPS:,}")
    outcomes, outcome = np.unique(keys, return_inverse=True)
    counts = np.bincount(outcome, given.counts).astype(np.int64)
    return outcomes[counts > 0], counts[counts > 0]


def _starts(given: Columns, names: list[Hashable], keys: Ints, actions: int) -> Starts:
    """`keys` has each row's outcome."""
    if "initial" in given.flags:
        sources = distinct(keys[given.flags["initial"]] // (actions * len(names) * _KINDS))
        return Starts([names[state] for state in sources.tolist()], [], "initial")
    if "episode" not in given.named:
        return Starts([], [], None)
    _, (source, target) = numbered(given.named["state"], given.named["next_state"])
    for column in "terminal", "terminated":
        if column in given.flags:  # a last state that is repeated to fill the episode up is no further ending
            target[given.flags[column] & (source != target)] = ENDED
    found = episode_starts(Steps(given.named["episode"][1], source, target, given.counts), given.clock)
    sure, possible = ([names[state] for state in states.tolist()] for states in found)
    return Starts(sure + possible, possible, "episode")
