"""Shows with a few operations on arrays that a model's environment holds no surprise for another model's shield.

This is a shortcut for large models. It demands more than the search does, which runs if it fails.
"""

from contextlib import suppress

import numpy as np

from verishield.errors import InputError
from verishield.gym.dynamics import Dynamics
from verishield.gym.probabilities import intervals_key, stray
from verishield.model.arrays import Ints, Mask, owners, positions
from verishield.model.mdp import MDP, only_loops
from verishield.model.valuations import Valuations


def places(ours: MDP, theirs: MDP) -> Ints:
    """For each of their states, ours of the same name, or -1."""
    names, others = ours.layout.states, theirs.layout.states
    if isinstance(names, Valuations) and isinstance(others, Valuations):
        return names.places_of(others)
    found = np.full(theirs.states, -1)
    for state in range(theirs.states):
        with suppress(InputError):
            found[state] = -1 if (index := names.find(others[state])) is None else index
    return found


def embeds(ours: MDP, choices: Mask, world: Dynamics, place: Ints, whole: bool, weighs: bool) -> bool:
    """Whether the world's version of each of these choices has only our successors, with our hazards and endings.

    If `whole` it must have all of them and our goal, and if it `weighs`, our probabilities too.
    """
    theirs, layout, state_of = world.mdp, ours.layout, owners(ours.layout.choice_start)
    back, number = np.full(ours.states, -1), {str(name): i for i, name in enumerate(world.action_names)}
    back[place[place >= 0]] = np.flatnonzero(place >= 0)
    own = np.flatnonzero(choices & ~layout.terminal[state_of] & (back[state_of] >= 0))
    action = np.array([number.get(str(name), -1) for name in layout.actions])[layout.action[own]]
    if (action < 0).any() or not len(own) or np.count_nonzero(back >= 0) != np.count_nonzero(place >= 0):
        return False
    branches, start = positions(theirs.branch_start, world.tables.choice[back[state_of[own]] * len(number) + action])
    entered = np.r_[theirs.target[branches], theirs.initial]
    if not _labelled_alike(ours, world, entered, place[entered]):
        return False
    keys = owners(ours.branch_start).astype(np.int64) * ours.states + ours.target
    wanted, order = own[owners(start)] * ours.states + place[theirs.target[branches]], np.argsort(keys, kind="stable")
    same = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    if not np.array_equal(keys[same], wanted):
        return False
    if not whole:
        return True
    scores = theirs.goal_branches()[branches] & ~ours.unsafe[ours.target[same]]
    if not np.array_equal(np.diff(start), np.diff(ours.branch_start)[own]):
        return False
    if ours.goal is not None and not np.array_equal(ours.goal_branches()[same], scores):
        return False
    weight = np.zeros(ours.transitions, theirs.weight.dtype)
    weight[same] = theirs.weight[branches]
    return not weighs or admits(ours, own, theirs, weight)


def _labelled_alike(ours: MDP, world: Dynamics, entered: Ints, own: Ints) -> bool:
    """Their hazards are ours. Our safe endings are theirs, and theirs are ours or only loop."""
    if (own < 0).any():
        return False
    unsafe, terminal = ours.unsafe[own], ours.layout.terminal[own]
    loops, ends = only_loops(ours)[own], world.tables.ends[entered]
    return bool((unsafe | (~world.mdp.unsafe[entered] & np.where(ends, loops, ~terminal))).all())


def admits(ours: MDP, choices: Ints, theirs: MDP, weight: Ints) -> bool:
    """Whether our model admits, for each of these choices, their weights. `weight` has those by our branches."""
    if ours.uncertainty is None:
        used = positions(ours.branch_start, choices)[0]
        pairs = np.unique(ours.weight[used].astype(np.int64) * len(theirs.weights) + weight[used])
        if all(
            ours.weights[a] == theirs.weights[b] for a, b in (divmod(p, len(theirs.weights)) for p in pairs.tolist())
        ):
            return True
    rows = {}
    for branches in map(range, ours.branch_start[choices].tolist(), ours.branch_start[choices + 1].tolist()):
        rows[intervals_key(ours, branches), weight[branches.start : branches.stop].tobytes()] = branches
    return all(
        stray(ours, branches, [theirs.weights[code] for code in weight[branches].tolist()]) is None
        for branches in rows.values()
    )
