"""Belief supports: the sets of states that a history of actions and observations leaves possible."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from verishield.model.arrays import Ints
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Graph, Specification
from verishield.model.names import HIDDEN_END, STAY, Names, in_order, some
from verishield.model.rationals import ONE
from verishield.native.kernel import Buffer

LOST, ENDED, START, FIRST = range(4)
"""Three nodes without members come before the supports: failure cannot be ruled out; the episode is over; nothing
has happened yet."""
NONE = -1
"""The action of a choice that is not the agent's, and the observation of a branch that needs none."""

_NODES = "<lost>", HIDDEN_END, "<start>"


class Supports(NamedTuple):
    """A graph, in compressed rows. Node i has the states `member[member_start[i]]` onwards, in increasing order.

    Its choices are the actions that all of them offer, and a choice has a branch for each observation that can follow.
    A choice that is known to lose has only a branch to LOST. Members are the states in which the episode goes on.
    """

    nodes: int
    member_start: Buffer
    member: Buffer
    choice_start: Buffer
    action: Buffer
    branch_start: Buffer
    observation: Buffer
    target: Buffer

    @property
    def graph(self) -> Graph:
        """The edges, for a kernel."""
        return Graph(self.nodes, self.choice_start, self.branch_start, self.target)

    def members(self, node: int) -> Ints:
        """The states of a node."""
        states: Ints = self.member[self.member_start[node] : self.member_start[node + 1]]
        return states

    def is_well_formed(self, states: int, actions: int, observations: int) -> bool:
        """Whether a kernel can read these arrays, for a model of this size."""
        return (
            all(array.dtype == np.int32 and array.ndim == 1 for array in self[1:])
            and self.nodes >= FIRST
            and _are_rows(self.member_start[FIRST:], self.nodes - FIRST, len(self.member))
            and not self.member_start[:FIRST].any()
            and _are_rows(self.choice_start, self.nodes, len(self.action))
            and _are_rows(self.branch_start, len(self.action), len(self.target))
            and self.choice_start[FIRST] == FIRST
            and len(self.observation) == len(self.target)
            and _within(self.member, 0, states)
            and _within(self.action, NONE, actions)
            and _within(self.action[:FIRST], NONE, 0)
            and _within(self.observation, NONE, observations)
            and _within(self.target, 0, self.nodes)
            and bool(np.all(np.delete(np.diff(self.member), self.member_start[FIRST + 1 : -1] - 1) > 0))
        )

    def layout(self, hidden: Layout) -> Layout:
        """Names for the nodes and the choices."""
        actions = *hidden.actions, STAY
        ended = np.arange(self.nodes) <= ENDED
        return Layout(_NodeNames(self, hidden.states), actions, self.choice_start, self.action % len(actions), ended)

    def game(self, specification: Specification, hidden: Layout) -> MDP:
        """The graph as a model for the sure engines, which read no probabilities.

        Its weights mean nothing, and two observations may lead to one target.
        """
        return MDP(
            specification,
            self.layout(hidden),
            self.branch_start,
            self.target,
            np.zeros(len(self.target), np.uint8),
            ONE,
            unsafe=np.arange(self.nodes) == LOST,
            initial=np.array([START], np.int32),
            initial_distribution=np.ones(1),
        )


def _are_rows(start: Ints, rows: int, end: int) -> bool:
    return len(start) == rows + 1 and start[0] == 0 and start[-1] == end and bool(np.all(start[1:] > start[:-1]))


def _within(array: Ints, low: int, end: int) -> bool:
    return not len(array) or bool(low <= array.min() and array.max() < end)


class Support(frozenset[Hashable]):
    """A set of states, by name, that prints briefly and in a fixed order."""

    def in_order(self) -> list[Hashable]:
        """By their texts, shortest first, so that numbers rise."""
        return in_order(self)

    @override
    def __str__(self) -> str:
        return "{" + some(self.in_order()) + "}"


def support_of(text: str) -> Support:
    """A support from how it is printed: states between commas, with or without braces."""
    return Support(name.strip() for name in re.findall(r"(?:\([^()]*\)|[^,(){}])+", text) if name.strip())


def node_name(supports: Supports, states: Names, node: int) -> Hashable:
    """A support, or the name of one of the first three nodes."""
    return _NODES[node] if node < FIRST else Support(states[state] for state in supports.members(node).tolist())


@dataclass(frozen=True, eq=False)
class _NodeNames(Names):
    """Enough for a checker's messages. The game is never searched by name, nor stored."""

    supports: Supports
    states: Names

    @override
    def __getitem__(self, index: int) -> Hashable:
        return node_name(self.supports, self.states, index)

    @override
    def find(self, name: object) -> int | None:
        return next((node for node in range(self.supports.nodes) if self[node] == name), None)

    @override
    def stored(self) -> tuple[dict[str, Any], Ints]:
        return {"kind": "supports"}, np.r_[self.supports.member_start, self.supports.member]
