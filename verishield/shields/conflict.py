"""Side conditions by name, and what is said when no shield meets them."""

from collections.abc import Hashable
from typing import Any, NamedTuple, override

from verishield.errors import VerishieldError
from verishield.model.names import plain

OBJECTIVES = "most", "maximal"


class Condition(NamedTuple):
    """`kind` is "observe", "never_block" or "keep_reachable"; `subject` is the observation, action or states."""

    kind: str
    subject: Hashable

    @override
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


class ConflictError(VerishieldError):
    """No shield keeps the initial states safe and meets these `conditions`. If `minimal`, each of them is needed."""

    exit_status = 1

    def __init__(self, conditions: tuple[Condition, ...], minimal: bool = True) -> None:
        super().__init__(conditions, minimal)
        self.conditions, self.minimal = conditions, minimal

    @override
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
