"""Checks that a sure shield meets its side conditions. Whether it is safe is for `invariance`."""

from dataclasses import replace

import numpy as np

from verishield.checking.invariance import NONE, _search
from verishield.checking.rows import marked_rows, row_of
from verishield.checking.verdict import Verdict
from verishield.model.arrays import Mask
from verishield.model.conditions import Conditions
from verishield.model.mdp import MDP


def check_conditions(mdp: MDP, permitted: Mask, conditions: Conditions, safety: Verdict) -> Verdict:
    """The verdict on safety, with the side conditions added to its claim."""
    bound = (marked_rows(mdp.layout.choice_start, permitted) & ~mdp.layout.terminal)[row_of(mdp.layout.choice_start)]
    faults = {
        "observe": _differs(mdp, permitted, bound, conditions),
        "never_block": _blocked(mdp, bound & ~permitted, conditions),
        "keep_reachable": _cut_off(mdp, permitted, conditions),
    }
    asked = conditions.observations, conditions.never_block, conditions.keep_reachable
    parts = {name: not fault if given else None for (name, fault), given in zip(faults.items(), asked, strict=True)}
    verdict = replace(safety, parts={**safety.parts, **parts})
    if not safety.holds:
        return verdict
    if fault := next(filter(None, faults.values()), None):
        return replace(verdict, holds=False, reason=f"the shield is safe, but {fault}.")
    return replace(verdict, reason=f"{safety.reason} The side conditions are met.")


def _differs(mdp: MDP, permitted: Mask, bound: Mask, conditions: Conditions) -> str | None:
    if conditions.observations is None:
        return None
    layout, state = mdp.layout, row_of(mdp.layout.choice_start)
    seen = conditions.observations.number[state]
    pair = seen.astype(np.int64) * len(layout.actions) + layout.action
    clashes = np.intersect1d(pair[bound & permitted], pair[bound & ~permitted])
    if not len(clashes):
        return None
    yes, no = (int(np.argmax(bound & (pair == clashes[0]) & side)) for side in (permitted, ~permitted))
    return (
        f"it allows {layout.action_name(yes)} in {layout.states[state[yes]]} and blocks it in "
        f"{layout.states[state[no]]}, which both look like {conditions.observations.name(int(seen[yes]))}"
    )


def _blocked(mdp: MDP, blocked: Mask, conditions: Conditions) -> str | None:
    for choices in conditions.never_block.values():
        for choice in np.flatnonzero(choices & blocked)[:1].tolist():
            state = mdp.layout.states[row_of(mdp.layout.choice_start)[choice]]
            return f"it blocks {mdp.layout.action_name(choice)} in {state}"
    return None


def _cut_off(mdp: MDP, permitted: Mask, conditions: Conditions) -> str | None:
    for words, states in conditions.keep_reachable.items():
        came_from, came_by, queue = (np.full(mdp.states, NONE, np.int32) for _ in range(3))
        queue[: len(mdp.initial)], search = mdp.initial, _search.sized(2 * mdp.transitions)
        if search(mdp.graph, permitted, states, len(mdp.initial), queue, came_from, came_by) == NONE:
            return f"allowed actions never lead to {words}"
    return None
