"""Reads a large text file a column at a time: every line has a cursor, and the cursors move together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.io.numerals import parse_number
from verishield.io.sources import read_bytes
from verishield.model.arrays import Ints
from verishield.model.decimals import read_decimals
from verishield.model.rationals import Rationals
from verishield.native.kernel import Buffer, Kernel
from verishield.native.words import Lexicon
from verishield.resources.limits import MAX_INDEX, Limits

Cursors = NDArray[np.int64]

BLANK = b" \t\r"
_BLOCK = 1 << 14
_LF, _CR, _SPACE, _ZERO, _NINE = b"\n\r 09"


@dataclass(frozen=True)
class Words:
    """Line `lines.number[i]` has the text `texts[codes[i]]`."""

    lines: Lines
    codes: Ints
    texts: list[str]

    def parse[T](self, parser: Callable[[str], T]) -> list[T]:
        """`parser` applied to each distinct text. Its ValueError is reported with the line."""
        return [self.one(code, parser, text) for code, text in enumerate(self.texts)]

    def one[T](self, code: int, parser: Callable[[str], T], text: str) -> T:
        """`parser` applied to all or part of the text with this code."""
        try:
            return parser(text)
        except ValueError as error:
            raise self.lines.error(int(np.argmax(self.codes == code)), str(error)) from None

    def numbers(self, exact: Mapping[str, str] | None = None) -> tuple[Rationals, Ints, Ints | None]:
        """Texts such as `0.5`, `1/3` or `[0.1,0.2]`: a table, each line's lower bound, and its upper if any has one.

        `exact` says what some of the numbers stand for.
        """
        count, texts, upper = len(self.texts), self.texts, None
        if any(text[:1] == "[" for text in texts):
            texts, upper = [end for side in zip(*self.parse(interval), strict=True) for end in side], self.codes + count
        if exact:
            texts = [exact.get(text, text) for text in texts]
        return read_decimals(texts, lambda i: self.one(i % count, parse_number, texts[i])), self.codes, upper


def interval(text: str) -> tuple[str, str]:
    """The ends of `[a,b]`. A number is both ends."""
    if text[:1] != "[":
        return text, text
    if text[-1] != "]" or text.count(",") != 1:
        raise ValueError(f"{text[:60]!r} is not an interval such as [0.1,0.2]")
    lower, upper = text[1:-1].split(",")
    return lower.strip(), upper.strip()


@dataclass(frozen=True)
class Lines:
    """What is left of some lines: `text[at[i]:end[i]]`, with no blanks at either end."""

    path: str
    text: bytes
    at: Cursors
    end: Cursors
    number: Ints

    @classmethod
    def of(cls, path: str, limits: Limits) -> Lines:
        """The lines of a file that are not blank."""
        return cls.within(path, read_bytes(path, limits, 2), limits)

    @classmethod
    def within(cls, path: str, text: bytes, limits: Limits) -> Lines:
        """Those of a text."""
        room = text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0) + 1
        limits.check_memory(path, 2 * len(text) + 80 * room)
        at, end, number = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int32)
        count = _find_lines.sized(len(text))(np.frombuffer(text, np.uint8), len(text), at, end, number)
        return cls(path, text, at[:count], end[:count], number[:count])

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Any) -> Lines:
        return Lines(self.path, self.text, self.at[which], self.end[which], self.number[which])

    def line(self, row: int) -> str:
        """What is left of one line."""
        if row >= len(self):
            raise InputError(f"{self.path}: the file ends too soon")
        return self.rest(row).decode()

    def indented(self, row: int) -> str:
        """One line, with the blanks before it."""
        first = max(self.text.rfind(ending, 0, self.at[row]) for ending in (b"\n", b"\r")) + 1
        return self.text[first : self.end[row]].decode()

    def rest(self, row: int) -> bytes:
        """`line`, for a comment, which may be in any encoding."""
        return self.text[self.at[row] : self.end[row]]

    def opening(self, comment: bytes) -> Iterator[bytes]:
        """The comments before the first other line."""
        return takewhile(lambda line: line.startswith(comment), map(self.rest, range(len(self))))

    def error(self, row: int, cause: str) -> InputError:
        """The error for one line."""
        return InputError(f"{self.path}:{self.number[row]}: {cause}")

    def require(self, right: NDArray[np.bool_], cause: str) -> None:
        """Refuse the first line that is not right."""
        if not right.all():
            raise self.error(int(np.argmin(right)), cause)

    def peek(self, past: int = 0) -> NDArray[np.uint8]:
        """The byte of each line that comes after `past` others, or 0 at its end."""
        at = self.at + past if past else self.at
        ahead: NDArray[np.uint8] = self._bytes.take(at, mode="clip") * (at < self.end)
        return ahead

    def skip(self, word: bytes) -> None:
        """Pass over what each line must have next."""
        wrong = _skip.sized(len(self) * len(word))(
            self._bytes, self.at, self.end, len(self), np.frombuffer(word, np.uint8), len(word)
        )
        if wrong >= 0:
            raise self.error(wrong, f"expected {word.decode()!r}, not {self.line(wrong)[:40]!r}")

    def indices(self, what: str, count: int = MAX_INDEX) -> Ints:
        """The whole number below `count` that each line must have next."""
        values = np.empty(len(self), np.int32)
        wrong = _read_indices.sized(5 * len(self))(self._bytes, self.at, self.end, len(self), count, values)
        if wrong >= 0:
            raise self.error(wrong, f"expected {what} from 0 to {count - 1}, not {self.line(wrong)[:40]!r}")
        return values

    def words(self, stops: bytes = b"") -> Words:
        """The text of each line up to one of `stops`, which is passed over too, or else up to its end."""
        return next(self.fields(stops, 1))

    def fields(self, stops: bytes, count: int) -> Iterator[Words]:
        """`words`, `count` times over. A block of lines is finished while it is in the processor's cache."""
        lexicons = [Lexicon(self.text) for _ in range(count)]
        codes = np.empty((count, len(self)), np.int32)
        for first in range(0, len(self), _BLOCK):
            at, end = self.at[first : first + _BLOCK], self.end[first : first + _BLOCK]
            for column, lexicon in zip(codes, lexicons, strict=True):
                begin, last = at.copy(), end.copy()
                if stops:
                    _cut.sized(10 * len(at))(self._bytes, at, last, len(at), _table(stops))
                else:
                    at[:] = end
                column[first : first + _BLOCK] = lexicon.codes(begin, last)
        return (Words(self, column, lexicon.words()) for column, lexicon in zip(codes, lexicons, strict=True))

    def finish(self) -> None:
        """Refuse a line that has more."""
        if (more := self.at < self.end).any():
            raise self.error(row := int(np.argmax(more)), f"unexpected {self.line(row)[:40]!r}")

    @property
    def _bytes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.text, np.uint8)


