"""From a list of transitions to a model. Every source but PRISM comes through here, and is validated here."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Floats, Ints, Mask, code_type, marked, owners, row_any, row_sums, starts
from verishield.model.intervals import as_weights, checked_highs, exact_sums, middle
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, ROW_TOLERANCE, Specification
from verishield.model.names import HIDDEN_END, HIDDEN_GOAL, HIDDEN_UNSAFE, STAY, Listed, Names, Numbered
from verishield.model.rationals import ONE, Rationals
from verishield.model.uncertainty import Uncertainty
from verishield.resources.limits import Limits

UNSAFE, GOAL, TERMINAL = 1, 2, 4
"""Marks on a state or a transition, which add up."""
MARKS = {"unsafe": UNSAFE, "goal": GOAL, "terminal": TERMINAL}
PRESUMED = 8
"""Goes with UNSAFE on a transition that the source does not have, and that stands for what the source leaves open."""

_HIDDEN = {HIDDEN_UNSAFE: UNSAFE | TERMINAL, HIDDEN_GOAL: GOAL | TERMINAL, HIDDEN_END: TERMINAL}


@dataclass(frozen=True)
class Rows:
    """Transitions, in any order. `origin` numbers them as their source does."""

    source: Ints
    action: Ints
    target: Ints
    weight: Ints
    marks: Ints
    origin: Ints

    @classmethod
    def listed(cls, source: Ints, action: Ints, target: Ints, weight: Ints, marks: Ints) -> Rows:
        """Rows in their source's order."""
        return cls(source, action, target, weight, np.asarray(marks, np.uint8), np.arange(len(source), dtype=np.int32))

    def __getitem__(self, index: Any) -> Rows:
        return Rows(*(column[index] for column in vars(self).values()))

    def where(self, keep: Mask) -> Rows:
        """The marked rows."""
        return self if keep.all() else self[keep]

    def in_order(self, actions: int, states: int) -> Rows:
        """Sorted by source, action and target."""
        pair = self.source.astype(np.int64) * actions + self.action
        if states * states * actions >= 2**63:
            return self[np.lexsort((self.target, pair))]
        key = pair * states + self.target
        return self if np.all(key[1:] >= key[:-1]) else self[np.argsort(key, kind="stable")]

    def runs(self, *columns: Ints) -> Ints:
        """The starts of the runs of sorted rows that agree in source, action and these columns."""
        fresh = np.ones(len(self.source) + 1, bool)
        fresh[1:-1] = False
        for column in self.source, self.action, *columns:
            fresh[1:-1] |= column[1:] != column[:-1]
        return np.flatnonzero(fresh).astype(np.int32)


@dataclass(frozen=True)
class Listing:
    """What a reader found, before any of it is checked."""

    specification: Specification
    names: Sequence[Hashable]
    """A `range` if the states are numbered."""
    actions: Sequence[Hashable]
    rows: Rows
    weights: Rationals
    marks: Ints
    initial: Floats
    """The probability of starting in each state."""
    place: Callable[[int], str]
    """Where the row of this origin is, for a message."""
    reward: Floats | None = None
    """By origin."""
    unreached: Sequence[Hashable] | None = ()
    high: Ints | None = None
    """By origin, which no two rows then share: the upper end of an interval in `weights`. A row's own is the lower."""

    def error(self, rows: Rows, row: int, cause: str) -> InputError:
        """The error for a fault in one row."""
        state, action = self.names[rows.source[row]], self.actions[rows.action[row]]
        return InputError(f"{self.place(int(rows.origin[row]))}: state {state}, action {action}: {cause}")


