"""Stand-ins for math, numpy, sympy, `min` and `max`. On known numbers, each does what the real one does."""

import builtins
import math
import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from types import ModuleType
from typing import Any, override

import numpy as np

from verishield.formats.dynamics.reals import FUNCTIONS, Real, greatest, least

_PRECISE = None, float, np.float32, np.float64, "float32", "float64", "float"


def _unknowns(value: Any) -> list[Real]:
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist() if value.dtype == object else []
    if isinstance(value, list | tuple):
        return [each for item in value for each in _unknowns(item)]
    return [value] if type(value) is Real else []


def _known(value: Any) -> Any:
    """An array that was made ready for unknown numbers, and got none, as it would have been."""
    return value.astype(float) if isinstance(value, np.ndarray) and value.dtype == object else value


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


def _each(original: Callable[..., Any], traced: Callable[..., Any]) -> _StandIn:
    scalar = _StandIn(original, traced)
    return _StandIn(original, lambda *xs: np.frompyfunc(scalar, len(xs), 1)(*xs))


_minimum, _maximum = _each(np.minimum, least), _each(np.maximum, greatest)


def _array(values: Any, dtype: Any = None, **keywords: Any) -> Any:
    """An enclosure holds float32 too, so a cast to that changes nothing. One to anything coarser is refused."""
    return np.array(values, object if any(dtype == kind for kind in _PRECISE) else dtype, **keywords)


def _shared(values: Any, dtype: Any = None) -> Any:
    return values if isinstance(values, np.ndarray) and dtype is None else _array(values, dtype)


def _fillable(make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    made = make(*arguments, **keywords)
    return made.astype(object) if made.dtype in (np.float32, np.float64) else made


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    if named:
        raise TypeError(f"clip has no stand-in with {min(named)}=")
    a = a if low is None else _maximum(a, low)
    return a if high is None else _minimum(a, high)


def _extreme(original: Callable[..., Any], pair: Callable[..., Any], *values: Any, **keywords: Any) -> Any:
    if keywords or not values:
        return original(*values, **keywords)
    items = list(values[0] if len(values) == 1 else values)
    return reduce(pair, items) if any(type(item) is Real for item in items) else original(items)


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    return np.select([np.asarray(condition, bool) for condition in conditions], list(map(_array, choices)), default)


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
    own: dict[str, Any] = {name: _each(f, FUNCTIONS[name]) for name in FUNCTIONS if (f := vars(module).get(name))}
    traced: dict[str, Any] = {}
    if module is np:
        traced = {"array": _array, "asarray": _shared, "clip": _clip, "select": _select}
        own |= {name: partial(_fillable, getattr(np, name)) for name in ("zeros", "ones", "full", "eye")}
        own |= {"empty": own["zeros"], "linalg": _Module(np.linalg, _stand_ins(np.linalg))}
    elif module is np.linalg:
        traced = dict.fromkeys(["solve", "inv", "pinv", "lstsq", "det"], _no_solver)
    elif module is not math:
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
