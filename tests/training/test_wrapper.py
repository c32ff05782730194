"""Failures are counted from the environment's own rewards and map, never from what the wrapper says."""

import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from gymnasium.utils.env_checker import check_env
from known_models import ROOT
from scipy.stats import binomtest

import verishield as vs

HOLES = {5, 7, 11, 12}
FAILS = {
    "FrozenLake-v1": lambda state, reward, ended: ended and reward <= 0,
    "FrozenLake8x8-v1": lambda state, reward, ended: ended and reward <= 0,
    "CliffWalking-v1": lambda state, reward, ended: reward == -100,
    "CliffWalkingSlippery-v1": lambda state, reward, ended: reward == -100,
    "Taxi-v4": lambda state, reward, ended: reward == -10,
}


def wrapped(name="FrozenLake-v1", shield=None, steps=100, **options):
    return vs.ShieldWrapper(gymnasium.make(name, max_episode_steps=steps), shield, **options)


def play(env, act, episodes, seed=0, method="step"):
    """Each episode as a list of transitions."""
    for episode in range(episodes):
        observation, info = env.reset(seed=None if episode else seed)
        steps, over = [], False
        while not over:
            assert info["action_mask"].any()
            steps.append(step := getattr(env, method)(act(observation, info)))
            observation, info, over = step[0], step[4], step[2] or step[3]
        yield steps


def failures(env, act, episodes, name="FrozenLake-v1", **settings):
    count = 0
    for steps in play(env, act, episodes, **settings):
        failed = [bool(FAILS[name](*step[:3])) for step in steps]
        assert failed == [step[4]["unsafe"] for step in steps]
        count += any(failed)
    return count


def at_random(actions, seed=1):
    random = np.random.default_rng(seed)
    return lambda *_: int(random.random() * actions)


def plausible(count, trials, rate, alternative="two-sided"):
    return binomtest(count, trials, rate, alternative).pvalue > 1e-3


@pytest.mark.parametrize("name", FAILS)
def test_the_sure_shield_stops_an_agent_that_fails_without_it(name):
    env = wrapped(name)
    assert failures(env, at_random(env.action_space.n), 60, name) == 0
    assert failures(wrapped(name, beta=0), at_random(env.action_space.n), 20, name) > 10


@pytest.mark.parametrize("options", [{}, {"lottery": True}, {"horizon": 30}, {"horizon": 30, "lottery": True}])
@pytest.mark.parametrize("method", ["step", "step_distribution"])
def test_a_budget_is_spent_but_not_overspent(options, method):
    act = at_random(4) if method == "step" else lambda *_: [0.1, 0.4, 0.4, 0.1]
    count = failures(wrapped(risk=0.2, steps=30, **options), act, 600, method=method)
    assert count > 15
    assert plausible(count, 600, 0.2, "greater")


@pytest.mark.parametrize("name", ["CliffWalkingSlippery-v1", "Taxi-v4"])
@pytest.mark.parametrize("method", ["step", "step_distribution"])
def test_a_budget_follows_falls_that_do_not_end_the_episode(name, method):
    env = wrapped(name, risk=0.4, steps=25)
    n = env.action_space.n
    count = failures(env, at_random(n) if method == "step" else lambda *_: np.full(n, 1 / n), 300, name, method=method)
    assert count > 0 or (name, method) == ("Taxi-v4", "step")
    assert plausible(count, 300, 0.4, "greater")


@pytest.mark.parametrize("options", [{"risk": 0.1}, {"risk": 0.1, "horizon": 12}, {"risk": 0.3, "horizon": 40}])
def test_masks_and_budgets_are_those_of_the_shields_own_episode(options):
    env, act = wrapped(**options), at_random(4)
    for steps in play(env, act, 30):
        episode = env.shield.episode(0)
        for state, _, terminated, truncated, info in steps:
            assert episode.advance(info["executed_action"], state) == info["budget"]
            assert terminated or truncated or episode.allowed() == tuple(np.flatnonzero(info["action_mask"]))
        assert len(steps) <= options.get("horizon", 100)


