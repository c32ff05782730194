"""Writes a model as a table of transitions, in CSV or Parquet. `formats/table.py` reads it."""

import shlex
from typing import Any
from unicodedata import normalize

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, LABELS, REWARD, Explicit
from verishield.formats.exchange.exporting import label_sets
from verishield.io.tables import is_parquet, write_columns
from verishield.model.arrays import owners
from verishield.model.decimals import as_doubles, exact_texts
from verishield.model.valuations import Valuations


def write(path: str, model: Explicit) -> list[str]:
    """Write the file, and give what it could not hold."""
    write_columns(path, _columns(path, model))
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
    for role in "unsafe", "goal":  # as a label that no state has, it would leave no trace
        if role in model.labels and not model.labels[role].any():
            columns.setdefault(role, np.zeros(len(state), bool))
    return columns | {name if name == "reward" else REWARD + name: give() for name, give in model.rewards.items()}


def _distinct(path: str, role: str, texts: list[str]) -> list[str]:
    if len({normalize("NFC", text.strip()) for text in texts} - {""}) < len(texts):
        raise InputError(f"{path}: as text, two {role}s have the same name or one has none; write .npz or .umb")
    return texts
