"""What sits between a shield and its environment is harmless, or is stopped before it acts."""

from contextlib import nullcontext
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import CountingLake, Opaque, Stepping
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import verishield as vs

DRY = {"is_slippery": False}


def lake(**keywords):
    return gymnasium.make("FrozenLake-v1", **DRY | keywords)


def dry_shield():
    return vs.synthesise(vs.from_gymnasium(lake()))


def wander(env, steps=400):
    random, found = np.random.default_rng(0), []
    env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, info = env.step(random.integers(env.action_space.n))
        found.append(info)
        if terminated or truncated:
            env.reset()
    return found


def twice(env, action):
    env.step(action)
    return env.step(action)


def shoved(env, action):
    env.unwrapped.s = min(env.unwrapped.s + 1, 3)
    return env.step(action)


def shoved_after(env, action):
    result = env.step(action)
    env.unwrapped.s = 1
    return result


def swallowing(env, action):
    try:
        return env.step((action + 1) % 4)
    except Exception:
        return env.step(action)


def restarting(env, action):
    result = env.step(action)
    env.reset()
    return result


MEDDLERS = {
    "turns": (lambda env, a: env.step((a + 1) % 4), "changes the action"),
    "seldom turns": (lambda env, a: env.step(1 if env.np_random.random() < 0.05 else a), "changes the action"),
    "goes round the others": (lambda env, a: env.unwrapped.step(3 - a), "changes the action"),
    "repeats": (twice, "more than one step"),
    "skips": (lambda env, a: (env.unwrapped.s, 0, False, False, {}), "does not hand the action"),
    "moves the agent first": (shoved, "changes the state from 0 to 1"),
    "moves the agent after": (shoved_after, "changes the state"),
    "swallows the refusal": (swallowing, "changes the action"),
    "resets": (restarting, "changes the state"),
}


@pytest.mark.parametrize("name", MEDDLERS)
def test_a_wrapper_of_the_users_own_is_stopped_before_any_harm(name):
    function, words = MEDDLERS[name]
    env = vs.ShieldWrapper(Stepping(core := CountingLake(**DRY), function), dry_shield())
    for _ in range(2):
        with pytest.raises(vs.MismatchError, match=f"the wrapper Stepping .*{words}"):
            wander(env)
        with pytest.raises(vs.InputError, match="call reset"):
            env.step(0)
    assert core.falls == 0
    assert "step" not in vars(core)
    assert type(core) is CountingLake


@pytest.mark.parametrize("name", MEDDLERS)
def test_if_it_is_let_through_nothing_is_guaranteed_again_and_no_fall_is_missed(name):
    env = vs.ShieldWrapper(
        Stepping(core := CountingLake(**DRY), MEDDLERS[name][0]), dry_shield(), on_mismatch="continue"
    )
    held = [info["guaranteed"] for info in found] if (found := wander(env)) else []
    assert held == sorted(held, reverse=True)
    assert not held[-1]
    assert not env.reset()[1]["guaranteed"]
    assert sum(info["unsafe"] for info in found) >= core.falls / (2 if name == "repeats" else 1)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("name", ["seldom turns", "repeats", "moves the agent first"])
def test_it_is_stopped_in_a_copy_too_and_the_worker_lives(kind, name):
    function, words = MEDDLERS[name]
    inner = kind([lambda: CountingLake(**DRY), lambda: Stepping(CountingLake(**DRY), function)])
    for _ in range(2):
        env, random = vs.VectorShieldWrapper(inner, dry_shield()), np.random.default_rng(0)
        env.reset(seed=0)
        with pytest.raises(vs.MismatchError, match=f"copy 1: .*{words}"):
            [env.step(random.integers(4, size=2)) for _ in range(400)]
    assert inner.get_attr("falls") == (0, 0)
    inner.close()


KNOWN = {
    "StickyAction": lambda env: wrappers.StickyAction(env, 0.25),
    "RepeatAction": lambda env: wrappers.RepeatAction(env, 2),
    "MaxAndSkipObservation": lambda env: wrappers.MaxAndSkipObservation(wrappers.FlattenObservation(env), 2),
}


