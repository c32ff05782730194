"""Tells a mask from a list of states, in whatever container it comes.

In Python True is 1, so a mask that is taken for a list selects the states 0 and 1, and drops its hazards.
"""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from operator import lt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.model.arrays import Mask
from verishield.model.names import HIDDEN

_BOOLEANS = bool, np.bool_


def settled(place: str, given: Any) -> Any:
    """Another library's container as a list, a dict or an array, and an iterator as a list that can be read again."""
    if isinstance(given, str | bytes | Mapping | tuple | set | frozenset | range) or callable(given):
        return given
    if hasattr(given, "iloc"):
        return _from_pandas(place, given)
    if hasattr(given, "tocoo") or (isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False))):
        raise InputError(f"{place} is a sparse or a masked array; give a dense one, with every entry")
    if not hasattr(given, "__array__"):
        return list(map(_bare, given)) if isinstance(given, Iterable) else given
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{place} cannot be read as an array: {error}") from None
    return settled(place, array.tolist()) if array.dtype == object or not array.ndim else array


def _bare(item: Any) -> Any:
    return item.tolist() if hasattr(item, "tolist") else item


def _from_pandas(place: str, given: Any) -> Any:
    """A Series of Booleans or floats goes by its index, if that names states. Any other lists states."""
    if given.ndim > 1:
        if given.shape[1] != 1:
            raise InputError(f"{place} is a data frame; give one of its columns, or .to_numpy() if it is a grid")
        given = given.iloc[:, 0]
    index, values = given.index, settled(place, given.to_numpy())
    if index.tolist() == list(range(len(index))):
        return values
    kind, numbered = np.array(values, object if isinstance(values, list) else None).dtype.kind, index.dtype.kind in "iu"
    if kind != "f" and kind != "b" and not any(isinstance(value, _BOOLEANS) for value in values):
        if not numbered and all(map(is_bit, values)):
            raise _zeros_and_ones(place)
        return values
    if (numbered and index.name is None) or not index.is_unique:
        how = "give .to_dict() if the index names the states, or .to_numpy() if they are in order"
        raise InputError(f"{place} is a Series whose index is not 0, 1, 2 and so on; {how}")
    return dict(zip(index.tolist(), map(_bare, values), strict=True))


def flagged(place: str, given: Any) -> Any:
    """`settled`, with a mapping as the states that it maps to true."""
    given = settled(place, given)
    if isinstance(given, _BOOLEANS):
        raise InputError(f"{place} takes states, a mask or a predicate, not {given}")
    if not isinstance(given, Mapping):
        return given
    flags = {name: _bare(flag) for name, flag in given.items()}
    for name, flag in flags.items():
        if not isinstance(flag, Real) or flag != flag:
            raise InputError(f"{place}: the state {name} maps to {flag!r:.60}, which is neither true nor false")
    return {name for name, flag in flags.items() if flag}


def as_mask(place: str, given: Any, example: object) -> Mask | None:
    """A `settled` selection as an array, if it is a mask. `example` is a state, since states may be Booleans too."""
    if isinstance(given, np.ndarray) and given.dtype == bool:
        return given
    if not isinstance(given, np.ndarray | list | tuple | set | frozenset) or _has_booleans(example):
        return None
    items = given.tolist() if isinstance(given, np.ndarray) else list(map(_bare, given))
    if isinstance(given, set | frozenset):
        if any(isinstance(item, _BOOLEANS) for item in items):
            raise InputError(f"{place} is a set of Booleans, which has no order; give a mask as a list or an array")
        return None
    cells = _cells(items)
    flags = [isinstance(cell, _BOOLEANS) for cell in cells]
    if flags and all(flags):
        try:
            return np.array(items, bool)
        except ValueError:
            raise InputError(f"{place} is a mask whose rows differ in length") from None
    if any(isinstance(item, tuple) for item in items) or (isinstance(given, tuple) and isinstance(example, tuple)):
        return None
    if any(flags):
        raise InputError(f"{place} has Booleans and also {cells[flags.index(False)]!r:.60}; a mask has only Booleans")
    if all(map(is_bit, cells)) and (len(cells) > 2 or (len(items) == len(cells) == 2 and cells[0] == cells[1])):
        raise _zeros_and_ones(place)
    return None


def refuse_bits(place: str, given: Any, states: int) -> None:
    """Refuse a 0 or a 1 for each state, even where there are only two."""
    if isinstance(given, np.ndarray | list | tuple) and len(given) == states > 1 and all(map(is_bit, given)):
        raise _zeros_and_ones(place)


def _zeros_and_ones(place: str) -> InputError:
    return InputError(f"{place} could be a mask or states; give a mask the type bool, or states as a set")


def _has_booleans(state: object) -> bool:
    return any(isinstance(cell, _BOOLEANS) for cell in _cells([state]))


def _cells(items: Any) -> list[Any]:
    if not any(isinstance(item, list | tuple) for item in items):
        return list(items)
    return [cell for item in items for cell in (_cells(item) if isinstance(item, list | tuple) else [item])]


def is_bit(cell: object) -> bool:
    """Whether it is 0 or 1, or the NaN by which an array of floats says that one of those is missing."""
    return isinstance(cell, Real) and (cell in (0, 1) or cell != cell)


def entry(place: str, array: NDArray[Any], state: object) -> Any:
    """A state's entry in an array that is indexed by the state: by its number, or its tuple of numbers."""
    index = tuple(map(_number, state)) if isinstance(state, tuple) else (_number(state),)
    if len(index) == array.ndim and min(index) >= 0 and all(map(lt, index, array.shape)):
        return array[index]
    if state in HIDDEN:
        return False
    how = "an array is indexed by the states' numbers, so list the states by name instead"
    raise InputError(f"{place} has the shape {array.shape}, and no entry for the state {state}; {how}")


def _number(part: object) -> int:
    """The number that a state, or a part of one, is or spells; or -1."""
    if type(part) is int:
        return part
    if isinstance(part, str):
        return int(part) if part.isascii() and part.isdecimal() and len(part) < 19 else -1
    return int(part) if isinstance(part, Integral) and not isinstance(part, bool) else -1
