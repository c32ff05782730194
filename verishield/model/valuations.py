"""States that are values of variables, packed into words of 63 bits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints
from verishield.model.names import Names

WORD_BITS = 63


class Variable(NamedTuple):
    """A variable's value is `low + ((words[word] >> shift) & mask)`."""

    name: str
    low: int
    high: int
    boolean: bool
    word: int
    shift: int
    mask: int


def pack_variables(declared: Sequence[tuple[str, int, int, bool]]) -> tuple[Variable, ...]:
    """Give each variable its bits. None straddles two words."""
    variables, word, shift = [], 0, 0
    for name, low, high, boolean in declared:
        bits = (high - low).bit_length()
        if shift + bits > WORD_BITS:
            word, shift = word + 1, 0
        variables.append(Variable(name, low, high, boolean, word, shift, (1 << bits) - 1))
        shift += bits
    return tuple(variables)


def word_count(variables: Sequence[Variable]) -> int:
    """How many words a state takes."""
    return variables[-1].word + 1 if variables else 1


def pack_states(variables: Sequence[Variable], values: Ints) -> Ints:
    """Rows of values, one for each variable, as rows of words."""
    words = np.zeros((len(values), word_count(variables)), np.int64)
    for column, variable in enumerate(variables):
        words[:, variable.word] |= (values[:, column] - variable.low) << variable.shift
    return words


class Valuation(dict[str, int]):
    """A state: a dict from variables to values that can also be a key, and prints as `(x=1,on=true)`."""

    @override
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    @override
    def __str__(self) -> str:
        return "(" + ",".join(f"{name}={str(value).lower()}" for name, value in self.items()) + ")"


@dataclass(frozen=True, eq=False)
class Valuations(Names):
    """A state is asked for by a mapping, by its text, or by its values in order of declaration."""

    variables: tuple[Variable, ...]
    words: Ints
    """One row for each state."""

    @override
    def __getitem__(self, index: int) -> Valuation:
        words = self.words[index].tolist()
        values = ((v, v.low + ((words[v.word] >> v.shift) & v.mask)) for v in self.variables)
        return Valuation((v.name, bool(value) if v.boolean else value) for v, value in values)

    def column(self, variable: Variable, indices: Ints | slice) -> Ints:
        """The value of one variable in each of these states."""
        words: Ints = self.words[indices, variable.word]
        return variable.low + ((words >> variable.shift) & variable.mask)

    @override
    def texts(self, indices: Ints) -> list[str]:
        columns = [(v, self.column(v, indices)) for v in self.variables]
        cells = [(np.where(values, "true", "false") if v.boolean else values).tolist() for v, values in columns]
        pattern = "(" + ",".join(f"{v.name}=%s" for v in self.variables) + ")"
        return [pattern % row for row in zip(*cells, strict=True)] if cells else [pattern] * len(indices)

    @override
    def find(self, name: object) -> int | None:
        return self.find_all([name])[0]

    @override
    def find_all(self, names: Sequence[object]) -> list[int | None]:
        values = np.array([self.values_of(name) for name in names], np.int64).reshape(len(names), len(self.variables))
        return [None if index < 0 else index for index in self._places(values).tolist()]

    def places_of(self, others: Valuations) -> Ints:
        """For each of some other states, the one of these that has its values, or -1."""
        theirs, every = {v.name: v for v in others.variables}, np.arange(len(others.words))
        if theirs.keys() != set(self._names) or not theirs:
            return np.full(len(every), -1)
        values = np.stack([others.column(theirs[name], every) for name in self._names], axis=1)
        inside = np.clip(values, [v.low for v in self.variables], [v.high for v in self.variables])
        return np.where((inside == values).all(axis=1), self._places(inside), -1)

    def _places(self, values: Ints) -> Ints:
        wanted, keys = self._keys(pack_states(self.variables, values)), self._keys(self.words)
        found = self._order[np.minimum(np.searchsorted(keys, wanted, sorter=self._order), len(keys) - 1)]
        return np.where(keys[found] == wanted, found, -1)

    @override
    def stored(self) -> tuple[dict[str, Any], Ints]:
        return {"kind": "valuations", "variables": [v[:4] for v in self.variables]}, self.words.ravel()

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self._keys(self.words))

    @staticmethod
    def _keys(words: Ints) -> Ints:
        return (words if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}")).ravel()

    @cached_property
    def _names(self) -> list[str]:
        return [v.name for v in self.variables]

    def values_of(self, name: object) -> list[int]:
        """The values that a state's name gives, whether or not the state is listed."""
        given: Any = name
        if isinstance(name, str):
            parts = [part.partition("=") for part in name.strip(" ()").replace("&", ",").split(",") if part]
            given = {key.strip(): value for key, _, value in parts} if "=" in name else [key for key, _, _ in parts]
            if len(given) != len(parts):
                given = ()
        if isinstance(given, Mapping):
            given = [given.get(key) for key in self._names] if len(given) == len(self._names) else [None]
        given = list(given) if isinstance(given, Sequence | np.ndarray) else [given]
        if len(given) != len(self.variables) or None in given:
            raise InputError(f"unknown state {name!r}: a state gives one value to each of {', '.join(self._names)}")
        return [_value(name, variable, value) for variable, value in zip(self.variables, given, strict=True)]


def _value(name: object, variable: Variable, given: object) -> int:
    value = given
    if isinstance(given, str):
        try:
            value = int(given)
        except ValueError:
            value = {"true": 1, "false": 0}.get(given.strip().lower()) if variable.boolean else None
    if not isinstance(value, int | Integral | np.bool_) or not variable.low <= int(value) <= variable.high:
        span = "true or false" if variable.boolean else f"in [{variable.low}..{variable.high}]"
        raise InputError(f"unknown state {name!r}: {variable.name} must be {span}")
    return int(value)
