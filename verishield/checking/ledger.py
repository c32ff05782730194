"""Checks the tables from which a budget shield works at run time. They are a certificate like any other.

Its levels must be the vectors that were checked, and then 1. Its prices must cover what they hand out, and the
probabilities at which it charges what is spare must be the model's, or with uncertainty no less than nature can pick.
"""

from typing import NamedTuple

import numpy as np

from verishield.checking.doubles import Chances, covers_chances, upper_mean
from verishield.checking.invariance import NONE
from verishield.model.mdp import MDP, Graph
from verishield.native.kernel import Buffer, Kernel
lazy from verishield.runtime.ledger import Ledger
lazy from verishield.shields.budget import BudgetShield


class _Row(NamedTuple):
    """One level at one step: its values and policy there, its values a step later, and its prices."""

    value: Buffer
    own: Buffer
    after: Buffer
    price: Buffer


def ledger_fault(shield: BudgetShield, graph: Graph) -> str:
    """What is wrong, if anything. The bounds and the guides have been checked, and `graph` leads to their places."""
    book, mdp, chances = shield.ledger, shield.mdp, Chances.of(shield.mdp)
    if not (_has_levels(book, shield) and _has_model(book, mdp, graph, chances)):
        return "the ledger's tables are not those of the certificate."
    steps, names = (4 + 8 * chances.modes) * mdp.transitions, mdp.layout.states
    if chances.modes and (s := _underrated.sized(steps)(graph, chances, book.likeliest)) != NONE:
        return f"a successor is likelier than the ledger allows for at state {names[s]}."
    values, own, prices = (table.reshape(book.levels, book.rows, -1) for table in (book.value, book.choice, book.price))
    rounded, above = np.zeros((book.rows, mdp.states), bool), shield.bounds.above
    rounded.ravel()[[index for index, value in above.exact.items() if value < above.values.item(index)]] = True
    for level, step in np.ndindex(book.levels, book.rows - book.timed):
        row = _Row(values[level, step], own[level, step], values[level, step + book.timed], prices[level, step])
        if (s := _too_cheap.sized(steps)(graph, chances, row, level, values[0, step], rounded[step])) != NONE:
            return f"a price is too low at state {names[s]}."
        if level == 0 and not (affordable := row.price[row.own[: mdp.states]] <= row.value[: mdp.states]).all():
            return f"the least risk does not buy the safest action at state {names[int(np.argmin(affordable))]}."
    return ""


def _has_levels(book: Ledger, shield: BudgetShield) -> bool:
    bounds, (guides, rows, places) = shield.bounds, shield.guides.shape
    if (book.levels, book.rows, book.places, book.timed) != (guides + 2, rows, places, int(bounds.horizon is not None)):
        return False
    cells = book.levels * rows
    if (len(book.value), len(book.choice), len(book.price)) != (*[cells * places] * 2, cells * shield.mdp.choices):
        return False
    tables = (book.value, bounds.above.values, shield.guides, 1), (book.choice, bounds.choice, shield.guide_choices, -1)
    for table, first, middle, last in tables:
        levels = table.reshape(book.levels, rows, places)
        copies = levels[0].reshape(rows, -1, shield.mdp.states)
        if not ((copies == first[:, None]).all() and (levels[1:-1] == middle).all() and (levels[-1] == last).all()):
            return False
    return True


def _has_model(book: Ledger, mdp: MDP, graph: Graph, chances: Chances) -> bool:
    pairs = [*zip(book.graph, mdp.graph, strict=True), (book.place, graph.target)]
    pairs += [(book.branch_weights.nature.modes, chances.modes), (book.branch_weights.weight, mdp.weight)]
    pairs += [(len(book.likeliest), mdp.transitions) if chances.modes else (book.branch_weights.value, chances.value)]
    return all(theirs is ours or np.array_equal(theirs, ours) for theirs, ours in pairs)


@Kernel
def _underrated(g: Graph, chances: Chances, likeliest: Buffer) -> int:
    """The first state with a branch that is charged too little. The ledger adds 8k + 64 units and 1e-305 to each."""
    for s in range(g.states):
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            if not covers_chances(g, chances, c, likeliest):
                return s
    return NONE


@Kernel
def _too_cheap(g: Graph, chances: Chances, row: _Row, level: int, least: Buffer, rounded: Buffer) -> int:
    """The first state with a price under its level's mean, or for the level's own choice under the checked value too.

    Where the least risk was rounded up, a budget of that double stands for the rational, and may buy only its policy.
    """
    for s in range(g.states):
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            price, own = row.price[c], c == row.own[s]
            if not ((own and price >= row.value[s]) or price >= upper_mean(g, chances, row.after, 0, c, NONE)):
                return s
            if rounded[s] and price <= least[s] and not (own and level == 0):
                return s
    return NONE
