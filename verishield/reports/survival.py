"""Survival against time, for each β of a comparison."""

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from verishield.formulas import theorem_rate, tight_rate
from verishield.reports.figures import new_figure, save_figure
from verishield.resources.files import StrPath
from verishield.simulation.episodes import clopper_pearson

if TYPE_CHECKING:
    from verishield.simulation.budgets import BudgetComparison
    from verishield.simulation.comparison import Comparison
    from verishield.simulation.evaluation import Evaluation

_STYLES: dict[str, Any] = {"exact": "-", "worst case": "--", "tight bound": "-.", "theorem bound": ":"}


def plot_survival(comparison: "Comparison", path: StrPath | None) -> Figure:
    """One panel for each β. Points are the simulation, each with its own 99% interval."""
    count, horizon, mixing = len(comparison.rows), comparison.horizon, comparison.mixing
    columns = count if count <= 3 else 2 if count == 4 else 3
    lines = -(-count // columns)
    figure = new_figure(max(3.4 * columns, 6.8), 2.6 * lines + 1.2)
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    steps, marked = (np.unique(np.linspace(0, horizon, points).round().astype(int)) for points in (400, 11))
    colours = dict(zip(_STYLES, colormaps["tab10"]([0, 3, 1, 7]), strict=True))
    for panel, row, curves in zip(panels, comparison.rows, comparison.curves, strict=False):
        terms = mixing.alpha, mixing.sigma, Fraction(row.beta)
        series = {"exact": curves.exact, "worst case": curves.worst_case}
        values = {name: curve[steps] for name, curve in series.items() if curve is not None}
        values |= {
            "tight bound": float(tight_rate(*terms)) ** steps,
            "theorem bound": float(theorem_rate(*terms)) ** steps,
        }
        for name, curve in values.items():
            panel.plot(steps, curve, _STYLES[name], color=colours[name])
        share = curves.survivors[marked] / comparison.episodes
        low, high = clopper_pearson(curves.survivors[marked], comparison.episodes, 0.01)
        panel.errorbar(marked, share, np.maximum([share - low, high - share], 0), fmt="o", color="black", markersize=3)
        panel.set(title=f"β = {row.beta:.10g}", xlabel="step", ylim=(-0.03, 1.03))
        panel.grid(alpha=0.25)
    for panel in panels[::columns]:
        panel.set_ylabel("P(safe so far)")
    for panel in panels[count:]:
        panel.remove()
    keys = [Line2D([], [], color="black", marker="o", markersize=3, linestyle="", label="simulated")]
    keys += [Line2D([], [], color=colours[name], linestyle=_STYLES[name], label=name) for name in values]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    title = (
        f"{comparison.source}\nbase policy {comparison.policy}, α = {comparison.alpha:.4g}, σ = {comparison.sigma:.4g}"
    )
    figure.suptitle(title, parse_math=False)
    if path is not None:
        save_figure(figure, path)
    return figure


def plot_budget_survival(comparison: "BudgetComparison", path: StrPath | None) -> Figure:
    """Each simulation with its 99% band, over the guarantee."""
    guarantees = {"guarantee, if always enforced": 1 - float(comparison.shield.risk)}
    return _plot_rows(comparison, comparison.shield.mdp.specification.source, guarantees, path)


def plot_evaluation(evaluation: "Evaluation", path: StrPath | None) -> Figure:
    """Each row with its 99% band, over its guarantee at the horizon."""
    guarantees = {f"guarantee: {row.cells()[0]}": row.worst_case for row in evaluation.rows if not row.mismatches}
    return _plot_rows(evaluation, evaluation.source, guarantees, path)


def _plot_rows(
    comparison: "BudgetComparison | Evaluation", source: str, guarantees: dict[str, float], path: StrPath | None
) -> Figure:
    figure = new_figure(6.8, 4.2)
    axes, steps = figure.subplots(), np.unique(np.linspace(0, comparison.horizon, 400).round().astype(int))
    for row, survivors in zip(comparison.rows, comparison.survivors, strict=True):
        (line,) = axes.plot(steps, survivors[steps] / comparison.episodes, label=f"simulated: {row.cells()[0]}")
        axes.fill_between(
            steps, *clopper_pearson(survivors[steps], comparison.episodes, 0.01), color=line.get_color(), alpha=0.2
        )
    for number, (label, level) in enumerate(guarantees.items()):
        axes.axhline(level, color=f"C{number}" if len(guarantees) > 1 else "black", linestyle="--", label=label)
    axes.set(xlabel="step", ylabel="P(safe so far)")
    axes.set_title(f"{source}, base policy {comparison.policy}", parse_math=False)
    axes.grid(alpha=0.25)
    axes.legend()
    if path is not None:
        save_figure(figure, path)
    return figure
