"""The page's two charts, as SVG coordinates. They scale to a phone, and need no matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from verishield.simulation.comparison import Comparison
from verishield.simulation.evaluation import Evaluation

LEFT, RIGHT, TOP, BOTTOM = 58, 440, 12, 240


class Series(NamedTuple):
    """`style` is "line", "dashes", "dots" or "point". Those with a name are in the legend."""

    name: str
    colour: int
    style: str
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """Ticks are positions with their texts."""

    across: str
    up: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]


def survival_chart(comparison: Any) -> Chart | None:
    """Lines are what is proved, and dots what was simulated."""
    if not comparison.horizon:
        return None
    steps, marked = (np.unique(np.linspace(0, comparison.horizon, n).round().astype(int)) for n in (101, 21))
    series = []
    for colour, row in enumerate(comparison.rows):
        if isinstance(comparison, Comparison):
            worst, survivors = comparison.curves[colour].worst_case, comparison.curves[colour].survivors
            series.append(_series(f"β = {row.beta:g}", colour, "line", steps, worst[steps]))
            name = ""
        else:
            survivors = comparison.survivors[colour]
            name = f"β = {row.beta:g}" if isinstance(comparison, Evaluation) else f"simulated, {row.mode}"
        series.append(_series(name, colour, "dots", marked, survivors[marked] / comparison.episodes))
    if not isinstance(comparison, Comparison | Evaluation):
        series.append(_series("guarantee", 5, "dashes", [0, comparison.horizon], [comparison.rows[0].worst_case] * 2))
    return _chart("step", "P(safe so far)", series, min(y for s in series for _, y in s.points))


def goal_chart(curve: Any, own: tuple[float, float] | None) -> Chart:
    """`own` is the shield's risk and its best probability of the goal."""
    series = [_series("some policy reaches", 0, "line", curve.risks, curve.reached)]
    if np.max(np.subtract(curve.ceiling, curve.reached)) > 0.005:
        series.append(_series("no policy exceeds", 0, "dashes", curve.risks, curve.ceiling))
    series += [] if own is None else [Series("best under this shield", 5, "point", [own])]
    period = "" if curve.horizon is None else f" within {curve.horizon:,} steps"
    return _chart(f"risk: P(unsafe{period})", f"P(goal{period})", series, 0)


def _series(name: str, colour: int, style: str, xs: Any, ys: Any) -> Series:
    return Series(name, colour, style, [(float(x), float(y)) for x, y in zip(xs, ys, strict=True)])


def _step(span: float) -> float:
    """A round number of which at most five cover the span."""
    unit = 10.0 ** np.floor(np.log10(span / 5))
    return float(next(unit * n for n in (1, 2, 5, 10) if 5 * unit * n >= span * (1 - 1e-9)))


def _chart(across: str, up: str, series: Sequence[Series], least: float) -> Chart:
    most = max(x for s in series for x, _ in s.points) or 1.0
    rise, run = _step(max(1 - least, 1e-3)), _step(most)
    floor = max(1 - rise * np.ceil(max(1 - least, 1e-3) / rise - 1e-9), 0)

    def at(x: float, y: float) -> tuple[float, float]:
        return round(LEFT + (RIGHT - LEFT) * x / most, 1), round(TOP + (BOTTOM - TOP) * float((1 - y) / (1 - floor)), 1)

    xs, ys = np.arange(0, most * (1 + 1e-9), run).tolist(), np.arange(1, floor - 1e-9, -rise).tolist()
    return Chart(
        across,
        up,
        [(at(x, 1)[0], f"{x:.4g}") for x in xs],
        [(at(0, y)[1], f"{abs(round(y, 6)):g}") for y in ys],
        [s._replace(points=[at(*point) for point in s.points]) for s in series],
    )
