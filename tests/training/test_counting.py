"""Measured safety is what happened, and what the environment says is combined with what the shield does."""

import pickle
from collections import Counter
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Opaque, Stepping
from gymnasium import wrappers
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import verishield as vs

cliff = partial(gymnasium.make, "CliffWalkingSlippery-v1")
lake = partial(gymnasium.make, "FrozenLake-v1")


class Crashing(gymnasium.Env):
    """Every episode ends at its third step, where `position` does not show why."""

    action_space, observation_space, position = Discrete(2), Discrete(1), 0

    def __init__(self, last=None):
        self.last = last or {}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, 0, self.age == 3, False, self.last if self.age == 3 else {}


PARKED = 'module m x : [0..1]; [wait] x=0 -> true; [go] x=0 -> (x\'=1); endmodule label "unsafe" = x=1;'


@pytest.mark.parametrize("options", [{}, {"risk": 0.01}, {"engine": "symbolic"}, "belief"], ids=str)
def test_an_ending_that_the_model_cannot_explain_is_not_safe_unless_the_environment_says_so(options, write):
    mdp = vs.load(write("m.prism", PARKED), lazy=True)
    hidden = options == "belief"
    shield = (
        vs.synthesise(vs.with_observations(mdp, lambda state: state["x"])) if hidden else vs.synthesise(mdp, **options)
    )
    named = {"state": lambda env: env.unwrapped.position, "actions": ["wait", "go"]}
    if hidden:
        env = vs.ShieldWrapper(Crashing(), shield, **named)
        env.reset()
        assert [env.step(0)[4].get("unsafe") for _ in range(3)] == [None, None, True]
        return
    result = vs.compare(vs.ShieldWrapper(Crashing(), shield, **named), episodes=50)
    assert (result.rows[0].empirical, result.contradicted) == (0, [1])
    told = vs.ShieldWrapper(Crashing({"unsafe": False}), shield, **named)
    assert vs.compare(told, episodes=5).rows[0].empirical == 1


def test_a_reward_wrapper_inside_hides_no_fall():
    shield, settings = vs.synthesise(vs.from_gymnasium(cliff())), {"betas": [0.5], "horizon": 10}
    alive, table = {36: 1.0}, cliff().unwrapped.P
    for _ in range(10):
        after = Counter()
        for state, share in alive.items():
            allowed = shield.allowed(state)
            for action, chance in [(2, 0.5), *((action, 0.5 / len(allowed)) for action in allowed)]:
                for probability, successor, reward, _ in table[state][action]:
                    after[successor] += share * chance * probability * (reward != -100)
        alive = after
    exact = sum(alive.values())
    assert exact == pytest.approx(0.3008, abs=1e-4)
    for base in cliff(), Opaque(cliff()):
        (row,) = vs.compare(wrappers.ClipReward(base, -1, 1), shield, policy=lambda _: 2, episodes=500, **settings).rows
        assert row.ci_low < exact < row.ci_high


def test_a_step_that_fits_a_safe_and_an_unsafe_branch_is_unsafe():
    shield = vs.synthesise(vs.from_gymnasium(cliff()))
    env = vs.ShieldWrapper(Opaque(wrappers.TransformReward(base := cliff(), lambda _: 0)), shield, beta=0)
    verdicts = set()
    for seed in range(40):
        env.reset(seed=seed)
        state, _, _, _, info = env.step(0)  # up, or into the wall, or over the cliff
        verdicts.add((state, info["unsafe"]))
    assert verdicts == {(24, False), (36, True)}
    assert base.unwrapped.P[36][0][2][1:3] == (36, -100)


def test_an_unsafe_transition_casts_no_doubt_on_a_successor_that_it_cannot_have(write):
    table = "state,action,next_state,probability,unsafe\n0,0,1,0.5,0\n0,0,2,0.5,1\n1,0,1,1,0\n"
    shield = vs.synthesise(vs.load(write("m.csv", table), initial="0"), risk=0.5)

    class Coin(Crashing):
        action_space = Discrete(1)

        def step(self, action):
            return (state := int(np.random.default_rng(self.seed).integers(1, 3))), 0, state == 2, False, {}

    env, verdicts = vs.ShieldWrapper(coin := Coin(), shield), set()
    for coin.seed in range(10):
        env.reset()
        state, _, _, _, info = env.step(0)
        verdicts.add((state, info["unsafe"]))
    assert verdicts == {(1, False), (2, True)}


