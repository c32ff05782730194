"""`risk`, and the curve of goal against risk."""

from dataclasses import dataclass

import numpy as np
lazy from matplotlib.figure import Figure

from verishield.kinds.risk import KIND, fine_effort, unchecked_risk
from verishield.model.mdp import MDP
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits, check_horizon
from verishield.shields.base import Shield
from verishield.shields.registry import Request
from verishield.shields.risk import RiskBounds
from verishield.synthesis.values.stages import check_room
from verishield.synthesis.values.system import GAP
lazy from verishield.plots.goal import plot_goal_curve
lazy from verishield.synthesis.goal import initial_mean
lazy from verishield.synthesis.tradeoff import Tradeoff


def risk(
    mdp: MDP,
    horizon: int | None = None,
    *,
    exact: bool = False,
    gap: float = GAP,
    check: bool = True,
    time_limit: float = TIME_LIMIT,
    limits: Limits | None = None,
) -> RiskBounds:
    """Proved bounds on the least probability of being unsafe, ever or within `horizon` steps, and a safest policy.

    If time runs out the bounds are sound but wider: see `converged`, and with `exact` see whether `exact` is None.
    """
    request = Request({"horizon": horizon, "exact": exact, "gap": gap}, "graph", check, time_limit, limits or Limits())
    bounds: RiskBounds = KIND.solve(mdp, request)
    return bounds


@dataclass(frozen=True)
class GoalCurve:
    """For each risk, from the least on: the probability of the goal that some policy reaches, and that none exceeds."""

    source: str
    horizon: int | None
    risks: list[float]
    reached: list[float]
    ceiling: list[float]

    def plot(self, path: StrPath | None = None, shield: Shield | None = None) -> Figure:
        """Goal against risk, as a matplotlib figure, with a shield's own point. It is saved, if a path is given."""
        own = (
            None
            if shield is None or shield.best_goal is None
            else (float(shield.guarantee.risk or 0), shield.best_goal)
        )
        return plot_goal_curve(self.source, self.horizon, self.risks, self.reached, self.ceiling, own, path)


def goal_curve(
    mdp: MDP, horizon: int | None = None, *, time_limit: float = TIME_LIMIT, limits: Limits | None = None
) -> GoalCurve:
    """The best probability of the goal at each risk, up to the risk past which it does not rise."""
    mdp.listed().require_goal()
    mdp.require_known("the curve of goal against risk")
    effort, limits = fine_effort(Deadline(time_limit)), limits or Limits()
    check_room(limits, check_horizon(horizon), 100 * mdp.states)
    bounds = unchecked_risk(mdp, horizon, "graph", effort, limits)
    tradeoff = Tradeoff(bounds, effort)
    tradeoff.refine(1.0, tolerance=2e-3)
    most = max(float(tradeoff.plans[-1].risk[0, mdp.initial].max()), bounds.upper)
    for value in np.linspace(bounds.upper, most, 17).tolist():
        tradeoff.refine(value, tolerance=2e-3)
    corners = [np.clip(plan.risk[0, mdp.initial].mean(), bounds.upper, most) for plan in tradeoff.plans]
    risks = np.unique(np.r_[np.linspace(bounds.upper, min(1, max(1.15 * most, most + 0.01)), 40), corners]).tolist()
    reached = [initial_mean(mdp, tradeoff.mixture(value).goal) for value in risks]
    return GoalCurve(
        mdp.specification.source, horizon, risks, reached, [initial_mean(mdp, tradeoff.ceiling(x)) for x in risks]
    )
