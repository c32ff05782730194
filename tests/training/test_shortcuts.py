"""Both wrappers have a quick way for routine steps. It must give just what the general way gives."""

import gymnasium
import numpy as np
import pytest
from every_kind import EXAMPLES, lake, ruled
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from random_models import random_description

import verishield as vs
from verishield.gym import batch, gate

EXTRAS = {"observe_budget": True, "observe_memory": True, "penalty": 0.5}
every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)


def single_run(env, steps=600):
    random, seen = np.random.default_rng(0), [env.reset(seed=1)]
    for _ in range(steps):
        action = random.integers(env.action_space.n)
        seen += [
            step := env.step(action if random.random() < 0.3 else int(action)),
            env.action_masks(),
            env.reached_goal,
        ]
        seen += [env.reset()] if step[2] or step[3] else []
    return seen


@pytest.mark.parametrize("options", [{}, {"risk": 0.3, **EXTRAS}, {"risk": 0.2, "horizon": 9}], ids=str)
@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalkingSlippery-v1", "Taxi-v4", "water_tank.prism"])
def test_a_replayed_step_is_the_step(name, options, monkeypatch):
    def made():
        inner = vs.ModelEnv(vs.load(EXAMPLES / name)) if name.endswith("prism") else gymnasium.make(name)
        return vs.ShieldWrapper(inner, **options)

    quick = single_run(env := made())
    assert env._enforcer.tie.routine
    monkeypatch.setattr(gate.Gate, "is_bare", False)
    assert repr(quick) == repr(single_run(env := made()))
    assert not env._enforcer.tie.routine


@pytest.mark.parametrize("edit", ["state", "table", "map"])
def test_a_routine_step_is_still_refused_after_an_edit(edit):
    env = vs.ShieldWrapper(gymnasium.make("FrozenLake-v1", max_episode_steps=1000))
    single_run(env, 200)
    core = env.unwrapped
    if edit == "state":
        core.s = 4
    elif edit == "table":
        core.P[core.s][3] = [(1.0, 5, 0.0, True)]
    else:
        core.desc[0, 1] = b"H"
    before = core.s
    with pytest.raises(vs.MismatchError):
        env.step(3)
    assert core.s == before


def test_an_error_in_a_routine_step_halts_the_episode(monkeypatch):
    env = vs.ShieldWrapper(gymnasium.make("FrozenLake-v1", max_episode_steps=1000))
    single_run(env, 50)
    monkeypatch.setattr(env.unwrapped, "_np_random", object())
    with pytest.raises(AttributeError):
        env.step(3)
    with pytest.raises(vs.InputError, match="call reset"):
        env.step(3)


class Native(VectorEnv):
    """A user's own vector environment, of which no model can be read."""

    def __init__(self, inner, strays=False):
        self.inner, self.strays, self.steps = inner, strays, 0
        for name in "num_envs", "metadata", "action_space", "observation_space":
            setattr(self, name, getattr(inner, name))
        self.single_action_space = inner.single_action_space
        self.single_observation_space = inner.single_observation_space

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed, options=options)

    def step(self, actions):
        self.steps += 1
        if self.strays and self.steps % 17 == 0:
            self.inner.states[0] = 9
        result = self.inner.step(actions)
        result[4]["unsafe"][1] |= self.strays and self.steps % 23 == 0
        result[4]["action_mask"][2, 3] &= not (self.strays and self.steps % 13 == 0)
        return result


def vector_run(env, steps=80):
    """What it gave, and in how many steps a batch had the episodes."""
    random, seen, batched = np.random.default_rng(0), [env.reset(seed=1)], 0
    for _ in range(steps):
        batched += env._batch is not None
        seen += [step := env.step(random.integers(env.single_action_space.n, size=env.num_envs)), env.action_masks()]
        if env.metadata["autoreset_mode"] is AutoresetMode.DISABLED and (over := step[2] | step[3]).any():
            seen.append(env.reset(options={"reset_mask": over}))
    return seen, batched


def assert_same_runs(made, monkeypatch, least):
    quick, batched = vector_run(made())
    monkeypatch.setattr(batch, "MOST_CELLS", 0)
    slow, unbatched = vector_run(made())
    assert (batched >= least, unbatched) == (True, 0)
    for ours, theirs in zip(quick, slow, strict=True):
        assert data_equivalence(ours, theirs, exact=True)


