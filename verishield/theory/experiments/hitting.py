"""Table 1 of Ahmad, Vallés and Idaghdour: when the running mean reward first passes a target.

The paper does not define its agent. Here each episode has its own uniformly random change-points, which are
announced. The agent guesses for the first `n_explore` steps of a segment, and then plays its latest observation.
"""

from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from verishield import formulas
from verishield.resources import progress
from verishield.theory.arguments import whole

HORIZON = 600
ACCURACY = 0.875
EXPLORE_FRACTION = 0.2
TARGET = Fraction(4, 5)
BATCH = 500
MAX_EPISODES = 20_000

PAPER_HIT = 300_600
PAPER_EXPLORE = 60, 40, 30, 24, 20, 17, 15, 13, 12, 10, 10, 9
PAPER_MEANS = 0.804, 0.805, 0.806, 0.804, 0.806, 0.806, 0.805, 0.807, 0.805, 0.810, 0.802, 0.806
CHANGES = range(1, len(PAPER_MEANS) + 1)

TOLERANCE = NormalDist().inv_cdf(1 - 0.001 / (2 * len(CHANGES)))
"""The standard errors within which all twelve means fall together, 999 times in 1,000."""

_PRINTED = 0.0005  # the paper rounds to three places

FINER_RULES = {"batches of 20": (21, 20), "every episode": (1, 1)}
"""The episode of the first check, and the episodes between checks."""


@dataclass(frozen=True)
class TableRow:
    """One column of Table 1. `t_hit` is None if the target was never passed."""

    changes: int
    n_explore: int
    paper_n_explore: int
    t_hit: int | None
    paper_t_hit: int
    mean: float
    standard_error: float
    closed_form: float
    paper_mean: float
    agrees: bool
    """Whether `mean` is within sampling error of the closed form."""
    paper_agrees: bool
    """Whether `paper_mean` is, allowing for its rounding."""


@dataclass(frozen=True)
class StoppingRow:
    """Quantiles of the hitting time, in interactions, over independent runs. A run that never hits counts in full."""

    changes: int
    rule: str
    runs: int
    never: int
    low: int
    """The 10% quantile."""
    median: int
    high: int
    """The 90% quantile."""
    mean: float


def episode_returns(changes: int, episodes: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Play episodes step by step. The hidden bit flips at each change-point, and matching it earns 1."""
    shape, steps = (episodes, HORIZON), np.arange(HORIZON, dtype=np.int16)
    starts = np.zeros(shape, bool)
    points = 1 + rng.random((episodes, HORIZON - 1)).argpartition(changes, axis=1)[:, :changes]
    np.put_along_axis(starts, points, True, axis=1)
    age = steps - np.maximum.accumulate(starts * steps, axis=1)
    hidden = np.logical_xor.accumulate(starts, axis=1) ^ rng.integers(2, size=(episodes, 1), dtype=bool)
    seen = hidden ^ (rng.random(shape, np.float32) >= ACCURACY)
    exploring = age < formulas.n_explore(HORIZON, changes, EXPLORE_FRACTION)
    returns: NDArray[np.int64] = (np.where(exploring, rng.integers(2, size=shape, dtype=bool), seen) == hidden).sum(1)
    return returns


def _passed(total: int, episodes: int) -> bool:
    return total > TARGET * episodes * HORIZON


class _Stream:
    """Independent episodes, simulated in bulk and handed out once each."""

    def __init__(self, changes: int, rng: np.random.Generator) -> None:
        self.changes, self.rng = changes, rng
        self.stock: list[int] = []

    def run(self, first: int, every: int) -> list[int]:
        """The returns up to the first check at which their mean exceeds the target, or up to the cap."""
        returns = self._take(first)
        total = sum(returns)
        while not _passed(total, len(returns)) and len(returns) < MAX_EPISODES:
            more = self._take(min(every, MAX_EPISODES - len(returns)))
            returns += more
            total += sum(more)
        return returns

    def _take(self, count: int) -> list[int]:
        if len(self.stock) < count:
            self.stock += episode_returns(self.changes, max(count, BATCH), self.rng).tolist()
        return [self.stock.pop() for _ in range(count)]


def table_one(*, seed: int = 0) -> tuple[TableRow, ...]:
    """Table 1 at full size, with the paper's rule: the first check comes one episode after a batch of 500."""
    rows = []
    streams = np.random.default_rng(whole("seed", seed, 0)).spawn(len(CHANGES))
    for changes, paper_explore, paper_mean, rng in zip(CHANGES, PAPER_EXPLORE, PAPER_MEANS, streams, strict=True):
        returns = _Stream(changes, rng).run(BATCH + 1, BATCH)
        explore = formulas.n_explore(HORIZON, changes, EXPLORE_FRACTION)
        exact = float(formulas.table_mean(HORIZON, changes, explore, ACCURACY))
        mean, spread = float(np.mean(returns)) / HORIZON, float(np.std(returns, ddof=1)) / HORIZON
        error = spread / len(returns) ** 0.5
        hit = len(returns) * HORIZON if _passed(sum(returns), len(returns)) else None
        agrees = abs(mean - exact) <= TOLERANCE * error
        paper_agrees = abs(paper_mean - exact) <= TOLERANCE * spread / (BATCH + 1) ** 0.5 + _PRINTED
        figures = mean, error, exact, paper_mean, agrees, paper_agrees
        rows.append(TableRow(changes, explore, paper_explore, hit, PAPER_HIT, *figures))
    return tuple(rows)


def finer_stopping(*, runs: int = 200, seed: int = 0) -> tuple[StoppingRow, ...]:
    """The hitting time under the two refinements that the paper suggests: smaller batches, and more checks."""
    runs = whole("runs", runs, 1, 100_000)
    rows = []
    for changes in CHANGES:
        stream = _Stream(changes, np.random.default_rng([whole("seed", seed, 0), changes]))
        for rule, checks in FINER_RULES.items():
            ends = [(sum(returns), len(returns)) for returns in (stream.run(*checks) for _ in range(runs))]
            times = [episodes * HORIZON for _, episodes in ends]
            low, median, high = np.quantile(times, [0.1, 0.5, 0.9], method="inverted_cdf").astype(int).tolist()
            never = sum(not _passed(*end) for end in ends)
            rows.append(StoppingRow(changes, rule, runs, never, low, median, high, float(np.mean(times))))
        progress.report("Stopping rules", changes, len(CHANGES))
    return tuple(rows)
