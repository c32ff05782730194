"""Drives any controller through one episode of a real environment."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verishield.resources.memo import Memo
from verishield.runtime.budget import Budget, Draw
from verishield.runtime.controller import LOST, Controller, Memory
from verishield.runtime.ledger import converted, rate
from verishield.runtime.streams import draw
from verishield.tracking.follower import Follower, Interface, Offer, Step

Uniform = Callable[[], float]
_Tiers = tuple[list[float], list[Offer]]
"""The budgets at which the mask changes, and the offer below, between and above them."""


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """Where an episode is, but for its budget and its step. Equal keys are as a rule one object."""

    key: tuple[Any, Any, bool]
    """The node, any true state that is witnessed besides, and whether the goal has been reached."""
    node: Any
    reached: bool
    inside: bool
    offer: Offer
    """With a budget, this is only for a place in which that makes no difference."""


class Tracker:
    """One episode at a time. A shallow copy follows another episode, and shares the caches.

    `start` and `advance` give None, or else say why the guarantee does not hold. Either way `offer` is then current:
    with no guarantee, it holds the least risky actions. A step that was seen before is one look-up.
    """

    def __init__(self, follower: Follower, controller: Controller) -> None:
        self.follower, self.controller, self.horizon = follower, controller, controller.horizon
        self.account = controller if isinstance(controller, Budget) else None
        self.budget: float | None = None if self.account is None else 0.0
        self.row, self.guaranteed = 0, False
        self._drawn: Draw | None = None
        self._places: Memo[Hashable, Place] = Memo()
        self._moves: Memo[Hashable, tuple[Step, Place]] = Memo()
        self._tiers: Memo[Hashable, _Tiers] = Memo()
        self._rates: Memo[Hashable, tuple[float, float, tuple[float, ...]]] = Memo()
        self.last, self.place = self._arrival(Step(-1, -1, LOST, False), False)
        self.offer = self.place.offer

    @property
    def interface(self) -> Interface:
        """How the environment's actions and states are called."""
        return self.follower.interface

    @property
    def memory(self) -> int:
        """What the masks depend on besides the state, the budget and the step."""
        own = self.follower.memory(self.place.node)
        return 2 * own + self.place.reached if self.controller.seeks_goal else own

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        """Begin an episode."""
        move = self._moves.get((seen,)) or self._moves.keep((seen,), self._arrival(self.follower.first(seen), False))
        (self.last, self.place), self.row, self._drawn, account = move, 0, None, self.account
        step, place = move
        self.guaranteed = place.inside and not step.fault and (account is None or account.covered.item(step.node))
        if account is not None and self.guaranteed:
            self.budget = account.opening(step.node, uniform)
        self._update()
        if self.guaranteed or step.fault:
            return step.fault
        if account is not None:
            return f"the budget does not cover the least risk from {self.interface.name(seen)}"
        return f"the episode starts in {self.interface.name(seen)}, outside the shield's winning region"

    def resume(self, memory: Memory[Any]) -> None:
        """Take over an episode from one row of a controller's memory."""
        self.last, self.place = self._arrival(Step(-1, -1, memory.node, False), memory.reached)
        self.guaranteed = memory.guaranteed
        if self.account is not None:
            self.row, self.budget, self._drawn = min(memory.steps, self.account.last_row), memory.budget, None
        self._update()

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        """Follow a step that the environment took. `harm` is whether that calls the step unsafe, if it says."""
        key = self.place, action, seen, terminated, harm
        if (move := self._moves.get(key)) is None:
            step = self.follower.follow(self.last, action, seen, reward, terminated, harm)
            move = self._arrival(step, self.place.reached)
            if step.settled:
                self._moves.keep(key, move)
        self.last, self.place = step, place = move
        if self.account is None:
            self.offer = place.offer
            if step.unsafe or step.fault or not place.inside:
                self.guaranteed = False
        elif step.branch < 0 or (step.unsafe and not terminated) or not (self._drawn or action in self.offer.allowed):
            self.row, self._drawn = min(self.row + 1, self.account.last_row), None
            self.give_up()
        else:
            self.pay(step)
        return step.fault

    def pay(self, step: Step) -> None:
        """Pass the budget on along a step that it bought, into the present place."""
        account: Any = self.account
        row, budget = self.row, self.budget
        if self._drawn is None:
            known = self._rates.get(key := (row, step.branch))
            if known is None or not known[0] <= budget < known[1]:  # type: ignore[operator]
                level, least, beyond = account.level(row, step.choice, budget)
                known = self._rates.keep(key, (least, beyond, rate(account.book, row, level, step.choice, step.branch)))
            self.budget = converted(budget, *known[2])  # type: ignore[arg-type]
        else:
            self.budget, self._drawn = account.carried(row, step.choice, step.branch, budget, self._drawn), None
        if row < account.last_row:
            self.row = row + 1
        self._update()

    def give_up(self) -> None:
        """The guarantee no longer covers the episode. A budget is then what buys the least risky actions."""
        self.guaranteed = False
        self._update()

    def gamma(self) -> Sequence[int]:
        """The actions on which Theorem 1's Γ is uniform."""
        return (not self.place.inside and self.follower.cautious(self.place.node)) or self.offer.allowed

    def sample(self, shares: Mapping[int, float], uniform: Uniform, offer: Offer) -> tuple[int, int | None]:
        """The action that a distribution proposes, and the one to take, which is None if it has no allowed one.

        It is conditioned on the mask. A budget instead mixes in its safest action, as little as fits.
        """
        if self.account is not None and not offer.ended and (choices := self.follower.choices(self.place.node)):
            return self._mixed(self.account, choices, shares, uniform)
        proposed = draw(shares, uniform())
        if proposed in offer.allowed:
            return proposed, proposed
        kept = {action: shares[action] for action in offer.allowed if shares[action] > 0}
        return proposed, draw(kept, uniform()) if kept else None

    def withdraw(self) -> None:
        """Forget a sampled action that was not taken."""
        self._drawn = None

    def _mixed(
        self, account: Budget, choices: Mapping[int, int], shares: Mapping[int, float], uniform: Uniform
    ) -> tuple[int, int]:
        node, safest = self.place.node, self.offer.safest[0]
        first, end = account.choice_start[node : node + 2].tolist()
        weights = [0.0] * (end - first)
        for action, share in shares.items():
            weights[choices.get(action, choices[safest]) - first] += share
        self._drawn = drawn = account.mixed(node, self.row, self.budget or 0.0, weights, uniform())
        if (executed := next(action for action, choice in choices.items() if choice == drawn.choice)) != safest:
            return executed, executed
        # What was proposed, given that the safest is taken: anything if it was mixed in, and else what stands for it.
        given = {a: p if a == safest or a not in choices else drawn.beta * p for a, p in shares.items()}
        return (draw(given, uniform()) if any(given.values()) else safest), safest

    def _arrival(self, step: Step, reached: bool) -> tuple[Step, Place]:
        node, reached = step.node, reached or step.scores
        key = node, step.witnessed and step.witnessed.node, reached
        if (place := self._places.get(key)) is None:
            inside = node != LOST and self.controller.inside(node, reached)
            place = self._places.keep(key, Place(key, node, reached, inside, self._offers(node, reached, 0)[1][-1]))
        return step, place

    def _update(self) -> None:
        place, account = self.place, self.account
        if account is None:
            self.offer = place.offer
            return
        if not self.guaranteed:
            self.budget = 1.0 if place.node == LOST else account.least(place.node, self.row)
        key = place, self.row
        prices, offers = self._tiers.get(key) or self._tiers.keep(key, self._offers(place.node, False, self.row))
        self.offer = offers[bisect_right(prices, self.budget)]  # type: ignore[type-var]

    def _offers(self, node: Any, reached: bool, row: int) -> _Tiers:
        choices = {} if node == LOST else self.follower.choices(node)
        ended, offer = node != LOST and self.follower.has_ended(node), self.interface.offer
        if not choices:
            return [], [offer(ended=ended)]
        prices, least_risky = self.controller.options(node, reached, row)
        safest = [a for a, c in choices.items() if c in least_risky] or self.follower.cautious(node)
        tiers = sorted({prices[c] for c in choices.values() if c in prices})
        masks = [[a for a, c in choices.items() if c in prices and prices[c] <= tier] for tier in tiers]
        return tiers, [offer(allowed, choices, safest, ended) for allowed in (safest, *masks)]
