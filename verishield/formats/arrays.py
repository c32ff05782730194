"""A model as numpy or scipy.sparse arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verishield.errors import InputError
from verishield.formats.cautions import warn_of
from verishield.formats.hazards import either, require_unsafe
from verishield.formats.masks import as_mask, settled
from verishield.formats.selection import Selector, States, describe
from verishield.model.arrays import Floats, Ints, Mask
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE, Listing, Rows, assemble
from verishield.model.mdp import MDP, Specification
from verishield.model.names import idle
from verishield.model.rationals import rationals_of
from verishield.resources.limits import Limits

_SOURCE = "arrays"

_Entries = tuple[Ints, Ints, Ints, NDArray[Any]]
"""The state, action, successor and value of each entry that is not 0."""


def from_arrays(
    transitions: Any,
    layout: Literal["sas", "ass"] | None = None,
    *,
    high: Any = None,
    unsafe: States = None,
    goal: States = None,
    terminal: States = None,
    initial: States | Mapping[Any, Any] = 0,
    rewards: ArrayLike | None = None,
    available: ArrayLike | None = None,
    limits: Limits | None = None,
) -> MDP:
    """The model with P[s, a, s'] (`layout="sas"`), or P[a, s, s'] or one sparse matrix for each action (`"ass"`).

    `unsafe`, `goal` and `terminal` select states; a Boolean array of the shape of P marks transitions instead.
    `rewards` is R[s], R[s, a], or of the shape of P. `available[s, a]` is False for an action that a state lacks.
    With `high`, of the same shape, each probability may be anywhere from its entry in P to its entry there.
    """
    require_unsafe(_SOURCE, unsafe, "pass unsafe= a Boolean mask or a list of states")
    options = {"high": high, "goal": goal, "terminal": terminal, "rewards": rewards, "available": available}
    mdp = arrays_model(transitions, layout, [unsafe], initial=initial, limits=limits or Limits(), **options)
    warn_of(mdp)
    return mdp


def arrays_model(
    transitions: Any,
    layout: str | None,
    hazards: Sequence[States],
    *,
    limits: Limits,
    high: Any = None,
    goal: Any = None,
    terminal: Any = None,
    initial: Any = 0,
    rewards: Any = None,
    available: Any = None,
) -> MDP:
    """`from_arrays`, where what any of `hazards` selects is unsafe. The first is the source's own."""
    (source, action, target, values), states, actions, layout = _entries(transitions, layout)
    if high is not None:
        source, action, target, values = _paired((source, action, target, values), high, states, actions, layout)
    where = (source, action, target) if layout == "sas" else (action, source, target)
    shape = (states, actions, states) if layout == "sas" else (actions, states, states)

    def place(row: int) -> str:
        return f"P[{', '.join(str(axis[row % len(axis)]) for axis in where)}]"

    selector, words, notes = Selector(_SOURCE, range(states)), dict[int, str | None](), list[str]()
    marks, step_marks = np.zeros(states, np.uint8), np.zeros(len(source), np.uint8)
    roles = [(UNSAFE, "unsafe", given) for given in hazards] + [(GOAL, "goal", goal), (TERMINAL, "terminal", terminal)]
    for mark, role, selection in roles:
        given = settled(f"{_SOURCE}: {role}", selection)
        whole = isinstance(given, np.ndarray) and given.shape == shape
        flags = given != 0 if whole else as_mask(f"{_SOURCE}: {role}", given, 0)
        if flags is not None and flags.shape == shape:
            step_marks[marked := flags[where]] |= mark
            said: str | None = f"the transitions that a mask marks ({np.count_nonzero(marked):,} in all)"
        else:
            marks[marked := selector.mask(role, given)] |= mark
            said = describe(given)
        notes += idle(said) if mark in words and not marked.any() else ()
        words[mark] = either(words.get(mark), said)
    weights, weight = rationals_of(values, place)
    rows = Rows.listed(source, action, target, weight[: len(source)], step_marks)
    by_shape = {shape: where, (states, actions): (source, action), (states,): source}
    listing = Listing(
        Specification(_SOURCE, words.get(UNSAFE), words[GOAL]),
        range(states),
        range(actions),
        rows.where(_offered(rows, marks, actions, available)),
        weights,
        marks,
        selector.distribution(initial),
        place,
        None if rewards is None else _rewards(rewards, by_shape),
        high=None if high is None else weight[len(source) :],
    )
    return replace(assemble(listing, limits), notes=tuple(notes))


def _paired(lows: _Entries, high: Any, states: int, actions: int, layout: str) -> _Entries:
    """The entries that either array has. The values are all their lows, and then all their highs."""
    highs, *sizes, _ = _entries(high, layout)
    if sizes != [states, actions]:
        raise InputError(f"high has {sizes[0]} states and {sizes[1]} actions, but P has {states} and {actions}")
    keys = [np.ravel_multi_index(side[:3], (states, actions, states)) for side in (lows, highs)]
    if any(len(np.unique(key)) < len(key) for key in keys):
        raise InputError("a sparse array of lows or highs repeats an entry; call sum_duplicates() on it first")
    union, alike = np.union1d(*keys), lows[3].dtype == highs[3].dtype
    values = np.zeros((2, len(union)), lows[3].dtype if alike else object)
    for row, key, side in zip(values, keys, (lows, highs), strict=True):
        row[np.searchsorted(union, key)] = side[3] if alike else list(side[3])
    source, action, target = (axis.astype(np.int32) for axis in np.unravel_index(union, (states, actions, states)))
    return source, action, target, values.ravel()


