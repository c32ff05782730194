"""A shield's own random numbers."""

from collections.abc import Mapping
from random import SystemRandom

import numpy as np

from verishield.model.arrays import Floats

_SPAWN_KEY = 0x5E1D
_SYSTEM = SystemRandom()


class Stream:
    """Uniform numbers that are independent of those of an environment, or of its spawn, with the same seed.

    With no seed they are the system's, which have no state that a pickled or forked copy could share.
    """

    def __init__(self, seed: int | np.random.Generator | None) -> None:
        self._drawn: list[float] = []
        self._generator = seed.spawn(1)[0] if isinstance(seed, np.random.Generator) else None
        if self._generator is None and seed is not None:
            self._generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_SPAWN_KEY,)))  # type: ignore[arg-type]

    def next(self) -> float:
        """One number."""
        if not self._drawn:
            if self._generator is None:
                return _SYSTEM.random()
            self._drawn = self._generator.random(64).tolist()
        return self._drawn.pop()

    def batch(self, count: int) -> Floats:
        """So many numbers."""
        return (self._generator or np.random.default_rng()).random(count)


def draw(shares: Mapping[int, float], uniform: float) -> int:
    """A key, in proportion to its share. One with no share is never drawn."""
    left, drawn = uniform * sum(shares.values()), -1
    for action, share in shares.items():
        if share > 0 and left >= 0:
            drawn, left = action, left - share
    return drawn
