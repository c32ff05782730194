"""The subset construction: every belief support that an agent can meet without taking an action known to lose."""

from typing import NamedTuple

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.mdp import Graph
from verishield.model.pomdp import POMDP, Sensor
from verishield.model.supports import ENDED, FIRST, LOST, NONE, START, Supports
from verishield.native.kernel import Buffer, Kernel, wrapped_product
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.resources.limits import MAX_INDEX, Limits

_FOUND, _EXPANDED, _INDEXED, _CHOICES, _BRANCHES, _PAIRS, _SEEN, _STAMP, _WORK = range(9)
_NODE_ROOM, _MEMBER_ROOM, _BRANCH_ROOM, _PAIR_ROOM = range(1, 5)
"""What the kernel has run out of."""
_GROWING = {
    _NODE_ROOM: ("member_start", "choice_start", "digest"),
    _MEMBER_ROOM: ("member",),
    _BRANCH_ROOM: ("action", "scores", "branch_start", "observation", "target"),
    _PAIR_ROOM: ("pair_state", "pair_before"),
}


class _Hidden(NamedTuple):
    """The fully observed model. `usable` marks the choices that its own sure shield allows."""

    graph: Graph
    action: Buffer
    usable: Buffer
    scores: Buffer
    unsafe: Buffer
    terminal: Buffer
    initial: Buffer
    initial_count: int


class _Search(NamedTuple):
    """The graph so far, a hash table of its nodes, and for one choice a linked list of states for each observation."""

    room: Buffer
    counts: Buffer
    member_start: Buffer
    member: Buffer
    choice_start: Buffer
    action: Buffer
    scores: Buffer
    branch_start: Buffer
    observation: Buffer
    target: Buffer
    digest: Buffer
    slots: Buffer
    pair_state: Buffer
    pair_before: Buffer
    last_pair: Buffer
    seen: Buffer
    picked: Buffer
    stamp: Buffer
    stamped_row: Buffer


def explore_supports(pomdp: POMDP, usable: Mask, deadline: Deadline, limits: Limits) -> tuple[Supports, Mask]:
    """The graph of supports, and whether each of its choices can reach the goal in one step."""
    mdp, sensor, source = pomdp.fully_observed, pomdp.sensor, pomdp.specification.source
    scores, layout = row_any(mdp.branch_start, mdp.goal_branches()), mdp.layout
    action, initial = layout.action.astype(np.int32), mdp.initial.astype(np.int32)
    hidden = _Hidden(mdp.graph, action, usable, scores, mdp.unsafe, layout.terminal, initial, len(initial))
    search, steps = _new_search(mdp.states, sensor.observations), 5_000 + 4 * mdp.transitions
    counts = search.counts
    while counts[_EXPANDED] < counts[_FOUND]:
        deadline.check("Finding the belief supports")
        lacking = _expand.sized(steps)(hidden, sensor, search, steps)
        steps = min(2 * steps, 1 << 23) if counts[_WORK] >= steps else steps
        if counts[_FOUND] - FIRST > limits.supports:
            raise UndecidedError(
                f"{source}: more than the limit of {limits.supports:,} belief supports; raise it with --max-supports"
            )
        if lacking:
            search = _grown(search, lacking, f"{source}: {counts[_FOUND] - FIRST:,} belief supports", limits)
        progress.report("Exploring belief supports", int(counts[_EXPANDED]))
    return _finished(search, mdp.states), search.scores[: counts[_CHOICES]] > 0


def _new_search(states: int, observations: int) -> _Search:
    room = np.array([0, 1 << 10, 1 << 13, 1 << 13, 1 << 12], np.int64)
    sizes = {name: room[kind] + 1 for kind, names in _GROWING.items() for name in names}
    sizes |= {"slots": 2 * room[_NODE_ROOM], "last_pair": observations, "seen": observations}
    sizes |= {"picked": states, "stamped_row": states}
    arrays = {name: np.zeros(size, np.int32) for name, size in sizes.items()}
    counts = np.array([FIRST, START, FIRST, START, START, 0, 0, 0, 0], np.int64)
    search = _Search(room, counts, stamp=np.zeros(states, np.int64), **arrays)
    search.choice_start[:FIRST] = search.branch_start[:FIRST] = range(FIRST)
    search.action[:START], search.observation[:START], search.target[:START] = NONE, NONE, (LOST, ENDED)
    return search


