"""The checker's own arithmetic in doubles. Each result encloses the true one, with its error bound."""

from typing import NamedTuple

import numpy as np

from verishield.checking.exact import positive
from verishield.model.mdp import MDP, Graph
from verishield.native.kernel import NEVER, Buffer

UNIT = 2.0**-53
"""The relative error of one operation on doubles."""


class Chances(NamedTuple):
    """Branch b has the weight `value[weight[b]]`, or if there are modes an interval in each.

    In mode m its ends are `value[low[at]]` and `value[high[at]]`, at `m * branches + b`. There only 0 is rounded to 0.
    """

    value: Buffer
    weight: Buffer
    modes: int
    branches: int
    low: Buffer
    high: Buffer
    order: Buffer
    """Room to sort the branches of one choice."""

    @classmethod
    def of(cls, mdp: MDP) -> Chances:
        """From the exact numbers of a model."""
        given, unused = mdp.uncertainty, np.zeros(1, np.int32)
        table = mdp.weights if given is None else given.values
        value = table.numerator / table.denominator
        if given is None:
            return cls(value, mdp.weight, NEVER, 0, unused, unused, unused)
        value[positive(table) & (value == 0)] = 2.0**-1074
        modes, branches = given.low.shape
        return cls(value, unused, modes, branches, given.low.ravel(), given.high.ravel(), np.empty(branches, np.int32))


class Progress(NamedTuple):
    """Whether a mode must lead on, by value or by these ranks, to count for a lower bound."""

    needed: int
    rank: Buffer


def _mean(g: Graph, n: Chances, values: Buffer, offset: int, c: int, loop: int) -> tuple[float, float]:
    """Encloses the mean over a choice's successors other than `loop`. If there are none, it is from 1 down to 0.

    With k branches, each of the two sums has a relative error of at most (k + 1) units and a little: one for the
    weight, one for the product, and the rest for adding. Underflow adds at most 2^-1074 for each branch.
    """
    total = mass = greatest = 0.0
    least, k = 1.0, g.branch_start[c + 1] - g.branch_start[c]
    for b in range(g.branch_start[c], g.branch_start[c + 1]):
        if g.target[b] != loop:
            weight, value = n.value[n.weight[b]], values[offset + g.target[b]]
            total, mass = total + weight * value, mass + weight
            least, greatest = min(least, value), max(greatest, value)
    if least >= greatest or mass < 1e-290:
        return least, greatest
    error = (4 * k + 8) * UNIT
    underflow = k * 2.0**-1072 / min(mass, 1.0) if total < 1e-285 else 0.0
    return max(least, total / mass * (1 - error) - underflow), min(greatest, total / mass * (1 + error) + underflow)


def _mode_mean(g: Graph, n: Chances, values: Buffer, offset: int, k: int, at: int) -> tuple[float, float]:
    """Encloses the greatest mean in one mode, over the k branches in `n.order`, whose values fall.

    The first j of them can together have their lows and all that the lows leave of 1, but no more than their highs.
    The mean is the last value, plus each fall in value times that probability. What the lows leave is known to
    within k + 2 units. No term is negative, so the rest adds a relative error of at most 3k + 10 units.
    """
    if k == 1:
        return values[offset + g.target[n.order[0]]], values[offset + g.target[n.order[0]]]
    lows = highs = 0.0
    for i in range(k):
        lows, highs = lows + n.value[n.low[at + n.order[i]]], highs + n.value[n.high[at + n.order[i]]]
    doubt, error, mass = (2 * k + 4) * UNIT, (4 * k + 12) * UNIT, max(lows, min(highs, 1.0))
    less, more = max(1 - lows - doubt, 0.0), max(1 - lows + doubt, 0.0)
    lows = highs = below = above = last = first = 0.0
    for i in range(k):
        b = at + n.order[i]
        if n.value[n.high[b]] > 0:
            value = values[offset + g.target[n.order[i]]]
            below += (last - value) * min(lows + less, highs)
            above += (last - value) * min(lows + more, highs)
            lows, highs, last, first = lows + n.value[n.low[b]], highs + n.value[n.high[b]], value, max(first, value)
    below, above = (last + below / mass) * (1 - error), (last + above / mass) * (1 + error)
    if below < 1e-285 or mass < 1e-285:
        underflow = k * 2.0**-1072 / min(mass, 1.0)
        below, above = below - underflow, above + underflow
    return max(last, below), min(first, above)


