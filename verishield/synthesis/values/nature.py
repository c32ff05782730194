"""Bounds for a large or slow component with intervals or modes, by improving nature's strategy.

A strategy fixes one distribution for each choice, which leaves ordinary nudged equations. Their solution is then
swept with nature's true worst case, and used only once a sweep finds nothing to change.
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
from verishield.synthesis.values.extrapolation import iterate
from verishield.synthesis.values.local import Local, relax
from verishield.synthesis.values.system import Bounds, System

MAX_STRATEGIES = 100
MAX_MENDS = 5000

_Method = Callable[[Local, float, Floats, Ints, Deadline], bool]


class Game:
    """One component, laid out as `Local` but with its loops. `local.probability` is nature's present strategy."""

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
        self.local = Local(size, maximise, choice_start, branch_start, column, nominal.copy(), outside, feedback)
        self.graph = Graph(size, choice_start, branch_start, column)
        low, high = (side.reshape(weights.nature.modes, -1).take(branches, axis=1) for side in weights.nature[3:5])
        self.nature = weights.nature._replace(branches=len(branches), low=low.ravel(), high=high.ravel())
        self.states, self.deadline, self.policy = states, deadline, choice_start[:-1].copy()
        self.slack = 2 * (int(np.diff(branch_start).max()) + 4) * ROUNDING
        self.holding: Ints = np.full(size, OUTSIDE)
        """For the upper bound: the sets in which nature can hold an episode. An upward nudge would pay it to."""
        self.work = 8 * self.nature.modes * len(branches)

    def attempt(self, method: _Method, nudge: float, bounds: Bounds, x: Floats) -> bool:
        """Narrow both bounds, starting from x. False says that the method did not settle."""
        size = self.local.size
        for side, vector, closer in (-1, bounds.lower, np.maximum), (1, bounds.upper, np.minimum):
            x[size:] = vector[self.local.outside]
            self.holding = np.full(size, OUTSIDE)
            if side > 0 and self.nature.edges_vanish:
                self.holding = self._holding(x)
                self._release()
            if not self._solve(method, side * nudge, x):
                return False
            mended = np.clip(np.nan_to_num(x), 0, x[size:].max())
            if self._mend(side * nudge / self.slack, mended):
                vector[self.states] = closer(vector[self.states], mended[:size])
        return True

    def _solve(self, method: _Method, nudge: float, x: Floats) -> bool:
        self._improve(x, nudge)
        for _ in range(MAX_STRATEGIES):
            if not method(self.local, nudge, x, self.policy, self.deadline):
                return False
            if not self._improve(x, nudge):
                break
        return True

    def _improve(self, x: Floats, nudge: float) -> bool:
        """Switch the choices in which nature gains, and say whether any did. An upward nudge must meet no trap."""
        local, changed = self.local, np.zeros(len(self.local.branch_start) - 1, bool)
        before = local.probability.copy()
        free = self.holding == OUTSIDE
        _respond.sized(self.work)(self.graph, self.nature, free, x, abs(nudge) / 4, local.probability, changed)
        while nudge > 0 and self.nature.edges_vanish and (undone := changed & self._trapped()).any():
            np.copyto(local.probability, before, where=undone[owners(local.branch_start)])
            changed &= ~undone
        return bool(changed.any())

    def _release(self) -> None:
        """Give their nominal edges back to the choices that could keep an episode for ever, the policy's last."""
        local = self.local
        own = np.bincount(self.policy, minlength=len(local.branch_start) - 1) > 0
        for spared in own, np.zeros_like(own):
            np.copyto(local.probability, self.nominal, where=(self._trapped() & ~spared)[owners(local.branch_start)])

    def _trapped(self) -> Mask:
        """The choices with which an agent can stay in the component, against the present strategy."""
        size, (choices, branches) = self.local.size, (len(self.local.branch_start) - 1, len(self.source))
        target = np.where(self.local.probability > 1e-14, np.minimum(self.local.column, size), self.source)
        ends = (self.graph.choice_start, choices + 1), (self.graph.branch_start, branches + 1), (target, size)
        with_exit = Graph(size + 1, *(np.append(array, end).astype(np.int32) for array, end in ends))
        return end_components(with_exit, np.arange(size + 1) < size, np.ones(choices + 1, bool), self.deadline)[1][:-1]

    def _holding(self, x: Floats) -> Ints:
        """Each state's number among the greatest sets that nature can tour without leaving, or OUTSIDE.

        An agent that minimises takes the choices that are best for x.
        """
        local, n, start = self.local, self.nature, self.local.branch_start
        relax.sized(len(self.source))(local, 0.0, x, np.empty(local.size), self.policy, True)
        lows, highs = (n.value[side].reshape(n.modes, -1) for side in (n.low, n.high))
        usable = np.bincount(self.policy, minlength=len(start) - 1) + local.maximise > 0
        sets, choice_of = np.r_[np.zeros(local.size, np.int32), np.full(len(local.outside), OUTSIDE)], owners(start)
        edges = None
        while True:
            self.deadline.check("solving")
            inner = (sets[local.column] == sets[self.source]) & (sets[self.source] != OUTSIDE)
            forced, room = (np.add.reduceat(part, start[:-1], axis=1) for part in (lows * ~inner, highs * inner))
            stays = usable & (forced == 0) & (room > 1 - 2 * ROW_TOLERANCE)
            edges, before = inner & (stays[:, choice_of] & (highs > 0)).any(axis=0), edges
            if before is not None and np.array_equal(edges, before):
                found: Ints = sets[: local.size]
                return found
            graph = self.graph._replace(target=np.where(edges, local.column, self.source))
            sets[: local.size] = components(graph, row_any(start[local.choice_start], edges)).of

    def _mend(self, side: float, x: Floats) -> bool:
        """Move x outwards until it is a bound. A set that nature can tour has one value, which needs no rounding."""
        held = np.flatnonzero(self.holding != OUTSIDE)
        for _ in range(MAX_MENDS):
            self.deadline.check("solving")
            level = np.zeros(self.holding.max() + 1)
            np.maximum.at(level, self.holding[held], x[held])
            x[held] = level[self.holding[held]]
            if not _widen.sized(self.work)(self.graph, self.nature, self.local.maximise, side, x):
                return True
        return False


