"""A model as a table of transitions."""

import shlex
from fractions import Fraction
from functools import partial

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import LABELS, REWARD
from verishield.formats.exchange.importing import assemble_labelled
from verishield.formats.exchange.roles import RoleReader
from verishield.formats.hazards import Asked, either, require_unsafe
from verishield.formats.selection import Selector, describe, is_own
from verishield.io.tables import Table, read_table
from verishield.model.arrays import Floats, Ints, Mask, marked
from verishield.model.assembly import MARKS, Listing, Rows
from verishield.model.decimals import column_numbers
from verishield.model.mdp import MDP, Specification
from verishield.model.names import STAY, Listed, numbered, some
from verishield.model.rationals import Rationals
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits

MAX_LABELS_TEXT = 100_000
REQUIRED = "state", "action", "next_state"
OPTIONAL = "probability", "low", "high", "lower", "upper", "unsafe", "goal", "terminal", "reward", "initial", LABELS


def read_model_table(path: StrPath, asked: Asked) -> MDP:
    """States named in `unsafe`, `goal` and `terminal` add to what the columns mark. `initial` replaces its column."""
    limits, initial = asked.limits, asked.initial
    table = read_table(path, REQUIRED, OPTIONAL, limits, REWARD, aliases=asked.columns)
    weights, weight, high = _probabilities(table)
    if not len(table):
        raise InputError(f"{path}: there are no rows under the header")
    names, (source, target) = numbered(table.coded("state"), table.coded("next_state"))
    actions, (action,) = numbered(table.coded("action"))
    labels = _labels(table, source, len(names), limits)
    roles_of = RoleReader(str(path), Listed(names), len(names), labels)
    state_marks, marks, words = np.zeros(len(names), np.uint8), np.zeros(len(table), np.uint8), {}
    for role, mark in MARKS.items():
        given, in_column = getattr(asked, role), role in table.columns
        own = not (role == "unsafe" and asked.only_unsafe)
        if is_own(given, role) and (in_column or role in labels):
            given, own = [role] if role in names else None, True
        if role == "unsafe":
            stays = source[action == actions.index(STAY)] if STAY in actions else source[:0]
            states, said = roles_of.unsafe(given, own, marked(stays, len(names)))
        else:
            states = roles_of.mask(role, given) | labels.get(role, False)
            said = either(f'"{role}"' * (role in labels), describe(given))
        state_marks[states] |= mark
        marks[table.flags(role) & own] |= mark
        words[role] = either(f"the column {role}" * (in_column and own), said)
    if asked.needs_unsafe:
        how = f"EXPR ({roles_of.hint()})" if labels else f"some of {some(names)}"
        require_unsafe(str(path), words["unsafe"], f"add the column unsafe, or give --unsafe {how}")
    listing = Listing(
        Specification(str(path), words["unsafe"], words["goal"]),
        names,
        actions,
        Rows.listed(source, action, target, weight, marks),
        weights,
        state_marks,
        _start(table, source, names) if initial is None else roles_of.start(initial, None),
        table.place,
        high=high,
    )
    paid = [name for name in table.columns if name == "reward" or name.startswith(REWARD)]
    rewards = {name.removeprefix(REWARD): partial(np.asarray, _floats(table, name)) for name in paid}
    return roles_of.noted(assemble_labelled(listing, labels, rewards, limits))


def _probabilities(table: Table) -> tuple[Rationals, Ints, Ints | None]:
    """Each row's probability, or both ends of its interval."""
    ends = [name for name in ("low", "lower", "high", "upper") if name in table.columns]
    if not ends and "probability" in table.columns:
        return column_numbers(table, "probability"), table.columns["probability"].codes, None
    if not ends:
        raise InputError(f"{table.path}: no column named probability; the header must name that, or low and high")
    if [name[:3] == "low" for name in ends] != [True, False]:
        raise InputError(f"{table.path}: an interval needs the two columns low and high, not {some(ends)}")
    lows, highs = (column_numbers(table, name) for name in ends)
    return lows.followed_by(highs), table.columns[ends[0]].codes, table.columns[ends[1]].codes + len(lows)


def _floats(table: Table, name: str) -> Floats:
    return column_numbers(table, name, empty=Fraction()).nearest[table.columns[name].codes]


def _start(table: Table, source: Ints, names: list[str]) -> Floats:
    """The column `initial` says yes or no, or else gives probabilities."""
    selector = Selector(table.path, names)
    try:
        flags = table.flags("initial")
    except InputError:
        if not all(text[:1] in "0123456789." for text in table.columns["initial"].values):
            raise
        given, shares = _floats(table, "initial"), np.zeros(len(names))
        given[(column_numbers(table, "initial", Fraction()).signs() > 0)[table.columns["initial"].codes]] += 5e-324
        np.maximum.at(shares, source, given)
        if (wrong := (given > 0) & (given != shares[source])).any():
            place = table.place(int(np.argmax(wrong)))
            raise InputError(f"{place}: this state has two initial probabilities") from None
        return selector.distribution(shares)
    return selector.distribution(marked(source[flags], len(names)))


def _labels(table: Table, source: Ints, count: int, limits: Limits) -> dict[str, Mask]:
    """A state has the labels of all its rows. One with a space in it is quoted."""
    if LABELS not in table.columns:
        return {}
    sets = table.parse(LABELS, _words)
    names = sorted(set().union(*sets))
    limits.check_memory(f"{table.path}: {len(names):,} labels", len(names) * count)
    labels = {name: np.zeros(count, bool) for name in names}
    code, state = np.divmod(np.unique(table.columns[LABELS].codes.astype(np.int64) * count + source), count)
    for members, states in zip(sets, np.split(state, np.flatnonzero(np.diff(code)) + 1), strict=True):
        for name in members:
            labels[name][states] = True
    return labels


def _words(text: str) -> list[str]:
    if len(text) > MAX_LABELS_TEXT:
        raise ValueError(f"the cell is past the limit of {MAX_LABELS_TEXT:,} characters")
    return shlex.split(text)
