"""From a log's counts to an interval model. What was never seen is unsafe, unless a support rules it out."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.formats.cautions import unmatched
from verishield.formats.hazards import either, require_unsafe
from verishield.formats.masks import as_mask, flagged
from verishield.formats.selection import Selector, States, describe, is_own, listed_names, split_names
from verishield.learning.confidence import GRID, open_ended_share, outcome_bounds, unseen_bound
from verishield.learning.log import Log, Starts
from verishield.learning.matching import branch_counts, require_all_steps, require_marks
from verishield.model.arrays import Ints, marked, owners, row_sums
from verishield.model.assembly import GOAL, PRESUMED, TERMINAL, UNSAFE, Listing, Rows, assemble
from verishield.model.intervals import as_weights, middle
from verishield.model.mdp import MDP, Specification
from verishield.model.names import HIDDEN, Listed, idle, in_order, some
from verishield.model.rationals import Rationals
from verishield.model.uncertainty import Uncertainty
from verishield.resources.limits import Limits

MAX_UNTRIED = 5_000_000
"""The limit on the state-action pairs that are added because they were never tried."""


@dataclass(frozen=True)
class Roles:
    """States that the user names, besides those that the log's columns mark."""

    unsafe: States = None
    goal: States = None
    terminal: States = None
    initial: States = None

    def absent_from(self, log: Log) -> dict[str, list[Hashable]]:
        """Names given as unsafe, goal or terminal that the log lacks. A careful agent may never have met them."""
        named = {role: _names(log, role, getattr(self, role)) for role in ("unsafe", "goal", "terminal")}
        known = Listed(log.names, None)
        return {role: [name for name in names if known.find(name) is None] for role, names in named.items()}


def _names(log: Log, role: str, given: States) -> list[Hashable]:
    """The names in a selection. A mask and a predicate have none."""
    place = f"{log.source}: {role}"
    items = flagged(place, given)
    if isinstance(items, str):
        return [] if _is_column(log, role, items) else [items] if items in log.names else split_names(items)
    if items is None or callable(items) or as_mask(place, items, log.names[0]) is not None:
        return []
    if isinstance(items, tuple) and isinstance(log.names[0], tuple) and not all(isinstance(x, tuple) for x in items):
        return [items]
    names = listed_names(place, items)
    return in_order(names) if isinstance(items, set | frozenset) and any(isinstance(x, str) for x in names) else names


def _is_column(log: Log, role: str, given: States) -> bool:
    return is_own(given, role) and role in log.columns and role not in log.names


def _notes(log: Log, roles: Roles, listing: Listing) -> tuple[str, ...]:
    """What to say of the names that the log lacks."""
    notes: list[str] = []
    for (role, absent), mark in zip(roles.absent_from(log).items(), (UNSAFE, GOAL, TERMINAL), strict=True):
        others = compress(log.names, listing.marks & mark == 0)
        notes += unmatched(f"{log.source}: {role}", absent, others, "the table never mentions the states")
    if not (listing.marks & UNSAFE).any() and not _is_column(log, "unsafe", roles.unsafe):
        notes += idle(describe(roles.unsafe))
    return tuple(notes)


def _listing(log: Log, roles: Roles, starts: Callable[[], Starts]) -> Listing:
    """The log's outcomes with their states' roles, and no probabilities yet."""
    absent = {str(name): name for names in roles.absent_from(log).values() for name in names}
    names = [*log.names, *absent.values()]
    if reserved := set(HIDDEN).intersection(names):
        raise InputError(f"{log.source}: the state name {reserved.pop()} is reserved; rename it")
    given = {role: None if _is_column(log, role, states) else states for role, states in vars(roles).items()}
    words = {r: either(f"the column {r}" * (r in log.columns), describe(given[r])) for r in ("unsafe", "goal")}
    require_unsafe(log.source, words["unsafe"], f"add the column unsafe, or give --unsafe some of {some(names)}")
    selector = Selector(log.source, names, ordered=False)
    initial = set(starts().states) if given["initial"] is None else given["initial"]
    return Listing(
        Specification(log.source, words["unsafe"], words["goal"]),
        names,
        log.actions,
        log.rows,
        Rationals.of([]),
        selector.marks(given["unsafe"], given["goal"], given["terminal"]),
        selector.distribution(initial),
        lambda origin: log.place(origin) if 0 <= origin < len(log.counts) else log.source,
        unreached=None,
    )


