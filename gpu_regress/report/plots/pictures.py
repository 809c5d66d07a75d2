"""Plots as pictures that a page carries inside itself."""

import io
import re
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image

from gpu_regress.report.plots.canvas import Canvas

_SIZE = (3.9, 3.0)
_DPI = 150  # for crowded points, which are drawn as a bitmap
_STYLE = {
    "font.size": 9.5,
    "svg.fonttype": "none",  # the browser has fonts for more scripts than Matplotlib finds
    "svg.hashsalt": "gpu-regress",
    "text.color": "#1F2937",
    "axes.labelcolor": "#1F2937",
    "xtick.labelcolor": "#4B5563",
    "ytick.labelcolor": "#4B5563",
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_COLOURS = 24
_BITMAP = re.compile(r'(?<=data:image/png;base64,)[^"]*')
_NEEDLESS = re.compile(r"(?<=\.\d\d)\d+|(?<=\s)\s+")
_OUTLINE = re.compile(r' d="[^"]*"')


class Picture(NamedTuple):
    description: str
    address: str


@contextmanager
def page_style() -> Iterator[None]:
    """A page looks the same whatever the caller's Matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def _with_few_colours(png: str) -> str:
    """A bitmap of points has few colours, so a palette shrinks it to a quarter."""
    written = io.BytesIO()
    Image.open(io.BytesIO(b64decode(png))).quantize(_COLOURS).save(written, "png")
    return b64encode(written.getvalue()).decode()


def picture(description: str, draw: Callable[[Canvas], None]) -> Picture:
    figure = Figure(_SIZE, layout="constrained")
    draw(Canvas(figure.add_subplot(), for_browser=True))
    written = io.StringIO()
    figure.savefig(written, format="svg", dpi=_DPI, metadata=_NO_METADATA)
    svg = _OUTLINE.sub(lambda path: _NEEDLESS.sub("", path[0]), written.getvalue())
    svg = _BITMAP.sub(lambda bitmap: _with_few_colours(bitmap[0]), svg)
    return Picture(description, f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}")
