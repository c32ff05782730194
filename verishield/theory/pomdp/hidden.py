"""A PON-MDP whose change-points are unknown, as a POMDP: the segment is one more thing that the agent does not see."""

from dataclasses import replace

import numpy as np

from verishield.errors import InputError
from verishield.formats.arrays import from_arrays
from verishield.formats.hazards import require_unsafe
from verishield.formats.observations import with_observations
from verishield.formats.selection import Selector, States, describe
from verishield.model.mdp import Specification
from verishield.model.names import Listed
from verishield.model.pomdp import POMDP
from verishield.resources.limits import Limits
from verishield.theory.pomdp.model import PONMDP

SWITCHING = "any", "ordered"
_SOURCE = "PON-MDP"


def from_ponmdp(
    model: PONMDP, *, unsafe: States = None, goal: States = None, switching: str = "any", limits: Limits | None = None
) -> POMDP:
    """The POMDP whose shield holds wherever the change-points are, and past the horizon.

    With "any", every step may be in any segment. With "ordered", an episode starts in the first segment and goes
    through them in order, which lets the shield allow more. A state is (state, segment), unless there is one segment.
    Its probabilities draw the next segment uniformly, and no guarantee rests on that.
    """
    from scipy import sparse

    if not isinstance(model, PONMDP):
        raise InputError(f"expected a PONMDP, not {model!r:.60}")
    if switching not in SWITCHING:
        raise InputError(f"switching is {' or '.join(map(repr, SWITCHING))}, not {switching!r}")
    require_unsafe(_SOURCE, unsafe, "pass unsafe= a Boolean mask or a list of states")
    limits, selector = limits or Limits(), Selector(_SOURCE, range(model.states))
    segments, size = len(model.transitions), len(model.transitions) * model.states
    branches = int(np.count_nonzero(model.transitions)) * (segments if switching == "any" else 2)
    limits.check_model(_SOURCE, size, size * model.actions, branches, extra=100 * branches)
    follows = np.ones((segments, segments)) if switching == "any" else np.eye(segments) + np.eye(segments, k=1)
    moves = sparse.vstack(
        [
            sparse.kron(sparse.coo_array(row[None] > 0), _divided(own, row.sum()).reshape(-1, model.states), "coo")
            for row, own in zip(follows, model.transitions, strict=True)
        ]
    )
    opening = np.ones(segments) if switching == "any" else np.eye(segments)[0]
    mdp = from_arrays(
        moves,
        "sas",
        unsafe=np.tile(selector.mask("unsafe", unsafe), segments),
        goal=None if goal is None else np.tile(selector.mask("goal", goal), segments),
        initial=np.kron(opening, _divided(model.initial, opening.sum())),
        rewards=np.tile(model.rewards, (segments, 1)),
        limits=limits,
    )
    pomdp = with_observations(mdp, model.emissions.reshape(size, -1))
    names = Listed([(state, segment) for segment in range(segments) for state in range(model.states)])
    layout = mdp.layout if segments == 1 else replace(mdp.layout, states=names)
    asked = Specification(_SOURCE, describe(unsafe), describe(goal), {"switching": switching})
    return replace(pomdp, fully_observed=replace(mdp, specification=asked, layout=layout))


def _divided(chances: np.ndarray, count: float) -> np.ndarray:
    """What is positive stays so, however small."""
    return np.where(chances > 0, np.maximum(chances / count, 1e-300), 0)
