"""Draws figures as SVG. Each `_plot_` function returns the height, in points, that it needs."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure as Sheet
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from fedbeam.files import replacing
from fedbeam.report.figures import Bars, Figure, Map, Patterns, Picture, Series
from fedbeam.report.spreadsheet import write_csv
from fedbeam.report.words import compact, printable, shortened

_INK, _SOFT_INK, _RULE = "#1c2530", "#4d5966", "#e3e7ec"
_FONT_SIZE = 12
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A $ in a name is no formula.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbeam",
    "svg.image_inline": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": _FONT_SIZE,
    "axes.edgecolor": "#aab2bb",
    "axes.axisbelow": True,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.constrained_layout.h_pad": 0.06,
    "grid.color": _RULE,
    "ytick.left": False,
    **{f"axes.spines.{side}": False for side in ("left", "top", "right")},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _SOFT_INK),
}
# Text is laid out in the one font that matplotlib always has, and shown in a narrower one.
_FONTS = ("'DejaVu Sans', sans-serif", "system-ui, 'Helvetica Neue', Arial, sans-serif")
# In points. At this width, the text can still be read on a phone.
_WIDTH, _TITLE_HEIGHT, _LINE, _CHARACTER = 422, 44, 18, 7.2
_LINES_HEIGHT, _BAR_HEIGHT, _MAP_HEIGHT, _RIDGE_HEIGHT, _TILE_HEIGHT = 180, 37, 240, 30, 85
_BITMAP_DPI = 144
_STYLE_LOCK = threading.Lock()  # matplotlib keeps one style for all threads.
# Neighbours differ in lightness too, for readers with weak colour vision.
COLOURS = ("#1668b8", "#e0701a", "#1a9a77", "#b5458f", "#6f55c4", "#c9a000", "#3fb0d8", "#8a5a3c")
_GREY = "#9aa3ad"
_MAX_MARKED_POINTS = 25
_MAX_LEVEL_CHARACTERS = 50
_MAX_NAMED_TICKS = 30
_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 1.9, "zorder": 3},
    "dashed": {"linewidth": 1.4, "linestyle": (0, (4, 2)), "markerfacecolor": "white"},
    "level": {"linewidth": 1.4, "linestyle": (0, (4, 2)), "marker": ""},
    "rings": {"linestyle": "none", "marker": "o", "markersize": 10, "markerfacecolor": "none"},
    "points": {"linestyle": "none", "marker": "o", "markersize": 7, "zorder": 3},
    "mark": {"linestyle": "none", "markersize": 7.5, "color": _SOFT_INK, "markerfacecolor": "none"},
    "faint": {"linewidth": 0.8, "alpha": 0.4, "marker": "", "zorder": 1.8},
}
_MARKS = "sD^v<>pPX*h"
_LOSS = LinearSegmentedColormap.from_list("loss", [COLOURS[0], "#59b8c9", "#f4b942", "#c4261d"])
_TILES_ACROSS = 4


def save_figure(picture: Picture, folder: Path) -> str:
    """Write `stem`.svg and `stem`.csv into `folder`, and return the SVG."""
    svg = as_svg(picture)
    with replacing(folder / f"{picture.stem}.svg", sync=False) as file:
        file.write(svg.encode())
    write_csv(folder / f"{picture.stem}.csv", picture.rows())
    return svg


@contextmanager
def drawn(picture: Picture) -> Iterator[Sheet]:
    """Yield the picture as a matplotlib figure, which is to be saved before the block ends."""
    with _STYLE_LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "Data has no positive values")
        sheet = Sheet(dpi=_BITMAP_DPI, layout="constrained")
        sheet.set_size_inches(_WIDTH / 72, _draw(picture, sheet) / 72)
        yield sheet


def as_svg(picture: Picture) -> str:
    text = io.StringIO()
    with drawn(picture) as sheet:
        FigureCanvasSVG(sheet).print_svg(  # type: ignore[no-untyped-call]
            text, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()
    return svg[svg.index("<svg") :].replace(*_FONTS)


def _draw(picture: Picture, sheet: Sheet) -> float:
    """Fill a sheet that is `_WIDTH` wide, and return the height in points that it must be given."""
    axes = sheet.add_subplot()
    height = _TITLE_HEIGHT + _PLOTS[type(picture)](picture, axes)
    title = shortened(picture.title, 72)
    size = min(14, (_WIDTH - 16) / (0.64 * len(title) or 1))
    sheet.suptitle(title, x=8 / _WIDTH, ha="left", color=_INK, size=size, weight="bold")
    axes.set(xlabel=printable(picture.x_label), ylabel=printable(picture.y_label))
    if isinstance(picture, Figure):
        height += _add_legend(picture, axes, sheet)
    return height + 2 * _LINE if picture.x_label else height


def _add_legend(figure: Figure, axes: Axes, sheet: Sheet) -> float:
    """Set the legend at the foot of the sheet in as many columns as fit, and return its height."""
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
        loc="outside lower center",
        ncols=num_columns,
        fontsize=_FONT_SIZE * min(1, _WIDTH / column_width),
        frameon=False,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    return 4 + _LINE * math.ceil(len(labels) / num_columns)


def _plot_lines(figure: Figure, axes: Axes) -> float:
    names = list(dict.fromkeys(x for each in figure.series for x in each.x if isinstance(x, str)))
    marks = [each.label for each in figure.series if each.style == "mark"]
    hues = list(dict.fromkeys(s.colour or s.label for s in figure.series if s.style != "mark"))
    has_intervals = any(series.interval is not None for series in figure.series)
    for series in figure.series:
        if series.style == "mark":
            marker = _MARKS[marks.index(series.label) % len(_MARKS)]
            axes.plot(series.x, np.array(series.y), marker=marker, **_STYLES["mark"])
            continue
        hue = hues.index(series.colour or series.label)
        # Intervals at the same name would hide each other.
        aside = 0.3 * ((hue + 0.5) / len(hues) - 0.5) if has_intervals else 0
        places = [names.index(x) + aside if isinstance(x, str) else x for x in series.x]
        _line(axes, series, places, COLOURS[hue % len(COLOURS)])
    if figure.linear_below:
        return _log_axes_with_zero(axes, *figure.linear_below)
    axes.set(xscale="log" if figure.log_x else "linear", yscale="log" if figure.log_y else "linear")
    axes.set_ylim(*figure.y_limits)
    _number_ticks(axes.yaxis, [y for series in figure.series for y in series.y])
    axes.grid(axis="y")
    if names:
        return _LINES_HEIGHT + _name_ticks(axes, names)
    _number_ticks(axes.xaxis, [x for series in figure.series for x in series.x])
    return _LINES_HEIGHT


def _log_axes_with_zero(axes: Axes, first_x: float, first_y: float) -> float:
    axes.set_xscale("symlog", linthresh=first_x, linscale=0.3)
    axes.set_yscale("symlog", linthresh=first_y, linscale=0.4)
    axes.autoscale_view()
    for axis, first in ((axes.xaxis, first_x), (axes.yaxis, first_y)):
        ticks = np.outer(10.0 ** np.arange(-2, 5), (1, 2, 5)).ravel()
        axis.set_major_locator(FixedLocator([0, *ticks[ticks >= first]]))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(lambda value, _: compact(value))
    axes.set_xlim(left=-0.15 * first_x)
    lowest = axes.dataLim.ymin / 2.5  # So at least one tick is in sight.
    axes.set_ylim(bottom=lowest if lowest > first_y else -0.15 * first_y)
    axes.grid()
    return 1.5 * _LINES_HEIGHT


def _line(axes: Axes, series: Series, places: list[float], colour: str) -> None:
    y, is_marked = np.array(series.y, dtype=float), len(places) <= _MAX_MARKED_POINTS
    style: dict[str, Any] = {"marker": "o" if is_marked else "", "markersize": 4}
    axes.plot(places, y, color=colour, **style | _STYLES[series.style])
    if series.interval is not None:
        reach = np.array(series.interval, dtype=float)
        if is_marked:
            axes.vlines(places, y - reach, y + reach, color=colour, linewidth=1.1)
        else:
            axes.fill_between(places, y - reach, y + reach, color=colour, alpha=0.15, linewidth=0)
    for place, note in zip(places, series.notes or (), strict=False):
        if note:
            at_foot = axes.get_xaxis_transform()
            axes.text(place, 0.02, note, transform=at_foot, rotation=90, color=colour, ha="center")


def _plot_bars(bars: Bars, axes: Axes) -> float:
    """Each name stands above its bar, where it has the whole width."""
    values = [bar.value for bar in bars.bars]
    colours = [_GREY if bar.is_baseline else COLOURS[0] for bar in bars.bars]
    axes.barh(range(len(values)), values, height=0.42, color=colours)
    for place, bar in enumerate(bars.bars):
        axes.text(0, place - 0.29, shortened(bar.label, 56))
        text = bar.text or compact(bar.value)
        axes.annotate(
            text, (bar.value, place), (4, 0), textcoords="offset points", va="center_baseline"
        )
    axes.set(xlim=(0, 1.2 * max(values, default=0) or 1), ylim=(len(values) - 0.6, -0.7))
    axes.set(xticks=[], yticks=[])
    axes.spines["bottom"].set_visible(False)
    return _BAR_HEIGHT * len(values)


def _number_ticks(axis: Axis, values: Sequence[Any] = (), most: int = 6) -> None:
    """Give the axis only a few ticks, since each takes a millisecond to draw."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high > 5 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=8))
    else:
        is_whole = len(values) > 0 and all(isinstance(value, int) for value in values)
        axis.set_major_locator(
            MaxNLocator(most, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1)
        )
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: compact(value, 7))


