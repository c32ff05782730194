"""What a source marks unsafe stays unsafe, whatever else the user names, in every kind of source."""

import json
import re
import shlex

import gymnasium
import numpy as np
import pytest
from known_models import ROOT

import verishield as vs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CASES = ROOT / "tests" / "cases"
TWO = CASES / "two_hazards.prism"
FILES = "drn", "umb", "tra", "storm.tra", "npz", "json", "csv", "parquet"
P = np.array([[[0, 1, 0], [0, 0, 1], [1, 0, 0]], [[0, 1, 0]] * 3, [[0, 0, 1]] * 3])
FORK = "state,action,next_state,probability,unsafe,initial\n0,a,1,1,1,1\n0,b,2,1,0,1\n0,wait,0,1,0,1\n"
FORK += "1,wait,1,1,0,0\n2,wait,2,1,0,0\n"


def allowed(model, **options):
    mdp = vs.load(model, **options)
    return tuple(map(str, vs.synthesise(mdp).allowed(mdp.initial_states[0])))


def saved(mdp, folder, kind):
    vs.save(mdp, path := folder / f"m.{kind}", dialect="storm" if "storm" in kind else None)
    return path, ["(x=2)"] if kind in ("csv", "parquet") else "x=2"


def test_the_command_adds_to_the_label(cli, tmp_path):
    for options, actions in ([], ["wait"]), (["--only-unsafe"], ["a", "wait"]):
        assert cli("shield", TWO, "--unsafe", "x=2", *options, "-o", tmp_path / "s.csv").status == 0
        assert re.findall(r"\(x=0\),(\w+)", (tmp_path / "s.csv").read_text()) == actions
    assert cli("info", TWO, "--unsafe", "x=2", "--json").json["unsafe_states"] == 2
    assert cli("info", TWO, "--json").json["unsafe_states"] is None
    assert cli("convert", TWO, tmp_path / "m.drn", "--unsafe", "x=2").status == 0
    assert allowed(tmp_path / "m.drn") == ("wait",)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x=2", '"unsafe" | x=2'),
        ("x=2 // the ditch", '"unsafe" | x=2'),
        ("x<2 => false", '"unsafe" | (x<2 => false)'),
        ("x=1 ? false : x=2", '"unsafe" | (x=1 ? false : x=2)'),
        ('"unsafe" | x=2', '"unsafe" | x=2'),
        ('"unsafe" | x=0 => false', '"unsafe" | ("unsafe" | x=0 => false)'),
        ("ditch /* by its bare name */", '"unsafe" | "ditch"'),
    ],
)
def test_the_words_are_an_expression_for_all_that_is_unsafe(write, text, words):
    path = write("m.prism", TWO.read_text() + 'label "ditch" = x=2;')
    mdp = vs.load(path, unsafe=text)
    assert (mdp.specification.unsafe, allowed(path, unsafe=text)) == (words, ("wait",))
    assert vs.load(path, unsafe=words, only_unsafe=True).fingerprint == mdp.fingerprint
    assert vs.synthesise(vs.load(path, unsafe=text, lazy=True), "symbolic").allowed({"x": 0}) == ("wait",)


def test_an_error_points_into_the_user_s_own_text():
    with pytest.raises(vs.InputError, match="--unsafe:1:5: syntax error"):
        vs.load(TWO, unsafe="x=2 ) | (true")


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("label", ["unsafe", "Unsafe"])
def test_a_file_keeps_its_label(write, tmp_path, kind, label):
    source = write("m.prism", TWO.read_text().replace("unsafe", label))
    path, ditch = saved(vs.load(source, cut_off=False), tmp_path, kind)
    for model, named in (source, "x=2"), (path, ditch):
        assert allowed(model) == allowed(model, spec='G !"init" | "init"') == ("b", "wait")
        assert allowed(model, unsafe=named) == ("wait",)
        assert allowed(model, unsafe=named, only_unsafe=True) == ("a", "wait")
        assert allowed(model, spec='G !"init" | "init"', only_unsafe=True) == ("a", "b", "wait")
        assert allowed(model, spec=f'G !"{label}"', only_unsafe=True) == ("b", "wait")
        assert re.search(f'"{label}".*x=2', vs.load(model, unsafe=named).specification.unsafe)


