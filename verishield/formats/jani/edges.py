"""From the edges of a network of automata to a program's actions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import groupby, permutations, product
from math import prod
from typing import NamedTuple

from verishield.formats.jani.document import Part
from verishield.formats.jani.expressions import Names
from verishield.program.builder import Builder
from verishield.program.commands import Assignment, Command, Reward, Update
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, constant, junction, negation
from verishield.program.operators import applied

MAX_COMBINATIONS = 200_000
"""The most combinations of destinations that are written out for one synchronisation."""


@dataclass(eq=False)
class Slot:
    """A variable. `state` is None for a transient one, and `name` is what the user calls it."""

    name: str
    type: str
    owner: Element | None
    state: Expression | None


@dataclass(eq=False)
class Element:
    """One instance of an automaton. `location` is None if it has only one."""

    name: str
    automaton: Part
    names: Names
    slots: dict[str, Slot]
    """The variables that it can assign, by their names in the file."""
    locations: dict[str, int]
    location: Expression | None
    edges: dict[str | None, list[Edge]] = field(default_factory=dict)

    def number(self, location: Part) -> int:
        """That of a location that is named here."""
        if (name := location.of_type(str)) not in self.locations:
            raise location.error(f"unknown location {name:.60}")
        return self.locations[name]

    def is_at(self, location: Part) -> Expression:
        """Whether it is in a location."""
        number = constant(self.number(location), location)
        return applied(self.names.scope, location, "=", [self.location or number, number])

    def slot(self, assignment: Part) -> Slot:
        """The variable that is assigned."""
        if not isinstance(name := assignment.member("ref").value, str):
            raise assignment.error("arrays and datatypes are not supported")
        if name not in self.slots:
            raise assignment.error(f"{name:.60} is not a variable")
        return self.slots[name]


class Write(NamedTuple):
    """An assignment."""

    level: int
    slot: Slot
    part: Part
    element: Element


class Destination(NamedTuple):
    """`moves` sets the location, if that changes."""

    probability: Expression
    writes: list[Write]
    moves: list[Assignment]


@dataclass(eq=False)
class Edge:
    """`part` is the edge, or what asks for a loop in the place of an action that is not enabled."""

    part: Part
    element: Element
    guard: Expression
    destinations: list[Destination]

    @cached_property
    def writes(self) -> list[Write]:
        """Those of all its destinations."""
        return [write for destination in self.destinations for write in destination.writes]


def read_edges(element: Element, actions: Iterable[str], always: Iterable[Part]) -> None:
    """Fill `element.edges`. The actions in `always` get a loop wherever they have no edge."""
    names, known = element.names, {None, *actions}
    for part in element.automaton.each("edges", "location action guard destinations assignments"):
        if (action := part.member("action").of_type(str) if "action" in part.value else None) not in known:
            raise part.error(f"the action {action:.60} is not declared")
        source = part.member("location")
        guard = junction("&", part, [element.is_at(source), names.wrapped(part, "guard", BOOL, True)])
        destinations = [
            _destination(element, part, each) for each in part.each("destinations", "location probability assignments")
        ]
        if not destinations:
            raise part.error("an edge needs a destination")
        element.edges.setdefault(action, []).append(Edge(part, element, guard, destinations))
    for part in always:
        edges = element.edges.setdefault(part.of_type(str), [])
        idle = negation(junction("|", part, [edge.guard for edge in edges]))
        edges.append(Edge(part, element, idle, [Destination(constant(Fraction(1), part), [], [])]))


def _destination(element: Element, edge: Part, part: Part) -> Destination:
    assignments = [each for holder in (edge, part) for each in holder.each("assignments", "ref value index")]
    writes = [Write(each.member("index", 0).of_type(int), element.slot(each), each, element) for each in assignments]
    target, moves = element.number(part.member("location")), []
    if element.location is not None and target != element.number(edge.member("location")):
        moves.append(Assignment(part, int(element.location.value), constant(target, part)))
    return Destination(element.names.wrapped(part, "probability", DOUBLE, Fraction(1)), writes, moves)


class Composer:
    """Makes a program's actions. `rewards` gathers what edges assign to transient numbers."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._made = builder, dict[tuple[Edge, ...], tuple[Command, dict[Slot, Expression]]]()
        self.rewards: dict[Slot, list[Reward]] = {}

    def synchronise(self, at: Part, label: str, name: str | None, parts: Sequence[list[Edge]]) -> None:
        """One edge of each part is taken. Parts that pass values, or share a variable, are first multiplied out."""
        if not all(parts):
            return
        tangled = _tangled(parts)
        groups: list[list[tuple[Edge, ...]]] = [
            [(edge,) for edge in part] for k, part in enumerate(parts) if k not in tangled
        ]
        if tangled:
            if prod(sum(len(edge.destinations) for edge in parts[k]) for k in tangled) > MAX_COMBINATIONS:
                raise at.error(f"its automata share variables in more than the limit of {MAX_COMBINATIONS:,} ways")
            groups.append(list(product(*(parts[k] for k in tangled))))
        made = [[self._command(edges) for edges in group] for group in groups]
        action = self._builder.action(label, [[command for command, _ in group] for group in made], name)
        for command, paid in (pair for group in made for pair in group):
            for slot, value in paid.items():
                earned = applied(self._builder.front_end, at, "?", [command.guard, value, constant(0, at)])
                self.rewards.setdefault(slot, []).append(Reward(label, earned, (action, command.name)))

    def _command(self, edges: tuple[Edge, ...]) -> tuple[Command, dict[Slot, Expression]]:
        if edges in self._made:
            return self._made[edges]
        at, scope, updates, paid = edges[0].part, self._builder.front_end, [], dict[Slot, Expression]()
        for destinations in product(*(edge.destinations for edge in edges)):
            probability = destinations[0].probability
            for other in destinations[1:]:
                probability = applied(scope, at, "*", [probability, other.probability])
            assignments = [move for destination in destinations for move in destination.moves]
            for slot, (part, value) in _in_turn([write for each in destinations for write in each.writes]).items():
                if slot.state is not None:
                    assignments.append(Assignment(part, int(slot.state.value), value))
                elif slot.type != BOOL:
                    share = applied(scope, part, "*", [probability, value])
                    paid[slot] = applied(scope, part, "+", [paid[slot], share]) if slot in paid else share
            updates.append(Update(probability, assignments))
        guard, module = junction("&", at, [edge.guard for edge in edges]), "+".join(edge.element.name for edge in edges)
        return self._made.setdefault(edges, (self._builder.command(at, module, guard, updates), paid))


