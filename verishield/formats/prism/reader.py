"""Reads a PRISM file as a model."""

from collections.abc import Mapping

from verishield.errors import InputError
from verishield.formats.hazards import Asked, require_unsafe, unsafe_labels
from verishield.formats.prism.lowering import read_program
from verishield.formats.prism.scope import Scope, list_labels
from verishield.formats.prism.syntax import Parser
from verishield.formats.prism.tokens import without_comments
from verishield.model.mdp import MDP, Specification
from verishield.model.pomdp import POMDP
from verishield.program.commands import Program
from verishield.program.expressions import deep_recursion
from verishield.program.source import model_of


def read_prism(
    source: str, text: str, constants: Mapping[str, object], asked: Asked, lazy: bool = False
) -> MDP | POMDP:
    """A file's model. With `lazy`, no state is listed yet."""
    scope = Scope(source)
    return model_from(scope, read_program(scope, text, constants), constants, asked, lazy)


def model_from(
    scope: Scope, program: Program, constants: Mapping[str, object], asked: Asked, lazy: bool
) -> MDP | POMDP:
    """The model of a program whose names are in a scope, with the hazards and the goal that are asked for."""
    path, named, goal = scope.source, asked.unsafe, asked.goal
    if asked.terminal is not None or asked.initial is not None:
        raise InputError(f"{path}: a program has its own initial and terminal states, which cannot be given")
    if not isinstance(named, str | None) or not isinstance(goal, str | None):
        raise InputError(f"{path}: for a program, unsafe and goal are expressions, such as 'x=0' or '\"crash\"'")
    unsafe = _with_labels(scope, unsafe_labels(program.labels) if asked.cuts_at_label else [], named)
    if asked.needs_unsafe:
        require_unsafe(path, unsafe, f"give --unsafe EXPR ({list_labels(program.labels)})")
    if goal is None and "goal" in program.labels and (named or "").strip(' "') != "goal":
        goal = '"goal"'
    specification = Specification(path, unsafe, goal, {name: str(value) for name, value in constants.items()})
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