def test_no_step_is_taken_past_the_horizon_or_before_a_reset():
    env = wrapped(risk=0.1, horizon=2)
    with pytest.raises(vs.InputError, match="call reset first"):
        env.step(0)
    env.reset(seed=0)
    assert [env.step(3)[3], env.step(3)[3]] == [False, True]
    with pytest.raises(vs.InputError, match="ends after 2 steps"):
        env.step(3)


def test_info_penalty_and_replacement_rules():
    env = wrapped("CliffWalking-v1", penalty=2.5, replacement=lambda state, action, mask: 0 if state == 36 else 9)
    _, info = env.reset(seed=0)
    assert info["action_mask"].tolist() == [1, 0, 1, 1] == env.action_masks().tolist()
    assert env.step(np.array(2))[1] == -1
    state, reward, _, _, info = env.step(1)
    assert (state, reward, info["proposed_action"], info["executed_action"], info["intervened"]) == (24, -3.5, 1, 0, 1)
    env.step(1)
    with pytest.raises(vs.InputError, match="replacement 9 is not among"):
        env.step(2)
    for rule, expected in ("first", {0}), ("random", {0, 2, 3}):
        episodes = play(wrapped("CliffWalking-v1", steps=1, replacement=rule), lambda *_: 1, 40)
        assert {steps[0][4]["executed_action"] for steps in episodes} == expected


def test_a_distribution_is_conditioned_on_the_allowed_actions():
    env = wrapped("CliffWalking-v1", steps=1)
    infos = [steps[0][4] for steps in play(env, lambda *_: [0.1, 0.6, 0.3, 0], 2000, method="step_distribution")]
    assert plausible(sum(info["executed_action"] == 0 for info in infos), 2000, 0.25)
    assert plausible(sum(info["proposed_action"] == 1 for info in infos), 2000, 0.6)
    assert {info["executed_action"] for info in infos} == {0, 2}


def test_a_budget_mixes_in_the_safest_action_and_reports_what_was_proposed():
    env = wrapped("CliffWalking-v1", steps=1, risk=0.1)
    infos = [steps[0][4] for steps in play(env, lambda *_: [0.25] * 4, 3000, method="step_distribution")]
    assert plausible(sum(info["executed_action"] == 1 for info in infos), 3000, 0.1)
    assert all(plausible(sum(info["proposed_action"] == a for info in infos), 3000, 0.25) for a in range(4))


def test_the_mixture_has_the_exact_survival_although_both_streams_have_one_seed():
    env, act = wrapped("FrozenLake8x8-v1", steps=50, beta=0.9), at_random(4)
    falls = sum(failures(env, act, 1, "FrozenLake8x8-v1", seed=seed) for seed in range(1500))
    assert plausible(falls, 1500, 1 - 0.850899385)


def test_the_shields_stream_is_not_the_environments():
    env = wrapped(beta=0.5)
    pairs = []
    for seed in range(20):
        env.reset(seed=seed)
        own = {env._enforcer.uniform() for _ in range(64)}
        pairs.append(own & set(np.random.default_rng(seed).random(200).tolist()))
    assert not any(pairs)


def test_a_schedule_sees_the_steps_of_all_episodes():
    asked = []
    list(play(wrapped("CliffWalking-v1", steps=3, beta=lambda step: asked.append(step) or 1), lambda *_: 0, 2))
    assert asked == list(range(6))


def test_outside_the_winning_region_the_mask_is_the_least_risky_actions():
    env, masks = wrapped(beta=0), {}
    for steps in play(env, at_random(4), 400):
        for state, _, terminated, _, info in steps:
            if state > 3 and not terminated:
                assert not info["guaranteed"]
                masks[state] = np.flatnonzero(info["action_mask"]).tolist()
    assert masks == {4: [0], 6: [0, 2], 8: [3], 9: [1], 10: [0], 13: [2], 14: [1]}


