"""Look-ups in constant tables, on the array API. No branch depends on an array's values, so JAX can trace them."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints

_DENSE = 1 << 20
"""So many keys are looked up directly, however few are in use."""
_NARROW = 2**31 - 1
_X64 = "in JAX, call jax.config.update('jax_enable_x64', True) first"


class Library:
    """An array library on one device, with the tables that have been copied there."""

    def __init__(self, xp: Any, device: Any, wide: bool) -> None:
        self.xp, self.device, self.integer = xp, device, xp.int64 if wide else xp.int32
        self.wide = wide
        """Whether it has numbers of 64 bits."""
        self._tables: dict[int, tuple[Any, Any]] = {}

    def table(self, table: Any) -> Any:
        """A numpy array that never changes, as an array of this library."""
        if (kept := self._tables.get(id(table))) is None:
            own = table.astype(np.int64 if self.wide else np.int32, copy=False) if table.dtype.kind in "iu" else table
            with self._outside_any_trace():
                copied = own if self.xp is np else self.xp.asarray(own.copy(), device=self.device)
            kept = self._tables[id(table)] = table, copied
        return kept[1]

    def _outside_any_trace(self) -> Any:
        """A copy that is made while JAX traces a function would be of no use in the next."""
        if self.xp.__name__ != "jax.numpy":
            return nullcontext()
        import jax

        return jax.ensure_compile_time_eval()

    def take(self, table: Any, rows: Any) -> Any:
        """Rows of a table. All must exist."""
        return self.table(table).take(rows, axis=0) if self.xp is np else self.table(table)[rows]

    def full(self, like: Any, value: bool | int) -> Any:
        """One value for each row of an array."""
        kind = self.xp.bool if isinstance(value, bool) else self.integer
        return self.xp.full(like.shape[:1], value, dtype=kind, device=self.device)

    def integers(self, what: str, given: Any, like: Any = None) -> Any:
        """Whole numbers from a caller. With `like`, there must be one for each of its rows."""
        xp, array = self.xp, self._given(what, given, like)
        if array.dtype == self.integer:
            return array
        if not xp.isdtype(array.dtype, ("integral", "bool")):
            raise InputError(f"{what} must be whole numbers, not {array.dtype}")
        numbers = xp.astype(array, self.integer)
        wraps = xp.isdtype(array.dtype, "unsigned integer")
        return xp.where(numbers < 0, xp.iinfo(self.integer).max, numbers) if wraps else numbers

    def flags(self, what: str, given: Any, like: Any) -> Any:
        """A Boolean from a caller for each row of `like`."""
        return self.xp.astype(self._given(what, given, like), self.xp.bool, copy=False)

    def reals(self, what: str, given: Any, like: Any, exact: bool = False) -> Any:
        """A real number from a caller for each row of `like`. One that must be `exact` has 64 bits."""
        array = self._given(what, given, like)
        if exact and array.dtype != self.xp.float64:
            raise InputError(f"{what} must be float64, not {array.dtype}, since rounding could add to a budget; {_X64}")
        return array

    def _given(self, what: str, given: Any, like: Any) -> Any:
        array = self.xp.asarray(given, device=self.device)
        if like is not None and tuple(array.shape) != tuple(like.shape[:1]):
            raise InputError(f"{what} must have the shape ({like.shape[0]},), not {tuple(array.shape)}")
        return array

    def require_wide(self, cause: str) -> None:
        """Refuse a library that would round numbers of 64 bits."""
        if not self.wide:
            raise InputError(f"{cause}; {_X64}")

    def require_room(self, keys: int) -> None:
        """Refuse a library whose integers cannot count this far."""
        if keys > _NARROW:
            self.require_wide("this shield's tables need integers of 64 bits")


class Numpy(Library):
    """The one library that a pickle can hold."""

    def __init__(self) -> None:
        super().__init__(np, None, True)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return Numpy, ()


class Libraries(dict[Any, Library]):
    """Those in which one controller has been used. A pickle holds none."""

    def of(self, array: Any) -> Library:
        """The library of an array. That of a list is numpy."""
        key: tuple[Any, Any, bool] = np, None, True
        if not isinstance(array, np.ndarray) and hasattr(array, "dtype"):
            import array_api_compat as compat

            xp, traced = compat.array_namespace(array), compat.is_jax_array(array)
            key = xp, None if traced else compat.device(array), not traced or xp.result_type(int) == xp.int64
        return self.get(key) or self.setdefault(key, Library(*key))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return Libraries, ()


class Index:
    """Maps rows of whole numbers to `values`, and any other row to `missing`.

    Each column is clipped to one past its range, where no row has a key. Columns are joined into one key for as long as
    that fits 32 bits. The key is then replaced by its rank among those in use, and the next columns are joined to that.
    Columns that are known to be from 0 and below `sizes` need no clipping.
    """

    def __init__(self, columns: Sequence[Ints], values: Ints, missing: int, sizes: Sequence[int] = ()) -> None:
        self._digits: list[tuple[int, int, Ints | None]] = []
        """For each column: its least digit, its number of digits, and any keys to rank before it."""
        key, space, self._room = np.zeros(len(values), np.int64), 1, 0
        self._clips = not sizes
        for place, column in enumerate(columns):
            low, high = (int(column.min()) - 1, int(column.max()) + 1) if len(column) else (0, 0)
            low, high = (0, sizes[place] - 1) if sizes else (low, high)
            size, ranked = high - low + 1, None
            if space * size > _NARROW and space > len(values) + 1:
                ranked, key = np.unique(key, return_inverse=True)
                space = len(ranked) + 1
            self._digits.append((low, size, ranked))
            key, space = key * size + (column.astype(np.int64) - low), space * size
            self._room = max(self._room, space, abs(low), abs(high))
        self._keys = None
        if space > max(_DENSE, 8 * len(values)) and len(values):
            self._keys, key = np.unique(key, return_inverse=True)
            space = len(self._keys) + 1
        self._values = np.full(space, missing, np.int64)
        self._values[key] = values

    def find(self, library: Library, columns: Sequence[Any]) -> Any:
        """The value of each row."""
        library.require_room(self._room)
        key = None
        for column, (low, size, ranked) in zip(columns, self._digits, strict=True):
            digit = library.xp.clip(column, low, low + size - 1) - low if self._clips else column
            key = digit if key is None else _rank(library, ranked, key) * size + digit
        return library.take(self._values, _rank(library, self._keys, key))


def _rank(library: Library, keys: Ints | None, key: Any) -> Any:
    """The place of each key among sorted ones, or their number if it is not there."""
    if keys is None:
        return key
    xp = library.xp
    place = xp.clip(xp.searchsorted(library.table(keys), key), 0, len(keys) - 1)
    return xp.astype(xp.where(library.take(keys, place) == key, place, len(keys)), library.integer, copy=False)
