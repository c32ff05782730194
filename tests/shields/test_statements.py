"""What a shield says of itself: its hazards, its memory, why it blocks, and the names of its files."""

import re

import gymnasium
import numpy as np
import pytest
from every_kind import KINDS
from known_models import ROOT

import verishield as vs

LEDGE = ROOT / "tests/shields/version1/ledge.prism"
BRIDGE = ROOT / "examples/bridge.prism"
HAZARD = "x=1000+7"


@pytest.mark.parametrize(
    "line",
    [
        "shield",
        "shield --engine symbolic",
        "shield --risk 0.05",
        "shield --risk 0.05 --horizon 3 --lottery",
        "shield --reach-avoid",
        "shield --observe x",
        "shield --spec G(true)",
        "risk",
        "verify --invariant x>=1",
        "compare --episodes 10",
        "audit --episodes 10",
    ],
)
def test_each_command_says_what_counts_as_unsafe(cli, line):
    command, *options = line.split()
    arguments = command, LEDGE, "--unsafe", HAZARD, *options
    (claim,) = (text for text in cli(*arguments).out.splitlines() if HAZARD in text)
    assert '"unsafe"' in claim.partition("(unsafe: ")[2]
    assert HAZARD in cli(*arguments, "--json").json["unsafe"]


@pytest.mark.parametrize("options", [{}, {"engine": "symbolic"}, {"risk": 0.05}, {"reach_avoid": True}], ids=str)
def test_so_does_each_result_in_python(options):
    mdp = vs.load(LEDGE, unsafe=HAZARD)
    shield, blind = vs.synthesise(mdp, **options), vs.synthesise(vs.with_observations(mdp, lambda state: state["x"]))
    env = vs.ShieldWrapper(vs.ModelEnv(mdp), shield)
    statements = [
        repr(shield),
        str(shield.guarantee),
        repr(blind),
        str(blind.guarantee),
        repr(vs.risk(mdp)),
        str(env.guarantee),
    ]
    statements += [str(vs.verify(mdp, shield)), repr(vs.compare(env, episodes=2, horizon=3))]
    statements += [repr(vs.compare(mdp, shield, episodes=2)), vs.report(mdp, shield, episodes=2).to_json()["claim"]]
    assert [text for text in statements if HAZARD not in text] == []


def test_a_shield_with_memory_answers_only_when_it_is_given_that():
    lake = vs.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    budget, timed, sure = (
        vs.synthesise(lake, **o) for o in ({"risk": 0.01}, {"risk": 0.01, "horizon": 9}, {"risk": 0})
    )
    for ask in budget.allowed, budget.best_action, timed.allowed, lambda state: timed.allowed(state, budget=0.01):
        with pytest.raises(vs.InputError, match=r"shield\.episode\(\)"):
            ask(0)
    assert budget.allowed(0, 0.01) == budget.episode().allowed()
    assert timed.allowed(0, 0.01, 0) == timed.episode().allowed()
    assert sure.allowed(16) == vs.synthesise(lake).allowed(16) == vs.synthesise(lake, reach_avoid=True).allowed(16)


@pytest.mark.parametrize("name", ["x.json", "x.xlsx", "x.onnx", "x"])
@pytest.mark.parametrize("command", ["shield", "risk", "audit"])
def test_a_name_that_promises_another_format_is_refused(cli, tmp_path, command, name):
    run = cli(command, LEDGE, "-o", tmp_path / name)
    assert (run.status, ".shield, in .csv, .tsv, .parquet" in run.err) == (2, True)
    with pytest.raises(vs.InputError, match="must end in"):
        vs.synthesise(vs.load(LEDGE), "symbolic").save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_why_names_the_side_condition_that_blocks_an_action(cli):
    line = "shield", BRIDGE, "--const", "LENGTH=6", "--observe", "lane", "--keep-reachable", "goal"
    line += "--why", "x=0,lane=2,wind=false", "left"
    assert "one decision in all states that look like (lane=2)" in cli(*line).out
    (why,) = cli(*line, "--json").json["why"]
    assert (why["allowed"], why["conditions"]) == (False, [{"kind": "observe", "subject": {"lane": 2}}])
    assert [(step["state"]["lane"], step["state"]["wind"]) for step in why["path"]] == [(2, True), (0, True)]


