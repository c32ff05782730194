"""How a run of the environment's code is cut short, and how the line that caused it is found."""

import linecache
import sys
from types import FrameType

from verishield.errors import InputError

LEARN = "verishield.learn(env) samples such a simulator instead, if its states are finitely many"

_NOT_THEIRS = "verishield.", "numpy.", "scipy.", "random.", "secrets.", "uuid.", "gymnasium.spaces.", "gymnasium.utils."


class InexactError(InputError):
    """No exact model can be found. The message says why, and what to do."""


class TooManyError(InexactError):
    """One step or reset can go more ways than may be tried."""


class Interrupt(BaseException):
    """Unwinds the environment's code, past any `except Exception` in it."""


def caller() -> FrameType | None:
    """The innermost frame of the environment's own code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_ours(frame):
        frame = frame.f_back
    return frame


def is_ours(frame: FrameType) -> bool:
    """Whether a frame is of this package or of a library, which do not say where in the user's code something is."""
    return f"{frame.f_globals.get('__name__')}.".startswith(_NOT_THEIRS)


def line_of(filename: str, number: int | None) -> str:
    """A place in the source, with its text if that is known."""
    text = linecache.getline(filename, number or 0).strip()
    return f"{filename}:{number}" + f" ({text:.100})" * bool(text)


def where() -> str:
    """The line that the environment's code is at."""
    frame = caller()
    return "a line that is not known" if frame is None else line_of(frame.f_code.co_filename, frame.f_lineno)
