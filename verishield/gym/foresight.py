"""What a shield would be shown, were the environment in some other state. A comparison through `state=` needs that."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any, override

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.vector import VectorObservationWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from verishield.gym.gate import Gate
from verishield.gym.stack import is_third_party, layers
from verishield.gym.worlds import Assigned

Foresee = Callable[[Any, Any], Any]
"""From a world's state, and the base environment's observation or None. It raises an error if it cannot tell."""

_CONSTANT = frozenset({"env", "spec", "metadata", "_metadata", "_cached_spec"}).union(
    f"{mark}{kind}_space" for mark in ("", "_") for kind in ("action", "observation")
)


class _Unknown:
    """Stands for an attribute that does not follow from the state. Any use of it fails."""

    def _fail(self, *_: object) -> Any:
        raise LookupError

    __bool__ = __eq__ = __hash__ = __repr__ = __getattr__ = _fail


def through_reader(gate: Gate, read: Callable[[Any], Any], state: Any, _observation: Any) -> Any:
    """What the user's function gives. That cannot be told if it reads more than the base environment's state.

    Meanwhile all other attributes are unusable, whether it gets at them through its argument or in another way.
    """
    (holder, values), unknown = gate.world.holding(gate.core, state), _Unknown()
    kept = [(layer, _CONSTANT) for layer in layers(gate.env, gate.core)] + [
        (gate.core, _CONSTANT | gate.world.attributes)
    ]
    with ExitStack() as stack:
        for layer, names in kept:
            stack.enter_context(Assigned(layer, dict.fromkeys(vars(layer).keys() - names, unknown)))
        stack.enter_context(Assigned(holder, values))
        return read(gate.env)


class Observer:
    """Puts observations through copies of the wrappers, since those may keep statistics.

    Nothing is foreseen through a `step` or `reset` that the user wrote. The real observations are held to the rest.
    """

    def __init__(self) -> None:
        self._twins: dict[int, tuple[object, Any]] = {}

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, ()

    def of_copy(self, gate: Gate, state: Any, observation: Any) -> Any:
        """The observation of one environment."""
        if gate.subclassed:
            raise LookupError(type(gate.core).__name__)
        with ExitStack() as stack:
            stack.enter_context(Assigned(gate.core, {"_np_random": np.random.default_rng(0)}))
            with suppress(LookupError):
                stack.enter_context(Assigned(*gate.world.holding(gate.core, state)))
            observation = gate.world.observation(gate.core, state) if observation is None else observation
            return self.through(layers(gate.env, gate.core), observation)

    def through(self, wrappers: list[Any], observation: Any) -> Any:
        """One copy's observation, after wrappers that are listed outermost first."""
        for layer in reversed(wrappers):
            if not is_third_party(type(layer).step) or not is_third_party(type(layer).reset):
                raise LookupError(type(layer).__name__)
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
