"""Files that version 0.1.0 wrote must open, whole, for ever. Never write these samples again."""

from fractions import Fraction
from pathlib import Path

import pytest

import verishield as vs

FOLDER = Path(__file__).with_name("version1")


def contents(mdp):
    """All that a model says, by name. What an unsafe state pays does not matter."""
    layout, time, said = mdp.layout, mdp.rewards("time"), {}
    for state in range(mdp.states):
        name = layout.states[state]
        said[name] = mdp.unsafe[state], mdp.goal[state], state in mdp.initial
        for choice, action in zip(layout.choices(state), mdp.actions(name), strict=True):
            said[name, action] = mdp.successors(name, action), set(time[mdp.branches(choice)] * ~mdp.unsafe[state])
    return said


@pytest.mark.parametrize(("name", "fingerprint"), [("ramp.npz", "bbb862425bbc6c30"), ("ramp.umb", "d228c25a112cc917")])
def test_a_model_with_variables_opens_whole(name, fingerprint):
    mdp = vs.load(FOLDER / name)
    assert contents(mdp) == contents(vs.load(FOLDER / "ramp.prism"))
    assert mdp.labelled["slow"].tolist() == [mdp.layout.states[state]["gear"] == 2 for state in range(mdp.states)]
    assert mdp.fingerprint.startswith(fingerprint)


def test_a_model_with_names_and_intervals_opens_whole():
    mdp = vs.load(FOLDER / "named.npz")
    tenth = Fraction(1, 10)
    assert mdp.successor_intervals("quay", "sail") == {"<unsafe>": (tenth, 2 * tenth), "port": (8 * tenth, 9 * tenth)}
    assert dict(zip(mdp.initial_states, mdp.initial_distribution, strict=True)) == {"quay": 0.25, "port": 0.75}
    assert (sorted(mdp.rewards()), mdp.goal_branches().sum(), mdp.unsafe.sum()) == ([-5, 0, 0, 3], 1, 1)
    assert mdp.fingerprint.startswith("9ce09a908f6201ce")


@pytest.mark.parametrize(
    ("kind", "model", "unsafe"),
    [("prism", FOLDER / "ramp.prism", "x=3"), ("umb", FOLDER / "ramp.umb", "x=3"), ("gym", "gym:FrozenLake-v1", "3")],
)
def test_a_shield_made_when_unsafe_replaced_the_source_s_own_needs_only_unsafe(cli, kind, model, unsafe):
    command = "verify", model, FOLDER / f"replaced_{kind}.shield", "--unsafe", unsafe
    assert (cli(*command).status, cli(*command, "--only-unsafe").status) == (2, 0)
