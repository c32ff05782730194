"""Shields that take no risk, from their engines through the checker."""

from contextlib import suppress
from dataclasses import replace

from verishield.checking.invariance import check_invariance
from verishield.checking.verdict import Verdict
from verishield.errors import CertificateError, InputError, UndecidedError
from verishield.model.arrays import Ints, Mask
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.sure import SureShield
from verishield.synthesis import graph

ENGINES = "auto", "graph", "smt", "symbolic"


def require_accepted(verdict: Verdict, *parts: str) -> None:
    """Withhold a result of synthesis unless the checker accepts these parts of it, or else the whole."""
    if not (all(verdict.parts.get(part) for part in parts) if parts else verdict.holds):
        raise CertificateError(f"the checker rejected our own certificate; please report it. {verdict}")


def winning_region(mdp: MDP, engine: str, deadline: Deadline, limits: Limits) -> tuple[Mask, Ints]:
    """The admissible choices and the ranks, not yet checked."""
    mdp.require_unsafe()
    if engine not in ENGINES:
        raise InputError(f"the engine is one of {', '.join(ENGINES)}, not {engine!r}")
    if engine != "smt":
        return graph.winning_region(mdp.graph, mdp.unsafe)
    from verishield.synthesis import smt

    return smt.winning_region(mdp, deadline, limits)


def sure_shield(mdp: MDP, engine: str, check: bool, deadline: Deadline, limits: Limits) -> SureShield:
    """The most permissive sure shield."""
    permitted, rank = winning_region(mdp, engine, deadline, limits)
    if check:
        require_accepted(check_invariance(mdp, permitted, rank), "invariant", "maximal")
    return SureShield(
        origin=mdp, permitted=permitted, rank=rank, engine=engine.replace("auto", "graph"), verified=check
    )


def with_best_goal(shield: SureShield, deadline: Deadline) -> SureShield:
    """With `best_goal`, if there is a goal and time. An episode that starts outside W counts as missing the goal."""
    mdp = shield.mdp
    if mdp.goal is not None:
        from verishield.synthesis.goal import goal_bounds, initial_mean
        from verishield.synthesis.values.solver import Effort

        with suppress(UndecidedError):
            bounds = goal_bounds(mdp, shield.permitted, Effort(1e-9, deadline, enough=5e-7))
            if bounds.within(1e-6, mdp.initial):
                return replace(
                    shield, best_goal=initial_mean(mdp, bounds.lower[0, mdp.initial] * shield.winning[mdp.initial])
                )
    return shield


def reach_avoid_shield(sure: SureShield, check: bool, deadline: Deadline) -> ReachAvoidShield:
    """The most permissive part of a sure shield under which the goal stays reachable with probability 1."""
    from verishield.checking.reach_avoid import check_reach_avoid
    from verishield.synthesis.reach_avoid import reach_avoid

    sure.mdp.require_goal()
    before, distance = reach_avoid(sure, deadline)
    shield = ReachAvoidShield(origin=sure.mdp, sure=sure, before=before, distance=distance)
    if check:
        require_accepted(check_reach_avoid(shield), "invariant", "keeps_goal")
    return replace(shield, verified=check)
