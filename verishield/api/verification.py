"""`verify`: from any claim to its checker."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from verishield.api.conditions import side_conditions
from verishield.api.symbolic import verify_invariant, verify_shield
from verishield.checking.conditions import check_conditions
from verishield.checking.invariance import check_invariance
from verishield.checking.verdict import Verdict
from verishield.errors import CertificateError, InputError
from verishield.model.arrays import owners
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath, replacing
from verishield.shields.base import Certified
from verishield.shields.constrained import ConstrainedShield
from verishield.shields.sure import SureShield
from verishield.shields.symbolic import SymbolicShield

if TYPE_CHECKING:
    from verishield.formats.conditions import Observe


def claim_on(mdp: MDP | POMDP, shield: Certified | StrPath) -> Certified:
    """A claim, or the one in a file, for this model."""
    if isinstance(mdp, POMDP):
        from verishield.api.beliefs import belief_claim

        return belief_claim(mdp, shield)
    if isinstance(shield, str | os.PathLike):
        from verishield.shields.storage import load_shield

        return load_shield(shield, mdp)
    if not isinstance(shield, Certified):
        raise InputError(f"expected a shield or its file, not {shield!r:.60}")
    return shield.on(mdp)


def _check_other(claim: Certified) -> Verdict:
    from verishield.checking.reach_avoid import check_reach_avoid
    from verishield.checking.risk import check_budget, check_risk
    from verishield.shields.budget import BudgetShield
    from verishield.shields.reach_avoid import ReachAvoidShield
    from verishield.shields.risk import RiskBounds

    checkers: dict[type, Callable[[Any], Verdict]] = {
        RiskBounds: check_risk,
        BudgetShield: check_budget,
        ReachAvoidShield: check_reach_avoid,
    }
    return checkers[type(claim)](claim)


def verify(
    mdp: MDP | POMDP,
    shield: Certified | StrPath | None = None,
    *,
    invariant: str | None = None,
    observe: "Observe" = None,
    never_block: object = None,
    keep_reachable: object = None,
    z3: bool = False,
    smtlib: StrPath | None = None,
    time_limit: float = TIME_LIMIT,
) -> Verdict:
    """Check a shield, or its file, from scratch. With none, ask whether the safe set is invariant under every action.

    With `z3`, the solver must prove invariance too. `smtlib` is a file to write that query to.
    Side conditions are checked too: those given here, or else a ConstrainedShield's own.
    `invariant` is a PRISM expression, in the place of a shield: does that set hold the initial states, is it safe,
    and can it be kept? That is decided without listing the model, and so is a symbolic shield's claim.
    """
    verdict = _verdict(mdp, shield, invariant, (observe, never_block, keep_reachable), z3, smtlib, time_limit)
    asked = mdp.specification
    reason = f"{verdict.reason.removesuffix('.')}{asked.caveat}{asked.meaning}." if verdict.holds else verdict.reason
    return replace(verdict, reason=reason)


def _verdict(
    mdp: MDP | POMDP,
    shield: Certified | StrPath | None,
    invariant: str | None,
    asked: tuple[Any, Any, Any],
    z3: bool,
    smtlib: StrPath | None,
    time_limit: float,
) -> Verdict:
    conditioned = any(x is not None for x in asked)
    if isinstance(mdp, POMDP):
        from verishield.api.beliefs import verify_beliefs

        if conditioned or invariant is not None:
            raise mdp.refusal("an invariant or a side condition")
        if shield is not None:
            return verify_beliefs(mdp, shield, z3 or smtlib is not None)
        mdp = mdp.fully_observed  # every action is allowed, whatever is seen
    mdp.require_unsafe()
    deadline = Deadline(time_limit)
    if invariant is not None:
        if shield is not None or conditioned:
            raise InputError("give a shield, with any side conditions, or an invariant, but not both")
        return verify_invariant(mdp, invariant, smtlib, deadline)
    if shield is None:
        shield = SureShield(origin=mdp, permitted=~mdp.unsafe[owners(mdp.layout.choice_start)])
    claim = claim_on(mdp, shield)
    if isinstance(claim, SymbolicShield):
        if not conditioned:
            return verify_shield(claim, smtlib, deadline)
        claim = claim.listed()
    if not isinstance(claim, SureShield):
        if z3 or smtlib is not None or side_conditions(mdp, *asked):
            raise InputError("side conditions and the query for z3 need a sure shield")
        return _check_other(claim)
    verdict = check_invariance(mdp, claim.permitted, claim.rank)
    own = claim.conditions if isinstance(claim, ConstrainedShield) else None
    if conditions := side_conditions(mdp, *asked) or own:
        verdict = check_conditions(mdp, claim.permitted, conditions, verdict)
    if not z3 and smtlib is None:
        return verdict
    from verishield.checking.query import invariance_query, z3_proves

    if smtlib is not None:
        with replacing(smtlib) as stream:
            stream.writelines(line.encode() for line in invariance_query(mdp, claim.permitted))
    if not z3:
        return verdict
    proved = z3_proves(mdp, claim.permitted, deadline)
    if proved != (verdict.parts["invariant"] and verdict.parts["covers_initial"]):
        raise CertificateError("z3 and the checker disagree, so nothing is claimed; please report it")
    return replace(verdict, parts={**verdict.parts, "z3": proved})
