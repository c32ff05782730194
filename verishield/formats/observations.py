"""Hides the state of any model behind a sensor, given as an array, a mapping or a function."""

from collections.abc import Callable, Hashable, Mapping, Set
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, owners
from verishield.model.assembly import bad_sum
from verishield.model.conditions import as_observation
from verishield.model.mdp import MDP, ROW_TOLERANCE
from verishield.model.names import HIDDEN, Listed, Numbered, some
from verishield.model.pomdp import POMDP, Emissions, observed
from verishield.model.product import Product
from verishield.model.rationals import Rationals, rationals_of


def with_observations(mdp: MDP, observations: Any) -> POMDP:
    """The model for an agent that sees only observations.

    `observations` is O[s, o] or O[a, s', o], dense or sparse, or a vector with the observation of each state. It can
    also be a function or a mapping from a state to its observation, or to the set of those that it can give.
    With O[a, s', o], nothing is observed before the first action.
    """
    if not isinstance(mdp, MDP):
        raise InputError(f"only a fully observed model can be given observations, not {mdp!r:.80}")
    if isinstance(mdp, Product):
        return with_observations(mdp.base, observations).over(mdp)
    mdp.listed()
    if callable(observations) or isinstance(observations, Mapping):
        table, row = _tabulated(mdp, observations)
        return observed(mdp, table, row[mdp.target], row[mdp.initial])
    try:
        array: Any = observations.tocoo() if hasattr(observations, "tocoo") else np.asarray(observations)
    except ValueError:
        raise InputError("O is ragged: its rows differ in length") from None
    if not 1 <= array.ndim <= 3 or 0 in array.shape:
        raise InputError(f"O has the shape {array.shape}, not (S,), (S, O) or (A, S, O)")
    size = array.shape[array.ndim == 3]
    unreached = getattr(mdp.layout.states, "unreached", None) or ()
    state = _numbers("states", [*_state_names(mdp), *unreached], size, array.shape)
    if array.ndim < 3:
        table = _vector(array) if array.ndim == 1 else _table(array)
        return observed(mdp, table, state[mdp.target], state[mdp.initial])
    action = _numbers("actions", list(mdp.layout.actions), array.shape[0], array.shape)
    return observed(mdp, _table(array), rows_after_actions(mdp, action, state, size), None)


def rows_after_actions(mdp: MDP, action: Ints, state: Ints, states: int) -> Ints:
    """Each branch's row of O[a, s', o], given the numbers of the model's actions and states, or -1 for its own."""
    taken, entered = action[mdp.layout.action][owners(mdp.branch_start)], state[mdp.target]
    return np.where((taken < 0) | (entered < 0), -1, taken * states + entered)


def emissions(
    shape: tuple[int, ...], row: Ints, column: Ints, codes: Ints, values: Rationals, place: Callable[[int], str]
) -> Emissions:
    """The table of an array whose last axis is the observation, once each row is a distribution."""
    rows, signs, weight = int(np.prod(shape[:-1])), values.signs()[codes], values.nearest[codes]
    if (signs < 0).any():
        entry = int(np.argmax(signs < 0))
        raise InputError(f"{place(int(row[entry]))}: the probability {weight[entry]:.10g} is negative")
    sums = np.bincount(row, np.minimum(weight, 1e100), rows)
    if (wrong := np.abs(sums - 1) > ROW_TOLERANCE).any():
        raise InputError(f"{place(int(np.argmax(wrong)))}: {bad_sum(sums[np.argmax(wrong)])}")
    keys, entry_of = np.unique((row.astype(np.int64) * shape[-1] + column)[signs > 0], return_inverse=True)
    merged = np.bincount(entry_of, weight[signs > 0]).astype(float)
    return Emissions(Numbered(shape[-1]), shape[-1], rows, keys // shape[-1], keys % shape[-1], merged)


def _table(array: Any) -> Emissions:
    where = array.coords if hasattr(array, "coords") else np.nonzero(array != 0)
    row = np.asarray(np.ravel_multi_index(where[:-1], array.shape[:-1]))

    def place(index: int) -> str:
        return f"O[{', '.join(map(str, np.unravel_index(index, array.shape[:-1])))}]"

    entries = array.data if hasattr(array, "coords") else array[where]
    values, codes = rationals_of(entries, lambda entry: place(int(row[entry])))
    return emissions(array.shape, row, where[-1], codes, values, place)


def _vector(array: Any) -> Emissions:
    if array.dtype.kind not in "biuU":
        raise InputError(f"a vector of observations holds whole numbers or texts, not {array.dtype}")
    names, seen = np.unique(array, return_inverse=True)
    return Emissions(Listed(names.tolist()), len(names), len(array), np.arange(len(array)), seen, np.ones(len(array)))


def _state_names(mdp: MDP) -> list[Hashable]:
    names = mdp.layout.states
    return (
        [*range(names.count), *names.hidden] if isinstance(names, Numbered) else [names[s] for s in range(mdp.states)]
    )


def _numbers(what: str, names: list[Hashable], size: int, shape: tuple[int, ...]) -> Ints:
    """The number that each name is, or -1 for a name that the model made up."""
    own = [name for name in names if not (isinstance(name, str) and name.startswith("<"))]
    if not all(isinstance(name, int) or str(name).isdecimal() for name in own):
        raise InputError(f"O as an array needs numbered {what}, and these are {some(own, 4)}; give a function instead")
    number = {name: int(str(name)) for name in own}
    if number and max(number.values()) != size - 1:
        raise InputError(f"O has the shape {shape}, which does not fit {max(number.values()) + 1} {what}")
    return np.array([number.get(name, -1) for name in names], np.int64)


def _tabulated(mdp: MDP, sensor: Any) -> tuple[Emissions, Ints]:
    """A row for each distinct set of observations, and each state's row."""
    index: dict[Hashable, int] = {}
    rows: dict[tuple[int, ...], int] = {}
    row = np.full(mdp.states, -1)
    for state, name in enumerate(_state_names(mdp)):
        if name in HIDDEN:
            continue
        if isinstance(sensor, Mapping) and name not in sensor:
            raise InputError(f"the state {name} has no observation")
        given = sensor[name] if isinstance(sensor, Mapping) else sensor(name)
        seen = sorted(map(as_observation, given), key=repr) if isinstance(given, Set) else [as_observation(given)]
        if not seen or None in seen:
            raise InputError(f"the state {name} must be able to give some observation, and None is not one")
        row[state] = rows.setdefault(tuple({index.setdefault(o, len(index)): 0 for o in seen}), len(rows))
    owner = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    emitted = np.array([o for entries in rows for o in entries])
    return Emissions(Listed(list(index)), len(index), len(rows), owner, emitted, np.ones(len(owner))), row
