"""Reads UMB, the binary format that Storm, PRISM and Modest share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.exchange import explicit
from verishield.formats.exchange.bitfields import Field, read_states
from verishield.formats.exchange.bundle import read_bundle
from verishield.formats.exchange.explicit import INIT, Explicit, checked_indices, checked_starts, spread
from verishield.formats.exchange.extras import with_extras
from verishield.io.numerals import parse_number
from verishield.model.arrays import Floats, Ints, Mask
from verishield.model.names import Numbered
from verishield.model.rationals import Rationals, rationals_of
from verishield.native.words import Lexicon
from verishield.resources.limits import Limits

VERSION = 1
MAX_BITS = 1 << 17
ACTIONS = "actions/choices/"
VALUES = "valuations/states/valuations.bin"
_BITS = {"bool": 1, "double-interval": 128, "rational": 128, "rational-interval": 256}
_ENTITIES = "states", "choices", "branches"

Members = dict[str, NDArray[np.uint8]]


def _bits(kind: Any) -> int:
    bits = kind.get("size", _BITS.get(kind["type"], 64))
    if not isinstance(bits, int) or not 0 < bits <= MAX_BITS:
        raise ValueError(f"a type must have from 1 to {MAX_BITS} bits")
    return bits


def _annotations(index: Any, group: str) -> Iterator[tuple[str, str, Any]]:
    """The name, folder and description of each."""
    for key, about in index.get("annotations", {}).get(group, {}).items():
        yield str(about.get("alias", key)), f"annotations/{group}/{key}/", about


def _fields(index: Any) -> list[Field]:
    """Nothing, unless all states have one class of valuation."""
    classes, fields, at = index.get("valuations", {}).get("states", {}).get("classes", []), [], 0
    for about in classes[0]["variables"] if len(classes) == 1 else []:
        bits = int(about["padding"]) if "padding" in about else _bits(about["type"]) + bool(about.get("is-optional"))
        fields.append(Field(at, bits, about))
        at += bits
    return fields


def _sizes(path: str, limits: Limits, index: Any) -> Mapping[str, int]:
    """The bytes of each member that is needed, once the model is of a kind and size that can be read."""
    system = index["transition-system"]
    # umbi writes the two numbers the other way round.
    if index["format-version"] != VERSION and (index["format-version"], index.get("format-revision")) != (0, VERSION):
        raise InputError(
            f"{path}: it has format version {index['format-version']!r:.20}; this verishield reads {VERSION}"
        )
    if system.get("#observations"):
        raise InputError(f"{path}: {explicit.NO_OBSERVATIONS}")
    if system["time"] != "discrete" or system["#players"] not in (0, 1) or "branch-probability-type" not in system:
        raise InputError(f"{path}: only an MDP or a DTMC can be read, not a game, an LTS or a model in continuous time")
    counts = {entity: system[f"#{entity}"] for entity in _ENTITIES}
    if not all(type(count) is int and count > 0 for count in counts.values()):
        raise ValueError("its counts must be positive whole numbers")
    states, choices, branches = counts.values()
    flags = (states + 63) // 64 * 8
    sizes = {"state-to-choices.bin": 8 * states + 8, "choice-to-branches.bin": 8 * choices + 8}
    sizes |= {"state-is-initial.bin": flags, "branch-to-target.bin": 8 * branches, ACTIONS + "values.bin": 4 * choices}
    sizes["branch-to-probability.bin"] = branches * _bits(system["branch-probability-type"]) // 8
    sizes[VALUES] = states * abs(sum(field.bits for field in _fields(index))) // 8
    labels = {folder + "states/values.bin": flags for _, folder, _ in _annotations(index, "aps")}
    for _, folder, about in _annotations(index, "rewards"):
        sizes |= {f"{folder}{to}/values.bin": counts[to] * _bits(about["type"]) // 8 for to in about["applies-to"]}
    limits.check_model(path, states, choices, branches, 2 * sum(sizes.values()) + len(labels) * states)
    return sizes | labels


def read(path: str, limits: Limits) -> Explicit:
    """An MDP or a Markov chain, with double, rational or interval probabilities."""
    index, members = read_bundle(path, limits, partial(_sizes, path, limits))
    for name, size in _sizes(path, limits, index).items():
        if name in members and len(members[name]) != size and (size or name != VALUES):
            raise ValueError(f"{name} has {len(members[name]):,} bytes, where the index calls for {size:,}")
    system = index["transition-system"]
    states, choices, branches = (system[f"#{entity}"] for entity in _ENTITIES)
    parameters = index.get("file-data", {}).get("parameters")
    extras = parameters.get("verishield", {}) if isinstance(parameters, dict) else {}
    probabilities = members.pop("branch-to-probability.bin"), system["branch-probability-type"]
    weights, codes = _numbers(path, *probabilities, list(map(parse_number, extras.get("exact", ()))))
    labels = {INIT: _flags(members.get("state-is-initial.bin", np.zeros(0, np.uint8)), states)}
    if np.count_nonzero(labels[INIT]) != system["#initial-states"]:
        raise ValueError("the number of initial states is not what the index says")
    for name, folder, _ in _annotations(index, "aps"):  # a missing one would make unsafe states safe
        holds = _flags(members[folder + "states/values.bin"], states)
        if name != INIT and not np.array_equal(labels.setdefault(name, holds), holds):
            raise ValueError(f"two different labels are named {name}")
    ranges = {name: (low, high) for name, low, high, _ in extras.get("variables", [])}
    model = Explicit(
        path,
        read_states(_fields(index), members.pop(VALUES), states, ranges) if VALUES in members else Numbered(states),
        _starts(members, "state-to-choices.bin", states, choices),
        *_actions(members, choices, system.get("#choice-actions", 0)),
        _starts(members, "choice-to-branches.bin", choices, branches),
        checked_indices("branch-to-target.bin", members.pop("branch-to-target.bin").view("<i8"), branches, states),
        np.ascontiguousarray(codes[:, 0]),
        weights,
        labels,
        codes[:, 1].copy() if codes.shape[1] > 1 else None,
    )
    rewards = {}
    for name, folder, about in _annotations(index, "rewards"):
        parts = [members[f"{folder}{to}/values.bin"] if to in about["applies-to"] else None for to in _ENTITIES]
        rewards[name] = partial(_reward, model, about["type"], parts)
    return with_extras(replace(model, rewards=rewards), extras)


def _flags(data: NDArray[np.uint8], count: int) -> Mask:
    return np.unpackbits(data, count=count, bitorder="little").view(bool) if len(data) else np.zeros(count, bool)


def _starts(members: Members, name: str, rows: int, total: int) -> Ints:
    return checked_starts(name, members.pop(name).view("<i8") if name in members else np.arange(rows + 1), rows, total)


def _actions(members: Members, choices: int, count: int) -> tuple[Ints, list[str]]:
    codes = members.get(ACTIONS + "values.bin", np.zeros(4 * choices, np.uint8)).view("<u4")
    action = checked_indices("the actions", codes, choices, max(count, 1))
    if ACTIONS + "string-mapping.bin" not in members:
        used, action = np.unique(action, return_inverse=True)
        return action, list(map(str, used.tolist())) if count else [explicit.UNNAMED]
    text = members[ACTIONS + "strings.bin"].tobytes()
    at = _starts(members, ACTIONS + "string-mapping.bin", max(count, 1), len(text)).tolist()
    index: dict[str, int] = {}
    renumber = [index.setdefault(text[first:end].decode(), len(index)) for first, end in pairwise(at)]
    return action if len(index) == len(renumber) else np.array(renumber, np.int32)[action], list(index)


def _numbers(path: str, data: NDArray[np.uint8], kind: Any, exact: Sequence[Fraction] = ()) -> tuple[Rationals, Ints]:
    """A table, and for each entity the index of its number, or of both ends of its interval.

    A double that is nearest to one of the `exact` numbers stands for that.
    """
    name, bits = kind["type"], _bits(kind)
    ends = 1 + name.endswith("-interval")
    if name.removesuffix("-interval") == "double" and bits == 64 * ends:
        table, codes = rationals_of(data.view("<f8"), lambda row: f"{path}: entry {row // ends}")
        if exact:
            meant = Rationals.of(exact)
            order = np.argsort(meant.nearest)
            place = order[np.searchsorted(meant.nearest[order], data.view("<f8")).clip(max=len(order) - 1)]
            codes = np.where(meant.nearest[place] == data.view("<f8"), len(table) + place, codes)
            table, codes = table.followed_by(meant).compacted(codes)
        return table, codes.reshape(-1, ends)
    if name.removesuffix("-interval") != "rational" or bits % (128 * ends):
        raise InputError(f"{path}: {name!r:.40} with {bits} bits is no type for probabilities or rewards")
    size, text = bits // 8 // ends, data.tobytes()
    lexicon, begin = Lexicon(text), np.arange(0, len(text), size)
    codes = np.concatenate([lexicon.codes(b, b + size) for b in np.split(begin, range(1 << 16, len(begin), 1 << 16))])
    halves = [(piece[: size // 2], piece[size // 2 :]) for piece in lexicon.pieces()]
    pairs = [(int.from_bytes(top, "little", signed=True), int.from_bytes(bottom, "little")) for top, bottom in halves]
    if not all(bottom for _, bottom in pairs):
        raise InputError(f"{path}: a rational has the denominator 0")
    return Rationals.of([Fraction(*pair) for pair in pairs]), codes.reshape(-1, ends)


def _reward(model: Explicit, kind: Any, parts: list[NDArray[np.uint8] | None]) -> Floats:
    def values(data: NDArray[np.uint8]) -> Floats:
        if (kind["type"], _bits(kind)) in (("double", 64), ("double-interval", 128)):
            bounds = data.view("<f8").reshape(-1, _bits(kind) // 64)
        else:
            table, codes = _numbers(model.source, data, kind)
            bounds = table.nearest[codes]
        return np.where(bounds[:, 0] == bounds[:, -1], bounds[:, 0], np.nan)

    return spread(model, *(None if data is None else values(data) for data in parts))
