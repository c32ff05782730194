"""Episodes under a belief shield. The masks depend on nothing but the actions and the observations."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from verishield.model.supports import ENDED, LOST, START
from verishield.shields.belief import BeliefShield
from verishield.shields.tracking.base import Interface, Memo, Offer, Tracker, Uniform
from verishield.shields.tracking.steps import Step, Steps


class _Move(NamedTuple):
    """`scores` says that the goal has surely been reached."""

    node: int
    offer: Offer
    scores: bool = False
    fault: str | None = None


class BeliefTracker(Tracker):
    """The memory is the number of the support. Once that is lost nothing is known, and every action is offered."""

    follows_blocked_actions = False
    unsafe: bool | None = None

    def __init__(self, shield: BeliefShield, interface: Interface) -> None:
        super().__init__(interface)
        self.shield, self.steps = shield, Steps(shield.pomdp.fully_observed, interface)
        self.memories, self.node, self.scored = shield.supports.nodes, LOST, False
        self.moves: Memo[Hashable, _Move] = Memo()
        self.choice_of: Memo[int, dict[int, int]] = Memo()

    @property
    def memory(self) -> int:
        return self.node

    @property
    def position(self) -> Hashable:
        return self.node

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        key = (seen,) if self.shield.sees_start else ()
        move = self.moves.get(key) or self.moves.keep(key, self._first(seen))
        self.node, self.offer, self.scored, fault = move
        self.guaranteed, self.unsafe = fault is None, None
        return fault

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        if self.node == LOST:
            self.unsafe = True
            return None
        explains = terminated and (self.interface.models_endings or harm is not False)
        key = self.node, action, seen, explains
        move = self.moves.get(key) or self.moves.keep(key, self._next(action, seen, explains))
        self.node, self.offer, scores, fault = move
        self.scored, self.guaranteed = self.scored or scores, self.guaranteed and self.node != LOST
        self.unsafe = self.node == LOST or None
        return fault

    def _first(self, seen: Hashable) -> _Move:
        shield, name = self.shield, self.interface.name(seen) if self.shield.sees_start else None
        if (node := shield.after(START, name)) is None:
            return self._lost(f"the model calls the first observation {name} impossible")
        if not shield.winning[node]:
            return self._lost(f"no action is safe from the first support, {shield.name(node)}")
        goal, members = self.steps.mdp.goal, shield.supports.members(node)
        return _Move(node, self._offer(node), goal is not None and node != ENDED and bool(goal[members].all()))

    def _next(self, action: int, seen: Hashable, terminated: bool) -> _Move:
        shield, name, choice = self.shield, self.interface.name(seen), self._choices(self.node).get(action)
        if choice is None or not shield.permitted[choice]:
            return self._lost("the model has ended the episode" if self.node == ENDED else "the action was not allowed")
        node = shield.after(choice, name)
        if node is None:
            where = f"from the support {shield.name(self.node)}, after the action {self.interface.actions[action]}"
            return self._lost(
                f"{where}, the model calls the observation {name} impossible; it can give {shield.expected(choice)}"
            )
        if terminated and next(self._branches(action, name, terminated), None) is None:
            fault = f"from the support {shield.name(self.node)}, the model cannot end the episode"
            return self._lost(fault if self.interface.models_endings else None)
        return _Move(
            node, self._offer(node), all(self.steps.scores[b] for b in self._branches(action, name, terminated))
        )

    def _branches(self, action: int, name: object, terminated: bool) -> Iterator[int]:
        """Those that the step can have taken. The first of them mostly settles what is asked."""
        seen = self.shield.number_of(name)
        for state in self.shield.supports.members(self.node).data:
            for branch in self.steps.mdp.branches(self._own_choices(state)[action]):
                if self._emits(self.shield.pomdp.sensor.row[branch], seen) and (
                    not terminated or self.steps.may_end(branch)
                ):
                    yield branch

    def _emits(self, row: int, observation: int) -> bool:
        sensor = self.shield.pomdp.sensor
        first, end = sensor.start[row : row + 2]
        return observation in sensor.emitted[first:end]

    def _own_choices(self, state: int) -> dict[int, int]:
        return self.choice_of.get(state) or self.choice_of.keep(state, self.steps.choices(state))

    def _choices(self, node: int) -> dict[int, int]:
        return dict(sorted((self.steps.numbers[action], c) for action, c in self.shield.choices(node).items()))

    def _offer(self, node: int) -> Offer:
        choices = self._choices(node)
        allowed = (action for action, c in choices.items() if self.shield.permitted[c])
        return self.interface.offer(allowed, choices, ended=node == ENDED)

    def _lost(self, fault: str | None) -> _Move:
        return _Move(LOST, self.interface.offer(), fault=fault)


class WitnessedBeliefTracker(BeliefTracker):
    """What is seen is the observation and the true state. The state only checks the model, and tells what happened.

    Were the observation one that the true successor cannot give, the support would lose the state in silence.
    """

    def __init__(self, shield: BeliefShield, interface: Interface, name_of: Callable[[Any], object]) -> None:
        super().__init__(shield, interface)
        self.steps.interface = replace(interface, name_of=name_of)
        self.last = Step(-1, -1, -1, False, False)
        self.truths: Memo[Hashable, Step] = Memo()

    @property
    def position(self) -> Hashable:
        return self.node, self.last.state

    def start(self, seen: Any, uniform: Uniform) -> str | None:
        (observation, state), pomdp = seen, self.shield.pomdp
        fault, step = super().start(observation, uniform), self.steps.first(state)
        rows = pomdp.sensor.first[pomdp.fully_observed.initial == step.state].tolist()
        if not step.fault and not (rows and (not pomdp.sees_start or self._gives(rows[0], observation))):
            name = f"{self.steps.interface.name(state)}{f' and show {self.interface.name(observation)}' * bool(rows)}"
            step = step._replace(fault=f"the model cannot start in {name}")
        return self._witness(step, fault)

    def advance(self, action: int, seen: Any, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        (observation, state), before, tracking = seen, self.last.state, self.node != LOST
        fault, key = (
            super().advance(action, observation, reward, terminated, harm),
            (before, action, seen, terminated, harm),
        )
        if (step := self.truths.get(key)) is None:
            step = self.steps.follow(before, action, state, reward, terminated, harm)
            if step.branch >= 0 and not self._gives(self.shield.pomdp.sensor.row[step.branch], observation):
                shown = f"{self.steps.interface.name(state)} and show {self.interface.name(observation)}"
                step = step._replace(fault=f"{self.steps.where(before, action)}, the model cannot go to {shown}")
            if step.settled:
                self.truths.keep(key, step)
        fault = self._witness(step, fault)
        return fault if tracking else None

    def _gives(self, row: int, observation: Hashable) -> bool:
        return self._emits(row, self.shield.number_of(self.interface.name(observation)))

    def _witness(self, step: Step, fault: str | None) -> str | None:
        self.last, self.unsafe, fault = step, step.unsafe, fault or step.fault
        if fault or step.unsafe:
            self.guaranteed, self.node, self.offer = False, LOST, self.interface.offer()
        return fault
