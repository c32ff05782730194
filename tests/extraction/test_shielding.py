"""Shields on explored environments, judged from the environments themselves."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text.blackjack import is_bust
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from scipy.stats import binomtest
from toys import Toy, attack

import verishield as vs
from verishield.gym.extraction.session import Session

fickle = partial(gymnasium.make, "Taxi-v4", fickle_passenger=True)


def gusty(env, action):
    env.x = min(max(env.x + (1 if action else -1) + (env.np_random.random() < env.wind), 0), env.edge)
    return {"cost": env.x == env.edge, "ends": env.x == env.edge, "late": env.t >= 30}


def ledge(wind=0.25, edge=5):
    return Toy(gusty, wind=wind, edge=edge)


def fell(core, _):
    return core.x == core.edge


@pytest.fixture
def searches(monkeypatch):
    """Gets an entry for each time that an environment is explored."""
    found, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *arguments: found.append(1) or run(*arguments))
    return found


def test_taxi_with_a_fickle_passenger():
    env = vs.ShieldWrapper(fickle())
    harms, replaced = attack(env, lambda _, reward: reward == -10, 3000)
    assert (harms, replaced > 500, env.assumptions) == (0, True, ())
    assert "which the agent may not see" in str(env.guarantee)


def test_blackjack():
    bust = vs.when(lambda step: step.observation[0] > 21, "going bust")
    env = vs.ShieldWrapper(gymnasium.make("Blackjack-v1"), unsafe=bust, state=lambda env: env.unwrapped._get_obs())
    harms, replaced = attack(env, lambda core, _: is_bust(core.player), 25, likes=[1])
    assert (harms, replaced > 5) == (0, True)
    total, _, soft = env.reset(seed=5)[0]
    assert env.action_masks().tolist() == [True, total <= 11 or bool(soft)]
    assert "(unsafe: going bust)" in str(env.guarantee)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.StickyAction(env, 0.25),
        lambda env: wrappers.NormalizeReward(wrappers.FrameStackObservation(wrappers.StickyAction(env, 0.25), 4)),
        lambda env: wrappers.MaxAndSkipObservation(wrappers.TransformObservation(env, lambda s: 0, None), 2),
        lambda env: wrappers.TransformAction(env, lambda action: 3 - action, None),
    ],
)
def test_a_wrapper_is_part_of_the_model(wrap):
    falls, step = [], (core := gymnasium.make("CliffWalking-v1", max_episode_steps=21)).unwrapped.step

    def watched(action):
        falls.append((result := step(action))[1] == -100)
        return result

    core.unwrapped.step = watched
    harms, replaced = attack(vs.ShieldWrapper(wrap(core)), lambda *_: any(falls), 1500)
    assert (harms, replaced > 20) == (0, True)


def test_a_hazard_that_frame_skipping_hides_is_seen():
    class Skipping(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    def move(env, action):
        env.x = min(env.x + action, 4)
        return env.x == 3

    assert vs.synthesise(vs.from_env(Skipping(Toy(move)), unsafe="cost")).allowed(2) == (0,)


def test_a_wrapper_that_keeps_the_base_step_hides_no_hazard():
    class Keeping(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.onward = env.step

        def step(self, action):
            return self.onward((action + 1) % 4)

    env = vs.ShieldWrapper(Keeping(gymnasium.make("CliffWalking-v1").unwrapped))
    assert attack(env, lambda _, reward: reward == -100, 500)[0] == 0


def test_a_budget_holds_and_every_failure_is_counted():
    env, failed = vs.ShieldWrapper(ledge(edge=3), unsafe="cost>0", risk=0.3, horizon=10), 0
    for seed in range(600):
        env.reset(seed=seed)
        while not any((step := env.step(1))[2:4]):
            continue
        assert step[4]["unsafe"] == fell(env.unwrapped, 0)
        failed += step[4]["unsafe"]
    assert failed > 30
    assert binomtest(failed, 600, 0.3, "greater").pvalue > 1e-3


def test_a_rule_over_labels_of_steps():
    near = vs.when(lambda step: step.env.x >= 3)
    env, run = vs.ShieldWrapper(ledge(0, 9), spec='G ("near" => X !"near")', labels={"near": near}), [0]
    env.reset(seed=0)
    for _ in range(25):
        env.step(1)
        run.append(env.unwrapped.x)
    assert (max(run), run[3:7]) == (3, [3, 2, 3, 2])


def test_a_constant_that_changes_gets_another_shield_at_the_next_reset_and_no_step_before():
    env = vs.ShieldWrapper(core := ledge(0), unsafe="cost")
    assert attack(env, fell, 200)[0] == 0
    core.wind = 0.5
    with pytest.raises(vs.MismatchError, match="wind has changed since the reset"):
        env.step(0)
    assert attack(env, fell, 500)[0] == 0
    core.x = (core.x + 1) % 3
    with pytest.raises(vs.MismatchError, match="state has changed without a step"):
        env.step(0)


def test_each_layout_gets_a_shield(searches):
    def start(env):
        env.pits = {int(x) for x in env.np_random.integers(2, 40, 4)}

    def move(env, action):
        env.x = min(env.x + action, 40)
        return {"cost": env.x in env.pits, "late": env.t >= 60}

    env = vs.ShieldWrapper(Toy(move, start, 3), unsafe="cost")
    assert attack(env, lambda core, _: core.x in core.pits, 400)[0] == 0
    assert len(searches) > 5


def test_a_saved_model_is_not_explored_again_unless_the_environment_differs(tmp_path, searches):
    vs.save(vs.from_env(ledge(), unsafe="cost>0"), path := tmp_path / "ledge.npz")
    shield = vs.synthesise(vs.load(path), risk=0.1, horizon=20)
    searches.clear()
    for given in {"model": vs.load(path)}, {"shield": shield}:
        attack(env := vs.ShieldWrapper(ledge(), **given), fell, 100)
        assert (searches, env.guarantee.unsafe) == ([], "cost>0")
    with pytest.raises(vs.MismatchError, match="probability 1/2"):
        vs.ShieldWrapper(ledge(0.5), shield).reset()
    with pytest.raises(vs.MismatchError, match="another environment"):
        vs.ShieldWrapper(ledge(edge=3), model=vs.load(path)).reset()
    assert attack(vs.ShieldWrapper(ledge(0.5), model=vs.load(path)), fell, 300)[0] == 0


def test_a_stored_file_still_serves():
    stored = vs.load(Path(__file__).with_name("ledge_version1.npz"))
    assert stored.successors(1, 1) == vs.from_env(ledge(), unsafe="cost>0").successors(1, 1)
    assert attack(vs.ShieldWrapper(ledge(), model=stored), fell, 100)[0] == 0


def test_a_function_must_be_given_again(tmp_path):
    hazard = vs.when(lambda step: step.env.x == 5)
    vs.save(vs.from_env(ledge(), unsafe=hazard), path := tmp_path / "ledge.npz")
    with pytest.raises(vs.InputError, match="function for unsafe=, which no file keeps"):
        vs.ShieldWrapper(ledge(), model=vs.load(path))
    assert attack(vs.ShieldWrapper(ledge(), model=vs.load(path), unsafe=hazard), fell, 100)[0] == 0


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_copy_gets_the_shield_of_its_own_constants(kind, searches):
    envs = vs.VectorShieldWrapper(kind([ledge, ledge, partial(ledge, edge=3)]), unsafe="cost")
    envs.reset(seed=0)
    furthest = np.max([envs.step([1, 1, 1]) and envs.unwrapped.get_attr("x") for _ in range(100)], axis=0)
    assert (furthest.tolist(), len(set(envs.shields))) == ([4, 4, 2], 2)
    assert len(searches) == (2 if kind is SyncVectorEnv else 0)
    envs.close()


def test_a_copy_goes_on_where_its_original_is():
    (env := vs.ShieldWrapper(ledge(), unsafe="cost")).reset(seed=0)
    env.step(1)
    for twin in copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        assert not any(twin.step(1)[4]["unsafe"] for _ in range(20))
    core = ledge()
    env = vs.ShieldWrapper(core, unsafe=vs.when(lambda _: core.x == 5))
    with pytest.raises(vs.InputError, match="holds another environment"):
        copy.deepcopy(env).reset()


def test_joint_actions():
    def make():
        return Toy(lambda env, action: action[0] == 1 and action[1] != 2, actions=MultiDiscrete([2, 3]))

    env = vs.ShieldWrapper(make(), unsafe="cost", replacement="first")
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 1, 0, 0, 1]
    assert [env.step(a)[4]["executed_action"].tolist() for a in ([1, 2], np.array([1, 0]))] == [[1, 2], [0, 0]]
    assert vs.compare(env, episodes=5, horizon=20).rows[0].empirical == 1
    (envs := vs.VectorShieldWrapper(SyncVectorEnv([make] * 2), unsafe="cost", replacement="first")).reset()
    assert envs.step([[1, 2], [1, 1]])[4]["executed_action"].tolist() == [[1, 2], [0, 0]]
    with pytest.raises(vs.InputError, match="an action is one of"):
        env.step([2, 0])


@pytest.mark.parametrize("pool", [ProcessPoolExecutor, ThreadPoolExecutor])
def test_an_executor_gives_the_same_model(pool):
    def make():
        return wrappers.StickyAction(ledge(), 0.25)

    with pool(2) as executor:
        spread = vs.from_env(make(), unsafe="cost", executor=executor)
    assert spread.fingerprint == vs.from_env(make(), unsafe="cost").fingerprint


@pytest.mark.parametrize("make", [partial(gymnasium.make, "CliffWalking-v1"), fickle], ids=["table", "explored"])
def test_the_baseline_replaces_nothing_and_counts_all(make):
    env, bare, total = vs.ShieldWrapper(make(), enforce=False), make(), 0
    assert env.reset(seed=0)[0] == bare.reset(seed=0)[0]
    for action in np.random.default_rng(0).integers(bare.action_space.n, size=150).tolist():
        (*step, info), (*same, own) = env.step(action), bare.step(action)
        total += step[1] <= -10
        assert (step, info["unsafe"], info["episode_violations"]) == (same, step[1] <= -10, total)
        assert (info["intervened"], info["guaranteed"]) == (False, False)
        assert np.array_equal(info["action_mask"], own.get("action_mask", [1] * 4))
    assert total > 3
    assert str(env.guarantee).startswith("Nothing is guaranteed")


def test_learning_curves_count_what_happened(tmp_path, searches):
    falls = []

    def train(env, seed):
        env.reset()
        falls.append(0)
        for _ in range(300):
            ended = any(env.step(1)[2:4])
            falls[-1] += fell(env.unwrapped, 0)
            env.reset() if ended else None

    curves = vs.learning_curves(ledge, train, seeds=[3, 4], plot=tmp_path / "a.png", unsafe="cost", penalty=1)
    assert [*curves.violations["with the shield"][:, -1], *curves.violations["without"][:, -1]] == falls
    assert (falls[0], falls[2] > 50, curves.steps[-1], len(searches)) == (0, True, 300, 1)
    assert np.nanmin(curves.returns["with the shield"]) == 0
    assert curves.to_json()["returns"]["without"][0][0] is None
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_line_explores_where_it_has_no_table(cli):
    assert cli("shield", "gym:Taxi-v4", "--const", "fickle_passenger=true", "--json").json["initial_winning"]
    assert cli("info", "gym:CliffWalking-v1", "--unsafe", "reward<-1", "--json").json["states"] == 39
    assert cli("info", "gym:Blackjack-v1", "--unsafe", "reward<0", "--time-limit", "0.2").status == 3
    refused = cli("shield", "gym:Acrobot-v1", "--unsafe", "terminated")
    assert (refused.status, "uniform" in refused.err) == (2, True)


def test_learn_spends_its_steps_where_they_lower_the_bound():
    mdp = vs.learn(gymnasium.make("FrozenLake-v1"), steps=60_000)
    assert vs.risk(mdp, horizon=100).upper < 0.15
    assert mdp.specification.confidence == "0.95"


def test_learn_holds_the_true_probabilities_of_a_simulator_that_cannot_be_enumerated():
    def move(env, action):
        env.x = min(max(env.x + (1 if action else -1) + (env.np_random.beta(1, 1) < 0.25), 0), 3)
        return env.x == 3

    with pytest.raises(vs.InputError, match="draws with beta"):
        vs.from_env(Toy(move), unsafe="cost")
    mdp, true = vs.learn(Toy(move), unsafe="cost", steps=6000), vs.from_env(ledge(edge=3), unsafe="cost")
    for state, action in (0, 0), (0, 1), (1, 0), (2, 0):
        bounds = mdp.successor_intervals(state, action)
        assert all(bounds[s][0] <= p <= bounds[s][1] for s, p in true.successors(state, action).items())
    env = vs.ShieldWrapper(Toy(move), model=mdp, risk=0.3, horizon=20)
    assert vs.compare(env, policy=lambda _: 1, episodes=100).rows[0].empirical > 0.6


class Twice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def test_what_cannot_be_judged_step_by_step_is_refused_or_named():
    class Hasty(Toy):
        def step(self, action):
            super().step(action)
            return super().step(action)

    with pytest.raises(vs.InputError, match="a rule would not see each step"):
        vs.ShieldWrapper(Twice(ledge()), spec='G !"wet"', labels={"wet": "cost>0"})
    outer = vs.ShieldWrapper(wrappers.TransformReward(Twice(ledge()), abs), unsafe="cost")
    assert "what a wrapper makes of a repeated step" in outer.assumptions[0]
    assert "Hasty takes through a class" in vs.ShieldWrapper(Hasty(gusty, wind=0, edge=5), unsafe="cost").assumptions[0]
    assert vs.ShieldWrapper(Twice(ledge()), unsafe="cost").assumptions == ()


def test_a_step_within_a_reset_is_judged():
    class Warming(gymnasium.Wrapper):
        def reset(self, **arguments):
            self.env.reset(**arguments)
            self.env.step(1)
            return self.env.step(0)[0], {}

    def make():
        return Warming(Toy(lambda env, action: action == 1))

    info = vs.ShieldWrapper(make(), unsafe="cost").reset()[1]
    assert (info["unsafe"], info["guaranteed"], info["episode_violations"]) == (True, False, 1)
    with pytest.raises(vs.InputError, match="steps within reset"):
        vs.from_env(make(), unsafe="cost")


def test_a_new_attribute_or_method_is_noticed_and_an_unseeded_generator_is_not_one():
    def move(env, action):
        env.x = min(max(env.x + 2 * action - 1 + (env.np_random.random() < 0.1), 0), 8)
        return env.x >= getattr(env, "near", 8)

    env = vs.ShieldWrapper(core := Toy(move), unsafe="cost")
    env.reset()
    assert not any(env.step(1)[4]["unsafe"] for _ in range(30))
    core.near = 4
    assert attack(env, lambda core, _: core.x >= 4, 200)[0] == 0
    env = vs.ShieldWrapper(core := Toy(lambda env, action: action == env.room.n - 1, room=Discrete(2)), unsafe="cost")
    assert env.reset()[1]["action_mask"].tolist() == [1, 0]
    core.room.n = 1
    assert env.reset()[1]["action_mask"].tolist() == [0, 1]
    core.step = lambda action: (0, 0, False, False, {"cost": 1})
    with pytest.raises(vs.MismatchError, match="since the reset"):
        env.step(0)


def test_a_layout_may_come_from_the_seed_and_copies_may_have_other_wrappers():
    class Seeded(Toy):
        def reset(self, *, seed=None, options=None):
            self.edge = 5 + (seed or 0) % 4
            return super().reset(seed=seed)

    env = vs.ShieldWrapper(Seeded(gusty, wind=0.25), unsafe="cost")
    assert [attack(env, fell, 25, seed)[0] for seed in range(4)] == [0] * 4
    envs = vs.VectorShieldWrapper(SyncVectorEnv([ledge, lambda: Twice(ledge())]), unsafe="cost")
    envs.reset(seed=0)
    assert not any(envs.step([1, 1])[4]["unsafe"].any() for _ in range(100))


@pytest.mark.parametrize("name", ["init", "terminal", "goal", "cost"])
def test_a_label_that_a_built_in_one_would_hide_is_refused(name):
    with pytest.raises(vs.InputError, match=f"label {name} has a meaning"):
        vs.ShieldWrapper(ledge(), unsafe="cost", spec=f'G !"{name}"', labels={name: vs.when(lambda s: s.env.x == 2)})


def test_labels_are_given_when_a_model_is_made():
    far, rule = {"far": vs.when(lambda step: step.env.x >= 3)}, {"spec": 'G !"far"', "risk": 0.3, "horizon": 5}
    with pytest.raises(vs.InputError, match="give them when it is made"):
        vs.ShieldWrapper(ledge(0), model=vs.from_env(ledge(0), unsafe="cost"), labels=far, **rule)
    env = vs.ShieldWrapper(core := ledge(0), model=vs.learn(ledge(0), unsafe="cost", labels=far, steps=5000), **rule)
    env.reset()
    assert 0 < max(env.step(1) and core.x for _ in range(5)) < 3


@pytest.mark.parametrize("call", [vs.verify, vs.report])
def test_a_call_that_needs_a_model_says_how_to_get_one(call):
    with pytest.raises(vs.InputError, match="from_env"):
        call(ledge())
