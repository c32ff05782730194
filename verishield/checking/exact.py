"""The checker's own arithmetic in rationals.

Synthesis finds nature's worst distribution. This finds none, and solves the dual problem: for any pivot x, no
distribution within the intervals has a mean above x, plus each excess over x at its high, less each shortfall at its
low. That is convex in x, and its least value, which it takes at one of the values, is the greatest mean.
"""

from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np

from verishield.model.arrays import Ints, Mask
from verishield.model.mdp import MDP
from verishield.model.rationals import Rationals
from verishield.shields.risk import Vector


def entries(table: Rationals, codes: Ints) -> list[Fraction]:
    """These numbers of a table."""

    def entry(code: int) -> Fraction:
        if (wide := table.wide.get(code)) is not None:
            return Fraction(Decimal(wide)) if isinstance(wide, str) else wide
        top, scale = table.numerator.item(code).as_integer_ratio()
        return Fraction(top, scale * int(table.denominator[code]))

    return list(map(entry, codes.tolist()))


def positive(table: Rationals) -> Mask:
    """Whether each number of a table is above 0, however little."""
    found = table.numerator > 0
    tiny = np.fromiter(table.wide, np.intp, len(table.wide))
    tiny = tiny[table.numerator[tiny] == 0]
    found[tiny] = [value > 0 for value in entries(table, tiny)]
    return found


def edges_vanish(mdp: MDP) -> bool:
    """Whether nature can take some transition away."""
    given = mdp.uncertainty
    return given is not None and not positive(given.values)[given.low].all()


def number(vector: Vector, index: int) -> Fraction:
    """What a vector claims at a flat index."""
    return Fraction(vector.exact.get(index, vector.values.item(index)))


def greatest_mean(mdp: MDP, choice: int, values: Sequence[Fraction], needed: Sequence[bool] | None = None) -> Fraction:
    """The greatest mean of a value, not negative, for each of a choice's branches.

    With `needed`, a mode counts only if it can take one of those branches. If none counts, the result is 0.
    """
    span, given = slice(*mdp.branch_start[choice : choice + 2]), mdp.uncertainty
    if given is None:
        weights = entries(mdp.weights, mdp.weight[span])
        return sum((w * value for w, value in zip(weights, values, strict=True)), Fraction()) / sum(weights)
    means = []
    for low, high in zip(given.low[:, span], given.high[:, span], strict=True):
        lows, highs = entries(given.values, low), entries(given.values, high)
        if needed is None or any(need and most > 0 for need, most in zip(needed, highs, strict=True)):
            means.append(_least_ceiling(lows, highs, values))
    return max(means, default=Fraction())


def _least_ceiling(lows: list[Fraction], highs: list[Fraction], values: Sequence[Fraction]) -> Fraction:
    """Lows that sum to more than 1, or highs that sum to less, are shares of their sum."""
    pivots = sorted(set(values))
    if len(pivots) == 1:
        return pivots[0]
    mass, branches = sorted([sum(lows), 1, sum(highs)])[1], list(zip(values, lows, highs, strict=True))

    def stops_falling(x: Fraction) -> bool:
        return sum(high if v > x else low for v, low, high in branches) <= mass

    x = pivots[bisect_left(pivots, True, hi=len(pivots) - 1, key=stops_falling)]
    return x + sum(((high if v > x else low) * (v - x) for v, low, high in branches if v != x), Fraction()) / mass
