"""The risk-budget shield: whatever an agent does within its masks, it is unsafe with probability at most D."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import float_below, text_above, text_below
from verishield.model.arrays import Floats, Ints, Mask, owners
from verishield.model.expectation import choice_bounds
from verishield.model.mdp import MDP
from verishield.model.rationals import probability
from verishield.runtime import ledger
from verishield.runtime.budget import Budget
from verishield.runtime.ledger import Ledger
from verishield.shields.archive import shaped
from verishield.shields.automata import over_states
from verishield.shields.base import CUT_OFF, NOMINAL, FirstMasks
from verishield.shields.episode import Episode
from verishield.shields.listed import WINNING, ListedShield, failure
from verishield.shields.paths import Path
from verishield.shields.risk import RiskBounds, fraction_of, policy_of

_SHOWN = 4


class Start(NamedTuple):
    """An episode starts with the budget `high` with probability `odds`, and otherwise with `low`."""

    low: float
    high: float
    odds: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BudgetShield(ListedShield):
    """`risk` is D. `guides` are further levels of budget, at least u, each of which lets an agent follow its policy.

    Guides decide only where spare budget goes. The guarantee needs `bounds` alone.
    """

    kind: ClassVar[str] = "budget"
    certifies: ClassVar[str] = "the least risk and of the budget's tables"
    risk: Fraction
    bounds: RiskBounds
    lottery: bool
    guides: Floats
    """By guide, row and place."""
    guide_choices: Ints
    handover: Mask | None = None
    """Branches whose targets have a second place, S on: those that reach the goal in a state that is not a goal."""
    best_goal: float | None = None
    """The probability of the goal that `best_action` attains under this shield; with uncertainty, nominally."""
    best_goal_lottery: float | None = None
    best_goal_possible: float | None = None
    """The best that any policy of this risk attains. With uncertainty it is not worked out."""

    @override
    def _on(self, mdp: MDP, place: str) -> Self:
        bounds = self.bounds.on(mdp, place)
        if self.handover is not None and len(self.handover) != mdp.transitions:
            raise InputError(f"{place} is damaged: it has not the model's transitions")
        stale: dict[str, Any] = dict.fromkeys(["best_goal", "best_goal_lottery", "best_goal_possible"])
        return replace(self, bounds=bounds, origin=mdp, **stale)  # this model may have another goal

    @property
    @override
    def horizon(self) -> int | None:
        return self.bounds.horizon

    @property
    def winning_states(self) -> int:
        """How many states can be kept safe for ever."""
        return self.bounds.winning_states

    @property
    @override
    def initial_winning(self) -> bool:
        """Whether every initial state can be kept safe for ever, with no budget at all."""
        return bool(np.all(self.bounds.rank[self.mdp.initial] == WINNING))

    @cached_property
    def ledger(self) -> Ledger:
        """The tables, for a kernel."""
        mdp, (_, rows, places) = self.mdp, self.guides.shape
        timed, copies = int(self.horizon is not None), places // mdp.states
        values = np.r_[np.tile(self.bounds.above.values, copies)[None], self.guides, np.ones((1, rows, places))]
        choices = np.r_[
            np.tile(self.bounds.choice, copies)[None], self.guide_choices, np.full((1, rows, places), -1, np.int32)
        ]
        place = mdp.target if self.handover is None else (mdp.target + mdp.states * self.handover).astype(np.int32)
        prices = np.ones((len(values), rows, mdp.choices))
        for level, row in np.ndindex(len(values) - 1, rows - timed):
            after, own = values[level, row + timed], choices[level, row, : mdp.states]
            price = prices[level, row] = choice_bounds(
                mdp.graph._replace(target=place), mdp.branch_weights, after, after
            )[1]
            prices[level, row, own[own >= 0]] = np.minimum(price[own], values[level, row, : mdp.states])[own >= 0]
        self._price_rounded(prices)
        return Ledger(
            mdp.graph,
            mdp.branch_weights,
            len(values),
            rows,
            timed,
            places,
            place,
            values.ravel(),
            prices.ravel(),
            choices.ravel(),
            mdp.uncertainty.likeliest(mdp.branch_start) if mdp.uncertainty else np.zeros(1),
        )

    def _price_rounded(self, prices: Floats) -> None:
        """A budget that equals a rational u rounded up stands for u itself, and buys the safest choice alone."""
        above = self.bounds.above
        rounded = np.zeros(above.values.shape, bool)
        rounded.ravel()[[index for index, value in above.exact.items() if value != above.values.item(index)]] = True
        for row in np.flatnonzero(rounded.any(axis=1)):
            state_of, safest = owners(self.mdp.layout.choice_start), self.bounds.choice[row]
            floor = np.where(rounded[row], np.nextafter(above.values[row], 2), 0)[state_of]
            kept = prices[0, row, safest]
            prices[:, row] = np.maximum(prices[:, row], floor)
            prices[0, row, safest] = kept

    @cached_property
    def _covered(self) -> Mask:
        """Whether the least risk of each state is at most D."""
        above = self.bounds.above
        covered: Mask = above.values[0] <= float_below(self.risk)
        for state in above.exact.keys() & range(len(covered)):
            covered[state] = above.at(state) <= self.risk
        return covered

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Budget:
        names = self._columns(actions, numbered)
        budget = Budget(
            names, *over_states(self.mdp, names, numbered), self.ledger, self.risk, self._covered, self.lottery
        )
        budget.memories = self._monitor_states
        return budget

    @cached_property
    def arithmetic(self) -> Budget:
        """Its controller, which nothing has checked, for questions about one episode."""
        return self.compile(self.action_names, None)

    @property
    @override
    def has_memory(self) -> bool:
        return True

    def _covered_start(self, state: object) -> int:
        index = int(self.mdp.initial[0]) if state is None else self.origin.layout.state_index(state)
        if not self._covered[index]:
            name = self.origin.layout.states[index]
            raise InputError(f"the budget does not cover the least risk from the state {name}")
        return index

    def start(self, state: object = None) -> Start:
        """The budgets with which an episode starts in a state, by default the first initial one."""
        return Start(*(float(column[0]) for column in self.arithmetic.starts(np.array([self._covered_start(state)]))))

    def episode(self, state: object = None, seed: int | np.random.Generator | None = None) -> Episode:
        """An episode that keeps its own budget and step. Its random numbers are a stream spawned from `seed`."""
        if state is None and len(self.mdp.initial) > 1:
            raise InputError("the model has several initial states; say in which the episode starts")
        return Episode(self.mdp, self.arithmetic, self._covered_start(state), seed)

    def _memory(self, budget: object, step: int | None) -> tuple[float, int]:
        """There is no budget to remember if the risk is 0, and no step if there is no horizon."""
        needed = {"budget": budget is None and self.risk > 0, "step": step is None and self.horizon is not None}
        if missing := [name for name, lacking in needed.items() if lacking]:
            raise InputError(
                f"this shield has memory, and a mask that starts it afresh at each step guarantees nothing; follow "
                f"the run with shield.episode() or ShieldWrapper, or give the episode's own {' and '.join(missing)}"
            )
        if isinstance(budget, float) and 0 <= budget <= 1:
            return budget, step or 0
        return float_below(probability("a budget", 0 if budget is None else budget)), step or 0

    @override
    def allowed(self, state: object, budget: object = None, step: int | None = None) -> tuple[Hashable, ...]:
        """The actions that an episode's budget now covers. There are none in an unsafe state or past the horizon."""
        layout, (funds, step) = self.origin.layout, self._memory(budget, step)
        index = layout.states.find(state)
        if index is None or self.mdp.unsafe[index] or (self.horizon is not None and step >= self.horizon):
            return ()
        return tuple(map(layout.action_name, self.arithmetic.allowed(index, self.bounds.row(step), funds)))

    @override
    def why(self, state: object, action: object = None, budget: object = None, step: int | None = None) -> Path | None:
        """Why an episode's budget does not cover an action: its least risk, with a path on which it fails."""
        return self._reason(*self._pair(state, action), *self._memory(budget, step), None)

    @override
    def why_at_start(self, state: object, action: object, longest: int | None = None) -> Path | None:
        index, choice = self._pair(state, action)
        whole = self._whole_budgets.item(index)
        low, high, odds = self.start(state) if self._covered[index] else (whole, whole, 0)
        if (path := self._reason(index, choice, low, 0, longest)) is None or not odds:
            return path
        verdict = "which allows it" if self._reason(index, choice, high, 0, 0) is None else "and blocks it too"
        return path.because(
            f"{path.cause} With probability {odds:.6g} the lottery gives {high:.6g} instead, {verdict}."
        )

    def _reason(self, state: int, choice: int | None, budget: float, step: int, longest: int | None) -> Path | None:
        here, row = Path.of(self.mdp.layout, [], state), self.bounds.row(step)
        if self.mdp.unsafe[state] or self.horizon == 0:
            return here.because("The episode is over.")
        allowed = self.arithmetic.allowed(state, row, budget)
        if allowed if choice is None else choice in allowed:
            return None
        taken = int(self.bounds.choice[row, state]) if choice is None else choice
        low, high = (float(side[0]) for side in self.bounds.of_choices(step, np.array([taken], np.int32)))
        where = "from here" if choice is None else "after it"
        return (failure(self.mdp, self.bounds.rank, state, taken, longest) or here).because(
            f"The least risk {where} is between {text_below(low)} and {text_above(high)}, "
            f"which a budget of {budget:.6g} is not proved to cover."
        )

    @property
    def _whole_budgets(self) -> Floats:
        """For each state, the budget of an episode that starts there with all of D."""
        return np.where(self._covered, self.bounds.above.values[0], 0).clip(float_below(self.risk))

    def best_action(self, state: object, budget: object = None, step: int | None = None) -> Hashable:
        """The action of the policy that attains `best_goal`. It is allowed whenever the budget is at least u."""
        layout, (funds, step) = self.origin.layout, self._memory(budget, step)
        index = layout.state_index(state)
        self.bounds.row(step)
        return layout.action_name(ledger.best_choice(self.arithmetic.book, step, index, funds))

    @override
    def _terms(self) -> dict[str, Any]:
        return {"risk": self.risk, "horizon": self.horizon, "lottery": self.lottery, "every_start": True}

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, arrays = self.bounds.stored()
        header |= {"kind": "budget", "risk": list(map(hex, self.risk.as_integer_ratio())), "lottery": self.lottery}
        arrays |= {"guides": self.guides, "guide_choices": self.guide_choices}
        return header | {"engine": self.engine}, arrays | ({} if self.handover is None else {"handover": self.handover})

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        bounds = RiskBounds.restored(header, arrays)
        handover = shaped(arrays["handover"], bool, len(arrays["handover"])) if "handover" in arrays else None
        rows, places = len(bounds.choice), len(bounds.rank) * (1 if handover is None else 2)
        shape = len(arrays["guides"]) // (rows * places), rows, places
        return cls(
            origin=bounds.origin,
            risk=fraction_of(header["risk"]),
            bounds=bounds,
            lottery=bool(header["lottery"]),
            guides=shaped(arrays["guides"], np.float64, *shape),
            guide_choices=policy_of(arrays["guide_choices"], bounds.origin.layout, -1, *shape),
            handover=handover,
            engine=str(header["engine"]),
        )

    @override
    def to_json(self) -> dict[str, Any]:
        data = {**self.bounds.to_json(), **self._json(), "risk": float(self.risk), "feasible": True}
        data["lottery"] = [start._asdict() for start in self.distinct_starts()] if self.lottery else None
        goals = {key: getattr(self, key) for key in ("best_goal", "best_goal_lottery", "best_goal_possible")}
        return data if self.mdp.goal is None else data | goals | self.mdp.caveats("best_goal", "best_goal_lottery")

    def distinct_starts(self) -> list[Start]:
        """The different ways in which episodes start."""
        starts = np.transpose(self.arithmetic.starts(self.mdp.initial))
        return [Start(*row) for row in np.unique(starts, axis=0).tolist()]

    @override
    def first_masks(self) -> FirstMasks:
        mdp, book = self.mdp, self.ledger
        prices, state_of = (
            book.price.reshape(book.levels, book.rows, -1)[:, 0].min(axis=0),
            owners(mdp.graph.choice_start),
        )
        return FirstMasks(mdp, (prices <= self._whole_budgets[state_of]) & ~mdp.unsafe[state_of] & (self.horizon != 0))

    @override
    def describe(self) -> list[str]:
        return [
            "A budget shield. It allows an action if the episode's remaining budget covers the action's least risk.",
            f"Shown here is what it allows at step 0 with the budget {text_above(self.risk)}. The budget changes as "
            "an episode runs, so this picture used as a fixed mask guarantees nothing. A riskier state is entered only "
            "with a larger budget.",
        ]

    @override
    def summary(self) -> list[str]:
        starts = self.distinct_starts() if self.lottery else []
        draws = [
            f"the budget {text_above(high)} with probability {text_above(odds)}, and otherwise " * (odds > 0)
            + f"the budget {text_above(low)}"
            for low, high, odds in starts[:_SHOWN]
        ]
        draws += [f"one of {len(starts) - _SHOWN:,} more, by initial state"] * (len(starts) > _SHOWN)
        return [f"The least risk is {self.bounds}.", *[f"An episode starts with {'; or '.join(draws)}."] * self.lottery]

    @override
    def goal_words(self) -> list[str]:
        if self.best_goal is None or self.best_goal_lottery is None:
            return []
        possible = self.best_goal_possible
        rest = " (nominal)" if possible is None else f"; for any policy of this risk: {text_above(possible)}"
        text = [f"Best probability of the goal under the shield: {text_below(self.best_goal)}{rest}."]
        text += [CUT_OFF] * (self.best_goal == 0) + [NOMINAL] * (possible is None)
        if not self.lottery:
            much = self.best_goal_lottery > 1.1 * self.best_goal + 1e-9
            text.append(f"--lottery would {'DO MUCH BETTER, and ' * much}reach {text_below(self.best_goal_lottery)}.")
        return text

    @override
    def _extent(self) -> list[str]:
        return []
