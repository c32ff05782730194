"""From a user's states and actions to the numbers that a controller reads."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints
from verishield.model.layout import Layout
from verishield.model.names import Listed, Names, Numbered
from verishield.model.numbering import offered
from verishield.model.valuations import Valuations
from verishield.runtime.arrays import Index, Library

_WIDEST = 2**31
"""A name that is a larger number is asked for in a list, not in an array."""


def columns_of(layout: Layout, actions: Sequence[Hashable]) -> Ints:
    """For each of the model's actions, its place among these, or -1. Each that can be offered must be there."""
    known, column = layout.action_index, np.full(len(layout.actions), -1)
    for place, name in enumerate(actions):
        if (code := known.get(name, known.get(str(name)))) is not None:
            if column[code] >= 0:
                raise InputError("actions= names one of the model's actions twice")
            column[code] = place
    if missing := [code for code in offered(layout).tolist() if column[code] < 0]:
        raise lacking(layout.actions[missing[0]])
    return column


def lacking(action: Hashable) -> InputError:
    """The error for one of the model's actions that has no number."""
    return InputError(
        f"the environment has no number for the model's action {action!r}; "
        "give actions=[...], the model's name for each of the environment's actions in order"
    )


def as_array(states: Any) -> Any:
    """An array, or a list that holds only whole numbers as one. Any other names give None."""
    if hasattr(states, "dtype"):
        return None if isinstance(states, np.ndarray) and states.dtype.kind in "OU" else states
    if isinstance(states, str) or not isinstance(states, Sequence):
        raise InputError(f"expected an array or a list with a state for each episode, not {states!r:.60}")
    rows = set(map(_width, states))
    return np.array(states, np.int64) if len(rows) < 2 and None not in rows else None


def _width(name: object) -> int | None:
    """-1 for a whole number, and its length for a sequence of them."""
    if isinstance(name, int | np.integer):
        return -1 if abs(int(name)) < _WIDEST else None
    return len(name) if isinstance(name, tuple | list) and all(_width(part) == -1 for part in name) else None


def _values(name: Any) -> tuple[int, ...] | None:
    """The whole numbers that a name is made of, if it is."""
    if isinstance(name, str) and name.removeprefix("-").isdecimal() and len(name) < 100 and str(int(name)) == name:
        name = int(name)
    parts = tuple(name.values()) if isinstance(name, Mapping) else name if isinstance(name, tuple) else (name,)
    return tuple(map(int, parts)) if all(isinstance(part, int | np.integer) for part in parts) else None


def rows_of(names: Valuations, numbered: bool | None, library: Library, states: Any) -> Any:
    """The encoder of a program's states, which gives a row of values for each."""
    array, width = as_array(states), len(names.variables)
    array = library.integers("states", np.array(list(map(names.values_of, states))) if array is None else array)
    array = array[:, None] if array.ndim == 1 and numbered is False else array
    if tuple(array.shape[1:]) != (width,):
        raise InputError(
            f"expected {width} values for each episode, not an array of the shape {tuple(array.shape)}; "
            "for the numbers that ModelEnv shows, give numbered=True"
        )
    return array


class NameEncoder:
    """Gives the place of each state among `count` names, or `count` for one that is not there.

    The environment of the model shows the number `numbers[i]` in the place `places[i]`. A flat array can hold those or
    names. Unless `numbered` says which, it is refused where they differ, and where a rule gives the model new numbers.
    """

    def __init__(self, names: Names, count: int, numbers: Ints, places: Ints, numbered: bool | None) -> None:
        self.names, self.count, self.numbers, self.places, self.numbered = names, count, numbers, places, numbered
        self._indices: dict[int, Index] = {}

    def __call__(self, library: Library, states: Any) -> Any:
        if (array := as_array(states)) is None or (array is not states and not self.numbered and self._has_wide_names):
            return np.array([self.count if place is None else place for place in self.names.find_all(list(states))])
        array = library.integers("states", array)
        if array.ndim == 1:
            return self._flat.find(library, [array])
        if array.ndim != 2 or self.numbered or not array.shape[1]:
            raise InputError(f"expected a state for each episode, not an array of the shape {tuple(array.shape)}")
        return self._by_values(array.shape[1]).find(library, [array[:, i] for i in range(array.shape[1])])

    @cached_property
    def _has_wide_names(self) -> bool:
        rows = filter(None, map(_values, self.names.names)) if isinstance(self.names, Listed) else ()
        return any(abs(value) >= _WIDEST for row in rows for value in row)

    def _rows(self, width: int) -> tuple[list[Ints], Ints]:
        """The columns of the names that are this many whole numbers, and their places."""
        names, every = self.names, np.arange(self.count)
        if isinstance(names, Valuations) and len(names.variables) == width:
            return [names.column(variable, every) for variable in names.variables], every
        if isinstance(names, Numbered) and width == 1:
            return [every[: names.count]], every[: names.count]
        if self._has_wide_names:
            raise InputError("some states are named by numbers past 32 bits; give a list of names, or numbered=True")
        found = list(map(_values, names.names)) if isinstance(names, Listed) else []
        uses = Counter(found)
        rows = {place: row for place, row in enumerate(found) if row and len(row) == width and uses[row] == 1}
        return list(np.array(list(rows.values()), np.int64).reshape(-1, width).T), np.array(list(rows), np.int64)

    def _by_values(self, width: int) -> Index:
        if width not in self._indices:
            columns, places = self._rows(width)
            if not len(places):
                raise InputError(f"no state is named by {width} whole numbers; one is named {self.names[0]}")
            self._indices[width] = Index(columns, places, self.count)
        return self._indices[width]

    @cached_property
    def _flat(self) -> Index:
        if self.numbered is False:
            return self._by_values(1)
        if self.numbered is None:
            (named,), places = self._rows(1)
            if not np.array_equal(self.places, np.arange(self.count)) or (self.numbers[places] != named).any():
                raise InputError(
                    "these numbers could be the names of states, or what ModelEnv or POMDPEnv shows for them, and the "
                    "two differ; give numbered=False for names, or numbered=True for those observations"
                )
        return Index([self.numbers], self.places, self.count)
