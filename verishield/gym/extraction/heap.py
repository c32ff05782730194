"""Snapshots of Python objects. They are restored in place, so closures, views and aliases stay as they were."""

import copyreg
import logging
import random
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from decimal import Decimal
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache, partial
from operator import attrgetter, itemgetter
from pathlib import PurePath
from threading import Lock, RLock
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from gymnasium import Space

from verishield.gym.extraction.generators import StandIn
from verishield.gym.extraction.loops import Attempts
from verishield.gym.extraction.values import ABSTRACT
from verishield.gym.stack import Patch


class Kind(Enum):
    """How the values of a type are walked."""

    ATOM = auto()
    SCALAR = auto()
    """One of numpy's, whose arithmetic is not that of the Python number that it equals."""
    TUPLE = auto()
    LIST = auto()
    DICT = auto()
    SET = auto()
    ARRAY = auto()
    OBJECT = auto()
    CALLABLE = auto()
    FIXED = auto()
    """Nothing in it changes, or nothing that a step could read back."""
    GENERATOR = auto()
    ABSTRACT = auto()
    FOREIGN = auto()
    """It keeps its state in C."""


class Absent(Enum):
    """The value of an attribute that an object does not have."""

    ABSENT = auto()


ABSENT = Absent.ABSENT
ATOMS = frozenset({int, float, bool, str, bytes, type(None), np.int64, np.float64, np.bool_, np.str_, Absent})
"""Equal values of these types are one state."""

_KINDS: list[tuple[Any, Kind]] = [
    ((np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random, StandIn), Kind.GENERATOR),
    ((Enum, type, ModuleType, Space, logging.Logger, re.Pattern, PurePath, range, slice, np.dtype), Kind.FIXED),
    ((Fraction, Decimal, complex, np.ufunc, type(np.sum), type(Lock()), type(RLock()), type(...)), Kind.FIXED),
    ((attrgetter, itemgetter, MethodDescriptorType, property), Kind.FIXED),
    ((np.generic, int, float, str, bytes), Kind.SCALAR),
    ((tuple, frozenset), Kind.TUPLE),
    ((list, deque, bytearray), Kind.LIST),
    (dict, Kind.DICT),
    (set, Kind.SET),
    (np.ndarray, Kind.ARRAY),
    ((FunctionType, MethodType, BuiltinFunctionType, partial, type(lru_cache(abs))), Kind.CALLABLE),
    ((type(np.random.default_rng), Patch), Kind.CALLABLE),
    ((SimpleNamespace, CellType), Kind.OBJECT),
]


def _kind_of(kind: type) -> Kind:
    if kind in ATOMS:
        return Kind.ATOM
    if kind in ABSTRACT or kind is Attempts:
        return Kind.ABSTRACT
    if issubclass(kind, int | float | str | bytes) and kind.__dictoffset__ and not issubclass(kind, Enum):
        return Kind.FOREIGN
    if found := next((found for classes, found in _KINDS if issubclass(kind, classes)), None):
        return found
    makers = (base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), BuiltinFunctionType))
    in_python = kind is object or (kind.__flags__ >> 9 & 1 and not kind.__flags__ >> 8 & 1)  # a mutable heap type
    return Kind.OBJECT if in_python and next(makers) is object else Kind.FOREIGN


def _slots_of(kind: type) -> tuple[str, ...]:
    return ("cell_contents",) if kind is CellType else tuple(copyreg._slotnames(kind))  # type: ignore[attr-defined]


kind_of: Callable[[type], Kind] = lru_cache(4096)(_kind_of)
slots_of: Callable[[type], tuple[str, ...]] = lru_cache(4096)(_slots_of)
"""The attributes that the objects of a class keep outside a `__dict__`."""


