"""How large a model may grow before it is refused."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path

from verishield.errors import InputError, UndecidedError

MAX_INDEX = 2**31 - 2
"""States, choices and transitions are numbered in 32 bits."""
MAX_HORIZON = 10_000_000

_SMALL = 200_000_000  # no machine is asked about less than this


def check_count(role: str, value: object, least: int) -> None:
    """Refuse anything but a whole number from `least` on."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{role} must be a whole number of at least {least}, not {value!r}")


def check_horizon(horizon: int | None) -> int | None:
    """A horizon that is in range, or none."""
    if horizon is not None:
        check_count("the horizon", horizon, 0)
        if horizon > MAX_HORIZON:
            raise UndecidedError(f"the horizon is past the limit of {MAX_HORIZON:,} steps")
    return horizon


@dataclass(frozen=True)
class Limits:
    """`memory` is in bytes. By default it is 80% of what is free when a model first grows large."""

    states: int = 100_000_000
    memory: int | None = None
    supports: int = 5_000_000
    """The belief supports of a POMDP."""
    values: int = 20_000
    """Those of one number in an explored environment's state, past which it is taken for endless."""

    def __post_init__(self) -> None:
        if self.states < 1 or min(self.supports, self.values) < 1 or (self.memory is not None and self.memory < 1):
            raise InputError("a limit on states, supports, values or memory must be positive")

    def check_model(self, source: str, states: int, choices: int, transitions: int, extra: int = 0) -> None:
        """Refuse a model that is too large to hold and shield. `extra` is the bytes that its reader needs besides."""
        if states > self.states:
            raise UndecidedError(f"{source}: more than the limit of {self.states:,} states; raise it with --max-states")
        if max(states, choices, transitions) > MAX_INDEX:
            raise UndecidedError(f"{source}: more than the limit of {MAX_INDEX:,} states, choices or transitions")
        self.check_memory(f"{source}: {states:,} states", 24 * states + 14 * choices + 12 * transitions + extra)

    def check_memory(self, what: str, size: int) -> None:
        """Refuse `what` if it needs more than the limit."""
        if (self.memory is not None or size > _SMALL) and size > self._memory:
            raise UndecidedError(
                f"{what} would need about {size / 1e6:,.0f} MB, more than the memory limit of "
                f"{self._memory / 1e6:,.0f} MB; --max-memory sets it"
            )

    @cached_property
    def _memory(self) -> int:
        if self.memory is not None:
            return self.memory
        import psutil

        free = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # a container's own limit, which psutil does not see
            free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return int(0.8 * free)