def _in_turn(writes: list[Write]) -> dict[Slot, tuple[Part, Expression]]:
    """The last value of each variable, in terms of the state before the step. Each index sees what lower ones did."""
    done: dict[Slot, tuple[Part, Expression]] = {}
    for _, together in groupby(sorted(writes, key=lambda write: write.level), lambda write: write.level):
        now: dict[Slot, tuple[Part, Expression]] = {}
        for _, slot, part, element in together:
            changed = {name: done[own][1] for name, own in element.slots.items() if own in done} if done else {}
            value = element.names.typed(part.member("value"), slot.type, changed)
            now[slot] = part, _agreed(element.names, slot, part, now[slot][1], value) if slot in now else value
        done |= now
    return done


def _agreed(names: Names, slot: Slot, part: Part, one: Expression, other: Expression) -> Expression:
    """Two assignments at once. It is an error of the model if a step is taken in which they differ."""
    at = part._replace(cause=f"{slot.name} is given two values at once")
    failure = applied(names.scope, at, "mod", [constant(1, at), constant(0, at)])
    failure = failure if slot.type in (INT, DOUBLE) else applied(names.scope, at, "=", [failure, failure])
    return applied(names.scope, at, "?", [applied(names.scope, at, "=", [one, other]), one, failure])


def _tangled(parts: Sequence[list[Edge]]) -> list[int]:
    """The parts that assign a variable of the state that another does, or that another may read at a higher index."""
    if len(parts) == 1:
        return []
    writes = [[write for edge in part for write in edge.writes] for part in parts]
    earliest = [
        {w.slot: w.level for w in sorted(own, key=lambda w: -w.level) if w.slot.owner is None} for own in writes
    ]
    found = set[int]()
    for k, j in permutations(range(len(parts)), 2):
        shared = any(slot.state is not None for slot in earliest[k].keys() & earliest[j].keys())
        first = min(earliest[k].values(), default=None)
        later = (write for write in writes[j] if first is not None and write.level > first)
        if shared or any(_reads(write, earliest[k]) for write in later):
            found |= {k, j}
    return sorted(found)


def _reads(write: Write, earlier: dict[Slot, int]) -> bool:
    for name in _names_in(write.part.value.get("value")):
        if name is None or earlier.get(write.element.slots.get(name), write.level) < write.level:  # type: ignore[arg-type]
            return True
    return False


def _names_in(value: object) -> Iterator[str | None]:
    """The texts in an expression, and None for a call, which may read anything."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += value.values()
            if "function" in value:
                yield None
        elif isinstance(value, str):
            yield value
