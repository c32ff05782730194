"""A model with a rule is a model: engines, files and commands take it as it is."""

import pickle
from fractions import Fraction

import brute_force
import gymnasium
import numpy as np
import pytest
from known_models import ROOT
from random_models import random_description

import verishield as vs
from verishield.shields.archive import read_archive, write_archive

TANK = ROOT / "examples" / "water_tank.prism"
HOLD = "G ((!open & (X open) => G[1,3] open) & (open & (X !open) => G[1,3] !open))"
ROBOT = """state,action,next_state,probability,goal,initial
full,work,low,1/2,,true
full,work,done,1/2,true,
low,work,low,1/2,,
low,work,done,1/2,true,
low,dock,charging,1,,
charging,wait,full,1,,
"""


def tank_with_a_counter(state):
    """The rule, written into the model by hand."""
    level, is_open, wait = state

    def after(opened, changes):
        left = max(wait - 1, 0) if opened == is_open else -1 if wait else 2
        return [(Fraction(1, len(changes)), (min(level + change, 100), opened, left)) for change in changes]

    return {"open": after(True, [0, 1, 1, 2]), "close": after(False, [0, -1])}


@pytest.mark.parametrize("engine", ["graph", "smt"])
def test_the_tank_matches_one_with_a_counter(engine):
    mdp = vs.load(TANK, spec=HOLD)
    by_hand = vs.from_function(tank_with_a_counter, (50, False, 0), unsafe=lambda s: s[0] in (0, 100) or s[2] < 0)
    shield, expected = vs.synthesise(mdp, engine), vs.synthesise(by_hand)
    pairs = [(mdp.monitor.start((50, False)), (50, False, 0))]
    for tracked, state in pairs:
        assert set(shield.allowed(tracked)) == set(expected.allowed(state))
        for action in shield.allowed(tracked):
            for successor, probability in by_hand.successors(state, action).items():
                pair = shield.monitor.step(tracked, successor[:2]), successor
                assert mdp.successors(tracked, action)[pair[0]] == probability
                pairs += [pair] * (pair not in pairs)
    assert len(pairs) > 500
    ours, theirs = (vs.compare(model, betas=[0.9], horizon=30, episodes=100).rows[0] for model in (mdp, by_hand))
    assert ours.exact == pytest.approx(theirs.exact)


@pytest.mark.parametrize("kernels", ["python", "native"])
def test_an_invariant_is_the_same_as_unsafe_states(kernels, monkeypatch):
    for seed in range(40):
        description = random_description(seed, most_states=6)
        base, banned = description.from_arrays(), 1 + seed % (len(description.rows) - 1)
        with monkeypatch.context() as patch:
            patch.setenv("VERISHIELD_KERNELS", kernels)
            mdp = vs.with_spec(base, f"G s!={banned}")
        description.unsafe.add(banned)
        direct = description.from_arrays()
        ours, theirs = brute_force.least_risk(mdp), brute_force.least_risk(direct)
        assert [ours[s] for s in mdp.initial] == [theirs[s] for s in direct.initial]


def test_rewards_goals_and_initial_odds_carry_over():
    base = vs.load("gym:Taxi-v4")
    mdp = pickle.loads(pickle.dumps(vs.with_spec(base, 'F<=14 "delivered"')))
    rewards, base_rewards = mdp.rewards(), base.rewards()
    for state in range(0, mdp.states, 7):
        if not mdp.unsafe[state]:
            for choice, own in zip(
                mdp.layout.choices(state), base.layout.choices(mdp.monitor.state[state]), strict=True
            ):
                assert list(rewards[mdp.branches(choice)]) == list(base_rewards[base.branches(own)])
    assert [tracked.state for tracked in mdp.initial_states] == base.initial_states
    assert {mdp.layout.states[s].monitor for s in np.flatnonzero(mdp.goal)} == {"ended"}


@pytest.mark.parametrize(("steps", "status"), [(13, 0), (12, 1)])
def test_a_deadline_on_the_cliff(cli, steps, status):
    assert cli("shield", "gym:CliffWalking-v1", "--spec", f'F<={steps} "goal"').status == status


def test_ending_the_episode_escapes_no_deadline(tmp_path):
    (path := tmp_path / "robot.csv").write_text(ROBOT)
    allowed = {}
    for due in '"charging"', '(charging | "goal")':
        shield = vs.synthesise(vs.load(path, spec=f'G ("low" => F<=3 {due})'))
        allowed[due] = shield.allowed(shield.monitor.step(shield.monitor.start("full"), "low"))
    assert list(allowed.values()) == [("dock",), ("dock", "work")]


def test_unsafe_states_count_beside_the_rule():
    def levels(**given):
        return {tracked.state["level"] for tracked in vs.synthesise(vs.load(TANK, **given)).winning_region()}

    assert levels(spec="G level<70") == set(range(1, 70))
    assert levels(spec="G level<70", only_unsafe=True) == set(range(70))
    assert levels(spec='G !"low"', unsafe="level>60") == set(range(10, 61))


