"""Episodes under a budget shield, beside its guarantee."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any, override

import numpy as np
lazy from matplotlib.figure import Figure

from verishield.errors import InputError
from verishield.io.numerals import float_below, text_above
from verishield.model.arrays import Floats, Ints
from verishield.model.decisions import read_distribution
from verishield.model.rationals import probability
from verishield.native.kernel import Buffer, Kernel
from verishield.resources.files import StrPath
from verishield.runtime.ledger import Ledger, best_choice, carried, level_of, mix, safest_choice
from verishield.shields.budget import BudgetShield
from verishield.simulation import episodes as simulate
from verishield.simulation.comparison import ERROR, Row, aligned, contradictions, policy_name
from verishield.simulation.policies import base_policy
from verishield.simulation.switching import Schedule
from verishield.simulation.terms import power_below
lazy from verishield.plots.survival import plot_bands

MASKS, MIXING, WORST, BEST = range(4)
HEADER = "enforced by", "guarantee", "empirical", "99% interval", "reached the goal"


@dataclass(frozen=True)
class BudgetRow(Row):
    """All three bounds are the shield's guarantee. With masks, β is how often they are enforced."""

    mode: str = "masks"
    goal: float | None = None

    @override
    def cells(self) -> list[str]:
        beta, _, _, guarantee, _, empirical, interval = super().cells()
        mode = self.mode + ("" if self.beta == 1 else f", beta = {beta}")
        return [mode, guarantee, empirical, interval, "-" if self.goal is None else f"{self.goal:.6g}"]


@dataclass(frozen=True, eq=False, repr=False)
class BudgetComparison:
    """The result of `compare` for a budget shield. Theorem 1's α and σ do not enter into it."""

    shield: BudgetShield
    policy: str
    horizon: int
    episodes: int
    seed: int
    rows: Sequence[BudgetRow]
    survivors: Sequence[Ints]
    schedule: Schedule
    header = HEADER

    @property
    def contradicted(self) -> list[float]:
        """The β of each row in which too few episodes survived for the guarantee to be true."""
        return contradictions(self.rows, self.episodes)

    def plot(self, path: StrPath | None = None) -> Figure:
        """Survival against time, as a matplotlib figure. It is also saved, if a path is given."""
        pairs = zip(self.rows, self.survivors, strict=True)
        rows = [simulate.measured(row.cells()[0], survivors, self.episodes, 400) for row, survivors in pairs]
        title = f"{self.shield.mdp.specification.source}, base policy {self.policy}"
        return plot_bands(title, rows, {"guarantee, if always enforced": 1 - float(self.shield.risk)}, path)

    def summary(self) -> list[str]:
        """What the table is of."""
        return [
            f"P(safe for {self.horizon:,} steps), with the base policy {self.policy} and {self.episodes:,} episodes"
            f"{self.shield.mdp.specification.meaning}.",
            f"The budget is {text_above(self.shield.risk)}{', by lottery' * self.shield.lottery}.",
            *self.schedule.summary(),
        ]

    def to_json(self) -> dict[str, Any]:
        """As `compare --json` prints it."""
        data: dict[str, Any] = {"alpha": None, "sigma": None, "over": None, "risk": float(self.shield.risk)}
        data["unsafe"] = self.shield.mdp.specification.unsafe
        data |= {key: getattr(self, key) for key in ("horizon", "policy", "episodes", "seed", "contradicted")}
        return {**data, **self.schedule.to_json(), "rows": [asdict(row) for row in self.rows]}

    @override
    def __repr__(self) -> str:
        return "\n".join([*self.summary(), aligned([HEADER, *(row.cells() for row in self.rows)])])


def compare_budget(
    shield: BudgetShield,
    policy: Any,
    betas: Sequence[object] | None,
    horizon: int,
    episodes: int,
    seed: int,
    switch: Any = None,
    executor: Executor | None = None,
) -> BudgetComparison:
    """By default one row for masks, where a blocked action becomes the safest, and one for mixing distributions."""
    if shield.horizon is not None and horizon > shield.horizon:
        raise InputError(f"the shield's guarantee ends after {shield.horizon:,} steps, before the horizon {horizon:,}")
    own = {"worst": WORST, "best": BEST}.get(policy) if isinstance(policy, str) else None
    base = np.ones(1) if own or callable(policy) else base_policy(shield.mdp, policy).probabilities(shield.mdp)
    runs = [(own or MASKS, probability("beta", beta)) for beta in betas or [1]]
    runs += [(MIXING, Fraction(1))] * (betas is None and not own)
    rows, curves, schedule = [], [], Schedule.of(shield.mdp, switch, horizon)
    for mode, beta in runs:
        block = simulate.Portable(
            _Runner, shield, schedule, mode, float(beta), base, horizon, policy if callable(policy) else None
        )
        stream = seed, mode, *float(beta).as_integer_ratio()
        counts = simulate.count_survivors(block, horizon + 1, episodes, stream, executor=executor)
        survivors, goals = counts[:-1], int(counts[-1])
        low, high = simulate.clopper_pearson(survivors[-1], episodes, ERROR / len(runs))
        bound = float_below((1 - shield.risk) * Fraction(power_below(beta, horizon)))
        row = BudgetRow(float(beta), bound, bound, bound, None, int(survivors[-1]) / episodes, float(low), float(high))
        goal = None if shield.mdp.goal is None else goals / episodes
        rows.append(replace(row, mode="mixing" if mode == MIXING else "masks", goal=goal))
        curves.append(survivors)
    return BudgetComparison(shield, policy_name(policy), horizon, episodes, seed, rows, curves, schedule)


