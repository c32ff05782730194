"""UMB's valuations: each state is a few bytes, in which each variable has some bits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verishield.formats.exchange.variables import BLOCK, named_by, packed, put
from verishield.model.arrays import Ints
from verishield.model.names import Names, Numbered
from verishield.model.valuations import Valuations, Variable, word_count

_WIDEST = 56
"""This many bits lie within 8 bytes, wherever they begin."""

Ranges = Mapping[str, tuple[int, int]]
"""The least and greatest values of variables, where those are known from elsewhere."""


class Field(NamedTuple):
    """The bits `at` up to `at + bits`, and the index's description of them."""

    at: int
    bits: int
    about: Any


class _Records(NamedTuple):
    data: NDArray[np.uint8]
    states: int
    size: int

    def bits(self, at: int, bits: int, rows: slice, signed: bool = False) -> Ints:
        words: Ints = np.ndarray(self.states, "<i8", self.data, at // 8, (self.size,))[rows].copy()
        return words << (64 - bits - at % 8) >> (64 - bits) if signed else words >> at % 8 & (1 << bits) - 1

    def values(self, field: Field, rows: slice) -> Ints:
        kind = field.about["type"]["type"]
        values = self.bits(field.at, field.bits, rows, kind == "int")
        return np.minimum(values, 1) if kind == "bool" else values + int(field.about.get("offset", 0))

    def declared(self, field: Field, ranges: Ranges) -> tuple[str, int, int, bool]:
        about = field.about
        if about["type"]["type"] == "bool":
            return about["name"], 0, 1, True
        if "lower" in about and "upper" in about:
            return about["name"], about["lower"], about["upper"], False
        if about["name"] in ranges:
            return about["name"], *ranges[about["name"]], False
        values = self.values(field, slice(None))
        return about["name"], int(values.min()), int(values.max()), False


def read_states(fields: list[Field], data: NDArray[np.uint8], count: int, ranges: Ranges) -> Names:
    """Variables that PRISM's expressions cannot hold, such as strings and reals, leave the states numbered."""
    own = [field for field in fields if "padding" not in field.about]
    for _, bits, about in own:
        if about["type"]["type"] not in ("bool", "int", "uint") or bits > _WIDEST or about.get("is-optional"):
            return Numbered(count)
    if sum(field.bits for field in fields) % 8 or any(field.bits < 1 for field in fields):
        raise ValueError("a valuation must be a whole number of bytes")
    records = _Records(np.r_[data, np.zeros(8, np.uint8)], count, len(data) // count)
    variables = packed([records.declared(field, ranges) for field in own])
    return _copied(records, own, variables) if variables else Numbered(count)


def _is_as_ours(field: Field, variable: Variable) -> bool:
    about = field.about
    unsigned = about["type"]["type"] != "int" and about.get("offset", 0) == variable.low
    return unsigned and field.bits == variable.mask.bit_length()


def _copied(records: _Records, fields: list[Field], variables: tuple[Variable, ...]) -> Names:
    """Most variables have the bits that we give them, and whole runs of those are moved at once."""
    runs: list[tuple[int, int, Variable]] = []
    others: list[tuple[Field, Variable]] = []
    for field, variable in zip(fields, variables, strict=True):
        at, bits, _ = field
        if not _is_as_ours(field, variable):
            others.append((field, variable))
        elif (
            runs
            and variable.word == runs[-1][2].word
            and at == runs[-1][0] + runs[-1][1]
            and runs[-1][1] + bits <= _WIDEST
        ):
            runs[-1] = runs[-1][0], runs[-1][1] + bits, runs[-1][2]
        else:
            runs.append((at, bits, variable))
    words = np.zeros((records.states, word_count(variables)), np.int64)
    for first in range(0, records.states, BLOCK):
        block = words[rows := slice(first, first + BLOCK)]
        for at, bits, variable in runs:
            block[:, variable.word] |= records.bits(at, bits, rows) << variable.shift
        for field, variable in others:
            put(block, variable, records.values(field, rows))
        for v in variables:
            if v.high - v.low < v.mask and (block[:, v.word] & v.mask << v.shift).max() >> v.shift > v.high - v.low:
                raise ValueError(f"{v.name} is outside its range [{v.low}..{v.high}]")
    return named_by(Valuations(variables, words))
