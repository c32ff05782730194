"""Which of a table's headings are the columns that a reader wants, whether the table is a file or in memory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from verishield.errors import InputError

_MEANT = {
    "allowed": ["blocked", "forbidden", "mask", "ok", "permitted", "safe", "unsafe", "valid"],
    "initial": ["init", "start"],
    "terminal": ["absorbing", "done", "end", "final", "terminated"],
}
"""Headings that say what an optional column says. To ignore one would change the table's meaning in silence."""


def heading_key(heading: str) -> str:
    """A heading without its letter case, blanks, dashes and underscores."""
    return re.sub(r"[\s_-]+", "", heading).casefold()


@dataclass(frozen=True)
class Wanted:
    """Columns, in any order and letter case. One whose heading begins with `prefix` is wanted too, under that heading.

    Others are ignored, unless they look like a typo and are not known to be `harmless`.
    """

    required: Sequence[str]
    optional: Sequence[str] = ()
    prefix: str | None = None
    harmless: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The table's own heading for some of the columns."""

    def __post_init__(self) -> None:
        if unknown := self.aliases.keys() - {*self.required, *self.optional}:
            raise InputError(
                f"--columns: there is no column {min(unknown)}; there are {', '.join((*self.required, *self.optional))}"
            )
        if len(set(map(heading_key, self.aliases.values()))) < len(self.aliases):
            raise InputError("--columns: one heading is given for two columns")

    def _keys(self, header: Sequence[str]) -> list[str]:
        ours = {heading_key(heading): heading_key(name) for name, heading in self.aliases.items()}
        return [ours.get(key, key) for key in map(heading_key, header)]

    def missing(self, header: Sequence[str]) -> list[str]:
        """The required columns that a header lacks."""
        keys, own = self._keys(header), set(map(heading_key, header))
        lacking = [name for name in self.required if heading_key(name) not in keys and name not in self.aliases]
        return lacking + [heading for heading in self.aliases.values() if heading_key(heading) not in own]

    def lacking(self, place: str, missing: Sequence[str]) -> InputError:
        """The error for those."""
        needed = ", ".join(self.aliases.get(name, name) for name in self.required)
        return InputError(f"{place}: no column named {' or '.join(missing)}; the header must name {needed}")

    def positions(self, place: str, header: Sequence[str]) -> tuple[dict[str, int], list[str]]:
        """Where each wanted column is, and the headings of the others."""
        if missing := self.missing(header):
            raise self.lacking(place, missing)
        prefixed = [heading.strip() for heading in header if self.prefix and heading.strip().startswith(self.prefix)]
        names = {heading_key(name): name for name in (*self.required, *self.optional, *prefixed)}
        keys = self._keys(header)
        absent = sorted(names.keys() - keys)
        for heading, key in zip(header, keys, strict=True):
            if key in names and keys.count(key) > 1:
                raise InputError(f"{place}: two columns are named {names[key]}")
            near = get_close_matches(key, absent, n=1, cutoff=0.8) or [n for n in absent if key in _MEANT.get(n, ())]
            near += ["unsafe"] * ("unsafe" in absent and "unsafe" in key)
            if near and key not in names and key not in self.harmless:
                raise InputError(f"{place}: unknown column {heading!r}; is {names[near[0]]} meant? If not, rename it")
        ignored = [heading for heading, key in zip(header, keys, strict=True) if key and key not in names]
        return {names[key]: i for i, key in enumerate(keys) if key in names}, ignored
