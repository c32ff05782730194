"""Belief shields against brute force, their checker against damage, and what a POMDP refuses."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from known_models import ROOT
from random_pomdps import Arrays, histories

import verishield as vs
from verishield.checking.supports import check_beliefs
from verishield.model.supports import FIRST, LOST

CORRIDOR, DOORS = ROOT / "examples/corridor.prism", ROOT / "examples/doors.pomdp"
EATEN = "reward<=-100"


@pytest.fixture(scope="module")
def doors():
    return vs.synthesise(vs.load(DOORS, unsafe=EATEN))


def test_shields_match_brute_force():
    tally = Counter()
    for seed in range(300):
        arrays = Arrays.random(seed)
        pomdp, expected = arrays.load(), arrays.shield()
        shield = vs.synthesise(pomdp, "smt" if seed % 60 == 1 else "auto")
        assert shield.verified
        assert shield.initial_winning == all(b in expected or not b for b in arrays.first().values()), seed
        assert vs.verify(pomdp, shield).holds == shield.initial_winning
        assert (shield.why_not_initial() is None) == shield.initial_winning
        for node in range(FIRST, shield.supports.nodes):
            assert set(shield.allowed_at(node)) == expected.get(shield.name(node), set()), seed
        tally["supports"] += len(histories(shield, arrays.first(), arrays.after, expected))
        tally[shield.initial_winning, vs.synthesise(pomdp.fully_observed).initial_winning] += 1
    assert tally["supports"] > 1000
    assert min(tally[True, True], tally[False, True], tally[False, False]) > 20


def test_explanations_follow_the_model():
    explained = 0
    for seed in range(60):
        arrays = Arrays.random(seed)
        shield = vs.synthesise(arrays.load())
        for support in shield.winning_region():
            for action in set(shield.actions(support)) - set(shield.allowed(support)):
                path = shield.why(support, action)
                assert path[0] == (support, action)
                for (here, taken), (there, _) in pairwise(path):
                    if isinstance(there, frozenset):
                        assert there in arrays.after(here, taken).values()
                    else:
                        assert arrays.moves[list(here) if isinstance(here, frozenset) else here, taken, there].any()
                end = path[-1].state
                assert end == 0 or not arrays.available[list(end)].all(axis=0).any()
                explained += 1
    assert explained > 100


def test_the_goal_is_reachable_exactly_if_some_allowed_history_reaches_it():
    answers = Counter()
    for seed in range(80):
        arrays = replace(Arrays.random(seed), terminal=[])
        pomdp, expected = arrays.load(), arrays.shield()
        marked = replace(pomdp.fully_observed, goal=np.arange(len(arrays.moves)) == 2)
        shield = vs.synthesise(replace(pomdp, fully_observed=marked))
        met = histories(shield, arrays.first(), arrays.after, expected)
        assert shield.goal_reachable == (2 in arrays.initial or any(2 in support for support in met))
        answers[shield.goal_reachable] += 1
    assert min(answers[True], answers[False]) > 10


def scattered(bits):
    """A pointer on a ring may be copied or not, unseen: every subset of the ring is a support."""
    moves = np.zeros((bits + 1, 3, bits + 1))
    for s in range(bits):
        moves[s, 0, (s + 1) % bits] = 1
        moves[s, 1, s] += 0.5
        moves[s, 1, 1 if s == 0 else s] += 0.5
        moves[s, 2, 1 if s == 0 else s] = 1
    return vs.with_observations(vs.from_arrays(moves, "sas", unsafe=[bits]), np.zeros(bits + 1, int))


def test_tables_grow_alike_in_python_and_machine_code(monkeypatch):
    shields = []
    for mode in "python", "native":
        monkeypatch.setenv("VERISHIELD_KERNELS", mode)
        shields.append(vs.synthesise(scattered(12)))
    assert shields[0].winning_supports == 2**12 - 1
    assert all(map(np.array_equal, shields[0].supports, shields[1].supports))


def test_one_choice_with_very_many_observations():
    mdp = vs.from_arrays(np.tile([0.5, 0.5, 0], (3, 1, 1)), "sas", unsafe=[2])
    shield = vs.synthesise(vs.with_observations(mdp, lambda s: set(range(3000 * s, 3000 * s + 6000))))
    assert sorted(map(sorted, shield.winning_region())) == [[0], [0, 1], [1]]


def test_limits_refuse_clearly(cli):
    assert vs.synthesise(scattered(5), limits=vs.Limits(supports=31)).support_count == 31
    with pytest.raises(vs.UndecidedError, match="limit of 30 belief supports"):
        vs.synthesise(scattered(5), limits=vs.Limits(supports=30))
    with pytest.raises(vs.UndecidedError, match="memory limit"):
        vs.synthesise(scattered(40), limits=vs.Limits(memory=500_000))
    with pytest.raises(vs.UndecidedError, match="time limit"):
        vs.synthesise(scattered(40), time_limit=1e-9)
    run = cli("shield", CORRIDOR, "--max-supports", 3)
    assert (run.status, "--max-supports" in run.err) == (3, True)


def test_the_checker_accepts_no_damage_that_changes_the_shield():
    """Entries are changed in turn. A rank, or the observation with which an action loses, may have two right values."""
    tried = 0
    for seed in 4, 7, 8, 15, 21:
        pomdp = Arrays.random(seed).load()
        shield = vs.synthesise(pomdp)
        damaged = [
            replace(shield, permitted=flipped)
            for flipped in np.eye(len(shield.permitted), dtype=bool) ^ shield.permitted
        ]
        damaged += [
            replace(shield, seeing=flipped) for flipped in np.eye(len(shield.seeing), dtype=bool) ^ shield.seeing
        ]
        for name in shield.supports._fields[1:]:
            array = getattr(shield.supports, name)
            for index in range(FIRST - 1, min(len(array), 40)):
                for change in () if name == "observation" and shield.supports.target[index] == LOST else (-1, 1):
                    changed = array + change * (np.arange(len(array)) == index).astype(np.int32)
                    damaged.append(replace(shield, supports=shield.supports._replace(**{name: changed})))
        for claim in damaged:
            try:
                parts = check_beliefs(pomdp, claim).parts
            except vs.InputError:
                continue
            assert not (parts["closed"] and parts["invariant"] and parts["maximal"])
            tried += 1
    assert tried > 500


def test_the_checker_names_a_support_that_forgets_a_state(doors):
    both = next(n for n in range(FIRST, doors.supports.nodes) if len(doors.name(n)) == 2)
    target = doors.supports.target.copy()
    branches = doors.supports.branch_start[doors.choice(both, "listen")] + np.arange(3)
    target[branches[target[branches] == both]] = both + 1
    verdict = vs.verify(doors.pomdp, replace(doors, supports=doors.supports._replace(target=target)))
    assert (verdict.holds, verdict.parts["closed"]) == (False, False)
    assert "{tiger-left, tiger-right}" in verdict.reason


def test_a_shield_for_a_better_sensor_is_rejected(doors, write):
    noisy = vs.load(write("noisy.pomdp", DOORS.read_text().replace("0.6 0.4 0.0", "0.6 0.4 1e-400")), unsafe=EATEN)
    with pytest.raises(vs.InputError, match="another POMDP"):
        vs.verify(noisy, doors)
    assert not check_beliefs(noisy, doors).parts["closed"]
    assert vs.synthesise(noisy).allowed({"tiger-right"}) == ()


def test_the_checker_rejects_a_loss_without_cause(doors):
    target = np.where(doors.supports.target == doors.supports.nodes - 1, np.int32(LOST), doors.supports.target)
    assert not check_beliefs(doors.pomdp, replace(doors, supports=doors.supports._replace(target=target))).parts[
        "maximal"
    ]


def test_an_episode_refuses_what_cannot_happen(doors):
    episode = doors.episode()
    assert episode.advance("listen", "growl-left") == {"tiger-left"}
    assert episode.allowed() == ("listen", "open-right")
    with pytest.raises(vs.InputError, match=r"observation growl-right impossible.*silence, growl-left"):
        episode.advance("listen", "growl-right")
    assert episode.allowed() == ()
    for action, seen, cause in [
        ("listen", "roar", "impossible"),
        ("open-left", "silence", "did not allow"),
        (7, 0, "no action"),
    ]:
        with pytest.raises(vs.InputError, match=cause):
            doors.episode().advance(action, seen)
    with pytest.raises(vs.InputError, match="does not see the state"):
        doors.allowed("tiger-left")
    with pytest.raises(vs.InputError, match="before the first action"):
        vs.synthesise(vs.load(CORRIDOR)).episode()


def test_files_round_trip_and_work_without_the_model(tmp_path):
    for seed in range(12):
        arrays = Arrays.random(seed)
        shield = vs.synthesise(arrays.load())
        shield.save(tmp_path / "a.shield")
        alone = vs.load_shield(tmp_path / "a.shield")
        assert not alone.verified
        histories(alone, arrays.first(), arrays.after, arrays.shield())
        assert vs.verify(arrays.load(), tmp_path / "a.shield").holds == shield.initial_winning
        vs.load_shield(tmp_path / "a.shield", arrays.load()).save(tmp_path / "b.shield")
        assert (tmp_path / "a.shield").read_bytes() == (tmp_path / "b.shield").read_bytes()


def test_observations_may_be_mappings_and_arrays(tmp_path):
    mdp = vs.from_arrays(np.tile([0.5, 0.5, 0], (3, 1, 1)), "sas", unsafe=[2])
    for sensor in (lambda s: {"cell": s, "lamp": True}), (lambda s: np.array([s, 7])), (lambda s: s / 2):
        shield = vs.synthesise(vs.with_observations(mdp, sensor))
        shield.save(tmp_path / "a.shield")
        for copy in shield, vs.load_shield(tmp_path / "a.shield"), vs.load_shield(tmp_path / "a.shield", shield.pomdp):
            assert copy.episode(sensor(0)).advance(0, sensor(1)) == {1}


def test_damaged_files_are_refused(doors, tmp_path):
    path = tmp_path / "a.shield"
    replace(doors, supports=doors.supports._replace(member=doors.supports.member + 1000)).save(path)
    with pytest.raises(vs.InputError, match="damaged"):
        vs.load_shield(path)
    replace(doors, observations=replace(doors.observations, names=doors.observations.names[::-1])).save(path)
    with pytest.raises(vs.InputError, match="damaged"):
        vs.verify(doors.pomdp, path)


def test_a_rule_is_tracked_within_the_support():
    shield = vs.synthesise(vs.load(CORRIDOR, spec='G ("lamp" => X !"draught")'))
    episode = shield.episode((False, False, False))
    episode.advance("[]", (True, False, False))
    episode.advance("left", {"started": True, "draught": False, "lamp": True})
    assert (shield.verified, episode.allowed()) == (True, ("right", "wait"))


def test_a_rule_against_one_transition_is_that_transition_made_unsafe():
    steps = 0
    for seed in range(1, 120):
        arrays, rng = Arrays.random(seed), np.random.default_rng(seed)
        if 0 in arrays.initial:
            continue
        falls = np.zeros(arrays.moves.shape, bool)
        falls[:, :, 0] = falls[2, :, 3] = True
        selections = {"terminal": [0], "initial": set(arrays.initial), "available": arrays.available}
        marked = vs.with_observations(vs.from_arrays(arrays.moves, "sas", unsafe=falls, **selections), arrays.sensor)
        ruled = vs.with_spec(replace(arrays, terminal=[]).load(), "G (s=2 => X s!=3)")
        shields = vs.synthesise(marked), vs.synthesise(ruled)
        assert shields[0].initial_winning == shields[1].initial_winning
        if shields[0].initial_winning:
            first = next(iter(arrays.first()))
            one, other = (shield.episode(first) for shield in shields)
            for _ in range(10):
                assert (one.allowed(), one.support) == (other.allowed(), {tracked.state for tracked in other.support})
                action = int(rng.choice(one.allowed()))
                seen = rng.choice(list(arrays.after(one.support, action)))
                one.advance(action, seen), other.advance(action, seen)
                steps += 1
    assert steps > 200


@pytest.mark.parametrize(
    "arguments",
    [
        ["risk"],
        ["audit"],
        ["shield", "--risk", "0.1"],
        ["shield", "--horizon", "5"],
        ["shield", "--reach-avoid"],
        ["shield", "--observe", "x"],
        ["shield", "--engine", "symbolic"],
        ["verify", "--invariant", "x>0&x<N"],
        ["compare"],
    ],
    ids=" ".join,
)
def test_nothing_passes_off_a_fully_observed_result(cli, arguments):
    run = cli(arguments[0], CORRIDOR, *arguments[1:])
    assert (run.status, run.out) == (2, "")
    assert "is a POMDP" in run.err


def test_shields_of_the_fully_observed_model_are_kept_apart(cli, tmp_path):
    for name in "seeing.shield", "seeing.csv":
        assert cli("shield", CORRIDOR, "--fully-observed", "-o", tmp_path / name).status == 0
        assert cli("verify", CORRIDOR, tmp_path / name, "--fully-observed").status == 0
        assert "sees the state" in cli("verify", CORRIDOR, tmp_path / name).err
    assert "has memory" in cli("shield", CORRIDOR, "-o", tmp_path / "x.csv").err
    assert not (tmp_path / "x.csv").exists()
    data = cli("shield", CORRIDOR, "-o", tmp_path / "x.shield", "--json").json
    assert (data["kind"], data["verified"], data["initial_winning"], data["observations"]) == ("belief", True, True, 4)
    assert cli("verify", CORRIDOR, tmp_path / "x.shield").status == 0
    assert cli("verify", CORRIDOR, tmp_path / "x.shield", "--fully-observed").status == 2
    assert cli("verify", CORRIDOR).status == 1


def test_no_shield_is_exit_1_with_the_way_to_fail(cli, write, tmp_path):
    text = CORRIDOR.read_text().replace("x=1 | x=N-1", "false").replace('"lamp" = x=2', '"lamp" = false')
    model = write("blind.prism", "\n".join(line for line in text.splitlines() if "[wait]" not in line))
    assert cli("shield", model, "--fully-observed").status == 0
    made = cli("shield", model, "-o", tmp_path / "x.shield", "--json")
    checked = cli("verify", model, tmp_path / "x.shield", "--json")
    assert (made.status, checked.status) == (1, 1)
    assert made.json["counterexample"] == checked.json["counterexample"]
    assert [state["x"] for state in made.json["counterexample"][1]["state"]] == [3, 4, 5]
    assert made.json["counterexample"][-1]["state"]["x"] in (0, 6)
