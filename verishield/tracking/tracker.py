"""Drives any controller through one episode of a real environment."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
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


def conditioned(shares: Mapping[int, float], uniform: Uniform, offer: Offer) -> tuple[int, int | None]:
    """The action that a distribution proposes, and one that it gives among those allowed, if it gives any."""
    proposed = draw(shares, uniform())
    if proposed in offer.allowed:
        return proposed, proposed
    kept = {action: shares[action] for action in offer.allowed if shares[action] > 0}
    return proposed, draw(kept, uniform()) if kept else None


@dataclass(slots=True, eq=False)
class Place:
    """Where an episode is, but for its budget and its step. Equal keys are as a rule one object."""

    key: tuple[Any, Any, bool]
    """The node, any true state that is witnessed besides, and whether the goal has been reached."""
    node: Any
    reached: bool
    inside: bool
    choices: Mapping[int, int]
    ended: bool
    offer: Offer = field(init=False)
    """With a budget, this is only for a place in which that makes no difference."""


class Tracker:
    """One episode at a time. A shallow copy follows another episode, and shares the caches.

    `start` and `advance` give None, or else say why the guarantee does not hold. Either way `offer` is then current:
    with no guarantee, it holds the least risky actions. A step that was seen before is one look-up.
    """

    __slots__ = (  # a copy with a `__dict__` would be slower at each step
        *("follower", "controller", "horizon", "account", "budget", "row", "guaranteed", "last", "place", "offer"),
        *("_drawn", "_places", "_moves", "_tiers", "_rates", "_offers"),
    )

    def __init__(self, follower: Follower, controller: Controller) -> None:
        self.follower, self.controller, self.horizon = follower, controller, controller.horizon
        self.account = controller if isinstance(controller, Budget) else None
        self.budget: float | None = None if self.account is None else 0.0
        self.row, self.guaranteed = 0, False
        self._drawn: Draw | None = None
        self._places: Memo[Hashable, Place] = Memo()
        self._moves: Memo[Hashable, tuple[Step, Place]] = Memo()
        self._tiers: Memo[Hashable, _Tiers] = Memo()
        self._rates: Memo[Hashable, tuple[Any, ...]] = Memo()
        """By row and branch: a range of budgets, their `rate`, and the tiers after it."""
        self._offers: Memo[Hashable, list[Offer]] = Memo()
        self.last, self.place = self._arrival(Step(-1, -1, LOST, False), False)
        self.offer = self.place.offer

    def __copy__(self) -> Tracker:
        """A search makes one for each outcome, and the general way is ten times slower."""
        twin = object.__new__(Tracker)
        twin.follower, twin.controller, twin.horizon = self.follower, self.controller, self.horizon
        twin.account, twin.budget, twin.row, twin.guaranteed = self.account, self.budget, self.row, self.guaranteed
        twin.last, twin.place, twin.offer, twin._drawn = self.last, self.place, self.offer, self._drawn
        twin._places, twin._moves, twin._tiers = self._places, self._moves, self._tiers
        twin._rates, twin._offers = self._rates, self._offers
        return twin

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
        row, budget = self.row, self.budget or 0.0
        self.row = row + 1 if row < account.last_row else row
        if self._drawn is not None:
            self.budget, self._drawn = account.carried(row, step.choice, step.branch, budget, self._drawn), None
        elif self.guaranteed:
            known = self._rates.get(key := step.branch * account.ledger.rows + row)
            if known is None or not known[0] <= budget < known[1]:
                level, least, beyond = account.level(row, step.choice, budget)
                terms = rate(account.book, row, level, step.choice, step.branch)
                known = self._rates.keep(key, (least, beyond, *terms, *self._tiers_here()))
            _, _, kept, cost, slope, floor, ceiling, prices, offers = known
            self.budget = budget = converted(budget, kept, cost, slope, floor, ceiling)
            self.offer = offers[bisect_right(prices, budget)]
            return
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
        if self.account is not None and not offer.ended and (choices := self.place.choices):
            return self._mixed(self.account, choices, shares, uniform)
        return conditioned(shares, uniform, offer)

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
            known, follower = node != LOST, self.follower
            inside, ended = known and self.controller.inside(node, reached), known and follower.has_ended(node)
            choices = follower.choices(node) if known else {}
            place = Place(key, node, reached, inside, choices, ended)
            place.offer = self._tiers_of(place, 0)[1][-1]
            self._places.keep(key, place)
        return step, place

    def _update(self) -> None:
        place, account = self.place, self.account
        if account is None:
            self.offer = place.offer
            return
        if not self.guaranteed:
            self.budget = 1.0 if place.node == LOST else account.least(place.node, self.row)
        prices, offers = self._tiers_here()
        self.offer = offers[bisect_right(prices, self.budget or 0.0)]

    def _tiers_here(self) -> _Tiers:
        key = self.place, self.row
        return self._tiers.get(key) or self._tiers.keep(key, self._tiers_of(*key))

    def _tiers_of(self, place: Place, row: int) -> _Tiers:
        """Places and rows whose prices are in the same order share their offers."""
        if not (choices := place.choices):
            return [], [self.interface.offer(ended=place.ended)]
        prices, least_risky = self.controller.options(place.node, place.reached, row)
        own = {action: prices[choice] for action, choice in choices.items() if choice in prices}
        tiers = sorted(set(own.values()))
        safest = tuple([a for a, c in choices.items() if c in least_risky] or self.follower.cautious(place.node))
        key = tuple(choices), tuple(own), safest, place.ended, *map(tiers.index, own.values())
        if (offers := self._offers.get(key)) is None:
            masks = safest, *([action for action, price in own.items() if price <= tier] for tier in tiers)
            offers = self._offers.keep(
                key, [self.interface.offer(mask, choices, safest, place.ended) for mask in masks]
            )
        return tiers, offers
