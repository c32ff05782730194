"""The numbers by which an environment of a model shows its states and takes its actions."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from verishield.model.arrays import Ints
from verishield.model.layout import Layout
from verishield.model.names import HIDDEN, Listed

_MOST_NUMBERS = 1_000_000
"""Names that are numbers up to this are kept, however few of them are used."""


def _is_number(name: object) -> bool:
    return type(name) is int and 0 <= name < _MOST_NUMBERS


def offered(layout: Layout) -> Ints:
    """The codes of the actions that some state offers before an episode is over."""
    return np.flatnonzero(np.bincount(layout.action[np.repeat(~layout.terminal, np.diff(layout.choice_start))]))


def action_names(layout: Layout) -> tuple[Hashable, ...]:
    """Those that are `offered`, or else all. Those that are small numbers keep them."""
    codes = np.unique(layout.action) if layout.terminal.all() else offered(layout)
    names: list[Any] = [layout.actions[code] for code in codes.tolist()]
    return tuple(range(max(names) + 1) if all(map(_is_number, names)) and max(names) < 4 * len(names) + 16 else names)


def state_numbers(layout: Layout) -> tuple[Ints, int]:
    """Each state's number, and how many numbers there are.

    States that are numbers keep them, and hidden ones come after. Others have their number in the model.
    """
    names, count = layout.states, len(layout.terminal)
    if isinstance(names, Listed):
        own: list[Any] = [name for name in names.names if name not in HIDDEN]
        every: list[Any] = [*own, *(names.unreached or ())]
        if all(map(_is_number, every)):
            numbers = np.r_[own, max(every) + 1 + np.arange(count - len(own))].astype(np.int64)
            return numbers, int(max(*every, numbers.max())) + 1
    return np.arange(count), count
