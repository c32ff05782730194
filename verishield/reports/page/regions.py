"""A continuous shield's slices, as SVG paths."""

from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple

from verishield.model.pictures import Slice, coloured
from verishield.model.system import Quantity, Range
from verishield.shields.slices import PIXELS, slices_of


class Panel(NamedTuple):
    """`areas` has a path for each colour, and `starts` the box of the starts, both in units of pixels."""

    slice: Slice
    areas: dict[str, str]
    starts: tuple[float, float, float, float] | None


def panels_of(shield: Any) -> tuple[list[Panel], dict[str, str]]:
    """With the colour of each entry of the legend."""
    slices = slices_of(shield.chart, (), {})
    palettes, keys = coloured(slices)
    return [
        Panel(each, _areas(each, palette), _starts(each)) for each, palette in zip(slices, palettes, strict=True)
    ], keys


def _areas(each: Slice, palette: list[str]) -> dict[str, str]:
    paths, height = defaultdict(list), PIXELS // len(each.picture)
    for y, row in enumerate(each.picture[::-1].tolist()):
        x = 0
        for number, run in groupby(row):
            paths[palette[number]].append(f"M{x} {y}h{(width := len(list(run)))}v{height}H{x}z")
            x += width
    return {colour: "".join(parts) for colour, parts in paths.items()}


def _starts(each: Slice) -> tuple[float, float, float, float] | None:
    if each.starts is None:
        return None
    (left, width), (bottom, height) = _span(each.across, each.starts[0]), _span(each.up, each.starts[1])
    return left, round(PIXELS - bottom - height, 1), width, height


def _span(variable: Quantity | None, ends: Range) -> tuple[float, float]:
    if variable is None:
        return 0.45 * PIXELS, 0.1 * PIXELS
    scale = PIXELS / (variable.high - variable.low)
    return round((ends[0] - variable.low) * scale, 1), round(max((ends[1] - ends[0]) * scale, 0.2), 1)
