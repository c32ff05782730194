"""What a function in memory is, as far as a compiler can tell. The files that it came from may since have changed."""

from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def globals_read(function: Any) -> dict[str, Any]:
    """The globals that a function names, also in the functions and comprehensions within it."""
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def helpers(function: Any) -> list[FunctionType]:
    """`function` and every Python function that it calls by name, at any depth."""
    found = [function]
    for caller in found:
        named = (getattr(value, "__wrapped__", value) for value in globals_read(caller).values())
        found += [f for f in dict.fromkeys(f for f in named if isinstance(f, FunctionType)) if f not in found]
    return found


def describe(function: Any) -> str:
    """Text that differs if the code of a function or of a helper does, or any constant that they read.

    It has no path, line number or address, so it is the same in each process and for each copy of the package.
    """
    functions = helpers(function)

    def plain(value: Any, names: tuple[str, ...] = ()) -> object:
        if isinstance(value, CodeType):
            signature = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            variables = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            return value.co_name, signature, variables, value.co_code, value.co_exceptiontable, plain(value.co_consts)
        if isinstance(value, ModuleType):
            constants = {name: vars(value).get(name) for name in names}
            return value.__name__, plain({n: c for n, c in constants.items() if isinstance(c, _CONSTANT)})
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, dict):
            return [(key, plain(item, names)) for key, item in value.items()]
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", None), [plain(item, names) for item in value]
        if isinstance(value, frozenset):
            return sorted(repr(plain(item)) for item in value)
        if isinstance(value, type):
            return value.__qualname__, getattr(value, "_fields", None), plain(getattr(value, "_field_defaults", None))
        if isinstance(inner := getattr(value, "__wrapped__", value), FunctionType):
            return functions.index(inner) if inner in functions else (inner.__qualname__, describe(inner))
        return repr(value)

    def whole(f: FunctionType) -> object:
        cells = [cell.cell_contents for cell in f.__closure__ or ()]
        parts = f.__code__, f.__defaults__, f.__kwdefaults__, cells, globals_read(f)
        return plain(parts, tuple(_names(f.__code__)))

    return repr(list(map(whole, functions)))


_CONSTANT = int, float, tuple, np.number, np.ndarray
"""What a compiler may take from a module by value."""
