"""`masks`, `covers` and a controller's own promises."""

import pickle
from dataclasses import replace
from itertools import compress

import gymnasium
import numpy as np
import pytest
from every_kind import EXAMPLES, KINDS, lake, ruled
from hypothesis import given
from hypothesis import strategies as st
from libraries import every_library, using
from random_models import mdps

import verishield as vs
from verishield.runtime.arrays import Index, Numpy

narrow_too = pytest.mark.parametrize("name", ["numpy", "torch", "jax", "jax, 32 bits"])


def allowed_by(shield, masks):
    return [tuple(a for a, ok in zip(shield.action_names, row, strict=True) if ok) for row in masks.tolist()]


@given(mdps())
def test_masks_are_the_allowed_actions_and_outside_the_region_the_least_risky(mdp):
    shield, bounds = vs.synthesise(mdp), vs.risk(mdp, exact=True)
    states = [mdp.layout.states[state] for state in np.flatnonzero(~mdp.layout.terminal)]
    masks, covers = shield.masks(states), shield.covers(states)
    for state, actions, covered in zip(states, allowed_by(shield, masks), covers, strict=True):
        assert covered == bool(shield.allowed(state))
        risks = {
            action: sum(
                p * bounds.below.at(mdp.layout.state_index(t)) for t, p in mdp.successors(state, action).items()
            )
            for action in mdp.actions(state)
        }
        least = {action for action, risk in risks.items() if risk == min(risks.values())}
        assert set(actions) == least if covered else least <= set(actions)
        assert all(risks[action] <= min(risks.values()) * (1 + 1e-5) for action in actions)


@narrow_too
def test_arrays_come_back_in_their_library_and_a_bad_index_is_outside(name):
    shield = vs.synthesise(lake())
    with using(name) as library:
        states = library.array([0, 3, 4, 5, 15, 16, -1, -16, 2**31 - 1, -(2**31)])
        masks, covers = library.compiled(shield.masks)(states), library.compiled(shield.covers)(states)
        assert type(masks) is type(covers) is type(states)
        assert covers.tolist() == [True, True, False, False, True] + [False] * 5
        assert allowed_by(shield, masks) == [(3,), (3,), (0,), *[(0, 1, 2, 3)] * 7]
        assert shield.covers(library.array(np.array([3, 255], np.uint8))).tolist() == [True, False]
        with pytest.raises(vs.InputError, match="whole numbers"):
            shield.masks(library.array([0.5]))


@narrow_too
@pytest.mark.parametrize("engine", ["graph", "symbolic"])
def test_rows_of_values(name, engine):
    mdp, unlisted = (vs.load(EXAMPLES / "braking.prism", {"TRACK": 30}, lazy=lazy) for lazy in (False, True))
    shield, actions = vs.synthesise(unlisted, engine), vs.ModelEnv(mdp).action_names
    states = [mdp.layout.states[state] for state in np.flatnonzero(~mdp.layout.terminal)]
    rows = [list(state.values()) for state in states]
    with using(name) as library:
        masks, covers = (
            shield.masks(library.array(rows), actions=actions),
            library.compiled(shield.covers)(library.array(rows)),
        )
        assert not shield.covers(library.array([[-1] * len(rows[0]), [10**9] * len(rows[0])])).any()
        with pytest.raises(vs.InputError, match=r"3 whole numbers|shape"):
            shield.masks(library.array([[0] * 7 if engine == "symbolic" else [0] * 3]), actions=actions)
    assert covers.tolist() == [bool(shield.allowed(state)) for state in states] == shield.covers(states).tolist()
    pairs = zip(states, allowed_by(vs.ModelEnv(mdp), masks), covers.tolist(), strict=True)
    assert all(set(actions) == set(shield.allowed(state)) for state, actions, covered in pairs if covered)
    assert 0 < sum(covers.tolist()) < len(states)


def test_a_vast_model_is_masked_without_its_states_and_a_file_without_its_model(tmp_path):
    for kind, states in ("symbolic, vast", [[1000, 1999], [1000, 10**6], [1000, 3]]), ("sure", [0, 1, 4]):
        shield = KINDS[kind][1](KINDS[kind][0]())
        shield.save(tmp_path / "x.shield")
        loaded = vs.load_shield(tmp_path / "x.shield")
        assert loaded.covers(states).tolist() == [True, True, False]
        actions = list(getattr(shield, "rules", range(4)))
        masks = loaded.masks(states, actions=actions)
        assert [tuple(compress(actions, row)) for row in masks[:2]] == [shield.allowed(state) for state in states[:2]]
        assert shield.mdp.is_listed == (kind == "sure")
        with pytest.raises(vs.InputError, match="needs the model"):
            loaded.controller()


