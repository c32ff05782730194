"""Bounds for a slowly converging component with intervals or modes, by strategy iteration for nature.

A strategy fixes one distribution for each choice, which leaves an MDP that is solved as in `perturbation.py`. That
solution is only a candidate: it counts once it meets every inequality of the robust Bellman operator.
"""

from collections.abc import Callable

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, owners, positions, row_any, shares
from verishield.model.expectation import ROUNDING, extreme_mean, sort_branches, strictly_below
from verishield.model.mdp import ROW_TOLERANCE, Graph
from verishield.model.uncertainty import Nature
from verishield.native.kernel import Buffer, Kernel
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.components import OUTSIDE, components, end_components
from verishield.synthesis.values.extrapolation import extrapolated_iteration
from verishield.synthesis.values.subsystem import Subsystem, bellman_update
from verishield.synthesis.values.system import Bounds, System
lazy from verishield.synthesis.values.policy_iteration import policy_iteration

MAX_STRATEGIES = 100
MAX_REPAIRS = 5000

_Method = Callable[[Subsystem, float, Floats, Ints, Deadline], bool]


class _Game:
    """One component as a `Subsystem` that keeps its self-loops. `sub.probability` is nature's current strategy."""

    def __init__(self, system: System, states: Ints, maximise: bool, deadline: Deadline) -> None:
        weights, size = system.branch_weights, len(states)
        choices, choice_start = positions(system.choice_start, states)
        branches, branch_start = positions(system.branch_start, choices)
        entry, target = np.full(system.states, -1, np.int32), system.target[branches]
        entry[states] = np.arange(size)
        outside = np.unique(target[entry[target] < 0])
        entry[outside] = size + np.arange(len(outside))
        column, self.source = entry[target], owners(branch_start[choice_start])
        feedback = np.bincount(column[column >= self.source], minlength=size)[:size] > 0
        self.nominal = nominal = shares(branch_start, np.maximum(weights.value[weights.weight[branches]], 1e-300))
        self.sub = Subsystem(size, maximise, choice_start, branch_start, column, nominal.copy(), outside, feedback)
        self.graph = Graph(size, choice_start, branch_start, column)
        low, high = (side.reshape(weights.nature.modes, -1).take(branches, axis=1) for side in weights.nature[3:5])
        self.nature = weights.nature._replace(branches=len(branches), low=low.ravel(), high=high.ravel())
        self.states, self.deadline, self.policy = states, deadline, choice_start[:-1].copy()
        self.slack = 2 * (int(np.diff(branch_start).max()) + 4) * ROUNDING
        self.end_component: Ints = np.full(size, OUTSIDE)
        """For the upper bound: nature's end components. With `delta` > 0, values in one would grow for ever."""
        self.work = 8 * self.nature.modes * len(branches)

    def attempt(self, method: _Method, delta: float, bounds: Bounds, x: Floats) -> bool:
        """Tighten both bounds, starting from x. False says that the method did not converge."""
        size = self.sub.size
        for side, vector, closer in (-1, bounds.lower, np.maximum), (1, bounds.upper, np.minimum):
            x[size:] = vector[self.sub.outside]
            self.end_component = np.full(size, OUTSIDE)
            if side > 0 and self.nature.edges_vanish:
                self.end_component = self._end_components(x)
                self._break_end_components()
            if not self._solve(method, side * delta, x):
                return False
            candidate = np.clip(np.nan_to_num(x), 0, x[size:].max())
            if self._repair(side * delta / self.slack, candidate):
                vector[self.states] = closer(vector[self.states], candidate[:size])
        return True

    def _solve(self, method: _Method, delta: float, x: Floats) -> bool:
        self._improve(x, delta)
        for _ in range(MAX_STRATEGIES):
            if not method(self.sub, delta, x, self.policy, self.deadline):
                return False
            if not self._improve(x, delta):
                break
        return True

    def _improve(self, x: Floats, delta: float) -> bool:
        """Improve nature's strategy, and say whether it changed. For an upper bound it may form no end component."""
        sub, changed = self.sub, np.zeros(len(self.sub.branch_start) - 1, bool)
        before = sub.probability.copy()
        free = self.end_component == OUTSIDE
        _best_response.sized(self.work)(self.graph, self.nature, free, x, abs(delta) / 4, sub.probability, changed)
        while delta > 0 and self.nature.edges_vanish and (undone := changed & self._staying()).any():
            np.copyto(sub.probability, before, where=undone[owners(sub.branch_start)])
            changed &= ~undone
        return bool(changed.any())

    def _break_end_components(self) -> None:
        """Restore the nominal distribution of the choices in end components, those outside the policy first."""
        sub = self.sub
        own = np.bincount(self.policy, minlength=len(sub.branch_start) - 1) > 0
        for spared in own, np.zeros_like(own):
            np.copyto(sub.probability, self.nominal, where=(self._staying() & ~spared)[owners(sub.branch_start)])

    def _staying(self) -> Mask:
        """The choices that lie in an end component under nature's current strategy."""
        size, (choices, branches) = self.sub.size, (len(self.sub.branch_start) - 1, len(self.source))
        target = np.where(self.sub.probability > 1e-14, np.minimum(self.sub.column, size), self.source)
        ends = (self.graph.choice_start, choices + 1), (self.graph.branch_start, branches + 1), (target, size)
        with_exit = Graph(size + 1, *(np.append(array, end).astype(np.int32) for array, end in ends))
        return end_components(with_exit, np.arange(size + 1) < size, np.ones(choices + 1, bool), self.deadline)[1][:-1]

    def _end_components(self, x: Floats) -> Ints:
        """Each state's number among the maximal end components that nature can form, or OUTSIDE.

        An agent that minimises is held to the choices that are greedy for x.
        """
        sub, n, start = self.sub, self.nature, self.sub.branch_start
        bellman_update.sized(len(self.source))(sub, 0.0, x, np.empty(sub.size), self.policy, True)
        lows, highs = (n.value[side].reshape(n.modes, -1) for side in (n.low, n.high))
        usable = np.bincount(self.policy, minlength=len(start) - 1) + sub.maximise > 0
        sets, choice_of = np.r_[np.zeros(sub.size, np.int32), np.full(len(sub.outside), OUTSIDE)], owners(start)
        edges = None
        while True:
            self.deadline.check("solving")
            inner = (sets[sub.column] == sets[self.source]) & (sets[self.source] != OUTSIDE)
            forced, room = (np.add.reduceat(part, start[:-1], axis=1) for part in (lows * ~inner, highs * inner))
            stays = usable & (forced == 0) & (room > 1 - 2 * ROW_TOLERANCE)
            edges, before = inner & (stays[:, choice_of] & (highs > 0)).any(axis=0), edges
            if before is not None and np.array_equal(edges, before):
                found: Ints = sets[: sub.size]
                return found
            graph = self.graph._replace(target=np.where(edges, sub.column, self.source))
            sets[: sub.size] = components(graph, row_any(start[sub.choice_start], edges)).of

    def _repair(self, side: float, x: Floats) -> bool:
        """Move x outwards until it is a bound. It is made constant on each end component, where no mean is rounded."""
        members = np.flatnonzero(self.end_component != OUTSIDE)
        for _ in range(MAX_REPAIRS):
            self.deadline.check("solving")
            level = np.zeros(self.end_component.max() + 1)
            np.maximum.at(level, self.end_component[members], x[members])
            x[members] = level[self.end_component[members]]
            if not _widen.sized(self.work)(self.graph, self.nature, self.sub.maximise, side, x):
                return True
        return False


