"""What is not known of a model's probabilities. *Nature* settles it afresh at every step, knowing all that happened."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from operator import mul
from typing import NamedTuple, override

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, owners, row_sums
from verishield.model.rationals import ONE, Rationals
from verishield.native.kernel import NEVER, Buffer


class Nature(NamedTuple):
    """An `Uncertainty` as kernels take it, or with 0 modes none. Branch b in mode m is at `m * branches + b`."""

    modes: int
    branches: int
    edges_vanish: int
    low: Buffer
    high: Buffer
    value: Buffer
    order: Buffer
    """Room to sort the branches of one choice."""


NO_NATURE = Nature(NEVER, 0, NEVER, np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.int32))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Nature picks a mode m, and then for each branch b a probability from `values[low[m, b]]` to `values[high[m, b]]`.

    Where a choice's lows sum to more than 1, or its highs to less, they are divided by their sum, as any row is.
    A high is positive exactly if the branch can be taken in that mode. Each branch can be in some mode.
    """

    low: Ints
    high: Ints
    values: Rationals
    modes: tuple[str, ...] = ("",)
    """The name of each mode. A model that has only intervals has one mode."""

    def __post_init__(self) -> None:
        self.low.flags.writeable = self.high.flags.writeable = False

    @classmethod
    def of(cls, low: Ints, high: Ints, values: Rationals, modes: Sequence[str] = ("",)) -> Uncertainty:
        """With a table that has each number once, in order."""
        values, codes = values.compacted(np.r_[low.ravel(), high.ravel()])
        low, high = codes.astype(np.int32).reshape(2, len(modes), -1)
        return cls(low, high, values, tuple(modes))

    @cached_property
    def possible(self) -> Mask:
        """By mode and branch: whether it can be taken."""
        return (self.values.signs() > 0)[self.high]

    @cached_property
    def has_intervals(self) -> bool:
        """Whether any probability is unknown even given the mode."""
        return not np.array_equal(self.low, self.high)

    @cached_property
    def edges_vanish(self) -> bool:
        """Whether some branch has a low of 0, so that nature may have a say in where an episode can go."""
        return not (self.values.signs() > 0)[self.low].all()

    @cached_property
    def doubles(self) -> Floats:
        """The nearest double to each value, except that only 0 gives 0."""
        return np.maximum(self.values.nearest, 5e-324 * self.values.signs())

    @property
    def nature(self) -> Nature:
        """For a kernel. Each has its own room to sort in, of which only what is used takes memory."""
        arrays = self.low.ravel(), self.high.ravel(), self.doubles, np.empty(self.low.shape[1], np.int32)
        return Nature(len(self.modes), self.low.shape[1], self.edges_vanish, *arrays)

    def likeliest(self, start: Ints) -> Floats:
        """For each branch, the most that its probability can be, but for a few roundings for each of its choice's."""
        most, rows = np.zeros(self.low.shape[1]), owners(start)
        for low, high in zip(self.low, self.high, strict=True):
            lows, highs = self.doubles[low], self.doubles[high]
            least = row_sums(start, lows)
            spare = np.maximum(1 - least, 0) + (np.diff(start) + 4) * 2.0**-50
            total = np.clip(1, least, row_sums(start, highs))
            most = np.maximum(most, np.minimum(highs, lows + spare[rows]) / total[rows])
        return most

    def taken(self, branches: Ints) -> Uncertainty:
        """For these branches. The number after the last stands for a branch of probability 1."""
        one = np.full((len(self.modes), 1), len(self.values), np.int32)
        low, high = (np.hstack([side, one]).take(branches, axis=1) for side in (self.low, self.high))
        return replace(self, low=low, high=high, values=self.values.followed_by(ONE))

    def after(self, weight: Ints, weights: Rationals) -> Uncertainty:
        """With branches of these known weights put before the others."""
        known = np.tile(len(self.values) + weight.astype(np.int32), (len(self.modes), 1))
        low, high = (np.hstack([known, side]) for side in (self.low, self.high))
        return replace(self, low=low, high=high, values=self.values.followed_by(weights))

    def bounds(self, mode: int, branches: range) -> list[tuple[Fraction, Fraction]]:
        """The exact intervals of a choice's branches."""
        span = slice(branches.start, branches.stop)
        lows, highs = ([self.values[code] for code in side[mode, span].tolist()] for side in (self.low, self.high))
        total = max(sum(lows, Fraction()), min(sum(highs, Fraction()), Fraction(1)))
        if total != 1:
            lows = highs = [x / total for x in (lows if total > 1 else highs)]
        return list(zip(lows, highs, strict=True))

    def interior(self, branches: range) -> list[Fraction]:
        """A distribution that nature can bring about, and that has every branch of a choice."""
        chances = [Fraction()] * len(branches)
        for mode in range(len(self.modes)):
            bounds = self.bounds(mode, branches)
            room = sum(high - low for low, high in bounds)
            share = (1 - sum((low for low, _ in bounds), Fraction())) / (room or 1)
            chances = [p + low + share * (high - low) for p, (low, high) in zip(chances, bounds, strict=True)]
        return [p / len(self.modes) for p in chances]

    def corner(self, mode: int, branches: range, values: Sequence[Fraction]) -> list[Fraction]:
        """The distribution in this mode under which the mean of `values` is greatest."""
        bounds = self.bounds(mode, branches)
        chances = [low for low, _ in bounds]
        spare = 1 - sum(chances, Fraction())
        for i in sorted(range(len(bounds)), key=lambda i: -values[i]):
            extra = min(spare, bounds[i][1] - chances[i])
            chances[i], spare = chances[i] + extra, spare - extra
        return chances

    def worst(self, branches: range, values: Sequence[Fraction]) -> tuple[Fraction, list[Fraction]]:
        """The greatest mean of `values` in any mode, and a distribution that gives it."""
        corners = (self.corner(mode, branches, values) for mode in range(len(self.modes)))
        return max((sum(map(mul, chances, values), Fraction()), chances) for chances in corners)

    @override
    def __str__(self) -> str:
        intervals = "every choice of probabilities within the intervals"
        switching = f"every switching among the {len(self.modes)} modes"
        return intervals if len(self.modes) == 1 else switching + f" and {intervals}" * self.has_intervals
