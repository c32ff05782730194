"""What machine code depends on besides the kernel: the processor, and the programs that compile for it."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from verishield.native.compiler import Target

_SETTINGS = "CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT", "DEBUGINFO"
"""Those of numba's settings that change its code."""


def host() -> Target:
    """The processor that runs this."""
    from llvmlite import binding

    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system, and then numba goes without too
        features = binding.get_host_cpu_features().flatten()
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def toolchain() -> tuple[object, ...]:
    """The processor, the versions in use, and numba's settings. This does not import numba."""
    import llvmlite.binding

    numba = getattr(sys.modules.get("numba"), "__version__", None) or _installed_numba()
    versions = sys.version, np.__version__, numba, llvmlite.__version__, llvmlite.binding.llvm_version_info
    return host(), versions, [os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]


@cache
def _installed_numba() -> str | None:
    """The version that an import would give. `importlib.metadata` takes longer than loading a kernel."""
    spec = find_spec("numba")
    if spec is None or spec.origin is None:
        return None
    with suppress(OSError, KeyError):
        scope: dict[str, Any] = {"__file__": (source := Path(spec.origin).with_name("_version.py"))}
        exec(source.read_bytes(), scope)
        return str(scope["get_versions"]()["version"])
    from importlib.metadata import version

    return version("numba")


def obstacle() -> str | None:
    """Why numba cannot compile in this process, if it cannot."""
    try:
        import numba
    except ImportError as error:
        return f"numba cannot be imported ({error}); after an upgrade, start Python again"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


def target_is_known() -> bool:
    """Whether `toolchain` tells which processor numba compiles for. A file of settings, or a program, can hide it."""
    from numba import config

    return all((getattr(config, name) or "") == os.environ.get(f"NUMBA_{name}", "") for name in _SETTINGS[:2])
