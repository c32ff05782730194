"""`verify`: from any claim to its checker."""

import os
from dataclasses import replace
from typing import Any

from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.model.arrays import owners
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath
from verishield.shields.base import Certified
from verishield.shields.registry import Inquiry, is_given, kind_of
from verishield.shields.storage import claim_on, held_system
from verishield.shields.sure import SureShield
lazy from verishield.formats.conditions import Observe
lazy from verishield.kinds.symbolic import check_invariant


def verify(
    mdp: MDP | POMDP | System | StrPath,
    shield: Certified | StrPath | None = None,
    *,
    invariant: str | None = None,
    observe: Observe = None,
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
    A continuous shield's file holds its system, so it can be given alone, in the place of the model.
    """
    if isinstance(mdp, str | os.PathLike):
        shield = shield or mdp
        mdp = held_system(mdp)
    require_model(mdp)
    named = {"observe": observe, "never_block": never_block, "keep_reachable": keep_reachable}
    conditions = {name: value for name, value in named.items() if is_given(value)}
    verdict = _verdict(mdp, shield, invariant, Inquiry(conditions, z3, smtlib, Deadline(time_limit)))
    asked = mdp.specification
    reason = f"{verdict.reason.removesuffix('.')}{asked.caveat}{asked.meaning}." if verdict.holds else verdict.reason
    return replace(verdict, reason=reason)


def require_model(given: object) -> None:
    """Refuse an environment, or anything else, in the place of a model."""
    if not isinstance(given, MDP | POMDP | System):
        raise InputError(
            f"expected a model, not {given!r:.60}; from_env gives an environment's, as does env.shield.mdp"
        )


def _verdict(
    mdp: MDP | POMDP | System, shield: Certified | StrPath | None, invariant: str | None, inquiry: Inquiry
) -> Verdict:
    if isinstance(mdp, POMDP) and (inquiry.conditions or invariant is not None):
        raise mdp.refusal("an invariant or a side condition")
    if isinstance(mdp, System) and (shield is None or invariant is not None):
        raise InputError("a continuous system is verified with its shield, and takes no invariant")
    seen: Any = mdp.fully_observed
    seen.require_unsafe()
    if invariant is not None:
        if shield is not None or inquiry.conditions:
            raise InputError("give a shield, with any side conditions, or an invariant, but not both")
        return check_invariant(seen, invariant, inquiry)
    if shield is None:  # every action is allowed, whatever is seen
        claim: Certified = SureShield(origin=seen, permitted=~seen.listed().unsafe[owners(seen.layout.choice_start)])
    else:
        claim = claim_on(mdp, shield)
    verdict: Verdict = kind_of(claim.kind).check(claim, inquiry)
    return verdict
