"""The cost of a shielded step, of one environment and of a batch, in CPU time.

python benchmarks/wrappers.py
"""

import time
from functools import partial

import gymnasium
import numpy as np
from measure import header, row

import verishield as vs

ROUNDS, STEPS, COPIES = 80, 3000, 4096
SHIELDS = {"sure": {}, "budget": {"risk": 0.05}, "lottery": {"risk": 0.05, "lottery": True}}
SHIELDS["horizon"] = {"risk": 0.05, "horizon": 100}
LAKES = "FrozenLake-v1", "FrozenLake8x8-v1"
OTHERS = "Taxi-v4", "CliffWalkingSlippery-v1"


def single(env, random):
    """Seconds for each step of a random agent that ignores the mask. Resets are not timed."""
    actions = random.integers(env.action_space.n, size=STEPS).tolist()
    total, began = 0.0, time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            total += time.process_time() - began
            env.reset()
            began = time.process_time()
    return (total + time.process_time() - began) / STEPS


def batched(env, random, steps=20):
    actions = random.integers(env.single_action_space.n, size=(steps, env.num_envs))
    began = time.process_time()
    for batch in actions:
        env.step(batch)
    return (time.process_time() - began) / steps


def table(title, makers, wrapper, run):
    """The bare and the shielded environments take turns, so that a noisy machine slows all.

    A wrapper remembers the steps that it has seen, so the medians are of the second half of the rounds.
    """
    header(title, "bare, µs", *SHIELDS, "horizon, first three rounds")
    for name, make in makers.items():
        envs, random = [make(), *(wrapper(make(), **options) for options in SHIELDS.values())], np.random.default_rng(0)
        for env in envs:
            env.reset(seed=0)
        rounds = np.array([[run(env, random) for env in envs] for _ in range(ROUNDS)])
        (bare, *shielded), early = np.median(rounds[ROUNDS // 2 :], axis=0), rounds[:3].sum(axis=0)
        ratios = [seconds / bare for seconds in shielded] + [early[-1] / early[0]]
        row(name, f"{bare * 1e6:.1f}", *(f"{ratio:.2f}" for ratio in ratios))
    print()


def main():
    names = *LAKES, *OTHERS
    table("one environment", {name: partial(gymnasium.make, name) for name in names}, vs.ShieldWrapper, single)
    native = {name: partial(vs.ModelVectorEnv, vs.load(f"gym:{name}"), COPIES, max_episode_steps=100) for name in names}
    table(f"{COPIES:,} copies of ModelVectorEnv", native, vs.VectorShieldWrapper, batched)
    (listed := gymnasium.make_vec(LAKES[0], COPIES, "sync")).reset(seed=0)
    print(f"SyncVectorEnv takes {batched(listed, np.random.default_rng(0), 20) * 1e6:,.0f} µs on {LAKES[0]}.")


if __name__ == "__main__":
    main()
