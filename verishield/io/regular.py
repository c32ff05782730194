"""Splits delimited text with pyarrow, where that is sure to give the rows that `delimited.py` defines.

pyarrow gives no line numbers, pads no rows, and accepts stray quotes. So it reads only *regular* text: each row is
one line, with a cell for each heading, and quotes enclose whole cells. Arrays cross as buffers, since `pa.array` and
`to_numpy` import pandas wherever that is installed.
"""

from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from verishield.io.delimited import BLANKS, Account, Header, Rows

BLOCK = 1 << 23
"""How many characters are split at a time."""


def read_rows(text: TextIO, header: Header, wanted: Sequence[int], account: Account) -> Rows | None:
    """As `delimited.read_rows`, or None if the text is not regular."""
    lines, line, rows = [], header.line + 1, 0
    chunks: list[list[Any]] = [[] for _ in wanted]
    while block := text.read(BLOCK) + text.readline():
        table = _split(block, header)
        if table is None or _has_text(table.columns[header.width :], len(table)).any():
            return None
        filled = _has_text(table.columns, len(table))
        lines.append(np.arange(line, line := line + len(table), dtype=np.int32)[filled])
        if not filled.all():
            bits = pa.py_buffer(np.packbits(filled, bitorder="little"))
            table = table.filter(pa.Array.from_buffers(pa.bool_(), len(table), [None, bits]))
        for at, column in zip(wanted, chunks, strict=True):
            column += pc.dictionary_encode(table.column(at)).chunks
        account(rows := rows + len(table), 0)
    if not rows:  # and so no dictionary
        return None
    columns: list[tuple[Any, list[str]]] = []
    distinct = 0
    while chunks:
        coded = pa.chunked_array(chunks.pop(0)).unify_dictionaries().chunks
        account(rows, distinct := distinct + len(coded[0].dictionary))
        columns.append((np.concatenate([np.from_dlpack(c.indices) for c in coded]), coded[0].dictionary.to_pylist()))
    del coded, table
    pa.default_memory_pool().release_unused()  # or numpy could not use that memory
    return np.concatenate(lines), columns


def _split(block: str, header: Header) -> Any:
    """A table with a row for each line, or None."""
    if "\0" in block:  # pyarrow 17 can miss a quote that closely follows a NUL
        return None
    data = f"\n{block}".encode(errors="surrogateescape")  # a first line of its own, or pyarrow would drop a U+FEFF
    if '"' in block:
        cell = f'("([^"\r\n]|"")*"|[^"\r\n{header.separator}]*)'
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, *map(pa.py_buffer, (np.r_[0, len(data)], data))])
        if not pc.match_substring_regex(whole, f"^({cell}[\r\n{header.separator}])*{cell}$")[0].as_py():
            return None
    names = list(map(str, range(len(header.headings))))
    try:
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=names),
            csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).slice(1)
    except pa.ArrowInvalid:
        return None


def _has_text(columns: list[Any], rows: int) -> NDArray[np.bool_]:
    """For each row, whether some cell in these columns holds more than blanks."""
    found = np.zeros(rows, bool)
    for column in columns:
        if not found.all():
            found |= np.from_dlpack(pc.binary_length(pc.utf8_ltrim(column, BLANKS)).combine_chunks()) > 0
    return found
