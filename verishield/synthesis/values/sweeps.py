"""Gauss–Seidel from below and from above at once, one component after another.

Every step rounds outwards, by more than the checker's own error bound. So the two vectors are a certificate at
every moment: l ≤ B(l) and B(u) ≤ u, for the Bellman operator B.
"""

from typing import NamedTuple

from verishield.model.expectation import NEGLIGIBLE, backup
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.synthesis.values.components import Components

# Cells of `Sweeps.at`: the current component, how often it was swept, and how many cyclic ones came before it.
COMPONENT, SWEPT, CYCLIC, AT_CELLS = range(4)
DONE, PAUSED, SLOW = range(3)


class Sweeps(NamedTuple):
    """A component inherits the gaps of those before it. So the gap allowed grows by `drift` with each component,
    for rounding, and by `gap_step` with each cyclic one, which could otherwise never get there.
    """

    lower: Buffer
    upper: Buffer
    choice: Buffer
    maximise: int
    gap_step: float
    drift: float
    enough: float
    patience: int
    at: Buffer


@Kernel
def sweep(g: Graph, weights: BranchWeights, parts: Components, count: int, w: Sweeps, work: int) -> int:
    """Go on for about `work` states. SLOW says that the current component has used up its `patience`."""
    at = w.at
    while at[COMPONENT] < count:
        begin, end = parts.start[at[COMPONENT]], parts.start[at[COMPONENT] + 1]
        cyclic = end - begin > 1 or (weights.nature.modes > 0 and _has_loop(g, parts.order[begin]))
        if cyclic and at[SWEPT] == 0:
            _enclose(g, parts, at[COMPONENT], w, weights.nature.edges_vanish)
        gap, apart = allowed_gap(w) if cyclic else max(allowed_gap(w), w.enough), False
        for i in range(begin, end):
            s = parts.order[i]
            _update(g, weights, w, s)
            apart = apart or (w.upper[s] - w.lower[s] > gap * w.lower[s] and w.upper[s] >= NEGLIGIBLE)
        at[SWEPT] += 1
        if not apart:
            at[COMPONENT], at[SWEPT] = at[COMPONENT] + 1, 0
            at[CYCLIC] += 1 if cyclic else 0
        elif at[SWEPT] * (end - begin + 20) >= w.patience or not cyclic:
            return SLOW
        work -= end - begin
        if work < 0:
            return PAUSED
    return DONE


def allowed_gap(w: Sweeps) -> float:
    """How far apart the bounds of the current component may stay, relatively."""
    return float((w.at[CYCLIC] + 1) * w.gap_step + (w.at[COMPONENT] + 1) * w.drift)


def _has_loop(g: Graph, s: int) -> bool:
    found = False
    for b in range(g.branch_start[g.choice_start[s]], g.branch_start[g.choice_start[s + 1]]):
        found = found or g.target[b] == s
    return found


def _enclose(g: Graph, parts: Components, component: int, w: Sweeps, from_zero: int) -> None:
    """Start a component between the least and the greatest value that it can be left for."""
    least, greatest = 0.0 if from_zero else 1e308, 0.0
    for i in range(parts.start[component], parts.start[component + 1]):
        s = parts.order[i]
        for b in range(g.branch_start[g.choice_start[s]], g.branch_start[g.choice_start[s + 1]]):
            if parts.of[g.target[b]] != component:
                least, greatest = min(least, w.lower[g.target[b]]), max(greatest, w.upper[g.target[b]])
    for i in range(parts.start[component], parts.start[component + 1]):
        w.lower[parts.order[i]], w.upper[parts.order[i]] = least, greatest


def _update(g: Graph, weights: BranchWeights, w: Sweeps, s: int) -> None:
    sign = -1.0 if w.maximise else 1.0
    best_low = best_high = 1e308
    for c in range(g.choice_start[s], g.choice_start[s + 1]):
        low, high = backup(g, weights, w.lower, w.upper, 0, c, s)
        if -low < best_low if w.maximise else high < best_high:
            w.choice[s] = c
        best_low, best_high = min(best_low, sign * low), min(best_high, sign * high)
    w.lower[s], w.upper[s] = max(w.lower[s], sign * best_low), min(w.upper[s], sign * best_high)


@Kernel
def sweep_once(g: Graph, weights: BranchWeights, states: Buffer, count: int, w: Sweeps) -> int:
    """Update these states once, which makes their choices fit their bounds."""
    for i in range(count):
        _update(g, weights, w, states[i])
    return 0
