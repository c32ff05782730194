"""Return and violations against steps."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from verishield.model.arrays import Floats, Ints
from verishield.plots.figures import new_figure, save_figure
from verishield.resources.files import StrPath


def plot_curves(
    title: str, steps: Ints, returns: Mapping[str, Floats], violations: Mapping[str, Floats], path: StrPath | None
) -> Figure:
    """Each array has a row for each seed. A line is their mean, and its band their range."""
    figure = new_figure(9, 3.6)
    panels = zip(
        figure.subplots(1, 2), (returns, violations), ("return of recent episodes", "violations so far"), strict=True
    )
    for axes, curves, what in panels:
        for (name, rows), style in zip(curves.items(), ("-", "--"), strict=True):
            known = ~np.isnan(rows).any(axis=0)
            (line,) = axes.plot(steps[known], rows[:, known].mean(axis=0), style, label=name, clip_on=False)
            low, high = rows[:, known].min(axis=0), rows[:, known].max(axis=0)
            axes.fill_between(steps[known], low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel="steps", ylabel=what, xlim=(0, steps[-1]))
        axes.grid(alpha=0.25)
    figure.axes[1].legend(loc="upper left")
    figure.suptitle(title, parse_math=False, fontsize="medium")
    if path is not None:
        save_figure(figure, path)
    return figure
