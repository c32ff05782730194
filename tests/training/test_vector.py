"""The vector wrapper against single wrappers inside Gymnasium's own vector environment, and models as environments."""

import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from known_models import ROOT
from scipy.stats import binomtest, chisquare

import verishield as vs

every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
TANK = ROOT / "examples/water_tank.prism"


def lake():
    return gymnasium.make("FrozenLake-v1", max_episode_steps=15)


def run(env, steps, seed=0, method="step"):
    random, mode = np.random.default_rng(1), env.metadata["autoreset_mode"]
    shape = env.num_envs, env.single_action_space.n
    env.reset(seed=seed)
    for _ in range(steps):
        decision = random.integers(shape[1], size=shape[0]) if method == "step" else np.full(shape, 1 / shape[1])
        yield (step := getattr(env, method)(decision))
        if mode is AutoresetMode.DISABLED and (over := step[2] | step[3]).any():
            env.reset(options={"reset_mask": over})


@every_mode
@pytest.mark.parametrize(
    "options", [{"penalty": 1}, {"beta": 0.6}, {"risk": 0.1, "lottery": True, "observe_budget": True}], ids=str
)
def test_the_vector_wrapper_is_a_single_wrapper_on_each_copy(mode, options):
    inside = SyncVectorEnv([lambda: vs.ShieldWrapper(lake(), **options)] * 4, autoreset_mode=mode)
    outside = vs.VectorShieldWrapper(SyncVectorEnv([lake] * 4, autoreset_mode=mode), **options)
    assert inside.observation_space == outside.observation_space
    for expected, step in zip(run(inside, 150), run(outside, 150), strict=True):
        assert data_equivalence(expected[:4], step[:4])
        of_steps = {
            f"{mark}{key}" for key in ("proposed_action", "executed_action", "intervened") for mark in ("", "_")
        }
        assert expected[4].keys() | of_steps == step[4].keys()
        assert "intervened" in expected[4] or not step[4]["_intervened"].any()
        for key in expected[4].keys() - {"final_info", "final_obs"}:
            assert np.array_equal(expected[4][key], step[4][key]), key
        for i in np.flatnonzero(step[4].get("_final_obs", [])):
            assert data_equivalence(expected[4]["final_obs"][i], step[4]["final_obs"][i])
            assert all(step[4]["final_info"][k][i] == v[i] for k, v in expected[4]["final_info"].items() if v.ndim == 1)


@every_mode
@pytest.mark.parametrize("kind", ["sync", "async", "native"])
def test_a_horizon_ends_episodes_that_the_environment_would_go_on_with(mode, kind):
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1"), risk=0.9, horizon=6)
    if kind == "native":
        inner = vs.ModelVectorEnv(shield.mdp, 2, autoreset_mode=mode)
    else:
        inner = (SyncVectorEnv if kind == "sync" else AsyncVectorEnv)([lake] * 2, autoreset_mode=mode)
    env, ages, lengths = vs.VectorShieldWrapper(inner, shield), np.zeros(2, int), []
    for states, rewards, terminated, truncated, info in run(env, 150):
        ages += 1
        assert not np.array([states, rewards, terminated, truncated])[:, ages == 0].any()
        assert np.array_equal(truncated, ages == 6)
        lengths += ages[over := terminated | truncated].tolist()
        assert mode is not AutoresetMode.SAME_STEP or not states[over].any()
        assert info["guaranteed"].all()
        ages[over] = -(mode is AutoresetMode.NEXT_STEP)
    env.close()
    assert min(lengths) < max(lengths) == 6


@every_mode
@pytest.mark.parametrize("method", ["step", "step_distribution"])
def test_a_budget_holds_on_the_native_environment(mode, method):
    inner = vs.ModelVectorEnv(vs.load("gym:FrozenLake-v1"), 64, max_episode_steps=20, autoreset_mode=mode)
    steps = list(run(vs.VectorShieldWrapper(inner, risk=0.2), 150, method=method))
    falls = sum(int(np.sum(step[2] & (step[1] == 0))) for step in steps)
    assert falls > 10
    assert binomtest(falls, sum(int(np.sum(step[2] | step[3])) for step in steps) + 64, 0.2, "greater").pvalue > 1e-3


def test_a_sample_that_was_never_taken_leaves_the_budget_alone():
    mdp = vs.load("gym:FrozenLake-v1")
    refused, fresh = (vs.VectorShieldWrapper(vs.ModelVectorEnv(mdp, 2), risk=0.1) for _ in range(2))
    for seed in range(5):
        refused.reset(seed=seed), fresh.reset(seed=seed)
        with pytest.raises(vs.InputError, match="sum to"):
            refused.step_distribution([[0, 0, 0, 1], [1, 1, 1, 1]])
        assert data_equivalence(refused.step([1, 1]), fresh.step([1, 1]))


