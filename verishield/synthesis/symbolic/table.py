"""Answers the search's questions by evaluating formulas in every state of a table, which is quicker than a solver.

Nothing here is trusted: the checker asks z3 about the result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from math import prod
from operator import and_, or_
from typing import Any, override

import numpy as np

from verishield.model.evaluation import ArrayEvaluator, Integers
from verishield.model.symbolic import ENGINE
from verishield.model.terms import BOOL, TRUE, State, Term, Values
from verishield.model.valuations import Variable
from verishield.resources.deadline import Deadline

MAX_GRID = 1 << 20
"""The most valuations of the variables that are evaluated outright."""
_MEMORY = 1 << 27


class Table:
    """Some states, as a column for each variable. The columns broadcast together. A set of states is a bit set."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self.shape = np.broadcast_shapes((1,), *[column.shape for column in columns])
        self.everything: int = (1 << prod(self.shape)) - 1
        self._columns = [Integers((int(column.min()), int(column.max())), column) for column in columns]
        self._evaluator = ArrayEvaluator(np.zeros(1, np.int64), np)
        self.widths = [int(np.ptp(column)) + 1 for column in columns]
        self._whole = [np.broadcast_to(column, self.shape).flat for column in columns]
        self._arrays: dict[Term, Any] = {}
        self._sets: dict[Term, int] = {}
        self._bytes = 0

    @classmethod
    def grid(cls, variables: Sequence[Variable]) -> Table | None:
        """All valuations, if they are few. Each variable has an axis, so a formula over a few of them is cheap."""
        ranges = [range(v.low, v.high + 1) for v in variables]
        if prod(map(len, ranges)) > MAX_GRID:
            return None
        axes = np.cumsum([len(values) > 1 for values in ranges])
        return cls([np.array(r).reshape(-1, *[1] * max(n - 1, 0)) for r, n in zip(ranges, axes, strict=True)])

    def first(self, states: int) -> State:
        """A state of a set that has one."""
        return tuple([int(column[states.bit_length() - 1]) for column in self._whole])

    def where(self, term: Term) -> int:
        """The states in which a formula holds."""
        if (states := self._sets.get(term)) is None:
            if term.op in ("&", "|"):
                states = reduce(and_ if term.op == "&" else or_, map(self.where, term.args))
            elif term.op == "!":
                states = self.everything ^ self.where(term.args[0])
            else:
                holds = np.broadcast_to(self._evaluated(term), self.shape).ravel()
                states = int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little")
            self._charge(states.bit_length() // 8)
            self._sets[term] = states
        return states

    def _values(self, term: Term) -> Any:
        if (values := self._arrays.get(term)) is None:
            values = self._evaluated(term)
            self._charge(_size(values))
            self._arrays[term] = values
        return values

    def _evaluated(self, term: Term) -> Any:
        args = list(map(self._values, term.args))
        return self._columns[term.value] if term.op == "var" else self._evaluator.value(term, args)

    def _charge(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MEMORY:
            self._arrays, self._sets, self._bytes = {}, {}, size


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


class Row(Values):
    """The values in the state that a solver finds next. Formulas are looked up, since the table has them already."""

    def __init__(self, solver: TableSolver) -> None:
        super().__init__(solver.table.first(solver.states))
        self._where, self._bit = solver.table.where, 1 << solver.states.bit_length() - 1

    @override
    def __missing__(self, term: Term) -> Any:
        return self._where(term) & self._bit != 0 if term.sort == BOOL else super().__missing__(term)


class TableSolver:
    """A `StateSolver` for the states of a table."""

    def __init__(self, table: Table, deadline: Deadline) -> None:
        self.table, self.deadline, self.states = table, deadline, table.everything

    def assume(self, condition: Term) -> None:
        """From now on, look only where this holds."""
        self.states &= self.table.where(condition)

    @contextmanager
    def assuming(self, condition: Term) -> Iterator[None]:
        """Within the block, look only where this holds."""
        before = self.states
        self.assume(condition)
        try:
            yield
        finally:
            self.states = before

    def find(self, condition: Term = TRUE) -> State | None:
        """A state in which the condition holds, if there is one."""
        return self.find_all_of([condition])

    def find_all_of(self, conditions: Sequence[Term]) -> State | None:
        """`find`, for a conjunction that is not worth keeping."""
        self.deadline.check(ENGINE)
        states = reduce(and_, map(self.table.where, conditions), self.states)
        return self.table.first(states) if states else None

    def possible(self, condition: Term) -> bool:
        """Whether the condition holds in some state."""
        return self.find(condition) is not None
