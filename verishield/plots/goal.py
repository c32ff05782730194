"""Goal against risk."""

from matplotlib.figure import Figure

from verishield.plots.figures import new_figure, save_figure
from verishield.resources.files import StrPath


def plot_goal_curve(
    title: str,
    horizon: int | None,
    risks: list[float],
    reached: list[float],
    ceiling: list[float],
    shield: tuple[float, float] | None,
    path: StrPath | None,
) -> Figure:
    """The curve, with a band where the optimum is not pinned down, and a shield's own risk and goal."""
    figure = new_figure(6.5, 4.2)
    axes = figure.subplots()
    axes.plot(risks, reached, label="best of any policy")
    axes.fill_between(risks, reached, ceiling, alpha=0.25)
    if shield is not None:
        axes.plot(*shield, "o", color="black", label="best under this shield", clip_on=False)
    period = "" if horizon is None else f" within {horizon:,} steps"
    axes.set(xlabel=f"risk: P(unsafe{period})", ylabel=f"P(goal{period})", xlim=(0, None), ylim=(0, 1.02))
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.25)
    axes.legend(loc="best")
    if path is not None:
        save_figure(figure, path)
    return figure
