"""The plots of `verishield reproduce`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter
from numpy.typing import NDArray

from verishield import formulas
from verishield.plots.figures import new_figure
from verishield.theory.experiments import curves, hitting
from verishield.theory.experiments.cost import DELTA, CostRow
from verishield.theory.experiments.memory import BitsRow, LossRow

_CREDIT = "after Ahmad, Vallés and Idaghdour"


def _columns(rows: Sequence[object], *names: str, **where: object) -> list[NDArray[Any]]:
    """The named fields of the rows that have the given values."""
    kept = [row for row in rows if all(getattr(row, key) == value for key, value in where.items())]
    return [np.array([getattr(row, name) for row in kept]) for name in names]


def _panels(title: str, count: int = 1) -> tuple[Figure, list[Axes]]:
    figure = new_figure(7.5 if count == 1 else 11)
    figure.suptitle(title)
    panels = [figure.add_subplot(1, count, i + 1) for i in range(count)]
    for axes in panels:
        axes.grid(alpha=0.25)
    return figure, panels


def _doubling(axes: Axes, ticks: NDArray[Any]) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())


def _key(label: str, style: Literal["-", "--"]) -> Line2D:
    return Line2D([], [], color="black", linestyle=style, label=label)


def plot_table(rows: Sequence[hitting.TableRow]) -> Figure:
    """Simulated means, their closed form, and the paper's."""
    figure, (axes,) = _panels("Table 1: mean reward when the run stops")
    k, mean, error, exact, paper = _columns(rows, "changes", "mean", "standard_error", "closed_form", "paper_mean")
    axes.plot(k, exact, color="black", label="closed form")
    axes.errorbar(k - 0.1, mean, 2 * error, fmt="o", capsize=3, label="simulated, ± 2 standard errors")
    axes.plot(k + 0.1, paper, "s", color="C1", label="paper")
    for row in rows:
        if not row.paper_agrees:
            place = row.changes + 0.1, row.paper_mean
            miss = f"not reproduced: {row.paper_mean - row.closed_form:+.4f}"
            axes.annotate(miss, place, (-8, 0), textcoords="offset points", ha="right", va="center", color="C3")
    axes.axhline(float(hitting.TARGET), color="grey", linestyle=":", label="target")
    axes.set(xlabel="change-points K", ylabel="mean reward per step", xticks=k)
    axes.legend(loc="upper left", ncols=2)
    return figure


def plot_stopping(rows: Sequence[hitting.StoppingRow]) -> Figure:
    """Hitting times under the finer rules."""
    figure, (axes,) = _panels(f"Hitting time under finer stopping rules: median and 10–90% of {rows[0].runs} runs")
    axes.axhline(hitting.PAPER_HIT, color="black", label=f"paper: batches of {hitting.BATCH}")
    for shift, rule in zip((-0.1, 0.1), hitting.FINER_RULES, strict=True):
        k, low, median, high = _columns(rows, "changes", "low", "median", "high", rule=rule)
        axes.errorbar(k + shift, median, [median - low, high - median], fmt="o", capsize=3, label=rule)
    axes.set(xlabel="change-points K", ylabel="interactions until the mean passes 0.8", yscale="log", xticks=k)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_figure_3(points: Sequence[curves.ScalingPoint]) -> Figure:
    """Additive against multiplicative scaling."""
    figure, (axes,) = _panels(f"Figure 3, {_CREDIT}: scaling at a fixed Φ = {points[0].phi:g}")
    k, additive, product = _columns(points, "changes", "additive", "multiplicative")
    axes.plot(k, product, "o-", label="multiplicative, K·Φ")
    axes.plot(k, additive, "s--", label="additive, K + Φ")
    axes.set(xlabel="change-points K", ylabel="lower-bound proxy, without constants", xticks=k, ylim=(0, None))
    axes.legend()
    return figure


def plot_figure_a4(points: Sequence[curves.MemoryPoint]) -> Figure:
    """Memory against the horizon."""
    figure, (axes,) = _panels(f"Figure A4, {_CREDIT}: memory for a loss of ε = {points[0].epsilon:g}")
    for rank in curves.RANKS:
        h, worst, paper, repaired = _columns(points, "horizon", "worst_case", "paper_bits", "repaired_bits", rank=rank)
        (line,) = axes.plot(h, repaired, label=f"r = {rank}")
        axes.plot(h, paper, "--", color=line.get_color())
    axes.plot(h, worst, ":", color="black", label="worst case, one bit a step")
    keys = _key("repaired: belief over r states", "-"), _key("paper: r·log₂(H/ε), false in general", "--")
    axes.legend(handles=[*axes.get_legend_handles_labels()[0], *keys], loc="upper right", ncols=2)
    axes.set(xlabel="horizon H", ylabel="bits", xlim=(0, h[-1]), ylim=(0, 280))
    return figure


