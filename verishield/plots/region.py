"""A continuous shield's region, in slices."""

from collections.abc import Sequence

from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from verishield.model.pictures import Slice, coloured
from verishield.plots.figures import new_figure, save_figure
from verishield.resources.files import StrPath


def plot_slices(title: str, slices: Sequence[Slice], path: StrPath | None) -> Figure:
    """One panel for each, with one legend."""
    columns, (palettes, keys) = min(len(slices), 3), coloured(slices)
    lines = -(-len(slices) // columns)
    figure = new_figure(3.4 * columns + 2 + 1.4 * (len(slices) == 1), (3.1 if len(slices) > 1 else 4) * lines + 0.5)
    for number, (each, palette) in enumerate(zip(slices, palettes, strict=True), 1):
        panel, (low, high) = figure.add_subplot(lines, columns, number), each.up[1:] if each.up else (0, 1)
        pixels, extent = to_rgba_array(palette)[each.picture], (each.across.low, each.across.high, low, high)
        panel.imshow(pixels, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
        if each.starts:
            (left, right), (bottom, top) = each.starts[0], each.starts[1] if each.up else (0.45, 0.55)
            panel.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, edgecolor="black"))
        panel.set_xlabel(each.across.name, parse_math=False)
        panel.set_ylabel(each.up.name if each.up else "", parse_math=False)
        panel.set_title(each.fixed, fontsize="small", parse_math=False)
        panel.yaxis.set_visible(each.up is not None)
    handles = [Patch(color=colour, label=words) for words, colour in keys.items()]
    handles += [Patch(fill=False, edgecolor="black", label="starts")] * bool(slices[0].starts)
    for text in figure.legend(handles=handles, loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.suptitle(title, parse_math=False)
    if path is not None:
        save_figure(figure, path)
    return figure
