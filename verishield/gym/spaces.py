"""An environment's spaces: its actions in the model, its observations as keys, and what a shield adds to them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from verishield.errors import InputError
from verishield.model.valuations import Valuation

Reader = Callable[[Any], Any]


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
    """The model's name for each action. By default that is its number."""
    if not isinstance(space, spaces.Discrete):
        raise InputError(f"a shield needs a Discrete action space, not {space}")
    numbers = range(int(space.start), int(space.start + space.n))
    if names is not None and len(names) != len(numbers):
        raise InputError(f"the environment has {len(numbers)} actions, but {len(names)} are named")
    return dict(zip(numbers, numbers if names is None else names, strict=True))


@dataclass(frozen=True)
class Extras:
    """What is added to each observation. With either, it becomes a dict."""

    budget: bool
    memory: bool

    @classmethod
    def of(cls, budget: bool, memory: bool) -> "Extras | None":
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
