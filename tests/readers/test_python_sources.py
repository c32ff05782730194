"""Arrays, functions and Gymnasium environments."""

from enum import Enum
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import verishield as vs

P = np.array([[[1, 0, 0], [0, 0.7, 0.3]], [[1 / 3, 1 - 1 / 3, 0], [0, 0, 1]], [[0, 0, 1], [0, 0, 1]]])


def changed(index, value):
    other = P.copy()
    other[index] = value
    return other


@pytest.mark.parametrize(
    ("transitions", "layout"),
    [
        (P.tolist(), None),
        (P.astype(np.float32), "sas"),
        (P.transpose(1, 0, 2), None),
        ([sparse.csr_array(P[:, a]) for a in range(2)], "ass"),
        (sparse.csr_matrix(P.reshape(6, 3)), "sas"),
        (sparse.coo_array(P), "sas"),
    ],
)
def test_every_form_of_array_gives_one_model(transitions, layout):
    mdp = vs.from_arrays(transitions, layout, unsafe=[2])
    assert mdp.fingerprint == vs.from_arrays(P, "sas", unsafe=[2]).fingerprint
    assert mdp.successors(1, 0) == {0: Fraction(1, 3), 1: Fraction(2, 3)}


@pytest.mark.parametrize(
    "unsafe", [2, "2", "s>1", {2}, np.array([2]), [False, False, True], lambda s: s == 2, {1: False, 2: True}]
)
def test_every_form_of_selection(unsafe):
    assert vs.from_arrays(P, unsafe=unsafe).unsafe.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("transitions", "options", "cause"),
    [
        (changed((0, 1, 2), np.nan), {}, r"P\[0, 1, 2\]: the probability is NaN"),
        (changed((0, 1, 2), np.inf), {}, "infinite"),
        (changed((0, 0, 2), -1e-17), {}, "negative"),
        (changed((0, 1, 2), 0.2), {}, "state 0, action 1: probabilities sum to 0.9,"),
        (changed((0, 1), 0), {}, "available="),
        (P[:, :, :2].T[:, :1], {}, "shape"),
        ([[[1], [1, 0]]], {}, "ragged"),
        (np.full((3, 3, 3), 1 / 3), {}, "fits both layouts"),
        (P, {"layout": "ass"}, "shape"),
        (P, {"unsafe": None}, "nothing is named unsafe"),
        (P, {"unsafe": [0, 0, 1]}, "could be a mask"),
        (P, {"unsafe": [True, False]}, "shape"),
        (P, {"unsafe": [-1]}, "unknown state -1"),
        (P, {"terminal": False}, "terminal takes states"),
        (P, {"initial": [0.5, 0.4, 0.0]}, "sum to 0.9,"),
        (P, {"rewards": np.zeros(2)}, "rewards has the shape"),
        (P, {"rewards": [np.nan, 0, 0]}, "NaN"),
        (P, {"rewards": sparse.eye_array(3)}, r"has the shape \(3, 3\)"),
    ],
)
def test_bad_arrays(transitions, options, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.from_arrays(transitions, **{"unsafe": [2]} | options)


@pytest.mark.parametrize("leak", [1e-17, 5e-324, np.float32(1e-45), np.finfo(np.longdouble).tiny])
def test_the_smallest_float_is_still_an_edge(leak):
    transitions = np.array([[[1, leak]], [[0, 1]]], type(leak))
    assert not vs.synthesise(vs.from_arrays(transitions, unsafe=[1])).initial_winning
    assert not vs.synthesise(vs.from_function(lambda _: {"a": {0: 1, 1: leak}}, 0, unsafe={1})).initial_winning


def test_a_float_near_no_small_fraction_is_its_own_value():
    p = 0.7071067811865476
    assert vs.from_arrays([[[p, 1 - p]], [[0, 1]]], unsafe=[1]).successors(0, 0)[0] == Fraction(p)


def grid(state):
    return {"right": {(state[0], min(state[1] + 1, 3)): 1}, "down": {(min(state[0] + 1, 2), state[1]): 1}}


PIT = np.arange(12).reshape(3, 4) == 7


@pytest.mark.parametrize(
    "unsafe", [(1, 3), {(1, 3)}, [(1, 3)], [[1, 3]], ((1, 3),), PIT, PIT.tolist(), np.argwhere(PIT)]
)
def test_a_function_takes_one_state_several_or_a_mask(unsafe):
    mdp = vs.from_function(grid, (0, 0), unsafe=unsafe)
    assert [mdp.layout.states[s] for s in np.flatnonzero(mdp.unsafe)] == [(1, 3)]


@pytest.mark.parametrize("unsafe", [3, np.int64(3), (3,), np.arange(4) == 3, [False] * 3 + [True], {0: 0, 3: 1}])
def test_a_function_on_numbers_takes_a_mask(unsafe):
    assert vs.from_function(lambda n: {"up": {n + 1: 1}}, 0, unsafe=unsafe).unsafe.tolist() == [False] * 3 + [True]


def test_states_need_only_be_hashable():
    light = Enum("Light", "OFF ON BURNT")
    moves = {light.OFF: {"on": {light.ON: 1}}, light.ON: {"on": {light.BURNT: 1}, "off": {light.OFF: 1}}}
    assert vs.synthesise(vs.from_function(moves.get, light.OFF, unsafe=light.BURNT)).allowed(light.ON) == ("off",)


@pytest.mark.parametrize(
    ("choices", "options", "cause"),
    [
        (None, {}, "expected a mapping"),
        ({}, {}, "no transitions"),
        ({"a": 1}, {}, "state 0, action a: expected"),
        ({"a": [(1, [0])]}, {}, "hashable"),
        ({"a": {0: 0.5}}, {}, "sum to 0.5,"),
        ({"a": {0: "half"}}, {}, "not a finite number"),
        ({"a": [(1, 0, np.inf)]}, {}, "reward"),
        ({"a": {0: 1}}, {"unsafe": np.array([0, 0, 1])}, "could be a mask"),
        ({"a": {0: 1}}, {"initial": np.zeros(2)}, "hashable"),
        ({"a": {0: 1}}, {"initial": []}, "initial"),
    ],
)
def test_bad_functions(choices, options, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.from_function(lambda _: choices, **{"initial": 0, "unsafe": {9}} | options)


def test_an_endless_function_meets_the_limit():
    with pytest.raises(vs.UndecidedError, match="limit of 100 states"):
        vs.from_function(lambda n: {"up": {n + 1: 1}}, 0, unsafe={-1}, limits=vs.Limits(states=100))


def test_repeated_successors_get_their_mean_reward():
    mdp = vs.from_function(lambda _: {"a": [(0.25, 0, 8), (0.75, 0, 0)]}, 0, unsafe={1})
    assert (mdp.successors(0, "a"), mdp.rewards().tolist()) == ({0: 1}, [2])


@pytest.mark.parametrize(
    ("name", "keywords", "penalty"),
    [("FrozenLake8x8-v1", {}, None), ("CliffWalking-v1", {"is_slippery": True}, -100), ("Taxi-v4", {}, -10)],
)
def test_the_real_environment_is_safe_under_the_shield(name, keywords, penalty):
    env, rng = gymnasium.make(name, **keywords), np.random.default_rng(0)
    shield, (state, _) = vs.synthesise(vs.from_gymnasium(env)), env.reset(seed=1)
    for _ in range(3000):
        state, reward, terminated, truncated, _ = env.step(int(rng.choice(shield.allowed(state))))
        assert reward != penalty
        assert reward > 0 or not terminated or state == 47
        if terminated or truncated:
            state, _ = env.reset()


def test_predicates_on_transitions():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    mdp = vs.from_gymnasium(env, unsafe=lambda s, a, t, r: a == 0, terminal=lambda s, a, t, r: t in (1, 4))
    assert (vs.synthesise(mdp).allowed(0), mdp.states) == ((1, 2, 3), 4)
    with pytest.raises(vs.InputError, match="a predicate takes"):
        vs.from_gymnasium(env, unsafe=lambda s, a: False)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.make("Blackjack-v1"), "no table P"),
        (lambda: gymnasium.wrappers.StickyAction(gymnasium.make("FrozenLake-v1"), 0.2), "StickyAction"),
    ],
)
def test_an_environment_that_its_table_does_not_describe_is_refused(make, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.from_gymnasium(make())
