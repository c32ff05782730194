"""A mask is a mask in any container, and a name that matches nothing is never dropped in silence."""

from collections import deque
from enum import Enum

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import verishield as vs

pd = pytest.importorskip("pandas")

FLAGS = [False, False, False, True]
LINE = np.array([[np.eye(4)[s], np.eye(4)[min(s + 1, 3)]] for s in range(4)])
STEPS = {"state": [0, 1, 2, 0, 1, 2], "action": [0, 0, 0, 1, 1, 1], "next_state": [0, 1, 2, 1, 2, 3]}


def line(state):
    return {0: {state: 1}, 1: {min(state + 1, 3): 1}}


def tensor(values):
    return pytest.importorskip("torch").tensor(values)


def unsafe_in(mdp):
    return {int(name) for name in map(mdp.layout.states.__getitem__, np.flatnonzero(mdp.unsafe)) if name != "<unsafe>"}


def through_rule(base, given):
    ruled = vs.with_spec(base, 'G !"wet"', labels={"wet": given})
    return {ruled.layout.states[s].state for s in np.flatnonzero(ruled.unsafe)}


def kept_reachable(given):
    conditions = vs.synthesise(vs.from_arrays(LINE, unsafe=[]), keep_reachable=given).conditions
    return {int(state) for mask in conditions.keep_reachable.values() for state in np.flatnonzero(mask)}


def through_table(given, folder):
    vs.save(vs.from_arrays(LINE, unsafe=[]), folder / "m.csv")
    return unsafe_in(vs.load(folder / "m.csv", unsafe=given))


def through_gymnasium(given, _):
    env = gymnasium.Env()
    env.P = {s: {a: [(1.0, t, 0, False) for t in row] for a, row in line(s).items()} for s in range(4)}
    return unsafe_in(vs.from_gymnasium(env, unsafe=given, initial=0))


