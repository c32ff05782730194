"""Theorem 1's bounds beside the worst case, the exact value and a simulation, for each β."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any, NamedTuple, override

import numpy as np
lazy from matplotlib.figure import Figure

from verishield.errors import CertificateError, InputError
from verishield.formulas import theorem_rate, tight_rate
from verishield.io.numerals import float_above, text_above, text_below
from verishield.model.arrays import Floats, Ints, row_any
from verishield.model.mdp import MDP
from verishield.model.rationals import probability
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits
from verishield.shields.sure import SureShield
from verishield.simulation import episodes as simulate
from verishield.simulation.policies import base_policy, read_policy
from verishield.simulation.survival import Survival
from verishield.simulation.switching import Schedule
from verishield.simulation.terms import alpha_and_sigma, default_gamma, power_below
lazy from verishield.plots.survival import plot_panels

ERROR = 0.01
"""The chance that any row's interval misses its true value."""
ALARM = 1e-6
"""A simulation contradicts a bound if a true bound would give so few survivors with at most this chance."""
BETA_STEP = Fraction(1, 10**7)


@dataclass(frozen=True)
class Row:
    """The probability of being safe at steps 0 to T under one β. The first three are proved, and rounded down."""

    beta: float
    theorem_bound: float
    tight_bound: float
    worst_case: float
    exact: float | None
    empirical: float
    ci_low: float
    ci_high: float

    def __getitem__(self, key: str) -> Any:
        return asdict(self)[key]

    def cells(self) -> list[str]:
        """As text. Bounds and intervals round outwards, and nothing short of 1 shows as 1."""
        exact = "-" if self.exact is None else f"{self.exact:.6g}" if self.exact < 0.999999 else text_below(self.exact)
        bounds = map(text_below, (self.theorem_bound, self.tight_bound, self.worst_case))
        interval = f"[{text_below(self.ci_low, 5)}, {text_above(self.ci_high, 5)}]"
        return [f"{self.beta:.10g}", *bounds, exact, f"{self.empirical:.6g}", interval]


HEADER = "beta", "theorem bound", "tight bound", "worst case", "exact", "empirical", "99% interval"


class Curves(NamedTuple):
    """For each step from 0 to T."""

    worst_case: Floats
    exact: Floats | None
    survivors: Ints


class Mixing:
    """A model with a Γ, over a set of states: all that Theorem 1 needs but β."""

    def __init__(
        self,
        mdp: MDP,
        shield: SureShield,
        horizon: int,
        gamma: Any,
        over: str | None,
        limits: Limits,
        switch: Any = None,
    ) -> None:
        if over not in (None, "declared", "winning"):
            raise InputError(f"over is 'declared' or 'winning', not {over!r}")
        winning = row_any(mdp.layout.choice_start, shield.permitted) & ~mdp.unsafe
        self.over = over or ("winning" if winning[mdp.initial].all() else "declared")
        region = winning if self.over == "winning" else ~mdp.unsafe
        if not region[mdp.initial].all():
            state = mdp.layout.states[mdp.initial[np.argmin(region[mdp.initial])]]
            where = "the winning region; use --over declared" if self.over == "winning" else "the safe set"
            raise InputError(f"Theorem 1 does not apply: the initial state {state} is outside {where}")
        policy = default_gamma(mdp, shield.permitted)
        policy = policy if gamma is None else read_policy(mdp, gamma, "gamma", fallback=policy)
        self.alpha, self.sigma = alpha_and_sigma(mdp, region, policy)
        self.horizon, self.gamma, self.schedule = horizon, policy.probabilities(mdp), Schedule.of(mdp, switch, horizon)
        self.survival = Survival(mdp, horizon, limits, self.schedule)

    def bound(self, rate: Callable[[Fraction, Fraction, Fraction], Fraction], beta: Fraction) -> float:
        """One of the two bounds at the horizon."""
        return power_below(rate(self.alpha, self.sigma, beta), self.horizon)

    def worst(self, beta: Fraction, keep_plan: bool = False) -> tuple[Floats, Ints]:
        """The worst case for each horizon, and the worst policy."""
        shielded = np.maximum(float(beta) * self.gamma, 1e-300 * (self.gamma > 0) * (beta > 0))
        return self.survival.worst(shielded, float_above(1 - beta), keep_plan)

    def least_beta(self, target: object) -> dict[str, float | None]:
        """For each guarantee, the least β in steps of 1e-7 at which it reaches `target`, or None if none does."""
        wanted = probability("the target", target)
        guarantees: dict[str, Callable[[Fraction], float]] = {
            "theorem_bound": lambda beta: self.bound(theorem_rate, beta),
            "tight_bound": lambda beta: self.bound(tight_rate, beta),
            "worst_case": lambda beta: max(float(self.worst(beta)[0][-1]), self.bound(tight_rate, beta)),
        }
        return {name: _least(guarantee, wanted) for name, guarantee in guarantees.items()}


