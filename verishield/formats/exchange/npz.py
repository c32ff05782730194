"""numpy's .npz: the compressed rows that we write, the arguments of `from_arrays`, or scipy's `save_npz`."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import Explicit, at_most_one, checked_indices, checked_starts, spread
from verishield.formats.exchange.explored import checked_exploration
from verishield.formats.exchange.extras import extras_of, tokens, with_extras
from verishield.formats.exchange.variables import valuations
from verishield.formats.hazards import Asked, require_unsafe
from verishield.formats.selection import is_own
from verishield.io.numerals import parse_number
from verishield.model.decimals import exact_text
from verishield.model.mdp import MDP
from verishield.model.names import Numbered, some
from verishield.model.rationals import Rationals
from verishield.model.valuations import Valuations
from verishield.resources.files import replacing
from verishield.resources.limits import Limits
lazy from verishield.formats.arrays import arrays_model

VERSION = 1
_ALIASES = {"T": "P", "transitions": "P", "R": "rewards", "reward": "rewards"}
_KEYS = "P", "high", "layout", "unsafe", "goal", "terminal", "initial", "rewards", "available"


def write(path: str, model: Explicit) -> list[str]:
    """Write the file. It holds everything."""
    weights, names, actions = model.weights, model.names, tokens(model.actions, "\0")
    header = {"version": VERSION, "actions": actions, "labels": list(model.labels), "rewards": list(model.rewards)}
    header |= {"exact": {i: exact_text(weights[i]) for i in weights.wide}, "extras": extras_of(model, actions)}
    header |= {"explored": model.explored} if model.explored else {}
    arrays: dict[str, Any] = {key: getattr(model, key) for key in ("choice_start", "action", "branch_start", "target")}
    arrays |= {"weight": model.weight, "numerator": weights.numerator, "denominator": weights.denominator}
    arrays["labels"] = np.array(list(model.labels.values()))
    arrays["rewards"] = np.array([give() for give in model.rewards.values()]).reshape(-1, len(model.target))
    if model.upper is not None:
        arrays["upper"] = model.upper
    if isinstance(names, Valuations) and names.variables:
        arrays["values"] = np.array([names.column(v, slice(None)).astype(np.int32) for v in names.variables])
    arrays["verishield"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():  # as numpy's savez_compressed, which is several times slower
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return []


def load(path: str, constants: Mapping[str, Any], asked: Asked) -> Explicit | MDP:
    """The constant `layout` says which axis of P is which."""
    if unknown := set(constants) - {"layout"}:
        raise InputError(f"{path}: the only constant of an .npz file is layout, not {some(sorted(unknown))}")
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    asked.limits.check_memory(f"{path}: its arrays", 4 * sum(sizes.values()) + 30 * sizes.get("verishield.npy", 0))
    with np.load(path, allow_pickle=False) as arrays:
        if "verishield" in arrays:
            return _read_rows(path, arrays, asked.limits)
        return _read_dense(path, arrays, constants, asked)


def _read_rows(path: str, arrays: Any, limits: Limits) -> Explicit:
    header = json.loads(arrays["verishield"].tobytes())
    if header["version"] != VERSION:
        raise InputError(f"{path}: it has format version {header['version']!r:.20}; this verishield reads {VERSION}")
    choice_start, action, target = arrays["choice_start"], arrays["action"], arrays["target"]
    states, choices, branches = len(choice_start) - 1, len(action), len(target)
    limits.check_model(path, states, choices, branches)
    weights, labels, rewards = _weights(arrays, header["exact"]), arrays["labels"], arrays["rewards"].astype(float)
    if labels.shape[1:] != (states,) or labels.dtype != bool or rewards.shape[1:] != (branches,):
        raise ValueError("its labels or rewards have the wrong shape")
    declared = header["extras"].get("variables", [])
    values = arrays["values"].reshape(len(declared), states) if declared else np.zeros(0, np.int32)
    model = Explicit(
        path,
        valuations(declared, states, lambda number, rows: values[number, rows]) if declared else Numbered(states),
        checked_starts("choice_start", choice_start, states, choices),
        checked_indices("action", action, choices, len(header["actions"])),
        header["actions"],
        checked_starts("branch_start", arrays["branch_start"], choices, branches),
        checked_indices("target", target, branches, states),
        checked_indices("weight", arrays["weight"], branches, len(weights)),
        weights,
        dict(zip(header["labels"], labels.view(np.uint8) > 0, strict=True)),
        checked_indices("upper", arrays["upper"], branches, len(weights)) if "upper" in arrays else None,
    )
    named = zip(map(str, header["rewards"]), rewards, strict=True)
    sources = {name: partial(spread, model, None, None, values) for name, values in named}
    return with_extras(
        at_most_one(replace(model, rewards=sources, explored=checked_exploration(header.get("explored")))),
        header["extras"],
    )


def _weights(arrays: Any, exact: Mapping[str, str]) -> Rationals:
    top, bottom = arrays["numerator"].astype(float), arrays["denominator"].astype(float)
    if top.ndim != 1 or top.shape != bottom.shape or not np.isfinite([top, bottom]).all():
        raise ValueError("numerator and denominator must be finite, and of one length")
    if np.any((bottom < 1) | (bottom != np.floor(bottom))):
        raise ValueError("a denominator is not a positive whole number")
    places = checked_indices("exact", np.array(list(map(int, exact)), np.int64), len(exact), len(top)).tolist()
    given = Rationals.of(list(map(parse_number, exact.values())))
    top[places], bottom[places] = given.numerator, given.denominator
    return Rationals(top, bottom, {places[index]: value for index, value in given.wide.items()})


def _read_dense(path: str, arrays: Any, constants: Mapping[str, Any], asked: Asked) -> MDP:
    if "format" in arrays and "shape" in arrays:
        from scipy import sparse

        asked.limits.check_model(path, int(arrays["shape"][-1]), int(arrays["shape"][0]), 0)
        matrix: Any = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)  # scipy's own loops trust the indices
        given = {"P": matrix}
    else:
        keys = {_ALIASES.get(key, key): key for key in arrays}
        if "P" not in keys or not set(keys) <= set(_KEYS) or len(keys) < len(arrays):
            raise InputError(
                f"{path}: it has the arrays {some(list(arrays))}; a model has P, and may have {some(_KEYS[1:])}"
            )
        given = {role: (a.item() if (a := arrays[key]).ndim == 0 else a) for role, key in keys.items()}
    own = given.pop("unsafe", None)
    added = None if own is not None and is_own(asked.unsafe, "unsafe") else asked.unsafe
    if asked.only_unsafe and added is asked.unsafe:
        own = None
    hazards = [selection for selection in (own, added) if selection is not None]
    if asked.needs_unsafe:
        require_unsafe(path, hazards or None, "add the array unsafe, or give --unsafe state numbers")
    for role in "goal", "terminal", "initial":
        if (chosen := getattr(asked, role)) is not None and not (role in given and is_own(chosen, role)):
            given[role] = chosen
    given |= constants
    try:
        mdp = arrays_model(given.pop("P"), given.pop("layout", None), hazards, limits=asked.limits, **given)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix('arrays: ')}") from None
    return replace(mdp, specification=replace(mdp.specification, source=path))
