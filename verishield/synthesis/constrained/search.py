"""A most permissive shield under side conditions, or a few of them that cannot be met together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.arrays import Mask, row_any
from verishield.model.conditions import Conditions
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.shields.conflict import Condition, ConflictError
from verishield.synthesis.constrained.branching import branch_and_bound
from verishield.synthesis.constrained.problem import Problem
from verishield.synthesis.graph import winning_region
lazy from verishield.synthesis.constrained.maxsmt import best_shield, some_shield

_Item = tuple[str, int | str]
"""One condition: its kind, and its key in `Conditions` or the number of its observation."""


def constrained_choices(mdp: MDP, conditions: Conditions, objective: str, deadline: Deadline, limits: Limits) -> Mask:
    """The choices that the shield allows. Raises ConflictError if there is none."""
    safe = winning_region(mdp.graph, mdp.unsafe)[0]
    if not row_any(mdp.layout.choice_start, safe)[mdp.initial].all():
        raise ConflictError(())
    search = _Search(mdp, safe, conditions, deadline, limits)
    if (found := search.solve(conditions, objective)) is None:
        raise search.conflict()
    return found


@dataclass
class _Search:
    mdp: MDP
    safe: Mask
    conditions: Conditions
    deadline: Deadline
    limits: Limits
    refuted: Sequence[_Item] = ()
    """The fewest conditions that are known to conflict."""

    def solve(self, conditions: Conditions, objective: str | None) -> Mask | None:
        """With no objective, any solution will do."""
        if (problem := Problem.of(self.mdp, self.safe, conditions).narrowed(self.deadline)) is None:
            return None
        if not problem.disputed().any():  # then all that is possible is a solution, and every other is part of it
            return problem.possible
        finished, found = branch_and_bound(problem, objective is not None, self.deadline)
        if finished:
            return found
        found = some_shield(problem, self.deadline, self.limits, maximal=objective == "maximal")
        if objective != "most" or found is None:
            return found
        try:
            return best_shield(problem, self.deadline, self.limits)
        except UndecidedError as error:
            raise UndecidedError(f"{error}. A shield exists, and --objective maximal finds one sooner") from None

    def conflict(self) -> ConflictError:
        """If time runs out, the conditions found so far still conflict."""
        conditions, seen = self.conditions, self.conditions.observations
        items: list[_Item] = [("never_block", word) for word in conditions.never_block]
        items += [("keep_reachable", words) for words in conditions.keep_reachable]
        if seen is not None:
            numbers = seen.number[row_any(self.mdp.layout.choice_start, self.safe) & (seen.number >= 0)]
            shared = numbers[np.bincount(numbers)[numbers] > 1]
            items += [("observe", number) for number in dict.fromkeys(shared.tolist())]
        self.refuted = items
        try:
            size = 4  # few conditions are quick to solve, and the first are those nearest the start
            while size < len(items) and not self._conflicts(items[:size]):
                size *= 4
            needed, minimal = self._needed([], items[:size]), True
        except UndecidedError:
            needed, minimal = list(self.refuted), False
        named = (Condition(kind, seen.name(key) if seen and isinstance(key, int) else key) for kind, key in needed)
        return ConflictError(tuple(named), minimal)

    def _needed(self, kept: list[_Item], items: list[_Item]) -> list[_Item]:
        """Junker's QuickXplain: a minimal part of `items` that conflicts with `kept`, which alone has no conflict."""
        if len(items) <= 1:
            return items
        first, second = items[: len(items) // 2], items[len(items) // 2 :]
        second = [] if self._conflicts(kept + first) else self._needed(kept + first, second)
        return second if second and self._conflicts(kept + second) else self._needed(kept + second, first) + second

    def _conflicts(self, items: list[_Item]) -> bool:
        whole, seen = self.conditions, self.conditions.observations
        if seen is not None:
            numbers = [key for kind, key in items if kind == "observe"]
            seen = replace(seen, number=np.where(np.isin(seen.number, numbers), seen.number, -1))
        never_block = {str(key): whole.never_block[str(key)] for kind, key in items if kind == "never_block"}
        reachable = {str(key): whole.keep_reachable[str(key)] for kind, key in items if kind == "keep_reachable"}
        if self.solve(Conditions(seen, never_block, reachable), None) is not None:
            return False
        self.refuted = min(self.refuted, items, key=len)
        return True
