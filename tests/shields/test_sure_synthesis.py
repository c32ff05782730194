"""Both engines against brute force, and the paths that explain a shield."""

from itertools import pairwise

import brute_force
import numpy as np
import pytest
from hypothesis import given, settings
from random_models import mdps
from random_programs import programs

import verishield as vs


def agree_with_brute_force(mdp):
    region, choices = brute_force.winning_region(mdp)
    for engine in "graph", "smt":
        shield = vs.synthesise(mdp, engine)
        assert (set(np.flatnonzero(shield.winning)), set(np.flatnonzero(shield.permitted))) == (region, choices)
        assert (shield.engine, shield.verified) == (engine, True)
        assert shield.initial_winning == (set(mdp.initial) <= region)


@settings(max_examples=80)
@given(mdps(most_states=14, on_steps=("terminal",), tiny=True) | mdps(on_steps=("unsafe",)))
def test_engines_on_random_models(mdp):
    agree_with_brute_force(mdp)


@settings(max_examples=15)
@given(programs())
def test_engines_on_random_programs(write, text):
    agree_with_brute_force(vs.load(write("m.prism", text)))


@settings(max_examples=50)
@given(mdps(most_states=5, on_steps=("goal", "terminal")) | mdps(most_states=5))
def test_best_goal_is_a_close_lower_bound(mdp):
    shield = vs.synthesise(mdp)
    values = brute_force.best_goal(mdp, shield.permitted)
    best = sum(values[s] for s in mdp.initial if shield.winning[s]) / len(mdp.initial)
    assert best - 1e-6 <= shield.best_goal <= best + 1e-15


@given(mdps(most_states=10))
def test_every_blocked_action_has_a_real_path_to_failure(mdp):
    shield = vs.synthesise(mdp)
    for state in np.flatnonzero(~mdp.unsafe).tolist():
        for action in mdp.actions(state):
            path = shield.why(state, action)
            assert (path is None) == (action in shield.allowed(state))
            if path:
                assert path[0] == (state, action)
                assert all(after.state in mdp.successors(*step) for step, after in pairwise(path))
                assert mdp.unsafe[path[-1].state]
    assert (shield.why_not_initial() is None) == shield.initial_winning


def test_an_engine_that_errs_gives_no_shield(monkeypatch):
    mdp = vs.load("gym:FrozenLake-v1")
    one_step = np.array([not mdp.unsafe[mdp.target[mdp.branches(c)]].any() for c in range(mdp.choices)])
    rank = np.where(mdp.unsafe, 0, -1).astype(np.int32)
    monkeypatch.setattr("verishield.synthesis.graph.winning_region", lambda *_: (one_step, rank))
    with pytest.raises(vs.CertificateError):
        vs.synthesise(mdp)


def test_running_out_of_time_is_undecided():
    with pytest.raises(vs.UndecidedError, match="time limit"):
        vs.synthesise(vs.load("gym:FrozenLake-v1"), "smt", time_limit=1e-9)


def test_a_shield_with_nothing_to_avoid_says_so():
    assert "VACUOUS" in repr(vs.synthesise(vs.load("gym:FrozenLake-v1", unsafe="s>99", only_unsafe=True)))
    assert "VACUOUS" not in repr(vs.synthesise(vs.load("gym:FrozenLake-v1")))
