"""A step counter that matters a little. It stands for all the values that it can have in an episode, at once."""

from typing import Any

import numpy as np

from verishield.gym.extraction.plan import Plan
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import (
    ABSTRACT,
    Count,
    MattersError,
)


class Clocks:
    """Those of one plan."""

    def __init__(self, plan: Plan, tree: Tree) -> None:
        self.plan, self.tree = plan, tree
        self._stand_ins: dict[str, Any] = {}
        self._strays: dict[tuple[int, int], tuple[int, int]] = {}

    def stand_in(self, label: str, value: Any) -> tuple[Any, int]:
        """What stands for a clock, and the places that it may be at, unless it is a real number."""
        clock = self.plan.clocks[label]
        phase = ((value.first if type(value) is Count else value) - clock.first) // clock.step % clock.period
        if clock.period == clock.count:
            return clock.values[phase], 0
        if label not in self._stand_ins:
            self._stand_ins[label] = Count(self.tree, [label], clock.values)
        if (key := f"{label}%{phase}") not in self._stand_ins:
            self._stand_ins[key] = sum(1 << place for place in range(phase, clock.count, clock.period))
        return self._stand_ins[label], self._stand_ins[key]

    def check(self, earlier: dict[str, Any], counts: dict[str, Any], truncated: Any) -> None:
        """A clock must stay among its values for as long as the episode goes on."""
        for label, before in earlier.items():
            after, clock = counts[label], self.plan.clocks[label]
            if type(after) in ABSTRACT and (type(after) is not Count or after.sources != {label}):
                raise MattersError([label])
            if type(after) is not Count or type(before) is not Count:
                stray, over = self._strays_of(label, before, after)
            elif (known := self._strays.get((id(before), id(after)))) is None:
                stray, over = self._strays[id(before), id(after)] = self._strays_of(label, before, after)
            else:
                stray, over = known
            if type(truncated) is Count and truncated.sources == {label}:
                over &= ~sum(places for value, places in truncated.classes if value)
            elif not clock.truncates or truncated is True or truncated is np.True_:
                over = 0
            if (stray | over) & self.tree.scratch.get(frozenset({label}), 1):
                self.plan.strides.pop(label, None)
                raise MattersError([label])

    def _strays_of(self, label: str, before: Any, after: Any) -> tuple[int, int]:
        """The places at which a clock jumps, and those at which it passes its last value."""
        clock = self.plan.clocks[label]
        count = clock.count if Count in (type(before), type(after)) else 1
        olds, news = (each.values if type(each) is Count else [each] * count for each in (before, after))
        moves = list(enumerate(zip(olds, news, strict=True)))
        jumps = (i for i, (old, new) in moves if not clock.first <= new <= old + clock.step or (new - old) % clock.step)
        return sum(1 << i for i in jumps), sum(1 << i for i, (_, new) in moves if new > clock.values[-1])
