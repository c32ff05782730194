"""A model as the tables of an environment, for one copy or for many."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.mdp import MDP
from verishield.model.monitor import Monitored
from verishield.model.names import Names
from verishield.model.numbering import action_names, state_numbers
from verishield.model.valuations import Valuations
from verishield.native.kernel import Buffer
from verishield.resources.limits import Limits, check_count
from verishield.simulation.sampling import Sampler


class Tables(NamedTuple):
    """`choice` is by state and action. The sampler's last row gives the initial states, and the others branches."""

    actions: int
    choices: int
    choice: Buffer
    sampler: Sampler
    target: Buffer
    reward: Buffer
    ends: Buffer


def drawn(table: Sampler, row: int, uniform: float) -> int:
    """One outcome of a row."""
    scaled = uniform * (table.start[row + 1] - table.start[row])
    slot = table.start[row] + int(scaled)
    return int(table.outcome[2 * slot + (1 if scaled - int(scaled) >= table.threshold[slot] else 0)])


class Dynamics:
    """What the single and the vector environment share. An action that a state lacks stands for its first one."""

    def __init__(self, mdp: MDP, rewards: str | None, observation: str, max_episode_steps: int | None) -> None:
        if not isinstance(mdp, MDP):
            raise InputError(f"expected a model, such as load gives, not {mdp!r:.60}")
        if observation not in ("number", "values"):
            raise InputError(f"the observation is 'number' or 'values', not {observation!r}")
        if max_episode_steps is not None:
            check_count("max_episode_steps", max_episode_steps, 1)
        self.mdp, self.max_episode_steps, layout = mdp, max_episode_steps, mdp.listed().layout
        state_of = owners(layout.choice_start)
        self.action_names = action_names(layout)
        width = len(self.action_names)
        Limits().check_memory(f"an environment of {mdp.states:,} states and {width:,} actions", 6 * mdp.states * width)
        number = {name: place for place, name in enumerate(self.action_names)}
        column = np.array([number.get(name, -1) for name in layout.actions])[layout.action]
        choice = np.repeat(layout.choice_start[:-1, None], width, axis=1)
        own = np.flatnonzero(column >= 0)
        choice[state_of[own], column[own]] = own
        self.masks = np.zeros((mdp.states, width), np.int8)
        self.masks[state_of[own], column[own]] = 1
        self.masks[~self.masks.any(axis=1)] = 1
        start = np.r_[mdp.branch_start, mdp.transitions + len(mdp.initial)].astype(np.int32)
        outcomes = np.r_[np.arange(mdp.transitions), mdp.initial]
        sampler = Sampler.of(start, np.r_[mdp.probabilities(), mdp.initial_distribution], outcomes)
        paid = np.array(mdp.rewards(rewards), float)
        self.tables = Tables(width, mdp.choices, choice.ravel(), sampler, mdp.target, paid, _endings(mdp, paid))
        self.observations, self.observation_space = _numbers(mdp) if observation == "number" else _values(mdp)

    def name_of(self, state: int) -> Hashable:
        """The name of a state in the source, without the state of any monitor."""
        names = self.mdp.layout.states
        return names.base[int(names.state[state])] if isinstance(names, Monitored) else names[state]

    def shown(self, state: int) -> Any:
        """The observation of a state."""
        return self.observations.item(state) if self.observations.ndim == 1 else self.observations[state].copy()


def _endings(mdp: MDP, paid: Any) -> Mask:
    """Terminal states, and those that nothing leaves and in which nothing more is paid."""
    start = mdp.branch_start[mdp.layout.choice_start]
    return mdp.layout.terminal | ~row_any(start, (mdp.target != owners(start)) | (paid != 0))


def _numbers(mdp: MDP) -> tuple[Ints, spaces.Space[Any]]:
    numbers, count = state_numbers(mdp.layout)
    return numbers, spaces.Discrete(count)


def _values(mdp: MDP) -> tuple[Ints, spaces.Space[Any]]:
    """The values of the variables, and then the state of any monitor."""
    names: Names = mdp.layout.states
    monitor = names if isinstance(names, Monitored) else None
    names, states = (monitor.base, monitor.state) if monitor else (names, np.arange(mdp.states))
    if not isinstance(names, Valuations):
        raise InputError(f"{mdp.specification.source}: observation='values' needs a model with variables")
    Limits().check_memory(f"the values of {mdp.states:,} states", 16 * mdp.states * len(names.variables))
    columns = [(v.low, v.high, names.column(v, states)) for v in names.variables]
    columns += [(0, len(monitor.monitor.table) - 1, monitor.memory)] if monitor else []
    low, high, values = zip(*columns, strict=True)
    return np.stack(values, axis=1, dtype=np.int64), spaces.Box(np.array(low), np.array(high), dtype=np.int64)
