"""Side conditions as a choice of decisions, and what follows about them by graph search alone.

A *decision* allows or blocks one action for one observation. The decisions fix a shield: its W is the states that
they let an agent reach.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from verishield.model.arrays import Ints, Mask, marked, owners, positions, row_any, row_sums
from verishield.model.conditions import Conditions
from verishield.model.mdp import MDP, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.resources.deadline import Deadline
from verishield.shields.listed import WINNING
from verishield.synthesis.graph import winning_region

WHAT = "the search for a shield under side conditions"
ROUNDS = 30
"""Propagation only spares the solver work, so it can stop at any round."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Every solution allows only `possible` choices, allows the `forced` ones within its W, and has `certain` in W."""

    mdp: MDP
    decision: Ints
    """The number of each choice's decision, below `mdp.choices`."""
    possible: Mask
    forced: Mask
    certain: Mask
    targets: tuple[Mask, ...]

    @classmethod
    def of(cls, mdp: MDP, safe: Mask, conditions: Conditions) -> Problem:
        """`safe` marks the choices of the shield that has no conditions."""
        layout, decision = mdp.layout, np.arange(mdp.choices, dtype=np.int32)
        state = owners(layout.choice_start)
        if conditions.observations is not None:
            seen = conditions.observations.number[state]
            alike = np.flatnonzero(seen >= 0)
            pair = seen[alike].astype(np.int64) * len(layout.actions) + layout.action[alike]
            _, first, group = np.unique(pair, return_index=True, return_inverse=True)
            decision[alike] = alike[first][group]
        forced = np.logical_or.reduce([layout.terminal[state], *conditions.never_block.values()])
        certain = marked(mdp.initial, mdp.states)
        return cls(mdp, decision, safe, forced, certain, tuple(conditions.keep_reachable.values()))

    @cached_property
    def owner(self) -> Ints:
        """The state of each choice."""
        return owners(self.mdp.layout.choice_start)

    def states_of(self, choices: Mask) -> Mask:
        """The states that have one of these choices."""
        return row_any(self.mdp.layout.choice_start, choices)

    def alike(self, choices: Mask) -> Mask:
        """The choices that share a decision with one of these."""
        return marked(self.decision[choices], self.mdp.choices)[self.decision]

    def reached(self, usable: Mask, seeds: Mask | None = None) -> Mask:
        """The states to which usable choices lead from the seeds, by default from the initial states."""
        mdp, found = self.mdp, marked(self.mdp.initial, self.mdp.states) if seeds is None else seeds.copy()
        _forward_search.sized(2 * mdp.transitions)(mdp.graph, usable, found, np.empty(mdp.states, np.int32))
        return found

    def hits_targets(self, states: Mask) -> bool:
        """Whether each set that must stay reachable has one of these states."""
        return all((target & states).any() for target in self.targets)

    def only(self) -> Mask:
        """The choices that are the one possible choice of their state."""
        alone: Mask = row_sums(self.mdp.layout.choice_start, self.possible) == 1
        return self.possible & alone[self.owner]

    def disputed(self) -> Mask:
        """The possible choices whose decision is impossible in another state that may be in W."""
        return self.possible & self.alike(~self.possible & self.states_of(self.possible)[self.owner])

    def narrowed(self, deadline: Deadline) -> Problem | None:
        """The same problem after constraint propagation, or None if it has no solution."""
        problem, rounds = self._pruned(), 0
        while True:
            deadline.check(WHAT)
            inside = problem.states_of(problem.possible)
            if (problem.certain & ~inside).any() or not problem.hits_targets(inside):
                return None
            after = problem._propagated() if (rounds := rounds + 1) <= ROUNDS else problem
            if np.array_equal(after.possible, problem.possible) and np.array_equal(after.forced, problem.forced):
                return after
            problem = after._pruned()

    def _pruned(self) -> Problem:
        """Keep the reachable part of the winning region, in a game where a state's forced choices count as one."""
        mdp, owner, forced = self.mdp, self.owner, self.forced
        picked = np.flatnonzero(forced | ~self.states_of(forced)[owner]).astype(np.int32)
        branches, start = positions(mdp.branch_start, picked)
        leads = ~forced[picked] | (np.diff(owner[picked], prepend=-1) > 0)
        choice_start = np.searchsorted(owner[picked[leads]], np.arange(mdp.states + 1)).astype(np.int32)
        game = Graph(mdp.states, choice_start, start[np.r_[leads, True]], mdp.target[branches])
        lost = mdp.unsafe | self.states_of(forced & ~self.possible)
        losing = winning_region(game, lost, self.possible[picked[leads]])[1] != WINNING
        possible = self.possible & ~losing[owner] & ~row_any(mdp.branch_start, losing[mdp.target])
        return replace(self, possible=possible & self.reached(possible)[owner])

    def _propagated(self) -> Problem:
        """What a state that is certainly in W must allow or block, all that look like it must."""
        needed = self.only() | (self.forced & self.possible)
        certain = self.reached(needed, self.certain)
        known = certain[self.owner]
        possible = self.possible & ~self.alike(known & ~self.possible)
        return replace(self, possible=possible, forced=self.forced | self.alike(known & needed), certain=certain)


@Kernel
def _forward_search(g: Graph, usable: Buffer, found: Buffer, stack: Buffer) -> int:
    size = 0
    for s in range(g.states):
        stack[size] = s
        size += 1 if found[s] else 0
    while size:
        size -= 1
        s = stack[size]
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            if usable[c]:
                for b in range(g.branch_start[c], g.branch_start[c + 1]):
                    if not found[g.target[b]]:
                        found[g.target[b]], stack[size] = 1, g.target[b]
                        size += 1
    return 0
