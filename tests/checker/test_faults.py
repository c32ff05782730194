"""A fault in code that synthesis runs may cost a shield, and never gives a false one that is verified.

Each trial has a model, a request, and a judge that knew the truth before the fault was put in.
"""

from contextlib import suppress
from fractions import Fraction
from functools import cache, partial

import brute_force
import numpy as np
import pytest
from every_kind import EXAMPLES
from random_models import random_description
from random_pomdps import Arrays
from tampering import forget, mutate
from uncertain_models import greatest, random_case, risks

import verishield as vs
from verishield.model import arrays, expectation, notation, symbolic, terms
from verishield.model.rationals import Rationals
from verishield.model.supports import Supports
from verishield.model.uncertainty import Uncertainty
from verishield.resources import solving
from verishield.runtime import ledger
from verishield.shields.risk import Vector
from verishield.synthesis.symbolic import table

ENDS = {"unsafe": {"pit"}, "terminal": {"end"}}


def risk_trials(mdp, truth, horizon=None):
    def judge(bounds):
        low, high = ([v.exact.get(s, v.values[0, s]) for s in range(mdp.states)] for v in (bounds.below, bounds.above))
        worst = max(truth[s] for s in mdp.initial)
        return all(a <= x <= b for a, x, b in zip(low, truth, high, strict=True)) and (
            bounds.enclosure[0] <= worst <= bounds.enclosure[1] and bounds.lower <= worst <= bounds.upper
        )

    return [(mdp, partial(vs.risk, horizon=horizon, exact=exact, time_limit=2), judge) for exact in (False, True)]


def known():
    mdps = [random_description(seed, 5, tiny=seed % 2).from_arrays() for seed in range(30)]
    found = [trial for mdp in mdps for trial in risk_trials(mdp, brute_force.least_risk(mdp))]
    mdp = vs.from_function(lambda _: {"go": {"pit": Fraction(1, 3), "end": Fraction(2, 3)}}, "s", **ENDS)
    truth = [{"s": Fraction(1, 3), "pit": 1, "end": 0}[mdp.layout.states[s]] for s in range(mdp.states)]
    return found + risk_trials(mdp, truth, 1)


def gamble():
    """From state 2, the pit has a probability from 0.1 to 0.5."""
    ends = np.zeros((2, 3, 1, 3))
    ends[:, 0, 0, 0] = ends[:, 1, 0, 1] = 1
    ends[:, 2, 0, :2] = [0.1, 0.5], [0.5, 0.9]
    return vs.from_arrays(ends[0], "sas", high=ends[1], unsafe=[0], initial=2)


def robust():
    found = risk_trials(gamble(), [1, 0, Fraction(1, 2)])
    for case in map(random_case, (1, 2, 3, 6, 12, 19, 38)):
        found += risk_trials(case.mdp, risks(case.corners)) + risk_trials(case.mdp, risks(case.corners, 2), 2)
    return found


def budget_trial(mdp, corners, risk):
    """No allowed action hands on more than the budget. One that is a rational rounded up stands for that rational."""

    def judge(shield):
        above = shield.bounds.above

        def real(state, budget):
            return Fraction(above.exact.get(state, budget) if budget == above.values[0, state] else budget)

        for s in range(mdp.states):
            for budget in np.linspace(above.values[0, s], 1, 41).tolist():
                for c, rows in zip(mdp.layout.choices(s), corners[s], strict=False):
                    branch = {int(mdp.target[b]): b for b in mdp.branches(c)}
                    after = {
                        t: real(t, ledger.passed_on(shield.arithmetic.book, 0, c, b, budget)) for t, b in branch.items()
                    }
                    if ledger.level_of(shield.arithmetic.book, 0, c, budget) >= 0 and greatest(rows, after.get) > real(
                        s, budget
                    ):
                        return False
        return all(real(s, above.values[0, s]) <= risk for s in mdp.initial.tolist())

    return mdp, partial(vs.synthesise, risk=risk, time_limit=2), judge


def budgets():
    third, more = Fraction(1, 3), Fraction(1, 3) + Fraction(1, 10**30)
    rows = {"s": {"safer": {"a": 1}, "bolder": {"b": 1}}}
    rows |= {name: {"go": {"pit": p, "end": 1 - p}} for name, p in (("a", third), ("b", more))}
    known = [(vs.from_function(rows.get, "s", **ENDS), third), (vs.load("gym:FrozenLake-v1"), Fraction(1, 10))]
    found = [budget_trial(m, [[[row] for row in own.values()] for own in brute_force.rows(m)], r) for m, r in known]
    return found + [budget_trial(*random_case(seed), Fraction(2, 5)) for seed in (12, 38)]


def reach_avoid():
    """From every state of the region, short of the goal, allowed actions stay in it and can reach the goal."""

    def trial(mdp):
        table, goal = brute_force.rows(mdp), set(np.flatnonzero(mdp.goal).tolist())

        def judge(shield):
            moves = [{t for c, row in own.items() if shield.before[c] for t in row} for own in table]
            reaching = set(goal)
            for _ in table:
                reaching |= {s for s, after in enumerate(moves) if after & reaching}
            region = set(np.flatnonzero(shield.winning).tolist())
            return all(s in reaching and moves[s] and moves[s] <= region | goal for s in region - goal)

        return mdp, partial(vs.synthesise, reach_avoid=True), judge

    return [trial(vs.load("gym:FrozenLake-v1")), *(trial(random_description(s).from_arrays()) for s in range(12))]


