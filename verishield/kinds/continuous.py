"""The sure shield of a system with real-valued states."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verishield.checking.continuous import check_grid
from verishield.checking.verdict import Verdict
from verishield.errors import InputError, UndecidedError
from verishield.model.system import System
from verishield.resources.deadline import Deadline
from verishield.resources.limits import check_count
from verishield.shields.continuous import ContinuousShield
from verishield.shields.obstacles import obstacle
from verishield.shields.registry import Inquiry, Kind, Request, note_accepted, require_accepted
from verishield.synthesis.continuous.search import Search


def _solve(system: System, request: Request) -> ContinuousShield:
    if not isinstance(system, System):
        raise InputError("cells are for a continuous system, such as from_dynamics gives")
    if request.engine not in ("auto", "grid"):
        raise InputError(f"a continuous system has no engine {request.engine!r}")
    deadline, cells = Deadline(request.time_limit), request.options.get("cells")
    search = Search(system, deadline, request.limits)
    chart = search.anywhere() if cells is None else search.on(_counts(system, cells))
    parts = {name: getattr(chart, name) for name in ("grid", "choices", "plans", "marks", "coarse", "guide")}
    shield = ContinuousShield(origin=system, **parts)
    if cells is None and not shield.initial_winning:
        raise UndecidedError(
            f"{system.specification.source}: no grid of up to {search.largest:,} cells gave a shield, though one may "
            f"exist. {obstacle(chart)} Give cells to see the region that a grid does have"
        )
    if not request.check:
        return shield
    require_accepted(check_grid(shield, deadline), "invariant")
    return note_accepted(replace(shield, verified=True))


def _counts(system: System, cells: Any) -> list[int]:
    names = system.names
    if isinstance(cells, Mapping):
        cells = [cells[name] for name in names] if set(cells) == set(names) else ()
    counts = list(cells) if hasattr(cells, "__iter__") else [cells] * len(names)
    if len(counts) != len(names):
        raise InputError(f"cells must have a number for each of {', '.join(names)}, or be one number for all")
    for name, count in zip(names, counts, strict=True):
        check_count(f"the cells of {name}", count, 1)
    return list(map(int, counts))


def _check(shield: ContinuousShield, inquiry: Inquiry) -> Verdict:
    inquiry.require_plain()
    if (verdict := check_grid(shield, inquiry.deadline)).parts["invariant"]:
        note_accepted(shield)
    return verdict


KIND = Kind(_solve, _check, ContinuousShield.restored)
