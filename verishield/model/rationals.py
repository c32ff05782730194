"""A table of exact numbers that is not a list of `Fraction` objects."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from numbers import Rational, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.io.numerals import parse_number
from verishield.model.arrays import Floats, Ints, code_type, distinct, marked

NARROW = 2**53
"""A double holds every integer below this."""
ULPS = 4
"""A float this many units in the last place from a small fraction is that fraction."""


@dataclass(frozen=True, eq=False)
class Rationals:
    """Entry i is `wide[i]` if that exists, and otherwise exactly `numerator[i] / denominator[i]`."""

    numerator: Floats
    denominator: Floats
    wide: Mapping[int, Fraction | str] = field(default_factory=dict)
    """A long decimal stays text until it is asked for. Its nearest double is never 0."""

    def __len__(self) -> int:
        return len(self.numerator)

    def __getitem__(self, index: int) -> Fraction:
        if index in self.wide:
            value = self.wide[index]
            return Fraction(*self.ratio(index)) if isinstance(value, str) else value
        return Fraction(float(self.numerator[index])) / int(self.denominator[index])

    def ratio(self, index: int) -> tuple[int, int]:
        """An entry in lowest terms."""
        value = self.wide.get(index)
        return (Decimal(value) if isinstance(value, str) else self[index]).as_integer_ratio()

    @cached_property
    def nearest(self) -> Floats:
        """The nearest double to each entry. A tiny entry gives 0, so never ask this whether an edge exists."""
        return self.numerator / self.denominator

    def signs(self) -> Floats:
        """The exact sign of each entry."""
        signs = np.sign(self.numerator)
        tiny = [index for index in np.flatnonzero(signs == 0).tolist() if index in self.wide]
        signs[tiny] = [1 if self[index] > 0 else -1 for index in tiny]
        return signs

    @classmethod
    def of(cls, values: Sequence[Fraction]) -> Rationals:
        """The table of these numbers."""
        numerator, denominator, wide = array("d"), array("d"), {}
        for index, value in enumerate(values):
            top, bottom = value.as_integer_ratio()
            narrow = -NARROW < top < NARROW and bottom < NARROW
            numerator.append(top if narrow else nearest_double(value))
            denominator.append(bottom if narrow else 1)
            if not narrow:
                wide[index] = value
        return cls(np.array(numerator), np.array(denominator), wide)

    @classmethod
    def of_floats(cls, values: NDArray[np.floating[Any]]) -> Rationals:
        """Finite floats, each as the small fraction that it is within `ULPS` of, or else as its own value."""
        largest = {2: 10, 4: 1000}.get(values.itemsize, 1_000_000)
        numerator, denominator = values.astype(np.float64), np.ones(len(values))
        for first in range(0, len(values), 1 << 14):
            block = slice(first, first + (1 << 14))
            _snap(numerator[block], denominator[block], ULPS * np.spacing(np.abs(values[block])), largest)
        return cls(numerator, denominator)

    def followed_by(self, other: Rationals) -> Rationals:
        """Both tables as one."""
        wide = {**self.wide, **{len(self) + index: value for index, value in other.wide.items()}}
        return Rationals(np.r_[self.numerator, other.numerator], np.r_[self.denominator, other.denominator], wide)

    def compacted(self, codes: Ints) -> tuple[Rationals, Ints]:
        """The entries that `codes` uses, in order and without repeats, and `codes` as indices into those."""
        used = np.flatnonzero(marked(codes, len(self)))
        keys = np.array([self._wide_ranks()[used], self.numerator[used], self.denominator[used], self.nearest[used]])
        if not np.all(keys[-1, 1:] > keys[-1, :-1]):
            order = np.lexsort(keys)
            used, keys = used[order], keys[:, order]
        fresh = np.r_[True, np.any(keys[:, 1:] != keys[:, :-1], axis=0)]
        kept = used[fresh]
        renumber = np.zeros(len(self), code_type(len(kept)))
        renumber[used] = np.cumsum(fresh) - 1
        places = np.flatnonzero(keys[0, fresh])
        wide = dict(zip(places.tolist(), map(self.wide.__getitem__, kept[places].tolist()), strict=True))
        return Rationals(self.numerator[kept], self.denominator[kept], wide), renumber[codes]

    def _wide_ranks(self) -> Floats:
        """0 for a narrow entry. Wide entries with one nearest double are ranked, since only they need comparing."""
        ranks, wide = np.zeros(len(self)), np.fromiter(self.wide, np.intp, len(self.wide))
        _, group, sizes = np.unique(self.numerator[wide], return_inverse=True, return_counts=True)
        ranks[wide], tied = 1, wide[sizes[group] > 1].tolist()
        ratios = [self.ratio(index) for index in tied]
        order = sorted(set(ratios), key=lambda ratio: (nearest_double(value := Fraction(*ratio)), value))
        rank = {ratio: place for place, ratio in enumerate(order, 1)}
        ranks[tied] = [rank[ratio] for ratio in ratios]
        return ranks


ONE = Rationals(np.ones(1), np.ones(1))


def _snap(numerator: Floats, denominator: Floats, tolerance: Floats, largest: int) -> None:
    """Walk the continued fraction of each value, in place. A fraction this close is one of its convergents."""
    open_ = np.flatnonzero((np.abs(numerator) < largest) & (np.abs(numerator) > 0.5 / largest))
    value = rest = numerator[open_]
    top, bottom = np.ones(len(open_)), np.zeros(len(open_))
    old_top, old_bottom = bottom, top
    while len(open_):
        whole = np.floor(rest)
        top, old_top, bottom, old_bottom = whole * top + old_top, top, whole * bottom + old_bottom, bottom
        close = (bottom <= largest) & (np.abs(top / bottom - value) <= tolerance[open_])
        numerator[open_[close]], denominator[open_[close]] = top[close], bottom[close]
        go = np.flatnonzero(~close & (bottom <= largest) & (rest > whole))
        rest = 1 / (rest - whole)[go]
        open_, value, top, bottom = open_[go], value[go], top[go], bottom[go]
        old_top, old_bottom = old_top[go], old_bottom[go]


def nearest_double(value: Fraction) -> float:
    """The nearest double, or the largest one if `value` is beyond it."""
    top, bottom = value.as_integer_ratio()
    return top / bottom if abs(top) >> 1023 < bottom else 2.0**1023 * (1 if top > 0 else -1)


def exact(number: object) -> Fraction:
    """The exact meaning of a user's number: an int, float, fraction, decimal or text. Raises ValueError otherwise."""
    if isinstance(number, Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    if isinstance(number, Real):
        floats = np.array([number if isinstance(number, np.floating) else float(number)])
        if not np.isfinite(floats[0]):
            raise ValueError(f"{number} is not a finite number")
        if float(number) or not number:  # a type with more range than a double must not lose an edge
            return Rationals.of_floats(floats)[0]
    return parse_number(str(number))


def rationals_of(values: NDArray[Any], place: Callable[[int], str]) -> tuple[Rationals, Ints]:
    """A table for an array of users' numbers, and each one's index in it. `place` says where a bad one is."""
    if values.dtype.kind in "biuf" and values.itemsize <= 8:
        values = values if values.dtype in (np.float16, np.float32) else values.astype(np.float64, copy=False)
        if not (finite := np.isfinite(values)).all():
            row = int(np.argmin(finite))
            raise InputError(f"{place(row)}: the probability is {'NaN' if np.isnan(values[row]) else 'infinite'}")
        found, codes = distinct(values), np.empty(len(values), np.int32)
        if len(found) < 1 << 12:  # then searching is quicker than sorting again
            for first in range(0, len(values), 1 << 16):
                codes[first : first + (1 << 16)] = np.searchsorted(found, values[first : first + (1 << 16)])
        else:
            codes[:] = np.unique(values, return_inverse=True)[1]
        return Rationals.of_floats(found), codes
    index: dict[tuple[type, object], int] = {}
    table, codes = list[Fraction](), np.zeros(len(values), np.intp)
    for row, value in enumerate(values.tolist()):
        try:
            codes[row] = code = index.setdefault((type(value), value), len(index))
            if code == len(table):
                table.append(exact(value))
        except TypeError, ValueError:
            raise InputError(f"{place(row)}: the probability {value!r:.60} is not a finite number") from None
    return Rationals.of(table), codes.astype(np.int32)


def probability(role: str, given: object) -> Fraction:
    """A user's number from 0 to 1, exactly."""
    try:
        value = exact(given)
    except ValueError as error:
        raise InputError(f"{role}: {error}") from None
    if not 0 <= value <= 1:
        raise InputError(f"{role} must be from 0 to 1, not {given}")
    return value