@pytest.mark.parametrize("options", [{}, {"risk": 0.01}])
def test_a_step_that_the_model_calls_impossible_is_an_error(options):
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1", {"is_slippery": False}), **options)
    with pytest.raises(vs.MismatchError, match=r"step \d+: from state \d+ by action \d, the model cannot go to \d+"):
        list(play(vs.ShieldWrapper(Opaque(gymnasium.make("FrozenLake-v1")), shield), lambda *_: 2, 5))
    lenient = vs.ShieldWrapper(Opaque(gymnasium.make("FrozenLake-v1")), shield, on_mismatch="continue")
    for steps in play(lenient, lambda *_: 2, 5):
        held = [step[4]["guaranteed"] for step in steps]
        assert held == sorted(held, reverse=True)
        assert not held[-1]


def test_a_hole_that_the_model_lacks_is_noticed():
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1", {"is_slippery": False, "desc": ["SFG", "FFH"]}))
    env = vs.ShieldWrapper(Opaque(gymnasium.make("FrozenLake-v1", is_slippery=False, desc=["SHG", "FFH"])), shield)
    env.reset()
    with pytest.raises(vs.MismatchError, match="cannot go to 1 and end the episode"):
        env.step(2)


def test_a_fickle_passenger_is_noticed():
    env = vs.ShieldWrapper(gymnasium.make("Taxi-v4", fickle_passenger=True), vs.synthesise(vs.load("gym:Taxi-v4")))
    with pytest.raises(vs.MismatchError):
        list(play(env, at_random(6), 100))


@pytest.mark.parametrize("options", [{}, {"risk": 0.01}])
def test_a_start_with_no_guarantee_is_an_error(options):
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1"), **options)
    lake = gymnasium.make("FrozenLake-v1", desc=["FFFF", "FHFH", "FSFH", "HFFG"])
    with pytest.raises(vs.MismatchError, match=r"reset: .* 9"):
        vs.ShieldWrapper(lake, shield).reset()
    _, info = vs.ShieldWrapper(lake, shield, on_mismatch="continue").reset()
    assert (info["guaranteed"], info["action_mask"].tolist()) == (False, [0, 1, 0, 0])


def test_only_what_the_checker_accepts_is_enforced(tmp_path):
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1"))
    forged = replace(shield, permitted=np.ones_like(shield.permitted), rank=None)
    assert forged.verified
    forged.save(tmp_path / "forged.shield")
    budget = vs.synthesise(shield.mdp, risk=0.1)
    cheap = replace(budget, guides=budget.guides / 100)
    for bad in forged, tmp_path / "forged.shield", vs.load_shield(tmp_path / "forged.shield"), cheap:
        with pytest.raises(vs.InputError, match="checker rejects"):
            wrapped(shield=bad)
    for name in "good.shield", "good.csv":
        shield.save(tmp_path / name)
        assert failures(wrapped(shield=tmp_path / name), at_random(4), 5) == 0
    with pytest.raises(vs.InputError, match="another model"):
        wrapped("FrozenLake8x8-v1", tmp_path / "good.shield")


def test_reach_avoid_remembers_the_goal():
    moves = {"a": {"on": "goal", "off": "trap"}, "goal": {"on": "a", "off": "a"}, "trap": {"on": "trap", "off": "bad"}}
    mdp = vs.from_function(lambda s: {a: {t: 1} for a, t in moves[s].items()}, "a", unsafe={"bad"}, goal={"goal"})
    env = vs.ShieldWrapper(vs.ModelEnv(mdp), reach_avoid=True, observe_memory=True)
    off = env.unwrapped.action_names.index("off")
    env.reset(seed=0)
    seen = [(env.step(off)[0]["memory"], env.unwrapped.state) for _ in range(3)]
    assert seen == [(1, "goal"), (1, "a"), (1, "trap")]
    assert env.reset()[0]["memory"] == 0
    assert not env.action_masks()[off]


