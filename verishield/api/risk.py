"""`risk`, the budget shields that rest on it, and the curve of goal against risk."""

from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from verishield.api.sure import require_accepted, winning_region
from verishield.checking.risk import check_budget, check_risk
from verishield.errors import InfeasibleError, InputError, UndecidedError
from verishield.io.numerals import text_below
from verishield.model.mdp import MDP
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits, check_horizon
from verishield.shields.budget import BudgetShield
from verishield.shields.risk import RiskBounds
from verishield.synthesis.risk import least_risk, made_exact
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.stages import check_room
from verishield.synthesis.values.system import GAP

FINE_GAP = 1e-9
"""The gap behind a budget shield, so that little of a budget is lost to the bounds."""


def _fine(deadline: Deadline) -> Effort:
    """As close as doubles readily come."""
    return Effort(FINE_GAP, deadline, rationals=False, enough=GAP / 2)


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
    if not 1e-12 <= gap <= 1:
        raise InputError(f"the gap must be from 1e-12 to 1, not {gap}; for no gap, ask for the exact risk")
    effort = Effort(gap, Deadline(time_limit))
    bounds = unchecked_risk(mdp, horizon, "graph", effort, limits or Limits())
    if exact or (mdp.uncertainty and horizon is not None and not bounds.converged):  # 1 − Σ lows can drown in rounding
        with suppress(UndecidedError):
            bounds = made_exact(bounds, effort.deadline)
    return _checked(bounds, check)


def unchecked_risk(mdp: MDP, horizon: int | None, engine: str, effort: Effort, limits: Limits) -> RiskBounds:
    """Bounds that the checker has not seen."""
    check_horizon(horizon)
    check_room(limits, horizon, 3 * mdp.states)
    return least_risk(
        mdp, *winning_region(mdp, engine, effort.deadline, limits), None if horizon is None else int(horizon), effort
    )


def _checked(bounds: RiskBounds, check: bool) -> RiskBounds:
    if check:
        require_accepted(check_risk(bounds))
    return replace(bounds, verified=check)


def shield_for_risk(
    mdp: MDP,
    budget: Fraction,
    horizon: int | None,
    lottery: bool,
    engine: str,
    check: bool,
    deadline: Deadline,
    limits: Limits,
) -> BudgetShield:
    """The budget shield. A budget that lies between the bounds on the least risk is decided in rationals."""
    from verishield.synthesis.budget import budget_shield

    check_horizon(horizon)
    check_room(limits, horizon, (4 if mdp.goal is None else 12) * (mdp.choices + 4 * mdp.states))
    bounds = unchecked_risk(mdp, horizon, engine, _fine(deadline), limits)
    if not replace(bounds, gap=GAP).converged:
        bounds = unchecked_risk(mdp, horizon, engine, Effort(GAP, deadline), limits) if deadline.left else bounds
    bounds = replace(bounds, gap=GAP)
    if bounds.enclosure[0] <= budget < bounds.enclosure[1]:
        try:
            bounds = made_exact(bounds, deadline)
        except UndecidedError as error:
            raise UndecidedError(f"the least risk is {_checked(bounds, True)}, and so is the budget; {error}") from None
    if budget < bounds.enclosure[0]:
        message = f"the least risk is {bounds}, which is more than {text_below(budget, 12)}"
        raise InfeasibleError(message, _checked(bounds, check))
    shield = budget_shield(bounds, budget, lottery, engine.replace("auto", "graph"), _fine(deadline))
    if check:
        require_accepted(check_budget(shield))
    return replace(shield, verified=check, bounds=replace(bounds, verified=check))


@dataclass(frozen=True)
class GoalCurve:
    """For each risk, from the least on: the probability of the goal that some policy reaches, and that none exceeds."""

    source: str
    horizon: int | None
    risks: list[float]
    reached: list[float]
    ceiling: list[float]

    def plot(self, path: StrPath | None = None, shield: BudgetShield | None = None) -> Any:
        """Goal against risk, as a matplotlib figure, with a shield's own point. It is saved, if a path is given."""
        from verishield.reports.goal import plot_goal_curve

        return plot_goal_curve(self, shield, path)


def goal_curve(
    mdp: MDP, horizon: int | None = None, *, time_limit: float = TIME_LIMIT, limits: Limits | None = None
) -> GoalCurve:
    """The best probability of the goal at each risk, up to the risk past which it does not rise."""
    from verishield.synthesis.goal import initial_mean
    from verishield.synthesis.tradeoff import Tradeoff

    mdp.require_goal()
    mdp.require_known("the curve of goal against risk")
    effort, limits = _fine(Deadline(time_limit)), limits or Limits()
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
