"""Figures as SVG. The layout is reckoned here: matplotlib's own would draw everything twice."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure as Sheet
from matplotlib.figure import FigureBase

from fedbeam.files import replacing
from fedbeam.run.report.figures import Bars, Figure, Picture
from fedbeam.run.report.plots import plot
from fedbeam.run.report.spreadsheet import write_csv
from fedbeam.run.report.words import printable, shortened

_INK, _SOFT_INK, _RULE = "#1c2530", "#4d5966", "#e3e7ec"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A $ in a name is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbeam",
    "svg.image_inline": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 11,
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
WIDTH, _PLOT_HEIGHT, _BAR_HEIGHT = 420, 180, 36
_LEFT, _RIGHT, _TOP, _LINE, _CHARACTER = 62, 14, 36, 17, 6.6


def save_figure(picture: Picture, folder: Path) -> str:
    """Write `stem`.svg and `stem`.csv into `folder`, and return the SVG."""
    with styled():
        sheet = Sheet()
        sheet.set_size_inches(WIDTH / 72, draw(picture, sheet) / 72)
        svg = as_svg(sheet)
    with replacing(folder / f"{picture.stem}.svg", sync=False) as file:
        file.write(svg.encode())
    write_csv(folder / f"{picture.stem}.csv", picture.rows())
    return svg


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "Data has no positive values")
        yield


def as_svg(sheet: Sheet) -> str:
    text = io.StringIO()
    FigureCanvasSVG(sheet).print_svg(  # type: ignore[no-untyped-call]
        text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = text.getvalue()
    return svg[svg.index("<svg") :].replace(*_FONTS)


def draw(picture: Picture, sheet: FigureBase) -> float:
    """Fill a sheet that is `WIDTH` wide, and return the height in points that it must be given."""
    axes = sheet.add_axes((0, 0, 1, 1))
    plot(picture, axes)
    is_bars = isinstance(picture, Bars)
    plot_height = _BAR_HEIGHT * len(picture.bars) if isinstance(picture, Bars) else _PLOT_HEIGHT
    legend_height = _add_legend(picture, axes, sheet) if isinstance(picture, Figure) else 0
    left = _RIGHT if is_bars else _LEFT
    foot = legend_height + 8 + _LINE * bool(picture.x_label)
    bottom = foot + (0 if is_bars else _tick_height(axes))
    height = bottom + plot_height + _TOP
    axes.set_position(
        (left / WIDTH, bottom / height, 1 - (left + _RIGHT) / WIDTH, plot_height / height)
    )
    title = shortened(picture.title, 60)
    sheet.text(8 / WIDTH, 1 - 20 / height, title, color=_INK, size=13, weight="bold")
    middle = (left + WIDTH - _RIGHT) / 2 / WIDTH
    sheet.text(middle, (legend_height + 10) / height, printable(picture.x_label), ha="center")
    place = 14 / WIDTH, (bottom + plot_height / 2) / height
    sheet.text(*place, printable(picture.y_label), rotation=90, ha="center", va="center")
    return height


def _tick_height(axes: Axes) -> float:
    if axes.xaxis.majorTicks[0].label1.get_rotation() == 0:
        return _LINE + 3
    return 8 + _CHARACTER * max(len(label.get_text()) for label in axes.get_xticklabels())


def _add_legend(figure: Figure, axes: Axes, sheet: FigureBase) -> float:
    """Set it at the foot of the sheet in as many columns as fit, and return its height."""
    named = [
        (line, shortened(series.label, 64))
        for line, series in zip(axes.lines, figure.series, strict=True)
        if series.label and series.style != "faint"
    ]
    if len(figure.series) < 2 or not named:
        return 0
    lines, labels = zip(*named, strict=True)
    num_columns = max(1, int(WIDTH / (38 + 0.9 * _CHARACTER * max(map(len, labels)))))
    options = {"columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0.1}
    sheet.legend(lines, labels, loc="lower center", ncols=num_columns, frameon=False, **options)
    return 4 + _LINE * math.ceil(len(labels) / num_columns)
