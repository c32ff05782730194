"""The arithmetic of a risk budget, for one episode in Python and for many in a kernel.

A *level* is a vector of budgets. Level 0 is the upper bound u on the least risk, each *guide* after it is what one
goal-seeking policy needs, and the last level is 1 everywhere. No level is below u. A choice's *price* at a level is at
least the mean of that level over its successors. A choice is allowed if the budget covers one of its prices; each
successor then gets that level, and a part of what is spare. The successors' mean budget is thus at most the budget.
With intervals or modes, a price covers the greatest mean, and what is spare is charged at each successor's greatest
probability. So that holds whatever nature picks, even once it has seen the choice.

Every rounding takes from the budget, never adds to it.
"""

from typing import NamedTuple

from verishield.model.expectation import ROUNDING
from verishield.model.mdp import BranchWeights, Graph
from verishield.native.kernel import Buffer

TICKETS = 2.0**53
"""A uniform double is a whole number over this. So is every probability that is sampled, which is thus exact."""
DUST = 1e-305
"""Covers rounding among numbers too small for relative error bounds."""
SHRINK = 1 - ROUNDING
EXPLORING_STEPS = 500
"""How long the best policy lets chance move its budget between two guides."""


class Ledger(NamedTuple):
    """A budget shield's tables. Tables of levels are indexed by level, row, and then place or choice."""

    graph: Graph
    branch_weights: BranchWeights
    levels: int
    rows: int
    timed: int
    """1 if a step has its own row, and 0 if one row serves all steps."""
    places: int
    place: Buffer
    """For each branch: its target, or for a transition that reaches the goal a copy of it, with budgets of its own."""
    value: Buffer
    price: Buffer
    choice: Buffer
    """Each level's own policy, or -1 where it has none."""
    likeliest: Buffer
    """With uncertainty, the most that each branch's probability can be."""


def level_of(book: Ledger, step: int, choice: int, budget: float) -> int:
    """The highest level at which the budget covers a choice, or -1 if the choice is blocked."""
    choices = book.graph.choice_start[book.graph.states]
    level = book.levels - 1
    while level >= 0 and not book.price[(level * book.rows + step * book.timed) * choices + choice] <= budget:
        level -= 1
    return level


def safest_choice(book: Ledger, step: int, state: int) -> int:
    """The choice that a budget of u always covers."""
    return int(book.choice[step * book.timed * book.places + state])


def best_choice(book: Ledger, step: int, state: int, budget: float) -> int:
    """The policy that attains `best_goal`: the highest guide that the budget covers, or one step of the next."""
    level = covered_level(book, step, state, budget)
    at = (level * book.rows + step * book.timed) * book.places + state
    bolder = book.choice[at + book.rows * book.places]
    if bolder >= 0 and step < EXPLORING_STEPS and level_of(book, step, bolder, budget) >= level:
        return int(bolder)
    return int(book.choice[at]) if book.choice[at] >= 0 else safest_choice(book, step, state)


def covered_level(book: Ledger, step: int, state: int, budget: float) -> int:
    """The highest guide whose policy the budget can follow from a state, or else 0."""
    level = book.levels - 2
    while level > 0 and book.value[(level * book.rows + step * book.timed) * book.places + state] > budget:
        level -= 1
    return level


def rate(book: Ledger, step: int, level: int, choice: int, branch: int) -> tuple[float, float, float, float, float]:
    """How a budget at this level is passed on along a branch, as the arguments of `converted`.

    Below a guide, what is spare raises one successor after another to that guide. Chance then decides which guide an
    episode can follow, as a lottery would. Above the last guide it raises all successors evenly.
    """
    g, row = book.graph, max(level, 0) * book.rows + step * book.timed
    at, up = (row + book.timed) * book.places, book.rows * book.places
    floor: float = book.value[at + book.place[branch]]
    if level < 0 or level == book.levels - 1:
        return 0.0, 0.0, 0.0, floor, floor
    choices, begin, end = g.choice_start[g.states], g.branch_start[choice], g.branch_start[choice + 1]
    price, margin = book.price[row * choices + choice], (end - begin + 8) * ROUNDING
    ceiling = max(floor, book.value[at + up + book.place[branch]])
    if level == book.levels - 2:
        width = book.price[(row + book.rows) * choices + choice] - price + DUST
        return 1 - margin, price + DUST, (ceiling - floor) / width, floor, ceiling
    weights, mass, spent, chance = book.branch_weights, 0.0, 0.0, 1.0
    for b in range(begin, end):
        mass += weights.value[weights.weight[b]]
    for b in range(begin, branch + 1):
        chance = book.likeliest[b] if weights.nature.modes else weights.value[weights.weight[b]] / mass
        chance = chance * (1 + margin) + DUST
        if b < branch:
            spent += chance * max(book.value[at + up + book.place[b]] - book.value[at + book.place[b]], 0.0)
    return 1 - margin, price + DUST + spent, 1 / chance, floor, ceiling


