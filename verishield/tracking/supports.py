"""Follows episodes through belief supports, which depend on nothing but the actions and the observations."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, override

from verishield.model import supports
from verishield.model.supports import ENDED, START
from verishield.resources.memo import Memo
from verishield.runtime.controller import LOST
from verishield.shields.belief import BeliefShield
from verishield.tracking.follower import Follower, Interface, Step
from verishield.tracking.listed import StateFollower


class SupportFollower(Follower):
    """A node is the number of a support. Once that is lost nothing is known, and every action is offered."""

    follows_blocked_actions = False

    def __init__(self, shield: BeliefShield, interface: Interface) -> None:
        super().__init__(interface)
        self.shield, self.states = shield, StateFollower(shield.observed, interface)
        self._choice_of: Memo[int, dict[int, int]] = Memo()

    @override
    def first(self, seen: Any) -> Step:
        shield, name = self.shield, self.interface.name(seen) if self.shield.sees_start else None
        if (node := shield.after(START, name)) is None:
            return _lost(f"the model calls the first observation {name} impossible", None)
        if not shield.winning[node]:
            return _lost(f"no action is safe from the first support, {shield.name(node)}", None)
        goal, members = self.states.mdp.goal, shield.supports.members(node)
        return Step(-1, -1, node, None, goal is not None and node != ENDED and bool(goal[members].all()))

    @override
    def follow(self, last: Step, action: int, seen: Any, reward: Any, terminated: bool, harm: bool | None) -> Step:
        if (before := last.node) == LOST:
            return _lost(None)
        shield, name, choice = self.shield, self.interface.name(seen), self.choices(before).get(action)
        if choice is None or not shield.permitted[choice]:
            return _lost("the model has ended the episode" if before == ENDED else "the action was not allowed")
        if (node := shield.after(choice, name)) is None:
            where = f"from the support {shield.name(before)}, after the action {self.interface.actions[action]}"
            return _lost(
                f"{where}, the model calls the observation {name} impossible; it can give {shield.expected(choice)}"
            )
        ending = terminated and (self.interface.models_endings or harm is not False)
        if ending and next(self._branches(before, action, name, ending), None) is None:
            fault = f"from the support {shield.name(before)}, the model cannot end the episode"
            return _lost(fault if self.interface.models_endings else None)
        scores = all(self.states.scores[branch] for branch in self._branches(before, action, name, ending))
        return Step(choice, -1, node, None, scores, settled=True)

    @override
    def choices(self, node: int) -> Mapping[int, int]:
        return dict(sorted((self.states.numbers[action], c) for action, c in self.shield.choices(node).items()))

    @override
    def has_ended(self, node: int) -> bool:
        return node == ENDED

    @override
    def memory(self, node: int) -> int:
        return supports.LOST if node == LOST else node

    @override
    def witnessing(self, name_of: Callable[[Any], object], starts: Iterable[Hashable]) -> Follower | None:
        known = any(self.states.find(name_of(state)) is not None for state in starts)
        return _WitnessedFollower(self.shield, self.interface, name_of) if known else None

    def _branches(self, node: int, action: int, name: object, ending: bool) -> Iterator[int]:
        """Those that the step can have taken. The first of them mostly settles what is asked."""
        seen, rows = self.shield.number_of(name), self.shield.pomdp.sensor.row
        for state in self.shield.supports.members(node).data:
            choices = self._choice_of.get(state) or self._choice_of.keep(state, self.states.choices(state))
            for branch in self.states.mdp.branches(choices[action]):
                if self._emits(rows[branch], seen) and (not ending or self.states.may_end(branch)):
                    yield branch

    def _emits(self, row: int, observation: int) -> bool:
        sensor = self.shield.pomdp.sensor
        first, end = sensor.start[row : row + 2]
        return observation in sensor.emitted[first:end]


def _lost(fault: str | None, unsafe: bool | None = True) -> Step:
    return Step(-1, -1, LOST, unsafe, fault=fault, settled=True)


class _WitnessedFollower(SupportFollower):
    """What is seen is the observation and the true state. The state only checks the model, and tells what happened.

    Were the observation one that the true successor cannot give, the support would lose the state in silence.
    """

    def __init__(self, shield: BeliefShield, interface: Interface, name_of: Callable[[Any], object]) -> None:
        super().__init__(shield, interface)
        self.states.interface = replace(interface, name_of=name_of)

    @override
    def first(self, seen: Any) -> Step:
        (observation, state), pomdp = seen, self.shield.pomdp
        truth = self.states.first(state)
        rows = pomdp.sensor.first[pomdp.fully_observed.initial == truth.node].tolist()
        if not truth.fault and not (rows and (not pomdp.sees_start or self._gives(rows[0], observation))):
            name = f"{self.states.interface.name(state)}{f' and show {self.interface.name(observation)}' * bool(rows)}"
            truth = truth._replace(fault=f"the model cannot start in {name}")
        return _with_truth(super().first(observation), truth)

    @override
    def follow(self, last: Step, action: int, seen: Any, reward: Any, terminated: bool, harm: bool | None) -> Step:
        (observation, state), before = seen, last.witnessed or last
        truth = self.states.follow(before, action, state, reward, terminated, harm)
        if truth.branch >= 0 and not self._gives(self.shield.pomdp.sensor.row[truth.branch], observation):
            shown = f"{self.states.interface.name(state)} and show {self.interface.name(observation)}"
            truth = truth._replace(fault=f"{self.states.where(before.node, action)}, the model cannot go to {shown}")
        step = _with_truth(super().follow(last, action, observation, reward, terminated, harm), truth)
        return step._replace(fault=None) if last.node == LOST else step

    @override
    def in_states(self, step: Step) -> tuple[StateFollower, Step] | None:
        return step.witnessed and (self.states, step.witnessed)

    def _gives(self, row: int, observation: Hashable) -> bool:
        return self._emits(row, self.shield.number_of(self.interface.name(observation)))


def _with_truth(step: Step, truth: Step) -> Step:
    fault = step.fault or truth.fault
    node = LOST if fault or truth.unsafe else step.node
    return step._replace(node=node, unsafe=truth.unsafe, fault=fault, settled=truth.settled, witnessed=truth)
