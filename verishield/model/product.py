"""The product of a model and a monitor, which is a model like any other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, override

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, code_type
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Graph
from verishield.model.monitor import ENDED, VIOLATED, Monitor, Monitored
from verishield.model.names import NOTHING, STAY
from verishield.model.rationals import ONE
from verishield.native.kernel import Buffer, Kernel, wrapped_product
from verishield.resources import progress
from verishield.resources.limits import Limits

_FOUND, _EXPANDED, _INDEXED, _CHOICES, _BRANCHES = range(5)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Product(MDP):
    """Its states are those of `base`, each with a state of the monitor. Where the rule is broken, they are unsafe."""

    base: MDP
    monitor: Monitored
    """The names of the states, which also follow a run."""
    base_choice: Ints
    """The choice of `base` that each choice is, or `base.choices` for the loop of an unsafe state."""
    rule: str = ""
    rule_labels: Mapping[str, Mask] = field(default_factory=dict)
    """The states of `base` that the user named for the rule."""
    labels_were_asked: bool = False
    """Whether a function named some of those."""

    @property
    @override
    def warnings(self) -> list[str]:
        reported = self if self.base.goal is None else replace(self, goal=self.base.goal)  # the rule may cut it off
        found, named = super(Product, reported).warnings, self.base.specification.unsafe
        if self.unsafe.any() and named not in (None, *NOTHING) and not self.base.unsafe.any():
            found.append(f"no reachable state is unsafe ({named}), so only the rule counts. Is that a typo?")
        return found


def base_of(mdp: MDP) -> MDP:
    """The model without its rule, if it has one."""
    return mdp.base if isinstance(mdp, Product) else mdp


class _Search(NamedTuple):
    """The states found, a hash table of their numbers plus 1, and the rows of those expanded."""

    state: Buffer
    memory: Buffer
    slots: Buffer
    choice_start: Buffer
    base_choice: Buffer
    branch_start: Buffer
    base_branch: Buffer
    target: Buffer
    state_room: int
    branch_room: int


def product(base: MDP, monitor: Monitor, limits: Limits) -> Product:
    """The part that the initial states reach. It is cut off where the monitor says VIOLATED."""
    search, (states, _, _, choices, branches) = _explore(base, monitor, limits)
    names = Monitored(base.layout.states, monitor, search.state[:states].copy(), search.memory[:states].copy())
    base_choice, base_branch = search.base_choice[:choices].copy(), search.base_branch[:branches]
    actions = base.layout.actions if STAY in base.layout.actions else (*base.layout.actions, STAY)
    action = np.r_[base.layout.action, actions.index(STAY)].astype(code_type(len(actions)))[base_choice]
    weights = base.weights.followed_by(ONE)
    weights, weight = weights.compacted(np.r_[base.weight, np.int32(len(base.weights))])
    unsafe, target = names.memory == VIOLATED, search.target[:branches].copy()
    goal_steps = None if base.goal_steps is None else np.r_[base.goal_steps, False][base_branch] & ~unsafe[target]
    return Product(
        base.specification,
        Layout(names, actions, search.choice_start[: states + 1].copy(), action, names.memory <= ENDED),
        search.branch_start[: choices + 1].copy(),
        target,
        weight[base_branch],
        weights,
        unsafe=unsafe,
        initial=np.arange(len(base.initial), dtype=np.int32),
        initial_distribution=base.initial_distribution,
        goal=None if base.goal is None else base.goal[names.state] & ~unsafe,
        goal_steps=goal_steps,
        labels=base.labels,
        reward_sources={name: partial(_rewards, source, base_branch) for name, source in base.reward_sources.items()},
        uncertainty=base.uncertainty and base.uncertainty.taken(base_branch),
        base=base,
        monitor=names,
        base_choice=base_choice,
    )


def _rewards(source: Callable[[], Floats], base_branch: Ints) -> Floats:
    return np.append(source(), 0.0)[base_branch]


def _explore(base: MDP, monitor: Monitor, limits: Limits) -> tuple[_Search, list[int]]:
    counts, (table, start, letter) = np.array([len(base.initial), 0, 0, 0, 0], np.int64), monitor
    first, zero = table[start, letter[base.initial]], np.zeros(1, np.int32)
    search = _Search(base.initial, first, zero, zero, zero, zero, zero, zero, 0, 0)
    widest = int(np.diff(base.branch_start[base.layout.choice_start]).max())
    while counts[_EXPANDED] < counts[_FOUND]:
        states, _, _, choices, branches = counts.tolist()
        if states + widest > search.state_room:
            room = 1 << max(states + widest, base.states).bit_length()
            grown = _grown(search, room + 1, "state", "memory", "choice_start")
            search, counts[_INDEXED] = grown._replace(slots=np.zeros(2 * room, np.int32), state_room=room), 0
        if branches + widest > search.branch_room:
            room = min(2 * max(branches, base.transitions) + widest, 2**31 - 1 + widest)
            search = _grown(search, room + 1, "base_choice", "branch_start", "base_branch", "target")
            search = search._replace(branch_room=room)
        steps = 8 * (search.branch_room - branches)
        _expand.sized(steps)(base.graph, table.ravel(), table.shape[1], letter, search, counts)
        states, _, _, choices, branches = counts.tolist()
        extra = 48 * states + 12 * choices + 16 * branches
        limits.check_model(f"{base.specification.source} with the rule's monitor", states, choices, branches, extra)
        progress.report("Exploring states with the monitor", states)
    return search, counts.tolist()


def _grown(search: _Search, size: int, *fields: str) -> _Search:
    for name in fields:
        old, new = getattr(search, name), np.zeros(size, np.int32)
        new[: len(old)] = old
        search = search._replace(**{name: new})  # type: ignore[arg-type]
    return search


def _slot(x: _Search, state: int, memory: int) -> int:
    """Where this pair is in the hash table, or belongs. Neighbouring states stay near each other, for the cache."""
    last = 2 * x.state_room - 1
    slot = ((wrapped_product((state >> 3) + (memory << 31), 0x1E3779B97F4A7C15) >> 28) + (state & 7)) & last
    while x.slots[slot] and (x.state[x.slots[slot] - 1] != state or x.memory[x.slots[slot] - 1] != memory):
        slot = (slot + 1) & last
    return slot


@Kernel
def _expand(g: Graph, table: Buffer, letters: int, letter: Buffer, x: _Search, counts: Buffer) -> int:
    """Go on breadth first, until the end or until the next state might not fit."""
    found, i, choices, branches = counts[_FOUND], counts[_EXPANDED], counts[_CHOICES], counts[_BRANCHES]
    for j in range(counts[_INDEXED], found):
        x.slots[_slot(x, x.state[j], x.memory[j])] = j + 1
    while i < found:
        s, q = x.state[i], x.memory[i]
        width = g.branch_start[g.choice_start[s + 1]] - g.branch_start[g.choice_start[s]]
        if found + width > x.state_room or branches + width > x.branch_room:
            break
        if q == VIOLATED:
            x.base_choice[choices], x.target[branches] = g.choice_start[g.states], i
            x.base_branch[branches] = g.branch_start[g.choice_start[g.states]]
            choices, branches = choices + 1, branches + 1
            x.branch_start[choices] = branches
        else:
            for c in range(g.choice_start[s], g.choice_start[s + 1]):
                for b in range(g.branch_start[c], g.branch_start[c + 1]):
                    t = g.target[b]
                    after = table[q * letters + letter[t]]
                    slot = _slot(x, t, after)
                    if not x.slots[slot]:
                        x.state[found], x.memory[found], x.slots[slot] = t, after, found + 1
                        found += 1
                    x.base_branch[branches], x.target[branches] = b, x.slots[slot] - 1
                    branches += 1
                x.base_choice[choices] = c
                choices += 1
                x.branch_start[choices] = branches
        i += 1
        x.choice_start[i] = choices
    counts[_FOUND], counts[_EXPANDED], counts[_INDEXED] = found, i, found
    counts[_CHOICES], counts[_BRANCHES] = choices, branches
    return 0
