"""A family in which Proposition 1's cost really multiplies.

An episode has m steps, each a segment with its own hidden bit. The action that matches the bit pays with
probability 1/2+γ, and the other with 1/2−γ. A majority vote over n episodes is the best guess at each bit, so
getting all of them right with probability 1−δ takes m·n* interactions, for the least odd n* that suffices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, islice

import numpy as np

from verishield.errors import UndecidedError
from verishield.resources import progress
from verishield.theory.arguments import between, whole

SEGMENTS = 1, 2, 4, 8, 16, 64, 256
GAMMA = 0.1
DELTA = 0.05
RUNS = 20_000

MAX_ODDS_BITS = 30_000
"""The limit on the denominator of a vote's exact odds, which grows with every episode."""
MAX_DRAWS = 2_000_000_000
MAX_POWER_BITS = 20_000_000

_BLOCK = 1_000_000


@dataclass(frozen=True)
class CostRow:
    """Learning m bits from n episodes: the exact chance of getting all right, and the simulated one."""

    segments: int
    budget: str
    """`n*`; `n*-2`, the next odd number down; or `one segment's n*`, which would do if the cost were only m-fold."""
    episodes: int
    interactions: int
    exact: float
    simulated: float
    ci_low: float
    ci_high: float
    """Clopper–Pearson, 99.9% for all rows together."""
    runs: int
    agrees: bool


def _majority_odds(gamma: Fraction) -> Iterator[Fraction]:
    """The chance that the majority of n votes is right, for n = 1, 3, 5, ...

    Two more votes matter only to a margin of one, which adds C(n, (n+1)/2)·(pq)^((n+1)/2)·(p−q).
    """
    right = Fraction(1, 2) + gamma
    both = right * (1 - right)
    chance, gain = right, both * 2 * gamma
    for n in count(1, 2):
        if chance.denominator.bit_length() > MAX_ODDS_BITS:
            raise UndecidedError(f"n* is at least {n:,}, past the limit of exact arithmetic; raise or shorten gamma")
        yield chance
        chance += gain
        gain *= both * Fraction(4 * (n + 2), n + 3)


def least_episodes(segments: int, gamma: float = GAMMA, delta: float = DELTA) -> int:
    """n*, in exact arithmetic."""
    segments = whole("segments", segments, 1, 10**6)
    failure = between("delta", delta, 0.5, "()")

    def suffices(chance: Fraction) -> bool:
        # With x the expected number of wrong bits, the chance of any lies between x/(1+x) and x.
        wrong = segments * (1 - chance)
        if not failure < wrong <= failure / (1 - failure):
            return wrong <= failure
        whole("the bits of an exact power", segments * chance.denominator.bit_length(), 1, MAX_POWER_BITS)
        return chance**segments >= 1 - failure

    odds = _majority_odds(between("gamma", gamma, 0.5, "()"))
    return next(2 * index + 1 for index, chance in enumerate(odds) if suffices(chance))


def _successes(segments: int, episodes: int, gamma: float, runs: int, rng: np.random.Generator) -> int:
    """Runs in which every bit is guessed. The learner always plays 1, and guesses 1 where that mostly paid."""
    wins, block = 0, max(_BLOCK // segments, 1)
    for done in range(0, runs, block):
        hidden = rng.integers(2, size=(min(block, runs - done), segments), dtype=bool)
        paid = np.empty(hidden.shape, np.int64)
        for bit, chance in (True, 0.5 + gamma), (False, 0.5 - gamma):
            paid[hidden == bit] = rng.binomial(episodes, chance, np.count_nonzero(hidden == bit))
        wins += int(((2 * paid > episodes) == hidden).all(axis=1).sum())
        progress.report(f"Voting on {segments} bits", done, runs)
    return wins


def multiplicative_cost(
    segments: Sequence[int] = SEGMENTS, *, gamma: float = GAMMA, delta: float = DELTA, runs: int = RUNS, seed: int = 0
) -> tuple[CostRow, ...]:
    """For each number of segments, the chance of success with n* episodes and with too few."""
    from scipy.stats import binomtest

    edge, alone = between("gamma", gamma, 0.5, "()"), least_episodes(1, gamma, delta)
    cases = []
    for m in segments:
        best = least_episodes(m, gamma, delta)
        budgets = {"n*": best, "n*-2": best - 2} | ({"one segment's n*": alone} if m > 1 else {})
        cases += [(m, name, n) for name, n in budgets.items() if n > 0]
    whole("runs × bits", whole("runs", runs, 1) * sum(m for m, _, _ in cases), 0, MAX_DRAWS)
    rng = np.random.default_rng(whole("seed", seed, 0))
    rows = []
    for m, name, n in cases:
        exact = float(next(islice(_majority_odds(edge), n // 2, None))) ** m
        wins = _successes(m, n, float(edge), runs, rng)
        interval = binomtest(wins, runs).proportion_ci(1 - 0.001 / len(cases))
        low, high = float(interval.low), float(interval.high)
        rows.append(CostRow(m, name, n, m * n, exact, wins / runs, low, high, runs, low <= exact <= high))
    return tuple(rows)
