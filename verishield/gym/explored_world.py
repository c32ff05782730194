"""The world of an environment whose model was found by running it."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, override

from verishield.gym.worlds import Outcome, World
from verishield.model.mdp import MDP
from verishield.model.names import HIDDEN_UNSAFE


class Explored(World):
    """A state is its name in the model. Each real step is judged as it is taken, and so comes with its hazard."""

    shows_state = judges = True
    stepper = object

    def __init__(self, found: MDP, actions: Sequence[Hashable]) -> None:
        super().__init__(None)
        self.found, self.action_names, self.size = found, actions, found.choices
        asked = found.specification
        self.hazards, self.goal, self.assumptions = asked.unsafe, asked.goal, asked.assumptions
        self._first = actions.start if isinstance(actions, range) else 0

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explored) and self._key == other._key

    @override
    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> Hashable:
        mdp = self.found
        masks = mdp.goal_branches(), mdp.initial_distribution, *mdp.labelled.values()
        return mdp.fingerprint, self.assumptions, *(mask.tobytes() for mask in masks)

    @override
    def judged(self, selections: Mapping[str, Any]) -> Self:
        return self

    @override
    def model(self, cut_off: bool = True) -> MDP:
        return self.found

    @override
    def starts(self) -> Sequence[Hashable]:
        return self.found.initial_states

    @override
    def start(self, state: Hashable) -> Outcome:
        index, goal = self._index(state), self.found.goal
        return Outcome(state, False, index is not None and goal is not None and bool(goal[index]))

    @override
    def outcomes(self, state: Hashable, action: int) -> Sequence[Outcome]:
        mdp, layout, index = self.found, self.found.layout, self._index(state)
        name = self.action_names[action - self._first]  # type: ignore[index]
        choices = () if index is None else layout.choices(index)
        if (choice := next((c for c in choices if layout.action_name(c) == name), None)) is None:
            raise LookupError(action)
        found = []
        for branch in mdp.branches(choice):
            target = mdp.target.item(branch)
            after, unsafe, ends = layout.states[target], mdp.unsafe.item(target), layout.terminal.item(target)
            share, paid = mdp.weights[mdp.weight.item(branch)], self._rewards.item(branch)
            found.append(
                Outcome(after, unsafe, self._scores.item(branch), ends and after != HIDDEN_UNSAFE, paid, share)
            )
        return found

    @cached_property
    def _rewards(self) -> Any:
        return self.found.rewards()

    @cached_property
    def _scores(self) -> Any:
        return self.found.goal_branches()

    def _index(self, state: Hashable) -> int | None:
        try:
            return self.found.layout.states.find(state)
        except ValueError:
            return None
