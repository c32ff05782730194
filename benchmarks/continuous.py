"""Continuous shields: whole processes, shares of the true region, and the cost of a step beside a bare one.

python benchmarks/continuous.py [published] [solved] [steps] [million]
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import systems

import verishield as vs

HAZARDS = {
    "CartPole-v1": None,
    "MountainCar-v0": "position<=-1.1",
    "Pendulum-v1": "abs(theta_dot)>6",
    "MountainCarContinuous-v0": "position<=-1.1",
}


def whole_process(code):
    times = []
    for _ in range(4):  # the first may compile
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), done.stdout.decode().strip()


def published():
    for name, (_, cells, winning) in systems.PUBLISHED.items():
        code = f"import systems; s = systems.vs.synthesise(systems.PUBLISHED[{name!r}][0](), cells={cells})"
        seconds, found = whole_process(f"{code}; print(s.region.sum() * s.verified * s.initial_winning)")
        print(f"{name}: {int(found):,} cells, {int(found) / winning:.2%} of the reference, in {seconds:.2f} s")
    code = "import gymnasium, verishield as vs; vs.ShieldWrapper(gymnasium.make('CartPole-v1'))"
    states = np.random.default_rng(0).uniform(-1, 1, (50_000, 4)) * [2.4, 4, np.radians(12), 3.5]
    share = vs.synthesise(vs.load("gym:CartPole-v1")).covers(states).mean()
    print(f"CartPole: ready in {whole_process(code)[0]:.1f} s, and covers {share:.1%} of the box")


def solved():
    for name, (make, is_winning) in systems.SOLVED.items():
        start = time.perf_counter()
        shield = vs.synthesise(make())
        seconds, (low, high) = time.perf_counter() - start, np.array([v[1:] for v in shield.system.variables]).T
        states = np.random.default_rng(0).uniform(low, high, (20_000, len(low)))
        true, covered = np.array(list(map(is_winning, states.tolist()))), shield.covers(states)
        share, beyond = covered[true].mean(), np.count_nonzero(covered & ~true)
        print(f"{name}: {share:.1%} of the true region, and {beyond} states beyond it, in {seconds:.1f} s: {shield}")


def seconds_of(env, actions):
    env.reset(seed=0)
    step, total, start = env.step, 0.0, time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = step(action)
        if terminated or truncated:
            total += time.perf_counter() - start
            env.reset()
            start = time.perf_counter()
    return total + time.perf_counter() - start


def steps():
    for name, unsafe in HAZARDS.items():
        bare, shielded = gymnasium.make(name), vs.ShieldWrapper(gymnasium.make(name), unsafe=unsafe)
        bare.action_space.seed(0)
        actions = [
            action if action.ndim else int(action) for action in (bare.action_space.sample() for _ in range(5000))
        ]
        pairs = [(seconds_of(bare, actions), seconds_of(shielded, actions)) for _ in range(15)]
        ratio, least = statistics.median(b / a for a, b in pairs), min(a for a, _ in pairs) / len(actions)
        print(f"{name}: a step costs {ratio:.2f} times a bare one, which takes {least * 1e6:.1f} us")


def million():
    """The agents are judged by the environment's own state, with no time limit to save them."""
    env = vs.ShieldWrapper(gymnasium.make("CartPole-v1", max_episode_steps=50_000))
    random, core = np.random.default_rng(0), env.unwrapped
    agents = {
        "random": lambda: int(random.integers(2)),
        "tips the pole": lambda: int(core.state[2] + 0.2 * core.state[3] < 0),
        "drives off the track": lambda: int(core.state[2] + 0.2 * core.state[3] > np.copysign(0.15, core.state[0])),
    }
    for name, agent in agents.items():
        env.reset(seed=0)
        falls = replaced = 0
        for _ in range(1_000_000):
            _, _, terminated, truncated, info = env.step(agent())
            falls += terminated or abs(core.state[0]) > 2.4 or abs(core.state[2]) > np.radians(12)
            replaced += info["intervened"]
            if terminated or truncated:
                env.reset()
        print(f"An agent that is {name!r}: {falls} failures in a million steps, {replaced / 1e6:.1%} of them replaced")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (published, solved, steps, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
