"""Figures as SVG. The layout is reckoned here: matplotlib's own would draw everything twice."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure as Sheet

from fedbeam.files import replacing
from fedbeam.report.figures import Bars, Figure, Map, Patterns, Picture
from fedbeam.report.plots import PLOT_WIDTH, plot_bars, plot_lines
from fedbeam.report.radio_plots import plot_map, plot_patterns
from fedbeam.report.spreadsheet import write_csv
from fedbeam.report.words import printable, shortened

_INK, _SOFT_INK, _RULE = "#1c2530", "#4d5966", "#e3e7ec"
_FONT_SIZE = 12
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A $ in a name is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbeam",
    "svg.image_inline": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": _FONT_SIZE,
    "axes.edgecolor": "#aab2bb",
    "axes.axisbelow": True,
    "grid.color": _RULE,
    "ytick.left": False,
    **{f"axes.spines.{side}": False for side in ("left", "top", "right")},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _SOFT_INK),
}
# Text is laid out in the one font that matplotlib always has, and shown in a narrower one.
_FONTS = ("'DejaVu Sans', sans-serif", "system-ui, 'Helvetica Neue', Arial, sans-serif")
# In points. At this width, the text can still be read on a phone.
_LEFT, _RIGHT, _TOP, _LINE, _CHARACTER = 66, 16, 36, 18, 7.2
_WIDTH = _LEFT + PLOT_WIDTH + _RIGHT
_PLOTS: dict[type, Callable[[Any, Axes], float]] = {
    Figure: plot_lines,
    Bars: plot_bars,
    Map: plot_map,
    Patterns: plot_patterns,
}
_BITMAP_DPI = 144
_STYLE_LOCK = threading.Lock()  # matplotlib keeps one style for all threads.


def save_figure(picture: Picture, folder: Path) -> str:
    """Write `stem`.svg and `stem`.csv into `folder`, and return the SVG."""
    with _styled():
        sheet = Sheet(dpi=_BITMAP_DPI)
        sheet.set_size_inches(_WIDTH / 72, _draw(picture, sheet) / 72)
        svg = _as_svg(sheet)
    with replacing(folder / f"{picture.stem}.svg", sync=False) as file:
        file.write(svg.encode())
    write_csv(folder / f"{picture.stem}.csv", picture.rows())
    return svg


@contextmanager
def _styled() -> Iterator[None]:
    with _STYLE_LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "Data has no positive values")
        yield


def _as_svg(sheet: Sheet) -> str:
    text = io.StringIO()
    FigureCanvasSVG(sheet).print_svg(  # type: ignore[no-untyped-call]
        text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = text.getvalue()
    return svg[svg.index("<svg") :].replace(*_FONTS)


def _draw(picture: Picture, sheet: Sheet) -> float:
    """Fill a sheet that is `_WIDTH` wide, and return the height in points that it must be given."""
    axes = sheet.add_axes((0, 0, 1, 1))
    plot_height, is_bars = _PLOTS[type(picture)](picture, axes), isinstance(picture, Bars)
    legend_height = _add_legend(picture, axes, sheet) if isinstance(picture, Figure) else 0
    left = _RIGHT if is_bars else _LEFT
    foot = legend_height + 8 + _LINE * bool(picture.x_label)
    bottom = foot + (0 if is_bars else _tick_height(axes))
    height = bottom + plot_height + _TOP
    axes.set_position(
        (left / _WIDTH, bottom / height, 1 - (left + _RIGHT) / _WIDTH, plot_height / height)
    )
    title = shortened(picture.title, 72)
    size = min(14, (_WIDTH - 16) / (0.64 * len(title) or 1))
    sheet.text(8 / _WIDTH, 1 - 20 / height, title, color=_INK, size=size, weight="bold")
    middle = (left + _WIDTH - _RIGHT) / 2 / _WIDTH
    sheet.text(middle, (legend_height + 10) / height, printable(picture.x_label), ha="center")
    place = 14 / _WIDTH, (bottom + plot_height / 2) / height
    sheet.text(*place, printable(picture.y_label), rotation=90, ha="center", va="center")
    return height


def _tick_height(axes: Axes) -> float:
    if axes.xaxis.majorTicks[0].label1.get_rotation() == 0:
        return _LINE + 3
    return 8 + _CHARACTER * max(len(label.get_text()) for label in axes.get_xticklabels())


def _add_legend(figure: Figure, axes: Axes, sheet: Sheet) -> float:
    """Set it at the foot of the sheet in as many columns as fit, and return its height."""
    named = [
        (line, shortened(series.label, 64))
        for line, series in zip(axes.lines, figure.series, strict=True)
        if series.label and series.style != "faint"
    ]
    if len(figure.series) < 2 or not named:
        return 0
    lines, labels = zip(*named, strict=True)
    column_width = 42 + 0.9 * _CHARACTER * max(map(len, labels))
    num_columns = max(1, int(_WIDTH / column_width))
    sheet.legend(
        lines,
        labels,
        loc="lower center",
        ncols=num_columns,
        fontsize=_FONT_SIZE * min(1, _WIDTH / column_width),
        frameon=False,
        columnspacing=1.2,
        handletextpad=0.5,
        borderaxespad=0.1,
    )
    return 4 + _LINE * math.ceil(len(labels) / num_columns)
