"""Where a log's episodes began, whatever the order of its rows.

An episode's steps are a walk, and a walk leaves its first state once more often than it enters it. That tells the
start unless the walk ends where it began, or has gaps. Then a clock may tell it, and otherwise any state may be it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.model.arrays import Ints, Mask, distinct

ENDED = -1


@dataclass(frozen=True)
class Steps:
    """The rows of a log. `target` is `ENDED` after an episode's last step, if the log marks that."""

    episode: Ints
    source: Ints
    target: Ints
    count: Ints | None

    def __getitem__(self, index: Any) -> Steps:
        count = None if self.count is None else self.count[index]
        return Steps(self.episode[index], self.source[index], self.target[index], count)

    def breaks(self) -> Mask:
        """The rows that do not go on from the row before."""
        fresh: Mask = np.r_[True, (self.episode[1:] != self.episode[:-1]) | (self.source[1:] != self.target[:-1])]
        if self.count is not None:
            fresh[1:] |= self.count[1:] != self.count[:-1]
        return fresh


def episode_starts(steps: Steps, clock: Callable[[], NDArray[Any] | None]) -> tuple[Ints, Ints]:
    """The states in which episodes surely began, and the further ones in which some may have."""
    rows: Ints | slice = slice(None) if steps.count is None else np.flatnonzero(steps.count)
    steps = steps[rows]
    start = _by_balance(steps)
    open_ = start[steps.episode] < 0
    left = steps[open_]
    if len(np.setdiff1d(left.source, start)) and (times := clock()) is not None:
        _by_clock(left, times[rows][open_], start)
        left = left[start[left.episode] < 0]
    last = np.full(len(start), -1)
    last[left.episode] = left.source
    alone = np.bincount(left.episode[left.source != last[left.episode]], minlength=len(start)) == 0
    start = np.where(alone & (start < 0), last, start)
    return distinct(start[start >= 0]), np.setdiff1d(left.source, start)


def _by_balance(steps: Steps) -> Ints:
    """For each episode, the one state that it leaves more often than it enters, if its steps hang together; or -1."""
    episodes, width = int(steps.episode.max()) + 1, int(max(steps.source.max(), steps.target.max())) + 2
    if np.count_nonzero(steps.episode[1:] != steps.episode[:-1]) >= episodes:
        steps = steps[np.argsort(steps.episode, kind="stable")]
    first = np.flatnonzero(steps.breaks())
    last, start = np.r_[first[1:], len(steps.source)] - 1, np.full(episodes, -1)
    whole = np.bincount(steps.episode[first], minlength=episodes) == 1
    told = first[whole[steps.episode[first]] & (steps.source[first] != steps.target[last])]
    start[steps.episode[told]] = steps.source[told]
    if len((steps := steps[~whole[steps.episode]]).source):
        _by_graph(steps, width, start)
    return start


def _by_graph(steps: Steps, width: int, start: Ints) -> None:
    """`_by_balance`, for episodes whose rows are not in order. A node is an episode with a state."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    base = steps.episode.astype(np.int64) * width + 1
    nodes, node = np.unique(np.r_[base + steps.source, base + steps.target], return_inverse=True)
    (out, into), (episode, state) = node.reshape(2, -1), np.divmod(nodes, width)
    surplus = np.bincount(out, steps.count, len(nodes)) > np.bincount(into, steps.count, len(nodes))
    graph = coo_array((np.ones(len(out), bool), (out, into)), (len(nodes), len(nodes)))
    part = connected_components(graph, directed=False)[1]
    split = episode[1:][(episode[1:] == episode[:-1]) & (part[1:] != part[:-1])]
    told = np.bincount(episode[surplus], minlength=len(start)) == 1
    told[split] = False
    chosen = surplus & told[episode]
    start[episode[chosen]] = state[chosen] - 1


def _by_clock(steps: Steps, times: NDArray[Any], start: Ints) -> None:
    """A clock is believed for an episode if it rises at each step, and so puts them in an order that is a walk."""
    order = np.lexsort((times, steps.episode))
    steps, times = steps[order], times[order]
    first = np.r_[True, steps.episode[1:] != steps.episode[:-1]]
    wrong = ~first & (steps.breaks() | np.r_[False, ~(times[1:] > times[:-1])])
    start[steps.episode[first]] = steps.source[first]
    start[steps.episode[wrong]] = -1
