"""The shield of a continuous system."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self, override

import numpy as np
lazy from matplotlib.figure import Figure

from verishield.errors import InputError
from verishield.model.arrays import Floats, Mask
from verishield.model.grid import LONGEST_PLAN, MOST_PLANS, Choices, Grid, Plan
from verishield.model.mdp import Specification
from verishield.model.names import some
from verishield.model.system import MOST_ACTIONS, Point, Range, System
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath
from verishield.runtime.lookahead import LOST, NO_GUIDE
from verishield.runtime.pilot import Chart, Pilot
from verishield.shields import obstacles
from verishield.shields.archive import shaped
from verishield.shields.base import Shield
from verishield.shields.paths import Path, Step
lazy from verishield.plots.region import plot_slices
lazy from verishield.runtime.continuous import GridTable, LookAhead
lazy from verishield.runtime.controller import Controller
lazy from verishield.shields.slices import slices_of

_EXAMPLES = 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ContinuousShield(Shield):
    """No agent is ever unsafe, from any real state that it covers and under any noise. It need not be maximal.

    If one step is too short to cross a cell, each cell has a plan of several, and the shield looks ahead at run time.
    It then has memory: the plan that it has proved. For a Box, an action here is a range of the Box's.
    """

    kind = "continuous"
    certifies = "invariance"
    trusts = ("the C library's sin, cos, exp, log, atan, asin and tanh", "the run time's enclosures")
    is_maximal = False
    origin: System  # type: ignore[assignment]
    grid: Grid
    choices: Choices
    plans: tuple[Plan, ...]
    marks: Any
    coarse: Grid
    guide: Any
    engine: str = "grid"

    def __post_init__(self) -> None:
        """What the checker has accepted once must stay as it was."""
        for array in self.marks, *self.grid.edges:
            array.flags.writeable = False

    @property
    def system(self) -> System:
        """The model. The shield's file holds it too."""
        return self.origin

    @property
    def region(self) -> Mask:
        """For each cell, whether it is in the invariant set. Look-ahead covers more."""
        return self.marks.any(axis=1).reshape(self.grid.shape)  # type: ignore[no-any-return]

    @property
    def edges(self) -> tuple[Floats, ...]:
        """For each variable, where its cells begin and the last ends."""
        return self.grid.edges

    @cached_property
    def share(self) -> float:
        """The part of the volume of the bounds that `region` has."""
        return self.grid.share(self.system, self.region)

    @cached_property
    def chart(self) -> Chart:
        return Chart(self.system, self.grid, self.choices, self.plans, self.marks, self.coarse, self.guide)

    @property
    @override
    def mdp(self) -> NoReturn:
        self.system.listed()

    @property
    @override
    def subject(self) -> System:  # type: ignore[override]
        return self.system

    @property
    @override
    def observed(self) -> System:  # type: ignore[override]
        return self.system

    @property
    @override
    def monitor(self) -> None:
        return None

    @property
    @override
    def has_memory(self) -> bool:
        return len(self.plans[0]) > 1

    @property
    @override
    def initial_winning(self) -> bool:
        return self.uncovered_start is None

    @cached_property
    def uncovered_start(self) -> list[Range] | None:
        return obstacles.uncovered_start(self.chart)

    @property
    @override
    def action_names(self) -> tuple[Hashable, ...]:
        return self.choices.names

    @override
    def on(self, mdp: Any, place: str = "the shield") -> Self:
        if not isinstance(mdp, System) or mdp.fingerprint != self.fingerprint:
            ours, theirs = self.system.specification, mdp.specification
            raise InputError(
                f"{place} was made for another system, or other hazards or starts: for {ours}, and this is {theirs}"
                + "; they differ in their dynamics, actions or starts" * (str(ours) == str(theirs))
            )
        return self if mdp is self.system else replace(self, origin=mdp)

    def _pilot(self, state: object, plan: Sequence[object] | None) -> tuple[Pilot, bool]:
        """One that is in a state, and whether the guarantee can hold there."""
        if self.has_memory and (plan is None or len(plan)):
            raise InputError(
                "this shield has memory, the plan that it has proved; follow the run with a wrapper or "
                "shield.controller(), or pass plan=() for the start of an episode"
            )
        pilot = Pilot(self.chart, compiled=False)
        pilot.read_as("float32" if "float32" in str(getattr(state, "dtype", "")) else "float64")
        pilot.state[:] = self.system.point(state)
        return pilot, not pilot.start() & LOST

    @override
    def allowed(self, state: object, *, plan: tuple[()] | None = None) -> tuple[Hashable, ...]:
        """The actions that may be taken in a state. With look-ahead, `plan=()` says that an episode starts there."""
        pilot, covered = self._pilot(state, plan)
        return tuple(name for name, flag in zip(self.choices.names, pilot.mask, strict=True) if flag and covered)

    def nearest(self, state: object, action: object, *, plan: tuple[()] | None = None) -> Floats | None:
        """For a Box: the action itself if it is safe, and otherwise the nearest that is. None outside the region."""
        pilot, covered = self._pilot(state, plan)
        found = pilot.nearest(self._numbers(action))
        return np.array(found) if covered else None

    def _numbers(self, action: Any) -> list[float]:
        controls = self.system.controls
        try:
            values = np.asarray(action.strip("[]() ").split(",") if isinstance(action, str) else action, float).ravel()
        except TypeError, ValueError:
            values = np.zeros(0)
        if not controls or len(values) != len(controls) or np.isnan(values).any():
            wanted = f"has a number for each of {', '.join(map(str, controls))}" if controls else "is not of a Box"
            raise InputError(f"an action {wanted}, unlike {action!r:.60}")
        return values.clip(*np.array([each[1:] for each in controls]).T).tolist()  # type: ignore[no-any-return]

    @override
    def why(self, state: object, action: object = None, *, plan: tuple[()] | None = None) -> Path | None:
        (pilot, covered), point = self._pilot(state, plan), self.system.point(state)
        here, choices = [(x, x) for x in pilot.point], self.choices
        choice = next((c for c, name in enumerate(choices.names) if str(name) == str(action)), None)
        if action is not None and choice is None:
            if not self.system.controls:
                raise InputError(f"there is no action {action!r:.60}; there are {some(choices.names, 20)}")
            values = self._numbers(action)
            if covered and pilot.nearest(values) == values:
                return None
            choices, choice = Choices.within((tuple((x, x) for x in values),)), 0
        elif covered and (choice is None or pilot.mask[choice]):
            return None
        if covered and choice is not None:
            cause = obstacles.blocked(self.chart, choices, here, choice, whole_cell=choices is self.choices)
        else:
            cause = f"This state is outside the shield's region. {obstacles.prospects(self.chart, here)}"
        return Path([Step(point, None)]).because(cause)

    @override
    def why_at_start(self, state: object, action: object, longest: int | None = None) -> Path | None:
        return self.why(state, action, plan=())

    @override
    def actions(self, state: object) -> tuple[Hashable, ...]:
        return self.choices.names

    @override
    def read_state(self, text: str) -> Point:
        return self.system.point(text)

    @override
    def examples(self, deadline: Deadline) -> Iterable[tuple[object, object]]:
        cells = np.flatnonzero(self.region)
        for turn, cell in enumerate(np.random.default_rng(0).permutation(cells)[:_EXAMPLES]):
            places = zip(self.edges, np.unravel_index(cell, self.grid.shape), strict=True)
            state = self.system.point([float(f"{(edges[i] + edges[i + 1]) / 2:.6g}") for edges, i in places])
            allowed = self.allowed(state, plan=())
            if allowed and (blocked := [name for name in self.choices.names if name not in allowed]):
                yield state, blocked[turn % len(blocked)]
            deadline.check("explaining")

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        names = self.choices.names
        if actions is not None and (len(actions) != len(names) or set(actions) != set(names)):
            raise InputError(f"actions must be {some(names, 20)}, in any order")
        columns = list(map(names.index, names if actions is None else actions))
        return (LookAhead if self.has_memory else GridTable)(self.chart, actions or names, columns)

    def plot(
        self, path: StrPath | None = None, *, axes: Sequence[str] = (), at: Mapping[str, float] | None = None
    ) -> Figure:
        """The region and its allowed actions. Past two variables, it shows slices through `at`, or through the starts.

        `axes` names the two variables of a single slice. The figure is also saved, if a path is given.
        """
        title = f"{self.system.specification.source}: allowed actions" + " at the start of an episode" * self.has_memory
        return plot_slices(title, slices_of(self.chart, axes, at or {}), path)

    @override
    def first_masks(self) -> None:
        return None

    @override
    def _terms(self) -> dict[str, Any]:
        return {"scope": obstacles.scope(self.system)}

    @override
    def describe(self) -> list[str]:
        return [*self.summary(), "It does not claim that no shield could allow more."]

    @override
    def summary(self) -> list[str]:
        grid, region = " x ".join(map(str, self.grid.shape)), int(np.count_nonzero(self.chart.alive))
        said = [f"Region: {region:,} of {self.grid.size:,} cells ({grid}), {self.share:.1%} of the bounds."]
        if self.has_memory:
            said.append(
                f"Each cell has one of {len(self.plans)} plans of {len(self.plans[0])} steps. At run time the shield "
                "looks ahead, and allows any action after which it proves a way back to the region."
            )
        return said

    @override
    def losing_words(self) -> tuple[str, str]:
        return f"THIS SHIELD MISSES THE STARTS, though another grid may not. {obstacles.obstacle(self.chart)}", ""

    @override
    def goal_words(self) -> list[str]:
        return ["Whether the goal can be reached under this shield is not worked out."]

    @override
    def write_table(self, path: StrPath) -> None:
        raise InputError(f"{path}: a table cannot hold a continuous shield; use .shield")

    @override
    def _extent(self) -> list[str]:
        return [f"{self.share:.1%} of the bounds in cells", *["look-ahead"] * self.has_memory]

    @override
    def to_json(self) -> dict[str, Any]:
        data = {"cells": list(self.grid.shape), "winning_cells": int(np.count_nonzero(self.chart.alive))}
        return (
            self._json()
            | data
            | {"share": self.share, "variables": self.system.names, "plan_length": len(self.plans[0])}
        )

    @override
    def _stored_origin(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"system": self.system.stored()}, {}

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {f"edges{k}": edges for k, edges in enumerate(self.edges)}
        arrays |= {f"coarse{k}": edges for k, edges in enumerate(self.coarse.edges)}
        header = {"kind": self.kind, "boxes": self.choices.boxes, "plans": self.plans}
        return header, arrays | {"marks": self.marks, "guide": self.guide.astype(np.int32)}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        system = System.restored(Specification(**header["specification"]), header["system"])
        numbers = range(len(system.variables))
        grid, coarse = (
            Grid(tuple(arrays[f"{name}{k}"].astype(float) for k in numbers)) for name in ("edges", "coarse")
        )
        boxes = tuple(tuple((float(low), float(high)) for low, high in box) for box in header["boxes"])
        choices = Choices.of(system) if system.actions else Choices.within(boxes)
        plans = tuple(tuple(map(int, plan)) for plan in header["plans"])
        marks = shaped(arrays["marks"], np.uint8, grid.size, (len(plans) + 7) // 8)
        guide = shaped(arrays["guide"], np.int32, coarse.size)
        table = np.array(plans)
        sound = [
            len(boxes) <= MOST_ACTIONS and all(len(box) == len(system.controls) for box in boxes),
            len(plans) <= 2 * MOST_PLANS and table.shape[1] <= LONGEST_PLAN,
            0 <= table.min() <= table.max() < len(choices),
            table.shape[1] > 1 or table.ravel().tolist() == list(range(len(choices))),
            NO_GUIDE <= guide.min() <= guide.max() < len(plans),
            all(
                low < edges[-1] and edges[0] <= high
                for each in (grid, coarse)
                for edges, (_, low, high) in zip(each.edges, system.variables, strict=True)
            ),
        ]
        if not all(sound):
            raise ValueError("its plans, choices or cells are out of range")
        return cls(
            origin=system,
            grid=grid,
            choices=choices,
            plans=plans,
            marks=marks,
            coarse=coarse,
            guide=guide.astype(np.int16),
        )
