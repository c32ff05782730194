import runpy

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from known_models import ROOT

import verishield as vs

HEADER = "state,action,next_state,unsafe,terminal,count\n"
ROWS = "a,go,b,0,0,8000\na,go,a,0,0,2000\na,cut,end,0,1,45\na,cut,pit,1,0,5\nb,go,end,0,1,3000\nb,go,b,0,0,2000\n"


@pytest.fixture
def log(write):
    return write("log.csv", HEADER + ROWS)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks" / "learning.py"))


def intervals(mdp, state, action):
    branches = mdp.branches(mdp.layout.choice_index(mdp.layout.state_index(state), action))
    return dict(
        zip((mdp.layout.states[mdp.target[b]] for b in branches), mdp.intervals.bounds(0, branches), strict=True)
    )


def test_the_promise_is_kept_where_frequencies_break_it(bench):
    missed, ours, naive = np.transpose([bench["repetition"](seed, 0.05) for seed in range(30)])
    assert missed.sum() <= 1
    assert (ours > 1).sum() <= 1
    assert (naive > 1).sum() > 10


def test_a_learned_shield_leaves_most_of_the_goal(bench):
    lake, rng = vs.load("gym:FrozenLake8x8-v1"), np.random.default_rng(0)
    models = lake, vs.learn(bench["lake_log"](lake, 30_000, rng))
    (best, _), (reached, fell) = (
        bench["play"](vs.synthesise(m, risk=0.1, horizon=100), lake, 100, rng) for m in models
    )
    assert reached >= best / 2 > 0.2
    assert fell <= 0.1


def test_what_was_never_seen_is_not_safe(log):
    mdp = vs.learn(log, initial="a")
    assert intervals(mdp, "b", "cut") == {"<unsafe>": (1, 1)}
    low, high = intervals(mdp, "b", "go")["<unsafe>"]
    assert low == 0 < high < 0.01
    assert not vs.synthesise(mdp).initial_winning
    assert vs.learn(log, initial="a", tried_only=True).actions("b") == ("go",)


@pytest.mark.parametrize("tried_only", [False, True])
@pytest.mark.parametrize(
    "marks", [{}, {"goal": [1]}, {"goal": [1], "terminated": [0]}, {"truncated": [1], "done": [1]}]
)
def test_a_state_where_the_log_stops_is_no_haven(marks, tried_only):
    steps = {"state": [0], "action": [0], "next_state": [1], "unsafe": [0], "count": [10**6]}
    assert vs.risk(vs.learn(steps | marks, initial=0, tried_only=tried_only), 2).lower > 0.999
    assert vs.risk(vs.learn(steps | {"terminated": [1]}, initial=0, tried_only=tried_only), 2).upper < 1e-4


def test_rows_stay_sparse():
    state = np.arange(3000)
    mdp = vs.learn(
        {"state": state, "action": state * 0, "next_state": (state + 1) % 3000, "unsafe": state < 0}, initial=0
    )
    assert mdp.transitions == 2 * 3000 + 1


def test_counts_order_and_source_do_not_matter(log, write):
    rows = [row.rsplit(",", 1) for row in ROWS.split()]
    lines = np.random.default_rng(0).permutation([row for row, count in rows for _ in range(int(count))]).tolist()
    columns = dict(zip(HEADER.split(",")[:5], zip(*(line.split(",") for line in lines), strict=True), strict=True))
    columns |= {name: np.array(columns[name], int) for name in ("unsafe", "terminal")}
    long = write("long.csv", "\n".join([HEADER.rsplit(",", 1)[0], *lines]))
    assert len({vs.learn(source, initial="a").fingerprint for source in (log, long, columns)}) == 1


def test_episodes_give_the_initial_states():
    steps = {"episode": [7, 8, 7, 8], "state": [(0, 0), (1, 1), (2, 2), (2, 2)], "action": "uuuu"}
    mdp = vs.learn(steps | {"next_state": [(2, 2)] * 4, "unsafe": [False] * 4})
    assert mdp.initial_states == [(0, 0), (1, 1)]


def test_a_hazard_that_the_log_lacks_is_pointed_out(log):
    with pytest.warns(UserWarning, match="never mentions the states lava"):
        vs.learn(log, initial="a", unsafe="pit,lava")


def test_a_support_rules_out_the_rest(log, write):
    support = write("support.csv", HEADER + ROWS + "b,cut,end,0,1,1\nb,cut,pit,1,0,1\n")
    mdp = vs.learn(log, support=support, initial="a")
    assert set(intervals(mdp, "b", "go")) == {"b", "end"}
    assert set(intervals(mdp, "b", "cut").values()) == {(0, 1)}
    assert vs.synthesise(mdp).allowed("a") == ("go",)
    with pytest.raises(vs.InputError, match=r"log.csv:3: state a, action go: the support cannot go to a"):
        vs.learn(log, support=write("less.csv", HEADER + ROWS.replace("a,go,a,0,0,2000\n", "")), initial="a")


