"""A log of episodes, in memory and as a CSV file."""

import re
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verishield.errors import InputError
from verishield.io.tables import Table, cell_number, read_table, write_table
from verishield.resources.files import StrPath
from verishield.theory.arguments import whole

Codes = NDArray[np.int32]

MAX_STEPS = 50_000_000
"""The most that the number of episodes times the length of the longest may be."""

ENDED = -1

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Episodes:
    """Arrays indexed by [episode, step]. Observations and actions count from 0, and are -1 once an episode is over.

    The action of a step is the one taken after its observation. Only a simulation knows the hidden `states`.
    """

    observations: Codes
    actions: Codes
    rewards: NDArray[np.float64] | None
    states: Codes | None

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        states: ArrayLike | None = None,
    ) -> None:
        """Only `observations` is needed. Without `actions`, every step has the action 0."""
        seen = _codes("observations", observations)
        running = seen != ENDED
        if len(holes := np.argwhere(running[:, 1:] & ~running[:, :-1])):
            raise InputError(f"observations{holes[0].tolist()} is -1, which ends an episode, but more steps follow")
        arrays = {
            "observations": seen,
            "actions": np.minimum(seen, 0) if actions is None else _codes("actions", actions),
            "rewards": None if rewards is None else np.asarray(rewards, np.float64),
            "states": None if states is None else _codes("states", states),
        }
        for name, array in arrays.items():
            if array is not None and array.shape != seen.shape:
                raise InputError(f"{name} has shape {array.shape}, but observations has {seen.shape}")
        vars(self).update(arrays)
        if len(holes := np.argwhere(running[:, 1:] & (self.actions[:, :-1] == ENDED))):
            raise InputError(f"actions{holes[0].tolist()} is -1, but another observation follows")

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def horizon(self) -> int:
        """The length of the longest episode."""
        return int((self.observations != ENDED).any(axis=0).sum())

    @override
    def __repr__(self) -> str:
        return f"Episodes({len(self):,} of up to {self.horizon:,} steps)"

    def save(self, path: StrPath) -> None:
        """Write the CSV file that `read_episodes` reads. Hidden states are left out."""
        header = ["episode", "step", "observation", "action"] + ["reward"] * (self.rewards is not None)
        arrays = [self.observations, self.actions] + ([] if self.rewards is None else [self.rewards])
        rows = (
            (episode, step, *cells)
            for episode in range(len(self))
            for step, cells in enumerate(zip(*(array[episode].tolist() for array in arrays), strict=True))
            if cells[0] != ENDED
        )
        write_table(path, header, rows)


def _codes(name: str, given: ArrayLike) -> Codes:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths; pad short episodes with -1") from None
    if array.ndim != 2 or not array.size or array.dtype.kind not in "iub":
        raise InputError(f"{name} must be integers indexed by [episode, step], not {array.dtype} of {array.shape}")
    if array.min() < ENDED or array.max() > np.iinfo(np.int32).max:
        raise InputError(f"{name} must count from 0 and fit in 32 bits, with -1 after an episode's end")
    return array.astype(np.int32, copy=False)


def read_episodes(path: StrPath) -> Episodes:
    """Read the columns `episode`, `step`, `observation` and, if it is there, `action`. Rows may be in any order.

    Observations and actions are names. Steps count from 0 or from 1, and an episode's last action may be empty.
    """
    table = read_table(path, ["episode", "step", "observation"], ["action"])
    if not len(table):
        raise InputError(f"{path}: there are no rows under the header")
    episode, step = _names(table, "episode"), np.array(table.parse("step", _step))[table.columns["step"].codes]
    order = np.lexsort((step, episode))
    lengths = np.bincount(episode)
    expected = np.arange(len(table)) - np.repeat(lengths.cumsum() - lengths, lengths)
    first = min(int(step.min()), 1)
    if (wrong := np.flatnonzero(step[order] - first != expected)).size:
        row, wanted = int(order[wrong[0]]), int(expected[wrong[0]]) + first
        name = table.columns["episode"].values[table.columns["episode"].codes[row]]
        fault = f"has step {step[row]} twice" if step[row] < wanted else f"has step {step[row]} but no step {wanted}"
        raise InputError(f"{table.place(row)}: episode {name} {fault}; steps count from 0 or 1 in every episode")
    step -= first
    whole(f"{path}: episodes × the longest episode", len(lengths) * int(lengths.max()), 1, MAX_STEPS)
    observations, actions = np.full((2, len(lengths), lengths.max()), ENDED, np.int32)
    observations[episode, step] = _names(table, "observation")
    if "action" not in table.columns:
        return Episodes(observations)
    actions[episode, step] = _names(table, "action", optional=step == lengths[episode] - 1)
    return Episodes(observations, actions)


def _names(table: Table, name: str, optional: NDArray[np.bool_] | bool = False) -> Codes:
    """A number for each row's name. `3` and `3.0` are one name, and a missing one is allowed in `optional` rows."""
    column = table.columns[name]
    index: dict[str, int] = {}
    plain = (match[1] if (match := _WHOLE.fullmatch(text)) else text for text in column.values)
    numbers = [ENDED if text.casefold() in _MISSING else index.setdefault(text, len(index)) for text in plain]
    codes = np.array(numbers, np.int32)[column.codes]
    if (missing := np.flatnonzero((codes == ENDED) & np.logical_not(optional))).size:
        text = column.values[column.codes[missing[0]]]
        cause = f"{text!r} marks a missing value; fill it in or rename it" if text else "the cell is empty"
        raise InputError(f"{table.place(int(missing[0]))}: column {name}: {cause}")
    return codes


def _step(text: str) -> int:
    if (number := cell_number(text)).denominator != 1 or not 0 <= number <= MAX_STEPS:
        raise ValueError(f"{text!r} is not a count of steps")
    return int(number)
