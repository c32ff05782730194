"""What the source marks unsafe stays unsafe, and what the user names adds to it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from verishield.errors import InputError
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.limits import Limits
lazy from verishield.formats.selection import States

OR = ", or "
_PUNCTUATION = re.compile(r"[,;|\[\]{}()']")


@dataclass(frozen=True)
class Asked:
    """What a reader is asked for. With a rule, something is unsafe whatever the reader finds."""

    unsafe: States
    goal: States
    terminal: States
    initial: States
    only_unsafe: bool
    cut_off: bool
    has_rule: bool
    limits: Limits
    time_limit: float = TIME_LIMIT
    """For exploring an environment."""
    columns: Mapping[str, str] | None = None
    """A table's own heading for each of these columns."""

    @property
    def needs_unsafe(self) -> bool:
        """Whether a model in which nothing is named unsafe is refused."""
        return self.cut_off and not self.has_rule

    @property
    def cuts_at_label(self) -> bool:
        """Whether a label marks unsafe states. In a model that is wanted whole, it stays a mere label."""
        return not self.only_unsafe and (self.cut_off or self.has_rule or self.unsafe is not None)


def unsafe_labels(labels: Iterable[str]) -> list[str]:
    """The labels by which a source marks its hazards. As with a table's columns, letter case does not matter."""
    found = [name for name in labels if "unsafe" in map(str.strip, _PUNCTUATION.split(name.casefold()))]
    if joined := [name for name in found if _PUNCTUATION.search(name)]:
        raise InputError(f"the label {joined[0]!r:.60} is not the label unsafe; put only spaces between labels")
    return found


def either(*words: str | None) -> str | None:
    """Words for what is in any of these sets."""
    return OR.join(filter(None, words)) or None


def require_unsafe(source: str, unsafe: object, how: str) -> None:
    """Refuse a source in which nothing is named unsafe."""
    if unsafe is None:
        raise InputError(f"{source}: nothing is named unsafe; {how}")
