"""MiniGrid's worlds in one line, and its two written models against the explored ones."""

import gymnasium
import numpy as np
import pytest
from scipy.stats import binomtest
from toys import attack

import verishield as vs

minigrid = pytest.importorskip("minigrid")
from minigrid.core.world_object import Lava  # noqa: E402
from minigrid.envs import DoorKeyEnv  # noqa: E402


def grid(name, **keywords):
    return gymnasium.make(f"MiniGrid-{name}-v0", **keywords)


def burnt(core, _):
    return getattr(core.grid.get(*core.agent_pos), "type", None) == "lava"


def test_three_actions():
    (env := grid("LavaGapS5")).unwrapped.action_space = gymnasium.spaces.Discrete(3)
    harms, replaced = attack(vs.ShieldWrapper(env), burnt, 600)
    assert (harms, replaced > 10) == (0, True)


def test_the_shield_cannot_cancel_the_slip():
    slipping = minigrid.wrappers.StochasticActionWrapper(grid("LavaGapS5"), 0.7)
    env, failed, slips = vs.ShieldWrapper(slipping, risk=0.2, horizon=15), 0, 0
    for seed in range(150):
        env.reset(seed=seed)
        ended = False
        while not ended:
            facing = env.unwrapped.agent_dir
            *_, terminated, truncated, info = env.step(2)
            slips += info["executed_action"] >= 2 and env.unwrapped.agent_dir != facing
            ended = terminated or truncated
        assert info["unsafe"] == burnt(env.unwrapped, 0)
        failed += info["unsafe"]
    assert (failed > 0, slips > 20) == (True, True)
    assert binomtest(failed, 150, 0.2, "greater").pvalue > 1e-3


class Furnace(DoorKeyEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.place_obj(Lava())


def test_a_door_a_key_and_lava():
    env = vs.ShieldWrapper(Furnace(size=6, max_steps=400))
    harms, replaced = attack(env, burnt, 1200, seed=1, likes=[0, 1, 2, 2, 3, 5])
    assert (harms, replaced > 5) == (0, True)
    assert "carrying" in env.model_state.fields


@pytest.mark.parametrize("name", ["5x5", "6x6", "Random-6x6"])
@pytest.mark.parametrize(
    "unsafe", [None, "reward<0", vs.when(lambda step: step.reward == -1)], ids=["own", "text", "when"]
)
def test_dynamic_obstacles(name, unsafe):
    env = vs.ShieldWrapper(grid(f"Dynamic-Obstacles-{name}"), unsafe=unsafe)
    harms, replaced = attack(env, lambda _, reward: reward < 0, 500)
    assert (harms, replaced > 50) == (0, True)


def test_the_model_of_obstacles_holds_the_exact_one_and_has_its_shield():
    (env := vs.ShieldWrapper(grid("Dynamic-Obstacles-5x5", n_obstacles=1))).reset(seed=0)
    exact = vs.synthesise(vs.from_env(grid("Dynamic-Obstacles-5x5", n_obstacles=1)))
    mdp, small = exact.mdp, env.shield.mdp

    def coarse(name):
        facing, (x, y), _, (ball,) = name
        ahead = tuple((np.array([(1, 0), (0, 1), (-1, 0), (0, -1)][facing]) + np.array([x, y])).tolist())
        return x, y, facing, ahead in ball or not set(ahead) <= {1, 2, 3}

    for name in (mdp.layout.states[state] for state in np.flatnonzero(~mdp.layout.terminal).tolist()):
        assert exact.allowed(name) == env.shield.allowed(coarse(name))
        for action in exact.allowed(name):
            assert set(map(coarse, mdp.successors(name, action))) <= small.successors(coarse(name), action).keys()
    assert min(mdp.weights[code] for code in range(len(mdp.weights))) < 1e-8  # an obstacle that finds no free cell


@pytest.mark.parametrize("name", ["LavaGapS6", "LavaCrossingS9N2", "DistShift1"])
def test_the_model_of_a_layout_is_the_explored_one(name):
    written, explored = vs.ShieldWrapper(grid(name)), vs.ShieldWrapper(grid(name), goal="reward>0")
    written.reset(seed=2), explored.reset(seed=2)
    pending, ours, theirs = [(written.model_state, explored.model_state)], written.shield, explored.shield
    for pose, state in pending:
        assert (pose, ours.allowed(pose)) == ((*state[1], state[0]), theirs.allowed(state))
        for action in ours.allowed(pose):
            pair = (*ours.mdp.successors(pose, action), *theirs.mdp.successors(state, action))
            pending += [pair] * (pair not in pending and ours.allowed(pair[0]) != ("<stay>",))
    assert len(pending) > 30