def assemble(listing: Listing, limits: Limits) -> MDP:
    """Check the rows, route marked transitions, cut the model off where episodes end, and merge successors."""
    count = len(listing.rows.source)
    limits.check_model(listing.specification.source, len(listing.names), 0, count, extra=64 * count)
    given = None
    if listing.high is not None and count:
        listing, given = _centred(listing, listing.high)
    rows = _checked(listing)
    marks = np.r_[listing.marks, list(_HIDDEN.values())].astype(np.uint8)
    marks[(marks & UNSAFE) > 0] = UNSAFE | TERMINAL
    offers = marked(rows.source, len(marks))
    marks[~offers & (marks > 0)] |= TERMINAL
    starting = np.r_[listing.initial > 0, [False] * len(_HIDDEN)]
    going = _routed(rows.where(marks[rows.source] & TERMINAL == 0), marks, offers, starting)
    _check_cut_rows(listing, rows, marks, going, starting)
    _check_dead_ends(listing, going, ~offers & (marks & TERMINAL == 0), starting)

    kept = offers | starting | (marks > 0)
    kept[-len(_HIDDEN) :] = False
    kept[going.target] = True
    lookalikes = _lookalikes(listing, rows, kept) if kept[len(listing.names)] else None
    weights = listing.weights.followed_by(ONE)
    actions = tuple(dict.fromkeys([*listing.actions, STAY]))  # a model that was written out has STAY already
    loops = _self_loops(rows, marks, offers, kept, stay=actions.index(STAY), one=len(weights) - 1)
    rows = Rows(*map(np.concatenate, zip(vars(going).values(), vars(loops).values(), strict=True)))
    rows = rows.in_order(len(actions), len(marks))
    uncertainty = given and _merged_intervals(given, rows)
    rows, weights, reward = _merged(listing, rows, weights)
    mdp = _model(replace(listing, actions=actions), rows, weights, reward, marks, kept)
    return replace(mdp, uncertainty=uncertainty, lookalikes=lookalikes)


def _lookalikes(listing: Listing, rows: Rows, kept: Mask) -> dict[tuple[int, int, int], tuple[float, ...]]:
    """From rows that are in order, and not yet routed. A safe ending that is hidden may be taken to end anywhere."""
    start, choices, number, safe = rows.runs(rows.target), rows.runs(), np.cumsum(kept) - 1, rows.marks & UNSAFE == 0
    ends = row_any(choices, safe & (rows.marks & (TERMINAL | GOAL) > 0))[owners(choices)] & kept[-2:].any()
    twinned = (row_any(start, safe)[owners(start)] | ends) & kept[rows.source] & kept[rows.target]
    hazards = rows.where(twinned & (rows.marks & (UNSAFE | PRESUMED) == UNSAFE))
    paid = np.zeros(len(hazards.origin)) if listing.reward is None else listing.reward[hazards.origin]
    found: dict[tuple[int, int, int], tuple[float, ...]] = {}
    steps = zip(number[hazards.source].tolist(), hazards.action.tolist(), number[hazards.target].tolist(), strict=True)
    for step, reward in zip(steps, paid.tolist(), strict=True):
        found[step] = *found.get(step, ()), reward
    return found


def _centred(listing: Listing, highs: Ints) -> tuple[Listing, Uncertainty]:
    """The rows that can exist, with nominal weights; and their intervals, by origin."""
    rows, values = listing.rows.in_order(len(listing.actions), len(listing.names)), listing.weights
    start = rows.runs()
    high = checked_highs(start, rows.weight, highs[rows.origin], values, partial(listing.error, rows))
    weights, weight = as_weights(middle(start, values.nearest[rows.weight], values.nearest[high]))
    ends = np.zeros((2, 1, len(highs)), np.int32)
    ends[:, 0, rows.origin] = rows.weight, high
    rows = replace(rows, weight=weight).where(values.signs()[high] > 0)
    return replace(listing, rows=rows, weights=weights), Uncertainty(ends[0], ends[1], values)


def _merged_intervals(by_origin: Uncertainty, rows: Rows) -> Uncertainty:
    """Intervals add up exactly: every total between the sums of their ends is possible."""
    given, start = by_origin.taken(rows.origin), rows.runs(rows.target)
    values, low = exact_sums(start, given.low[0], given.values)
    values, high = exact_sums(start, given.high[0], values)
    return Uncertainty.of(low, high, values)


