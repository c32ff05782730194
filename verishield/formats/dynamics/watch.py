"""Watches a user's function while it is traced: puts the stand-ins in place, and refuses chance and memory."""

import dis
import gc
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from io import IOBase
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.dynamics.libraries import BUILTINS, replacements
from verishield.formats.dynamics.reals import Real, Truth
from verishield.formats.dynamics.tracer import Tracer, tracing
from verishield.native.identity import globals_read

_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "sympy", "mpmath"}
_CHANCE = "random", "_random", "secrets", "time", "datetime", "uuid", "numpy.random"
_DRAWS = "urandom", "rand", "randn", "randint", "normal", "input", "open"
_LOOKS = type, isinstance, hasattr, getattr
_TYPES = "it tests the type of a number or an array, or has `is True`, which depends on who calls it"
_OF_STAND_INS = TypeError, AttributeError, ValueError, NotImplementedError
"""What a stand-in may raise where a float would not."""
_NARROW = frozenset({"float16", "half", "int8", "int16", "uint8", "uint16", "uint32", "uint64"})
_MOST_VALUES = 100_000
_OURS = os.path.dirname(__file__)
_ABSENT = object()
_one_at_a_time = threading.RLock()


def is_users(module: object) -> bool:
    """Whether a module of this name may hold the user's dynamics."""
    name = str(module)
    ours = name.partition(".")[0] == "verishield" and name != "verishield.gym.classic_control"
    return not ours and name.partition(".")[0] not in _LIBRARIES


@contextmanager
def watching(tracer: Tracer) -> Iterator[None]:
    """Within the block, each module whose code runs has the stand-ins among its globals."""
    thread, swaps, monitoring = threading.get_ident(), replacements(), sys.monitoring
    patched: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def starts(code: CodeType, _offset: int) -> object:
        if code.co_filename.startswith(_OURS):
            return monitoring.DISABLE
        names = sys._getframe(1).f_globals
        if threading.get_ident() != thread or not is_users(names.get("__name__")):
            return None
        if _asks_for_types(code):
            raise tracer.refuse(_TYPES)
        if narrow := _NARROW.intersection(code.co_names):
            raise tracer.refuse(f"it uses {min(narrow)}, which rounds or wraps round more than is allowed for")
        if id(names) not in patched:
            new = {name: swaps[id(value)] for name, value in names.items() if id(value) in swaps}
            new |= {name: stand_in for name, stand_in in BUILTINS.items() if name not in names}
            patched[id(names)] = names, {name: names.get(name, _ABSENT) for name in new}
            names.update(new)
        return None

    def calls(code: CodeType, _offset: int, function: Any, first: Any) -> object:
        if code.co_filename.startswith(_OURS):
            return monitoring.DISABLE
        if threading.get_ident() == thread and _is_chance(function, first):
            raise tracer.refuse("it draws a random number, or reads the time or a file; give its bounds as noise=")
        looks = any(function is each for each in _LOOKS) and issubclass(type(first), Real | Truth)
        if looks and is_users(sys._getframe(1).f_globals.get("__name__")):
            raise tracer.refuse(_TYPES)
        return None

    def caught(code: CodeType, _offset: int, error: BaseException) -> None:
        frame = sys._getframe(1)
        if (
            threading.get_ident() == thread
            and isinstance(error, _OF_STAND_INS)
            and is_users(frame.f_globals.get("__name__"))
        ):
            tracer.refuse(
                f"at line {frame.f_lineno} of {code.co_filename} it catches {error!r}, which floats may not raise"
            )

    with _one_at_a_time, tracing.set(tracer), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if (tool := next((number for number in (4, 3, 5, 2) if monitoring.get_tool(number) is None), None)) is None:
            raise InputError("tracing needs one of Python's slots for monitoring, and other tools have taken them all")
        monitoring.use_tool_id(tool, "verishield")
        collects = gc.isenabled()
        try:
            gc.disable()  # the collector runs code that is not the function's
            monitoring.register_callback(tool, monitoring.events.PY_START, starts)
            monitoring.register_callback(tool, monitoring.events.CALL, calls)
            monitoring.register_callback(tool, monitoring.events.EXCEPTION_HANDLED, caught)
            monitoring.set_events(
                tool, monitoring.events.PY_START | monitoring.events.CALL | monitoring.events.EXCEPTION_HANDLED
            )
            yield
        finally:
            monitoring.free_tool_id(tool)
            if collects:
                gc.enable()
            for names, before in patched.values():
                names.update(before)
                for name in (name for name, value in before.items() if value is _ABSENT):
                    del names[name]


