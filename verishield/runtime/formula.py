"""The controller of a symbolic shield. A node is a state's values, and a choice is an action's number."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, override

from verishield.runtime.arrays import Library
from verishield.runtime.controller import Controller, Encoder, Memory, Options


class Formula(Controller):
    """`of_batch` gives whether rows of values are in the region, and their masks. `of_one` gives the actions of one
    state, or None outside the region.

    No risks are known there, so on arrays every action is offered. Nor is a transition compared with the model's:
    the guarantee goes on from any state in the region.
    """

    def __init__(
        self,
        action_names: Sequence[Hashable],
        encode: Encoder,
        of_batch: Callable[[Library, Any], Any],
        of_one: Callable[[Any], Sequence[int] | None],
    ) -> None:
        super().__init__(action_names, encode)
        self._of_batch, self._of_one = of_batch, of_one

    @override
    def inside(self, node: Any, reached: bool) -> bool:
        return self._of_one(node) is not None

    @override
    def options(self, node: Any, reached: bool, row: int) -> Options:
        allowed = self._of_one(node) or ()
        return Options(dict.fromkeys(allowed, 0.0), allowed)

    @override
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        zeros = library.full(states, 0)
        return Memory(
            states, self._of_batch(library, states)[0], zeros, zeros > 0, library.xp.astype(zeros, library.xp.float32)
        )

    @override
    def _mask(self, library: Library, memory: Memory[Any]) -> Any:
        _, masks = self._of_batch(library, memory.node)
        return masks | ~library.xp.any(masks, axis=1, keepdims=True)

    @override
    def _step(self, library: Library, memory: Memory[Any], actions: Any, states: Any, terminated: Any) -> Memory[Any]:
        kept = memory.guaranteed & self._allows(library, memory, actions) & self._of_batch(library, states)[0]
        return memory._replace(node=states, guaranteed=kept, steps=memory.steps + 1)
