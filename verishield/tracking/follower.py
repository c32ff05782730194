"""What a tracker needs to know of a model: which step of it a real one is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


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

    def offer(
        self, allowed: Iterable[int] = (), modelled: Iterable[int] = (), safest: Iterable[int] = (), ended: bool = False
    ) -> Offer:
        """Where nothing is allowed, the model has nothing to say, and every action is offered."""
        options = tuple(allowed) or tuple(self.actions)
        mask = np.array([number in options for number in self.actions], np.int8)
        return Offer(options, tuple(safest) or options, tuple(modelled) or options, mask, ended)


class Step(NamedTuple):
    """`choice` and `branch` are -1 for a step that is not the model's. `node` is where to go on from."""

    choice: int
    branch: int
    node: Any
    unsafe: bool | None
    """Whether it can have been unsafe. It is None if the follower cannot see the state."""
    scores: bool = False
    """Whether it has surely reached the goal."""
    fault: str | None = None
    settled: bool = False
    """Whether the same observation always means this step, whatever the reward."""
    witnessed: Step | None = None
    """The same step in the model's own states, if the nodes are something else and those can be read."""


class Follower(ABC):
    """It keeps nothing of an episode, so one serves them all."""

    follows_blocked_actions = True

    def __init__(self, interface: Interface) -> None:
        self.interface = interface

    @abstractmethod
    def first(self, seen: Any) -> Step:
        """The start of an episode, as a step from nowhere."""

    @abstractmethod
    def follow(self, last: Step, action: int, seen: Any, reward: Any, terminated: bool, harm: bool | None) -> Step:
        """What a real step is in the model. `harm` is whether the environment calls it unsafe, if it says."""

    @abstractmethod
    def choices(self, node: Any) -> Mapping[int, int]:
        """The controller's choice that each action is at a node."""

    def has_ended(self, node: Any) -> bool:
        """Whether the model has ended the episode safely."""
        return False

    def memory(self, node: Any) -> int:
        """What a node holds besides what is seen."""
        return 0

    def is_initial(self, node: Any) -> bool:
        """Whether a node is known to be one of the model's initial states."""
        return False

    def cautious(self, node: Any) -> Sequence[int]:
        """The actions that are most likely to be safe for one more step, if those are known."""
        return ()

    def in_states(self, step: Step) -> tuple[Any, Step] | None:
        """A follower of the listed model's own states, and this step as it sees that, if there is one."""
        return None

    def witnessing(self, name_of: Callable[[Any], object], starts: Iterable[Hashable]) -> Follower | None:
        """A follower that is shown the true state too, if this one is not, and knows the name of one of these."""
        return None
