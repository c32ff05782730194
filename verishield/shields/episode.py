"""One episode under a budget shield, in the user's own names."""

from collections.abc import Hashable
from random import SystemRandom
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.decisions import read_distribution
from verishield.shields import ledger
from verishield.shields.budget import BudgetShield

_STREAM = 0x5E1D
_SYSTEM = SystemRandom()


class _Entropy:
    """The system's random numbers. They have no state that a pickled or forked copy could share."""

    def random(self) -> float:
        return _SYSTEM.random()


def own_stream(seed: int | np.random.Generator | None) -> np.random.Generator | _Entropy:
    """Random numbers that are independent of those of an environment, or of its spawn, with the same seed."""
    if seed is None:
        return _Entropy()
    if isinstance(seed, np.random.Generator):
        return seed.spawn(1)[0]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_STREAM,)))


class Episode:
    """Ask `allowed` or `sample`, act, and then tell `advance` what happened."""

    def __init__(self, shield: BudgetShield, state: object, seed: int | np.random.Generator | None) -> None:
        self.shield, self._random, self._layout = shield, own_stream(seed), shield.mdp.layout
        if state is None and len(shield.mdp.initial) > 1:
            raise InputError("the model has several initial states; say in which the episode starts")
        start = shield.start(state)
        self._state = int(shield.mdp.initial[0]) if state is None else self._layout.state_index(state)
        self.budget = start.high if self._random.random() < start.odds else start.low
        self.step = 0
        self.beta = 0.0
        """How much of the safest action the last `sample` mixed in."""
        self._sampled: tuple[int, int, float] | None = None

    @property
    def state(self) -> Hashable:
        """Where the episode is."""
        return self._layout.states[self._state]

    def _row(self) -> int:
        if self.step == self.shield.horizon:
            raise InputError(f"the episode is over: the guarantee ends after {self.step:,} steps")
        return self.shield.bounds.row(self.step)

    def allowed(self) -> tuple[Hashable, ...]:
        """The actions that may be taken now."""
        return self.shield.allowed(self.state, self.budget, self.step)

    def best_action(self) -> Hashable:
        """The action of the policy that attains `best_goal`."""
        return self.shield.best_action(self.state, self.budget, self.step)

    def sample(self, distribution: Any) -> Hashable:
        """The action to take, for an agent that gives probabilities. It must then be taken: masks do not apply."""
        if self._sampled is not None:
            raise InputError("the sampled action must be taken first; sampling again would void the guarantee")
        row, shares = self._row(), read_distribution(self._layout, self._state, distribution)
        choice, self.beta, level, share = ledger.mix(
            self.shield.book, row, self._state, self.budget, shares, self._random.random()
        )
        self._sampled = choice, level, share
        return self._layout.action_name(choice)

    def advance(self, action: object, next_state: object) -> float:
        """Record a step, and give the new budget. A step that the shield or the model rules out is an error."""
        mdp, book, row = self.shield.mdp, self.shield.book, self._row()
        choice, target = self._layout.choice_index(self._state, action), self._layout.states.find(next_state)
        where = f"step {self.step}, state {self.state}, action {action}"
        if ledger.level_of(book, row, choice, self.budget) < 0 if self._sampled is None else self._sampled[0] != choice:
            raise InputError(f"{where}: the shield did not allow this action, so the guarantee is void")
        branch = next((b for b in mdp.branches(choice) if mdp.target[b] == target), None)
        if branch is None:
            raise InputError(f"{where}: the model cannot go to {next_state}, so the guarantee is void")
        if self._sampled is None:
            self.budget = ledger.passed_on(book, row, choice, branch, self.budget)
        else:
            self.budget = ledger.raised(book, row, *self._sampled[1:], branch)
        self._state, self.step, self._sampled = int(mdp.target[branch]), self.step + 1, None
        return self.budget
