"""Checks a sure shield, one state at a time. There is no fixed point here, and nothing is taken on trust.

Let W be the states with a permitted choice. The shield is *invariant* if no state of W is unsafe and every permitted
choice has all its successors in W. It is *maximal* if every other choice has a successor outside W, of lower rank
if its own state is outside W: then from outside W every policy can reach rank 0, which only unsafe states have.
"""

from typing import NamedTuple

import numpy as np

from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.shields.paths import Path

NONE = -1


class Arena(NamedTuple):
    """All that is read of a model here. `layout` serves only to name what is wrong."""

    graph: Graph
    unsafe: Mask
    initial: Ints
    layout: Layout


def check_invariance(mdp: MDP | Arena, permitted: Mask, rank: Ints | None) -> Verdict:
    """Whether the shield is invariant, holds every initial state, and is maximal if it has ranks."""
    g = mdp.graph
    if permitted.shape != (len(g.branch_start) - 1,) or (rank is not None and rank.shape != (g.states,)):
        raise InputError("the shield has not the size of the model")
    inside, faults = np.zeros(g.states, bool), np.full(2, NONE)
    ranks = np.zeros(1, np.int32) if rank is None else rank
    _inspect.sized(3 * len(g.target))(g, mdp.unsafe, permitted, rank is not None, ranks, inside, faults)
    leak, unproved = faults.tolist()
    covered = bool(inside[mdp.initial].all())
    parts = {
        "invariant": leak == NONE,
        "covers_initial": covered,
        "maximal": None if rank is None else unproved == NONE,
    }
    if not covered:
        state = int(mdp.initial[np.argmin(inside[mdp.initial])])
        reason = f"the initial state {mdp.layout.states[state]} {_fault(mdp, state)}, so nothing is guaranteed from it."
        return Verdict(False, reason, Path.of(mdp.layout, [], state), parts)
    if leak != NONE:
        reason, path = _counterexample(mdp, permitted, inside, leak)
        return Verdict(False, reason, path, parts)
    if rank is not None and unproved != NONE:
        reason = f"the shield is invariant, but its proof of maximality fails at state {mdp.layout.states[unproved]}."
        return Verdict(False, reason, None, parts)
    reason = f"allowed actions never leave a set of {np.count_nonzero(inside):,} safe states that has the initial ones"
    return Verdict(True, reason + ("." if rank is None else ", and no shield can allow more."), None, parts)


@Kernel
def _inspect(
    g: Graph, unsafe: Buffer, permitted: Buffer, ranked: int, rank: Buffer, inside: Buffer, faults: Buffer
) -> int:
    """Fill `inside`. `faults` gets the first state that breaks invariance, and the first that breaks maximality."""
    for s in range(g.states):
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            inside[s] |= permitted[c]
    for s in range(g.states - 1, -1, -1):
        if inside[s] and unsafe[s]:
            faults[0] = s
        if ranked and not (rank[s] == NONE if inside[s] else rank[s] == 0 if unsafe[s] else rank[s] > 0):
            faults[1] = s
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            leaves = descends = False
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                if not inside[g.target[b]]:
                    leaves = True
                    descends = descends or (ranked != 0 and rank[g.target[b]] < rank[s])
            if permitted[c] and leaves:
                faults[0] = s
            if ranked and not permitted[c] and not unsafe[s] and not (leaves if inside[s] else descends):
                faults[1] = s
    return 0


def _fault(mdp: MDP | Arena, state: int) -> str:
    return "is unsafe" if mdp.unsafe[state] else "has no allowed action"


def _counterexample(mdp: MDP | Arena, permitted: Mask, inside: Mask, leak: int) -> tuple[str, Path]:
    """A shortest path out of the shield: from an initial state if there is one, and otherwise from the leak."""
    came_from, came_by, queue = (np.full(mdp.graph.states, NONE, np.int32) for _ in range(3))
    search, bad = _search.sized(2 * len(mdp.graph.target)), ~inside | mdp.unsafe
    for starts in mdp.initial, np.array([leak], np.int32):
        came_from[:], queue[: len(starts)] = NONE, starts
        if (end := search(mdp.graph, permitted, bad, len(starts), queue, came_from, came_by)) != NONE:
            break
    moves, state = [], end
    while came_from[state] != state:
        moves.append((int(came_from[state]), int(came_by[state])))
        state = moves[-1][0]
    name, what = mdp.layout.states[end], _fault(mdp, end)
    reason = f"allowed actions lead to the state {name}, which {what}:" if moves else f"the state {name} {what}:"
    if starts is not mdp.initial:
        reason = f"the initial states are safe, but from a listed state that they never lead to, {reason}"
    return reason, Path.of(mdp.layout, reversed(moves), end)


@Kernel
def _search(
    g: Graph, permitted: Buffer, bad: Buffer, count: int, queue: Buffer, came_from: Buffer, came_by: Buffer
) -> int:
    """The first bad state in breadth-first order from the `count` states in the queue."""
    for i in range(count):
        came_from[queue[i]] = queue[i]
    done = 0
    while done < count:
        s = queue[done]
        done += 1
        if bad[s]:
            return int(s)
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                t = g.target[b]
                if permitted[c] and came_from[t] == NONE:
                    came_from[t], came_by[t], queue[count] = s, c, t
                    count += 1
    return NONE
