"""All the code that a step or a reset can run, and all the variables that it names."""

import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium

from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.extraction.heap import ABSENT, ATOMS, Kind, Snapshot, attributes, kind_of, slots_of
from verishield.gym.extraction.plan import Plan
from verishield.gym.extraction.signals import InexactError
from verishield.gym.stack import layers

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib")})
_KNOWN = "numpy", "scipy", "verishield", "typing_extensions"
_PLUMBING = "core", "spaces", "utils", "logger", "error", "envs.registration", "vector"
"""The modules of Gymnasium that keep nothing."""
_OUTSIDE = {"os", "socket", "subprocess", "ctypes", "sqlite3", "urllib", "http", "datetime", "multiprocessing"}
_OUTSIDE |= {"mmap", "shelve", "dbm", "pathlib", "asyncio", "threading"}
_NOT_STATE = frozenset({"step", "reset", "env", "render_mode", "spec", "_cached_spec", "_np_random_seed"})
_DEEPEST = 4
LAZY = "._np_random"
"""How the slot of Gymnasium's own generator ends, which is made when it is first needed."""


@dataclass(eq=False)
class Holder:
    """Something that has slots. With `names`, only those are."""

    label: str
    owner: Any
    own: Mapping[str, Any]
    names: set[str] | None = None

    def put(self, name: str, value: Any) -> None:
        """Assign a slot, or delete it."""
        if isinstance(self.own, dict) and value is ABSENT:
            self.own.pop(name, None)
        elif isinstance(self.own, dict):
            self.own[name] = value
        elif value is not ABSENT:
            setattr(self.owner, name, value)
        elif self.own.get(name, ABSENT) is not ABSENT:
            delattr(self.owner, name)


class _Slotted(NamedTuple):
    """The attributes of a cell, or of an object that has `__slots__`, as they are whenever they are asked for."""

    owner: Any

    def get(self, name: str, default: Any = None) -> Any:
        return attributes(self.owner).get(name, default)


class Slot(NamedTuple):
    """One variable."""

    label: str
    holder: Holder
    name: str

    @property
    def value(self) -> Any:
        """What it holds now."""
        return self.holder.own.get(self.name, ABSENT)


