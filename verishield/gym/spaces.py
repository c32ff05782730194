"""An environment's spaces: its actions in the model, its observations as keys, and what a shield adds to them."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from verishield.errors import InputError
from verishield.model.valuations import Valuation

Reader = Callable[[Any], Any]
MOST_ACTIONS = 100_000


def frozen(value: Any) -> Hashable:
    """A state as a key: arrays and lists become tuples, and a mapping a valuation."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list) or type(value) is tuple:
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return Valuation(zip(value, map(frozen, value.values()), strict=True))  # type: ignore[arg-type]
    return value  # type: ignore[no-any-return]


def numbered_actions(space: spaces.Space[Any], names: Sequence[Hashable] | None) -> dict[int, Hashable]:
    """The model's name for each action. By default that is the action itself. Combinations go by their places."""
    own = Actions.of(space)
    numbers: Any = range(len(own.names)) if own.are_joint else own.names
    if names is not None and len(names) != len(numbers):
        raise InputError(f"the environment has {len(numbers)} actions, but {len(names)} are named")
    return dict(zip(numbers, own.names if names is None else names, strict=True))


@dataclass(frozen=True)
class Actions:
    """Those of a `Discrete` space, or the combinations of a `MultiDiscrete` one, in the order of `np.ndindex`."""

    names: Sequence[Hashable]
    space: Any

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Actions:
        """Any other space is refused."""
        if isinstance(space, spaces.Discrete):
            return cls(range(int(space.start), int(space.start + space.n)), space)
        if not isinstance(space, spaces.MultiDiscrete):
            advice = "; for a Box, give model= a system from from_dynamics" * isinstance(space, spaces.Box)
            raise InputError(f"a shield needs a Discrete or MultiDiscrete action space, not {space}{advice}")
        if math.prod(space.nvec.ravel().tolist()) > MOST_ACTIONS:
            raise InputError(f"{space} has more combinations than the limit of {MOST_ACTIONS:,}")
        ranges = map(range, space.start.ravel().tolist(), (space.start + space.nvec).ravel().tolist())
        return cls(list(product(*ranges)), space)

    @property
    def are_joint(self) -> bool:
        """Whether an action is an array."""
        return not isinstance(self.names, range)

    def given(self, place: int) -> Any:
        """An action as the environment takes it."""
        if type(self.names) is range:
            return self.names[place]
        return np.array(self.names[place], self.space.dtype).reshape(self.space.shape)

    def flat_mask(self, mask: Any) -> Any:
        """A flag for each combination, from a mask for each dimension, as a tuple or end to end."""
        sizes, flags = self.space.nvec.ravel(), np.concatenate(list(map(np.ravel, mask)))
        if len(flags) != sizes.sum():
            return flags
        return reduce(np.multiply.outer, np.split(flags != 0, np.cumsum(sizes)[:-1])).ravel()

    def places(self, actions: Any, count: tuple[int, ...] = ()) -> Any:
        """The place of a combination, or of each of `count` combinations."""
        space, array = self.space, np.asarray(actions.tolist() if hasattr(actions, "tolist") else actions)
        fits = array.shape == (*count, *space.shape) and array.dtype.kind in "iub"
        if not fits or np.any((array < space.start) | (array >= space.start + space.nvec)):
            raise InputError(f"an action is one of {space}, not {actions!r:.60}")
        return np.ravel_multi_index((array - space.start).reshape(*count, -1).T, space.nvec.ravel())


@dataclass(frozen=True)
class BoxActions:
    """As `Actions`, for a Box. In the place of its number, an action goes by a tuple of its values."""

    space: Any

    def given(self, values: Any) -> Any:
        """An action as the environment takes it."""
        array = np.array(values, self.space.dtype)
        return array if array.shape == self.space.shape else np.resize(array, self.space.shape)

    def places(self, actions: Any, count: tuple[int, ...] = ()) -> Any:
        """The values of an action, or of each of `count`, once they are cast and clipped to the Box."""
        space = self.space
        try:
            array = np.asarray(actions.tolist() if hasattr(actions, "tolist") else actions, float).reshape(
                (*count, *space.shape)
            )
        except TypeError, ValueError:
            array = np.array(np.nan)
        if np.isnan(array).any():
            raise InputError(f"an action is one of {space}, not {actions!r:.60}")
        return np.minimum(np.maximum(array, space.low), space.high).astype(space.dtype).reshape(*count, -1).tolist()


def array_actions(space: spaces.Space[Any]) -> Actions | BoxActions | None:
    """What turns actions that are arrays into an enforcer's, and back. Those of a `Discrete` space need nothing."""
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    return joint if (joint := Actions.of(space)).are_joint else None


@dataclass(frozen=True)
class Extras:
    """What is added to each observation. With either, it becomes a dict."""

    budget: bool
    memory: bool

    @classmethod
    def of(cls, budget: bool, memory: bool) -> Extras | None:
        """None if nothing is added."""
        return cls(budget, memory) if budget or memory else None

    def space(self, inner: spaces.Space[Any], memories: int) -> spaces.Space[Any]:
        """A Dict space gains keys. Any other goes under the key "observation"."""
        added: dict[str, spaces.Space[Any]] = {}
        if self.budget:
            added["budget"] = spaces.Box(0, 1, (1,), np.float32)
        if self.memory:
            added["memory"] = spaces.Discrete(memories)
        own = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"observation": inner}
        if clash := own.keys() & added.keys():
            raise InputError(f"the observation has the key {clash.pop()!r} already")
        return spaces.Dict(own | added) if added else inner

    def shown(self, observation: Any, budget: Any, memory: Any) -> dict[str, Any]:
        """One observation or a batch of them, with what is added."""
        shown = dict(observation) if isinstance(observation, dict) else {"observation": observation}
        if self.budget:
            shown["budget"] = np.array(budget, np.float32)[..., None]
        if self.memory:
            shown["memory"] = memory
        return shown
