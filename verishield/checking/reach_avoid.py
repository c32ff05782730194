"""Checks a reach-avoid shield, one choice at a time."""

import numpy as np

from verishield.checking.exact import edges_vanish
from verishield.checking.invariance import check_invariance
from verishield.checking.rows import marked_rows, row_of
from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.shields.paths import Path
from verishield.shields.reach_avoid import ReachAvoidShield


def check_reach_avoid(shield: ReachAvoidShield) -> Verdict:
    """Its choices are the sure shield's; short of the goal they stay in the region; and one of them makes progress.

    An agent that picks among them at random then reaches the goal with probability 1, since the region is finite.
    """
    mdp, layout = shield.mdp, shield.mdp.layout
    if edges_vanish(mdp):
        cause = "needs every transition to have a positive lower bound, in every mode"
        raise InputError(f"{mdp.specification.source}: reach-avoid {cause}")
    safe = check_invariance(mdp, shield.sure.permitted, shield.sure.rank)
    state_of, done = row_of(layout.choice_start), mdp.require_goal()
    inside = marked_rows(layout.choice_start, shield.before)
    scores = done[mdp.target] | (False if mdp.goal_steps is None else mdp.goal_steps)
    covered = bool(inside[mdp.initial].all())
    seeking, source = shield.before & ~done[state_of], row_of(mdp.branch_start[layout.choice_start])
    nearer = scores | (shield.distance[mdp.target] < shield.distance[source])
    faults = {
        "misreports its region": shield.winning != inside,
        "allows an action that the sure shield blocks": marked_rows(
            layout.choice_start, shield.before & ~shield.sure.permitted
        ),
        "can leave the region short of the goal": marked_rows(
            layout.choice_start, seeking & marked_rows(mdp.branch_start, ~scores & ~inside[mdp.target])
        ),
        "allows nothing that nears the goal": inside
        & ~done
        & ~marked_rows(layout.choice_start, seeking & marked_rows(mdp.branch_start, nearer)),
    }
    found = next(((what, wrong) for what, wrong in faults.items() if wrong.any()), None)
    parts = {"invariant": safe.parts["invariant"], "keeps_goal": not found, "covers_initial": covered}
    if found:
        return Verdict(False, f"at state {layout.states[int(np.argmax(found[1]))]} the shield {found[0]}.", None, parts)
    if not safe.holds:
        return Verdict(False, safe.reason, safe.counterexample, parts)
    if not covered:
        state = int(mdp.initial[np.argmin(inside[mdp.initial])])
        reason = f"the initial state {layout.states[state]} is outside the region, so the goal is not sure from it."
        return Verdict(False, reason, Path.of(layout, [], state), parts)
    return Verdict(
        True, "no agent is ever unsafe, and the goal always stays reachable with probability 1.", None, parts
    )
