"""Reads a PRISM file as a model."""

from collections.abc import Mapping
from pathlib import Path

from verishield.errors import InputError, UndecidedError
from verishield.formats.hazards import Asked, require_unsafe, unsafe_labels
from verishield.formats.prism.lowering import read_program
from verishield.formats.prism.scope import Scope, list_labels
from verishield.formats.prism.syntax import Parser
from verishield.formats.prism.tokens import without_comments
from verishield.model.mdp import MDP, Specification
from verishield.model.pomdp import POMDP
from verishield.program.expressions import deep_recursion
from verishield.program.source import model_of
from verishield.resources.files import StrPath

MAX_BYTES = 100_000_000


def _text_of(path: StrPath) -> str:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise UndecidedError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes for a PRISM file")
        text = Path(path).read_text("utf-8-sig", errors="replace")  # only comments can hold what is replaced
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text")
    return text


def read_prism(path: StrPath, constants: Mapping[str, object], asked: Asked, lazy: bool = False) -> MDP | POMDP:
    """A file's model. With `lazy`, no state is listed yet."""
    named, goal, scope = asked.unsafe, asked.goal, Scope(str(path))
    if asked.terminal is not None or asked.initial is not None:
        raise InputError(f"{path}: a PRISM program has its own initial and terminal states, which cannot be given")
    if not isinstance(named, str | None) or not isinstance(goal, str | None):
        raise InputError(f"{path}: for a PRISM program, unsafe and goal are expressions, such as 'x=0' or '\"crash\"'")
    program = read_program(scope, _text_of(path), constants)
    unsafe = _with_labels(scope, unsafe_labels(program.labels) if asked.cuts_at_label else [], named)
    if asked.needs_unsafe:
        require_unsafe(str(path), unsafe, f"give --unsafe EXPR ({list_labels(program.labels)})")
    if goal is None and "goal" in program.labels:
        goal = '"goal"'
    specification = Specification(str(path), unsafe, goal, {name: str(value) for name, value in constants.items()})
    return model_of(program, specification, asked.limits, None if unsafe == named else named, lazy)


@deep_recursion()
def _with_labels(scope: Scope, labels: list[str], text: str | None) -> str | None:
    """One expression for the states that have any of the labels, or that satisfy the text."""
    own = [f'"{name}"' for name in labels]
    if text is None or not own:
        return " | ".join(own) or text
    scope.condition("--unsafe", text)  # an error must point into the text as it was given
    alone = without_comments(text) if (label := scope.bare_label(text)) is None else f'"{label}"'
    tree = Parser(scope.tokens, "--unsafe", alone).whole_expression()
    named = {scope.name(node[1]) for node in (tree[2:] if tree[0] == "|" else [tree]) if node[0] == "atom"}
    if not (own := [name for name in own if name not in named]):
        return text
    return " | ".join([*own, f"({alone})" if tree[0] in ("?", "=>", "<=>", "&") else alone])
