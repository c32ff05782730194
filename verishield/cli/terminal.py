"""Text, tables and progress bars. rich is imported only when there is a table or a bar to draw."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from verishield.cli.outcome import Grid
from verishield.resources import progress

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE = 0.7
"""Seconds of work before a progress bar appears."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(parts: Iterable[str | Grid], stream: TextIO) -> None:
    """Print lines and tables. Control characters in users' names are shown, not obeyed."""
    for part in parts:
        if isinstance(part, Grid):
            _show_grid(part, stream)
        else:
            print(_inert(part), file=stream)


def _inert(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _show_grid(grid: Grid, stream: TextIO) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in grid.header:
        table.add_column(heading, overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_inert, row))
    width = None if stream.isatty() else 200
    Console(file=stream, width=width, markup=False, emoji=False, highlight=False).print(table)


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


def _start_display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), "{task.completed:,}", TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    display.start()
    return display


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of long work inside the block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    bar = _Bar()
    try:
        with progress.listening(bar):
            yield
    finally:
        if bar.display is not None:
            bar.display.stop()
