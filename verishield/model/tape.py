"""Arithmetic on real numbers as data: a tree of straight lines, which forks at each comparison."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

ADD, SUBTRACT, MULTIPLY, LEAST, GREATEST, NEGATE, ABSOLUTE, FLOOR, SINE, COSINE = range(10)
SQUARE, RECIPROCAL, ROOT, EXPONENTIAL, LOGARITHM, POWER, ARCTANGENT, TANH, ARCSINE = range(10, 19)
BELOW, AT_MOST, OUTPUT, NO, YES, FAIL = range(19, 25)

MOST_INSTRUCTIONS = 1_000_000
LARGEST = 1e38
"""A number past this may overflow in float32, and so is taken for NaN."""
_DOUBLES: tuple[Callable[..., Any], ...] = (
    *(operator.add, operator.sub, operator.mul, min, max, operator.neg, abs, math.floor, math.sin, math.cos),
    *(lambda x: x * x, lambda x: 1 / x, math.sqrt, math.exp, math.log, math.pow, math.atan, math.tanh, math.asin),
    *(operator.lt, operator.le),
)

type Instruction = tuple[int, int, int, int]


@dataclass(frozen=True)
class Tape:
    """An instruction is `(operation, a, b, c)`. Operands below 0 are `constants[~a]`, and the first others the inputs.

    Arithmetic puts its result in `c`, which is the next operand that is free on its path. An operation of one operand
    has `b == a`, and `POWER` a constant in `b`. A comparison goes on if it holds, and otherwise jumps to `c`. `OUTPUT`
    makes `a` the output `c`. A path ends in `YES`, `NO` or `FAIL`. Each of `entries` is where a tree begins.
    """

    inputs: int
    outputs: int
    constants: tuple[tuple[float, float], ...]
    """Each is a range, which holds the number at any precision."""
    code: tuple[Instruction, ...]
    entries: tuple[int, ...] = (0,)

    def __post_init__(self) -> None:
        """Kernels rely on all that is checked here."""
        if not all(-LARGEST <= low <= high <= LARGEST for low, high in self.constants):
            raise ValueError("a constant is not a range of numbers")
        if len(self.code) > MOST_INSTRUCTIONS or not all(type(x) is int for line in self.code for x in line):
            raise ValueError("the dynamics are too long, or not made of whole numbers")
        at = 0
        for entry in self.entries:
            pending = [(entry, self.inputs)]
            while pending:
                start, free = pending.pop()
                if start != at:
                    raise ValueError("the dynamics are not a tree")
                at = self._after_line(start, free, pending)
        if at != len(self.code):
            raise ValueError("the dynamics have instructions that nothing reaches")

    def _after_line(self, at: int, free: int, pending: list[tuple[int, int]]) -> int:
        given = 0
        while True:
            operation, a, b, c = self.code[at]
            at += 1
            if operation in (NO, YES, FAIL):
                if operation != FAIL and given != self.outputs:
                    raise ValueError("a path lacks an output")
                if operation == NO and self.outputs:
                    raise ValueError("a step ends as a condition does")
                return at
            sound = -len(self.constants) <= min(a, b) and max(a, b) < free
            if operation == OUTPUT:
                sound, given = sound and c == given, given + 1
            elif operation in (BELOW, AT_MOST):
                sound = sound and not given
                pending.append((c, free))
            else:
                paired = b < 0 if operation == POWER else operation < NEGATE or a == b
                sound, free = sound and paired and 0 <= operation < BELOW and c == free, free + 1
            if not sound or given > self.outputs:
                raise ValueError("an instruction is not well formed")

    def evaluate(self, inputs: Sequence[float], entry: int = 0) -> list[float] | bool | None:
        """The outputs in doubles, or a condition's answer, or None if it fails. This is for simulation."""
        values, outputs, at = [*inputs, *self._room], list[float](), self.entries[entry]
        try:
            while (line := self.code[at])[0] <= OUTPUT:
                (operation, a, b, c), at = line, at + 1
                if operation == OUTPUT:
                    outputs.append(values[a])
                elif operation >= BELOW:
                    at = at if _DOUBLES[operation](values[a], values[b]) else c
                else:
                    paired = operation < NEGATE or operation == POWER
                    values[c] = _DOUBLES[operation](values[a], values[b]) if paired else _DOUBLES[operation](values[a])
        except ArithmeticError, ValueError:
            return None
        return None if line[0] == FAIL else outputs or line[0] == YES

    @cached_property
    def _room(self) -> list[float]:
        """For the results, and then the constants from last to first."""
        results = max((line[3] for line in self.code if line[0] < BELOW), default=0)
        return [0.0] * results + [(low + high) / 2 for low, high in reversed(self.constants)]

    def stored(self) -> list[Any]:
        """As JSON data."""
        return [self.inputs, self.outputs, self.constants, self.code, self.entries]

    @classmethod
    def restored(cls, data: list[Any]) -> Self:
        """The inverse of `stored`. Damaged data raises anything."""
        inputs, outputs, constants, code, entries = data
        ranges = tuple((float(low), float(high)) for low, high in constants)
        return cls(int(inputs), int(outputs), ranges, tuple(map(tuple, code)), tuple(map(int, entries)))
