"""The terms of Theorem 1, exactly: the default Γ, α, σ, and the powers that bound survival."""

from decimal import MIN_EMIN, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

import numpy as np

from verishield.io.numerals import float_below
from verishield.model.arrays import Floats, Ints, Mask, owners, positions, row_any, row_sums
from verishield.model.expectation import choice_bounds
from verishield.model.mdp import MDP
from verishield.model.rationals import Rationals
from verishield.simulation.policies import Policy


def default_gamma(mdp: MDP, permitted: Mask) -> Policy:
    """Uniform on G(s), and where that is empty on the actions most likely to be safe for one more step.

    With uncertainty, that is under nature's worst.
    """
    start, falls = mdp.layout.choice_start, mdp.unsafe[mdp.target]
    leak = row_sums(mdp.branch_start, np.maximum(mdp.probabilities(), 1e-300) * falls)
    if mdp.uncertainty:
        leak = np.mean(_leaks(mdp, ~mdp.unsafe), axis=0)
    state_of = owners(start)
    safest = leak <= np.minimum.reduceat(leak, start[:-1])[state_of] * (1 + 1e-13)
    return Policy.uniform_on(np.where(row_any(start, permitted)[state_of], permitted, safest))


def alpha_and_sigma(mdp: MDP, region: Mask, gamma: Policy) -> tuple[Fraction, Fraction]:
    """Over a set of states: Γ's least mass on the actions that surely stay in it, and the least chance of staying.

    Both are over every mode and every probability within the intervals.
    """
    start, stays = mdp.layout.choice_start, region[mdp.target]
    sure = ~row_any(mdp.branch_start, ~stays)
    alpha = _least_share(start, gamma.weight, gamma.weights, sure, region)
    if mdp.uncertainty:
        return alpha, 1 - _greatest_leak(mdp, region, region[owners(start)] & ~sure)
    return alpha, _least_share(mdp.branch_start, mdp.weight, mdp.weights, stays, region[owners(start)])


def _leaks(mdp: MDP, region: Mask) -> tuple[Floats, Floats]:
    """Bounds on each choice's greatest probability of leaving a set."""
    outside = (~region).astype(float)
    return choice_bounds(mdp.graph, mdp.branch_weights, outside, outside)


def _greatest_leak(mdp: MDP, region: Mask, choices: Mask) -> Fraction:
    """Doubles only narrow down the choices to work out exactly, and those that are alike are worked out once."""
    (lower, upper), given, leaves = _leaks(mdp, region), mdp.intervals, ~region[mdp.target]
    candidates = np.flatnonzero(choices & (upper >= lower.max(where=choices, initial=0)))
    lengths, greatest = np.diff(mdp.branch_start)[candidates], Fraction()
    for length in np.unique(lengths):
        alike = candidates[lengths == length]
        cells = positions(mdp.branch_start, alike)[0]
        codes = np.vstack([given.low[:, cells], given.high[:, cells], leaves[cells]]).T.reshape(len(alike), -1)
        for c in alike[np.unique(codes, axis=0, return_index=True)[1]].tolist():
            greatest = max(greatest, mdp.greatest_mean(c, [Fraction(int(x)) for x in leaves[mdp.branches(c)]]))
    return greatest


def _least_share(start: Ints, weight: Ints, weights: Rationals, marked: Mask, rows: Mask) -> Fraction:
    """The least share of a row's weight that is marked. Doubles only narrow down the rows to work out exactly."""
    positive = (weights.signs() > 0)[weight]
    rows = rows & row_any(start, positive & ~marked)
    if not rows.any():
        return Fraction(1)
    if np.any(rows & ~row_any(start, positive & marked)):
        return Fraction(0)
    nearest = weights.nearest[weight]
    # Sums too small for a double to rank are clipped, and so are the odds, so that all such rows tie.
    inside, outside = (np.maximum(row_sums(start, nearest * side), 1e-290) for side in (marked, ~marked))
    odds = np.clip(inside / outside, 1e-250, 1e250)
    candidates = np.flatnonzero(rows & (odds <= odds[rows].min() * (1 + 1e-6)))
    lengths, least = np.diff(start)[candidates], Fraction(1)
    for length in np.unique(lengths):
        cells = positions(start, candidates[lengths == length])[0]
        codes = np.sort((2 * weight[cells].astype(np.int64) + marked[cells]).reshape(-1, length), axis=1)
        for row in set(codes.view(f"V{8 * length}").ravel().tolist()):
            parts = [(weights[code // 2], code % 2) for code in np.frombuffer(row, np.int64).tolist()]
            least = min(
                least, sum(value * mark for value, mark in parts) / sum((value for value, _ in parts), Fraction())
            )
    return least


def power_below(rate: Fraction, steps: int) -> float:
    """`rate` to the power `steps`, rounded down."""
    context = Context(prec=60, rounding=ROUND_FLOOR, Emin=MIN_EMIN)
    square, power = context.divide(Decimal(rate.numerator), Decimal(rate.denominator)), Decimal(1)
    while steps:
        power = context.multiply(power, square) if steps & 1 else power
        square, steps = context.multiply(square, square), steps >> 1
    return float_below(Fraction(power)) if power.adjusted() > -330 else 0.0
