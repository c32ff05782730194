"""From what a reader found to a model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, UNNAMED, Explicit, Rewards
from verishield.formats.exchange.explored import with_exploration
from verishield.formats.exchange.roles import RoleReader
from verishield.formats.hazards import Asked, require_unsafe
from verishield.model.arrays import Floats, Ints, Mask, code_type, distinct, marked, owners, row_sums, starts
from verishield.model.assembly import TERMINAL, Listing, assemble
from verishield.model.intervals import as_weights, middle
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, ROW_TOLERANCE, Specification
from verishield.model.names import DEADLOCK, STAY, Listed
from verishield.model.rationals import ONE, Rationals
from verishield.model.uncertainty import Uncertainty
from verishield.resources.limits import Limits


def to_model(model: Explicit, asked: Asked) -> MDP:
    """Every state of the file keeps its number, reachable or not. Unsafe states are cut off."""
    model = _named_apart(model)
    if not _is_tidy(model):
        model = _tidied(model, asked.limits)
    roles_of = RoleReader(model.source, model.names, model.states, model.labels)
    unsafe, unsafe_text = roles_of.unsafe(asked.unsafe, asked.cuts_at_label, model.cut)
    if asked.needs_unsafe:
        require_unsafe(model.source, unsafe_text, f"give --unsafe EXPR ({roles_of.hint()})")
    goal, goal_text = roles_of.goal(asked.goal)
    if goal_text is None or goal_text.strip('"') != "goal":
        model = replace(model, goal_steps=None)
    stopped = unsafe | roles_of.mask("terminal", asked.terminal)
    start = roles_of.start(asked.initial, model.labels.get(INIT), model.shares)
    model = _cut_off(model, stopped)
    weights, weight, uncertainty = _weights(model)
    action = model.action.astype(code_type(len(model.actions)), copy=False)
    initial = np.flatnonzero(start).astype(np.int32)
    mdp = MDP(
        Specification(model.source, unsafe_text, goal_text),
        Layout(
            model.names, tuple(model.actions), model.choice_start, action, stopped | model.ends("terminal", "deadlock")
        ),
        model.branch_start,
        model.target,
        weight,
        weights,
        unsafe=unsafe,
        initial=initial,
        initial_distribution=start[initial] / start.sum(),
        goal=None if goal_text is None else goal & ~unsafe,
        goal_steps=_goal_steps(model, unsafe),
        labels=tuple(model.labels),
        labelled=model.labels,
        reward_sources=model.rewards,
        uncertainty=uncertainty,
    )
    return (
        roles_of.noted(mdp) if model.explored is None else with_exploration(roles_of.noted(mdp), model.explored, asked)
    )


def _weights(model: Explicit) -> tuple[Rationals, Ints, Uncertainty | None]:
    if model.upper is None or np.array_equal(model.weight, model.upper):
        return *model.weights.compacted(model.weight), None
    nearest = model.weights.nearest
    weights, weight = as_weights(middle(model.branch_start, nearest[model.weight], nearest[model.upper]))
    return *weights.compacted(weight), Uncertainty.of(model.weight, model.upper, model.weights)


def _goal_steps(model: Explicit, unsafe: Mask) -> Mask | None:
    if model.goal_steps is None:
        return None
    steps = marked(model.goal_steps, len(model.target)) & ~unsafe[model.target]
    return steps if steps.any() else None


def _named_apart(model: Explicit) -> Explicit:
    """A choice without a label is named by its place in its state. Choices that share a label get `@place` after it."""
    start, index = model.choice_start, {name: code for code, name in enumerate(model.actions)}
    action, state = model.action.astype(np.int32), owners(start)

    def rename(choices: Ints) -> None:
        place = choices - start[state[choices]]
        names, width = list(index), int(place.max()) + 1
        keys = action[choices].astype(np.int64) * width + place
        found = distinct(keys)
        pairs = (divmod(key, width) for key in found.tolist())
        fresh = [str(at) if names[code] == UNNAMED else f"{names[code]}@{at}" for code, at in pairs]
        codes = np.array([index.setdefault(name, len(index)) for name in fresh], np.int32)
        action[choices] = codes[np.searchsorted(found, keys)]

    if len(unnamed := np.flatnonzero(action == index.get(UNNAMED, -1))):
        rename(unnamed)
    rivals = np.flatnonzero((np.diff(start) > 1)[state])
    while len(rivals):
        keys = state[rivals].astype(np.int64) * len(index) + action[rivals]
        ordered = np.sort(keys)
        if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
            break
        rename(rivals[shared.take(np.searchsorted(shared, keys), mode="clip") == keys])
    used = marked(action, len(index))
    actions = [name for name, keep in zip(index, used.tolist(), strict=True) if keep]
    return replace(model, action=(np.cumsum(used, dtype=np.int32) - 1)[action], actions=actions)


def _is_tidy(model: Explicit) -> bool:
    """Whether the rows are already as `assemble` would leave them, as they are in nearly every file."""
    start, target = model.branch_start, model.target
    if model.upper is not None or not (np.diff(model.choice_start).all() and np.diff(start).all()):
        return False
    rises = target[1:] > target[:-1]
    rises[start[1:-1] - 1] = True
    nearest = np.where(model.weights.signs() > 0, np.minimum(model.weights.nearest, 2), np.nan)
    sums = row_sums(start, nearest[model.weight])
    return bool(rises.all() and sums.min() >= 1 - ROW_TOLERANCE and sums.max() <= 1 + ROW_TOLERANCE)


def _tidied(model: Explicit, limits: Limits) -> Explicit:
    """Have `assemble` name the fault, or drop zeros and merge successors. A state with no choice gets a loop."""
    if not np.diff(model.branch_start).all():
        empty = int(np.argmin(np.diff(model.branch_start)))
        state, action_name = int(owners(model.choice_start)[empty]), model.actions[model.action[empty]]
        raise InputError(f"{model.source}: state {state}, action {action_name} has no successors")
    count, dead = len(model.target), np.diff(model.choice_start) == 0
    listing = Listing(
        Specification(model.source, None),
        range(model.states),
        model.actions,
        model.rows(np.zeros(count, np.uint8)),
        model.weights,
        TERMINAL * dead,
        np.ones(model.states),
        model.place,
        high=model.upper,
    )
    mdp = assemble(listing, limits)
    actions, action = list(dict.fromkeys([*mdp.layout.actions, DEADLOCK])), mdp.layout.action.astype(np.int32)
    action[mdp.layout.choice_start[:-1][dead]] = actions.index(DEADLOCK)
    steps = None
    if model.goal_steps is not None:
        steps = np.flatnonzero(_carried(listing, limits, partial(marked, model.goal_steps, count)))
    return replace(
        model,
        choice_start=mdp.layout.choice_start,
        action=action,
        actions=actions,
        branch_start=mdp.branch_start,
        target=mdp.target,
        weight=mdp.intervals.low[0],
        upper=mdp.intervals.high[0],
        weights=mdp.intervals.values,
        labels={**model.labels, "deadlock": dead | model.labels.get("deadlock", False)} if dead.any() else model.labels,
        rewards={name: partial(_carried, listing, limits, source) for name, source in model.rewards.items()},
        goal_steps=steps,
    )


def _carried(listing: Listing, limits: Limits, source: Callable[[], Floats | Mask]) -> Floats:
    """Values of a listing's rows, as values of its model's branches."""
    return assemble(replace(listing, reward=source().astype(float)), limits).rewards()


def _cut_off(model: Explicit, stopped: Mask) -> Explicit:
    """Give each stopped state one loop, in place of its first branch, and drop the rest of what it has."""
    if not stopped.any():
        return model
    choices, branches = np.diff(model.choice_start), np.diff(model.branch_start)
    first = model.choice_start[:-1][stopped]
    kept_choice = np.repeat(~stopped, choices)
    kept = np.repeat(kept_choice, branches)
    kept_choice[first] = kept[model.branch_start[first]] = True
    choices[stopped] = branches[first] = 1
    choice_start, branch_start = starts(choices), starts(branches[kept_choice])
    actions = list(dict.fromkeys([*model.actions, STAY]))
    action, target, weight = model.action[kept_choice], model.target[kept], model.weight[kept].astype(np.int32)
    action[choice_start[:-1][stopped]] = actions.index(STAY)
    loops = branch_start[choice_start[:-1][stopped]]
    target[loops], weight[loops] = np.flatnonzero(stopped), len(model.weights)

    cut = partial(_kept, kept, loops)
    steps, upper = model.goal_steps, None if model.upper is None else model.upper[kept]
    if upper is not None:
        upper[loops] = len(model.weights)
    return replace(
        model,
        choice_start=choice_start,
        action=action,
        actions=actions,
        branch_start=branch_start,
        target=target,
        weight=weight,
        upper=upper,
        weights=model.weights.followed_by(ONE),
        rewards={name: partial(cut, source) for name, source in model.rewards.items()},
        goal_steps=None if steps is None else np.flatnonzero(cut(partial(marked, steps, len(kept)))),
    )


def assemble_labelled(listing: Listing, labels: Mapping[str, Mask], rewards: Rewards, limits: Limits) -> MDP:
    """`assemble`, for a listing that has labels on its states and any number of rewards on its rows."""
    first = next(iter(rewards), None)
    mdp = assemble(replace(listing, reward=None if first is None else rewards[first]()), limits)
    sources = {
        name: mdp.rewards if name == first else partial(_carried, listing, limits, rewards[name]) for name in rewards
    }
    if labels:
        number = _numbers(mdp, listing.names)
        labels = {name: np.r_[mask, False][number] for name, mask in labels.items()}
    return replace(mdp, labels=tuple(labels), labelled=labels, reward_sources=sources)


def _numbers(mdp: MDP, names: Sequence[Hashable]) -> Ints:
    """Each state's place among the names. A hidden state's is past their end."""
    states = mdp.layout.states
    if not isinstance(states, Listed):
        return np.minimum(np.arange(mdp.states), len(names))
    index = {name: number for number, name in enumerate(names)}
    return np.array([index.get(name, len(names)) for name in states.names])


def _kept(kept: Mask, loops: Ints, source: Callable[[], Floats | Mask]) -> Floats:
    values = source()[kept].astype(float)
    values[loops] = 0
    return values
