"""Survival against time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from verishield.model.arrays import Floats, Ints
from verishield.plots.figures import new_figure, save_figure
from verishield.resources.files import StrPath

_STYLES: dict[str, Any] = {"exact": "-", "worst case": "--", "tight bound": "-.", "theorem bound": ":"}
Measured = tuple[str, Ints, Floats, Floats, Floats]
"""A label, some steps, the share of episodes that were safe at each, and the ends of an interval for that."""


def plot_panels(
    title: str, steps: Ints, rows: Sequence[tuple[Measured, Mapping[str, Floats]]], path: StrPath | None
) -> Figure:
    """One panel for each simulation, with the curves that were computed for it at these steps."""
    count = len(rows)
    columns = count if count <= 3 else 2 if count == 4 else 3
    lines = -(-count // columns)
    figure = new_figure(max(3.4 * columns, 6.8), 2.6 * lines + 1.2)
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
    colours = dict(zip(_STYLES, colormaps["tab10"]([0, 3, 1, 7]), strict=True))
    for panel, ((label, marked, share, low, high), curves) in zip(panels, rows, strict=False):
        for name, curve in curves.items():
            panel.plot(steps, curve, _STYLES[name], color=colours[name])
        panel.errorbar(marked, share, np.maximum([share - low, high - share], 0), fmt="o", color="black", markersize=3)
        panel.set(title=label, xlabel="step", ylim=(-0.03, 1.03))
        panel.grid(alpha=0.25)
    for panel in panels[::columns]:
        panel.set_ylabel("P(safe so far)")
    for panel in panels[count:]:
        panel.remove()
    keys = [Line2D([], [], color="black", marker="o", markersize=3, linestyle="", label="simulated")]
    keys += [Line2D([], [], color=colours[name], linestyle=_STYLES[name], label=name) for name in curves]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.suptitle(title, parse_math=False)
    if path is not None:
        save_figure(figure, path)
    return figure


def plot_bands(title: str, rows: Sequence[Measured], guarantees: Mapping[str, float], path: StrPath | None) -> Figure:
    """Each simulation as a band, over a line for each guarantee."""
    figure = new_figure(6.8, 4.2)
    axes = figure.subplots()
    for label, steps, share, low, high in rows:
        (line,) = axes.plot(steps, share, label=f"simulated: {label}")
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2)
    for number, (label, level) in enumerate(guarantees.items()):
        axes.axhline(level, color=f"C{number}" if len(guarantees) > 1 else "black", linestyle="--", label=label)
    axes.set(xlabel="step", ylabel="P(safe so far)")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.25)
    axes.legend()
    if path is not None:
        save_figure(figure, path)
    return figure
