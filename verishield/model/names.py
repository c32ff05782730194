"""The user's own names for states, which the model numbers from 0."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, override
from unicodedata import normalize

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints

HIDDEN_UNSAFE = "<unsafe>"
HIDDEN_GOAL = "<goal>"
HIDDEN_END = "<end>"
HIDDEN = HIDDEN_UNSAFE, HIDDEN_GOAL, HIDDEN_END
STAY = "<stay>"
"""The self-loop of an unsafe state, and of a terminal state that has no action of its own."""
DEADLOCK = "<deadlock>"
"""The self-loop of a PRISM state in which no command is enabled."""
NOTHING = "false", "states []"
"""The words for a selection that is empty on purpose."""


class Names(ABC):
    """The states of one model."""

    @abstractmethod
    def __getitem__(self, index: int) -> Hashable:
        """The name of a state."""

    @abstractmethod
    def find(self, name: object) -> int | None:
        """The state with this name or its text; None if it is never reached; InputError if there can be no such."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], Ints]:
        """The names as JSON data and one array."""

    def texts(self, indices: Ints) -> list[str]:
        """The names of states as a table holds them."""
        return [str(self[index]) for index in indices.tolist()]

    def find_all(self, names: Sequence[object]) -> list[int | None]:
        """`find` for many names."""
        return [self.find(name) for name in names]


@dataclass(frozen=True, eq=False)
class Numbered(Names):
    """States named 0 to `count - 1`, and then the hidden ones."""

    count: int
    hidden: tuple[str, ...] = ()

    @override
    def __getitem__(self, index: int) -> Hashable:
        return int(index) if index < self.count else self.hidden[index - self.count]

    @override
    def find(self, name: object) -> int | None:
        name = _unwrapped(name)
        if isinstance(name, str) and name in self.hidden:
            return self.count + self.hidden.index(name)
        if isinstance(name, str) and name.isdecimal() and len(name) < 20:
            name = int(name)
        if not isinstance(name, int) or not 0 <= name < self.count:
            raise InputError(f"unknown state {name!r}: the states are 0 to {self.count - 1}")
        return name

    @override
    def stored(self) -> tuple[dict[str, Any], Ints]:
        return {"kind": "numbered", "count": self.count, "hidden": self.hidden}, np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Listed(Names):
    """States with any hashable names. `unreached` lists the source's other states, where those are known."""

    names: Sequence[Hashable]
    unreached: Sequence[Hashable] | None = ()

    @override
    def __getitem__(self, index: int) -> Hashable:
        return self.names[index]

    @cached_property
    def _index(self) -> dict[Hashable, int | None]:
        """A file keeps only the text of some names. Where two states share one, it must not pick either."""
        found: dict[Hashable, int | None] = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(found) < len(self.names):
            found |= {name: None for name, count in Counter(self.names).items() if count > 1}
        return lookup([*((name, None) for name in self.unreached or ()), *found.items()])

    @override
    def find(self, name: object) -> int | None:
        name = _unwrapped(name)
        for key in name, str(name):
            if isinstance(key, Hashable) and key in self._index:
                return self._index[key]
        for form in ("NFC", "NFD") if isinstance(name, str) else ():  # a table's accents are always composed
            if (key := normalize(form, str(name))) in self._index:
                return self._index[key]
        if self.unreached is None:
            return None
        raise InputError(f"unknown state {name!r}; the states include {some(self.names)}")

    @override
    def stored(self) -> tuple[dict[str, Any], Ints]:
        unreached = None if self.unreached is None else list(map(plain, self.unreached))
        return {"kind": "listed", "names": list(map(plain, self.names)), "unreached": unreached}, np.zeros(0, np.int64)


def lookup(pairs: Iterable[tuple[Hashable, Any]]) -> dict[Hashable, Any]:
    """From names, and from their texts, to values. A text that two names share stands for neither."""
    exact = dict(pairs)
    texts: dict[Hashable, list[Any]] = {}
    for name, value in exact.items():
        if not isinstance(name, str):
            texts.setdefault(str(name), []).append(value)
    return {text: values[0] for text, values in texts.items() if len(values) == 1} | exact


def _unwrapped(name: object) -> object:
    if isinstance(name, np.generic | np.ndarray):
        name = name.tolist()
    return from_plain(name)


def plain(name: object) -> Any:
    """A name as JSON data. What JSON cannot hold becomes its text."""
    if name is None or isinstance(name, str | bool):
        return name
    if isinstance(name, Integral):
        return int(name)
    if isinstance(name, Mapping):
        return dict(name)
    if isinstance(name, tuple):
        return list(map(plain, name))
    return name if isinstance(name, float) and np.isfinite(name) else str(name)


def from_plain(data: Any) -> Any:
    """The name that `plain` gave this data for."""
    return tuple(map(from_plain, data)) if isinstance(data, list) else data


def canonical(data: object) -> bytes:
    """JSON data as bytes that depend on nothing else."""
    return json.dumps(data, sort_keys=True, separators=(",", ":")).encode()


def idle(words: str | None) -> tuple[str, ...]:
    """What to say of a hazard that was added to a source's own and matches nothing."""
    note = f"nothing that is reached matches {words}, so only the source's own hazards count. Is that a typo?"
    return () if words is None or words in NOTHING else (note,)


def in_order(names: Iterable[Any]) -> list[Any]:
    """Names of any types, in an order that depends on nothing but them. Whole numbers come by size."""
    if set(map(type, listed := list(names))) == {str}:  # the same order, sooner
        return sorted(sorted(listed), key=len)
    return sorted(listed, key=lambda name: (len(text := str(name)), text))


def numbered(*columns: tuple[Sequence[Hashable], Ints]) -> tuple[list[Any], list[Ints]]:
    """For columns of distinct names and each row's index in them: all the names `in_order`, and each row's numbers."""
    names = in_order(set().union(*(values for values, _ in columns)))
    number = dict(zip(names, range(len(names)), strict=True)).__getitem__
    return names, [np.fromiter(map(number, values), np.int32, len(values))[codes] for values, codes in columns]


def some(names: Sequence[object], most: int = 8) -> str:
    """The first few names, for a message."""
    return ", ".join(map(str, names[:most])) + (", ..." if len(names) > most else "")


def hidden_states(names: Names, count: int) -> dict[Hashable, int]:
    """The hidden states among `count`, by name. They come last."""
    return {name: state for state in range(count)[-len(HIDDEN) :] if (name := names[state]) in HIDDEN}
