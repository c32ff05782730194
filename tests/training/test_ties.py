"""A shield is tied to the environment that runs: to its model, to each copy, and again at each reset."""

import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, TransformObservation
from known_models import ROOT
from scipy.stats import binomtest

import verishield as vs

ROWS = {0: {"left": {0: 0.5, 1: 0.5}, "down": {0: 0.5, 1: 0.5}, "right": {0: 0.5, 1: 0.5}, "up": {0: 1}}}


def lake(**keywords):
    return gymnasium.make("FrozenLake-v1", **keywords)


def shield_for(env, unsafe=None, **options):
    return vs.synthesise(vs.from_gymnasium(env, unsafe=unsafe), **options)


def infos(env, steps=300, seed=0):
    random, (_, info) = np.random.default_rng(seed), env.reset(seed=seed)
    yield info
    for _ in range(steps):
        _, _, terminated, truncated, info = env.step(random.integers(env.action_space.n))
        yield info
        if terminated or truncated:
            yield env.reset()[1]


def falls_of_copies(env, steps):
    """For each copy of a lake, the episodes that ended in a hole, and all that ended."""
    random, falls, episodes = np.random.default_rng(0), 0, 0
    env.reset(seed=0)
    for _ in range(steps):
        _, rewards, terminated, truncated, info = env.step(random.integers(4, size=env.num_envs))
        assert info["guaranteed"].all()
        fell = terminated & (rewards == 0)
        assert np.array_equal(info["unsafe"], fell)
        falls, episodes = falls + fell, episodes + (terminated | truncated)
    env.close()
    return falls, episodes


@pytest.mark.parametrize("given", ["object", "model", "file and model"])
def test_a_budget_for_other_probabilities_is_refused_however_it_is_given(given, tmp_path):
    shield = shield_for(lake(success_rate=0.98), risk=0.05)
    shield.save(tmp_path / "x.shield")
    ways = {
        "object": {"shield": shield},
        "model": {"model": shield.mdp, "risk": 0.05},
        "file and model": {"shield": tmp_path / "x.shield", "model": shield.mdp},
    }
    words = "from state 0 by action 0, the environment goes to 0 with probability 2/3, and the model with 0.99"
    with pytest.raises(vs.MismatchError, match=words):
        vs.ShieldWrapper(lake(), **ways[given])
    with pytest.raises(vs.MismatchError, match=f"copy 1: .*{words}"):
        vs.VectorShieldWrapper(SyncVectorEnv([partial(lake, success_rate=0.98), lake]), **ways[given])
    with pytest.raises(vs.MismatchError, match=words):
        vs.VectorShieldWrapper(vs.ModelVectorEnv(vs.from_gymnasium(lake()), 2), **ways[given])
    assert all(info["guaranteed"] for info in infos(vs.ShieldWrapper(lake(success_rate=0.98), **ways[given])))
    lenient = vs.ShieldWrapper(lake(), on_mismatch="continue", **ways[given])
    assert not any(info["guaranteed"] for info in infos(lenient))
    assert str(lenient.guarantee).startswith("Nothing is guaranteed")


def test_a_budget_needs_probabilities_inside_its_intervals_or_those_of_one_mode():
    base = vs.from_gymnasium(lake(success_rate=0.5))
    shield = vs.synthesise(vs.give_or_take(base, 0.1), risk=0.1)
    for env in lake(success_rate=0.6), lake(success_rate=0.4), vs.ModelEnv(vs.from_gymnasium(lake(success_rate=0.6))):
        vs.ShieldWrapper(env, shield)
    for env in lake(success_rate=0.6001), vs.ModelEnv(vs.from_gymnasium(lake(success_rate=0.6001))):
        with pytest.raises(vs.MismatchError, match="with probability"):
            vs.ShieldWrapper(env, shield)
    modes = vs.synthesise(vs.from_modes([base, vs.from_gymnasium(lake(success_rate=0.9))]), risk=0.1)
    vs.ShieldWrapper(lake(success_rate=0.9), modes)
    with pytest.raises(vs.MismatchError, match="with probability"):
        vs.ShieldWrapper(lake(success_rate=0.95), modes)


