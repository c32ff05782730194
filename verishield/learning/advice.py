"""Where more data would help most. This is a ranking, and no guarantee rests on it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from verishield.model.arrays import Floats, Ints, owners, positions, row_sums
from verishield.model.mdp import MDP
from verishield.model.names import plain

_GOAL = 0.1  # what the goal is worth, in units of risk
_WORK = 300_000_000  # branches × sweeps
_CANDIDATES = 20_000


@dataclass(frozen=True)
class Need:
    """A state-action pair, and its share of what uncertainty costs the policy that looks best in the log."""

    state: Hashable
    action: Hashable
    tries: int
    uses: float
    """How often that policy takes the pair in an episode, on average. For an untried pair, it is in the state."""
    share: float

    def to_json(self) -> dict[str, object]:
        """The fields as JSON data."""
        return {**vars(self), "state": plain(self.state), "action": plain(self.action)}


def data_needs(mdp: MDP, seen: Ints, horizon: int, most: int) -> tuple[list[Need], list[Need]]:
    """The pairs whose intervals cost that policy most, and the untried pairs in the states where it is most often.

    The policy believes the log's frequencies, so it heads where the log looks good but may be thin. A pair
    costs its expected uses times the gap between its worst distribution and the believed one.
    """
    given, start = mdp.intervals, mdp.branch_start
    low, high = (given.values.nearest[side[0]] for side in (given.low, given.high))
    choice, state = owners(start), owners(mdp.layout.choice_start)
    visits = row_sums(start, seen)
    believed = np.divide(seen, visits[choice], out=mdp.probabilities(), where=visits[choice] > 0)
    sweeps = max(min(horizon, _WORK // mdp.transitions), 1)
    moves = csr_array((believed, mdp.target, start), (mdp.choices, mdp.states))
    bonus = -_GOAL * (mdp.goal_branches() & ~mdp.layout.terminal[state[choice]])
    value, policy = _best_policy(mdp, moves, row_sums(start, believed * bonus), sweeps)
    presence = _presence(mdp, moves[policy], sweeps)

    used = np.flatnonzero(presence)
    used = used[np.argsort(-presence[used], kind="stable")[:_CANDIDATES]]
    branches, packed = positions(start, policy[used])
    worth = value[mdp.target[branches]] + bonus[branches]
    worst = _worst_mean(packed, low[branches], high[branches], worth)
    cost = presence[used] * np.maximum(worst - row_sums(packed, believed[branches] * worth), 0)

    def need(choice: int, share: float) -> Need:
        names = mdp.layout.states[int(state[choice])], mdp.layout.action_name(choice)
        return Need(*names, int(visits[choice]), float(presence[state[choice]]), float(share))

    costly = [need(policy[used[i]], cost[i] / cost.sum()) for i in np.argsort(-cost)[:most] if cost[i] > 1e-12]
    untried = np.flatnonzero((visits == 0) & (presence[state] > 0))
    return costly, [need(c, 0) for c in untried[np.argsort(-presence[state[untried]], kind="stable")[:most]]]


def _best_policy(mdp: MDP, moves: csr_array, reward: Floats, sweeps: int) -> tuple[Floats, Ints]:
    """The least discounted risk less the goal's worth, and a choice for each state that attains it."""
    first, value = mdp.layout.choice_start[:-1], mdp.unsafe.astype(float)
    for _ in range(sweeps):
        after = reward + (1 - 1 / (sweeps + 1)) * (moves @ value)
        best = np.minimum.reduceat(after, first)
        value = np.where(mdp.unsafe, 1, best)
    attaining = np.flatnonzero(after == best[owners(mdp.layout.choice_start)])
    return value, attaining[np.searchsorted(attaining, first)]


def _presence(mdp: MDP, chain: csr_array, steps: int) -> Floats:
    """The expected number of decisions in each state."""
    here, total = np.zeros(mdp.states), np.zeros(mdp.states)
    here[mdp.initial] = mdp.initial_distribution
    for _ in range(steps):
        here[mdp.layout.terminal] = 0
        total += here
        here = chain.T @ here
    return total


def _worst_mean(start: Ints, low: Floats, high: Floats, worth: Floats) -> Floats:
    """For each row, the greatest mean of `worth` under a distribution within the intervals."""
    row = owners(start)
    order = np.lexsort((-worth, row))
    room = (high - low)[order]
    before = np.cumsum(room) - room
    spare = (1 - row_sums(start, low) + before[start[:-1]])[row] - before
    return row_sums(start, (low[order] + np.clip(spare, 0, room)) * worth[order])
