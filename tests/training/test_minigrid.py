import pickle

import gymnasium
import numpy as np
import pytest

import verishield as vs

minigrid = pytest.importorskip("minigrid")

WORLDS = "MiniGrid-LavaGapS6-v0", "MiniGrid-LavaCrossingS9N2-v0", "MiniGrid-DistShift2-v0"


def burns(env, episodes, check_masks=True):
    random, core, count = np.random.default_rng(0), env.unwrapped, 0
    for seed in range(episodes):
        (_, info), over = env.reset(seed=seed), False
        while not over:
            if check_masks:
                lava_ahead = getattr(core.grid.get(*core.front_pos), "type", None) == "lava"
                assert info["action_mask"].tolist() == [1, 1, not lava_ahead, 1, 1, 1, 1]
            _, reward, terminated, truncated, info = env.step(random.choice([0, 1, 2, 2, 2, 2, random.integers(7)]))
            count, over = count + (terminated and not reward), terminated or truncated
    return count


@pytest.mark.parametrize("name", WORLDS)
def test_only_the_step_into_lava_is_blocked_in_every_layout(name):
    env = gymnasium.make(name, max_episode_steps=80)
    assert burns(vs.ShieldWrapper(minigrid.wrappers.ImgObsWrapper(env)), 10) == 0
    assert burns(env, 10, check_masks=False) > 2


def test_a_layout_keeps_its_shield_and_the_wrapper_pickles():
    env, shields = vs.ShieldWrapper(gymnasium.make("MiniGrid-LavaGapS5-v0"), risk=0.1, observe_budget=True), {}
    for seed in range(30):
        assert env.reset(seed=seed)[0]["budget"] == pytest.approx(0.1)
        assert shields.setdefault(env.unwrapped.grid.encode().tobytes(), env.shield) is env.shield
    assert len(set(shields.values())) == len(shields) > 1
    assert burns(pickle.loads(pickle.dumps(env)), 3) == 0
    assert vs.compare(gymnasium.make("MiniGrid-LavaGapS5-v0"), episodes=5).rows[0].empirical == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_each_copy_of_a_vector_environment_has_the_shield_of_its_own_layout(kind):
    inner = gymnasium.make_vec(WORLDS[1], 2, kind, wrappers=[minigrid.wrappers.ImgObsWrapper], max_episode_steps=25)
    env, random, shields, replaced = vs.VectorShieldWrapper(inner), np.random.default_rng(0), set(), 0
    env.reset(seed=0)
    for _ in range(200):
        _, rewards, terminated, _, info = env.step(random.choice([0, 1, 2, 2, 2, 2], 2))
        assert not (terminated & (rewards == 0)).any()
        assert info["guaranteed"].all()
        shields, replaced = shields | set(env.shields), replaced + info["intervened"].sum()
    env.close()
    assert len(shields) > 8
    assert replaced > 5


def test_every_step_into_lava_is_unsafe_also_if_the_agent_survives_it():
    env = minigrid.wrappers.NoDeath(gymnasium.make("MiniGrid-LavaCrossingS9N3-v0"), ("lava",))
    env, random, core, pairs = vs.ShieldWrapper(env, beta=0), np.random.default_rng(0), env.unwrapped, set()
    for seed in range(6):
        env.reset(seed=seed)
        burning = False
        for _ in range(150):
            _, _, terminated, _, info = env.step(random.choice([0, 1, 2, 2, 2]))
            before, burning = burning, getattr(core.grid.get(*core.agent_pos), "type", None) == "lava"
            assert info["unsafe"] == burning
            pairs.add((before, burning))
            if terminated:
                break
    assert len(pairs) == 4


def test_a_shield_for_one_layout_is_refused_at_the_reset_that_draws_another():
    env = vs.ShieldWrapper(gymnasium.make(WORLDS[0]))
    env.reset(seed=0)
    other = vs.ShieldWrapper(gymnasium.make(WORLDS[0]), env.shield)
    assert other.reset(seed=0)[1]["guaranteed"]
    with pytest.raises(vs.MismatchError, match=r"from state \(\d, \d, \d\) by action 2"):
        other.reset(seed=1)
    assert other.reset(seed=0)[1]["guaranteed"]


def test_lava_that_appears_within_an_episode_stops_the_step_into_it():
    env = vs.ShieldWrapper(gymnasium.make("MiniGrid-LavaGapS7-v0"))
    env.reset(seed=0)
    env.step(1)
    core = env.unwrapped
    core.grid.set(*core.front_pos, minigrid.core.world_object.Lava())
    with pytest.raises(vs.MismatchError, match="has changed since the reset"):
        env.step(2)
    assert tuple(core.agent_pos) == (1, 1)
