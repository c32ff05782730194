"""A plane of a continuous system's states, as a plot and a page both draw it."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

from verishield.model.arrays import Ints
from verishield.model.system import Quantity, Range

OUTSIDE, UNSAFE = -1, -2
MOST_KEYS = 12
_FIXED = {"outside the region": "#e4e4e4", "unsafe": "#4a4a4a", "every action": "#bfe3c0"}


class Slice(NamedTuple):
    """`picture[row, column]` has its first row at the bottom. It holds `OUTSIDE`, `UNSAFE` or a place in `labels`."""

    across: Quantity
    up: Quantity | None
    fixed: str
    """The values of the other variables."""
    picture: Ints
    labels: Sequence[tuple[float, str]]
    """For each set of allowed actions: where it lies among all of them, from 0 to 1, and its words."""
    starts: tuple[Range, Range] | None


def coloured(slices: Sequence[Slice]) -> tuple[list[list[str]], dict[str, str]]:
    """For each slice, a colour for each number in its picture; and the colours of the commonest words, in order.

    The first actions are blue, and the last orange.
    """
    areas: dict[str, int] = {}
    places = {words: place for each in slices for place, words in each.labels}
    for each in slices:
        for number, (_, words) in [
            *enumerate(each.labels),
            (OUTSIDE, (0, "outside the region")),
            (UNSAFE, (0, "unsafe")),
        ]:
            areas[words] = areas.get(words, 0) + int((each.picture == number).sum())
    partial = sorted(places.keys() - _FIXED.keys(), key=lambda words: (places[words], words))
    colours = {words: _shade(places[words], rank) for rank, words in enumerate(partial)} | _FIXED
    common = sorted((words for words in partial), key=areas.__getitem__)[-MOST_KEYS:]
    keys = ["every action", *(words for words in partial if words in common), "outside the region", "unsafe"]
    palettes = [
        [*(colours[words] for _, words in each.labels), _FIXED["unsafe"], _FIXED["outside the region"]]
        for each in slices
    ]
    return palettes, {words: colours[words] for words in keys if areas.get(words)}


def _shade(place: float, rank: int) -> str:
    lightness = 0.45 + 0.6 * min(place, 1 - place) + 0.04 * (rank % 2)
    hue = 0.58 if place < 0.45 else 0.08 if place > 0.55 else 0.78
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, lightness, 0.75))
