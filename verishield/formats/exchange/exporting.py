"""From a model, and perhaps a shield's mask, to what writers are given."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, Explicit, at_most_one
from verishield.formats.exchange.explored import stored_exploration
from verishield.formats.hazards import unsafe_labels
from verishield.model.arrays import Floats, Ints, Mask, owners, positions, row_any, row_sums, starts
from verishield.model.confidence import confidence_label
from verishield.model.mdp import MDP
from verishield.model.names import Listed, Numbered
from verishield.model.product import Product
from verishield.model.rationals import Rationals
from verishield.model.valuations import Valuations
from verishield.resources.limits import Limits
lazy from verishield.program.runtime import evaluate_in

SUM_TOLERANCE = 1e-12
"""A row whose weights sum to within this of 1 is written as it is. Other tools do not divide by the sum."""


def from_model(mdp: MDP, permitted: Mask | None, notes: list[str]) -> Explicit:
    """With `permitted`, a state keeps only those choices. One that has none keeps all, so that its risk shows."""
    layout = mdp.layout
    kept = np.ones(mdp.choices, bool)
    if permitted is not None:
        kept = permitted | ~row_any(layout.choice_start, permitted)[owners(layout.choice_start)]
    branches, branch_start = positions(mdp.branch_start, np.flatnonzero(kept))
    keys = owners(branch_start).astype(np.int64) * mdp.states + mdp.target[branches]
    branches = branches[np.argsort(keys, kind="stable")]
    used, action = np.unique(layout.action[kept], return_inverse=True)
    names = layout.states
    shares = mdp.initial_distribution[np.argsort(mdp.initial)]
    model = Explicit(
        mdp.specification.source,
        names if isinstance(names, Numbered | Listed | Valuations) else Listed(names.texts(np.arange(mdp.states))),
        starts(row_sums(layout.choice_start, kept).astype(np.int32)),
        action.astype(np.int32),
        [layout.actions[code] for code in used.tolist()],
        branch_start,
        mdp.target[branches],
        mdp.weight[branches],
        mdp.weights,
        _labels(mdp, notes),
        rewards={name: partial(_rewards, mdp, name, branches) for name in mdp.reward_sources},
        shares=None if np.all(shares == shares[0]) else shares,
        goal_steps=None if mdp.goal_steps is None else np.flatnonzero(mdp.goal_steps[branches]),
        explored=stored_exploration(mdp, whole=permitted is None),
    )
    if (given := mdp.uncertainty) is None:
        return _normalised(model)
    if len(given.modes) > 1:
        raise InputError(f"{model.source}: no file format holds a model with modes; save each mode's model by itself")
    return at_most_one(
        replace(model, weight=given.low[0, branches], upper=given.high[0, branches], weights=given.values)
    )


def _rewards(mdp: MDP, name: str, branches: Ints) -> Floats:
    return mdp.rewards(name)[branches]


def _normalised(model: Explicit) -> Explicit:
    start, weight, weights = model.branch_start, model.weight.astype(np.int32), model.weights
    shares: list[Fraction] = []
    known: dict[bytes, int] = {}
    for choice in np.flatnonzero(np.abs(row_sums(start, weights.nearest[weight]) - 1) > SUM_TOLERANCE).tolist():
        row = weight[start[choice] : start[choice + 1]]
        if (first := known.setdefault(row.tobytes(), len(shares))) == len(shares):
            values = [weights[code] for code in row.tolist()]
            total = sum(values)
            shares += [value / total for value in values]
        row[:] = len(weights) + first + np.arange(len(row))
    weights, codes = weights.followed_by(Rationals.of(shares)).compacted(weight)
    return replace(model, weight=codes, weights=weights)


def _labels(mdp: MDP, notes: list[str]) -> dict[str, Mask]:
    """Ours say what the model means, so a label of the source that has the same name and differs is renamed."""
    own = _source_labels(mdp)
    ours = {INIT: np.isin(np.arange(mdp.states), mdp.initial)}
    if mdp.specification.unsafe is not None:
        ours["unsafe"] = mdp.unsafe
    if mdp.goal is not None:
        ours["goal"] = mdp.goal
    if "terminal" in own or (mdp.layout.terminal & ~mdp.unsafe).any():
        ours["terminal"] = mdp.layout.terminal & ~mdp.unsafe
    roles = {name: name for name in ours} | dict.fromkeys(unsafe_labels(own) if "unsafe" in ours else (), "unsafe")
    for name, role in [pair for pair in roles.items() if pair[0] in own]:
        mask, safe = own.pop(name), ~mdp.unsafe | (role == "unsafe")
        if name != INIT and np.any((mask != ours[role]) & safe):
            own[f"source_{name}"] = mask
            notes.append(f'the source\'s label "{name}" is written as "source_{name}", since it marks other states')
    if mdp.specification.confidence is not None:
        ours[confidence_label(mdp.specification.confidence)] = ours[INIT]
    return ours | own


def _source_labels(mdp: MDP) -> dict[str, Mask]:
    if isinstance(mdp, Product):
        return {name: mask[mdp.monitor.state] for name, mask in _source_labels(mdp.base).items()}
    if mdp.program is None or not isinstance(mdp.layout.states, Valuations):
        return dict(mdp.labelled)
    program, words = mdp.program(), mdp.layout.states.words
    found = {n: evaluate_in(program, e, words, Limits()) > 0 for n, e in program.labels.items() if n != INIT}
    return {name: mask for name, mask in found.items() if name != "deadlock" or mask.any()}


def choice_rewards(model: Explicit, values: Floats) -> tuple[Floats, bool]:
    """The mean reward of each choice, and whether that is the reward of each of its branches."""
    start = model.branch_start
    first, mass = values[start[:-1]], model.weights.nearest[model.weight]
    if model.upper is not None:
        mass = mass + model.weights.nearest[model.upper]
    excess = values - first[owners(start)]
    return first + row_sums(start, mass * excess) / row_sums(start, mass), not excess.any()


def label_sets(labels: list[Mask], count: int) -> tuple[Ints, list[list[int]]]:
    """A code for each state's set of labels, and the numbers of the labels in each set."""
    code = np.zeros(count, np.int64)
    sets: list[list[int]] = [[]]
    for number, mask in enumerate(labels):
        split, inverse = np.unique(code[mask], return_inverse=True)
        code[mask] = len(sets) + inverse
        sets += [[*sets[old], number] for old in split.tolist()]
    return code, sets


def for_other_tools(model: Explicit) -> list[str]:
    """What Storm and PRISM will not see as we do, in a file of theirs."""
    notes = []
    if np.any((model.weights.nearest < np.finfo(float).tiny) & (model.weights.signs() > 0)):
        notes.append("a probability is too small for a double: a tool that is not in its exact mode may drop that edge")
    if model.goal_steps is not None:
        notes.append(
            'some transitions reach the goal, which the label "goal" cannot say: only verishield will see them'
        )
    if model.shares is not None:
        notes.append("the initial states are not equally likely: other tools will see only which they are")
    return notes
