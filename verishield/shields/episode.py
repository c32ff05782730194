"""One episode under a budget shield, in the user's own names."""

from collections.abc import Hashable

import numpy as np

from verishield.errors import InputError
from verishield.model.decisions import read_distribution
from verishield.model.mdp import MDP
from verishield.runtime import ledger
from verishield.runtime.budget import Budget, Draw
from verishield.runtime.streams import Stream


class Episode:
    """Ask `allowed` or `sample`, act, and then tell `advance` what happened."""

    def __init__(self, mdp: MDP, controller: Budget, state: int, seed: int | np.random.Generator | None) -> None:
        self._mdp, self._layout, self._controller, self._state = mdp, mdp.layout, controller, state
        self._random = Stream(seed)
        self.budget = controller.opening(state, self._random.next)
        """What is left."""
        self.step = 0
        """How many steps have been taken."""
        self.beta = 0.0
        """How much of the safest action the last `sample` mixed in."""
        self._drawn: Draw | None = None

    @property
    def state(self) -> Hashable:
        """Where the episode is."""
        return self._layout.states[self._state]

    def _row(self) -> int:
        if self.step == self._controller.horizon:
            raise InputError(f"the episode is over: the guarantee ends after {self.step:,} steps")
        return min(self.step, self._controller.last_row)

    def _allowed(self) -> list[int]:
        return [] if self._mdp.unsafe[self._state] else self._controller.allowed(self._state, self.step, self.budget)

    def allowed(self) -> tuple[Hashable, ...]:
        """The actions that may be taken now."""
        return tuple(map(self._layout.action_name, self._allowed()))

    def best_action(self) -> Hashable:
        """The action of the policy that attains `best_goal`."""
        self._row()
        return self._layout.action_name(ledger.best_choice(self._controller.book, self.step, self._state, self.budget))

    def sample(self, distribution: object) -> Hashable:
        """The action to take, for an agent that gives probabilities. It must then be taken: masks do not apply."""
        if self._drawn is not None:
            raise InputError("the sampled action must be taken first; sampling again would void the guarantee")
        row, shares = self._row(), read_distribution(self._layout, self._state, distribution)
        self._drawn = self._controller.mixed(self._state, row, self.budget, shares, self._random.next())
        self.beta = self._drawn.beta
        return self._layout.action_name(self._drawn.choice)

    def advance(self, action: object, next_state: object) -> float:
        """Record a step, and give the new budget. A step that the shield or the model rules out is an error."""
        mdp, row = self._mdp, self._row()
        choice, target = self._layout.choice_index(self._state, action), self._layout.states.find(next_state)
        where = f"step {self.step}, state {self.state}, action {action}"
        if choice not in (
            self._controller.allowed(self._state, row, self.budget) if self._drawn is None else self._drawn[:1]
        ):
            raise InputError(f"{where}: the shield did not allow this action, so the guarantee is void")
        branch = next((b for b in mdp.branches(choice) if mdp.target[b] == target), None)
        if branch is None:
            raise InputError(f"{where}: the model cannot go to {next_state}, so the guarantee is void")
        self.budget = self._controller.carried(row, choice, branch, self.budget, self._drawn)
        self._state, self.step, self._drawn = int(mdp.target[branch]), self.step + 1, None
        return self.budget
