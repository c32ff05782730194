"""A model as a Python function from a state to its actions and their outcomes."""

from array import array
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.cautions import unmatched, warn_of
from verishield.formats.hazards import require_unsafe
from verishield.formats.masks import as_mask, entry, flagged
from verishield.formats.selection import Selector, describe, listed_names
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE, Listing, Rows, assemble
from verishield.model.mdp import MDP, Specification
from verishield.model.names import in_order
from verishield.model.rationals import rationals_of
from verishield.resources import progress
from verishield.resources.limits import Limits

Outcome = tuple[Hashable, Any, Hashable, float, int]
"""An action, a probability, a successor, a reward, and the marks of the transition."""

Test = Callable[[Any], object] | Collection[Any] | None


def from_function(
    successors: Callable[[Any], Mapping[Any, Any] | None],
    initial: Any,
    *,
    unsafe: Test = None,
    goal: Test = None,
    terminal: Test = None,
    limits: Limits | None = None,
) -> MDP:
    """Explore from `initial`: a state, a list or set of states, or a mapping from states to probabilities.

    `successors(state)` maps each action to `{next_state: probability}`, or to a list of Gymnasium's
    `(probability, next_state[, reward[, terminated]])`. `unsafe`, `goal` and `terminal` are predicates, states
    or masks, which are indexed by the state. A name that no reachable state has draws a warning, and one that is
    only spelt differently is refused.
    """
    source = getattr(successors, "__name__", "function")
    require_unsafe(source, unsafe, "pass unsafe= a predicate or a set of states")
    starts = _starts(source, initial)
    roles = {UNSAFE: ("unsafe", unsafe), GOAL: ("goal", goal), TERMINAL: ("terminal", terminal)}
    tests = {mark: _Test(f"{source}: {role}", given, next(iter(starts), None)) for mark, (role, given) in roles.items()}
    used = [(mark, test.holds) for mark, test in tests.items() if test.given is not None]

    def outcomes(state: Hashable) -> Iterator[Outcome]:
        for action, probability, successor, reward, ends in entries(source, state, successors(state)):
            yield action, probability, successor, reward, TERMINAL * ends

    walk = Walk(Specification(source, describe(tests[UNSAFE].given), describe(tests[GOAL].given)), limits or Limits())
    mdp = walk.model(starts, outcomes, lambda state: sum([mark for mark, holds in used if holds(state)]))
    mdp = replace(mdp, notes=tuple(note for test in tests.values() for note in test.notes(walk.states)))
    warn_of(mdp)
    return mdp


def _starts(source: str, initial: Any) -> Mapping[Any, Any]:
    if isinstance(initial, Mapping):
        return initial
    listed = initial if isinstance(initial, list | set | range) else [initial]
    try:
        starts = dict.fromkeys(listed)
    except TypeError:
        raise InputError(f"{source}: initial: a state must be hashable, as a tuple is: {initial!r:.60}") from None
    if len(starts) < len(listed) and starts.keys() <= {0, 1}:
        raise InputError(f"{source}: initial looks like a mask; list each initial state once")
    return dict.fromkeys(starts, 1 / max(len(starts), 1))


class _Test:
    """A selection where the states are not known beforehand. `example` is one of them."""

    def __init__(self, place: str, given: Any, example: object) -> None:
        self.place, self.given, self.names = place, flagged(place, given), set[Hashable]()
        self.holds: Callable[[Any], object] = self.names.__contains__
        if callable(self.given):
            self.holds = self.given
        elif (mask := as_mask(place, self.given, example)) is not None:
            self.holds = partial(entry, place, mask)
        elif self.given is not None:
            self.names.update(listed_names(place, self.given))
            if isinstance(self.given, tuple | frozenset):  # it may be one state
                self.names.add(self.given)

    def notes(self, states: Collection[Hashable]) -> tuple[str, ...]:
        """What to say of the names that the walk never met."""
        missing = {name for name in self.names if name not in states}
        if isinstance(self.given, tuple | frozenset) and self.names:
            parts = self.names - {self.given}
            missing = set() if self.given in states else {self.given} if parts <= missing else missing & parts
        others = (state for state in states if state not in self.names)
        return unmatched(self.place, in_order(missing - {()}), others, "no episode reaches the states")


