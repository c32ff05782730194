"""From a formula to an automaton, by progression: a state is what the rest of the run still owes.

What is owed is a disjunction of conjunctions of duties. Of two duties that differ only in their steps, one often
implies the other, and only one is kept: so `G (a => F<=k b)` remembers the nearest deadline, and not all 2^k sets.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from verishield.errors import UndecidedError
from verishield.formats.rules.formula import Formula
from verishield.resources import progress

MAX_STATES = 120_000
MAX_WORK = 2_500_000
"""Roughly the number of duties handled, which bounds the time."""


class _Duty(NamedTuple):
    """`left U[low,high] right` if `until`, and otherwise R."""

    until: bool
    left: Formula
    right: Formula
    low: int
    high: float


_Way = frozenset[_Duty]
_Owed = frozenset[_Way]
_NOTHING: _Owed = frozenset([frozenset()])
_IMPOSSIBLE: _Owed = frozenset()


def automaton(formula: Formula, letters: Sequence[Sequence[bool]]) -> list[list[int]]:
    """Each state's successor under each letter, which gives the atoms' values. State 0 has failed; 1 is the start."""
    steppers = [_Stepper(letter, work) for work in [_Work()] for letter in letters]
    numbers, states = {_IMPOSSIBLE: 0}, list[_Owed]()

    def number(owed: _Owed) -> int:
        if owed not in numbers:
            numbers[owed] = len(numbers) + 1
            states.append(owed)
        return numbers[owed]

    table = [[0] * len(letters), [number(stepper.formula(formula)) for stepper in steppers]]
    for owed in states:
        table.append([number(stepper.after(owed)) for stepper in steppers])
        if len(states) > MAX_STATES:
            raise _too_large(f"has more than the limit of {MAX_STATES:,} states")
        if len(table) % 4096 == 0:
            progress.report("Building the monitor", len(table))
    return table


def _too_large(how: str) -> UndecidedError:
    return UndecidedError(
        f"the rule's monitor {how}. Deadlines that run side by side multiply its size, "
        "and under G each step of a delay, as in F[20,30], can double it"
    )


class _Work:
    def __init__(self) -> None:
        self.left = MAX_WORK

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise _too_large(f"takes more than the limit of {MAX_WORK:,} steps to build")


class _Stepper:
    """What is owed from the next step on, once one letter has been read."""

    def __init__(self, letter: Sequence[bool], work: _Work) -> None:
        self.letter, self.work = letter, work
        self.known: dict[Formula, _Owed] = {}
        self._duty = lru_cache(4096)(self._unrolled)

    def after(self, owed: _Owed) -> _Owed:
        self.work.spend(sum(map(len, owed)))
        return self._any([self._all(map(self._duty, way)) for way in owed])

    def formula(self, f: Formula) -> _Owed:
        if f not in self.known:
            self.work.spend(1)
            if f.op == "atom":
                self.known[f] = _NOTHING if self.letter[f.atom] == f.value else _IMPOSSIBLE
            elif f.op in ("&", "|"):
                self.known[f] = (self._all if f.op == "&" else self._any)(map(self.formula, f.operands))
            else:
                self.known[f] = self._duty(_Duty(f.op == "U", f.operands[0], f.operands[1], f.low, f.high))
        return self.known[f]

    def _unrolled(self, duty: _Duty) -> _Owed:
        until, left, right, low, high = duty
        if high == 0:
            return self.formula(right)
        later = frozenset([frozenset([_Duty(until, left, right, low and low - 1, high - 1)])])
        inner, outer = (self._both, self._either) if until else (self._either, self._both)
        waiting = inner(self.formula(left), later)
        return waiting if low else outer(self.formula(right), waiting)

    def _all(self, parts: Iterable[_Owed]) -> _Owed:
        return reduce(self._both, parts, _NOTHING)

    def _any(self, parts: Iterable[_Owed]) -> _Owed:
        return reduce(self._either, parts, _IMPOSSIBLE)

    def _both(self, a: _Owed, b: _Owed) -> _Owed:
        if not a or b == _NOTHING:
            return a
        if not b or a == _NOTHING:
            return b
        self.work.spend(len(a) * len(b) + sum(map(len, a)) * sum(map(len, b)) // 8)
        return self._weakest({_joined(x, y) for x in a for y in b})

    def _either(self, a: _Owed, b: _Owed) -> _Owed:
        if not b or a == _NOTHING:
            return a
        return b if not a or b == _NOTHING else self._weakest({*a, *b})

    def _weakest(self, ways: set[_Way]) -> _Owed:
        """A way that asks for all that another does is of no use."""
        if len(ways) == 1:
            return frozenset(ways)
        self.work.spend(len(ways) * sum(map(len, ways)))
        return frozenset(x for x in ways if not any(x is not y and all(_covers(x, d) for d in y) for y in ways))


def _joined(x: _Way, y: _Way) -> _Way:
    fresh = [duty for duty in y if not _covers(x, duty)]
    return frozenset([*fresh, *(duty for duty in x if not _covers(fresh, duty))]) if fresh else x


def _covers(duties: Iterable[_Duty], duty: _Duty) -> bool:
    """Whether one of the duties implies this one: U with a narrower window does, and R with a wider."""
    until, left, right, low, high = duty
    for other in duties:
        same = other.right is right and other.left is left and other.until == until
        if same and (low <= other.low and other.high <= high if until else other.low <= low and high <= other.high):
            return True
    return False
