"""The Bellman equations of one strongly connected component, renumbered in the order of a Gauss–Seidel sweep."""

from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, starts
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.synthesis.values.system import System

ABSOLUTE_SLACK = 1e-319
"""Goes with each relative perturbation, for subnormal values, which have no relative error bound."""


class Subsystem(NamedTuple):
    """x[i] is the best over its choices of Σ probability · x[column]. Self-loops have been eliminated.

    The first `size` entries of x are the component's states. The rest are constants, for the successors in `outside`.
    """

    size: int
    maximise: int
    choice_start: Ints
    branch_start: Ints
    column: Ints
    probability: Floats
    outside: Ints
    feedback: Mask
    """A feedback vertex set: the states that a sweep reads before it updates them. They determine all the others."""


def subsystem_of(system: System, states: Ints, maximise: bool) -> Subsystem | None:
    """The equations of these states, or None if some choice leaves its state too rarely for doubles."""
    first, end = system.choice_start[states], system.choice_start[states + 1]
    choice_start = starts(end - first)
    branches = int(np.sum(system.branch_start[end] - system.branch_start[first]))
    arrays = np.empty(choice_start[-1] + 1, np.int32), np.empty(branches, np.int32), np.empty(branches)
    sub = Subsystem(
        len(states), maximise, choice_start, *arrays, np.empty(branches, np.int32), np.zeros(len(states), bool)
    )
    entries = _fill.sized(4 * branches)(
        system.graph, system.branch_weights, states, np.zeros(system.states, np.int32), sub
    )
    return None if entries < 0 else sub._replace(outside=sub.outside[: entries - len(states)].copy())


@Kernel
def _fill(g: Graph, weights: BranchWeights, states: Buffer, entry: Buffer, out: Subsystem) -> int:
    """`entry` is each state's place in x plus 1. The result is the length of x."""
    for i in range(out.size):
        entry[states[i]] = i + 1
    entries = out.size
    choices = branches = out.branch_start[0] = 0
    for i in range(out.size):
        s = states[i]
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            mass = 0.0
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                t = g.target[b]
                if t != s:
                    if entry[t] == 0:
                        out.outside[entries - out.size] = t
                        entry[t] = entries = entries + 1
                    elif i < entry[t] <= out.size:
                        out.feedback[entry[t] - 1] = 1
                    out.column[branches], out.probability[branches] = entry[t] - 1, weights.value[weights.weight[b]]
                    mass, branches = mass + out.probability[branches], branches + 1
            if mass < 1e-200:
                return -1
            for b in range(out.branch_start[choices], branches):
                out.probability[b] /= mass
            choices += 1
            out.branch_start[choices] = branches
    return entries


@Kernel
def bellman_update(sub: Subsystem, delta: float, x: Buffer, result: Buffer, policy: Buffer, choosing: int) -> int:
    """Put (1 + `delta`)·B(x) in `result`; if that is x, by Gauss–Seidel. If `choosing`, record the greedy `policy`."""
    sign, dust = -1.0 if sub.maximise else 1.0, ABSOLUTE_SLACK if delta > 0 else -ABSOLUTE_SLACK if delta < 0 else 0.0
    b = c = 0
    for i in range(sub.size):
        best = 1e308
        while c < sub.choice_start[i + 1]:
            total = sub.probability[b] * x[sub.column[b]]
            b += 1
            while b < sub.branch_start[c + 1]:
                total += sub.probability[b] * x[sub.column[b]]
                b += 1
            if choosing and sign * total < best:
                policy[i] = c
            best = min(best, sign * total)
            c += 1
        result[i] = max(sign * best * (1 + delta) + dust, 0.0)
    return 0


@Kernel
def is_bound(sub: Subsystem, slack: float, x: Buffer) -> int:
    """Whether B(x) ≤ x, or for a negative `slack` x ≤ B(x), with that relative margin wherever a mean is rounded."""
    side = 1.0 if slack > 0 else -1.0
    every = (slack > 0) == (sub.maximise != 0)
    for i in range(sub.size):
        passes = 0
        for c in range(sub.choice_start[i], sub.choice_start[i + 1]):
            total, outermost = 0.0, -1e308
            for b in range(sub.branch_start[c], sub.branch_start[c + 1]):
                total += sub.probability[b] * x[sub.column[b]]
                outermost = max(outermost, side * x[sub.column[b]])
            passes += 1 if min(outermost, side * total * (1 + slack) + ABSOLUTE_SLACK / 2) <= side * x[i] else 0
        if not 0 <= x[i] < 1e308 or passes < (sub.choice_start[i + 1] - sub.choice_start[i] if every else 1):
            return 0
    return 1
