"""What is said of a real step: whether it is unsafe, reaches the goal, or has a label."""

import ast
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, override

from verishield.errors import InputError
from verishield.formats.infix import in_python
from verishield.formats.selection import FUNCTION

MAX_LENGTH = 10_000

_ALLOWED = ast.Expression, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, ast.Add, ast.Sub
_ALLOWED += ast.Mult, ast.Div, ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Name, ast.Load  # type: ignore[assignment]


class Step(NamedTuple):
    """A step that an environment took, as `when` is shown it."""

    env: Any
    """The base environment, after the step."""
    observation: Any
    action: Any
    reward: Any
    terminated: bool
    info: dict[str, Any]


@dataclass(frozen=True)
class When:
    """A condition on real steps, as `when` makes it."""

    test: Callable[[Step], object]
    words: str

    @override
    def __str__(self) -> str:
        return self.words


def when(test: Callable[[Step], object], words: str | None = None) -> When:
    """A hazard, a goal or a label, as a function of a real `Step`. `words` say what it means, in a guarantee."""
    if not callable(test):
        raise InputError(f"when takes a function of a step, not {test!r:.60}; give text such as 'cost>0' without it")
    return When(test, words or f"{FUNCTION} {getattr(test, '__name__', type(test).__name__)} of a step")


class _Missing:
    """The value of a key that a step's `info` lacks. It is false, and neither equal to, below nor above anything."""

    def _self(self, _: object = None) -> _Missing:
        return self

    def _false(self, _: object = None) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _self
    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _false


@dataclass(frozen=True)
class Text:
    """An expression over `reward`, `terminated` and the keys of `info`, in PRISM's notation or in Python's."""

    text: str
    keys: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        names = {node.id for node in ast.walk(self._tree()) if isinstance(node, ast.Name)}
        object.__setattr__(self, "keys", frozenset(names - {"reward", "terminated"}))

    def _tree(self) -> ast.Expression:
        expected = "an expression over reward, terminated and the keys of info, such as cost>0"
        try:
            python = in_python(self.text)
            tree = ast.parse(f"({python})" if len(python) <= MAX_LENGTH else "", mode="eval")
            compared = [
                x for node in ast.walk(tree) if isinstance(node, ast.Compare) for x in (node.left, *node.comparators)
            ]
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise InputError(f"{self.text!r:.80} is not {expected}") from None
        for node in ast.walk(tree):
            constant = isinstance(node, ast.Constant) and (isinstance(node.value, int | float) or node in compared)
            if not constant and not isinstance(node, _ALLOWED):
                raise InputError(f"{self.text!r:.80} is not {expected}; for anything more, give vs.when(function)")
        return tree

    @cached_property
    def _function(self) -> Callable[..., object]:
        """The tree has nothing but names, constants and operators."""
        tree = self._tree()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = f"_{node.id}"
        lookups = "".join(f", get({key!r}, missing)" for key in sorted(self.keys))
        names = ", ".join(f"_{key}" for key in ["reward", "terminated", *sorted(self.keys)])
        source = f"lambda reward, terminated, get: (lambda {names}: {ast.unparse(tree)})(reward, terminated{lookups})"
        return eval(source, {"__builtins__": {}, "__name__": __name__, "missing": _Missing()})  # type: ignore[no-any-return]

    def __call__(self, step: Step) -> object:
        return self._function(step.reward, step.terminated, step.info.get)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (self.text,)


def condition(role: str, given: object) -> When | None:
    """What the user gave for a role, as a condition on steps."""
    if given is None or isinstance(given, When):
        return given
    if isinstance(given, str):
        try:
            return When(Text(given), given)
        except InputError as error:
            raise InputError(f"{role}: {error}") from None
    raise InputError(
        f"{role}: this environment has no table, so no states can be named. Give vs.when(lambda step: ...), or text "
        f"over reward, terminated and the keys of info, and not {given!r:.60}"
    )


def judges_steps(given: object) -> bool:
    """Whether a selection is of real steps, and so means nothing in a table."""
    if not isinstance(given, str):
        return isinstance(given, When)
    try:
        text = Text(given)
    except InputError:
        return False
    compares = not given.strip().isidentifier() and bool(text.keys) and any(sign in given for sign in "<>=")
    return "s" not in text.keys and ("reward" in given or "terminated" in given or compares)


def holds_within(test: Callable[[Step], object], step: Step) -> bool:
    """Whether a condition holds of a start, or of a step beneath a wrapper. Either may lack what it asks for."""
    if isinstance(test, Text) and test.keys and test.keys.isdisjoint(step.info):
        return False
    with suppress(KeyError):
        return bool(test(step))
    return False


def text_keys(conditions: Iterable[When | None]) -> Mapping[str, str]:
    """The keys of `info` that these name, each with its text."""
    texts = [given.test for given in conditions if given is not None and isinstance(given.test, Text)]
    return {key: text.text for text in texts for key in sorted(text.keys)}
