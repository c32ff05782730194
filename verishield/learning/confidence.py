"""Bounds on one state-action pair's probabilities that hold at every number of visits at once.

They depend on the counts alone, so neither the order of a log nor the reason why it stopped matters. The argument is
in docs/learning.md. Bounds are whole multiples of 1/GRID, rounded outwards.
"""

import numpy as np
from scipy.special import betaln, gammainccinv, xlog1py, xlogy

from verishield.model.arrays import Ints, Mask, ranked

GRID = 10**9

_DECAY = 0.2
_ROUNDING = 1e-12
"""A margin relative to the size of the terms, and thousands of times the error of the doubles."""


def open_ended_share(pairs: int) -> float:
    """The share of δ for the last of this many pairs, if their number was not known beforehand.

    The shares fall, and their sum is below the integral of a·x^(−1−a) from 1 on, which is 1.
    """
    return float(_DECAY * (pairs + 1) ** (-1 - _DECAY))


def outcome_bounds(seen: Ints, visits: Ints, delta: float) -> tuple[Ints, Ints]:
    """Bounds on the probability of an outcome that was `seen` in so many `visits`.

    With probability 1 − `delta` they hold for all outcomes of a pair, however many there are. A probability p is
    ruled out once the Krichevsky–Trofimov mixture is 1/(`delta`·p) times as likely as p makes the counts.
    """
    totals, total = ranked(visits)
    counts, count = ranked(seen)
    cases, case = ranked(total.astype(np.int64) * len(counts) + count)
    k, n = counts[cases % len(counts)].astype(float), totals[cases // len(counts)].astype(float)
    floor = np.log(delta / np.pi) + betaln(k + 0.5, n - k + 0.5) - _ROUNDING * (1000 + n * np.log(n + 2))

    def ruled_out(points: Ints) -> Mask:
        p = points / GRID
        out: Mask = xlogy(k - 1, p) + xlog1py(n - k, -p) < floor
        return out

    # What is not ruled out is an interval around k/n, so each end is found by bisection from there.
    centre, ends = GRID * k / np.maximum(n, 1), []
    for inner, limit in (np.floor(centre), 0), (np.ceil(centre), GRID):
        inside, outside = inner.astype(np.int64), np.full(len(k), limit, np.int64)
        for _ in range(GRID.bit_length()):
            halfway = (inside + outside) // 2
            out = ruled_out(halfway) & (halfway != inside)
            inside, outside = np.where(out, inside, halfway), np.where(out, halfway, outside)
        ends.append(outside[case])
    return ends[0], ends[1]


def unseen_bound(distinct: Ints, visits: Ints, delta: float) -> Ints:
    """With probability 1 − `delta`, the most that a pair's unseen outcomes can have together, after any of its visits.

    While they have the mass m, the repeats between two discoveries are at most Exp(1) / −log(1 − m). So after k
    discoveries all repeats are at most Gamma(k) / −log(1 − m), and k gets the share 1/(k(k + 1)) of `delta`.
    """
    counts, count = ranked(distinct)
    quantile = gammainccinv(counts, delta / (counts * (counts + 1.0)))[count] * (1 + 1e-9)
    repeats = visits - distinct
    mass = np.where(repeats > 0, -np.expm1(-quantile / np.maximum(repeats, 1)), 1)
    return np.array(np.minimum(np.floor(GRID * mass) + 1, GRID), np.int64)
