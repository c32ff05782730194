"""Tables as people save them, in CSV or Parquet. Models, shields, policies and logs are all read here."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.io import delimited
from verishield.io.headings import Wanted
from verishield.io.numerals import parse_number, ungrouped
from verishield.io.sources import Frame, is_packed
from verishield.resources import progress
from verishield.resources.files import StrPath, replacing
from verishield.resources.limits import Limits
lazy from verishield.io import parquet, regular

LARGE = 2_000_000
"""From this many bytes of CSV on, pyarrow saves more time than importing it takes."""

_BLOCK = 1 << 16
_FORMULA = re.compile(r"'*(?:[=+@\t\r]|-(?![0-9]+$))")
_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "x"], True) | dict.fromkeys(["", "false", "f", "no", "n"], False)


@dataclass(frozen=True)
class Column:
    """Row i holds the text `values[codes[i]]`. Values are distinct, in order of first appearance."""

    codes: NDArray[np.int32]
    values: list[str]
    floats: NDArray[Any] | None = None
    """The values themselves, in a Parquet column of floats."""


@dataclass(frozen=True)
class Table:
    """The rows of a file that are not empty, by column."""

    path: str
    separator: str
    header_line: int
    columns: dict[str, Column]
    records: NDArray[np.integer[Any]]
    """The line on which each row begins. In a Parquet file, which has no separator, it is the row's number."""
    ignored: Sequence[str] = ()
    """The headings of the other columns."""

    def __len__(self) -> int:
        return len(self.records)

    def place(self, row: int) -> str:
        """`file:line` of a row."""
        return f"{self.path}{':' if self.separator else ': row '}{self.records[row]}"

    def parse[T](self, name: str, parser: Callable[[str], T]) -> list[T]:
        """`parser` applied to each distinct value of a column. Its ValueError is reported with the line."""
        parsed: list[T] = []
        try:
            parsed.extend(map(parser, self.columns[name].values))
        except ValueError as error:
            raise self._error(name, len(parsed), error) from None
        return parsed

    def _error(self, name: str, code: int, cause: ValueError) -> InputError:
        return InputError(f"{self.place(int(np.argmax(self.columns[name].codes == code)))}: column {name}: {cause}")

    def names(self, name: str) -> list[str]:
        """The distinct values of a column that may have no empty cell."""
        return self.parse(name, _filled)

    def coded(self, name: str) -> tuple[list[str], NDArray[np.int32]]:
        """`names`, and each row's index in them."""
        return self.names(name), self.columns[name].codes

    def number(self, name: str, code: int, empty: Fraction | None = None) -> Fraction:
        """The exact number for one distinct value of a column. An empty cell is `empty`, if that is given."""
        text = self.columns[name].values[code]
        try:
            return cell_number(text) if text or empty is None else empty
        except ValueError as error:
            raise self._error(name, code, error) from None

    def flags(self, name: str) -> NDArray[np.bool_]:
        """Yes or no for each row. A column that is absent is all no."""
        if name not in self.columns:
            return np.zeros(len(self), bool)
        return np.array(self.parse(name, _flag), bool)[self.columns[name].codes]


def is_parquet(path: StrPath) -> bool:
    """Whether a file's name says that it is Parquet."""
    return str(path).lower().endswith(".parquet")