def tighten(
    system: System, states: Ints, bounds: Bounds, maximise: bool, gap: float, own_gap: float, deadline: Deadline
) -> None:
    """As `perturbation.tighten`."""
    game = _Game(system, states, maximise, deadline)
    if np.count_nonzero(game.sub.feedback) > len(states) / 5:
        game = _Game(system, np.sort(states)[::-1].copy(), maximise, deadline)
    least, known = 4 * game.slack, bounds.lower[np.r_[game.states, game.sub.outside]]
    x = known.copy()
    for delta in dict.fromkeys([max(own_gap / 5000, least), least]):
        if not game.attempt(extrapolated_iteration, delta, bounds, x):
            break
        if bounds.within(gap, states):
            return

    def by_policy_iteration(sub: Subsystem, delta: float, x: Floats, policy: Ints, deadline: Deadline) -> bool:
        return policy_iteration(sub, delta, abs(delta), x, policy, deadline)

    game.attempt(by_policy_iteration, least, bounds, np.fmax(x, known))


@Kernel
def _best_response(
    g: Graph, n: Nature, free: Buffer, x: Buffer, tolerance: float, probability: Buffer, changed: Buffer
) -> int:
    s = 0
    for c in range(g.choice_start[g.states]):
        s += 1 if c == g.choice_start[s + 1] else 0
        if free[s] and g.branch_start[c + 1] - g.branch_start[c] > 1:
            count, best, worst_mode = sort_branches(g, n.order, x, 0, c), 0.0, -1
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                best += probability[b] * x[g.target[b]] * (1 + tolerance)
            for mode in range(n.modes):
                mean = _vertex_mean(g, n, x, count, mode, probability, False)
                if mean > best:
                    best, worst_mode = mean, mode
            if worst_mode >= 0:
                _vertex_mean(g, n, x, count, worst_mode, probability, True)
                changed[c] = 1
    return 0


def _vertex_mean(g: Graph, n: Nature, x: Buffer, count: int, mode: int, probability: Buffer, writing: int) -> float:
    """The mean under the distribution that gives as much mass as it can to each branch of `n.order` in turn."""
    at, lows, highs, mean = mode * n.branches, 0.0, 0.0, 0.0
    for i in range(count):
        lows, highs = lows + n.value[n.low[at + n.order[i]]], highs + n.value[n.high[at + n.order[i]]]
    spare, mass = max(1 - lows, 0.0), max(lows, min(highs, 1.0))
    for i in range(count):
        b = n.order[i]
        extra = min(spare, n.value[n.high[at + b]] - n.value[n.low[at + b]])
        chance, spare = (n.value[n.low[at + b]] + extra) / mass, spare - extra
        mean += chance * x[g.target[b]]
        if writing:
            probability[b] = chance
    return mean


@Kernel
def _widen(g: Graph, n: Nature, maximise: int, side: float, x: Buffer) -> int:
    """Count the states that violate their Bellman inequality, and move each by `side` times a mean's rounding error."""
    moved = 0
    for s in range(g.states):
        needed = _bellman(g, n, maximise, 1.0 if side > 0 else -1.0, x, s)
        if needed > x[s] if side > 0 else needed < x[s]:
            x[s] = _bellman(g, n, maximise, side, x, s)
            moved += 1
    return moved


def _bellman(g: Graph, n: Nature, maximise: int, side: float, x: Buffer, s: int) -> float:
    best = 0.0 if maximise else 1e308
    for c in range(g.choice_start[s], g.choice_start[s + 1]):
        mean = extreme_mean(g, n, x, 0, c, 1, side)
        best = max(best, mean) if maximise else min(best, mean)
    return strictly_below(best) if side < 0 and n.edges_vanish else best
