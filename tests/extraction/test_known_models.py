"""`from_env` against Gymnasium's tables, and against the models from which random environments were written."""

from fractions import Fraction
from itertools import accumulate
from random import Random

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import verishield as vs


class Veiled(gymnasium.Env):
    """It has no `P`, and is of no class that verishield knows."""

    def __init__(self, inner):
        self._inner, self.action_space, self.observation_space = inner, inner.action_space, inner.observation_space

    def reset(self, **arguments):
        return self._inner.reset(**arguments)

    def step(self, action):
        return self._inner.step(action)


def cell(letter):
    return vs.when(lambda step: step.env._inner.desc.flat[step.observation] == letter)


ROLES = {
    "Froz": {"unsafe": cell(b"H"), "goal": cell(b"G")},
    "Clif": {"unsafe": "reward<=-100", "goal": "terminated"},
    "Taxi": {"unsafe": "reward=-10", "goal": "reward==20"},
}
TOYS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"is_slippery": False}),
    ("FrozenLake-v1", {"success_rate": 0.98, "reward_schedule": (5, -3, -0.25)}),
    ("FrozenLake-v1", {"success_rate": 1}),
    ("FrozenLake-v1", {"desc": generate_random_map(12, seed=1), "success_rate": 0.7}),
    ("FrozenLake-v1", {"desc": ["SFS", "FHF", "GFG"]}),
    ("FrozenLake8x8-v1", {}),
    ("CliffWalking-v1", {}),
    ("CliffWalking-v1", {"is_slippery": True}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.55}),
]


@pytest.mark.parametrize(("name", "options"), TOYS, ids=lambda given: str(given)[:40])
def test_it_gives_the_model_of_a_table_that_it_cannot_see(name, options):
    table = vs.from_gymnasium(gymnasium.make(name, **options))
    found = vs.from_env(Veiled(gymnasium.make(name, **options).unwrapped), **ROLES[name[:4]])
    assert found.layout.same_as(table.layout)
    for field in "branch_start", "target", "unsafe", "goal", "initial":
        assert np.array_equal(getattr(found, field), getattr(table, field)), field
    assert all(found.distribution(choice) == table.distribution(choice) for choice in range(table.choices))
    assert np.allclose(found.rewards(), table.rewards())
    assert np.allclose(found.initial_distribution, table.initial_distribution)
    assert (found.specification.assumptions, found.specification.hidden) == ((), False)


def written_draw(random, weights):
    """Lines that set `k` to a place, with probabilities in these proportions."""
    total, edges, count = sum(weights), list(accumulate(weights)), len(weights)
    shares, bag = [w / total for w in weights], [k for k, w in enumerate(weights) for _ in range(w)]
    cuts = [edge / total for edge in edges]
    return random.choice(
        [
            [f"k = self.np_random.choice({count}, p={shares})"],
            [f"k = np.random.choice({bag})"],
            [f"k = {bag}[self.rng.randint({total})]"],
            [f"k = random.choices(range({count}), {weights})[0]"],
            [f"k = random.sample({bag}, 1)[0]"],
            [f"k = {bag}[int(random.random() * {total})]"],
            [f"k = int(np.argmax(np.cumsum({shares}) > self.np_random.random()))"],
            [f"k = np.searchsorted({edges}, self.np_random.uniform(0, {total}))"],
            ["u = self.np_random.random()", f"k = sum(u >= cut for cut in {cuts[:-1]})"],
            [f"k = {bag}[gymnasium.spaces.Discrete({total}).sample()]"],
            [f"k = self.np_random.permutation({bag})[-1]"],
            [
                "while True:",
                f"    n = random.randrange({total + 3})",
                f"    if n < {total}:",
                "        break",
                f"k = {bag}[n]",
            ],
            [f"k = int(self.np_random.multinomial(1, {shares}).argmax())"],
        ]
    )


