"""Which attribute makes the states so many, or endless."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from verishield.gym.extraction.keys import plain
from verishield.gym.extraction.signals import InexactError

MOST_GROWTH = 500
"""The limit on how much longer a list or the like can be in one state than in another."""
_ADVICE = "Bound it, or give state= a function that keeps only what matters"


class Growth:
    """Counts the values of each number in the attributes that have these titles, in the keys that it is shown."""

    def __init__(self, titles: Sequence[str], most: int) -> None:
        self.titles, self.most = titles, most
        self._parts: list[set[Hashable]] = [set() for _ in titles]
        self._values: dict[str, set[Any]] = defaultdict(set)
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def check(self, states: Iterable[Sequence[Hashable]]) -> None:
        """Count some more states, each by the keys of its attributes, and refuse if one has gone past a limit."""
        for title, known, parts in zip(self.titles, self._parts, zip(*states, strict=True), strict=False):
            for part in set(parts) - known:
                known.add(part)
                self._count(title, plain(part))
        for path, lengths in self._lengths.items():
            if max(lengths) - min(lengths) > MOST_GROWTH:
                raise InexactError(f"the states are endless, since {path} grows past {max(lengths):,} items. {_ADVICE}")
        for path, values in self._values.items():
            if len(values) > self.most:
                numbers = [value for value in values if isinstance(value, int | float)]
                span = f", from {min(numbers):.6g} to {max(numbers):.6g}" if numbers else ""
                raise InexactError(
                    f"the states seem endless, since {path} takes over {self.most:,} values{span}. {_ADVICE}; "
                    "if it is bounded, raise the limit with limits=Limits(values=...) or --max-values"
                )

    def _count(self, path: str, value: Any) -> None:
        if type(value) is not tuple:
            self._values[path].add(value)
            return
        self._lengths[path].add(len(value))
        for place, inner in enumerate(value):
            self._count(f"{path}[{place if len(value) <= 8 else ':'}]", inner)

    def suspects(self) -> str:
        """The attributes with the most values, for a message."""
        counts = sorted(zip(map(len, self._parts), self.titles, strict=True), reverse=True)[:3]
        return ", ".join(f"{title} has {count:,} values" for count, title in counts if count > 1)