class Scope:
    """A survey of the `acting` layers of an environment, and of its judges. With `finds`, helpers join the plan."""

    def __init__(self, env: Any, acting: list[Any], functions: Iterable[Any], plan: Plan, finds: bool = False) -> None:
        self.plan, self.core, self._finds = plan, env.unwrapped, finds
        self.holders: dict[str, Holder] = {}
        self.pinned: dict[int, str] = {id(layer): "a wrapper" for layer in layers(env)}
        """What keys name and do not enter."""
        self.names, self.outside = {"step", "reset", "_np_random", *plan.named}, set[str]()
        """Those that the code has; and the libraries that it calls, of which nothing is known."""
        self.reflects, self.looked_for = False, set[str]()
        """Whether the code can see any attribute without asking for it; and those that it looks for in that way."""
        self.texts: set[str] = set()
        self.code: dict[CodeType, None] = {}
        self.modules: dict[str, dict[str, Any]] = {}
        """The globals of that code."""
        self.foreign: dict[str, type] = {}
        """The slots that hold something of which no snapshot can be taken."""
        self._classes, self._followed, self._walked = dict[type, None](), dict[int, Any](), set[str]()
        self._bindings: list[tuple[Mapping[str, Any], str, Any]] = []
        self._namespaces: dict[str, ModuleType] = {}
        self._passing = False
        """Whether the value that is being followed changes, so that the variables of its closures are part of it."""
        self._made: set[type] = set()
        """The classes that the code may call."""
        self._members: dict[type, Mapping[str, Any]] = {}
        self._packages = {base.__module__.partition(".")[0] for layer in acting for base in type(layer).__mro__}
        for layer in reversed(acting):
            self._hold("env" if layer is self.core else type(layer).__name__, layer, 0)
        self._meet([*functions, *(vars(layer).get(name) for layer in acting for name in ("step", "reset"))])
        while self._widen():
            continue
        groups: dict[int, tuple[Mapping[str, Any], dict[str, Any]]] = {}
        for own, name, value in self._bindings:
            groups.setdefault(id(own), (own, {}))[1][name] = value
        self._current = [(own.get, tuple(bound), tuple(bound.values())) for own, bound in groups.values()]

    def slots(self) -> Iterator[Slot]:
        """Those that the code can reach, in a fixed order."""
        for holder in self.holders.values():
            for name in sorted(self._reached(holder)):
                yield Slot(f"{holder.label}.{name}", holder, name)

    def slot(self, label: str) -> Slot:
        """The one that a plan means. LookupError says that there is no such holder here."""
        holder, _, name = label.rpartition(".")
        return Slot(label, self.holders[holder], name)

    def present(self) -> set[str]:
        """The attributes that the code can reach. One more would hide a default, or a class's own."""
        wholes = (slot.label for slot in self.slots() if slot.holder.names is None)
        return {label for label in [*wholes, *self.foreign] if not label.endswith(LAZY)}

    def labels(self, labels: Iterable[str]) -> set[str]:
        """Those of some slots whose holders are here."""
        return {label for label in labels if label.rpartition(".")[0] in self.holders}

    def globals_of(self, module: str) -> list[dict[str, Any]]:
        """Those of the modules of a name."""
        found = [own for own in self.modules.values() if str(own.get("__name__")) == module]
        return found or ([vars(sys.modules[module])] if module in sys.modules else [])

    def is_current(self) -> bool:
        """Whether no function that was followed has been replaced, in its module or its class."""
        return all(tuple(map(get, names)) == values for get, names, values in self._current)

    @cached_property
    def catches(self) -> bool:
        """Whether the code may catch an error."""
        return any(flow_of(code).catches for code in self.code)

    def _reached(self, holder: Holder) -> set[str]:
        if holder.names is not None:
            return holder.names
        return (holder.own.keys() if self.reflects else holder.own.keys() & self.names) - self.ignored(holder)

    def ignored(self, holder: Holder) -> frozenset[str]:
        """The attributes of a holder that are no slots."""
        return _NOT_STATE if isinstance(holder.owner, gymnasium.Env) else frozenset()

    @cached_property
    def digest(self) -> str:
        """Of the code."""
        texts = sorted(set(map(_text, self.code)))
        layered = [
            (label, type(holder.owner).__qualname__) for label, holder in self.holders.items() if holder.names is None
        ]
        return hashlib.sha256(repr([texts, sorted(layered)]).encode()).hexdigest()

    def _hold(self, label: str, owner: Any, depth: int) -> None:
        label = self._fresh(label)
        self.holders[label], self.pinned[id(owner)] = Holder(label, owner, vars(owner)), label
        if slots := slots_of(type(owner)):
            self.holders[f"{label}:slots"] = Holder(f"{label}:slots", owner, _Slotted(owner), set(slots))  # type: ignore[arg-type]
        self._classes |= dict.fromkeys(type(owner).__mro__)
        for name, value in sorted(vars(owner).items(), key=lambda item: item[0]):
            inner = f"{label}.{name}"
            if kind_of(type(value)) is not Kind.OBJECT or id(value) in self.pinned or inner in self.plan.changing:
                continue
            plain = hasattr(value, "__dict__") and self._is_theirs(_module_of(type(value))) and name not in _NOT_STATE
            if plain and (inner in self.plan.helpers or (self._finds and depth < _DEEPEST and not self._wraps(value))):
                self.plan.helpers.add(inner)
                self._hold(inner, value, depth + 1)

    def _fresh(self, label: str) -> str:
        while label in self.holders:
            label += "'"
        return label

    def _wraps(self, value: Any) -> bool:
        """Whether this is the environment, under any wrappers, such as the shield's own."""
        if found := isinstance(value, gymnasium.Env) and value.unwrapped is self.core:
            self.pinned.setdefault(id(value), "a wrapper")
        return found

    def _widen(self) -> bool:
        """Follow the names that the code has so far. This says whether that found more."""
        before = len(self.code), len(self._walked), len(self.holders), len(self._classes), len(self._made)
        anything = "getattr" in self.names
        for kind in list(self._classes):
            if self._is_theirs(_module_of(kind)):
                own = vars(kind)
                chosen = [n for n in own if (anything or n in self.names or n.startswith("__")) and not _is_idle(n)]
                chosen = [name for name in chosen if name not in ("__init__", "__post_init__") or kind in self._made]
                self._meet_members(kind, chosen)
                for member in kind if issubclass(kind, Enum) else ():
                    for name, value in vars(member).items():
                        if name[0] != "_" or (name == "_value_" and type(value) not in ATOMS):
                            self._variable(f"{kind.__qualname__}:{member.name}", None, vars(member), name)
        for name, module in list(self._namespaces.items()):
            self._meet_globals(name, vars(module), self.names & vars(module).keys())
        for slot in list(self.slots()):
            if slot.label not in self._walked:
                self._walked.add(slot.label)
                self._passing = slot.label in self.plan.changing
                if not self._wraps(slot.value) and (foreign := self._meet([slot.value])):
                    self.foreign[slot.label] = foreign
                self._passing = False
        return before != (len(self.code), len(self._walked), len(self.holders), len(self._classes), len(self._made))

    def _meet_members(self, kind: type, names: list[str]) -> None:
        for name in names:
            member = vars(kind)[name]
            self._bindings += [(self._members.setdefault(kind, vars(kind)), name, member)] * isinstance(
                member, FunctionType
            )
            functions = [getattr(member, part, None) for part in ("fget", "fset", "func", "__func__")]
            if isinstance(member, property | cached_property | staticmethod | classmethod):
                self._meet(functions)
            elif callable(member):
                self._meet([member])
            elif (
                not name.startswith(("__", "_abc_")) and not hasattr(member, "__get__") and kind_of(kind) is Kind.OBJECT
            ):
                for user in [
                    user for user in self._classes if issubclass(user, kind) and user.__module__ != "builtins"
                ]:
                    self._variable(f"{user.__module__}:{user.__qualname__}", user, vars(user), name)

    def _variable(self, label: str, owner: Any, own: Any, name: str) -> None:
        holder = next(
            (
                known
                for known in self.holders.values()
                if known.own is own or (known.owner is owner is not None and known.names)
            ),
            None,
        )
        if holder is None:
            label = self._fresh(label)
            holder = self.holders[label] = Holder(label, owner, own, set())
        holder.names.add(name)  # type: ignore[union-attr]

    def _meet(self, values: list[Any]) -> type | None:
        """Follow the code in some values, and give the type of any that is foreign."""
        foreign, pending = None, []
        for value in values:
            if type(value) is FunctionType:
                self._follow(value)
            else:
                pending.append(value)
        for value in Snapshot(pending, self.pinned).special:
            kind, which = kind_of(type(value)), value if isinstance(value, type) else type(value)
            if type(value) is FunctionType:
                self._follow(value)
            elif isinstance(value, ModuleType):
                self._import(value)
            elif kind is Kind.FOREIGN:
                foreign = which
            elif kind is Kind.CALLABLE:
                theirs = self._is_theirs(getattr(value, "__module__", None), used=not isinstance(value, partial))
                self.outside.update(["functools.cache"] * (theirs and hasattr(value, "cache_info")))
            elif self._is_theirs(_module_of(which), used=True):
                self._classes |= dict.fromkeys(which.__mro__)
                self._made.update(which.__mro__ if which is value else ())
        return foreign

    def _import(self, module: ModuleType) -> None:
        if self._is_theirs(module.__name__, used=True):
            self._namespaces[module.__name__] = module

    def _follow(self, function: FunctionType) -> None:
        if id(function) in self._followed:
            return
        self._followed[id(function)], code = function, function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._is_theirs(module := function.__globals__.get("__name__", "None"), used=True):
            wrapped = [attributes(cell).get("cell_contents") for cell in cells.values()]
            self._meet([inner for inner in wrapped if type(inner) is FunctionType])  # as under a decorator
            return
        for name, cell in () if self._passing else cells.items():
            if self._is_code(value := attributes(cell).get("cell_contents")):
                self._meet([value] * (name != "__class__"))
                self.pinned.setdefault(id(cell), name)
            else:
                self._variable(f"{code.co_qualname}:{name}", cell, _Slotted(cell), "cell_contents")
                self.pinned[id(cell)] = name
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name) and not self._passing:
                self._variable(code.co_qualname, function, _Function(function), name)
        for name in vars(function).keys() - {"__wrapped__", "__isabstractmethod__", "__override__"}:
            self._variable(f"{code.co_qualname}:attributes", None, vars(function), name)
        self.modules[f"{module}:{id(function.__globals__)}"] = function.__globals__
        for inner in _within(code):
            self.code[inner], flow = None, flow_of(inner)
            self.texts.update(x for x in inner.co_consts if type(x) is str)
            self.names.update(inner.co_names, (x for x in inner.co_consts if type(x) is str and x.isidentifier()))
            stores = ("STORE_ATTR", "LOAD_CONST") if "setattr" in inner.co_names else ("STORE_ATTR",)
            if any(i.opname in stores and i.argval == "__class__" for i in flow.instructions):
                raise InexactError(f"{inner.co_qualname} assigns __class__, which no snapshot keeps; use an attribute")
            self.reflects |= flow.reflection is None
            self.looked_for |= flow.reflection or set()
            self.outside.update(
                {"open", "input", "globals", "eval", "exec"}.intersection(flow.globals) - function.__globals__.keys()
            )
            self._meet_globals(str(module), function.__globals__, flow.globals)
            for name in flow.imports:
                self._import(sys.modules.get(name) or ModuleType(name))

    def _meet_globals(self, module: str, own: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if name in own and self._is_code(own[name]):
                self._bindings += [(own, name, own[name])] * (type(own[name]) is FunctionType)
                self._meet([own[name]])
            elif (name in own or name not in sys.modules["builtins"].__dict__) and not name.startswith("__"):
                self._variable(module, None, own, name)

    def _is_code(self, value: Any) -> bool:
        bound = kind_of(type(getattr(value, "__self__", None))) in (Kind.ATOM, Kind.FIXED, Kind.GENERATOR)
        is_function = kind_of(type(value)) is Kind.CALLABLE and bound and not isinstance(value, partial)
        return is_function or isinstance(value, type | ModuleType) or self._wraps(value)

    def _is_theirs(self, module: str | None, used: bool = False) -> bool:
        """Whether a module's code is read. That of a library which is `used` is otherwise taken on trust."""
        package, _, rest = (module or "builtins").partition(".")
        if package == "gymnasium":
            return not rest.startswith(_PLUMBING)
        if package in sys.stdlib_module_names and not _is_loose(package):
            self.outside.update({package} & _OUTSIDE if used else ())
            return False
        theirs = package not in _KNOWN and (package in self._packages or not _is_installed(package))
        self.outside.update([package] if used and not theirs and package not in _KNOWN else ())
        return theirs


class _Function(NamedTuple):
    function: Callable[..., object]

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self.function, name, default)


def _is_idle(method: str) -> bool:
    return "render" in method or method.startswith("__annotat")


def _module_of(kind: type) -> str:
    """A class that `exec` made without a module claims to be built in."""
    return "None" if kind.__module__ == "builtins" and kind.__flags__ >> 9 & 1 else kind.__module__


def _is_installed(package: str) -> bool:
    path = str(getattr(sys.modules.get(package), "__file__", ""))
    return path.startswith(_INSTALLED) or "-packages" in path


def _is_loose(package: str) -> bool:
    """Whether a user's module has the name of a standard one."""
    path = getattr(sys.modules.get(package), "__file__", None)
    return package == "__main__" or (path is not None and not path.startswith((sys.base_prefix, sys.base_exec_prefix)))


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


@lru_cache(4096)
def _text(code: CodeType) -> str:
    """What a function does, without its lines."""
    constants = [sorted(map(repr, x)) if type(x) is frozenset else getattr(x, "co_name", x) for x in code.co_consts]
    return repr((code.co_qualname, code.co_code, code.co_exceptiontable, code.co_names, constants))