def test_a_sure_shield_needs_only_that_what_it_allows_holds_no_surprise():
    shield = shield_for(lake())
    elsewhere = ["SFFF", "FHFH", "HHHH", "HFFG"]  # it keeps the agent in the top row
    for env in lake(success_rate=0.98), lake(is_slippery=False), lake(desc=elsewhere):
        wrapped = vs.ShieldWrapper(env, shield)
        assert all(info["guaranteed"] and not info["unsafe"] for info in infos(wrapped))
        assert wrapped.assumptions == ()
    with pytest.raises(vs.MismatchError, match="from state 1 by action 3, the model cannot go to 2 and end"):
        vs.ShieldWrapper(lake(desc=["SFHF", "FHFH", "FFFH", "HFFG"]), shield)


def test_a_model_environment_with_other_constants_is_refused():
    dock = partial(vs.load, ROOT / "examples/dock.prism")
    dry, wet = dock({"slide": 0}), dock({"slide": 0.3})
    for engine in "graph", "symbolic":
        with pytest.raises(vs.MismatchError, match=r"from state .* by action .*, the model cannot go to"):
            vs.ShieldWrapper(vs.ModelEnv(wet), vs.synthesise(dock({"slide": 0}, lazy=True), engine))
    with pytest.raises(vs.MismatchError):
        vs.compare(vs.ModelEnv(wet), vs.synthesise(dry), episodes=1)
    assert vs.compare(vs.ModelEnv(dry), vs.synthesise(wet), episodes=20).rows[0].empirical == 1


WALK = """const int EDGE; const int LOW;
module walk x : [0..6] init 5; [down] x>0 -> (x'=x-1); [up] true -> (x'=min(x+1,6)); endmodule
formula shallow = x<=LOW;
label "unsafe" = x<=EDGE; label "low" = x<=LOW;"""


@pytest.mark.parametrize("atom", ['"low"', "shallow", "x<=LOW"])
def test_a_hazard_or_a_rules_label_that_moves_with_a_constant_is_a_difference(write, atom):
    walk = partial(vs.load, write("walk.prism", WALK))
    shield = vs.synthesise(walk({"EDGE": 0, "LOW": 2}, spec=f"G ({atom} => X !({atom}))"))
    assert all(info["guaranteed"] for info in infos(vs.ShieldWrapper(vs.ModelEnv(walk({"EDGE": 0, "LOW": 2})), shield)))
    with pytest.raises(vs.MismatchError, match=r"\(x=3\), where a label or a constant in the rule has another value"):
        vs.ShieldWrapper(vs.ModelEnv(walk({"EDGE": 0, "LOW": 3})), shield)
    with pytest.raises(vs.MismatchError, match=r"cannot go to \(x=2\) and end the episode"):
        vs.ShieldWrapper(vs.ModelEnv(walk({"EDGE": 2, "LOW": 2})), shield)


def test_the_environments_own_hazards_count_unless_the_wrapper_is_told_otherwise():
    cliff = partial(gymnasium.make, "CliffWalking-v1")
    careless = vs.synthesise(vs.from_gymnasium(cliff(), unsafe=3, only_unsafe=True))
    with pytest.raises(vs.MismatchError, match=r"state 36 by action 1.*unsafe \(cliff\).*only_unsafe=True"):
        vs.ShieldWrapper(cliff(), careless)
    env = vs.ShieldWrapper(cliff(), careless, only_unsafe=True)
    env.reset()
    assert env.step(1)[1] == -100
    assert str(env.guarantee) == "An agent that takes only allowed actions is never unsafe (unsafe: 3)."
    with pytest.raises(vs.MismatchError, match=r"go to 24, where it is unsafe \(cliff, or 24\)"):
        vs.ShieldWrapper(cliff(), shield_for(cliff()), unsafe=24)


def test_a_named_hazard_adds_to_the_environments_own(cli):
    dry = partial(lake, is_slippery=False)
    for shield in shield_for(dry(), unsafe=3), vs.ShieldWrapper(dry(), unsafe=3).shield:
        assert (shield.allowed(2), shield.allowed(1)) == ((0, 1, 3), (0, 2, 3))
    assert vs.ShieldWrapper(dry(), unsafe=3, only_unsafe=True).shield.allowed(1) == (0, 1, 2, 3)
    run = cli("shield", "gym:FrozenLake-v1", "--const", "is_slippery=false", "--unsafe", "3", "--why", "1", "1")
    assert "never unsafe (unsafe: hole, or 3)." in run.out
    assert "the action 1 is blocked" in run.out


@pytest.mark.parametrize("nothing", [lambda state: False, lambda s, a, t, reward: reward < -1e6])
def test_a_hazard_that_matches_nothing_draws_a_warning_although_there_are_others(nothing):
    with pytest.warns(UserWarning, match="the function <lambda>.*typo"):
        vs.ShieldWrapper(lake(), unsafe=nothing)


