"""Backward induction over a finite horizon."""

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask
from verishield.model.expectation import backup
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.resources import progress
from verishield.resources.limits import Limits
from verishield.synthesis.values.quotient import InfiniteHorizon
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.system import Bounds, System


class FiniteHorizon:
    """As `InfiniteHorizon`, but an episode that has not stopped after `horizon` steps has the value `forever`.

    `rule` marks the usable choices, or is a policy with a row for each step.
    """

    def __init__(self, system: System, final: Mask, rule: Mask | Ints, horizon: int, effort: Effort) -> None:
        self.system, self.final, self.rule, self.horizon, self.effort = system, final, rule, horizon, effort

    def optimum(self, values: Floats, forever: float, maximise: bool) -> Bounds:
        """A row of bounds and choices for each step from 0 to the horizon. `values` may have a row for each too."""
        system, horizon, fixed = self.system, self.horizon, self.rule.dtype != bool
        lower = np.empty((horizon + 1, system.states))
        lower[:] = np.where(self.final, values, forever)
        upper = lower.copy()
        choice = self.rule.astype(np.int32) if fixed else np.tile(system.choice_start[:-1], (horizon + 1, 1))
        usable = np.ones(len(system.branch_start) - 1, bool) if fixed else self.rule
        chunk = 1 + 20_000_000 // len(system.target)
        for end in range(horizon, 0, -chunk):
            self.effort.deadline.check("backward induction")
            progress.report("Solving steps", horizon - end, horizon)
            first, tables = max(end - chunk, 0), (lower.ravel(), upper.ravel(), choice.ravel())
            run = _induct.sized((20 if system.uncertainty else 4) * (end - first) * len(system.target))
            run(system.graph, system.branch_weights, self.final, usable, fixed, maximise, first, end, *tables)
        return Bounds(lower, upper, choice)


def planner(
    system: System, final: Mask, rule: Mask | Ints, horizon: int | None, effort: Effort
) -> InfiniteHorizon | FiniteHorizon:
    """The solver for this horizon, or for none."""
    if horizon is not None:
        return FiniteHorizon(system, final, rule, horizon, effort)
    usable = rule if rule.dtype == bool else np.bincount(rule.ravel(), minlength=len(system.branch_start) - 1)
    return InfiniteHorizon(system, final, usable > 0, effort)


def check_room(limits: Limits, horizon: int | None, cells: int) -> None:
    """Refuse a horizon whose tables, of this many doubles a step, would not fit."""
    if horizon is not None:
        limits.check_memory(f"a horizon of {horizon:,} steps", 8 * cells * (horizon + 1))


@Kernel
def _induct(
    g: Graph,
    weights: BranchWeights,
    final: Buffer,
    usable: Buffer,
    fixed: int,
    maximise: int,
    first: int,
    end: int,
    lower: Buffer,
    upper: Buffer,
    choice: Buffer,
) -> int:
    """A state with no usable choice keeps the value that it has."""
    sign = -1.0 if maximise else 1.0
    for step in range(end - 1, first - 1, -1):
        row = step * g.states
        for s in range(g.states):
            best_low = best_high = 1e308
            begin = choice[row + s] if fixed else g.choice_start[s]
            for c in range(begin, begin + 1 if fixed else g.choice_start[s + 1]):
                if usable[c] and not final[s]:
                    low, high = backup(g, weights, lower, upper, row + g.states, c, -1)
                    if -low < best_low if maximise else high < best_high:
                        choice[row + s] = c
                    best_low, best_high = min(best_low, sign * low), min(best_high, sign * high)
            if best_low < 1e308:
                lower[row + s], upper[row + s] = sign * best_low, sign * best_high
    return 0
