"""On random tables with one row changed, a shield is refused just if brute force finds that it does not fit."""

from collections import Counter
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import verishield as vs
from verishield.gym.likeness import Likeness

STATES, ACTIONS, PIT, GOAL = 7, 2, 5, 6


class Tabled(gymnasium.Env):
    action_space, observation_space, isd = Discrete(ACTIONS), Discrete(STATES), np.eye(STATES)[0]

    def __init__(self, rows):
        self.P = {s: {a: [] for a in range(ACTIONS)} for s in range(STATES)}
        for (state, action), row in rows.items():
            self.P[state][action] = [(p, t, 0, t in (PIT, GOAL)) for t, p in row.items()]
        for state in PIT, GOAL:
            self.P[state] = {a: [(1, state, 0, True)] for a in range(ACTIONS)}


def random_row(random):
    successors = random.choice(STATES, random.integers(1, 3), False, [0.16] * 5 + [0.08, 0.12]).tolist()
    share = Fraction(int(random.integers(1, 4)), 4)
    return dict(zip(successors, [1] if len(successors) == 1 else [share, 1 - share], strict=True))


def reached(rows, allowed, start=0):
    states = [start]
    for state in states:
        after = {t for action in allowed(state) for t in rows[state, action]} if state < PIT else set()
        states += after - set(states)
    return states


@pytest.mark.parametrize("as_model", [False, True], ids=["table", "model"])
@pytest.mark.parametrize("options", [{}, {"reach_avoid": True}, {"risk": 0.9}], ids=str)
def test_refusal_agrees_with_brute_force(options, as_model):
    verdicts = Counter()
    for seed in range(150):
        random = np.random.default_rng(seed)
        rows = {(state, action): random_row(random) for state in range(PIT) for action in range(ACTIONS)}
        pair = int(random.integers(PIT)), int(random.integers(ACTIONS))
        narrowed = {next(iter(rows[pair])): 1}
        live = rows | {pair: narrowed if seed % 2 else random_row(random)}
        ours, theirs = (vs.from_gymnasium(Tabled(table), unsafe=PIT, goal=GOAL) for table in (rows, live))
        try:
            shield = vs.synthesise(ours, **options)
        except vs.InfeasibleError:
            continue
        if "risk" not in options and not shield.initial_winning:
            continue
        allowed = (lambda _: range(ACTIONS)) if "risk" in options else shield.allowed
        states = reached(live, lambda state, allowed=allowed: allowed(state))
        taken = pair[0] in reached(rows, allowed) and pair[1] in allowed(pair[0])
        fits = not taken or (live[pair] == rows[pair] if "risk" in options else live[pair].keys() <= rows[pair].keys())
        if fits and "reach_avoid" in options:
            fits = all(GOAL in reached(live, allowed, state) for state in states)
        try:
            vs.ShieldWrapper(vs.ModelEnv(theirs) if as_model else Tabled(live), shield)
        except vs.MismatchError:
            accepted = False
        else:
            accepted = True
        absorbed = as_model and any(all(live[s, a].keys() == {s} for a in range(ACTIONS)) for s in states if s < PIT)
        assert accepted == fits or (absorbed and not accepted), seed  # ModelEnv ends an episode that cannot move
        verdicts[accepted] += 1
    assert min(verdicts[True], verdicts[False]) > 10


def test_the_shortcut_for_models_never_accepts_what_the_search_refuses(monkeypatch):
    shortcut, verdicts = Likeness.embeds, Counter()

    def accepts(theirs, shield, embeds):
        monkeypatch.setattr(Likeness, "embeds", embeds)
        try:
            return bool(vs.ShieldWrapper(vs.ModelEnv(theirs), shield))
        except vs.MismatchError:
            return False

    def counted(self, *scout):
        verdicts[found := shortcut(self, *scout)] += 1
        return found

    for seed in range(400):
        random = np.random.default_rng(seed)
        rows = {(state, action): random_row(random) for state in range(PIT) for action in range(ACTIONS)}
        live = rows | ({(int(random.integers(PIT)), 0): random_row(random)} if seed % 2 else {})
        roles = [{"unsafe": {PIT, *random.choice([3, 4, PIT], 1).tolist()}, "goal": GOAL} for _ in range(2)]
        roles[random.integers(2)] |= [{}, {}, {"goal": [2, GOAL]}, {"terminal": 2}][random.integers(4)]
        ours, theirs = (vs.from_gymnasium(Tabled(t), **own) for t, own in zip((rows, live), roles, strict=True))
        options = [{}, {"reach_avoid": True}, {"risk": 1}][seed % 3]
        if seed % 5 == 0:
            ours = vs.with_spec(ours, 'G (s=1 => X !"goal")')
        shield = vs.synthesise(ours, **options)
        assert accepts(theirs, shield, counted) == accepts(theirs, shield, lambda *_: False), seed
    assert min(verdicts[True], verdicts[False]) > 20


def test_two_states_that_spell_one_name_are_both_compared():
    ours = {0: {"go": {1: 1}}, 1: {"go": {0: 1}}}
    theirs = {0: {"go": {1: 0.5, "1": 0.5}}, 1: {"go": {2: 1}}, "1": {"go": {0: 1}}}
    shield = vs.synthesise(vs.from_function(ours.get, 0, unsafe=lambda state: state == 2))
    with pytest.raises(vs.MismatchError):
        vs.ShieldWrapper(vs.ModelEnv(vs.from_function(theirs.get, 0, unsafe={2})), shield)
