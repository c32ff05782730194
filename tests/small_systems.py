"""Continuous systems that are quick to solve, each with its step as plain Python."""

import math
import runpy
from functools import cache

import numpy as np
from gymnasium.spaces import Box
from known_models import ROOT

import verishield as vs

BENCHMARKS = runpy.run_path(str(ROOT / "benchmarks/systems.py"))


def push(state, action, noise):
    x, v = state
    return x + 0.2 * v, v + 0.2 * (float(action) + noise[0])


def cart(**changes):
    given = {"bounds": {"x": (0, 10), "v": (-3, 3)}, "actions": [-1, 0, 1], "noise": {"w": (-0.1, 0.1)}}
    return vs.from_dynamics(push, **given | {"unsafe": "x<=1", "initial": {"x": (4, 5), "v": 0}} | changes)


def thrust(state, action):
    x, v = state
    return x + 0.2 * v, v + 0.2 * action[0] - 0.02 * math.sin(x)


def rocket():
    bounds = {"x": (0, 10), "v": (-3, 3)}
    return vs.from_dynamics(thrust, bounds=bounds, actions=Box(-1, 1, (1,)), initial={"x": (4, 5), "v": 0})


def creep(state, action):
    x, v = state
    return x + 0.05 * v, v + 0.05 * (action + 0.3 * math.sin(v))


def slow():
    """A step is too short for the cells of `planned`."""
    return vs.from_dynamics(creep, bounds={"x": (-2, 2), "v": (-2, 2)}, actions=[-1, 1], initial={"x": 0.1, "v": 0.1})


def settling():
    """It has a shield on a few cells."""

    def step(state, action):
        x, v = state
        return (0.3 * math.sin(x) * v if x > 0.1 else abs(x) ** 2), min(v, 0.5) / 2 + 0.1 * math.floor(x) + action

    return vs.from_dynamics(
        step, bounds={"x": (-1, 1), "v": (-1, 1)}, actions=[0, 1], unsafe="x>0.9", terminal="v<-0.9"
    )


@cache
def plain():
    return vs.synthesise(cart(), cells=(120, 100))


@cache
def planned():
    return vs.synthesise(slow(), cells=(16, 16))


@cache
def boxed():
    return vs.synthesise(rocket(), cells=(100, 100))


def anywhere(system, count, seed=0):
    low, high = np.array([variable[1:] for variable in system.variables]).T
    return np.random.default_rng(seed).uniform(low, high, (count, len(low)))
