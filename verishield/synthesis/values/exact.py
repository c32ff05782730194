"""Policy iteration in rationals. A policy is evaluated by state elimination."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from heapq import heapify, heappop, heappush
from itertools import chain
from operator import mul

from flint import fmpq

from verishield.errors import UndecidedError
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.system import System

MAX_BITS = 8_000_000_000

_Row = tuple[dict[int, fmpq], fmpq]
"""The probability of each other state of the component, and the expected value from the states outside it."""


class ExactSolver:
    """Solves one strongly connected component of a system at a time."""

    def __init__(self, system: System, maximise: bool, deadline: Deadline) -> None:
        self.system, self.maximise, self.deadline = system, maximise, deadline
        self._weight = cache(lambda code: fmpq(*system.weights.ratio(code)))
        self._strategy: dict[int, list[Fraction]] = {}
        """Nature's distribution for each choice of the last component."""

    def solve(self, policy: dict[int, int], outside: Callable[[int], Fraction | float]) -> dict[int, Fraction]:
        """The optimal values of the states in `policy`, which is improved in place until it attains them.

        Under uncertainty, this is strategy iteration for nature. Its first strategy has every edge, and it switches
        only where that strictly raises the value, so it never forms an end component.
        """
        given, start = self.system.uncertainty, self.system.choice_start
        if given is None:
            return self._best_response(policy, outside)
        state_of = {c: s for s in policy for c in range(start[s], start[s + 1])}
        self._strategy = {c: given.interior(self._branches(c)) for c in state_of}
        improved = True
        while improved:
            values, improved = self._best_response(policy, outside), False
            for c, chances in self._strategy.items():
                self.deadline.check("the exact solution")
                targets = self.system.target[self._branches(c)].tolist()
                after = [values[t] if t in values else Fraction(outside(t)) for t in targets]
                mean, vertex = given.worst(self._branches(c), after)
                if mean > max(values[state_of[c]], sum(map(mul, chances, after), Fraction())):
                    self._strategy[c], improved = vertex, True
        return values

    def zeroed(self) -> list[int]:
        """The branches of probability 0 under nature's last strategy."""
        pairs = (zip(self._branches(c), chances, strict=True) for c, chances in self._strategy.items())
        return [b for b, chance in chain.from_iterable(pairs) if not chance]

    def _branches(self, c: int) -> range:
        return range(self.system.branch_start[c], self.system.branch_start[c + 1])

    def _best_response(self, policy: dict[int, int], outside: Callable[[int], Fraction | float]) -> dict[int, Fraction]:
        start = self.system.choice_start
        rows = {s: {c: self._row(s, c, policy, outside) for c in range(start[s], start[s + 1])} for s in policy}
        improved = True
        while improved:
            values, improved = self._evaluate({s: rows[s][c] for s, c in policy.items()}), False
            for s, choices in rows.items():
                best = values[s]
                for c, row in choices.items():
                    q = best if c == policy[s] else _value(row, values)
                    if q > best if self.maximise else q < best:
                        best, policy[s], improved = q, c, True
        return {s: Fraction(int(value.p), int(value.q)) for s, value in values.items()}

    def _row(self, s: int, c: int, inside: dict[int, int], outside: Callable[[int], Fraction | float]) -> _Row:
        self.deadline.check("the exact solution")
        inner: dict[int, fmpq] = {}
        gain = mass = fmpq()
        span = slice(self.system.branch_start[c], self.system.branch_start[c + 1])
        for t, weight in zip(self.system.target[span].tolist(), self._chances(c, span), strict=True):
            if t != s and weight:
                mass += weight
                if t in inside:
                    inner[t] = inner.get(t, 0) + weight
                else:
                    gain += weight * fmpq(*outside(t).as_integer_ratio())
        return {t: weight / mass for t, weight in inner.items()}, gain / mass

    def _chances(self, c: int, span: slice) -> list[fmpq]:
        if c in self._strategy:
            return [fmpq(*chance.as_integer_ratio()) for chance in self._strategy[c]]
        return list(map(self._weight, self.system.weight[span].tolist()))

    def _evaluate(self, chosen: dict[int, _Row]) -> dict[int, fmpq]:
        """Eliminate first the states that add the fewest edges, then substitute back."""
        rows, gains = {s: dict(row[0]) for s, row in chosen.items()}, {s: row[1] for s, row in chosen.items()}
        sources: dict[int, set[int]] = {s: set() for s in rows}
        for s, row in rows.items():
            for t in row:
                sources[t].add(s)
        queue, order = [(len(rows[s]) * len(sources[s]), s) for s in rows], []
        heapify(queue)
        bits = 0
        while queue:
            cost, s = heappop(queue)
            if cost < len(rows[s]) * len(sources[s]):
                heappush(queue, (len(rows[s]) * len(sources[s]), s))
                continue
            row, leaves = rows[s], 1 - rows[s].pop(s, fmpq())
            gains[s] /= leaves
            for t in row:
                row[t] /= leaves
                sources[t].discard(s)
            for source in sources[s] - {s}:
                self.deadline.check("the exact solution")
                share = rows[source].pop(s)
                gains[source] += share * gains[s]
                for t, probability in row.items():
                    rows[source][t] = rows[source].get(t, 0) + share * probability
                    sources[t].add(source)
            order.append(s)
            bits += len(row) * gains[s].height_bits() + sum(probability.height_bits() for probability in row.values())
            if bits > MAX_BITS:
                raise UndecidedError(f"the exact solution is past the limit of {MAX_BITS // 8_000_000:,} MB of digits")
            progress.report("Solving exactly", len(order), len(rows))
        values: dict[int, fmpq] = {}
        for s in reversed(order):
            values[s] = _value((rows[s], gains[s]), values)
        return values


def _value(row: _Row, values: dict[int, fmpq]) -> fmpq:
    return sum((probability * values[t] for t, probability in row[0].items()), row[1])