def test_a_function_of_rewards_is_not_trusted_with_other_rewards():
    def costly(state, action, next_state, reward):
        return reward < -5

    shield = shield_for(lake(is_slippery=False, reward_schedule=(1, -9, 0)), unsafe=costly)
    with pytest.raises(vs.MismatchError, match="it pays -9 and the model 0"):
        vs.ShieldWrapper(lake(is_slippery=False, reward_schedule=(1, -9, -9)), shield)
    vs.ShieldWrapper(lake(is_slippery=False, reward_schedule=(1, -9, -1)), shield, unsafe=costly)


def test_reach_avoid_is_checked_afresh_where_a_transition_is_missing():
    def model(onward):
        rows = {"a": {"on": onward}, "b": {"on": {"goal": 1}}, "goal": {"on": {"goal": 1}}}
        return vs.from_function(rows.get, "a", unsafe=[], goal={"goal"}, terminal={"goal"})

    mdp = model({"a": 0.5, "b": 0.25, "goal": 0.25})
    shield = vs.synthesise(mdp, reach_avoid=True)
    vs.ShieldWrapper(vs.ModelEnv(model({"a": 0.5, "b": 0.5})), shield)
    stuck = vs.from_function({"a": {"on": [(1, "a", 1)]}}.get, "a", unsafe=[], goal=[])
    vs.ShieldWrapper(vs.ModelEnv(stuck), vs.synthesise(mdp))
    with pytest.raises(vs.MismatchError, match="from state a, no allowed action ever leads to the goal"):
        vs.ShieldWrapper(vs.ModelEnv(stuck), shield)


