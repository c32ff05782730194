"""Interval iteration: Gauss–Seidel from below and from above, one strongly connected component after another.

Every step rounds outwards, by more than the checker's own error bound. So the two vectors are a certificate at
every moment: l ≤ B(l) and B(u) ≤ u, for the Bellman operator B.
"""

from typing import NamedTuple

from verishield.model.expectation import NEGLIGIBLE, backup
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.synthesis.values.components import Components

# Cells of `Iteration.cursor`: the current component, its sweeps so far, and how many cyclic ones came before it.
COMPONENT, SWEEPS, CYCLIC, CURSOR_CELLS = range(4)
DONE, PAUSED, STALLED = range(3)


class Iteration(NamedTuple):
    """A component inherits its successors' gaps. So the gap allowed grows by `rounding_gap` with each component, and
    by `cyclic_gap` with each cyclic one, which converges only in the limit.
    """

    lower: Buffer
    upper: Buffer
    choice: Buffer
    maximise: int
    cyclic_gap: float
    rounding_gap: float
    enough: float
    max_updates: int
    cursor: Buffer


@Kernel
def sweep(g: Graph, weights: BranchWeights, parts: Components, count: int, w: Iteration, work: int) -> int:
    """Make about `work` updates. STALLED says that the current component has had its `max_updates`."""
    cursor = w.cursor
    while cursor[COMPONENT] < count:
        begin, end = parts.start[cursor[COMPONENT]], parts.start[cursor[COMPONENT] + 1]
        cyclic = end - begin > 1 or (weights.nature.modes > 0 and _has_loop(g, parts.order[begin]))
        if cyclic and cursor[SWEEPS] == 0:
            _initialise(g, parts, cursor[COMPONENT], w, weights.nature.edges_vanish)
        gap, apart = allowed_gap(w) if cyclic else max(allowed_gap(w), w.enough), False
        for i in range(begin, end):
            s = parts.order[i]
            _update(g, weights, w, s)
            apart = apart or (w.upper[s] - w.lower[s] > gap * w.lower[s] and w.upper[s] >= NEGLIGIBLE)
        cursor[SWEEPS] += 1
        if not apart:
            cursor[COMPONENT], cursor[SWEEPS] = cursor[COMPONENT] + 1, 0
            cursor[CYCLIC] += 1 if cyclic else 0
        elif cursor[SWEEPS] * (end - begin + 20) >= w.max_updates or not cyclic:
            return STALLED
        work -= end - begin
        if work < 0:
            return PAUSED
    return DONE


def allowed_gap(w: Iteration) -> float:
    """How far apart the bounds of the current component may stay, relatively."""
    return float((w.cursor[CYCLIC] + 1) * w.cyclic_gap + (w.cursor[COMPONENT] + 1) * w.rounding_gap)


def _has_loop(g: Graph, s: int) -> bool:
    found = False
    for b in range(g.branch_start[g.choice_start[s]], g.branch_start[g.choice_start[s + 1]]):
        found = found or g.target[b] == s
    return found


def _initialise(g: Graph, parts: Components, component: int, w: Iteration, from_zero: int) -> None:
    """Start a component's bounds at the least and the greatest value of its successors outside it."""
    least, greatest = 0.0 if from_zero else 1e308, 0.0
    for i in range(parts.start[component], parts.start[component + 1]):
        s = parts.order[i]
        for b in range(g.branch_start[g.choice_start[s]], g.branch_start[g.choice_start[s + 1]]):
            if parts.of[g.target[b]] != component:
                least, greatest = min(least, w.lower[g.target[b]]), max(greatest, w.upper[g.target[b]])
    for i in range(parts.start[component], parts.start[component + 1]):
        w.lower[parts.order[i]], w.upper[parts.order[i]] = least, greatest


def _update(g: Graph, weights: BranchWeights, w: Iteration, s: int) -> None:
    sign = -1.0 if w.maximise else 1.0
    best_low = best_high = 1e308
    for c in range(g.choice_start[s], g.choice_start[s + 1]):
        low, high = backup(g, weights, w.lower, w.upper, 0, c, s)
        if -low < best_low if w.maximise else high < best_high:
            w.choice[s] = c
        best_low, best_high = min(best_low, sign * low), min(best_high, sign * high)
    w.lower[s], w.upper[s] = max(w.lower[s], sign * best_low), min(w.upper[s], sign * best_high)


@Kernel
def sweep_once(g: Graph, weights: BranchWeights, states: Buffer, count: int, w: Iteration) -> int:
    """Update these states once, so that their choices are greedy for their bounds."""
    for i in range(count):
        _update(g, weights, w, states[i])
    return 0
