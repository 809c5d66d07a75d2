"""The look that all the plots share, and the one way in which text gets onto them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from gpu_regress.report.plots.fonts import legible
from gpu_regress.report.wording import flow, shorten

# From Okabe and Ito's palette, whose colours stay distinct in every common colour blindness.
BLUE, SKY, VERMILION, GREY = "#0072B2", "#56B4E9", "#D55E00", "#6B7280"
_STEPS = [1, 2, 2.5, 5, 10]
_MOST_VECTOR_POINTS = 150
_CHARACTER_WIDTH = 0.56  # in font sizes, on average
_SMALL = 0.833  # what Matplotlib calls "small"
_LINE_HEIGHT = 1.35


class Canvas:
    """Axes to draw on. `for_browser` leaves it to a browser to find fonts."""

    def __init__(self, ax: Axes, for_browser: bool = False) -> None:
        self.ax: Any = ax  # Matplotlib's annotations cannot follow dicts of keywords
        self._for_browser, self._notes = for_browser, list[str]()
        self._size = float(rcParams["font.size"])
        self._names_width = 0.0  # how many points the names on the y axis take from the axes
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(color=GREY, labelsize="small", length=3)
        ax.ticklabel_format(scilimits=(-3, 6))
        ax.xaxis.offsetText.set_fontsize("small")
        ax.yaxis.offsetText.set(fontsize="small", ha="right")  # out of the legend's way
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=_STEPS))
        self._space_x_ticks()

    def _space_x_ticks(self) -> None:
        most = min(max(self.columns() // 7, 3), 8)
        self.ax.xaxis.set_major_locator(MaxNLocator(most, steps=_STEPS, min_n_ticks=3))

    def columns(self, scale: float = 1.0, vertical: bool = False) -> int:
        """How many characters of some size fit along the axes."""
        points = self.ax.bbox.size[int(vertical)] * 72 / self.ax.figure.dpi
        points -= 0 if vertical else self._names_width
        return max(int(points / (_CHARACTER_WIDTH * self._size * scale)), 12)

    def lines(self) -> int:
        """How many names fit up the side, once the headings have taken their room."""
        points = self.ax.bbox.height * 72 / self.ax.figure.dpi - 2.5 * self._size
        return int(points / (1.25 * _SMALL * self._size))

    def _lettering(self, texts: Sequence[str], width: int) -> tuple[list[str], dict[str, Any]]:
        style: dict[str, Any] = {"parse_math": False, "usetex": False}
        if not self._for_browser:
            found = [legible(text) for text in texts]
            texts = [text for text, _ in found]
            style["fontfamily"] = list(dict.fromkeys(f for _, families in found for f in families))
        return [shorten(text, width) for text in texts], style

    def name_ticks(self, axis: Axis, names: Sequence[str], places: Any = None) -> None:
        """Label an axis with names, at `places` or else at 0, 1, 2 and so on."""
        room = self.columns(_SMALL)
        slanted = axis is self.ax.xaxis and max(map(cell_len, names)) >= room / len(names)
        names, style = self._lettering(names, room // 3 if slanted else room // 2)
        if slanted:
            style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(range(len(names)) if places is None else places, names, **style)
        if axis is self.ax.yaxis:
            longest = max(map(cell_len, names)) - 5  # numbers would take 5 columns anyway
            self._names_width = max(longest, 0) * _CHARACTER_WIDTH * _SMALL * self._size
            self._space_x_ticks()

    def date_ticks(self) -> None:
        locator = dates.AutoDateLocator(minticks=3, maxticks=max(self.columns() // 8, 7))
        self.ax.xaxis.set_major_locator(locator)
        self.ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))

    def points(self, x: np.ndarray, y: np.ndarray, sizes: Any = 1.0, **style: Any) -> None:
        """Draw points, smaller and fainter when there are many."""
        crowding = np.clip(np.log10(max(len(x), 1)) - 1.5, 0, 2.5) / 2.5
        usual = {
            "s": sizes * (22 - 18 * crowding),
            "alpha": 0.85 - 0.6 * crowding,
            "color": BLUE,
            "linewidths": 0,
            "rasterized": len(x) > _MOST_VECTOR_POINTS,
            "zorder": 2.5,
        }
        self.ax.scatter(x, y, **(usual | style))

    def zero_line(self, vertical: bool) -> None:
        """Draw a line at 0, if 0 is in view."""
        low, high = self.ax.get_xlim() if vertical else self.ax.get_ylim()
        if low < 0 < high:
            draw = self.ax.axvline if vertical else self.ax.axhline
            draw(0, color=GREY, linewidth=0.8, zorder=1.5)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def nothing(self, reason: str) -> None:
        self.ax.text(0.5, 0.5, reason, ha="center", color=GREY, transform=self.ax.transAxes)
        self.ax.set(xticks=[], yticks=[])

    def finish(self, title: str, x_label: str, y_label: str) -> None:
        """Stack the legend, the notes and the title above the axes, where they hide nothing."""
        ax, height = self.ax, 4 + self._legend()
        if self._notes:
            width = self.columns(_SMALL)
            (notes,), style = self._lettering(["; ".join(self._notes)], 4 * width)
            lines = flow(notes.split(" "), width)
            style |= {"color": GREY, "fontsize": "small", "va": "bottom", "in_layout": False}
            place = {"xycoords": "axes fraction", "textcoords": "offset points"}
            ax.annotate("\n".join(lines), (0, 1), (0, height), **(place | style))
            height += len(lines) * _LINE_HEIGHT * _SMALL * self._size
        (title,), style = self._lettering([title], self.columns(1.1))
        ax.set_title(title, loc="left", y=1, pad=height + 4, fontsize=1.1 * self._size, **style)
        for axis, text in ((ax.xaxis, x_label), (ax.yaxis, y_label)):
            (text,), style = self._lettering([text], self.columns(vertical=axis is ax.yaxis))
            axis.set_label_text(text, **style)

    def _legend(self) -> float:
        """Draw the legend and return its height in points. No label in it is a user's text."""
        labels = self.ax.get_legend_handles_labels()[1]
        if not labels:
            return 0.0
        widths, across = np.array([len(text) + 4 for text in labels]), len(labels)
        while across > 1 and sum(map(max, np.array_split(widths, across))) > self.columns(_SMALL):
            across -= 1
        legend = self.ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=across,
            frameon=False,
            fontsize="small",
            borderpad=0,
            borderaxespad=0.4,
            labelspacing=0.3,
            handlelength=1.2,
            handletextpad=0.4,
            columnspacing=1.1,
        )
        legend.set_in_layout(False)
        for handle in legend.get_lines():
            handle.set(ms=min(handle.get_markersize(), 10), lw=max(handle.get_linewidth(), 1.2))
        return -(-len(labels) // across) * 1.4 * _SMALL * self._size
