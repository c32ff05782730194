"""The controller of a sure, constrained, reach-avoid or belief shield: an automaton with a mask at each node."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, override

import numpy as np

from verishield.model.arrays import Ints, Mask, row_any
from verishield.runtime.arrays import Library
from verishield.runtime.automaton import Automaton, AutomatonController, padded
from verishield.runtime.controller import Array, Encoder, Memory, Options, drawn_rank


class _Masks(NamedTuple):
    """By phase and node, and then by column. `ranked` has the allowed columns first."""

    inside: Mask
    mask: Mask
    allows: Mask
    size: Ints
    ranked: Ints


class Table(AutomatonController):
    """`phases` marks the allowed choices; if there are two, before and after the goal is reached.

    `least_risky` gives those to offer at a node that allows none. It is called only if that is needed.
    """

    def __init__(
        self,
        action_names: Sequence[Hashable],
        encode: Encoder,
        choice_start: Ints,
        graph: Callable[[], Automaton],
        phases: Sequence[Mask],
        least_risky: Callable[[], Mask] | None = None,
    ) -> None:
        super().__init__(action_names, encode, choice_start, graph)
        self.phases, self._least_risky, self.seeks_goal = phases, least_risky, len(phases) == 2

    @override
    def inside(self, node: int, reached: bool) -> bool:
        first, end = self.choice_start[node : node + 2].tolist()
        return any(self.phases[-1 if reached else 0][first:end].tolist())

    @override
    def options(self, node: int, reached: bool, row: int) -> Options:
        first, end = self.choice_start[node : node + 2].tolist()
        marks = self.phases[-1 if reached else 0][first:end].tolist()
        if not any(marks):
            marks = [True] * len(marks) if self._least_risky is None else self._least_risky()[first:end].tolist()
        choices = list(compress(range(first, end), marks))
        return Options(dict.fromkeys(choices, 0.0), choices)

    @override
    def widest(self, blocked_too: bool = False) -> Table:
        """The same, without the work of finding the least risky actions outside the region."""
        phases = [np.ones(self.choices, bool)] if blocked_too else self.phases
        table = Table(self.action_names, self.encode, self.choice_start, self._graph, phases)
        table.memories = self.memories
        return table

    @cached_property
    def _masks(self) -> _Masks:
        choice = self._choice.reshape(-1, self._width)
        offered = choice < self.choices
        inside = np.array([padded(row_any(self.choice_start, marks), False) for marks in self.phases])
        allows = np.array([padded(marks, False)[choice] for marks in self.phases])
        if (outside := ~inside & offered.any(axis=1) & ~padded(self.graph.unsafe, True)).any():
            fallback = offered if self._least_risky is None else padded(self._least_risky(), False)[choice]
            allows |= outside[..., None] & fallback
        allows[~allows.any(axis=2), :-1] = True
        masks, ranked = allows[..., :-1].reshape(-1, self._width - 1), np.argsort(~allows, axis=2, kind="stable")
        return _Masks(inside.ravel(), np.ascontiguousarray(masks), allows.ravel(), masks.sum(axis=1), ranked.ravel())

    def _rows(self, library: Library, memory: Memory[Any]) -> Any:
        if not self.seeks_goal:
            return memory.node
        return library.xp.where(memory.reached, memory.node + (self.nodes + 1), memory.node)

    @override
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        first, _, _, goal = self._by_node
        nodes, zeros = library.take(first, states), library.full(states, 0)
        reached = library.take(goal, nodes) if self.seeks_goal else library.full(states, False)
        memory = Memory(nodes, None, zeros, reached, library.xp.astype(zeros, library.xp.float32))
        return memory._replace(guaranteed=library.take(self._masks.inside, self._rows(library, memory)))

    @override
    def _mask(self, library: Library, memory: Memory[Any]) -> Any:
        return library.take(self._masks.mask, self._rows(library, memory))

    @override
    def _allows(self, library: Library, memory: Memory[Any], actions: Any) -> Any:
        return library.take(self._masks.allows, self._slots(library, self._rows(library, memory), actions))

    @override
    def _safest(self, library: Library, memory: Memory[Any], uniforms: Any) -> Any:
        rows = self._rows(library, memory)
        rank = 0 if uniforms is None else drawn_rank(library, uniforms, library.take(self._masks.size, rows))
        return library.take(self._masks.ranked, rows * self._width + rank)

    @override
    def forfeited(self, library: Library, memory: Memory[Any]) -> Memory[Any]:
        inside = library.take(self._masks.inside, self._rows(library, memory))
        return memory._replace(guaranteed=memory.guaranteed & inside)

    @override
    def moved(self, library: Library, memory: Memory[Any], choices: Any, branches: Any, nodes: Any) -> Memory[Any]:
        reached = memory.reached | library.take(self._by_branch[3], branches) if self.seeks_goal else memory.reached
        return Memory(nodes, memory.guaranteed, memory.steps + 1, reached, memory.budget)

    @override
    def remembered(self, memory: Memory[Array]) -> Array:
        numbers: Any = super().remembered(memory)
        return 2 * numbers + memory.reached if self.seeks_goal else numbers  # type: ignore[no-any-return]
