"""A rule's monitor, and the names of the states of a model that runs beside one."""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints
from verishield.model.names import Names

VIOLATED, ENDED = 0, 1
_WORDS = "violated", "ended"


class Monitor(NamedTuple):
    """It reads each state that is entered, the first included: on entering s, q becomes `table[q, letter[s]]`."""

    table: Ints
    start: int
    letter: Ints


class Tracked(NamedTuple):
    """A state of the source, with the monitor's state after reading it: a number, "violated" or "ended"."""

    state: Hashable
    monitor: int | str

    @override
    def __str__(self) -> str:
        return f"{self.state}@{self.monitor}"


def is_tracked(name: object) -> bool:
    """Whether a state's name, or its text, includes the monitor's state."""
    return isinstance(name, Tracked) or (isinstance(name, str) and bool(re.search(r"@(\d+|violated|ended)$", name)))


@dataclass(frozen=True, eq=False)
class Monitored(Names):
    """State i is the state `state[i]` of `base`, with the monitor in `memory[i]`.

    `start` and `step` follow a run by names, and `start_index` and `step_index` by numbers. All give None for a state
    that the model does not have.
    """

    base: Names
    monitor: Monitor
    state: Ints
    memory: Ints

    @override
    def __getitem__(self, index: int) -> Tracked:
        memory = int(self.memory[index])
        return Tracked(self.base[int(self.state[index])], _WORDS[memory] if memory <= ENDED else memory - ENDED)

    def start(self, state: object) -> Tracked | None:
        """Where a run is that starts in this state of the source."""
        entered = self.base.find(state)
        return self._named(None if entered is None else self.start_index(entered))

    def step(self, tracked: object, next_state: object) -> Tracked | None:
        """Where a run is once it has gone from `tracked` to this state of the source."""
        index, entered = self.find(tracked), self.base.find(next_state)
        return self._named(None if index is None or entered is None else self.step_index(index, entered))

    def start_index(self, entered: int) -> int | None:
        """`entered` is a number of `base`."""
        return self._index(entered, self.monitor.table.item(self.monitor.start, self.monitor.letter.item(entered)))

    def step_index(self, index: int, entered: int) -> int | None:
        """`index` is a number of this model, and `entered` one of `base`."""
        return self._index(entered, self.monitor.table.item(self.memory.item(index), self.monitor.letter.item(entered)))

    @override
    def find(self, name: object) -> int | None:
        pair = name.rpartition("@")[::2] if isinstance(name, str) and "@" in name else name
        word = str(pair[1]).strip() if isinstance(pair, tuple | list) and len(pair) == 2 else ""
        if not isinstance(pair, tuple | list) or not (word in _WORDS or (word.isdecimal() and len(word) < 10)):
            raise InputError(
                f"unknown state {name!r}: under a rule, a state includes the monitor's, as in {self[0]}; "
                "the shield's `monitor` follows a run"
            )
        state, memory = self.base.find(pair[0]), _WORDS.index(word) if word in _WORDS else int(word) + ENDED
        if word not in _WORDS and not ENDED < memory < len(self.monitor.table):
            raise InputError(f"unknown state {name!r}: the monitor's states are 1 to {len(self.monitor.table) - 2}")
        return None if state is None else self._index(state, memory)

    @override
    def stored(self) -> tuple[dict[str, Any], Ints]:
        base, words = self.base.stored()
        table, start, letter = self.monitor
        data = {"kind": "monitored", "base": base, "base_states": len(letter), "table": table.shape, "start": start}
        return data, np.concatenate([self.state, self.memory, letter, table.ravel(), words], dtype=np.int64)

    @classmethod
    def restored(cls, data: Any, words: Ints, count: int, names: Callable[[Any, Ints, int], Names]) -> Monitored:
        """The inverse of `stored`, given that of the base's. Damaged data raises an error."""
        (rows, letters), states = data["table"], data["base_states"]
        *parts, rest = np.split(words, np.cumsum([count, count, states, rows * letters]))
        for part, size, end in zip(
            parts, (count, count, states, rows * letters), (states, rows, letters, rows), strict=True
        ):
            if len(part) != size or not 0 <= part.min() <= part.max() < end or data["start"] not in range(rows):
                raise ValueError("its monitor is out of range")
        state, memory, letter, table = (part.astype(np.int32) for part in parts)
        monitor = Monitor(table.reshape(rows, letters), int(data["start"]), letter)
        return cls(names(data["base"], rest, states), monitor, state, memory)

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        keys = self.state.astype(np.int64) * len(self.monitor.table) + self.memory
        order = np.argsort(keys)
        return keys[order], order

    def _index(self, state: int, memory: int) -> int | None:
        (keys, order), key = self._sorted, state * len(self.monitor.table) + memory
        place = bisect_left(keys.data, key)
        return order.item(place) if place < len(keys) and keys.item(place) == key else None

    def _named(self, index: int | None) -> Tracked | None:
        return None if index is None else self[index]