def _entries(transitions: Any, layout: str | None) -> tuple[_Entries, int, int, Any]:
    if layout not in ("sas", "ass", None):
        raise InputError(f"layout is 'sas' for P[s,a,s'] or 'ass' for P[a,s,s'], not {layout!r}")
    if _is_sparse(transitions) and transitions.ndim == 2:
        return _stacked(transitions, layout)
    listed = isinstance(transitions, list | tuple | np.ndarray) and np.ndim(transitions[:0]) == 1
    if listed and any(map(_is_sparse, transitions)):
        return _by_action(transitions, layout)
    try:
        array: Any = transitions.tocoo() if _is_sparse(transitions) else np.asarray(transitions)
    except ValueError:
        raise InputError("P is ragged: its rows differ in length") from None
    shape = array.shape
    fits = [name for name, axis in (("sas", 0), ("ass", 1)) if len(shape) == 3 and shape[axis] == shape[2] > 0]
    if not fits or layout not in (*fits, None):
        raise InputError(f"P has the shape {shape}; layout 'sas' needs (S, A, S), and 'ass' needs (A, S, S)")
    if layout is None and len(fits) > 1:
        raise InputError(f"P has the shape {shape}, which fits both layouts; pass layout='sas' or layout='ass'")
    layout = layout or fits[0]
    where = array.coords if _is_sparse(array) else np.nonzero(array != 0)
    values = array.data if _is_sparse(array) else array[where]
    first, second, target = (axis.astype(np.int32) for axis in where)
    source, action = (first, second) if layout == "sas" else (second, first)
    return (source, action, target, values), shape[2], shape[int(layout == "sas")], layout


def _is_sparse(array: object) -> bool:
    return hasattr(array, "tocoo")


def _stacked(matrix: Any, layout: str | None) -> tuple[_Entries, int, int, Any]:
    """One sparse matrix that is P with its first two axes joined."""
    height, states = matrix.shape
    if not states or height % states or (layout is None and height != states):
        raise InputError(f"P has the shape {matrix.shape}; one sparse matrix needs (S·A, S) and a layout")
    coo, actions = matrix.tocoo(), height // states
    row = coo.row.astype(np.int32)
    source, action = np.divmod(row, actions) if layout == "sas" else np.divmod(row, states)[::-1]
    return (source, action, coo.col.astype(np.int32), coo.data), states, actions, layout or "ass"


def _by_action(matrices: Any, layout: str | None) -> tuple[_Entries, int, int, Any]:
    from scipy import sparse

    shapes = {np.shape(matrix) for matrix in matrices}
    if layout == "sas" or len(shapes) > 1 or len(set(*shapes)) > 1:
        raise InputError(f"a list of sparse matrices needs layout='ass' and one shape (S, S), not {sorted(shapes)}")
    return _stacked(sparse.vstack([sparse.coo_array(matrix) for matrix in matrices]), "ass")


def _offered(rows: Rows, marks: Ints, actions: int, available: ArrayLike | None) -> Mask:
    """The rows of the available actions, once each of those has a row."""
    offered = np.ones((len(marks), actions), bool) if available is None else np.asarray(available, bool)
    if offered.shape != (len(marks), actions):
        raise InputError(f"available has the shape {offered.shape}, not (S, A) = {(len(marks), actions)}")
    missing = offered.copy()
    missing[rows.source, rows.action] = False
    missing[(marks & (UNSAFE | TERMINAL) > 0) | ((marks > 0) & (missing == offered).all(axis=1))] = False
    if missing.any():
        state, action = np.argwhere(missing)[0]
        hint = "if the state lacks this action, pass available="
        raise InputError(f"{_SOURCE}: state {state}, action {action}: probabilities sum to 0, not 1; {hint}")
    return offered[rows.source, rows.action]


def _sparse_rewards(given: Any, parts: Any, index_by_shape: Mapping[tuple[int, ...], Any]) -> Floats:
    """One sparse array, or a list of matrices of one shape. A matrix may have P's first two axes joined."""
    arrays, whole = [part.tocoo() for part in parts], next(iter(index_by_shape))
    (shape,) = {array.shape for array in arrays}
    shape = (len(arrays), *shape) if parts is given else shape
    shape = whole if shape not in index_by_shape and shape == (whole[0] * whole[1], whole[2]) else shape
    if shape not in index_by_shape:
        raise InputError(f"rewards has the shape {shape}, not one of {', '.join(map(str, index_by_shape))}")
    cells = [k * math.prod(a.shape) + np.ravel_multi_index(a.coords, a.shape) for k, a in enumerate(arrays)]
    index = index_by_shape[shape]
    wanted = np.asarray(np.ravel_multi_index(index if isinstance(index, tuple) else (index,), shape))
    keys, place = np.unique(np.concatenate([wanted, *cells]), return_inverse=True)
    sums = np.bincount(place[len(wanted) :], np.concatenate([array.data for array in arrays]), len(keys))
    if not np.isfinite(found := sums[place[: len(wanted)]]).all():
        raise InputError("rewards holds NaN or an infinity")
    return np.asarray(found, float)


def _rewards(rewards: ArrayLike, index_by_shape: Mapping[tuple[int, ...], Any]) -> Floats:
    parts = rewards if isinstance(rewards, list | tuple) else [rewards]
    try:
        if len(parts) and all(hasattr(part, "tocoo") for part in parts):
            return _sparse_rewards(rewards, parts, index_by_shape)
        array = np.asarray(rewards, float)
    except InputError:
        raise
    except TypeError, ValueError:
        raise InputError("rewards must be an array of numbers") from None
    if array.shape not in index_by_shape:
        raise InputError(f"rewards has the shape {array.shape}, not one of {', '.join(map(str, index_by_shape))}")
    found: Floats = array[index_by_shape[array.shape]]
    if not np.isfinite(found).all():
        raise InputError("rewards holds NaN or an infinity")
    return found
