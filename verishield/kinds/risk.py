"""Bounds on the least risk. They are a claim with a certificate, and no shield."""

from contextlib import suppress
from dataclasses import replace

from verishield.checking.risk import check_risk
from verishield.checking.verdict import Verdict
from verishield.errors import InputError, UndecidedError
from verishield.kinds.sure import deadline_after_listing, winning_region
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits, check_horizon
from verishield.shields.registry import Inquiry, Kind, Request, require_accepted
from verishield.shields.risk import RiskBounds
from verishield.synthesis.risk import least_risk, made_exact
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.stages import check_room
from verishield.synthesis.values.system import GAP

FINE_GAP = 1e-9
"""The gap behind a budget shield, so that little of a budget is lost to the bounds."""


def fine_effort(deadline: Deadline) -> Effort:
    """As close as doubles readily come."""
    return Effort(FINE_GAP, deadline, rationals=False, enough=GAP / 2)


def unchecked_risk(mdp: MDP, horizon: int | None, engine: str, effort: Effort, limits: Limits) -> RiskBounds:
    """Bounds that the checker has not seen."""
    check_horizon(horizon)
    check_room(limits, horizon, 3 * mdp.states)
    return least_risk(
        mdp, *winning_region(mdp, engine, effort.deadline, limits), None if horizon is None else int(horizon), effort
    )


def checked_risk(bounds: RiskBounds, check: bool) -> RiskBounds:
    """The bounds once the checker has accepted them, if it is to be asked."""
    if check:
        require_accepted(check_risk(bounds))
    return replace(bounds, verified=check)


def _solve(mdp: MDP, request: Request) -> RiskBounds:
    horizon, gap = request.options.get("horizon"), request.options.get("gap", GAP)
    if not 1e-12 <= gap <= 1:
        raise InputError(f"the gap must be from 1e-12 to 1, not {gap}; for no gap, ask for the exact risk")
    effort = Effort(gap, deadline_after_listing(mdp, request))
    bounds = unchecked_risk(mdp, horizon, "graph", effort, request.limits)
    drowned = mdp.uncertainty and horizon is not None and not bounds.converged  # 1 − Σ lows can drown in rounding
    if request.options.get("exact") or drowned:
        with suppress(UndecidedError):
            bounds = made_exact(bounds, effort.deadline)
    return checked_risk(bounds, request.check)


def _check(bounds: RiskBounds, inquiry: Inquiry) -> Verdict:
    inquiry.require_plain()
    return check_risk(bounds)


KIND = Kind(_solve, _check, RiskBounds.restored)
