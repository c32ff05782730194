"""Environments and wrappers such as users write."""

import gymnasium
from gymnasium.envs.toy_text import FrozenLakeEnv


class Opaque(gymnasium.Env):
    """Runs another environment, of which no model can then be read."""

    def __init__(self, inner, show=None):
        self.inner, self.action_space, self.observation_space = inner, inner.action_space, inner.observation_space
        self.show = show

    def reset(self, *, seed=None, options=None):
        observation, info = self.inner.reset(seed=seed, options=options)
        return self.show(observation) if self.show else observation, info

    def step(self, action):
        observation, *rest = self.inner.step(action)
        return self.show(observation) if self.show else observation, *rest


class Stepping(gymnasium.Wrapper):
    """Its `step` is `function(inner, action)`."""

    def __init__(self, env, function):
        super().__init__(env)
        self.function = function

    def step(self, action):
        return self.function(self.env, action)


class CountingLake(FrozenLakeEnv):
    """A lake that counts its own falls."""

    falls = 0

    def step(self, action):
        result = super().step(action)
        self.falls += self.desc.flat[self.s] == b"H"
        return result
