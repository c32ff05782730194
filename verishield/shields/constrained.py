"""A sure shield that was made under side conditions."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import owners
from verishield.model.conditions import Conditions
from verishield.model.names import plain, some
from verishield.shields.conflict import Condition
from verishield.shields.listed import failure
from verishield.shields.paths import Path
from verishield.shields.sure import SureShield

_NAMED = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConstrainedShield(SureShield):
    """Its W is the states that it lets an agent reach. Its file is that of any sure shield."""

    kind: ClassVar[str] = "constrained"
    certifies: ClassVar[str] = "invariance and the side conditions"
    conditions: Conditions
    objective: str = "most"
    """ "most": no shield that meets the conditions has more pairs. "maximal": none has these pairs and more."""

    @property
    def pairs(self) -> int:
        """How many state-action pairs an agent can come to take. Terminal states have none."""
        layout = self.origin.layout
        return int(np.count_nonzero(self.permitted & ~layout.terminal[owners(layout.choice_start)]))

    def decisions(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The actions that are allowed, where they are offered, for each observation that can occur."""
        layout, seen = self.origin.layout, self.conditions.observations
        if seen is None:
            raise InputError("this shield sees the whole state; ask allowed(state)")
        number = seen.number[owners(layout.choice_start)].astype(np.int64)
        table: dict[int, list[Hashable]] = {}
        for pair in np.unique((number * len(layout.actions) + layout.action)[self.permitted & (number >= 0)]).tolist():
            table.setdefault(pair // len(layout.actions), []).append(layout.actions[pair % len(layout.actions)])
        return {seen.name(observation): tuple(actions) for observation, actions in table.items()}

    @override
    def _beyond_safety(self, state: int, choice: int | None) -> Path:
        """The path may begin elsewhere, or stop short of failure."""
        here = Path.of(self.mdp.layout, [], state)
        if choice is None or not self.winning[state]:
            return here.because("It is safe in itself, but the shield never lets an agent get to this state.")
        conditions, path = self._forced_failure(state, choice)
        named = " and ".join(f"the condition '{condition}'" for condition in conditions)
        if path is not None:
            return path.because(f"It is safe in itself, but by {named}, allowing it would allow this too:", conditions)
        cause = f"It is safe in itself, but it would lead where no decision is both safe and meets {named}."
        return here.because(cause, conditions)

    def _forced_failure(self, state: int, choice: int) -> tuple[tuple[Condition, ...], Path | None]:
        """Allow one more choice, and then all that the conditions demand, until one of those can fail.

        Gives the conditions on the way there and the path to failure, or else all those that were met with.
        """
        mdp, layout, seen = self.mdp, self.mdp.layout, self.conditions.observations
        state_of = owners(layout.choice_start)
        looks = np.arange(mdp.states) if seen is None else seen.number
        decision = looks[state_of].astype(np.int64) * len(layout.actions) + layout.action
        allowed, inside = {*decision[self.permitted].tolist(), int(decision[choice])}, self.winning.copy()
        alike = [] if seen is None else [Condition("observe", seen.name(int(looks[state])))]
        met = dict.fromkeys(alike)
        queue = [(c, tuple(alike)) for c in np.flatnonzero((decision == decision[choice]) & inside[state_of]).tolist()]
        for forced, conditions in queue:
            if path := failure(mdp, self._ranks, int(state_of[forced]), forced):
                return conditions, path
            for after in mdp.target[mdp.branches(forced)].tolist():
                if inside[after] or layout.terminal[after]:
                    continue
                inside[after], own = True, conditions
                if seen is not None:
                    met[looking := Condition("observe", seen.name(int(looks[after])))] = None
                    own = tuple(dict.fromkeys([*conditions, looking]))
                for c in layout.choices(after):
                    kept = [Condition("never_block", a) for a, marks in self.conditions.never_block.items() if marks[c]]
                    met |= dict.fromkeys(kept)
                    if kept or decision[c] in allowed:
                        queue.append((c, tuple(dict.fromkeys([*conditions, kept[0]])) if kept else own))
        return tuple(met)[:_NAMED], None

    @override
    def to_json(self) -> dict[str, Any]:
        data = super().to_json() | {"objective": self.objective, "pairs": self.pairs, "conflict": None}
        if self.conditions.observations is not None:
            data["decisions"] = [{"observation": plain(o), "allowed": plain(a)} for o, a in self.decisions().items()]
        return data

    @override
    def _terms(self) -> dict[str, Any]:
        return {} if self.conditions.observations is None else {"sees": "what the side conditions say is observed"}

    @override
    def describe(self) -> list[str]:
        return [
            "A sure shield under side conditions. It allows nothing in states that it never lets an agent reach.",
            "The solver chose it to allow as much as it could. That is not part of the certificate.",
        ]

    @override
    def summary(self) -> list[str]:
        better = "has more" if self.objective == "most" else "has these and more"
        return [
            f"The shield lets an agent reach {self.winning_states:,} states and {self.pairs:,} state-action pairs. "
            f"No shield that meets the conditions {better}."
        ]

    @override
    def decision_lines(self) -> list[str]:
        decisions = {} if self.conditions.observations is None else self.decisions()
        return [f"On seeing {seen}, allow {some(actions, 12)}" for seen, actions in decisions.items()]