def tighten(
    system: System, states: Ints, bounds: Bounds, maximise: bool, gap: float, share: float, deadline: Deadline
) -> None:
    """As `nudging.tighten`."""
    game = Game(system, states, maximise, deadline)
    if np.count_nonzero(game.local.feedback) > len(states) / 5:
        game = Game(system, np.sort(states)[::-1].copy(), maximise, deadline)
    least, known = 4 * game.slack, bounds.lower[np.r_[game.states, game.local.outside]]
    x = known.copy()
    for nudge in dict.fromkeys([max(share / 5000, least), least]):
        if not game.attempt(iterate, nudge, bounds, x):
            break
        if bounds.within(gap, states):
            return
    from verishield.synthesis.values.policies import improve

    def by_policies(local: Local, nudge: float, x: Floats, policy: Ints, deadline: Deadline) -> bool:
        return improve(local, nudge, abs(nudge), x, policy, deadline)

    game.attempt(by_policies, least, bounds, np.fmax(x, known))


@Kernel
def _respond(g: Graph, n: Nature, free: Buffer, x: Buffer, noise: float, probability: Buffer, changed: Buffer) -> int:
    s = 0
    for c in range(g.choice_start[g.states]):
        s += 1 if c == g.choice_start[s + 1] else 0
        if free[s] and g.branch_start[c + 1] - g.branch_start[c] > 1:
            count, best, worst_mode = sort_branches(g, n.order, x, 0, c), 0.0, -1
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                best += probability[b] * x[g.target[b]] * (1 + noise)
            for mode in range(n.modes):
                mean = _corner(g, n, x, count, mode, probability, False)
                if mean > best:
                    best, worst_mode = mean, mode
            if worst_mode >= 0:
                _corner(g, n, x, count, worst_mode, probability, True)
                changed[c] = 1
    return 0


def _corner(g: Graph, n: Nature, x: Buffer, count: int, mode: int, probability: Buffer, writing: int) -> float:
    """The mean under the distribution that favours the branches in `n.order`, one after another."""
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
    """Count the states that break their inequality, and move each by `side` times the rounding of a mean."""
    moved = 0
    for s in range(g.states):
        needed = _best(g, n, maximise, 1.0 if side > 0 else -1.0, x, s)
        if needed > x[s] if side > 0 else needed < x[s]:
            x[s] = _best(g, n, maximise, side, x, s)
            moved += 1
    return moved


def _best(g: Graph, n: Nature, maximise: int, side: float, x: Buffer, s: int) -> float:
    best = 0.0 if maximise else 1e308
    for c in range(g.choice_start[s], g.choice_start[s + 1]):
        mean = extreme_mean(g, n, x, 0, c, 1, side)
        best = max(best, mean) if maximise else min(best, mean)
    return strictly_below(best) if side < 0 and n.edges_vanish else best
