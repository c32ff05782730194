"""Continuous shields in real environments, judged by the environment's own state."""

import copy
import math
import pickle
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, MountainCarEnv
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, RescaleAction, StickyAction, TransformAction
from small_systems import boxed, cart, plain, planned, push

import verishield as vs

CAR = {"unsafe": "position<=-1.1", "cells": 300}
SWING = {"unsafe": "abs(theta_dot)>6", "cells": 320}
TASKS = {
    "MountainCar-v0": (CAR, lambda s: 2 * int(s[1] > 0), lambda s: s[0] <= -1.1),
    "MountainCarContinuous-v0": (CAR, lambda s: np.float32([math.copysign(1, s[1])]), lambda s: s[0] <= -1.1),
    "Pendulum-v1": (SWING, lambda s: np.float32([math.copysign(2, s[1])]), lambda s: abs(s[1]) > 6),
}
"""The options, an agent that pumps energy in, and the hazard."""


@cache
def pole_shield():
    return vs.ShieldWrapper(gymnasium.make("CartPole-v1")).shield


def run(env, agent, steps):
    env.reset(seed=0)
    for _ in range(steps):
        result = env.step(agent(env.unwrapped.state))
        yield tuple(env.unwrapped.state), *result[1:]
        if result[2] or result[3]:
            env.reset()


def test_no_agent_drops_the_pole_alone_or_in_gymnasiums_own_vector_environment():
    env, random = (
        vs.ShieldWrapper(gymnasium.make("CartPole-v1", max_episode_steps=5000), pole_shield()),
        np.random.default_rng(0),
    )
    assert (env.assumptions, env.shield.has_memory) == ((), True)
    assert env.shield.covers(random.uniform(-1, 1, (5000, 4)) * [2.4, 4, math.radians(12), 3.5]).mean() > 0.22
    for agent in (
        lambda s: int(random.integers(2)),
        lambda s: 1,
        lambda s: int(s[2] + 0.2 * s[3] > math.copysign(0.15, s[0])),
    ):
        states, _, fell, _, infos = zip(*run(env, agent, 10_000), strict=True)
        assert not any(fell)
        assert all(info["guaranteed"] and not info["unsafe"] for info in infos)
        assert 0.9 < (np.abs(states).max(axis=0)[::2] / [2.4, math.radians(12)]).max() <= 1
    envs = vs.VectorShieldWrapper(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=100), pole_shield())
    envs.reset(seed=0)
    assert not any(envs.step(np.array([0, 1, random.integers(2)]))[2].any() for _ in range(350))
    baseline = env.around(gymnasium.make("CartPole-v1"), enforce=False)
    assert all(fell == info["unsafe"] for _, _, fell, _, info in run(baseline, lambda s: int(random.integers(2)), 500))
    heavier = gymnasium.make("CartPole-v1")
    heavier.unwrapped.length = 1.0
    with pytest.raises(vs.MismatchError, match="does not fit the environment: under its dynamics, in the cell"):
        vs.ShieldWrapper(heavier, pole_shield())


@pytest.mark.parametrize("name", TASKS)
def test_a_hostile_agent_fails_only_without_the_shield_and_the_shortcut_changes_nothing(name):
    options, agent, is_unsafe = TASKS[name]
    env = vs.ShieldWrapper(gymnasium.make(name), penalty=0.5, **options)
    quick, slow = (
        list(run(each, agent, 900)) for each in (env, env.around(RecordEpisodeStatistics(gymnasium.make(name))))
    )
    assert not any(is_unsafe(row[0]) or row[4]["unsafe"] for row in quick)
    assert any(row[4]["intervened"] for row in quick)
    for one, other in zip(quick, slow, strict=True):
        other[4].pop("episode", None)
        np.testing.assert_equal(one, other)
    bare = list(run(env.around(gymnasium.make(name), enforce=False), agent, 900))
    assert [row[4]["unsafe"] for row in bare] == [is_unsafe(row[0]) for row in bare] != [False] * 900


