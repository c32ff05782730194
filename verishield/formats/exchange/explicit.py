"""A model as the files hold it: compressed rows with labels. Readers make one, and writers are given one."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from verishield.errors import InputError, VerishieldError
from verishield.model.arrays import Floats, Ints, Mask, marked, owners
from verishield.model.assembly import Rows
from verishield.model.names import STAY, Names
from verishield.model.rationals import ONE, Rationals
from verishield.resources.files import StrPath

INIT = "init"
"""The label of the initial states."""
UNNAMED = ""
"""The action of a choice that has no label."""
LABELS = "state_labels"
"""The column of a table that lists the labels of a row's state."""
REWARD = "reward:"
"""How the heading of a named reward begins in a table."""
NO_OBSERVATIONS = (
    "the model is partially observable, and a shield for it would rely on states that the agent cannot see"
)

Rewards = Mapping[str, Callable[[], Floats]]
"""For each name, what gives the reward of each branch."""


@dataclass(frozen=True, eq=False)
class Explicit:
    """Laid out as an `MDP` is, but from a reader nothing in it is checked yet, bar the lengths of the arrays."""

    source: str
    names: Names
    choice_start: Ints
    action: Ints
    actions: Sequence[Hashable]
    branch_start: Ints
    target: Ints
    weight: Ints
    weights: Rationals
    labels: Mapping[str, Mask]
    upper: Ints | None = None
    """In an interval model, each branch's upper bound, as an index into `weights`. `weight` is then the lower one."""
    rewards: Rewards = field(default_factory=dict)
    shares: Floats | None = None
    """The probability of each initial state, if they are not equally likely."""
    goal_steps: Ints | None = None
    """The branches that reach the goal although their targets are not goal states."""
    explored: Mapping[str, Any] | None = None
    """For the model of an explored environment: its words, what it rests on, and how it is read, as JSON data."""
    observations: Ints | None = None
    """What each state shows, if the agent does not see the state."""
    line: Ints | None = None
    """The line of each branch, in a text file."""

    @property
    def states(self) -> int:
        """The number of states."""
        return len(self.choice_start) - 1

    @property
    def cut(self) -> Mask:
        """The states that were cut off when the file was written."""
        stay = self.actions.index(STAY) if STAY in self.actions else -1
        return marked(np.searchsorted(self.choice_start, np.flatnonzero(self.action == stay), "right") - 1, self.states)

    def ends(self, *labels: str) -> Mask:
        """The states that have one of these labels and do only loop. A label alone must not hide what follows."""
        ended = np.zeros(self.states, bool)
        for name in self.labels.keys() & labels:
            ended |= self.labels[name]
        if ended.any():
            source = owners(self.branch_start[self.choice_start])
            ended[source[ended[source] & (self.target != source)]] = False
        return ended

    def rows(self, marks: Ints) -> Rows:
        """The branches, with these marks."""
        choice = owners(self.branch_start)
        return Rows.listed(owners(self.choice_start)[choice], self.action[choice], self.target, self.weight, marks)

    def cells(self, texts: Sequence[str], branches: slice | Ints, comma: str) -> list[str]:
        """The probabilities or intervals of some branches, given the text of each weight."""
        lows = [texts[i] for i in self.weight[branches].tolist()]
        if self.upper is None:
            return lows
        return [f"[{low}{comma}{texts[i]}]" for low, i in zip(lows, self.upper[branches].tolist(), strict=True)]

    def place(self, branch: int) -> str:
        """Where a branch is, for a message."""
        return self.source if self.line is None or branch < 0 else f"{self.source}:{self.line[branch]}"

    def blocks(self, size: int = 1 << 14) -> Iterator[tuple[slice, slice, slice]]:
        """Runs of states, with their choices and their branches."""
        for first in range(0, self.states, size):
            states = slice(first, min(first + size, self.states))
            choices = slice(*self.choice_start[[states.start, states.stop]].tolist())
            yield states, choices, slice(*self.branch_start[[choices.start, choices.stop]].tolist())


def at_most_one(model: Explicit) -> Explicit:
    """The upper ends of merged intervals can add up to more than 1, which says no more than 1 does."""
    weights = model.weights
    above = [code for code in np.flatnonzero(weights.nearest >= 1).tolist() if weights[code] > 1]
    if model.upper is None or not above:
        return model
    upper = np.where(np.isin(model.upper, above), len(weights), model.upper).astype(np.int32)
    weights, codes = weights.followed_by(ONE).compacted(np.r_[model.weight, upper])
    return replace(model, weight=codes[: len(upper)], upper=codes[len(upper) :], weights=weights)


@contextmanager
def damaged_as(path: StrPath, kind: str) -> Iterator[None]:
    """Report any failure to read a file as bad input. Archives, JSON and numpy fail in many ways on altered bytes."""
    try:
        yield
    except VerishieldError, MemoryError:
        raise
    except RecursionError:
        raise InputError(f"{path}: it nests too deeply to be {kind}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: its text is not UTF-8") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{error.filename}: cannot read: {error.strerror}") from error
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path}: not {kind}, or a damaged one: {cause[:200]}") from error


def checked_starts(what: str, start: Ints, rows: int, total: int) -> Ints:
    """Row starts from a file, in 32 bits."""
    if start.shape != (rows + 1,) or start[0] != 0 or start[-1] != total or np.any(start[1:] < start[:-1]):
        raise ValueError(f"{what} must rise from 0 to {total}")
    return start.astype(np.int32)


def checked_indices(what: str, values: Ints, count: int, end: int) -> Ints:
    """Indices from a file, in 32 bits."""
    if values.shape != (count,) or values.dtype.kind not in "iu":
        raise ValueError(f"{what} must be {count} whole numbers")
    if count and not 0 <= values.min() <= values.max() < end:
        raise ValueError(f"{what} must be from 0 to {end - 1}")
    return values.astype(np.int32)


def spread(model: Explicit, state: Floats | None, choice: Floats | None, branch: Floats | None = None) -> Floats:
    """The reward of each branch, from those of states, choices and branches."""
    total = np.zeros(len(model.action)) if state is None else np.repeat(state, np.diff(model.choice_start))
    total = np.repeat(total if choice is None else total + choice, np.diff(model.branch_start))
    total = total if branch is None else total + branch
    if not np.isfinite(total).all():
        raise InputError(f"{model.source}: a reward is NaN, infinite or an interval")
    return total
