"""The transitions that have been found, by the names of their states, and the model that they make."""

from array import array
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from math import isclose
from typing import Any

import numpy as np

from verishield.gym.extraction.tree import Found, Share
from verishield.gym.extraction.values import equal, merged
from verishield.model.arrays import Ints, marked, positions
from verishield.model.assembly import TERMINAL, UNSAFE, Listing, Rows, assemble
from verishield.model.mdp import MDP, Specification
from verishield.model.rationals import Rationals
from verishield.resources.limits import Limits

SLIVER = Fraction(1, 2**50)
"""The weight of an outcome that only the rounding of a float makes possible. Its probability is no greater."""

Row = list[Found]
"""For each action, the probability of each successor's number with its marks and its reward."""


class Transitions:
    """A state has a number once it is named, and a row once it has been explored."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.names: list[Hashable] = []
        self.spans: dict[int, tuple[int, int]] = {}
        self._cells, self._rewards = array("i"), array("d")
        """Each transition's action, successor, marks and share."""
        self._shares: dict[Share, int] = {}
        self._listed: list[Share] = []

    def __len__(self) -> int:
        return len(self._rewards)

    def number(self, name: Hashable) -> int:
        """That of a state."""
        if (number := self.numbers.setdefault(name, len(self.names))) == len(self.names):
            self.names.append(name)
        return number

    def add(self, state: int, row: Row) -> None:
        """Keep the row of a state."""
        first, shares, cells, rewards = len(self), self._shares, self._cells, self._rewards
        for action, found in enumerate(row):
            for (target, marks, reward), share in found.items():
                if (code := shares.get(share)) is None:
                    code = shares[share] = len(shares)
                    self._listed.append(share)
                cells.extend((action, target, marks, code))
                rewards.append(reward)
        self.spans[state] = first, len(self)

    def row(self, state: int, actions: int) -> Row:
        """That which was kept."""
        row: Row = [{} for _ in range(actions)]
        for at in range(*self.spans[state]):
            action, target, marks, code = self._cells[4 * at : 4 * at + 4]
            row[action][target, marks, self._rewards[at]] = self._listed[code]
        return row

    def reach(self, starts: Sequence[int]) -> Ints:
        """The explored states that episodes from these can be in."""
        cells, found, pending = np.frombuffer(self._cells, np.int32).reshape(-1, 4), set(starts), list(starts)
        while pending:
            own = cells[self._rows_of(pending)[0]]
            pending = list(set(own[own[:, 2] & (UNSAFE | TERMINAL) == 0, 1].tolist()) - found)
            found.update(pending)
        return np.array(sorted(found))

    def _rows_of(self, states: Sequence[int]) -> tuple[Ints, Ints]:
        return positions(np.array([self.spans[state] for state in states]).ravel(), 2 * np.arange(len(states)))

    def model(
        self,
        asked: Specification,
        starts: Mapping[int, float],
        actions: Sequence[Hashable],
        paid: bool,
        numbered: range | None,
        limits: Limits,
    ) -> MDP:
        """A state that only unsafe steps enter is unsafe. `numbered` has all the states that the source can have."""
        going = self.reach(list(starts))
        chosen, start = self._rows_of(going.tolist())
        action, target, marks, code = np.frombuffer(self._cells, np.int32).reshape(-1, 4)[chosen].T
        source, reward = np.repeat(going, np.diff(start)), np.frombuffer(self._rewards)[chosen]
        entered, explored = marked(target[marks & UNSAFE == 0], len(self.names)), marked(going, len(self.names))
        ended = np.flatnonzero(entered & ~explored)  # each keeps its actions, as loops
        loops, ones = np.repeat(ended, len(actions)), np.ones(len(ended) * len(actions), np.int32)
        order = in_order(np.flatnonzero(explored | marked(target, len(self.names))).tolist(), self.names)
        number, names = np.zeros(len(self.names), np.int32), [self.names[state] for state in order]
        number[order], initial = np.arange(len(order)), np.zeros(len(order))
        initial[number[list(starts)]] = list(starts.values())
        used, code = np.unique(code, return_inverse=True)
        shares = [Fraction(*self._listed[share]) or SLIVER for share in used.tolist()]
        rows = Rows.listed(
            number[np.r_[source, loops]],
            np.r_[action, np.tile(np.arange(len(actions), dtype=np.int32), len(ended))],
            number[np.r_[target, loops]],
            np.r_[code, ones * len(shares)].astype(np.int32),
            np.r_[marks, ones * TERMINAL],
        )
        whole = numbered is not None and all(type(name) is int and name in numbered for name in names)
        listing = Listing(
            asked,
            names,
            actions,
            rows,
            Rationals.of([*shares, Fraction(1)]),
            (UNSAFE * ~(entered | explored)[order]).astype(np.uint8),
            initial,
            lambda _: asked.source,
            np.r_[reward, ones * 0.0] if paid and reward.any() and np.isfinite(reward).all() else None,
            sorted(set(numbered or ()) - set(names)) if whole else None,
        )
        return assemble(listing, limits)


def in_order(states: list[int], names: Sequence[Any]) -> list[int]:
    """By name, so that the order does not depend on the search."""
    try:
        return sorted(states, key=names.__getitem__)
    except TypeError:
        return sorted(states, key=lambda state: repr(names[state]))


def difference(left: Row, right: Row) -> tuple[int, bool] | None:
    """An action in which two rows differ, and whether they differ only in their rewards."""
    paying = None
    for action, pair in enumerate(zip(left, right, strict=True)):
        if not equal(*pair):
            if not equal(*(merged(found, lambda outcome: outcome[:2]) for found in pair)):
                return action, False
            means = (sum(outcome[2] * top / bottom for outcome, (top, bottom) in found.items()) for found in pair)
            paying = paying or (None if isclose(*means, abs_tol=1e-12) else (action, True))
    return paying
