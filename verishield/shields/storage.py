"""Shields to files and back. Loading checks a file's shape; whether its claim is true is for `checking`."""

from collections.abc import Callable
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, code_type, owners
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Specification
from verishield.model.monitor import Monitored
from verishield.model.names import Listed, Names, Numbered, from_plain
from verishield.model.valuations import Valuations, pack_variables, word_count
from verishield.resources.files import StrPath
from verishield.shields.archive import read_archive, shaped, write_archive
from verishield.shields.base import Certified, Origin
from verishield.shields.belief import BeliefShield
from verishield.shields.budget import BudgetShield
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.risk import RiskBounds, Vector
from verishield.shields.suffixes import EXPORTS, check_name, is_table
from verishield.shields.sure import SureShield


def save(claim: Certified, path: StrPath) -> None:
    """Write a shield or a certificate."""
    check_name(path)
    if is_table(path):
        claim.write_table(path)
        return
    if Path(path).suffix.lower() in EXPORTS:
        raise InputError(f"{path}: only a symbolic shield is written as formulas; use --engine symbolic, or .shield")
    origin, (header, arrays) = claim.origin, claim.stored()
    if header["kind"] != "symbolic":  # which lists no states, and has a fingerprint of its own
        names, layout_arrays = origin.layout.stored()
        header, arrays = header | {"fingerprint": origin.fingerprint, **names}, layout_arrays | arrays
    write_archive(path, header | {"specification": asdict(origin.specification)}, arrays)


def load_shield(path: StrPath, mdp: MDP | Any = None) -> Certified:
    """Read a .shield file, or a table of allowed pairs. A file made for a model other than `mdp` is refused.

    A sure shield's own file answers `allowed` without the model.
    """
    if is_table(path):
        if mdp is None:
            raise InputError(f"{path}: a table can be read only with its model")
        return _read_table(path, mdp)
    try:
        header, arrays = read_archive(path)
        claim = _stored_claim(header, arrays)
        str(claim.origin.specification)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror or error}") from error
    except Exception as error:  # zipfile, json and numpy fail in many ways on altered bytes
        raise InputError(f"{path}: not a shield file, or a damaged one ({error})") from error
    return claim if mdp is None else claim.on(mdp, str(path))


def _stored_claim(header: dict[str, Any], arrays: dict[str, Any]) -> Certified:
    if header["kind"] == "symbolic":
        from verishield.shields.symbolic import SymbolicShield

        return SymbolicShield.from_stored(header)
    origin = Origin(Specification(**header["specification"]), str(header["fingerprint"]), _layout(header, arrays))
    return _claim(header, arrays, origin)


def _read_table(path: StrPath, mdp: MDP) -> SureShield:
    from verishield.io.tables import read_table
    from verishield.model.pairs import read_choices

    table = read_table(path, ["state", "action"], ["allowed"])
    choices = read_choices(table, mdp.layout)
    permitted = (mdp.layout.terminal & ~mdp.unsafe)[owners(mdp.layout.choice_start)]
    permitted[choices[(choices >= 0) & (table.flags("allowed") | ("allowed" not in table.columns))]] = True
    return SureShield(origin=mdp, permitted=permitted)


def _layout(header: dict[str, Any], arrays: dict[str, Any]) -> Layout:
    count, actions = len(arrays["terminal"]), from_plain(header["actions"])
    start = shaped(arrays["choice_start"], np.int32, count + 1)
    action = shaped(arrays["action"], code_type(len(actions)), int(start[-1]))
    if start[0] or np.any(start[1:] <= start[:-1]) or not 0 <= action.min() <= action.max() < len(actions):
        raise ValueError("its choices are out of order or out of range")
    return Layout(
        _names(header["states"], arrays["words"], count),
        actions,
        start,
        action,
        shaped(arrays["terminal"], bool, count),
    )


