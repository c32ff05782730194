"""Shields under side conditions: from the solver to the checker."""

from typing import TYPE_CHECKING

from verishield.api.sure import sure_shield
from verishield.checking.conditions import check_conditions
from verishield.checking.invariance import check_invariance
from verishield.errors import CertificateError, InputError
from verishield.model.conditions import Conditions
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.shields.constrained import OBJECTIVES, ConstrainedShield

if TYPE_CHECKING:
    from verishield.formats.conditions import Observe


def side_conditions(mdp: MDP, observe: "Observe", never_block: object, keep_reachable: object) -> Conditions | None:
    """None if there are none."""
    if observe is None and never_block is None and keep_reachable is None:
        return None
    from verishield.formats.conditions import read_conditions

    return read_conditions(mdp, observe, never_block, keep_reachable)


def constrained_shield(
    mdp: MDP, conditions: Conditions, objective: str, engine: str, check: bool, deadline: Deadline, limits: Limits
) -> ConstrainedShield:
    """Raises ConflictError if there is none."""
    from verishield.synthesis.constrained.search import constrained_choices

    mdp.require_unsafe()
    if engine not in ("auto", "smt"):
        raise InputError(f"side conditions need the engine auto or smt, not {engine!r}")
    if objective not in OBJECTIVES:
        raise InputError(f"the objective is one of {', '.join(OBJECTIVES)}, not {objective!r}")
    permitted = constrained_choices(mdp, conditions, objective, deadline, limits)
    if check and not (verdict := check_conditions(mdp, permitted, conditions, check_invariance(mdp, permitted, None))):
        raise CertificateError(f"the checker rejected the shield under side conditions; please report it. {verdict}")
    widest = sure_shield(mdp, "graph", False, deadline, limits)
    return ConstrainedShield(
        origin=mdp,
        permitted=permitted,
        engine="maxsmt",
        verified=check,
        conditions=conditions,
        widest=widest,
        objective=objective,
    )
