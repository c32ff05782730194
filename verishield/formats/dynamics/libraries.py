"""Stand-ins for math, numpy, sympy, `min` and `max`. On known numbers, each does what the real one does."""

import builtins
import dis
import math
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial, reduce
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any, override

import numpy as np

from verishield.formats.dynamics.reals import FUNCTIONS, Real, greatest, least, node_of, number
from verishield.formats.dynamics.tracer import tracing

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
SHARED = (
    "it changes an array that may hold whole numbers, or that asarray may or may not copy; make it with "
    "np.array(..., dtype=float)"
)


class _Array(np.ndarray[Any, Any]):
    """It may be of float32, which rounds a known number too. So one that is put in it becomes an unknown."""

    @override
    def __setitem__(self, where: Any, values: Any) -> None:
        super().__setitem__(where, _rounded(values) if self.dtype == object else values)

    @override
    def astype(self, dtype: Any, *more: Any, **named: Any) -> Any:
        if self.dtype == object and np.dtype(dtype) in _FLOATS and _unknowns(self):
            return _array(self, dtype) if named.get("copy", True) else _shared(self, dtype)
        return np.asarray(self).astype(dtype, *more, **named)


def _rounded(values: Any) -> Any:
    def unknown(x: Any) -> Any:
        return x if number(x) is None else Real(tracer, node_of(tracer, x))

    tracer = tracing.get()
    return np.frompyfunc(unknown, 1, 1)(np.array(values, object))


def _unknowns(value: Any) -> list[Real]:
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist() if value.dtype == object else []
    if isinstance(value, list | tuple):
        return [each for item in value for each in _unknowns(item)]
    return [value] if type(value) is Real else []


def _known(value: Any) -> Any:
    """An array that was made ready for unknown numbers, and got none, as it would have been."""
    return np.asarray(value).astype(float) if isinstance(value, np.ndarray) and value.dtype == object else value


