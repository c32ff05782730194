"""The words or the function for a hazard must mean in the environment what they mean in the model."""

import pickle
from copy import deepcopy
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.spaces import Discrete

import verishield as vs

PROGRAM = """mdp
const int LIMIT;
module m x:[0..10]; [wait] true -> true; [go] x<10 -> (x'=x+1); endmodule
label "hot" = x>=LIMIT;
label "unsafe" = x=10;
"""
DOORS = Path(__file__).parents[2] / "examples" / "doors.pomdp"


@pytest.fixture
def line(tmp_path):
    (tmp_path / "line.prism").write_text(PROGRAM)
    return lambda limit, **options: vs.load(tmp_path / "line.prism", {"LIMIT": limit}, **options)


@pytest.mark.parametrize("options", [{}, {"risk": 0.01}, {"engine": "symbolic"}])
@pytest.mark.parametrize("words", ["x>=LIMIT", '"hot"', "hot"])
def test_hazards_are_read_under_the_constants_of_the_environment(line, words, options):
    shield = vs.synthesise(line(8, unsafe=words), **options)
    with pytest.raises(vs.MismatchError, match=r"x=4\), where it is unsafe .* under its own labels and constants"):
        vs.ShieldWrapper(vs.ModelEnv(line(4)), shield)
    for limit in 8, 9:
        assert vs.ShieldWrapper(vs.ModelEnv(line(limit)), shield).assumptions == ()


def test_such_hazards_are_counted_without_a_guarantee(line):
    env = vs.ShieldWrapper(vs.ModelEnv(line(4)), vs.synthesise(line(8, unsafe='"hot"')), on_mismatch="continue")
    env.reset()
    assert [env.step(1)[4]["unsafe"] for _ in range(4)] == [False, False, False, True]


def bare(tmp_path, extra=""):
    """The line with LIMIT=4, but with none of its labels."""
    (tmp_path / "bare.prism").write_text(PROGRAM.split("label")[0].replace("[wait]", f"{extra} [wait]"))
    return vs.ModelEnv(vs.load(tmp_path / "bare.prism", {"LIMIT": 4}, unsafe="x=10"))


@pytest.mark.parametrize("words", ["x>=LIMIT", '"hot" | (x>=LIMIT | x=9)'])
def test_a_label_that_the_environment_lacks_hides_no_other_hazard(line, tmp_path, words):
    with pytest.raises(vs.MismatchError, match="under its own labels and constants"):
        vs.ShieldWrapper(bare(tmp_path), vs.synthesise(line(8, unsafe=words)))


@pytest.mark.parametrize("options", [{"unsafe": 'x>=LIMIT & "hot"'}, {"spec": 'G (x<LIMIT & !"hot")'}])
def test_words_that_can_be_read_only_in_part_are_assumed_to_mean_the_same(line, tmp_path, options):
    assert "mean the same" in str(vs.ShieldWrapper(bare(tmp_path), vs.synthesise(line(8, **options))).guarantee)
    assert vs.ShieldWrapper(bare(tmp_path), vs.synthesise(line(8, unsafe='"hot"'))).assumptions == ()


def test_hazards_are_read_in_the_environment_of_an_abstraction(line, tmp_path):
    def tied(limit):
        shield = vs.synthesise(line(limit, unsafe="x>=LIMIT"))
        return vs.ShieldWrapper(bare(tmp_path, "y:bool;"), shield, state=lambda env: {"x": env.unwrapped.state["x"]})

    assert tied(4).assumptions == ()
    with pytest.raises(vs.MismatchError, match="under its own labels and constants"):
        tied(8)


def test_a_goal_is_read_under_them_too(line):
    shield = vs.synthesise(line(4, goal="x=LIMIT"), reach_avoid=True)
    vs.ShieldWrapper(vs.ModelEnv(line(4)), shield)
    with pytest.raises(vs.MismatchError, match="goal"):
        vs.ShieldWrapper(vs.ModelEnv(line(11)), shield)


