"""Wrappers enforce a belief shield from actions and observations alone."""

import pickle
import runpy
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformObservation
from known_models import ROOT
from random_pomdps import Arrays

import verishield as vs
from verishield.gym.ponmdp import PONMDPEnv

CORRIDOR, DOORS = ROOT / "examples/corridor.prism", ROOT / "examples/doors.pomdp"


@pytest.fixture(scope="module")
def doors():
    return vs.load(DOORS, unsafe="reward<=-100")


def test_masks_are_those_of_the_definition_and_no_step_is_unsafe():
    steps = replaced = 0
    for seed in range(80):
        arrays, rng = Arrays.random(seed), np.random.default_rng(seed)
        pomdp, expected = arrays.load(), arrays.shield()
        if not (shield := vs.synthesise(pomdp)).initial_winning:
            continue
        env = vs.ShieldWrapper(vs.POMDPEnv(pomdp), shield)
        names = env.unwrapped.action_names
        seen, info = env.reset(seed=seed)
        support, ended = arrays.first()[env.unwrapped.name_of(seen)], env.unwrapped.state in arrays.terminal
        for _ in range(30):
            if ended:
                break
            assert env.unwrapped.state in support
            assert {names[a] for a in np.flatnonzero(env.action_masks())} == expected[support]
            seen, _, ended, _, info = env.step(rng.integers(len(names)))
            assert (env.unwrapped.state != 0, info["guaranteed"]) == (True, True)
            support = arrays.after(support, names[info["executed_action"]])[seen]
            steps, replaced = steps + 1, replaced + info["intervened"]
    assert steps > 500
    assert replaced > 100


def test_the_environment_draws_observations_as_the_file_says(doors):
    env = vs.POMDPEnv(doors)
    check_env(env, skip_render_check=True)
    assert env.name_of(env.reset(seed=0)[0]) is None
    seen = [env.name_of(env.step(0)[0]) for _ in range(3000)]
    assert set(seen) == {"silence", env.state.replace("tiger", "growl")}
    assert seen.count("silence") / 3000 == pytest.approx(0.6, abs=0.03)


def test_a_wrapper_makes_its_own_shield_and_survives_pickling(doors):
    env = vs.ShieldWrapper(vs.POMDPEnv(doors), observe_memory=True)
    assert env.observation_space.contains(env.reset(seed=1)[0])
    env = pickle.loads(pickle.dumps(env))
    rewards = {env.step(1)[1] for _ in range(200)}
    assert rewards == {-1, 10}


def test_an_impossible_observation_or_ending_is_an_error(doors, write):
    shield = vs.synthesise(doors)
    lying = vs.load(write("m.pomdp", DOORS.read_text().replace("0.6 0.", "0.4 0.1 0.5 #")), unsafe="reward<=-100")
    with pytest.raises(
        vs.MismatchError, match="by action listen, the model cannot go to tiger-left and show growl-right"
    ):
        vs.ShieldWrapper(vs.POMDPEnv(lying), shield, model=doors)
    world, causes = vs.POMDPEnv(lying), set()
    env = Opaque(world, show=world.name_of)
    env = vs.ShieldWrapper(env, shield, model=doors, actions=world.action_names)
    for seed in range(40):
        env.reset(seed=seed)
        try:
            for _ in range(50):
                env.step(seed % 2)
        except vs.InputError as error:
            causes |= {cause for cause in ("impossible", "cannot end the episode") if cause in str(error)}
    assert causes == {"impossible", "cannot end the episode"}
    env = vs.ShieldWrapper(vs.POMDPEnv(lying), shield, model=doors, on_mismatch="continue")
    env.reset(seed=0)
    assert [env.step(0)[4]["guaranteed"] for _ in range(100)][-1] is False


def test_the_true_state_of_a_tabular_environment_is_not_read():
    lake = gymnasium.make("FrozenLake8x8-v1")
    env = TransformObservation(lake, lambda cell: cell // 8, Discrete(8))
    env = vs.ShieldWrapper(env, vs.synthesise(vs.with_observations(vs.from_gymnasium(lake), lambda cell: cell // 8)))
    cells, rng = set(), np.random.default_rng(0)
    for seed in range(20):
        env.reset(seed=seed)
        for _ in range(100):
            _, reward, ended, _, _ = env.step(rng.integers(4))
            cells.add(int(lake.unwrapped.s))
            if ended:
                assert reward == 1
                assert env.reached_goal
                break
    assert len(cells) > 8


def test_copies_of_a_vector_environment_track_their_own_supports():
    pomdp = vs.load(CORRIDOR)
    copies = gymnasium.vector.SyncVectorEnv([partial(vs.POMDPEnv, pomdp, max_episode_steps=20)] * 4)
    env, rng, masks = vs.VectorShieldWrapper(copies), np.random.default_rng(0), set()
    env.reset(seed=0)
    for _ in range(200):
        _, _, ended, _, _ = env.step(rng.integers(env.single_action_space.n, size=4))
        assert not ended.any()
        masks.add(len(np.unique(env.action_masks(), axis=0)))
    assert max(masks) > 1


def test_what_would_be_no_guarantee_is_refused(doors):
    with pytest.raises(vs.InputError, match="sees the state"):
        vs.ShieldWrapper(vs.POMDPEnv(doors), vs.synthesise(doors.fully_observed))
    with pytest.raises(vs.InputError, match="beta"):
        vs.ShieldWrapper(vs.POMDPEnv(doors), beta=0.5)
    with pytest.raises(vs.InputError, match="POMDP"):
        vs.ModelEnv(doors)


def test_the_pon_mdp_shield_holds_wherever_the_change_point_is(capsys):
    example = runpy.run_path(str(ROOT / "examples/changing_sensor.py"))
    assert [line.split(": ")[1].split()[0] for line in capsys.readouterr().out.splitlines()] == ["50", "0"]
    shield, sensors = example["shield"], [example["working"], example["failing"]] * 2
    for first in range(1, 19):
        model = vs.PONMDP(example["moves"], sensors, example["rewards"], 40, [first, first + 1, 2 * first + 2], 0)
        env = vs.ShieldWrapper(PONMDPEnv(model), shield)
        env.reset(seed=first)
        assert max(env.step(1)[4]["state"] for _ in range(40)) < 5
