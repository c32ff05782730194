"""Some episodes with real draws, from which the plan gets its first guesses. No guarantee rests on those."""

from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from verishield.gym.extraction.constants import Constant, Watch
from verishield.gym.extraction.generators import Sampler, StandIn
from verishield.gym.extraction.heap import ABSENT, Kind, Snapshot, kind_of
from verishield.gym.extraction.keys import fields_in
from verishield.gym.extraction.plan import Clock, first_level
from verishield.gym.extraction.sandbox import Sandbox, SurveyAgainError
from verishield.gym.extraction.simulator import Concrete, FailedError
from verishield.gym.extraction.values import NUMBER, REALS
from verishield.gym.spaces import Actions
from verishield.gym.stack import time_limit

STEPS, _LONGEST, _EPISODES = 300, 40, 60
_MANY = 8
"""A field that only grows is taken for a tally once it has had more values than this."""
_MOST_TICKS = 1 << 17


def sampled(box: Sandbox, sampler: Sampler, call: Callable[[], Any]) -> Any:
    """What a piece of the environment's code gives with real draws."""
    results = []

    def run() -> None:
        try:
            results.append(call())
        except Exception as error:
            raise FailedError from error

    before = box.randomness.sampler
    box.randomness.sample(sampler)
    try:
        box.tree.outcomes(run)
    finally:
        box.randomness.sample(before)
    return results[0]


def sampled_reset(box: Sandbox, sampler: Sampler) -> Any:
    """What a reset gives with real draws."""
    return sampled(box, sampler, partial(box.referee.reset, box.referee.top.reset))[0]


def any_action(box: Sandbox, sampler: Sampler, actions: Actions, info: Any) -> int:
    """The place of an action that the environment offers."""
    top, mask = box.referee.top, info.get("action_mask")
    if mask is None and top.has_wrapper_attr("action_masks"):
        mask = sampled(box, sampler, top.get_wrapper_attr("action_masks"))
    offered = np.flatnonzero(mask) if np.shape(mask) == (len(actions.names),) else ()
    return int(sampler.generator.choice(offered if len(offered) else len(actions.names)))


@dataclass
class Flight:
    """What the episodes showed."""

    keys: set[str] = field(default_factory=set)
    """Those of any `info`."""
    flagged: bool = False
    traces: dict[str, list[list[Any]]] = field(default_factory=dict)
    """Each field's number or length, by episode and step. It is None where there is no one such."""


def fly(box: Sandbox, actions: Actions) -> Flight:
    """Find which slots change, and which fields look like tallies or clocks."""
    plan, scope, flight, sampler = box.plan, box.scope, Flight(), Sampler(0)
    constants, steps = _constants(box, []), 0
    for episode in range(_EPISODES):
        watch = Watch(constants)
        _, info = sampled_reset(box, sampler)
        for constant in [] if watch.holds() else watch.touched():
            rebuilt = constant.is_equal() if episode else Watch([constant]).is_untouched()
            if not rebuilt or constant.slot.label in plan.helpers or _has_its_own_generator(box, constant):
                _change(box, constant.slot.label)
        known = {constant.slot.label for constant in constants}
        plan.changing |= {slot.label for slot in scope.slots() if episode and slot.label not in known}
        constants, ended = _constants(box, constants), False
        watch = Watch(constants)
        for step in range(_LONGEST):
            _trace(box, flight, step == 0)
            if ended:
                break
            action = actions.given(any_action(box, sampler, actions, info))
            (_, _, terminated, truncated, info), _ = sampled(box, sampler, partial(box.referee.step, action))
            flight.keys.update(info)
            steps, ended = steps + 1, terminated or truncated
            if not watch.holds():
                for constant in filter(Constant.has_its_spaces, watch.touched()):  # the search refuses the others
                    _change(box, constant.slot.label)
                watch = Watch(constants := [each for each in constants if each.slot.label not in plan.changing])
            known = {constant.slot.label for constant in constants}
            plan.changing |= {slot.label for slot in scope.slots() if slot.label not in known} - scope.foreign.keys()
        if steps >= STEPS and episode >= 3:
            break
    flight.flagged = box.referee.flagged
    for label, episodes in flight.traces.items():
        _guess(box, label, episodes)
    return flight