class _Runner:
    """Blocks of episodes in one mode. After the survivors of each step, a block yields how many reached the goal."""

    def __init__(
        self, shield: BudgetShield, schedule: Schedule, mode: int, beta: float, base: Floats, horizon: int, agent: Any
    ) -> None:
        mdp = shield.mdp
        self.shield, self.mode, self.beta, self.base, self.horizon, self.agent = (
            shield,
            mode,
            beta,
            base,
            horizon,
            agent,
        )
        self.start = simulate.starter(mdp)
        self.scores, self.schedule = mdp.goal_branches(), schedule
        self.shares = np.empty(int(np.diff(mdp.layout.choice_start).max()))

    def _chances(self, step: int) -> Floats:
        return self.schedule.chances[self.schedule.mode(step)]

    def __call__(self, count: int, generator: np.random.Generator) -> Iterator[Ints]:
        mdp, states = self.shield.mdp, self.start(count, generator)
        low, high, odds = self.shield.arithmetic.starts(states)
        budgets = np.where(generator.random(count) < odds, high, low)
        reached = np.zeros(count, bool) if mdp.goal is None else mdp.goal[states]
        safe = self._together if self.agent is None else self._in_turn
        yield from safe(states, budgets, reached, generator)
        yield np.array([np.count_nonzero(reached)])

    def _together(self, states: Ints, budgets: Floats, reached: Any, generator: np.random.Generator) -> Iterator[Ints]:
        mdp, book, count = self.shield.mdp, self.shield.ledger, len(states)
        for step in range(self.horizon):
            arrays = self.base, self._chances(step), self.scores, mdp.layout.terminal, self.shares
            run = _step_all.sized(60 * count * (self.horizon - step if step == 0 else 1))
            run(book, self.mode, self.beta, step, *arrays, count, generator.random(3 * count), states, budgets, reached)
            yield np.array([count - np.count_nonzero(mdp.unsafe[states])])

    def _in_turn(self, states: Ints, budgets: Floats, reached: Any, generator: np.random.Generator) -> Iterator[Ints]:
        mdp, book, failures = self.shield.mdp, self.shield.arithmetic.book, np.zeros(self.horizon, np.int64)
        for i, (state, budget) in enumerate(zip(states.tolist(), budgets.tolist(), strict=True)):
            getattr(self.agent, "reset", tuple)()
            for step in range(self.horizon):
                if mdp.layout.terminal[state]:
                    failures[max(step - 1, 0)] += mdp.unsafe[state]
                    break
                shares = read_distribution(mdp.layout, state, self.agent(mdp.layout.states[state]))
                uniforms = generator.random(3).tolist()
                branch, budget = _step(
                    book, self.mode, self.beta, step, state, budget, shares, self._chances(step).data, *uniforms
                )
                state, reached[i] = int(mdp.target[branch]), reached[i] or self.scores[branch]
            else:
                failures[-1:] += mdp.unsafe[state]
        yield len(states) - np.cumsum(failures)


def _pick(weights: Buffer, first: int, end: int, uniform: float) -> int:
    while first < end - 1 and uniform >= weights[first]:
        uniform -= weights[first]
        first += 1
    return first


def _dearest(book: Ledger, step: int, state: int, budget: float) -> int:
    """The allowed choice of the highest risk."""
    g, worst = book.graph, safest_choice(book, step, state)
    row = step * book.timed * g.choice_start[g.states]
    for c in range(g.choice_start[state], g.choice_start[state + 1]):
        if book.price[row + c] > book.price[row + worst] and level_of(book, step, c, budget) >= 0:
            worst = c
    return worst


def _step(
    book: Ledger,
    mode: int,
    beta: float,
    step: int,
    state: int,
    budget: float,
    shares: Buffer,
    probability: Buffer,
    for_action: float,
    for_beta: float,
    for_branch: float,
) -> tuple[int, float]:
    """The branch that is taken, and the budget after it."""
    g, level, share = book.graph, -1, 0.0
    if mode == MIXING:
        choice, _, level, share = mix(book, step, state, budget, shares, for_action)
    elif mode == BEST:
        choice = best_choice(book, step, state, budget)
    elif mode == WORST:
        choice = _dearest(book, step, state, budget if for_beta < beta else 1.0)
    else:
        choice = g.choice_start[state] + _pick(shares, 0, g.choice_start[state + 1] - g.choice_start[state], for_action)
        if for_beta < beta and level_of(book, step, choice, budget) < 0:
            choice = safest_choice(book, step, state)
    branch = _pick(probability, g.branch_start[choice], g.branch_start[choice + 1], for_branch)
    return branch, carried(book, step, choice, branch, budget, level, share)


@Kernel
def _step_all(
    book: Ledger,
    mode: int,
    beta: float,
    step: int,
    base: Buffer,
    probability: Buffer,
    scores: Buffer,
    terminal: Buffer,
    shares: Buffer,
    count: int,
    u: Buffer,
    states: Buffer,
    budgets: Buffer,
    reached: Buffer,
) -> int:
    g = book.graph
    for i in range(count):
        s = states[i]
        if not terminal[s]:
            for c in range(g.choice_start[s], g.choice_start[s + 1] if mode <= MIXING else 0):
                shares[c - g.choice_start[s]] = base[c]
            branch, budgets[i] = _step(
                book, mode, beta, step, s, budgets[i], shares, probability, u[3 * i], u[3 * i + 1], u[3 * i + 2]
            )
            states[i] = g.target[branch]
            reached[i] |= scores[branch]
    return 0
