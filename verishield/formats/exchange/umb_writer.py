"""Writes UMB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.exchange.bundle import write_bundle
from verishield.formats.exchange.explicit import INIT, Explicit
from verishield.formats.exchange.exporting import choice_rewards, for_other_tools
from verishield.formats.exchange.extras import extras_of, tokens
from verishield.formats.exchange.umb import ACTIONS, MAX_BITS, VALUES, VERSION
from verishield.model.arrays import Mask, starts
from verishield.model.decimals import as_doubles, exact_texts
from verishield.model.valuations import Valuations, Variable
from verishield.resources.limits import Limits

_MOST_EXACT = 20_000_000
"""The most characters of exact probabilities that go in the index."""


def write(path: str, model: Explicit) -> list[str]:
    """Probabilities are doubles, which PRISM takes, with a note of the exact ones. Failing that, rationals."""
    actions = tokens(model.actions, "\0")
    kind, probabilities, exact = _probabilities(path, model)
    members = {
        "state-to-choices.bin": model.choice_start.astype("<u8"),
        "state-is-initial.bin": _flags(model.labels[INIT]),
        "choice-to-branches.bin": model.branch_start.astype("<u8"),
        "branch-to-target.bin": model.target.astype("<u8"),
        "branch-to-probability.bin": probabilities,
        ACTIONS + "values.bin": model.action.astype("<u4"),
        ACTIONS + "string-mapping.bin": starts(np.array([len(word.encode()) for word in actions])).astype("<u8"),
        ACTIONS + "strings.bin": np.frombuffer("".join(actions).encode(), np.uint8),
    }
    system = {"time": "discrete", "#players": 1, "#states": model.states, "#choices": len(model.action)}
    system |= {"#initial-states": int(np.count_nonzero(model.labels[INIT])), "#choice-actions": len(actions)}
    system |= {"#branches": len(model.target), "#branch-actions": 0, "#observations": 0}
    system["branch-probability-type"] = kind
    index: dict[str, Any] = {"format-version": VERSION, "format-revision": 0, "transition-system": system}
    index["file-data"] = {
        "tool": "verishield",
        "parameters": {"verishield": extras_of(model, actions) | ({"exact": exact} if exact else {})},
    }

    def annotate(group: str, name: str, entity: str, kind: str, values: NDArray[Any]) -> None:
        known = index.setdefault("annotations", {}).setdefault(group, {})
        key = tokens([*known, name.lower()[:40]], "^a-z0-9_-")[-1]
        size = 1 if kind == "bool" else 64
        known[key] = {"alias": name, "applies-to": [entity], "type": {"type": kind, "size": size}}
        members[f"annotations/{group}/{key}/{entity}/values.bin"] = values

    for name, mask in model.labels.items():
        if name != INIT:
            annotate("aps", name, "states", "bool", _flags(mask))
    for name, give in model.rewards.items():
        mean, by_choice = choice_rewards(model, values := give())
        entity, values = ("choices", mean) if by_choice else ("branches", values)
        annotate("rewards", name, entity, "double", values.astype("<f8"))
    if isinstance(model.names, Valuations) and model.names.variables:
        fields, members[VALUES] = _valuations(model.names)
        index["valuations"] = {"states": {"unique": True, "classes": [{"variables": fields}]}}
    write_bundle(path, index, members)
    return for_other_tools(model)


def _flags(mask: Mask) -> NDArray[np.uint8]:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64)), bitorder="little")


def _probabilities(path: str, model: Explicit) -> tuple[dict[str, Any], NDArray[Any], list[str]]:
    weights, ends = model.weights, 1 + (model.upper is not None)
    codes = model.weight if model.upper is None else np.column_stack([model.weight, model.upper])
    suffix = "-interval" * (ends - 1)
    doubles = {"type": "double" + suffix, "size": 64 * ends}, weights.nearest.astype("<f8")[codes]
    if len(as_doubles(weights)) == len(weights):
        return *doubles, []
    texts, positive = exact_texts(weights), weights.nearest[weights.signs() > 0]
    if (
        len(np.unique(weights.nearest)) == len(set(texts))
        and positive.min() > 1e-300
        and sum(map(len, texts)) < _MOST_EXACT
    ):
        return *doubles, list(dict.fromkeys(texts))
    ratios = [weights.ratio(index) for index in range(len(weights))]
    size = 8 * (max(max(ratio).bit_length() for ratio in ratios) // 64 + 1)
    if 16 * size * ends > MAX_BITS:
        raise InputError(f"{path}: a probability needs more than the limit of {MAX_BITS:,} bits")
    Limits().check_memory(f"{path}: exact probabilities of {16 * size} bits each", 4 * size * codes.size)
    table = np.frombuffer(b"".join(part.to_bytes(size, "little") for ratio in ratios for part in ratio), np.uint8)
    return {"type": "rational" + suffix, "size": 16 * size * ends}, table.reshape(len(ratios), -1)[codes], []


def _valuations(names: Valuations) -> tuple[list[dict[str, Any]], NDArray[np.uint8]]:
    """Each value as it is, with no `offset` and no range: PRISM ignores the first, and umbi refuses both."""
    kinds = list(map(_kind, names.variables))
    words, at = np.zeros((len(names.words), sum(bits for _, bits in kinds) // 64 + 1), "<u8"), 0
    fields: list[dict[str, Any]] = []
    for variable, (kind, bits) in zip(names.variables, kinds, strict=True):
        fields.append({"name": variable.name, "type": {"type": kind, "size": bits}})
        values = (names.column(variable, np.arange(len(words))) & (1 << bits) - 1).astype("<u8")
        words[:, at // 64] |= values << at % 64
        if at % 64 + bits > 64:
            words[:, at // 64 + 1] |= values >> 64 - at % 64
        at += bits
    if at % 8:
        fields.append({"padding": -at % 8})
    return fields, words.view(np.uint8)[:, : (at + 7) // 8]


def _kind(variable: Variable) -> tuple[str, int]:
    """The type that holds a variable's range, and its bits. A signed one is in two's complement."""
    if variable.low < 0:
        return "int", max(~variable.low, variable.high).bit_length() + 1
    return "bool" if variable.boolean else "uint", max(variable.high.bit_length(), 1)
