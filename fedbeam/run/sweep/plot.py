"""A sweep's table as a picture."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedbeam.files import replacing
from fedbeam.run.sweep.table import SCORES, Row

_STYLE = {
    "text.parse_math": False,  # A $ in a file's name is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbeam",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MAX_LEVEL_CHARACTERS = 60


def write_plot(path: Path, rows: Sequence[Row], varied: Sequence[str], measure: str) -> None:
    """The first varied setting runs along the axis; each combination of the others is a line."""
    along, lines = varied[0] if varied else "", dict[str, list[Row]]()
    for row in rows:
        label = ", ".join(f"{key} {row[f'set_{key}']}" for key in varied[1:]) or "model"
        lines.setdefault(label, []).append(row)
    ticks = [row.get(f"set_{along}", "") for row in next(iter(lines.values()))]
    with matplotlib.rc_context(_STYLE), replacing(path) as file:  # type: ignore[arg-type]
        figure = Figure(figsize=(7, 4.2))
        axes = figure.add_subplot(xlabel=along, xlim=(-0.5, len(ticks) - 0.5))
        for number, (label, line) in enumerate(lines.items()):
            aside = 0.3 * ((number + 0.5) / len(lines) - 0.5)
            places = [place + aside for place in range(len(line))]
            _draw(axes, places, line, measure, label, f"C{number}")
            _mark_missing(axes, places, line, f"C{number}")
        is_long = sum(map(len, ticks)) > _MAX_LEVEL_CHARACTERS
        axes.set_xticks(range(len(ticks)), ticks, rotation=90 * is_long)
        axes.set_ylabel(f"{'test ' * (measure in SCORES)}{measure}: mean and 95% interval")
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})


def _draw(
    axes: Axes, places: list[float], line: list[Row], measure: str, label: str, colour: str
) -> None:
    def column(key: str) -> list[float]:
        return [math.nan if row.get(key) is None else row[key] for row in line]

    means, half_widths = column(measure), column(f"{measure}_ci95")
    axes.errorbar(places, means, half_widths, fmt="o-", capsize=3, color=colour, label=label)
    if names := sorted({row["baseline"] for row in line if f"baseline_{measure}" in row}):
        title = f"{' or '.join(names).replace('_', ' ')} (no learning,\nno more measurements)"
        axes.plot(places, column(f"baseline_{measure}"), "x:", color=colour, label=title)


def _mark_missing(axes: Axes, places: list[float], line: list[Row], colour: str) -> None:
    """A mean over the surviving seeds flatters, so say where some are missing."""
    for place, row in zip(places, line, strict=True):
        if notes := [f"{row[status]} {status}" for status in ("diverged", "failed") if row[status]]:
            at_foot = axes.get_xaxis_transform()
            axes.text(place, 0.02, ", ".join(notes), transform=at_foot, rotation=90, color=colour)