def read_table(
    path: StrPath,
    required: Sequence[str],
    optional: Sequence[str] = (),
    limits: Limits | None = None,
    prefix: str | None = None,
    harmless: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Table:
    """Read the columns that are `Wanted`."""
    try:
        reader = _read_parquet if is_parquet(path) or isinstance(path, Frame) else _read_csv
        return reader(os.fspath(path), Wanted(required, optional, prefix, harmless, aliases or {}), limits or Limits())
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as 'CSV UTF-8'") from None


def write_table(path: StrPath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. In CSV, text that a spreadsheet would run gets a leading `'`, which reading removes."""
    if is_parquet(path):
        columns = list(zip(*rows, strict=True)) or [()] * len(header)
        write_columns(path, dict(zip(header, map(list, columns), strict=True)))
    else:
        _write_csv(path, header, ([_escaped(c) if isinstance(c, str) else c for c in row] for row in rows))


def write_columns(path: StrPath, columns: Mapping[str, Any]) -> None:
    """As `write_table`. A column is an array of numbers, or the pair of codes and the values that they index."""
    if is_parquet(path):
        return parquet.write_columns(path, columns)
    cells = map(chain.from_iterable, map(_blocks, columns.values()))
    return _write_csv(path, list(columns), zip(*cells, strict=True))


def _blocks(column: Any) -> Iterator[list[object]]:
    """The cells of a column, a few at a time. Booleans become 0 and 1."""
    coded = isinstance(column, tuple)
    codes, texts = (column[0], np.array(list(map(_escaped, column[1])), object)) if coded else (column, column)
    for block in np.split(codes, range(_BLOCK, len(codes), _BLOCK)):
        yield (texts[block] if coded else block.view(np.uint8) if block.dtype == bool else block).tolist()


def _escaped(text: str) -> str:
    """Text as a CSV cell holds it, so that a spreadsheet does not run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _write_csv(path: StrPath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
        writer = csv.writer(text, delimiter="\t" if str(path).lower().endswith(".tsv") else ",", lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
        text.detach()


def _read_csv(path: str, asked: Wanted, limits: Limits) -> Table:
    size, rows = Path(path).stat().st_size, None
    limits.check_memory(path, 2 * size)

    def account(done: int, distinct: int) -> None:
        limits.check_memory(f"{path}: {done:,} rows", size + 12 * len(wanted) * done + 300 * distinct)
        progress.report("Reading rows", done)

    with delimited.opened(path) as text:
        header = delimited.read_header(text, asked)
        wanted, ignored = asked.positions(f"{path}:{header.line}", header.headings)
        if size >= LARGE and not is_packed(path):
            start = text.tell()
            rows = regular.read_rows(text, header, list(wanted.values()), account)
            text.seek(start)
        lines, cells = rows or delimited.read_rows(text, header, list(wanted.values()), account)
    columns = {name: _merged(codes, _unescaped(texts)) for name, (codes, texts) in zip(wanted, cells, strict=True)}
    return Table(path, header.separator, header.line, columns, lines, ignored)


def _unescaped(cells: list[str]) -> list[str]:
    """Cells without the spaces around them, or the `'` that escapes a formula."""
    return [text[1:] if text[:1] == "'" and _FORMULA.match(text) else text for text in map(str.strip, cells)]


def _read_parquet(path: str, asked: Wanted, limits: Limits) -> Table:
    header, read = parquet.frame_columns(path, path.data) if isinstance(path, Frame) else (parquet.headings(path), None)
    wanted, ignored = asked.positions(path, header)
    coded = (
        map(read, wanted.values()) if read else parquet.read_columns(path, [header[i] for i in wanted.values()], limits)
    )
    found = [Column(*column) for column in coded]
    filled = np.any([np.array([bool(v.strip()) for v in c.values], bool)[c.codes] for c in found], axis=0)
    columns = {name: _in_order(column, filled) for name, column in zip(wanted, found, strict=True)}
    return Table(str(path), "", 0, columns, np.flatnonzero(filled) + 1, ignored)


def _in_order(column: Column, rows: NDArray[np.bool_]) -> Column:
    """These rows, with just the values that they have, in order of first appearance."""
    codes, first = column.codes[rows], np.full(len(column.values), len(rows), np.int32)
    first[codes[::-1]] = np.arange(len(codes), dtype=np.int32)[::-1]
    used = np.argsort(first)[: np.count_nonzero(first < len(rows))]
    first[used] = np.arange(len(used))
    if column.floats is not None:
        return Column(first[codes], [column.values[i] for i in used.tolist()], column.floats[used])
    return _merged(first[codes], [column.values[i].strip() for i in used.tolist()])


def _merged(codes: NDArray[np.int32], texts: list[str]) -> Column:
    """An accent is the same whether it is part of its letter or, as macOS may save it, follows it."""
    if not all(map(str.isascii, texts)):
        texts = [normalize("NFC", text) for text in texts]
    if len(set(texts)) == len(texts):
        return Column(codes, texts)
    index: dict[str, int] = {}
    renumber = np.array([index.setdefault(text, len(index)) for text in texts], np.int32)
    return Column(renumber[codes], list(index))


def _filled(text: str) -> str:
    if not text:
        raise ValueError("the cell is empty")
    return text


def cell_number(text: str) -> Fraction:
    """The exact number in a cell, which may have a decimal comma."""
    text = ungrouped(_filled(text), ",")
    return parse_number(text.replace(",", ".") if text.count(",") == 1 and "." not in text else text)


def _flag(text: str) -> bool:
    if text.casefold() in _FLAGS:
        return _FLAGS[text.casefold()]
    with suppress(ValueError):
        if (number := cell_number(text)) in (0, 1):
            return bool(number)
    raise ValueError(f"{text!r} is neither yes nor no; write 1 or 0, true or false")
