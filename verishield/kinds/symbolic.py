"""The sure shield of a program whose states are not listed."""

from dataclasses import replace
from typing import Any

from verishield.checking.symbolic import COVERS, Claim
from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.kinds.sure import check_sure
from verishield.model.mdp import MDP
from verishield.model.programs import program_of
from verishield.resources.deadline import Deadline
from verishield.resources.files import replacing
from verishield.shields.registry import Inquiry, Kind, Request, require_accepted
from verishield.shields.symbolic import SymbolicShield
lazy from verishield.synthesis.symbolic.engine import symbolic_shield
lazy from verishield.synthesis.symbolic.faults import sound_domain
lazy from verishield.tracking.program import ProgramFollower


def _solve(mdp: MDP, request: Request) -> SymbolicShield:
    mdp.require_unsafe()
    shield = symbolic_shield(mdp, deadline := Deadline(request.time_limit))
    if request.check:
        verdict = _check(shield, Inquiry(deadline=deadline))
        require_accepted(verdict, *verdict.parts.keys() - {COVERS})
    return replace(shield, verified=request.check)


def _check(shield: SymbolicShield, inquiry: Inquiry) -> Verdict:
    """From its certificate alone. Side conditions need the states."""
    if inquiry.conditions:
        return check_sure(shield.listed(), inquiry)
    return _decide(Claim(shield.model, shield.domain, shield.region, shield.rules), shield.layers, inquiry)


def check_invariant(mdp: MDP, invariant: str, inquiry: Inquiry) -> Verdict:
    """Whether a user's set holds the initial states, is safe, and can be kept."""
    if not isinstance(invariant, str):
        raise InputError(f"an invariant is a PRISM expression, such as 'x>0', not {invariant!r:.60}")
    source, deadline = program_of(mdp), inquiry.deadline
    region, domain = source.condition("--invariant", invariant, deadline), sound_domain(source, deadline)
    return _decide(Claim(source.symbolic(deadline), domain, domain & region, None), None, inquiry)


def _decide(claim: Claim, layers: Any, inquiry: Inquiry) -> Verdict:
    if inquiry.smtlib is not None:
        with replacing(inquiry.smtlib) as stream:
            stream.write(claim.query().encode())
    return claim.check(layers, inquiry.deadline)


def _follower(shield: SymbolicShield, interface: Any) -> Any:
    return ProgramFollower(shield, interface)


KIND = Kind(_solve, _check, SymbolicShield.restored, _follower)
