"""Change-points that all episodes share: segmentation proposes them, and a stationary model may explain them away.

The law of the next observation given its context changes at a change-point. It also drifts in a stationary POMDP,
while the hidden state forgets its start or when the policy changes. Only the first kind counts. A fit that fails
proves nothing, so a change is reported only where the counts also jump.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
from scipy.special import chdtri, kl_div

from verishield.errors import UndecidedError
from verishield.resources import progress
from verishield.theory.pomdp.model import Floats
from verishield.theory.structure.jumps import jump_strength
from verishield.theory.structure.pairs import Pairs, tally
from verishield.theory.structure.rank import table_rank
from verishield.theory.structure.segments import best_cut, contrast, cuts
from verishield.theory.structure.stationary import improving_fits

_GUESSES = (1, 0.0), (3, 0.0), (6, 0.0)
"""For each fit, the hidden states beyond the rank, and how slowly they mix at first."""
_SLOW_GUESSES = (3, 0.8), (6, 0.8), (9, 0.8)
_ITERATIONS = 150
_WARM_UP = 12
_PART = 120_000  # steps × episodes
_REACH = 30
_STANDS_OUT = 10


def _threshold(counts: Floats, level: float) -> float:
    """The chi-square quantile of the deviance, for `level` shared among all steps."""
    seen = counts.sum(axis=0) > 0
    return float(chdtri(max(int(seen.sum() - np.count_nonzero(seen.sum(axis=1))), 1), level / len(counts)))


def find_changes(
    pairs: Pairs, shortest: int, level: float, settle: int, rng: np.random.Generator
) -> tuple[list[int], int]:
    """The first step of each new segment, and how many candidates were dropped. None lies before step `settle`.

    A candidate that no fit explains, and at which nothing jumps, raises UndecidedError.
    """
    threshold = _threshold(pairs.counts, level)
    candidates = cuts(pairs.counts, shortest, threshold)
    edges = [0, *(point for point in candidates if point >= settle), pairs.horizon]
    policy_changes = _policy_changes(pairs, shortest, level) if candidates else []

    def jumps(start: int, point: int, end: int) -> bool:
        return jump_strength(pairs, start, point, end, policy_changes, level / pairs.horizon) > 1

    def stationary(start: int, point: int, end: int) -> bool:
        def explained(log: Pairs, *stretch: int) -> bool:
            return _explained(log, stretch, guesses, shortest, threshold, level, rng)

        abrupt = jumps(start, point, end)
        guesses = _GUESSES if abrupt else _SLOW_GUESSES + _GUESSES
        part, cut = _subsample(pairs, start, point, end, shortest, threshold)
        if part is None:
            return explained(pairs, start, point, end)
        # What no fit explains in a part of the log, none will in all of it. A jump is dropped only on all of it.
        return explained(part, 0, cut, part.horizon) and (not abrupt or explained(pairs, start, point, end))

    waiting = set(edges[1:-1])
    while waiting:
        progress.report("Testing change-points", len(candidates) - len(waiting), len(candidates))
        # Weakest first: an echo of a real change must go before that change is tested against its neighbours.
        triples = [triple for triple in _triples(edges) if triple[1] in waiting]
        start, point, end = min(triples, key=lambda t: contrast(pairs.counts[t[0] : t[2]], t[1] - t[0]))
        waiting.remove(point)
        if stationary(start, point, end):
            edges.remove(point)
    for i in range(1, len(edges) - 1):
        first = max(edges[i - 1], min(settle, edges[i]) - shortest)
        edges[i] = first + best_cut(pairs.counts[first : edges[i + 1]], shortest)[0]
    for i in range(1, len(edges) - 1):
        if not jumps(*edges[i - 1 : i + 2]):
            raise UndecidedError(
                f"cannot tell whether the environment changes near step {edges[i]}: the log shifts there with no "
                "clear jump, as it also does while hidden states slowly forget their start, yet no stationary model "
                "that was fitted accounts for it. Log more episodes, or, if you know that nothing changes that early, "
                f"give --settle {edges[i] + shortest}"
            )
    return edges[1:-1], len(candidates) - len(edges) + 2


def _triples(edges: list[int]) -> Iterator[tuple[int, int, int]]:
    return zip(edges, edges[1:], edges[2:], strict=False)


def _policy_changes(pairs: Pairs, shortest: int, level: float) -> list[int]:
    """The steps at which the law of the action given the observation changes."""
    sizes = (int(array.max()) + 1 for array in (pairs.observations, pairs.actions))
    counts = tally(pairs.observations, pairs.actions, *sizes)
    return cuts(counts, shortest, _threshold(counts, level)) if counts.shape[2] > 1 else []


def _subsample(
    pairs: Pairs, start: int, point: int, end: int, shortest: int, threshold: float
) -> tuple[Pairs | None, int]:
    """Few enough steps and episodes to fit quickly, in which `point` still stands out, and its place among them.

    The part is None if it would not be much smaller than the stretch.
    """
    episodes, cells = pairs.observations.shape[1], _PART
    enough = min(_STANDS_OUT * threshold, 0.8 * contrast(pairs.counts[start:end], point - start))
    while 2 * cells < (end - start) * episodes:
        reach = max(_REACH, 2 * shortest, cells // (2 * episodes))
        first, last = max(start, point - reach), min(end - (end < pairs.horizon), point + reach)
        part = pairs.part(first, last, max((last - first) * episodes // cells, 1))
        if contrast(part.counts, point - first) >= enough:
            return part, point - first
        cells *= 2
    return None, point


def _explained(
    pairs: Pairs,
    stretch: Sequence[int],
    guesses: Sequence[tuple[int, float]],
    near: int,
    threshold: float,
    level: float,
    rng: np.random.Generator,
) -> bool:
    """Whether some stationary POMDP predicts the stretch equally well on both sides of `point`.

    The steps near the point are also compared alone: a fit can mimic a change by moving to other states at a random
    time, and then errs only there.
    """
    start, point, end = stretch
    steps = pairs.interior(start, end)
    observed, cut = pairs.counts[steps], point - steps.start
    rank = max(table_rank(pairs.table(*side), level) for side in pairwise((start, point, end)))
    for spare, stay in guesses:
        before = -np.inf
        fits = improving_fits(pairs, steps, rank + spare, rng, stay)
        for done, (fit, expected) in enumerate(islice(fits, _ITERATIONS)):
            excess = max(_imbalance(observed, expected, cut, reach) for reach in (near, len(observed))) - threshold
            if excess < 0:
                return True
            if done >= _WARM_UP and 2 * (fit - before) * (_ITERATIONS - done) < excess:
                break  # at this pace, the iterations that are left cannot close the gap
            before = fit
    return False


def _imbalance(observed: Floats, expected: Floats, cut: int, reach: int) -> float:
    """The deviance between the two sides of `cut`, once any error that the prediction makes on both is removed."""
    sides = slice(max(cut - reach, 0), cut), slice(cut, cut + reach)
    counts, means = (np.array([array[side].sum(axis=0) for side in sides]) for array in (observed, expected))
    shares = np.divide(means, means.sum(axis=0), out=np.zeros_like(means), where=means > 0)
    return float(2 * kl_div(counts, shares * counts.sum(axis=0)).sum())
