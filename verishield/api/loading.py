"""From a file's name, or `gym:ID`, to the reader for it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypedDict, Unpack, overload

from verishield.errors import InputError
from verishield.formats.cautions import quietly, warn_of
from verishield.formats.exchange.catalogue import READ, read_file
from verishield.formats.hazards import Asked
from verishield.formats.masks import settled
from verishield.formats.selection import States
from verishield.io.sources import Frame, framed, is_packed, read_text, unpacked_name
from verishield.model.confidence import with_labelled_confidence
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits
from verishield.shields.suffixes import TABLES
lazy from verishield.formats.cassandra.reader import read_cassandra
lazy from verishield.formats.jani.reader import read_jani
lazy from verishield.formats.prism.reader import read_prism
lazy from verishield.formats.rules.compiler import with_spec
lazy from verishield.formats.table import read_model_table
lazy from verishield.gym.tabular import make_environment, model_of
lazy from verishield.model.intervals import give_or_take
lazy from verishield.model.modes import from_modes
lazy from verishield.shields.storage import held_system

GYM = "gym:"
MAX_PROGRAM, MAX_CASSANDRA = 100_000_000, 500_000_000
"""The most bytes of each."""
_OPENING = re.compile(r"(?:\s+|#[^\n]*)*+(?:(\{)|(discount|values|states|actions|observations)(?:\s+|#[^\n]*)*+:)")
"""How JANI's and Cassandra's files begin. Others use .pomdp and .mdp for PRISM programs, so no suffix decides."""
_UNREAD = ".lab", ".npy", ".sta", ".xls", ".xlsx"


class _Frame(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = ...) -> object: ...


class _Options(TypedDict, total=False):
    unsafe: States
    only_unsafe: bool
    goal: States
    terminal: States
    initial: States
    spec: str | None
    columns: Mapping[str, str] | None
    epsilon: object
    modes: Sequence[StrPath | Mapping[str, Any]]
    cut_off: bool
    limits: Limits | None
    lazy: bool
    time_limit: float


@overload
def load(model: StrPath | _Frame, constants: Mapping[str, Any] | None = None, **options: Unpack[_Options]) -> MDP: ...
@overload
def load[Model: (MDP, POMDP, System)](
    model: StrPath | _Frame,
    constants: Mapping[str, Any] | None = None,
    *,
    kind: type[Model],
    **options: Unpack[_Options],
) -> Model: ...
def load(
    model: StrPath | _Frame,
    constants: Mapping[str, Any] | None = None,
    *,
    unsafe: States = None,
    only_unsafe: bool = False,
    goal: States = None,
    terminal: States = None,
    initial: States = None,
    spec: str | None = None,
    columns: Mapping[str, str] | None = None,
    epsilon: object = None,
    modes: Sequence[StrPath | Mapping[str, Any]] = (),
    cut_off: bool = True,
    limits: Limits | None = None,
    lazy: bool = False,
    time_limit: float = TIME_LIMIT,
    kind: type | None = None,
) -> MDP | POMDP | System:
    """Read `gym:ID`, a table or a data frame, .drn, .umb, .tra, .pexp, .json, .npz, JANI, Cassandra's format or PRISM.

    Text may be compressed as .gz or .xz. `columns` has a table's own heading for each of ours.
    `constants` are PRISM's, or the keywords of `gymnasium.make`. `unsafe` and `goal` are PRISM expressions, or names
    of states. What the source marks unsafe stays unsafe, and `unsafe` adds to it; `only_unsafe` drops the source's own.
    With `cut_off=False` nothing need be unsafe, and without `unsafe` a model is then explored past its label "unsafe".
    `spec` is a safety rule in LTL, which must hold besides: the result is then the model's product with its monitor.
    Each of `modes` is another file, or other constants, to which the model may switch at any step. With `epsilon`,
    each probability may be off by that much.
    A .pomdp file, or PRISM's `pomdp`, gives a `POMDP`. Say `kind=POMDP` to have that type, and to refuse any other.
    Gymnasium's classic control tasks, and a continuous shield's file, give a `System`; `kind=System` says so.
    A PRISM model that seems vast is listed only by a call that needs its states, and with `lazy` so is a small one.
    An environment with no table that can be trusted is explored as by `from_env`, within `time_limit` seconds.
    """
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else framed(model)
    constants, limits = constants or {}, limits or Limits()
    if only_unsafe and unsafe is None and spec is None:
        raise InputError(f"{name}: --only-unsafe drops the source's own hazards, so give --unsafe or --spec with it")
    roles = {"unsafe": unsafe, "goal": goal, "terminal": terminal, "initial": initial}
    roles = {role: settled(f"{name}: {role}", given) for role, given in roles.items()}
    asked = Asked(
        **roles,
        only_unsafe=only_unsafe,
        cut_off=cut_off,
        has_rule=spec is not None,
        limits=limits,
        time_limit=time_limit,
        columns=columns,
    )
    with quietly():
        if modes or epsilon is not None:
            found = _uncertain(partial(_read, asked=asked), name, constants, modes, epsilon)
        else:
            found = _read(name, constants, asked, lazy and spec is None)
        if spec is not None:
            found = with_spec(found.listed() if isinstance(found, System) else found, spec, limits=limits)
    if kind is not None and not isinstance(found, kind):
        raise InputError(f"{name}: this is no {kind.__name__}")
    if found.fully_observed.is_listed:
        warn_of(found.fully_observed)
    return found


def _read(model: StrPath, constants: Mapping[str, Any], asked: Asked, lazy: bool = False) -> Any:
    name = os.fspath(model)
    if name.startswith(GYM):
        keywords = {key: getattr(asked, key) for key in ("unsafe", "only_unsafe", "goal", "terminal", "initial")}
        with make_environment(name.removeprefix(GYM), constants) as env:
            return model_of(env, keywords, asked.needs_unsafe, asked.limits, asked.time_limit)
    suffix = TABLES[0] if isinstance(name, Frame) else unpacked_name(name).suffix.lower()
    if is_packed(name) and suffix in (".npz", ".parquet", ".shield"):
        raise InputError(f"{name}: a {suffix} file is read in place, so unpack it first")
    if asked.columns and suffix not in TABLES:
        raise InputError(f"{name}: --columns is for a table")
    if suffix in _UNREAD:
        known = ", ".join([*TABLES, *READ, ".jani", ".pomdp"])
        raise InputError(f"{name}: a {suffix} file is not supported as a model; PRISM, {known} and gym:ID are")
    if suffix == ".shield":
        if constants or any(getattr(asked, role) for role in ("unsafe", "goal", "terminal", "initial")):
            raise InputError(
                f"{name}: the system in a shield's file cannot be changed; make it again with from_dynamics"
            )
        return held_system(name)
    if suffix in READ:
        found = read_file(name, constants, asked)
        return found if isinstance(found, POMDP) else with_labelled_confidence(found)
    if suffix in TABLES:
        if constants:
            raise InputError(f"{name}: a table has no constants to set")
        return with_labelled_confidence(read_model_table(name, asked))
    text = read_text(name, asked.limits, MAX_CASSANDRA if suffix == ".pomdp" else MAX_PROGRAM)
    opening = _OPENING.match(text)
    if suffix == ".jani" or (opening and opening[1]):
        return read_jani(name, text, constants, asked, lazy)
    if opening or (suffix == ".pomdp" and not re.search(r"\bendmodule\b", text)):
        if constants:
            raise InputError(f"{name}: a .pomdp file has no constants to set")
        return read_cassandra(name, text, asked)
    return read_prism(name, text, constants, asked, lazy)


def _uncertain(
    read: Callable[..., MDP], name: str, constants: Mapping[str, Any], modes: Sequence[Any], epsilon: object
) -> MDP:
    """The model itself is mode 0. A mode is named by its file, or by the constants in which the modes differ."""
    if isinstance(modes, str) or not all(isinstance(mode, str | os.PathLike | Mapping) for mode in modes):
        raise InputError("modes is a list of files, or of mappings of constants; for models, use from_modes")
    varied = [key for key in constants if any(isinstance(mode, Mapping) and key in mode for mode in modes)]
    sources = {",".join(f"{key}={constants[key]}" for key in varied) or name: (name, constants)}
    for mode in modes:
        is_file = not isinstance(mode, Mapping)
        label = os.fspath(mode) if is_file else ",".join(f"{key}={value}" for key, value in mode.items())
        if label in sources:
            raise InputError(f"the mode {label} is given twice; the model itself is the first mode")
        sources[label] = (mode, constants) if is_file else (name, {**constants, **mode})
    models = {label: read(*source) for label, source in sources.items()}
    mdp = from_modes({label: each.listed() if isinstance(each, System) else each for label, each in models.items()})
    return mdp if epsilon is None else give_or_take(mdp, epsilon)
