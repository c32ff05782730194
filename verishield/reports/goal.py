"""Goal against risk."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from verishield.reports.figures import new_figure, save_figure
from verishield.resources.files import StrPath
from verishield.shields.budget import BudgetShield

if TYPE_CHECKING:
    from verishield.api.risk import GoalCurve


def plot_goal_curve(curve: "GoalCurve", shield: BudgetShield | None, path: StrPath | None) -> Figure:
    """The curve, with a band where the optimum is not pinned down."""
    figure = new_figure(6.5, 4.2)
    axes = figure.subplots()
    axes.plot(curve.risks, curve.reached, label="best of any policy")
    axes.fill_between(curve.risks, curve.reached, curve.ceiling, alpha=0.25)
    if shield is not None and shield.best_goal is not None:
        axes.plot(
            float(shield.risk), shield.best_goal, "o", color="black", label="best under this shield", clip_on=False
        )
    period = "" if curve.horizon is None else f" within {curve.horizon:,} steps"
    axes.set(xlabel=f"risk: P(unsafe{period})", ylabel=f"P(goal{period})", xlim=(0, None), ylim=(0, 1.02))
    axes.set_title(curve.source, parse_math=False)
    axes.grid(alpha=0.25)
    axes.legend(loc="best")
    if path is not None:
        save_figure(figure, path)
    return figure
