"""The grammar of a .pomdp file: a preamble, a start, and entries of T, O and R, of which later ones win."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from verishield.errors import InputError, UndecidedError
from verishield.io.numerals import parse_number
from verishield.model.names import some

ALL = -1
"""The wildcard."""
MAX_COUNT = 10_000_000
"""The most states, actions or observations."""

_GAP = re.compile(r"\s+|#[^\n]*")
_TOKEN = re.compile(rf"(?:{_GAP.pattern})*+([:*]|[+-](?:{_GAP.pattern})*+[0-9.][^\s:*#]*|[^\s:*#]+|\Z)")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_LISTS = "states", "actions", "observations"
_PREAMBLE = {"discount", "values", *_LISTS}
_RESERVED = {"T", "O", "R", "uniform", "identity", "reward", "cost", "start", "include", "exclude", "reset", *_PREAMBLE}
_ENDS = {"", "T", "O", "R", "start", *_PREAMBLE}
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}


class Entry(NamedTuple):
    """`where` fixes the first axes. `values` fills the others: it is places in `File.numbers`, or a keyword."""

    at: int
    where: tuple[int, ...]
    values: list[int] | str


@dataclass
class File:
    """With no "observations" among the `names`, the file is an MDP. Number 0 is zero."""

    names: dict[str, Sequence[Hashable]] = field(default_factory=dict)
    costs: bool = False
    start: dict[int, Fraction] = field(default_factory=dict)
    entries: dict[str, list[Entry]] = field(default_factory=lambda: {table: [] for table in _AXES})
    numbers: list[Fraction] = field(default_factory=lambda: [Fraction()])


class Parser:
    """A position is a token's number, and becomes a line and column only for an error."""

    def __init__(self, source: str, text: str) -> None:
        self.source, self.text, self.at = source, text, 0
        self.items: list[str] = [*_TOKEN.findall(text), ""]
        self.file = File()
        self._places: dict[str, dict[str, int]] = {}
        self._codes: dict[str, int] = {}
        self._shares: dict[str, list[int]] = {}
        """Numbers known to be from 0 to 1, each as the values of an entry."""

    def error(self, at: int, cause: str) -> InputError:
        """An error at a token."""
        match = next(islice(_TOKEN.finditer(self.text), at, None), None)
        offset = len(self.text) if match is None else match.start(1)
        line, column = self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)
        return InputError(f"{self.source}:{line}:{column}: {cause}")

    def whole_file(self) -> File:
        """The text as a model."""
        declared = set()
        while (word := self.items[self.at]) in _PREAMBLE:
            if word in declared:
                raise self.error(self.at, f"{word} is declared twice")
            declared.add(word)
            self.at += 1
            self._expect(":")
            self._declaration(word)
        for word in _LISTS[:2]:
            if word not in declared:
                raise self._unexpected(f"'{word}:', which comes before all else")
        self._start()
        while table := self.items[self.at]:
            if table not in _AXES:
                raise self._unexpected("T:, O: or R:")
            self.file.entries[table].append(self._cached_entry(table) or self._entry(table))
        return self.file

    def _unexpected(self, wanted: str) -> InputError:
        found = self.items[self.at]
        return self.error(self.at, f"expected {wanted}, found {repr(found[:40]) if found else 'the end'}")

    def _accept(self, token: str) -> bool:
        found = self.items[self.at] == token
        self.at += found
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token))

    def _run(self) -> range:
        """The positions up to the next declaration or entry."""
        first, items = self.at, self.items
        while items[self.at] not in _ENDS:
            self.at += 1
        return range(first, self.at)

    def _declaration(self, word: str) -> None:
        if word == "values":
            self.file.costs = self._accept("cost") or self._accept("costs")
            if not self.file.costs and not self._accept("reward") and not self._accept("rewards"):
                raise self._unexpected("reward or cost")
        elif word == "discount":
            self._numbers(1, "the discount")
        elif _is_whole(count := self.items[self.at]):
            if int(count) > MAX_COUNT:
                raise UndecidedError(f"{self.source}: more than the limit of {MAX_COUNT:,} {word}")
            if not int(count):
                raise self.error(self.at, f"there must be some {word}")
            self.file.names[word], self._places[word] = range(int(count)), {}
            self.at += 1
        else:
            self._names(word)

    def _names(self, word: str) -> None:
        places = self._places[word] = {}
        for at in self._run():
            name = self.items[at]
            if name in places or name in _RESERVED or not _NAME.fullmatch(name):
                fault = "is listed twice" if name in places else "is reserved, or not a name that begins with a letter"
                raise self.error(at, f"{name[:40]!r} {fault}")
            places[name] = len(places)
        if not places:
            raise self._unexpected(f"the number of {word}, or their names")
        self.file.names[word] = list(places)

    def _place(self, axis: str, at: int) -> int:
        token, names = self.items[at], self.file.names[axis]
        if token in self._places[axis]:
            return self._places[axis][token]
        if token == "*":
            return ALL
        if _is_whole(token) and int(token) < len(names):
            return self._places[axis].setdefault(token, int(token))
        known = f"0 to {len(names) - 1}" if isinstance(names, range) else some(names)
        raise self.error(at, f"unknown {axis[:-1]} {token[:40]!r}; the {axis} are {known}")

    def _start(self) -> None:
        count = len(self.file.names["states"])
        chosen: Sequence[int] = range(count)
        if self._accept("start"):
            at, excluding = self.at, self._accept("exclude")
            listing = excluding or self._accept("include")
            self._expect(":")
            token = self.items[self.at]
            lone = _is_whole(token) and self.items[self.at + 1] in _ENDS and (count > 1 or not int(token))
            if listing or lone or (token != "uniform" and _NAME.fullmatch(token)):
                named = {self._place("states", place) for place in self._run()}
                chosen = [s for s in range(count) if (s in named or ALL in named) != excluding]
                if not named or not chosen:
                    raise self.error(at, "no state is left to start in")
            elif not self._accept("uniform"):
                codes = self._numbers(count, "start")
                self.file.start = {s: self.file.numbers[code] for s, code in enumerate(codes) if code}
                return
        self.file.start = dict.fromkeys(chosen, Fraction(1, len(chosen)))

    def _cached_entry(self, table: str) -> Entry | None:
        """One probability, if each of its parts has been read before. Large files have little else."""
        at, parts = self.at, self.items[self.at + 1 : self.at + 9]
        if table == "R" or parts[:6:2] != [":", ":", ":"] or len(parts) < 8 or parts[7] not in _ENDS:
            return None
        try:
            actions, states, last = (self._places[axis] for axis in _AXES[table])
            entry = Entry(at, (actions[parts[1]], states[parts[3]], last[parts[5]]), self._shares[parts[6]])
        except KeyError:
            return None
        self.at += 8
        return entry

    def _entry(self, table: str) -> Entry:
        at, names, index = self.at, self.file.names, list[int]()
        if table == "O" and "observations" not in names:
            raise self.error(at, "O is given, but no observations are declared")
        axes = [axis for axis in _AXES[table] if axis in names]
        self.at += 1
        self._expect(":")
        while not index or (len(index) < len(axes) and self._accept(":")):
            index.append(self._place(axes[len(index)], self.at))
            self.at += 1
        sizes = [len(names[axis]) for axis in axes[len(index) :]]
        if len(sizes) > 2:
            raise self._unexpected("':' and a state")
        word = self.items[self.at]
        if word in ("uniform", "identity", "reset"):
            square = len(sizes) == 2 and sizes[0] == sizes[1]
            fits = {"uniform": bool(sizes), "identity": square, "reset": table == "T" and len(sizes) == 1}
            if table == "R" or not fits[word]:
                raise self.error(self.at, f"{word} cannot be used here")
            self.at += 1
            return Entry(at, tuple(index), word)
        first, second, *_ = *sizes, 1, 1
        return Entry(at, tuple(index), self._numbers(first * second, None if table == "R" else table))

    def _numbers(self, count: int, role: str | None) -> list[int]:
        """Exactly `count` numbers. With a `role`, each is from 0 to 1."""
        span = self._run()
        tokens = self.items[span.start : span.stop]
        for token in dict.fromkeys(tokens):
            code = self._codes.get(token)
            try:
                code = self._code(token) if code is None else code
            except ValueError as error:
                raise self.error(span[tokens.index(token)], str(error)) from None
            value = self.file.numbers[code]
            if role and not 0 <= value.numerator <= value.denominator:
                raise self.error(span[tokens.index(token)], f"in {role}, {token[:40]} is not from 0 to 1")
            if role and count == 1:
                self._shares[token] = [code]
        if len(tokens) != count:
            raise self.error(span.start, f"expected {count:,} number{'s' * (count > 1)}, found {len(tokens):,}")
        return list(map(self._codes.__getitem__, tokens))

    def _code(self, token: str) -> int:
        value = parse_number(_GAP.sub("", token))
        self._codes[token] = len(self.file.numbers) if value else 0
        self.file.numbers += [value] * bool(value)
        return self._codes[token]


def _is_whole(token: str) -> bool:
    return token.isascii() and token.isdecimal() and len(token) < 100