def converted(budget: float, kept: float, cost: float, slope: float, floor: float, ceiling: float) -> float:
    """A successor's budget: its floor, and `slope` times what is left of the budget after `cost`, up to its ceiling."""
    amount = (floor + (budget * kept - cost) * slope) * SHRINK
    return floor if not amount > floor else amount if amount < ceiling else ceiling


def passed_on(book: Ledger, step: int, choice: int, branch: int, budget: float) -> float:
    """The budget after an allowed choice took this branch. After a blocked one it is u, and nothing is guaranteed."""
    kept, cost, slope, floor, ceiling = rate(book, step, level_of(book, step, choice, budget), choice, branch)
    return converted(budget, kept, cost, slope, floor, ceiling)


def carried(book: Ledger, step: int, choice: int, branch: int, budget: float, level: int, share: float) -> float:
    """The budget after a choice that `mix` drew with this level and share, or with the level -1 after any other."""
    return passed_on(book, step, choice, branch, budget) if level < 0 else raised(book, step, level, share, branch)


def raised(book: Ledger, step: int, level: int, share: float, branch: int) -> float:
    """A successor's budget at this share of the way from a level to the next."""
    at = (level * book.rows + (step + 1) * book.timed) * book.places + book.place[branch]
    low: float = book.value[at]
    if share <= 0:
        return low
    high: float = book.value[at + book.rows * book.places]
    share *= 1 - ROUNDING
    return max(min(low, high), ((1 - share) * low + share * high) * (1 - ROUNDING))


def mix(
    book: Ledger, step: int, state: int, budget: float, shares: Buffer, uniform: float
) -> tuple[int, float, int, float]:
    """Sample the agent's distribution, mixed with the safest choice by the least β that fits the budget.

    `shares` has a weight for each of the state's choices, and is overwritten with the mixture. The result is the
    choice, β, and the level and share for `raised`. Budgets average over the choice as well as the successor.
    """
    first = book.graph.choice_start[state]
    count, safest = book.graph.choice_start[state + 1] - first, safest_choice(book, step, state)
    total, favourite, keep = 0.0, 0, 1.0
    for i in range(count):
        total += shares[i]
        favourite = i if shares[i] > shares[favourite] else favourite
    _rescale(shares, count, 1 / total, favourite)
    margin, cost = (count + 8) * ROUNDING, _cost(book, step, 0, first, count, shares)
    if cost > budget:
        least = book.price[step * book.timed * book.graph.choice_start[book.graph.states] + safest]
        room = budget * (1 - 4 * margin) - 2 * DUST - least
        keep = room / (cost - least) if room > 0 else 0.0
        _rescale(shares, count, keep, safest - first)
        if _cost(book, step, 0, first, count, shares) > budget:
            keep = 0.0
            _rescale(shares, count, keep, safest - first)
    level, share, above = book.levels - 1, 0.0, 0.0
    cost = _cost(book, step, level, first, count, shares)
    while level > 0 and cost > budget:
        level, above = level - 1, cost
        cost = _cost(book, step, level, first, count, shares)
        share = (budget * (1 - margin) - DUST - cost) / (above - cost) if cost <= budget else 0.0
    i = 0
    while uniform >= shares[i] and i < count - 1:
        uniform -= shares[i]
        i += 1
    return int(first + i), 1 - keep, level, share


def _rescale(shares: Buffer, count: int, factor: float, heir: int) -> None:
    """Scale the shares, round them down to whole tickets, and give what is left of 1 to one of them."""
    left = int(TICKETS)
    for i in range(count):
        tickets = int(shares[i] * factor * TICKETS) if i != heir else 0
        shares[i], left = tickets / TICKETS, left - tickets
    shares[heir] = left / TICKETS


def _cost(book: Ledger, step: int, level: int, first: int, count: int, shares: Buffer) -> float:
    """At least the mean price of a distribution over choices."""
    at = (level * book.rows + step * book.timed) * book.graph.choice_start[book.graph.states] + first
    total = dearest = 0.0
    for i in range(count):
        if shares[i] > 0:
            total, dearest = total + shares[i] * book.price[at + i], max(dearest, book.price[at + i])
    return min(dearest, total * (1 + (count + 4) * ROUNDING) + DUST)
