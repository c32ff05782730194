"""Small random MDPs, as a user would describe them and as each reader loads them.

`mdps()` and `descriptions()` are hypothesis strategies. `random_description(seed)` serves a plain loop.
"""

from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import NamedTuple

import gymnasium
import numpy as np
from hypothesis import strategies as st

import verishield as vs

seeds = st.integers(0, 2**32)


class Outcome(NamedTuple):
    probability: Fraction
    target: int
    unsafe: bool = False
    goal: bool = False
    terminal: bool = False


@dataclass(frozen=True)
class Description:
    """`rows[state][action]` lists outcomes. The sets mark states, and an outcome's flags mark its transition."""

    rows: list[dict[int, list[Outcome]]]
    unsafe: set[int]
    goal: set[int]
    terminal: set[int]
    initial: list[int]

    def listed(self):
        return [(s, a, o) for s, own in enumerate(self.rows) for a, outcomes in own.items() for o in outcomes]

    def marks(self):
        return {"unsafe": self.unsafe, "goal": self.goal, "terminal": self.terminal}

    def from_arrays(self, layout="sas"):
        """Needs a description without repeated successors."""
        count, actions = len(self.rows), 1 + max(max(own) for own in self.rows)
        transitions = np.zeros((count, actions, count), object)
        for s, a, o in self.listed():
            transitions[s, a, o.target] = o.probability
        axes, marks = (0, 1, 2) if layout == "sas" else (1, 0, 2), {}
        for role, states in self.marks().items():
            steps = np.zeros(transitions.shape, bool)
            for s, a, o in self.listed():
                steps[s, a, o.target] = getattr(o, role)
            marks[role] = steps.transpose(axes) if steps.any() else np.isin(np.arange(count), list(states))
        available = (transitions != 0).any(axis=2)
        return vs.from_arrays(
            transitions.transpose(axes), layout, **marks, initial=set_mask(self.initial, count), available=available
        )

    def from_table(self, path):
        """States and actions are named by their numbers, as text."""
        lines = [f"{s},{a},{o.target},{o.probability},{o.unsafe},{o.goal},{o.terminal}" for s, a, o in self.listed()]
        Random(0).shuffle(lines)
        path.write_text("\n".join(["state,action,next_state,probability,unsafe,goal,terminal", *lines]))
        names = {role: list(map(str, states)) for role, states in self.marks().items()}
        return vs.load(path, initial=list(map(str, self.initial)), **names)

    def from_function(self):
        """A function can mark no transition as unsafe or as the goal."""
        return vs.from_function(self._table().__getitem__, self.initial, **self.marks())

    def from_gymnasium(self):
        env, count = gymnasium.Env(), len(self.rows)
        env.P, env.initial_state_distrib = self._table(), set_mask(self.initial, count) / len(self.initial)
        return vs.from_gymnasium(
            env,
            unsafe=lambda s, a, t, reward: t in self.unsafe or reward < 0,
            goal=lambda s, a, t, reward: t in self.goal or reward > 0,
            terminal=set_mask(self.terminal, count),
        )

    def _table(self):
        def entry(o):
            return o.probability, o.target, -1 if o.unsafe else int(o.goal), o.terminal

        return {s: {a: list(map(entry, row)) for a, row in own.items()} for s, own in enumerate(self.rows)}


def set_mask(states, count):
    return np.isin(np.arange(count), list(states))


def random_distribution(rng, size, tiny=False):
    """Positive rationals that sum to 1. With `tiny`, some are far below the precision or the range of a double."""
    scales = [1, 1, 1, Fraction(1, 10**20), Fraction(1, 10**300), Fraction(1, 10**400)] if tiny else [1]
    weights = [Fraction(rng.randint(1, 6)) * rng.choice(scales) for _ in range(size)]
    return [weight / sum(weights) for weight in weights]


def random_description(seed, most_states=7, on_steps=(), repeats=False, tiny=False):
    """`on_steps` names the marks that transitions carry. With `repeats`, a choice can list a successor twice.

    A role marks states or transitions, or with `repeats` both, which arrays cannot say.
    """
    rng = Random(seed)
    count = rng.randint(2, most_states)

    def outcomes():
        size = rng.choice([1, 1, 2, 2, 3])
        targets = rng.choices(range(count), k=size) if repeats else rng.sample(range(count), min(size, count))
        flags = {t: rng.random() < 0.15 and "goal" in on_steps for t in targets}  # a successor is the goal or is not
        return [
            Outcome(p, t, "unsafe" in on_steps and rng.random() < 0.1, flags[t], "terminal" in on_steps and ends())
            for p, t in zip(random_distribution(rng, len(targets), tiny), targets, strict=True)
        ]

    def ends():
        return rng.random() < 0.2

    def some(role, odds):
        return {s for s in range(1, count) if rng.random() < odds and (repeats or role not in on_steps)}

    rows = [{a: outcomes() for a in sorted(rng.sample(range(3), rng.randint(1, 3)))} for _ in range(count)]
    unsafe = some("unsafe", 0.15) | (set() if "unsafe" in on_steps else {count - 1})
    initial = [s for s in range(count) if s == 0 or (s not in unsafe and rng.random() < 0.15)]
    goal, terminal = some("goal", 0.2), some("terminal", 0.1)
    for s in terminal:  # an unsafe transition out of a terminal state is refused
        rows[s] = {a: [o._replace(unsafe=False) for o in row] for a, row in rows[s].items()}
    return Description(rows, unsafe, goal, terminal, initial)


def descriptions(**options):
    return seeds.map(lambda seed: random_description(seed, **options))


def mdps(**options):
    """Models with numbered states, a goal, and safe initial states."""
    return descriptions(**options).map(Description.from_arrays)
