"""The search over an environment's states. It goes depth first, and so meets an endless attribute soon."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from functools import partial
from operator import or_
from typing import Any

import numpy as np

from verishield.errors import UndecidedError
from verishield.gym.extraction.growth import Growth
from verishield.gym.extraction.keys import NOTHING, Reader, digest, named, plain
from verishield.gym.extraction.referee import Judge, user_name
from verishield.gym.extraction.rows import Row, Transitions, difference
from verishield.gym.extraction.session import Attempt, Session
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.simulator import ENDS, FailedError, Simulator
from verishield.gym.extraction.states import State
from verishield.gym.extraction.tree import MOST_WAYS, Found, add
from verishield.gym.extraction.values import MattersError
from verishield.gym.spaces import Actions
from verishield.gym.stack import REMEMBER_OBSERVATIONS, REMEMBER_REWARDS
from verishield.resources import progress
from verishield.resources.limits import Limits

LEAST_TESTS = 50_000
"""Snapshots that `state=` merges are compared for this many runs, or for as many as the model took."""
RARE = 1e-9
_FAILED = None, 0, 0, False
_SPARE = 20_000
_NEW, _WAITING, _QUEUED, _DONE = range(4)


def name_of(reader: Reader, judge: Judge, place: Any) -> Hashable:
    """A state's name, from its key with any extras."""
    extras: Any
    key, extras = place if judge.labels or judge.state is not None else (place, ())
    if judge.state is None:
        said = [pair for pair in zip(reader.titles, reader.parts(key), strict=True) if pair[1] is not NOTHING]
        titles, values = tuple([title for title, _ in said]), [value for _, value in said]
    else:
        titles, values, extras = ("state",), [user_name(extras[0])], extras[1:]
    if extras:
        titles, values = (*titles, *judge.labels, "ended"), [*values, *extras]
    if reader.plan.tagged:
        titles, values = (*titles, "digest"), [*values, digest(plain(key, typed=True))]
    return named(titles, values)


