"""Whether the counts jump at a step, or only drift through it.

While the hidden state of a stationary POMDP forgets its start, or an old policy, the law of the next observation
settles like a sum of exponentials, however many states there are. A change-point moves it from one step to the next.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, ndtri

from verishield.theory.pomdp.episodes import ENDED
from verishield.theory.pomdp.model import Floats
from verishield.theory.structure.pairs import MAX_CELLS, Pairs

_FASTEST, _RATIO = 1.5, 3  # the time constants of the exponentials, in steps
_LEAST_SHARE = 0.25  # with enough data, any imperfection of those curves is significant; a jump must be large too


def jump_strength(pairs: Pairs, start: int, point: int, end: int, policy_changes: Sequence[int], level: float) -> float:
    """The jump at `point` once drift from `start` and `policy_changes` is regressed out. Over 1 is significant.

    Where the policy is steady, a jump in the observations alone also counts: contexts may all be new after a change.
    """
    policy_changes = [change for change in policy_changes if start < change < end]
    views = [pairs] if policy_changes else [pairs, pairs.pooled]
    return max(_strength(view, start, point, end, policy_changes, level / 2) for view in views)


def _strength(pairs: Pairs, start: int, point: int, end: int, policy_changes: Sequence[int], level: float) -> float:
    """Test the law of the next observation given its context.

    Two score tests share `level`: one for a jump in any direction, and a keener one for a jump in the direction in
    which the fitted drift moves, which is independent of the score.
    """
    steps = pairs.interior(start, end)
    counts, times = pairs.counts[steps], np.arange(steps.start, steps.stop)
    visits = counts.sum(axis=2)
    step = _centred((times >= point)[:, None].astype(float), visits)
    sharp = _unexplained(step, _curves(times, [start, *(t for t in policy_changes if t < point)]), visits)
    law = _ratio(counts.sum(axis=0), visits.sum(axis=0)[:, None])
    (score, information), (smooth, spread) = (_score(weights, counts, law) for weights in (sharp, step - sharp))
    freedom = int(((law > 0).sum(axis=1) - 1)[information.any(axis=1)].sum())
    if not freedom:
        return 0.0
    statistic = _ratio(score**2, information).sum()
    direction = _ratio(smooth, spread)
    size = (direction**2 * information).sum()
    along = (direction * score).sum() / np.sqrt(size) if size else 0.0
    strength = max(statistic / chdtri(freedom, level / 2), (max(along, 0) / ndtri(level / 2)) ** 2)
    if strength <= 1 or statistic <= _LEAST_SHARE**2 * size:
        return 0.0
    return float(strength / _dispersion(pairs, steps, sharp, law, information))


def _ratio(top: Floats | np.float64, bottom: Floats | np.float64) -> Floats:
    return np.divide(top, bottom, out=np.zeros(np.broadcast_shapes(top.shape, bottom.shape)), where=bottom > 1e-9)


def _centred(values: Floats, visits: Floats) -> Floats:
    centred: Floats = values - _ratio((values * visits).sum(axis=0), visits.sum(axis=0))
    return centred


def _curves(times: Floats, origins: Sequence[int]) -> Floats:
    """A constant, and exponentials that set out from each origin, indexed by [step, curve]."""
    curves = [np.ones(len(times))]
    for origin in origins:
        constant = _FASTEST
        while constant < _RATIO * (times[-1] - origin):
            curves.append(np.exp(-np.maximum(times - origin, 0) / constant))
            constant *= _RATIO
    return np.column_stack(curves)


def _unexplained(step: Floats, curves: Floats, visits: Floats) -> Floats:
    """For each context, the residual of the step after a least-squares fit of the curves, weighted by the visits."""
    residuals = np.empty_like(step)
    for context, root in enumerate(np.sqrt(visits.T)):
        fit = np.linalg.lstsq(curves * root[:, None], step[:, context] * root, rcond=1e-9)[0]
        residuals[:, context] = step[:, context] - curves @ fit
    return residuals


def _score(weights: Floats, counts: Floats, law: Floats) -> tuple[Floats, Floats]:
    """The weighted sum of each cell's counts, and its variance if they were Poisson."""
    return np.einsum("tc,tco->co", weights, counts), np.einsum("tc,tco->c", weights**2, counts)[:, None] * law


def _dispersion(pairs: Pairs, steps: slice, weights: Floats, law: Floats, information: Floats) -> float:
    """How many times more the score varies between episodes than if their steps were independent. At least 1."""
    stride = -(-pairs.contexts.shape[1] * law.size // MAX_CELLS)
    contexts, seen = pairs.contexts[steps, ::stride], pairs.observations[steps, ::stride]
    time, episode = np.nonzero(contexts != ENDED)
    context, (height, width) = contexts[time, episode], law.shape
    weight, row = weights[time, context], episode * height + context
    rows = contexts.shape[1] * height
    totals = np.bincount(row * width + seen[time, episode], weight, rows * width).reshape(-1, height, width)
    totals -= totals.sum(axis=2, keepdims=True) * law
    observed = _ratio(totals.var(axis=0) * pairs.contexts.shape[1], information).sum()
    return max(1.0, float(_ratio(observed, _ratio(information * (1 - law), information).sum())))
