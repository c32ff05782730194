"""From a rule's text to the model that tracks it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import overload

import numpy as np

from verishield.errors import InputError
from verishield.formats.cautions import warn_of
from verishield.formats.hazards import either
from verishield.formats.rules.formula import Rule
from verishield.formats.rules.minimal import minimal
from verishield.formats.rules.progression import automaton
from verishield.formats.selection import States
from verishield.formats.state_expressions import StateExpressions
from verishield.model.arrays import Ints, Mask
from verishield.model.mdp import MDP
from verishield.model.modes import ModePrograms
from verishield.model.monitor import ENDED, VIOLATED, Monitor
from verishield.model.pomdp import POMDP
from verishield.model.product import Product, product
from verishield.program.expressions import deep_recursion
from verishield.resources.limits import Limits

MAX_LENGTH = 100_000
ROLE = "--spec"
_Labels = Mapping[str, States] | None


@overload
def with_spec(mdp: MDP, spec: str, *, labels: _Labels = None, limits: Limits | None = None) -> Product: ...
@overload
def with_spec(mdp: POMDP, spec: str, *, labels: _Labels = None, limits: Limits | None = None) -> POMDP: ...
def with_spec(mdp: MDP | POMDP, spec: str, *, labels: _Labels = None, limits: Limits | None = None) -> Product | POMDP:
    """The model with a monitor for a safety rule. A state is unsafe if it was before, or if the rule is broken.

    `labels` gives names to sets of states, for the rule to use in double quotes.
    """
    if isinstance(mdp, POMDP):
        return mdp.over(with_spec(mdp.fully_observed, spec, labels=labels, limits=limits))
    if isinstance(mdp, Product):
        raise InputError("the model has a rule already; give both at once, as (one) & (other)")
    if not isinstance(spec, str) or len(spec) > MAX_LENGTH:
        raise InputError(f"{ROLE}: a rule is a text of at most {MAX_LENGTH:,} characters, not {spec!r:.60}")
    with deep_recursion():
        expressions = StateExpressions(mdp.listed(), ROLE, spec, labels)
        rule = Rule(expressions.scope, ROLE, spec)
        columns, notes = [], [*mdp.notes, *expressions.notes]
        for atom, at in zip(rule.atoms, rule.places, strict=True):
            columns.append(holds := expressions.holds(atom, at))
            if (holds.all() or not holds.any()) and expressions.scope.name(at) not in ("true", "false"):
                cause = f"this is {str(holds[0]).lower()} in every reachable state. Is that a typo?"
                notes.append(str(expressions.scope.error(at, cause)))
        _require_one_meaning(mdp, spec, labels, rule, columns)
        letter, examples = _letters(columns)
        table, start = minimal(automaton(rule.formula, np.array([c[examples] for c in columns]).T.tolist()))
    unsafe = either(mdp.specification.unsafe, f"breaking {spec}")
    made = product(mdp, _monitor(mdp, table, start, letter), limits or Limits())
    made = replace(made, specification=replace(mdp.specification, unsafe=unsafe), notes=tuple(notes))
    asked = any(map(callable, (labels or {}).values()))
    made = replace(made, rule=spec, rule_labels=expressions.named, labels_were_asked=asked)
    warn_of(made, known=mdp.warnings)
    return made


def _require_one_meaning(
    mdp: MDP, spec: str, labels: Mapping[str, States] | None, rule: Rule, columns: list[Mask]
) -> None:
    """Each mode has its own constants and labels. The monitor is not told the mode, so they must not matter to it."""
    for mode, seen_as in mdp.program.others.items() if isinstance(mdp.program, ModePrograms) else ():
        shape, values = _reading(seen_as(mdp), spec, labels)
        if shape != rule.shape or not np.array_equal(values, columns):
            raise InputError(f"{ROLE}: the modes differ: the rule has another meaning in {mode}")


@deep_recursion()
def _reading(mdp: MDP, spec: str, labels: Mapping[str, States] | None) -> tuple[object, list[Mask]]:
    """A rule's operators with their bounds, and where each of its atoms holds."""
    expressions = StateExpressions(mdp, ROLE, spec, labels)
    rule = Rule(expressions.scope, ROLE, spec)
    return rule.shape, list(map(expressions.holds, rule.atoms, rule.places))


def atoms_in_both(ruled: Product, other: MDP) -> tuple[list[Mask], list[Mask]] | None:
    """Where each atom of a rule holds in its own model, and in another that has its own labels and constants.

    It is None if the rule cannot be read in the other. If it has other bounds there, the two agree nowhere.
    """
    names = ruled.base.layout.states

    def within(mask: Mask, state: object) -> bool:
        return (index := names.find(state)) is not None and bool(mask[index])

    labels = {name: partial(within, mask) for name, mask in ruled.rule_labels.items()}
    try:
        (shape, ours), (other_shape, theirs) = (_reading(mdp, ruled.rule, labels) for mdp in (ruled.base, other))
    except InputError:
        return None
    if shape != other_shape:
        return [np.ones(ruled.base.states, bool)], [np.zeros(other.states, bool)]
    return ours, theirs


def _letters(columns: list[Mask]) -> tuple[Ints, Ints]:
    """States in which the atoms agree have one letter. Gives each state's letter, and a state for each letter."""
    letter, count = np.zeros(len(columns[0]), np.int32), 1
    for column in columns:
        letter = 2 * letter + column
        number = np.cumsum(np.bincount(letter, minlength=2 * count) > 0, dtype=np.int32)
        letter, count = (number - 1)[letter], int(number[-1])
    examples = np.full(count, len(letter), np.int32)
    np.minimum.at(examples, letter, np.arange(len(letter), dtype=np.int32))
    order = np.argsort(examples)  # so that the numbers do not depend on how the rule is written
    return np.argsort(order)[letter], examples[order]


def _monitor(mdp: MDP, table: Ints, start: int, letter: Ints) -> Monitor:
    """Add the state ENDED, a second copy of each letter for terminal states, and a letter for unsafe ones.

    A terminal state repeats for ever, and the monitor gives its verdict on that at once.
    """
    states, letters = table.shape
    for_ever = table
    for _ in range(states.bit_length()):
        for_ever = np.take_along_axis(for_ever, for_ever, axis=0)
    going, ending = np.where(table > 0, table + 1, VIOLATED), np.where(for_ever > 0, ENDED, VIOLATED)
    rows = np.insert(np.c_[going, ending, np.full(states, VIOLATED)], ENDED, ENDED, axis=0)
    letter = np.where(mdp.unsafe, 2 * letters, letter + letters * mdp.layout.terminal)
    return Monitor(np.ascontiguousarray(rows, np.int32), start + 1 if start else VIOLATED, letter.astype(np.int32))
