"""A reward structure as one number for each branch. Shields need none, so this runs only when asked."""

from collections.abc import Sequence

import numpy as np

from verishield.formats.prism.program import Program
from verishield.formats.prism.runtime import evaluate_in
from verishield.formats.prism.syntax import deep_recursion
from verishield.model.arrays import Floats, Ints, owners
from verishield.model.layout import Layout
from verishield.model.valuations import Valuations
from verishield.resources.limits import Limits


def branch_rewards(
    program: Program,
    states: Valuations,
    layout: Layout,
    labels: Sequence[Sequence[str | None]],
    branch_start: Ints,
    name: str,
) -> Floats:
    """The state's reward plus the action's. Where a chain mixes several actions, it gets their mean."""
    state = owners(layout.choice_start)
    total = np.zeros(len(state))
    for label, value in program.rewards[name]:
        share = np.array([1.0 if label is None else mixed.count(label) / len(mixed) for mixed in labels])[layout.action]
        paid = np.flatnonzero(share)
        with deep_recursion():
            total[paid] += share[paid] * evaluate_in(program, value, states.words[state[paid]], Limits())
    return np.repeat(total, np.diff(branch_start))
