"""What a model has and most formats have no place for, as JSON data that other tools pass over."""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from verishield.formats.exchange.explicit import INIT, Explicit, checked_indices
from verishield.formats.exchange.variables import valuations
from verishield.model.names import Listed, Names, Numbered, from_plain, plain
from verishield.model.valuations import Valuations


def tokens(names: Sequence[Hashable], forbidden: str, first: str = "", reserved: Collection[str] = ()) -> list[str]:
    """Distinct words for names. None has a `forbidden` character, begins with one of `first`, or is `reserved`."""
    taken: dict[str, None] = {}
    for name in names:
        word = re.sub(f"[{forbidden}]", "_", str(name))
        word = f"_{word}" if not word or word[0] in first or word in reserved else word
        while word in taken:
            word += f"_{len(taken)}"
        taken[word] = None
    return list(taken)


def extras_of(model: Explicit, actions: Sequence[str], labels: Sequence[str] = ()) -> dict[str, Any]:
    """`actions` and `labels` are the words that the file has in place of the model's own names."""
    names = model.names
    data = {
        "variables": isinstance(names, Valuations) and [list(v[:4]) for v in names.variables],
        "names": isinstance(names, Listed) and list(map(plain, names.names)),
        "hidden": isinstance(names, Numbered) and names.hidden,
        "actions": {word: plain(name) for word, name in zip(actions, model.actions, strict=True) if word != name},
        "labels": {word: name for word, name in zip(labels, model.labels, strict=False) if word != name},
        "shares": model.shares is not None and model.shares.tolist(),
        "goal_steps": model.goal_steps is not None and model.goal_steps.tolist(),
    }
    return {key: value for key, value in data.items() if value}


def with_extras(model: Explicit, data: Any) -> Explicit:
    """The inverse of `extras_of`. Data that does not fit the model raises an error."""
    actions = [from_plain(data.get("actions", {}).get(word, word)) for word in model.actions]
    labels = {str(data.get("labels", {}).get(word, word)): mask for word, mask in model.labels.items()}
    if len(set(actions)) < len(actions) or len(labels) < len(model.labels):
        raise ValueError("two actions or labels have one name")
    model = replace(model, names=_names(model, data), actions=actions, labels=labels)
    if "shares" in data:
        shares = np.array(data["shares"], float)
        if shares.shape != (np.count_nonzero(labels[INIT]),) or not np.all(shares > 0):
            raise ValueError("the initial distribution does not fit the initial states")
        model = replace(model, shares=shares)
    if "goal_steps" in data:
        steps = np.array(data["goal_steps"])
        model = replace(model, goal_steps=checked_indices("goal_steps", steps, len(steps), len(model.target)))
    return model


def _names(model: Explicit, data: Any) -> Names:
    names = model.names
    if "names" in data:
        listed = list(map(from_plain, data["names"]))
        if not len(listed) == len(set(listed)) == model.states:
            raise ValueError("there is not one name for each state")
        return Listed(listed)
    if "hidden" in data:
        if len(data["hidden"]) > model.states:
            raise ValueError("there are more hidden states than states")
        return Numbered(model.states - len(data["hidden"]), tuple(map(str, data["hidden"])))
    if "variables" in data and isinstance(names, Valuations):
        declared = [tuple(variable) for variable in data["variables"]]
        if declared != [v[:4] for v in names.variables]:
            found = {variable.name: variable for variable in names.variables}
            return valuations(declared, model.states, lambda i, rows: names.column(found[declared[i][0]], rows))
    return names
