"""The probability of being safe at every step so far, computed and not sampled."""

import math
from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Floats, Ints, code_type
from verishield.model.expectation import extreme_mean
from verishield.model.mdp import MDP, Graph
from verishield.model.uncertainty import NO_NATURE, Nature
from verishield.native.kernel import Buffer, Kernel
from verishield.resources import progress
from verishield.resources.limits import Limits
from verishield.simulation.switching import Schedule

FLOOR = 1e-290
"""A positive chance of failing is never taken for less than this, and a chance of surviving below it is 0."""
_WORK = 20_000_000


class _Mixture(NamedTuple):
    """Each step follows `policy`, a weight for each choice, and gives the rest, `freedom`, to the adversary."""

    probability: Buffer
    policy: Buffer
    freedom: float
    unsafe: Buffer
    plan: Buffer
    """The adversary's choice, counted from its state's first: a row for each number of steps left, if `stride`."""
    stride: int
    nature: Nature = NO_NATURE
    paired: Buffer = NO_NATURE.low
    """With a nature, twice each branch's target."""


class Survival:
    """Survival curves of one model up to one horizon. Only `exact` follows the schedule."""

    def __init__(self, mdp: MDP, horizon: int, limits: Limits, schedule: Schedule | None = None) -> None:
        self.mdp, self.horizon, self.limits = mdp, horizon, limits
        self.schedule = schedule or Schedule.nominal(mdp)
        self.probability = self.schedule.chances[self.schedule.modes[0]]
        self.widest = int(np.diff(mdp.layout.choice_start).max())
        self.chunk = 2 * (1 + _WORK // (2 * mdp.transitions))

    def worst(self, shielded: Floats, freedom: float, keep_plan: bool = False) -> tuple[Floats, Ints]:
        """A lower bound for each horizon, over all base policies and initial states, and the policy that attains it."""
        mdp, horizon = self.mdp, self.horizon
        rows = horizon if keep_plan else 1
        self.limits.check_memory(
            f"the worst policy for {horizon:,} steps", rows * mdp.states * (1 + 3 * (self.widest > 256))
        )
        plan = np.zeros(max(rows, 1) * mdp.states, code_type(self.widest))
        mixture = _Mixture(self.probability, shielded, freedom, mdp.unsafe, plan, mdp.states * keep_plan)
        if mdp.uncertainty:
            mixture = mixture._replace(nature=mdp.uncertainty.nature, paired=(2 * mdp.target).astype(np.int32))
        values = np.zeros((2, mdp.states, 2))
        values[:] = np.c_[~mdp.unsafe, mdp.unsafe]
        curve = np.zeros((horizon + 1, 2))
        curve[0, 0] = 1
        for first in range(0, horizon, self.chunk):
            last = min(first + self.chunk, horizon)
            run = _backward.sized((4 + 16 * mixture.nature.modes) * (last - first) * mdp.transitions)
            run(mdp.graph, mixture, mdp.initial, len(mdp.initial), values.ravel(), first, last, curve.ravel())
            progress.report("Computing the worst case", last, horizon)
        # All terms are positive, so each step adds a relative error of at most one rounding for each operation.
        error = np.arange(horizon + 1) * (2 * (self.widest + int(np.diff(mdp.branch_start).max())) + 16) * math.ulp(1)
        survives, fails = curve.T
        from_failure = np.where(fails > 0, np.nextafter(1 - fails * (1 + error), 0), 1)
        return np.maximum(np.maximum(survives * (1 - error), from_failure), 0), plan.reshape(-1, mdp.states)

    def exact(self, policy: Floats, freedom: float = 0.0, plan: Ints | None = None) -> Floats:
        """Survival at each step from the initial distribution, under a policy and perhaps an adversary's plan."""
        mdp, horizon = self.mdp, self.horizon
        moves = np.zeros(mdp.states, np.uint8) if plan is None else plan.ravel()
        mixture = _Mixture(self.probability, policy, freedom, mdp.unsafe, moves, mdp.states * (plan is not None))
        mass, curve = np.zeros((2, mdp.states)), np.zeros((horizon + 1, 2))
        mass[0, mdp.initial], curve[0, 0] = mdp.initial_distribution, 1
        for first, last, mode in self.schedule.stretches(horizon, self.chunk):
            mixture = mixture._replace(probability=self.schedule.chances[mode])
            _forward.sized(2 * (last - first) * mdp.transitions)(
                mdp.graph, mixture, mass.ravel(), first, last, horizon, curve.ravel()
            )
            progress.report("Evaluating the policy", last, horizon)
        failed = np.cumsum(curve[:, 1])
        return np.where(failed < 0.5, 1 - failed, curve[:, 0])


@Kernel
def _backward(
    g: Graph, m: _Mixture, initial: Buffer, count: int, values: Buffer, first: int, last: int, curve: Buffer
) -> int:
    """`values` is two layers of a pair for each state: the least chance to survive and the greatest to fail.

    They sum to 1, but doubles keep their precision only near 0.
    """
    for step in range(first, last):
        old, new = 2 * g.states * (step & 1), 2 * g.states * (~step & 1)
        for s in range(g.states):
            if m.unsafe[s]:
                continue
            survives = fails = 0.0
            least, greatest, by_survival, by_failure, exposed = 2.0, -1.0, 0, 0, False
            for c in range(g.choice_start[s], g.choice_start[s + 1]):
                good = bad = worst = 0.0
                for b in range(g.branch_start[c], g.branch_start[c + 1]):
                    at = old + 2 * g.target[b]
                    good, bad = good + m.probability[b] * values[at], bad + m.probability[b] * values[at + 1]
                    worst = max(worst, values[at + 1])
                if m.nature.modes:
                    paired = Graph(g.states, g.choice_start, g.branch_start, m.paired)
                    good = extreme_mean(paired, m.nature, values, old, c, -1, -1.0)
                    bad = extreme_mean(paired, m.nature, values, old + 1, c, 1, 1.0)
                exposed = exposed or (worst > 0 and (m.freedom > 0 or m.policy[c] > 0))
                survives, fails = survives + m.policy[c] * good, fails + m.policy[c] * bad
                if good < least:
                    least, by_survival = good, c
                if bad > greatest:
                    greatest, by_failure = bad, c
            survives, fails = survives + m.freedom * least, fails + m.freedom * greatest
            values[new + 2 * s] = survives if survives > FLOOR else 0.0
            values[new + 2 * s + 1] = max(fails, FLOOR) if exposed else 0.0
            m.plan[step * m.stride + s] = (by_failure if greatest < 0.5 else by_survival) - g.choice_start[s]
        survives, fails = 1.0, 0.0
        for i in range(count):
            survives, fails = min(survives, values[new + 2 * initial[i]]), max(fails, values[new + 2 * initial[i] + 1])
        curve[2 * step + 2], curve[2 * step + 3] = survives, fails
    return 0


@Kernel
def _forward(g: Graph, m: _Mixture, mass: Buffer, first: int, last: int, horizon: int, curve: Buffer) -> int:
    """Push the safe mass on. `curve` gets a pair for each step: the mass still safe, and the mass just lost."""
    for step in range(first, last):
        old, new = g.states * (step & 1), g.states * (~step & 1)
        for s in range(g.states):
            here, mass[old + s] = mass[old + s], 0.0
            if here > FLOOR:
                planned = g.choice_start[s] + m.plan[(horizon - 1 - step) * m.stride + s]
                for c in range(g.choice_start[s], g.choice_start[s + 1]):
                    share = here * (m.policy[c] + (m.freedom if c == planned else 0.0))
                    for b in range(g.branch_start[c], g.branch_start[c + 1]):
                        mass[new + g.target[b]] += share * m.probability[b]
        safe = lost = 0.0
        for s in range(g.states):
            if m.unsafe[s]:
                lost, mass[new + s] = lost + mass[new + s], 0.0
            safe += mass[new + s]
        curve[2 * step + 2], curve[2 * step + 3] = safe, lost
    return 0
