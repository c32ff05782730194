"""Several models as the modes of one, among which nature may switch at any step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, cast

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import text_below
from verishield.model.arrays import Floats, Ints, Mask, marked, owners, shares, starts
from verishield.model.hidden_modes import observed_modes
from verishield.model.intervals import as_weights, middle
from verishield.model.mdp import MDP
from verishield.model.names import some
from verishield.model.pomdp import POMDP
from verishield.model.rationals import Rationals
from verishield.model.uncertainty import Uncertainty
from verishield.model.valuations import Valuations

MAX_MODES = 1000


@dataclass(frozen=True)
class ModePrograms:
    """Gives the first mode's program. Each of `others` puts a further mode's program and labels on a model."""

    first: Callable[[], Any]
    others: Mapping[str, Callable[[MDP], MDP]]

    def __call__(self) -> Any:
        return self.first()


def from_modes[Model: MDP | POMDP](modes: Sequence[Model] | Mapping[str, Model]) -> Model:
    """The model that may move as any of these does, at each step. A mapping gives the modes names.

    They must have the same states and actions, matched by name, and agree on what is unsafe, goal, terminal and
    initial. They may have intervals. The nominal distribution is the mean of theirs.
    Of POMDPs it is a POMDP, in which a step and the observation that follows it come from one mode.
    """
    given = list(modes.values() if isinstance(modes, Mapping) else modes)
    hidden = [model for model in given if isinstance(model, POMDP)]
    models = [model.fully_observed if isinstance(model, POMDP) else model for model in given]
    if 0 < len(hidden) < len(given):
        raise InputError("the modes differ: only some of them are POMDPs")
    if not 1 <= len(models) <= MAX_MODES or not all(
        isinstance(model, MDP) and model.listed().is_plain for model in models
    ):
        raise InputError(f"the modes must be from 1 to {MAX_MODES:,} plain models; add a rule to the result instead")
    labels = list(map(str, modes)) if isinstance(modes, Mapping) else [f"mode {k}" for k in range(len(models))]
    first = models[0]
    if len(models) == 1:
        return given[0]
    matched = [_edges(first, model, f"{labels[0]} and {label}") for model, label in zip(models, labels, strict=True)]
    keys, orders = [key for key, _ in matched], [np.argsort(state) for _, state in matched]
    edges = np.unique(np.concatenate(keys))
    places = [np.searchsorted(edges, key) for key in keys]
    chances = [model.probabilities() for model in models]
    weights, weight = as_weights(_spread(places, chances, len(edges)) / len(models))
    weights, weight = weights.compacted(weight)
    sources = list(dict.fromkeys(model.specification.source for model in models))
    union = replace(
        first,
        specification=replace(first.specification, source=" + ".join(sources), confidence=_confidence(models)),
        branch_start=starts(np.bincount(edges // first.states)),
        target=(edges % first.states).astype(np.int32),
        weight=weight,
        weights=weights,
        goal_steps=_goal_steps(models, places, len(edges)),
        reward_sources={
            name: partial(_mean_rewards, [model.reward_sources[name] for model in models], places, chances, len(edges))
            for name in first.reward_sources
            if all(name in model.reward_sources for model in models)
        },
        uncertainty=_stacked(models, labels, places, len(edges)),
        program=_programs(models, labels, orders),
        labelled=_shared_labels(models, orders),
        lookalikes={} if all(model.lookalikes == {} for model in models) else None,
        doubts=partial(_all_doubt, doubts) if (doubts := [model.doubts for model in models if model.doubts]) else None,
        notes=tuple(dict.fromkeys(note for model in models for note in model.notes)),
    )
    return cast(Model, observed_modes(union, hidden, places) if hidden else union)


def _all_doubt(doubts: Sequence[Callable[..., object]], *step: object) -> bool:
    return all(doubt(*step) for doubt in doubts)


def _programs(models: Sequence[MDP], labels: Sequence[str], orders: Sequence[Ints]) -> ModePrograms | None:
    if models[0].program is None:
        return None
    others: dict[str, Callable[[MDP], MDP]] = {
        label: partial(_seen_as, model.program, names, model.labelled, order)
        for model, label, order in zip(models[1:], labels[1:], orders[1:], strict=True)
        if isinstance(names := model.layout.states, Valuations)
    }
    return ModePrograms(models[0].program, others)


def _seen_as(program: Any, names: Valuations, labelled: Mapping[str, Mask], order: Ints, mdp: MDP) -> MDP:
    layout = replace(mdp.layout, states=replace(names, words=names.words[order]))
    return replace(mdp, program=program, layout=layout, labelled={name: mask[order] for name, mask in labelled.items()})


def _shared_labels(models: Sequence[MDP], orders: Sequence[Ints]) -> dict[str, Mask]:
    """A label on which two modes disagree is left out, so that no rule can take one mode's for all."""
    pairs = list(zip(models, orders, strict=True))
    return {
        name: mask
        for name, mask in models[0].labelled.items()
        if all(np.array_equal(m.labelled[name][order], mask) for m, order in pairs if name in m.labelled)
    }


def _confidence(models: Sequence[MDP]) -> str | None:
    """The chances that learned modes are wrong add up."""
    errors = [1 - Fraction(given) for model in models if (given := model.specification.confidence) is not None]
    return text_below(max(1 - sum(errors, Fraction()), Fraction()), 40) if errors else None


