"""States as values of variables, from files that list those."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from verishield.model.arrays import Ints
from verishield.model.names import Names, Numbered
from verishield.model.valuations import Valuations, Variable, pack_variables, word_count

MAX_VARIABLES = 10_000
_BOUND = 2**31
BLOCK = 1 << 14
_MIX = 0x5851F42D4C957F2D


def packed(declared: Sequence[Any]) -> tuple[Variable, ...]:
    """`declared` has each name, low, high and whether it is Boolean. None is kept if one is too wide for PRISM."""
    if len({variable[0] for variable in declared}) < len(declared) or len(declared) > MAX_VARIABLES:
        raise ValueError(f"two variables have one name, or there are more than {MAX_VARIABLES:,}")
    if not all(-_BOUND <= low <= high < _BOUND for _, low, high, _ in declared):
        return ()
    return pack_variables([(str(name), int(low), int(high), bool(flag)) for name, low, high, flag in declared])


def valuations(declared: Sequence[Any], count: int, column: Callable[[int, Any], Ints]) -> Names:
    """`column` gives a variable's values in a slice of the states. Without usable variables, they are numbered."""
    if not (variables := packed(declared)):
        return Numbered(count)
    words = np.zeros((count, word_count(variables)), np.int64)
    for first in range(0, count, BLOCK):
        rows = slice(first, first + BLOCK)
        for number, variable in enumerate(variables):
            put(words[rows], variable, column(number, rows))
    return named_by(Valuations(variables, words))


def put(words: Ints, variable: Variable, values: Ints) -> None:
    """Set a variable's bits, which are 0, in each row of words."""
    above = np.subtract(values, variable.low, dtype=np.int64)
    if above.view(np.uint64).max() > variable.high - variable.low:
        raise ValueError(f"{variable.name} is outside its range [{variable.low}..{variable.high}]")
    above <<= variable.shift
    words[:, variable.word] |= above


def named_by(states: Valuations) -> Names:
    """These names, or numbers if two states have the same values."""
    words, keys = states.words, states.words[:, 0].copy()
    for word in words.T[1:]:
        keys = (keys ^ keys >> 29) * _MIX + word
    keys.sort()
    repeats = np.any(keys[1:] == keys[:-1]) and len(np.unique(words, axis=0)) < len(words)
    return Numbered(len(words)) if repeats else states


def from_columns(names: Sequence[str], columns: Sequence[tuple[Ints, Sequence[int]]]) -> Names:
    """Each variable's column is codes and the values that they index. Its range is what occurs."""
    declared = [
        (name, 0, 1, True) if all(isinstance(v, bool) for v in values) else (name, min(values), max(values), False)
        for name, (_, values) in zip(names, columns, strict=True)
    ]
    tables = [np.array(values) for _, values in columns]
    return valuations(declared, len(columns[0][0]), lambda i, rows: tables[i][columns[i][0][rows]])