TAKERS = {
    "arrays": lambda given, _: unsafe_in(vs.from_arrays(LINE, unsafe=given)),
    "initial": lambda given, _: set(vs.from_arrays(LINE, unsafe=[], initial=given).initial_states),
    "function": lambda given, _: unsafe_in(vs.from_function(line, 0, unsafe=given)),
    "gymnasium": through_gymnasium,
    "table": through_table,
    "learn": lambda given, _: unsafe_in(vs.learn(STEPS, unsafe=given, initial=0)),
    "label": lambda given, _: through_rule(vs.from_arrays(LINE, unsafe=[]), given),
    "label on names": lambda given, _: through_rule(vs.from_function(line, 0, unsafe=[]), given),
    "keep_reachable": lambda given, _: kept_reachable(given),
}
SELECTIONS = {
    "list": lambda: FLAGS,
    "tuple": lambda: tuple(FLAGS),
    "deque": lambda: deque(FLAGS),
    "iterator": lambda: iter(FLAGS),
    "numpy's Booleans": lambda: list(np.array(FLAGS)),
    "objects": lambda: np.array(FLAGS, object),
    "mapping": lambda: dict(enumerate(FLAGS)),
    "its values": lambda: dict(enumerate(FLAGS)).values(),
    "series": lambda: pd.Series(FLAGS),
    "nullable series": lambda: pd.Series(FLAGS, dtype="boolean"),
    "series of objects": lambda: pd.Series(FLAGS, dtype=object),
    "arrow series": lambda: pd.Series(FLAGS, dtype="bool[pyarrow]"),
    "series by state": lambda: pd.Series(FLAGS).rename_axis("state")[::-1],
    "index": lambda: pd.Index(FLAGS),
    "frame of one column": lambda: pd.DataFrame({"wet": FLAGS}),
    "tensor": lambda: tensor(FLAGS),
    "list of tensors": lambda: list(tensor(FLAGS)),
    "series of states": lambda: pd.Series(range(4))[FLAGS],
    "tensor of states": lambda: tensor([3]),
    "generator of states": lambda: (state for state in range(4) if FLAGS[state]),
}
AMBIGUOUS = {
    "numbers": lambda: [0, 0, 0, 1],
    "tuple of numbers": lambda: (0, 0, 0, 1),
    "series of floats": lambda: pd.Series([0.0, 0, np.nan, 1]),
    "mixed": lambda: (False, 0, 0, True),
    "with a gap": lambda: pd.Series([False, None, False, True], dtype="boolean"),
    "mapping with a gap": lambda: {0: False, 3: None},
    "masked": lambda: np.ma.array(FLAGS, mask=FLAGS),
    "sorted series": lambda: pd.Series(FLAGS)[::-1],
    "frame": lambda: pd.DataFrame({0: FLAGS, 1: FLAGS}),
    "grid": lambda: np.reshape(FLAGS, (2, 2)),
    "short": lambda: (False, False),
    "set": lambda: set(FLAGS),
    "sparse": lambda: sparse.csr_array([FLAGS]),
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("form", SELECTIONS)
def test_every_container_selects_the_same_state(tmp_path, taker, form):
    assert TAKERS[taker](SELECTIONS[form](), tmp_path) == {3}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("form", AMBIGUOUS)
def test_what_could_mean_two_things_is_refused(tmp_path, taker, form):
    with pytest.raises(vs.InputError):
        TAKERS[taker](AMBIGUOUS[form](), tmp_path)


def test_the_words_say_which_states_a_mask_selects():
    for given in pd.Series(FLAGS), tuple(FLAGS), dict(enumerate(FLAGS)), iter(FLAGS):
        assert vs.from_function(line, 0, unsafe=given).specification.unsafe == "states [3]"


def test_nested_lists_mark_transitions():
    marks = np.zeros(LINE.shape, bool)
    marks[1, 1, 2] = True
    assert vs.synthesise(vs.from_arrays(LINE, unsafe=marks.tolist())).allowed(1) == (0,)


def cave(state):
    return {"dig": {"pit": 1}, "swim": {"lava": 1}, "wait": {state: 1}}


def test_named_states_go_by_a_series_index_and_never_by_position(write):
    wet = pd.Series({"pit": True, "home": False, "lava": True})
    table = write("m.csv", "state,action,next_state,probability\nhome,dig,pit,1\nhome,swim,lava,1\nhome,wait,home,1\n")
    for read in lambda x: vs.from_function(cave, "home", unsafe=x), lambda x: vs.load(table, unsafe=x, initial="home"):
        assert vs.synthesise(read(wet)).allowed("home") == ("wait",)
        for given in wet.to_numpy(), wet.astype(int):
            with pytest.raises(vs.InputError, match=r"no entry for the state|could be a mask"):
                read(given)


def test_states_may_be_booleans():
    def switches(state):
        return {0: {(not state[0], state[1]): 1}, 1: {(state[0], not state[1]): 1}}

    for given in (True, False), [(True, False)], {(True, False)}:
        mdp = vs.from_function(switches, (False, False), unsafe=given)
        assert [mdp.layout.states[s] for s in np.flatnonzero(mdp.unsafe)] == [(True, False)]
    assert vs.from_function(lambda on: {0: {not on: 1}}, False, unsafe=[True]).unsafe.tolist() == [False, True]


@pytest.mark.parametrize("name", ["Pit", " pit", "PIT", '"pit"', "pit,well"])
def test_a_near_miss_is_refused(name):
    steps = {"state": ["home"] * 2, "action": ["dig", "swim"], "next_state": ["pit", "lava"]}
    for read in [
        lambda: vs.from_function(cave, "home", unsafe={"lava", name}),
        lambda: vs.learn(steps, unsafe=["lava", name], initial="home"),
        lambda: vs.learn(steps, support=steps, unsafe=["lava", name], terminal=["pit"], initial="home"),
        lambda: vs.with_spec(vs.from_function(cave, "home", unsafe="lava"), 'G !"x"', labels={"x": {"lava", name}}),
    ]:
        with pytest.raises(vs.InputError, match="is 'pit' meant"):
            read()


def test_other_spellings_are_refused():
    light = Enum("Light", "ON BURNT")
    for read, cause in [
        (lambda: vs.from_function(line, 0, unsafe="3"), "is 3 meant"),
        (lambda: vs.from_function(line, 0, unsafe="s>2"), "not an expression"),
        (lambda: vs.from_function(lambda _: {0: {light.BURNT: 1}}, light.ON, unsafe="burnt"), "BURNT"),
        (lambda: vs.with_spec(vs.from_function(cave, "home", unsafe="lava"), 'G !"Pit"'), "is 'pit' meant"),
        (lambda: vs.learn(STEPS, unsafe="s>2", initial=0), "not an expression"),
    ]:
        with pytest.raises(vs.InputError, match=cause):
            read()


def test_a_state_out_of_reach_is_legitimate_but_pointed_out():
    with pytest.warns(UserWarning, match="no episode reaches the states pitt, swamp. Is pit meant") as caught:
        mdp = vs.from_function(cave, "home", unsafe={"lava", "swamp", "pitt"})
    assert ([str(warning.message) for warning in caught], caught[0].filename) == (mdp.warnings, __file__)
    with pytest.warns(UserWarning, match="the label x: no episode reaches the states bog") as caught:
        ruled = vs.with_spec(mdp, 'G !"x"', labels={"x": ["pit", "bog"]})
    assert (len(caught), len(ruled.warnings)) == (1, 2)


def test_a_predicate_that_matches_nothing_is_a_python_warning():
    for read in [
        lambda: vs.from_function(line, 0, unsafe=lambda s: s > 3),
        lambda: vs.from_arrays(LINE, unsafe=lambda s: s > 3),
        lambda: vs.learn(STEPS, unsafe=lambda s: s > 3, initial=0),
        lambda: vs.load("gym:FrozenLake-v1", unsafe="s>99", only_unsafe=True),
    ]:
        with pytest.warns(UserWarning, match="Is that a typo"):
            read()
