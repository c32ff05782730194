"""One component as equations of its own, laid out in the order in which they are swept."""

from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, starts
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.synthesis.values.system import System

DUST = 1e-319
"""Added or taken away with each nudge, for values too small to have a relative error bound."""


class Local(NamedTuple):
    """x[i] is the best over its choices of Σ probability · x[column]. Loops are solved away.

    The first `size` entries of x are the component's states. Each later one stands for the state in `outside`.
    """

    size: int
    maximise: int
    choice_start: Ints
    branch_start: Ints
    column: Ints
    probability: Floats
    outside: Ints
    feedback: Mask
    """The states that a sweep reads before it has updated them. They determine all the others."""


def localised(system: System, states: Ints, maximise: bool) -> Local | None:
    """The equations of these states, or None if some choice leaves its state too rarely for doubles."""
    first, end = system.choice_start[states], system.choice_start[states + 1]
    choice_start = starts(end - first)
    branches = int(np.sum(system.branch_start[end] - system.branch_start[first]))
    arrays = np.empty(choice_start[-1] + 1, np.int32), np.empty(branches, np.int32), np.empty(branches)
    local = Local(
        len(states), maximise, choice_start, *arrays, np.empty(branches, np.int32), np.zeros(len(states), bool)
    )
    entries = _fill.sized(4 * branches)(
        system.graph, system.branch_weights, states, np.zeros(system.states, np.int32), local
    )
    return None if entries < 0 else local._replace(outside=local.outside[: entries - len(states)].copy())


@Kernel
def _fill(g: Graph, weights: BranchWeights, states: Buffer, entry: Buffer, out: Local) -> int:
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
def relax(local: Local, nudge: float, x: Buffer, result: Buffer, policy: Buffer, choosing: int) -> int:
    """Put B(x) in `result`, nudged by a fraction of itself. If `result` is x, this is a Gauss–Seidel sweep."""
    sign, dust = -1.0 if local.maximise else 1.0, DUST if nudge > 0 else -DUST if nudge < 0 else 0.0
    b = c = 0
    for i in range(local.size):
        best = 1e308
        while c < local.choice_start[i + 1]:
            total = local.probability[b] * x[local.column[b]]
            b += 1
            while b < local.branch_start[c + 1]:
                total += local.probability[b] * x[local.column[b]]
                b += 1
            if choosing and sign * total < best:
                policy[i] = c
            best = min(best, sign * total)
            c += 1
        result[i] = max(sign * best * (1 + nudge) + dust, 0.0)
    return 0


@Kernel
def is_bound(local: Local, slack: float, x: Buffer) -> int:
    """Whether x is above B(x), or for a negative slack below it, with that to spare wherever a mean is rounded."""
    side = 1.0 if slack > 0 else -1.0
    every = (slack > 0) == (local.maximise != 0)
    for i in range(local.size):
        passes = 0
        for c in range(local.choice_start[i], local.choice_start[i + 1]):
            total, outermost = 0.0, -1e308
            for b in range(local.branch_start[c], local.branch_start[c + 1]):
                total += local.probability[b] * x[local.column[b]]
                outermost = max(outermost, side * x[local.column[b]])
            passes += 1 if min(outermost, side * total * (1 + slack) + DUST / 2) <= side * x[i] else 0
        if not 0 <= x[i] < 1e308 or passes < (local.choice_start[i + 1] - local.choice_start[i] if every else 1):
            return 0
    return 1