class Slots(dict[str, Any]):
    """A copy of all the attributes of an object that has slots, through which they can be assigned."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        super().__init__(getattr(owner, "__dict__", ()))
        for name in slots_of(type(owner)):
            try:
                dict.__setitem__(self, name, object.__getattribute__(owner, name))
            except AttributeError, ValueError:
                continue

    def __setitem__(self, name: str, value: object) -> None:  # type: ignore[explicit-override]
        object.__setattr__(self.owner, name, value)

    def assign(self, values: dict[str, Any]) -> None:
        """Give the object just these attributes."""
        for name in Slots(self.owner).keys() - values.keys():
            object.__delattr__(self.owner, name)
        for name, value in values.items():
            self[name] = value


_NONE: dict[str, Any] = {}


def attributes(owner: object) -> dict[str, Any]:
    """Those of an object."""
    return Slots(owner) if slots_of(type(owner)) else getattr(owner, "__dict__", _NONE)


def parts(function: Any) -> list[Any]:
    """What something that is called holds."""
    if type(function) is FunctionType:
        if str(function.__module__).startswith("verishield."):
            return []
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [*(function.__closure__ or ()), *defaults, *[vars(function)] * bool(vars(function))]
    if isinstance(function, partial):
        return [function.func, function.args, function.keywords]
    return [getattr(function, name) for name in ("__self__", "__func__", "__wrapped__") if hasattr(function, name)]


Edit = Callable[[Any, dict[str, Any]], dict[str, Any]]
"""From an object or a dict, and a copy of its attributes or items, to those that the snapshot is to have."""


class Snapshot:
    """The contents of all that can change within some values. What is `pinned`, by its `id`, is not entered."""

    __slots__ = "arrays", "dicts", "lists", "refills", "seen", "slots", "special"

    def __init__(self, values: Iterable[Any], pinned: Collection[int], edit: Edit | None = None) -> None:
        self.lists: list[tuple[Any, Any]] = []
        self.dicts: list[tuple[Any, Any]] = []
        self.refills: list[tuple[Any, Any]] = []
        self.arrays: list[tuple[Any, Any]] = []
        self.slots: list[tuple[Any, Any]] = []
        self.special: list[Any] = []
        """The functions, generators, objects and foreign values that were met."""
        self.seen: set[int] = set()
        pending, seen = list(values), self.seen
        while pending:
            if type(value := pending.pop()) in ATOMS or id(value) in pinned:
                continue
            if (kind := kind_of(type(value))) is not Kind.TUPLE:
                if id(value) in seen:
                    continue
                seen.add(id(value))
            if not ATOMS.issuperset(map(type, inner := self._enter(kind, value, edit))):
                pending += inner

    def _enter(self, kind: Kind, value: Any, edit: Edit | None) -> Collection[Any]:
        if kind is Kind.TUPLE or type(value) in (Unchanging.LIST, Unchanging.DICT):
            inner: Any = value if kind is Kind.TUPLE else ()
        elif kind is Kind.LIST or kind is Kind.SET:
            inner = list(value) if isinstance(value, list) else value.copy()
            (self.lists if isinstance(value, list) else self.refills).append((value, inner))
        elif kind is Kind.ARRAY:
            self.arrays += [(value, value.copy())] * value.flags.writeable
            inner = value.ravel().tolist() if value.dtype.hasobject else ()
        elif kind is Kind.DICT:
            self.dicts.append((value, copy := _items(value) if edit is None else edit(value, _items(value))))
            inner = [*copy, *copy.values()]
        else:
            self.special.append(value)
            inner = parts(value) if kind is Kind.CALLABLE else ()
        if kind is Kind.OBJECT or (kind in _CONTAINERS and getattr(value, "__dict__", None)):
            own = attributes(value)
            copy = dict(own) if edit is None or kind is not Kind.OBJECT else edit(value, dict(own))
            if own is not _NONE:
                (self.slots if type(own) is Slots else self.dicts).append((own, copy))
            inner = [*inner, *copy.values()]
        return inner  # type: ignore[no-any-return]

    def restore(self) -> None:
        """Put the contents back."""
        for live, copy in self.lists:
            live[:] = copy
        for live, copy in self.arrays:
            live[...] = copy
        for live, copy in self.slots:
            live.assign(copy)
        for live, copy in self.dicts:
            live.clear()
            live.update(copy)  # a Counter adds, which comes to the same
        for live, copy in self.refills:
            live.clear()
            (live.update if isinstance(live, set) else live.extend)(copy)

    def containers(self) -> Iterator[tuple[Any, Any]]:
        """Each list, dict and set with its copy, which is equal to it while it has not changed."""
        yield from self.lists
        yield from self.dicts
        yield from self.refills

    @property
    def mutable(self) -> set[int]:
        """The `id` of each container and object."""
        return self.seen.difference(id(each) for each in self.special if kind_of(type(each)) is not Kind.OBJECT)

    @property
    def size(self) -> int:
        """About how long comparing the containers takes, in elements of a list."""
        return sum(8 + len(copy) for _, copy in self.containers())


def _items(mapping: Any) -> dict[Any, Any]:
    """An `OrderedDict` keeps its order apart."""
    return mapping.copy() if type(mapping) is dict else dict(mapping.items())


_CONTAINERS = Kind.TUPLE, Kind.LIST, Kind.DICT, Kind.SET, Kind.ARRAY


class Unchanging:
    """Copies of large constants, which need not be compared after each run, since they tell of any write."""

    class LIST(list[Any]):
        """A list."""

        __slots__ = ("tell",)

    class DICT(dict[Any, Any]):
        """A dict."""

        __slots__ = ("tell",)

    @classmethod
    def of(cls, value: Any, tell: Callable[[], object]) -> Any:
        """A copy of nested lists, tuples and dicts. Anything else in them raises TypeError, unless it is immutable."""
        if kind_of(type(value)) in (Kind.ATOM, Kind.SCALAR, Kind.FIXED):
            return value
        if type(value) is tuple:
            return value if ATOMS.issuperset(map(type, value)) else tuple([cls.of(item, tell) for item in value])
        if type(value) not in (list, dict):
            raise TypeError(type(value))
        made: Any
        if type(value) is list:
            made = cls.LIST([cls.of(item, tell) for item in value])
        else:
            made = cls.DICT({cls.of(key, tell): cls.of(item, tell) for key, item in value.items()})
        made.tell = tell
        return made

    @classmethod
    def parts(cls, value: Any) -> set[int]:
        """The `id` of each list and dict in such a copy."""
        if type(value) not in (tuple, cls.LIST, cls.DICT):
            return set()
        inner = value.values() if type(value) is cls.DICT else value
        found = set() if ATOMS.issuperset(map(type, inner)) else set[int]().union(*map(cls.parts, inner))
        return found if type(value) is tuple else found | {id(value)}

    @staticmethod
    def _copy(value: Any, memo: Any = None) -> Any:
        """Whoever copies a constant may change the copy."""
        plain = list(value) if isinstance(value, list) else dict(value)
        return plain if memo is None else deepcopy(plain, memo)


_WRITES = "append extend insert remove pop clear sort reverse update setdefault popitem"
for _class in Unchanging.LIST, Unchanging.DICT:
    for _name in *_WRITES.split(), "__setitem__", "__delitem__", "__iadd__", "__imul__", "__ior__":
        if hasattr(_class, _name):
            setattr(_class, _name, lambda self, *_, **__: self.tell())
    _class.__copy__ = _class.__deepcopy__ = Unchanging._copy  # type: ignore[union-attr]
