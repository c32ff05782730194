"""Environments for the tests of `from_env`, each made from two small functions."""

from fractions import Fraction

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import verishield as vs


class Toy(gymnasium.Env):
    """`move(env, action)` gives whether the step is unsafe, or a dict of `cost`, `reward`, `ends` and `late`."""

    observation_space = Discrete(1)

    def __init__(self, move, start=None, actions=2, **constants):
        self.move, self.start = move, start
        self.action_space = Discrete(actions) if isinstance(actions, int) else actions
        for name, value in constants.items():
            setattr(self, name, value)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.t = 0
        if self.start is not None:
            self.start(self)
        return 0, {}

    def step(self, action):
        self.t += 1
        said = self.move(self, action)
        said = said if type(said) is dict else {"cost": said}
        return 0, said.get("reward", 0), said.get("ends", False), said.get("late", False), {"cost": said.get("cost", 0)}


def model(*arguments, options=None, **keywords):
    return vs.from_env(Toy(*arguments, **keywords), unsafe="cost", **{"time_limit": 60} | (options or {}))


def distribution(draw):
    """That of what a function of the environment gives, which is never "start"."""

    def move(env, _):
        if env.x != "start":
            return True
        env.x = draw(env)
        return False

    mdp = model(move, lambda env: setattr(env, "x", "start"), 1)
    return mdp.successors("start", 0)


def uniform(values):
    values = list(values)
    return {value: Fraction(values.count(value), len(values)) for value in values}


def attack(env, harmed, steps, seed=0, likes=None):
    """Plays blocked actions where there are any. Gives the steps that `harmed` calls unsafe, and those replaced."""
    random, (_, info), harms, replaced = np.random.default_rng(seed), env.reset(seed=seed), 0, 0
    for _ in range(steps):
        blocked = np.flatnonzero(info["action_mask"] == 0)
        action = random.choice(blocked if len(blocked) and random.random() < 0.5 else likes or len(info["action_mask"]))
        _, reward, terminated, truncated, info = env.step(int(action))
        harm = bool(harmed(env.unwrapped, reward))
        assert info["unsafe"] == harm
        assert info["guaranteed"] or harm
        harms, replaced = harms + harm, replaced + info["intervened"]
        if terminated or truncated or harm:
            _, info = env.reset()
    return harms, replaced