def _least(guarantee: Callable[[Fraction], float], wanted: Fraction) -> float | None:
    """Each guarantee is monotone in β, so one that β = 0 misses can only be reached by rising."""
    if guarantee(Fraction(0)) >= wanted:
        return 0.0
    if guarantee(Fraction(1)) < wanted:
        return None
    low, high = 0, int(1 / BETA_STEP)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if guarantee(middle * BETA_STEP) >= wanted else (middle, high)
    return float(high * BETA_STEP)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. In every row, theorem_bound ≤ tight_bound ≤ worst_case ≤ exact."""

    mixing: Mixing
    source: str
    policy: str
    episodes: int
    seed: int
    rows: Sequence[Row]
    curves: Sequence[Curves]
    header = HEADER

    @property
    def alpha(self) -> float:
        """α. `mixing.alpha` is exact."""
        return float(self.mixing.alpha)

    @property
    def sigma(self) -> float:
        """σ. `mixing.sigma` is exact."""
        return float(self.mixing.sigma)

    @property
    def over(self) -> str:
        """The set over which α and σ are taken: "winning" or "declared"."""
        return self.mixing.over

    @property
    def horizon(self) -> int:
        """T."""
        return self.mixing.horizon

    @property
    def contradicted(self) -> list[float]:
        """Each β at which too few episodes survived for its bounds to be true."""
        return contradictions(self.rows, self.episodes)

    def least_beta(self, target: object) -> dict[str, float | None]:
        """The least β that guarantees survival with probability `target`, by each of the three guarantees."""
        return self.mixing.least_beta(target)

    def plot(self, path: StrPath | None = None) -> Figure:
        """Survival against time, as a matplotlib figure. It is also saved, if a path is given."""
        steps, rows = np.unique(np.linspace(0, self.horizon, 400).round().astype(int)), []
        for row, curves in zip(self.rows, self.curves, strict=True):
            terms = self.mixing.alpha, self.mixing.sigma, Fraction(row.beta)
            series = {"exact": curves.exact, "worst case": curves.worst_case}
            values = {name: curve[steps] for name, curve in series.items() if curve is not None}
            values["tight bound"] = float(tight_rate(*terms)) ** steps
            values["theorem bound"] = float(theorem_rate(*terms)) ** steps
            rows.append((simulate.measured(f"β = {row.beta:.10g}", curves.survivors, self.episodes, 11), values))
        title = f"{self.source}\nbase policy {self.policy}, α = {self.alpha:.4g}, σ = {self.sigma:.4g}"
        return plot_panels(title, steps, rows, path)

    def summary(self) -> list[str]:
        """What the table is of."""
        region = "the winning region" if self.over == "winning" else "the declared safe set"
        return [
            f"P(safe for {self.horizon:,} steps), with the base policy {self.policy} and {self.episodes:,} episodes"
            f"{self.mixing.schedule.mdp.specification.meaning}.",
            f"Over {region}: alpha = {_short(self.mixing.alpha)}, sigma = {_short(self.mixing.sigma)}.",
            *self.mixing.schedule.summary(),
        ]

    def to_json(self) -> dict[str, Any]:
        """As `compare --json` prints it."""
        data = {key: getattr(self, key) for key in ("alpha", "sigma", "over", "horizon", "policy", "episodes", "seed")}
        data |= {"unsafe": self.mixing.schedule.mdp.specification.unsafe, **self.mixing.schedule.to_json()}
        return data | {"rows": [asdict(row) for row in self.rows], "contradicted": self.contradicted}

    @override
    def __repr__(self) -> str:
        return "\n".join([*self.summary(), aligned([HEADER, *(row.cells() for row in self.rows)])])


def contradictions(rows: Sequence[Row], episodes: int) -> list[float]:
    """The β of each row whose simulation fell short of its worst case by more than chance explains."""
    survivors = np.array([round(row.empirical * episodes) for row in rows])
    highs = simulate.clopper_pearson(survivors, episodes, 2 * ALARM / len(rows))[1]
    return [row.beta for row, high in zip(rows, highs, strict=True) if high < row.worst_case]


def policy_name(policy: object) -> str:
    """A word for a base policy."""
    return policy if isinstance(policy, str) else str(getattr(policy, "__name__", getattr(policy, "name", "given")))


def aligned(table: Sequence[Sequence[str]]) -> str:
    """Rows of cells, in columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)


