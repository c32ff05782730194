"""Reads a PRISM file as a model."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.formats.hazards import Asked, require_unsafe, unsafe_labels
from verishield.formats.prism.program import Program, read_program
from verishield.formats.prism.runtime import evaluate_in
from verishield.formats.prism.scope import list_labels
from verishield.formats.prism.source import PrismSource
from verishield.formats.prism.syntax import Parser, deep_recursion
from verishield.formats.prism.tokens import without_comments
from verishield.model.mdp import MDP, Specification
from verishield.model.pomdp import POMDP
from verishield.model.programs import GLANCE, PROBE, ProgramMDP
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits

MAX_BYTES = 100_000_000


def open_program(path: StrPath, constants: Mapping[str, object]) -> Program:
    """The checked program in a file."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise UndecidedError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes for a PRISM file")
        text = Path(path).read_text("utf-8-sig", errors="replace")  # only comments can hold what is replaced
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text")
    with deep_recursion():
        return read_program(str(path), text, constants)


def read_prism(path: StrPath, constants: Mapping[str, object], asked: Asked, lazy: bool = False) -> MDP | POMDP:
    """A file's model.

    A small model is listed now, so its errors are raised now. Of a large one, the rest is listed on first use,
    unless limits were set: those are applied now. With `lazy`, nothing is listed.
    """
    named, goal, limits = asked.unsafe, asked.goal, asked.limits
    if asked.terminal is not None or asked.initial is not None:
        raise InputError(f"{path}: a PRISM program has its own initial and terminal states, which cannot be given")
    if not isinstance(named, str | None) or not isinstance(goal, str | None):
        raise InputError(f"{path}: for a PRISM program, unsafe and goal are expressions, such as 'x=0' or '\"crash\"'")
    program = open_program(path, constants)
    unsafe = _with_labels(program, unsafe_labels(program.labels) if asked.cuts_at_label else [], named)
    if asked.needs_unsafe:
        require_unsafe(str(path), unsafe, f"give --unsafe EXPR ({list_labels(program.labels)})")
    if goal is None and "goal" in program.labels:
        goal = '"goal"'
    specification = Specification(str(path), unsafe, goal, {name: str(value) for name, value in constants.items()})
    source = PrismSource(program, specification, limits, None if unsafe == named else named)
    mdp = ProgramMDP.unlisted(source, specification, tuple(program.labels))
    if program.observables is not None:
        from verishield.formats.prism.observables import observed_program

        return observed_program(program, mdp, limits)
    if program.has_intervals:
        return replace(mdp)  # a listed copy, since formulas do not describe intervals
    if not lazy and limits != Limits():
        mdp.list_states()
    elif not lazy:
        with suppress(UndecidedError):  # it is raised again by whatever needs the list
            if not mdp.is_vast(GLANCE):
                mdp.list_states(PROBE)
    return mdp


def _with_labels(program: Program, labels: list[str], text: str | None) -> str | None:
    """One expression for the states that have any of the labels, or that satisfy the text."""
    own = [f'"{name}"' for name in labels]
    if text is None or not own:
        return " | ".join(own) or text
    with deep_recursion():
        program.question("--unsafe", text)  # an error must point into the text as it was given
        label, tokens = program.bare_label(text), program.scope.tokens
        alone = without_comments(text) if label is None else f'"{label}"'
        tree = Parser(tokens, "--unsafe", alone).whole_expression()
    named = {tokens.items[node[1]] for node in (tree[2:] if tree[0] == "|" else [tree]) if node[0] == "atom"}
    if not (own := [name for name in own if name not in named]):
        return text
    return " | ".join([*own, f"({alone})" if tree[0] in ("?", "=>", "<=>", "&") else alone])


def numbers_where(role: str, text: str, count: int) -> list[int]:
    """The numbers s below `count` that satisfy a PRISM expression."""
    with deep_recursion():
        program = read_program(role, f"module numbers s : [0..{count - 1}]; endmodule", {})
        states = np.arange(count, dtype=np.int64)[:, None]
        return [int(s) for s in np.flatnonzero(evaluate_in(program, program.question(role, text), states, Limits()))]
