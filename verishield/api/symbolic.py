"""Joins the symbolic engine and its checker, and decides when `auto` turns to them."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from verishield.checking.verdict import Verdict
from verishield.errors import CertificateError, InputError, UndecidedError
from verishield.model.mdp import MDP
from verishield.model.programs import ProgramMDP, program_of
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath, replacing

if TYPE_CHECKING:  # `auto` comes here for small models too, which should not pay for these imports
    from verishield.checking.symbolic import Claim
    from verishield.shields.symbolic import SymbolicShield

FIRST_TRY = 20.0
"""The seconds that `auto` gives the symbolic engine on a guess that the model is vast, before it lists after all."""


def checked_shield(mdp: MDP, check: bool, deadline: Deadline) -> "SymbolicShield":
    """The symbolic engine's shield."""
    from verishield.checking.symbolic import COVERS
    from verishield.synthesis.symbolic.engine import symbolic_shield

    mdp.require_unsafe()
    shield = symbolic_shield(mdp, deadline)
    if check:
        verdict = verify_shield(shield, None, deadline)
        if not all(holds for part, holds in verdict.parts.items() if part != COVERS):
            raise CertificateError(f"the checker rejected the symbolic engine's shield; please report it. {verdict}")
    return replace(shield, verified=check)


def unless_listed(mdp: MDP, check: bool, time_limit: float) -> "SymbolicShield | None":
    """A symbolic shield if the model seems, or turns out, too large to list. Otherwise the model is listed."""
    if not isinstance(mdp, ProgramMDP) or mdp.is_listed:
        return None
    mdp.require_unsafe()
    try:
        if mdp.is_vast():
            with suppress(UndecidedError):
                return checked_shield(mdp, check, Deadline(min(FIRST_TRY, time_limit)))
        mdp.list_states()
    except UndecidedError as error:
        too_large = str(error)
    else:
        return None
    try:
        return checked_shield(mdp, check, Deadline(time_limit))
    except UndecidedError as error:
        raise UndecidedError(f"{too_large}. Without listing, {error}") from None


def verify_shield(shield: "SymbolicShield", smtlib: StrPath | None, deadline: Deadline) -> Verdict:
    """Check a symbolic shield from its certificate alone."""
    from verishield.checking.symbolic import Claim

    claim = Claim(shield.model, shield.domain, shield.region, shield.rules)
    _write(claim, smtlib)
    return claim.check(shield.layers, deadline)


def verify_invariant(mdp: MDP, invariant: str, smtlib: StrPath | None, deadline: Deadline) -> Verdict:
    """Whether a user's set holds the initial states, is safe, and can be kept."""
    from verishield.checking.symbolic import Claim
    from verishield.synthesis.symbolic.faults import sound_domain

    if not isinstance(invariant, str):
        raise InputError(f"an invariant is a PRISM expression, such as 'x>0', not {invariant!r:.60}")
    source = program_of(mdp)
    region, domain = source.condition("--invariant", invariant, deadline), sound_domain(source, deadline)
    claim = Claim(source.symbolic(deadline), domain, domain & region, None)
    _write(claim, smtlib)
    return claim.check(None, deadline)


def _write(claim: "Claim", path: StrPath | None) -> None:
    if path is not None:
        with replacing(path) as stream:
            stream.write(claim.query().encode())
