"""PRISM's `system ... endsystem`, as the modules' own labels that each action takes together."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from verishield.formats.prism.scope import Scope
from verishield.formats.prism.syntax import Node

MAX_VECTORS = 100_000


class Vector(NamedTuple):
    """`label` is "" once it is hidden, and `name` is the last label that it had."""

    label: str
    name: str
    parts: tuple[tuple[str, str], ...]
    """Each module that takes part, with its own label."""


def vectors_of(scope: Scope, systems: Mapping[str, Node], labels: Mapping[str, Collection[str]]) -> list[Vector]:
    """Those of the first system. `labels` has the ones that each module uses."""
    unused, opened = set(labels), set[str]()

    def compose(node: Node) -> tuple[set[str], list[Vector]]:
        op, at, *operands = node
        if op == "module":
            if (name := scope.name(at)) not in unused:
                raise scope.error(
                    at, f"the module {name} is in the system twice" if name in labels else f"unknown module {name}"
                )
            unused.remove(name)
            return set(labels[name]), [Vector(label, label, ((name, label),)) for label in labels[name]]
        if op == "system":
            if (name := scope.name(at)) not in systems or name in opened:
                raise scope.error(at, f"the system {name} is unknown, or is used twice")
            opened.add(name)
            return compose(systems[name])
        alphabet, vectors = compose(operands[0])
        if op == "rename":
            pairs = [(scope.name(old), "" if new is None else scope.name(new)) for old, new in operands[1]]
            if len(new := dict(pairs)) < len(set(pairs)):
                raise scope.error(at, "an action is renamed twice")
            renamed = [Vector(label := new.get(v.label, v.label), label or v.name, v.parts) for v in vectors]
            return {new.get(label, label) for label in alphabet} - {""}, renamed
        others, partners = compose(operands[1])
        shared = alphabet & others if op == "||" else set(map(scope.name, operands[2]))
        together = []
        for one in (vector for vector in vectors if vector.label in shared):
            together += [one._replace(parts=one.parts + other.parts) for other in partners if other.label == one.label]
            if len(together) > MAX_VECTORS:
                raise scope.error(at, f"this synchronises in more than the limit of {MAX_VECTORS:,} ways")
        return alphabet | others, together + [v for v in (*vectors, *partners) if v.label not in shared]

    name, whole = next(iter(systems.items()))
    opened.add(name)
    vectors = compose(whole)[1]
    if unused:
        raise scope.error(whole[1], f"the module {min(unused)} is not in the system")
    return vectors
