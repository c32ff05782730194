"""The winning region, by one backward pass over the transitions."""

from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Ints, Mask
from verishield.model.mdp import Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.shields.listed import WINNING


class _Backward(NamedTuple):
    """The choices that lead to state t are `choice[start[t]]` up to `choice[start[t + 1]]`."""

    start: Buffer
    choice: Buffer
    owner: Buffer
    needed: Buffer
    queue: Buffer


def winning_region(graph: Graph, unsafe: Mask, usable: Mask | None = None) -> tuple[Mask, Ints]:
    """The choices that stay in the greatest set of safe states that some policy never leaves, and each state's rank.

    A choice loses once one successor loses, and a state once all its choices do. Its rank is the round in which it
    lost. Each transition is visited once.
    """
    return _attract(graph, unsafe, usable, every=True)


def distances(graph: Graph, goal: Mask, usable: Mask | None = None) -> Ints:
    """The fewest steps in which usable choices can lead from each state to the goal, or -1."""
    return _attract(graph, goal, usable, every=False)[1]


def _attract(graph: Graph, seeds: Mask, usable: Mask | None, every: bool) -> tuple[Mask, Ints]:
    choices, branches = len(graph.branch_start) - 1, len(graph.target)
    alive = np.ones(choices, bool) if usable is None else usable.copy()
    rank, needed, queue = (np.empty(graph.states, np.int32) for _ in range(3))
    start, choice, owner = (
        np.zeros(graph.states + 2, np.int32),
        np.empty(branches, np.int32),
        np.empty(choices, np.int32),
    )
    _propagate.sized(4 * branches)(graph, _Backward(start, choice, owner, needed, queue), seeds, every, alive, rank)
    return alive, rank


@Kernel
def _propagate(g: Graph, back: _Backward, seeds: Buffer, every: int, alive: Buffer, rank: Buffer) -> int:
    """Rank a state once `every` live choice of it, or else any one, has a ranked successor. Such a choice dies."""
    branches = g.branch_start[g.choice_start[g.states]]
    for b in range(branches):
        back.start[g.target[b] + 2] += 1
    for s in range(g.states):
        back.start[s + 2] += back.start[s + 1]
    ranked = 0
    for s in range(g.states):
        live = 0
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            back.owner[c] = s
            if seeds[s]:
                alive[c] = 0
            live += 1 if alive[c] else 0
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                back.choice[back.start[g.target[b] + 1]] = c
                back.start[g.target[b] + 1] += 1
        back.needed[s], rank[s] = live if every else 1, WINNING
        if seeds[s] or back.needed[s] == 0:
            rank[s], back.queue[ranked] = 0, s
            ranked += 1
    done = 0
    while done < ranked:
        t = back.queue[done]
        done += 1
        for i in range(back.start[t], back.start[t + 1]):
            c = back.choice[i]
            if alive[c]:
                alive[c] = 0
                s = back.owner[c]
                back.needed[s] -= 1
                if back.needed[s] == 0:
                    rank[s], back.queue[ranked] = rank[t] + 1, s
                    ranked += 1
    return ranked
