"""Interval models: from a reader's lows and highs, and from a model whose probabilities may be off by ε."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import cast

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import float_above
from verishield.model.arrays import Floats, Ints, Mask, code_type, owners, positions, row_any, row_sums, starts
from verishield.model.mdp import MDP, ROW_TOLERANCE
from verishield.model.pomdp import POMDP
from verishield.model.rationals import Rationals, probability, rationals_of
from verishield.model.uncertainty import Uncertainty

MAX_EXACT = 20_000
"""With more distinct probabilities than this, ε is applied in doubles, rounding outwards."""


def checked_highs(
    start: Ints, low: Ints, high: Ints, values: Rationals, error: Callable[[int, str], Exception]
) -> Ints:
    """The highs, lowered to the lows in each choice whose lows leave nothing spare. `error` is given a branch.

    Intervals that admit no distribution are refused.
    """
    signs, nearest = values.signs(), np.clip(values.nearest, -1e100, 1e100)
    lows, highs = nearest[low], nearest[high]
    crossed = lows > highs
    for b in np.flatnonzero((lows == highs) & (low != high)).tolist():
        crossed[b] = values[int(low[b])] > values[int(high[b])]
    faults = {"is negative": signs[low] < 0, "is empty": crossed, "goes above 1": highs > 1 + ROW_TOLERANCE}
    for cause, wrong in faults.items():
        if wrong.any():
            b = int(np.argmax(wrong))
            raise error(b, f"the interval [{lows[b]:.10g}, {highs[b]:.10g}] {cause}")
    least, most = row_sums(start, lows), row_sums(start, highs)
    if (wrong := (least > 1 + ROW_TOLERANCE) | (most < 1 - ROW_TOLERANCE)).any():
        c = int(np.argmax(wrong))
        raise error(int(start[c]), no_distribution(least[c], most[c]))
    return _reachable_highs(start, low, high, values)


def no_distribution(least: float, most: float) -> str:
    """What to say of intervals whose lows and highs have these sums."""
    side, total = ("lower", least) if least > 1 else ("upper", most)
    return f"the intervals admit no distribution: their {side} ends sum to {total:.10g}"


def _reachable_highs(start: Ints, low: Ints, high: Ints, values: Rationals) -> Ints:
    signs, least = values.signs().astype(np.int8), row_sums(start, values.nearest[low])
    tight = np.flatnonzero((least > 1 - 1e-6) & row_any(start, (signs[low] == 0) & (signs[high] > 0)))
    branches, packed = positions(start, tight)
    table, totals = exact_sums(packed, low[branches], values)
    full = branches[np.isin(totals, [k for k in np.unique(totals).tolist() if table[k] >= 1])[owners(packed)]]
    high = high.copy()
    high[full] = low[full]
    return high


def with_intervals(mdp: MDP, low: Ints, high: Ints, values: Rationals) -> MDP:
    """The model with these intervals, which admit distributions, and without the branches that they rule out."""
    high = _reachable_highs(mdp.branch_start, low, high, values)
    weights, weight = as_weights(middle(mdp.branch_start, values.nearest[low], values.nearest[high]))
    kept = (values.signs() > 0)[high]
    return replace(
        mdp,
        branch_start=starts(np.add.reduceat(kept, mdp.branch_start[:-1], dtype=np.int32)),
        target=mdp.target[kept],
        weight=weight[kept].astype(code_type(len(weights))),
        weights=weights,
        goal_steps=None if mdp.goal_steps is None else mdp.goal_steps[kept],
        reward_sources={name: partial(_kept, source, kept) for name, source in mdp.reward_sources.items()},
        uncertainty=Uncertainty.of(low[kept], high[kept], values),
    )


def _kept(source: Callable[[], Floats], kept: Mask) -> Floats:
    return source()[kept]


def exact_sums(start: Ints, codes: Ints, values: Rationals) -> tuple[Rationals, Ints]:
    """A table that extends `values`, and each row's sum in it. Rows that are alike are added up once."""
    count, lengths, totals = len(values), np.diff(start), codes[start[:-1]].astype(np.int64)
    found: list[Fraction] = []
    rows, place = np.flatnonzero(lengths > 1), 1
    while len(rows):
        pairs, index = np.unique(totals[rows] * count + codes[start[rows] + place], return_inverse=True)
        totals[rows] = count + len(found) + index
        parts = (divmod(pair, count) for pair in pairs.tolist())
        found += [(values[total] if total < count else found[total - count]) + values[more] for total, more in parts]
        place += 1
        rows = rows[lengths[rows] > place]
    return values.followed_by(Rationals.of(found)), totals.astype(np.int32)