def _checked(listing: Listing) -> Rows:
    """The rows of positive probability, in order, once no probability is negative and each choice sums to 1."""
    rows = listing.rows.in_order(len(listing.actions), len(listing.names))
    if not len(rows.source):
        raise InputError(f"{listing.specification.source}: the model has no transitions")
    signs = listing.weights.signs().astype(np.int8)[rows.weight]
    if (signs < 0).any():
        row = int(np.argmax(signs < 0))
        raise listing.error(rows, row, f"the probability {listing.weights.nearest[rows.weight[row]]:.10g} is negative")
    start = rows.runs()
    sums = row_sums(start, np.minimum(listing.weights.nearest, 1e100)[rows.weight])
    if (wrong := np.abs(sums - 1) > ROW_TOLERANCE).any():
        choice = int(np.argmax(wrong))
        raise listing.error(rows, start[choice], bad_sum(sums[choice]))
    return rows.where(signs > 0)


def bad_sum(total: float) -> str:
    """What to say of probabilities that do not sum to 1."""
    hint = " (a fraction such as 1/3 is read exactly)" if abs(total - 1) < 0.02 else ""
    return f"probabilities sum to {total:.10g}, not 1{hint}"


def _routed(rows: Rows, marks: Ints, offers: Mask, starting: Mask) -> Rows:
    """Send marked transitions where their marks say, and mark the states that only such transitions enter.

    Afterwards a transition has no mark but GOAL, and that only if the episode goes on from its target.
    """
    if not rows.marks.any():
        return rows
    hidden_unsafe, hidden_goal, hidden_end = range(len(marks) - len(_HIDDEN), len(marks))
    into_unsafe = marks[rows.target] & UNSAFE > 0
    hazards = (rows.marks & UNSAFE > 0) & ~into_unsafe
    at_goal = ~into_unsafe & ~hazards & ((rows.marks | marks[rows.target]) & GOAL > 0)
    ends = ~into_unsafe & ~hazards & ((rows.marks & TERMINAL > 0) | (at_goal & ~offers[rows.target]))

    def entered(by: Mask) -> Mask:
        return marked(rows.target[by], len(marks))

    # A state is left as it is if the episode can be in it and go on, unless it was reached by ending and loops.
    leaving = rows.source != rows.target
    goes_on = (starting | entered(~hazards & ~ends & leaving)) & (marks & TERMINAL == 0)
    marks[entered(ends & leaving) & ~goes_on] |= TERMINAL
    marks[entered(at_goal & leaving) & ~starting & ~entered(~hazards & ~at_goal & leaving)] |= GOAL
    after = marks[rows.target]
    at_goal &= after & GOAL == 0
    elsewhere = ends & ((after & TERMINAL == 0) | at_goal)
    target = np.where(elsewhere, np.where(at_goal | (after & GOAL > 0), hidden_goal, hidden_end), rows.target)
    target[hazards] = hidden_unsafe
    routed = replace(rows, target=target.astype(np.int32), marks=((at_goal & ~ends) * GOAL).astype(np.uint8))
    return routed.where(marks[rows.source] & TERMINAL == 0)


def _check_cut_rows(listing: Listing, rows: Rows, marks: Ints, going: Rows, starting: Mask) -> None:
    """No episode takes a row out of a terminal state. A hazard marked there may be meant for the state itself.

    That is moot if only unsafe transitions enter the state, since none of those that are `going` then does.
    """
    hazards = np.flatnonzero(rows.marks & (UNSAFE | PRESUMED) == UNSAFE)
    cut = hazards[marks[rows.source[hazards]] & (UNSAFE | TERMINAL) == TERMINAL]
    if len(cut) and len(lost := cut[starting[rows.source[cut]] | np.isin(rows.source[cut], going.target)]):
        name = listing.names[rows.source[lost[0]]]
        cause = (
            f"this transition is unsafe, yet episodes end safely in {name} and so never take it. "
            f"If {name} is a hazard, name it unsafe; if not, take the mark off, or let episodes go on from there"
        )
        raise listing.error(rows, lost[0], cause)


def _check_dead_ends(listing: Listing, rows: Rows, dead: Mask, starting: Mask) -> None:
    cause = "has no transitions, and is not declared unsafe, goal or terminal"
    if (into := dead[rows.target]).any():
        row = int(np.argmax(into))
        raise listing.error(rows, row, f"the successor {listing.names[rows.target[row]]!r} {cause}; is it a typo?")
    if (dead & starting).any():
        name = listing.names[int(np.argmax(dead & starting))]
        raise InputError(f"{listing.specification.source}: the initial state {name!r} {cause}")


