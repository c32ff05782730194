"""The container of a .shield file: a zip archive, not compressed, of one JSON header and flat arrays in raw bytes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.model.names import canonical
from verishield.resources.files import StrPath, replacing

FORMAT = "verishield"
VERSION = 1
HEADER = "header.json"
_TYPES = "|b1", "|u1", "<i4", "<i8", "<f8"


def write_archive(path: StrPath, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write atomically. The same content gives the same bytes."""
    import zipfile

    types = {name: array.dtype.newbyteorder("<").str for name, array in arrays.items()}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(HEADER), canonical({"format": FORMAT, "version": VERSION, "arrays": types, **header})
        )
        for name, array in arrays.items():
            archive.writestr(
                zipfile.ZipInfo(name), np.ascontiguousarray(array, types[name]).ravel().view(np.uint8).data
            )


def read_archive(path: StrPath, only: str | None = None) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The header and arrays. They take no more memory than the file's own size. A damaged file raises anything.

    If the file is not of the kind `only`, its arrays are not read.
    """
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed, and a shield file never is")
        if sum(max(member.file_size, member.compress_size) for member in members) > Path(path).stat().st_size:
            raise ValueError("its parts claim more bytes than it has")
        header = json.loads(archive.read(HEADER))
        if header["format"] != FORMAT or not set(header["arrays"].values()) <= set(_TYPES):
            raise ValueError("its header is not ours")
        if header["version"] != VERSION:
            raise InputError(
                f"{path}: the file has format version {header['version']!r:.20}; this verishield reads {VERSION}"
            )
        if only not in (None, header["kind"]):
            return header, {}
        arrays = {name: np.frombuffer(archive.read(name), kind) for name, kind in header["arrays"].items()}
    return header, {name: a.view(np.uint8) > 0 if a.dtype == bool else a for name, a in arrays.items()}


def shaped(array: NDArray[Any], kind: type, *shape: int) -> NDArray[Any]:
    """An array from a file, once it has the type and the size that kernels will assume."""
    if array.dtype != kind or array.size != np.prod(shape, dtype=object):
        raise ValueError("an array has the wrong type or length")
    return array.reshape(shape)