def middle(start: Ints, lows: Floats, highs: Floats) -> Floats:
    """The probabilities that lie the same share of the way along each interval of a choice."""
    least, room = row_sums(start, lows), row_sums(start, highs - lows)
    share = np.clip(np.divide(1 - least, room, np.zeros(len(room)), where=room > 1e-300), 0, 1)
    chances: Floats = lows + share[owners(start)] * (highs - lows)
    return chances


def as_weights(chances: Floats) -> tuple[Rationals, Ints]:
    """A table of positive weights for these probabilities, and each one's index in it."""
    return rationals_of(np.maximum(chances, 1e-300), str)


def give_or_take[Model: MDP | POMDP](mdp: Model, epsilon: object) -> Model:
    """The model in which each probability, or each end of an interval, may be off by `epsilon`.

    No transition is added: one that the model calls impossible stays so, and one that is alone stays certain.
    """
    if isinstance(mdp, POMDP):
        return cast(Model, replace(mdp, fully_observed=give_or_take(mdp.fully_observed, epsilon)))
    margin = probability("epsilon", epsilon)
    if not mdp.listed().is_plain:
        raise InputError(
            f"{mdp.specification.source}: apply epsilon to the plain model, before anything is added to it"
        )
    if not margin:
        return mdp
    given, values = mdp.intervals, Rationals.of([])
    widen = _widened_exactly if len(given.values) <= MAX_EXACT else _widened_outwards
    lows, highs = [], []
    for low, high, possible in zip(given.low, given.high, given.possible, strict=True):
        table, low, high = widen(mdp.branch_start, low, high, given.values, margin)
        lows.append(low + len(values))
        highs.append(np.where(possible, high, low) + len(values))
        values = values.followed_by(table)
    return cast(Model, replace(mdp, uncertainty=Uncertainty.of(np.array(lows), np.array(highs), values, given.modes)))


def _widened_exactly(
    start: Ints, low: Ints, high: Ints, values: Rationals, margin: Fraction
) -> tuple[Rationals, Ints, Ints]:
    (lows, least), (highs, most) = exact_sums(start, low, values), exact_sums(start, high, values)
    sums, kind = np.unique(least.astype(np.int64) * len(highs) + most, return_inverse=True)
    totals = [max(lows[pair // len(highs)], min(highs[pair % len(highs)], Fraction(1))) for pair in sums.tolist()]
    over, under = np.array([(total > 1, total < 1) for total in totals])[kind][owners(start)].T
    ends, kind = np.r_[np.where(under, high, low), np.where(over, low, high)], np.tile(kind[owners(start)], 2)
    pairs, codes = np.unique(kind * len(values) + ends, return_inverse=True)
    chances = [values[pair % len(values)] / totals[pair // len(values)] for pair in pairs.tolist()]
    table = [*(max(p - margin, Fraction()) for p in chances), *(min(p + margin, Fraction(1)) for p in chances)]
    return Rationals.of(table), codes[: len(low)], codes[len(low) :] + len(chances)


def _widened_outwards(
    start: Ints, low: Ints, high: Ints, values: Rationals, margin: Fraction
) -> tuple[Rationals, Ints, Ints]:
    lows, highs, rows = values.nearest[low], values.nearest[high], owners(start)
    total = np.clip(1, row_sums(start, lows), row_sums(start, highs))[rows]
    slack = float_above(margin) + ((np.diff(start) + 4) * 2.0**-51)[rows]
    ends = np.clip(np.r_[lows / total - slack, highs / total + slack], 0, 1)
    return Rationals(ends, np.ones(len(ends))), np.arange(len(low)), len(low) + np.arange(len(low))