@pytest.mark.parametrize("name", KNOWN)
def test_gymnasiums_own_are_refused_at_once_under_a_shield_that_is_given(name):
    if not hasattr(wrappers, name):
        pytest.skip("this Gymnasium has no such wrapper")
    shield, words = vs.synthesise(vs.from_gymnasium(lake()), risk=0.05), f"the wrapper {name} changes what actions do"
    with pytest.raises(vs.MismatchError, match=words):
        vs.ShieldWrapper(KNOWN[name](lake()), shield)
    with pytest.raises(vs.MismatchError, match=words):
        vs.VectorShieldWrapper(SyncVectorEnv([lambda: KNOWN[name](lake())]), shield)
    with pytest.raises(vs.InputError, match=f"the wrapper {name} changes actions"):
        vs.from_gymnasium(KNOWN[name](lake()))
    assert not any(
        i["guaranteed"] for i in wander(vs.ShieldWrapper(KNOWN[name](lake()), shield, on_mismatch="continue"), 30)
    )


class Twice(VectorWrapper):
    def step(self, actions):
        self.env.step(actions)
        return self.env.step(actions)


class InPlace(VectorWrapper):
    def step(self, actions):
        actions[:] = 1
        return self.env.step(actions)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    "meddler", [partial(wrappers.vector.TransformAction, func=lambda actions: (actions + 1) % 4), Twice, InPlace]
)
def test_a_vector_wrapper_is_stopped_too(meddler, native):
    mdp = vs.from_gymnasium(lake(desc=["SF", "HG"]))
    inner = vs.ModelVectorEnv(mdp, 2) if native else SyncVectorEnv([lambda: CountingLake(desc=["SF", "HG"], **DRY)] * 2)
    env = vs.VectorShieldWrapper(meddler(inner))
    env.reset(seed=0)
    with pytest.raises(vs.MismatchError, match=r"the wrapper \w+ (changes the actions|takes more than one step)"):
        env.step([0, 0])
    assert inner.states.tolist() == [0, 0] if native else inner.get_attr("s") == (0, 0)


def looking_ahead(env, action):
    deepcopy(env.unwrapped).step((action + 1) % 4)
    return env.step(action)


class Casting(gymnasium.ActionWrapper):
    def action(self, action):
        return np.int32(action)


HARMLESS = {
    "own step": partial(Stepping, function=lambda env, action: env.step(action)),
    "casts": Casting,
    "looks ahead": partial(Stepping, function=looking_ahead),
    "never sticks": lambda env: wrappers.StickyAction(env, 0),
    "delays observations": lambda env: wrappers.DelayObservation(env, 2),
    "permutes observations": lambda env: wrappers.TransformObservation(env, lambda s: 15 - s, env.observation_space),
}


@pytest.mark.parametrize("name", HARMLESS)
@pytest.mark.parametrize("make", [lake, partial(CountingLake, **DRY)], ids=["plain", "subclass"])
def test_a_wrapper_that_hands_each_action_on_changes_nothing(name, make):
    def told(env):
        return [(i["executed_action"], i["guaranteed"], i["unsafe"]) for i in wander(vs.ShieldWrapper(env), 60)]

    assert told(HARMLESS[name](make())) == told(make())


def test_a_subclass_that_changes_the_action_is_stopped_unless_the_model_describes_it():
    class Windy(CountingLake):
        def step(self, action):
            return super().step(2 if self.s == 4 else action)

    env = vs.ShieldWrapper(core := Windy(**DRY), dry_shield())
    with pytest.raises(vs.MismatchError, match="the environment Windy changes the action"):
        wander(env)
    rows = {**core.P, 4: dict.fromkeys(range(4), core.P[4][2])}
    shield = vs.synthesise(vs.from_function(rows.get, 0, unsafe={5, 7, 11, 12}))
    assert all(info["guaranteed"] for info in wander(vs.ShieldWrapper(core, shield, modelled=Windy)))
    assert core.falls == 0


def test_a_wrapper_that_the_model_describes_may_do_as_it_likes():
    def make():
        return wrappers.TransformAction(CountingLake(**DRY), lambda action: 3 - action, None)

    rows = {state: {3 - action: row[action] for action in row} for state, row in make().unwrapped.P.items()}
    shield = vs.synthesise(vs.from_function(rows.get, 0, unsafe={5, 7, 11, 12}))
    env = vs.ShieldWrapper(make(), shield, modelled=wrappers.TransformAction)
    assert all(info["guaranteed"] for info in wander(env))
    assert (env.unwrapped.falls, len(env.assumptions)) == (0, 1)
    envs = vs.VectorShieldWrapper(SyncVectorEnv([make] * 2), shield, modelled=wrappers.TransformAction)
    envs.reset(seed=0)
    assert all(envs.step(envs.action_space.sample())[4]["guaranteed"].all() for _ in range(100))
    assert envs.unwrapped.get_attr("falls") == (0, 0)
    with pytest.raises(vs.InputError, match="no layer of the class Stepping"):
        vs.ShieldWrapper(make(), shield, modelled=Stepping)


