"""What is saved comes back, in every format."""

import json
import random
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import ROOT
from random_models import mdps

import verishield as vs

FORMATS = "csv", "tsv", "parquet", "json", "npz", "drn", "umb", "tra"
TYPED = "json", "npz", "drn", "umb", "tra"
PROGRAM = """
mdp
module m x:[-1..5] init 0; b:bool;
[go] x=0 -> 1/3:(x'=1) + 2/3:(x'=2)&(b'=true);
[go] x=0 -> (x'=-1);
[] x=1 -> 0.1:(x'=3) + 0.9:(x'=0);
[] x=1 -> (x'=0);
[leak] x=2 -> 1e-400:(x'=3) + 1-1e-400:true;
[wait] x=2 -> true;
[back] x=3 -> (x'=0);
endmodule
label "bad" = x=3;
label "goal" = b;
rewards "time" x=1:2; [go] true:-0.5; endrewards
rewards "fuel" x=2:1e-7; endrewards
"""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def meaning(mdp, name=str):
    """Everything that a model says, by name."""
    layout, steps, rows = mdp.layout, mdp.goal_branches(), {}
    rewards = [mdp.rewards(reward) for reward in mdp.reward_sources if mdp.rewards(reward).any()]
    for state in range(mdp.states):
        marks = bool(mdp.unsafe[state]), bool(layout.terminal[state]), mdp.goal is not None and bool(mdp.goal[state])
        choices = {}
        for choice in layout.choices(state):
            branches = mdp.branches(choice)
            choices[name(layout.action_name(choice))] = {
                name(layout.states[mdp.target[b]]): (bounds, bool(steps[b]), [values[b] for values in rewards])
                for b, bounds in zip(branches, mdp.intervals.bounds(0, branches), strict=True)
            }
        rows[name(layout.states[state])] = marks, choices
    return rows, dict(zip(map(name, mdp.initial_states), np.round(mdp.initial_distribution, 12), strict=True))


def again(mdp, folder, suffix, **options):
    vs.save(mdp, folder / f"m.{suffix}")
    return vs.load(folder / f"m.{suffix}", **options)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=25)
@given(mdp=mdps())
def test_random_models(tmp_path_factory, suffix, mdp):
    name = repr if suffix in TYPED else str
    assert meaning(again(mdp, tmp_path_factory.mktemp("m"), suffix), name) == meaning(mdp, name)


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=12)
@given(
    names=st.lists(
        st.text("a7 0,;\"'=é\n[]-#", min_size=1, max_size=4).map(lambda t: f"{t}x".strip()),
        min_size=3,
        max_size=3,
        unique=True,
    ),
    p=st.floats(1e-300, 0.5) | st.fractions(Fraction(1, 10**30), Fraction(1, 2)),
    reward=st.floats(-1e30, 1e30),
)
def test_odd_names_and_numbers(tmp_path_factory, suffix, names, p, reward):
    a, b, c = names
    rows = {a: {b: [(p, c, reward), (1 - p, b, reward)], c: [(1, a, 0.0)]}, b: {a: [(1, a, 1.0)]}}
    mdp = vs.from_function(rows.__getitem__, {a: 0.25, b: 0.75}, unsafe=[c])
    assert meaning(again(mdp, tmp_path_factory.mktemp("m"), suffix)) == meaning(mdp)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_program_keeps_its_labels_variables_rewards_and_tiny_edge(write, tmp_path, suffix):
    source = write("a.prism", PROGRAM)
    mdp = again(
        vs.load(source, cut_off=False), tmp_path, suffix, unsafe='"bad" & !"goal"' if suffix == "csv" else "bad"
    )
    assert list(mdp.reward_sources) == ["time", "fuel"]
    assert mdp.successors("(x=2,b=true)", "leak")[
        "(x=3,b=true)" if suffix not in TYPED else mdp.layout.states[mdp.layout.state_index((3, True))]
    ] == Fraction(1, 10**400)
    if suffix in TYPED:
        mdp = vs.load(tmp_path / f"m.{suffix}", unsafe='x>2 & "bad"')
        assert vs.synthesise(mdp).allowed({"x": 2, "b": True}) == ("wait",)
        assert mdp.layout.states.find({"x": 5, "b": True}) is None
    cut = vs.load(source, unsafe="bad")
    assert meaning(again(cut, tmp_path, suffix)) == meaning(cut)


