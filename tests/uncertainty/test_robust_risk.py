"""Robust risks and budgets against every corner distribution, in rationals."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from random import Random

import numpy as np
import pytest
from uncertain_models import greatest, random_case, risks

import verishield as vs
from verishield.runtime import ledger
from verishield.shields.risk import Vector

case = cache(random_case)


@cache
def least_risks(seed, horizon):
    return risks(case(seed).corners, horizon)


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("seed", range(40))
def test_bounds_enclose_the_worst_corner(seed, horizon):
    mdp, expected = case(seed).mdp, least_risks(seed, horizon)
    bounds, exact = vs.risk(mdp, horizon), vs.risk(mdp, horizon, exact=True)
    assert bounds.verified
    assert bounds.converged
    for state, value in enumerate(expected):
        assert bounds.below.at(state) <= value <= bounds.above.at(state)
        assert exact.below.at(state) == value == exact.above.at(state)


@pytest.mark.parametrize("seed", range(12))
def test_strategy_iteration_in_doubles_agrees_with_rationals(seed, monkeypatch):
    mdp = case(seed, 14).mdp
    exact = vs.risk(mdp, exact=True)
    monkeypatch.setattr("verishield.synthesis.values.solver.MAX_UPDATES", 1)
    monkeypatch.setattr("verishield.synthesis.values.solver.SMALL", 1)
    bounds = vs.risk(mdp)
    assert bounds.converged
    assert all(bounds.below.at(s) <= exact.above.at(s) <= bounds.above.at(s) for s in range(mdp.states))


def test_a_large_set_that_nature_can_tour_needs_no_rationals():
    """Nature walks a ring of 400 states as it likes, and picks the worse of two doors."""
    ends, ring = np.zeros((2, 402, 1, 402)), np.arange(400)
    ends[1, 2 + ring, 0, 2 + (ring + 1) % 400] = ends[1, 2 + ring, 0, 2 + (ring - 1) % 400] = 1
    for door, chance in (2, 0.25), (200, 0.125):
        ends[:, door, 0] = 0
        ends[:, door, 0, :2], ends[:, door, 0, door + 1] = [chance, 0.5 - chance], 0.5
    bounds = vs.risk(vs.from_arrays(ends[0], "sas", high=ends[1], unsafe=[0], goal=[1], initial=300))
    assert bounds.lower <= 0.5 <= bounds.upper <= bounds.lower * (1 + 1e-6)
    assert not bounds.above.exact


def waiting_room(*modes):
    """State 2 may wait, or leave for a gamble of one half in state 3. Each mode gives the intervals of those two."""
    models = []
    for wait, leave in modes:
        ends = np.zeros((2, 4, 1, 4))
        ends[:, 2, 0, 2], ends[:, 2, 0, 3], ends[:, 3, 0, :2] = wait, leave, 0.5
        models.append(vs.from_arrays(ends[0], "sas", high=ends[1], unsafe=[0], goal=[1], initial=2))
    return vs.from_modes(models)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("modes", [[((0, 1), (0, 1))], [((1, 1), (0, 0)), ((0, 0), (1, 1))]])
def test_a_lower_bound_that_only_waiting_holds_up_is_rejected(modes, exact):
    mdp = waiting_room(*modes)
    good = vs.risk(mdp, exact=True)
    assert good.exact == Fraction(1, 2)
    raised = Vector(np.array([[1, 0, 0.75, 0.5]]), {2: Fraction(3, 4)} if exact else {})
    verdict = vs.verify(mdp, replace(good, below=raised, above=raised))
    assert not verdict.holds
    assert "lower bound fails" in verdict.reason


@pytest.mark.parametrize("horizon", [None, 20])
def test_a_nominal_certificate_is_rejected_for_the_uncertain_model(horizon):
    plain = vs.load("gym:FrozenLake-v1", initial=[9])
    loose, bounds = vs.give_or_take(plain, 1e-9), vs.risk(plain, horizon, gap=1e-12)
    with pytest.raises(vs.InputError):
        vs.verify(loose, bounds)
    assert "upper bound fails" in vs.verify(loose, replace(bounds, origin=loose)).reason
    assert "lower bound fails" in vs.verify(plain, replace(vs.risk(loose, horizon, gap=1e-12), origin=plain)).reason


def shield_for(seed, horizon):
    least, share = least_risks(seed, horizon)[-1], Random(seed).choice([0, Fraction(1, 100), Fraction(1, 3)])
    return vs.synthesise(case(seed).mdp, risk=least + share * (1 - least), horizon=horizon, lottery=seed % 2 == 1)


def branch_to(mdp, choice, target):
    return next(b for b in mdp.branches(choice) if mdp.target[b] == target)


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("seed", range(40))
def test_an_adversary_that_picks_actions_and_probabilities_never_gets_past_the_budget(seed, horizon):
    (mdp, corners), shield = case(seed), shield_for(seed, horizon)

    @cache
    def worst(step, state, budget):
        if step == (horizon or 4) or state < 2:
            return least_risks(seed, None)[state] if horizon is None else Fraction(state == 0)
        allowed = shield.allowed(state, budget, step)
        assert shield.best_action(state, budget, step) in allowed
        return max(after(step, state, action, budget) for action in allowed)

    def after(step, state, action, budget):
        c = mdp.layout.choice_index(state, action)
        return greatest(
            corners[state][action],
            lambda t: worst(
                step + 1, t, ledger.passed_on(shield.arithmetic.book, step, c, branch_to(mdp, c, t), budget)
            ),
        )

    low, high, odds = shield.start()
    assert (1 - Fraction(odds)) * worst(0, 4, low) + Fraction(odds) * worst(0, 4, high) <= shield.risk


def test_spare_budget_is_charged_at_the_greatest_probability():
    """A guide needs the budget 1/2 at the fork. What is spare on the way there is enough only at nominal odds."""
    ends = np.zeros((2, 4, 2, 4))
    ends[:, 3, :, 1], ends[:, 3, :, 2] = [[0.1], [0.9]], [[0.1], [0.9]]
    ends[:, 2, 0, 2], ends[:, 2, 1, :2] = 1, 0.5
    shield = vs.synthesise(vs.from_arrays(ends[0], "sas", high=ends[1], unsafe=[0], goal=[1], initial=3), risk=0.3)
    assert len(shield.guides) == 1
    assert 0.33 < shield.episode().advance(0, 2) <= Fraction(3, 10) / Fraction(9, 10)


@pytest.mark.parametrize("seed", range(20))
def test_mixing_keeps_budgets_a_supermartingale_under_every_corner(seed):
    (mdp, corners), shield, random = case(seed), shield_for(seed, 3), Random(seed)
    for state in 2, 3, 4:
        budget, shares = random.uniform(shield.bounds.of(state)[1], 1), [random.random(), random.random()]
        _, _, level, part = ledger.mix(shield.arithmetic.book, 0, state, budget, shares, 0.0)
        total = 0
        for c, share, rows in zip(mdp.layout.choices(state), shares, corners[state], strict=True):
            handed = {
                mdp.target[b]: Fraction(ledger.raised(shield.arithmetic.book, 0, level, part, b))
                for b in mdp.branches(c)
            }
            total += Fraction(share) * greatest(rows, handed.__getitem__)
        assert total <= budget + 1e-16 * bool(shield.bounds.above.exact)


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("seed", range(8))
def test_an_audit_gives_the_worst_agent_and_the_worst_nature(seed, horizon):
    mdp, corners = case(seed)
    report = vs.audit(mdp, horizon=horizon, episodes=10)
    assert report.converged
    assert report.worst_case.lower <= risks(corners, horizon, max)[-1] <= report.worst_case.upper
    first = vs.audit(mdp, policy=dict.fromkeys((2, 3, 4), 0), horizon=horizon, episodes=10)
    assert first.exact.lower <= risks([own[:1] for own in corners], horizon)[-1] <= first.exact.upper


def test_a_saved_budget_shield_belongs_to_its_intervals(tmp_path):
    plain = vs.load("gym:FrozenLake-v1")
    loose = vs.give_or_take(plain, 0.02)
    shield = vs.synthesise(loose, risk=0.1, horizon=100, lottery=True)
    assert shield.best_goal > 0.3
    shield.save(tmp_path / "lake.shield")
    assert vs.verify(loose, tmp_path / "lake.shield").holds
    with pytest.raises(vs.InputError):
        vs.verify(vs.give_or_take(plain, 0.03), tmp_path / "lake.shield")
