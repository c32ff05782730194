"""From a listed model, or a graph of belief supports, to what a controller needs of it."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from verishield.model.arrays import Ints, owners
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, only_loops
from verishield.model.monitor import Monitored
from verishield.model.names import HIDDEN_UNSAFE, Names, hidden_states
from verishield.model.numbering import state_numbers
from verishield.model.product import base_of
from verishield.model.supports import LOST, NONE, START, Supports
from verishield.runtime.automaton import Automaton
from verishield.shields.encoding import NameEncoder, columns_of
from verishield.shields.origin import Origin


def over_states(origin: MDP | Origin, actions: Sequence[Hashable], numbered: bool | None) -> tuple[NameEncoder, Any]:
    """The encoder, and what makes the automaton. A symbol is a state of the source, without that of any monitor."""
    layout, names = origin.layout, origin.layout.states
    source: Ints = np.arange(count := len(layout.terminal))
    if isinstance(names, Monitored):
        source, count, names = names.state, len(names.monitor.letter), names.base
    encoder = NameEncoder(names, count, state_numbers(layout)[0], source, numbered)
    return encoder, partial(_of_states, origin, columns_of(layout, actions), encoder)


def _of_states(origin: MDP | Origin, columns: Ints, encoder: NameEncoder) -> Automaton:
    layout, source, count = origin.layout, encoder.places, encoder.count
    hidden = hidden_states(encoder.names, count)
    first, resumed, memory = _entries(layout, count)
    first[list(hidden.values())] = -1
    column, nowhere = columns[layout.action], np.zeros(len(source), bool)
    if not isinstance(origin, MDP):  # it can start and mask, and cannot step
        none = np.zeros(0, np.int32)
        return Automaton(column, none, none, none, none, None, None, first, resumed, memory, nowhere, nowhere, none > 0)
    column[origin.unsafe[owners(layout.choice_start)]] = -1
    # No environment shows a hidden state. An ending in a state that no branch has is the safe one, unless it can fall.
    symbol, otherwise, choice_of = source[origin.target], np.full(origin.choices, -1), owners(origin.branch_start)
    for name in sorted(hidden, key=lambda name: name == HIDDEN_UNSAFE):
        branches = np.flatnonzero(symbol == hidden[name])
        otherwise[choice_of[branches]] = -1 if name == HIDDEN_UNSAFE else branches
    goal, scores = (
        nowhere if origin.goal is None else origin.goal,
        origin.goal_branches() & ~origin.unsafe[origin.target],
    )
    can_end = layout.terminal[origin.target]
    if not isinstance(layout.states, Monitored):  # an ending can break a rule
        can_end |= scores | only_loops(origin)[origin.target]
    edges = origin.branch_start, symbol, origin.target, otherwise, np.r_[~base_of(origin).unsafe, False], can_end
    return Automaton(column, *edges, first, resumed, memory, origin.unsafe, goal, scores)


def _entries(layout: Layout, count: int) -> tuple[Ints, Ints, Ints]:
    """`first`, `resumed` and `memory`. A monitor that has lost track starts again where it can."""
    names = layout.states
    if not isinstance(names, Monitored):
        return np.r_[:count, -1], np.r_[:count, -1], np.zeros(count, np.int32)
    table, start, letter = names.monitor
    first, resumed = np.full(count + 1, -1), np.full(count + 1, -1)
    fresh = names.memory == table[start, letter[names.state]]
    first[names.state[fresh]] = np.flatnonzero(fresh)
    for nodes in np.flatnonzero(~layout.terminal), np.flatnonzero(fresh & ~layout.terminal):
        resumed[names.state[nodes[::-1]]] = nodes[::-1]
    return first, resumed, names.memory


def over_supports(
    supports: Supports, columns: Ints, observations: Names, count: int, sees_start: bool, numbered: bool | None
) -> tuple[NameEncoder, Any]:
    """The same for a belief shield. A symbol is an observation."""
    encoder = NameEncoder(observations, count, np.arange(count), np.arange(count), numbered)
    return encoder, partial(_of_supports, supports, columns, count, sees_start)


def _of_supports(supports: Supports, columns: Ints, count: int, sees_start: bool) -> Automaton:
    start, symbol, nodes = supports.branch_start, supports.observation, np.arange(supports.nodes)
    otherwise = np.where((np.diff(start) == 1) & (symbol[start[:-1]] == NONE), start[:-1], -1)
    opening = np.arange(start[START], start[START + 1])
    first = np.full(count + 1, -1 if sees_start and otherwise[START] < 0 else supports.target[opening[0]])
    opening = opening[(symbol[opening] != NONE) & sees_start]
    first[symbol[opening]] = supports.target[opening]
    column, edges = np.r_[columns, -1][supports.action], (start, symbol, supports.target, otherwise, None, None)
    return Automaton(column, *edges, first, np.full(count + 1, -1), nodes, nodes == LOST, nodes < 0, symbol < NONE)
