"""The least risk of every state."""

from fractions import Fraction
from functools import cache

import numpy as np

from verishield.model.arrays import Ints, Mask, owners, positions
from verishield.model.mdp import MDP
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.shields.listed import WINNING
from verishield.shields.risk import RiskBounds, Vector
from verishield.synthesis.graph import winning_region
from verishield.synthesis.values.solver import Effort, solve, solve_exactly
from verishield.synthesis.values.stages import FiniteHorizon
from verishield.synthesis.values.system import Bounds, System


def least_risk(mdp: MDP, permitted: Mask, rank: Ints, horizon: int | None, effort: Effort) -> RiskBounds:
    """With W and the unsafe states fixed, no end component is left. If time runs out, the bounds are sound but wide."""
    system, unsafe, winning = System.of(mdp), mdp.unsafe.astype(float), rank == WINNING
    if horizon is None:
        bounds = solve(system, ~winning & ~mdp.unsafe, unsafe, unsafe.copy(), False, effort)
        bounds = Bounds(bounds.lower[None], bounds.upper[None], bounds.choice[None], bounds.exact, bounds.zeroed)
    else:
        bounds = FiniteHorizon(system, mdp.unsafe | winning, np.ones(mdp.choices, bool), horizon, effort).optimum(
            unsafe, 0.0, False
        )
    blocked = np.flatnonzero(winning & ~permitted[system.choice_start[:-1]])
    choices, packed = positions(system.choice_start, blocked)
    stays = permitted[choices]
    bounds.choice[:, blocked[owners(packed)[stays]]] = choices[stays]
    return _certificate(mdp, rank, horizon, bounds, effort.gap)


def made_exact(risk: RiskBounds, deadline: Deadline) -> RiskBounds:
    """The same risks as rationals."""
    mdp, bounds = risk.mdp, Bounds(risk.below.values.copy(), risk.above.values.copy(), risk.choice.copy())
    if risk.horizon is None:
        row = Bounds(bounds.lower[0], bounds.upper[0], bounds.choice[0], bounds.exact, bounds.zeroed)
        solve_exactly(System.of(mdp), (risk.rank > 0), row, deadline)
    else:
        _induct_exactly(mdp, bounds, deadline)
    return _certificate(mdp, risk.rank, risk.horizon, bounds, risk.gap)


def _induct_exactly(mdp: MDP, bounds: Bounds, deadline: Deadline) -> None:
    distribution, rows = cache(mdp.distribution), len(bounds.lower)

    def value(index: int) -> Fraction:
        return bounds.exact[index][0] if index in bounds.exact else Fraction(bounds.lower.item(index))

    def mean(c: int, after: int) -> Fraction:
        if mdp.uncertainty:
            return mdp.greatest_mean(c, [value(after + t) for t in mdp.target[mdp.branches(c)].tolist()])
        return sum((p * value(after + t) for t, p in distribution(c).items()), Fraction())

    for row in reversed(range(rows - 1)):
        progress.report("Solving exactly", rows - 1 - row, rows - 1)
        here, after = row * mdp.states, (row + 1) * mdp.states
        for s in np.flatnonzero(bounds.lower[row] < bounds.upper[row]).tolist():
            deadline.check("the exact solution")
            least, choice = min((mean(c, after), c) for c in mdp.layout.choices(s))
            bounds.settle(here + s, choice, least, least)


def _certificate(mdp: MDP, rank: Ints, horizon: int | None, bounds: Bounds, gap: float) -> RiskBounds:
    if bounds.zeroed:  # exact bounds have no slack, so the ranks must follow nature's strategy
        target, zeroed = mdp.target.copy(), list(bounds.zeroed)
        target[zeroed] = owners(mdp.branch_start[mdp.layout.choice_start])[zeroed]
        rank = winning_region(mdp.graph._replace(target=target), mdp.unsafe)[1]
    below, above = ({index: pair[side] for index, pair in bounds.exact.items()} for side in (0, 1))
    return RiskBounds(
        origin=mdp,
        horizon=horizon,
        rank=rank,
        choice=bounds.choice,
        gap=gap,
        below=Vector(bounds.lower, below),
        above=Vector(bounds.upper, above),
    )
