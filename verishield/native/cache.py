"""Keeps compiled kernels on disk, and loads them with llvmlite alone.

Importing numba and reading its own cache takes longer than exploring a million states.

A kernel has a folder, named for the code in memory, and in it a file for each toolchain. No name depends on a source
file, so a process that outlives an upgrade stores its old code under old names.
"""

import ctypes
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from verishield.errors import InputError
from verishield.native.compiler import ENTRY, Target, compile_kernel
from verishield.native.identity import describe, helpers
from verishield.native.toolchain import host, obstacle, target_is_known, toolchain
from verishield.resources.files import replacing

_DIGEST = 32


def machine_code(
    function: Callable[..., int], arguments: tuple[object, ...], kinds: tuple[str, ...], steps: int
) -> Callable[..., int] | None:
    """Machine code that takes the leaves of the arguments as packed words, or None while `steps` do not pay for it."""
    folder = _folder(function, arguments, kinds)
    code = _read(_file(folder)) if os.path.isdir(folder) else None
    if code is None:
        if steps < _compiling_steps(function):
            return None
        if cause := obstacle():
            warnings.warn(f"verishield runs plain Python, which is slow on large models: {cause}", RuntimeWarning, 1)
            return None
        code = compile_kernel(function, arguments, kinds)
        if target_is_known():
            _write(_file(folder), code)  # named only now, for the numba that was imported
    return _load(code)


@cache
def _compiling_steps(function: Callable[..., int]) -> int:
    """The steps of Python after which to compile. It happens once on a machine, so this is a tenth of its cost."""
    return 500_000 + 200 * sum(len(helper.__code__.co_code) for helper in helpers(function))


def _folder(function: Callable[..., int], arguments: tuple[object, ...], kinds: tuple[str, ...]) -> Path:
    from platformdirs import user_cache_path

    key = _key(describe(function), _shape(arguments), kinds, describe(compile_kernel), describe(Target.machine))
    name = f"{function.__name__.strip('_')}-{key}"
    return Path(os.environ.get("VERISHIELD_CACHE") or user_cache_path("verishield"), name)


def _file(folder: Path) -> Path:
    return folder / f"{_key(toolchain())}.o"


def _shape(argument: object) -> object:
    """The names of the leaves, since a kernel finds them by name and machine code by place."""
    return (getattr(argument, "_fields", ()), list(map(_shape, argument))) if isinstance(argument, tuple) else None


def _key(*parts: object) -> str:
    return _digest(repr(parts).encode()).hex()[:32]


def _digest(data: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(data).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[_DIGEST:] if _digest(stored[_DIGEST:]) == stored[:_DIGEST] else None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError, InputError):  # without a cache, the next process compiles again
        for folder in path.parents[1], path.parent:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with replacing(path) as stream:
            stream.write(_digest(code) + code)


def _load(code: bytes) -> Callable[..., int]:
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host().machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    entry: Any = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address(ENTRY))
    entry.engine = engine  # the engine owns the memory that the code is in
    return entry  # type: ignore[no-any-return]
