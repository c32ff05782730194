"""Strongly connected components, and maximal end components."""

from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.mdp import Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.resources.deadline import Deadline
from verishield.synthesis.graph import winning_region

OUTSIDE = -1


class Components(NamedTuple):
    """Component k is `order[start[k]]` up to `order[start[k + 1]]`, and leads only to components up to k."""

    order: Ints
    start: Ints
    of: Ints
    """Each state's component, or OUTSIDE."""


def components(graph: Graph, states: Mask) -> Components:
    """The strongly connected components of the marked states, by Tarjan's algorithm."""
    count = int(np.count_nonzero(states))
    found = Components(np.empty(count, np.int32), np.zeros(count + 1, np.int32), np.empty(graph.states, np.int32))
    path, finished = np.empty(3 * count, np.int32), np.empty(count, np.int32)
    total = _tarjan.sized(3 * len(graph.target))(graph, states, found, path, finished)
    return found._replace(start=found.start[: total + 1])


@Kernel
def _tarjan(g: Graph, states: Buffer, out: Components, path: Buffer, finished: Buffer) -> int:
    """`low` is 0 until a state is seen, then the lowest number that it can reach, and then negative.

    `path` holds, for each state on the path: it, its number, and its next branch. A component's states are listed
    in the order in which they finish, successors first, which suits Gauss–Seidel.
    """
    low = out.of
    for s in range(g.states):
        low[s] = 0 if states[s] else OUTSIDE
    seen = waiting = listed = total = 0
    for root in range(g.states - 1, -1, -1):
        depth, s = 0, root
        while low[s] == 0 or depth > 0:
            if low[s] == 0:
                seen += 1
                low[s] = seen
                path[depth], path[depth + 1], path[depth + 2] = s, seen, g.branch_start[g.choice_start[s]]
                depth += 3
            s, b = path[depth - 3], path[depth - 1]
            end, lowest = g.branch_start[g.choice_start[s + 1]], low[s]
            while b < end and low[g.target[b]] != 0:
                lowest = low[g.target[b]] if 0 < low[g.target[b]] < lowest else lowest
                b += 1
            low[s], path[depth - 1] = lowest, b
            if b < end:
                s = g.target[b]
                continue
            depth -= 3
            finished[waiting] = s
            waiting += 1
            if lowest == path[depth + 1]:
                first = waiting
                while first > 0 and low[finished[first - 1]] >= lowest:
                    first -= 1
                for i in range(first, waiting):
                    out.order[listed], low[finished[i]] = finished[i], -2 - total
                    listed += 1
                waiting, total = first, total + 1
                out.start[total] = listed
    for s in range(g.states):
        low[s] = -2 - low[s]
    return total


def end_components(graph: Graph, states: Mask, usable: Mask, deadline: Deadline) -> tuple[Ints, Mask]:
    """The maximal end components: each state's representative, or OUTSIDE; and the choices that stay within one."""
    state_of = owners(graph.choice_start)
    source = state_of[owners(graph.branch_start)]
    loops = usable & states[state_of] & ~row_any(graph.branch_start, graph.target != source)
    inner = usable & ~loops  # without self-loops, a chain of states that each have one is pruned in one round
    while True:
        deadline.check("the search for end components")
        inner, rank = winning_region(graph, ~states, inner)
        states = rank < 0
        kept = np.repeat(inner, np.diff(graph.branch_start))
        found = components(graph._replace(target=np.where(kept, graph.target, source)), states)
        leaves = inner & row_any(graph.branch_start, found.of[graph.target] != found.of[source])
        if not leaves.any():
            break
        inner &= ~leaves
    representative = np.full(graph.states, OUTSIDE, np.int32)
    representative[state_of[loops]] = state_of[loops]
    representative[states] = found.order[found.start[found.of[states]]]
    return representative, inner | loops