def test_labels_from_python():
    base = vs.from_function(lambda s: {d: {(s[0], (s[1] + d) % 4): 1} for d in (0, 1)}, ("a", 0), unsafe=[])
    for given in lambda s: s[1] == 2, [("a", 2)], ("a", 2), "('a', 2)":
        shield = vs.synthesise(vs.with_spec(base, 'G !"hot"', labels={"hot": given}))
        assert {tracked.state for tracked in shield.winning_region() if shield.allowed(tracked) == (0,)} == {("a", 1)}
    tank = vs.with_spec(vs.load(TANK), 'G !("odd" & "low")', labels={"odd": "mod(level,2)=1"})
    assert tank.fingerprint == vs.load(TANK, spec="G !(mod(level,2)=1 & level<10)").fingerprint


def test_what_the_model_does_not_know_is_refused():
    ends = vs.from_function(lambda s: {"on": {1 - s: 1}, "off": [(1, 1 - s, 0, True)]}, 0, unsafe=[])
    for spec in 'G ("terminal" => s=0)', 'G ("terminal" => "0")':
        with pytest.raises(vs.InputError, match="does not keep which"):
            vs.with_spec(ends, spec)
    with pytest.raises(vs.InputError, match="does not keep which"):
        vs.synthesise(ends, keep_reachable="s>0")
    assert vs.synthesise(vs.with_spec(ends, 'G !"terminal"')).allowed("0@1") == ("on",)
    env = gymnasium.make("CliffWalking-v1")
    scores = vs.from_gymnasium(env, goal=lambda s, a, t, reward: (s, t) == (0, 1))
    with pytest.raises(vs.InputError, match="goal of this model is a transition"):
        vs.with_spec(scores, 'F<=9 "goal"')
    with pytest.raises(vs.InputError, match="has a rule already"):
        vs.with_spec(vs.load(TANK, spec=HOLD), HOLD)


def test_a_file_that_has_changed_is_not_asked(tmp_path):
    (path := tmp_path / "tank.prism").write_text(TANK.read_text())
    mdp = vs.load(path)
    path.write_text(TANK.read_text().replace("level<10", "level<5"))
    changed, kept, original = (vs.with_spec(m, 'G !"low"').fingerprint for m in (vs.load(path), mdp, vs.load(TANK)))
    assert changed != kept == original


def test_an_atom_that_never_holds_is_pointed_out(cli):
    (warning,) = cli("shield", TANK, "--spec", "G (level=500 => X open)", "--json").json["warnings"]
    assert "--spec:1:9: this is false in every reachable state" in warning


def test_a_goal_that_the_rule_cuts_off_is_no_typo():
    assert vs.load("gym:CliffWalking-v1", spec='F<=3 "goal"').warnings == []


def test_files(cli, tmp_path):
    path, table = tmp_path / "tank.shield", tmp_path / "tank.csv"
    assert cli("shield", TANK, "--spec", HOLD, "-o", path).status == 0
    assert cli("verify", TANK, path, "--spec", HOLD, "--z3").status == 0
    assert cli("compare", TANK, "--shield", path, "--spec", HOLD, "--episodes", 100).status == 0
    assert cli("verify", TANK, "--spec", HOLD, "--json").json["counterexample"][-1]["state"][1] == "violated"
    for other in [], ["--spec", HOLD.replace("3", "2")]:
        run = cli("verify", TANK, path, *other)
        assert (run.status, "another rule" in run.err) == (2, True)
    run = cli("shield", TANK, "--spec", HOLD, "-o", table)
    assert (run.status, "has memory" in run.err, table.exists()) == (2, True, False)

    alone = vs.load_shield(path)
    start = alone.monitor.start({"level": 50, "open": False})
    assert alone.allowed(start) == alone.allowed(str(start)) == ("open", "close")
    assert alone.allowed(alone.monitor.step(start, {"level": 51, "open": True})) == ("open",)
    for state in {"level": 50, "open": False}, (50, False), "(50,false)@99":
        with pytest.raises(vs.InputError, match="monitor's"):
            alone.allowed(state)


@pytest.mark.parametrize(("value", "cause"), [(10**6, "damaged"), (-1, "damaged"), (0, "its names are not those")])
def test_a_damaged_monitor_is_refused(tmp_path, value, cause):
    mdp, path = vs.load(TANK, spec=HOLD), tmp_path / "tank.shield"
    vs.synthesise(mdp).save(path)
    header, arrays = read_archive(path)
    arrays["words"] = words = arrays["words"].copy()
    words[2 * mdp.states + mdp.base.states + np.argmax(mdp.monitor.monitor.table)] = value
    write_archive(path, header, arrays)
    with pytest.raises(vs.InputError, match=cause):
        vs.load_shield(path, mdp)


def test_a_rule_does_not_inherit_the_labels_of_an_earlier_one(write):
    path = write("m.prism", "mdp module m x:[0..3]; [a] x<3 -> (x'=x+1); [b] true -> true; endmodule")
    mdp = vs.load(path, unsafe="false")
    for labels in {"wet": "x=1"}, {"dry": "x=3", "wet": "x=1"}:
        ruled = vs.with_spec(mdp, "G !wet", labels=labels)
        assert ruled.monitor.state[ruled.unsafe].tolist() == [mdp.layout.states.find({"x": 1})]
    with pytest.raises(vs.InputError, match="unknown name wet"):
        vs.with_spec(mdp, "G !wet")
    with pytest.raises(vs.InputError, match='unknown label "dry"'):
        vs.verify(mdp, invariant='!"dry"')