SHIELDS = {
    "sure": (lake, {"replacement": "first", **EXTRAS}),
    "budget": (lake, {"risk": 0.3, **EXTRAS}),
    "horizon": (lake, {"risk": 0.2, "horizon": 7, "replacement": "first"}),
    "reach-avoid": (lambda: vs.load("gym:FrozenLake8x8-v1"), {"reach_avoid": True, "replacement": "first", **EXTRAS}),
    "rule": (ruled, {"risk": 0.1, **EXTRAS}),
    "rule in the wrapper": (lake, {"spec": "G s!=10", "risk": 0.4, **EXTRAS}),
    "cliff": (lambda: vs.load("gym:CliffWalkingSlippery-v1"), {"risk": 0.6}),
}


@every_mode
@pytest.mark.parametrize("kind", SHIELDS)
def test_a_batch_does_what_each_copy_would(kind, mode, monkeypatch):
    mdp, options = SHIELDS[kind][0](), SHIELDS[kind][1]
    inner = lambda: vs.ModelVectorEnv(mdp, 16, max_episode_steps=12, autoreset_mode=mode)  # noqa: E731
    assert_same_runs(lambda: vs.VectorShieldWrapper(inner(), **options), monkeypatch, 80)


@pytest.mark.parametrize("seed", range(40))
def test_so_it_does_on_random_models(seed, monkeypatch):
    mdp = random_description(seed, on_steps=("unsafe", "terminal")[: seed % 3]).from_function()
    inner = lambda: vs.ModelVectorEnv(mdp, 8, max_episode_steps=5, autoreset_mode=list(AutoresetMode)[seed % 3])  # noqa: E731
    options = {"risk": min(1, vs.risk(mdp).upper + 0.1), "on_mismatch": "continue", "replacement": "first"}
    make = (lambda: Native(inner())) if seed % 2 and len(inner().action_names) > 3 else inner
    assert_same_runs(lambda: vs.VectorShieldWrapper(make(), model=mdp, **options), monkeypatch, 0)


@every_mode
@pytest.mark.parametrize("strays", [False, True])
@pytest.mark.parametrize("options", [{}, {"risk": 0.3, **EXTRAS}], ids=str)
def test_a_batch_hands_over_whatever_is_not_routine(mode, strays, options, monkeypatch):
    def made():
        inner = Native(vs.ModelVectorEnv(lake(), 8, max_episode_steps=4, autoreset_mode=mode), strays)
        return vs.VectorShieldWrapper(inner, model=lake(), on_mismatch="continue", replacement="first", **options)

    assert_same_runs(made, monkeypatch, 20 if strays else 80)


def test_a_batch_is_stopped_at_a_wrapper_that_changes_actions():
    class Turning(VectorWrapper):
        turns = False

        def step(self, actions):
            actions[0] -= self.turns
            return self.env.step(actions)

    env = vs.VectorShieldWrapper(between := Turning(core := vs.ModelVectorEnv(lake(), 4)))
    assert vector_run(env, 3)[1] == 3
    between.turns, before = True, core.states.copy()
    with pytest.raises(vs.MismatchError, match="changes the actions"):
        env.step([3] * 4)
    assert np.array_equal(core.states, before)


def test_totals_count_each_episodes_interventions_and_violations():
    env, counted = vs.ShieldWrapper(gymnasium.make("CliffWalking-v1", max_episode_steps=30), beta=0.7), np.zeros(2, int)
    for seen in single_run(env):
        if isinstance(seen, tuple):
            counted = np.add(counted, [seen[4]["intervened"], seen[1] == -100]) if len(seen) == 5 else np.zeros(2, int)
            assert [seen[-1]["episode_interventions"], seen[-1]["episode_violations"]] == counted.tolist()


@pytest.mark.parametrize("final_info", [{"final_info": {}}, {}], ids=str)
def test_the_last_step_is_told_also_if_the_environment_says_nothing_of_it(final_info):
    class Silent(Native):
        def step(self, actions):
            *result, info = self.inner.step(actions)
            return *result, {"final_obs": info["final_obs"], **final_info} if "final_obs" in info else {}

    inner = Silent(vs.ModelVectorEnv(lake(), 8, max_episode_steps=20, autoreset_mode="SameStep"))
    seen, batched = vector_run(vs.VectorShieldWrapper(inner, model=lake(), risk=0.9))
    ends = [step[4] for step in seen[1::2] if "final_obs" in step[4]]
    falls = sum(np.isin(info["final_obs"], [5, 7, 11, 12]).sum() for info in ends)
    assert (sum(info["final_info"]["unsafe"].sum() for info in ends), batched) == (falls, 80)
    assert falls > 10