def masks_of(codes: Ints, sets: Sequence[Sequence[str]], names: Sequence[str], limits: Limits) -> dict[str, Any]:
    """For each name, the states whose code is that of a set with that name in it."""
    holders: dict[str, list[int]] = {name: [] for name in names}
    for code, members in enumerate(sets):
        for name in members:
            holders.setdefault(name, []).append(code)
    limits.check_memory(f"{len(holders):,} labels", len(holders) * len(codes))
    return {name: (np.bincount(held, minlength=len(sets)) > 0)[codes] for name, held in holders.items()}


@cache
def _table(members: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(members))


def _past_blanks(text: Buffer, at: int, end: int) -> int:
    while at < end and text[at] <= _SPACE:
        at += 1
    return at


def _before_blanks(text: Buffer, at: int, end: int) -> int:
    while end > at and text[end - 1] <= _SPACE:
        end -= 1
    return end


@Kernel
def _find_lines(text: Buffer, size: int, at: Buffer, end: Buffer, number: Buffer) -> int:
    first, line, count = 0, 1, 0
    while first < size:
        last = first
        while last < size and (text[last] > _CR or (text[last] != _LF and text[last] != _CR)):
            last += 1
        first = _past_blanks(text, first, last)
        if first < last:
            at[count], end[count], number[count] = first, _before_blanks(text, first, last), line
            count += 1
        if last + 1 < size and text[last] == _CR and text[last + 1] == _LF:
            last += 1
        first, line = last + 1, line + 1
    return count


@Kernel
def _skip(text: Buffer, at: Buffer, end: Buffer, rows: int, word: Buffer, length: int) -> int:
    for row in range(rows):
        for i in range(length):
            if at[row] + i >= end[row] or text[at[row] + i] != word[i]:
                return row
        at[row] = _past_blanks(text, at[row] + length, end[row])
    return -1


@Kernel
def _read_indices(text: Buffer, at: Buffer, end: Buffer, rows: int, count: int, values: Buffer) -> int:
    """A number ends at a blank, a colon or the end of its line."""
    for row in range(rows):
        i, value = at[row], 0
        while i < end[row] and _ZERO <= text[i] <= _NINE and value < count:
            value, i = 10 * value + text[i] - _ZERO, i + 1
        if i == at[row] or value >= count or (i < end[row] and text[i] > _SPACE and text[i] != _NINE + 1):
            return row
        values[row], at[row] = value, _past_blanks(text, i, end[row])
    return -1


@Kernel
def _cut(text: Buffer, at: Buffer, end: Buffer, rows: int, stops: Buffer) -> int:
    """Move `end` back to where the next word ends, and `at` on to the word after it."""
    for row in range(rows):
        first = i = at[row]
        while i < end[row] and not stops[text[i]]:
            i += 1
        at[row] = _past_blanks(text, min(i + 1, end[row]), end[row])
        end[row] = _before_blanks(text, first, i)
    return 0