@lru_cache(1024)
def _asks_for_types(code: CodeType) -> bool:
    listing = list(dis.get_instructions(code))
    for place, this in enumerate(listing):
        after = [each.opname for each in listing[place + 1 : place + 4]]
        if (
            type(this.argval) is bool
            and after[:1] == ["IS_OP"]
            and not listing[place - 1].opname.startswith("LOAD_ATTR")
        ):
            return True
        if (
            this.opname == "LOAD_ATTR"
            and this.argval == "dtype"
            and not {"COMPARE_OP", "IS_OP", "CONTAINS_OP"}.isdisjoint(after)
        ):
            return True
    return False


def _is_chance(function: Any, first: Any) -> bool:
    owner = getattr(function, "__self__", first)
    homes = getattr(function, "__module__", None), (owner if type(owner) is type else type(owner)).__module__
    if any(type(home) is str and (home in _CHANCE or home.startswith("numpy.random")) for home in homes):
        return True
    return type(function).__name__ == "builtin_function_or_method" and function.__name__ in _DRAWS


def picture(function: Any) -> dict[str, object]:
    """The values that a function can reach, by name, so that one which it changes can be found."""
    found: dict[str, object] = {}
    pending, seen = deque([("", function)]), {}
    while pending and len(found) < _MOST_VALUES:
        name, value = pending.popleft()
        if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float16:
            reached = name.partition(".")[2].lstrip(".")
            raise InputError(f"step can reach {reached}, which is float16; only float32 and float64 are covered")
        if isinstance(value, np.ndarray):
            found[name] = hash(value.tobytes())
        elif isinstance(value, Number | str | None):
            found[name] = repr(value)
        elif isinstance(value, Iterator) and not isinstance(value, IOBase):
            found[name] = object()  # its place cannot be read, so it is taken to have moved
        elif id(value) not in seen:
            seen[id(value)], parts = value, _parts(value)
            found[name] = len(parts)
            pending += ((f"{name}.{key}".lstrip("."), part) for key, part in parts[:_MOST_VALUES])
    return found


def _parts(value: Any) -> list[tuple[object, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | deque):
        return list(enumerate(value))
    if isinstance(value, MethodType):
        return [("self", value.__self__), ("", value.__func__)]
    if isinstance(value, partial):
        return [("", value.func), *enumerate(value.args), *value.keywords.items()]
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if not is_users(home) and home != "types":
        return []
    own: list[tuple[object, Any]] = [x for x in getattr(value, "__dict__", {}).items() if not x[0].startswith("__")]
    if not isinstance(value, FunctionType):
        return [] if isinstance(value, ModuleType) else [*own, ("class", type(value))]
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    own += [(name, cell.cell_contents) for name, cell in cells if "empty" not in repr(cell)]
    code, defaults, named = value.__code__, value.__defaults__ or (), globals_read(value)
    own += zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    for module in [*named.values(), *map(sys.modules.get, code.co_names)]:
        if isinstance(module, ModuleType) and is_users(module.__name__):
            own += [(f"{module.__name__}.{name}", vars(module)[name]) for name in code.co_names if name in vars(module)]
    return [*own, *named.items(), *(value.__kwdefaults__ or {}).items()]