@pytest.mark.parametrize("kind", FILES)
def test_a_state_that_was_cut_off_stays_unsafe(tmp_path, kind):
    path, ditch = saved(vs.load(TWO), tmp_path, kind)
    assert allowed(path, unsafe=ditch, only_unsafe=True) == ("wait",)
    assert allowed(path, spec='G !"init" | "init"', only_unsafe=True) == ("b", "wait")
    assert '"unsafe"' in vs.load(path, unsafe=ditch, only_unsafe=True).specification.unsafe


@pytest.mark.parametrize("own", [[1], np.arange(3) == 1, (P > 0) & (np.arange(3) == 1)])
def test_arrays_in_a_file_keep_theirs(tmp_path, own):
    np.savez(path := tmp_path / "m.npz", P=P, layout="sas", unsafe=own)
    assert allowed(path) == allowed(path, unsafe="unsafe") == allowed(path, unsafe="unsafe", only_unsafe=True)
    assert (allowed(path), allowed(path, unsafe="2")) == (("1", "2"), ("2",))
    assert allowed(path, unsafe="2", only_unsafe=True) == ("0", "2")
    assert vs.load(path, unsafe="2").specification.unsafe.endswith(", or 2")


def test_a_table_keeps_its_column(write):
    path = write("m.csv", FORK)
    assert (allowed(path, unsafe="2"), allowed(path, unsafe="2", only_unsafe=True)) == (("wait",), ("a", "wait"))
    assert allowed(path, unsafe="unsafe", only_unsafe=True) == ("b", "wait")
    assert vs.load(path, unsafe="2").specification.unsafe == "the column unsafe, or 2"
    with pytest.raises(vs.InputError, match="unknown label"):
        vs.load(path, spec='G !"unsafe"', only_unsafe=True)


def test_json_cannot_say_two_things_of_its_hazards(write):
    table = {"P": {s: {"a": [[1, s, 0, False]]} for s in range(3)}, "initial": [0], "unsafe": [1]}
    for more, cause in ({"labels": {"unsafe": [2]}}, "given twice"), ({"unsafe": [0, 0, 1]}, "could be a mask"):
        with pytest.raises(vs.InputError, match=cause):
            vs.load(write("m.json", json.dumps(table | more)))


def test_holes_stay_blocked():
    for only, actions in (False, (0, 2, 3)), (True, (0, 1, 2, 3)):
        lake = vs.load("gym:FrozenLake-v1", {"is_slippery": False}, unsafe="3", only_unsafe=only)
        assert (vs.synthesise(lake).allowed(1), vs.synthesise(lake).allowed(2)) == (actions, (0, 1, 3))


def test_a_pomdp_keeps_its_label(write):
    path = write("m.prism", TWO.read_text().replace("mdp", "pomdp observables x endobservables"))
    counts = [vs.load(path, unsafe="x=2", only_unsafe=only).fully_observed.unsafe.sum() for only in (False, True)]
    assert counts == [2, 1]


def test_every_mode_keeps_its_label(write):
    other = write("other.prism", TWO.read_text().replace("(x'=2)", "0.5:(x'=2) + 0.5:true"))
    assert allowed(TWO, modes=[other], unsafe="x=2") == ("wait",)
    bare = write("bare.prism", TWO.read_text().replace('"unsafe"', '"other"'))
    with pytest.raises(vs.InputError, match="the modes"):
        vs.load(bare, modes=[TWO], spec="G x<2")


@pytest.mark.parametrize("rule", ['G !"wet"', "G x!=k", "G[0,k] x=0"])
def test_a_rule_must_mean_the_same_in_every_mode(write, tmp_path, rule):
    path = write("m.prism", TWO.read_text() + 'const k; label "wet" = x=k;')
    with pytest.raises(vs.InputError, match="another meaning in k=2"):
        vs.load(path, {"k": 1}, modes=[{"k": 2}], spec=rule)
    assert allowed(path, constants={"k": 1}, modes=[{"k": 2}], spec="G x<2") == ("wait",)
    for k in 1, 2:
        vs.save(vs.load(path, {"k": k}), tmp_path / f"{k}.drn")
    with pytest.raises(vs.InputError, match="unknown label"):
        vs.load(tmp_path / "1.drn", modes=[tmp_path / "2.drn"], spec='G !"wet"')


