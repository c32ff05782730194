"""Snapshots of an environment that have only the plan's fields, with stand-ins for those that are left out."""

from typing import Any, NamedTuple

import numpy as np

from verishield.gym.extraction.clocks import Clocks
from verishield.gym.extraction.heap import ABSENT, Snapshot
from verishield.gym.extraction.keys import Reader, is_slot
from verishield.gym.extraction.plan import CLOCK, STATE, Plan, field_of, first_level, is_record
from verishield.gym.extraction.sandbox import Sandbox
from verishield.gym.extraction.scope import Holder
from verishield.gym.extraction.values import (
    NUMBER,
    MattersError,
    Opaque,
)


class State(NamedTuple):
    """One state, with stand-ins for what is left out."""

    values: list[Any]
    """Of the reader's slots."""
    updates: list[tuple[dict[str, Any], dict[str, Any]]]
    puts: list[tuple[Holder, str, Any]]
    deep: Snapshot
    counts: dict[frozenset[str], int]
    """The places that each clock may be at."""
    clocks: dict[str, Any]
    mask: Any
    """The environment's own."""


def read_field(plan: Plan, label: str, value: Any = ABSENT) -> None:
    """Note that a step reads a changing field."""
    plan.levels[label] = plan.seen.get(label, NUMBER) if value is ABSENT else first_level(value)
    if is_record(value) and is_slot(label):
        plan.levels |= {f"{label}[{key}": first_level(inner) for key, inner in value.items()}


class Capturer:
    """`reachable` has the `id` of all that is within constants."""

    def __init__(self, box: Sandbox, reader: Reader, clocks: Clocks, reachable: set[int]) -> None:
        self.box, self.plan, self.tree, self.scope = box, box.plan, box.tree, box.scope
        self.reader, self._clocks, self._reachable = reader, clocks, reachable
        self._stand_ins: dict[str, Opaque] = {}
        self._edits: dict[type, list[str]] = {}

    def capture(self, mask: Any = None) -> State:
        """The state that the environment is in."""
        reader, clocks, left_out = self.reader, dict[str, Any](), dict[int, tuple[str, Any]]()
        records = {id(slot.value): slot.label for slot in reader.slots if type(slot.value) is dict}

        def abstract(label: str, value: Any) -> Any:
            if (level := self.plan.levels.get(label, STATE)) == STATE or value is None or value is ABSENT:
                return value
            if level == CLOCK and label not in clocks:
                clocks[label] = self._clocks.stand_in(label, value)
                return clocks[label][0]
            if level == CLOCK or id(value) in left_out:
                self.plan.strides.pop(label, None)
                raise MattersError([label])
            if level != NUMBER and type(value) is not Opaque:
                left_out[id(value)] = label, value
            if label not in self._stand_ins:
                self._stand_ins[label] = Opaque(self.tree, [label], level, label in self.plan.paying)
            return self._stand_ins[label]

        def edit(owner: Any, own: dict[str, Any]) -> dict[str, Any]:
            if isinstance(owner, dict):
                lead = records.get(id(owner))
                return own if lead is None else {key: abstract(f"{lead}[{key}", value) for key, value in own.items()}
            lead = field_of(type(owner), "")
            return {name: abstract(lead + name, own[name]) for name in self._read_of(type(owner)) if name in own}

        values = [abstract(slot.label, slot.value) for slot in reader.slots]
        deep = Snapshot(values, self.scope.pinned, edit)
        self._require_apart(deep, left_out)
        updates, puts = dict[Holder, dict[str, Any]](), list[tuple[Holder, str, Any]]()
        for (_, holder, name), value in zip(reader.slots, values, strict=True):
            if value is ABSENT or type(holder.own) is not dict:
                puts.append((holder, name, value))
            else:
                updates.setdefault(holder, {})[name] = value
        counts = {frozenset({label}): places for label, (_, places) in clocks.items() if places}
        pairs: Any = [(holder.own, own) for holder, own in updates.items()]
        return State(values, pairs, puts, deep, counts, {label: value for label, (value, _) in clocks.items()}, mask)

    def _require_apart(self, deep: Snapshot, left_out: dict[int, tuple[str, Any]]) -> None:
        """What a stand-in replaces must not be reached in any other way."""
        bases = {id(live.base) for live, _ in deep.arrays} if left_out else set()
        for place, (label, value) in left_out.items():
            if (
                place in deep.seen
                or place in self._reachable
                or place in bases
                or type(getattr(value, "base", None)) is np.ndarray
            ):
                raise MattersError([label])

    def _read_of(self, kind: type) -> list[str]:
        """The attributes of a class that steps read. The others are hidden from now on."""
        if (names := self._edits.get(kind)) is None:
            lead, plan = field_of(kind, ""), self.plan
            labels = [label for label in plan.seen if label.startswith(lead)]
            if bare := [x for x in labels if x not in plan.levels and not self.box.hide(kind, x.removeprefix(lead))]:
                for label in bare:
                    read_field(plan, label)
                raise MattersError([])
            names = self._edits[kind] = [label.removeprefix(lead) for label in labels if label in plan.levels]
        return names