def test_a_step_at_a_reset_is_stopped():
    class NoOps(gymnasium.Wrapper):
        def reset(self, **arguments):
            self.env.reset(**arguments)
            return self.env.step(1)[::4]

    with pytest.raises(vs.MismatchError, match="reset: the wrapper NoOps takes a step of its own"):
        vs.ShieldWrapper(NoOps(core := CountingLake(desc=["SF", "HG"], **DRY))).reset()
    assert core.falls == 0


def test_no_step_is_taken_after_an_ending_that_a_wrapper_hides():
    def endless(env, action):
        observation, reward, _, _, info = env.step(action)
        return observation, reward, False, False, info

    env = vs.ShieldWrapper(Stepping(gymnasium.make("CliffWalking-v1"), endless), model=vs.load("gym:CliffWalking-v1"))
    env.reset()
    assert [env.step(action)[0] for action in [0, *[1] * 11, 2]][-1] == 47
    with pytest.raises(vs.MismatchError, match="the episode has ended in 47"):
        env.step(3)
    absorbed = vs.ShieldWrapper(Stepping(lake(desc=["SG", "HH"]), endless))
    absorbed.reset()
    assert all(absorbed.step(action)[4]["guaranteed"] for action in (2, 1, 0))


def test_a_step_that_fails_halfway_needs_a_reset():
    def failing(env, action):
        env.step(action)
        raise KeyboardInterrupt

    env = vs.ShieldWrapper(Stepping(Opaque(lake()), failing), vs.synthesise(vs.from_gymnasium(lake())))
    env.reset()
    with pytest.raises(KeyboardInterrupt):
        env.step(2)
    with pytest.raises(vs.InputError, match="call reset"):
        env.step(1)


def test_statistics_inside_the_shield_see_the_horizon():
    inner = wrappers.RecordEpisodeStatistics(lake(is_slippery=True), 1000)
    found = wander(vs.ShieldWrapper(inner, risk=0.05, horizon=7), 700)
    assert sum(inner.length_queue) > 700 - 7
    assert max(info["episode"]["l"] for info in found if "episode" in info) == 7


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_so_do_those_of_each_copy_and_no_step_is_taken_besides(mode, kind):
    inner = kind([lambda: wrappers.RecordEpisodeStatistics(lake())] * 2, autoreset_mode=mode)
    env, ended = vs.VectorShieldWrapper(inner, horizon=5), 0
    env.reset(seed=0)
    for _ in range(60):
        ended += (over := env.step([0, 3])[3])
        if mode is AutoresetMode.DISABLED and over.any():
            env.reset(options={"reset_mask": over})
    assert [list(lengths) for lengths in inner.get_attr("length_queue")] == [[5] * count for count in ended]
    assert ended.min() >= 10
    env.close()


def test_stable_baselines_monitor_sees_every_episode():
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env

    options = {"wrapper_class": vs.ShieldWrapper, "wrapper_kwargs": {"risk": 0.05, "horizon": 50}}
    envs, random, ended, seen = (
        make_vec_env(lambda: lake(is_slippery=True), 2, 0, **options),
        np.random.default_rng(0),
        0,
        0,
    )
    envs.reset()
    for _ in range(600):
        _, _, dones, infos = envs.step(random.integers(4, size=2))
        ended, seen = ended + dones.sum(), seen + sum("episode" in info for info in infos)
    assert seen == ended >= 24


@pytest.mark.parametrize("turn", [0, 1])
def test_a_wrapper_that_keeps_the_base_environments_step_goes_through_the_gate_too(turn):
    class Keeping(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.onward = env.step

        def step(self, action):
            return self.onward((action + turn) % 4)

    env = vs.ShieldWrapper(Keeping(core := CountingLake(**DRY)), dry_shield())
    with pytest.raises(vs.MismatchError, match="changes the action") if turn else nullcontext():
        assert all(info["guaranteed"] for info in wander(env))
    assert (core.falls, env.env.onward) == (0, core.step)


def test_info_as_a_list_is_refused_by_name():
    env = vs.VectorShieldWrapper(wrappers.vector.DictInfoToList(SyncVectorEnv([lake])))
    with pytest.raises(vs.InputError, match="put DictInfoToList outside"):
        env.reset()