def _name_ticks(axes: Axes, names: list[str]) -> float:
    """Label the x axis with names, and return the height that they need beyond one line."""
    places = range(0, len(names), math.ceil(len(names) / _MAX_NAMED_TICKS))
    shown = [shortened(names[place], 24) for place in places]
    is_long = len(shown) * (1 + max(map(len, shown))) > _MAX_LEVEL_CHARACTERS
    axes.set_xticks(places, shown, rotation=90 if is_long else 0)
    axes.set_xlim(-0.5, len(names) - 0.5)
    return _CHARACTER * max(map(len, shown)) if is_long else 0


def _plot_map(picture: Map, axes: Axes) -> float:
    outlines = picture.corners_m[:, None] + picture.side_m * np.array(
        [[0, 0], [1, 0], [1, 1], [0, 1]]
    )
    colours = PowerNorm(0.5, 0, picture.top)
    squares = PolyCollection(list(outlines), array=picture.values, cmap=_LOSS, norm=colours)
    squares.set(edgecolor="white", linewidth=0.4)
    axes.add_collection(squares)
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()
    _number_ticks(axes.xaxis, most=4)
    _number_ticks(axes.yaxis, most=4)
    ticks = [picture.top * share for share in (0, 0.05, 0.25, 0.5, 1)]
    key = axes.figure.colorbar(squares, label=picture.value_label, shrink=0.8)
    key.set_ticks(ticks, labels=[*map(compact, ticks[:-1]), f"{compact(picture.top)}+"])
    key.ax.set_frame_on(False)
    key.ax.tick_params(length=0)
    return _MAP_HEIGHT


