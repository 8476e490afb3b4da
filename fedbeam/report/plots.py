"""Draws lines and bars. Each function returns the height, in points, that it needs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fedbeam.report.figures import Bars, Figure, Series
from fedbeam.report.words import compact, shortened

# Neighbours differ in lightness too, for readers with weak colour vision.
COLOURS = ("#1668b8", "#e0701a", "#1a9a77", "#b5458f", "#6f55c4", "#c9a000", "#3fb0d8", "#8a5a3c")
GREY = "#9aa3ad"
PLOT_WIDTH, _LINES_HEIGHT, _BAR_HEIGHT = 340, 180, 41
_MAX_MARKED_POINTS = 25
_MAX_LEVEL_CHARACTERS = 50
_MAX_NAMED_TICKS = 30
_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 1.9, "zorder": 3},
    "dashed": {"linewidth": 1.4, "linestyle": (0, (4, 2)), "markerfacecolor": "white"},
    "level": {"linewidth": 1.4, "linestyle": (0, (4, 2)), "marker": ""},
    "rings": {"linestyle": "none", "marker": "o", "markersize": 8, "markerfacecolor": "none"},
    "points": {"linestyle": "none", "marker": "o", "markersize": 5, "zorder": 3},
    "faint": {"linewidth": 0.8, "alpha": 0.4, "marker": "", "zorder": 1.8},
}


def plot_lines(figure: Figure, axes: Axes) -> float:
    names = list(dict.fromkeys(x for each in figure.series for x in each.x if isinstance(x, str)))
    hues = list(dict.fromkeys(each.colour or each.label for each in figure.series))
    has_intervals = any(series.interval is not None for series in figure.series)
    for series in figure.series:
        hue = hues.index(series.colour or series.label)
        # Intervals at the same name would hide each other.
        aside = 0.3 * ((hue + 0.5) / len(hues) - 0.5) * has_intervals
        places = [names.index(x) + aside if isinstance(x, str) else x for x in series.x]
        _line(axes, series, places, COLOURS[hue % len(COLOURS)])
    axes.set(xscale="log" if figure.log_x else "linear", yscale="log" if figure.log_y else "linear")
    axes.set_ylim(*figure.y_limits)
    number_ticks(axes.yaxis, [y for series in figure.series for y in series.y])
    if names:
        _name(axes, names)
    else:
        number_ticks(axes.xaxis, [x for series in figure.series for x in series.x])
    axes.grid(axis="y")
    return _LINES_HEIGHT


def _line(axes: Axes, series: Series, places: list[float], colour: str) -> None:
    y, is_marked = np.array(series.y, dtype=float), len(places) <= _MAX_MARKED_POINTS
    style: dict[str, Any] = {"marker": "o" * is_marked, "markersize": 4, **_STYLES[series.style]}
    axes.plot(places, y, color=colour, **style)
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


def plot_bars(bars: Bars, axes: Axes) -> float:
    """Each name stands above its bar, where it has the whole width."""
    values = [bar.value for bar in bars.bars]
    colours = [GREY if bar.is_baseline else COLOURS[0] for bar in bars.bars]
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


def number_ticks(axis: Axis, values: Sequence[Any] = (), most: int = 6) -> None:
    """Few ticks, since each takes a millisecond to draw."""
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


def _name(axes: Axes, names: list[str]) -> None:
    places = range(0, len(names), math.ceil(len(names) / _MAX_NAMED_TICKS))
    shown = [shortened(names[place], 24) for place in places]
    is_long = len(shown) * (1 + max(map(len, shown))) > _MAX_LEVEL_CHARACTERS
    axes.set_xticks(places, shown, rotation=90 * is_long)
    axes.set_xlim(-0.5, len(names) - 0.5)
