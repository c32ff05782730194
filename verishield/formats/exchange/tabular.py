"""Writes a model as a table of transitions, in CSV or Parquet. `formats/table.py` reads it."""

import shlex
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, LABELS, REWARD, Explicit
from verishield.formats.exchange.exporting import label_sets
from verishield.io.tables import escape_formula, is_parquet, write_escaped
from verishield.model.arrays import Ints, owners
from verishield.model.decimals import as_doubles, exact_texts
from verishield.model.valuations import Valuations

_BLOCK = 1 << 16


def write(path: str, model: Explicit) -> list[str]:
    """Write the file, and give what it could not hold."""
    columns = _columns(path, model)
    if is_parquet(path):
        from verishield.io.parquet import write_columns

        write_columns(path, columns)
    else:
        write_escaped(path, list(columns), _rows(columns, len(model.target)))
    if isinstance(model.names, Valuations):
        return [f"a table names states by text, such as {model.names[0]}, so expressions cannot use the variables"]
    return []


def _columns(path: str, model: Explicit) -> dict[str, Any]:
    """Each column as an array, or as codes and the values that they index."""
    choice, every = owners(model.branch_start), np.arange(model.states)
    state = owners(model.choice_start)[choice]
    names = _distinct(path, "state", model.names.texts(every))
    doubles = is_parquet(path) and len(as_doubles(model.weights)) == len(model.weights)
    probabilities = model.weights.nearest if doubles else exact_texts(model.weights)
    columns: dict[str, Any] = {
        "state": (state, names),
        "action": (model.action[choice], _distinct(path, "action", list(map(str, model.actions)))),
        "next_state": (model.target, names),
    }
    if model.upper is None:
        columns["probability"] = model.weight, probabilities
    else:
        columns |= {"low": (model.weight, probabilities), "high": (model.upper, probabilities)}
    start = model.labels[INIT].astype(float)
    if model.shares is not None:
        start[start > 0] = model.shares
    columns["initial"] = start[state] if model.shares is not None else model.labels[INIT][state]
    if model.goal_steps is not None:
        columns["goal"] = np.isin(np.arange(len(choice)), model.goal_steps)
    labels = [name for name in model.labels if name != INIT]
    code, sets = label_sets([model.labels[name] for name in labels], model.states)
    if labels:
        columns[LABELS] = code[state], [shlex.join(labels[number] for number in numbers) for numbers in sets]
    columns |= {role: np.zeros(len(state), bool) for role in ("unsafe", "goal") if _unseen(model, role, columns)}
    return columns | {name if name == "reward" else REWARD + name: give() for name, give in model.rewards.items()}


def _unseen(model: Explicit, role: str, columns: dict[str, Any]) -> bool:
    """A label that no state has would leave no trace."""
    return role in model.labels and role not in columns and not model.labels[role].any()


def _distinct(path: str, role: str, texts: list[str]) -> list[str]:
    if len({normalize("NFC", text.strip()) for text in texts} - {""}) < len(texts):
        raise InputError(f"{path}: as text, two {role}s have the same name or one has none; write .npz or .umb")
    return texts


def _rows(columns: dict[str, Any], count: int) -> Iterator[tuple[object, ...]]:
    coded: list[tuple[Ints, Any]] = [
        (c[0], np.array(list(map(escape_formula, c[1])), object)) if isinstance(c, tuple) else (c, None)
        for c in columns.values()
    ]
    for first in range(0, count, _BLOCK):
        yield from zip(*(_cells(codes[first : first + _BLOCK], values) for codes, values in coded), strict=True)


def _cells(codes: Any, values: Any) -> Any:
    if values is not None:
        return values[codes].tolist()
    return (codes.view(np.uint8) if codes.dtype == bool else codes).tolist()
