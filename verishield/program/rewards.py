"""A reward structure as one number for each branch. Shields need none, so this runs only when asked."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from verishield.model.arrays import Floats, Ints, owners
from verishield.model.layout import Layout
from verishield.model.valuations import Valuations
from verishield.program.commands import Program, Taken
from verishield.program.runtime import evaluate_in
from verishield.resources.limits import Limits


def branch_rewards(
    program: Program, layout: Layout, labels: Sequence[Sequence[Taken]], branch_start: Ints, name: str
) -> Floats:
    """The state's reward plus the action's. Where a chain mixes several actions, it gets their mean."""
    state, words = owners(layout.choice_start), cast(Valuations, layout.states).words
    total = np.zeros(len(state))
    for reward in program.rewards[name]:
        shares = [1.0 if reward.label is None else sum(t.earns(reward) for t in mixed) / len(mixed) for mixed in labels]
        share = np.array(shares)[layout.action]
        paid = np.flatnonzero(share)
        total[paid] += share[paid] * evaluate_in(program, reward.value, words[state[paid]], Limits())
    return np.repeat(total, np.diff(branch_start))
