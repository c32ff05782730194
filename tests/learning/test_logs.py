"""A log loses no hazard and no start: not by its order, its columns' names, its counts or its support."""

import pytest
from known_models import ROOT

import verishield as vs

CASES = ROOT / "tests" / "cases"
HEADER = "episode,state,action,next_state,unsafe,terminal"
FORK = {"state": ["a", "a"], "action": ["go", "cut"], "next_state": ["b", "c"]}


def ford(episodes=1000):
    """The first step of an episode fails one time in five, and the second never."""
    crossing, fall = ["bank,ford,shore,0,0", "shore,walk,home,0,1"], ["bank,ford,river,1,1"]
    return [f"{episode},{row}" for episode in range(episodes) for row in (crossing if episode % 5 else fall)]


def walks(*paths, **more):
    steps = [(number, path[i], 0, path[i + 1], 0) for number, path in enumerate(paths) for i in range(len(path) - 1)]
    return dict(zip(HEADER.split(",")[:5], zip(*steps, strict=True), strict=True)) | more


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_row_may_come_first(write, cli, order):
    path = write("log.csv", "\n".join([HEADER, *ford()[::order]]))
    data = cli("learn", path, "--tried-only", "--json").json
    assert (data["starts"], data["starts_inferred"], data["warnings"]) == (["bank"], True, [])
    assert 0.2 < data["upper"] < 0.3
    assert "start in bank, inferred from the column episode" in " ".join(cli("learn", path).out.split())
    assert cli("learn", path, "--initial", "shore", "--json").json["starts_inferred"] is False
    with pytest.warns(UserWarning, match="start in bank, inferred"):
        vs.learn(path)


@pytest.mark.parametrize(
    ("log", "starts", "doubt"),
    [
        (walks("abcab"), "a", False),
        (walks("aaa"), "a", False),
        (walks("bcab"), "abc", True),
        (walks("aba", "ac", "bc"), "ab", False),
        (walks("bcab", terminal=[0, 0, 1]), "b", False),
        (walks("bcab", Step=[5, 6, 7]), "b", False),
        (walks("bcab", time=[0.9, 0.1, 0.5][::-1]), "abc", True),
        (walks("bcab", t=[0, 0, 0]), "abc", True),
        (walks("ab", "cdc", episode=[0] * 3), "acd", True),
        (walks("ab", "cd", episode=[0] * 2), "ac", True),
        (walks("ab", "cd", count=[3, 0]), "a", False),
    ],
)
def test_where_the_steps_do_not_tell_the_start_each_possible_one_counts(log, starts, doubt):
    study = vs.study_log(log)
    assert sorted(study.inferred_starts) == study.mdp.initial_states == list(starts)
    assert any("do not tell where they began" in warning for warning in study.warnings) == doubt


@pytest.mark.parametrize("heading", ["Unsafe", " UNSAFE ", "un_safe"])
def test_columns_in_memory_are_matched_as_a_file_s_are(tmp_path, heading):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"State": "a", "action": ["go", "cut"], "Next State": ["b", "c"], heading: [True, False]})
    frame["done"] = True
    frame.to_csv(tmp_path / "log.csv")
    sources = tmp_path / "log.csv", frame, frame.to_dict("list"), frame.convert_dtypes(), frame.set_index(heading)
    models = [vs.learn(source, unsafe=["c"], initial="a") for source in sources]
    assert len({mdp.fingerprint for mdp in models}) == 1
    assert (set(models[1].successors("a", "go")), models[1].specification.unsafe) == (
        {"<unsafe>"},
        "the column unsafe, or states [c]",
    )
    assert "b" in vs.learn(frame, unsafe=["c"], only_unsafe=True, initial="a").successors("a", "go")