@pytest.mark.parametrize("options", [{}, {"risk": 0}, {"risk": 0, "horizon": 20}])
def test_a_rule_is_followed_through_the_environments_own_states(options):
    rule = {"spec": 'G ("top" => X !"top")', "labels": {"top": range(12)}}
    env, visits = wrapped("CliffWalking-v1", steps=20, **rule, **options), 0
    for steps in play(env, at_random(4), 60):
        top = [step[0] < 12 for step in steps]
        assert not any(np.logical_and(top[1:], top[:-1]))
        assert all(step[1] == -1 for step in steps)
        visits += sum(top)
    assert visits > 20
    broken = next(play(wrapped("CliffWalking-v1", steps=6, beta=0, **rule), lambda *_: 0, 1))
    assert [step[4]["unsafe"] for step in broken[:4]] == [False, False, False, True]


def test_images_and_abstractions():
    def images():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("FrozenLake-v1"),
            lambda s: np.eye(16)[s].reshape(4, 4),
            gymnasium.spaces.Box(0, 1, (4, 4), float),
        )

    assert failures(vs.ShieldWrapper(images()), at_random(4), 5) == 0
    row = {0: {"left": {0: 0.5, 1: 0.5}, "down": {0: 0.5, 1: 0.5}, "right": {0: 0.5, 1: 0.5}, "up": {0: 1}}}
    shield = vs.synthesise(vs.from_function(row.get, 0, unsafe={1}))
    env = vs.ShieldWrapper(images(), shield, state=lambda env: env.unwrapped.s // 4, actions=list(row[0]))
    assert failures(env, at_random(4), 5) == 0
    with pytest.raises(vs.InputError, match="no number for the model's action"):
        vs.ShieldWrapper(images(), shield)


MAKERS = {
    "sure": wrapped,
    "mixture": lambda: wrapped(beta=0.7),
    "lottery": lambda: wrapped(risk=0.1, lottery=True, observe_budget=True),
    "prism": lambda: vs.ShieldWrapper(vs.ModelEnv(vs.load(ROOT / "examples/water_tank.prism"), max_episode_steps=30)),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_wrappers_pass_check_env_and_pickle_in_mid_episode(make):
    env = make()
    check_env(env, skip_render_check=True)
    env.reset(seed=3)
    env.step(1)
    twin = pickle.loads(pickle.dumps(env))
    assert repr(twin.step(0)) == repr(env.step(0))
    runs = [repr(list(play(copy, at_random(2), 5, seed=seed))) for copy, seed in [(env, 1), (twin, 1), (env, 2)]]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beta": 2}, "beta"),
        ({"penalty": -1}, "penalty"),
        ({"replacement": "best"}, "replacement"),
        ({"on_mismatch": "ignore"}, "on_mismatch"),
        ({"rsik": 0.1}, "no option 'rsik'"),
        ({"check": False}, "no option 'check'"),
        ({"shield": "x.shield", "risk": 0.1}, "not both"),
        ({"shield": 3}, "expected a shield"),
        ({"name": "Pendulum-v1"}, "nothing is unsafe"),
        ({"name": "Acrobot-v1"}, "nothing is named unsafe"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(vs.InputError, match=message):
        wrapped(**options)


def test_bad_actions_are_refused():
    env = wrapped(risk=0.1)
    env.reset()
    for action in 4, -1, 1.5, "up", None:
        with pytest.raises(vs.InputError, match="from 0 to 3"):
            env.step(action)
    for shares in [1], [0.5] * 4, [2, -1, 0, 0], [np.nan, 1, 0, 0], {7: 1}, None, 2, np.ones((4, 4)):
        with pytest.raises(vs.InputError, match="probabilit"):
            env.step_distribution(shares)
