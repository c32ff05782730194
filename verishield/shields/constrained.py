"""A sure shield that was made under side conditions, and what is said when there is none."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from verishield.errors import InputError, VerishieldError
from verishield.model.arrays import owners
from verishield.model.conditions import Conditions
from verishield.model.names import plain
from verishield.shields.paths import Path
from verishield.shields.sure import SureShield

OBJECTIVES = "most", "maximal"
_NAMED = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConstrainedShield(SureShield):
    """Its W is the states that it lets an agent reach. Its file is that of any sure shield."""

    conditions: Conditions
    widest: SureShield
    """The shield that there would be with no conditions. It only explains this one."""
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

    def why_not_initial(self) -> None:
        """Every initial state is in W."""

    def failure(self, state: int, choice: int | None) -> Path | None:
        """The path may begin elsewhere, or stop short of failure: see `blame`."""
        return self._blame(state, choice).path

    def blame(self, state: object, action: object) -> "Blame":
        """Which side conditions block an action, if any do."""
        layout = self.mdp.layout
        index = layout.state_index(state)
        return self._blame(index, layout.choice_index(index, action))

    def _blame(self, state: int, choice: int | None) -> "Blame":
        if self.winning[state] and (choice is None or self.permitted[choice]):
            return Blame("It is allowed.", (), None)
        if path := self.widest.failure(state, choice):
            return Blame("It can lead to failure.", (), path)
        here = Path.of(self.mdp.layout, [], state)
        if choice is None or not self.winning[state]:
            return Blame("It is safe in itself, but the shield never lets an agent get to this state.", (), here)
        conditions, path = self._forced_failure(state, choice)
        named = " and ".join(f"the condition '{condition}'" for condition in conditions)
        if path is not None:
            return Blame(f"It is safe in itself, but by {named}, allowing it would allow this too:", conditions, path)
        cause = f"It is safe in itself, but it would lead where no decision is both safe and meets {named}."
        return Blame(cause, conditions, here)

    def _forced_failure(self, state: int, choice: int) -> "tuple[tuple[Condition, ...], Path | None]":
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
            if not self.widest.permitted[forced]:
                return conditions, self.widest.failure(int(state_of[forced]), forced)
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

    def to_json(self) -> dict[str, Any]:
        data = super().to_json() | {"objective": self.objective, "pairs": self.pairs, "conflict": None}
        if self.conditions.observations is not None:
            data["decisions"] = [{"observation": plain(o), "allowed": plain(a)} for o, a in self.decisions().items()]
        return data


class Condition(NamedTuple):
    """`kind` is "observe", "never_block" or "keep_reachable"; `subject` is the observation, action or states."""

    kind: str
    subject: Hashable

    def __str__(self) -> str:
        sentences = {
            "observe": "one decision in all states that look like {}",
            "never_block": "never block {}",
            "keep_reachable": "keep {} reachable",
        }
        return sentences[self.kind].format(self.subject)

    def to_json(self) -> dict[str, Any]:
        """As `shield --json` prints it."""
        return {"kind": self.kind, "subject": plain(self.subject)}


class Blame(NamedTuple):
    """Why an action is blocked: a sentence, the side conditions that it names, and a path unless it is allowed."""

    cause: str
    conditions: tuple[Condition, ...]
    path: Path | None


class ConflictError(VerishieldError):
    """No shield keeps the initial states safe and meets these `conditions`. If `minimal`, each of them is needed."""

    exit_status = 1

    def __init__(self, conditions: tuple[Condition, ...], minimal: bool = True) -> None:
        super().__init__(conditions, minimal)
        self.conditions, self.minimal = conditions, minimal

    def __str__(self) -> str:
        if not self.conditions:
            return "no shield keeps every initial state safe, even with no side conditions"
        lines = [f"\n  - {condition}" for condition in self.conditions[:20]]
        lines += [f"\n  and {len(self.conditions) - 20:,} more"] * (len(self.conditions) > 20)
        note = "Drop any one, and the rest can be met." if self.minimal else "Time ran out for shortening this list."
        if len(self.conditions) == 1:
            return f"no safe shield meets this condition:{lines[0]}"
        return f"no safe shield meets these conditions together:{''.join(lines)}\n{note}"

    def to_json(self) -> dict[str, Any]:
        """As `shield --json` prints it."""
        conflict = [condition.to_json() for condition in self.conditions]
        return {"conflict": conflict, "conflict_minimal": self.minimal}
