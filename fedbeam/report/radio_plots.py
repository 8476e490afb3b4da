"""Draws maps and beam patterns. Each function returns the height, in points, that it needs."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm

from fedbeam.ndarrays import FloatArray
from fedbeam.report.figures import Map, Patterns
from fedbeam.report.plots import COLOURS, PLOT_WIDTH, number_ticks
from fedbeam.report.words import compact

_LOSS = LinearSegmentedColormap.from_list("loss", [COLOURS[0], "#59b8c9", "#f4b942", "#c4261d"])
_MAP_HEIGHT, _KEY_SHARE = 240, 0.14
_RIDGE_HEIGHT, _TILES_ACROSS = 30, 4


def plot_map(picture: Map, axes: Axes) -> float:
    """The dots become a bitmap, so that the file's size does not grow with their number."""
    (x, y), (grey_x, grey_y) = picture.places.T, picture.backdrop.T
    axes.scatter(
        grey_x, grey_y, s=12, color="#e4e8ec", linewidths=0, antialiased=False, rasterized=True
    )
    dots = axes.scatter(
        x,
        y,
        c=picture.values,
        s=min(30, max(6, 400 / math.sqrt(len(picture.places)))),
        cmap=_LOSS,
        norm=PowerNorm(0.5, 0, picture.top),
        linewidths=0,
        rasterized=True,
    )
    _frame(axes, np.vstack([picture.places, picture.backdrop]))
    ticks = [picture.top * share for share in (0, 0.05, 0.25, 0.5, 1)]
    key = axes.figure.colorbar(dots, cax=axes.inset_axes((0.885, 0.1, 0.03, 0.72)))
    key.set_ticks(ticks, labels=[*map(compact, ticks[:-1]), f"{compact(picture.top)}+"])
    key.ax.set_frame_on(False)
    key.ax.tick_params(length=0)
    axes.text(1.02, 0.86, picture.value_label, transform=axes.transAxes, ha="right")
    return _MAP_HEIGHT


def _frame(axes: Axes, places: FloatArray) -> None:
    """Give both axes one scale, and leave room on the right for the key."""
    low, high = places.min(axis=0), places.max(axis=0)
    room = np.array([PLOT_WIDTH * (1 - _KEY_SHARE), _MAP_HEIGHT])
    scale = 1.05 * ((high - low) / room).max() or 1 / _MAP_HEIGHT
    left, bottom = (low + high - scale * room) / 2
    axes.set(xlim=(left, left + scale * PLOT_WIDTH), ylim=(bottom, bottom + scale * _MAP_HEIGHT))
    number_ticks(axes.xaxis, most=4)
    number_ticks(axes.yaxis, most=4)
    for label in axes.get_yticklabels():  # Degrees of longitude are too long to lie level.
        label.set(rotation=90, va="center")


def plot_patterns(picture: Patterns, axes: Axes) -> float:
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
    return num_rows * PLOT_WIDTH / _TILES_ACROSS
