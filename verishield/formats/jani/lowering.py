"""From a JANI model to a program: a location is one more variable, and a transient variable is an expression."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import count

from verishield.errors import InputError
from verishield.formats.hazards import unsafe_labels
from verishield.formats.jani.document import Part
from verishield.formats.jani.edges import Composer, Element, Slot, read_edges
from verishield.formats.jani.expressions import JaniScope, Names
from verishield.formats.prism.lowering import given_value, require_constants
from verishield.formats.prism.syntax import KEYWORDS
from verishield.program.arithmetic import INT_MAX, INT_MIN
from verishield.program.builder import Builder
from verishield.program.commands import Program, Reward
from verishield.program.expressions import BOOL, DOUBLE, Expression, constant, junction
from verishield.program.operators import applied

_MODEL = (
    "jani-version name metadata type features actions constants variables restrict-initial properties automata system "
    "functions"
)
_AUTOMATON = "name variables restrict-initial locations initial-locations edges functions"
_OWN_LABELS = "init", "deadlock"


class Lowering:
    """Reads one model. `unusable` then says why some properties name no set of states."""

    def __init__(self, scope: JaniScope, model: Part) -> None:
        if (kind := model.text("type")) not in ("mdp", "dtmc", "lts"):
            raise model.error(f"the model type {kind:.20} is not supported; mdp, dtmc and lts are")
        if model.member("jani-version").value != 1:
            raise model.error("only version 1 of JANI is supported")
        self.scope, self.model, self.names = scope, model.only(_MODEL), Names(scope)
        self.builder, self.unusable = Builder(scope.source, scope), dict[str, str]()
        self._transients: list[tuple[Slot, Names, str]] = []
        self._starts: list[Expression] = []

    def program(self, constants: Mapping[str, object]) -> Program:
        """The names that a user's conditions may use go into the scope."""
        model, names, composer = self.model, self.names, Composer(self.builder)
        names.add_functions(model)
        self._constants(constants)
        shared = self._variables(model, names, None, Counter())
        elements = self._elements(shared)
        self._transient_values([element for element, _ in elements])
        actions = [action.text("name") for action in model.each("actions", "name")]
        for element, part in elements:
            read_edges(element, actions, part.each("input-enable"))
            self._starts.append(element.names.wrapped(element.automaton, "restrict-initial", BOOL, True))
            for edge in element.edges.get(None, ()):
                composer.synchronise(edge.part, "", None, [[edge]])
        self._synchronise(composer, [element for element, _ in elements], actions)
        self._labels()
        rewards = {
            slot.name: [Reward(None, self.scope.known[slot.name]), *composer.rewards.get(slot, ())]
            for slot, _, _ in self._transients
            if slot.type != BOOL
        }
        initial = junction("&", model, [*self._starts, names.wrapped(model, "restrict-initial", BOOL, True)])
        program = self.builder.program(initial, rewards, model.value["type"] == "dtmc")
        self.scope.labels = program.labels
        return program

    def _fresh(self, name: str) -> str:
        """A name that a PRISM expression can hold, and that nothing else has."""
        base = re.sub(r"\W", "_", name, flags=re.ASCII)
        base = f"_{base}" if not base.isidentifier() or base in KEYWORDS else base
        return next(n for k in count(1) if (n := base if k == 1 else f"{base}_{k}") not in self.scope.known)

    def _constants(self, given: Mapping[str, object]) -> None:
        parts = list(self.model.each("constants", "name type value"))
        undefined = {part.text("name"): part for part in parts if "value" not in part.value}
        require_constants(self.scope, undefined, {part.text("name"): part for part in parts}, given)
        for part in parts:
            name, (kind, low, high) = part.text("name"), self.names.type_of(part)
            try:
                value = (
                    given_value(given[name], kind)
                    if name in undefined
                    else self.names.fixed(part.member("value"), kind)
                )
            except InputError:
                raise
            except ValueError as error:
                raise part.error(f"{name} cannot be {given[name]!r}: {error}") from None
            if (low is not None and value < low) or (high is not None and value > high):
                raise part.error(f"{name} is {value}, outside its bounds")
            self.names.declare(part, made := constant(value, part))
            self.scope.known[self._fresh(name)] = made

    def _variables(self, holder: Part, names: Names, owner: Element | None, uses: Counter[str]) -> dict[str, Slot]:
        slots = {}
        for part in holder.each("variables", "name type transient initial-value"):
            written, (kind, low, high) = part.text("name"), names.type_of(part)
            name = self._fresh(f"{owner.name}_{written}" if owner and uses[written] > 1 else written)
            start = None if part.value.get("initial-value") is None else names.fixed(part.member("initial-value"), kind)
            if part.member("transient", False).of_type(bool):
                if start is None:
                    raise part.error("a transient variable needs an initial value")
                made, slot = constant(start, part), Slot(name, kind, owner, None)
                self._transients.append((slot, names, written))
            elif kind == DOUBLE:
                raise part.error("a real variable is not supported, unless it is transient")
            else:
                span = INT_MIN if low is None else int(low), INT_MAX if high is None else int(high)
                made = self.builder.variable(
                    part, name, None if kind == BOOL else span, None if start is None else int(start)
                )
                slot = Slot(name, kind, owner, made)
            names.declare(part, made)
            self.scope.known[name], slots[written] = made, slot
        return slots

    def _elements(self, shared: dict[str, Slot]) -> list[tuple[Element, Part]]:
        automata: dict[str, Part] = {}
        for part in self.model.each("automata", _AUTOMATON):
            if automata.setdefault(part.text("name"), part) is not part:
                raise part.error("a second automaton has this name")
        system = self.model.member("system").only("elements syncs")
        parts = list(system.each("elements", "automaton input-enable"))
        if unknown := [part for part in parts if part.text("automaton") not in automata]:
            raise unknown[0].error(f"unknown automaton {unknown[0].text('automaton'):.60}")
        if not parts:
            raise system.error("there is no automaton in it")
        chosen = [automata[part.text("automaton")] for part in parts]
        uses = Counter(variable.text("name") for automaton in chosen for variable in automaton.each("variables"))
        copies, seen, elements = Counter(part.text("automaton") for part in parts), Counter[str](), []
        for automaton in chosen:
            seen[name := automaton.text("name")] += 1
            elements.append(
                self._element(f"{name}_{seen[name]}" if copies[name] > 1 else name, automaton, shared, uses)
            )
        for element in elements:  # last, so that they take no variable's name
            for location, number in element.locations.items() if element.location else ():
                self.scope.known[self._fresh(f"{element.name}_{location}")] = constant(number, element.automaton)
        return list(zip(elements, parts, strict=True))

    def _element(self, name: str, automaton: Part, shared: dict[str, Slot], uses: Counter[str]) -> Element:
        places = [location.text("name") for location in automaton.each("locations", "name transient-values")]
        if not places or len(set(places)) < len(places):
            raise automaton.error("it needs locations, each with a name of its own")
        element = Element(name, automaton, Names(self.scope, self.names), {}, dict(zip(places, count())), None)
        element.names.add_functions(automaton)
        element.slots = shared | self._variables(automaton, element.names, element, uses)
        if not (starts := list(automaton.each("initial-locations"))):
            raise automaton.error("it has no initial location")
        if len(places) > 1:
            variable, start = self._fresh(name), element.number(starts[0]) if len(starts) == 1 else None
            element.location = self.builder.variable(automaton, variable, (0, len(places) - 1), start)
            self.scope.known[variable] = element.location
        anywhere = junction("|", automaton, list(map(element.is_at, starts)))
        self._starts += [anywhere] * (len(starts) > 1)
        return element

    def _transient_values(self, elements: list[Element]) -> None:
        """In a state, a transient variable has the value that a present location gives it, or else its initial one."""
        values = {slot: self.scope.known[slot.name] for slot, _, _ in self._transients}
        givers: dict[Slot, Element] = {}
        for _, names, written in self._transients:  # so that none of those values can read one
            del names.values[written]
        for element in elements:
            for location in element.automaton.each("locations"):
                given = list(location.each("transient-values", "ref value"))
                for part, slot in zip(given, slots := list(map(element.slot, given)), strict=True):
                    if slot.state is not None or slots.count(slot) > 1:
                        raise part.error(f"{slot.name} is not transient, or is given twice")
                    if givers.setdefault(slot, element) is not element:
                        raise part.error(f"{givers[slot].name} gives {slot.name} a value too, which is not supported")
                    choice = (
                        element.is_at(location.member("name")),
                        element.names.typed(part.member("value"), slot.type),
                    )
                    values[slot] = applied(self.scope, part, "?", [*choice, values[slot]])
        for slot, names, written in self._transients:
            names.values[written] = self.scope.known[slot.name] = values[slot]

    def _synchronise(self, composer: Composer, elements: list[Element], actions: list[str]) -> None:
        system = self.model.member("system")
        labelled = [(element, action) for element in elements for action in element.edges if action is not None]
        if "syncs" not in system.value and labelled:
            if len(elements) > 1:
                raise system.error('edges have actions, so "syncs" must say which are taken together')
            for element, action in labelled:
                composer.synchronise(system, action, action, [element.edges[action]])
        for sync in system.each("syncs", "synchronise result"):
            vector = [None if each.value is None else each.of_type(str) for each in sync.each("synchronise")]
            if len(vector) != len(elements) or not any(vector) or not set(vector) <= {None, *actions}:
                raise sync.error(f"it needs a declared action or null for each of the {len(elements)} automata")
            label = "" if sync.value.get("result") is None else sync.text("result")
            parts = [element.edges.get(own, []) for element, own in zip(elements, vector, strict=True) if own]
            composer.synchronise(sync, label, label or "+".join(dict.fromkeys(filter(None, vector))), parts)

    def _labels(self) -> None:
        """Each transient Boolean, and the target of each property of reachability."""
        labels = {
            written if slot.owner is None else slot.name: self.scope.known[slot.name]
            for slot, _, written in self._transients
            if slot.type == BOOL
        }
        for part in self.model.each("properties"):
            try:
                target, name = self.names.typed(_target(part.member("expression")), BOOL), part.text("name")
            except InputError as error:
                self.unusable[part.text("name")] = str(error)
                continue
            labels[name] = junction("|", part, [labels[name], target]) if name in unsafe_labels(labels) else target
        for name, condition in labels.items():
            if name not in _OWN_LABELS:
                self.builder.label(self.model, name, condition)


def _target(part: Part) -> Part:
    """The states of which a property asks how likely they are to be reached."""
    op = part.text("op")
    if op == "filter":
        return _target(part.member("values"))
    if op in ("<", "≤", ">", "≥", "="):
        return _target(part.member("left" if isinstance(part.value.get("left"), dict) else "right"))
    if op in ("Pmin", "Pmax") and (path := part.member("exp")).text("op") in ("F", "U"):
        path.only("op exp left right")
        if path.value["op"] == "F" or path.member("left").value is True:
            return path.member("exp" if path.value["op"] == "F" else "right")
    raise part.error("this is not the probability of eventually reaching some states")
