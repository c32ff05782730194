"""Splits text into tokens. A position is a token's number, and becomes a line and column only for an error."""

import re
from bisect import bisect_right
from itertools import islice

from verishield.errors import InputError

END = ""

_TOKEN = re.compile(
    r"""(?:\s+|//[^\r\n]*|/\*.*?\*/)*+
    ( [A-Za-z_][A-Za-z0-9_]* | (?:[0-9]*\.[0-9]+|[0-9]+)(?:[eE][+-]?[0-9]+)? | "[^"\r\n]*"
    | <=> | => | -> | <= | >= | != | \.\. | /\*.* | . | \Z )""",
    re.VERBOSE | re.DOTALL,
)
"""A comment that is never closed is one token, to the end of the text. So the end is searched for at most once."""


def split(text: str) -> list[str]:
    """The tokens of a text, which end with END."""
    return _TOKEN.findall(text)


def without_comments(text: str) -> str:
    """The same tokens on one line, so that more can be written after them."""
    return "".join(" " * (match.start(1) > match.start()) + match[1] for match in _TOKEN.finditer(text)).strip()


class Tokens:
    """The tokens of a program, and of the expressions that a user writes about it. Each text ends with END."""

    def __init__(self) -> None:
        self.items: list[str] = []
        self._firsts: list[int] = []
        self._texts: list[tuple[str, str]] = []

    def add(self, name: str, text: str) -> int:
        """Append a text, and give the position of its first token."""
        self._firsts.append(len(self.items))
        self._texts.append((name, text))
        self.items += split(text)
        if len(self.items) - self._firsts[-1] > 1 and self.items[-2].startswith("/*"):
            raise self.error(len(self.items) - 2, "this comment is never closed with */")
        return self._firsts[-1]

    def error(self, position: int, cause: str) -> InputError:
        """An error that shows the line and points at the token."""
        which = bisect_right(self._firsts, position) - 1
        name, text = self._texts[which]
        offset = next(islice(_TOKEN.finditer(text), position - self._firsts[which], None)).start(1)
        offset = min(offset, len(text.rstrip()))
        begin = text.rfind("\n", 0, offset) + 1
        left = max(begin, offset - 70)
        excerpt = text[left : offset + 50].partition("\n")[0].replace("\t", " ")
        line = text.count("\n", 0, offset) + 1
        return InputError(f"{name}:{line}:{offset - begin + 1}: {cause}\n  {excerpt}\n  {' ' * (offset - left)}^")
