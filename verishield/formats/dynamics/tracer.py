"""Records what a function does to unknown numbers, once for each way through its comparisons, as a `Tape`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar

from verishield.errors import InputError
from verishield.model import tape as op
from verishield.model.system import SLACK, Range, at_any_precision
from verishield.model.tape import Instruction, Tape

MOST_PATHS = 4096
MOST_TESTS = 2000
"""The comparisons on one path."""
MOST_OPERATIONS = 200_000
_PARTIAL = op.RECIPROCAL, op.ROOT, op.EXPONENTIAL, op.LOGARITHM, op.POWER, op.ARCSINE
_ANY = -math.inf, math.inf

type Test = tuple[int, int, int]
type Outcome = Sequence[int] | bool | None
"""The nodes of the next state, or a condition's answer, or None for a failure."""


class Untraceable(BaseException):
    """Why a function cannot be traced. It is no `Exception`, so that the function does not catch it."""


class _Impossible(BaseException):
    """No state within the bounds takes this path."""


class Tracer:
    """A node is an input, a result, or below 0 a constant. `periods` has the inputs that may be any turns away.

    `ranges` only cut off paths, which then fail, so no guarantee depends on them.
    """

    def __init__(self, ranges: Sequence[Range | None], periods: Mapping[int, float]) -> None:
        self.inputs, self.periods, self.refusal = len(ranges), periods, list[Untraceable]()
        self.unwound: set[int] = set()
        """The periodic inputs on whose turn the result was found to depend."""
        self.whole: set[int] = set()
        """The nodes that may be of the type int when the function is called on floats."""
        self.values: dict[int, float] = {}
        self.winding: dict[int, dict[int, float]] = {number: {number: 1.0} for number in periods}
        """For a node that grows with the turns of some inputs: by how much for each unit of them."""
        self._nodes: list[Test] = [(-1, number, number) for number in range(self.inputs)]
        self._known: dict[Test, int] = {}
        self._constants: dict[tuple[Range, float], int] = {}
        self._ranges = {number: given for number, given in enumerate(ranges) if given}
        self._breaks: dict[int, set[int]] = {}
        self._code: list[Instruction] = []
        self._entries: list[int] = []
        self._forced: list[bool] = []
        self._tests: dict[Test, bool] = {}
        self.raising: list[int] = []
        """The results on this path that may not exist. Python raises then, whether or not they are used."""
        self.quiet: list[int] = []
        """The same for numpy, which as a rule gives NaN instead. A selection may discard them."""

    def refuse(self, cause: str) -> Untraceable:
        """The error to raise. It is kept, in case the function catches it."""
        self.refusal.append(Untraceable(cause))
        return self.refusal[-1]

    def constant(self, value: float, ends: Range | None = None) -> int:
        """The node of a number. One that float32 cannot hold fails wherever it is used."""
        if not abs(value) <= op.LARGEST / 2:
            return self.node(op.RECIPROCAL, self.constant(0.0))
        low, high = ends or at_any_precision(value, value)
        if value and abs(value) < 1e-30:
            low, high = sorted((0.0, math.copysign(1e-30, value)))
        node = self._constants.setdefault(((low + 0.0, high + 0.0), value), ~len(self._constants))
        self.values[node], self._ranges[node] = value, (low, high)
        return node

    def node(self, operation: int, a: int, b: int | None = None) -> int:
        """The result of an operation."""
        b = a if b is None else b
        node = self._plain(operation, a, b)
        pair = [x in self.whole or (x < 0 and self.values[x].is_integer()) for x in (a, b)]
        if operation == op.FLOOR or (any(pair) if operation in (op.LEAST, op.GREATEST) else all(pair)):
            self.whole.add(node)
        if operation in _PARTIAL:
            self.raising.append(node)
        if not (wound := self._wound(node, operation, a, b)):
            return node
        return self.slackened(node, wound)

    def slackened(self, node: int, winding: dict[int, float]) -> int:
        """A node, give or take what rounding does to it many turns away."""
        result = self.widened(node, SLACK * sum(abs(rate) * self.periods[number] for number, rate in winding.items()))
        self.winding[result] = winding
        return result

    def widened(self, node: int, reach: float) -> int:
        """A node, give or take so much. It does not grow with any turn."""
        return self._plain(op.ADD, node, self.constant(0.0, (-reach, reach)))

    def modulo(self, node: int, period: float) -> int:
        """A node, on the turn of the periodic inputs that is within their bounds. Whole periods are taken off later."""
        if node not in self.winding:
            return node
        result = self.widened(node, SLACK * period / 64)
        self._breaks.setdefault(result, set()).update(self._misfits(node, period))
        return result

    def _plain(self, operation: int, a: int, b: int) -> int:
        if (key := (operation, a, b)) not in self._known:
            if len(self._nodes) > MOST_OPERATIONS:
                raise self.refuse(f"it takes more than the limit of {MOST_OPERATIONS:,} operations")
            self._ranges[len(self._nodes)] = _rough(operation, self._ranges.get(a, _ANY), self._ranges.get(b, _ANY))
            self._known[key] = len(self._nodes)
            self._nodes.append(key)
        return self._known[key]

    def _wound(self, node: int, operation: int, a: int, b: int) -> dict[int, float]:
        left, right = self.winding.get(a, {}), self.winding.get(b, {})
        if operation in (op.ADD, op.SUBTRACT):
            sign = 1 if operation == op.ADD else -1
            return {k: rate for k in left | right if (rate := left.get(k, 0) + sign * right.get(k, 0))}
        if operation == op.NEGATE or (operation == op.MULTIPLY and min(a, b) < 0):
            factor = -1 if operation == op.NEGATE else self.values[min(a, b)]
            return {k: rate * factor for k, rate in (left | right).items() if factor}
        if left or right:
            turning = operation in (op.SINE, op.COSINE)
            self._breaks[node] = self._misfits(a, math.tau) if turning else {*left, *right}
        return {}

    def _misfits(self, node: int, period: float) -> set[int]:
        """The inputs of which one turn does not move a node by whole periods."""
        turns = {number: rate * self.periods[number] / period for number, rate in self.winding[node].items()}
        errors = {number: abs(count - round(count)) / abs(count) for number, count in turns.items()}
        if any(1e-15 < error < 1e-3 for error in errors.values()):
            raise self.refuse(f"a periodic variable's bounds are nearly, but not quite, {period!r} apart; use math.pi")
        return {number for number, error in errors.items() if error > 1e-15}

    def holds(self, operation: int, a: int, b: int) -> bool:
        """The answer to a comparison on the present path."""
        if (test := (operation, a, b)) in self._tests:
            return self._tests[test]
        if (depth := len(self._tests)) >= MOST_TESTS:
            raise self.refuse(f"one way through it has more than the limit of {MOST_TESTS:,} comparisons")
        self._tests[test] = answer = self._forced[depth] if depth < len(self._forced) else True
        lesser, greater = (self._ranges.get(node, _ANY) for node in ((a, b) if answer else (b, a)))
        if lesser[0] > greater[1]:
            raise _Impossible
        return answer

    def trace(self, function: Callable[[], Outcome]) -> None:
        """Add the tree of a function, as the tape's next entry."""
        code, slots, forks, paths = self._code, dict[int, int](), list[tuple[int, int, int]](), 0
        self._entries.append(len(code))
        self._forced, earlier = [], list[Test]()
        while True:
            outcome, shared = self._run(function), len(self._forced)
            if (tests := list(self._tests))[:shared] != earlier[:shared]:
                raise self.refuse("it does not do the same each time that it is called")
            if (paths := paths + (outcome is not None)) > MOST_PATHS or len(code) > op.MOST_INSTRUCTIONS // 2:
                raise self.refuse(
                    f"its comparisons give more than the limit of {MOST_PATHS:,} ways, or too long a tape; "
                    "min, max, abs and clip do not fork"
                )
            for depth, (operation, a, b) in enumerate(tests[shared:], shared):
                self.unwound.update(self.winding.get(a, ()), self.winding.get(b, ()))
                first, second = self._emit([a, b], slots)
                forks.append((depth, len(code), len(slots)))
                code.append((operation, first, second, 0))
            if outcome is not None:
                self._emit(self.raising + self.quiet, slots)
            if isinstance(outcome, Sequence):
                code += [(op.OUTPUT, slot, slot, k) for k, slot in enumerate(self._emit(outcome, slots))]
            code.append((op.FAIL if outcome is None else op.YES if outcome else op.NO, 0, 0, 0))
            if not forks:
                return
            depth, at, size = forks.pop()
            code[at], earlier = (*code[at][:3], len(code)), tests
            self._forced = [*list(self._tests.values())[:depth], False]
            while len(slots) > size:
                slots.popitem()

    def _run(self, function: Callable[[], Outcome]) -> Outcome:
        self._tests, self.raising, self.quiet = {}, [], []
        try:
            outcome = function()
        except _Impossible, AssertionError:
            outcome = None
        if self.refusal:
            raise self.refusal[0]
        return outcome

    def _emit(self, wanted: Sequence[int], slots: dict[int, int]) -> list[int]:
        """Work out what is not yet known on this path. So a result is made only after the comparisons that guard it."""
        needed, pending = set[int](), list(wanted)
        while pending:
            if (node := pending.pop()) >= self.inputs and node not in slots and node not in needed:
                needed.add(node)
                pending += self._nodes[node][1:]
        for node in sorted(needed):
            operation, a, b = self._nodes[node]
            slots[node] = self.inputs + len(slots)
            self._code.append((operation, slots.get(a, a), slots.get(b, b), slots[node]))
            self.unwound.update(self._breaks.get(node, ()))
        return [slots.get(node, node) for node in wanted]

    def tape(self, outputs: int) -> Tape:
        """All that was traced."""
        try:
            constants = tuple(ends for ends, _ in self._constants)
            return Tape(self.inputs, outputs, constants, tuple(self._code), tuple(self._entries))
        except ValueError as error:
            raise InputError(str(error)) from None


tracing: ContextVar[Tracer] = ContextVar("tracing")
"""The one that is at work."""


def _rough(operation: int, a: Range, b: Range) -> Range:
    """A generous range for a result."""
    if operation in (op.SINE, op.COSINE, op.TANH):
        return -1.01, 1.01
    if operation in (op.LEAST, op.GREATEST):
        pick = min if operation == op.LEAST else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if operation > op.NEGATE or not math.isfinite(sum(map(abs, a + b))):
        return _ANY
    ends = [(x + y, x - y, x * y, 0, 0, -x)[operation] for x in a for y in b]
    margin = 1e-4 * max(map(abs, ends if operation == op.MULTIPLY else a + b))
    return min(ends) - margin, max(ends) + margin
