"""Parquet files as columns of distinct values. Only this module needs pyarrow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.resources.files import StrPath, replacing
from verishield.resources.limits import Limits

Coded = tuple[NDArray[np.int32], list[str], NDArray[Any] | None]
"""Each row's code, the text of each code, and its float if the column holds floats."""


@contextmanager
def _reading(path: StrPath) -> Iterator[None]:
    try:
        yield
    except MemoryError, InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read it as a Parquet table: {str(error)[:200]}") from None


def headings(path: StrPath) -> list[str]:
    """The names of the columns."""
    with _reading(path), open(path, "rb") as stream:
        return list(pq.read_schema(stream).names)


def read_columns(path: StrPath, names: list[str], limits: Limits) -> list[Coded]:
    """The named columns. A null is an empty cell."""
    with _reading(path), open(path, "rb") as stream:
        about = pq.read_metadata(stream)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.check_memory(f"{path}: {about.num_rows:,} rows", 3 * size + (24 + 12 * len(names)) * about.num_rows)
        file = pq.ParquetFile(stream, metadata=about, read_dictionary=names, page_checksum_verification=True)
        columns = [_coded(path, name, file.read([name], use_threads=False).column(0)) for name in names]
        if any(len(codes) != about.num_rows for codes, _, _ in columns):
            raise ValueError("its columns differ in length")
        return columns


def frame_columns(place: str, frame: Any) -> tuple[list[str], Callable[[int], Coded]]:
    """The headings of a data frame, and what reads the column at each."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"{place}: each column must hold values of one type: {str(error)[:200]}") from None
    return list(table.column_names), lambda at: _coded(place, table.column_names[at], table.column(at))


def _coded(path: StrPath, name: str, column: Any) -> Coded:
    if pa.types.is_nested(column.type):
        raise InputError(f"{path}: column {name} holds {column.type}; a cell must be one name or number")
    column.validate(full=True)
    if column.null_count == len(column):
        return np.zeros(len(column), np.int32), [""], None
    coded = pc.dictionary_encode(column).unify_dictionaries().combine_chunks()
    values, empty = coded.dictionary, [""] * bool(coded.null_count)
    codes = coded.indices.cast(pa.int32()).fill_null(len(values)).to_numpy()
    floats = np.r_[values.to_numpy(), [np.nan] * len(empty)] if pa.types.is_floating(values.type) else None
    if floats is not None and not empty:
        floats = floats.astype(values.to_numpy().dtype)
    return codes, values.cast(pa.string()).to_pylist() + empty, floats


def write_columns(path: StrPath, columns: Mapping[str, Any]) -> None:
    """Write atomically. A column is an array, or the pair of codes and the values that they index."""
    arrays = {name: pa.array(c[1]).take(c[0]) if isinstance(c, tuple) else pa.array(c) for name, c in columns.items()}
    with replacing(path) as stream:
        pq.write_table(pa.table(arrays), stream, write_page_checksum=True)
