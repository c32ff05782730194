"""How long work says how far it has come. It is silent unless a caller is listening, or asks for a bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from rich.progress import Progress

PATIENCE = 0.7
"""Seconds of work before a progress bar appears."""

Listener = Callable[[str, int, int | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(task: str, done: int, total: int | None = None) -> None:
    """Say that `done` units of `task` are finished, out of `total` if that is known."""
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Pass every report made inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class _Bar:
    """One line on standard error for the task that reported last."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.display: Progress | None = None
        self.task = ""

    def __call__(self, task: str, done: int, total: int | None) -> None:
        if self.display is None:
            if time.monotonic() - self.started < PATIENCE:
                return
            self.display = _start_display()
        if task != self.task:
            for old in self.display.task_ids:
                self.display.remove_task(old)
            self.display.add_task(task, total=total)
            self.task = task
        self.display.update(self.display.task_ids[0], completed=done, total=total)


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), "{task.completed:,}", TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.start()
    return display


@contextmanager
def shown() -> Iterator[None]:
    """Show the progress of long work inside the block, in a terminal or a notebook, unless someone is listening."""
    if _listener.get() is not None or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield
        return
    bar = _Bar()
    try:
        with listening(bar):
            yield
    finally:
        if bar.display is not None:
            bar.display.stop()
