"""The state of a live environment, as a key that is equal just where the states are, and as a name."""

import hashlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum
from functools import cache, partial
from typing import Any, override

import numpy as np

from verishield.gym.extraction.draws import Draw
from verishield.gym.extraction.generators import StandIn
from verishield.gym.extraction.heap import ABSENT, ATOMS, Kind, Unchanging, attributes, kind_of, parts
from verishield.gym.extraction.plan import CLOCK, STATE, Plan, field_of, first_level, is_record, short
from verishield.gym.extraction.scope import Scope
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.values import ABSTRACT, NUMBER, NUMBERS, TRUTH, MattersError, Opaque, real
from verishield.gym.stack import Patch
from verishield.resources.memo import Memo

_LONGEST = 100
"""A value whose text is longer than this is named by its digest."""


class Tag(Enum):
    """What a key that is a tuple is of, unless that is a tuple."""

    LIST, DICT, SET, ARRAY, OBJECT, SCALAR, FIXED, ALIAS, ANY = range(9)
    __hash__ = object.__hash__


_LIST, _DICT, _SET, _ARRAY, _OBJECT, _SCALAR, _FIXED, _ALIAS, _ANY = Tag
NOTHING = _ANY
_UNSAID = _ANY, (_FIXED, "a generator")
_all_atoms = ATOMS.issuperset