def test_the_vector_wrapper_pickles_and_names_the_copy_that_left_the_model():
    env = vs.VectorShieldWrapper(vs.ModelVectorEnv(vs.load(TANK), 3, observation="values"), beta=0.8)
    list(run(env, 5))
    twin = pickle.loads(pickle.dumps(env))
    assert data_equivalence([env.step([0] * 3) for _ in range(9)], [twin.step([0] * 3) for _ in range(9)])
    makers = [lambda: gymnasium.make("FrozenLake-v1", is_slippery=False), lake]
    dry = vs.synthesise(vs.from_gymnasium(makers[0]()))
    env = vs.VectorShieldWrapper(SyncVectorEnv([makers[0], lambda: Opaque(lake())]), dry)
    with pytest.raises(vs.MismatchError, match=r"copy 1: step \d+: from state"):
        list(run(env, 50))
    with pytest.raises(vs.InputError, match="call reset"):
        env.step([0, 0])


@pytest.mark.parametrize("source", ["gym:FrozenLake-v1", "gym:CliffWalkingSlippery-v1", "gym:Taxi-v4", TANK], ids=str)
def test_a_model_passes_check_env(source):
    check_env(vs.ModelEnv(vs.load(source)), skip_render_check=True)
    check_env(vs.ModelEnv(vs.load(TANK), observation="values"), skip_render_check=True)


def test_a_model_moves_and_pays_as_its_source_does():
    env, table = vs.ModelEnv(vs.load("gym:Taxi-v4")), gymnasium.make("Taxi-v4").unwrapped.P
    for state in [env.reset(seed=seed)[0] for seed in range(40)]:
        for action in range(6):
            env.reset(options={"state": state})
            after, reward, terminated, _, info = env.step(action)
            assert reward == table[state][action][0][2]
            assert terminated == info["unsafe"] == (reward == -10)
            assert terminated or after == table[state][action][0][1]


def test_both_environments_draw_starts_and_successors_with_the_models_odds():
    rows = {"a": {"go": {"a": 0.1, "b": 0.2, "c": 0.7}}, "b": {"go": {"c": 1}, "wait": {"b": 1}}}
    mdp = vs.from_function(rows.get, {"a": 0.75, "b": 0.25}, unsafe={"c"})
    single, many = vs.ModelEnv(mdp), vs.ModelVectorEnv(mdp, 4000)
    single.reset(seed=0)
    for pairs in (
        [(single.reset()[0], single.step(1)[0]) for _ in range(4000)],
        zip(many.reset(seed=0)[0].tolist(), many.step(np.ones(4000, int))[0].tolist(), strict=True),
    ):
        counts = Counter(pairs)
        seen = [counts[pair] for pair in [(0, 0), (0, 1), (0, 2), (1, 1)]]
        assert chisquare(seen, 4000 * np.array([0.075, 0.15, 0.525, 0.25])).pvalue > 1e-3


@every_mode
def test_the_native_environment_resets_as_gymnasiums_does(mode):
    mdp = vs.load("gym:FrozenLake-v1", {"is_slippery": False, "desc": ["SF", "HG"]})
    settings = {"max_episode_steps": 4}
    theirs = SyncVectorEnv([lambda: vs.ModelEnv(mdp, **settings)] * 5, autoreset_mode=mode)
    ours = vs.ModelVectorEnv(mdp, 5, autoreset_mode=mode, **settings)
    for expected, step in zip(run(theirs, 80), run(ours, 80), strict=True):
        assert data_equivalence(expected[:4], step[:4])
        assert expected[4].keys() == step[4].keys()
        assert all(np.array_equal(value, step[4][key]) for key, value in expected[4].items() if key != "final_info")


def test_prism_rewards_and_a_symbolic_shield_that_lists_nothing(write):
    text = """mdp
    const int N;
    module walker
      x : [0..N] init 3;
      [down] x>0 -> 0.5:(x'=x-1) + 0.5:(x'=max(x-2,0));
      [up] x<N -> (x'=x+1);
    endmodule
    label "unsafe" = x=0;
    label "goal" = x=5;
    rewards "height" true : x; endrewards
    rewards "effort" [up] true : 2; endrewards"""
    path = write("walk.prism", text)
    small, vast = vs.load(path, {"N": 60}), vs.load(path, {"N": 10**9})
    for name, paid in (None, 3), ("effort", 2):
        env = vs.ModelEnv(small, rewards=name)
        env.reset()
        assert env.step(env.action_names.index("up"))[1] == paid
    shield = vs.synthesise(vast, engine="symbolic")
    walker = vs.ModelEnv(small, observation="values")
    with pytest.raises(vs.MismatchError, match=r"from state \(x=60\) by action up"):
        vs.ShieldWrapper(walker, shield)
    env = pickle.loads(pickle.dumps(vs.ShieldWrapper(Opaque(walker), shield, actions=walker.action_names)))
    down, up = map(walker.action_names.index, ("down", "up"))
    env.reset(seed=0)
    assert {int(env.step(down)[0][0]) for _ in range(200)} == {1, 2, 3}
    assert not env.reached_goal
    assert [env.step(up)[4]["intervened"] for _ in range(4)] == [False] * 4
    assert env.reached_goal
    assert not vast.is_listed
    assert not env.shield.mdp.is_listed
    env.unwrapped.inner.reset(options={"state": {"x": 40}})
    with pytest.raises(vs.MismatchError, match=r"cannot go to \(41,\)"):
        env.step(up)
    with pytest.raises(vs.MismatchError, match="outside the shield's winning region"):
        env.reset(options={"state": {"x": 0}})