def _self_loops(rows: Rows, marks: Ints, offers: Mask, kept: Mask, stay: int, one: int) -> Rows:
    """A safe terminal state keeps its own actions, as loops. Any other terminal state gets the one action STAY."""
    own = rows.where(marks[rows.source] & (TERMINAL | UNSAFE) == TERMINAL)
    first = own.runs()[:-1]
    bare = np.flatnonzero(kept & (marks & TERMINAL > 0) & (~offers | (marks & UNSAFE > 0)))
    source = np.r_[own.source[first], bare].astype(np.int32)
    action = np.r_[own.action[first], np.full(len(bare), stay)].astype(np.int32)
    ones = np.ones(len(source), np.int32)
    return Rows(source, action, source, ones * one, np.zeros(len(source), np.uint8), -ones)


def _merged(listing: Listing, rows: Rows, weights: Rationals) -> tuple[Rows, Rationals, Floats | None]:
    """One row for each successor, with the exact sum of the weights and the mean of the rewards."""
    reward = None if listing.reward is None else np.r_[listing.reward, 0.0][rows.origin]
    start = rows.runs(rows.target)
    repeated = np.flatnonzero(np.diff(start) > 1)
    if not len(repeated):
        return rows, weights, reward
    if (mixed := row_any(start, rows.marks > 0) & row_any(start, rows.marks == 0)).any():
        cause = "one successor is listed both as the goal and not; mark the goal terminal, or give it a state"
        raise listing.error(rows, start[np.argmax(mixed)], cause)
    if reward is not None:
        mass = np.maximum(weights.nearest[rows.weight], 1e-300)
        first = reward[start[:-1]]
        reward = first + row_sums(start, mass * (reward - first[owners(start)])) / row_sums(start, mass)
    sums: dict[tuple[int, ...], int] = {}
    merged = rows[start[:-1]]
    for run in repeated.tolist():
        parts = tuple(rows.weight[start[run] : start[run + 1]].tolist())
        merged.weight[run] = len(weights) + sums.setdefault(parts, len(sums))
    totals = [sum((weights[part] for part in parts), Fraction()) for parts in sums]
    return merged, weights.followed_by(Rationals.of(totals)), reward


def _model(listing: Listing, rows: Rows, weights: Rationals, reward: Floats | None, marks: Ints, kept: Mask) -> MDP:
    number = (np.cumsum(kept) - 1).astype(np.int32)
    branch_start = rows.runs()
    first = branch_start[:-1]
    actions = tuple(listing.actions)
    marks = marks[kept]
    layout = Layout(
        _names(listing, kept),
        actions,
        starts(np.bincount(number[rows.source[first]])),
        rows.action[first].astype(code_type(len(actions))),
        marks & TERMINAL > 0,
    )
    weights, weight = weights.compacted(rows.weight)
    initial = np.flatnonzero(listing.initial)
    return MDP(
        listing.specification,
        layout,
        branch_start,
        number[rows.target],
        weight,
        weights,
        unsafe=marks & UNSAFE > 0,
        initial=number[initial],
        initial_distribution=listing.initial[initial] / listing.initial.sum(),
        goal=None if listing.specification.goal is None else marks & GOAL > 0,
        goal_steps=rows.marks > 0 if rows.marks.any() else None,
        reward_sources={} if reward is None else {"reward": partial(np.copy, reward)},
    )


def _names(listing: Listing, kept: Mask) -> Names:
    count = len(listing.names)
    hidden = tuple(name for name, keep in zip(_HIDDEN, kept[count:], strict=True) if keep)
    if isinstance(listing.names, range) and kept[:count].all():
        return Numbered(count, hidden)
    names = [listing.names[index] for index in np.flatnonzero(kept[:count]).tolist()]
    if clash := set(hidden).intersection(names):
        raise InputError(f"{listing.specification.source}: the state name {clash.pop()} is reserved; rename it")
    dropped = [listing.names[index] for index in np.flatnonzero(~kept[:count]).tolist()]
    return Listed([*names, *hidden], None if listing.unreached is None else [*listing.unreached, *dropped])
