"""Files as PRISM, umbi, pomdp-solve and pandas write them."""

import gzip
import lzma
import shutil
from fractions import Fraction

import numpy as np
import pytest
from known_models import ROOT
from scipy import sparse

import verishield as vs
from verishield.formats.exchange.bundle import read_bundle

FILES = ROOT / "tests/cases/files"


def rows(mdp):
    """Each state's distributions, whatever their actions are called."""
    names = [str(mdp.layout.states[s]) for s in range(mdp.states)]
    ends = [
        (sorted((names[t], p) for t, p in mdp.distribution(c).items()) for c in mdp.layout.choices(s))
        for s in range(mdp.states)
    ]
    return {name: sorted(each) for name, each in zip(names, ends, strict=True)}


@pytest.mark.parametrize("name", ["walk.pexp", "walk_rows.tra", "walk_by_umbi.umb"])
def test_each_export_is_the_walk(name):
    mdp, walk = vs.load(FILES / name, cut_off=False), vs.load(FILES / "walk.prism", cut_off=False)
    assert mdp.counts() == {"states": 10, "choices": 16, "transitions": 24}
    assert name == "walk_rows.tra" or rows(mdp).keys() == rows(walk).keys()
    assert vs.risk(vs.load(FILES / name, unsafe='"goal"', only_unsafe=True)).upper == pytest.approx(0)
    if name == "walk.pexp":
        assert [sorted(each.rewards(paid).tolist()) for each, paid in ((mdp, "a"), (mdp, "reward1"))] == [
            sorted(walk.rewards(paid).tolist()) for paid in ("a", "2")
        ]
        assert vs.load(FILES / name).unsafe.sum() == 2


def test_intervals_from_prism():
    bounds = [vs.risk(vs.load(FILES / f"walk_intervals.{kind}"), horizon=5) for kind in ("drn", "prism")]
    assert bounds[0].upper == pytest.approx(bounds[1].upper)
    assert vs.load(FILES / "walk_intervals.drn").uncertainty.has_intervals


@pytest.mark.parametrize("name", ["hidden.tra", "prism_program.pomdp"])
def test_a_pomdp_is_read_as_one(name):
    pomdp = vs.load(FILES / name, kind=vs.POMDP)
    assert (pomdp.counts()["states"], pomdp.counts()["observations"]) == (3, 2)
    assert vs.synthesise(pomdp).initial_winning


def test_observations_that_disagree_are_refused(write):
    text = (FILES / "hidden.tra").read_text()
    with pytest.raises(vs.InputError, match=r"x.tra:\d: a state has two observations"):
        vs.load(write("x.tra", text.replace("1 1 1 1 0 wait", "1 1 1 1 1 wait")), unsafe="2")


def test_the_first_keyword_decides_the_language(write):
    assert vs.synthesise(vs.load(FILES / "cassandra.MDP", unsafe="1")).winning.sum() == 1
    assert vs.load(FILES / "plural.pomdp", cut_off=False).counts()["states"] == 1
    assert vs.load(write("walk.mdp", (FILES / "walk.prism").read_text())).states == 10


def test_what_prism_allows_in_expressions():
    assert vs.load(FILES / "unary_min.prism", cut_off=False).states == 2
    mdp = vs.load(FILES / "guard_division.prism", {"lo": 1, "hi": 3, "cap": 2})
    assert (mdp.states, vs.risk(mdp).upper) == (6, 0)
    assert vs.synthesise(mdp, "symbolic").initial_winning


def test_a_tables_own_headings(cli):
    path, start = FILES / "other_columns.csv", ("--unsafe", 1, "--initial", 0)
    done = cli(
        "shield",
        path,
        *start,
        "--columns",
        "state=idstatefrom,action=idaction,next_state=idstateto",
        "--why",
        0,
        "--json",
    )
    assert [why["allowed"] for why in done.json["why"]] == [True, False]
    for columns, cause in (
        ("state=idstatefrom,action=idaction,next_state=to", "no column named to"),
        ("from=x", "no column from"),
        ("state", "each column once"),
    ):
        assert cause in cli("shield", path, *start, "--columns", columns).err
    named = {"state": "idstatefrom", "action": "idaction", "next_state": "idstateto", "unsafe": "crash"}
    with pytest.raises(vs.InputError, match="no column named crash"):
        vs.load(path, columns=named, unsafe="1", initial="0")


