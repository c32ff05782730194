"""Reach-avoid shields, and the best goal under a sure shield."""

from dataclasses import replace

import brute_force
import numpy as np
import pytest
from hypothesis import given, settings
from known_models import EDGE
from random_models import mdps

import verishield as vs

models = mdps(most_states=6, tiny=True) | mdps(most_states=6, on_steps=("goal",))

# From `porch` the agent is safe for ever, but can no longer deliver. After `deliver` it must go there.
ERRAND = """state,action,next_state,probability,unsafe,goal,initial
yard,quit,porch,1,,,1
yard,deliver,porch,1/2,,1,
yard,deliver,yard,1/2,,,
yard,jump,yard,1,1,,
porch,sit,porch,1,,,
"""


@settings(max_examples=200)
@given(models)
def test_the_region_and_its_actions_agree_with_brute_force(mdp):
    region, staying = brute_force.winning_region(mdp)
    goal = brute_force.best_goal(mdp, [c in staying for c in range(mdp.choices)])
    shield, scores = vs.synthesise(mdp, reach_avoid=True), mdp.goal_branches()
    for state in range(mdp.states):
        keeps = [c for c in mdp.layout.choices(state) if c in staying]
        if not mdp.goal[state]:
            keeps = [c for c in keeps if all(scores[b] or goal[mdp.target[b]] == 1 for b in mdp.branches(c))]
        expected = tuple(map(mdp.layout.action_name, keeps)) if goal[state] == 1 else ()
        assert shield.allowed(mdp.layout.states[state], reached=False) == expected
    truth = np.mean([float(goal[s]) * (s in region) for s in mdp.initial])
    assert vs.synthesise(mdp).best_goal == pytest.approx(truth, rel=1e-6, abs=1e-300)
    assert vs.verify(mdp, shield).holds == shield.initial_winning


def test_the_shield_remembers_that_the_goal_was_reached(cli, write, tmp_path):
    model, path = write("errand.csv", ERRAND), tmp_path / "errand.shield"
    assert cli("shield", model, "--reach-avoid", "-o", tmp_path / "mask.csv").status == 2
    assert cli("shield", model, "--reach-avoid", "-o", path).status == 0
    assert cli("verify", model, path).status == 0
    assert (
        cli("compare", model, "--shield", path, "--beta", 1, "--episodes", 50, "--json").json["rows"][0]["worst_case"]
        == 1
    )
    shield = vs.load_shield(path)
    assert (shield.allowed("yard", False), shield.allowed("porch", False)) == (("deliver",), ())
    with pytest.raises(vs.InputError, match="give reached=False or reached=True"):
        shield.allowed("yard")
    assert shield.allowed("porch", reached=True) == ("sit",)


@pytest.mark.parametrize(
    ("state", "action", "fault"), [("yard", "quit", "leave"), ("yard", "jump", "blocks"), ("porch", "sit", "nears")]
)
def test_one_more_action_is_rejected(write, state, action, fault):
    mdp = vs.load(write("errand.csv", ERRAND))
    shield = vs.synthesise(mdp, reach_avoid=True)
    before = shield.before.copy()
    before[mdp.layout.choice_index(mdp.layout.state_index(state), action)] = True
    verdict = vs.verify(mdp, replace(shield, before=before))
    assert not verdict.holds
    assert fault in verdict.reason


def test_frozen_lakes(cli, tmp_path):
    assert cli("shield", "gym:FrozenLake-v1", "--reach-avoid").status == 1
    assert cli("shield", "gym:FrozenLake8x8-v1", "--reach-avoid", "-o", tmp_path / "mask.csv").status == 0
    assert cli("verify", "gym:FrozenLake8x8-v1", tmp_path / "mask.csv").status == 0
    assert cli("shield", EDGE / "leak_tiny.prism", "--reach-avoid").status == 2
