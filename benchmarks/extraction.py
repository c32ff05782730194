"""What `from_env` costs, beside the bare steps that it takes. MiniGrid needs its extra.

python benchmarks/extraction.py [NAME ...]

`bare` is the time of as many calls of `step` as exploring made, with random actions and real draws, in the same run.
"""

import sys
import time
from typing import ClassVar

import gymnasium
import numpy as np

import verishield as vs
from verishield.gym.extraction.referee import Referee


class Ghosts(gymnasium.Env):
    """An agent and two ghosts on a 5x5 grid, which makes some 15,000 states. Each ghost takes a random step."""

    MOVES: ClassVar = [(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)]
    action_space, observation_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.MultiDiscrete([5] * 6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.ghosts, self.steps = (0, 0), [(4, 4), (2, 4)], 0
        return self.observe(), {}

    def moved(self, place, move):
        return min(max(place[0] + move[0], 0), 4), min(max(place[1] + move[1], 0), 4)

    def observe(self):
        return np.array([*self.agent, *self.ghosts[0], *self.ghosts[1]])

    def step(self, action):
        self.agent = self.moved(self.agent, self.MOVES[action])
        self.ghosts = [self.moved(ghost, self.MOVES[self.np_random.integers(4)]) for ghost in self.ghosts]
        self.steps += 1
        caught = self.agent in self.ghosts
        return self.observe(), -1.0 if caught else 0.1, caught, self.steps >= 200, {"cost": float(caught)}


def grid(name, **keywords):
    return gymnasium.make(f"minigrid:MiniGrid-{name}-v0", **keywords)


BUST = {"unsafe": vs.when(lambda step: step.observation[0] > 21), "state": lambda env: env.unwrapped._get_obs()}
CASES = {
    "ghosts": (Ghosts, {"unsafe": "cost>0"}),
    "taxi": (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True, is_rainy=True), {}),
    "blackjack": (lambda: gymnasium.make("Blackjack-v1"), BUST),
    "lava": (lambda: grid("LavaGapS7"), {}),
}


def counted(make, options):
    """The model, the time that it took, and the steps."""
    steps, step = [0], Referee.step

    def counting(*arguments):
        steps[0] += 1
        return step(*arguments)

    Referee.step, start = counting, time.perf_counter()
    try:
        return vs.from_env(make(), **options), time.perf_counter() - start, steps[0]
    finally:
        Referee.step = step


def bare_step(make, count=20_000):
    env, total = make().unwrapped, 0
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=count).tolist():
        start = time.perf_counter()
        result = env.step(action)
        total += time.perf_counter() - start
        if result[2] or result[3]:
            env.reset()
    return total / count


def main(names):
    vs.from_env(gymnasium.make("FrozenLake-v1"))  # imports
    print("| Environment | States | Steps | Seconds | Bare | Ratio |\n|---|---|---|---|---|---|")
    for name in names or CASES:
        mdp, seconds, steps = counted(*CASES[name])
        bare = steps * bare_step(CASES[name][0])
        print(
            f"| {name} | {mdp.states:,} | {steps:,} | {seconds:.1f} | {bare:.2f} | {seconds / bare:.1f} |", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])
