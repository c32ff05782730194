"""Making and saving figures without pyplot, so that no window opens and no global state changes."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from verishield.errors import InputError
from verishield.resources.files import StrPath, replacing


def new_figure(width: float = 7.5, height: float = 4.5) -> Figure:
    """An empty figure, with its size in inches."""
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def image_format(path: StrPath) -> str:
    """The format that the file's name asks for."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: cannot tell the image format; end the name in .png, .svg or .pdf")
    return suffix


def save_figure(figure: Figure, path: StrPath) -> None:
    """Write a figure atomically."""
    kind = image_format(path)
    with replacing(path) as stream:
        figure.savefig(stream, format=kind)
