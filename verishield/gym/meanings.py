"""The words for a model's hazards or goal, such as `x>=LIMIT`, read in a model with other labels and constants."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from verishield.errors import InputError
from verishield.formats.hazards import OR
from verishield.gym.embedding import places
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.product import Product, base_of
lazy from verishield.formats.state_expressions import StateExpressions

_NAME = re.compile(r'"[^"]*"|\b[A-Za-z_]\w*\b(?!\s*\()')
_STRUCTURE = re.compile(r'"[^"]*"|=>|[()|?]')


class Meaning(NamedTuple):
    """What a model's words mean in another."""

    holds: Mask | None = None
    """Where they hold, if that adds a hazard or moves a goal."""
    unclear: bool = False
    """Whether some cannot be read there, although it has a label or a constant of theirs."""


def other_meaning(model: MDP, other: MDP, role: str) -> Meaning:
    """`role` is "unsafe" or "goal". Words about nothing but variables mean what the model says."""
    ours, theirs = base_of(model), base_of(other)
    if (words := getattr(ours.specification, role)) in (None, getattr(theirs.specification, role)):
        return Meaning()
    parts = [words] if role == "goal" else [part for text in words.split(OR) for part in _alternatives(text)]
    readings = [_reading(theirs, part) for part in parts if shares_names(part, ours, theirs)]
    unclear = len(masks := [mask for mask in readings if mask is not None]) < len(readings)
    if not masks or not _differs(meant := np.logical_or.reduce(masks), ours, theirs, role):
        return Meaning(None, unclear)
    return Meaning(meant[other.monitor.state] if isinstance(other, Product) else meant, unclear)


def shares_names(text: str, ours: MDP, theirs: MDP) -> bool:
    """Whether they have a name of their own for a label, a constant or a formula in our text."""
    if not (theirs.program or theirs.labelled):
        return False
    variables = ours.program().variables if ours.program else getattr(ours.layout.states, "variables", ())
    names = set(_NAME.findall(text)) - {variable.name for variable in variables} - {"true", "false"}
    return any(_reading(theirs, name) is not None or _reading(theirs, f"{name}={name}") is not None for name in names)


def _differs(meant: Mask, ours: MDP, theirs: MDP, role: str) -> bool:
    """States of one name are compared. Where there are none, the search must tell."""
    if ours.is_listed and ((place := places(ours, theirs)) >= 0).any():
        own = np.False_ if (mask := getattr(ours, role)) is None else mask[place]
        return bool(((meant != own) & (place >= 0) & ~ours.unsafe[place]).any())
    return role == "goal" or bool((meant & ~theirs.unsafe).any())


def _alternatives(text: str) -> list[str]:
    """The operands of a disjunction, so that one that cannot be read does not hide the others."""
    cuts, depth = [-1], 0
    for found in _STRUCTURE.finditer(text):
        depth += (found[0] == "(") - (found[0] == ")")
        if depth == 0 and found[0] in ("=>", "?"):
            return [text]
        cuts += [found.start()] * (depth == 0 and found[0] == "|")
    return [text[first + 1 : end] for first, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _reading(mdp: MDP, text: str) -> Mask | None:
    """Where a condition holds, unless it names something that the model lacks."""
    with suppress(InputError):
        expressions = StateExpressions(mdp, "the words", text)
        mask = expressions.where()
        return None if expressions.notes else mask
    return None
