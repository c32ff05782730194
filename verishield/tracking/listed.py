"""From what an environment did to the branch of a listed model that it took."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from math import isclose
from typing import Any, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Floats, Mask
from verishield.model.mdp import MDP
from verishield.model.monitor import VIOLATED, Monitored
from verishield.model.names import HIDDEN, HIDDEN_UNSAFE
from verishield.model.product import base_of
from verishield.runtime.controller import LOST
from verishield.shields.encoding import columns_of
from verishield.simulation.terms import default_gamma
from verishield.tracking.follower import Follower, Interface, Step


class StateFollower(Follower):
    """A transition that is unsafe, or ends the episode, may lead to a hidden state, which no environment shows.

    Such a branch is told from the others by whether the episode ended, by the reward, and by the environment's own
    word. If those leave a doubt the step is the unsafe one. That cannot cost the guarantee, since the episode then
    goes on with the least risk.
    """

    def __init__(self, mdp: MDP, interface: Interface) -> None:
        super().__init__(interface)
        self.mdp, names = mdp, mdp.layout.states
        self.monitor = names if isinstance(names, Monitored) else None
        self.names = names.base if isinstance(names, Monitored) else names
        self.hidden = {self.find(name): name for name in HIDDEN}
        self.hidden.pop(None, None)
        numbers, columns = list(interface.actions), columns_of(mdp.layout, list(interface.actions.values()))
        self.numbers = {code: numbers[column] for code, column in enumerate(columns.tolist()) if column >= 0}

    @override
    def choices(self, node: int) -> dict[int, int]:
        """The choice that each action is in a state. There are none in an unsafe one."""
        if node == LOST or self.mdp.unsafe[node]:
            return {}
        codes = ((self.mdp.layout.action.item(c), c) for c in self.mdp.layout.choices(node))
        return dict(sorted((self.numbers[code], c) for code, c in codes if code in self.numbers))

    @override
    def memory(self, node: int) -> int:
        """The state of the monitor, or 0."""
        return 0 if self.monitor is None or node == LOST else int(self.monitor.memory[node])

    @override
    def is_initial(self, node: int) -> bool:
        return node in self.mdp.initial

    @override
    def cautious(self, node: int) -> Sequence[int]:
        return [action for action, choice in self.choices(node).items() if self._cautious[choice]]

    @override
    def in_states(self, step: Step) -> tuple[StateFollower, Step]:
        return self, step

    @override
    def first(self, seen: Hashable) -> Step:
        name = self.interface.name(seen)
        entered = self.find(name)
        state = entered if entered is None or self.monitor is None else self.monitor.start_index(entered)
        if state is None:
            return self._off_model(LOST, entered, f"the episode starts in {name}, which the model never reaches")
        return Step(-1, -1, state, bool(self.mdp.unsafe[state]), self._is_goal(state))

    @override
    def follow(self, last: Step, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> Step:
        """One that the model cannot explain is unsafe."""
        mdp, state, name = self.mdp, last.node, self.interface.name(seen)
        entered, choice = self.find(name), self.choices(state).get(action)
        if choice is None and (state == LOST or mdp.unsafe[state]):
            return self._off_model(state, entered, None)
        safe, fall = ([], -1) if choice is None else self._candidates(choice, entered, terminated, harm)
        if choice is None or (not safe and fall < 0):
            if choice is not None and terminated and not self.interface.models_endings:
                return self._off_model(state, entered, None)
            end = " and end the episode" * bool(terminated)
            cause = "has ended the episode" if mdp.layout.terminal[state] else f"cannot go to {name}{end}"
            return self._off_model(state, entered, f"{self.where(state, action)}, the model {cause}")
        branch = min(safe, key=lambda b: abs(self.rewards[b] - float(reward))) if len(safe) > 1 else [*safe, fall][0]
        lookalikes = self._lookalikes(state, choice, entered, fall) if safe and fall >= 0 else ()
        if fall >= 0 and (harm or (lookalikes and not self._is_safe(branch, lookalikes, float(reward), harm))):
            branch = fall
        target = mdp.target.item(branch)
        unsafe = bool(mdp.unsafe[target])
        if terminated and not unsafe and self.breaks_by_ending(state, target):
            if not self._only_loops(target):
                return self._off_model(
                    state, entered, f"{self.where(state, action)}, ending the episode breaks the rule"
                )
            unsafe = True
        after = self._resumed(state, entered) if unsafe and not terminated else target
        scores = bool(self.scores[branch]) and not unsafe
        return Step(choice, branch, after, unsafe, scores, settled=len(safe) < 2 and not lookalikes)

    def where(self, state: int, action: int) -> str:
        """A step, for a message."""
        return f"from state {self.mdp.layout.states[state]} by action {self.interface.actions[action]}"

    def _candidates(
        self, choice: int, entered: int | None, terminated: bool, harm: bool | None
    ) -> tuple[list[int], int]:
        """The branches to what was seen or to a safe ending, and the unsafe one that can end anywhere, or -1."""
        by_source = {self.source(self.mdp.target.item(b)): b for b in self.mdp.branches(choice)}
        hidden = {name: by_source[state] for state, name in self.hidden.items() if state in by_source}
        direct, fall = by_source.get(entered) if entered is not None else None, hidden.pop(HIDDEN_UNSAFE, -1)
        may_stop = harm is False and not self.interface.models_endings
        found = [direct] if direct is not None and (not terminated or may_stop or self.may_end(direct)) else []
        if entered in self.hidden or self._is_unsafe(entered):
            return found, -1 if found or entered in self.hidden else fall
        if entered is not None and (terminated or (harm is False and not found)):
            found += hidden.values()
        return found, fall

    def _lookalikes(self, state: int, choice: int, entered: int | None, fall: int) -> Sequence[float]:
        """The rewards of the unsafe transitions of a choice that can end where a safe one was seen to."""
        base = base_of(self.mdp)
        if base.lookalikes is not None:
            step = self.source(state), self.mdp.layout.action.item(choice), LOST if entered is None else entered
            return base.lookalikes.get(step, ())
        given = self.mdp.intervals
        if base.specification.confidence is not None and not given.values[int(given.low[:, fall].max())]:
            return ()  # the branch stands for the successors that the log never showed
        return (self.rewards.item(fall),)

    def _is_safe(self, branch: int, lookalikes: Sequence[float], reward: float, harm: bool | None) -> bool:
        """Whether the reward, or else the environment's own word, rules the unsafe transitions out."""
        fits, fits_fall = isclose(reward, self.rewards[branch]), any(isclose(reward, paid) for paid in lookalikes)
        return fits if fits != fits_fall else harm is False

    def may_end(self, branch: int) -> bool:
        """Whether an environment may end the episode on this branch."""
        target = self.mdp.target.item(branch)
        return bool(self.mdp.layout.terminal[target] or self.scores[branch]) or self._only_loops(target)

    def breaks_by_ending(self, state: int, target: int) -> bool:
        """Whether the rule is broken if the episode ends in a state from which the model goes on."""
        if self.monitor is None or self.mdp.layout.terminal[target]:
            return False
        table, _, letter = self.monitor.monitor
        return bool(table[self.memory(state), letter[self.source(target)] + table.shape[1] // 2] == VIOLATED)

    @override
    def has_ended(self, node: int) -> bool:
        return bool(self.mdp.layout.terminal[node] and not self.mdp.unsafe[node])

    def _only_loops(self, state: int) -> bool:
        first, end = self.mdp.branch_start[self.mdp.layout.choice_start[state : state + 2]]
        return all(self.source(after) == self.source(state) for after in self.mdp.target[first:end].tolist())

    def _off_model(self, state: int, entered: int | None, fault: str | None) -> Step:
        return Step(-1, -1, self._resumed(state, entered), True, False, fault)

    def _resumed(self, state: int, entered: int | None) -> int:
        """A state from which to choose the least risky actions. A monitor that has lost track starts again."""
        if entered is None or self.monitor is None:
            return LOST if entered is None else entered
        guesses = [None if state == LOST else self.monitor.step_index(state, entered)]
        guesses += [self.monitor.start_index(entered), *np.flatnonzero(self.monitor.state == entered).tolist()]
        return next((guess for guess in guesses if guess is not None and not self.mdp.layout.terminal[guess]), LOST)

    def find(self, name: object) -> int | None:
        """The state of the source that has this name, if the model reaches it."""
        with suppress(InputError):
            return self.names.find(name)
        return None

    def source(self, state: int) -> int:
        """A state without that of the monitor."""
        return state if self.monitor is None else int(self.monitor.state[state])

    def _is_unsafe(self, entered: int | None) -> bool:
        return entered is not None and bool(base_of(self.mdp).unsafe[entered])

    def _is_goal(self, state: int) -> bool:
        return state != LOST and self.mdp.goal is not None and bool(self.mdp.goal[state])

    @cached_property
    def _cautious(self) -> Mask:
        return default_gamma(self.mdp, np.zeros(self.mdp.choices, bool)).probabilities(self.mdp) > 0

    @cached_property
    def rewards(self) -> Floats:
        """Of each branch."""
        return self.mdp.rewards()

    @cached_property
    def scores(self) -> Mask:
        """Whether each branch reaches the goal."""
        return self.mdp.goal_branches()