def mode_probabilities(mdp: MDP) -> Floats:
    """By mode and branch: the probability, which for intervals is the nominal one if there is one mode."""
    given = mdp.uncertainty
    if given is None or len(given.modes) == 1:
        return mdp.probabilities()[None]
    sides = zip(given.values.nearest[given.low], given.values.nearest[given.high], strict=True)
    return np.array([shares(mdp.branch_start, middle(mdp.branch_start, *side)) for side in sides])


def _edges(first: MDP, mode: MDP, both: str) -> tuple[Ints, Ints]:
    """Each branch of a mode as one number, made of the first mode's for its choice and its target; and each state's."""
    state: Ints = np.arange(mode.states)
    choice: Ints = np.arange(mode.choices)
    if not first.layout.same_as(mode.layout):
        state = _states(first, mode, both)
        choice = _choices(first, mode, state, both)
    for what, ours, theirs in zip(_ROLES, _marks(first), _marks(mode), strict=True):
        if (wrong := ours[state] != theirs).any():
            name = mode.layout.states[int(np.argmax(wrong))]
            raise InputError(f"the modes differ: {both} disagree on whether the state {name} is {what}")
    edges: Ints = choice[owners(mode.branch_start)] * first.states + state[mode.target]
    return edges, state


_ROLES = "unsafe", "a goal", "terminal", "initial"


def _marks(mdp: MDP) -> list[Mask]:
    initial = marked(mdp.initial, mdp.states)
    return [mdp.unsafe, np.zeros(mdp.states, bool) if mdp.goal is None else mdp.goal, mdp.layout.terminal, initial]


def _states(first: MDP, mode: MDP, both: str) -> Ints:
    ours, theirs = (model.layout.states.texts(np.arange(model.states)) for model in (first, mode))
    if lone := sorted(set(ours).symmetric_difference(theirs)):
        raise InputError(f"the modes' states differ: only one of {both} has or reaches {some(lone, 4)}")
    if ours == theirs:
        return np.arange(mode.states)
    index = dict(zip(ours, range(first.states), strict=True))
    if len(index) < max(first.states, mode.states):
        raise InputError(f"the states of {both} cannot be matched, since two of them are written alike")
    return np.array([index[name] for name in theirs])


def _choices(first: MDP, mode: MDP, state: Ints, both: str) -> Ints:
    known = len(first.layout.actions)
    action = np.array([first.layout.action_index.get(str(name), known) for name in mode.layout.actions])
    ours = owners(first.layout.choice_start).astype(np.int64) * (known + 1) + first.layout.action
    theirs = state[owners(mode.layout.choice_start)] * (known + 1) + action[mode.layout.action]
    if len(lone := np.setxor1d(ours, theirs)) or first.choices != mode.choices:
        at = int(lone[0]) // (known + 1) if len(lone) else 0
        offers = [
            some([model.layout.action_name(c) for c in model.layout.choices(s)])
            for model, s in ((first, at), (mode, int(np.argmax(state == at))))
        ]
        raise InputError(
            f"the modes' actions differ: in the state {first.layout.states[at]}, "
            f"{both} offer ({offers[0]}) and ({offers[1]})"
        )
    order = np.argsort(ours)
    matched: Ints = order[np.searchsorted(ours[order], theirs)]
    return matched


def _spread(places: Sequence[Ints], values: Sequence[Floats | Mask], count: int) -> Floats:
    """The sum over the modes, for each branch of their union."""
    return np.bincount(np.concatenate(places), np.concatenate(values), count).astype(float)


def _goal_steps(models: Sequence[MDP], places: Sequence[Ints], count: int) -> Mask | None:
    if all(model.goal_steps is None for model in models):
        return None
    marks = [np.zeros(model.transitions, bool) if model.goal_steps is None else model.goal_steps for model in models]
    scores = _spread(places, marks, count) > 0
    if (scores & (_spread(places, [~mark for mark in marks], count) > 0)).any():
        raise InputError("the modes differ: a transition reaches the goal in one of them and not in another")
    return scores


def _mean_rewards(
    sources: Sequence[Callable[[], Floats]], places: Sequence[Ints], chances: Sequence[Floats], count: int
) -> Floats:
    masses = [np.maximum(chance, 1e-300) for chance in chances]
    weighted = [source() * mass for source, mass in zip(sources, masses, strict=True)]
    return _spread(places, weighted, count) / _spread(places, masses, count)


def _stacked(models: Sequence[MDP], labels: Sequence[str], places: Sequence[Ints], count: int) -> Uncertainty:
    values, blocks, names = Rationals.of([Fraction()]), [], []
    for model, label, place in zip(models, labels, places, strict=True):
        given = model.intervals
        block = np.zeros((2, len(given.modes), count), np.int32)
        block[:, :, place] = np.array([given.low, given.high]) + len(values)
        values = values.followed_by(given.values)
        blocks.append(block)
        names += [label] if len(given.modes) == 1 else [f"{label}: {name}" for name in given.modes]
    low, high = np.concatenate(blocks, axis=1)
    return Uncertainty.of(low, high, values, names)