def _grown(search: _Search, kind: int, what: str, limits: Limits) -> _Search:
    search.room[kind] *= 2
    size = int(search.room[kind])
    if size > MAX_INDEX:
        raise UndecidedError(f"{what} are past the limit of {MAX_INDEX // 2:,} members or transitions in all")
    limits.check_memory(what, int(search.room @ [0, 48, 24, 36, 12]))  # with what sorting and solving need later
    grown = {name: np.zeros(size + 1, np.int32) for name in _GROWING[kind]}
    for name, array in grown.items():
        array[: size // 2 + 1] = getattr(search, name)
    if kind == _NODE_ROOM:
        grown["slots"], search.counts[_INDEXED] = np.zeros(2 * size, np.int32), FIRST
    return search._replace(**grown)


def _finished(search: _Search, states: int) -> Supports:
    nodes, _, _, choices, branches = search.counts[:_PAIRS].tolist()
    member_start: Ints = search.member_start[: nodes + 1].copy()
    offset = owners(member_start) * np.int64(states)
    keys = offset + search.member[: member_start[-1]]
    keys.sort()
    keys -= offset
    return Supports(
        nodes,
        member_start,
        keys.astype(np.int32),
        search.choice_start[: nodes + 1].copy(),
        search.action[:choices].copy(),
        search.branch_start[: choices + 1].copy(),
        search.observation[:branches].copy(),
        search.target[:branches].copy(),
    )


@Kernel
def _expand(h: _Hidden, sensor: Sensor, x: _Search, most: int) -> int:
    """Go on breadth first for about `most` steps. A node that does not fit is begun again by the next call."""
    counts, last = x.counts, 2 * x.room[_NODE_ROOM] - 1
    for node in range(counts[_INDEXED], counts[_FOUND]):
        slot = x.digest[node] & last
        while x.slots[slot]:
            slot = (slot + 1) & last
        x.slots[slot] = node
    counts[_WORK] = lacking = 0
    while counts[_EXPANDED] < counts[_FOUND] and counts[_WORK] < most and not lacking:
        node = counts[_EXPANDED]
        counts[_CHOICES] = x.choice_start[node]
        counts[_BRANCHES] = x.branch_start[counts[_CHOICES]]
        lacking = _open(h, sensor, x) if node == START else _choose(h, sensor, x, node)
        if not lacking:
            x.choice_start[node + 1] = counts[_CHOICES]
            counts[_EXPANDED] += 1
    counts[_INDEXED] = counts[_FOUND]
    return lacking


def _open(h: _Hidden, sensor: Sensor, x: _Search) -> int:
    """The one choice of START, which leads to the first supports."""
    _clear(x)
    return _gather(sensor, x, h.initial, sensor.first, 0, h.initial_count) or _split(h, x, NONE, 0)


def _choose(h: _Hidden, sensor: Sensor, x: _Search, node: int) -> int:
    """A choice for each action that every member offers. With no such action, the support is lost."""
    g, begin, size = h.graph, x.member_start[node], x.member_start[node + 1] - x.member_start[node]
    leader = x.member[begin]
    for place in range(g.choice_start[leader + 1] - g.choice_start[leader]):
        action, offered, usable, scores = h.action[g.choice_start[leader] + place], 0, 0, 0
        while offered < size:
            c = _choice(h, x.member[begin + offered], action, place)
            if c == NONE:
                break
            x.picked[offered], usable, scores = c, usable + h.usable[c], scores | h.scores[c]
            offered += 1
        x.counts[_WORK] += offered + 1
        if offered < size:
            continue
        _clear(x)
        for i in range(size if usable == size else 0):
            c = x.picked[i]
            if _gather(sensor, x, g.target, sensor.row, g.branch_start[c], g.branch_start[c + 1]):
                return _PAIR_ROOM
        lacking = _split(h, x, action, scores)
        if lacking:
            return lacking
    if x.counts[_CHOICES] > x.choice_start[node]:
        return 0
    _clear(x)
    return _split(h, x, NONE, 0)


def _choice(h: _Hidden, state: int, action: int, place: int) -> int:
    """States mostly list their actions alike, so the same place is tried first."""
    first, end = h.graph.choice_start[state], h.graph.choice_start[state + 1]
    if first + place < end and h.action[first + place] == action:
        return int(first + place)
    for c in range(first, end):
        if h.action[c] == action:
            return c
    return NONE


def _clear(x: _Search) -> None:
    for i in range(x.counts[_SEEN]):
        x.last_pair[x.seen[i]] = 0
    x.counts[_SEEN] = x.counts[_PAIRS] = 0
    x.counts[_STAMP] += 1


def _gather(sensor: Sensor, x: _Search, target: Buffer, row: Buffer, begin: int, end: int) -> int:
    """Add each target to the list of each observation in its row. Pairs are numbered from 1."""
    pairs, stamp = x.counts[_PAIRS], x.counts[_STAMP]
    for b in range(begin, end):
        t, r = target[b], row[b]
        if x.stamp[t] == stamp and x.stamped_row[t] == r:
            continue
        x.stamp[t], x.stamped_row[t] = stamp, r
        if pairs + sensor.start[r + 1] - sensor.start[r] > x.room[_PAIR_ROOM]:
            return _PAIR_ROOM
        for i in range(sensor.start[r], sensor.start[r + 1]):
            o = sensor.emitted[i]
            if not x.last_pair[o]:
                x.seen[x.counts[_SEEN]] = o
                x.counts[_SEEN] += 1
            pairs += 1
            x.pair_state[pairs], x.pair_before[pairs], x.last_pair[o] = t, x.last_pair[o], pairs
    x.counts[_WORK] += end - begin + 4 * (pairs - x.counts[_PAIRS])
    x.counts[_PAIRS] = pairs
    return 0


def _split(h: _Hidden, x: _Search, action: int, scores: int) -> int:
    """Write a choice with a branch for each observation gathered, or with none gathered a branch to LOST."""
    counts, branch = x.counts, x.counts[_BRANCHES]
    if branch + counts[_SEEN] + 1 > x.room[_BRANCH_ROOM]:
        return _BRANCH_ROOM
    x.observation[branch], x.target[branch] = NONE, LOST
    for i in range(counts[_SEEN]):
        node = _node(h, x, x.last_pair[x.seen[i]])
        if node < 0:
            return -node
        x.observation[branch + i], x.target[branch + i] = x.seen[i], node
    x.action[counts[_CHOICES]], x.scores[counts[_CHOICES]] = action, scores
    counts[_CHOICES] += 1
    x.branch_start[counts[_CHOICES]] = counts[_BRANCHES] = branch + max(counts[_SEEN], 1)
    return 0


def _node(h: _Hidden, x: _Search, pair: int) -> int:
    """The node for one list of states, new if need be; or minus what there is no room for."""
    x.counts[_STAMP] += 1
    stamp, found = x.counts[_STAMP], x.counts[_FOUND]
    begin = end = x.member_start[found]
    digest = 0
    while pair:
        t, pair = x.pair_state[pair], x.pair_before[pair]
        if h.unsafe[t]:
            return LOST
        if x.stamp[t] != stamp and not h.terminal[t]:
            if end == x.room[_MEMBER_ROOM]:
                return -_MEMBER_ROOM
            mixed = wrapped_product(t + 1, 0x1E3779B97F4A7C15)
            digest ^= wrapped_product(mixed ^ (mixed >> 29), 0x3F58476D1CE4E5B9) >> 32  # whatever the order
            x.stamp[t], x.member[end] = stamp, t
            end += 1
    if end == begin:
        return ENDED
    last = 2 * x.room[_NODE_ROOM] - 1
    slot = digest & last
    while x.slots[slot]:
        node = x.slots[slot]
        if x.digest[node] == digest and _is_stamped(x, node, end - begin, stamp):
            return int(node)
        slot = (slot + 1) & last
    if found == x.room[_NODE_ROOM]:
        return -_NODE_ROOM
    x.slots[slot], x.digest[found], x.member_start[found + 1] = found, digest, end
    x.counts[_FOUND] += 1
    return int(found)


def _is_stamped(x: _Search, node: int, size: int, stamp: int) -> bool:
    """Whether a node's members are the `size` states that bear this stamp."""
    i, end = x.member_start[node], x.member_start[node + 1]
    if end - i != size:
        return False
    while i < end and x.stamp[x.member[i]] == stamp:
        i += 1
    return bool(i == end)