def entries(source: str, state: Hashable, choices: object) -> Iterator[tuple[Hashable, Any, Hashable, float, bool]]:
    """The action, probability, successor, reward and end of each outcome in one state's row."""
    if not isinstance(choices, Mapping | list | tuple):
        raise InputError(f"{source}: state {state}: expected a mapping from actions to outcomes, not {choices!r:.60}")
    for action, outcomes in choices.items() if isinstance(choices, Mapping) else enumerate(choices):
        try:
            listed: Any = [(p, s) for s, p in outcomes.items()] if isinstance(outcomes, Mapping) else outcomes
            found = [
                (action, o[0], o[1], float(o[2]) if len(o) > 2 else 0.0, len(o) > 3 and bool(o[3])) for o in listed
            ]
            hash(tuple(outcome[2] for outcome in found))
        except TypeError, ValueError, LookupError:
            found = []
        if not found:
            expected = "{next_state: probability} or [(probability, next_state, ...)], with hashable states"
            raise InputError(f"{source}: state {state}, action {action}: expected {expected}, not {outcomes!r:.60}")
        yield from found


@dataclass
class Walk:
    """A breadth-first walk that lists the transitions that an episode can take."""

    specification: Specification
    limits: Limits
    states: dict[Hashable, int] = field(default_factory=dict)
    actions: dict[Hashable, int] = field(default_factory=dict)

    def model(
        self,
        initial: Mapping[Any, Any],
        outcomes: Callable[[Hashable], Iterable[Outcome]],
        marks_of: Callable[[Hashable], int],
        every_state: Sequence[Hashable] | None = None,
    ) -> MDP:
        """The model. If the source lists `every_state`, a state in which episodes end keeps its actions' names."""
        source, states, actions = self.specification.source, self.states, self.actions
        cells, rewards, probabilities = array("i"), array("d"), []
        states.update((state, number) for number, state in enumerate(initial))
        marks, queue, queued = list(map(marks_of, states)), list(states), set(states)
        for state in queue:
            number = states[state]
            if marks[number] & (UNSAFE | TERMINAL):
                continue
            for action, probability, successor, reward, step_marks in outcomes(state):
                if probability == 0:
                    successor, step_marks = state, 0
                if (target := states.setdefault(successor, len(states))) == len(marks):
                    marks.append(marks_of(successor))
                if successor not in queued and not step_marks & (UNSAFE | TERMINAL):
                    queued.add(successor)
                    queue.append(successor)
                cells.extend((number, actions.setdefault(action, len(actions)), target, step_marks))
                rewards.append(reward)
                probabilities.append(probability)
            if number % 256 == 0 or len(states) > self.limits.states:
                self.limits.check_model(source, len(states), 0, len(rewards), 300 * len(states) + 120 * len(rewards))
                progress.report("Exploring states", len(queued))
        if every_state is not None:
            ended = {number for number, mark in zip(cells[2::4], cells[3::4], strict=True) if not mark & UNSAFE}
            for state, number in states.items():
                if marks[number] & TERMINAL or (state not in queued and number in ended):
                    for action in dict.fromkeys(outcome[0] for outcome in outcomes(state)):
                        cells.extend((number, actions.setdefault(action, len(actions)), number, TERMINAL))
                        rewards.append(0.0)
                        probabilities.append(1.0)
        names, renumber = _sorted(list(states))
        action_names, renumber_action = _sorted(list(actions))
        state_of, action_of, target_of, marks_of_step = np.frombuffer(cells, np.int32).reshape(-1, 4).T

        def place(row: int) -> str:
            return f"{source}: state {list(states)[state_of[row]]}, action {list(actions)[action_of[row]]}"

        floats = set(map(type, probabilities)) <= {float, int, np.float64}
        weights, weight = rationals_of(np.fromiter(probabilities, float if floats else object), place)
        rows = Rows.listed(renumber[state_of], renumber_action[action_of], renumber[target_of], weight, marks_of_step)
        reward_array = np.frombuffer(rewards)
        if not np.isfinite(reward_array).all():
            raise InputError(f"{place(int(np.argmin(np.isfinite(reward_array))))}: the reward is not a finite number")
        listing = Listing(
            self.specification,
            names,
            action_names,
            rows,
            weights,
            np.array(marks, np.uint8)[np.argsort(renumber)],
            Selector(source, names).distribution(initial),
            lambda _: source,
            reward_array if reward_array.any() else None,
            None if every_state is None else [state for state in every_state if state not in states],
        )
        return assemble(listing, self.limits)


def _sorted(names: list[Any]) -> tuple[list[Hashable], Any]:
    """The names in an order that does not depend on the walk, and the new number of each."""
    try:
        order = sorted(range(len(names)), key=names.__getitem__)
    except TypeError:
        order = list(range(len(names)))
    return [names[index] for index in order], np.argsort(order).astype(np.int32)
