"""Shields in files: ours of format version 1, damaged ones, and tables that users wrote."""

import json
import zipfile
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
from known_models import EDGE, ROOT

import verishield as vs

SAMPLES = Path(__file__).with_name("version1")
BRIDGE = ROOT / "examples" / "bridge.csv"


def steps(state):
    return {(0, "wait"): {state: 1}, (1, "go"): {(state[0] + 1, "far"): 1}}


KINDS = {
    "numbered": (lambda: vs.load("gym:FrozenLake-v1"), 1, (3,)),
    "listed": (lambda: vs.load(BRIDGE), "camp", ("climb",)),
    "tuples": (lambda: vs.from_function(steps, (0, "near"), unsafe={(2, "far")}), (1, "far"), ((0, "wait"),)),
    "valuations": (lambda: vs.load(EDGE / "overlapping_sync.prism"), {"u": 0, "v": 0}, ("pick@left.1+right.1",)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_of_version_1_still_loads(kind):
    """The samples are never written again: users have files like them."""
    model, state, allowed = KINDS[kind]
    shield = vs.load_shield(SAMPLES / f"{kind}.shield")
    assert (shield.allowed(state), shield.verified) == (allowed, False)
    assert vs.verify(model(), shield).parts == {"invariant": True, "covers_initial": True, "maximal": True}


@pytest.mark.parametrize("name", ["s.shield", "s.csv", "s.tsv"])
@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(kind, name, tmp_path):
    shield = vs.synthesise(mdp := KINDS[kind][0]())
    shield.save(tmp_path / name)
    assert np.array_equal(vs.load_shield(tmp_path / name, mdp).permitted, shield.permitted)


@pytest.mark.parametrize(
    "other", [{"constants": {"success_rate": 0.5}}, {"unsafe": "3"}, {"initial": "1"}, {"terminal": "2"}]
)
def test_a_shield_for_another_model_is_refused(other):
    with pytest.raises(vs.InputError, match="made for another model"):
        vs.verify(vs.load("gym:FrozenLake-v1", **other), SAMPLES / "numbered.shield")


def test_altered_bytes_are_refused_or_change_nothing(tmp_path):
    mdp, path, good = vs.load(BRIDGE), tmp_path / "s.shield", (SAMPLES / "listed.shield").read_bytes()
    permitted, refused = vs.synthesise(mdp).permitted, 0
    flipped = [good[:i] + bytes([good[i] ^ 0x41]) + good[i + 1 :] for i in range(0, len(good), 3)]
    for data in [*flipped, *(good[:i] for i in range(0, len(good), 50))]:
        path.write_bytes(data)
        try:
            shield = vs.load_shield(path, mdp)
        except vs.InputError:
            refused += 1
        else:
            assert np.array_equal(shield.permitted, permitted)
    assert refused > len(flipped) / 2


def rewritten(path, header=(), compression=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(SAMPLES / "listed.shield") as old, zipfile.ZipFile(path, "w", compression) as new:
        parts = {name: old.read(name) for name in old.namelist()}
        parts["header.json"] = json.dumps(json.loads(parts["header.json"]) | dict(header))
        for name, data in (parts | members).items():
            new.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"header": {"version": 99}}, "format version 99"),
        ({"header": {"kind": "other"}}, "unknown kind"),
        ({"header": {"arrays": {"rank": "|O"}}}, "not ours"),
        ({"header": {"actions": list("abcdefghi")}}, "damaged"),
        ({"header": {"states": {"kind": "numbered", "count": 7, "hidden": []}}}, "damaged"),
        ({"header.json": "[" * 100_000}, "damaged"),
        ({"permitted": b"\1"}, "wrong type or length"),
        ({"choice_start": np.array([0, 99, 1, 2, 3, 4, 5, 10], "<i4").tobytes()}, "out of order"),
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
    ],
)
def test_a_well_formed_archive_with_bad_parts_is_refused(tmp_path, change, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.load_shield(rewritten(tmp_path / "s.shield", **change), vs.load(BRIDGE))


def test_a_file_cannot_vouch_for_itself(tmp_path):
    path = rewritten(tmp_path / "s.shield", {"verified": True}, permitted=b"\1" * 10)
    assert not vs.load_shield(path).verified
    assert not vs.verify(vs.load(BRIDGE), path).holds


@pytest.mark.parametrize(
    ("table", "end"),
    [
        ("state,action\ncamp,climb\nridge,walk\nbridge,cross", None),
        ("Action;State;Allowed\nclimb;camp;1\nford;camp;0\nwalk;ridge;yes\nback;bridge;1", None),
        ("state,action\ncamp,climb\nridge,walk", "bridge"),
        ("state,action\ncamp,climb\nridge,jump", "<unsafe>"),
        ("state,action", "camp"),
    ],
)
def test_a_table_that_a_user_wrote(write, table, end):
    verdict = vs.verify(vs.load(BRIDGE), write("s.csv", table))
    assert (verdict.holds, verdict.counterexample and verdict.counterexample[-1].state) == (end is None, end)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("state,action\ncamp,climb\ncamps,ford", ":3: .*unknown state 'camps'"),
        ("state,action\ncamp,swim", ":2: state camp has no action 'swim'"),
        ("state,action,blocked\ncamp,climb,1", "unknown column 'blocked'; is allowed meant"),
    ],
)
def test_a_bad_table_is_refused(write, table, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.verify(vs.load(BRIDGE), write("s.csv", table))


def test_states_that_print_alike_never_get_each_others_actions(tmp_path):
    class Cell(Enum):
        LEFT, RIGHT = 0, 1

        def __str__(self):
            return "cell"

    moves = {
        Cell.LEFT: {"east": {Cell.RIGHT: 1}, "west": {"pit": 1}},
        Cell.RIGHT: {"east": {"pit": 1}, "west": {Cell.LEFT: 1}},
    }
    vs.synthesise(mdp := vs.from_function(moves.get, Cell.LEFT, unsafe="pit")).save(tmp_path / "s.shield")
    assert vs.load_shield(tmp_path / "s.shield").allowed(Cell.LEFT) == ()
    assert vs.load_shield(tmp_path / "s.shield", mdp).allowed(Cell.LEFT) == ("east",)