def _arrange(g: Graph, order: Buffer, values: Buffer, offset: int, c: int) -> int:
    """List a choice's branches by falling value, and count them. A long list is sorted as a heap, least on top."""
    begin, k = g.branch_start[c], g.branch_start[c + 1] - g.branch_start[c]
    if k <= 8:  # each goes straight to its place: the number of those that come before it
        for b in range(begin, begin + k):
            own, place = values[offset + g.target[b]], 0
            for other in range(begin, begin + k):
                value = values[offset + g.target[other]]
                place += (value > own) | ((value == own) & (other < b))
            order[place] = b
        return int(k)
    for i in range(k):
        order[i] = begin + i
    for i in range(k // 2 - 1, -1, -1):
        _sink(g, order, values, offset, i, k)
    for size in range(k - 1, 0, -1):
        order[0], order[size] = order[size], order[0]
        _sink(g, order, values, offset, 0, size)
    return int(k)


def _sink(g: Graph, heap: Buffer, values: Buffer, offset: int, i: int, size: int) -> None:
    b = heap[i]
    while 2 * i + 1 < size:
        child = 2 * i + 1
        if child + 1 < size:
            child += values[offset + g.target[heap[child + 1]]] < values[offset + g.target[heap[child]]]
        if values[offset + g.target[b]] <= values[offset + g.target[heap[child]]]:
            break
        heap[i], i = heap[child], child
    heap[i] = b


def upper_mean(g: Graph, n: Chances, values: Buffer, offset: int, c: int, loop: int) -> float:
    """At least the greatest mean of values from 0 to 1. With known probabilities, `loop` is left out."""
    if not n.modes:
        return _mean(g, n, values, offset, c, loop)[1]
    k, best = _arrange(g, n.order, values, offset, c), 0.0
    for mode in range(n.modes):
        best = max(best, _mode_mean(g, n, values, offset, k, mode * n.branches)[1])
    return best


def lower_mean(g: Graph, n: Chances, p: Progress, values: Buffer, offset: int, c: int, loop: int) -> float:
    """At most that mean. Progress is needed only with no horizon, where `loop` is the state, and not at rank 0."""
    if not n.modes:
        return _mean(g, n, values, offset, c, loop)[0]
    k, best = _arrange(g, n.order, values, offset, c), 0.0
    for mode in range(n.modes):
        counts = not p.needed or p.rank[loop] == 0
        for b in range(g.branch_start[c], g.branch_start[c + 1] if p.needed else 0):
            t = g.target[b]
            ahead = values[t] > values[loop] or (values[t] == values[loop] and p.rank[t] < p.rank[loop])
            counts = counts or (ahead and n.value[n.high[mode * n.branches + b]] > 0)
        if counts:
            best = max(best, _mode_mean(g, n, values, offset, k, mode * n.branches)[0])
    return best


def covers_chances(g: Graph, n: Chances, c: int, claimed: Buffer) -> bool:
    """Whether no branch is likelier, in any mode, than its claim, 3k + 24 units more, and 1e-306.

    A branch can have its high, or else its low and all that the lows leave of 1. The quotient errs by k + 4 units.
    """
    begin, end = g.branch_start[c], g.branch_start[c + 1]
    k = end - begin
    for mode in range(n.modes):
        at, lows, highs = mode * n.branches, 0.0, 0.0
        for b in range(at + begin, at + end):
            lows, highs = lows + n.value[n.low[b]], highs + n.value[n.high[b]]
        left, mass = max(1 - lows + (2 * k + 4) * UNIT, 0.0), max(lows, min(highs, 1.0))
        underflow = k * 2.0**-1072 / mass if mass < 1e-8 else 0.0
        for b in range(begin, end):
            most = min(n.value[n.high[at + b]], n.value[n.low[at + b]] + left) / mass + underflow
            if not most <= claimed[b] * (1 + (2 * k + 16) * UNIT) + 5e-307:
                return False
    return True
