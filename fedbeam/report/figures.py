"""Figures as plain data. Every string is shown as it is: none is markup or a formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedbeam.ndarrays import FloatArray
from fedbeam.report.spreadsheet import Row


@dataclass(frozen=True, kw_only=True)
class Series:
    """One line of a `Figure`.

    Attributes:
        x: numbers; or names, which are set out evenly in the order in which they first appear.
        y: None leaves a gap.
        interval: half-widths, drawn as y ± interval.
        style: "dashed" for baselines, and "level" for one with no points to mark; "points" or
            "rings" for no line; "faint" for one of a crowd, which the legend leaves out.
        colour: any word. Series with the same one share a colour; by default, it is the label.
        notes: a remark for each point, or "", written at the foot of the plot.
    """

    label: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    interval: Sequence[float | None] | None = None
    style: Literal["solid", "dashed", "level", "points", "rings", "faint"] = "solid"
    colour: str | None = None
    notes: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Picture:
    """What every kind of figure has. It is saved as `stem`.svg and `stem`.csv."""

    stem: str
    title: str
    caption: str = ""
    x_label: str = ""
    y_label: str = ""

    def rows(self) -> list[Row]:
        """Return the numbers that are drawn."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Figure(Picture):
    """Lines. A limit of None follows the data."""

    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    y_limits: tuple[float | None, float | None] = (None, None)

    def rows(self) -> list[Row]:
        return [
            {"series": series.label, self.x_label or "x": x, self.y_label or "y": y}
            | ({} if series.interval is None else {"interval": series.interval[index]})
            | ({} if series.notes is None else {"note": series.notes[index]})
            for series in self.series
            for index, (x, y) in enumerate(zip(series.x, series.y, strict=True))
        ]


@dataclass(frozen=True)
class Bar:
    """`text` stands at the bar's end, in place of the value. Baselines are grey."""

    label: str
    value: float
    text: str = ""
    is_baseline: bool = False


@dataclass(frozen=True, kw_only=True)
class Bars(Picture):
    """Level bars from zero, the first on top."""

    bars: Sequence[Bar]

    def rows(self) -> list[Row]:
        return [{"name": bar.label, self.x_label or "value": bar.value} for bar in self.bars]


@dataclass(frozen=True, kw_only=True)
class Map(Picture):
    """Dots at `places` [rows, 2], coloured from 0 to `top`, over grey dots at `backdrop`."""

    places: FloatArray
    values: FloatArray
    backdrop: FloatArray
    value_label: str
    top: float

    def rows(self) -> list[Row]:
        return [
            {"x": x, "y": y, self.value_label: value}
            for (x, y), value in zip(self.places.tolist(), self.values.tolist(), strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Patterns(Picture):
    """Beams' linear `gains` [beams, elevations, azimuths]: ridges at one elevation, else tiles."""

    gains: FloatArray
    azimuths_deg: FloatArray
    elevations_deg: FloatArray

    def rows(self) -> list[Row]:
        return [
            {"elevation_deg": elevation, "azimuth_deg": azimuth}
            | {f"gain_{n}": gain for n, gain in enumerate(self.gains[:, row, column].tolist())}
            for row, elevation in enumerate(self.elevations_deg.tolist())
            for column, azimuth in enumerate(self.azimuths_deg.tolist())
        ]
