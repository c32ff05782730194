"""Names that match no state are refused or warned of, and warnings reach Python's callers."""

import re
import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import Enum
from unicodedata import normalize

from verishield.errors import InputError
from verishield.model.mdp import MDP
from verishield.model.names import NOTHING, some

_NOISE = re.compile(r"""[\s"'()\[\]]|(?<=[^\W\d])[_-]+(?=[^\W\d])|(?<=\d)\.0+(?!\d)""")
_OPERATORS = frozenset("<>=|&!")
_FEW = 10_000


class ModelWarning(UserWarning):
    """What is probably a mistake in the description of a model."""


def quietly() -> warnings.catch_warnings[None]:
    """For a caller that reports a model's warnings itself."""
    return warnings.catch_warnings(action="ignore", category=ModelWarning)


def warn(text: str) -> None:
    """Warn of something that no model keeps."""
    warnings.warn(text, ModelWarning, stacklevel=2)


def warn_of(mdp: MDP, known: Collection[str] = ()) -> None:
    """Give a model's warnings, but for the `known` ones, to the caller of the function that calls this."""
    on_purpose = mdp.specification.unsafe in NOTHING and not mdp.notes
    for text in () if on_purpose else mdp.warnings:
        if text not in known:
            warnings.warn(text, ModelWarning, stacklevel=3)


def unmatched(place: str, missing: Sequence[Hashable], others: Iterable[Hashable], absent: str) -> tuple[str, ...]:
    """A note on names that are no state's, which begins with `absent`. `others` are the states that were not named.

    Such a state may truly be out of reach. But a name that is another spelling of one of the others is refused.
    """
    if not missing:
        return ()
    states = list(others) if any(map(_is_text, missing)) else [state for state in others if isinstance(state, str)]
    spellings = {_folded(state): state for state in states}
    for name in missing:
        parts = name.split(",") if isinstance(name, str) and name[:1] not in "([" else []
        for part in name, *parts:
            if (key := _folded(part)) in spellings and not _is_shuffled(part, spellings[key]):
                raise InputError(f"{place}: there is no state {name!r:.60}; is {spellings[key]!r:.60} meant?")
        if isinstance(name, str) and _OPERATORS & set(name) and _OPERATORS.isdisjoint("".join(spellings)):
            raise InputError(f"{place}: there is no state {name!r:.60}; give names or a predicate, not an expression")
    from difflib import get_close_matches

    close = get_close_matches(_folded(missing[0]), spellings, n=1, cutoff=0.65) if len(spellings) <= _FEW else []
    hint = f" Is {spellings[close[0]]} meant?" if close and _is_text(missing[0]) else " Is that a typo?"
    return (f"{place}: {absent} {some(missing)}.{hint}",)


def _is_text(name: object) -> bool:
    return isinstance(name, str) or (isinstance(name, tuple) and any(map(_is_text, name)))


def _folded(name: object) -> str:
    """A name without its letter case, its blanks, quotes and brackets, or the zeros of a whole float."""
    return _NOISE.sub("", normalize("NFKC", name.name if isinstance(name, Enum) else str(name))).casefold()


def _is_shuffled(name: object, state: object) -> bool:
    """Two boards of a game, written as text, can differ only in where their blanks are."""
    return isinstance(name, str) and isinstance(state, str) and name != state and sorted(name) == sorted(state)
