"""Bounds on the least risk, which are their own certificate."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import fraction_text, text_above, text_below
from verishield.model.arrays import Floats, Ints, owners
from verishield.model.expectation import NEGLIGIBLE, choice_bounds
from verishield.model.layout import Layout
from verishield.model.mdp import MDP
from verishield.resources.files import StrPath
from verishield.shields.archive import shaped
from verishield.shields.base import Certified
from verishield.shields.guarantee import event_words
from verishield.shields.listed import WINNING
from verishield.shields.origin import Origin
lazy from verishield.model.pairs import write_choices


@dataclass(frozen=True, eq=False)
class Vector:
    """A number for each step and state, or with no horizon one row for all steps.

    Where doubles were not enough, `exact` has the number by its flat index, and the double is rounded outwards.
    """

    values: Floats
    exact: Mapping[int, Fraction] = field(default_factory=dict)

    def at(self, index: int) -> Fraction:
        """The number at a flat index."""
        return self.exact[index] if index in self.exact else Fraction(self.values.item(index))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskBounds(Certified):
    """Vectors l and u around the least probability of being unsafe: ever, or at steps 0 to `horizon`.

    With B the Bellman operator, l ≤ B(l), and following `choice` for one step does not raise the mean of u, so that
    policy's own risk is at most u. `rank` shows that outside W no policy can stay safe, so B has one fixed point.
    """

    kind: ClassVar[str] = "risk"
    horizon: int | None
    rank: Ints
    below: Vector
    above: Vector
    choice: Ints
    gap: float = 1e-6

    @property
    def lower(self) -> float:
        """A lower bound at the worst initial state."""
        return float(self.below.values[0, self.mdp.initial].max())

    @property
    def upper(self) -> float:
        """An upper bound at the worst initial state."""
        return float(self.above.values[0, self.mdp.initial].max())

    @cached_property
    def enclosure(self) -> tuple[Fraction, Fraction]:
        """`lower` and `upper` before they are rounded to doubles."""
        worst = self.mdp.initial[self.above.values[0, self.mdp.initial] >= self.lower]
        if not self.below.exact and not self.above.exact:
            return Fraction(self.lower), Fraction(self.upper)
        return max(map(self.below.at, worst.tolist())), max(map(self.above.at, worst.tolist()))

    @property
    def exact(self) -> Fraction | None:
        """The risk at the worst initial state, if the bounds meet there."""
        return self.enclosure[0] if self.enclosure[0] == self.enclosure[1] else None

    @property
    def converged(self) -> bool:
        """Whether every state's bounds are within `gap`, relatively, as far as doubles reach."""
        low, high = self.below.values[0], self.above.values[0]
        wide = np.flatnonzero((high - low > self.gap * low) & (high >= NEGLIGIBLE))
        return all(self.below.at(s) == self.above.at(s) for s in map(int, wide))

    @property
    def winning_states(self) -> int:
        """How many states can be kept safe for ever."""
        return int(np.count_nonzero(self.rank == WINNING))

    def row(self, step: int) -> int:
        """The row of the vectors for a step at which there is still a choice to make."""
        if not isinstance(step, Integral) or step < 0 or (self.horizon is not None and step >= max(self.horizon, 1)):
            raise InputError(f"the step must be a whole number from 0, and below any horizon, not {step!r}")
        return 0 if self.horizon is None else int(step)

    def of(self, state: object, action: object = None, step: int = 0) -> tuple[float, float]:
        """Bounds on the least risk from a state, or on the least risk after taking an action there."""
        layout, row = self.mdp.layout, self.row(step)
        index = layout.state_index(state)
        if action is None:
            return float(self.below.values[row, index]), float(self.above.values[row, index])
        lower, upper = self.of_choices(step, np.array([layout.choice_index(index, action)], np.int32))
        return float(lower[0]), float(upper[0])

    def of_choices(self, step: int = 0, choices: Ints | None = None) -> tuple[Floats, Floats]:
        """Bounds on Q, the least risk after a choice, for these choices or for all."""
        after = min(self.row(step) + 1, len(self.choice) - 1)
        return choice_bounds(
            self.mdp.graph, self.mdp.branch_weights, self.below.values[after], self.above.values[after], choices
        )

    def safest(self, state: object, step: int = 0) -> Hashable:
        """The action of the policy whose risk is at most the upper bound."""
        layout = self.origin.layout
        return layout.action_name(int(self.choice[self.row(step), layout.state_index(state)]))

    @override
    def write_table(self, path: StrPath) -> None:
        """Each action's bounds at step 0, and whether it is the safest. With no horizon that column is a policy."""
        layout, (lower, upper) = self.origin.layout, self.of_choices()
        safest = self.choice[0][owners(layout.choice_start)] == np.arange(len(lower))
        texts = [
            np.array([text(x, 12) for x in xs.tolist()], object)
            for text, xs in ((text_below, lower), (text_above, upper))
        ]
        columns = [("lower", texts[0]), ("upper", texts[1]), ("safest", safest.astype(np.uint8))]
        write_choices(path, layout, np.ones(len(lower), bool), columns)

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        vectors = {"lower": self.below, "upper": self.above}
        exact = {
            name: [[i, *map(hex, x.as_integer_ratio())] for i, x in v.exact.items()] for name, v in vectors.items()
        }
        header = {"kind": "risk", "horizon": self.horizon, "gap": self.gap, "exact": exact}
        return header, {"rank": self.rank, "choice": self.choice, **{name: v.values for name, v in vectors.items()}}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        origin, horizon = Origin.restored(header, arrays), header["horizon"]
        if horizon is not None and (type(horizon) is not int or horizon < 0):
            raise ValueError("its horizon is not a number of steps")
        rows, states = 1 if horizon is None else horizon + 1, len(origin.layout.terminal)

        def vector(name: str) -> Vector:
            exact = {range(rows * states)[index]: fraction_of(parts) for index, *parts in header["exact"][name]}
            return Vector(shaped(arrays[name], np.float64, rows, states), exact)

        return cls(
            origin=origin,
            horizon=horizon,
            rank=shaped(arrays["rank"], np.int32, states),
            below=vector("lower"),
            above=vector("upper"),
            choice=policy_of(arrays["choice"], origin.layout, 0, rows, states),
            gap=float(header["gap"]),
        )

    @override
    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {**self.mdp.counts(), "winning_states": self.winning_states}
        data |= {"lower": self.lower, "upper": self.upper, "unsafe": self.origin.specification.unsafe}
        data |= {"exact": None if self.exact is None else fraction_text(self.exact), "horizon": self.horizon}
        return data | {"converged": self.converged, "verified": self.verified} | self.mdp.caveats()

    def event(self) -> str:
        """What the risk is of, in words."""
        return event_words(self.horizon)

    @override
    def __str__(self) -> str:
        low, high = text_below(self.enclosure[0], 8), text_above(self.enclosure[1], 8)
        if self.exact is None:
            return f"between {low} and {high}"
        return f"exactly {low}" if low == high else f"exactly {fraction_text(self.exact)}, about {high}"

    @override
    def __repr__(self) -> str:
        asked = self.origin.specification
        least = f"is at best {self}" if isinstance(self.origin, MDP) else "is bounded for each state"
        claim = f"P({self.event()}) {least}{asked.caveat}{asked.meaning}"
        return f"<RiskBounds: {claim}, {'' if self.verified else 'not '}verified>"


def policy_of(array: Any, layout: Layout, least: int, *shape: int) -> Ints:
    """Choices from a file."""
    if not np.all((array >= least) & (array < len(layout.action))):
        raise ValueError("a policy names a choice that does not exist")
    return shaped(array, np.int32, *shape)


def fraction_of(parts: list[str]) -> Fraction:
    """A number from a file."""
    return Fraction(int(parts[0], 16), int(parts[1], 16))
