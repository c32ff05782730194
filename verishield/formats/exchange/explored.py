"""What an .npz file keeps of how its model was found from an environment."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verishield.formats.hazards import Asked
from verishield.model.mdp import MDP, Extraction

_TYPES: dict[str, Any] = {"unsafe": str | None, "goal": str | None, "assumptions": list, "hidden": bool}
_TYPES |= {"data": str | None, "as_found": bool}


def stored_exploration(mdp: MDP, whole: bool) -> dict[str, Any] | None:
    """JSON data, or None for a model from any other source. `whole` says that the file has all its choices."""
    asked, found = mdp.specification, mdp.extraction
    if found is None and not asked.assumptions and not asked.hidden:
        return None
    words = {"unsafe": asked.unsafe, "goal": asked.goal, "assumptions": list(asked.assumptions), "hidden": asked.hidden}
    return words | {
        "data": found and found.data,
        "as_found": whole and found is not None and found.fingerprint == mdp.fingerprint,
    }


def checked_exploration(data: Any) -> Mapping[str, Any] | None:
    """What a file has. Damaged data raises an error."""
    if data is not None and not all(isinstance(data[key], kind) for key, kind in _TYPES.items()):
        raise ValueError("what it says of its environment has the wrong form")
    if data is not None and data["data"] is not None:
        inner = json.loads(data["data"])
        dict(inner["plan"]), str(inner["digest"]), dict(inner["judge"]["labels"])
    return data  # type: ignore[no-any-return]


def with_exploration(mdp: MDP, data: Mapping[str, Any], asked: Asked) -> MDP:
    """The model that was read. It is the one that was found only if no states were named besides."""
    named = any(given is not None for given in (asked.unsafe, asked.goal, asked.terminal, asked.initial))
    kept = {"assumptions": tuple(map(str, data["assumptions"])), "hidden": data["hidden"]}
    cut = bool(data["unsafe"]) == bool(mdp.specification.unsafe) and not asked.only_unsafe
    words = {"unsafe": data["unsafe"], "goal": data["goal"]} if cut and not named else {}
    found = data["data"] and Extraction(data["data"], mdp.fingerprint if words and data["as_found"] else "")
    return replace(mdp, specification=replace(mdp.specification, **kept, **words), extraction=found)
