"""The risk-budget shield: whatever an agent does within its masks, it is unsafe with probability at most D."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import float_below, text_above
from verishield.model.arrays import Floats, Ints, Mask, owners
from verishield.model.expectation import choice_bounds
from verishield.model.mdp import MDP, risk_words
from verishield.model.rationals import probability
from verishield.native.kernel import for_python
from verishield.shields import ledger
from verishield.shields.base import Shield
from verishield.shields.ledger import TICKETS, Ledger
from verishield.shields.risk import RiskBounds
from verishield.shields.sure import WINNING

if TYPE_CHECKING:
    from verishield.shields.episode import Episode


class Start(NamedTuple):
    """An episode starts with the budget `high` with probability `odds`, and otherwise with `low`."""

    low: float
    high: float
    odds: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetShield(Shield):
    """`risk` is D. `guides` are further levels of budget, at least u, each of which lets an agent follow its policy.

    Guides decide only where spare budget goes. The guarantee needs `bounds` alone.
    """

    risk: Fraction
    bounds: RiskBounds
    lottery: bool
    guides: Floats
    """By guide, row and place."""
    guide_choices: Ints
    handover: Mask | None = None
    """Branches whose targets have a second place, S on: those that reach the goal in a state that is not a goal."""
    engine: str = "graph"
    best_goal: float | None = None
    """The probability of the goal that `best_action` attains under this shield; with uncertainty, nominally."""
    best_goal_lottery: float | None = None
    best_goal_possible: float | None = None
    """The best that any policy of this risk attains. With uncertainty it is not worked out."""

    def on(self, mdp: MDP, place: str = "the shield") -> Self:
        if self.origin is mdp:
            return self
        if self.handover is not None and len(self.handover) != mdp.transitions:
            self.bounds.on(mdp, place)
            raise InputError(f"{place} is damaged: it has not the model's transitions")
        return replace(self, bounds=self.bounds.on(mdp, place), origin=mdp)

    @property
    def horizon(self) -> int | None:
        """The step at which the guarantee ends, if it does."""
        return self.bounds.horizon

    @property
    def winning_states(self) -> int:
        """How many states can be kept safe for ever."""
        return self.bounds.winning_states

    @property
    def initial_winning(self) -> bool:
        """Whether every initial state can be kept safe for ever, with no budget at all."""
        return bool(np.all(self.bounds.rank[self.mdp.initial] == WINNING))

    @cached_property
    def ledger(self) -> Ledger:
        """The tables, for a kernel."""
        mdp, (_, rows, places) = self.mdp, self.guides.shape
        timed, copies = int(self.horizon is not None), places // mdp.states
        values = np.r_[np.tile(self.bounds.above.values, copies)[None], self.guides, np.ones((1, rows, places))]
        choices = np.r_[
            np.tile(self.bounds.choice, copies)[None], self.guide_choices, np.full((1, rows, places), -1, np.int32)
        ]
        place = mdp.target if self.handover is None else (mdp.target + mdp.states * self.handover).astype(np.int32)
        prices = np.ones((len(values), rows, mdp.choices))
        for level, row in np.ndindex(len(values) - 1, rows - timed):
            after, own = values[level, row + timed], choices[level, row, : mdp.states]
            price = prices[level, row] = choice_bounds(
                mdp.graph._replace(target=place), mdp.branch_weights, after, after
            )[1]
            prices[level, row, own[own >= 0]] = np.minimum(price[own], values[level, row, : mdp.states])[own >= 0]
        self._guard_rounded(prices)
        return Ledger(
            mdp.graph,
            mdp.branch_weights,
            len(values),
            rows,
            timed,
            places,
            place,
            values.ravel(),
            prices.ravel(),
            choices.ravel(),
            mdp.uncertainty.likeliest(mdp.branch_start) if mdp.uncertainty else np.zeros(1),
        )

    def _guard_rounded(self, prices: Floats) -> None:
        """A budget that equals a rational u rounded up stands for u itself, and buys the safest choice alone."""
        above = self.bounds.above
        rounded = np.zeros(above.values.shape, bool)
        rounded.ravel()[[index for index, value in above.exact.items() if value != above.values.item(index)]] = True
        for row in np.flatnonzero(rounded.any(axis=1)):
            state_of, safest = owners(self.mdp.layout.choice_start), self.bounds.choice[row]
            floor = np.where(rounded[row], np.nextafter(above.values[row], 2), 0)[state_of]
            kept = prices[0, row, safest]
            prices[:, row] = np.maximum(prices[:, row], floor)
            prices[0, row, safest] = kept

    @cached_property
    def book(self) -> Ledger:
        """The tables, for calls from Python."""
        book: Ledger = for_python(self.ledger)
        return book

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("book", "ledger")}

    def starts(self, states: Ints) -> tuple[Floats, Floats, Floats]:
        """`Start` for each of these states, by number, whose least risk must be at most D."""
        book, whole = self.ledger, float_below(self.risk)
        values = book.value.reshape(book.levels, book.rows, book.places)[:, 0, states]
        low, odds = np.maximum(values[0], whole), np.zeros(len(states))
        if not self.lottery:
            return low, low, odds
        level = np.max(np.arange(book.levels - 1)[:, None] * (values[:-1] <= whole), axis=0)
        below, above = np.take_along_axis(values, np.array([level, level + 1]), axis=0)
        drawn = (level < book.levels - 2) & (below < whole)
        odds[drawn] = np.floor((whole - below[drawn]) / (above - below)[drawn] * (1 - 2.0**-50) * TICKETS) / TICKETS
        return np.where(drawn, below, low), np.where(drawn, above, low), odds

    def covers(self, state: int) -> bool:
        """Whether the guarantee holds for an episode that starts in this state, by number."""
        return self.bounds.above.at(state) <= self.risk

    def start(self, state: object = None) -> Start:
        """The budgets with which an episode starts in a state, by default the first initial one."""
        index = int(self.mdp.initial[0]) if state is None else self.origin.layout.state_index(state)
        if not self.covers(index):
            raise InputError(
                f"the budget does not cover the least risk from the state {self.origin.layout.states[index]}"
            )
        return Start(*(float(column[0]) for column in self.starts(np.array([index]))))

    def episode(self, state: object = None, seed: int | np.random.Generator | None = None) -> "Episode":
        """An episode that keeps its own budget and step. Its random numbers are a stream spawned from `seed`."""
        from verishield.shields.episode import Episode

        return Episode(self, state, seed)

    def _memory(self, budget: object, step: int | None) -> tuple[float, int]:
        """There is no budget to remember if the risk is 0, and no step if there is no horizon."""
        needed = {"budget": budget is None and self.risk > 0, "step": step is None and self.horizon is not None}
        if missing := [name for name, lacking in needed.items() if lacking]:
            raise InputError(
                f"this shield has memory, and a mask that starts it afresh at each step guarantees nothing; follow "
                f"the run with shield.episode() or ShieldWrapper, or give the episode's own {' and '.join(missing)}"
            )
        if isinstance(budget, float) and 0 <= budget <= 1:
            return budget, step or 0
        return float_below(probability("a budget", 0 if budget is None else budget)), step or 0

    def allowed(self, state: object, budget: object = None, step: int | None = None) -> tuple[Hashable, ...]:
        """The actions that an episode's budget now covers. There are none in an unsafe state or past the horizon."""
        layout, (funds, step) = self.origin.layout, self._memory(budget, step)
        index = layout.states.find(state)
        if index is None or self.mdp.unsafe[index] or (self.horizon is not None and step >= self.horizon):
            return ()
        row = self.bounds.row(step)
        return tuple(
            layout.action_name(c) for c in layout.choices(index) if ledger.level_of(self.book, row, c, funds) >= 0
        )

    def best_action(self, state: object, budget: object = None, step: int | None = None) -> Hashable:
        """The action of the policy that attains `best_goal`. It is allowed whenever the budget is at least u."""
        layout, (funds, step) = self.origin.layout, self._memory(budget, step)
        index = layout.state_index(state)
        self.bounds.row(step)
        return layout.action_name(ledger.best_choice(self.book, step, index, funds))

    def _promise(self) -> str:
        event = "becomes unsafe" if self.horizon is None else f"is {self.bounds.event()}"
        claim = f"{event} with probability at most {text_above(self.risk)}"
        if self.origin.specification.confidence is not None:
            claim = f"has {risk_words(self.risk, self.horizon)}"
        return f"In each episode, an agent that takes only allowed actions {claim}{' over the lottery' * self.lottery}"

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, arrays = self.bounds.stored()
        header |= {"kind": "budget", "risk": list(map(hex, self.risk.as_integer_ratio())), "lottery": self.lottery}
        arrays |= {"guides": self.guides, "guide_choices": self.guide_choices}
        return header | {"engine": self.engine}, arrays | ({} if self.handover is None else {"handover": self.handover})

    def to_json(self) -> dict[str, Any]:
        data = {**self.bounds.to_json(), "kind": "budget", "risk": float(self.risk), "feasible": True}
        data |= {"initial_winning": self.initial_winning, "engine": self.engine, "verified": self.verified}
        data["lottery"] = [start._asdict() for start in self.distinct_starts()] if self.lottery else None
        goals = {key: getattr(self, key) for key in ("best_goal", "best_goal_lottery", "best_goal_possible")}
        return data if self.mdp.goal is None else data | goals | self.mdp.caveats("best_goal", "best_goal_lottery")

    def distinct_starts(self) -> list[Start]:
        """The different ways in which episodes start."""
        return [Start(*row) for row in np.unique(np.transpose(self.starts(self.mdp.initial)), axis=0).tolist()]

    def __repr__(self) -> str:
        claim = f"{self.bounds.event()} with probability at most {text_above(self.risk)}"
        if self.origin.specification.confidence is not None:
            claim = self.origin.specification.guarantee(self.risk, self.horizon)
        claim += " over a lottery" * self.lottery + self.origin.specification.meaning
        return f"<BudgetShield: {claim}, {'' if self.verified else 'not '}verified>"
