"""The bytes of an input file, which may be compressed with gzip or xz."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
lazy import gzip
lazy import lzma
lazy import zlib

from verishield.errors import InputError, UndecidedError
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits

PACKED = ".gz", ".xz"
_CHUNK = 1 << 22


class Frame(str):
    """A data frame in the place of a table's path. Its text is what messages call it."""

    data: Any


def as_source(given: Any) -> Any:
    """A data frame that is a table becomes a `Frame`. Any other is taken for an array."""
    if not hasattr(given, "__arrow_c_stream__"):
        return given
    headings = getattr(given, "column_names", None) or list(getattr(given, "columns", ()))
    headings += [name for name in getattr(getattr(given, "index", None), "names", ()) if name is not None]
    if not any(str(heading).strip().casefold() == "action" for heading in headings):
        return given
    return framed(given)


def framed(data: Any) -> Frame:
    """A data frame, whatever its headings."""
    frame = Frame("the data frame")
    frame.data = data
    return frame


def is_packed(path: StrPath) -> bool:
    """Whether a file's name says that it is compressed."""
    return Path(path).suffix.lower() in PACKED


def unpacked_name(path: StrPath) -> Path:
    """The name without what says that it is compressed."""
    return Path(path).with_suffix("") if is_packed(path) else Path(path)


@contextmanager
def opened(path: StrPath) -> Iterator[Any]:
    """A stream of the bytes as they were before any compression."""
    if not is_packed(path):
        with open(path, "rb") as stream:
            yield stream
        return
    try:
        with gzip.open(path) if str(path).lower().endswith(".gz") else lzma.open(path) as packed:
            yield packed
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: it is damaged, or not compressed as its name says: {error}") from None


def read_bytes(path: StrPath, limits: Limits, growth: int, most: float = float("inf")) -> bytes:
    """A whole file, if there is room for `growth` times its size."""

    def account(size: int) -> None:
        if size > most:
            raise UndecidedError(f"{path}: larger than the limit of {most:,} bytes")
        limits.check_memory(str(path), growth * size)

    account(Path(path).stat().st_size)
    with opened(path) as stream:
        if not is_packed(path):
            return bytes(stream.read()).removeprefix(b"\xef\xbb\xbf")
        gathered = io.BytesIO()
        while gathered.write(stream.read(_CHUNK)):
            account(gathered.tell())
    return gathered.getvalue().removeprefix(b"\xef\xbb\xbf")


def read_text(path: StrPath, limits: Limits, most: int) -> str:
    """That of a model in a language. Only comments can hold bytes that are not UTF-8."""
    try:
        data = read_bytes(path, limits, 10, most)
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from error
    if b"\0" in data:
        raise InputError(f"{path}: this is not UTF-8 text")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace").read()