def test_falls_are_told_from_safe_steps_to_the_same_state():
    env, steps = gymnasium.make("CliffWalking-v1", is_slippery=True), []
    model = vs.from_gymnasium(env, unsafe=lambda s, a, t, reward: reward == -100)
    for action, outcomes in env.unwrapped.P[36].items():
        steps += [(36, action, int(target), reward == -100, ends, 5000) for _, target, reward, ends in outcomes]
    names = "state", "action", "next_state", "unsafe", "terminated", "count"
    columns = dict(zip(names, zip(*steps, strict=True), strict=True))
    learned = vs.learn(columns, support=model)
    for action in range(4):
        for target, (low, high) in intervals(learned, 36, action).items():
            assert low < model.successors(36, action)[target] < high < low + 0.05
    with pytest.raises(vs.InputError, match="no column named unsafe"):
        vs.learn({name: column for name, column in columns.items() if name != "unsafe"}, support=model)


def test_a_wrapper_goes_on_after_an_unseen_successor():
    steps = {"state": [0] * 4, "action": range(4), "next_state": [0] * 4, "unsafe": [0] * 4, "count": [10**5] * 4}
    shield = vs.synthesise(vs.learn(steps, initial=0), risk=0.1, horizon=5)
    env = vs.ShieldWrapper(Opaque(gymnasium.make("FrozenLake-v1", is_slippery=False)), shield)
    env.reset(seed=0)
    assert [env.step(action)[-1]["guaranteed"] for action in (0, 2)] == [True, False]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "drn", "umb", "tra"])
def test_the_confidence_survives_every_file(log, cli, tmp_path, suffix):
    model, shield = tmp_path / f"model.{suffix}", tmp_path / "x.shield"
    learned = cli("learn", log, "--initial", "a", "--delta", "0.025", "--horizon", 20, "-o", model, "--json").json
    assert learned["guarantee"].endswith("within 20 steps, with confidence 0.975")
    assert vs.risk(vs.load(model), 20).upper == pytest.approx(learned["upper"])
    made = cli("shield", model, "--risk", "0.01", "--horizon", 20, "-o", shield)
    assert "risk at most 0.01 within 20 steps, with confidence 0.975" in " ".join(made.out.split())
    assert cli("risk", model, "--horizon", 20, "--json").json["confidence"] == 0.975
    assert cli("verify", model, shield, "--json").json["confidence"] == 0.975
    assert "confidence 0.975" in repr(vs.load_shield(shield, vs.load(model)))


def test_modes_add_up_their_errors(log):
    modes = [vs.learn(log, delta, initial="a") for delta in (0.01, 0.02)]
    assert vs.from_modes(modes).specification.confidence == "0.97"


def test_advice_names_the_thin_pair_on_the_route_and_following_it_helps_most():
    def steps(counts):
        pairs = {"state": [0, 1, 2, 9], "action": [0] * 4, "next_state": [1, 2, 3, 3], "count": counts}
        return pairs | {"unsafe": [0] * 4, "goal": [0, 0, 1, 1], "terminal": [0, 0, 1, 1]}

    counts = np.array([5000, 300, 2000, 2])
    costly, _ = vs.study_log(steps(counts), initial=0).needs(10)
    risks = [vs.risk(vs.learn(steps(counts + 1000 * extra), initial=0), 10).upper for extra in np.eye(4, dtype=int)]
    assert [need.state for need in costly] == np.argsort(risks)[:3].tolist() == [1, 2, 0]
    assert costly[0].tries == 300


def test_the_command_says_whether_the_log_is_enough(log, cli):
    met, missed = (cli("learn", log, "--initial", "a", "--risk", risk, "--json") for risk in ("0.05", "0.001"))
    assert (met.status, missed.status) == (0, 1)
    assert met.json["guarantee"] == "risk at most 0.05 within 100 steps, with confidence 0.95"
    assert (met.json["steps"], met.json["tried_pairs"], met.json["untried_pairs"]) == (15_050, 3, 1)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("state,action\na,go", [], "no column named next_state"),
        (HEADER, [], "no rows"),
        (HEADER + "a,go,,0,0,1", [], ":2: column next_state"),
        (HEADER + "a,go,b,0,0,1.5", [], ":2: column count"),
        (HEADER + "a,go,b,0,0,0", [], "counts must add up"),
        ("state,action,next_state\na,go,b", [], "nothing is named unsafe"),
        ("state,action,next_state,probability,unsafe\na,go,b,1,0", [], "looks like a model"),
        (HEADER + "a,go,<unsafe>,0,0,1", [], "reserved"),
        (HEADER + ROWS, ["--delta", "0"], "delta must be"),
        (HEADER + ROWS, ["--delta", "1"], "delta must be"),
        (HEADER + ROWS, ["--const", "N=1"], "--const"),
    ],
)
def test_faulty_logs_are_named(write, cli, text, options, cause):
    run = cli("learn", write("log.csv", text), "--initial", "a", *options, "--json")
    assert run.status == 2
    assert cause in run.json["error"]


@pytest.mark.parametrize(
    "change", [{"state": [0]}, {"state": [0, float("nan")]}, {"unsafe": [0, 2]}, {"unsafe": "no"}, {"action": [{}, {}]}]
)
def test_faulty_columns_are_refused(change):
    with pytest.raises(vs.InputError, match="the log"):
        vs.learn({"state": [0, 1], "action": [0, 0], "next_state": [1, 0], "unsafe": [0, 0]} | change, initial=0)