def _names(data: dict[str, Any], words: Any, count: int) -> Names:
    if data["kind"] == "monitored":
        return Monitored.restored(data, words, count, _names)
    if data["kind"] == "valuations":
        variables = pack_variables(data["variables"])
        return Valuations(variables, shaped(words, np.int64, count, word_count(variables)))
    if data["kind"] == "numbered" and data["count"] + len(data["hidden"]) == count:
        return Numbered(data["count"], tuple(data["hidden"]))
    if data["kind"] == "listed" and len(data["names"]) == count:
        return Listed(from_plain(data["names"]), from_plain(data["unreached"]))
    raise ValueError("its state names do not match its states")


def _claim(header: dict[str, Any], arrays: dict[str, Any], origin: Origin) -> Certified:
    if header["kind"] not in _READERS:
        raise ValueError(f"it holds the unknown kind {header['kind']!r:.40}")
    return _READERS[header["kind"]](header, arrays, origin)


def _sure(header: dict[str, Any], arrays: dict[str, Any], origin: Origin) -> SureShield:
    rank = shaped(arrays["rank"], np.int32, len(origin.layout.terminal)) if "rank" in arrays else None
    permitted = shaped(arrays["permitted"], bool, len(origin.layout.action))
    return SureShield(origin=origin, permitted=permitted, rank=rank, engine=str(header["engine"]))


def _reach_avoid(header: dict[str, Any], arrays: dict[str, Any], origin: Origin) -> ReachAvoidShield:
    before = shaped(arrays["before"], bool, len(origin.layout.action))
    distance = shaped(arrays["distance"], np.int32, len(origin.layout.terminal))
    return ReachAvoidShield(origin=origin, sure=_sure(header, arrays, origin), before=before, distance=distance)


def _risk(header: dict[str, Any], arrays: dict[str, Any], origin: Origin) -> RiskBounds:
    states, horizon = len(origin.layout.terminal), header["horizon"]
    if horizon is not None and (type(horizon) is not int or horizon < 0):
        raise ValueError("its horizon is not a number of steps")
    rows = 1 if horizon is None else horizon + 1

    def vector(name: str) -> Vector:
        exact = {range(rows * states)[index]: _fraction(parts) for index, *parts in header["exact"][name]}
        return Vector(shaped(arrays[name], np.float64, rows, states), exact)

    return RiskBounds(
        origin=origin,
        horizon=horizon,
        rank=shaped(arrays["rank"], np.int32, states),
        below=vector("lower"),
        above=vector("upper"),
        choice=_choices(arrays["choice"], origin, 0, rows, states),
        gap=float(header["gap"]),
    )


def _budget(header: dict[str, Any], arrays: dict[str, Any], origin: Origin) -> BudgetShield:
    bounds = _risk(header, arrays, origin)
    handover = shaped(arrays["handover"], bool, len(arrays["handover"])) if "handover" in arrays else None
    rows, places = len(bounds.choice), len(bounds.rank) * (1 if handover is None else 2)
    shape = len(arrays["guides"]) // (rows * places), rows, places
    return BudgetShield(
        origin=origin,
        risk=_fraction(header["risk"]),
        bounds=bounds,
        lottery=bool(header["lottery"]),
        guides=shaped(arrays["guides"], np.float64, *shape),
        guide_choices=_choices(arrays["guide_choices"], origin, -1, *shape),
        handover=handover,
        engine=str(header["engine"]),
    )


def _choices(array: Any, origin: Origin, least: int, *shape: int) -> Ints:
    if not np.all((array >= least) & (array < len(origin.layout.action))):
        raise ValueError("a policy names a choice that does not exist")
    return shaped(array, np.int32, *shape)


def _fraction(parts: list[str]) -> Fraction:
    return Fraction(int(parts[0], 16), int(parts[1], 16))


_READERS: dict[str, Callable[[dict[str, Any], dict[str, Any], Origin], Certified]] = {
    "sure": _sure,
    "reach-avoid": _reach_avoid,
    "risk": _risk,
    "budget": _budget,
    "belief": partial(BeliefShield.restored, names=_names),
}
