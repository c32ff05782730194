"""The controllers of a continuous shield: a table behind an encoder from points to cells, and look-ahead."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from threading import get_ident
from typing import Any, override

import numpy as np

from verishield.errors import InputError
from verishield.model.system import SLACK, TURNS
from verishield.runtime import lookahead
from verishield.runtime.arrays import Library
from verishield.runtime.controller import Controller, Memory, Options
from verishield.runtime.pilot import Chart, Pilot


class _Continuous(Controller):
    """`columns` has the choice of each column of a mask. No risks are known outside the region, so all are offered."""

    def __init__(self, chart: Chart, names: Sequence[Hashable], columns: Sequence[int]) -> None:
        super().__init__(names, self._read)
        self.chart, self._columns = chart, np.array(columns)

    def _read(self, library: Library, states: Any) -> Any:
        xp, names = library.xp, self.chart.system.names
        array = xp.asarray(states, device=library.device)
        if array.ndim != 2 or array.shape[1] != len(names):
            raise InputError(f"states must be rows of {', '.join(names)}, and not of the shape {tuple(array.shape)}")
        if xp.isdtype(array.dtype, "integral"):
            return xp.astype(array, xp.float64 if library.wide else xp.float32)
        if array.dtype not in (xp.float32, xp.float64):
            raise InputError(f"states must be float32 or float64, not {array.dtype}")
        return array

    @override
    def inside(self, node: Any, reached: bool) -> bool:
        return bool(self._allowed(node))

    @override
    def options(self, node: Any, reached: bool, row: int) -> Options:
        return Options(dict.fromkeys(allowed := self._allowed(node), 0.0), allowed)

    @abstractmethod
    def _allowed(self, node: Any) -> list[int]: ...

    def _opening(self, library: Library, nodes: Any, covered: Any) -> Memory[Any]:
        zeros = library.full(nodes, 0)
        return Memory(nodes, covered, zeros, zeros > 0, library.xp.astype(zeros, library.xp.float32))


class GridTable(_Continuous):
    """A node is a cell's number, or one past the last. A step is not compared with its enclosure, as a wrapper's is."""

    @cached_property
    def _tables(self) -> tuple[Any, Any]:
        chart = self.chart
        marks = np.unpackbits(chart.marks, axis=1, count=len(chart.plans), bitorder="little").view(bool)
        masks = np.ones((len(marks) + 1, len(self._columns)), bool)
        inside = np.append(marks[:, self._columns].any(axis=1), False)
        masks[inside] = marks[inside[:-1]][:, self._columns]
        return inside, masks

    @cached_property
    def _cuts(self) -> list[tuple[Any, Any]]:
        """For each variable, in float64 and in float32."""
        sides = self.chart.grid.sides(self.chart.system)
        return [
            (cuts, edges.astype(np.float32)) for (cuts, *_), edges in zip(sides, self.chart.grid.edges, strict=True)
        ]

    def cells(self, library: Library, states: Any) -> Any:
        """The node of each row of encoded states."""
        xp, system, single = library.xp, self.chart.system, states.dtype == library.xp.float32
        cell, known = library.full(states, 0), library.full(states, True)
        for k, (_, low, high) in enumerate(system.variables):
            x, cuts, period = states[:, k], self._cuts[k][single], high - low
            if k in system.periodic:
                reach = period * (TURNS["float32" if single else "float64"] if system.periodic[k] else SLACK)
                known = known & (x >= low - reach) & (x <= high + reach)
                x = xp.where(known, x, low)
                wrapped = x - period * xp.floor((x - low) / period) if system.periodic[k] else x
                x = xp.clip(xp.where((x < low) | (x > high), wrapped, x), low, high)
            place = xp.astype(xp.searchsorted(library.table(cuts), x + 0, side="right"), library.integer) - 1
            known = known & (place >= 0) & (place < len(cuts) - 1) & ~xp.isnan(x)
            cell = cell * (len(cuts) - 1) + place
        return xp.where(known, cell, self.chart.grid.size)

    @override
    def _allowed(self, node: int) -> list[int]:
        return np.flatnonzero(self._tables[1][node] & self._tables[0][node]).tolist()

    @override
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        nodes = self.cells(library, states)
        return self._opening(library, nodes, library.take(self._tables[0], nodes))

    @override
    def _mask(self, library: Library, memory: Memory[Any]) -> Any:
        return library.take(self._tables[1], memory.node)

    @override
    def _step(self, library: Library, memory: Memory[Any], actions: Any, states: Any, terminated: Any) -> Memory[Any]:
        nodes = self.cells(library, states)
        inside = library.take(self._tables[0], nodes)
        inside = inside if self.chart.system.terminal is None else inside | terminated
        kept = memory.guaranteed & self._allows(library, memory, actions) & inside
        return memory._replace(node=nodes, guaranteed=kept, steps=memory.steps + 1)


class LookAhead(_Continuous):
    """A node is a row of float64: the state, whether that came in float32, the mask, and the plan that is kept.

    Proofs run on the processor, so JAX cannot trace them.
    """

    def _rows(self, library: Library, array: Any) -> Any:
        library.require_wide("look-ahead needs float64")
        try:
            return np.asarray(array.cpu() if hasattr(array, "cpu") else array)
        except TypeError:
            raise InputError("look-ahead proves each step on the processor, so it cannot be jitted") from None

    @cached_property
    def _places(self) -> tuple[int, int]:
        count = len(self.chart.system.variables)
        return count, count + 1 + len(self.chart.choices)

    def _pilot(self) -> Pilot:
        """That of this thread. It keeps nothing from one call to the next."""
        pilots: dict[int, Pilot] = vars(self).setdefault("_pilots", {})
        return pilots.get(thread := get_ident()) or pilots.setdefault(thread, Pilot(self.chart))

    def _write(self, node: Any, pilot: Pilot, single: bool) -> None:
        (count, plan), kept = self._places, pilot.plan
        node[:count], node[count], node[count + 1 : plan] = pilot.state, single, pilot.mask
        node[plan : plan + 1 + len(kept)] = len(kept), *kept

    @override
    def _allowed(self, node: Any) -> list[int]:
        return np.flatnonzero(np.asarray(node)[self._places[0] + 1 + self._columns]).tolist()

    @override
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        rows, pilot = self._rows(library, states), self._pilot()
        nodes, covered = np.zeros((len(rows), self._places[1] + 1 + self.chart.depth)), np.zeros(len(rows), bool)
        pilot.read_as(rows.dtype.name)
        for i, pilot.state[:] in enumerate(rows):
            covered[i] = not pilot.start() & lookahead.LOST
            self._write(nodes[i], pilot, rows.dtype == np.float32)
        return self._opening(library, *(library.xp.asarray(x, device=library.device) for x in (nodes, covered)))

    @override
    def _mask(self, library: Library, memory: Memory[Any]) -> Any:
        masks = library.xp.take(memory.node, library.table(self._columns) + self._places[0] + 1, axis=1) > 0
        return masks | ~library.xp.any(masks, axis=1, keepdims=True)

    @override
    def _step(self, library: Library, memory: Memory[Any], actions: Any, states: Any, terminated: Any) -> Memory[Any]:
        before, taken, rows, ended = (self._rows(library, x) for x in (memory.node, actions, states, terminated))
        (count, plan), pilot = self._places, self._pilot()
        nodes, kept = np.zeros_like(before), np.zeros(len(rows), bool)
        for i, node in enumerate(before):
            pilot.read_as("float32" if node[count] else "float64")
            pilot.state[:] = node[:count]
            pilot.start(node[plan + 1 : plan + 1 + int(node[plan])].astype(int).tolist())
            pilot.read_as(rows.dtype.name)
            pilot.state[:], known = rows[i], 0 <= taken[i] < len(self._columns)
            bits = pilot.step(int(self._columns[taken[i]])) if known else pilot.start() | lookahead.UNEXPLAINED
            inside = bits & lookahead.MAY_END if ended[i] else not bits & lookahead.LOST
            kept[i] = inside and not bits & (lookahead.HARMED | lookahead.UNEXPLAINED)
            self._write(nodes[i], pilot, rows.dtype == np.float32)
        nodes, kept = (library.xp.asarray(x, device=library.device) for x in (nodes, kept))
        kept = memory.guaranteed & self._allows(library, memory, actions) & kept
        return memory._replace(node=nodes, guaranteed=kept, steps=memory.steps + 1)
