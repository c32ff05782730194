"""Draws from many small distributions at once, in constant time each, by Walker's alias method."""

from typing import NamedTuple

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, shares
from verishield.native.kernel import Buffer, Kernel


class Sampler(NamedTuple):
    """A draw picks one of its row's slots. Slot i gives `outcome[2i]` under its threshold, else `outcome[2i + 1]`."""

    start: Ints
    threshold: Floats
    outcome: Ints

    @classmethod
    def of(cls, start: Ints, weights: Floats, outcomes: Ints) -> Sampler:
        """Each row gives its outcomes in proportion to their weights."""
        lengths = np.diff(start)
        table = cls(
            start, shares(start, weights) * np.repeat(lengths, lengths), np.repeat(outcomes.astype(np.int32), 2)
        )
        _pair_up.sized(3 * len(weights))(table, len(lengths), np.empty(int(lengths.max()), np.int32))
        return table

    def draw(self, rows: Ints, generator: np.random.Generator) -> Ints:
        """One outcome from each of these rows."""
        scaled = generator.random(len(rows)) * (self.start[rows + 1] - self.start[rows])
        whole = scaled.astype(np.intp)
        slot = self.start[rows] + whole
        drawn: Ints = self.outcome[2 * slot + (scaled - whole >= self.threshold[slot])]
        return drawn

    def walk(self, rows: Ints, steps: int, counted: Mask, generator: np.random.Generator) -> Ints:
        """Where outcomes are rows: move each of `rows` on, in place, and say how many are `counted` after each step."""
        counts, chunk = np.zeros(steps, np.int64), max(1, 65_536 // len(rows))
        uniforms = np.empty(chunk * len(rows))
        for first in range(0, steps, chunk):
            now = min(chunk, steps - first)
            generator.random(out=uniforms[: now * len(rows)])
            _walk.sized(3 * steps * len(rows))(self, rows, len(rows), now, uniforms, counted, counts[first:])
        return counts


@Kernel
def _pair_up(table: Sampler, rows: int, stack: Buffer) -> int:
    """Fill each slot under 1 from a slot over 1. The former are at the stack's bottom, and the latter at its top."""
    threshold = table.threshold
    for row in range(rows):
        size = table.start[row + 1] - table.start[row]
        small, large = 0, size
        for slot in range(table.start[row], table.start[row + 1]):
            if threshold[slot] < 1:
                stack[small] = slot
                small += 1
            else:
                large -= 1
                stack[large] = slot
        while small > 0 and large < size:
            small -= 1
            slot, donor = stack[small], stack[large]
            table.outcome[2 * slot + 1] = table.outcome[2 * donor]
            threshold[donor] -= 1 - threshold[slot]
            if threshold[donor] < 1:
                stack[small] = donor
                small, large = small + 1, large + 1
    return 0


@Kernel
def _walk(
    table: Sampler, rows: Buffer, count: int, steps: int, uniforms: Buffer, counted: Buffer, counts: Buffer
) -> int:
    for step in range(steps):
        total = 0
        for i in range(count):
            first = table.start[rows[i]]
            scaled = uniforms[step * count + i] * (table.start[rows[i] + 1] - first)
            slot = first + int(scaled)
            row = table.outcome[2 * slot + (1 if scaled - int(scaled) >= table.threshold[slot] else 0)]
            rows[i] = row
            total += 1 if counted[row] else 0
        counts[step] = total
    return 0
