"""An environment is explored in place. This leaves it, and the process, as they were found."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from threading import RLock, get_ident
from typing import Any, override

from verishield.gym.extraction.heap import ABSENT, Kind, Snapshot, kind_of, slots_of
from verishield.gym.extraction.keys import foreign, is_slot
from verishield.gym.extraction.patches import Randomness, assign
from verishield.gym.extraction.plan import Plan, short
from verishield.gym.extraction.referee import Judge, Referee
from verishield.gym.extraction.scope import Holder, Scope
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import Drawn, Opaque
from verishield.gym.stack import STATISTICS, layers

_ONE_AT_A_TIME = RLock()


class SurveyAgainError(Exception):
    """The environment must be put back and surveyed again, under a plan that has grown."""


def _left_out(what: str) -> InexactError:
    return InexactError(f"{what} is read, and exploring leaves that wrapper out; keep the count in the environment")


class _Silence(io.StringIO):
    @override
    def write(self, text: str) -> int:
        return len(text)


class _Hidden:
    """Stands in a class for an attribute that was taken from its objects, and so learns of each attempt to read it."""

    def __init__(self, box: Sandbox, kind: type, name: str) -> None:
        self.box, self.thread, self.name, self.own = box, get_ident(), name, vars(kind).get(name, ABSENT)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        if (
            owner is not None
            and get_ident() == self.thread
            and (value := self.box.read(owner, self.name)) is not ABSENT
        ):
            return value
        for base in (kind or type(owner)).__mro__:
            found = vars(base).get(self.name, ABSENT)
            if (found := found.own if type(found) is _Hidden else found) is not ABSENT:
                return found.__get__(owner, kind) if hasattr(type(found), "__get__") else found
        raise AttributeError(f"{(kind or type(owner)).__name__!r} object has no attribute {self.name!r}")


class Sandbox:
    """Within `opened`, the environment has stand-ins for its generators, and lacks what its code does not name."""

    def __init__(self, env: Any, judge: Judge, plan: Plan, tree: Tree, randomness: Randomness, finds: bool) -> None:
        self.env, self.plan, self.tree, self.randomness = env, plan, tree, randomness
        self.scope, self._judge = Scope(env, judge.acting(env), judge.functions, plan, finds), judge
        plan.changing = self.scope.labels(plan.changing)
        plan.levels = {x: level for x, level in plan.levels.items() if not is_slot(x) or x in plan.changing}
        self.wholes = [holder for holder in self.scope.holders.values() if holder.names is None]
        self.holder_of = {id(holder.owner): holder for holder in self.wholes}
        self.on_read: Callable[[Any, str], Any] | None = None
        """Gives a hidden attribute to a step that reads it, or ABSENT."""
        self._passed: set[tuple[int, str]] = set()
        self._undo, self._hidden, self._withheld = ExitStack(), set[tuple[type, str]](), set[str]()

    @contextmanager
    def opened(self) -> Iterator[Sandbox]:
        """Only one is open at a time, since some of what it replaces belongs to the process."""
        with _ONE_AT_A_TIME, self._undo as undo, redirect_stdout(_Silence()), warnings.catch_warnings(action="ignore"):
            undo.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            scope = self.scope
            slots = [slot for slot in scope.slots() if slot.label not in scope.foreign]
            root = Snapshot([*(slot.value for slot in slots), *self._judge.functions], scope.pinned)
            undo.callback(root.restore)
            undo.callback(self.put_back, self.slots_now(layers(self.env)))
            self.randomness.install(undo, scope.modules.values())
            self._replace_generators(root)
            self._withhold()
            self.referee = Referee(self.env, self._judge)
            acting = self._judge.acting(self.env)
            for layer, name, patch in self.referee.patches:
                vars(layer)[name] = patch
            for layer in reversed([layer for layer in layers(self.env) if layer not in acting]):
                self._pass_over(layer)
            self.generators = {id(value) for value in root.special}
            yield self

    def slots_now(self, others: Any = ()) -> list[tuple[Any, dict[str, Any]]]:
        """What each slot holds, and each attribute of some `others`."""
        wholes = [(own, dict(own)) for own in (*(holder.own for holder in self.wholes), *map(vars, others))]
        parts = [holder for holder in self.scope.holders.values() if holder.names is not None]
        return [*wholes, *((part, {name: part.own.get(name, ABSENT) for name in part.names or ()}) for part in parts)]

    @staticmethod
    def put_back(slots: list[tuple[Any, dict[str, Any]]]) -> None:
        """The inverse of `slots_now`."""
        for holder, values in slots:
            if type(holder) is not Holder:
                holder.clear()
                holder.update(values)
                continue
            for name, value in values.items():
                if holder.own.get(name, ABSENT) is not value:
                    holder.put(name, value)

    def _replace_generators(self, root: Snapshot) -> None:
        undo, randomness = self._undo, self.randomness
        for value in root.special:
            if kind_of(type(value)) is Kind.GENERATOR:
                randomness.watch(undo, value)
        for slot in self.scope.slots():
            if (other := randomness.replacement(undo, slot.value)) is not ABSENT:
                slot.holder.put(slot.name, other)
        if any(kind_of(type(value)) in (Kind.GENERATOR, Kind.CALLABLE) for value in root.special):
            for live, copy in *root.lists, *root.dicts, *root.slots:
                for key, value in enumerate(copy) if isinstance(copy, list) else copy.items():
                    if (other := randomness.replacement(undo, value)) is not ABSENT:
                        live[key] = other
        for holder in self.wholes:
            if hasattr(type(holder.owner), "_np_random") and not hasattr(holder.owner, "env"):
                holder.put("_np_random", holder.own.get("_np_random") or randomness.generator)
            if holder.own.get("render_mode") is not None:
                holder.put("render_mode", None)

    def _withhold(self) -> None:
        scope = self.scope
        reached = {slot.label for slot in scope.slots()} - scope.foreign.keys()
        for holder in self.wholes:
            for name in holder.own.keys() - scope.ignored(holder) - {"_np_random"}:
                label = f"{holder.label}.{name}"
                if label not in reached and self.hide(type(holder.owner), name, always=True):
                    self._withheld.add(label)
                    holder.put(name, ABSENT)
                elif label in scope.foreign:
                    raise foreign(f"the attribute {short(label)}", scope.foreign[label])
        for label, kind in scope.foreign.items():
            if (slot := scope.slot(label)).holder.names is not None:
                what = f"the variable {label} holds a {kind.__qualname__}, whose state is hidden in C"
                slot.holder.put(slot.name, Opaque(self.tree, [Drawn(what)]))

    def _pass_over(self, layer: Any) -> None:
        """Leave out a wrapper that only keeps count. Nothing may then ask for its counts."""
        own, kind = vars(layer), type(layer)
        if (
            kind.__name__ in STATISTICS
            and self._judge.conditions
            and own.get("_stats_key", "episode") in self.scope.texts
        ):
            raise _left_out(f"what {kind.__name__} adds to info")
        own.update(step=layer.env.step, reset=layer.env.reset)
        for name in [name for name in own if name == "_elapsed_steps" or name[0] != "_"]:
            if name not in ("env", "step", "reset") and self.hide(kind, name, always=True):
                self._passed.add((id(layer), name))
                del own[name]

    def hide(self, kind: type, name: str, always: bool = False) -> bool:
        """Have the objects of a class tell when they lack an attribute that is read, if they can."""
        if (kind, name) in self._hidden:
            return True
        inherited = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        watched = any(h.owner is kind and name in (h.names or ()) for h in self.scope.holders.values())
        if watched or hasattr(inherited, "__set__") or slots_of(kind) or kind.__module__ in ("types", "builtins"):
            return False
        if name in self.scope.looked_for or (self.scope.reflects and not always):
            return False
        self._hidden.add((kind, name))
        assign(self._undo, kind, name, _Hidden(self, kind, name))
        return True

    def read(self, owner: object, name: str) -> Any:
        """An attribute that an object lacks is being read."""
        holder = self.holder_of.get(id(owner))
        if (id(owner), name) in self._passed and self.tree.running:
            self.tree.stop(_left_out(f"{type(owner).__name__}.{name}"))
        if holder is not None and (label := f"{holder.label}.{name}") in self._withheld and self.tree.running:
            if label in self.scope.foreign:
                self.tree.stop(foreign(f"the attribute {short(label)}", self.scope.foreign[label]))
            self.plan.named.add(name)
            self.tree.stop(SurveyAgainError())
        return ABSENT if self.on_read is None or not self.tree.running else self.on_read(owner, name)