def test_dropping_all_hazards_is_refused(cli):
    assert "give --unsafe or --spec" in cli("shield", TWO, "--only-unsafe").err
    assert cli("shield", TWO, "--only-unsafe", "--spec", "G x<2").status == 0


def test_a_further_hazard_that_matches_nothing_is_pointed_out(write, tmp_path):
    np.savez(tmp_path / "m.npz", P=P, layout="sas", unsafe=[1])
    drn, _ = saved(vs.load(TWO), tmp_path, "drn")
    for model, named in (
        (TWO, "x>2"),
        (drn, "x>2"),
        (write("m.csv", FORK), lambda _: False),
        (tmp_path / "m.npz", "s>2"),
    ):
        with pytest.warns(UserWarning, match="only the source's own hazards count"):
            assert len(vs.load(model, unsafe=named).warnings) == 1
    vs.save(vs.load(CASES / "offset.prism", unsafe="x=2"), short := tmp_path / "short.drn")
    assert "no episode reaches the states (3,)" in vs.load(short, unsafe=[(2,), (3,)]).warnings[0]
    assert "matches x>2" in vs.load(TWO, unsafe="x>2", lazy=True).warnings[0]
    assert vs.load(TWO, unsafe="x=2").warnings == vs.load(TWO, unsafe="x=2", lazy=True).warnings == []


def test_the_page_s_command_carries_the_option(cli, tmp_path):
    run = cli("report", TWO, "--unsafe", "x=2", "--only-unsafe", "--episodes", 10, "-o", tmp_path / "r.html", "--json")
    assert "--only-unsafe" in shlex.split(run.json["command"])


def test_a_mark_on_a_row_that_is_cut_is_refused(cli, write):
    run = cli("shield", CASES / "dropped_mark.csv")
    assert (run.status, "dropped_mark.csv:5: state pit, action stay" in run.err) == (2, True)
    assert allowed(CASES / "dropped_mark.csv", unsafe="pit") == ("wait",)
    marks = np.zeros(P.shape, bool)
    marks[1] = True
    cassandra = write("m.pomdp", "states: a pit actions: go T: go : * : pit 1 R: go : pit : * -100")
    steps = {"state": "ab", "action": "gg", "next_state": "bb", "unsafe": [0, 1], "terminal": [1, 1]}
    for read in [
        lambda: vs.load(write("m.csv", FORK.replace("2,wait,2,1,0", "2,wait,0,1,1")), terminal="2"),
        lambda: vs.from_arrays(P, "sas", unsafe=marks, terminal=[1]),
        lambda: vs.load(cassandra, unsafe="reward<=-100", terminal="pit"),
        lambda: vs.learn(steps, initial="a"),
        lambda: vs.learn(steps | {"next_state": "bc", "unsafe": [0, 0]}, unsafe="c", initial="a"),
    ]:
        with pytest.raises(vs.InputError, match="episodes end safely in"):
            read()


def test_a_terminal_state_that_only_unsafe_transitions_enter_may_mark_its_own_too():
    into = np.broadcast_to(np.arange(3) == 1, P.shape)
    assert vs.synthesise(vs.from_arrays(P, "sas", unsafe=into, terminal=[1])).allowed(0) == (1, 2)


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("FrozenLake8x8-v1", "adb505db1550a615"),
        ("CliffWalking-v1", "24517b619f6078f3"),
        ("Taxi-v4", "4ed0a29ff9b15e99"),
    ],
)
def test_gymnasium_s_own_tables_keep_the_fingerprints_that_stored_shields_have(name, fingerprint):
    assert vs.from_gymnasium(gymnasium.make(name)).fingerprint.startswith(fingerprint)