class Walker:
    """Keys for values with all that is in them. They show which mutable parts are one object."""

    def __init__(self, pinned: dict[int, str]) -> None:
        self.pinned = pinned
        self.met: dict[int, Any] = {}
        self.has_sets = False
        self._ways: dict[type, Callable[[Any], Hashable]] = {tuple: self._tuple, list: self._list}

    def whole(self, values: Iterable[Any]) -> tuple[Hashable, ...]:
        """The key of some values together."""
        self.met = {}
        return tuple(map(self.key, values))

    def key(self, value: Any) -> Hashable:
        """That of a value, as part of those that have been `met`."""
        if (kind := type(value)) in ATOMS:
            return value  # type: ignore[no-any-return]
        return (self._ways.get(kind) or self._way(kind))(value)

    def _way(self, kind: type) -> Callable[[Any], Hashable]:
        way = getattr(self, f"_{kind_of(kind).name.lower()}")
        if kind_of(kind) in (Kind.DICT, Kind.SET, Kind.ARRAY, Kind.OBJECT):
            way = partial(self._once, way)
        elif kind_of(kind) is Kind.CALLABLE:
            way = self._function
        elif kind_of(kind) in (Kind.TUPLE, Kind.LIST):
            way = self._other_tuple if kind_of(kind) is Kind.TUPLE else partial(self._once, self._other_list)
        self._ways[kind] = way
        return way  # type: ignore[no-any-return]

    def _once(self, way: Callable[[Any], Hashable], value: Any) -> Hashable:
        if (place := id(value)) in self.met:
            return self._alias(place)
        if place in self.pinned:
            return _FIXED, self.pinned[place]
        self.met[place] = None
        self.met[place] = key = way(value)
        return key

    def _alias(self, place: int) -> Hashable:
        return _ALIAS, list(self.met).index(place), self.met[place]

    def _tuple(self, value: Any) -> Hashable:
        return value if _all_atoms(map(type, value)) else tuple(map(self.key, value))

    def _list(self, value: Any) -> Hashable:
        if (place := id(value)) in self.met:
            return self._alias(place)
        self.met[place] = None
        self.met[place] = key = _LIST, *(value if _all_atoms(map(type, value)) else map(self.key, value))
        return key

    def _other_tuple(self, value: Any) -> Hashable:
        if isinstance(value, frozenset):
            return self._set(value)
        return _OBJECT, type(value).__qualname__, *map(self.key, value), *self._own(value)

    def _other_list(self, value: Any) -> Hashable:
        if type(value) is Unchanging.LIST:
            return _LIST, *map(self.key, value)
        return (
            _OBJECT,
            f"{type(value).__qualname__}{getattr(value, 'maxlen', '')}",
            *map(self.key, value),
            *self._own(value),
        )

    def _own(self, container: Any) -> list[Hashable]:
        return [self.key(dict(own))] if (own := getattr(container, "__dict__", None)) else []

    def _dict(self, value: Any) -> Hashable:
        return _DICT, *map(self._tuple, value.items()), *[(None, own) for own in self._own(value)]

    def _set(self, value: Any) -> Hashable:
        self.has_sets |= len(value) > 1
        if _all_atoms(map(type, value)):
            return _SET, frozenset(value), len(value)
        keys = list(map(self.key, value))
        return _SET, frozenset(keys) if len(set(keys)) == len(keys) else tuple(sorted(keys, key=repr)), len(keys)

    def _array(self, value: Any) -> Hashable:
        if value.dtype.hasobject:
            return self.key(_nested(value.tolist()))
        key = _ARRAY, value.dtype, value.shape, value.tobytes()
        return key if type(value) is np.ndarray else (*key, *self._own(value))

    def _object(self, value: Any) -> Hashable:
        own = attributes(value)
        return _OBJECT, type(value).__qualname__, *[(name, self.key(own[name])) for name in sorted(own)]

    def _function(self, value: Any) -> Hashable:
        """Its parts can be shared, and it need not be noted itself, unless it holds itself."""
        if (place := id(value)) in self.met:
            return _FIXED, "itself"
        self.met[place] = None
        try:
            return self._callable(value)
        finally:
            del self.met[place]

    def _callable(self, value: Any) -> Hashable:
        value = value.method if type(value) is Patch else value
        name = getattr(value, "__name__", "")
        if kind_of(type(getattr(value, "__self__", None))) is Kind.GENERATOR or hasattr(value, "stands_for"):
            return _FIXED, name
        code = getattr(value, "__code__", None)
        text = (
            f"{name}:{digest((code.co_code, code.co_names, [x for x in code.co_consts if type(x) in ATOMS]))}"
            if code
            else name
        )
        return _OBJECT, text, *map(self.key, parts(value))

    def _scalar(self, value: Any) -> Hashable:
        return _SCALAR, type(value).__qualname__, value

    def _fixed(self, value: Any) -> Hashable:
        if isinstance(value, Enum):
            return _SCALAR, type(value).__qualname__, value.name or value.value
        named = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        return _FIXED, named or (text if " at 0x" not in (text := repr(value)) else type(value).__qualname__)

    def _generator(self, value: Any) -> Hashable:
        return _FIXED, "a generator"

    def _abstract(self, value: Any) -> Hashable:
        if type(value) is Opaque:
            return _ANY, value.kind
        if type(value) is Draw:
            return _ANY, value.box[0], value.shape, self.met.setdefault(id(value.box), len(self.met))
        return _ANY, id(value), value.possible if type(value) in ABSTRACT else value.value

    def _foreign(self, value: Any) -> Hashable:
        return _FIXED, object()


def _nested(value: Any) -> Any:
    return tuple(map(_nested, value)) if type(value) is list else value