@pytest.mark.parametrize(
    "conditions", [{"observe": "lane"}, {"never_block": "left"}, {"observe": "floor(lane/2),x"}], ids=str
)
def test_every_blocked_action_has_a_failure_or_a_condition_to_blame(conditions):
    rows = {0: {"left": {0: 1}, "on": {1: 1}, "off": {9: 1}}, 1: {"left": {9: 1}, "on": {0: 1}}}
    small = vs.from_function(rows.get, 0, unsafe={9})
    mdp = small if "never_block" in conditions else vs.load(BRIDGE, {"LENGTH": 4})
    shield, widest, blamed = vs.synthesise(mdp, **conditions), vs.synthesise(mdp), set()
    for state in shield.winning_region():
        for action in mdp.actions(state):
            named = ((path := shield.why(state, action)) and path.conditions) or ()
            assert (path is None) == (action in shield.allowed(state))
            assert bool(named) == (path is not None and action in widest.allowed(state))
            blamed |= {condition.kind for condition in named}
            if path and len(path) > 1:
                assert mdp.unsafe[mdp.layout.state_index(path[-1].state)]
    assert blamed == conditions.keys()


@pytest.mark.parametrize("language", ["prism", "smtlib", "python"])
def test_an_export_names_the_hazard_in_one_line_of_comment(language):
    first, second = vs.synthesise(vs.load(LEDGE, unsafe=f"{HAZARD}\n"), "symbolic").export(language).splitlines()[:2]
    assert (HAZARD in first, "shield" in second) == (True, True)


def test_a_stored_certificate_of_risk_prints_without_its_model():
    assert "x=0|x=3" in repr(vs.load_shield(LEDGE.with_name("risk.shield")))


def test_a_shield_for_a_pomdp_that_is_taken_as_fully_observed_says_so(cli):
    assert "no guarantee for the POMDP" in cli("shield", ROOT / "examples/corridor.prism", "--fully-observed").err
    assert not cli("shield", LEDGE, "--fully-observed").err


def test_a_budget_says_why_for_the_budgets_that_episodes_have(cli):
    shield = vs.synthesise(vs.load("gym:FrozenLake-v1"), risk=0.01)
    for state, action, budget in np.ndindex(5, 4, 4):
        path = shield.why(state, action, budget / 15)
        assert (path is None) == (action in shield.allowed(state, budget / 15))
        assert path is None or (path[0] == (state, action) and path[-1].state in (5, 7, 11, 12))
    with pytest.raises(vs.InputError, match="has memory"):
        shield.why(0, 0)
    (told,) = cli("shield", "gym:FrozenLake-v1", "--risk", 0.01, "--lottery", "--why", 0, 0, "--json").json["why"]
    assert re.search(r"a budget of 0 is not .* probability 0.0566.* gives 0.1764.*, which allows it", told["cause"])


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.split(",")[0] in ("constrained", "reach-avoid", "rule")]
)
def test_each_kind_explains_just_what_it_blocks(kind):
    shield = KINDS[kind][1](mdp := KINDS[kind][0]())
    masks = shield.first_masks().permitted
    for state in np.flatnonzero(~mdp.layout.terminal):
        for choice in mdp.layout.choices(state):
            path = shield.why_at_start(mdp.layout.states[state], mdp.layout.action_name(choice))
            assert (path is None) == masks[choice]


def test_a_shield_that_misses_a_start_says_so_in_its_own_terms(cli, tmp_path):
    assert "cannot be made sure without risk" in cli("shield", "gym:FrozenLake-v1", "--reach-avoid").out
    losing = vs.synthesise(vs.load("gym:FrozenLake-v1", initial=6))
    losing.save(tmp_path / "x.shield")
    for shield in losing, vs.load_shield(tmp_path / "x.shield"):
        assert str(shield.guarantee).startswith("From a state that the shield covers")
        assert re.search("NOT from every|from the states that it covers", repr(shield))
    blind = vs.synthesise(vs.with_observations(vs.load("gym:FrozenLake-v1", initial=6), lambda _: 0))
    assert "sees only observations" in blind.losing_words()[1]


def test_a_reach_avoid_shield_is_not_written_into_a_model(tmp_path):
    mdp = vs.load("gym:FrozenLake8x8-v1")
    with pytest.raises(vs.InputError, match="only a sure shield"):
        vs.save(mdp, tmp_path / "x.npz", shield=vs.synthesise(mdp, reach_avoid=True))
