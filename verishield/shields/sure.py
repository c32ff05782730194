"""The sure shield of Lemma 1: whatever an agent does within its admissible sets, it is never unsafe."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, override

import numpy as np

from verishield.io.numerals import text_below
from verishield.model.arrays import Ints, Mask, row_any
from verishield.resources.files import StrPath
from verishield.shields.archive import shaped
from verishield.shields.base import CUT_OFF, NOMINAL, FirstMasks
from verishield.shields.listed import WINNING, ListedShield, failure
from verishield.shields.origin import Origin
from verishield.shields.paths import Path
from verishield.shields.registry import Request, kind_of
lazy from verishield.model.pairs import write_choices
lazy from verishield.runtime.controller import Controller


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SureShield(ListedShield):
    """`permitted` marks the choices in the admissible sets G(s). The winning region W is the states that have one.

    `rank`, where there is one, proves that no shield could allow more: unsafe states have rank 0, and each choice
    of any other state outside W has a successor of lower rank.
    """

    kind: ClassVar[str] = "sure"
    certifies: ClassVar[str] = "invariance and maximality"
    permitted: Mask
    rank: Ints | None = None
    engine: str = "table"

    def __post_init__(self) -> None:
        self.permitted.flags.writeable = False

    @cached_property
    def winning(self) -> Mask:
        """Whether each state is in W."""
        return row_any(self.origin.layout.choice_start, self.permitted) if self.rank is None else self.rank == WINNING

    @property
    def winning_states(self) -> int:
        """The size of W, terminal states included."""
        return int(np.count_nonzero(self.winning))

    @property
    @override
    def initial_winning(self) -> bool:
        return bool(self.winning[self.mdp.initial].all())

    def winning_region(self) -> list[Hashable]:
        """The states of W, by name."""
        return [self.origin.layout.states[state] for state in np.flatnonzero(self.winning).tolist()]

    @override
    def allowed(self, state: object) -> tuple[Hashable, ...]:
        layout = self.origin.layout
        index = layout.states.find(state)
        return () if index is None else tuple(layout.action_name(c) for c in layout.choices(index) if self.permitted[c])

    @override
    def why(self, state: object, action: object = None) -> Path | None:
        return self.reason(*self._pair(state, action), None)

    @override
    def why_at_start(self, state: object, action: object, longest: int | None = None) -> Path | None:
        return self.reason(*self._pair(state, action), longest)

    @override
    def why_not_initial(self, longest: int | None = None) -> Path | None:
        return self.reason(int(self.mdp.initial[np.argmin(self.winning[self.mdp.initial])]), None, longest)

    def reason(self, state: int, choice: int | None, longest: int | None) -> Path | None:
        """`why`, by numbers."""
        if self.winning[state] and (choice is None or self.permitted[choice]):
            return None
        return failure(self.mdp, self._ranks, state, choice, longest) or self._beyond_safety(state, choice)

    def _beyond_safety(self, state: int, choice: int | None) -> Path:
        """Why it blocks what the most permissive shield allows."""
        cause = "It is safe in itself: this shield blocks more than safety needs."
        return Path.of(self.mdp.layout, [], state).because(cause)

    @cached_property
    def _ranks(self) -> Ints:
        """Its own, or else those of the most permissive shield."""
        return kind_of("sure").solve(self.mdp, Request({"goal": False})).rank if self.rank is None else self.rank

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        return self._table(actions, numbered, self.permitted)

    @override
    def without_memory(self) -> SureShield:
        return self

    @override
    def write_table(self, path: StrPath) -> None:
        """One row for each allowed pair. Terminal states need none."""
        if self.monitor is not None:
            super().write_table(path)
        write_choices(path, self.origin.layout, self.permitted)

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        ranks = {} if self.rank is None else {"rank": self.rank}
        return {"kind": "sure", "engine": self.engine}, {"permitted": self.permitted, **ranks}

    @staticmethod
    def restored(header: dict[str, Any], arrays: dict[str, Any]) -> SureShield:
        """The inverse of `stored`."""
        origin = Origin.restored(header, arrays)
        rank = shaped(arrays["rank"], np.int32, len(origin.layout.terminal)) if "rank" in arrays else None
        permitted = shaped(arrays["permitted"], bool, len(origin.layout.action))
        return SureShield(origin=origin, permitted=permitted, rank=rank, engine=str(header["engine"]))

    @override
    def to_json(self) -> dict[str, Any]:
        data = {**self.mdp.counts(), **self._json(), "kind": "sure", "winning_states": self.winning_states}
        return data if self.mdp.goal is None else data | {"best_goal": self.best_goal} | self.mdp.caveats("best_goal")

    @override
    def first_masks(self) -> FirstMasks:
        return FirstMasks(self.mdp, self.permitted)

    @override
    def describe(self) -> list[str]:
        return ["Each state has a fixed set of allowed actions."]

    @override
    def summary(self) -> list[str]:
        allowed, offered = (
            np.count_nonzero(self.permitted),
            np.diff(self.mdp.layout.choice_start).sum(where=self.winning),
        )
        return [
            f"Winning region: {self.winning_states:,} states, in which {allowed:,} of {offered:,} choices are allowed."
        ]

    @override
    def losing_words(self) -> tuple[str, str]:
        (headline, lead), starts = super().losing_words(), self.winning[self.mdp.initial]
        where = (
            "the initial state" if len(starts) == 1 else f"{(~starts).sum():,} of the {len(starts):,} initial states"
        )
        return headline.replace("some initial state", where), lead

    @override
    def goal_words(self) -> list[str]:
        if not self.best_goal:
            return [] if self.best_goal is None else [CUT_OFF, "A risk budget (--risk D) may open it."]
        best, nominal = text_below(self.best_goal), self.mdp.uncertainty is not None
        return [f"Best probability of the goal under the shield: {best}{' (nominal)' * nominal}.", *[NOMINAL] * nominal]

    @override
    def _extent(self) -> list[str]:
        vacuous = self.subject is not None and not self.mdp.unsafe.any()
        return [
            f"{self.winning_states:,} of {len(self.winning):,} states winning",
            *["VACUOUS: no state is unsafe"] * vacuous,
        ]
