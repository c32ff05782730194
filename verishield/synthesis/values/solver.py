"""Topological interval iteration, for a system with no end component among its unknown states.

The Bellman equations then have one fixed point. Where nature can form an end component by removing edges, the bounds
enclose the least. A strongly connected component that converges slowly goes to `perturbation.py` or `robust.py`, and
if doubles fall short, to `exact.py`.
"""

from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.arrays import Floats, Ints, Mask, owners
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values import interval_iteration as iteration
from verishield.synthesis.values import perturbation, robust
from verishield.synthesis.values.components import components
from verishield.synthesis.values.interval_iteration import COMPONENT, CYCLIC, STALLED, SWEEPS, Iteration, allowed_gap
from verishield.synthesis.values.system import Bounds, System
lazy from verishield.synthesis.values.exact import ExactSolver

MAX_UPDATES = 30_000
"""After this many Bellman updates in one component, interval iteration gives way to a method with more set-up."""
SMALL = 60
"""A component of this many states is solved exactly in less time than scipy takes to load."""


class Effort(NamedTuple):
    """The relative gap to reach between the bounds, by when, and whether rationals may be used where doubles fail."""

    gap: float
    deadline: Deadline
    rationals: bool = True
    enough: float = 0.0
    """A wider gap that is accepted where only rationals could reach `gap`, as after a million roundings in a row."""


def solve(system: System, unknown: Mask, lower: Floats, upper: Floats, maximise: bool, effort: Effort) -> Bounds:
    """Bound the `unknown` states' values, given bounds for the others. Past the deadline they are sound, but wider."""
    parts = components(system.graph, unknown)
    count, cyclic = len(parts.start) - 1, int(np.count_nonzero(np.diff(parts.start) > 1))
    if system.uncertainty:  # self-loops are then not eliminated, so they count as cycles
        source = owners(system.branch_start[system.choice_start])
        looping = np.unique(parts.of[source[(system.target == source) & unknown[source]]])
        cyclic += int(np.count_nonzero(np.diff(parts.start)[looping] == 1))
    lower[unknown], upper[unknown] = 0, upper.max(where=~unknown, initial=0)
    bounds = Bounds(lower, upper, system.choice_start[:-1].copy())
    cursor = np.zeros(iteration.CURSOR_CELLS, np.int64)
    shares = 0.7 * effort.gap / (cyclic + 1), 0.29 * effort.gap / (count + 1)
    state = Iteration(lower, upper, bounds.choice, maximise, *shares, effort.enough, MAX_UPDATES, cursor)
    per_state = 1 + len(system.target) // system.states
    work = max(len(parts.order), 1000)
    while cursor[COMPONENT] < count:
        progress.report("Solving", int(parts.start[cursor[COMPONENT]]), len(parts.order))
        if not effort.deadline.left:
            state = state._replace(cyclic_gap=1e300, max_updates=1)
        work = min(2 * work, 1 + 20_000_000 // per_state)
        run = iteration.sweep.sized((15 if system.uncertainty else 3) * work * per_state)
        if run(system.graph, system.branch_weights, parts, count, state, work) == STALLED:
            states = parts.order[parts.start[cursor[COMPONENT]] : parts.start[cursor[COMPONENT] + 1]]
            with suppress(UndecidedError):
                effort.deadline.check("solving")
                _finish(system, states, bounds, state, effort)
            attained = bounds.widest(states)
            if attained > allowed_gap(state):  # a component's gap is at least that of its successors
                state = state._replace(cyclic_gap=float(1.01 * attained / (cursor[CYCLIC] + 1)))
            cursor += 1, -cursor[SWEEPS], len(states) > 1 or cursor[SWEEPS] > 1
            work = max(work // 4, 100)
    return bounds


def _finish(system: System, states: Ints, bounds: Bounds, state: Iteration, effort: Effort) -> None:
    """Close the gap in a component on which interval iteration has stalled."""
    if len(states) > (SMALL if effort.rationals else 1):
        tighten = robust.tighten if system.uncertainty else perturbation.tighten
        tighten(system, states, bounds, bool(state.maximise), allowed_gap(state), state.cyclic_gap, effort.deadline)
        iteration.sweep_once.sized(20 * len(states))(system.graph, system.branch_weights, states, len(states), state)
    if effort.rationals and not bounds.within(max(effort.gap, effort.enough), states):
        _finish_exactly(system, states, bounds, bool(state.maximise), effort.deadline)


def _finish_exactly(system: System, states: Ints, bounds: Bounds, maximise: bool, deadline: Deadline) -> None:
    """Solve a component in rationals twice: from its successors' lower bounds, and from their upper bounds."""
    chosen = dict(zip(states.tolist(), bounds.choice[states].tolist(), strict=True))
    solver = ExactSolver(system, maximise, deadline)
    first, second = (bounds.upper, bounds.lower) if maximise else (bounds.lower, bounds.upper)
    one = solver.solve(chosen, first.item)
    bounds.zeroed.update(solver.zeroed())
    other = solver.solve(chosen, second.item)  # the policy is for the second
    for s, choice in chosen.items():
        bounds.settle(s, choice, min(one[s], other[s]), max(one[s], other[s]))


def solve_exactly(system: System, unknown: Mask, bounds: Bounds, deadline: Deadline) -> None:
    """The exact minimum, by policy iteration from the bounds' policy. The other states' values must be exact."""
    parts, solver = components(system.graph, unknown), ExactSolver(system, False, deadline)

    def value(state: int) -> Fraction | float:
        return bounds.exact[state][0] if state in bounds.exact else bounds.lower.item(state)

    for begin, end in pairwise(parts.start.tolist()):
        chosen = {s: int(bounds.choice[s]) for s in parts.order[begin:end].tolist()}
        for s, exact in solver.solve(chosen, value).items():
            bounds.settle(s, chosen[s], exact, exact)
        bounds.zeroed.update(solver.zeroed())
        progress.report("Solving exactly", end, len(parts.order))
