"""The container of a UMB file: a tar archive, perhaps compressed, that begins with a JSON index."""

import io
import json
import lzma
import tarfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from verishield.errors import InputError, UndecidedError
from verishield.resources.files import replacing
from verishield.resources.limits import Limits

INDEX = "index.json"
MAX_INDEX_BYTES = 100_000_000
MAX_MEMBERS = 50_000
SLACK = 50_000_000
"""How many bytes an archive may hold besides those that its index accounts for."""
_CHUNK = 1 << 17


class _Metered:
    """A stream that goes only forwards, and no further than `budget`, whatever a header in it claims."""

    def __init__(self, path: str, stream: Any) -> None:
        self.path, self.stream, self.position, self.budget = path, stream, 0, SLACK

    def spend(self, size: int) -> None:
        self.position += size
        if size < 0 or self.position > self.budget:
            raise UndecidedError(f"{self.path}: it holds over {SLACK:,} bytes that its index does not account for")

    def read(self, size: int) -> bytes:
        self.spend(size)
        return bytes(self.stream.read(size))

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        self.spend(size := position - self.position)
        for done in range(0, size, _CHUNK):
            self.stream.read(min(_CHUNK, size - done))

    def array(self, size: int) -> NDArray[np.uint8]:
        self.spend(size)
        data = np.empty(size, np.uint8)
        for first in range(0, size, _CHUNK):
            if self.stream.readinto(part := data[first : first + _CHUNK].data) != len(part):
                raise ValueError("it is cut short")
        return data


def read_bundle(
    path: str, limits: Limits, sizes: Callable[[Any], Mapping[str, int]]
) -> tuple[Any, dict[str, NDArray[np.uint8]]]:
    """The index and the members. `sizes` gives, from the index, the bytes that each member may take."""
    index, members, expected = None, dict[str, NDArray[np.uint8]](), dict[str, int]()
    with open(path, "rb") as file:
        magic = file.peek(6)[:6]
        unpacked = igzip.open(file) if magic[:2] == b"\x1f\x8b" else lzma.open(file) if magic == b"\xfd7zXZ\0" else file  # noqa: SIM115
        stream: Any = _Metered(path, unpacked)
        with tarfile.TarFile(fileobj=stream) as archive:
            for number, member in enumerate(archive):
                name = member.name.removeprefix("./").lstrip("/")
                if number > MAX_MEMBERS or (name == INDEX and member.size > MAX_INDEX_BYTES):
                    raise UndecidedError(
                        f"{path}: past the limit of {MAX_MEMBERS:,} members, or {MAX_INDEX_BYTES:,} bytes of index"
                    )
                if member.isdir():
                    continue
                if name in members or not member.isreg() or member.issparse():
                    raise ValueError(f"{name} is there twice, or is no plain file")
                if name == INDEX:
                    limits.check_memory(f"{path}: its index", 30 * member.size)
                stream.budget += member.size if name == INDEX else expected.get(name, 0)
                members[name] = stream.array(member.size)
                if name == INDEX:
                    expected = dict(sizes(index := json.loads(members[name].tobytes())))
        while unpacked.read(_CHUNK):  # the checksum is at the end
            stream.spend(_CHUNK)
    if index is None:
        raise InputError(f"{path}: not a UMB file, or a damaged one: it has no {INDEX}")
    return index, members


def write_bundle(path: str, index: Any, members: Mapping[str, NDArray[Any]]) -> None:
    """Write atomically, with gzip. The same model gives the same bytes."""
    text = json.dumps(index).encode()
    if len(text) > MAX_INDEX_BYTES:
        raise UndecidedError(f"{path}: the names of the states take more than {MAX_INDEX_BYTES:,} bytes; write .npz")
    with (
        replacing(path) as file,
        igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|", bufsize=_CHUNK) as archive,
    ):
        for name, array in {INDEX: np.frombuffer(text, np.uint8), **members}.items():
            member = tarfile.TarInfo(name)
            member.size = array.nbytes
            archive.addfile(member, io.BytesIO(array.tobytes()))