def test_a_step_off_the_model_is_unsafe():
    shield = vs.synthesise(vs.from_gymnasium(lake(is_slippery=False)))
    env = vs.ShieldWrapper(Opaque(lake()), shield, on_mismatch="continue")
    verdicts = set()
    for seed in range(20):
        env.reset(seed=seed)
        state, _, _, _, info = env.step(2)
        verdicts.add((state, info["unsafe"], info["guaranteed"]))
    assert verdicts == {(1, False, True), (0, True, False), (4, True, False)}


def test_an_ending_that_breaks_the_rule_is_unsafe():
    rows = {0: {0: {1: 1}}, 1: {0: {2: 1}}, 2: {0: {3: 1}}, 3: {0: {4: 1}}, 4: {0: {0: 1}}}
    ruled = vs.with_spec(vs.from_function(rows.get, 0, unsafe=[]), "G (s=2 => F<=2 s=4)")
    env = Crashing({"unsafe": False})
    env.action_space = Discrete(1)
    env = vs.ShieldWrapper(env, vs.synthesise(ruled), state=lambda env: env.age, on_mismatch="continue")
    env.reset()
    assert [env.step(0)[4]["unsafe"] for _ in range(3)] == [False, False, True]


def flagging(env, action):
    observation, reward, terminated, truncated, info = env.step(action)
    return observation, reward, terminated, truncated, info | {"unsafe": observation == 2}


def test_the_environments_own_unsafe_is_combined_with_ours():
    def make():
        return Stepping(lake(is_slippery=False), flagging)

    shield = vs.synthesise(vs.from_gymnasium(lake(is_slippery=False)))
    env = vs.ShieldWrapper(make(), shield, beta=0)
    env.reset()
    assert [(i["unsafe"], i["guaranteed"]) for i in (env.step(a)[4] for a in (2, 2, 0, 1))] == [
        (False, True),
        (True, False),
        (False, False),
        (True, False),
    ]
    assert vs.compare(make(), shield, policy=lambda _: 2, episodes=3).rows[0].empirical == 0
    envs = vs.VectorShieldWrapper(SyncVectorEnv([make] * 2), shield)
    envs.reset()
    assert [envs.step([2, 0])[4]["unsafe"].tolist() for _ in range(2)] == [[False, False], [True, False]]


def test_taxis_own_mask_is_combined_with_ours():
    env = vs.ShieldWrapper(gymnasium.make(name := max(key for key in gymnasium.registry if key.startswith("Taxi"))))
    envs, random = vs.VectorShieldWrapper(gymnasium.make_vec(name, 1)), np.random.default_rng(0)
    (state, info), (_, batch), narrower = env.reset(seed=1), envs.reset(seed=1), 0
    for _ in range(150):
        ours = np.isin(np.arange(6), env.shield.allowed(state))
        both = ours & (env.unwrapped.action_mask(state) > 0)
        assert info["action_mask"].tolist() == env.action_masks().tolist() == both.tolist()
        assert batch["action_mask"][0].tolist() == envs.action_masks()[0].tolist() == both.tolist()
        narrower, action = narrower + (both != ours).any(), random.integers(6)
        (state, _, _, _, info), batch = env.step(action), envs.step([action])[4]
        assert both[info["executed_action"]]
        assert info["intervened"] == (not both[action])
    assert narrower > 50


@pytest.mark.parametrize(("own", "expected"), [([1, 0, 0, 0], [0, 0, 0, 1]), ([0, 1, 0, 1], [0, 0, 0, 1])])
def test_where_the_masks_share_no_action_ours_stands(own, expected):
    class Masker(gymnasium.Wrapper):
        def action_masks(self):
            return own

    assert vs.ShieldWrapper(Masker(lake())).reset()[1]["action_mask"].tolist() == expected
    mask = vs.ShieldWrapper(Masker(lake(is_slippery=False))).reset()[1]["action_mask"]
    assert mask.tolist() == own