@pytest.mark.parametrize("suffix", FORMATS)
def test_intervals_survive_or_are_refused(tmp_path, suffix):
    low = np.array([[[0, Fraction(1, 3), Fraction(1, 10)]], [[0, 1, 0]], [[0, 0, 1]]])
    high = np.array([[[Fraction(1, 10**400), Fraction(9, 10), Fraction(2, 3)]], [[0, 1, 0]], [[0, 0, 1]]])
    mdp = vs.from_arrays(low, high=high, unsafe=[2])
    if suffix == "json":
        with pytest.raises(vs.InputError, match="no intervals"):
            again(mdp, tmp_path, suffix)
    else:
        assert meaning(again(mdp, tmp_path, suffix)) == meaning(mdp)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_state_that_was_cut_off_never_becomes_safe(write, tmp_path, suffix):
    vs.save(vs.load(write("a.prism", PROGRAM), unsafe="x=1"), tmp_path / f"m.{suffix}")
    mdp = vs.load(tmp_path / f"m.{suffix}", unsafe="bad")
    assert mdp.unsafe[mdp.layout.state_index("(x=1,b=false)")]
    assert mdp.unsafe[mdp.layout.state_index("(x=3,b=true)")]


@pytest.mark.parametrize("suffix", ["drn", "json"])
def test_a_rule_may_use_a_file_s_labels_and_variables(write, tmp_path, suffix):
    source, rule = write("a.prism", PROGRAM), 'G (x=1 => X !"bad")'
    vs.save(vs.load(source, cut_off=False), tmp_path / f"m.{suffix}")
    ours, theirs = vs.load(tmp_path / f"m.{suffix}", spec=rule), vs.load(source, spec=rule)
    assert meaning(ours) == meaning(theirs) == meaning(again(theirs, tmp_path, "npz"))


def test_what_other_tools_will_miss_is_said(write, tmp_path):
    with pytest.warns(UserWarning, match="too small for a double"):
        vs.save(vs.load(write("a.prism", PROGRAM), unsafe="bad"), tmp_path / "m.drn")
    with pytest.warns(UserWarning, match='"goal" is written as "source_goal"'):
        vs.save(vs.load(tmp_path / "a.prism", unsafe="bad", goal="x=1"), tmp_path / "m.npz")
    with warnings.catch_warnings(action="error"):
        vs.save(vs.load("gym:FrozenLake-v1"), tmp_path / "m.umb")


def test_gymnasium_s_own_table_as_json(tmp_path):
    import gymnasium

    env = gymnasium.make("FrozenLake-v1")
    (tmp_path / "p.json").write_text(json.dumps(env.unwrapped.P))
    assert meaning(vs.load(tmp_path / "p.json", unsafe="5,7,11,12", goal="s=15", initial="0"), repr) == meaning(
        vs.from_gymnasium(env), repr
    )


def test_a_user_s_own_arrays(tmp_path):
    from scipy import sparse

    transitions = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))
    expected = vs.from_arrays(transitions, unsafe=[3], initial=1, rewards=np.eye(4, 2))
    np.savez(tmp_path / "a.npz", P=transitions, unsafe=np.arange(4) == 3, initial=1, R=np.eye(4, 2))
    assert meaning(vs.load(tmp_path / "a.npz")) == meaning(expected)
    sparse.save_npz(tmp_path / "b.npz", sparse.csr_array(transitions.reshape(8, 4)))
    assert vs.load(tmp_path / "b.npz", {"layout": "sas"}, unsafe="3", initial="1").fingerprint == expected.fingerprint
    np.savez(tmp_path / "c.npz", P=transitions, usafe=[3])
    with pytest.raises(vs.InputError, match="usafe"):
        vs.load(tmp_path / "c.npz", unsafe="2")