class Explorer:
    """A *place* is a key that has been met. Several can have one name, and must then have one row."""

    def __init__(self, judge: Judge, actions: Actions, needs_unsafe: bool, limits: Limits, most_values: int) -> None:
        self.judge, self.actions, self.limits, self._most_values = judge, actions, limits, most_values
        self.arguments = judge, actions, needs_unsafe, limits, most_values
        self.session = Session(judge, actions, needs_unsafe, self.forget)
        self.session.suspect = lambda: f" ({words})" if self._growth and (words := self._growth.suspects()) else ""
        self.simulator: Simulator
        self.forget()

    def forget(self) -> None:
        """Drop all that has been found."""
        self.transitions, self.digest = Transitions(), ""
        """What has been found, and the digest of the constants under which it was."""
        self._covered: set[str] = set()
        self.places: dict[Hashable, int] = {}
        self.state_of: list[int] = []
        """The number of each place's name."""
        self.unpaid = self.has_sets = self.merges = self.flagged = False
        """Whether rewards are left out, a state has a set, `state=` merges snapshots, and `info` has "unsafe"."""
        self.shown: dict[Hashable, int] | None = {}
        """The state of each observation, while that is known to be one."""
        self.assumptions: dict[str, None] = {}
        self.info_keys: set[str] = set()
        self._keys, self._status, self._first = list[Any](), bytearray(), dict[int, int]()
        self.waiting, self.stack, self._spare = dict[int, Any](), list[int](), deque[int]()
        self._growth: Growth | None = None
        self._counted = self._base_runs = self._test_runs = 0

    def enter(self, attempt: Attempt) -> None:
        """Begin an attempt. What was found before stays, if the constants are the same."""
        if self.digest != attempt.constants(self._covered):
            self.forget()
        self.simulator, self.digest = attempt.simulator, ""
        for place in self.waiting:
            self._status[place] = _NEW
        self._first = {state: place for state, place in self._first.items() if state in self.transitions.spans}
        self.waiting, self.stack, self._spare = {}, [], deque()

    def leave(self, attempt: Attempt) -> None:
        """End an attempt."""
        self.simulator.require_untouched()
        self.unpaid |= self.simulator.unpaid or bool(self.session.plan.paying)
        passed = self.simulator.box.referee.passed
        self.unpaid |= not passed.isdisjoint(REMEMBER_REWARDS)
        self.shown = self.shown if passed.isdisjoint(REMEMBER_OBSERVATIONS) else None
        self.assumptions |= dict.fromkeys(self.simulator.box.referee.assumptions())
        self.flagged |= self.simulator.box.referee.flagged
        self.has_sets |= self.simulator.reader.has_sets
        self.digest, self._covered = attempt.constants(), set(self.session.plan.constants)

    def is_done(self, place: Hashable) -> bool:
        """Whether a place has been explored."""
        return (number := self.places.get(place)) is not None and self._status[number] == _DONE

    def arrive(self, place: Any, observation: Any, info: Any, goes_on: bool) -> int:
        """The number of the place that a run has ended in."""
        if (number := self.places.get(place)) is None:
            number = self._new(place, goes_on)
        if goes_on:
            if not self._status[number]:
                self._status[number], self.waiting[number] = _WAITING, self.simulator.capture(info.get("action_mask"))
                self.info_keys.update(info)
            shown = observation if type(observation) is int else self.simulator.shown(observation)
            if (known := self.shown) is not None:
                state = self.state_of[number]
                self.shown = known if shown is not None and known.setdefault(shown, state) == state else None
        else:
            self.info_keys.update(info)
        return number

    def _new(self, place: Any, goes_on: bool) -> int:
        place = place if goes_on or self.judge.state is None else (None, place[1])  # if nothing follows, a name will do
        if (number := self.places.get(place)) is not None:
            return number
        self.places[place] = number = len(self._keys)
        self._keys.append(place)
        self._status.append(_NEW)
        self.state_of.append(self.transitions.number(name_of(self.simulator.reader, self.judge, place)))
        return number

    def visit(self, place: int) -> None:
        """Have a place explored, or kept for a test if `state=` merges it with another."""
        if self._status[place] != _WAITING:
            return
        self._status[place] = _QUEUED
        if self._first.setdefault(self.state_of[place], place) == place or self.judge.state is None:
            self.stack.append(place)
            return
        self.merges = True
        self._spare.append(place)
        if len(self._spare) > _SPARE:
            self._status[dropped := self._spare.popleft()] = _NEW
            del self.waiting[dropped]

    def explore(self) -> None:
        """All that the places which were visited can reach."""
        tree, done = self.session.tree, 0
        while self.stack or (self._spare and self._test_runs < max(LEAST_TESTS, self._base_runs)):
            runs, tests = tree.runs, not self.stack
            place = self.stack.pop() if self.stack else self._spare.pop() if done % 2 else self._spare.popleft()
            self.keep(place, self.outcomes(self.waiting[place]))
            self._test_runs += (tree.runs - runs) * tests
            self._base_runs += (tree.runs - runs) * (not tests)
            if not (done := done + 1) % 64 or len(self.transitions.names) > self.limits.states:
                self.check()

    def front(self) -> list[int]:
        """The places for workers to explore next. The tests of `state=` get about as many as the model took."""
        front, self.stack = self.stack, []
        self._base_runs += len(front)
        if not front and self._test_runs < max(self._base_runs, 100):
            front = [self._spare.pop() for _ in range(min(len(self._spare), max(self._base_runs // 4, 25)))]
            self._test_runs += len(front)
        return front

    def is_waiting(self, place: int) -> bool:
        """Whether a place has been met, and not yet visited."""
        return self._status[place] == _WAITING

    def adopt(self, places: list[Any], going: Iterable[int], shown: Any, facts: Any) -> list[int]:
        """The numbers of the places that a worker has met. It has the states of those from which it is `going` on."""
        numbers = [self._new(place, place[0] is not None if self.judge.state else True) for place in places]
        for number in (numbers[place] for place in going if not self._status[numbers[place]]):
            self._status[number], self.waiting[number] = _WAITING, None
        states = {observation: self.state_of[numbers[place]] for observation, place in (shown or {}).items()}
        known = None if shown is None else self.shown
        self.shown = (
            known if known is not None and all(known.setdefault(o, s) == s for o, s in states.items()) else None
        )
        self.unpaid, self.has_sets, self.flagged = map(or_, (self.unpaid, self.has_sets, self.flagged), facts[:3])
        self.info_keys |= facts[3]
        return numbers

    def outcomes(self, state: State) -> list[Found]:
        """Those of each action, by place."""
        found = []
        for number in range(len(self.actions.names)):
            try:
                found.append(self.completed(partial(self.simulator.step, state, partial(self.actions.given, number))))
            except FailedError as error:
                mask = self.simulator.own_mask(state)
                if np.shape(mask) != (len(self.actions.names),) or mask[number] or not np.any(mask):
                    error.args = (f", in a step with the action {self.actions.names[number]}",)
                    raise
                found.append({})
        return found

    def completed(self, run: Callable[[], Hashable], most: int = MOST_WAYS) -> Found:
        """The outcomes of the runs that raise no error. An error is let pass only if it is all but impossible, as when
        a loop gives up, since it is no step."""
        tree, errors = self.session.tree, list[FailedError]()

        def guarded() -> Hashable:
            try:
                return run()
            except FailedError as error:
                if tree.top and not tree.watching:  # within a loop, how likely the run is shows only later
                    raise
                errors.append(error)
                return _FAILED

        found = tree.outcomes(guarded, most)
        if errors:
            if (failure := Fraction(*found.pop(_FAILED, (0, 1)))) > RARE:
                raise errors[0]
            return {outcome: (Fraction(*p) / (1 - failure)).as_integer_ratio() for outcome, p in found.items()}
        return found

    def keep(self, place: int, outcomes: list[Found]) -> None:
        """Note what a place's actions do."""
        row, state_of, status = list[Found](), self.state_of, self._status
        for found in outcomes:
            row.append(by_name := Found())
            for (target, marks, reward, _), share in found.items():
                if (outcome := (state_of[target], marks, reward)) in by_name:
                    add(by_name, outcome, *share)
                else:
                    by_name[outcome] = share
                if status[target] == _WAITING and not marks & ENDS:
                    self.visit(target)
        status[place] = _DONE
        del self.waiting[place]
        if (state := state_of[place]) in self.transitions.spans:
            self._require_alike(place, row)
        else:
            self._first[state] = place
            self.transitions.add(state, row)

    def _require_alike(self, place: int, row: Row) -> None:
        state, names = self.state_of[place], self.transitions.names
        first = self.transitions.row(state, len(row))
        if (found := difference(first, row)) is None:
            return
        if self.judge.state is None:
            if self.session.plan.tagged:
                raise InexactError(f"two snapshots of the state {names[state]} cannot be told apart, and differ")
            self.session.plan.tagged = True
            raise MattersError([])
        action, only_rewards = found
        self.unpaid = True
        if not only_rewards:
            one, other = (self._described(number) for number in (self._first[state], place))
            raise InexactError(
                f"state= gives {names[state]!r:.200} for two snapshots that differ: {one}, and {other}. "
                f"The action {self.actions.names[action]} {self._contrast(first[action], row[action])}. "
                "Have state= tell them apart"
            )

    def _described(self, place: int) -> str:
        reader = self.simulator.reader
        parts = zip(reader.titles, reader.parts(self._keys[place][0]), strict=True)
        return "(" + ", ".join(f"{title}={value!r}" for title, value in parts) + ")"

    def _contrast(self, left: Found, right: Found) -> str:
        def share(found: Found, wanted: tuple[int, int]) -> float:
            return sum(top / bottom for outcome, (top, bottom) in found.items() if outcome[:2] == wanted)

        outcome = max((each[:2] for each in (*left, *right)), key=lambda x: abs(share(left, x) - share(right, x)))
        how = " and ".join(word for bit, word in ((1, "is unsafe"), (2, "scores"), (4, "ends")) if outcome[1] & bit)
        return (
            f"leads to {self.transitions.names[outcome[0]]!r:.200}{f' and {how}' * bool(how)} with probability "
            f"{share(left, outcome):.4g} from the first, and {share(right, outcome):.4g} from the second"
        )

    def check(self) -> None:
        """Stop if the search has gone past a limit, and otherwise say how far it is."""
        reader, source, states = self.simulator.reader, self.session.source, len(self.transitions.names)
        if self.judge.state is None:
            titles, fresh = reader.titles, (key[0] if self.judge.labels else key for key in self._keys[self._counted :])
            parts: Any = map(reader.named_parts, fresh)
            self._counted = len(self._keys)
        else:
            titles, parts = ("what state= gives",), [(name,) for name in self.transitions.names[self._counted :]]
            self._counted = states
        self._growth = self._growth or Growth(titles, self._most_values)
        self._growth.check(parts)
        self.session.tick()
        try:
            extra = 600 * len(self._keys) + 3000 * len(self.waiting) + 120 * len(self.transitions)
            self.limits.check_model(source, states, 0, len(self.transitions), extra)
        except UndecidedError as error:
            raise UndecidedError(f"{error}{self.session.suspect()}") from None
        progress.report("Exploring the environment", states)
