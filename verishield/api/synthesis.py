"""`synthesise`: from what is asked to the kind of shield that gives it."""

from typing import TYPE_CHECKING, Any

from verishield.api.conditions import constrained_shield, side_conditions
from verishield.api.sure import reach_avoid_shield, sure_shield, with_best_goal
from verishield.api.symbolic import checked_shield, unless_listed
from verishield.errors import InputError
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.programs import ProgramMDP
from verishield.model.rationals import probability
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.limits import Limits

if TYPE_CHECKING:
    from verishield.formats.conditions import Observe


def synthesise(
    mdp: MDP | POMDP,
    engine: str = "auto",
    *,
    risk: object = None,
    lottery: bool = False,
    horizon: int | None = None,
    reach_avoid: bool = False,
    observe: "Observe" = None,
    never_block: object = None,
    keep_reachable: object = None,
    objective: str = "most",
    check: bool = True,
    time_limit: float = TIME_LIMIT,
    limits: Limits | None = None,
) -> Any:
    """A shield whose certificate the independent checker has accepted, unless `check` is off.

    By default it is the `SureShield`, under which no agent is ever unsafe. That is returned even if an initial state
    is losing: see `initial_winning`. With `reach_avoid` it is a `ReachAvoidShield`. With a `risk` or a `horizon` it is
    a `BudgetShield`, or `InfeasibleError` is raised. The engine "symbolic" gives a `SymbolicShield`, and so does "auto"
    for a PRISM model that is too large to list. A POMDP has a `BeliefShield`.

    `observe`, `never_block` and `keep_reachable` are side conditions. If no shield meets them, ConflictError says why.
    """
    deadline, limits = Deadline(time_limit), limits or Limits()
    if lottery and risk is None:
        raise InputError("a lottery draws the budget, so it needs a risk")
    plain = not reach_avoid and all(x is None for x in (risk, horizon, observe, never_block, keep_reachable))
    if isinstance(mdp, POMDP):
        from verishield.api.beliefs import belief_shield

        if not plain:
            raise mdp.refusal("a shield with a risk, a horizon, reach-avoid or side conditions")
        return belief_shield(mdp, engine, check, deadline, limits)
    if engine == "symbolic":
        if not plain:
            raise InputError("the symbolic engine makes sure shields, with no risk, horizon, reach-avoid or conditions")
        return checked_shield(mdp, check, deadline)
    if plain and engine == "auto" and (symbolic := unless_listed(mdp, check, time_limit)):
        return symbolic
    if isinstance(mdp, ProgramMDP) and mdp.list_states():
        deadline = Deadline(time_limit)  # the limit is on solving, not on listing
    if conditions := side_conditions(mdp, observe, never_block, keep_reachable):
        if risk is not None or horizon is not None or reach_avoid:
            raise InputError("side conditions are for the sure shield, with no risk, horizon or reach-avoid")
        return with_best_goal(constrained_shield(mdp, conditions, objective, engine, check, deadline, limits), deadline)
    if risk is not None or horizon is not None:
        from verishield.api.risk import shield_for_risk

        if reach_avoid:
            raise InputError("a reach-avoid shield takes no risk and has no horizon")
        budget = probability("the risk", 0 if risk is None else risk)
        return shield_for_risk(mdp, budget, horizon, lottery, engine, check, deadline, limits)
    sure = sure_shield(mdp, engine, check, deadline, limits)
    return reach_avoid_shield(sure, check, deadline) if reach_avoid else with_best_goal(sure, deadline)
