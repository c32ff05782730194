"""The controller of a budget shield. Its arithmetic on arrays is that of `ledger`, operation for operation."""

from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import float_below
from verishield.model.arrays import Floats, Ints, Mask, owners
from verishield.model.expectation import ROUNDING
from verishield.native.kernel import for_python
from verishield.runtime import ledger
from verishield.runtime.arrays import Library
from verishield.runtime.automaton import Automaton, AutomatonController, padded
from verishield.runtime.controller import Encoder, Memory, Options
from verishield.runtime.ledger import DUST, SHRINK, TICKETS, Ledger
from verishield.runtime.table import Table

_TINY = float(np.finfo(float).tiny)
"""JAX takes anything smaller for 0, so on arrays no positive price is."""


class Draw(NamedTuple):
    """A choice that `ledger.mix` drew, with what it needs to pass the budget on."""

    choice: int
    beta: float
    level: int
    share: float


class _Tables(NamedTuple):
    """Those by row have one more node or choice, for none. `kept` is by choice, and `slope` by branch."""

    cheapest: Floats
    safest: Ints
    least: Floats
    price: Floats
    kept: Floats
    slope: Floats
    spent: Floats
    """By guide, row and branch: what it costs to raise the branches before this one to the guide."""


class Budget(AutomatonController):
    """`covered` marks the nodes whose least risk is at most `risk`."""

    def __init__(
        self,
        action_names: Sequence[Hashable],
        encode: Encoder,
        graph: Callable[[], Automaton],
        tables: Ledger,
        risk: Fraction,
        covered: Mask,
        lottery: bool,
    ) -> None:
        super().__init__(action_names, encode, tables.graph.choice_start, graph)
        self.ledger, self.covered, self.lottery = tables, covered, lottery
        self.whole, self.risky = float_below(risk), risk > 0
        self.horizon = tables.rows - 1 if tables.timed else None
        self.last_row = max(tables.rows - 2, 0)

    @cached_property
    def book(self) -> Ledger:
        """The ledger, for calls from Python."""
        book: Ledger = for_python(self.ledger)
        return book

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "book"}

    def starts(self, nodes: Ints) -> tuple[Floats, Floats, Floats]:
        """For each node, a low budget, a high one, and the probability of starting with the high one."""
        book, whole = self.ledger, self.whole
        values = book.value.reshape(book.levels, book.rows, book.places)[:, 0, nodes]
        low, odds = np.maximum(values[0], whole), np.zeros(len(nodes))
        if not self.lottery:
            return low, low, odds
        level = np.max(np.arange(book.levels - 1)[:, None] * (values[:-1] <= whole), axis=0)
        below, above = np.take_along_axis(values, np.array([level, level + 1]), axis=0)
        drawn = (level < book.levels - 2) & (below < whole)
        odds[drawn] = np.floor((whole - below[drawn]) / (above - below)[drawn] * (1 - 2.0**-50) * TICKETS) / TICKETS
        return np.where(drawn, below, low), np.where(drawn, above, low), odds

    @cached_property
    def _starts(self) -> tuple[Floats, Floats, Floats, Mask]:
        low, high, odds = self.starts(np.arange(self.nodes))
        return padded(low, 1), padded(high, 1), padded(odds, 0), padded(self.covered, False)

    def opening(self, node: int, uniform: Callable[[], float]) -> float:
        """The budget with which one episode starts."""
        low, high, odds, _ = self._starts
        return high.item(node) if odds.item(node) and uniform() < odds.item(node) else low.item(node)

    def least(self, node: int, row: int) -> float:
        """The budget that buys the least risky choices and no others."""
        return float(self.book.value[row * self.book.places + node])

    @cached_property
    def _cheapest(self) -> Floats:
        """By row and choice, the least price at any level."""
        cheapest: Floats = self.ledger.price.reshape(self.ledger.levels, self.ledger.rows, -1).min(axis=0)
        return cheapest

    @override
    def inside(self, node: int, reached: bool) -> bool:
        return True

    @override
    def options(self, node: int, reached: bool, row: int) -> Options:
        first, end = self.book.graph.choice_start[node : node + 2]
        prices = dict(enumerate(self._cheapest[row, first:end].tolist(), first))
        return Options(prices, [ledger.safest_choice(self.book, row, node)])

    def level(self, row: int, choice: int, budget: float) -> tuple[int, float, float]:
        """The level at which a budget buys a choice, with the range of budgets that buy it at that level."""
        book = self.book
        prices = book.price[row * self.choices + choice :: book.rows * self.choices].tolist()
        level = ledger.level_of(book, row, choice, budget)
        return level, prices[level] if level >= 0 else 0.0, min(prices[level + 1 :], default=np.inf)

    def allowed(self, node: int, step: int, budget: float) -> list[int]:
        """The choices that one episode's budget covers. There are none past the horizon."""
        choices = range(*self.choice_start[node : node + 2]) if self.horizon is None or step < self.horizon else ()
        return [choice for choice in choices if ledger.level_of(self.book, step, choice, budget) >= 0]

    @override
    def widest(self, blocked_too: bool = False) -> Table:
        """Mixing can take any action at all, unless there is no budget to spend."""
        free = self._cheapest.min(axis=0) == 0
        return Table(self.action_names, self.encode, self.choice_start, self._graph, [free | self.risky | blocked_too])

    def mixed(self, node: int, row: int, budget: float, shares: list[float], uniform: float) -> Draw:
        """A choice for one episode whose agent gives each of the node's choices a share."""
        return Draw(*ledger.mix(self.book, row, node, budget, shares, uniform))

    def carried(self, row: int, choice: int, branch: int, budget: float, drawn: Draw | None) -> float:
        """One episode's budget after a choice that was allowed, or that `mixed` drew."""
        level, share = (-1, 0.0) if drawn is None else drawn[2:]
        return ledger.carried(self.book, row, choice, branch, budget, level, share)

    @cached_property
    def _tables(self) -> _Tables:
        book, start, graph = self.ledger, self.ledger.graph.branch_start, self.graph
        price = book.price.reshape(book.levels, book.rows, self.choices)
        if ((price > 0) & (price < _TINY)).any():
            price = np.where(price > 0, np.maximum(price, _TINY), 0.0)
        values = book.value.reshape(book.levels, book.rows, book.places)
        safest = book.choice.reshape(values.shape)[0, :, : self.nodes]
        cheapest = np.pad(price.min(axis=0), [(0, 0), (0, 1)], constant_values=np.inf)
        np.put_along_axis(cheapest, safest, 0.0, axis=1)
        margin, weights, choice_of = (np.diff(start) + 8) * ROUNDING, book.branch_weights, owners(start)
        if weights.nature.modes:
            chance = book.likeliest
        else:
            weight = weights.value[weights.weight]
            chance = weight / (_before(start, weight) + weight)[start[1:] - 1][choice_of]
        chance = chance * (1 + margin[choice_of]) + DUST
        gaps = np.maximum(np.diff(values[:-1, book.timed :], axis=0), 0.0)[..., book.place]
        return _Tables(
            cheapest.ravel(),
            np.pad(np.maximum(graph.column[safest], 0), [(0, 0), (0, 1)]).ravel(),
            np.pad(values[0, :, : self.nodes], [(0, 0), (0, 1)], constant_values=1).ravel(),
            price.ravel(),
            1 - margin,
            1 / chance,
            _before(start, chance * gaps).ravel(),
        )

    @cached_property
    def _columns(self) -> tuple[Ints, Mask]:
        """The choices by node and column, and the nodes that have none, and so allow every action."""
        choices = np.ascontiguousarray(self._choice.reshape(-1, self._width)[:, :-1])
        return choices, np.all(choices == self.choices, axis=1)

    def _row(self, library: Library, steps: Any, size: int) -> Any:
        """Where each episode's row begins, in a table whose rows have this size."""
        return 0 if self.horizon is None else library.xp.clip(steps, 0, self.last_row) * size

    def _budgets(self, library: Library, memory: Memory[Any]) -> Any:
        library.require_wide("a budget's arithmetic needs float64")
        return library.reals("a budget", memory.budget, memory.node, exact=True)

    @override
    def _covers(self, library: Library, states: Any) -> Any:
        return library.take(self._starts[3], library.take(self._by_node[0], states))

    @override
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        library.require_wide("a budget's arithmetic needs float64")
        nodes, (low, high, odds, covered) = library.take(self._by_node[0], states), self._starts
        budgets = library.take(low, nodes)
        if self.lottery:
            if uniforms is None:
                raise InputError("a lottery draws each episode's budget, so give uniforms")
            # Some generators leave the last bit out, and would win too often by that much.
            drawn = library.reals("uniforms", uniforms, nodes, exact=True)
            won = (drawn >= 0) & (drawn + 2 / TICKETS <= library.take(odds, nodes))
            budgets = library.xp.where(won, library.take(high, nodes), budgets)
        return Memory(nodes, library.take(covered, nodes), library.full(nodes, 0), library.full(nodes, False), budgets)

    @override
    def _mask(self, library: Library, memory: Memory[Any]) -> Any:
        choices, idle = (library.take(table, memory.node) for table in self._columns)
        if self.horizon is not None:
            choices = choices + self._row(library, memory.steps, self.choices + 1)[:, None]
        covered = library.take(self._tables.cheapest, choices) <= self._budgets(library, memory)[:, None]
        return covered | idle[:, None]

    @override
    def _allows(self, library: Library, memory: Memory[Any], actions: Any) -> Any:
        choices = library.take(self._choice, self._slots(library, memory.node, actions))
        price = library.take(self._tables.cheapest, self._row(library, memory.steps, self.choices + 1) + choices)
        idle = library.take(self._columns[1], memory.node) & (actions >= 0) & (actions < self._width - 1)
        return (price <= self._budgets(library, memory)) | idle

    @override
    def _safest(self, library: Library, memory: Memory[Any], uniforms: Any) -> Any:
        return library.take(self._tables.safest, self._row(library, memory.steps, self.nodes + 1) + memory.node)

    @override
    def forfeited(self, library: Library, memory: Memory[Any]) -> Memory[Any]:
        kept = memory.guaranteed if self.horizon is None else memory.guaranteed & (memory.steps <= self.horizon)
        least = library.take(self._tables.least, self._row(library, memory.steps, self.nodes + 1) + memory.node)
        return memory._replace(guaranteed=kept, budget=library.xp.where(kept, memory.budget, least))

    @override
    def moved(self, library: Library, memory: Memory[Any], choices: Any, branches: Any, nodes: Any) -> Memory[Any]:
        xp, take, book, tables, budget = library.xp, library.take, self.ledger, self._tables, memory.budget
        row, guides, prices = self._row(library, memory.steps, 1), book.levels - 2, book.rows * self.choices
        priced, level = row * self.choices + choices, library.full(nodes, -1)
        for higher in range(book.levels):
            level = xp.where(take(tables.price, priced + higher * prices) <= budget, higher, level)
        own = xp.clip(level, 0, guides)
        at = (own * book.rows + (row + book.timed)) * book.places + take(book.place, branches)
        floor, price = take(book.value, at), take(tables.price, priced + own * prices)
        ceiling = xp.maximum(floor, take(book.value, at + book.rows * book.places))
        width = xp.abs(take(tables.price, priced + (guides + 1) * prices) - price) + DUST
        cost, slope = price + DUST, (ceiling - floor) / width
        if guides:
            below, step = own < guides, xp.clip(own, 0, guides - 1) * (book.rows - book.timed) + row
            cost = xp.where(below, cost + take(tables.spent, step * len(book.place) + branches), cost)
            slope = xp.where(below, take(tables.slope, branches), slope)
        amount = (floor + (budget * take(tables.kept, choices) - cost) * slope) * SHRINK
        amount = xp.where(level > guides, ceiling, xp.minimum(xp.maximum(amount, floor), ceiling))
        return Memory(nodes, memory.guaranteed, memory.steps + 1, memory.reached, amount)


def _before(start: Ints, terms: Floats) -> Floats:
    """Along the last axis, the sum of the terms before each in its compressed row, added from the left."""
    sums, at, end = np.zeros(terms.shape), start[:-1] + 1, start[1:]
    while (more := at < end).any():
        at, end = at[more], end[more]
        sums[..., at] = sums[..., at - 1] + terms[..., at - 1]
        at = at + 1
    return sums
