"""Every reader gives a random description the meaning that its episodes have, worked out here without a model."""

from fractions import Fraction
from functools import cache

import brute_force
import pytest
from hypothesis import given, settings
from random_models import random_description, seeds

import verishield as vs
from verishield.model.arrays import owners

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVERY = "unsafe", "goal", "terminal"


def falls(d, o):
    return o.unsafe or o.target in d.unsafe


def goes_on(d, o):
    return not (falls(d, o) or o.terminal or o.target in d.terminal)


def deciding_states(d):
    """The states in which an episode can have to act."""
    found = [s for s in d.initial if s not in d.terminal]
    for state in found:
        found += {o.target for row in d.rows[state].values() for o in row if goes_on(d, o)} - set(found)
    return found


def safe_actions(d):
    allowed = [set(own) for own in d.rows]
    for _ in range(len(d.rows) + 1):
        for s, a, o in d.listed():
            if falls(d, o) or (goes_on(d, o) and not allowed[o.target]):
                allowed[s].discard(a)
    return allowed


def chance(d, event, steps):
    """That a uniform agent falls, or scores, within so many steps from each initial state."""

    @cache
    def ahead(state, left):
        total = Fraction()
        for o in (o for row in d.rows[state].values() for o in row if left):
            if falls(d, o) if event == "fall" else not falls(d, o) and (o.goal or o.target in d.goal):
                total += o.probability
            elif goes_on(d, o):
                total += o.probability * ahead(o.target, left - 1)
        return total / len(d.rows[state])

    return {s: 1 if event == "goal" and s in d.goal else 0 if s in d.terminal else ahead(s, steps) for s in d.initial}


def goal_chance(mdp, steps):
    values, table = [Fraction(int(goal)) for goal in mdp.goal], brute_force.rows(mdp)

    def worth(choice, row):
        scores = [mdp.goal_steps is not None and mdp.goal_steps[b] for b in mdp.branches(choice)]
        return sum(p * (1 if score else values[t]) for score, (t, p) in zip(scores, row.items(), strict=True))

    for _ in range(steps):
        values = [mdp.goal[s] or sum(map(worth, own, own.values())) / len(own) for s, own in enumerate(table)]
        values = [Fraction(value) if isinstance(value, Fraction) else Fraction(1) for value in values]
    return values


def read_or_refused(d, read):
    """The model, or None if it is refused for an unsafe transition out of a state in which episodes end safely."""
    ending = d.terminal | {o.target for _, _, o in d.listed() if o.terminal}
    suspects = {s for s, _, o in d.listed() if o.unsafe and s in ending - d.unsafe}
    try:
        mdp = read()
    except vs.InputError as error:
        if any(f"episodes end safely in {state} " in str(error) for state in suspects):
            return None
        raise
    going_on = ~mdp.layout.terminal[owners(mdp.branch_start[mdp.layout.choice_start])]
    endings = [state for state in [*mdp.target[going_on], *mdp.initial] if mdp.layout.terminal[state]]
    assert not {str(mdp.layout.states[state]) for state in endings} & set(map(str, suspects))
    return mdp


def check(d, mdp, goal_states=True):
    shield, allowed, index = vs.synthesise(mdp), safe_actions(d), mdp.layout.state_index
    for state in deciding_states(d):
        assert set(map(int, mdp.actions(state))) == set(d.rows[state])
        assert set(map(int, shield.allowed(state))) == allowed[state]
    assert sorted(map(int, mdp.initial_states)) == d.initial
    survival, scoring = brute_force.survival(mdp, brute_force.uniform(mdp), 4), goal_chance(mdp, 4)
    assert {s: 1 - survival[index(s)] for s in d.initial} == chance(d, "fall", 4)
    if goal_states or not d.goal.intersection(d.initial):
        assert {s: scoring[index(s)] for s in d.initial} == chance(d, "goal", 4)


@pytest.mark.parametrize("on_steps", [(), ("unsafe",), ("goal", "terminal"), EVERY])
@settings(max_examples=40)
@given(seeds)
def test_arrays(on_steps, seed):
    d = random_description(seed, on_steps=on_steps)
    if mdp := read_or_refused(d, d.from_arrays):
        check(d, mdp)
        assert d.from_arrays("ass").fingerprint == mdp.fingerprint


@settings(max_examples=150)
@given(seeds)
def test_tables(tmp_path, seed):
    d = random_description(seed, on_steps=EVERY, repeats=True, tiny=seed % 4 == 0)
    if mdp := read_or_refused(d, lambda: d.from_table(tmp_path / "model.csv")):
        check(d, mdp)


@given(seeds)
def test_functions(seed):
    d = random_description(seed, on_steps=("terminal",), repeats=True, tiny=seed % 4 == 0)
    check(d, d.from_function())


@settings(max_examples=150)
@given(seeds)
def test_gymnasium(seed):
    d = random_description(seed, on_steps=EVERY, repeats=True)
    check(d, d.from_gymnasium(), goal_states=False)
