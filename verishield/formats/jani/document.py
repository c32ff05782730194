"""A JANI file's JSON, with the place of each part and a check of its shape."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, override

from verishield.errors import InputError
from verishield.io.numerals import parse_number

_WORDS = {dict: "an object", list: "an array", str: "text", int: "a whole number", bool: "true or false"}
_ABSENT = object()


class Part(NamedTuple):
    """A value, and how it is reached. It is the `Place` of whatever is made from it."""

    value: Any
    key: str | int
    parent: Part | None
    cause: str | None = None
    """What an error here means, if the expression was made only to fail."""

    @override
    def __str__(self) -> str:
        steps, part = list[str](), self
        while part.parent is not None:
            name = part.value.get("name") if isinstance(part.value, dict) else None
            steps.append(
                f".{part.key}" if isinstance(part.key, str) else f"[{part.key if name is None else repr(name)[:40]}]"
            )
            part = part.parent
        path = "".join(steps[::-1] if len(steps) < 16 else [*steps[:-13:-1], "..."]).removeprefix(".")
        return f"{part.key}: {path}" if path else str(part.key)

    def error(self, cause: str) -> InputError:
        """An error that names this place."""
        return InputError(f"{self}: {cause}")

    def of_type(self, kind: type) -> Any:
        """The value, which must have this type."""
        if type(self.value) is not kind:
            raise self.error(f"expected {_WORDS[kind]}, not {json.dumps(self.value, default=str):.40}")
        return self.value

    def member(self, key: str, default: Any = _ABSENT) -> Part:
        """One of an object's members."""
        value = self.of_type(dict).get(key, default)
        if value is _ABSENT:
            raise self.error(f'"{key}" is missing')
        return Part(value, key, self)

    def text(self, key: str) -> str:
        """A member that is text."""
        return self.member(key).of_type(str)  # type: ignore[no-any-return]

    def each(self, key: str, known: str | None = None) -> Iterator[Part]:
        """The items of an array that may be left out. If they are objects, `known` has the members they may have."""
        array = self.member(key, [])
        for number, value in enumerate(array.of_type(list)):
            item = Part(value, number, array)
            yield item if known is None else item.only(known)

    def only(self, known: str) -> Part:
        """Refuse any other member, since it could change the meaning. One that begins with x- is a tool's own note."""
        for key in self.of_type(dict).keys() - {"comment", *known.split()}:
            if not key.startswith("x-"):
                raise self.error(f'"{key:.40}" is not supported')
        return self


def read_document(source: str, text: str) -> Part:
    """Decimals are read exactly."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ValueError(f"an object has two members named {next(k for k in keys if keys.count(k) > 1)!r:.40}")
        return members

    try:
        return Part(json.loads(text, parse_float=parse_number, object_pairs_hook=unique), source, None)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: {'it nests too deeply' if isinstance(error, RecursionError) else error}") from None