def test_the_shielded_model_has_just_the_allowed_actions(cli, tmp_path):
    source = ROOT / "examples" / "bridge.csv"
    shield = vs.synthesise(vs.load(source))
    shield.save(tmp_path / "s.parquet")
    for option in ["--shielded"], ["--shield", tmp_path / "s.parquet"]:
        assert cli("convert", source, tmp_path / "m.drn", *option, "--json").json["shielded"]
        mdp = vs.load(tmp_path / "m.drn")
        assert all(mdp.actions(state) == shield.allowed(state) for state in shield.winning_region())
        assert cli("convert", source, tmp_path / "whole.drn").status == 0
    with pytest.raises(vs.InputError, match="needs memory"):
        vs.save(shield.mdp, tmp_path / "m.drn", shield=vs.synthesise(shield.mdp, risk=0.2))
    with pytest.raises(vs.InputError, match="another model"):
        vs.save(vs.load("gym:FrozenLake-v1"), tmp_path / "m.drn", shield=shield)
    assert cli("convert", source, source).status == cli("convert", source, tmp_path / "m.xyz").status == 2


def test_an_older_model_leaves_no_parts_behind(write, tmp_path):
    vs.save(vs.load(write("a.prism", PROGRAM), unsafe="bad"), tmp_path / "m.tra")
    mdp = vs.from_arrays(np.eye(2)[:, None], unsafe=[1])
    assert meaning(again(mdp, tmp_path, "tra")) == meaning(mdp)
    write("n.sta", "precious")
    with pytest.raises(vs.InputError, match="would be read as part"):
        vs.save(mdp, tmp_path / "n.tra")


@pytest.mark.parametrize("kernels", ["python", "native"])
def test_decimals_are_read_as_fractions_would(monkeypatch, kernels):
    from verishield.io.numerals import parse_number
    from verishield.model.decimals import exact_texts, read_decimals

    monkeypatch.setenv("VERISHIELD_KERNELS", kernels)
    draw = random.Random(0)

    def digits():
        return "".join(draw.choices("0001259", k=draw.choice([0, 1, 1, 2, 9, 15, 16, 17, 18, 19, 30])))

    tails = "", "", "", "e-5", "E+3", "e-20", "e18", "e-400", "e400", "e-310", "/3", "%"
    texts = [f"{draw.choice(['', '-', '+'])}{digits()}.{digits()}0{draw.choice(tails)}" for _ in range(2000)]
    table, expected = read_decimals(texts, lambda i: parse_number(texts[i])), list(map(parse_number, texts))
    assert [table[i] for i in range(len(texts))] == expected == list(map(parse_number, exact_texts(table)))
    assert table.signs().tolist() == [(value > 0) - (value < 0) for value in expected]
    for text in "1.2.3", ".", "1e", "-", "", "1e+", "0x1", "1 1", "nan":
        with pytest.raises(ValueError, match="not a number"):
            read_decimals([text], lambda _, text=text: parse_number(text))


@pytest.mark.parametrize("suffix", TYPED)
def test_states_of_several_words(write, tmp_path, suffix):
    declared = "".join(f"x{i}:[-5..{10**i}] init {10**i};" for i in range(9))
    updates = "&".join(f"(x{i}'=-{i % 6})" for i in range(9))
    mdp = vs.load(write("a.prism", f"mdp module m {declared} [] true -> {updates}; endmodule"), unsafe="x8<0")
    assert mdp.layout.states.words.shape[1] > 1
    assert np.array_equal(again(mdp, tmp_path, suffix).layout.states.words, mdp.layout.states.words)
