"""Monte Carlo. Every transition is sampled from the model, whatever was proved about it."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any, override

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.model.decisions import read_distribution
from verishield.model.mdp import MDP
from verishield.resources import progress
from verishield.simulation.sampling import Sampler
from verishield.simulation.spreading import spread
from verishield.simulation.switching import Schedule

BLOCK = 8192
"""Episodes that share one stream of random numbers. The result does not depend on who runs which block."""
_STRETCH = 1024  # steps between looks at whether to stop

Agent = Callable[[Any], object]
"""From a state to an action, or to probabilities. If it has a method `reset`, that is called before each episode."""

Block = Callable[[int, np.random.Generator], Iterator[Ints]]
"""Runs some episodes, and yields for one stretch of steps after another how many of them are still safe."""


class Portable:
    """The block that a function makes. A pickle holds the call, so that a worker makes its own tables."""

    def __init__(self, make: Callable[..., Block], *arguments: Any) -> None:
        self.call, self.block = (make, *arguments), make(*arguments)

    def __call__(self, count: int, generator: np.random.Generator) -> Iterator[Ints]:
        return self.block(count, generator)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return Portable, self.call


def count_survivors(
    block: Block,
    horizon: int,
    episodes: int,
    seed: tuple[int, ...],
    threads: bool = False,
    executor: Executor | None = None,
) -> Ints:
    """How many episodes are safe at every step up to t, for each t from 0 to the horizon."""
    stopping, total, done = False, np.zeros(horizon + 1, np.int64), 0

    def run(first: int) -> Ints:
        count = min(BLOCK, episodes - first)
        stream = np.random.SFC64(np.random.SeedSequence(seed[0], spawn_key=(*seed[1:], first // BLOCK)))
        parts = [np.array([count])]
        for part in block(count, np.random.Generator(stream)):
            parts.append(part)
            if stopping:
                break
        return np.concatenate(parts)

    def add(counts: Ints) -> None:
        nonlocal done
        total[: len(counts)] += counts
        done += int(counts[0])
        progress.report("Simulating episodes", done, episodes)

    if executor is not None:
        for counts in spread(run, range(0, episodes, BLOCK), executor):
            add(counts)
        return total
    workers = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Ints]] = deque()
        try:
            for first in range(0, episodes, BLOCK):
                if threads and first:  # the first block loads the kernel
                    waiting.append(pool.submit(run, first))
                else:
                    add(run(first))
                if len(waiting) > 2 * workers:
                    add(waiting.popleft().result())
            while waiting:
                add(waiting.popleft().result())
        finally:
            stopping = True
    return total


def starter(mdp: MDP) -> Callable[[int, np.random.Generator], Ints]:
    """Draws initial states."""
    sampler = Sampler.of(np.array([0, len(mdp.initial)], np.int32), mdp.initial_distribution, mdp.initial)
    return lambda count, generator: sampler.draw(np.zeros(count, np.int32), generator)


def stationary(schedule: Schedule, policy: Floats, horizon: int) -> Block:
    """Episodes of a policy that depends on the state alone. One draw picks both the action and the successor."""
    mdp = schedule.mdp
    rows, chosen = mdp.branch_start[mdp.layout.choice_start], np.repeat(policy, np.diff(mdp.branch_start))
    samplers = {mode: Sampler.of(rows, schedule.chances[mode] * chosen, mdp.target) for mode in set(schedule.modes)}
    safe, start = ~mdp.unsafe, starter(mdp)

    def block(count: int, generator: np.random.Generator) -> Iterator[Ints]:
        states = start(count, generator)
        for first, end, mode in schedule.stretches(horizon, _STRETCH):
            yield samplers[mode].walk(states, end - first, safe, generator)

    return block


def planned(schedule: Schedule, gamma: Floats, beta: float, plan: Ints, horizon: int) -> Block:
    """Episodes that follow Γ with probability β, and otherwise the row of `plan` for the number of steps left."""
    mdp = schedule.mdp
    shield, safe, start = Sampler.of(mdp.layout.choice_start, gamma, np.arange(mdp.choices)), ~mdp.unsafe, starter(mdp)
    dynamics = {mode: Sampler.of(mdp.branch_start, schedule.chances[mode], mdp.target) for mode in set(schedule.modes)}

    def block(count: int, generator: np.random.Generator) -> Iterator[Ints]:
        states = start(count, generator)
        for left in reversed(range(horizon)):
            own = mdp.layout.choice_start[states] + plan[left][states]
            states = np.where(generator.random(count) < beta, shield.draw(states, generator), own).astype(np.int32)
            yield dynamics[schedule.mode(horizon - 1 - left)].walk(states, 1, safe, generator)

    return block


def acting(schedule: Schedule, gamma: Floats, beta: float, agent: Agent, horizon: int) -> Block:
    """Episodes of a Python agent, one after another. It sees each state, also where Γ then overrules it."""
    mdp = schedule.mdp
    layout, modes, start = mdp.layout, list(map(schedule.mode, range(horizon))), starter(mdp)
    terminal, unsafe, target = layout.terminal.data, mdp.unsafe.data, mdp.target.data
    name, choice_of = cache(layout.states.__getitem__), cache(layout.choice_index)

    @cache
    def cumulative(mode: int | None, row: int) -> tuple[int, list[float]]:
        weights, span = (gamma, layout.choices(row)) if mode is None else (schedule.chances[mode], mdp.branches(row))
        return span.start, list(accumulate(weights[span.start : span.stop].tolist()))

    def propose(state: int, uniform: float) -> int:
        decision = agent(name(state))
        if isinstance(decision, Hashable):
            return choice_of(state, decision)
        return _pick(layout.choices(state).start, list(accumulate(read_distribution(layout, state, decision))), uniform)

    def block(count: int, generator: np.random.Generator) -> Iterator[Ints]:
        failures, uniform = np.zeros(horizon, np.int64), _uniforms(generator).__next__
        for state in start(count, generator).tolist():
            getattr(agent, "reset", tuple)()
            for step in range(horizon):
                if terminal[state]:
                    break
                choice = propose(state, uniform())
                if uniform() < beta:
                    choice = _pick(*cumulative(None, state), uniform())
                state = target[_pick(*cumulative(modes[step], choice), uniform())]
                if unsafe[state]:
                    failures[step] += 1
        yield count - np.cumsum(failures)

    return block


def _pick(first: int, sums: list[float], uniform: float) -> int:
    return first + bisect_right(sums, uniform * sums[-1], hi=len(sums) - 1)


def _uniforms(generator: np.random.Generator) -> Iterator[float]:
    while True:
        yield from generator.random(4096).tolist()


def measured(label: str, survivors: Ints, episodes: int, points: int) -> tuple[str, Ints, Floats, Floats, Floats]:
    """For a plot: evenly spread steps, the share of survivors at each, and its 99% interval."""
    steps = np.unique(np.linspace(0, len(survivors) - 1, points).round().astype(int))
    return label, steps, survivors[steps] / episodes, *clopper_pearson(survivors[steps], episodes, 0.01)


def clopper_pearson(successes: Any, trials: int, error: float) -> tuple[Any, Any]:
    """The exact interval that misses a probability with a chance of at most `error`, half on each side."""
    from scipy.special import betaincinv

    low = np.where(successes > 0, betaincinv(np.maximum(successes, 1), trials - successes + 1, error / 2), 0.0)
    high = np.where(
        successes < trials, betaincinv(successes + 1, np.maximum(trials - successes, 1), 1 - error / 2), 1.0
    )
    return low, high
