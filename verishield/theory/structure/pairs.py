"""A log as pairs: a context, which is one step's observation and action, and the observation that comes next."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from verishield.errors import UndecidedError
from verishield.theory.arguments import whole
from verishield.theory.pomdp.episodes import ENDED, Codes, Episodes
from verishield.theory.pomdp.model import Floats

MAX_NAMES = 64
MAX_HORIZON = 20_000
MAX_CELLS = 5_000_000
"""The limit on episodes × horizon, and on horizon × contexts × observations."""


@dataclass(frozen=True)
class Pairs:
    """Arrays indexed by [step, episode], with -1 where there is nothing. Only what occurs has a number."""

    observations: Codes
    actions: Codes
    contexts: Codes
    """The context that leads to each step's observation."""
    counts: Floats
    """Indexed by [step, context, observation]. Step 0 has no pair."""

    @property
    def horizon(self) -> int:
        return len(self.counts)

    def interior(self, start: int, end: int) -> slice:
        """The steps of a stretch without those next to a change-point, whose place is uncertain by one step."""
        return slice(start + 1, end - (end < self.horizon))

    def table(self, start: int, end: int) -> Floats:
        """The counts of a stretch's interior."""
        table: Floats = self.counts[self.interior(start, end)].sum(axis=0)
        return table

    @cached_property
    def pooled(self) -> Pairs:
        """The same log with all contexts as one."""
        return replace(self, contexts=np.minimum(self.contexts, 0), counts=self.counts.sum(axis=1, keepdims=True))

    def part(self, start: int, end: int, stride: int) -> Pairs:
        """These steps of every `stride`-th episode, as a log of their own."""
        arrays = self.observations, self.actions, self.contexts
        observations, actions, contexts = (array[start:end, ::stride].copy() for array in arrays)
        contexts[0] = ENDED
        return Pairs(observations, actions, contexts, tally(contexts, observations, *self.counts.shape[1:]))


def tally(rows: Codes, columns: Codes, height: int, width: int) -> Floats:
    """For each index along the first axis, the table of how often each row meets each column."""
    index = (np.arange(len(rows))[:, None] * height + rows) * width + columns
    counts = np.bincount(index[(rows != ENDED) & (columns != ENDED)], minlength=len(rows) * height * width)
    return counts.reshape(len(rows), height, width).astype(np.float64)


def count_pairs(log: Episodes) -> Pairs:
    """Count the pairs at each step, over all episodes."""
    horizon = whole("the log's horizon", log.horizon, 1, MAX_HORIZON)
    whole("the log's episodes × horizon", len(log) * horizon, 1, MAX_CELLS)
    observations, width = _renumber(log.observations[:, :horizon].T)
    actions, choices = _renumber(log.actions[:, :horizon].T)
    for name, count in ("observations", width), ("actions", choices):
        if count > MAX_NAMES:
            raise UndecidedError(f"the log has {count:,} distinct {name}, past the limit of {MAX_NAMES}; bin them")
    contexts = np.full_like(observations, ENDED)
    contexts[1:] = np.where(observations[1:] == ENDED, ENDED, observations[:-1] * choices + actions[:-1])
    contexts, height = _renumber(contexts)
    whole("horizon × contexts × observations", horizon * height * width, 0, MAX_CELLS)
    return Pairs(observations, actions, contexts, tally(contexts, observations, height, width))


def _renumber(codes: NDArray[np.integer]) -> tuple[Codes, int]:
    used = np.unique(codes[codes != ENDED], return_counts=True)[0]  # this way sorts, which is quicker than hashing
    return np.ascontiguousarray(np.where(codes == ENDED, ENDED, used.searchsorted(codes)), np.int32), len(used)
