"""The checker's own operations on compressed rows, both by running sums. No row may be empty."""

import numpy as np

from verishield.model.arrays import Ints, Mask


def row_of(start: Ints) -> Ints:
    """For each position, its row."""
    steps = np.zeros(start[-1], np.int32)
    steps[start[1:-1]] = 1
    return np.cumsum(steps, out=steps)


def marked_rows(start: Ints, mask: Mask) -> Mask:
    """Whether each row has a marked position."""
    before = np.zeros(len(mask) + 1, np.int32)
    before[1:] = mask
    counts = np.cumsum(before, out=before)[start]
    return counts[1:] > counts[:-1]