def test_an_action_of_a_box_passes_unchanged_if_it_is_safe():
    env = vs.ShieldWrapper(gymnasium.make("Pendulum-v1"), **SWING)
    env.reset(seed=0)
    for given, taken in (np.float32([0.123]), 0.123), ([0.123], 0.123), (0.5, 0.5), (np.array([9.0]), 2):
        info = env.step(given)[4]
        assert (env.unwrapped.last_u, info["executed_action"].dtype, info["intervened"]) == (
            np.float32(taken),
            np.float32,
            False,
        )
    for bad in np.float32([np.nan]), [1, 2], "left":
        with pytest.raises(vs.InputError, match="an action is one of Box"):
            env.step(bad)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_copy_has_the_shield_of_its_own_parameters(kind, mode):
    makers = [lambda g=g: gymnasium.make("Pendulum-v1", g=g, max_episode_steps=60) for g in (10, 5, 10)]
    envs = vs.VectorShieldWrapper(kind(makers, autoreset_mode=mode), **SWING)
    assert envs.shields[0] is envs.shields[2] is not envs.shields[1]
    (seen, _), replaced = envs.reset(seed=0), 0
    for _ in range(150):
        seen, _, _, over, info = envs.step(2 * np.sign(seen[:, 2:]))
        assert (np.abs(seen[:, 2]) <= 6).all()
        assert (info["executed_action"].shape, info["guaranteed"].all()) == ((3, 1), True)
        replaced += info["intervened"].sum()
        if mode is AutoresetMode.DISABLED and over.any():
            seen, _ = envs.reset(options={"reset_mask": over})
    assert replaced
    envs.close()


def test_stable_baselines_stores_what_was_executed():
    sb3 = pytest.importorskip("stable_baselines3")
    venv = sb3.common.vec_env.DummyVecEnv([lambda: gymnasium.make("Pendulum-v1", g=2)] * 2)
    agent = sb3.SAC(
        "MlpPolicy", vs.VecShield(venv, unsafe="abs(theta_dot)>3", cells=300), learning_starts=10**6, seed=0
    )
    agent.learn(300, callback=[vs.StoreExecutedActions(), logger := vs.ShieldLogger()])
    before, after = agent.replay_buffer.observations[:150], agent.replay_buffer.next_observations[:150]
    torques = (after[..., 2] - before[..., 2]) / 0.15 - before[..., 1]
    assert torques == pytest.approx(2 * agent.replay_buffer.actions[:150, :, 0], abs=1e-4)
    assert (logger.totals["violations"], logger.totals["interventions"] > 0) == (0, True)


def test_changed_parameters_bring_a_new_shield_at_a_reset_and_a_refusal_before_that():
    env = vs.ShieldWrapper(gymnasium.make("MountainCar-v0"), **CAR)
    first = env.shield
    list(run(env, lambda s: 1, 3))
    env.unwrapped.force, state = 0.002, env.unwrapped.state
    with pytest.raises(vs.MismatchError, match="has changed since the reset"):
        env.step(1)
    assert env.unwrapped.state == state
    assert not any(row[0][0] <= -1.1 for row in run(env, TASKS["MountainCar-v0"][1], 300))
    assert env.shield.share > first.share
    env.unwrapped.state = (-1.09, -0.07)
    with pytest.raises(vs.MismatchError, match="without a step"):
        env.step(1)
    with pytest.raises(vs.MismatchError, match=r"starts in position=-1.1\d*,velocity=0, outside"):
        env.reset(options={"low": -1.16, "high": -1.15})


def test_other_dynamics_are_refused(monkeypatch):
    class Windy(CartPoleEnv):
        def step(self, action):
            return super().step(action)

    with pytest.raises(vs.InputError, match="Windy has a step of its own"):
        vs.ShieldWrapper(Windy())
    with pytest.raises(vs.MismatchError, match="StickyAction changes what actions do"):
        vs.ShieldWrapper(StickyAction(gymnasium.make("MountainCar-v0"), 0.1), **CAR)
    with pytest.raises(vs.InputError, match="the environment's actions are Box"):
        vs.ShieldWrapper(RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1)), **SWING)
    env = vs.ShieldWrapper(
        TransformAction(gymnasium.make("Pendulum-v1"), lambda a: np.negative(a, out=a), None), **SWING
    )
    env.reset(seed=0)
    with pytest.raises(vs.MismatchError, match="TransformAction changes the action"):
        env.step([1])
    assert env.unwrapped.last_u is None
    monkeypatch.setitem(MountainCarEnv.step.__globals__, "math", type("math", (), {"cos": math.sin}))
    with pytest.raises(vs.InputError, match="is not the one that is known"):
        vs.ShieldWrapper(gymnasium.make("MountainCar-v0"), **CAR)


class Cart(gymnasium.Env):
    observation_space, action_space = Box(-20, 20, (2,)), Discrete(3)

    def __init__(self, wind=0.1, ends=False):
        self.wind, self.ends = wind, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([4.5, 0])
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state = np.array(push(self.state, action - 1, [-self.wind]))
        return self.state.astype(np.float32), 0.0, self.ends, False, {}