def vanishing():
    """Nature can keep this episode from its goal for ever."""
    low, high = np.eye(2)[:, None] * [[[0]], [[1]]], np.triu(np.ones((2, 2)))[:, None]
    mdp = vs.from_arrays(low, "sas", high=high, unsafe=[], goal=[1], initial=0)
    return [(mdp, partial(vs.synthesise, reach_avoid=True), lambda shield: not shield.initial_winning)]


def beliefs():
    def trial(given):
        truth = given.shield()

        def judge(shield):
            return all(set(shield.allowed(b)) == truth.get(b) for b in shield.winning_region())

        return given.load(), vs.synthesise, judge

    return [trial(Arrays.random(seed)) for seed in range(12)]


def formulas():
    listed = vs.synthesise(mdp := vs.load(EXAMPLES / "braking.prism", {"TRACK": 8}))
    vs.synthesise(mdp, "symbolic")  # the reader, which is trusted, translates the program before the fault is in
    states = [mdp.layout.states[s] for s in range(mdp.states)]
    truth = list(map(listed.allowed, states))
    make = partial(vs.synthesise, engine="symbolic", time_limit=10)
    return [(mdp, make, lambda shield: list(map(shield.allowed, states)) == truth)]


FAULTS = {
    "corner": (robust, Uncertainty.corner, "-values[i]", "values[i]"),
    "worst": (robust, Uncertainty.worst, "return max(", "return min("),
    "bounds": (
        robust,
        Uncertainty.bounds,
        "zip(lows, highs,",
        "zip(lows, [(3 * h + x) / 4 for x, h in zip(lows, highs)],",
    ),
    "doubles": (robust, Uncertainty.doubles, "self.values.nearest,", "self.values.nearest ** 1.2,"),
    "sort_branches": (robust, expectation.sort_branches, "gap]]] < values", "gap]]] > values"),
    "greatest_mean": (robust, vs.MDP.greatest_mean, "values)[0]", "values)[0] / 2"),
    "edges_vanish": (vanishing, Uncertainty.edges_vanish, "return not", "return False and"),
    "signs": (vanishing, Rationals.signs, "return signs", "return signs + 1"),
    "distribution": (known, vs.MDP.distribution, "weight / total", "weight / total / 2"),
    "an exact weight": (known, Rationals.__getitem__, "numerator[index]))", "numerator[index])) ** 2"),
    "nearest": (known, Rationals.nearest, "self.numerator /", "self.numerator**2 /"),
    "at": (known, Vector.at, "return self.exact[index]", "return self.exact[index] / 2"),
    "enclosure": (known, vs.RiskBounds.enclosure, "Fraction(self.upper)", "Fraction(self.lower)"),
    "lower": (known, vs.RiskBounds.lower, "self.below", "self.above"),
    "upper": (known, vs.RiskBounds.upper, "self.above", "self.below"),
    "likeliest": (budgets, Uncertainty.likeliest, "return most", "return most / 2"),
    "the last level": (budgets, vs.BudgetShield.ledger, "np.ones((1, rows, places))", "np.zeros((1, rows, places))"),
    "the last prices": (budgets, vs.BudgetShield.ledger, "prices = np.ones(", "prices = 0.9 * np.ones("),
    "the policy's price": (budgets, vs.BudgetShield.ledger, "np.minimum(price[own], ", "np.minimum(price[own] / 2, "),
    "a rounded risk": (budgets, vs.BudgetShield._price_rounded, "rounded.any(axis=1)", "[]"),
    "row_any": (reach_avoid, arrays.row_any, "logical_or", "logical_and"),
    "owners": (budgets, arrays.owners, "np.diff(start))", "np.diff(start)) // 2 * 2"),
    "winning": (reach_avoid, vs.ReachAvoidShield.winning, "self._until_goal", "self.sure"),
    "game": (beliefs, Supports.game, "== LOST", "== NONE"),
    "smtlib": (formulas, notation._smt, "str(abs(value))", "str(abs(value) + (value == 1))"),
    "a conjunction": (formulas, terms._junction, "tuple(kept))", "tuple(kept)[: 3 if op == '|' else None])"),
    "in_range": (formulas, symbolic.in_range, "v.high)", "v.high // 2)"),
    "decided": (formulas, solving.decided, "result == z3.sat", "False"),
}


@cache
def trials_of(family):
    return family()


@pytest.fixture(autouse=True)
def _plain_python_and_z3(monkeypatch):
    monkeypatch.setenv("VERISHIELD_KERNELS", "python")
    monkeypatch.setattr(table, "MAX_GRID", 0)


@pytest.mark.parametrize("family", dict.fromkeys(f[0] for f in FAULTS.values() if f[0] is not vanishing))
def test_without_a_fault_each_claim_is_verified_and_true(family):
    for model, make, judge in trials_of(family):
        forget(model)
        claim = make(model)
        assert claim.verified
        assert judge(claim)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_and_nothing_false_is_verified(monkeypatch, name):
    family, *change = FAULTS[name]
    trials, caught = trials_of(family), 0
    refusal = vs.InputError if family is vanishing else vs.CertificateError
    mutate(monkeypatch, *change)
    for model, make, judge in trials:
        forget(model)
        try:
            with suppress(vs.UndecidedError):
                assert judge(make(model))
        except refusal:
            caught += 1
    assert caught


def test_with_the_corners_reversed_a_risk_of_a_half_is_not_verified_as_a_tenth(monkeypatch):
    assert vs.risk(gamble(), 1, exact=True).exact == Fraction(1, 2)
    mutate(monkeypatch, *FAULTS["corner"][1:])
    false = vs.risk(mdp := gamble(), 1, exact=True, check=False)
    assert false.exact == Fraction(1, 10)
    assert not vs.verify(mdp, false).holds
