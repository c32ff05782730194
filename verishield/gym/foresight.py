"""What a shield would be shown, were the environment in some other state. A comparison through `state=` needs that."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.vector import VectorObservationWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from verishield.gym.gate import Gate
from verishield.gym.stack import layers
from verishield.gym.worlds import Assigned

Foresee = Callable[[Any, Any], Any]
"""From a world's state, and the base environment's observation or None. It raises an error if it cannot tell."""

_CONSTANT = frozenset({"action_space", "observation_space", "spec", "metadata"})


def through_reader(gate: Gate, read: Callable[[Any], Any], state: Any, _observation: Any) -> Any:
    """What the user's function gives. That cannot be told if it reads more than the base environment's state."""
    holder, values = gate.world.holding(gate.core, state)
    with Assigned(holder, values):
        return read(_Restricted(gate.env, gate.core, gate.world.attributes.union(values)))


class _Restricted:
    """A layer of the environment, with only the attributes that follow from the state."""

    def __init__(self, layer: Any, core: object, names: frozenset[str]) -> None:
        self.__layer, self.__core, self.__names = layer, core, names

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__layer)

    def get_wrapper_attr(self, name: str) -> Any:
        layer = next(x for x in (*layers(self.__layer), self.__core) if hasattr(x, name))
        return getattr(_Restricted(layer, self.__core, self.__names), name)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__layer, name)
        if name in ("env", "unwrapped"):
            return _Restricted(value, self.__core, self.__names)
        if name not in _CONSTANT and (self.__layer is not self.__core or name not in self.__names):
            raise LookupError(name)
        return value


class Observer:
    """Puts observations through copies of the wrappers, since those may keep statistics.

    A wrapper that has a `step` of its own is supposed to change nothing, unless it has another space. The real
    observations are held to what was foreseen.
    """

    def __init__(self) -> None:
        self._twins: dict[int, tuple[object, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, ()

    def of_copy(self, gate: Gate, state: Any, observation: Any) -> Any:
        """The observation of one environment."""
        with ExitStack() as stack:
            stack.enter_context(Assigned(gate.core, {"_np_random": np.random.default_rng(0)}))
            with suppress(LookupError):
                stack.enter_context(Assigned(*gate.world.holding(gate.core, state)))
            observation = gate.world.observation(gate.core, state) if observation is None else observation
            return self.through(layers(gate.env, gate.core), observation)

    def through(self, wrappers: list[Any], observation: Any) -> Any:
        """One copy's observation, after wrappers that are listed outermost first."""
        for layer in reversed(wrappers):
            if isinstance(layer, ObservationWrapper):
                observation = self._twin(layer).observation(observation)
            elif isinstance(layer, VectorObservationWrapper):
                space, count = layer.env.single_observation_space, layer.num_envs
                empty: Any = create_empty_array(space, count)
                batch = concatenate(space, [observation] * count, empty)
                observation = next(iterate(layer.observation_space, self._twin(layer).observations(batch)))
            elif layer.observation_space != layer.env.observation_space:
                raise LookupError(type(layer).__name__)
        return observation

    def _twin(self, layer: Any) -> Any:
        if id(layer) not in self._twins:
            self._twins[id(layer)] = layer, deepcopy(layer, {id(layer.env): layer.env})
        return self._twins[id(layer)][1]
