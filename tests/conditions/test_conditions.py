"""Shields under side conditions, against a search of every table from observations to sets of actions."""

from collections import Counter
from itertools import combinations, product
from random import Random

import numpy as np
import pytest
from known_models import ROOT

import verishield as vs
from verishield.synthesis.constrained import maxsmt, search

BRIDGE = ROOT / "examples" / "bridge.prism"
SHORT = BRIDGE, "--const", "LENGTH=6"
FAIL, END = -1, -2


class Case:
    """A small model with conditions, kept apart from the package's own model."""

    def __init__(self, seed):
        rng = Random(seed)
        count = rng.randint(4, 9)
        targets = [*range(count)] * 3 + [FAIL] * (count // 2) + [END]
        self.rows = [
            {a: set(rng.choices(targets, k=rng.choice([1, 1, 2]))) for a in rng.sample("abc", rng.choice([2, 3, 3]))}
            for _ in range(count)
        ]
        self.initial = rng.sample(range(count), rng.choice([1, 1, 2]))
        self.looks = [rng.randrange(3) for _ in range(count)]
        self.mdp = vs.from_function(
            lambda s: {a: dict.fromkeys(row, 1 / len(row)) for a, row in self.rows[s].items()},
            self.initial,
            unsafe=[FAIL],
            terminal=[END],
        )
        self.forced = [a for a in "abc" if rng.random() < 0.1 and a in self.mdp.layout.actions]
        self.targets = [s for s in range(count) if rng.random() < 0.1]

    def synthesise(self, **options):
        conditions = {"observe": self.looks.__getitem__, "never_block": self.forced, "keep_reachable": self.targets}
        return vs.synthesise(self.mdp, **conditions, **options)

    def solutions(self, looks, forced, targets):
        """The reachable pairs of each shield. Decisions are tried as the states that need them are reached."""

        def extend(table, states, done):
            if FAIL in states:
                return
            if not (waiting := states - done - {END}):
                if set(targets) <= states:
                    yield frozenset((s, a) for s in done for a in self.rows[s] if table[looks[s], a])
                return
            s = min(waiting)
            fresh = [(looks[s], a) for a in self.rows[s] if (looks[s], a) not in table]
            for values in product([True, False], repeat=len(fresh)):
                wider = table | dict(zip(fresh, values, strict=True))
                allowed = [a for a in self.rows[s] if wider[looks[s], a]]
                if allowed and set(forced) & self.rows[s].keys() <= set(allowed):
                    yield from extend(wider, states.union(*(self.rows[s][a] for a in allowed)), done | {s})

        return extend({}, set(self.initial), set())

    def feasible(self, conditions):
        looks = [look if ("observe", look) in conditions else (s,) for s, look in enumerate(self.looks)]
        forced = [subject for kind, subject in conditions if kind == "never_block"]
        targets = [int(subject) for kind, subject in conditions if kind == "keep_reachable"]
        return next(self.solutions(looks, forced, targets), None) is not None


def pairs_of(shield):
    return frozenset((s, a) for s in shield.winning_region() if s != END for a in shield.allowed(s))


@pytest.mark.parametrize(("rounds", "nodes"), [(30, 300), (30, 0), (0, 0)], ids=["branching", "z3", "z3 alone"])
def test_shields_and_conflicts_match_brute_force(rounds, nodes, monkeypatch):
    monkeypatch.setattr("verishield.synthesis.constrained.branching.MAX_NODES", nodes)
    monkeypatch.setattr("verishield.synthesis.constrained.problem.ROUNDS", rounds)
    seen, cuts = Counter(), maxsmt.Encoding._cuts
    monkeypatch.setattr(maxsmt.Encoding, "_cuts", lambda *given: seen.update(["cut"]) or cuts(*given))
    for seed in range(1000 * rounds + nodes, 1000 * rounds + nodes + 200):
        case = Case(seed)
        if solutions := set(case.solutions(case.looks, case.forced, case.targets)):
            most, maximal = case.synthesise(), pairs_of(case.synthesise(objective="maximal"))
            assert most.verified
            assert {pairs_of(most), maximal} <= solutions, seed
            assert most.pairs == len(pairs_of(most)) == max(map(len, solutions)), seed
            assert not any(maximal < other for other in solutions), seed
            seen["no greatest"] += not all(other <= maximal for other in solutions)
            continue
        with pytest.raises(vs.ConflictError) as caught:
            case.synthesise()
        conflict = caught.value.conditions
        assert caught.value.minimal
        assert not case.feasible(conflict), seed
        assert not conflict or all(map(case.feasible, combinations(conflict, len(conflict) - 1))), seed
        seen["long conflict"] += len(conflict) > 1
    assert min(seen["cut"] + nodes, seen["no greatest"], seen["long conflict"]) >= 5, seen


def test_states_that_are_never_reached_do_not_count():
    """Blocking `go` would suit a large region that looks like the start, and that only `go` leads towards."""

    def moves(s):
        if s == "start":
            return {"stay": {"start": 1}, "go": {"porch": 1}}
        if s == "porch":
            return {"stay": {"porch": 1}, "in": {0: 1}}
        return {"stay": {(s + 1) % 20: 1}, "go": {"pit": 1}}

    mdp = vs.from_function(moves, "start", unsafe=["pit"])
    shield = vs.synthesise(mdp, observe=lambda s: s == "porch")
    assert shield.decisions() == {False: ("go", "stay"), True: ("stay",)}


def test_seeing_everything_gives_the_plain_shield():
    mdp = vs.load(BRIDGE, {"LENGTH": 6})
    plain, seeing = vs.synthesise(mdp), vs.synthesise(mdp, observe=["x", "lane", "wind"])
    assert all(seeing.allowed(state) == plain.allowed(state) for state in seeing.winning_region())
    assert seeing.best_goal == plain.best_goal


def test_variables_expressions_and_functions_agree():
    mdp = vs.load(BRIDGE, {"LENGTH": 6})
    ways = "lane", "min(lane, 9), true", lambda s: np.array([s["lane"]]), lambda s: {"lane": s["lane"]}
    assert len({vs.synthesise(mdp, observe=way, keep_reachable="goal").pairs for way in ways}) == 1


def test_a_label_stands_for_all_of_its_choices(tmp_path):
    (path := tmp_path / "two.prism").write_text(
        "mdp module m x:[0..2]; [go] x=0 -> (x'=1); [go] x=0 -> (x'=2); [wait] true -> true; endmodule"
    )
    mdp = vs.load(path, unsafe="x=2")
    assert vs.synthesise(mdp, never_block="go@m.1,wait").allowed([0]) == ("go@m.1", "wait")
    with pytest.raises(vs.ConflictError, match="never block go"):
        vs.synthesise(mdp, never_block="go")


def test_conditions_under_a_rule(cli):
    rule = "--spec", "G (lane=3 => F<=2 (lane!=3 | goal))", "--json"
    blind, told = (cli("shield", *SHORT, *rule, "--observe", seen).json for seen in ("lane,wind", "lane,wind,monitor"))
    assert blind["verified"]
    assert blind["pairs"] < told["pairs"]


@pytest.mark.parametrize(
    ("conditions", "part", "reason"),
    [
        ({"observe": "lane"}, "observe", "which both look like (lane="),
        ({"never_block": "left"}, "never_block", "it blocks left in (x="),
        ({"keep_reachable": ["goal", "lane=6"]}, "keep_reachable", "never lead to lane=6"),
    ],
)
def test_the_checker_says_no(conditions, part, reason):
    mdp = vs.load(BRIDGE, {"LENGTH": 6})
    verdict = vs.verify(mdp, vs.synthesise(mdp), **conditions)
    assert (verdict.holds, verdict.parts["invariant"], verdict.parts[part]) == (False, True, False)
    assert reason in verdict.reason


@pytest.mark.parametrize("safe", [True, False])
def test_a_wrong_answer_from_the_solver_is_withheld(monkeypatch, safe):
    mdp = vs.load(BRIDGE, {"LENGTH": 6})
    wrong = vs.synthesise(mdp).permitted if safe else np.ones(mdp.choices, bool)
    monkeypatch.setattr("verishield.kinds.constrained.constrained_choices", lambda *_: wrong)
    with pytest.raises(vs.CertificateError):
        vs.synthesise(mdp, observe="lane")


@pytest.mark.parametrize("name", ["bridge.shield", "bridge.csv"])
def test_the_file_is_an_ordinary_shield(cli, tmp_path, name):
    path, conditions = tmp_path / name, ("--observe", "lane", "--keep-reachable", "goal")
    made = cli("shield", *SHORT, *conditions, "-o", path, "--json").json
    assert (made["verified"], made["initial_winning"], made["conflict"]) == (True, True, None)
    assert cli("verify", *SHORT, path, *conditions, "--z3").status == 0
    assert cli("verify", *SHORT, path, "--observe", "x").status == 1
    assert (
        cli("compare", *SHORT, "--shield", path, "--beta", 1, "--episodes", 99, "--json").json["rows"][0]["exact"] == 1
    )


def test_a_conflict_is_exit_1_and_no_file(cli, tmp_path):
    run = cli("shield", *SHORT, "--observe", "x", "--keep-reachable", "goal", "-o", tmp_path / "x.shield", "--json")
    assert (run.status, run.json["initial_winning"], list(tmp_path.iterdir())) == (1, False, [])
    assert {"kind": "observe", "subject": {"x": 1}} in run.json["conflict"]


def test_a_time_out_is_exit_3_and_no_file(cli, tmp_path):
    run = cli("shield", *SHORT, "--observe", "lane", "--time-limit", 1e-9, "-o", tmp_path / "x.shield")
    assert (run.status, "time limit" in run.err, list(tmp_path.iterdir())) == (3, True, [])


def test_a_time_out_within_z3_gives_no_shield(monkeypatch):
    import z3

    monkeypatch.setattr("verishield.synthesis.constrained.branching.MAX_NODES", 0)
    monkeypatch.setattr(z3.Optimize, "check", lambda _: z3.unknown)
    monkeypatch.setattr(z3.Optimize, "reason_unknown", lambda _: "timeout")
    with pytest.raises(vs.UndecidedError, match=r"time limit.*--objective maximal"):
        vs.synthesise(vs.load(BRIDGE, {"LENGTH": 6}), observe="lane")


def test_a_conflict_stands_if_time_runs_out_for_shortening_it(monkeypatch):
    def too_late(*_):
        raise vs.UndecidedError("time")

    monkeypatch.setattr(search._Search, "_conflicts", too_late)
    with pytest.raises(vs.ConflictError, match="Time ran out") as caught:
        vs.synthesise(vs.load(BRIDGE, {"LENGTH": 6}), observe="lane", never_block="left")
    assert ("never_block", "left") in caught.value.conditions


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--observe", "lnae"], "is lane meant?"),
        (["--observe", "lane/2"], "use floor"),
        (["--observe", "lane,"], "expected an expression"),
        (["--never-block", "jump"], "there is no action 'jump'"),
        (["--keep-reachable", "lane"], "must be a Boolean"),
        (["--observe", "lane", "--engine", "graph"], "need the engine"),
    ],
)
def test_bad_conditions(cli, arguments, cause):
    run = cli("shield", *SHORT, *arguments)
    assert (run.status, cause in run.err) == (2, True), run.err
