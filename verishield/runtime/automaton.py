"""The graph along which a listed shield follows an episode."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np

from verishield.model.arrays import Ints, Mask, owners
from verishield.resources.limits import Limits
from verishield.runtime.arrays import Index, Library
from verishield.runtime.controller import Array, Controller, Encoder, Memory


@dataclass(frozen=True, eq=False)
class Automaton:
    """Nodes have choices, and choices branches. A branch is told from its siblings by the symbol that is read.

    In each table, -1 is no column, symbol, node or branch. A table by symbol has one more entry, for an unknown one.
    """

    column: Ints
    """The action that each choice is."""
    branch_start: Ints
    symbol: Ints
    target: Ints
    otherwise: Ints
    """For each choice, the branch that it takes on any other symbol."""
    may_end: Mask | None
    """The symbols on which it takes that if the episode has ended. With none, it always does."""
    can_end: Mask | None
    """The branches on which an episode can end, if that is known."""
    first: Ints
    """For each symbol, the node of an episode that starts there."""
    resumed: Ints
    """For each symbol, the node from which to go on after a transition that the graph lacks."""
    memory: Ints
    """For each node, what it remembers besides the symbol."""
    unsafe: Mask
    goal: Mask
    scores: Mask
    """The branches that reach the goal."""


def padded(table: Any, last: object) -> Any:
    """A table with one more entry, for none."""
    return np.r_[table, np.array([last], table.dtype)]


class AutomatonController(Controller):
    """In the tables for arrays, one more node, choice and branch stand for none, and one more column for no action.

    That column also stands before the first of the next node. So no index is out of range.
    The graph and these tables are made only once a batch needs them.
    """

    def __init__(
        self, action_names: Sequence[Hashable], encode: Encoder, choice_start: Ints, graph: Callable[[], Automaton]
    ) -> None:
        super().__init__(action_names, encode)
        self.choice_start, self._graph = choice_start, graph
        self.nodes, self.choices, self._width = len(choice_start) - 1, int(choice_start[-1]), len(action_names) + 1

    @cached_property
    def graph(self) -> Automaton:
        """Its automaton."""
        return self._graph()

    @cached_property
    def _choice(self) -> Ints:
        """By node and column."""
        Limits().check_memory(f"masks for {self.nodes:,} states", 32 * self.nodes * self._width)
        column, choice = self.graph.column, np.full((self.nodes + 1, self._width), self.choices)
        choice[owners(self.choice_start)[column >= 0], column[column >= 0]] = np.flatnonzero(column >= 0)
        return choice.ravel()

    @cached_property
    def _by_node(self) -> tuple[Ints, Ints, Ints, Mask]:
        graph = self.graph
        first, resumed = (np.where(nodes < 0, self.nodes, nodes) for nodes in (graph.first, graph.resumed))
        return first, resumed, padded(graph.memory, 0), padded(graph.goal, False)

    @cached_property
    def _by_branch(self) -> tuple[Index, Ints | None, Ints, Mask]:
        graph, none = self.graph, len(self.graph.target)
        read = np.flatnonzero(graph.symbol >= 0)
        index = Index(
            [owners(graph.branch_start)[read], graph.symbol[read]], read, none, (self.choices + 1, len(graph.first))
        )
        otherwise = padded(np.where(graph.otherwise < 0, none, graph.otherwise), none)
        targets = padded(graph.target, self.nodes)
        return index, otherwise if (otherwise < none).any() else None, targets, padded(graph.scores, False)

    def _slots(self, library: Library, nodes: Any, actions: Any) -> Any:
        """The place of each node and action in a table by node and column."""
        library.require_room(2 * (self.nodes + 1) * self._width)
        return nodes * self._width + library.xp.clip(actions, -1, self._width - 1)

    def follow(self, library: Library, nodes: Any, actions: Any, symbols: Any) -> tuple[Any, Any, Any]:
        """The choice, the branch and its target for each step. Each action must be a column, or one off."""
        index, _, targets, _ = self._by_branch
        choices = library.take(self._choice, nodes * self._width + actions)
        branches = index.find(library, [choices, symbols])
        return choices, branches, library.take(targets, branches)

    def resumed(self, library: Library, symbols: Any) -> Any:
        """The nodes from which to go on after steps that the graph lacks."""
        return library.take(self._by_node[1], symbols)

    @override
    def _step(self, library: Library, memory: Memory[Any], actions: Any, states: Any, terminated: Any) -> Memory[Any]:
        xp, allowed = library.xp, self._allows(library, memory, actions)
        choices, branches, nodes = self.follow(library, memory.node, xp.clip(actions, -1, self._width - 1), states)
        (_, otherwise, targets, _), may_end = self._by_branch, self.graph.may_end
        if otherwise is not None:
            other = nodes == self.nodes
            other = other if may_end is None else other & terminated & library.take(may_end, states)
            branches = xp.where(other, library.take(otherwise, choices), branches)
            nodes = library.take(targets, branches)
        known = nodes < self.nodes
        nodes, kept = xp.where(known, nodes, self.resumed(library, states)), memory.guaranteed & allowed & known
        if self.graph.can_end is not None:
            kept = kept & (~terminated | library.take(self.graph.can_end, xp.where(known, branches, 0)))
        after = self.moved(library, memory, xp.where(known, choices, 0), xp.where(known, branches, 0), nodes)
        return self.forfeited(
            library, after._replace(guaranteed=kept, reached=xp.where(known, after.reached, memory.reached))
        )

    @abstractmethod
    def moved(self, library: Library, memory: Memory[Any], choices: Any, branches: Any, nodes: Any) -> Memory[Any]:
        """The memory after allowed choices took these branches to these nodes."""

    @abstractmethod
    def forfeited(self, library: Library, memory: Memory[Any]) -> Memory[Any]:
        """The memory without the guarantee where that has run out, and there without what it bought."""

    @override
    def remembered(self, memory: Memory[Array]) -> Array:
        numbers: Array = self._libraries.of(memory.node).take(self._by_node[2], memory.node)
        return numbers
