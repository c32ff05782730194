"""Names for the array types, and the few operations on compressed rows that numpy lacks.

Rows are compressed as in scipy: row i is the positions `start[i]` up to `start[i + 1]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def starts(lengths: Ints) -> Ints:
    """The row starts for rows of these lengths."""
    start = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=start[1:])
    return start


def owners(start: Ints) -> Ints:
    """For each position, its row."""
    return np.repeat(np.arange(len(start) - 1, dtype=np.int32), np.diff(start))


def positions(start: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The positions of the given rows, one row after another, and the row starts within that list."""
    lengths = start[rows + 1] - start[rows]
    packed = starts(lengths)
    return np.repeat(start[rows] - packed[:-1], lengths) + np.arange(packed[-1], dtype=np.int32), packed


def find_in_rows(start: Ints, values: Ints, row: Ints, value: Ints) -> Ints:
    """For each i, the first position in the row `row[i]` that holds `value[i]`, or -1. Either of them may be -1."""
    width = int(max(values.max(), value.max(initial=0))) + 2
    keys, wanted = owners(start).astype(np.int64) * width + values, row.astype(np.int64) * width + value
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def marked(indices: Ints, count: int) -> Mask:
    """The mask of this length that holds at these indices."""
    mask = np.zeros(count, bool)
    mask[indices] = True
    return mask


def row_any(start: Ints, mask: Mask) -> Mask:
    """Whether each row has a marked position. No row may be empty."""
    return np.logical_or.reduceat(mask, start[:-1])


def row_sums(start: Ints, values: NDArray[Any]) -> Floats:
    """The sum of each row. No row may be empty."""
    return np.add.reduceat(values, start[:-1], dtype=np.float64)


def code_type(count: int) -> type[np.integer[Any]]:
    """The type of an index into a table of `count` entries. Each further type would be compiled for separately."""
    return np.uint8 if count <= 256 else np.int32


def shares(start: Ints, weights: Floats) -> Floats:
    """Each weight divided by the sum of its row."""
    return weights / np.repeat(row_sums(start, weights), np.diff(start))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """The distinct values, in order. It is several times quicker than `np.unique`, which also imports numpy.ma."""
    ordered = np.sort(values)
    found: NDArray[Any] = ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(values)]]
    return found


def ranked(values: Ints) -> tuple[Ints, Ints]:
    """The distinct integers in order, and each one's place among them. Small ones need no sorting."""
    if values.min() < 0 or values.max() > 4 * len(values):
        return np.unique(values, return_inverse=True)
    present = marked(values, int(values.max()) + 1)
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[values]
