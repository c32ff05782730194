"""The best probability of the goal for each risk.

The optimum mixes two deterministic policies. Each minimises P(no goal) + λ·P(unsafe) for some λ, and is found by
trying the slope between the best two so far, until the lines that the solutions give leave no room above them.

With uncertainty, risks are nature's worst and goals are nominal. The two do not lie on one curve, so λ is bisected.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.shields.risk import RiskBounds
from verishield.synthesis.goal import goal_system
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.stages import planner

TOLERANCE = 1e-7
"""How far below the optimum the probability of the goal may stay."""
MAX_PLANS = 60
NARROW = 1.03
"""With uncertainty, the ratio of two values of λ between which no further one is tried."""


class Plan(NamedTuple):
    """A policy, by row and place, with a budget that is enough to follow it and a lower bound on its goal."""

    slope: float
    choice: Ints
    risk: Floats
    goal: Floats


class Mixture(NamedTuple):
    """For each initial state: the goal of the best mixture within a risk, and its two plans."""

    goal: Floats
    low: Ints
    high: Ints


class Tradeoff:
    """A growing pool of plans, of which the first is the safest policy. After the goal every plan follows that one."""

    def __init__(self, bounds: RiskBounds, effort: Effort) -> None:
        self.mdp, self.horizon, self.effort = bounds.mdp, bounds.horizon, effort._replace(rationals=False)
        self.system, self.goal = goal_system(self.mdp)
        copies = self.system.states // self.mdp.states
        self.least = np.tile(bounds.above.values, copies)
        self.unsafe = np.tile(self.mdp.unsafe, copies) & ~self.goal
        self.final = self.goal | self.unsafe
        self.everything = np.ones(len(self.system.branch_start) - 1, bool)
        self.free = planner(self.system, self.final, self.everything, self.horizon, self.effort)
        safest = np.tile(self.system.choice_start[:-1], (len(self.least), 1))
        safest[:, : self.mdp.states] = bounds.choice
        self.plans = [self._evaluate(np.inf, safest)._replace(risk=self.least)]
        self.lines: dict[float, Floats] = {}
        """For each λ tried: no policy from an initial state has a goal above its entry plus λ times its risk."""

    def _evaluate(self, slope: float, choice: Ints) -> Plan:
        """The budget is a little more than the risk, which keeps it clear of u however the two were rounded."""
        chain = planner(self.system, self.final, choice, self.horizon, self.effort)
        risk = chain.optimum(self.least, 0.0, maximise=False).upper
        risk = np.minimum(risk * (1 + 4 * self.effort.gap) + 1e-300 * (risk > 0), 1)
        if self.system.uncertainty:
            chain = planner(self.system.nominal, self.final, choice, self.horizon, self.effort)
        goal = chain.optimum(self.goal.astype(float), 0.0, maximise=True).lower
        return Plan(slope, np.where(self.final, -1, choice).astype(np.int32), risk, goal)

    def _try(self, slope: float) -> Plan:
        best = self.free.optimum(slope * self.least + self.unsafe, 1.0, maximise=False)
        self.lines[slope] = 1 - best.lower[0, self.mdp.initial]
        plan = self._evaluate(slope, best.choice)
        if np.all(plan.risk >= self.least):
            self.plans = sorted([*self.plans, plan], key=lambda plan: -plan.slope)
        return plan

    def refine(self, risk: float, tolerance: float = TOLERANCE) -> None:
        """Add plans until this risk's optimum is known, or time is over."""
        with suppress(UndecidedError):
            if self.system.uncertainty:
                self._bisect(risk)
                if self.mixture(risk).goal.max() <= TOLERANCE:  # nature can withhold the goal from every policy alike
                    self.plans = self.plans[:1]
                    self.free = planner(self.system.nominal, self.final, self.everything, self.horizon, self.effort)
                    self._bisect(risk)
            while not self.system.uncertainty and len(self.lines) < MAX_PLANS:
                self.effort.deadline.check("the search for the goal")
                progress.report("Trading goal against risk", len(self.lines))
                mixture = self.mixture(risk)
                room = self.ceiling(risk) - mixture.goal
                slopes = (self._slope(mixture, int(i)) for i in np.argsort(-room)[:100] if room[i] > tolerance)
                slope = next(
                    (x for x in slopes if x > 1e-10 and all(abs(x - old) > 1e-7 * x for old in self.lines)), None
                )
                if slope is None:
                    return
                self._try(slope)

    def _bisect(self, risk: float) -> None:
        bold, shy = 1e-3, 1e9
        slope = bold
        while shy > NARROW * bold:
            self.effort.deadline.check("the search for the goal")
            progress.report("Trading goal against risk", len(self.lines))
            if self._try(slope).risk[0, self.mdp.initial].max() <= risk:
                shy = slope
            else:
                bold = slope
            slope = (bold * shy) ** 0.5

    def _slope(self, mixture: Mixture, i: int) -> float:
        low, high, state = self.plans[mixture.low[i]], self.plans[mixture.high[i]], self.mdp.initial[i]
        if high is low:
            return min(self.lines, default=1.0) / 1000
        return min(
            float((high.goal[0, state] - low.goal[0, state]) / (high.risk[0, state] - low.risk[0, state])), 1e100
        )

    def mixture(self, risk: float) -> Mixture:
        """The best that the plans reach within a risk that is at least the least."""
        initial, columns = self.mdp.initial, np.arange(len(self.mdp.initial))
        risks, goals = np.array([(plan.risk[0, initial], plan.goal[0, initial]) for plan in self.plans]).swapaxes(0, 1)
        risks[0] = np.minimum(risks[0], risk)
        best = Mixture(np.full(len(initial), -1.0), *np.zeros((2, len(initial)), np.intp))
        for low in range(len(self.plans)):
            fits = risks[low] <= risk
            bolder = fits & (risks > risk) & (goals > goals[low] + 1e-8)
            slopes = np.divide(goals - goals[low], np.maximum(risks - risks[low], 1e-200), 0 * goals, where=bolder)
            high = np.where(bolder.any(axis=0), slopes.argmax(axis=0), low)
            goal = goals[low] + slopes[high, columns] * (risk - risks[low])
            better = fits & (goal > best.goal + 1e-12)
            best.goal[better], best.low[better], best.high[better] = goal[better], low, high[better]
        return best

    def ceiling(self, risk: float) -> Floats:
        """For each initial state, a probability of the goal that no policy within this risk exceeds."""
        ceiling = np.ones(len(self.mdp.initial))
        for slope, line in self.lines.items():
            ceiling = np.minimum(ceiling, line + slope * risk)
        return ceiling

    def possible(self, risk: float) -> Floats:
        """The optimum for each initial state, or an upper bound where it was not reached."""
        reached, ceiling = self.mixture(risk).goal, self.ceiling(risk)
        return np.where(ceiling - reached <= 10 * TOLERANCE, reached, ceiling)
