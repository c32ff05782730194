"""The sure shield on a listed model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from verishield.checking.invariance import check_invariance
from verishield.checking.verdict import Verdict
from verishield.errors import CertificateError, InputError, UndecidedError
from verishield.model.arrays import Ints, Mask
from verishield.model.conditions import Conditions
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.files import replacing
from verishield.resources.limits import Limits
from verishield.shields.registry import KINDS, Inquiry, Kind, Request, require_accepted
from verishield.shields.sure import SureShield
from verishield.synthesis import graph
lazy from verishield.checking.conditions import check_conditions
lazy from verishield.checking.query import invariance_query, z3_proves
lazy from verishield.formats.conditions import read_conditions
lazy from verishield.synthesis import smt
lazy from verishield.synthesis.goal import goal_bounds, initial_mean
lazy from verishield.synthesis.values.solver import Effort
lazy from verishield.tracking.listed import StateFollower

ENGINES = "auto", "graph", "smt", "symbolic"


def deadline_after_listing(mdp: MDP, request: Request) -> Deadline:
    """The time limit is on solving, not on listing."""
    Deadline(request.time_limit)  # a bad limit is refused before the listing, which can be long
    mdp.require_unsafe()
    mdp.listed()
    return Deadline(request.time_limit)


def winning_region(mdp: MDP, engine: str, deadline: Deadline, limits: Limits) -> tuple[Mask, Ints]:
    """The admissible choices and the ranks, not yet checked."""
    mdp.require_unsafe()
    if engine not in ENGINES:
        raise InputError(f"the engine is one of {', '.join(ENGINES)}, not {engine!r}")
    if engine != "smt":
        return graph.winning_region(mdp.listed().graph, mdp.unsafe)
    return smt.winning_region(mdp.listed(), deadline, limits)


def sure_shield(mdp: MDP, request: Request, deadline: Deadline) -> SureShield:
    """The most permissive sure shield."""
    permitted, rank = winning_region(mdp, request.engine, deadline, request.limits)
    if request.check:
        require_accepted(check_invariance(mdp, permitted, rank), "invariant", "maximal")
    engine = request.engine.replace("auto", "graph")
    return SureShield(origin=mdp, permitted=permitted, rank=rank, engine=engine, verified=request.check)


def with_best_goal(shield: SureShield, deadline: Deadline) -> SureShield:
    """With `best_goal`, if there is a goal and time. An episode that starts outside W counts as missing the goal."""
    mdp = shield.mdp
    if mdp.goal is not None:
        with suppress(UndecidedError):
            bounds = goal_bounds(mdp, shield.permitted, Effort(1e-9, deadline, enough=5e-7))
            if bounds.within(1e-6, mdp.initial):
                return replace(
                    shield, best_goal=initial_mean(mdp, bounds.lower[0, mdp.initial] * shield.winning[mdp.initial])
                )
    return shield


def _solve(mdp: MDP, request: Request) -> SureShield:
    deadline = deadline_after_listing(mdp, request)
    shield = sure_shield(mdp, request, deadline)
    return with_best_goal(shield, deadline) if request.options.get("goal", True) else shield


def check_sure(shield: SureShield, inquiry: Inquiry, conditions: Conditions | None = None) -> Verdict:
    """The side conditions that are checked are those of the inquiry, or else these."""
    mdp, permitted = shield.mdp, shield.permitted
    verdict = check_invariance(mdp, permitted, shield.rank)
    if inquiry.conditions:
        conditions = read_conditions(mdp, *map(inquiry.conditions.get, KINDS["constrained"])) or conditions
    if conditions:
        verdict = check_conditions(mdp, permitted, conditions, verdict)
    if not inquiry.z3 and inquiry.smtlib is None:
        return verdict
    if inquiry.smtlib is not None:
        with replacing(inquiry.smtlib) as stream:
            stream.writelines(line.encode() for line in invariance_query(mdp, permitted))
    if not inquiry.z3:
        return verdict
    proved = z3_proves(mdp, permitted, inquiry.deadline)
    if proved != (verdict.parts["invariant"] and verdict.parts["covers_initial"]):
        raise CertificateError("z3 and the checker disagree, so nothing is claimed; please report it")
    return replace(verdict, parts={**verdict.parts, "z3": proved})


def follow_states(shield: Any, interface: Any) -> Any:
    """The follower of any shield on a listed model."""
    return StateFollower(shield.mdp, interface)


KIND = Kind(_solve, check_sure, SureShield.restored, follow_states)
