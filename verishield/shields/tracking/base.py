"""What a wrapper needs of a shield: which actions it allows now, and what a real step does to that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from verishield.errors import InputError

K = TypeVar("K")
V = TypeVar("V")

Uniform = Callable[[], float]


class MismatchError(InputError):
    """The environment started or moved where the shield guarantees nothing."""


class Memo(dict[K, V]):
    """A cache that forgets everything when it is full, and when it is pickled."""

    def __init__(self, room: int = 100_000) -> None:
        self.room = room

    def keep(self, key: K, value: V) -> V:
        """Store a value, and give it back."""
        if len(self) >= self.room:
            self.clear()
        self[key] = value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self.room,)


@dataclass(frozen=True, slots=True, eq=False)
class Offer:
    """Actions, by the environment's numbers. Neither `allowed` nor `safest` is ever empty."""

    allowed: tuple[int, ...]
    safest: tuple[int, ...]
    modelled: tuple[int, ...]
    """Those that the model has here, allowed or not."""
    mask: Any
    ended: bool = False
    """Whether the model has ended the episode safely, and so says nothing of a further step."""


@dataclass(frozen=True)
class Interface:
    """How an environment's actions and states are called in the model."""

    actions: Mapping[int, Hashable]
    name_of: Callable[[Any], object] | None = None
    """From what is seen to the name of a state, if they differ."""
    models_endings: bool = True
    """Whether it is a mismatch if the environment ends an episode that the model goes on with.

    If not, such a step still counts as unsafe, unless it is known to be harmless.
    """

    def name(self, seen: Hashable) -> object:
        """The state that is seen."""
        return seen if self.name_of is None else self.name_of(seen)

    def lacks(self, action: Hashable) -> InputError:
        """The error for one of the model's actions that is not among these."""
        return InputError(
            f"the environment has no number for the model's action {action!r}; "
            "give actions=[...], the model's name for each of the environment's actions in order"
        )

    def offer(
        self, allowed: Iterable[int] = (), modelled: Iterable[int] = (), safest: Iterable[int] = (), ended: bool = False
    ) -> Offer:
        """Where nothing is allowed, the model has nothing to say, and every action is offered."""
        options = tuple(allowed) or tuple(self.actions)
        mask = np.array([number in options for number in self.actions], np.int8)
        return Offer(options, tuple(safest) or options, tuple(modelled) or options, mask, ended)


class Tracker(ABC):
    """One episode at a time. A shallow copy follows another episode, and shares the caches.

    `start` and `advance` give None, or else say why the guarantee does not hold. Either way `offer` is then current:
    with no guarantee, it holds the least risky actions.
    """

    offer: Offer
    guaranteed = False
    unsafe: bool | None = False
    """Whether the last step, or the start, can have been unsafe. It is None if the tracker cannot see the state."""
    scored = False
    budget: float | None = None
    horizon: int | None = None
    follows_blocked_actions = True
    memories = 1
    """How many values `memory` has."""

    def __init__(self, interface: Interface) -> None:
        self.interface, self.offer = interface, interface.offer()

    @abstractmethod
    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        """Begin an episode."""

    @abstractmethod
    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        """Follow a step that the environment took. `harm` is whether that calls the step unsafe, if it says."""

    @property
    @abstractmethod
    def position(self) -> Hashable:
        """All that the next offers depend on, in a tracker that `scout` gave."""

    def scout(self) -> "Tracker":
        """A tracker whose offers hold every action that this one can ever let an agent take there."""
        return self

    def objection(self, action: int, followed: "Sequence[tuple[Any, Tracker]]") -> str | None:
        """What a scout finds wrong with all of an action's outcomes: each one's probability and tracker."""
        return None

    def give_up(self) -> None:
        """The guarantee no longer covers the episode, for a reason that the tracker cannot see."""
        self.guaranteed = False

    @property
    def memory(self) -> int:
        """What the masks depend on besides the state and the budget."""
        return 0

    @property
    def reached(self) -> bool:
        """Whether the episode has reached the goal."""
        return self.scored

    @property
    def at_initial(self) -> bool:
        """Whether the state is known to be one of the model's initial ones."""
        return False

    def withdraw(self) -> None:  # noqa: B027  (most trackers keep nothing of a sample)
        """Forget a sampled action that was not taken."""

    def gamma(self) -> Sequence[int]:
        """The actions on which Theorem 1's Γ is uniform."""
        return self.offer.allowed

    def sample(self, shares: Mapping[int, float], uniform: Uniform, offer: Offer) -> tuple[int, int | None]:
        """The action that a distribution proposes, and the one to take, which is None if it has no allowed one."""
        proposed = draw(shares, uniform())
        if proposed in offer.allowed:
            return proposed, proposed
        kept = {action: shares[action] for action in offer.allowed if shares[action] > 0}
        return proposed, draw(kept, uniform()) if kept else None


def draw(shares: Mapping[int, float], uniform: float) -> int:
    """A key, in proportion to its share. One with no share is never drawn."""
    left, drawn = uniform * sum(shares.values()), -1
    for action, share in shares.items():
        if share > 0 and left >= 0:
            drawn, left = action, left - share
    return drawn