def _plot_patterns(picture: Patterns, axes: Axes) -> float:
    return _ridges(picture, axes) if len(picture.elevations_deg) == 1 else _tiles(picture, axes)


def _ridges(picture: Patterns, axes: Axes) -> float:
    """Heights are amplitudes, each beam's up to its own peak."""
    count, outline = len(picture.gains), np.pad(picture.azimuths_deg, 1, "edge")
    for number, gain in enumerate(picture.gains[:, 0]):
        foot, colour = count - 1 - number, COLOURS[number % len(COLOURS)]
        height = 0.95 * np.sqrt(gain / gain.max())
        axes.fill(outline, foot + np.pad(height, 1), color=colour, linewidth=0.3)
    axes.set(xlim=(-90, 90), ylim=(-0.1, count))
    axes.set_xticks(angles := range(-90, 91, 30), [f"{angle}°" for angle in angles])
    axes.set_yticks(np.arange(count)[::-1] + 0.35, map(str, range(count)))
    axes.grid(axis="x")
    return min(max(4, count), 11) * _RIDGE_HEIGHT


def _tiles(picture: Patterns, axes: Axes) -> float:
    num_rows = math.ceil(len(picture.gains) / _TILES_ACROSS)
    for number, gain in enumerate(picture.gains):
        row, left = divmod(number, _TILES_ACROSS)
        extent = (left + 0.03, left + 0.97, row + 0.97, row + 0.03)
        axes.imshow(
            np.sqrt(gain[::-1]), "magma", aspect="auto", interpolation="none", extent=extent
        )
        axes.text(left + 0.08, row + 0.2, str(number), color="white")
    axes.set(xlim=(0, _TILES_ACROSS), ylim=(num_rows, 0), xticks=[], yticks=[], frame_on=False)
    return num_rows * _TILE_HEIGHT


_PLOTS: dict[type, Callable[[Any, Axes], float]] = {
    Figure: _plot_lines,
    Bars: _plot_bars,
    Map: _plot_map,
    Patterns: _plot_patterns,
}
