"""Which of an environment's attributes make up its state. The plan begins with none, and each is added when a run
shows that it matters.

A *slot* is an attribute of the environment, of a wrapper or of a helper that they keep, or a variable that their code
names. A *field* is a slot, an attribute of any object of one class within a slot, or a key of a dict that is a slot.
A field that steps read rises through the levels: any number, any numbers, a log, a clock, and then part of the state.
"""

from collections import deque
from copy import copy
from dataclasses import dataclass, field, fields
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from verishield.gym.extraction.values import LOG, NUMBER, NUMBERS, REALS

CLOCK, STATE = "clock", "state"


class Clock(NamedTuple):
    """A step counter. Steps begin with one of `count` values, of which the state keeps the place modulo `period`."""

    first: int
    step: int
    count: int  # type: ignore[assignment]
    truncates: bool
    """Whether the count itself ends the episode, rather than a time limit outside."""
    period: int = 1

    @property
    def values(self) -> range:
        """Those with which a step can begin."""
        return range(self.first, self.first + self.step * self.count, self.step)

    def telling(self, classes: Any) -> Clock:
        """With a period that tells apart the values of different classes."""
        short = range(1, self.count // 2 + 1) if classes else ()
        period = lcm(self.period, next((n for n in short if classes[n:] == classes[:-n]), self.count))
        return self._replace(period=period if self.period < period <= self.count // 2 else self.count)


@dataclass
class Plan:
    """It can be stored as JSON."""

    helpers: set[str] = field(default_factory=set)
    """The slots that hold one object for good, whose attributes are slots in turn."""
    named: set[str] = field(default_factory=set)
    """Attributes that the code uses without having their names."""
    changing: set[str] = field(default_factory=set)
    """The slots that a step or a reset has changed."""
    constants: set[str] = field(default_factory=set)
    """The others that a step has read."""
    levels: dict[str, str] = field(default_factory=dict)
    """The changing fields that a step has read."""
    seen: dict[str, str] = field(default_factory=dict)
    """Each changing field, with the level at which it would begin."""
    tallies: set[str] = field(default_factory=set)
    """The fields that seem to grow without end. They are not added just to have the observations and rewards right."""
    paying: set[str] = field(default_factory=set)
    """Those tallies on which a reward depends."""
    strides: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The first value and the step of each field that seems to count steps."""
    clocks: dict[str, Clock] = field(default_factory=dict)
    unguarded: set[str] = field(default_factory=set)
    """Large arrays that may not be made read-only."""
    tagged: bool = False
    """Whether names end in a digest, since some states differ in nothing that a name shows."""

    def to_json(self) -> dict[str, Any]:
        """As JSON data."""
        return {key: sorted(value) if isinstance(value, set) else copy(value) for key, value in vars(self).items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Plan:
        """The inverse of `to_json`. Damaged data raises anything."""
        empty = cls()
        plan = cls(**{each.name: type(getattr(empty, each.name))(data[each.name]) for each in fields(cls)})
        plan.clocks = {name: Clock(*clock) for name, clock in plan.clocks.items()}
        return plan


def first_level(value: Any) -> str:
    """The level at which a field with this value begins."""
    kind = type(value)
    if value is None or (kind in REALS and kind not in (bool, np.bool_)):
        return NUMBER
    if kind is np.ndarray:
        return NUMBERS if value.dtype.kind in "iuf" else STATE
    if is_record(value) or not isinstance(value, list | deque | dict | set) or kind.__module__ not in _STANDARD:
        return STATE
    items = value.values() if isinstance(value, dict) else value
    counts = getattr(value, "default_factory", None) in (None, int, float) and kind is not set
    return NUMBERS if counts and REALS.issuperset(kinds := set(map(type, items))) and bool not in kinds else LOG


_STANDARD = "builtins", "collections"


def is_record(value: Any) -> bool:
    """Whether a value is a dict whose keys are as an object's attributes."""
    return type(value) is dict and 0 < len(value) <= 32 and all(type(key) is str for key in value)


def field_of(kind: type, name: str) -> str:
    """An attribute of the objects of a class."""
    return f"{kind.__qualname__}::{name}"


def short(label: str) -> str:
    """A field, for a message."""
    return label.replace("::", ".").removeprefix("env.")
