"""Checks a belief shield against its POMDP, one support at a time. No support is searched for here.

The graph is *closed* if, wherever a choice does not lead straight to LOST, every member offers its action, and each
successor and observation of each member has a branch, to LOST or to a node that holds the successor. A safe terminal
successor need not be held. So along any run the true state is a member of the tracked node, and an invariant shield
on the graph, which never reaches LOST, never reaches an unsafe state.

The graph is *exact* if it has every action that all members offer, its branches and members can all occur, and it
says LOST only for an unsafe state or for an action that loses even with the state in view. Then a shield that is
maximal on the graph is maximal for the POMDP.
"""

from typing import NamedTuple

import numpy as np

from verishield.checking.invariance import Arena, check_invariance
from verishield.checking.rows import marked_rows
from verishield.checking.verdict import Verdict
from verishield.errors import InputError
from verishield.model.mdp import Graph
from verishield.model.pomdp import POMDP, Sensor
from verishield.model.supports import FIRST, LOST, NONE, START, Supports
from verishield.native.kernel import Buffer, Kernel
from verishield.shields.belief import BeliefShield

_OPEN, _LOOSE = range(2)


class _Model(NamedTuple):
    graph: Graph
    sensor: Sensor
    action: Buffer
    unsafe: Buffer
    terminal: Buffer
    initial: Buffer
    initial_count: int
    seeing: Buffer


class _Marks(NamedTuple):
    """`branch` is by observation, `offers` and `listed` by action, and `offset` places a branch's members in `met`."""

    branch: Buffer
    offset: Buffer
    met: Buffer
    offers: Buffer
    listed: Buffer
    faults: Buffer


def check_beliefs(pomdp: POMDP, shield: BeliefShield) -> Verdict:
    """Whether the supports are closed and exact, and the shield on them invariant, initial and maximal."""
    mdp, supports, layout = pomdp.fully_observed, shield.supports, pomdp.fully_observed.layout
    if not supports.is_well_formed(mdp.states, len(layout.actions), pomdp.sensor.observations):
        raise InputError("the shield's supports are not those of a model of this size")
    seeing = check_invariance(mdp, shield.seeing, shield.seeing_rank).parts
    game = Arena(
        supports.graph, np.arange(supports.nodes) == LOST, np.array([START], np.int32), supports.layout(layout)
    )
    verdict = check_invariance(game, shield.permitted, shield.rank)
    leak, loose = _faults(pomdp, shield)
    parts = {**verdict.parts, "closed": leak == NONE}
    parts["maximal"] = bool(parts["maximal"] and seeing["invariant"] and seeing["maximal"] and loose == NONE)
    if leak != NONE:
        reason = f"the supports that follow {game.layout.states[leak]} leave out what the model can do."
    elif not parts["covers_initial"]:
        reason = "some first observation leaves no allowed action, so nothing is guaranteed from the start."
    elif not verdict:
        return Verdict(False, verdict.reason, verdict.counterexample, parts)
    elif not parts["maximal"]:
        where = "for the fully observed model" if loose == NONE else f"at the support {game.layout.states[loose]}"
        reason = f"the shield is invariant, but its proof of maximality fails {where}."
    else:
        winning = np.count_nonzero(marked_rows(supports.choice_start, shield.permitted)[FIRST:])
        held = f"allowed actions never leave a set of {winning:,} belief supports of safe states"
        return Verdict(True, f"{held}, and no shield on actions and observations can allow more.", None, parts)
    return Verdict(False, reason, None, parts)


def _faults(pomdp: POMDP, shield: BeliefShield) -> list[int]:
    """The first node at which the graph is not closed, and the first at which it is not exact."""
    mdp, x, actions = pomdp.fully_observed, shield.supports, len(pomdp.fully_observed.layout.actions)
    action, initial = mdp.layout.action.astype(np.int32), mdp.initial.astype(np.int32)
    model = _Model(
        mdp.graph, pomdp.sensor, action, mdp.unsafe, mdp.layout.terminal, initial, len(initial), shield.seeing
    )
    sizes = np.add.reduceat(np.diff(x.member_start)[x.target] + 1, x.branch_start[:-1], dtype=np.int64)
    branch, offset = np.full(pomdp.sensor.observations, NONE), np.zeros(pomdp.sensor.observations, np.int64)
    counters = np.zeros(actions, np.int64), np.zeros(actions, np.int64)
    marks = _Marks(branch, offset, np.full(sizes.max(), NONE, np.int32), *counters, np.full(2, NONE))
    _inspect.sized(10 * int(sizes.sum()))(model, x, marks)
    faults: list[int] = marks.faults.tolist()
    return faults


