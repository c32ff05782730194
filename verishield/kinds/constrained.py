"""A sure shield under side conditions. Its file is that of any sure shield."""

from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.formats.conditions import read_conditions
from verishield.kinds.sure import (
    check_sure,
    deadline_after_listing,
    follow_states,
    sure_shield,
    with_best_goal,
)
from verishield.model.mdp import MDP
from verishield.shields.conflict import OBJECTIVES
from verishield.shields.constrained import ConstrainedShield
from verishield.shields.registry import KINDS, Inquiry, Kind, Request, require_accepted
from verishield.shields.sure import SureShield
lazy from verishield.synthesis.constrained.search import constrained_choices


def _solve(mdp: MDP, request: Request) -> SureShield:
    """Raises ConflictError if there is none."""
    deadline, objective = deadline_after_listing(mdp, request), request.options["objective"]
    if (conditions := read_conditions(mdp, *map(request.options.get, KINDS["constrained"]))) is None:
        return with_best_goal(sure_shield(mdp, request, deadline), deadline)
    if request.engine not in ("auto", "smt"):
        raise InputError(f"side conditions need the engine auto or smt, not {request.engine!r}")
    if objective not in OBJECTIVES:
        raise InputError(f"the objective is one of {', '.join(OBJECTIVES)}, not {objective!r}")
    permitted = constrained_choices(mdp, conditions, objective, deadline, request.limits)
    shield = ConstrainedShield(
        origin=mdp,
        permitted=permitted,
        engine="maxsmt",
        verified=request.check,
        conditions=conditions,
        objective=objective,
    )
    if request.check:
        require_accepted(_check(shield, Inquiry()))
    return with_best_goal(shield, deadline)


def _check(shield: ConstrainedShield, inquiry: Inquiry) -> Verdict:
    return check_sure(shield, inquiry, shield.conditions)


KIND = Kind(_solve, _check, SureShield.restored, follow_states)
