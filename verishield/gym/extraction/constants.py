"""The slots that are not part of the state, and must therefore stay as they are."""

from collections.abc import Container, Hashable, Iterable
from functools import cached_property
from itertools import combinations
from operator import is_not
from typing import Any

import numpy as np
from gymnasium import Space

from verishield.gym.extraction.heap import ABSENT, ATOMS, Snapshot
from verishield.gym.extraction.keys import Walker, digest, plain
from verishield.gym.extraction.scope import Holder, Slot

LARGE = 400
"""A constant of more elements than this is not compared after each step."""
LARGE_ARRAY = 1 << 16


class Constant:
    """One slot, as it is now."""

    def __init__(self, slot: Slot, pinned: dict[int, str]) -> None:
        self.slot, self.value, self._pinned = slot, slot.value, pinned
        self.snapshot = Snapshot([self.value], pinned)
        self.key = self._key()
        spaces = [vars(each) for each in self.snapshot.special if issubclass(type(each), Space)]
        self.spaces = [(own, self._bounds(own)) for own in spaces]
        self.is_large = self.snapshot.size > LARGE or any(a.nbytes > LARGE_ARRAY for a, _ in self.snapshot.arrays)

    @staticmethod
    def _bounds(space: dict[str, Any]) -> list[Any]:
        values = (value for name, value in space.items() if name != "_np_random")
        return [value.tobytes() if type(value) is np.ndarray else value for value in values]

    def has_its_spaces(self) -> bool:
        """Whether none of Gymnasium's spaces in it has been edited. No snapshot enters those."""
        return all(self._bounds(own) == bounds for own, bounds in self.spaces)

    def _key(self) -> Hashable:
        return Walker(self._pinned).whole([self.slot.value])

    @cached_property
    def digest(self) -> str:
        """It is the same in any process."""
        return digest(plain(self.key, typed=True))

    def is_equal(self) -> bool:
        """Whether the slot has the same value, perhaps in other objects."""
        return self._key() == self.key and self.has_its_spaces()


class Watch:
    """Tells quickly that constants are untouched. Of a large one that is `trusted`, only the slot is looked at.

    Within one that is looked at `roughly`, a part may be replaced by an equal one.
    """

    def __init__(
        self, constants: Iterable[Constant], trusted: Iterable[Constant] = (), roughly: Container[Constant] = ()
    ) -> None:
        self.constants, skipped, groups = list(constants), set(trusted), dict[Holder, dict[str, Any]]()
        self._trusted = skipped
        for constant in self.constants:
            slot = constant.slot
            now = slot.value if constant in skipped else constant.value
            groups.setdefault(slot.holder, {})[slot.name] = None if now is ABSENT else now
        self._slots = [(holder.own.get, tuple(own), tuple(own.values())) for holder, own in groups.items()]
        snapshots = [constant.snapshot for constant in self.constants if constant not in skipped]
        pairs = [pair for snapshot in snapshots for pair in snapshot.containers()]
        self._live, self._copies = [live for live, _ in pairs], [copy for _, copy in pairs]
        pairs = [
            pair
            for each in self.constants
            if each not in skipped and each not in roughly
            for pair in each.snapshot.containers()
        ]
        self._dicts = [live for live, copy in pairs if isinstance(live, dict) and len(copy) > 1]
        self._orders = [tuple(copy) for live, copy in pairs if isinstance(live, dict) and len(copy) > 1]
        contents = [(live, tuple(_values(copy))) for live, copy in pairs if not isinstance(live, set)]
        self._nested = [(live, own) for live, own in contents if not all(map(_is_flat, own))]
        """The containers in which it matters which object a value is."""
        self._spaced = [constant for constant in self.constants if constant.spaces]
        self._arrays = [(live.tobytes, copy.tobytes()) for snapshot in snapshots for live, copy in snapshot.arrays]
        self._slotted = [pair for snapshot in snapshots for pair in snapshot.slots]
        self._is_flat = not (self._live or self._arrays or self._slotted)

    def holds(self) -> bool:
        """Whether nothing has changed. A value that was replaced by an equal one has."""
        for get, names, values in self._slots:
            if any(map(is_not, map(get, names), values)):
                return False
        if self._spaced and not all(map(Constant.has_its_spaces, self._spaced)):
            return False
        return self._is_flat or self.is_untouched()

    def is_untouched(self) -> bool:
        """Whether nothing has changed within the values, whatever the slots now hold."""
        try:
            for read, data in self._arrays:
                if read() != data:
                    return False
            for live, values in self._nested:
                if any(map(is_not, _values(live), values)):
                    return False
            for own, copy in self._slotted:
                if type(own)(own.owner) != copy:
                    return False
            return self._live == self._copies and (not self._dicts or list(map(tuple, self._dicts)) == self._orders)
        except ValueError:
            return False

    def touched(self) -> list[Constant]:
        """Those that do not hold."""
        return [each for each in self.constants if not Watch([each], {each} & self._trusted).holds()]


def sharing(constants: Iterable[Constant]) -> list[tuple[str, str]]:
    """The pairs of slots that have a mutable part in common."""
    deep = sorted(
        (constant.slot.label, constant.snapshot.mutable) for constant in constants if constant.snapshot.mutable
    )
    return [(one, other) for (one, ours), (other, theirs) in combinations(deep, 2) if not ours.isdisjoint(theirs)]


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _is_flat(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) is tuple and all(map(_is_flat, value)))
