"""Bounds on the unique fixed point of a system in which no policy can stay among the open states for ever.

Where nature can keep an episode there by taking edges away, they enclose the least fixed point.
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
from verishield.synthesis.values import nature, nudging, sweeps
from verishield.synthesis.values.components import components
from verishield.synthesis.values.system import Bounds, System

PATIENCE = 30_000
"""Updates of a state in one component, after which a method that costs more to set up takes over."""
SMALL = 60
"""A component of this many states is solved exactly in less time than scipy takes to load."""


class Effort(NamedTuple):
    """How close the bounds should come, by when, and whether they may be rationals where doubles fall short."""

    gap: float
    deadline: Deadline
    rationals: bool = True
    enough: float = 0.0
    """A wider gap that will do where only rationals could close the other, as along a million roundings in a row."""


def solve(system: System, open_: Mask, lower: Floats, upper: Floats, maximise: bool, effort: Effort) -> Bounds:
    """Fill in the open states' bounds from those of the others. After the deadline they are sound, but wider."""
    parts = components(system.graph, open_)
    count, cyclic = len(parts.start) - 1, int(np.count_nonzero(np.diff(parts.start) > 1))
    if system.uncertainty:  # a loop is then a cycle like any other
        source = owners(system.branch_start[system.choice_start])
        looping = np.unique(parts.of[source[(system.target == source) & open_[source]]])
        cyclic += int(np.count_nonzero(np.diff(parts.start)[looping] == 1))
    lower[open_], upper[open_] = 0, upper.max(where=~open_, initial=0)
    bounds = Bounds(lower, upper, system.choice_start[:-1].copy())
    at = np.zeros(sweeps.AT_CELLS, np.int64)
    shares = 0.7 * effort.gap / (cyclic + 1), 0.29 * effort.gap / (count + 1)
    state = sweeps.Sweeps(lower, upper, bounds.choice, maximise, *shares, effort.enough, PATIENCE, at)
    per_state = 1 + len(system.target) // system.states
    work = max(len(parts.order), 1000)
    while at[sweeps.COMPONENT] < count:
        progress.report("Solving", int(parts.start[at[sweeps.COMPONENT]]), len(parts.order))
        if not effort.deadline.left:
            state = state._replace(gap_step=1e300, patience=1)
        work = min(2 * work, 1 + 20_000_000 // per_state)
        run = sweeps.sweep.sized((15 if system.uncertainty else 3) * work * per_state)
        if run(system.graph, system.branch_weights, parts, count, state, work) == sweeps.SLOW:
            states = parts.order[parts.start[at[sweeps.COMPONENT]] : parts.start[at[sweeps.COMPONENT] + 1]]
            with suppress(UndecidedError):
                effort.deadline.check("solving")
                _finish(system, states, bounds, state, effort)
            inherited = bounds.widest(states)
            if inherited > sweeps.allowed_gap(state):  # later components cannot do better than what they lead to
                state = state._replace(gap_step=float(1.01 * inherited / (at[sweeps.CYCLIC] + 1)))
            at += 1, -at[sweeps.SWEPT], len(states) > 1 or at[sweeps.SWEPT] > 1
            work = max(work // 4, 100)
    return bounds


def _finish(system: System, states: Ints, bounds: Bounds, state: sweeps.Sweeps, effort: Effort) -> None:
    """Close the gap in a component that sweeps could not."""
    if len(states) > (SMALL if effort.rationals else 1):
        tighten = nature.tighten if system.uncertainty else nudging.tighten
        tighten(
            system, states, bounds, bool(state.maximise), sweeps.allowed_gap(state), state.gap_step, effort.deadline
        )
        sweeps.sweep_once.sized(20 * len(states))(system.graph, system.branch_weights, states, len(states), state)
    if effort.rationals and not bounds.within(max(effort.gap, effort.enough), states):
        _finish_exactly(
            system, dict(zip(states.tolist(), bounds.choice[states].tolist(), strict=True)), bounds, state, effort
        )


def _finish_exactly(
    system: System, chosen: dict[int, int], bounds: Bounds, state: sweeps.Sweeps, effort: Effort
) -> None:
    from verishield.synthesis.values.exact import ExactSolver

    solver = ExactSolver(system, bool(state.maximise), effort.deadline)
    first, second = (bounds.upper, bounds.lower) if state.maximise else (bounds.lower, bounds.upper)
    one = solver.solve(chosen, first.item)
    bounds.shunned.update(solver.shunned())
    other = solver.solve(chosen, second.item)  # the policy is for the second
    for s, choice in chosen.items():
        bounds.settle(s, choice, min(one[s], other[s]), max(one[s], other[s]))


def solve_exactly(system: System, open_: Mask, bounds: Bounds, deadline: Deadline) -> None:
    """Make the bounds of a minimum meet, starting from their policy. The other states' values must be exact."""
    from verishield.synthesis.values.exact import ExactSolver

    parts, solver = components(system.graph, open_), ExactSolver(system, False, deadline)

    def value(state: int) -> Fraction | float:
        return bounds.exact[state][0] if state in bounds.exact else bounds.lower.item(state)

    for begin, end in pairwise(parts.start.tolist()):
        chosen = {s: int(bounds.choice[s]) for s in parts.order[begin:end].tolist()}
        for s, exact in solver.solve(chosen, value).items():
            bounds.settle(s, chosen[s], exact, exact)
        bounds.shunned.update(solver.shunned())
        progress.report("Solving exactly", end, len(parts.order))