def test_prisms_keywords_are_not_written_as_actions(tmp_path):
    vs.save(vs.load(FILES / "keyword_actions.csv"), tmp_path / "k.tra")
    written = {line.split()[-1] for line in (tmp_path / "k.tra").read_text().splitlines()[1:]}
    assert written >= {"L", "_R", "_U"}
    assert vs.load(tmp_path / "k.tra").actions("a") == ("L", "R", "U")


def test_a_shifted_column_of_floats_names_the_same_states():
    assert vs.study_log(FILES / "log_float_next_state.csv", initial="0").mdp.layout.states.find("1.0") is None


def test_a_long_decimal_goes_to_umb_as_a_double_and_comes_back_exactly(tmp_path):
    share = Fraction("0.0123") * Fraction("0.9877")
    vs.save(vs.from_function(lambda s: {"go": {0: share, 1: 1 - share}}, 0, unsafe={1}), path := tmp_path / "m.umb")
    index, _ = read_bundle(str(path), vs.Limits(), lambda _: {})
    assert index["transition-system"]["branch-probability-type"]["type"] == "double"
    assert vs.load(path).successors(0, "go") == {0: share, 1: 1 - share}


def test_a_chain_keeps_its_actions(write):
    mdp = vs.load(write("c.tra", "3 4\n0 1 1 send\n1 0 0.5 lose\n1 2 0.5 ack\n2 2 1 done\n"), unsafe="2", initial="0")
    assert [mdp.actions(state) for state in (0, 1)] == [("send",), ("ack&lose",)]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".XZ", lzma)])
@pytest.mark.parametrize(
    "name", ["walk.prism", "walk.pexp", "walk_rows.tra", "walk_intervals.drn", "walk.umb", "keyword_actions.csv"]
)
def test_a_compressed_file_is_the_same_model(name, suffix, module, tmp_path):
    data = (FILES / name).read_bytes()
    data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    (path := tmp_path / f"{name}{suffix}").write_bytes(packed := module.compress(data))
    (tmp_path / "walk_rows.lab.gz").write_bytes(gzip.compress((FILES / "walk_rows.lab").read_bytes()))
    assert vs.load(path).fingerprint == vs.load(FILES / name).fingerprint
    path.write_bytes(packed[:-20])
    with pytest.raises(vs.InputError, match="damaged"):
        vs.load(path)


def test_a_small_archive_of_much_text_is_refused(tmp_path):
    (path := tmp_path / "m.prism.gz").write_bytes(gzip.compress(b" " * 30_000_000))
    with pytest.raises(vs.UndecidedError, match="memory limit"):
        vs.load(path, limits=vs.Limits(memory=10**8))
    shutil.copy(path, tmp_path / "m.npz.gz")
    with pytest.raises(vs.InputError, match="unpack it first"):
        vs.load(tmp_path / "m.npz.gz")


def test_a_data_frame_serves_wherever_a_table_does():
    pandas = pytest.importorskip("pandas")
    mdp = vs.load(pandas.read_csv(FILES / "keyword_actions.csv"))
    assert mdp.fingerprint == vs.load(FILES / "keyword_actions.csv").fingerprint
    careful, rash = (pandas.DataFrame({"State": ["a", "b"], "Action": [action, "L"]}) for action in "LR")
    assert [vs.verify(mdp, each).holds for each in (careful, rash.set_index("State"))] == [True, False]
    assert [vs.audit(mdp, each).worst_case.upper for each in (careful, rash)] == [0, 1]
    assert [vs.compare(mdp, policy=each, betas=[0], episodes=5).rows[0].exact for each in (careful, rash)] == [1, 0]
    with pytest.raises(vs.InputError, match="the data frame: no column named next_state"):
        vs.load(careful)


def test_rewards_may_be_sparse():
    random = np.random.default_rng(0)
    moves, paid = random.dirichlet(np.ones(4), (2, 4)), random.integers(0, 3, (2, 4, 4)).astype(float)
    for dense, thin in (
        (paid, list(map(sparse.csr_array, paid))),
        (paid, sparse.coo_array(paid)),
        (paid[:, 0].T, sparse.csc_matrix(paid[:, 0].T)),
    ):
        found = [
            vs.from_arrays(moves, unsafe=[3], initial=0, rewards=each, layout="ass").rewards() for each in (dense, thin)
        ]
        assert np.array_equal(*found)
        assert found[0].any()
