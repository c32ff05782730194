"""Shields for POMDPs, from the subset construction through the sure engines to the checker."""

from dataclasses import replace
from typing import Any

import numpy as np

from verishield.checking.supports import check_beliefs
from verishield.checking.verdict import Verdict
from verishield.kinds.sure import winning_region
from verishield.model.arrays import Mask, row_any
from verishield.model.pomdp import POMDP
from verishield.model.supports import START, Supports
from verishield.resources.deadline import Deadline
from verishield.shields.belief import BeliefShield, origin_of
from verishield.shields.registry import Inquiry, Kind, Request, require_accepted
from verishield.synthesis.graph import distances
from verishield.synthesis.supports import explore_supports
lazy from verishield.tracking.supports import SupportFollower


def _solve(pomdp: POMDP, request: Request) -> BeliefShield:
    """The most permissive sure shield that depends only on actions and observations."""
    mdp, engine, check, limits = pomdp.fully_observed, request.engine, request.check, request.limits
    deadline = Deadline(request.time_limit)
    seeing, seeing_rank = winning_region(mdp, engine, deadline, limits)
    supports, scores = explore_supports(pomdp, seeing, deadline, limits)
    permitted, rank = winning_region(supports.game(mdp.specification, mdp.layout), engine, deadline, limits)
    shield = BeliefShield(
        origin=origin_of(pomdp),
        model=pomdp,
        supports=supports,
        permitted=permitted,
        rank=rank,
        seeing=seeing,
        seeing_rank=seeing_rank,
        observations=pomdp.observations,
        observation_count=pomdp.sensor.observations,
        sees_start=pomdp.sees_start,
        engine=engine.replace("auto", "graph"),
        goal_reachable=None if mdp.goal is None else _reaches(supports, permitted, scores, mdp.goal[mdp.initial].any()),
    )
    if check:
        require_accepted(check_beliefs(pomdp, shield), "closed", "invariant", "maximal")
    return replace(shield, verified=check)


def _check(claim: BeliefShield, inquiry: Inquiry) -> Verdict:
    inquiry.require_plain()
    verdict = check_beliefs(claim.pomdp, claim)
    explains = verdict.parts["closed"] and verdict.parts["maximal"] and not verdict.parts["covers_initial"]
    return replace(verdict, counterexample=claim.why_not_initial()) if explains else verdict


def _reaches(supports: Supports, permitted: Mask, scores: Mask, starts_there: np.bool_) -> bool:
    """Every member of a support can occur, so a choice that scores in one member can reach the goal."""
    usable = permitted | (np.arange(len(permitted)) == START)
    steps = distances(supports.graph, row_any(supports.choice_start, permitted & scores), usable)
    return bool(starts_there or steps[START] >= 0)


def _follower(shield: BeliefShield, interface: Any) -> Any:
    return SupportFollower(shield, interface)


KIND = Kind(_solve, _check, BeliefShield.restored, _follower)