def test_an_environment_of_ones_own_is_assumed_and_checked_at_each_step(tmp_path):
    plain().save(path := tmp_path / "cart.shield")
    for options in {"shield": path}, {"model": cart(), "cells": (120, 100), "state": lambda env: env.state}:
        env = vs.ShieldWrapper(Cart(), **options)
        assert "It is assumed that the environment moves as the system says" in str(env.guarantee)
        assert 1 < min(row[0][0] for row in run(env, lambda s: 0, 300)) < 1.5
    with pytest.raises(vs.MismatchError, match=r"step 1: from x=4.5,v=0 by the action -1, .* where the model has"):
        list(run(vs.ShieldWrapper(Cart(wind=0.101), plain()), lambda s: 0, 1))
    with pytest.raises(vs.MismatchError, match="ended the episode, which the model goes on with"):
        list(run(vs.ShieldWrapper(Cart(ends=True), plain()), lambda s: 0, 1))
    info = next(run(vs.ShieldWrapper(Cart(wind=0.2), plain(), on_mismatch="continue"), lambda s: 0, 1))[4]
    assert (info["unsafe"], info["guaranteed"]) == (True, False)
    with pytest.raises(vs.InputError, match="unsafe= does not apply here"):
        vs.ShieldWrapper(Cart(), plain(), unsafe="x>9")


def test_a_shield_is_checked_again_on_the_dynamics_and_hazards_of_the_environment():
    assert vs.ShieldWrapper(vs.SystemEnv(cart(noise={"w": (0, 0.1)})), plain()).assumptions == ()
    for change in {"noise": {"w": (0, 0.4)}}, {"unsafe": "x>9"}, {"bounds": {"x": (0, 9), "v": (-3, 3)}}:
        with pytest.raises(vs.MismatchError, match="does not fit the environment"):
            vs.ShieldWrapper(vs.SystemEnv(cart(**change)), plain())


@pytest.mark.parametrize("make", [planned, boxed])
def test_a_copy_goes_on_with_the_episode(make):
    env = vs.ShieldWrapper(vs.SystemEnv(make().system), make())
    action = np.ones(1) if make is boxed else 1
    list(run(env, lambda s: action, 45))
    twins = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env), env]
    paths = [[tuple(twin.step(action)[0]) for _ in range(50)] for twin in twins]
    assert paths[0] == paths[1] == paths[2]
    assert env.step(action)[4]["guaranteed"]


def test_gymnasiums_own_vector_environment_is_read_too():
    for name, value in ("state", np.zeros((4, 2))), ("force_mag", 30):
        envs = vs.VectorShieldWrapper(gymnasium.make_vec("CartPole-v1", 2), pole_shield())
        envs.reset(seed=0)
        envs.step(np.array([0, 1]))
        assert envs.assumptions == ()
        setattr(envs.unwrapped, name, value)
        with pytest.raises(vs.MismatchError, match=r"without a step|parameters have changed"):
            envs.step(np.array([0, 1]))
        assert envs.unwrapped.steps.tolist() == [1, 1]


def test_a_shield_that_misses_the_starts_or_whose_actions_are_ambiguous_is_refused_at_once():
    with pytest.raises(vs.MismatchError, match="lacks the start theta in"):
        vs.ShieldWrapper(gymnasium.make("Pendulum-v1"), **SWING | {"cells": 200})
    backwards = vs.from_dynamics(lambda s, a: (s[0] / 2, a / 9), bounds={"x": (0, 9), "v": (0, 1)}, actions=[2, 1, 0])
    with pytest.raises(vs.InputError, match="may stand for itself or for a place"):
        vs.ShieldWrapper(Cart(), model=backwards, cells=3)
    assert vs.ShieldWrapper(Cart(), model=backwards, cells=3, actions=[2, 1, 0]).shield.verified


def test_a_hazard_that_is_a_function_may_move_at_a_reset():
    class Walled(MountainCarEnv):
        wall = -1.15

        def hit(self, state):
            return state[0] <= self.wall

    env = vs.ShieldWrapper(core := Walled(), unsafe=[core.hit, "position>0.55"], cells=300)
    lowest = []
    for core.wall in -1.15, -0.8, -1.15:
        lowest.append(min(row[0][0] for row in run(env, TASKS["MountainCar-v0"][1], 200)))
    assert -1.15 < lowest[0] == lowest[2] < -0.8 < lowest[1]
    assert "say the same throughout an episode" in env.assumptions[0]


def test_a_box_may_have_no_dimensions():
    class Scalar(Cart):
        action_space = Box(-1, 1, ())

    system = vs.from_dynamics(
        lambda s, a, w: push(s, 0, [a[()] + w[0]]),
        bounds={"x": (0, 10), "v": (-3, 3)},
        actions=Box(-1, 1, ()),
        noise={"w": (-1.1, -1.1)},
    )
    env = vs.ShieldWrapper(Scalar(), model=system, cells=20, on_mismatch="continue")
    env.reset(seed=0)
    assert env.step(np.float32(0.5))[4]["executed_action"].shape == ()