@pytest.mark.parametrize(
    ("more", "cause"), [({"usafe": [1, 0]}, "is unsafe meant"), ({"unsafe": [0, 0], "Unsafe": [1, 0]}, "two columns")]
)
def test_columns_in_memory_are_refused_as_a_file_s_are(more, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.learn(FORK | more, unsafe="c", initial="a")


def test_a_missing_name_is_refused():
    pd = pytest.importorskip("pandas")
    with pytest.raises(vs.InputError, match="row 1: column next_state"):
        vs.learn(FORK | {"next_state": pd.array(["b", None], "string")}, unsafe="b", initial="a")


@pytest.mark.parametrize(
    ("state", "target", "unsafe", "cause"),
    [(15, 14, 0, "ends every episode"), (15, 15, 1, "ends every episode"), (15, 15, 0, None), (5, 6, 0, None)],
)
def test_steps_out_of_a_terminal_state_contradict_the_support(state, target, unsafe, cause):
    steps = {"state": [0, state], "action": [0, 0], "next_state": [0, target], "unsafe": [0, unsafe]}
    if cause is None:
        assert vs.study_log(steps, support="gym:FrozenLake-v1").to_json()["tried_pairs"] == 1
    else:
        with pytest.raises(vs.InputError, match=f"row 1: state {state}, action 0: the support {cause}"):
            vs.learn(steps, support="gym:FrozenLake-v1")


def test_a_goal_with_no_rows_in_a_support_cannot_be_left():
    crashes = {"state": ["a", "b"], "action": ["go", "go"], "next_state": ["b", "c"], "count": [1000, 1000]}
    with pytest.raises(vs.InputError, match="state b, action go: the support ends every episode"):
        vs.learn(crashes, support=FORK, unsafe="c", goal="b", initial="a")


def test_steps_out_of_unreached_states_contradict_it_unless_they_follow_a_hazard():
    support = vs.from_function(lambda n: {0: {n + 1: 1}}, 0, unsafe={2})
    assert vs.study_log(walks(range(6)), support=support).to_json()["tried_pairs"] == 2
    with pytest.raises(vs.InputError, match="state 7, action 0: the support never reaches this state"):
        vs.learn(walks(range(6), (7, 1)), support=support)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["prism", "csv", "drn"])
def test_a_support_keeps_its_hazards(tmp_path, suffix):
    support, ditch = CASES / "two_hazards.prism", ["(x=2)"] if suffix == "csv" else "x=2"
    if suffix != "prism":
        vs.save(vs.load(support, cut_off=False), support := tmp_path / f"m.{suffix}")
    steps = {"state": ["(x=0)"], "action": ["wait"], "next_state": ["(x=0)"]}
    for only, actions in (False, ("wait",)), (True, ("a", "wait")):
        assert (
            vs.synthesise(vs.learn(steps, support=support, unsafe=ditch, only_unsafe=only)).allowed("(x=0)") == actions
        )


@pytest.mark.parametrize(("columns", "options"), [({"goal": [1]}, {}), ({}, {"goal": "b"})])
def test_a_goal_is_no_ending_unless_it_is_marked_so(columns, options):
    steps = walks("ab", count=[10**6]) | columns
    with pytest.warns(UserWarning, match="the goal b is never left and never marked terminal"):
        assert vs.risk(vs.learn(steps, initial="a", **options), 2).lower > 0.999
    assert vs.risk(vs.learn(steps, initial="a", terminal="b", **options), 2).upper < 1e-4


def test_a_count_with_a_point_or_comma_before_three_digits_is_refused(cli, write):
    text = (CASES / "log_thousands_points.csv").read_text()
    for mark in ".,":
        run = cli("learn", write("log.csv", text.replace(".", mark)), "--initial", "depot")
        assert (run.status, f"log.csv:2: column count: '8{mark}000' could be 8000 or 8;" in run.err) == (2, True)
    for spelt in "000", "000.0", "000,00", "e3":
        log = write("log.csv", text.replace(".000", spelt))
        assert cli("learn", log, "--initial", "depot", "--json").json["steps"] == 15_050
    rover = ROOT / "examples" / "rover.prism"
    for options in ["--const", "N=2", "--horizon", "1.000"], ["--const", "N=1.000"]:
        assert "could be 1000 or 1;" in " ".join(cli("risk", rover, *options).err.split())