def test_numbers_that_could_be_names_or_observations_are_refused():
    rows = {-1: {"up": {1: 1}, "down": {0: 1}}, 1: {"up": {0: 1}, "down": {-1: 1}}}
    shield = vs.synthesise(vs.from_function(rows.get, -1, unsafe={0}))
    shown = vs.ModelEnv(shield.mdp).reset()[0]
    with pytest.raises(vs.InputError, match="numbered=False for names"):
        shield.masks(np.array([1]))
    assert allowed_by(shield, shield.masks([-1, 1], numbered=False)) == [("up",), ("down",)]
    assert allowed_by(shield, shield.masks([shown], numbered=True)) == [("up",)]
    with pytest.raises(vs.InputError, match="numbered=False for names"):
        vs.synthesise(ruled()).controller().start(np.array([0]))


def test_tuples_and_words_are_names_too():
    rows = {(0, 0): {"a": {(0, 1): 1}, "b": {"pit": 1}}, (0, 1): {"a": {"pit": 1}, "b": {(0, 0): 1}}}
    shield = vs.synthesise(vs.from_function(rows.get, [(0, 0)], unsafe={"pit"}))
    assert allowed_by(shield, shield.masks(np.array([[0, 1], [0, 0], [1, 0]]))) == [("b",), ("a",), ("a", "b")]
    assert shield.covers(["pit", (0, 1)]).tolist() == [False, True]


@pytest.mark.parametrize("kind", ["budget", "rule", "belief"])
def test_a_shield_with_memory_has_no_masks_but_covers_starts(kind):
    shield = KINDS[kind][1](KINDS[kind][0]())
    with pytest.raises(vs.InputError, match="has memory"):
        shield.masks([0])
    assert shield.covers([0, 7], numbered=False).tolist() == [True, False]


@every_library
def test_the_guarantee_ends_with_a_blocked_action_an_unknown_step_or_the_horizon(name):
    for options in {}, {"risk": 0.01, "horizon": 30}:
        controller = vs.synthesise(lake(), **options).controller()
        with using(name) as library:
            memory = controller.start(library.array([1] * 5))
            actions, states = library.array([3, 1, 3, 9, -2]), library.array([2, 2, 9, 2, 2])
            assert controller.replace(memory, actions).tolist() == [3] * 5
            after = controller.step(memory, actions, states)
            assert after.guaranteed.tolist() == [True, False, False, False, False]
            assert memory.guaranteed.tolist() == [True] * 5
            again = controller.restart(after, library.array([0, 1, 0, 0, 0]), library.array([0] * 5))
            assert (again.guaranteed.tolist()[:3], again.steps.tolist()[:3]) == ([True, True, False], [1, 0, 1])
            with pytest.raises(vs.InputError, match="shape"):
                controller.step(memory, actions, states[:1])
    memory, seen = controller.start([0]), []
    for _ in range(32):
        memory = controller.step(memory, [3], [0])
        seen += memory.guaranteed.tolist()
    assert seen == [True] * 30 + [False] * 2


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_a_budget_refuses_less_than_float64_and_a_lottery_needs_its_numbers():
    controller = vs.synthesise(lake(), risk=0.1, lottery=True).controller()
    with pytest.raises(vs.InputError, match="give uniforms"):
        controller.start([0])
    with pytest.raises(vs.InputError, match="float64"):
        controller.start([0], np.zeros(1, np.float32))
    memory = controller.start([0], np.zeros(1))
    with pytest.raises(vs.InputError, match="float64"):
        controller.mask(memory._replace(budget=memory.budget.astype(np.float32)))
    with using("jax, 32 bits") as library, pytest.raises(vs.InputError, match="jax_enable_x64"):
        controller.start(library.array([0]), library.array([0.5]))
    with using("jax") as library:
        memory = controller.start(library.array([0]), library.array([0.5]))
    with using("jax, 32 bits"), pytest.raises(vs.InputError, match="jax_enable_x64"):
        controller.mask(memory)


def test_a_replacement_is_drawn_evenly_among_the_allowed():
    controller = vs.synthesise(vs.load("gym:CliffWalking-v1")).controller()
    uniforms = np.r_[np.arange(300) / 300, 1, -1, 7]
    replaced = controller.replace(controller.start([36] * 303), np.full(303, 1), uniforms)
    assert np.bincount(replaced[:300]).tolist() == [100, 0, 100, 100]
    assert 1 not in replaced


def test_only_a_shield_that_the_checker_accepts_has_a_controller():
    shield = vs.synthesise(lake())
    assert pickle.loads(pickle.dumps(shield.controller())).covers([0, 4]).tolist() == [True, False]
    forged = replace(shield, permitted=np.ones(shield.mdp.choices, bool), rank=None)
    for call in forged.controller, lambda: forged.masks([0]), lambda: forged.covers([0]):
        with pytest.raises(vs.InputError, match="checker rejects"):
            call()


def test_columns_follow_the_actions_that_are_named():
    controller = vs.synthesise(lake()).controller(actions=[3, 2, "wait", 1, 0])
    assert controller.mask(controller.start([0])).tolist() == [[True, False, False, False, False]]
    with pytest.raises(vs.InputError, match="no number for the model's action 0"):
        vs.synthesise(lake()).controller(actions=[3, 2, 1])


