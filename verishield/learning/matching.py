"""From a log's outcomes to the branches of a model."""

import numpy as np

from verishield.errors import InputError
from verishield.learning.log import Log
from verishield.model.arrays import Ints, Mask, find_in_rows
from verishield.model.assembly import GOAL, MARKS, TERMINAL, UNSAFE
from verishield.model.mdp import MDP
from verishield.model.names import HIDDEN_END, HIDDEN_GOAL, HIDDEN_UNSAFE, Listed, hidden_states


def _states(log: Log, mdp: MDP) -> Ints:
    """The model's number for each of the log's states, or -1."""
    names = mdp.layout.states
    if isinstance(names, Listed) and names.names[: len(log.names)] == log.names:
        return np.arange(len(log.names))
    try:
        return np.array([-1 if index is None else index for index in names.find_all(log.names)])
    except InputError as error:
        raise InputError(f"{log.source} does not fit {mdp.specification.source}: {error}") from None


def branch_counts(log: Log, mdp: MDP) -> Ints:
    """How often the log takes each branch. Steps from terminal and unreached states are left out."""
    rows, number = log.rows, _states(log, mdp)
    source, target = number[rows.source], _routed(log, mdp, number[rows.target])
    counted = (source >= 0) & ~mdp.layout.terminal[source]
    index = mdp.layout.action_index
    action = np.array([index.get(name, index.get(str(name), -1)) for name in log.actions])[rows.action]
    choice = find_in_rows(mdp.layout.choice_start, mdp.layout.action, source, action)
    branch = find_in_rows(mdp.branch_start, mdp.target, choice, target)
    if (wrong := counted & (branch < 0)).any():
        row = int(np.argmax(wrong))
        outcome = f"go {'unsafely ' * bool(rows.marks[row] & UNSAFE)}to {log.names[rows.target[row]]}"
        raise _contradiction(log, row, "has no such action" if choice[row] < 0 else f"cannot {outcome}")
    return np.bincount(branch[counted], log.counts[counted], mdp.transitions).astype(np.int64)


def _contradiction(log: Log, row: int, fault: str) -> InputError:
    state, action = log.names[log.rows.source[row]], log.actions[log.rows.action[row]]
    return InputError(f"{log.place(row)}: state {state}, action {action}: the support {fault}, so it is wrong")


def require_all_steps(log: Log, support: MDP) -> None:
    """Refuse steps that `branch_counts` would leave out, unless they come after a hazard or repeat a last state."""
    rows, number = log.rows, _states(log, support)
    unreached, unsafe = number < 0, (number >= 0) & support.unsafe[number]
    ended = ~unreached & ~unsafe & support.layout.terminal[number]
    if (wrong := ended[rows.source] & ((rows.source != rows.target) | (rows.marks & UNSAFE > 0))).any():
        raise _contradiction(log, int(np.argmax(wrong)), "ends every episode in this state")
    if unreached[rows.source].any():
        wrong = (unreached & ~_past_hazards(log, unsafe, unreached))[rows.source]
        if wrong.any():
            raise _contradiction(log, int(np.argmax(wrong)), "never reaches this state")


def _past_hazards(log: Log, unsafe: Mask, unreached: Mask) -> Mask:
    """The states to which the log goes on from a hazard, by way of `unreached` ones. A model is cut off before them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import breadth_first_order

    rows, root = log.rows, len(log.names)
    source = np.where(unsafe[rows.source] | ((rows.marks & UNSAFE > 0) & ~unreached[rows.source]), root, rows.source)
    kept = unreached[rows.target]
    graph = coo_array((np.ones(np.count_nonzero(kept)), (source[kept], rows.target[kept])), (root + 1, root + 1))
    return np.isin(np.arange(root), breadth_first_order(graph.tocsr(), root, return_predecessors=False))


def require_marks(log: Log, support: MDP) -> None:
    """Refuse a log that cannot tell a step into one of the support's hidden states from another."""
    needs = {HIDDEN_UNSAFE: ["unsafe"], HIDDEN_GOAL: ["goal", "terminal"], HIDDEN_END: ["terminal"]}
    hidden = hidden_states(support.layout.states, support.states)
    for column in (column for name in hidden for column in needs[str(name)]):
        if not log.has(MARKS[column]):
            raise InputError(f"{log.source}: no column named {column}; the support marks transitions, not only states")


def _routed(log: Log, mdp: MDP, target: Ints) -> Ints:
    """Send marked outcomes to the hidden states to which the model sent such transitions."""
    hidden = hidden_states(mdp.layout.states, mdp.states)
    marks, known = log.rows.marks, target >= 0
    at_unsafe = known & mdp.unsafe[target]
    at_goal = known & (False if mdp.goal is None else mdp.goal[target])
    scores = (marks & GOAL > 0) & (mdp.goal is not None)
    ends = ~at_unsafe & (marks & TERMINAL > 0) & (~(known & mdp.layout.terminal[target]) | (scores & ~at_goal))
    ended = np.where(scores | at_goal, hidden.get(HIDDEN_GOAL, target), hidden.get(HIDDEN_END, target))
    return np.where(~at_unsafe & (marks & UNSAFE > 0), hidden.get(HIDDEN_UNSAFE, -1), np.where(ends, ended, target))
