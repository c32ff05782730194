"""What the agent of a partially observable program sees: in each state, the values of the observables."""

from dataclasses import fields, replace
from typing import cast

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, code_type, owners
from verishield.model.layout import Layout
from verishield.model.mdp import MDP
from verishield.model.names import some
from verishield.model.pomdp import POMDP, Emissions, observed
from verishield.model.valuations import Valuations, pack_variables, word_count
from verishield.program.commands import Program
from verishield.program.expressions import BOOL, Expression, as_double
from verishield.program.runtime import evaluate_in
from verishield.resources.limits import Limits

UNLABELLED = "[]"
"""The one unlabelled choice of a state. An agent cannot tell which command it comes from."""


def observed_program(program: Program, mdp: MDP, limits: Limits) -> POMDP:
    """The POMDP of a program, given its fully observed model. States that look alike must offer the same actions."""
    observables, states = program.observables or {}, cast(Valuations, mdp.layout.states)
    variables = pack_variables([(name, *e.span, e.type == BOOL) for name, e in observables.items()])
    words = np.zeros((mdp.states, word_count(variables)), np.int64)
    for variable, expression in zip(variables, observables.values(), strict=True):
        words[:, variable.word] |= (_values(program, expression, states, limits) - variable.low) << variable.shift
    _, example, seen = np.unique(
        words[:, 0] if words.shape[1] == 1 else words, return_index=True, return_inverse=True, axis=0
    )
    names, every = Valuations(variables, words[example]), np.arange(len(example))
    mdp = replace(MDP(*(getattr(mdp, field.name) for field in fields(MDP))), layout=_by_label(program, mdp.layout))
    _require_same_actions(mdp, seen, names)
    table = Emissions(names, len(every), len(every), every, every, np.ones(len(every)))
    return observed(mdp, table, seen[mdp.target], seen[mdp.initial])


def _values(program: Program, expression: Expression, states: Valuations, limits: Limits) -> Ints:
    if expression.op == "var":
        return states.column(program.variables[int(expression.value)], np.arange(len(states.words)))
    asked = expression if expression.type == BOOL else as_double(expression)
    return evaluate_in(program, asked, states.words, limits).astype(np.int64)


def _by_label(program: Program, layout: Layout) -> Layout:
    """The layout in which a state's only unlabelled choice is named UNLABELLED."""
    unlabelled = {action.name for action in program.actions if not action.label}
    bare = np.array([name in unlabelled for name in layout.actions])[layout.action]
    state = owners(layout.choice_start)
    alone = bare & (np.bincount(state[bare], minlength=len(layout.terminal)) == 1)[state]
    if not alone.any():
        return layout
    used, action = np.unique(np.where(alone, np.int32(len(layout.actions)), layout.action), return_inverse=True)
    actions = tuple((*layout.actions, UNLABELLED)[index] for index in used.tolist())
    return replace(layout, actions=actions, action=action.astype(code_type(len(actions))))


def _require_same_actions(mdp: MDP, seen: Ints, names: Valuations) -> None:
    """Each state is compared with one example of its observation. Where the episode is over, nothing is chosen."""
    layout, example = mdp.layout, np.zeros(len(names.words), np.intp)
    deciding, state, start = np.flatnonzero(~layout.terminal), owners(layout.choice_start), layout.choice_start
    example[seen[deciding[::-1]]] = deciding[::-1]
    twin, sizes = np.where(layout.terminal, np.arange(mdp.states), example[seen]), np.diff(start)
    wrong = np.flatnonzero(sizes != sizes[twin])
    if not len(wrong):
        ordered = np.sort(state.astype(np.int64) * len(layout.actions) + layout.action) % len(layout.actions)
        wrong = state[ordered != ordered[np.arange(mdp.choices) + (start[twin] - start[:-1])[state]]]
    if len(wrong):
        pair = int(twin[wrong[0]]), int(wrong[0])
        offers = [f"{layout.states[s]} offers {some([layout.action_name(c) for c in layout.choices(s)])}" for s in pair]
        raise InputError(
            f"{mdp.specification.source}: states with one observation must offer the same actions, but with "
            f"{names[int(seen[pair[0]])]}, {offers[0]} and {offers[1]}"
        )
