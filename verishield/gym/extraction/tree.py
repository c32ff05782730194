"""Runs a piece of the environment's code once for each way through its draws.

The code is run from its start each time. The choices on the present path are replayed, and the last one that has
another branch takes that. Probabilities are pairs of whole numbers, and are never rounded.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from math import gcd
from typing import Any, NoReturn, Protocol, override

from verishield.gym.extraction.signals import LEARN, InexactError, Interrupt, TooManyError, where

Share = tuple[int, int]
"""A probability, as a numerator and a denominator."""
Found = dict[Any, Share]
"""The probability of each outcome. That is 0 for one that only the rounding of a float makes possible."""

MOST_WAYS = 1_000_000
"""The limit on the runs for one state and action, and so on the values of one draw."""
MOST_DRAWS = 2000
_DEEP, _WIDE, _WINDOW = 24, 2048, 64
"""Past so many draws in one run, or so many runs, a loop that retries is looked for, the latter for a while."""


def add(found: Found, outcome: Hashable, top: int, bottom: int) -> None:
    """Give an outcome this much more probability."""
    if (old := found.get(outcome)) is None:
        found[outcome] = top, bottom
    elif old[1] == bottom:
        found[outcome] = old[0] + top, bottom
    else:
        common = gcd(old[1], bottom)
        found[outcome] = old[0] * (bottom // common) + top * (old[1] // common), old[1] // common * bottom


class Node:
    """A place on the path. What lies below it is added to `found`, and is `top / bottom` as likely as what is above."""

    __slots__ = "bottom", "choice", "count", "found", "top", "weights"

    def __init__(self, tree: Tree, count: int, weights: Any) -> None:
        self.choice, self.count, self.weights = 0, count, weights
        self.found, self.top, self.bottom = tree.found, tree.top, tree.bottom

    def advance(self, tree: Tree) -> bool:
        """Take the next branch, if there is one. Here that is the next value of a draw."""
        self.choice = choice = self.choice + 1
        if choice == self.count:
            return False
        tree.found = self.found
        if self.weights is None:
            tree.top, tree.bottom = self.top, self.bottom * self.count
        else:
            tree.top, tree.bottom = self.top * self.weights[choice], self.bottom * self.weights[-1]
        return True

    def close(self, below: Found) -> None:
        """Pass on outcomes that were gathered apart."""
        for outcome, (top, bottom) in below.items():
            add(self.found, outcome, self.top * top, self.bottom * bottom)


class Fork(Node):
    """A test of something that was left out of the state. `agree` gives what all branches do, or raises an error."""

    __slots__ = "agree", "branches"

    def __init__(self, tree: Tree, count: int, agree: partial[Found]) -> None:
        super().__init__(tree, count, Fork)
        self.agree, self.branches = agree, [tree.gather()]

    @override
    def advance(self, tree: Tree) -> bool:
        self.choice += 1
        if self.choice < self.count:
            self.branches.append(tree.gather())
            return True
        self.close(self.agree(self.branches))
        return False


class Watcher(Protocol):
    """Finds the loops that retry. `loops.py` has the one that there is."""

    @property
    def has_heads(self) -> bool:
        """Whether it knows of any."""

    def begin(self) -> None:
        """A run begins."""

    def visit(self, count: int) -> int | None:
        """A draw is made. This gives its choice, if that is forced."""

    def end(self) -> bool:
        """A run has ended. This says whether its outcome counts."""


class AgainError(Exception):
    """The runs for this state and action must begin anew."""


class Tree:
    """Draws call `pick` and tests call `fork`, from within the function that is given to `outcomes`."""

    def __init__(self, watcher: Callable[[Tree], Watcher], tick: Callable[[], None]) -> None:
        self.nodes: list[Node] = []
        self.found: Found = {}
        self.at, self.top, self.bottom, self.runs, self.ways = 0, 1, 1, 0, 0
        self.searches = 0
        """For how many more runs new loops are looked for."""
        self.verdict: Any = None
        """Why the run was interrupted: an error, or else its outcome."""
        self.scratch: dict[Any, Any] = {}
        """What stand-ins keep for the length of a run."""
        self.running = self.watching = self.eager = self.mute = False
        """Whether code runs, and the watcher is told; whether a comparison must give a Boolean, or an error."""
        self.watcher, self._tick, self._most = watcher(self), tick, MOST_WAYS

    def outcomes(self, run: Callable[[], Hashable], most: int = MOST_WAYS) -> Found:
        """The distribution of what `run` gives."""
        self._most, self.running, self.searches = most, True, 0
        try:
            while True:
                with suppress(AgainError):
                    return self._enumerate(run)
        finally:
            self.running = self.mute = False

    def _enumerate(self, run: Callable[[], Hashable]) -> Found:
        self.nodes, self.ways, scratch = (nodes := list[Node]()), 0, self.scratch
        root = self.gather()
        self.watching = self.searches > 0 or self.watcher.has_heads
        while True:
            self.at, self.verdict, watching = 0, None, self.watching
            self.runs, self.ways = self.runs + 1, self.ways + 1
            if scratch:
                scratch.clear()
            if watching:
                self.watcher.begin()
            try:
                outcome = run()
            except Interrupt, Exception:  # the code may have caught the interrupt, and raised something else
                if self.verdict is None:
                    raise
            finally:
                counts = not watching or self.watcher.end()
            if self.verdict is not None and isinstance(outcome := self.verdict, Exception):
                raise outcome
            if counts:
                if self.at != len(nodes):
                    raise self._unsteady()
                add(self.found, outcome, self.top, self.bottom)
            while nodes and not nodes[-1].advance(self):
                nodes.pop()
            if not nodes:
                return root
            if watching and self.searches:
                self.searches -= 1
                self.watching = self.searches > 0 or self.watcher.has_heads
            if not self.runs % 32:
                self._tick()
            if not self.ways % _WIDE:
                self.watching, self.searches = True, max(self.searches, _WINDOW)

    def gather(self) -> Found:
        """Begin to gather outcomes apart, as though the run started here."""
        self.found, self.top, self.bottom = {}, 1, 1
        return self.found

    def pick(self, count: int, weights: Sequence[int] | None = None) -> int:
        """One of `count` choices. `weights` has a whole number for each and then their sum, or else all are alike."""
        if count == 1:
            return 0
        if self.watching and (forced := self.watcher.visit(count)) is not None:
            return forced
        at, nodes = self.at, self.nodes
        self.at = at + 1
        if at < len(nodes):
            if (node := nodes[at]).count != count or node.weights != weights:
                self.stop(self._unsteady())
            return node.choice
        if at >= _DEEP or self.ways + count > self._most:
            self._check_size(count)
        nodes.append(Node(self, count, weights))
        if weights is None:
            self.bottom *= count
        else:
            self.top, self.bottom = self.top * weights[0], self.bottom * weights[-1]
        return 0

    def fork(self, count: int, agree: partial[Found]) -> int:
        """One of `count` branches, which must all come to the same."""
        node: Fork = self.special(Fork, lambda: Fork(self, count, agree))
        return node.choice

    @property
    def tested(self) -> frozenset[str]:
        """The sources of the last test on the present path. They are the first argument of its `agree`."""
        return next((node.agree.args[0] for node in reversed(self.nodes) if isinstance(node, Fork)), frozenset())

    def special(self, kind: type, make: Callable[[], Node]) -> Any:
        """The node at this place of the path, which is made if the path has not been here."""
        if self.at == len(self.nodes):
            self.nodes.append(make())
        node, self.at = self.nodes[self.at], self.at + 1
        if not isinstance(node, kind):
            self.stop(self._unsteady())
        return node

    def stop(self, verdict: object) -> NoReturn:
        """End the run, with an error or an outcome. The first such stands, whatever the code then does."""
        self.verdict = verdict if self.verdict is None else self.verdict
        raise Interrupt

    def refuse(self, deed: str, advice: str = LEARN) -> NoReturn:
        """Give up, since the present line does this."""
        self.stop(InexactError(f"{where()} {deed}; {advice}"))

    def require_few(self, count: int) -> None:
        """Refuse a draw that has too many values."""
        if count > self._most:
            self.too_many()

    def too_many(self) -> NoReturn:
        """Give up, since the runs would be too many."""
        self.stop(TooManyError(f"the draws up to {where()} can go over {self._most:,} ways; {LEARN}"))

    def _check_size(self, count: int) -> None:
        self.require_few(self.ways + count - 1)
        if self.at > MOST_DRAWS:
            self.refuse(f"draws over {MOST_DRAWS:,} times, in a loop that does not come back to where it was")
        if self.at > _DEEP and self.searches <= _WINDOW:
            self.searches = MOST_WAYS
            self.stop(AgainError())

    @staticmethod
    def _unsteady() -> InexactError:
        return InexactError(
            "two runs from one snapshot, with the same draws, went differently. The environment has randomness or "
            "state that cannot be seen, as in a cache, a file or a library written in C"
        )