class Paying(gymnasium.Env):
    """The action 1 pays one of the rewards."""

    observation_space = action_space = Discrete(2)
    initial_state_distrib = 1.0, 0.0

    def __init__(self, *rewards):
        back = [(1.0, 0, 0, False)]
        self.P = {0: {0: back, 1: [(1 / len(rewards), 1, paid, False) for paid in rewards]}, 1: {0: back, 1: back}}


def costly(state, action, successor, reward):
    return reward < -5


WORLDS = {"table": lambda env: env, "model": lambda env: vs.ModelEnv(vs.from_gymnasium(env, unsafe=[]))}


@pytest.mark.filterwarnings("ignore:.*typo")
@pytest.mark.parametrize(
    ("world", "ours", "theirs", "hidden"),
    [("model", [0], [-10], False), ("table", [0], [-10], True), ("table", [-1, 1], [-10, 10], False)],
)
def test_a_function_of_rewards_vouches_only_for_the_rewards_that_it_saw(world, ours, theirs, hidden):
    model = vs.from_gymnasium(Paying(*ours), unsafe=costly)
    shield = pickle.loads(pickle.dumps(vs.synthesise(vs.with_observations(model, int) if hidden else model)))
    vs.ShieldWrapper(WORLDS[world](Paying(*ours)), shield)
    with pytest.raises(vs.MismatchError, match="pays -10 and the model 0"):
        vs.ShieldWrapper(WORLDS[world](Paying(*theirs)), shield)


@pytest.mark.filterwarnings("ignore:.*typo")
def test_the_rewards_of_each_mode_are_vouched_for():
    shield = vs.synthesise(vs.from_modes([vs.from_gymnasium(Paying(paid), unsafe=costly) for paid in (1, 2)]))
    vs.ShieldWrapper(Paying(2), shield)
    with pytest.raises(vs.MismatchError, match="pays -10"):
        vs.ShieldWrapper(Paying(-10), shield)


@pytest.mark.filterwarnings("ignore:.*typo")
def test_a_test_of_rewards_is_put_to_those_of_the_environment(tmp_path):
    def tied(cost):
        text = DOORS.read_text().replace("R: listen : * : * : * -1", f"R: listen : * : * : * {cost}")
        (tmp_path / "doors.pomdp").write_text(text)
        world = vs.POMDPEnv(vs.load(tmp_path / "doors.pomdp", unsafe="reward<=-1000"))
        return vs.ShieldWrapper(world, vs.synthesise(vs.load(DOORS, unsafe="reward<=-100")))

    assert tied(-2).assumptions == ()
    with pytest.raises(vs.MismatchError, match="pays -100 and the model -1"):
        tied(-100)


class TrapLake(FrozenLakeEnv):
    trap = 3

    def reset(self, *, seed=None, options=None):
        self.trap = options["trap"]
        return super().reset(seed=seed)

    def is_trap(self, state):
        return state == self.trap


def test_a_copy_whose_function_still_reads_the_original_is_refused():
    lake = TrapLake(is_slippery=False)
    for function in lambda state: state == lake.trap, lambda state: lake.is_trap(state):
        twin = deepcopy(vs.ShieldWrapper(lake, unsafe=function))
        twin.reset(options={"trap": 3})
        with pytest.raises(vs.MismatchError, match="reads trap from another environment"):
            twin.reset(options={"trap": 1})
    twin = deepcopy(vs.ShieldWrapper(lake, unsafe=lake.is_trap))
    assert twin.reset(options={"trap": 1})[1]["action_mask"].tolist() == [1, 1, 0, 1]


def test_the_functions_of_a_model_are_assumed_to_stand():
    lake = TrapLake(is_slippery=False)
    plain = vs.from_gymnasium(lake)
    ruled = vs.with_spec(plain, 'G !"trap"', labels={"trap": lake.is_trap})
    models = plain, ruled, vs.from_gymnasium(lake, unsafe=lake.is_trap)
    assert ["same answers now" in str(vs.ShieldWrapper(lake, model=m).guarantee) for m in models] == [False, True, True]
