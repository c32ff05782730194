"""The mean of a vector over a choice's successors, rounded outwards by more than the checker's own error bound.

With uncertainty it is the greatest mean that nature can bring about.
"""

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.model.mdp import BranchWeights, Graph
from verishield.model.uncertainty import Nature
from verishield.native.kernel import Buffer, Kernel

ROUNDING = 2.0**-50
"""A choice of k branches moves its bounds outwards by k + 4 times this, relatively."""
UNDERFLOW = 2.0**-1070
NEGLIGIBLE = 1e-307
"""Doubles lose precision below this, so no gap is asked of an upper bound that is smaller."""


def backup(
    g: Graph, weights: BranchWeights, lower: Buffer, upper: Buffer, offset: int, c: int, skip: int
) -> tuple[float, float]:
    """Bounds on the mean value of a choice's successors, given that the successor is not the state `skip`.

    Skipping a state's own loop solves it in one step. Nothing is skipped under uncertainty.
    """
    begin, end = g.branch_start[c], g.branch_start[c + 1]
    if weights.nature.modes:
        return _greatest(g, weights.nature, lower, upper, offset, c)
    if end - begin == 1:
        return lower[offset + g.target[begin]], upper[offset + g.target[begin]]
    mass = low = high = greatest = 0.0
    least = 1e308
    for b in range(begin, end):
        t = g.target[b]
        if t != skip:
            weight = weights.value[weights.weight[b]]
            mass, low, high = mass + weight, low + weight * lower[offset + t], high + weight * upper[offset + t]
            least, greatest = min(least, lower[offset + t]), max(greatest, upper[offset + t])
    if mass < 1e-290:
        return least, greatest
    slack, lost = (end - begin + 4) * ROUNDING, 0.0
    if low < 1e-280:  # arithmetic on numbers as small as UNDERFLOW is slow, and otherwise the slack covers it
        lost = (end - begin) * max(greatest, 1.0) * UNDERFLOW / min(mass, 1.0)
    return max(least, low / mass * (1 - slack) - lost), min(greatest, high / mass * (1 + slack) + lost)


def _greatest(g: Graph, n: Nature, lower: Buffer, upper: Buffer, offset: int, c: int) -> tuple[float, float]:
    begin, count = g.branch_start[c], g.branch_start[c + 1] - g.branch_start[c]
    if count == 1:
        low, high = lower[offset + g.target[begin]], upper[offset + g.target[begin]]
    else:
        low = extreme_mean(g, n, lower, offset, c, 1, -1.0)
        high = extreme_mean(g, n, upper, offset, c, 1, 1.0)
    return strictly_below(low) if n.edges_vanish else low, high


def strictly_below(mean: float) -> float:
    """Where edges can vanish, a positive lower bound is kept under the mean, so that no cycle can hold itself up."""
    return (mean if mean > 1e-300 else max(mean - UNDERFLOW, 0.0)) * (1 - ROUNDING)


def sort_branches(g: Graph, order: Buffer, values: Buffer, offset: int, c: int) -> int:
    """List a choice's branches by falling value of their targets, with Shell's method, and count them."""
    begin, count = g.branch_start[c], g.branch_start[c + 1] - g.branch_start[c]
    for i in range(count):
        order[i] = begin + i
    gap = 1
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, count):
            b, j = order[i], i
            while j >= gap and values[offset + g.target[order[j - gap]]] < values[offset + g.target[b]]:
                order[j] = order[j - gap]
                j -= gap
            order[j] = b
        gap //= 3
    return int(count)


def extreme_mean(g: Graph, n: Nature, values: Buffer, offset: int, c: int, aim: int, side: float) -> float:
    """The greatest mean, or for an `aim` of -1 the least. It is rounded up, or for a negative `side` down.

    A mean is the least value, plus each rise to the next value times the probability of being above that rise.
    One distribution takes all those probabilities to their extremes at once, and no term is negative.
    """
    count, best = sort_branches(g, n.order, values, offset, c), -1e308
    slack = side * 2 * (count + 4) * ROUNDING
    for mode in range(n.modes):
        at, lows, highs = mode * n.branches, 0.0, 0.0
        for b in range(at + g.branch_start[c], at + g.branch_start[c + 1]):
            lows, highs = lows + n.value[n.low[b]], highs + n.value[n.high[b]]
        spare = max(1 - lows + slack, 0.0) if aim > 0 else max(highs - 1 - slack * highs, 0.0)
        mass, low, high, rises, least, greatest = max(lows, min(highs, 1.0)), 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(count):
            b = n.order[i]
            if n.value[n.high[at + b]] > 0:
                value = values[offset + g.target[b]]
                rises += (least - value) * (min(high, low + spare) if aim > 0 else max(low, high - spare))
                least, greatest = value, max(greatest, value)
                low, high = low + n.value[n.low[at + b]], high + n.value[n.high[at + b]]
        mean = (least + rises / mass) * (1 + slack)
        if mean < 1e-280 * max(greatest, 1.0) or mass < 1e-280:
            mean += side * count * max(greatest, 1.0) * UNDERFLOW / min(mass, 1.0)
        best = max(best, aim * max(least, min(mean, greatest)))
    return aim * best


def choice_bounds(
    g: Graph, weights: BranchWeights, lower: Floats, upper: Floats, choices: Ints | None = None
) -> tuple[Floats, Floats]:
    """Bounds on the mean value of the successors of these choices, or of all."""
    total = len(g.branch_start) - 1
    choices = np.arange(total, dtype=np.int32) if choices is None else choices
    low, high = np.empty(len(choices)), np.empty(len(choices))
    _each_choice.sized((4 + 16 * weights.nature.modes) * len(g.target) * len(choices) // total)(
        g, weights, lower, upper, choices, len(choices), low, high
    )
    return low, high


@Kernel
def _each_choice(
    g: Graph,
    weights: BranchWeights,
    lower: Buffer,
    upper: Buffer,
    choices: Buffer,
    count: int,
    low: Buffer,
    high: Buffer,
) -> int:
    for i in range(count):
        low[i], high[i] = backup(g, weights, lower, upper, 0, choices[i], -1)
    return 0