def _short(value: Fraction) -> str:
    return str(value) if value.denominator < 10**6 else text_below(value, 12)


def compare_mixtures(
    mdp: MDP,
    mixing: Mixing,
    policy: Any,
    betas: Sequence[object],
    episodes: int,
    seed: int,
    executor: Executor | None = None,
) -> Comparison:
    """One row for each β. A row depends on its own β and the seed, and not on the other rows, but for its interval."""
    values, horizon = [probability("beta", beta) for beta in betas], mixing.horizon
    is_worst = isinstance(policy, str) and policy == "worst"
    base = None if is_worst or callable(policy) else base_policy(mdp, policy).probabilities(mdp)
    rows, curves = [], []
    for beta in values:
        (worst, plan), share, freedom = mixing.worst(beta, keep_plan=is_worst), float(beta), float(1 - beta)
        if base is not None:
            mixed = share * mixing.gamma + freedom * base
            computed, block = (
                mixing.survival.exact(mixed),
                simulate.Portable(simulate.stationary, mixing.schedule, mixed, horizon),
            )
        elif is_worst:
            computed = mixing.survival.exact(share * mixing.gamma, freedom, plan)
            block = simulate.Portable(simulate.planned, mixing.schedule, mixing.gamma, share, plan, horizon)
        else:
            computed, block = (
                None,
                simulate.Portable(simulate.acting, mixing.schedule, mixing.gamma, share, policy, horizon),
            )
        survivors = simulate.count_survivors(
            block, horizon, episodes, (seed, *share.as_integer_ratio()), base is not None, executor
        )
        low, high = simulate.clopper_pearson(survivors[-1], episodes, ERROR / len(values))
        chain = [mixing.bound(theorem_rate, beta), mixing.bound(tight_rate, beta), float(worst[-1])]
        chain = _in_order(
            chain if computed is None else [*chain, float(computed[-1])], 1e-10 if mdp.uncertainty else 1e-280
        )
        final = None if computed is None else chain[3]
        rows.append(
            Row(share, chain[0], chain[1], chain[2], final, int(survivors[-1]) / episodes, float(low), float(high))
        )
        curves.append(Curves(worst, computed, survivors))
    return Comparison(mixing, mdp.specification.source, policy_name(policy), episodes, seed, rows, curves)


def _in_order(chain: list[float], noise: float) -> list[float]:
    """Each value is proved to be at most the next, so where rounding says otherwise, the next may be raised to it."""
    ordered = np.maximum.accumulate(chain)
    if not np.allclose(chain, ordered, rtol=1e-4, atol=noise):
        raise CertificateError(f"internal error: bounds that must rise do not ({chain}); please report it")
    return [float(value) for value in ordered]