def test_an_abstraction_is_compared_through_the_users_function():
    shield, named = vs.synthesise(vs.from_function(ROWS.get, 0, unsafe={1})), {"actions": list(ROWS[0])}
    holed = ["SFHF", "FHFH", "FFFH", "HFFG"]
    for read in lambda env: env.unwrapped.s // env.unwrapped.ncol, lambda env: env.get_wrapper_attr("s") // 4:
        assert vs.ShieldWrapper(lake(), shield, state=read, **named).assumptions == ()
        with pytest.raises(vs.MismatchError, match=r"from state 1 by action up, .* go to 2, where it is unsafe \(hole"):
            vs.ShieldWrapper(lake(desc=holed), shield, state=read, **named)
    with pytest.raises(vs.MismatchError, match="the model cannot go to 1"):
        vs.ShieldWrapper(lake(), shield, state=lambda env: env.unwrapped.s // 2, **named)
    for kind in SyncVectorEnv, AsyncVectorEnv:
        envs = kind([lambda: FlattenObservation(lake()), lambda: FlattenObservation(lake(desc=holed))])
        with pytest.raises(vs.MismatchError, match=r"copy 1: .*from state 1 by action up"):
            vs.VectorShieldWrapper(envs, shield, decode=lambda hot: hot.argmax() // 4, **named)
        envs.close()
    envs = gymnasium.wrappers.vector.FlattenObservation(SyncVectorEnv([partial(lake, desc=holed)] * 2))
    with pytest.raises(vs.MismatchError, match="from state 1 by action up"):
        vs.VectorShieldWrapper(envs, shield, decode=lambda hot: hot.argmax() // 4, **named)


class Row(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.row = 0
        return super().reset(**arguments)

    def step(self, action):
        result = super().step(action)
        self.row = result[0] // 4
        return result


def test_what_cannot_be_compared_is_named_and_the_environments_hazards_are_still_stopped():
    shield, named = vs.synthesise(vs.from_function(ROWS.get, 0, unsafe={1})), {"actions": list(ROWS[0])}
    env = vs.ShieldWrapper(Row(lake()), shield, state=lambda env: env.row, **named)
    assert all(info["guaranteed"] for info in infos(env))
    assert "It is assumed that the environment behaves as the model says" in str(env.guarantee)
    env = vs.ShieldWrapper(Row(lake(desc=["SFHF", "FHFH", "FFFH", "HFFG"])), shield, state=lambda env: env.row, **named)
    with pytest.raises(vs.MismatchError, match="from state 1 by action up, the environment can be unsafe"):
        list(infos(env))
    assert env.unwrapped.s == 1
    hidden = vs.ShieldWrapper(Opaque(lake()), shield_for(lake()))
    assert "no model can be read" in str(hidden.guarantee)
    assert "no model can be read" in repr(result := vs.compare(hidden, episodes=2))
    assert result.to_json()["assumptions"] == list(hidden.assumptions)


def test_a_belief_shield_is_compared_by_what_the_agent_sees():
    big = partial(gymnasium.make, "FrozenLake8x8-v1")
    shield = vs.synthesise(vs.with_observations(vs.from_gymnasium(big()), lambda cell: cell // 8))
    env = vs.ShieldWrapper(TransformObservation(big(), lambda cell: cell // 8, Discrete(8)), shield)
    assert env.assumptions == ()
    assert not any(info["unsafe"] for info in infos(env))
    with pytest.raises(vs.MismatchError, match=r"from state \d+ by action \d, the model cannot go to \d+ and show"):
        vs.ShieldWrapper(TransformObservation(big(), lambda cell: max(cell - 1, 0) // 8, Discrete(8)), shield)


def test_a_sensor_that_seldom_lies_is_caught_before_the_agent_acts_on_the_lie():
    class Lying(gymnasium.Wrapper):
        def step(self, action):
            cell, *rest = super().step(action)
            return cell - (cell > 0 and self.np_random.random() < 0.1), *rest

    shield = vs.synthesise(vs.with_observations(vs.from_gymnasium(lake()), lambda cell: cell))
    with pytest.raises(vs.MismatchError, match=r"step \d+"):
        list(infos(vs.ShieldWrapper(Lying(lake()), shield)))


class Shifting(gymnasium.Wrapper):
    """Each reset brings the next map, in a new table or by editing the old one."""

    def __init__(self, maps, in_place):
        super().__init__(lake(desc=maps[0], is_slippery=False, max_episode_steps=12))
        self.maps, self.in_place, self.resets = maps, in_place, 0

    def reset(self, **arguments):
        core, fresh = self.unwrapped, FrozenLakeEnv(desc=self.maps[self.resets % len(self.maps)], is_slippery=False)
        if self.in_place:
            core.desc[:] = fresh.desc
            for state, row in fresh.P.items():
                for action, outcomes in row.items():
                    core.P[state][action][:] = outcomes
        else:
            core.P, core.desc = fresh.P, fresh.desc
        self.resets += 1
        return super().reset(**arguments)


MAPS = [["SFF", "FHF", "FFG"], ["SHF", "FFF", "FFG"], ["SFF", "HFF", "FFG"]]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_reset_that_changes_the_map_brings_a_new_shield_or_a_refusal(in_place):
    env, shields = vs.ShieldWrapper(Shifting(MAPS, in_place)), set()
    for info in infos(env):
        assert info["guaranteed"]
        assert env.unwrapped.desc.flat[env.unwrapped.s] != b"H"
        shields.add(env.shield)
    assert len(shields) == 3
    for kind in SyncVectorEnv, AsyncVectorEnv:
        falls, episodes = falls_of_copies(vs.VectorShieldWrapper(kind([partial(Shifting, MAPS, in_place)] * 2)), 150)
        assert (falls.sum(), episodes.min() > 8) == (0, True)
    fixed = vs.ShieldWrapper(Shifting(MAPS, in_place), shield_for(lake(desc=MAPS[0], is_slippery=False)))
    fixed.reset()
    with pytest.raises(vs.MismatchError, match="from state 0 by action 2"):
        fixed.reset()
    with pytest.raises(vs.InputError, match="call reset"):
        fixed.step(2)


@pytest.mark.parametrize("side", [4, 40])
def test_a_table_that_is_edited_is_never_stepped_under_the_old_shield(side):
    desc = ["S" + "F" * (side - 1), *["F" * side] * (side - 2), "H" + "F" * (side - 2) + "G"]
    env = vs.ShieldWrapper(lake(desc=desc, is_slippery=False))
    env.reset()
    env.unwrapped.P[0][2][0] = 1.0, side * (side - 1), 0, True
    with pytest.raises(vs.MismatchError, match="what the action 2 does in state 0 has changed"):
        env.step(2)
    assert env.unwrapped.s == 0
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 0, 1]


def test_a_start_that_is_not_the_environments_own_is_compared_too():
    class StartsLow(gymnasium.Wrapper):
        def reset(self, **arguments):
            info = super().reset(**arguments)[1]
            self.unwrapped.s = 6
            return 6, info

    apart = ["SFF", "HHH", "SFF"], ["SFF", "HHH", "FFH"]
    shield = shield_for(lake(desc=apart[0], is_slippery=False))
    env = vs.ShieldWrapper(StartsLow(lake(desc=apart[1], is_slippery=False)), shield)
    with pytest.raises(vs.MismatchError, match="from state 7 by action 2"):
        env.reset()


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_each_distinct_copy_has_its_own_shield(kind):
    makers = [partial(lake, success_rate=rate, max_episode_steps=25) for rate in (0.98, 1 / 3, 0.98)]
    env = vs.VectorShieldWrapper(kind(makers), risk=0.05)
    first, second, third = env.shields
    assert first is third is not second
    for falls, episodes in zip(*falls_of_copies(env, 2500), strict=True):
        assert binomtest(int(falls), int(episodes), 0.05, "greater").pvalue > 1e-3


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_copies_with_random_maps_are_shielded_for_the_maps_that_they_have(kind):
    inner = gymnasium.make_vec("FrozenLake-v1", 4, kind, map_name=None, is_slippery=False)
    env = vs.VectorShieldWrapper(inner)
    for shield, cells in zip(env.shields, inner.get_attr("desc"), strict=True):
        assert shield.mdp.fingerprint == vs.from_gymnasium(lake(desc=cells, is_slippery=False)).fingerprint
    assert not falls_of_copies(env, 300)[0].any()


def test_one_hot_observations_need_no_decoding():
    inside = SyncVectorEnv([lambda: FlattenObservation(lake())] * 3)
    for inner in inside, gymnasium.wrappers.vector.FlattenObservation(SyncVectorEnv([lake] * 3)):
        assert not falls_of_copies(vs.VectorShieldWrapper(inner), 200)[0].any()


class Ledge(gymnasium.Env):
    """A table of the user's own, with no `s`. Its `step` is its own too."""

    action_space, observation_space, isd = Discrete(2), Discrete(4), np.eye(4)[0]

    def __init__(self, stride=1):
        self.P = {s: {0: [(1, 0, 0, False)], 1: [(1, t := min(s + stride, 3), 0, t == 3)]} for s in range(4)}

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        _, self.state, reward, ended = self.P[self.state][action][0]
        return self.state, reward, ended, False, {}


@pytest.mark.parametrize("read", [None, lambda env: env.unwrapped.state])
def test_a_table_of_the_users_own_is_compared_and_its_step_is_named_as_an_assumption(read):
    shield = shield_for(Ledge(), unsafe=3)
    env = vs.ShieldWrapper(Ledge(), shield, state=read)
    assert not any(info["unsafe"] for info in infos(env, 50))
    assert env.assumptions[0] == "the environment's own step does what its table, layout or model says"
    assert len(env.assumptions) == 1 + (read is None)  # with no function, where its state is must be assumed too
    with pytest.raises(vs.MismatchError, match="from state 0 by action 1, the model cannot go to 2"):
        vs.ShieldWrapper(Ledge(2), shield, state=read).reset()


def test_an_attribute_called_p_that_is_no_table_is_left_alone():
    env = Opaque(lake())
    env.P = [[0.5, 0.5], [0, 1]]
    assert all(info["guaranteed"] for info in infos(vs.ShieldWrapper(env, shield_for(lake())), 50))


def test_the_tie_survives_pickling():
    shield = shield_for(lake())
    env = pickle.loads(pickle.dumps(vs.ShieldWrapper(lake(is_slippery=False), shield)))
    assert env.reset()[1]["guaranteed"]
    env.unwrapped.P = FrozenLakeEnv(desc=["SHFF", "FHFH", "FFFH", "HFFG"]).P
    with pytest.raises(vs.MismatchError):
        env.reset()


def test_theorem_1s_bounds_are_given_only_for_the_models_own_probabilities():
    big = partial(gymnasium.make, "FrozenLake8x8-v1")
    shield, settings = shield_for(big(success_rate=0.9)), {"betas": [0.9], "horizon": 20, "episodes": 10}
    (own,), (other,) = (vs.compare(env, shield, **settings).rows for env in (big(success_rate=0.9), big()))
    assert other.worst_case == other.theorem_bound == pytest.approx(0.9**20)
    assert own.worst_case > 0.3


class Trapping(gymnasium.Wrapper):
    """Each reset moves a trap that the table knows nothing of."""

    trap = 1

    def __init__(self):
        super().__init__(lake(is_slippery=False, max_episode_steps=20))
        self.traps = {self.trap}

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.trap = int(self.np_random.choice([1, 2, 4, 8]))
        self.traps.clear()
        self.traps.add(self.trap)
        return result


@pytest.mark.parametrize("how", ["state", "step", "set", "label"])
def test_what_names_a_hazard_is_asked_anew_at_each_reset(how):
    inner = Trapping()
    options = {
        "state": {"unsafe": lambda state: state == inner.trap},
        "step": {"unsafe": lambda state, action, next_state, reward: next_state == inner.trap},
        "set": {"unsafe": inner.traps},
        "label": {"spec": 'G !"trap"', "labels": {"trap": lambda state: state == inner.trap}},
    }
    env, visited = vs.ShieldWrapper(inner, **options[how]), set()
    for info in infos(env):
        assert (env.unwrapped.s != inner.trap, info["guaranteed"]) == (True, True)
        visited.add(int(env.unwrapped.s))
    assert visited >= {1, 2, 4, 8}
    assert ("within an episode" in str(env.guarantee)) == (how != "set")


def test_a_hazard_that_moves_within_an_episode_is_stopped_or_counted():
    inner = Trapping()
    for options in {}, {"risk": 0.1}:
        env = vs.ShieldWrapper(inner, unsafe=lambda state: state == inner.trap, **options)
        while env.reset() and inner.trap == 1:
            pass
        inner.trap = 1
        if options:
            info = env.step(2)[4]
            assert (info["unsafe"], info["guaranteed"]) == (True, False)
        else:
            with pytest.raises(vs.MismatchError, match="the environment can be unsafe"):
                env.step(2)


@pytest.mark.parametrize("side", [4, 40])
def test_a_hole_that_appears_on_the_map_stops_the_step_into_it(side):
    env = vs.ShieldWrapper(
        lake(desc=["S" + "F" * (side - 1), *["F" * side] * (side - 2), "H" * side], is_slippery=False)
    )
    env.reset()
    env.unwrapped.desc[0, 1] = b"H"
    with pytest.raises(vs.MismatchError, match="has changed since the reset"):
        env.step(2)
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 0, 1]


def test_a_function_that_reads_a_wrapper_in_any_way_is_not_taken_for_one_of_the_state():
    shield, named = vs.synthesise(vs.from_function(ROWS.get, 0, unsafe={1}), risk=0.1), {"actions": list(ROWS[0])}
    inner = Row(lake())
    inner.reset()
    for read in lambda _: inner.row, lambda env: env.get_wrapper_attr("row"):
        assert len(vs.ShieldWrapper(inner, shield, state=read, **named).assumptions) == 1
    with pytest.raises(vs.MismatchError, match="with probability"):
        vs.ShieldWrapper(inner, shield, state=lambda _: inner.unwrapped.s // 4, **named)
    assert inner.row == 0


def test_a_model_of_the_observations_needs_no_function():
    def make(**keywords):
        return TransformObservation(lake(**keywords), lambda cell: cell // 4, Discrete(4))

    shield, named = vs.synthesise(vs.from_function(ROWS.get, 0, unsafe={1})), {"actions": list(ROWS[0])}
    assert not falls_of_copies(vs.VectorShieldWrapper(SyncVectorEnv([make] * 2), shield, **named), 50)[0].any()
    with pytest.raises(vs.MismatchError):
        vs.ShieldWrapper(make(desc=["SFHF", "FHFH", "FFFH", "HFFG"]), shield, **named)


def test_observations_from_a_step_of_the_users_own_are_not_guessed():
    class Rows(gymnasium.Wrapper):
        def step(self, action):
            cell, *rest = super().step(action)
            return cell // 8, *rest

    big = gymnasium.make("FrozenLake8x8-v1")
    env = vs.ShieldWrapper(Rows(big), vs.synthesise(vs.with_observations(vs.from_gymnasium(big), lambda s: s // 8)))
    assert all(info["guaranteed"] and not info["unsafe"] for info in infos(env))
    assert len(env.assumptions) == 1


def test_reach_avoid_names_the_environments_own_mask_as_an_assumption():
    class Masker(gymnasium.Wrapper):
        def action_masks(self):
            return [1, 0, 1, 1]

    assert "own mask" in str(vs.ShieldWrapper(Masker(lake(is_slippery=False)), reach_avoid=True).guarantee)
    assert vs.ShieldWrapper(Masker(lake(is_slippery=False))).assumptions == ()


def test_a_table_that_says_nothing_of_its_starts_can_be_told_them():
    env = Ledge()
    env.isd = None
    assert vs.ShieldWrapper(env, unsafe=3, initial=0).reset()[1]["guaranteed"]


def test_actions_may_be_named_in_an_array():
    env = vs.ShieldWrapper(lake(), actions=np.arange(4))
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [0, 0, 0, 1]
