"""Loops that draw until they succeed. Their trees are endless, or vast, so their sums are taken in closed form.

The head of a loop is its first draw. If a run comes back there with the same heap and the same live variables, the
attempt changed nothing, and the others share its probability. If only a count of attempts has moved on, or the
iterator of a `for`, then so many attempts are alike until a test of the count flips or the iterator ends. With
probability q for a retry, m such attempts give their other outcomes (1 − q^m)/(1 − q) times, and what follows q^m.
"""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf, isinf
from types import CodeType, FrameType
from typing import Any, NamedTuple, override

from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.extraction.signals import LEARN, InexactError, is_ours, where
from verishield.gym.extraction.tree import AgainError, Found, Node, Tree, add

MOST_ATTEMPTS = 20_000
"""The limit on a loop's own limit, if it has one."""
_IDLE = 500
_ROUNDS, _FEW_ROUNDS, _MANY_WAYS = 12, 3, 2048
"""A draw becomes a head once one run has made it so often, or less often if there have been many runs."""

Fingerprint = Callable[[list[object]], Hashable]
"""From the values of variables to a key for them and the heap together."""
_Test = tuple[str, int, Callable[[Any, Any], Any], Any]


@dataclass
class _Head:
    """A draw in a loop. `first` is the offset at which its statement begins."""

    first: int
    live: list[str]
    fors: frozenset[int]
    counters: set[str] = field(default_factory=set)
    """The variables that seem only to count attempts."""
    tried: set[str] = field(default_factory=set)
    idle: float = 0
    """How often it has been met, if no run has ever come back to it."""


@dataclass
class _Call:
    """What one frame has done in this run."""

    offset: int = -1
    callee: FrameType | None = None
    rounds: Counter[int] = field(default_factory=Counter)
    loops: list[_Loop] = field(default_factory=list)
    passed: list[int] = field(default_factory=list)
    """The offset of each `for` that has asked its iterator, since the first head."""


class _Sight(NamedTuple):
    """A frame at a head."""

    offset: int
    heap: Hashable
    """With the variables that are not whole numbers."""
    numbers: dict[str, int]
    counts: dict[str, int]
    assigned: set[str]
    """The counts that do not come from those at an earlier head."""


class _Retry(NamedTuple):
    """The outcome of a run that came back to a head."""

    loop: _Loop
    counted: bool


