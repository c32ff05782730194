"""A time limit."""

import time

from verishield.errors import InputError, UndecidedError

TIME_LIMIT = 300.0
"""The default, in seconds."""


class Deadline:
    """A number of seconds from now."""

    def __init__(self, seconds: float = TIME_LIMIT) -> None:
        if not seconds > 0:
            raise InputError(f"the time limit must be positive, not {seconds}")
        self.seconds, self._end = seconds, time.monotonic() + seconds

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return max(self._end - time.monotonic(), 0.0)

    @property
    def milliseconds(self) -> int:
        """What remains, as z3 takes it."""
        return int(min(1000 * self.left, 2**31 - 2)) + 1

    def check(self, what: str) -> None:
        """Give up if the time is over."""
        if not self.left:
            raise self.error(what)

    def error(self, what: str) -> UndecidedError:
        """The error for work that ran out of time."""
        return UndecidedError(
            f"{what} did not finish within the time limit of {self.seconds:g} s; --time-limit sets it"
        )
