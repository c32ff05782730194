"""A kernel is a loop over flat arrays that runs as plain Python until compiling it pays.

Kernels and their helpers keep to what both Python and numba give the same meaning:

- Arguments are ints, floats, one-dimensional arrays, and named tuples of those. The result is an int.
- An array is only indexed, from 0 up. It has no `len`. A Boolean array holds 0 and 1.
- Nothing is allocated and nothing is raised. Nothing is divided by zero. numba cannot type `:=`.
- No integer passes 63 bits, which machine code assumes. Hashes use `wrapped_product`.
"""

import os
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

# Not on first use: after an upgrade, that would bring a newer compiler than the calls below are made for.
from verishield.native import cache

Buffer = Any
"""An array as a kernel sees it: a memoryview in Python, and a bare pointer in machine code."""

LOW_BITS = 2**63 - 1
LOAD_AFTER = 100_000
"""Steps of Python that take about as long as loading machine code from the cache."""


class _Never(int):
    __slots__ = ()


NEVER = _Never(0)
"""An argument of 0 for which machine code is compiled apart, without the branches that it turns off."""


class Kernel[**P]:
    """Decorates a kernel. Call it as `kernel.sized(steps)(arguments)`."""

    def __init__(self, function: Callable[P, int]) -> None:
        self.function = function
        self.steps = 0
        self.compiled: dict[tuple[str, ...], Callable[..., int]] = {}
        self.ask_at: dict[tuple[str, ...], int] = {}

    def sized(self, steps: int) -> Callable[P, int]:
        """The kernel, for a call that makes about `steps` passes through an inner loop."""

        def call(*arguments: P.args, **keywords: P.kwargs) -> int:
            return self.bound(steps, *arguments, **keywords)()

        return call

    def bound(self, steps: int, /, *arguments: P.args, **keywords: P.kwargs) -> Callable[[], int]:
        """A call that is cheap to repeat, for a kernel that stops and goes on. It keeps its arrays alive."""
        if keywords:
            raise TypeError("a kernel takes no keywords")
        leaves = list(_leaves(arguments))
        machine_code = self._machine_code(arguments, tuple(map(_kind, leaves)), steps)
        if machine_code is None:
            return partial(self.function, *map(for_python, arguments))
        words = [x.ctypes.data if isinstance(x, np.ndarray) else for_python(x) for x in leaves]
        call: Any = partial(machine_code, struct.pack("".join("d" if type(x) is float else "q" for x in words), *words))
        call.arrays = leaves
        return call  # type: ignore[no-any-return]

    def _machine_code(
        self, arguments: tuple[object, ...], kinds: tuple[str, ...], steps: int
    ) -> Callable[..., int] | None:
        mode = os.environ.get("VERISHIELD_KERNELS")
        if mode == "python":
            return None
        if kinds not in self.compiled:
            self.steps += 10**12 if mode == "native" else steps
            if self.steps < self.ask_at.get(kinds, LOAD_AFTER):
                return None
            code = cache.machine_code(self.function, arguments, kinds, self.steps)
            if code is None:
                self.ask_at[kinds] = self.steps * 9 // 8  # asking costs more than a small call does
                return None
            self.compiled[kinds] = code
        return self.compiled[kinds]


def prefetch(array: Buffer, index: int) -> None:
    """Hint that `array[index]` is wanted soon. It does something only in machine code."""


def wrapped_product(left: int, right: int) -> int:
    """The low 63 bits of a product."""
    return (left * right) & LOW_BITS


def _leaves(arguments: tuple[object, ...]) -> Iterator[object]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _leaves(argument)
        else:
            yield argument


def _kind(leaf: object) -> str:
    if not isinstance(leaf, np.ndarray):
        return "float" if isinstance(leaf, float | np.floating) else "never" if leaf is NEVER else "int"
    if leaf.ndim != 1 or not leaf.flags.c_contiguous:
        raise TypeError("a kernel takes only flat, contiguous arrays")
    return "B" if leaf.dtype.char == "?" else leaf.dtype.char


def for_python(argument: Any) -> Any:
    """An argument as a kernel's helper takes it when it is called from Python."""
    if isinstance(argument, tuple):
        return type(argument)(*map(for_python, argument))
    if isinstance(argument, np.ndarray):
        return argument.view(_kind(argument)).data
    return float(argument) if isinstance(argument, float | np.floating) else int(argument)
