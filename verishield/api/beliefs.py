"""Shields for POMDPs, from the subset construction through the sure engines to the checker."""

import os
from dataclasses import replace

import numpy as np

from verishield.api.sure import require_accepted, winning_region
from verishield.checking.supports import check_beliefs
from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.model.arrays import Mask, row_any
from verishield.model.pomdp import POMDP
from verishield.model.supports import START, Supports
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits
from verishield.shields.base import Certified
from verishield.shields.belief import BeliefShield, origin_of
from verishield.shields.storage import load_shield
from verishield.shields.suffixes import is_table
from verishield.synthesis.graph import distances
from verishield.synthesis.supports import explore_supports


def belief_shield(pomdp: POMDP, engine: str, check: bool, deadline: Deadline, limits: Limits) -> BeliefShield:
    """The most permissive sure shield that depends only on actions and observations."""
    if engine == "symbolic":
        raise pomdp.refusal("the symbolic engine")
    mdp = pomdp.fully_observed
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


def belief_claim(pomdp: POMDP, shield: Certified | StrPath) -> BeliefShield:
    """A shield, or the one in a file, for this POMDP. One that reads the state is refused."""
    claim, place = shield, "the shield"
    if isinstance(shield, str | os.PathLike):
        if is_table(shield):
            raise pomdp.refusal("a table of states and actions")
        claim, place = load_shield(shield), os.fspath(shield)
    if not isinstance(claim, Certified):
        raise InputError(f"expected a shield or its file, not {shield!r:.60}")
    if not isinstance(claim, BeliefShield):
        raise pomdp.refusal(place)
    return claim.on(pomdp, place)


def verify_beliefs(pomdp: POMDP, shield: Certified | StrPath, query: bool) -> Verdict:
    """Check a belief shield, or its file, from scratch."""
    if query:
        raise InputError("the query for z3 is for a fully observed model; it would not cover the supports' closure")
    claim = belief_claim(pomdp, shield)
    verdict = check_beliefs(pomdp, claim)
    explains = verdict.parts["closed"] and verdict.parts["maximal"] and not verdict.parts["covers_initial"]
    return replace(verdict, counterexample=claim.why_not_initial()) if explains else verdict


def _reaches(supports: Supports, permitted: Mask, scores: Mask, starts_there: np.bool_) -> bool:
    """Every member of a support can occur, so a choice that scores in one member can reach the goal."""
    usable = permitted | (np.arange(len(permitted)) == START)
    steps = distances(supports.graph, row_any(supports.choice_start, permitted & scores), usable)
    return bool(starts_there or steps[START] >= 0)
