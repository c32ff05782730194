"""The number of change-points and the observation rank of the PON-MDP behind a log."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from math import ceil
from typing import override

import numpy as np

from verishield.errors import UndecidedError
from verishield.theory.arguments import between, whole
from verishield.theory.pomdp.episodes import Episodes
from verishield.theory.structure.pairs import Pairs, count_pairs
from verishield.theory.structure.rank import pairs_needed, table_rank
lazy from verishield.theory.structure.changes import find_changes

LEVEL = 0.01
RESOLUTION = 0.15

_SHORTEST = 4
_PER_CELL = 5  # the mean count at which the chi-square law of the deviance can be trusted


class NotEnoughDataError(UndecidedError):
    """The log is too short to estimate from."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"not enough data: {cause}")


@dataclass(frozen=True)
class Structure:
    """Estimates, not guarantees. A change or a direction that leaves too faint a trace in the log is missed."""

    episodes: int
    horizon: int
    observations: int
    actions: int
    change_points: tuple[int, ...]
    """The first step of each new segment, counted from 0. One where only transitions change shows a step late."""
    ranks: tuple[int, ...]
    """The rank in each segment."""
    dismissed: int
    """Apparent changes that a stationary model accounts for."""
    shortest: int
    """Segments shorter than this cannot be told apart in this log."""
    covered: int
    """From this step on, so few episodes are still running that a change could hardly show."""
    level: float
    resolution: float
    settle: int = 0
    """The user ruled out changes before this step."""

    @property
    def changes(self) -> int:
        """K, the estimated number of change-points."""
        return len(self.change_points)

    @property
    def rank(self) -> int:
        """r, the greatest estimated rank of any segment."""
        return max(self.ranks)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Signs that the estimates have reached the limit of what the log can show."""
        found = []
        if self.rank == self.observations:
            found.append("the rank equals the number of observations, so there may be many more hidden states")
        if self.settle:
            found.append(f"changes before step {self.settle} were ruled out, not tested")
        if self.changes and min(np.diff([0, *self.change_points, self.horizon])) < 2 * self.shortest:
            found.append(f"a segment is too short to split, so changes under {self.shortest} steps apart may be missed")
        if self.covered < self.horizon:
            found.append(f"too few episodes reach step {self.covered} to show a change from there on")
        return tuple(found)

    def to_json(self) -> dict[str, object]:
        """The fields, with `changes` and `rank`, as JSON data."""
        return {**asdict(self), "changes": self.changes, "rank": self.rank}

    @override
    def __str__(self) -> str:
        where = f" (segments start at steps {', '.join(map(str, (0, *self.change_points)))})" * bool(self.changes)
        each = f" (by segment {', '.join(map(str, self.ranks))})" * bool(self.changes)
        return (
            f"Estimated from {self.episodes:,} episodes of up to {self.horizon:,} steps: "
            f"K = {self.changes}{where}, r = {self.rank}{each}."
        )


def detect_structure(
    log: Episodes, *, level: float = LEVEL, resolution: float = RESOLUTION, settle: int = 0, seed: int = 0
) -> Structure:
    """Estimate K and r from episodes that share their change-points.

    `level` is the nominal chance of a false change, and of too high a rank. Every segment must hold enough steps to
    show a canonical correlation of `resolution` between one step and the next, or NotEnoughDataError is raised.
    A shift that could be a change or a drift raises UndecidedError. `settle` rules out changes before that step.
    """
    level, resolution = float(between("level", level, 0.5, "()")), float(between("resolution", resolution, 1, "()"))
    if min(level, resolution) < 1e-100:
        raise UndecidedError("level and resolution must be at least 1e-100")
    settle = whole("settle", settle, 0, log.horizon)
    rng = np.random.default_rng(whole("seed", seed, 0))
    if log.horizon < 2 * _SHORTEST:
        raise NotEnoughDataError(f"episodes must last {2 * _SHORTEST} steps to show a change, not {log.horizon}")
    pairs = count_pairs(log)
    _require_data(pairs, [0, pairs.horizon], level, resolution)
    per_step = pairs.counts.sum() / (pairs.horizon - 1)
    shortest = max(_SHORTEST, ceil(_PER_CELL * pairs.counts.any(axis=0).sum() / per_step))
    if pairs.horizon < 2 * shortest:
        raise NotEnoughDataError(f"with {len(log):,} episodes a segment must last {shortest} steps, so two do not fit")

    points, dismissed = find_changes(pairs, shortest, level, settle, rng)
    edges, each = [0, *points, pairs.horizon], level / (len(points) + 1)
    _require_data(pairs, edges, each, resolution)
    ranks = tuple(table_rank(pairs.table(*segment), each) for segment in pairwise(edges))
    return Structure(
        episodes=len(log),
        horizon=pairs.horizon,
        observations=int(pairs.observations.max()) + 1,
        actions=int(pairs.actions.max()) + 1,
        change_points=tuple(points),
        ranks=ranks,
        dismissed=dismissed,
        shortest=shortest,
        covered=1 + int((pairs.counts[1:].sum(axis=(1, 2)) >= per_step / 4).sum()),
        level=level,
        resolution=resolution,
        settle=settle,
    )


def _require_data(pairs: Pairs, edges: list[int], level: float, resolution: float) -> None:
    needed = pairs_needed(pairs.counts.shape[1], pairs.counts.shape[2], level, resolution)
    held, start, end = min((int(pairs.table(*segment).sum()), *segment) for segment in pairwise(edges))
    if held < needed:
        raise NotEnoughDataError(
            f"steps {start} to {end - 1} hold {held:,} usable pairs of consecutive observations, and each segment "
            f"needs {needed:,} to show a correlation of {resolution:g}; log at least "
            f"{ceil(pairs.observations.shape[1] * needed / max(held, 1)):,} episodes"
        )