@given(st.integers(0, 10**6), st.lists(st.sampled_from([3, 2000, 2**31]), min_size=1, max_size=5))
def test_an_index_finds_its_rows_and_no_others(seed, spans):
    random = np.random.default_rng(seed)
    rows = np.unique(np.c_[tuple(random.integers(-span, span, 40) for span in spans)], axis=0)
    asked = np.r_[rows, rows + random.integers(-1, 2, rows.shape), random.permuted(rows, axis=0)]
    known = {tuple(row): place for place, row in enumerate(rows.tolist())}
    found = Index(list(rows.T), np.arange(len(rows)), -7).find(Numpy(), list(asked.T))
    assert found.tolist() == [known.get(tuple(row), -7) for row in asked.tolist()]


def test_a_symbolic_shield_has_the_environments_columns_or_asks_for_them(tmp_path):
    """The program's order of actions is out, home, refill."""
    mdp = vs.load(EXAMPLES / "rover.prism", {"N": 5}, lazy=True)
    (shield := vs.synthesise(mdp, "symbolic")).save(tmp_path / "x.shield")
    for unlisted in shield, vs.load_shield(tmp_path / "x.shield"):
        assert unlisted.covers([[2, 6]]).all()
        with pytest.raises(vs.InputError, match="give actions="):
            unlisted.masks([[2, 6]])
    assert vs.ModelEnv(mdp).action_names == shield.action_names == ("out", "refill", "home")
    assert shield.masks([[2, 6]]).tolist() == [[False, False, True]]


def test_a_state_whose_only_safe_action_has_no_column_is_not_covered(write):
    commands = "[left] x>0 -> (x'=x-1); [right] x<3 -> (x'=x+1); [rescue] x=6 -> (x'=1);"
    path = write("m.prism", f"mdp module m x:[0..6] init 1; {commands} endmodule")
    shield = vs.synthesise(vs.load(path, unsafe="x=5"), "symbolic")
    assert (shield.allowed(6), shield.action_names) == (("rescue",), ("left", "right"))
    assert shield.controller().start([[6], [1]]).guaranteed.tolist() == [False, True]


@every_library
def test_only_a_safe_ending_is_taken_for_the_transition_that_ends_an_episode(name):
    rows = {0: {"quit": [(1, 1, 0, True)], "on": {1: 1}}, 1: {"quit": {2: 1}, "on": {0: 1}}}
    controller = vs.synthesise(vs.from_function(rows.get, 0, unsafe={2})).controller()
    with using(name) as library:
        memory, actions = controller.start(library.array([0] * 4)), [controller.action_names.index("quit")] * 4
        after = controller.step(memory, actions, library.array([1, 1, 2, 9]), library.array([1, 0, 1, 1]))
    assert after.guaranteed.tolist() == [True, False, False, False]


def test_names_past_32_bits_are_asked_for_in_a_list():
    rows = {0: {"a": {2**40: 1}, "b": {1: 1}}, 2**40: {"a": {1: 1}, "b": {0: 1}}}
    shield = vs.synthesise(vs.from_function(rows.get, 0, unsafe={1}))
    assert [allowed_by(shield, shield.masks([state])) for state in rows] == [[("a",)], [("b",)]]
    with pytest.raises(vs.InputError, match="past 32 bits"):
        shield.masks(np.array([2**40]), numbered=False)


def test_columns_that_a_rule_shifts_must_be_named(write):
    commands = (
        "[cut] x=0 -> (x'=1); [go] x=0 -> (x'=2); [back] x=1 -> (x'=0); [rest] x=2 -> true; [jump] x=2 -> (x'=1);"
    )
    mdp = vs.load(write("m.prism", f"mdp module m x:[0..2]; {commands} endmodule"), spec="G x!=1")
    shield, names = vs.synthesise(mdp), vs.ModelEnv(mdp).action_names
    assert shield.action_names == names == ("cut", "go", "rest", "jump") != vs.ModelEnv(mdp.base).action_names
    with pytest.raises(vs.InputError, match=r"with the rule, and .*back.* without it"):
        shield.controller()
    controller = shield.controller(actions=names)
    assert controller.mask(controller.start([[2]])).tolist() == [[False, False, True, False]]
    assert shield.covers([[0], [1]]).tolist() == [True, False]


def test_an_ending_that_the_model_lacks_ends_the_guarantee():
    for spec in None, 'F<=15 "goal"':
        controller = vs.synthesise(vs.load("gym:CliffWalking-v1", spec=spec)).controller(numbered=False)
        after = controller.step(controller.start([36, 36]), [0, 0], [24, 24], [False, True])
        assert after.guaranteed.tolist() == [True, False]


def test_a_delivery_in_the_real_taxi_keeps_the_guarantee():
    env, controller = gymnasium.make("Taxi-v4").unwrapped, vs.synthesise(vs.load("gym:Taxi-v4")).controller()
    env.reset(seed=0)
    env.s = env.encode(0, 0, 4, 0)
    memory = controller.start([env.s])
    state, reward, terminated, *_ = env.step(5)
    assert (reward, controller.step(memory, [5], [state], [terminated]).guaranteed.tolist()) == (20, [True])