@Kernel
def _inspect(m: _Model, x: Supports, marks: _Marks) -> int:
    for node in range(x.nodes - 1, START - 1, -1):
        if node >= FIRST:
            _inspect_actions(m, x, marks, node)
        for choice in range(x.choice_start[node], x.choice_start[node + 1]):
            first = x.branch_start[choice]
            if x.branch_start[choice + 1] - first == 1 and x.observation[first] == NONE and x.target[first] == LOST:
                if node == START or not (x.action[choice] == NONE or _loses(m, x, node, x.action[choice])):
                    marks.faults[_LOOSE] = node
            else:
                _inspect_choice(m, x, marks, node, choice)
    return 0


def _inspect_actions(m: _Model, x: Supports, marks: _Marks, node: int) -> None:
    """An action that every member offers must be listed, and none may be listed twice."""
    g, begin, end = m.graph, x.member_start[node], x.member_start[node + 1]
    for choice in range(x.choice_start[node], x.choice_start[node + 1]):
        if x.action[choice] != NONE:
            if marks.listed[x.action[choice]] == node:
                marks.faults[_OPEN] = node
            marks.listed[x.action[choice]] = node
    for i in range(begin, end):
        if m.unsafe[x.member[i]] or m.terminal[x.member[i]]:
            marks.faults[_OPEN] = node
        for c in range(g.choice_start[x.member[i]], g.choice_start[x.member[i] + 1]):
            marks.offers[m.action[c]] += 1
    for i in range(begin, end):
        for c in range(g.choice_start[x.member[i]], g.choice_start[x.member[i] + 1]):
            if marks.offers[m.action[c]] == end - begin and marks.listed[m.action[c]] != node:
                marks.faults[_LOOSE] = node
            marks.offers[m.action[c]] = 0


def _choice_of(m: _Model, state: int, action: int) -> int:
    for c in range(m.graph.choice_start[state], m.graph.choice_start[state + 1]):
        if m.action[c] == action:
            return c
    return NONE


def _loses(m: _Model, x: Supports, node: int, action: int) -> bool:
    """Whether every member offers the action, and in one of them it loses even with the state in view."""
    loses = False
    for i in range(x.member_start[node], x.member_start[node + 1]):
        c = _choice_of(m, x.member[i], action)
        if c == NONE:
            return False
        loses = loses or not m.seeing[c]
    return loses


def _inspect_choice(m: _Model, x: Supports, marks: _Marks, node: int, choice: int) -> None:
    """`met` gets a cell for each branch and one for each of its members. Exactness is that all are marked."""
    g, cells = m.graph, 0
    for k in range(x.branch_start[choice], x.branch_start[choice + 1]):
        o, after = x.observation[k], x.target[k]
        if o == NONE or after == START or _has(x, choice, marks.branch[o]):
            marks.faults[_OPEN] = node
            return
        marks.branch[o], marks.offset[o] = k, cells
        cells += 1 + x.member_start[after + 1] - x.member_start[after]
    closed = node != START or _follow(m, x, marks, choice, m.initial, m.sensor.first, 0, m.initial_count)
    for i in range(x.member_start[node], x.member_start[node + 1]):
        c = _choice_of(m, x.member[i], x.action[choice])
        closed = closed and c != NONE
        closed = closed and _follow(
            m, x, marks, choice, g.target, m.sensor.row, g.branch_start[c], g.branch_start[c + 1]
        )
    if not closed:
        marks.faults[_OPEN] = node
    for cell in range(cells):
        if marks.met[cell] != choice:
            marks.faults[_LOOSE] = node


def _has(x: Supports, choice: int, branch: int) -> bool:
    return bool(x.branch_start[choice] <= branch < x.branch_start[choice + 1])


def _follow(m: _Model, x: Supports, marks: _Marks, choice: int, to: Buffer, row: Buffer, begin: int, end: int) -> bool:
    """Whether the choice accounts for each of these successors, under each observation that it can emit."""
    for b in range(begin, end):
        t = to[b]
        for i in range(m.sensor.start[row[b]], m.sensor.start[row[b] + 1]):
            o = m.sensor.emitted[i]
            if not _has(x, choice, marks.branch[o]):
                return False
            after = x.target[marks.branch[o]]
            if after != LOST or m.unsafe[t]:
                marks.met[marks.offset[o]] = choice
            if after != LOST and (m.unsafe[t] or not m.terminal[t]):
                place = _place(x, after, t)
                if place == NONE:
                    return False
                marks.met[marks.offset[o] + 1 + place] = choice
    return True


def _place(x: Supports, node: int, state: int) -> int:
    """Where a state is among a node's members, by bisection."""
    low, high = x.member_start[node], x.member_start[node + 1]
    while low < high:
        middle = low + (high - low) // 2
        if x.member[middle] == state:
            return int(middle - x.member_start[node])
        if x.member[middle] < state:
            low = middle + 1
        else:
            high = middle
    return NONE
