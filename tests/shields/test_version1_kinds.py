"""Each kind of file in format version 1 must open, whole, for ever. Never write these samples again."""

from pathlib import Path

import pytest

import verishield as vs

FOLDER = Path(__file__).with_name("version1")


def ledge(**options):
    return vs.load(FOLDER / "ledge.prism", **options)


def blind():
    return vs.with_observations(ledge(), lambda state: state["x"] == 4)


KINDS = {
    "risk": (lambda: ledge(unsafe="x=0|x=3"), lambda mdp: vs.risk(mdp, exact=True)),
    "budget": (ledge, lambda mdp: vs.synthesise(mdp, risk=0.05, horizon=2, lottery=True)),
    "robust": (lambda: ledge(epsilon=0.01), lambda mdp: vs.synthesise(mdp, risk=0.05)),
    "reach-avoid": (ledge, lambda mdp: vs.synthesise(mdp, reach_avoid=True)),
    "symbolic": (ledge, lambda mdp: vs.synthesise(mdp, "symbolic")),
    "rule": (lambda: ledge(spec="G (x=2 => X x>=2)"), vs.synthesise),
    "belief": (blind, vs.synthesise),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_sample_opens_and_holds(kind):
    load, make = KINDS[kind]
    mdp = load()
    stored = vs.load_shield(FOLDER / f"{kind}.shield", mdp)
    assert type(stored) is type(make(mdp))
    assert not stored.verified
    assert vs.verify(mdp, stored).holds


def test_a_stored_symbolic_shield_matches_guards_that_are_evaluated_in_another_order_than_written():
    mdp = vs.load(FOLDER / "quotients.prism")
    assert vs.verify(mdp, vs.load_shield(FOLDER / "quotients.shield", mdp)).holds