def _constants(box: Sandbox, earlier: list[Constant]) -> list[Constant]:
    kept = {constant.slot.label: constant for constant in earlier if Watch([constant]).holds()}
    slots = (slot for slot in box.scope.slots() if slot.label not in box.plan.changing)
    return [kept.get(slot.label) or Constant(slot, box.scope.pinned) for slot in slots]


def _change(box: Sandbox, label: str) -> None:
    box.plan.changing.add(label)
    if label in box.plan.helpers:
        raise SurveyAgainError


def _has_its_own_generator(box: Sandbox, constant: Constant) -> bool:
    found = Snapshot([constant.slot.value], box.scope.pinned).special
    real = (each for each in found if kind_of(type(each)) is Kind.GENERATOR and not isinstance(each, StandIn))
    return any(id(generator) not in box.generators for generator in real)


def _trace(box: Sandbox, flight: Flight, starts: bool) -> None:
    sizes: dict[str, Any] = {}
    for label, _, value in fields_in(box.scope, box.plan):
        if value is not ABSENT and (value is not None or label not in box.plan.seen):
            box.plan.seen[label] = first_level(value)
        size = value if type(value) in REALS else value.sum() if _is_numeric(value) else None
        sizes[label] = None if label in sizes else len(value) if size is None and _is_sized(value) else size
    for label, size in sizes.items():
        if starts:
            flight.traces.setdefault(label, []).append([size])
        elif label in flight.traces:
            flight.traces[label][-1].append(size)


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "iuf"


def _is_sized(value: Any) -> bool:
    return kind_of(type(value)) in (Kind.LIST, Kind.DICT) and isinstance(value, Sized)


def _guess(box: Sandbox, label: str, episodes: list[list[Any]]) -> None:
    plan, values = box.plan, {value for episode in episodes for value in episode}
    if None in values:
        return
    moves = {after - before for episode in episodes for before, after in pairwise(map(float, episode))}
    if len(values) > _MANY and (min(moves, default=0) >= 0 or max(moves, default=0) <= 0) and moves - {0}:
        plan.tallies.add(label)
    strides = {after - before for episode in episodes for before, after in pairwise(map(float, episode[:-1]))} or moves
    firsts, whole = {episode[0] for episode in episodes if episode}, all(type(value) is int for value in values)
    if whole and plan.seen.get(label) == NUMBER and len(firsts) == 1 == len(strides) and min(strides) > 0:
        plan.strides[label] = firsts.pop(), int(strides.pop())
        plan.tallies.add(label)


def find_clock(box: Sandbox, start: Concrete, label: str, actions: Actions) -> Clock | None:
    """The values that a step counter has within an episode, if it or a time limit bounds them."""
    first, step = box.plan.strides[label]

    def truncates(place: int) -> bool:
        start.restore()
        for put in _setters(box, label):
            put(first + place * step)
        sampler = Sampler(0)
        try:
            return bool(sampled(box, sampler, lambda: box.referee.step(actions.given(0)))[0][3])
        except FailedError:
            return place > 0  # as when a table has an entry for each step

    low, high = -1, 1
    while high <= _MOST_TICKS and not truncates(high):
        low, high = high, 2 * high
    while low + 1 < high <= _MOST_TICKS:
        middle = (low + high) // 2
        low, high = (low, middle) if truncates(middle) else (middle, high)
    start.restore()
    if (limit := time_limit(box.env) or _MOST_TICKS + 1) <= min(high, _MOST_TICKS):
        return Clock(first, step, limit, False)
    return Clock(first, step, high + 1, True) if high <= _MOST_TICKS else None


def _setters(box: Sandbox, label: str) -> Iterator[Callable[[Any], None]]:
    return (put for found, put, _ in list(fields_in(box.scope, box.plan)) if found == label)