def plot_figure_a5(points: Sequence[curves.SafetyPoint]) -> Figure:
    """Safety against the horizon."""
    figure, panels = _panels(f"Figure A5, {_CREDIT}: lower bounds on staying safe", len(curves.SHIELDS))
    for axes, (alpha, sigma) in zip(panels, curves.SHIELDS, strict=True):
        for beta in curves.BETAS:
            case = {"alpha": alpha, "sigma": sigma, "beta": beta}
            steps, paper, tight = _columns(points, "steps", "theorem_bound", "tight_bound", **case)
            (line,) = axes.plot(steps, tight, label=f"β = {beta:g}")
            axes.plot(steps, paper, "--", color=line.get_color())
        title = f"α = {alpha:g}, σ = {sigma:g}: Theorem 1 {'rises' if alpha > sigma else 'falls'} with β"
        axes.set(title=title, xlabel="steps T", ylabel="chance of being safe at steps 0..T", ylim=(0, 1.02))
    keys = _key("Theorem 1", "--"), _key("tight bound", "-")
    panels[-1].legend(handles=[*panels[-1].get_legend_handles_labels()[0], *keys])
    return figure


def plot_cost(rows: Sequence[CostRow], delta: float = DELTA) -> Figure:
    """The interactions that m hidden bits take, and what happens with fewer."""
    figure, (left, right) = _panels("The cost of learning one hidden bit in each of m segments", 2)
    m, cost = _columns(rows, "segments", "interactions", budget="n*")
    left.plot(m, cost, "o-", label="needed: m·n*")
    left.plot(m, m * cost[0], "--", label="m × the cost of one segment")
    additive = [formulas.additive_proxy(segments - 1, cost[0]) for segments in m]
    left.plot(m, additive, ":", color="grey", label="additive: K + the cost of one segment")
    left.set(ylabel="interactions", yscale="log")
    left.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for colour, budget, label in ("C0", "n*", "n* episodes"), ("C1", "one segment's n*", f"{cost[0]} episodes"):
        x, exact, seen, low, high = _columns(rows, "segments", "exact", "simulated", "ci_low", "ci_high", budget=budget)
        right.plot(x, exact, color=colour, label=label)
        right.errorbar(x, seen, [seen - low, high - seen], fmt="o", color=colour, markersize=4)
    right.axhline(1 - delta, color="grey", linestyle=":", label="target, 1 − δ")
    right.set(ylabel="chance that every bit is right\n(lines exact, dots simulated)", ylim=(-0.02, 1.02))
    for axes in left, right:
        _doubling(axes, m)
        axes.set_xlabel("segments m = K + 1")
        axes.legend()
    return figure


def plot_memory(losses: Sequence[LossRow], needs: Sequence[BitsRow]) -> Figure:
    """Loss against bits, and bits against the horizon."""
    figure, (left, right) = _panels("Tracking a sticky chain with a rounded belief", 2)
    for states, horizon in dict.fromkeys((row.states, row.horizon) for row in losses):
        bits, loss, bound = _columns(losses, "coordinate_bits", "loss", "bound", states=states)
        (line,) = left.plot(bits, loss, "o-", label=f"r = {states}, H = {horizon}")
        left.plot(bits, bound, "--", color=line.get_color())
    left.legend(handles=[*left.get_legend_handles_labels()[0], _key("measured", "-"), _key("bound", "--")])
    left.set(xlabel="bits in each of the r − 1 coordinates", ylabel="Brier return lost", yscale="log")
    left.xaxis.set_major_locator(MaxNLocator(integer=True))
    h, bits, bound, history = _columns(needs, "horizon", "bits", "bound_bits", "history_bits")
    right.plot(h, history, ":", color="black", label="whole history")
    right.plot(h, bound, "--", color="C0", label="bound")
    right.plot(h, bits, "o-", color="C0", label="measured")
    right.set(xlabel="horizon H", ylabel=f"bits to lose at most {needs[0].epsilon:g}, r = 2", ylim=(0, 40))
    _doubling(right, h)
    right.legend()
    return figure


PLOTS: dict[str, Callable[..., Figure]] = {
    "table1": plot_table,
    "stopping": plot_stopping,
    "figure_3": plot_figure_3,
    "figure_a4": plot_figure_a4,
    "figure_a5": plot_figure_a5,
    "cost": plot_cost,
    "memory": plot_memory,
}
