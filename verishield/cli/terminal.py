"""Text and tables. rich is imported only when there is a table to draw."""

import re
from collections.abc import Iterable
from typing import TextIO

from verishield.cli.outcome import Grid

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
