"""`synthesise`: from what is asked to the kind of shield that gives it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack, overload
lazy from fractions import Fraction

from verishield.errors import InputError, UndecidedError
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.programs import ProgramMDP
from verishield.model.system import System
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.limits import Limits
from verishield.shields.base import Shield
from verishield.shields.registry import KINDS, Request, is_given, kind_of
lazy from verishield.formats.conditions import Observe
lazy from verishield.shields.belief import BeliefShield
lazy from verishield.shields.budget import BudgetShield
lazy from verishield.shields.constrained import ConstrainedShield
lazy from verishield.shields.continuous import ContinuousShield
lazy from verishield.shields.reach_avoid import ReachAvoidShield
lazy from verishield.shields.sure import SureShield
lazy from verishield.shields.symbolic import SymbolicShield

FIRST_TRY = 20.0
"""The seconds that `auto` gives the symbolic engine on a guess that the model is vast, before it lists after all."""


type _Cells = int | Sequence[int] | Mapping[str, int] | None


class _Effort(TypedDict, total=False):
    check: bool
    time_limit: float
    limits: Limits | None


class _Conditions(_Effort, total=False):
    observe: Observe
    never_block: object
    keep_reachable: object
    objective: str


# fmt: off
@overload
def synthesise(mdp: System, engine: str = ..., *, cells: _Cells = ..., **more: Unpack[_Effort]) -> ContinuousShield: ...
@overload
def synthesise(mdp: POMDP, engine: str = ..., **more: Unpack[_Effort]) -> BeliefShield: ...
@overload
def synthesise(mdp: MDP, engine: Literal["symbolic"], **more: Unpack[_Effort]) -> SymbolicShield: ...
@overload
def synthesise(mdp: MDP, engine: Literal["graph"], **more: Unpack[_Effort]) -> SureShield: ...
@overload
def synthesise(mdp: MDP, engine: str = ..., **more: Unpack[_Effort]) -> SureShield | SymbolicShield: ...
@overload
def synthesise(mdp: MDP, engine: Literal["auto", "smt"] = ..., **more: Unpack[_Conditions]) -> ConstrainedShield: ...
@overload
def synthesise(mdp: MDP, engine: str = ..., *, risk: float | Fraction | str, horizon: int | None = ...,
               lottery: bool = ..., **more: Unpack[_Effort]) -> BudgetShield: ...
@overload
def synthesise(mdp: MDP, engine: str = ..., *, horizon: int, **more: Unpack[_Effort]) -> BudgetShield: ...
@overload
def synthesise(mdp: MDP, engine: str = ..., *, reach_avoid: Literal[True], **more: Unpack[_Effort]
               ) -> ReachAvoidShield: ...
@overload
def synthesise(mdp: MDP | POMDP | System, engine: str = ..., *, cells: _Cells = ..., risk: object = ...,
               horizon: int | None = ..., lottery: bool = ..., reach_avoid: bool = ...,
               **more: Unpack[_Conditions]) -> Shield: ...
# fmt: on
def synthesise(
    mdp: MDP | POMDP | System,
    engine: str = "auto",
    *,
    cells: int | Sequence[int] | Mapping[str, int] | None = None,
    risk: object = None,
    lottery: bool = False,
    horizon: int | None = None,
    reach_avoid: bool = False,
    observe: Observe = None,
    never_block: object = None,
    keep_reachable: object = None,
    objective: str = "most",
    check: bool = True,
    time_limit: float = TIME_LIMIT,
    limits: Limits | None = None,
) -> Shield:
    """A shield whose certificate the independent checker has accepted, unless `check` is off.

    By default it is the `SureShield`, under which no agent is ever unsafe. That is returned even if an initial state
    is losing: see `initial_winning`. With `reach_avoid` it is a `ReachAvoidShield`. With a `risk` or a `horizon` it is
    a `BudgetShield`, or `InfeasibleError` is raised. The engine "symbolic" gives a `SymbolicShield`, and so does "auto"
    for a PRISM model that is too large to list. A POMDP has a `BeliefShield`.

    A `System` has a `ContinuousShield`, on so many `cells` of each variable, or else on a grid that is searched for.

    `observe`, `never_block` and `keep_reachable` are side conditions. If no shield meets them, ConflictError says why.
    """
    given: dict[str, Any] = {"risk": risk, "horizon": horizon, "lottery": lottery or None, "observe": observe}
    given |= {"reach_avoid": reach_avoid or None, "never_block": never_block, "keep_reachable": keep_reachable}
    given |= {"cells": cells}
    given = {name: value for name, value in given.items() if is_given(value)}
    asked = {*given, *["POMDP"] * isinstance(mdp, POMDP), *["symbolic engine"] * (engine == "symbolic")}
    asked.update(["continuous system"] * isinstance(mdp, System))
    name = next((name for name, options in KINDS.items() if asked.intersection(options)), "sure")
    if others := asked.difference(KINDS[name]):
        if isinstance(mdp, POMDP):
            raise mdp.refusal(_words(others))
        raise InputError(f"{_words(asked - others)} cannot be combined with {_words(others)}")
    request = Request(given | {"objective": objective}, engine, check, time_limit, limits or Limits())
    if not asked and engine == "auto" and isinstance(mdp, ProgramMDP) and (symbolic := _unless_listed(mdp, request)):
        return symbolic
    return _solved(name, mdp, request)


def _words(options: set[str]) -> str:
    """Options as both Python's and the command line's users know them."""
    known = dict.fromkeys(KINDS["constrained"], "side conditions") | {"reach_avoid": "reach-avoid"}
    return " and ".join(sorted({known.get(option, f"the {option}") for option in options}))


def _solved(name: str, mdp: MDP | POMDP | System, request: Request) -> Shield:
    shield: Shield = kind_of(name).solve(mdp, request)
    return shield


def _unless_listed(mdp: ProgramMDP, request: Request) -> Shield | None:
    """A symbolic shield if the model seems, or turns out, too large to list. Otherwise the model is listed."""
    mdp.require_unsafe()
    try:
        if mdp.is_vast():
            with suppress(UndecidedError):
                return _solved("symbolic", mdp, replace(request, time_limit=min(FIRST_TRY, request.time_limit)))
        mdp.listed()
    except UndecidedError as error:
        too_large = str(error)
    else:
        return None
    try:
        return _solved("symbolic", mdp, request)
    except UndecidedError as error:
        raise UndecidedError(f"{too_large}. Without listing, {error}") from None