class _StandIn:
    """Calls `traced` if an argument holds an unknown number. It has the attributes of the original."""

    def __init__(self, original: Any, traced: Callable[..., Any]) -> None:
        self._original, self._traced = original, traced

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if _unknowns([*arguments, *keywords.values()]):
            return self._traced(*arguments, **keywords)
        return self._original(*map(_known, arguments), **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _each(original: Callable[..., Any], traced: Callable[..., Any], quiet: bool = False) -> _StandIn:
    def elementwise(*operands: Any, **named: Any) -> Any:
        tracer = tracing.get()
        if named.keys() - {"decimals"}:
            raise tracer.refuse(f"{original.__name__} has no stand-in with {min(named)}=")
        operands, earlier = (*operands, *named.values()), len(tracer.raising)
        result = np.frompyfunc(_StandIn(original, traced), len(operands), 1)(*operands)
        if quiet and original not in (np.isnan, np.isinf, np.isfinite):
            tracer.quiet += tracer.raising[earlier:]
            del tracer.raising[earlier:]
        is_test = isinstance(result, np.ndarray) and all(isinstance(x, bool | np.bool) for x in result.flat)
        return result.astype(bool) if is_test else result

    return _StandIn(original, elementwise)


_minimum, _maximum = _each(np.minimum, least), _each(np.maximum, greatest)


def _array(values: Any, dtype: Any = None, **keywords: Any) -> Any:
    """An enclosure holds float32 too, so a cast to that changes nothing. One to anything coarser is refused."""
    if dtype is not None and np.dtype(dtype) not in _FLOATS:
        return np.array(values, dtype, **keywords)
    single = dtype is not None and np.dtype(dtype) == np.float32
    made, whole = np.array(_rounded(values) if single else values, object, **keywords).view(_Array), tracing.get().whole
    if dtype is None and all(
        x.node in whole if type(x) is Real else not isinstance(x, float | np.floating) for x in made.flat
    ):
        made.flags.writeable = False
    return made


def _shared(values: Any, dtype: Any = None) -> Any:
    if not isinstance(values, np.ndarray):
        return _array(values, dtype)
    result = values if dtype is None else _array(values, dtype)
    if dtype is not None:
        result.flags.writeable = values.flags.writeable = False
    return result


def _fillable(make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    made = make(*arguments, **keywords)
    if made.dtype == np.float64:
        return made.astype(object)
    if made.dtype not in (object, np.float32):
        return made
    like, filled = arguments[0], _array(made, np.float32)
    filled.flags.writeable = made.dtype != object or not isinstance(like, np.ndarray) or like.flags.writeable
    return filled


def _cast(kind: type) -> Any:
    stand_in: Any = _StandIn(kind, lambda x: x if type(x) is Real else _array(x, kind))
    stand_in.dtype = np.dtype(kind)  # by which numpy takes it for a type
    return stand_in


def _where(condition: Any, *options: Any) -> Any:
    tracing.get().quiet.clear()
    return np.where(np.asarray(condition, bool), *map(_rounded, options))


def _interpolated(x: Any, xs: Any, ys: Any, **others: Any) -> Any:
    if others:
        raise tracing.get().refuse(f"interp has no stand-in with {min(others)}=")

    def one(x: Any) -> Any:
        for (x0, y0), (x1, y1) in pairwise(zip(xs, ys, strict=True)):
            if x < x1:
                return y0 if x < x0 else y0 + (x - x0) * ((y1 - y0) / (x1 - x0))
        return ys[-1]

    return np.frompyfunc(one, 1, 1)(x)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    if named:
        raise TypeError(f"clip has no stand-in with {min(named)}=")
    a = a if low is None else _maximum(a, low)
    return a if high is None else _minimum(a, high)


@lru_cache(1024)
def _seeks_the_item(code: CodeType) -> bool:
    pairs = pairwise(dis.get_instructions(code))
    return "index" in code.co_names or any(this.opname == "IS_OP" and last.argval is not None for last, this in pairs)


def _extreme(original: Callable[..., Any], pair: Callable[..., Any], *values: Any, **keywords: Any) -> Any:
    caller = sys._getframe(1).f_code
    if keywords or not values or _seeks_the_item(caller):  # only a fork gives back the very item
        return original(*values, **keywords)
    items = list(values[0] if len(values) == 1 else values)
    return reduce(pair, items) if any(type(item) is Real for item in items) else original(items)


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    return reduce(
        lambda rest, case: _where(*case, rest), reversed(list(zip(conditions, choices, strict=True))), default
    )


def _is_close(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return abs(a - b) <= greatest(rel_tol * greatest(abs(a), abs(b)), abs_tol)


def _no_solver(*arguments: Any) -> Any:
    raise _unknowns(list(arguments))[0].tracer.refuse(
        "the rounding of numpy's solvers is not known; invert a constant matrix beforehand, or write the solution out"
    )


BUILTINS = {"min": partial(_extreme, builtins.min, _minimum), "max": partial(_extreme, builtins.max, _maximum)}


class _Module(ModuleType):
    def __init__(self, module: ModuleType, own: dict[str, Any]) -> None:
        super().__init__(module.__name__)
        vars(self).update(own, _module=module)

    @override
    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        is_plain = callable(found) and not isinstance(found, type) and self.__name__.startswith("numpy")
        return _StandIn(found, found) if is_plain else found


@cache
def _stand_ins(module: ModuleType) -> dict[str, Any]:
    own: dict[str, Any] = {
        name: _each(f, FUNCTIONS[name], module is np) for name in FUNCTIONS if (f := vars(module).get(name))
    }
    traced: dict[str, Any] = {}
    if module is np:
        traced = {"array": _array, "asarray": _shared, "clip": _clip, "select": _select, "where": _where}
        traced |= {"interp": _interpolated}
        own |= {"float32": _cast(np.float32), "float64": _cast(np.float64)}
        own |= {f"{name}_like": partial(_fillable, getattr(np, f"{name}_like")) for name in ("zeros", "ones", "full")}
        own |= {name: partial(_fillable, getattr(np, name)) for name in ("zeros", "ones", "full", "eye")}
        own |= {
            "empty": own["zeros"],
            "empty_like": own["zeros_like"],
            "linalg": _Module(np.linalg, _stand_ins(np.linalg)),
        }
    elif module is np.linalg:
        traced = dict.fromkeys(["solve", "inv", "pinv", "lstsq", "det"], _no_solver)
    elif module is math:
        traced = {"isclose": _is_close}
    else:
        traced = {"Min": BUILTINS["min"], "Max": BUILTINS["max"], "Matrix": _array, "Mod": lambda a, b: a % b}
        own["Piecewise"] = lambda *cases: next((value for value, holds in cases if holds), math.nan)
    return own | {name: _StandIn(getattr(module, name), function) for name, function in traced.items()}


def replacements() -> dict[int, Any]:
    """What stands in for each module and function, by the identity of that."""
    found: dict[int, Any] = {}
    for module in filter(None, [sys.modules.get("sympy"), np.linalg, np, math]):
        own = _stand_ins(module)
        found |= {id(getattr(module, name)): stand_in for name, stand_in in own.items()}
        found[id(module)] = _Module(module, own)
    return found
