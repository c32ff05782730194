"""What the page claims, and that its command runs."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from known_models import ROOT

import verishield as vs
from verishield.api import reporting
from verishield.reports.page import maps
from verishield.reports.page.masks import view_of
from verishield.reports.page.text import shell_line

BRIDGE = ["examples/bridge.prism", "--const", "LENGTH=6"]
ACCEPTED = "accepted the certificate"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def report(cli):
    def run(*arguments):
        done = cli("report", *arguments, "--episodes", 200, "-o", "page.html", "--json")
        return done, Path("page.html").read_text("utf-8") if Path("page.html").exists() else None

    return run


def section(page, name):
    """The text of an element, without its markup."""
    inner = re.search(rf'(?s)<(\w+)[^<>]* id="{name}"[^>]*>(.*?)</\1>', page)[2]
    return html.unescape(re.sub(r"<[^>]*>", "", inner))


@pytest.mark.parametrize(
    ("arguments", "claim", "drawn"),
    [
        (["gym:FrozenLake8x8-v1"], "never unsafe", 'class="map"'),
        (["gym:CliffWalking-v1", "--spec", 'F<=15 "goal"'], "never unsafe", "the rule&#39;s monitor"),
        (["examples/bridge.csv"], "never unsafe", 'class="graph"'),
        (["examples/bridge.csv", "--reach-avoid"], "reach the goal with probability 1", "until the goal is reached"),
        (["examples/bridge.csv", "--risk", "0.05"], "with probability at most 0.05 (unsafe: ", "guarantees nothing"),
        (
            ["gym:FrozenLake-v1", "--risk", "0.01", "--lottery"],
            "over the lottery's draw, and not given it",
            'class="chart"',
        ),
        ([*BRIDGE, "--observe", "lane"], "never unsafe", "On seeing (lane=2)"),
        (["examples/braking.prism", "--const", "TRACK=1000000000", "--engine", "symbolic"], "never unsafe", "z3"),
        (["examples/ford.prism", "--risk", "0.06", "--horizon", "30"], "within the intervals", "after 30 steps"),
        (["examples/dock.prism", "--const", "slide=0", "--mode", "slide=0.3"], "among the 2 modes", 'class="graph"'),
        (["examples/corridor.prism"], "never unsafe", "7 supports"),
    ],
)
def test_each_kind_of_shield(report, arguments, claim, drawn):
    done, page = report(*arguments)
    assert (done.status, done.json["verdict"], done.json["verified"]) == (0, "holds", True)
    assert claim in section(page, "verdict")
    assert ("never unsafe" in section(page, "verdict")) == ("--risk" not in arguments)
    assert drawn in page
    assert "<details" in page


@pytest.mark.parametrize(
    ("arguments", "status", "verdict", "label"),
    [
        (["gym:FrozenLake-v1", "--initial", "6"], 1, "no shield", "No shield exists"),
        (["examples/water_tank.prism", "--unsafe", "level=50"], 1, "no shield", "No shield exists"),
        (["gym:FrozenLake-v1", "--initial", "6", "--risk", "0.1"], 1, "no shield", "No shield exists"),
        (["examples/corridor.prism", "--unsafe", "started"], 1, "no shield", "No shield exists"),
        (["gym:FrozenLake-v1", "--reach-avoid"], 1, "no shield", "No shield found"),
        ([*BRIDGE, "--observe", "x", "--keep-reachable", "goal"], 1, "no shield", "No shield found"),
        (["examples/water_tank.prism", "--unsafe", "level>200", "--only-unsafe"], 0, "vacuous", "Vacuous"),
        (
            [
                "examples/rover.prism",
                "--const",
                "N=3",
                "--unsafe",
                "x=3 & charge=12",
                "--only-unsafe",
                "--engine",
                "symbolic",
            ],
            0,
            "vacuous",
            "Vacuous",
        ),
        ([*BRIDGE, "--no-check"], 3, "unchecked", "Not checked"),
        (["gym:FrozenLake-v1", "--initial", "6", "--risk", "0.1", "--no-check"], 3, "unchecked", "Not checked"),
        ([*BRIDGE, "--engine", "graph", "--max-states", "5"], 3, "undecided", "Undecided"),
        (["gym:FrozenLake-v1", "--max-states", "5"], 3, "undecided", "Undecided"),
    ],
)
def test_no_guarantee_is_stated_without_one(report, arguments, status, verdict, label):
    done, page = report(*arguments)
    assert (done.status, done.json["verdict"]) == (status, verdict)
    assert section(page, "verdict").strip().startswith(label)
    assert f"<title>{label.upper()}" in page
    assert "never unsafe" not in page
    assert ACCEPTED not in page
    assert "--no-check" not in section(page, "command")


def test_labels_are_spelled_out_and_nominal_figures_are_marked(report):
    _, page = report(*BRIDGE, "--epsilon", "0.01")
    assert '"unsafe" is lane = 0 | lane = 6' in section(page, "assumptions")
    assert "nominal probabilities only" in section(page, "goal")
    assert "nominal" not in report(*BRIDGE)[1]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (BRIDGE, []),
        (BRIDGE, ["--engine", "symbolic"]),
        (["examples/bridge.csv"], ["--reach-avoid"]),
        (["examples/bridge.csv"], ["--risk", "0.05", "--lottery"]),
        (["examples/corridor.prism"], []),
    ],
)
def test_a_file_gives_the_claim_of_its_shield(cli, report, model, kind):
    assert cli("shield", *model, *kind, "-o", "x.shield").status == 0
    saved, fresh = (report(*model, *more)[0].json for more in (["--shield", "x.shield"], kind))
    assert (saved["verdict"], saved["claim"], saved["details"]) == ("holds", fresh["claim"], fresh["details"])


def test_a_learned_model_keeps_its_confidence(write):
    log = write("log.csv", "state,action,next_state,count\na,go,b,990\na,go,pit,10\n")
    mdp = vs.learn(log, 0.05, unsafe="pit", goal="b", terminal="b", initial="a")
    made = vs.report(mdp, risk=0.1, horizon=3, episodes=200)
    assert made.to_json()["claim"].endswith("at most 0.1 within 3 steps, with confidence 0.95 (unsafe: pit).")
    assert "learned from a log" in section(made.html, "assumptions")


def test_a_saved_shield_is_verified_in_this_run(report, write):
    good = write("good.csv", "state,action\ncamp,climb\nridge,walk\nbridge,cross\n")
    done, page = report("examples/bridge.csv", "--shield", good)
    assert done.json["verdict"] == "holds"
    assert "can allow more" not in page
    assert "blocks more than safety needs" in page
    done, page = report("examples/bridge.csv", "--shield", write("bad.csv", "state,action\ncamp,ford\nriver,wade\n"))
    assert (done.status, done.json["verdict"], done.json["verified"]) == (1, "refuted", False)
    assert re.search("(?s)camp.*ford.*river.*wade.*rapids", section(page, "verdict"))
    done, page = report("examples/bridge.csv", "--shield", write("part.csv", "state,action\nbridge,cross\n"))
    assert done.json["verdict"] == "refuted"  # it misses the start, which does not show that every shield does


def test_a_shield_that_says_it_is_verified_is_not_believed():
    mdp = vs.load("gym:FrozenLake-v1")
    forged = replace(vs.synthesise(mdp), permitted=np.ones(mdp.choices, bool))
    assert forged.verified
    assert vs.report(mdp, forged).verdict == "refuted"
    budget = vs.synthesise(mdp := vs.load("gym:FrozenLake-v1", initial=6), risk=0.5)
    made = vs.report(mdp, replace(budget, risk=budget.risk / 2))
    assert (made.verdict, bool(made)) == ("refuted", False)
    assert "at most 0.25" not in made.html


def test_our_own_bad_certificate_is_withheld(monkeypatch):
    mdp = vs.load("gym:FrozenLake-v1")
    forged = replace(vs.synthesise(mdp), permitted=np.ones(mdp.choices, bool))
    monkeypatch.setattr(reporting, "synthesise", lambda *_, **__: forged)
    made = vs.report(mdp)
    assert made.verdict == "undecided"
    assert 'id="shield"' not in made.html


def test_a_simulation_that_contradicts_the_bounds_overturns_the_verdict(monkeypatch):
    def all_fail(*arguments, **keywords):
        comparison = vs.compare(*arguments, **keywords)
        return replace(comparison, rows=[replace(row, empirical=0.0) for row in comparison.rows])

    monkeypatch.setattr(reporting, "compare", all_fail)
    made = vs.report(vs.load("examples/bridge.csv"), episodes=200)
    assert (made.verdict, made.holds) == ("contradicted", False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--shield", "examples/bridge.csv", "--risk", "0.1"], "one is given already"),
        (["--shield", "examples/bridge.csv", "--no-check"], "always checked"),
        (["--shield", "risk.shield"], "not a shield"),
        (["--why", "moon"], "unknown state"),
        (["--risk", "2"], "risk"),
    ],
)
def test_bad_input_leaves_no_page(report, arguments, cause):
    vs.risk(vs.load("examples/bridge.csv")).save("risk.shield")
    done, page = report("examples/bridge.csv", *arguments)
    assert (done.status, page) == (2, None)
    assert cause in done.json["error"]


def test_only_a_page_is_overwritten(cli):
    assert cli("report", "examples/bridge.csv", "-o", "examples/bridge.prism").status == 2
    with pytest.raises(vs.InputError, match="path="):
        vs.report(vs.load("examples/bridge.csv"), "page.html")


def test_the_command_runs_again_with_awkward_names(report):
    name, state = "it's $(touch made) `a` & <b>\t.csv", '-a "b" $HOME\\'
    rows = [["state", "action", "next_state", "probability"], ["s", "go", state, "1"], ["s", "stay", "s", "1"]]
    Path(name).write_text("\n".join(",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows))
    done, page = report(name, f"--unsafe={state}", "--initial", "s", "--risk", "1/3", "--why", "s", "go")
    assert done.status == 0
    again = subprocess.run(["bash", "-c", section(page, "command") + " --json"], capture_output=True, text=True)
    assert (again.returncode, json.loads(again.stdout)["claim"]) == (0, done.json["claim"])
    assert Path("page-again.html").read_text().replace("-again-again", "-again") == page
    assert not Path("made").exists()


def test_any_word_survives_the_shell():
    words = ["", "a b", "'", "\\", "!x", "a\nb", "\r", "é\u202e'\\", "$(echo no)", "*", "\udcff"]
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {shell_line(words)}"], capture_output=True).stdout
    assert printed.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_the_python_recipe_runs():
    mdp = vs.load("examples/bridge.csv")
    made = vs.report(mdp, risk="1/20", horizon=5, episodes=200)
    exec(section(made.html, "command"), {"mdp": mdp})
    assert Path("again.html").read_text() == made.html
    assert callable(vs.report)


@pytest.mark.parametrize(
    "kind", [{}, {"reach_avoid": True}, {"risk": 0.2}, {"risk": 0.03, "horizon": 9}, {"horizon": 0}]
)
def test_the_table_is_the_shield(kind):
    mdp = vs.load("gym:FrozenLake-v1")
    shield = vs.synthesise(mdp, **kind)
    page = vs.report(mdp, shield, episodes=50).html
    rows = re.findall(r"<tr><td><code>(\d+)</code>.*?<td class.*?<td>(.*?)<td>", page)
    shown = {int(state): tuple(map(int, re.findall(r"\d", allowed))) for state, allowed in rows}
    memory = (kind.get("risk", 0), 0) if isinstance(shield, vs.BudgetShield) else ()
    assert shown == {s: () if s in (5, 7, 11, 12, 15) else shield.allowed(s, *memory) for s in range(16)}


def test_the_map_of_a_lake_is_its_description():
    lake = ["SFFFH", "FFFFF", "FHFFG"]
    drawn = maps.map_of(view_of(vs.synthesise(vs.load("gym:FrozenLake-v1", {"desc": lake, "is_slippery": False}))))
    letters = {(cell.y, cell.x): {"unsafe": "H", "goal": "G"}.get(cell.style, "F") for cell in drawn.cells}
    assert ["".join(letters[y, x] for x in range(5)) for y in range(3)] == [row.replace("S", "F") for row in lake]
    above_hole = next(cell for cell in drawn.cells if (cell.y, cell.x) == (1, 1))
    assert [turn for turn, fate in above_hole.marks if fate == "blocked"] == [maps.TURNS["down"]]


def test_states_named_by_two_integers_make_a_map():
    def moves(state):
        return {"down": {(min(state[0] + 1, 2), state[1]): 1}, "on": {(state[0], min(state[1] + 1, 3)): 1}}

    drawn = maps.map_of(view_of(vs.synthesise(vs.from_function(moves, (0, 0), unsafe={(1, 1)}, goal={(2, 3)}))))
    assert (drawn.starts, drawn.goals, drawn.arrows) == ([(0, 0)], [(3, 2)], {"down": "down", "on": "right"})


def test_a_cell_of_many_states_never_looks_safer_than_they_are(monkeypatch):
    monkeypatch.setattr(maps, "MAX_SIDE", 7)
    mdp = vs.load("examples/rover.prism", {"N": 12})
    shield = vs.synthesise(mdp)
    drawn = maps.map_of(view_of(shield))
    styles = {(cell.x, cell.y): cell.style for cell in drawn.cells}
    assert {"free", "mixed", "outside"} <= set(styles.values())
    for state in map(mdp.layout.states.__getitem__, range(mdp.states)):
        row = drawn.along.cells - 1 - (state["charge"] - drawn.along.low) // drawn.along.step
        style, allowed = styles[state["x"] // drawn.across.step, row], shield.allowed(state)
        assert style != "free" or allowed == mdp.actions(state)
        assert style == "mixed" or bool(allowed) == (style in ("free", "limited"))


def test_a_large_model_gives_a_small_page_that_says_what_is_missing(report):
    done, page = report("examples/rover.prism", "--const", "N=350")
    assert done.json["verdict"] == "holds"
    assert len(page) < 400_000
    assert "left out" in section(page, "sampled")
    assert set(done.json["left_out"]) == {"simulation", "goal"}
    assert "--full" in section(page, "simulation")
