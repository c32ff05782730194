"""Reading a shield's file. That checks the file's shape; whether its claim is true is for `checking`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from verishield.errors import InputError
from verishield.io.sources import as_source
from verishield.model.arrays import owners
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.files import StrPath
from verishield.shields.archive import read_archive
from verishield.shields.base import Certified, Shield
from verishield.shields.registry import kind_of
from verishield.shields.suffixes import is_table
from verishield.shields.sure import SureShield
lazy from verishield.io.tables import read_table
lazy from verishield.model.pairs import read_choices


@overload
def load_shield(path: StrPath, mdp: MDP | POMDP | System | None = None) -> Shield: ...
@overload
def load_shield[Claim: Certified](
    path: StrPath, mdp: MDP | POMDP | System | None = None, *, kind: type[Claim]
) -> Claim: ...
def load_shield(
    path: StrPath, mdp: MDP | POMDP | System | None = None, *, kind: type[Certified] = Certified
) -> Certified:
    """Read a .shield file, or a table of allowed pairs. A file made for a model other than `mdp` is refused.

    A sure shield's own file answers `allowed` and `masks` without the model. With a `kind`, such as `BudgetShield`, a
    file of another kind is refused, and the result has that type. Name `RiskBounds` for a file that `risk` wrote.
    """
    claim = _read_table(path, mdp) if is_table(path) else _read_file(path)
    if not isinstance(claim, kind):
        raise InputError(f"{path}: this is a {type(claim).__name__}, not a {kind.__name__}")
    return claim if mdp is None else claim.on(mdp, str(path))


def claim_on(mdp: MDP | POMDP | System, given: Certified | StrPath) -> Certified:
    """A claim, or the one in a file, for this model."""
    if isinstance(given := as_source(given), str | os.PathLike):
        return load_shield(given, mdp)
    if not isinstance(given, Certified):
        raise InputError(f"expected a shield or its file, not {given!r:.60}")
    return given.on(mdp)


def shield_on(mdp: MDP | POMDP | System, given: Certified | StrPath) -> Shield:
    """The same, if it is a shield."""
    if not isinstance(claim := claim_on(mdp, given), Shield):
        raise InputError("this is a certificate of risk, not a shield; make one with: verishield shield --risk D")
    return claim


def system_in(given: object) -> System | None:
    """The continuous system that this is, or that a shield or its file holds."""
    if isinstance(given, str | os.PathLike) and not is_table(given):
        with _reading(given):
            header, arrays = read_archive(given, only="continuous")
            given = _restored(header, arrays) if header["kind"] == "continuous" else None
    given = getattr(given, "origin", given)
    return given if isinstance(given, System) else None


def held_system(path: StrPath) -> System:
    """That of a continuous shield's file."""
    if Path(path).suffix.lower() != ".shield" or (system := system_in(path)) is None:
        raise InputError(f"{path}: only the .shield file of a continuous system holds its model; give the model too")
    return system


def _read_file(path: StrPath) -> Certified:
    with _reading(path):
        return _restored(*read_archive(path))


def _restored(header: dict[str, Any], arrays: dict[str, Any]) -> Certified:
    claim: Certified = kind_of(header["kind"]).restore(header, arrays)
    str(claim.origin.specification)
    return claim


@contextmanager
def _reading(path: StrPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror or error}") from error
    except Exception as error:  # zipfile, json and numpy fail in many ways on altered bytes
        raise InputError(f"{path}: not a shield file, or a damaged one ({error})") from error


def _read_table(path: StrPath, mdp: MDP | POMDP | System | None) -> SureShield:
    if mdp is None:
        raise InputError(f"{path}: a table can be read only with its model")
    if isinstance(mdp, POMDP):
        raise mdp.refusal("a table of states and actions")
    mdp = mdp.listed()
    table = read_table(path, ["state", "action"], ["allowed"])
    choices = read_choices(table, mdp.layout)
    permitted = (mdp.layout.terminal & ~mdp.unsafe)[owners(mdp.layout.choice_start)]
    permitted[choices[(choices >= 0) & (table.flags("allowed") | ("allowed" not in table.columns))]] = True
    return SureShield(origin=mdp, permitted=permitted)
