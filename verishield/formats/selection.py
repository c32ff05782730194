"""Which states a user means, in a source whose states have names or numbers."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.masks import as_mask, entry, flagged, refuse_bits, settled
from verishield.model.arrays import Floats, Ints, Mask
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE, bad_sum
from verishield.model.mdp import ROW_TOLERANCE
from verishield.model.names import Listed, Names, Numbered, from_plain, in_order, some
from verishield.model.rationals import exact, nearest_double
lazy from verishield.formats.prism.scope import numbers_where

States = str | int | Iterable[Any] | Callable[..., object] | None
"""A name; names, in a collection or between commas; a Boolean mask in any container; or a predicate on states."""

FUNCTION = "the function"
_SHOWN = 20


class Selector:
    """Reads selections of the states in one list.

    A mask has an entry for each of them in turn. If the list is not `ordered` as the user has it, a mask is indexed
    by the state instead.
    """

    def __init__(self, source: str, names: Sequence[Hashable], ordered: bool = True) -> None:
        self.source, self.names, self.ordered = source, names, ordered or isinstance(names, range)
        self.index: Names = Numbered(len(names)) if isinstance(names, range) else Listed(names)

    def mask(self, role: str, given: States) -> Mask:
        """The selected states. Numbered states can also be selected by a PRISM expression over `s`."""
        place, mask = f"{self.source}: {role}", np.zeros(len(self.names), bool)
        given = flagged(place, given)
        if callable(given):
            mask[:] = [bool(given(name)) for name in self.names]
        elif isinstance(given, str):
            mask[self._from_text(role, given)] = True
        elif (flags := as_mask(place, given, self.names[0])) is not None:
            mask[:] = self._by_state(place, flags)
        elif isinstance(given, Iterable) and not (isinstance(given, tuple | frozenset) and given in self.names):
            refuse_bits(place, given, len(self.names))
            mask[[self._find(role, name) for name in given]] = True
        elif given is not None:
            mask[self._find(role, given)] = True
        return mask

    def _by_state(self, place: str, array: NDArray[Any]) -> NDArray[Any]:
        if not self.ordered or (array.ndim > 1 and isinstance(self.names[0], tuple)):
            return np.array([entry(place, array, name) for name in self.names], array.dtype)
        if array.shape != (len(self.names),):
            raise InputError(f"{place} has the shape {array.shape}, for {len(self.names)} states")
        return array

    def marks(self, unsafe: States, goal: States, terminal: States) -> Ints:
        """The marks of each state."""
        marks: Ints = UNSAFE * self.mask("unsafe", unsafe) + GOAL * self.mask("goal", goal)
        marks += TERMINAL * self.mask("terminal", terminal)
        return marks

    def distribution(self, given: States | Mapping[Any, Any]) -> Floats:
        """The initial distribution: uniform on a selection, or given by a mapping or an array of floats."""
        given = settled(f"{self.source}: initial", given)
        if isinstance(given, Mapping) and not _has_flags(given):
            shares = np.zeros(len(self.names))
            for name, probability in given.items():
                shares[self._find("initial", name)] += _share(self.source, probability)
        elif isinstance(given, np.ndarray | list) and np.asarray(given, object).ndim == 1 and _has_floats(given):
            shares = self._by_state(f"{self.source}: initial", np.array(given, float))
        else:
            mask = self.mask("initial", given)
            if not mask.any():
                raise InputError(
                    f"{self.source}: no state is initial; name one with --initial, such as {self.names[0]}"
                )
            return mask / np.count_nonzero(mask)
        if not np.all(shares >= 0) or not abs(shares.sum() - 1) <= ROW_TOLERANCE:
            cause = bad_sum(shares.sum()) if np.all(shares >= 0) else "a probability is negative or NaN"
            raise InputError(f"{self.source}: initial: {cause}")
        return shares

    def _find(self, role: str, name: object) -> int:
        try:
            return self.index.find(name) or 0
        except InputError as error:
            raise InputError(f"{self.source}: {role}: {error}") from None

    def _from_text(self, role: str, text: str) -> list[int]:
        parts = [text] if text in self.names else split_names(text)
        if isinstance(self.names, range) and not all(part.isdecimal() for part in parts):
            return numbers_where(f"--{role}", text, len(self.names))
        return [self._find(role, part) for part in parts]


def split_names(text: str) -> list[Any]:
    """Names between commas, without their quotes."""
    return [part.strip().strip('"') for part in text.split(",")]


def is_own(given: object, role: str) -> bool:
    """Whether a selection is just the role's name, which stands for what the source itself marks."""
    return isinstance(given, str) and given.strip().strip('"') == role


def listed_names(place: str, given: Any) -> list[Hashable]:
    """The names in a `flagged` selection that is neither a mask nor a predicate. Text is one name."""
    items = given.tolist() if isinstance(given, np.ndarray) else given
    names = list(map(from_plain, items if isinstance(items, Iterable) and not isinstance(items, str) else [items]))
    try:
        return list(dict.fromkeys(names))
    except TypeError:
        raise InputError(f"{place}: a state must be hashable, as a tuple is: {given!r:.60}") from None


def _has_flags(given: Mapping[Any, Any]) -> bool:
    return bool(given) and all(isinstance(flag, bool | np.bool_) for flag in given.values())


def _has_floats(items: Any) -> bool:
    return items.dtype.kind == "f" if isinstance(items, np.ndarray) else any(isinstance(x, float) for x in items)


def _share(source: str, probability: object) -> float:
    """A positive probability stays positive, however small, since the state is then initial."""
    try:
        value = exact(probability)
    except ValueError as error:
        raise InputError(f"{source}: initial: {error}") from None
    return max(nearest_double(value), 5e-324) if value > 0 else -float(value < 0)


def describe(given: object) -> str | None:
    """A selection in a few words, for a shield's file and for messages. An iterator is left unread."""
    if given is None or isinstance(given, str):
        return given
    if callable(given):
        return f"{FUNCTION} {getattr(given, '__name__', type(given).__name__)}"
    if isinstance(given, Iterator):
        return "the states that were listed"
    items = settled("the selection", given)
    if isinstance(items, Mapping) and _has_flags(items):
        items = [name for name, flag in items.items() if flag]
    with suppress(InputError):  # the states may be Booleans, or else reading them will say what is wrong
        if (mask := as_mask("the selection", items, 0)) is not None:
            where = np.argwhere(mask)
            first = [at[0] if mask.ndim == 1 else tuple(at) for at in where[: _SHOWN + 1].tolist()]
            return _listed(first, len(where))
    if isinstance(items, Mapping | tuple):
        return f"states {items!s:.200}"
    if isinstance(items, set | frozenset):
        items = in_order(items)
    return _listed(items, len(items)) if isinstance(items, Sized) else str(items)


def _listed(names: Any, count: int) -> str:
    return f"states [{some(names, _SHOWN)}]" + f" ({count:,} in all)" * (count > _SHOWN)
