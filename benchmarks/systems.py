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


def brake(state, push):
    x, v = state
    return x + 0.1 * v, min(max(v + 0.1 * push, 0), 20)


def follow(state, push, noise):
    gap, own, lead = state
    own_next, lead_next = min(max(own + 0.2 * push, 0), 30), min(max(lead + 0.2 * noise[0], 0), 30)
    return min(gap + 0.2 * (lead - own), 120), own_next, lead_next


def steer(state, turn):
    x, y, heading = state
    return x + 0.2 * math.cos(heading), y + 0.2 * math.sin(heading), heading + 0.2 * turn


def hover(state, throttle):
    height, climb, lift = state
    return height + 0.1 * climb, climb + 0.1 * lift, lift + 0.3 * (throttle - lift)


def drone():
    """Its thrust lags, and the ceiling is out of reach."""

    def step(state, throttle):
        height, climb, lift = hover(state, throttle)
        return min(height, 10), min(max(climb, -6), 6), min(max(lift, -4), 4)

    bounds, initial = {"height": (0, 10), "climb": (-6, 6), "lift": (-4, 4)}, {"height": (4, 6), "climb": 0, "lift": 0}
    return vs.from_dynamics(step, bounds=bounds, actions=[-4, 0, 4], initial=initial)


def climbs_in_time(state):
    while state[0] >= 0 and min(state[1:]) < 0:
        height, climb, lift = hover(state, 4)
        state = min(height, 10), max(climb, -6), lift
    return state[0] >= 0


def braking_car():
    """It must stop short of a wall."""
    bounds, initial = {"x": (0, 100), "v": (0, 20)}, {"x": (0, 10), "v": (0, 5)}
    return vs.from_dynamics(brake, bounds=bounds, actions=[-4, 0, 2], initial=initial, unsafe="x>=100")


def cruise_control():
    """It follows a car that may brake to rest."""
    bounds = {"gap": (0, 120), "own": (0, 30), "lead": (0, 30)}
    initial = {"gap": (50, 60), "own": (10, 15), "lead": (10, 15)}
    return vs.from_dynamics(
        follow, bounds=bounds, actions=[-5, 0, 2], noise={"push": (-3, 2)}, initial=initial, unsafe="gap<=2"
    )


def dubins_car():
    """It cannot stop, and must stay in a round arena."""
    bounds, initial = {"x": (-3, 3), "y": (-3, 3), "heading": (-math.pi, math.pi)}, {"x": (-0.2, 0.2), "y": (-0.2, 0.2)}
    return vs.from_dynamics(
        steer, bounds=bounds, actions=[-1, 0, 1], initial=initial, unsafe="x^2+y^2>=9", periodic=["heading"]
    )


def lasts(step, state, is_safe, *decision):
    return all(is_safe(state := step(state, *decision)) for _ in range(100))


def in_arena(state):
    return state[0] ** 2 + state[1] ** 2 < 9


def turns_in_time(state, turn):
    """Once the car heads inwards, it can reach the middle and circle there."""
    while in_arena(state) and state[0] * math.cos(state[2]) + state[1] * math.sin(state[2]) > -0.1:
        if math.hypot(*state[:2]) < 0.5:
            break
        state = steer(state, turn)
    return in_arena(state)


SOLVED = {
    "drone": (drone, climbs_in_time),
    "braking car": (braking_car, lambda s: lasts(brake, s, lambda s: s[0] < 100, -4)),
    "cruise control": (cruise_control, lambda s: s[0] > 2 and lasts(follow, s, lambda s: s[0] > 2, -5, [-3])),
    "Dubins car": (
        dubins_car,
        lambda s: any(lasts(steer, s, in_arena, t) or turns_in_time(s, t) for t in (-1, 1)) and in_arena(s),
    ),
}
"""Each with whether a state is in its true region: whether the hardest braking, climb or turn is safe there."""
