"""A table of the user's own need not show its state, and the shield must not take what it shows for that."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import verishield as vs

SENSORS = {
    "distance": lambda cell: abs(cell - 2),
    "coarse": lambda cell: cell // 2,
    "mirror": lambda cell: 5 - cell,
    "blind": lambda cell: 0,
    "offset": lambda cell: cell - 1,
    "true": lambda cell: cell,
}


class Corridor(gymnasium.Env):
    """Cells 0 to 5. It starts in 2, and keeps its cell in the attribute that `holder` names."""

    action_space, observation_space, initial_state_distrib = Discrete(2), Discrete(6), np.eye(6)[2]

    def __init__(self, sensor="distance", holder="s"):
        self.P = {x: {0: [(1, max(x - 1, 0), 0, False)], 1: [(1, min(x + 1, 5), 0, False)]} for x in range(6)}
        self.sensor, self.holder = sensor, holder

    def enter(self, cell):
        setattr(self, self.holder, cell)
        return SENSORS[self.sensor](cell)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.enter(2), {}

    def step(self, action):
        return self.enter(self.P[getattr(self, self.holder)][action][0][1]), 0, False, False, {}


def corridor_shield():
    return vs.synthesise(vs.from_gymnasium(Corridor(), unsafe=[5]))


@pytest.mark.parametrize("given", ["unsafe", "shield", "both"])
@pytest.mark.parametrize("holder", ["s", "state", "cell"])
@pytest.mark.parametrize("sensor", SENSORS)
def test_the_function_for_the_state_is_followed(sensor, holder, given):
    core, shield, cells = Corridor(sensor, holder), None if given == "unsafe" else corridor_shield(), []
    options = {} if given == "shield" else {"unsafe": [5]}
    env = vs.ShieldWrapper(core, shield, state=lambda env: getattr(env.unwrapped, holder), **options)
    env.reset(seed=0)
    for _ in range(6):
        info = env.step(1)[4]
        assert (info["guaranteed"], info["unsafe"]) == (True, False)
        cells.append(getattr(core, holder))
    assert cells == [3, 4, 3, 4, 3, 4]


@pytest.mark.parametrize("sensor", ["distance", "coarse", "mirror", "blind"])
def test_an_attribute_and_an_observation_that_name_two_states_are_refused(sensor):
    with pytest.raises(vs.MismatchError, match=r"state cannot be told.*state="):
        vs.ShieldWrapper(Corridor(sensor), unsafe=[5]).reset()


@pytest.mark.parametrize("holder", ["s", "cell"])
@pytest.mark.parametrize("readings", [3, 6])
def test_a_belief_shield_runs_on_a_table_with_a_sensor_of_its_own(holder, readings):
    core, shield = (
        Corridor("coarse", holder),
        vs.synthesise(vs.with_observations(corridor_shield().mdp, SENSORS["coarse"])),
    )
    core.observation_space, cells = Discrete(readings), []
    env = vs.ShieldWrapper(core, shield, **{"modelled": Corridor} if readings == 6 else {})
    env.reset()
    for _ in range(4):
        assert env.step(1)[4]["guaranteed"]
        cells.append(getattr(core, holder))
    assert cells == [3, 4, 3, 4]


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("sensor", "space"), [("distance", Discrete(4)), ("offset", Discrete(6, start=-1))])
def test_where_the_observation_cannot_be_the_state_the_attribute_is(sensor, space, given):
    core, cells = Corridor(sensor), []
    core.observation_space = space
    env = vs.ShieldWrapper(core, corridor_shield()) if given else vs.ShieldWrapper(core, unsafe=[5])
    env.reset()
    for _ in range(4):
        env.step(1)
        cells.append(core.s)
    assert cells == [3, 4, 3, 4]


def test_that_the_observation_is_the_state_is_named():
    assert "its observation, is its state" in str(vs.ShieldWrapper(Corridor("true", "cell"), unsafe=[5]).guarantee)


def test_a_function_that_is_seen_to_give_another_state_is_refused():
    with pytest.raises(vs.MismatchError):
        vs.ShieldWrapper(Corridor("true"), unsafe=[5], state=lambda env: env.unwrapped.s // 2).reset()


def test_a_function_that_cannot_be_checked_is_named():
    def named(holder):
        env = vs.ShieldWrapper(Corridor("true", holder), unsafe=[5], state=lambda env: getattr(env.unwrapped, holder))
        env.reset()
        return any("gives the state of the table" in assumption for assumption in env.assumptions)

    assert (named("cell"), named("s")) == (True, False)


def test_decode_of_what_is_not_the_state_needs_the_class_named():
    envs, options = SyncVectorEnv([lambda: Corridor("mirror", "cell")]), {"decode": lambda seen: 5 - int(seen)}
    with pytest.raises(vs.MismatchError, match="modelled="):
        vs.VectorShieldWrapper(envs, corridor_shield(), **options).reset()
    shielded = vs.VectorShieldWrapper(envs, corridor_shield(), modelled=Corridor, **options)
    shielded.reset()
    assert [5 - shielded.step([1])[0][0] for _ in range(4)] == [3, 4, 3, 4]


def test_with_a_function_for_the_state_an_early_safe_ending_is_no_error():
    class Stop(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, _, info = self.env.step(action)
            return observation, reward, True, False, info

    env = vs.ShieldWrapper(Stop(gymnasium.make("FrozenLake-v1")), state=lambda env: env.unwrapped.s)
    env.reset(seed=0)
    assert env.step(3)[4]["unsafe"] is False


def test_a_lake_that_changes_its_mode_within_an_episode_needs_the_class_named():
    lakes = [gymnasium.make("FrozenLake-v1", success_rate=rate) for rate in (1 / 3, 0.8)]
    shield = vs.synthesise(vs.from_modes(list(map(vs.from_gymnasium, lakes))))

    def switched(**options):
        env = vs.ShieldWrapper(gymnasium.make("FrozenLake-v1"), shield, **options)
        env.reset(seed=0)
        env.unwrapped.P = lakes[1].unwrapped.P
        return env.step(3)[4]["guaranteed"]

    with pytest.raises(vs.MismatchError, match="modelled="):
        switched()
    assert switched(modelled=type(lakes[0].unwrapped))


def test_workers_forget_the_horizon_when_they_are_used_without_the_shield():
    def length(envs):
        envs.reset(seed=0)
        return next(step for step in range(1, 200) if envs.step([3, 3])[3][0])

    raw = gymnasium.make_vec("FrozenLake-v1", 2, vectorization_mode="async")
    short = vs.VectorShieldWrapper(raw, risk=0.1, horizon=5)
    assert [length(short), length(raw), length(vs.VectorShieldWrapper(raw)), length(short)] == [5, 100, 100, 5]
    raw.close()


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_subclass_of_a_vector_environment_cannot_change_actions(kind):
    class Turned(kind):
        def step(self, actions):
            return super().step(1 - np.asarray(actions, int))

    raw = Turned([lambda: Corridor("true")])
    envs = vs.VectorShieldWrapper(raw, unsafe=[5])
    envs.reset()
    with pytest.raises(vs.MismatchError, match="changes the action 0 to 1"):
        envs.step([0])
    assert raw.get_attr("s") == (2,)
    raw.close()


def test_masks_that_follow_no_convention_are_left_alone():
    class Odd(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"action_mask": None}

        def action_masks(self, state):
            return [False] * 4

    env = vs.ShieldWrapper(Odd(gymnasium.make("FrozenLake-v1")))
    env.reset(seed=0)
    assert env.step(3)[4]["action_mask"].tolist() == [0, 0, 0, 1]