def test_compare_counts_the_steps_that_a_wrapper_outside_hides():
    def there_and_back(env, action):
        env.step(1)
        return *env.step(3)[:4], {}

    env = Stepping(vs.ShieldWrapper(gymnasium.make("CliffWalking-v1")), there_and_back)
    assert vs.compare(env, betas=[0], horizon=4, episodes=3).survivors[0].tolist() == [3, 0, 0, 0, 0]
    (row,) = vs.compare(env, horizon=4, episodes=3).rows
    assert (row.empirical, row.mean_return) == (1, -2)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP], ids=lambda mode: mode.value)
def test_a_vector_step_has_the_same_keys_also_if_every_copy_resets(mode):
    inner = SyncVectorEnv([partial(lake, max_episode_steps=2)] * 3, autoreset_mode=mode)
    env = vs.VectorShieldWrapper(inner, risk=0.01)
    env.reset(seed=0)
    keys = {frozenset(key for key in env.step([3] * 3)[4] if "final" not in key) for _ in range(9)}
    assert len(keys) == 1
    assert {"intervened", "proposed_action", "executed_action", "unsafe", "guaranteed", "budget"} <= keys.pop()


class Native(VectorEnv):
    """A vector environment of the user's own, which hides a model's."""

    def __init__(self, mode):
        self.inner = vs.ModelVectorEnv(vs.from_gymnasium(lake()), 3, autoreset_mode=mode, max_episode_steps=9)
        self.num_envs, self.metadata = 3, self.inner.metadata
        self.single_action_space, self.single_observation_space = Discrete(4), Discrete(16)
        self.action_space, self.observation_space = batch_space(Discrete(4), 3), batch_space(Discrete(16), 3)

    def reset(self, **arguments):
        return self.inner.reset(**arguments)

    def step(self, actions):
        return self.inner.step(actions)


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("table", [False, True])
def test_a_vector_environment_without_copies_is_followed_by_its_observations(mode, table):
    mdp, inner, random, falls = vs.from_gymnasium(lake()), Native(mode), np.random.default_rng(0), 0
    if table:
        inner.P = lake().unwrapped.P
        with pytest.raises(vs.MismatchError, match="with probability"):
            vs.VectorShieldWrapper(inner, model=vs.from_gymnasium(lake(success_rate=0.5)), risk=0.5).reset()
    env = vs.VectorShieldWrapper(inner, model=mdp, risk=0.5, horizon=9)
    env.reset(seed=0)
    for _ in range(100):
        _, rewards, terminated, truncated, info = env.step(random.integers(4, size=3))
        said = info.get("final_info", {}).get("unsafe", False) | info["unsafe"]
        assert np.array_equal(said, terminated & (rewards == 0))
        falls += said.sum()
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    assert falls > 0
    short = vs.VectorShieldWrapper(Native(mode), model=mdp, horizon=1)
    short.reset()
    if mode is AutoresetMode.DISABLED:
        assert short.step([3] * 3)[3].all()
    else:
        with pytest.raises(vs.InputError, match="give it a time limit"):
            short.step([3] * 3)


@pytest.mark.parametrize("clone", [lambda env: pickle.loads(pickle.dumps(env)), deepcopy])
def test_copies_of_an_unseeded_wrapper_draw_their_own_lotteries(clone):
    def lotteries(env):
        return [env.reset()[1]["budget"] for _ in range(200)]

    env = vs.ShieldWrapper(lake(), risk=0.08, lottery=True)
    env.reset()
    assert lotteries(clone(env)) != lotteries(clone(env))
    env.reset(seed=0)
    assert lotteries(clone(env)) == lotteries(clone(env))


