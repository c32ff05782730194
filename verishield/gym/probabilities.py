"""Whether a model admits the probabilities that an environment draws from."""

from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

from verishield.model.mdp import MDP
from verishield.model.rationals import exact
from verishield.resources.memo import Memo
from verishield.tracking.follower import Step

_exact = lru_cache(4096, typed=True)(exact)


def misweighted(mdp: MDP, outcomes: Sequence[tuple[Any, Step]], agreed: Memo[Hashable, bool]) -> str | None:
    """How the probabilities of all of one choice's outcomes differ from the model's. `agreed` has rows that do not."""
    branches = mdp.branches(outcomes[0][1].choice)
    shares = tuple((p, type(p), step.branch - branches.start) for p, step in outcomes)
    key: Any = shares, intervals_key(mdp, branches)
    if key in agreed:
        return None
    weights = [Fraction()] * len(branches)
    for probability, _, offset in shares:
        weights[offset] += _exact(probability)
    if (place := stray(mdp, branches, weights)) is None:
        agreed.keep(key, True)
        return None
    low, high = mdp.intervals.bounds(0, branches)[place]
    target, share = mdp.layout.states[mdp.target[branches[place]]], _text(weights[place] / sum(weights))
    return (
        f"the environment goes to {target} with probability {share}, "
        f"and the model with {_text(low)}{f' to {_text(high)}' * (low < high)}"
    )


def _text(probability: Fraction) -> str:
    return str(probability) if probability.denominator < 1000 else repr(float(probability))


def intervals_key(mdp: MDP, branches: range) -> bytes:
    """The same for choices of one model that have the same probabilities, in the same order."""
    span, given = slice(branches.start, branches.stop), mdp.uncertainty
    return mdp.weight[span].tobytes() if given is None else given.low[:, span].tobytes() + given.high[:, span].tobytes()


def stray(mdp: MDP, branches: range, weights: Sequence[Fraction]) -> int | None:
    """None if some mode admits these weights for a choice. Else the place of a branch that the first mode does not."""
    total, strays = sum(weights), []
    for mode in range(len(mdp.intervals.modes)):
        bounds = enumerate(mdp.intervals.bounds(mode, branches))
        strays.append(next((i for i, (low, high) in bounds if not low * total <= weights[i] <= high * total), None))
    return None if None in strays else strays[0]
