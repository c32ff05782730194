"""Writes a model, or the model under a shield, in the format that a file's name says."""

import os
import warnings
from dataclasses import asdict, dataclass
from typing import Any, override

from verishield.errors import InputError
from verishield.formats.exchange.catalogue import check_name, write_file
from verishield.formats.exchange.exporting import from_model
from verishield.model.arrays import row_any
from verishield.model.mdp import MDP
from verishield.resources.files import StrPath
from verishield.shields.base import Certified
from verishield.shields.storage import shield_on


@dataclass(frozen=True)
class Saved:
    """What was written. `notes` says what the format could not hold, or what other tools will read differently."""

    path: str
    states: int
    choices: int
    transitions: int
    shielded: bool
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """As the command line reports it."""
        return asdict(self)

    @override
    def __str__(self) -> str:
        counts = f"{self.states:,} states, {self.choices:,} choices, {self.transitions:,} transitions"
        return f"{self.path}: {counts}{', under the shield' * self.shielded}"


def save(mdp: MDP, path: StrPath, *, shield: Certified | None = None, dialect: str | None = None) -> Saved:
    """Write .csv, .tsv, .parquet, .json, .npz, .drn, .umb or .tra. Each note of the result is also a warning.

    With a sure `shield`, only the actions that it allows are written, so that another tool can check it.
    `dialect="storm"` writes the .tra and .lab files that Storm reads, in place of PRISM's.
    """
    saved = write_model(mdp, path, shield, dialect)
    for note in saved.notes:
        warnings.warn(f"{saved.path}: {note}", stacklevel=2)
    return saved


def write_model(mdp: MDP, path: StrPath, shield: Certified | None, dialect: str | None) -> Saved:
    """`save`, without the warnings."""
    if not isinstance(mdp, MDP):
        raise InputError(f"only a fully observable MDP can be saved in these formats, not a {type(mdp).__name__}")
    check_name(name := os.fspath(path), dialect)
    notes, permitted = list[str](), None
    if shield is not None:
        if (promised := (shield := shield_on(mdp, shield)).guarantee).risk is not None or promised.keeps_goal:
            raise InputError("only a sure shield can be written into a model: any other needs memory, such as a budget")
        permitted = shield.without_memory().permitted
        if not row_any(mdp.layout.choice_start, permitted)[mdp.initial].all():
            notes.append("the shield allows nothing in some initial state, which keeps all its actions and its risk")
    model = from_model(mdp.listed(), permitted, notes)
    if mdp.specification.assumptions and not name.lower().endswith(".npz"):
        notes.append(f"only .npz keeps what the model assumes: {'; '.join(mdp.specification.assumptions)}")
    notes += write_file(name, model, dialect)
    return Saved(name, model.states, len(model.action), len(model.target), shield is not None, tuple(notes))
