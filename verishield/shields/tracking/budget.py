"""Episodes under a budget shield. All arithmetic on the budget is the ledger's."""

from bisect import bisect_right
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from verishield.shields import ledger
from verishield.shields.budget import BudgetShield, Start
from verishield.shields.tracking.base import Interface, Memo, Offer, Tracker, Uniform, draw
from verishield.shields.tracking.scout import Scout
from verishield.shields.tracking.steps import LOST, Step, Steps


class BudgetTracker(Tracker):
    """With no guarantee the budget is the least risk, which buys the least risky actions and no others."""

    budget: float

    def __init__(self, shield: BudgetShield, interface: Interface) -> None:
        super().__init__(interface)
        self.shield, self.steps, self.horizon = shield, Steps(shield.mdp, interface), shield.horizon
        self.memories, self.budget, self.state, self.row = self.steps.memories, 0.0, LOST, 0
        self.scored, self.last_row = False, (shield.horizon or 1) - 1
        self.sampled: tuple[int, float] | None = None
        self.starts: Memo[Hashable, tuple[Step, Start | None]] = Memo()
        self.moves: Memo[Hashable, Step] = Memo()
        self.offers: Memo[Hashable, tuple[list[float], list[Offer]]] = Memo()

    @property
    def memory(self) -> int:
        return self.steps.memory(self.state)

    @property
    def position(self) -> Hashable:
        return self.state, self.row, self.budget

    def scout(self) -> Tracker:
        """Mixing can take any action at all, unless there is no budget to spend."""
        book = self.shield.ledger
        free = book.price.reshape(-1, self.shield.mdp.choices).min(axis=0) == 0
        return Scout(self.steps, (free | (self.shield.risk > 0),) * 2, weighs=True)

    def give_up(self) -> None:
        self.guaranteed = False
        self._update()

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        step, start = self.starts.get(seen) or self.starts.keep(seen, self._start(seen))
        self.state, self.unsafe, self.scored, self.row, self.sampled = step.state, step.unsafe, step.scores, 0, None
        self.guaranteed = start is not None
        if start is not None:
            self.budget = start.high if start.odds and uniform() < start.odds else start.low
        self._update()
        if start is None:
            return step.fault or f"the budget does not cover the least risk from {self.interface.name(seen)}"
        return None

    def _start(self, seen: Hashable) -> tuple[Step, Start | None]:
        step = self.steps.first(seen)
        if step.fault or not self.shield.covers(step.state):
            return step, None
        return step, Start(*(float(column[0]) for column in self.shield.starts(np.array([step.state]))))

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        key = self.state, action, seen, terminated, harm
        if (step := self.moves.get(key)) is None:
            step = self.steps.follow(self.state, action, seen, reward, terminated, harm)
            if step.settled:
                self.moves.keep(key, step)
        choice, branch, self.state, self.unsafe, scores, fault, _ = step
        if branch < 0 or (self.unsafe and not terminated):
            self.guaranteed = False
        elif self.sampled is not None:
            self.budget = ledger.raised(self.shield.book, self.row, *self.sampled, branch)
        elif action in self.offer.allowed:
            self.budget = ledger.passed_on(self.shield.book, self.row, choice, branch, self.budget)
        else:
            self.guaranteed = False
        self.sampled, self.scored = None, self.scored or scores
        if self.row < self.last_row:
            self.row += 1
        self._update()
        return fault

    def sample(self, shares: Mapping[int, float], uniform: Uniform, offer: Offer) -> tuple[int, int | None]:
        """The distribution is mixed with the safest action, as little as fits the budget. The mask does not apply."""
        layout, choices, (safest, *_) = self.shield.mdp.layout, self.steps.choices(self.state), self.offer.safest
        if not choices or layout.terminal[self.state]:
            return super().sample(shares, uniform, offer)
        span, foreign = layout.choices(self.state), {a: p for a, p in shares.items() if a not in choices}
        weights = [0.0] * len(span)
        for action, share in shares.items():
            weights[choices.get(action, choices[safest]) - span.start] += share
        choice, beta, level, part = ledger.mix(self.shield.book, self.row, self.state, self.budget, weights, uniform())
        self.sampled = level, part
        if choice != choices[safest]:
            executed = self.steps.numbers[layout.action.item(choice)]
            return executed, executed
        # What was proposed, given that the safest is taken: anything if it was mixed in, and else what stands for it.
        odds = {a: p if a == safest or a in foreign else beta * p for a, p in shares.items()}
        return (draw(odds, uniform()) if any(odds.values()) else safest), safest

    def withdraw(self) -> None:
        self.sampled = None

    def _update(self) -> None:
        if not self.guaranteed:
            self.budget = 1.0 if self.state == LOST else self.shield.bounds.above.values.item(self.row, self.state)
        key = self.row, self.state
        prices, offers = self.offers.get(key) or self.offers.keep(key, self._offers())
        self.offer = offers[bisect_right(prices, self.budget)]

    def _offers(self) -> tuple[list[float], list[Offer]]:
        """The budgets at which the mask changes, and the offer below, between and above them."""
        book, choices = self.shield.book, self.steps.choices(self.state)
        ended = self.steps.has_ended(self.state)
        if not choices:
            return [], [self.interface.offer(ended=ended)]
        table = self.shield.ledger.price.reshape(book.levels, book.rows, -1)
        prices = sorted(set(table[:, self.row, list(choices.values())].min(axis=0).tolist()))
        safest = [a for a, c in choices.items() if c == ledger.safest_choice(book, self.row, self.state)]
        masks = [[a for a, c in choices.items() if ledger.level_of(book, self.row, c, price) >= 0] for price in prices]
        return prices, [self.interface.offer(allowed, choices, safest, ended) for allowed in (safest, *masks)]
