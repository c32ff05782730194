"""The budget shield."""

from dataclasses import replace

from verishield.checking.risk import check_budget
from verishield.checking.verdict import Verdict
from verishield.errors import InfeasibleError, InputError, UndecidedError
from verishield.io.numerals import text_below
from verishield.kinds.risk import checked_risk, fine_effort, unchecked_risk
from verishield.kinds.sure import deadline_after_listing, follow_states
from verishield.model.mdp import MDP
from verishield.model.rationals import probability
from verishield.resources.limits import check_horizon
from verishield.shields.budget import BudgetShield
from verishield.shields.registry import Inquiry, Kind, Request, require_accepted
from verishield.synthesis.risk import made_exact
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.stages import check_room
from verishield.synthesis.values.system import GAP
lazy from verishield.synthesis.budget import budget_shield


def _solve(mdp: MDP, request: Request) -> BudgetShield:
    """A budget that lies between the bounds on the least risk is decided in rationals."""
    options, engine, check, limits = request.options, request.engine, request.check, request.limits
    if "lottery" in options and "risk" not in options:
        raise InputError("a lottery draws the budget, so it needs a risk")
    budget, horizon = probability("the risk", options.get("risk", 0)), options.get("horizon")
    check_horizon(horizon)
    deadline = deadline_after_listing(mdp, request)
    check_room(limits, horizon, (4 if mdp.goal is None else 12) * (mdp.choices + 4 * mdp.states))
    bounds = unchecked_risk(mdp, horizon, engine, fine_effort(deadline), limits)
    if not replace(bounds, gap=GAP).converged:
        bounds = unchecked_risk(mdp, horizon, engine, Effort(GAP, deadline), limits) if deadline.left else bounds
    bounds = replace(bounds, gap=GAP)
    if bounds.enclosure[0] <= budget < bounds.enclosure[1]:
        try:
            bounds = made_exact(bounds, deadline)
        except UndecidedError as error:
            least = checked_risk(bounds, True)
            raise UndecidedError(f"the least risk is {least}, and so is the budget; {error}") from None
    if budget < bounds.enclosure[0]:
        message = f"the least risk is {bounds}, which is more than {text_below(budget, 12)}"
        raise InfeasibleError(message, checked_risk(bounds, check))
    shield = budget_shield(bounds, budget, "lottery" in options, engine.replace("auto", "graph"), fine_effort(deadline))
    if check:
        require_accepted(check_budget(shield))
    return replace(shield, verified=check, bounds=replace(bounds, verified=check))


def _check(shield: BudgetShield, inquiry: Inquiry) -> Verdict:
    inquiry.require_plain()
    return check_budget(shield)


KIND = Kind(_solve, _check, BudgetShield.restored, follow_states)
