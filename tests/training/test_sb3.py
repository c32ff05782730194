"""Stable-Baselines3's vector environments, learners and loggers."""

import csv
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import CountingLake
from gymnasium.utils.env_checker import data_equivalence

import verishield as vs

contrib, sb3 = pytest.importorskip("sb3_contrib"), pytest.importorskip("stable_baselines3")
vec = pytest.importorskip("stable_baselines3.common.vec_env")
lake = partial(gymnasium.make, "FrozenLake-v1", max_episode_steps=15)
forked = partial(vec.SubprocVecEnv, start_method="fork")


def run(venv, steps=120):
    random, _ = np.random.default_rng(0), venv.seed(3)
    seen = [venv.reset()]
    for _ in range(steps):
        seen += [np.stack(venv.env_method("action_masks")), *venv.step(random.integers(4, size=venv.num_envs))]
    venv.close()
    return seen


@pytest.mark.parametrize("kind", [vec.DummyVecEnv, forked], ids=["dummy", "subprocesses"])
@pytest.mark.parametrize(
    "options",
    [{"penalty": 1}, {"risk": 0.2, "lottery": True, "observe_budget": True}, {"risk": 0.3, "horizon": 6}],
    ids=str,
)
def test_it_is_a_single_wrapper_on_each_copy(kind, options):
    inside = vec.DummyVecEnv([lambda: vs.ShieldWrapper(lake(), **options)] * 3)
    outside = vs.VecShield(kind([lake] * 3), **options)
    assert inside.observation_space == outside.observation_space
    for expected, given in zip(run(inside), run(outside), strict=True):
        if isinstance(expected, list):
            assert [info.keys() for info in expected] == [info.keys() for info in given]
            for ours, theirs in zip(given, expected, strict=True):
                np.testing.assert_equal(ours, theirs)
        else:
            assert data_equivalence(dict(expected) if isinstance(given, dict) else expected, given)


@pytest.mark.parametrize("kind", [vec.DummyVecEnv, forked], ids=["dummy", "subprocesses"])
def test_each_copy_is_tied_and_gated(kind):
    dry = vs.synthesise(vs.from_gymnasium(lake(is_slippery=False)))
    with pytest.raises(vs.MismatchError, match="copy 1"):
        vs.VecShield(inner := kind([partial(lake, is_slippery=False), lake]), dry)
    inner.close()
    turned = lambda: gymnasium.wrappers.TransformAction(CountingLake(), lambda action: 1, None)  # noqa: E731
    with pytest.raises(vs.MismatchError, match="changes the action 3 to 1"):
        run(vs.VecShield(inner := kind([turned]), vs.synthesise(vs.from_gymnasium(lake()))))
    assert inner.get_attr("s") == [0]
    inner.close()


def test_a_vector_wrapper_inside_is_refused():
    with pytest.raises(vs.InputError, match="put VecMonitor outside"):
        vs.VecShield(vec.VecMonitor(vec.DummyVecEnv([lake])))


def test_maskable_ppo_gets_the_masks_and_the_logger_counts_what_happened(tmp_path):
    inner = vec.DummyVecEnv([lambda: gymnasium.wrappers.TimeLimit(CountingLake(), 30)] * 4)
    learner = contrib.MaskablePPO(
        "MultiInputPolicy",
        vec.VecMonitor(vs.VecShield(inner, risk=0.4, observe_budget=True)),
        n_steps=128,
        n_epochs=1,
        seed=0,
    )
    learner.set_logger(sb3.common.logger.configure(str(tmp_path), ["csv"]))
    learner.learn(1024, callback=vs.ShieldLogger())
    last = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))[-1]
    assert int(last["shield/violations"]) == sum(inner.get_attr("falls")) > 0
    assert int(last["shield/interventions"]) == int(last["shield/unguaranteed_episodes"]) == 0
    assert 0 < float(last["shield/episode_violations_mean"]) <= float(last["shield/budget_left_mean"]) < 1


@pytest.mark.parametrize("callback", [None, vs.StoreExecutedActions])
def test_dqn_stores_the_executed_action_with_the_callback_and_else_its_own(callback):
    learner = sb3.DQN(
        "MlpPolicy", vs.VecShield(vec.DummyVecEnv([lake] * 2)), buffer_size=100, learning_starts=200, seed=0
    )
    learner.learn(100, callback=callback and callback())
    assert set(learner.replay_buffer.actions.ravel().tolist()) == ({3} if callback else {0, 1, 2, 3})


def test_the_logger_counts_steps_that_a_wrapper_outside_hides():
    class Twice(gymnasium.Wrapper):
        counts = (0, 0)

        def step(self, action):
            for _ in range(2):
                result = self.env.step(action)
                self.counts = np.add(self.counts, [result[4]["intervened"], result[1] == -100])
                if result[2] or result[3]:
                    break
            return result

    env = Twice(vs.ShieldWrapper(gymnasium.make("CliffWalkingSlippery-v1", max_episode_steps=20), risk=0.9))
    sb3.DQN("MlpPolicy", env, buffer_size=10, learning_starts=999, seed=0).learn(300, logged := vs.ShieldLogger())
    assert [logged.totals["interventions"], logged.totals["violations"]] == env.counts.tolist()
    assert min(env.counts) > 5


def test_an_executed_action_in_other_numbers_is_not_stored():
    env = gymnasium.wrappers.TransformAction(vs.ShieldWrapper(lake()), lambda action: 3 - action, None)
    with pytest.raises(vs.InputError, match="changes actions"):
        sb3.DQN("MlpPolicy", env, buffer_size=10).learn(10, vs.StoreExecutedActions())
