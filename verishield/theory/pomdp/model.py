"""The partially observable nonstationary MDP of Definition 1."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verishield.errors import InputError
from verishield.resources import progress
from verishield.theory.arguments import whole
from verishield.theory.pomdp.episodes import MAX_STEPS, Episodes

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

Policy = Callable[[int, Indices, np.random.Generator], ArrayLike]
"""`policy(step, observations, rng)` gives one action for each episode. It is called for step 0, 1, ... in order."""

ROW_TOLERANCE = 1e-5


@dataclass(frozen=True, init=False, eq=False, repr=False)
class PONMDP:
    """A POMDP whose transitions and emissions switch at fixed steps of every episode.

    At step t = 0..horizon-1 of segment i, the agent sees o with probability `emissions[i, s, o]`, acts, earns
    `rewards[s, a]`, and moves to s' with probability `transitions[i, s, a, s']`. A change-point is the first step
    of a new segment. With none, this is an ordinary POMDP.
    """

    transitions: Floats
    emissions: Floats
    rewards: Floats
    horizon: int
    change_points: tuple[int, ...]
    initial: Floats

    def __init__(
        self,
        transitions: ArrayLike,
        emissions: ArrayLike,
        rewards: ArrayLike,
        horizon: int,
        change_points: Iterable[int] = (),
        initial: ArrayLike | None = None,
    ) -> None:
        """Leave out the segment axis of an array that never changes. `initial` is a state or a distribution."""
        horizon = whole("horizon", horizon, 1)
        if not isinstance(change_points, Iterable):
            raise InputError(f"change_points must list the steps at which segments start, not {change_points!r}")
        points = tuple(whole("a change-point", point, 1) for point in change_points)
        if list(points) != sorted(set(points)) or any(point >= horizon for point in points):
            raise InputError(f"change_points must increase and lie from 1 to {horizon - 1}, not {list(points)}")
        pay = _numbers("rewards", rewards)
        if pay.ndim != 2:
            raise InputError(f"rewards has shape {pay.shape}; it must be [state, action]")
        states, actions = pay.shape
        moves = _per_segment("transitions", transitions, len(points) + 1, "state, action, next state")
        sensor = _per_segment("emissions", emissions, len(points) + 1, "state, observation")
        if moves.shape[1:] != (states, actions, states) or sensor.shape[1] != states:
            raise InputError(
                f"rewards has {states} states and {actions} actions, so each segment needs transitions of shape "
                f"{(states, actions, states)} and {states} rows of emissions, not {moves.shape[1:]} and "
                f"{sensor.shape[1]}"
            )
        start = _initial(initial, states)
        pay.flags.writeable = start.flags.writeable = False
        vars(self).update(
            transitions=moves, emissions=sensor, rewards=pay, horizon=horizon, change_points=points, initial=start
        )

    @property
    def states(self) -> int:
        """The number of hidden states."""
        return len(self.initial)

    @property
    def actions(self) -> int:
        """The number of actions, which every state offers."""
        return int(self.rewards.shape[1])

    @property
    def observations(self) -> int:
        """The number of observations."""
        return int(self.emissions.shape[2])

    @cached_property
    def rank(self) -> int:
        """The largest numerical rank of a segment's emission matrix."""
        return int(np.max(np.linalg.matrix_rank(self.emissions)))

    @override
    def __repr__(self) -> str:
        return (
            f"PONMDP(states={self.states}, actions={self.actions}, observations={self.observations}, "
            f"horizon={self.horizon}, change_points={self.change_points})"
        )

    def segment(self, step: int) -> int:
        """The segment, counted from 0, that a step lies in."""
        return bisect_right(self.change_points, step)

    def start(self, count: int, rng: np.random.Generator) -> Indices:
        """Draw the first state of `count` episodes."""
        return rng.choice(self.states, count, p=self.initial)

    def observe(self, step: int, states: Indices, rng: np.random.Generator) -> Indices:
        """Draw an observation of each state."""
        return _draw(self.emissions[self.segment(step), states], rng)

    def move(self, step: int, states: Indices, actions: Indices, rng: np.random.Generator) -> Indices:
        """Draw a successor of each state."""
        return _draw(self.transitions[self.segment(step), states, actions], rng)

    def simulate(self, episodes: int, policy: Policy | None = None, *, seed: int = 0) -> Episodes:
        """Run episodes side by side. Without a policy, actions are uniformly random."""
        episodes = whole("episodes", episodes, 1)
        whole("episodes × horizon", episodes * self.horizon, 1, MAX_STEPS)
        whole("episodes × states or observations", episodes * max(self.emissions.shape[1:]), 1, MAX_STEPS)
        world, agent = np.random.default_rng(whole("seed", seed, 0)).spawn(2)
        seen, done, hidden = np.empty((3, self.horizon, episodes), np.int32)
        states = self.start(episodes, world)
        for step in range(self.horizon):
            hidden[step] = states
            seen[step] = observations = self.observe(step, states, world)
            if policy is None:
                actions = agent.integers(self.actions, size=episodes)
            else:
                actions = self._checked(policy(step, observations, agent), step, episodes)
            done[step] = actions
            states = self.move(step, states, actions, world)
            progress.report("Simulating steps", step + 1, self.horizon)
        return Episodes(seen.T, done.T, self.rewards[hidden, done].T, hidden.T)

    def _checked(self, answer: ArrayLike, step: int, episodes: int) -> Indices:
        actions = np.asarray(answer)
        if actions.dtype.kind not in "iub" or actions.shape not in ((), (episodes,)):
            raise InputError(
                f"step {step}: the policy must give {episodes} integers, not {actions.dtype} of shape {actions.shape}"
            )
        if (wrong := actions[(actions < 0) | (actions >= self.actions)]).size:
            raise InputError(f"step {step}: the policy chose {wrong[0]}; actions run from 0 to {self.actions - 1}")
        return np.broadcast_to(actions.astype(np.intp), episodes)


def _draw(rows: Floats, rng: np.random.Generator) -> Indices:
    sums = rows.cumsum(axis=1)
    # Scaling by the last sum keeps round-off from ever drawing an outcome of probability zero.
    drawn: Indices = (sums <= rng.random((len(rows), 1)) * sums[:, -1:]).sum(axis=1)
    return drawn


def _numbers(name: str, given: ArrayLike) -> Floats:
    try:
        array = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from None
    if not array.size:
        raise InputError(f"{name} is empty")
    if not np.isfinite(array).all():
        raise InputError(f"{name}{np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()} is not a finite number")
    return array


def _distributions(name: str, array: Floats) -> Floats:
    if (array < 0).any():
        raise InputError(f"{name}{np.argwhere(array < 0)[0].tolist()} is negative")
    sums: Floats = array.sum(axis=-1, keepdims=True)
    if len(wrong := np.argwhere(abs(sums - 1) > ROW_TOLERANCE)):
        raise InputError(f"{name}{wrong[0][:-1].tolist() or ''} sums to {sums[tuple(wrong[0])]:.8g}, not 1")
    return array / sums


def _per_segment(name: str, given: ArrayLike, segments: int, axes: str) -> Floats:
    """A read-only array with one matrix for each segment."""
    array = _numbers(name, given)
    width = axes.count(",") + 1
    if array.ndim < width or array.shape[:-width] not in ((), (segments,)):
        raise InputError(
            f"{name} has shape {array.shape}; it must be [{axes}], or [segment, {axes}] with one segment more than "
            f"the {segments - 1} change-points"
        )
    return np.broadcast_to(_distributions(name, array), (segments, *array.shape[-width:]))


def _initial(given: ArrayLike | None, states: int) -> Floats:
    if given is None:
        return np.full(states, 1 / states)
    array = _numbers("initial", given)
    if array.shape == (states,):
        return _distributions("initial", array)
    if array.ndim or float(array) not in range(states):
        raise InputError(f"initial must be a state from 0 to {states - 1}, or {states} probabilities")
    return np.array(np.arange(states) == array, np.float64)
