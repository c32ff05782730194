"""Running z3 under a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import TIMEOUT_MAX, Event, Thread
from typing import Any

from verishield.errors import UndecidedError
from verishield.resources.deadline import Deadline


def satisfiable(solver: Any, what: str, deadline: Deadline) -> bool:
    """Whether the solver's assertions have a model. Unknown is an error, and never an answer."""
    import z3

    deadline.check(what)
    solver.set(timeout=deadline.milliseconds)
    with _insisting(solver.ctx, deadline) if isinstance(solver, z3.Optimize) else nullcontext():
        result = solver.check()
    return decided(result, solver, what, deadline)


def decided(result: Any, solver: Any, what: str, deadline: Deadline) -> bool:
    """Whether the result of a check is sat. Unknown is an error."""
    import z3

    if result != z3.unknown:
        return bool(result == z3.sat)
    reason = solver.reason_unknown()
    if deadline.left < 0.01 or "timeout" in reason:
        raise deadline.error(what)
    if "cancel" in reason or "interrupt" in reason:  # z3 catches Ctrl-C itself
        raise KeyboardInterrupt
    raise UndecidedError(f"{what}: z3 answered unknown ({reason})")


@contextmanager
def _insisting(context: Any, deadline: Deadline) -> Iterator[None]:
    """z3 signals its time-out once, and its optimiser can miss that. So keep interrupting after the deadline."""
    finished = Event()

    def watch() -> None:
        while not finished.wait(min(deadline.left + 0.1, TIMEOUT_MAX)):
            context.interrupt()

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
