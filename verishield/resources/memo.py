"""A cache of bounded size."""

from typing import Any, override


class Memo[K, V](dict[K, V]):
    """It forgets everything when it is full, and when it is pickled."""

    def __init__(self, room: int = 100_000) -> None:
        self.room = room

    def keep(self, key: K, value: V) -> V:
        """Store a value, and give it back."""
        if len(self) >= self.room:
            self.clear()
        self[key] = value
        return value

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.room,)
