"""Which module reads and writes each kind of file. None is imported before it is needed."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from verishield.errors import InputError
from verishield.io.sources import unpacked_name
lazy from verishield.formats.exchange.explicit import Explicit, damaged_as
lazy from verishield.formats.exchange.importing import to_model
lazy from verishield.formats.hazards import Asked
lazy from verishield.formats.observations import with_observations
lazy from verishield.model.mdp import MDP
lazy from verishield.model.pomdp import POMDP

READ = {".drn": "a DRN file", ".umb": "a UMB file", ".tra": "a PRISM explicit model", ".npz": "an .npz file"}
READ |= {".json": "a JSON model", ".pexp": "a PRISM explicit model"}
_WRITERS = dict.fromkeys([".csv", ".tsv", ".parquet"], "tabular") | {".json": "gym_json", ".npz": "npz"}
_WRITERS |= {".drn": "drn", ".umb": "umb_writer", ".tra": "tra_writer"}
DIALECTS = "prism", "storm"


def _module(name: str) -> Any:
    return import_module(f"verishield.formats.exchange.{name}")


def read_file(path: str, constants: Mapping[str, Any], asked: Asked) -> MDP | POMDP:
    """The model in a file whose suffix is in `READ`."""
    suffix = unpacked_name(path).suffix.lower()
    if constants and suffix != ".npz":
        raise InputError(f"{path}: {READ[suffix]} has no constants to set")
    with damaged_as(path, READ[suffix]):
        if suffix == ".npz":
            found = _module("npz").load(path, constants, asked)
        elif suffix == ".json":
            found = _module("gym_json").load(path, asked)
        else:
            found = _module("tra" if suffix == ".pexp" else suffix[1:]).read(path, asked.limits)
    if not isinstance(found, Explicit):
        return found  # type: ignore[no-any-return]
    mdp = to_model(found, asked)
    if found.observations is None:
        return mdp
    shown = found.observations.tolist()
    return with_observations(mdp, lambda state: shown[found.names.find(state)])


def check_name(path: str, dialect: str | None) -> None:
    """Refuse a name that says no format."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"{path}: the name must end in one of {', '.join(_WRITERS)}")
    if dialect is not None and (suffix != ".tra" or dialect not in DIALECTS):
        raise InputError(f"{path}: only a .tra file has a dialect, which is {' or '.join(DIALECTS)}")


def write_file(path: str, model: Explicit, dialect: str | None) -> list[str]:
    """Write a model, and give what the file could not hold."""
    options = {"storm": True} if dialect == "storm" else {}
    return list(_module(_WRITERS[Path(path).suffix.lower()]).write(path, model, **options))