STORES = [
    ("self.s", "self.s = {}"),
    ("int(self.s[0] * 3 + self.s[1])", "self.s = np.array(divmod({}, 3))"),
    ("self.s['at']", "self.s = {{'at': {}, 'ticks': self.t}}"),
    ("self.s.at", "self.s = Thing({})"),
    ("len(self.s)", "self.s = ['x'] * {}"),
]
TEMPLATE = """
import random
import gymnasium
import numpy as np

class Thing:
    def __init__(self, at):
        self.at, self.picture = at, np.zeros(3)

class Written(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Discrete({actions}), gymnasium.spaces.Discrete({states})

    def __init__(self):
        self.rng, self.episodes = np.random.RandomState(), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.total, self.log, self.episodes = 0, 0.0, [], self.episodes + 1
{start}
        {store_k}
        return {read}, {{}}

    def step(self, action):
        state, self.t = {read}, self.t + 1
{rows}
        after, reward, cost, ends = outcomes[k]
        {store_after}
        self.total += reward
        self.log.append((state, action))
        return {read}, reward, ends, self.t >= 30, {{"cost": cost, "total": float(self.total), "n": len(self.log)}}
"""


@pytest.mark.parametrize("seed", range(60))
def test_it_gives_the_model_that_an_environment_was_written_from(seed):
    random = Random(seed)
    states, actions, (read, store) = random.randint(2, 8), random.randint(1, 3), random.choice(STORES)
    rows, lines = {}, []
    for pair in ((state, action) for state in range(states) for action in range(actions)):
        targets = random.sample(range(states), random.randint(1, min(3, states)))
        weights = [random.randint(1, 2) for _ in targets]
        outcomes = [(to, random.randint(-2, 2), int(random.random() < 0.15), random.random() < 0.1) for to in targets]
        rows[pair] = [(Fraction(w, sum(weights)), *outcome) for w, outcome in zip(weights, outcomes, strict=True)]
        body = [f"outcomes = {outcomes}", *written_draw(random, weights)]
        lines += [f"        if (state, action) == {pair}:", *(f"            {line}" for line in body)]
    start = "\n".join(f"        {line}" for line in written_draw(random, [2, 1]))
    parts = {"store_k": store.format("int(k)"), "store_after": store.format("after"), "rows": "\n".join(lines)}
    names = {"__name__": f"written{seed}"}
    exec(TEMPLATE.format(actions=actions, states=states, read=read, start=start, **parts), names)
    observed = vs.from_env(names["Written"](), unsafe="cost>0")

    source = gymnasium.Env()
    source.P = {
        s: {a: [(p, to, r, ends) for p, to, r, _, ends in rows[s, a]] for a in range(actions)} for s in range(states)
    }
    source.action_space = gymnasium.spaces.Discrete(actions)
    costly = {(*pair, to) for pair, row in rows.items() for _, to, _, cost, _ in row if cost}
    known = vs.from_gymnasium(source, unsafe=lambda s, a, to, _: (s, a, to) in costly, initial={0: 2 / 3, 1: 1 / 3})

    def number(name):
        """The state that a name stands for, however it was stored."""
        while isinstance(name, tuple) and len(name) == 1 and name != ("x",):
            name = name[0]
        if not isinstance(name, tuple):
            return name
        return name[1] if name[:1] == ("at",) else len(name) if set(name) <= {"x"} else 3 * name[0] + name[1]

    def table(mdp):
        found = {}
        for state in np.flatnonzero(~mdp.layout.terminal).tolist():
            for choice in mdp.layout.choices(state):
                row = found[number(mdp.layout.states[state]), mdp.layout.action_name(choice)] = {}
                for target, p in mdp.distribution(choice).items():
                    key = "unsafe" if mdp.unsafe[target] else number(mdp.layout.states[target])
                    row[key] = row.get(key, 0) + p
        return found

    ours, theirs = table(observed), table(known)
    slivers = {(pair, key) for pair, row in ours.items() for key, p in row.items() if p < 1e-14}
    assert not slivers
    assert ours == theirs
    assert observed.initial_distribution.tolist() == pytest.approx([2 / 3, 1 / 3])
    assert not observed.specification.hidden