def without_support(log: Log, roles: Roles, delta: float, tried_only: bool, limits: Limits) -> MDP:
    """Each pair keeps the outcomes that were seen, and one more branch, to the hidden unsafe state, for all others."""
    listing, rows = _listing(log, roles, log.starts), log.rows
    notes, start = _notes(log, roles, listing), rows.runs()
    distinct, visits = np.diff(start), np.add.reduceat(log.counts, start[:-1])
    each = delta * open_ended_share(len(visits)) / 2
    low, high = outcome_bounds(log.counts, np.repeat(visits, distinct), each)
    tried = rows[start[:-1]]
    source, action, stuck = _untried(log, listing, tried, tried_only)
    certain = np.full(len(source), GRID)
    low = np.r_[low, np.zeros(len(visits), np.int64), certain]
    high = np.r_[high, unseen_bound(distinct, visits, each), certain]
    source, action = np.r_[tried.source, source], np.r_[tried.action, action]
    values, low, high = _table(low, high)
    target = np.r_[rows.target, source]  # where an unsafe transition leads does not matter
    marks = np.r_[rows.marks | listing.marks[rows.target] & UNSAFE, np.full(len(source), UNSAFE | PRESUMED)]
    rows = Rows.listed(np.r_[rows.source, source], np.r_[rows.action, action], target, low, marks)
    if stuck:
        notes += (
            f"{log.source}: the goal {some(stuck)} is never left and never marked terminal, so what follows it is "
            "unknown and counts as unsafe. If episodes end there, give --terminal, or the column terminal",
        )
    return replace(assemble(replace(listing, rows=rows, weights=values, high=high), limits), notes=notes)


def _untried(log: Log, listing: Listing, tried: Rows, tried_only: bool) -> tuple[Ints, Ints, list[Hashable]]:
    """The pairs that were never tried, in states where the episode may go on; and the goals that have only those."""
    rows, count = log.rows, len(listing.names)
    ending = UNSAFE | TERMINAL
    entered = marked(rows.target[rows.marks & ending == 0], count)
    left = marked(tried.source, count)
    open_ = (left | ((entered | (listing.initial > 0)) & (listing.marks & ending == 0))) & (listing.marks & UNSAFE == 0)
    goal = marked(rows.target[rows.marks & GOAL > 0], count) | (listing.marks & GOAL > 0)
    stuck = list(compress(listing.names, open_ & ~left & goal))
    if tried_only:
        bare = np.flatnonzero(open_ & ~left).astype(np.int32)
        return bare, np.zeros(len(bare), np.int32), stuck
    states = np.flatnonzero(open_).astype(np.int32)
    if (missing := len(states) * len(log.actions) - len(tried.source)) > MAX_UNTRIED:
        raise UndecidedError(
            f"{log.source}: {missing:,} state-action pairs were never tried, past the limit of {MAX_UNTRIED:,}. If "
            "states have different actions, give --support or --tried-only"
        )
    lacking, kept = np.ones((len(states), len(log.actions)), bool), open_[tried.source]
    lacking[(np.cumsum(open_) - 1)[tried.source[kept]], tried.action[kept]] = False
    state, action = np.nonzero(lacking)
    return states[state], action.astype(np.int32), stuck


def _table(low: Ints, high: Ints) -> tuple[Rationals, Ints, Ints]:
    """Multiples of 1/GRID in lowest terms, as any reader would give them, and the two ends' places among them."""
    points, places = np.unique(np.r_[low, high], return_inverse=True)
    codes, common = places.astype(np.int32), np.gcd(points, GRID)
    return Rationals(points / common, GRID / common), codes[: len(low)], codes[len(low) :]


def listed_support(listed: Log, roles: Roles, starts: Callable[[], Starts], limits: Limits) -> MDP:
    """A model that has exactly the listed transitions."""
    lengths = np.diff(listed.rows.runs())
    weights = Rationals(np.ones(len(listed.counts)), np.repeat(lengths, lengths).astype(float))
    listing = _listing(listed, roles, starts)
    notes = _notes(listed, roles, listing)
    return replace(assemble(replace(listing, weights=weights), limits), notes=notes)


def within_support(log: Log, support: MDP, delta: float) -> MDP:
    """The support's graph, with bounds in place of its probabilities. Every branch stays possible."""
    if not isinstance(support, MDP) or not support.is_plain:
        raise InputError("the support must be a plain model; add a rule to the learned model instead")
    require_marks(log, support)
    seen, start = branch_counts(log, support), support.branch_start
    require_all_steps(log, support)
    choice, alone = owners(start), np.diff(start) == 1
    low, high = outcome_bounds(seen, row_sums(start, seen).astype(np.int64)[choice], delta / max((~alone).sum(), 1))
    low[alone[choice]] = high[alone[choice]] = GRID
    weights, weight = as_weights(middle(start, low / GRID, high / GRID))
    weights, weight = weights.compacted(weight)
    values, low, high = _table(low, high)
    return replace(
        support,
        specification=replace(support.specification, source=log.source),
        weight=weight,
        weights=weights,
        uncertainty=Uncertainty.of(low, high, values),
    )
