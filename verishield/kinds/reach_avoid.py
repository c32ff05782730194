"""The reach-avoid shield."""

from dataclasses import replace

from verishield.checking.reach_avoid import check_reach_avoid
from verishield.checking.verdict import Verdict
from verishield.kinds.sure import deadline_after_listing, follow_states, sure_shield
from verishield.model.mdp import MDP
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.registry import Inquiry, Kind, Request, require_accepted
from verishield.synthesis.reach_avoid import reach_avoid


def _solve(mdp: MDP, request: Request) -> ReachAvoidShield:
    """The most permissive part of the sure shield under which the goal stays reachable with probability 1."""
    deadline = deadline_after_listing(mdp, request)
    mdp.require_goal()
    sure = sure_shield(mdp, request, deadline)
    before, distance = reach_avoid(sure, deadline)
    shield = ReachAvoidShield(origin=mdp, sure=sure, before=before, distance=distance, engine=sure.engine)
    if request.check:
        require_accepted(check_reach_avoid(shield), "invariant", "keeps_goal")
    return replace(shield, verified=request.check, best_goal=shield.share_inside())


def _check(shield: ReachAvoidShield, inquiry: Inquiry) -> Verdict:
    inquiry.require_plain()
    return check_reach_avoid(shield)


KIND = Kind(_solve, _check, ReachAvoidShield.restored, follow_states)