class Attempts:
    """Stands for a count of attempts, and tells the loops of each test of it. Any other use shows that it matters."""

    __slots__ = "_call", "_head", "_name", "_tree", "value"

    def __init__(self, tree: Tree, head: _Head, call: _Call, name: str, value: int) -> None:
        self._tree, self._head, self._call, self._name, self.value = tree, head, call, name, value

    def __add__(self, other: object) -> Attempts:
        if type(other) is not int:
            self._matters()
        return Attempts(self._tree, self._head, self._call, self._name, self.value + other)  # type: ignore[operator]

    def __sub__(self, other: Any) -> Attempts:
        return self.__add__(-other)

    def _test(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if type(other) not in (int, float):
            self._matters()
        for loop in self._call.loops:
            loop.tests.add((self._name, self.value, compare, other))
        return compare(self.value, other)

    def __bool__(self) -> bool:
        return bool(self._test(operator.ne, 0))

    def _matters(self, *_: object, **__: object) -> Any:
        self._head.counters.discard(self._name)
        self._tree.stop(AgainError())

    __hash__ = __index__ = __int__ = __float__ = __repr__ = __format__ = __getattr__ = __neg__ = _matters
    __radd__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = _matters
    __rfloordiv__ = __rmod__ = __pow__ = __rpow__ = __and__ = __abs__ = __array_ufunc__ = _matters


for _compare in operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne:
    setattr(Attempts, f"__{_compare.__name__}__", lambda self, other, compare=_compare: self._test(compare, other))

_ATTEMPT, _PROBE, _BEYOND = range(3)


class _Loop(Node):
    """A head on the path. Its branches are one attempt, a probe of how often a `for` retries, and what follows."""

    def __init__(self, tree: Tree, sight: _Sight, passed: int) -> None:
        super().__init__(tree, 3, _Loop)
        self.sight, self.passed, self.place, self.below = sight, passed, tree.at + 1, tree.gather()
        self.line = where()
        self.tests: set[_Test] = set()
        self.step: tuple[dict[str, int], list[int]] | None = None
        """How a retry moves the counts, and which iterator it asks."""
        self.path: list[int] = []
        """The choices of one such retry."""
        self.alike: float = inf
        self.asked: set[int] = set()
        """The first iterator that each other outcome went on to ask."""
        self.probed, self._retry, self._rest = 0, Fraction(), dict[Any, Fraction]()

    @override
    def advance(self, tree: Tree) -> bool:
        if self.choice == _ATTEMPT:
            self._weigh()
        elif self.choice == _PROBE:
            self.alike = min(self.alike, self.probed)
        if self.choice == _BEYOND or (isinf(self.alike) and not (self.step and self.step[1])):
            return self._sum_up()
        self.choice = _PROBE if self.choice == _ATTEMPT and self.step and self.step[1] and self.alike > 1 else _BEYOND
        if self.choice == _BEYOND and self.alike > MOST_ATTEMPTS:
            raise InexactError(
                f"{self.line} is tried up to over {MOST_ATTEMPTS:,} times; lower that, or drop the limit"
            )
        self.below = tree.gather()
        return True

    def _weigh(self) -> None:
        shares = {outcome: Fraction(*share) for outcome, share in self.below.items()}
        if (idle := shares.pop(_Retry(self, False), 0)) == 1:
            raise InexactError(f"the loop around {self.line} can go on for ever, whatever is drawn")
        self._retry = shares.pop(_Retry(self, True), Fraction()) / (1 - idle)
        self._rest, self.below = {outcome: share / (1 - idle) for outcome, share in shares.items()}, {}
        if self.step is not None:
            moves, asks = self.step
            flips = (_flip(value, moves[name], compare, other) for name, value, compare, other in self.tests)
            self.alike = min(self.alike, *flips, inf if self.asked.isdisjoint(asks) else 1)

    def _sum_up(self) -> bool:
        retry, beyond = self._retry, 0 if isinf(self.alike) else self._retry ** int(self.alike)
        if retry == 1 and isinf(self.alike):
            raise InexactError(f"the loop around {self.line} can go on for ever, whatever is drawn")
        times, found = (1 - beyond) / (1 - retry) if retry < 1 else 0, Found()
        for outcome, share in self._rest.items():
            add(found, outcome, *(share * times).as_integer_ratio())
        for outcome, ratio in self.below.items():
            add(found, outcome, *(Fraction(*ratio) * beyond).as_integer_ratio())
        self.close(found)
        return False


def _flip(value: int, step: int, compare: Callable[[Any, Any], Any], other: float) -> float:
    """After how many steps a test of a count first gives another answer."""
    if not step or isinf(other):
        return inf
    near = int((other - value) / step)
    return next(
        (n for n in (1, near, near + 1) if n > 0 and compare(value + n * step, other) != compare(value, other)), inf
    )


@dataclass
class _Forced:
    """The retries that are being replayed."""

    loop: _Loop
    frame: FrameType
    at: int = 0


class Retries:
    """The watcher of a tree."""

    def __init__(self, fingerprint: Fingerprint, tree: Tree) -> None:
        self._tree, self._fingerprint = tree, fingerprint
        self._heads: dict[tuple[CodeType, int], _Head] = {}
        self._codes: set[CodeType] = set()
        self._calls: dict[FrameType, _Call] = {}
        self._forced: _Forced | None = None
        self._floor: FrameType | None = None
        self._tracer: Any = _Head
        """The tracer that was set before ours. Any other value says that ours is not."""

    @property
    def has_heads(self) -> bool:
        """Whether it knows of any loop."""
        return bool(self._codes)

    def begin(self) -> None:
        """A run begins."""
        self._calls, self._forced, self._floor = {}, None, sys._getframe(1)

    def end(self) -> bool:
        """A run has ended. That of a probe does not count."""
        if self._tracer is not _Head:
            sys.settrace(self._tracer)
            self._tracer = _Head
        for call in self._calls.values():
            for loop in call.loops if call.passed else ():
                if type(self._tree.verdict) is not _Retry or self._tree.verdict.loop is not loop:
                    loop.asked.update(call.passed[loop.passed : loop.passed + 1])
        self._calls = {}
        return self._forced is None or self._forced.loop.choice != _PROBE

    def visit(self, count: int) -> int | None:
        """A draw is made. This gives its choice, if that is forced."""
        frames: list[FrameType] = []
        frame = sys._getframe(1)
        while frame is not self._floor and frame.f_back is not None:
            frames.append(frame)
            frame = frame.f_back
        if self._forced is not None and (choice := self._replayed(self._forced, frames, count)) is not None:
            return choice
        for depth in range(len(frames) - 1, 0, -1):
            if (frame := frames[depth]).f_code not in self._codes and (not self._tree.searches or is_ours(frame)):
                continue
            if (call := self._calls.get(frame)) is None:
                self._calls[frame] = call = _Call()
            before, call.offset = call.offset, frame.f_lasti
            if call.callee is frames[depth - 1]:
                continue
            call.callee, head = frames[depth - 1], self._heads.get((frame.f_code, call.offset))
            if head is None:
                self._count(frame, call)
            elif (
                head.idle < _IDLE
                and not head.first <= before < call.offset
                and self._at_head(head, call, frames[: depth + 1])
            ):
                return self._replayed(self._forced, frames, count)  # type: ignore[arg-type]
        return None

    def _count(self, frame: FrameType, call: _Call) -> None:
        call.rounds[call.offset] = rounds = call.rounds[call.offset] + 1
        if rounds < (_ROUNDS if self._tree.ways < _MANY_WAYS else _FEW_ROUNDS) or not self._tree.searches:
            return
        if not call.loops or rounds >= _ROUNDS + len(call.loops):
            flow = flow_of(frame.f_code)
            place = flow.place(call.offset)
            first = flow.instructions[flow.statement(place)].offset
            self._heads[frame.f_code, call.offset] = _Head(first, flow.live(place), flow.loops(place))
            self._codes.add(frame.f_code)
            self._tree.stop(AgainError())

    def _at_head(self, head: _Head, call: _Call, frames: list[FrameType]) -> bool:
        """Put the head on the path, unless the run has come back to it. This says whether retries are now forced."""
        tree, frame = self._tree, frames[-1]
        loop: _Loop = tree.special(_Loop, lambda: self._new_loop(head, call, frames))
        if head.fors and not call.loops:
            self._trace(frame, call)
        counts = loop.sight.counts
        if loop.choice == _BEYOND:
            for outer in call.loops:
                outer.alike = 1
        if loop.choice == _BEYOND and loop.step and not loop.step[1]:
            skipped = {name: count + int(loop.alike) * loop.step[0][name] for name, count in counts.items()}
            self._assign(head, call, frame, skipped)
            call.loops, earlier = [], call.loops
            forced = self._at_head(head, call, frames)
            call.loops[:0] = earlier
            return forced
        self._assign(head, call, frame, counts)
        if loop.choice == _ATTEMPT:
            call.loops.append(loop)
            return False
        self._forced, loop.probed = _Forced(loop, frame), 0
        return True

    def _new_loop(self, head: _Head, call: _Call, frames: list[FrameType]) -> _Loop:
        tree, sight = self._tree, self._sight(head, frames)
        for loop in reversed(call.loops):
            earlier, asks, last = loop.sight, call.passed[loop.passed :], loop is call.loops[-1]
            if earlier[:2] != sight[:2] or not (last or not (head.counters or head.fors)):
                continue
            if earlier.numbers != sight.numbers:
                moved = {name for name, value in sight.numbers.items() if earlier.numbers.get(name) != value}
                if last and moved.isdisjoint(head.tried):
                    head.counters, head.tried = head.counters | moved, head.tried | moved
                    tree.stop(AgainError())
                continue
            if sight.assigned:
                head.counters -= sight.assigned
                tree.stop(AgainError())
            step = {name: count - earlier.counts[name] for name, count in sight.counts.items()}, asks
            if not asks and not any(step[0].values()):
                head.idle = -inf
                tree.stop(_Retry(loop, False))
            between = tree.nodes[loop.place :]
            if len(asks) < 2 and loop.step in (None, step) and (not asks or all(type(n) is Node for n in between)):
                loop.step, loop.path, head.idle = step, loop.path or [node.choice for node in between], -inf
                tree.stop(_Retry(loop, True))
        head.idle += 1
        if head.idle == _IDLE:
            self._codes = {code for (code, _), other in self._heads.items() if other.idle < _IDLE}
            tree.stop(AgainError())
        return _Loop(tree, sight, len(call.passed))

    def _sight(self, head: _Head, frames: list[FrameType]) -> _Sight:
        frame, numbers, counts = frames[-1], {}, {}
        own, others = frame.f_locals, list[object]()
        for name in head.live:
            value = own.get(name, _Head)
            if name in head.counters:
                if type(value) not in (Attempts, int):
                    head.counters.discard(name)
                    self._tree.stop(AgainError())
                counts[name] = value.value if type(value) is Attempts else value
            elif type(value) is int and name not in frame.f_code.co_cellvars + frame.f_code.co_freevars:
                numbers[name] = value
            else:
                others += name, value
        assigned = {name for name in counts if type(own[name]) is int}
        for inner in frames[:-1]:
            if not is_ours(inner):
                others += inner.f_code.co_qualname, inner.f_lasti, *inner.f_locals.values()
        return _Sight(frame.f_lasti, self._fingerprint(others), numbers, counts, assigned)

    def _assign(self, head: _Head, call: _Call, frame: FrameType, counts: Mapping[str, int]) -> None:
        if counts:
            frame.f_locals.update({name: Attempts(self._tree, head, call, name, n) for name, n in counts.items()})

    def _trace(self, frame: FrameType, call: _Call) -> None:
        """Only a tracer sees a `for` ask its iterator."""
        fors = frozenset[int]().union(*(head.fors for (code, _), head in self._heads.items() if code is frame.f_code))

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if event == "opcode" and frame.f_lasti in fors:
                call.passed.append(frame.f_lasti)
            return trace

        frame.f_trace, frame.f_trace_opcodes, frame.f_trace_lines = trace, True, False
        self._tracer = sys.gettrace() if self._tracer is _Head else self._tracer
        sys.settrace(lambda *_: None)

    def _replayed(self, forced: _Forced, frames: list[FrameType], count: int) -> int | None:
        """The next choice of a forced retry, or None after the last."""
        loop, frame = forced.loop, forced.frame
        if forced.at == len(loop.path):
            if loop.choice == _PROBE and not self._is_back(forced, frames):
                self._tree.stop(_PROBE)
            forced.at, loop.probed = 0, loop.probed + 1
            if loop.probed == loop.alike or loop.probed > MOST_ATTEMPTS:
                if loop.choice == _PROBE:
                    self._tree.stop(_PROBE)
                self._forced, self._calls[frame].callee = None, None
                return None
        choice, forced.at = loop.path[forced.at], forced.at + 1
        if choice >= count:
            self._tree.stop(_PROBE if loop.choice == _PROBE else InexactError(f"{loop.line} is unsteady; {LEARN}"))
        return choice

    def _is_back(self, forced: _Forced, frames: list[FrameType]) -> bool:
        loop, frame = forced.loop, forced.frame
        if frame not in frames or frame.f_lasti != loop.sight.offset or loop.step is None:
            return False
        sight = self._sight(self._heads[frame.f_code, frame.f_lasti], frames[: frames.index(frame) + 1])
        asks = self._calls[frame].passed[loop.passed :]
        return sight[:3] == loop.sight[:3] and len(asks) == loop.probed + 1 and asks[-1:] == loop.step[1]