class Reader(Walker):
    """Reads the fields that a plan has. While an environment is `explored`, what does not fit it raises an error."""

    def __init__(self, scope: Scope, explored: bool) -> None:
        super().__init__(scope.pinned)
        self.plan, self.explored = scope.plan, explored
        self.stepping = False
        """Whether a step has just run, on stand-ins."""
        self.counts: dict[str, Any] = {}
        """The value of each clock, when the state was last read."""
        self.slots = [scope.slot(label) for label in sorted(self.plan.levels) if is_slot(label)]
        self._readers = [(s.holder.own.get, s.name, self._reader(s.label)) for s in self.slots]
        self._shapes: dict[type, tuple[str, frozenset[str], list[Any]]] = {}
        self._named = [place for place, slot in enumerate(self.slots) if self._is_named(slot.label)]
        self._plain: Memo[Hashable, Hashable] = Memo()
        self.titles = tuple(short(self.slots[place].label) for place in self._named)

    def state(self) -> tuple[Any, ...]:
        """The key."""
        self.met = {}
        return tuple([read(get(name, ABSENT)) for get, name, read in self._readers])

    def parts(self, key: tuple[Any, ...]) -> list[Hashable]:
        """The values in a state's name, one for each of `titles`."""
        known = self._plain
        return [
            known[part] if (part := key[place]) in known else known.keep(part, brief(part)) for place in self._named
        ]

    def named_parts(self, key: tuple[Any, ...]) -> list[Hashable]:
        """The same, as keys."""
        return [key[place] for place in self._named]

    def _is_named(self, label: str) -> bool:
        level = self.plan.levels[label]
        return level == STATE or (level == CLOCK and self.plan.clocks[label].period > 1)

    def _reader(self, label: str) -> Callable[[Any], Hashable]:
        if (level := self.plan.levels[label]) != STATE:
            return partial(self._clock if level == CLOCK else self._left_out, label, level)
        inner = {key[len(label) + 1 :]: self._reader(key) for key in self.plan.levels if key.startswith(f"{label}[")}
        return partial(self._record, inner) if inner else self.key

    def _record(self, readers: dict[str, Callable[[Any], Hashable]], value: Any) -> Hashable:
        if type(value) is not dict:
            return self.key(value)
        return self._once(
            lambda _: (_DICT, *[(self.key(k), readers.get(k, self.key)(x)) for k, x in value.items()]), value
        )

    def _left_out(self, label: str, level: str, value: Any) -> Hashable:
        if type(value) is Opaque:
            fits = value.kind == level or (value.kind is NUMBER and level == NUMBERS)
        elif value is None or value is ABSENT:
            return value if label in self.plan.tallies else self._misfit(label)
        elif level == NUMBER:
            fits = type(value) in ABSTRACT or first_level(value) == NUMBER
        else:
            fits = not self.explored or (not self.stepping and first_level(value) in (level, NUMBERS))
        return _ANY if fits else self._misfit(label)

    def _clock(self, label: str, _: str, value: Any) -> Hashable:
        clock, self.counts[label] = self.plan.clocks[label], value
        if type(value) is Opaque or (type(value) not in ABSTRACT and first_level(value) != NUMBER) or value is None:
            self._misfit(label)
        return _ANY if clock.period == 1 else real((value - clock.first) // clock.step % clock.period)

    def _misfit(self, label: str) -> Hashable:
        raise MattersError([label])

    @override
    def _object(self, value: Any) -> Hashable:
        kind, own = type(value), attributes(value)
        title, known, readers = self._shapes.get(kind) or self._shape(kind)
        if self.explored and not known.issuperset(own):
            self.plan.seen |= {field_of(kind, name): first_level(own[name]) for name in own.keys() - known}
            raise MattersError([])
        return _OBJECT, title, *[read(own.get(name, ABSENT)) for name, read in readers]

    def _shape(self, kind: type) -> tuple[str, frozenset[str], list[Any]]:
        lead = field_of(kind, "")
        known = frozenset(label.removeprefix(lead) for label in self.plan.seen if label.startswith(lead))
        readers = [(name, self._reader(lead + name)) for name in sorted(known) if lead + name in self.plan.levels]
        self._shapes[kind] = shape = kind.__qualname__, known, readers
        return shape

    @override
    def _abstract(self, value: Any) -> Hashable:
        if type(value) is Opaque and value.kind is not TRUTH:
            raise MattersError(value.sources)
        return self.key(value.real())

    @override
    def _generator(self, value: Any) -> Hashable:
        if self.explored and not isinstance(value, StandIn):
            raise InexactError(
                "the environment keeps a generator that it seeds itself, so the draws are the same each time, and "
                "not random. Seed a generator only with the seed of reset"
            )
        return super()._generator(value)

    @override
    def _foreign(self, value: Any) -> Hashable:
        raise foreign("the state", type(value))


def foreign(place: str, kind: type) -> InexactError:
    """The error for a value of which no snapshot can be taken."""
    return InexactError(
        f"{place} holds a {kind.__module__}.{kind.__qualname__}, whose state is hidden in C. Keep the state in "
        "numbers, lists, dicts, arrays and objects written in Python"
    )


def is_slot(label: str) -> bool:
    """Whether a field is a slot."""
    return "::" not in label and "[" not in label


def fields_in(scope: Scope, plan: Plan) -> Iterator[tuple[str, Callable[[Any], None], Any]]:
    """Each changing field that the environment has now: its label, a function that assigns it, and its value."""
    pending, met = [], set(scope.pinned)
    for slot in map(scope.slot, sorted(plan.changing)):
        yield slot.label, partial(slot.holder.put, slot.name), slot.value
        for key, value in list(slot.value.items()) if is_record(slot.value) else ():
            yield f"{slot.label}[{key}", partial(slot.value.__setitem__, key), value
        pending.append(slot.value)
    while pending:
        if type(value := pending.pop()) in ATOMS or id(value) in met:
            continue
        met.add(id(value))
        if kind_of(type(value)) is Kind.OBJECT:
            for name, inner in list((own := attributes(value)).items()):
                yield field_of(type(value), name), partial(own.__setitem__, name), inner
                pending.append(inner)
        elif isinstance(value, list | tuple | deque | set | frozenset | dict):
            pending += [*value, *value.values()] if isinstance(value, dict) else value


def digest(data: object) -> str:
    """96 bits for plain data."""
    return hashlib.sha256(repr(data).encode()).hexdigest()[:24]


def brief(key: Any) -> Hashable:
    """A key as plain data, or as a digest if that is long. An object or a dict of mere counters is `NOTHING`."""
    if type(key) is tuple and key and (key[0] is _OBJECT or key[0] is _DICT):
        inner = key[2:] if key[0] is _OBJECT else [value for _, value in key[1:]]
        if inner and all(part is _ANY for part in inner):
            return NOTHING
    value = plain(key)
    return value if type(value) is not tuple or len(repr(value)) <= _LONGEST else f"#{digest(value)}"


def plain(key: Any, typed: bool = False) -> Any:
    """A key as numbers, texts and tuples. Unless it is `typed`, lists, arrays and objects look alike."""
    if type(key) is not tuple:
        key = key.item() if isinstance(key, np.generic) else key
        if type(key) is float:
            return int(key) if key.is_integer() else key if np.isfinite(key) else str(key)
        return (
            key if key is None or type(key) in (int, bool, str) else None if key is ABSENT and not typed else str(key)
        )
    tag, rest = (key[0], key[1:]) if key and type(key[0]) is Tag else (None, key)
    if tag is _ARRAY:
        values = plain(_nested(np.frombuffer(rest[2], rest[0]).reshape(rest[1]).tolist()))
        values = (values, plain(rest[3], typed)) if len(rest) > 3 else values
    elif tag is _SET or tag is _DICT:
        values = tuple(
            plain(part, typed)
            for part in (rest[0] if tag is _SET else rest)
            if typed or tag is _SET or part[1] is not _ANY
        )
        values = values if typed and tag is _DICT else tuple(sorted(values, key=repr))
    elif tag is _OBJECT:
        values = tuple(plain(part, typed) for part in rest[not typed :] if typed or part not in _UNSAID) or rest[0]
    else:
        values = plain(rest[-1], typed) if tag in (_SCALAR, _FIXED, _ALIAS) else tuple(plain(x, typed) for x in rest)
    return (tag.name, str(rest[0]) if tag in (_ARRAY, _ALIAS, _SCALAR) else "", values) if typed and tag else values


@cache
def _titled(titles: tuple[str, ...]) -> type:
    class State(tuple[Any, ...]):
        """The values of an environment's attributes. It equals the plain tuple, and prints with their names."""

        __slots__ = ()
        fields = titles

        @override
        def __repr__(self) -> str:
            return f"({', '.join(f'{title}={value!r}' for title, value in zip(titles, self, strict=True))})"

        @override
        def __reduce__(self) -> tuple[Any, ...]:
            return named, (titles, tuple(self))

    return State


def named(titles: tuple[str, ...], values: Sequence[Hashable]) -> Hashable:
    """A state's name. That of a single value is the value."""
    return values[0] if len(values) == 1 else _titled(titles)(values)
