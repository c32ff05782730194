"""Symbolic shields as users meet them: checked, saved, exported, and chosen by `auto`."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from random_programs import random_program

import verishield as vs
from verishield.model.terms import FALSE, TRUE, between, const, make, var
from verishield.shields.archive import read_archive, write_archive
from verishield.shields.symbolic import Layer

EXAMPLES = Path(__file__).parents[2] / "examples"
BRAKING, BATTERY = EXAMPLES / "braking.prism", EXAMPLES / "battery.prism"
HUGE = "--const", "TRACK=1000000000"


@pytest.fixture(scope="module")
def rover():
    return vs.synthesise(vs.load(BATTERY, {"RANGE": 10**7}), "symbolic")


def cvc5_says(text):
    cvc5 = pytest.importorskip("cvc5")
    solver = cvc5.Solver(cvc5.TermManager())
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "query")
    said = ""
    while not (command := parser.nextCommand()).isNull():
        said += command.invoke(solver, parser.getSymbolManager())
    return said.strip()


def test_the_rover_needs_two_units_for_each_step_home(rover):
    assert rover.allowed({"away": 10**6, "charge": 2 * 10**6 - 1}) == ("back",)
    assert rover.allowed({"away": 10**6, "charge": 2 * 10**6 - 2}) == ()
    assert rover.allowed((10**6, 2 * 10**6 + 3)) == ("out", "back")
    assert rover.allowed("(away=0,charge=0)") == ("recharge",)
    with pytest.raises(vs.InputError, match="charge must be in"):
        rover.allowed((0, -1))


def test_the_checker_says_no(rover):
    away, rules = var(0), dict(rover.rules)
    far = between(999, away, 999)
    forgeries = {
        "invariant": [
            {"rules": rules | {"drill": make("<", const(0), away)}},
            {"rules": rules | {"recharge": TRUE}},
            {"rules": rules | {"fly": TRUE}},
            {"rules": rules | {"back": FALSE}},
            {"region": rover.region | far},
        ],
        "covers_initial": [{"region": FALSE}],
        "maximal": [
            {"rules": rules | {"out": rules["out"] & ~far}},
            {"layers": rover.layers[:-1]},
            {"layers": rover.layers[::-1]},
            {"layers": tuple(Layer(layer.region) for layer in rover.layers)},
            {"layers": (*rover.layers, Layer(far, away))},
        ],
        "no_model_error": [{"domain": ~far, "region": rover.region & ~far}, {"domain": FALSE, "region": FALSE}],
    }
    assert vs.verify(rover.mdp, rover).parts["maximal"]
    for part, changes in forgeries.items():
        for change in changes:
            verdict = vs.verify(rover.mdp, replace(rover, **change))
            assert not verdict.holds
            assert verdict.parts[part] is False


def test_the_checker_does_not_trust_that_a_model_has_no_error(tmp_path):
    (path := tmp_path / "m.prism").write_text("mdp module m x:[0..9]; [] x!=3 -> (x'=x+1); endmodule")
    shield = vs.synthesise(mdp := vs.load(path, unsafe="x=5"), "symbolic")
    assert vs.verify(mdp, shield).holds
    assert not vs.verify(mdp, replace(shield, domain=TRUE)).parts["no_model_error"]


@pytest.mark.parametrize(
    ("invariant", "part"),
    [
        ("charge >= 2*away", None),
        ("away = 0", None),
        ("charge >= away", "invariant"),
        ("true", "invariant"),
        ("away > 0 & charge >= 2*away", "covers_initial"),
    ],
)
def test_invariants(rover, tmp_path, invariant, part):
    verdict = vs.verify(rover.mdp, invariant=invariant, smtlib=tmp_path / "q.smt2")
    assert verdict.holds == (part is None)
    assert part is None or verdict.parts[part] is False
    if invariant == "charge >= away":
        state = verdict.counterexample[0].state
        assert state["charge"] >= state["away"]
        for action in rover.mdp.actions(state):
            assert any(s["charge"] < s["away"] for s in rover.mdp.successors(state, action))
    assert cvc5_says((tmp_path / "q.smt2").read_text()) == ("unsat" if verdict.holds else "sat")


def test_bad_invariants_are_refused(rover):
    for invariant, complaint in ("charge/away > 2", "division by zero"), ("awy=0", "away meant"), ("away", "Boolean"):
        with pytest.raises(vs.InputError, match=complaint):
            vs.verify(rover.mdp, invariant=invariant)
    with pytest.raises(vs.InputError, match="not both"):
        vs.verify(rover.mdp, rover, invariant="true")
    with pytest.raises(vs.InputError, match="PRISM program"):
        vs.synthesise(vs.load("gym:FrozenLake-v1"), "symbolic")


@pytest.mark.parametrize(
    ("name", "constants"), [("braking", {"TRACK": 10**9}), ("tanks", {"CAP": 10**6}), ("convoy", {"ROAD": 10**6})]
)
def test_cvc5_confirms_invariance_at_full_size(tmp_path, name, constants):
    mdp, query = vs.load(EXAMPLES / f"{name}.prism", constants), tmp_path / "q.smt2"
    shield = vs.synthesise(mdp)
    assert shield.engine == "symbolic"
    assert vs.verify(mdp, shield, smtlib=query).holds
    assert cvc5_says(query.read_text()) == "unsat"
    assert not vs.verify(mdp, replace(shield, region=~shield.model.unsafe), smtlib=query).holds
    assert cvc5_says(query.read_text()) == "sat"


@pytest.mark.parametrize("seed", range(200, 208))
def test_exports_mean_the_same(tmp_path, seed):
    (path := tmp_path / "m.prism").write_text(random_program(seed))
    shield = vs.synthesise(mdp := vs.load(path), "symbolic")
    module = {}
    exec(shield.export("python"), module)
    path.write_text(random_program(seed) + shield.export("prism"))
    extended = vs.load(path, goal="shield_region")
    names = [line.split()[1] for line in shield.export("smtlib").splitlines() if line.startswith("(define-fun allow")]
    goals = [vs.load(path, goal=name).goal for name in names]
    claims = []
    for index in range(mdp.states):
        state = mdp.layout.states[index]
        allowed, values = shield.allowed(state), " ".join(f"(- 0 {-v})" if v < 0 else str(+v) for v in state.values())
        assert module["allowed"](state) == allowed
        assert extended.goal[index] == bool(allowed)
        assert [goal[index] for goal in goals] == [action in allowed for action in shield.rules]
        claims += [f"(= ({n} {values}) {str(a in allowed).lower()})" for n, a in zip(names, shield.rules, strict=True)]
    query = f"(set-logic ALL){shield.export('smtlib')}(assert (not (and true true {' '.join(claims)})))(check-sat)"
    assert cvc5_says(query) == "unsat"


def test_a_file_answers_without_the_model_or_a_solver(rover, tmp_path):
    rover.save(path := tmp_path / "r.shield")
    code = "import sys, verishield as vs; print(vs.load_shield(sys.argv[1]).allowed((3, 5)), 'z3' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "('back',) False\n"
    assert not vs.load_shield(path).verified
    assert pickle.loads(pickle.dumps(rover)).allowed((3, 5)) == rover.allowed((3, 5))
    assert vs.verify(vs.load(BATTERY, {"RANGE": 10**7}), path).holds
    for other in vs.load(BATTERY, {"RANGE": 10**7 + 1}), vs.load(BATTERY, {"RANGE": 10**7}, unsafe="charge=0"):
        with pytest.raises(vs.InputError, match="another model"):
            vs.verify(other, path)


@pytest.mark.parametrize("row", [["const", "__import__('os')"], ["var", 9], ["exec", 0], ["!", 10**6], ["const", 0.5]])
def test_a_file_holds_no_code(rover, tmp_path, row):
    rover.save(path := tmp_path / "r.shield")
    header, _ = read_archive(path)
    write_archive(path, header | {"terms": [*header["terms"], row]}, {})
    with pytest.raises(vs.InputError, match="damaged"):
        vs.load_shield(path)


def test_the_command_line(cli, tmp_path):
    made = cli("shield", BRAKING, *HUGE, "-o", path := tmp_path / "b.shield", "--json")
    assert (made.status, made.json["engine"], made.json["verified"], made.json["states"]) == (0, "symbolic", True, None)
    assert cli("verify", BRAKING, path, *HUGE).status == 0
    assert cli("verify", BRAKING, *HUGE, "--invariant", made.json["region"]).status == 0
    refuted = cli("verify", BRAKING, *HUGE, "--invariant", "gap>v", "--json")
    assert (refuted.status, len(refuted.json["counterexample"])) == (1, 2)
    assert cli("verify", BRAKING, path, "--const", "TRACK=500").status == 2
    assert cli("shield", BRAKING, *HUGE, "--engine", "graph", "--max-states", 1000).status == 3
    assert cli("compare", BRAKING, *HUGE, "--max-states", 1000).status == 3
    assert cli("shield", BRAKING, "--const", "TRACK=500", "--max-states", 1000, "--json").json["engine"] == "symbolic"
    assert cli("shield", BRAKING, "--const", "TRACK=500", "--json").json["engine"] == "graph"
    assert (
        "vacuous" in cli("shield", BRAKING, *HUGE, "--engine", "symbolic", "--unsafe", "v>gap+30", "--only-unsafe").err
    )
    lost = cli("shield", BRAKING, *HUGE, "--engine", "symbolic", "--unsafe", "v=0", "--only-unsafe", "--json")
    assert (lost.status, lost.json["initial_winning"]) == (1, False)


def test_a_small_model_takes_a_symbolic_shield_like_any_other(tmp_path):
    mdp = vs.load(BRAKING, {"TRACK": 30})
    shield = vs.synthesise(mdp, "symbolic")
    shield.save(tmp_path / "b.csv")
    assert vs.verify(mdp, tmp_path / "b.csv").holds
    shield.save(tmp_path / "b.py")
    assert (tmp_path / "b.py").read_text() == shield.export("python")
    with pytest.raises(vs.InputError, match="only a symbolic shield"):
        vs.synthesise(mdp).save(tmp_path / "b.py")
    options = {"horizon": 10, "episodes": 500}
    assert vs.compare(mdp, shield, **options).to_json() == vs.compare(mdp, **options).to_json()


def test_a_paused_model_is_listed_by_a_call_and_never_by_an_attribute(tmp_path):
    (path := tmp_path / "m.prism").write_text(
        'mdp module m x:[0..1000000000]; [] x<5000 -> (x\'=x+1); endmodule label "goal" = x=5000;'
    )
    mdp = vs.load(path, unsafe="x>6000")
    assert not mdp.is_listed
    assert mdp.initial_states == [{"x": 0}]
    for name in "goal", "states", "layout", "fingerprint":
        assert not hasattr(mdp, name)
        with pytest.raises(vs.InputError, match=rf"mdp.listed\(\).{name} lists them"):
            getattr(mdp, name)
    assert not mdp.is_listed
    assert (mdp.listed().goal.sum(), mdp.states) == (1, 5001)
    assert vs.synthesise(vs.load(path, unsafe="x>6000")).engine == "graph"


def test_auto_lists_a_model_that_only_looks_vast(tmp_path):
    assert vs.synthesise(vs.load(BRAKING, {"TRACK": 10**9})).engine == "symbolic"
    (path := tmp_path / "m.prism").write_text("mdp module m x:[0..1000000000]; [] x<5000 -> (x'=x+1); endmodule")
    assert vs.synthesise(vs.load(path, unsafe="x>6000")).engine == "graph"


@pytest.mark.parametrize("kind", ["intervals", "give_or_take", "modes", "spec", "pomdp"])
def test_formulas_are_refused_where_they_do_not_describe_the_model(tmp_path, kind):
    def load(head="mdp", odds=(0.5, 0.5), **options):
        text = "{} module m x:[0..3]; [a] x<2 -> {}:(x'=x+1) + {}:(x'=3); [b] true -> true; endmodule"
        (path := tmp_path / "m.prism").write_text(text.format(head, *odds))
        return vs.load(path, unsafe="x=3", lazy=True, **options)

    shield = vs.synthesise(plain := load(), "symbolic")
    mdp = {
        "intervals": lambda: load(odds=("[0.9,1]", "[0,0.1]")),
        "give_or_take": lambda: vs.give_or_take(plain, 0.1),
        "modes": lambda: vs.from_modes([plain, load(odds=(0.9, 0.1))]),
        "spec": lambda: load(spec="G x<2"),
        "pomdp": lambda: load("pomdp observables x endobservables"),
    }[kind]()
    for use in (
        lambda: vs.synthesise(mdp, "symbolic"),
        lambda: vs.verify(mdp, shield),
        lambda: vs.verify(mdp, invariant="x<3"),
    ):
        with pytest.raises(vs.InputError, match=r"needs a PRISM program|is a POMDP"):
            use()


def test_a_files_domain_is_not_taken_on_trust(rover, tmp_path):
    """Calling states unreachable would excuse blocking the way to them."""
    home = between(0, var(0), 0)
    forged = replace(rover, domain=home, region=home & rover.region, rules={**rover.rules, "out": FALSE})
    forged.save(path := tmp_path / "r.shield")
    assert vs.verify(rover.mdp, path).parts["no_model_error"] is False
    with pytest.raises(vs.InputError, match="if the certificate is true"):
        vs.load_shield(path, rover.mdp).why((1, 100))


LISTING_CALLS = {
    "risk": vs.risk,
    "budget": lambda mdp: vs.synthesise(mdp, risk=0.1, horizon=3),
    "conditions": lambda mdp: vs.synthesise(mdp, keep_reachable="x=1"),
    "reach-avoid": lambda mdp: vs.synthesise(mdp, reach_avoid=True),
    "smt": lambda mdp: vs.synthesise(mdp, "smt"),
    "curve": vs.goal_curve,
    "audit": lambda mdp: vs.audit(mdp, episodes=10),
    "compare": lambda mdp: vs.compare(mdp, episodes=10),
    "verify": vs.verify,
    "conditions of a symbolic shield": lambda mdp: vs.verify(mdp, vs.synthesise(mdp, "symbolic"), never_block="back"),
    "report": lambda mdp: vs.report(mdp, episodes=10),
    "save": lambda mdp: vs.save(mdp, "m.npz"),
    "table": lambda mdp: vs.synthesise(mdp, "symbolic").save("m.csv"),
    "rule": lambda mdp: vs.with_spec(mdp, "G x<4"),
    "intervals": lambda mdp: vs.give_or_take(mdp, 0.01),
    "modes": lambda mdp: vs.from_modes([mdp, mdp]),
    "observations": lambda mdp: vs.with_observations(mdp, lambda state: 0),
    "environment": vs.ModelEnv,
    "support": lambda mdp: vs.learn({"state": ["(x=0)"], "action": ["on"], "next_state": ["(x=1)"]}, support=mdp),
    "counts": lambda mdp: mdp.counts(),
    "rewards": lambda mdp: mdp.rewards(),
    "probabilities": lambda mdp: mdp.probabilities(),
    "successor intervals": lambda mdp: mdp.successor_intervals("x=0", "on"),
}


@pytest.mark.parametrize("call", LISTING_CALLS)
def test_each_call_that_needs_the_states_lists_them(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = "[on] x<5 -> 0.5:(x'=x+1) + 0.5:true; [back] x>0 -> (x'=x-1);"
    (path := tmp_path / "m.prism").write_text(f"mdp module m x:[0..5]; {commands} endmodule")
    LISTING_CALLS[call](mdp := vs.load(path, unsafe="x=5", goal="x=3", lazy=True))
    assert mdp.is_listed