def test_a_reset_by_a_wrapper_outside_ends_the_episode_that_the_budget_is_for():
    def next_level(env, action):
        observation, reward, terminated, truncated, info = env.step(action)
        return (env.reset()[0], reward, False, False, info) if reward else (observation, 0, terminated, truncated, info)

    inner = vs.ShieldWrapper(lake(desc=["SG", "HH"], success_rate=0.8), risk=0.2)
    result = vs.compare(Stepping(inner, next_level), policy=lambda _: 2, episodes=400)
    assert result.rows[0].ci_low < 8 / 9 < result.rows[0].ci_high
    assert (result.contradicted, result.rows[0].goal) == ([], result.rows[0].empirical)


def test_the_default_horizon_is_any_time_limit():
    mdp = vs.from_gymnasium(lake())
    for env in wrappers.TimeLimit(lake().unwrapped, 7), vs.ModelEnv(mdp, max_episode_steps=7):
        assert vs.compare(env, episodes=1).horizon == 7


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("vector", [False, True])
def test_a_hazards_own_reward_is_unsafe_in_an_environment_with_a_step_of_its_own(vector, table):
    class Crumbling(Opaque):
        """Its west wall is a cliff too."""

        P = gymnasium.make("CliffWalking-v1").unwrapped.P if table else None

        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, -100 if action == 3 else reward, *rest

    shield, make = vs.synthesise(vs.load("gym:CliffWalking-v1")), lambda: Crumbling(gymnasium.make("CliffWalking-v1"))
    env = (
        vs.VectorShieldWrapper(gymnasium.vector.SyncVectorEnv([make]), shield)
        if vector
        else vs.ShieldWrapper(make(), shield)
    )
    env.reset(seed=0)
    infos = [env.step([action] if vector else action)[4] for action in (2, 3)]
    assert [(bool(np.all(info["unsafe"])), bool(np.all(info["guaranteed"]))) for info in infos] == [
        (False, True),
        (True, False),
    ]


class Rolling(gymnasium.Env):
    """Runs a table, which it shows only if asked to. State 0 has the given row, and the others lead back to it."""

    action_space, observation_space = Discrete(2), Discrete(4)

    def __init__(self, row, shown=True):
        self.rows = {s: {a: [(1.0, 0, 0, False)] for a in (0, 1)} for s in (1, 2, 3)}
        self.rows[0] = {0: row, 1: [(0.5, 1, 0, False), (0.5, 2, 0, False)]}
        self.rows[2][1] = [(1.0, 0, -100, False)]
        if shown:
            self.P = self.rows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = 0
        return 0, {}

    def step(self, action):
        row = self.rows[self.s][action]
        _, self.s, reward, ends = row[self.np_random.choice(len(row), p=[outcome[0] for outcome in row])]
        return self.s, reward, ends, False, {}


def crashes_shield(row, **options):
    mdp = vs.from_gymnasium(Rolling(row), unsafe=lambda s, a, n, reward: reward <= -100, initial=0)
    return vs.synthesise(mdp, **options)


def first_steps(env):
    """The reward and the verdict of the first step of each of some episodes."""
    steps = [env.reset(seed=seed) and env.step(0) for seed in range(200)]
    return {(step[1], step[4]["unsafe"]) for step in steps}


@pytest.mark.parametrize("shown", [False, True])
def test_a_crash_in_a_live_state_is_not_taken_for_a_safe_ending_elsewhere(shown):
    row = [(0.1, 3, -100, True), (0.1, 1, -100, True), (0.8, 2, 1, True)]
    shield = crashes_shield(row, risk=0.3)
    assert first_steps(vs.ShieldWrapper(Rolling(row, shown), shield)) == {(-100, True), (1, False)}
    with pytest.raises(vs.MismatchError, match="probability"):
        vs.ShieldWrapper(Rolling([(0.2, 3, -100, True), (0.7, 1, -100, True), (0.1, 2, 1, True)]), shield).reset()


def test_a_table_that_does_not_fit_vouches_for_no_reward():
    other = Rolling([(0.5, 1, 0, False), (0.5, 1, -100, False)])
    env = vs.ShieldWrapper(other, crashes_shield([(1.0, 1, 0, False)]), on_mismatch="continue")
    assert first_steps(env) == {(-100, True), (0, False)}
