"""Continuous systems with known answers, for the benchmarks and the tests."""

import math

import numpy as np
lazy from gymnasium.spaces import Box

import verishield as vs


def converter():
    """The DC-DC boost converter from SCOTS's examples. It holds one of two modes for half a second."""
    xc, xl, rc, rl = 70, 3, 0.005, 0.05
    r = 1 + rc
    modes = [
        [[-rl / xl, 0, 1 / xl], [0, -1 / (xc * r), 0], [0, 0, 0]],
        [[-(rl + rc / r) / xl, -1 / (5 * r * xl), 1 / xl], [5 / (xc * r), -1 / (xc * r), 0], [0, 0, 0]],
    ]
    flows = [sum(np.linalg.matrix_power(0.5 * np.array(a), k) / math.factorial(k) for k in range(20)) for a in modes]

    def converter(state, mode):
        return flows[mode][:2] @ np.array([*state, 1])

    return vs.from_dynamics(converter, bounds={"x": (1.15, 1.55), "y": (5.45, 5.85)}, actions=[0, 1])


def bounce(state, hit, noise):
    """The ball of Brorholt et al. (2023). One that rebounds too slowly is put under the floor."""
    (v, p), (damping, racket), g, dt = state, noise, 9.81, 0.1
    if hit and p >= 4:
        v = min(v, -4) if v < 0 else -racket * v - 4
    height = p + v * dt - g * dt**2 / 2
    if height > 0:
        return v - g * dt, height
    speed = math.sqrt(v**2 + 2 * g * p)
    rebound, left = damping * speed, dt - (v + speed) / g
    if rebound < 1:
        return 0, -1
    return rebound - g * left, max(left * (rebound - g * left / 2), 0)


def ball():
    bounds, noise = {"v": (-15, 15), "p": (0, 12)}, {"damping": (0.85, 0.97), "racket": (0.9, 1)}
    return vs.from_dynamics(bounce, bounds=bounds, actions=[0, 1], noise=noise, initial={"v": 0, "p": (7, 10)})


def pendulum():
    """Gymnasium's, over the speeds that are safe."""

    def pendulum(state, torque):
        speed = state[1] + (15 * math.sin(state[0]) + 3 * torque[0]) * 0.05
        return state[0] + 0.05 * speed, speed

    bounds, torques = {"theta": (-math.pi, math.pi), "theta_dot": (-6, 6)}, Box(-2, 2, (1,))
    return vs.from_dynamics(
        pendulum, bounds=bounds, actions=torques, initial={"theta_dot": (-1, 1)}, periodic=["theta"]
    )


def mountain_car():
    return vs.load("gym:MountainCar-v0", unsafe="position<=-1.1")


PUBLISHED = {
    "converter": (converter, (800, 800), 594_766),
    "ball": (ball, (3000, 1200), 1_578_665),
    "pendulum": (pendulum, (400, 400), 0.806 * 400**2),
    "mountain car": (mountain_car, (400, 400), 0.724 * 400**2),
}
"""Each with its cells, and how many of them plain enclosures win."""
