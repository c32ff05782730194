"""What the checker answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, override

from verishield.shields.paths import Path


@dataclass(frozen=True)
class Verdict:
    """Whether the whole claim holds, and in words what was proved or what is wrong."""

    holds: bool
    reason: str
    counterexample: Path | None = None
    parts: Mapping[str, bool | None] = field(default_factory=dict)
    """The parts of the claim, by name. None is for a part that was not claimed."""

    def __bool__(self) -> bool:
        return self.holds

    @property
    def only_misses_starts(self) -> bool:
        """Whether all that fails is that some initial state is not covered."""
        return [part for part, holds in self.parts.items() if holds is not None and not holds] == ["covers_initial"]

    @override
    def __str__(self) -> str:
        path = "" if len(self.counterexample or ()) < 2 else f"\n{self.counterexample}"
        return f"{'Holds' if self.holds else 'Does not hold'}: {self.reason}{path}"

    def to_json(self) -> dict[str, Any]:
        """As `verify --json` prints it."""
        path = None if self.counterexample is None else self.counterexample.to_json()
        return {"holds": self.holds, "counterexample": path, "reason": self.reason, **self.parts}
