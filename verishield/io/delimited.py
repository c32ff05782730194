"""What delimited text means: the rows that Python's `csv` reads in it, strictly, with spaces allowed before a cell."""

import csv
import io
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice
from operator import itemgetter
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.io import sources
from verishield.io.headings import Wanted

SEPARATORS = ",;\t|"
HEADER_LINES = 50
"""The header must be among this many lines from the top."""
BLANKS = "".join(map(chr, range(33))) + "\N{NO-BREAK SPACE}"
"""A row whose cells hold only these is empty."""

_BATCH = 500

Rows = tuple[NDArray[np.int32], list[tuple[NDArray[np.int32], list[str]]]]
"""The line on which each row begins; and for each wanted column, each row's code and the text of each code."""
Account = Callable[[int, int], None]
"""Is told how many rows and distinct cells have been read, and raises if they are too many."""


class Header(NamedTuple):
    """The line that names the columns."""

    line: int
    separator: str
    headings: list[str]
    width: int
    """The number of headings, without the blank ones at the end."""


@contextmanager
def opened(path: str) -> Iterator[TextIO]:
    """The text, in which `csv` takes cells of any length. Bytes that are not UTF-8 fail later, if they are wanted."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with sources.opened(path) as stream, io.TextIOWrapper(stream, "utf-8", "surrogateescape", "") as text:
            yield text
    finally:
        csv.field_size_limit(limit)


def read_header(text: TextIO, asked: Wanted) -> Header:
    """Read up to the first line that names every required column under some separator."""
    fewest = list(asked.required)
    for line in range(1, HEADER_LINES + 1):
        content = text.readline().encode().decode("utf-8-sig").rstrip("\r\n")
        for separator in SEPARATORS:
            headings = next(csv.reader([content], delimiter=separator, skipinitialspace=True), [])
            if not (missing := asked.missing(headings)):
                return Header(line, separator, headings, max(i for i, h in enumerate(headings, 1) if h.strip()))
            fewest = min(fewest, missing, key=len)
    raise asked.lacking(text.name, fewest)


def read_rows(text: TextIO, header: Header, wanted: Sequence[int], account: Account) -> Rows:
    """The rows under the header, in the columns at these positions. Short rows are padded, and empty ones left out."""
    rows, lines, codes = _rows(text, header), array("i"), [array("i") for _ in wanted]
    numbers: list[dict[str, int]] = [defaultdict(count().__next__) for _ in wanted]
    while batch := list(islice(rows, _BATCH)):
        lines.extend(map(itemgetter(-1), batch))
        for at, column, number in zip(wanted, codes, numbers, strict=True):
            column.extend(map(number.__getitem__, map(itemgetter(at), batch)))
        account(len(lines), sum(map(len, numbers)))
    for number in numbers:
        "".join(number).encode()  # raises UnicodeError for bytes that were not UTF-8
    return np.asarray(lines), [(np.asarray(c), list(number)) for c, number in zip(codes, numbers, strict=True)]


def _rows(text: TextIO, header: Header) -> Iterator[list[str | int]]:
    """Each row that is not empty, followed by the line on which it begins."""
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True, strict=True)
    line, width = header.line + 1, header.width
    try:
        for row in reader:
            if len(row) != width:
                if "".join(row[width:]).strip(BLANKS):
                    cause = f"more cells than the header's {width}; quote a cell that holds {header.separator!r}"
                    raise InputError(f"{text.name}:{line}: {cause}")
                row += [""] * (width - len(row))
            if "".join(row).strip(BLANKS):
                yield [*row, line]
            line = header.line + 1 + reader.line_num
    except csv.Error as error:
        cause = "the file ends inside a cell" if "end of data" in str(error) else "there is text after a closing quote"
        raise InputError(f"{text.name}:{line}: {cause}; is a quote left open?") from None
