"""Bounds for a slowly converging component, by guessing and verifying, as in optimistic value iteration.

The guess solves the perturbed equations x = (1 + δ)·B(x). For δ > 0 that leaves slack in B(x) ≤ x, so a close enough
approximation is an upper bound despite rounding; δ < 0 gives a lower bound. Only a guess that passes that test counts.
"""

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.model.expectation import ROUNDING
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.extrapolation import extrapolated_iteration
from verishield.synthesis.values.subsystem import Subsystem, is_bound, subsystem_of
from verishield.synthesis.values.system import Bounds, System
lazy from verishield.synthesis.values.aggregation import aggregated
lazy from verishield.synthesis.values.policy_iteration import policy_iteration

ROUNDING_GAP = 1e-8
"""A gap this small at the least δ is due to rounding, so policy iteration would do no better."""
CLUSTER_WIDTHS = 1e-11, 1e-10, 1e-9
"""Relative differences up to which states' values are aggregated, tried in turn."""


def tighten(
    system: System, states: Ints, bounds: Bounds, maximise: bool, gap: float, own_gap: float, deadline: Deadline
) -> None:
    """Narrow a component's bounds, to `gap` if doubles can. `own_gap` is the part not due to its successors' gaps."""
    sub = subsystem_of(system, states, maximise)
    if sub is not None and np.count_nonzero(sub.feedback) > len(states) / 5:
        states = np.sort(states)[::-1].copy()  # the model's numbering is mostly breadth-first, with fewer back edges
        sub = subsystem_of(system, states, maximise)
    if sub is not None:
        component = _Component(sub, states, bounds, gap, deadline)
        if not component.by_value_iteration(own_gap):
            component.by_policy_iteration()


class _Component:
    """A side is 1 for the upper bound and -1 for the lower. `policy_side` is the bound that a policy attains."""

    def __init__(self, sub: Subsystem, states: Ints, bounds: Bounds, gap: float, deadline: Deadline) -> None:
        self.sub, self.states, self.bounds, self.gap, self.deadline = sub, states, bounds, gap, deadline
        self.policy_side = -1 if sub.maximise else 1
        self.slack = 1.5 * (int(np.diff(sub.branch_start).max()) + 4) * ROUNDING
        self.policy, self.x = sub.choice_start[:-1].copy(), np.r_[bounds.upper[states], bounds.upper[sub.outside]]

    def _vector(self, side: int) -> Floats:
        return self.bounds.upper if side > 0 else self.bounds.lower

    def _start(self, side: int) -> Floats:
        """The last iterate, with this side's bounds for the states outside."""
        self.x[self.sub.size :] = self._vector(side)[self.sub.outside]
        x: Floats = self.x
        return x

    def _accept(self, side: int, x: Floats) -> bool:
        """Keep x if it is verified to be a bound, and say whether the gap is then closed."""
        if is_bound.sized(3 * len(self.sub.column))(self.sub, side * self.slack, x):
            vector, tighter = self._vector(side), np.minimum if side > 0 else np.maximum
            vector[self.states] = tighter(vector[self.states], x[: self.sub.size])
        return self.bounds.within(self.gap, self.states)

    def by_value_iteration(self, own_gap: float) -> bool:
        """The gap is about 2δ times the expected steps in the component. Those are unknown, so two δ are tried."""
        for delta in dict.fromkeys([max(own_gap / 5000, 2.5 * self.slack), 2.5 * self.slack]):
            for side in self.policy_side, -self.policy_side:
                if not extrapolated_iteration(self.sub, side * delta, self._start(side), self.policy, self.deadline):
                    if side != self.policy_side:
                        self.x[: self.sub.size] = self._vector(self.policy_side)[self.states]
                    return False
                if self._accept(side, self.x):
                    return True
        return self.bounds.within(ROUNDING_GAP, self.states)

    def by_policy_iteration(self) -> None:
        """On `policy_side`, δ penalises each step. On the other it rewards long stays, so states are aggregated."""
        sub, delta, side = self.sub, 2.5 * self.slack, self.policy_side
        if not policy_iteration(sub, side * delta, delta, self._start(side), self.policy, self.deadline):
            return
        if self._accept(side, self.x) or not policy_iteration(
            sub, 0.0, delta, self._start(-side), self.policy, self.deadline, warm=True
        ):
            return
        for width in CLUSTER_WIDTHS:
            coarse, cluster = aggregated(sub, self.x, width)
            x = np.r_[np.zeros(coarse.size), self.x[sub.size :]]
            x[cluster] = self.x[: sub.size]
            wider = delta if coarse.size == sub.size else 4 * delta  # δ acts only on exits from a cluster
            solved = policy_iteration(coarse, -side * wider, wider, x, coarse.choice_start[:-1].copy(), self.deadline)
            if solved and self._accept(-side, np.r_[x[cluster], x[coarse.size :]]):
                return
