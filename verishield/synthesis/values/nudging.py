"""Bounds for a large or slow component, from equations that are nudged up and down.

The solution of x = (1 + δ)·B(x) has slack in every equation, so a close enough approximation of it is an upper bound
that survives rounding; likewise below. However it was found, it is tested here and used only if it passes.
"""

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.model.expectation import ROUNDING
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.extrapolation import iterate
from verishield.synthesis.values.local import Local, is_bound, localised
from verishield.synthesis.values.system import Bounds, System

SETTLED = 1e-8
"""A gap this small after the least nudge is due to rounding, so policy iteration would do no better."""
PLATEAUS = 1e-11, 1e-10, 1e-9
"""The widths of plateau to try."""


def tighten(
    system: System, states: Ints, bounds: Bounds, maximise: bool, gap: float, share: float, deadline: Deadline
) -> None:
    """Narrow a component's bounds, to `gap` if doubles can. `share` is the part of that which it does not inherit."""
    local = localised(system, states, maximise)
    if local is not None and np.count_nonzero(local.feedback) > len(states) / 5:
        states = np.sort(states)[::-1].copy()  # depth-first order is tangled here; a reader's own is mostly by distance
        local = localised(system, states, maximise)
    if local is not None:
        component = _Component(local, states, bounds, gap, deadline)
        if not component.by_iteration(share):
            component.by_policies()


class _Component:
    """A side is 1 for the upper bound and -1 for the lower. The `own` side is the one that a policy attains."""

    def __init__(self, local: Local, states: Ints, bounds: Bounds, gap: float, deadline: Deadline) -> None:
        self.local, self.states, self.bounds, self.gap, self.deadline = local, states, bounds, gap, deadline
        self.own = -1 if local.maximise else 1
        self.slack = 1.5 * (int(np.diff(local.branch_start).max()) + 4) * ROUNDING
        self.policy, self.x = local.choice_start[:-1].copy(), np.r_[bounds.upper[states], bounds.upper[local.outside]]

    def _vector(self, side: int) -> Floats:
        return self.bounds.upper if side > 0 else self.bounds.lower

    def _start(self, side: int) -> Floats:
        """The last iterate, with this side's bounds for the states outside."""
        self.x[self.local.size :] = self._vector(side)[self.local.outside]
        x: Floats = self.x
        return x

    def _offer(self, side: int, x: Floats) -> bool:
        """Take x if it is a bound, and say whether the gap is then closed."""
        if is_bound.sized(3 * len(self.local.column))(self.local, side * self.slack, x):
            vector, tighter = self._vector(side), np.minimum if side > 0 else np.maximum
            vector[self.states] = tighter(vector[self.states], x[: self.local.size])
        return self.bounds.within(self.gap, self.states)

    def by_iteration(self, share: float) -> bool:
        """The gap is about twice the nudge times the steps spent in the component, which are not known yet."""
        for nudge in dict.fromkeys([max(share / 5000, 2.5 * self.slack), 2.5 * self.slack]):
            for side in self.own, -self.own:
                if not iterate(self.local, side * nudge, self._start(side), self.policy, self.deadline):
                    if side != self.own:
                        self.x[: self.local.size] = self._vector(self.own)[self.states]
                    return False
                if self._offer(side, self.x):
                    return True
        return self.bounds.within(SETTLED, self.states)

    def by_policies(self) -> None:
        """Nudging the own side discourages dawdling. The other side would reward it, unless plateaus are merged."""
        from verishield.synthesis.values.plateaus import merged
        from verishield.synthesis.values.policies import improve

        local, nudge, own = self.local, 2.5 * self.slack, self.own
        if not improve(local, own * nudge, nudge, self._start(own), self.policy, self.deadline):
            return
        if self._offer(own, self.x) or not improve(
            local, 0.0, nudge, self._start(-own), self.policy, self.deadline, warm=True
        ):
            return
        for width in PLATEAUS:
            flat, plateau = merged(local, self.x, width)
            x = np.r_[np.zeros(flat.size), self.x[local.size :]]
            x[plateau] = self.x[: local.size]
            wider = nudge if flat.size == local.size else 4 * nudge  # only the branches that leave a plateau get it
            solved = improve(flat, -own * wider, wider, x, flat.choice_start[:-1].copy(), self.deadline)
            if solved and self._offer(-own, np.r_[x[plateau], x[flat.size :]]):
                return
