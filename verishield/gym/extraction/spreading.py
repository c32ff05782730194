"""Explores the states of a slow simulator on an executor, a front at a time.

A worker has its own copy of the environment. A state travels as its pickled attributes, and comes back with its rows.
"""

import io
import pickle
from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import cloudpickle

from verishield.gym.extraction.explorer import Explorer
from verishield.gym.extraction.generators import StandIn
from verishield.gym.extraction.heap import Unchanging
from verishield.gym.extraction.plan import Plan
from verishield.gym.extraction.session import Attempt
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.simulator import Simulator
from verishield.gym.extraction.states import State
from verishield.gym.extraction.tree import Found
from verishield.gym.extraction.values import NUMBER, Count, Opaque
from verishield.resources.deadline import Deadline
from verishield.simulation.spreading import spread

BLOCKS = 8
"""A front is cut into so many tasks. Each must survey the environment anew."""


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, simulator: Simulator, state: State) -> None:
        super().__init__(stream)
        self._places = state.counts
        self._holders = {id(holder.owner): holder.label for holder in simulator.box.wholes}

    def persistent_id(self, value: Any) -> Any:
        if type(value) is Count:
            places = self._places[value.sources]
            return "value", value.values[(places & -places).bit_length() - 1]
        if type(value) is Opaque:
            return "value", 0 if value.kind == NUMBER else []
        if type(value) in (Unchanging.LIST, Unchanging.DICT):
            return "value", value.__deepcopy__({})
        if issubclass(type(value), StandIn):
            return "generator", {"Generator": "generator", "RandomState": "legacy"}.get(type(value).__name__, "python")
        return ("holder", self._holders[id(value)]) if id(value) in self._holders else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, simulator: Simulator) -> None:
        super().__init__(io.BytesIO(data))
        self._box = simulator.box

    @override
    def persistent_load(self, given: Any) -> Any:
        kind, value = given
        if kind == "value":
            return value
        return self._box.scope.holders[value].owner if kind == "holder" else getattr(self._box.randomness, value)


def packed(simulator: Simulator, state: State) -> bytes:
    """A state, for any copy of the environment."""
    if any(live.base is not None and id(live.base) in state.deep.seen for live, _ in state.deep.arrays):
        raise InexactError(
            "one array of the state is a view of another, which no copy keeps; explore without executor="
        )
    state.deep.restore()
    _Packer(stream := io.BytesIO(), simulator, state).dump((state.values, state.mask))
    return stream.getvalue()


class Expansion(NamedTuple):
    """What a worker found. Outcomes name places by their order in `places`."""

    plan: Plan
    shadowed: set[str]
    rows: list[list[Found]] | None
    """None if the plan had to change."""
    places: list[Hashable]
    states: dict[int, bytes]
    shown: dict[Hashable, int] | None
    facts: tuple[bool, bool, bool, set[str]]
    """Whether rewards are left out, a state has a set, and `info` has "unsafe"; and the keys of `info`."""


@dataclass
class Task:
    """Explores some states of one front, with an explorer of its own that is made from `arguments`."""

    env: Any
    arguments: tuple[Any, ...]
    plan: Plan
    shadowed: set[str]
    flight: Any
    digest: tuple[str, set[str]]
    """That of the constants, with the slots that it covers."""
    seconds: float

    def __call__(self, states: Any) -> Expansion:
        explorer, before = Explorer(*self.arguments), _levels(self.plan)
        session = explorer.session
        session.plan, session.shadowed, session.flight = self.plan, self.shadowed, self.flight
        session.deadline = Deadline(self.seconds)

        def work(attempt: Attempt) -> Expansion:
            simulator = attempt.simulator
            if _levels(self.plan) != before:
                return Expansion(self.plan, session.shadowed, None, [], {}, None, (False, False, False, set()))
            if attempt.constants(self.digest[1]) != self.digest[0]:
                raise InexactError("a pickled copy of the environment has other constants; explore without executor=")
            explorer.enter(attempt)
            simulator.arm()
            rows = [explorer.outcomes(_unpacked(simulator, data)) for data in states]
            found = {place: packed(simulator, state) for place, state in explorer.waiting.items()}
            explorer.leave(attempt)
            first = {state: place for place, state in enumerate(explorer.state_of)}
            shown = explorer.shown and {observation: first[state] for observation, state in explorer.shown.items()}
            facts = explorer.unpaid, explorer.has_sets, simulator.box.referee.flagged, explorer.info_keys
            return Expansion(self.plan, session.shadowed, rows, list(explorer.places), found, shown, facts)

        return session.run(self.env, None, explorer.arrive, work)


def _unpacked(simulator: Simulator, data: bytes) -> State:
    values, mask = _Unpacker(data, simulator).load()
    for slot, value in zip(simulator.reader.slots, values, strict=True):
        slot.holder.put(slot.name, value)
    return simulator.capture(mask)


def _levels(plan: Plan) -> Any:
    """All of a plan but the constants, which can be added to without harm."""
    return plan.to_json() | {"constants": None}


def explore_on(executor: Executor, explorer: Explorer, env: Any, states: dict[int, bytes]) -> bool:
    """Explore all that the visited places reach, whose `states` these are. It is false if the plan had to change."""
    session, digest = explorer.session, (explorer.digest, set(explorer.session.plan.constants))
    while front := explorer.front():
        size = max(1, -(-len(front) // BLOCKS))
        blocks = [front[at : at + size] for at in range(0, len(front), size)]
        settings = session.plan, session.shadowed, session.flight, digest, session.deadline.left or 1e-9
        sent: Any = [[states.pop(place) for place in block] for block in blocks]
        results, constants = spread(Task(env, explorer.arguments, *settings), sent, executor), set[str]()
        for block, result in zip(blocks, results, strict=True):
            if result.rows is None:
                session.plan, session.shadowed = result.plan, result.shadowed
                explorer.forget()
                return False
            constants |= result.plan.constants
            numbers = explorer.adopt(result.places, result.states.keys(), result.shown, result.facts)
            states |= {
                numbers[place]: data for place, data in result.states.items() if explorer.is_waiting(numbers[place])
            }
            for place, row in zip(block, result.rows, strict=True):
                explorer.keep(place, [{(numbers[o[0]], *o[1:]): p for o, p in x.items()} for x in row])
        explorer.check()
        session.plan.constants |= constants
    return True
