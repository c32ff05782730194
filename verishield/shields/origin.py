"""What a file keeps of the model that its claim was made for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from verishield.model.arrays import code_type
from verishield.model.layout import Layout
from verishield.model.mdp import Specification
from verishield.model.monitor import Monitored
from verishield.model.names import Listed, Names, Numbered, from_plain
from verishield.model.valuations import Valuations, pack_variables, word_count
from verishield.shields.archive import shaped


@dataclass(frozen=True, eq=False)
class Origin:
    """The model's words, its fingerprint, and the names of its states and actions."""

    specification: Specification
    fingerprint: str
    layout: Layout

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Origin:
        """From a file's header and arrays. Damaged data raises anything."""
        count, actions = len(arrays["terminal"]), from_plain(header["actions"])
        start = shaped(arrays["choice_start"], np.int32, count + 1)
        action = shaped(arrays["action"], code_type(len(actions)), int(start[-1]))
        if start[0] or np.any(start[1:] <= start[:-1]) or not 0 <= action.min() <= action.max() < len(actions):
            raise ValueError("its choices are out of order or out of range")
        names = restored_names(header["states"], arrays["words"], count)
        layout = Layout(names, actions, start, action, shaped(arrays["terminal"], bool, count))
        return cls(Specification(**header["specification"]), str(header["fingerprint"]), layout)


def restored_names(data: dict[str, Any], words: Any, count: int) -> Names:
    """The inverse of `Names.stored`."""
    if data["kind"] == "monitored":
        return Monitored.restored(data, words, count, restored_names)
    if data["kind"] == "valuations":
        variables = pack_variables(data["variables"])
        return Valuations(variables, shaped(words, np.int64, count, word_count(variables)))
    if data["kind"] == "numbered" and data["count"] + len(data["hidden"]) == count:
        return Numbered(data["count"], tuple(data["hidden"]))
    if data["kind"] == "listed" and len(data["names"]) == count:
        return Listed(from_plain(data["names"]), from_plain(data["unreached"]))
    raise ValueError("its state names do not match its states")
