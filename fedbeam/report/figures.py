"""What a page is made of, as plain data. Every string is shown as it is: none is markup."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fedbeam.ndarrays import FloatArray
from fedbeam.report.spreadsheet import Row

_MAX_SHOWN_ROWS = 120


@dataclass(frozen=True, kw_only=True)
class Series:
    """One line of a `Figure`.

    Attributes:
        x: numbers; or names, which are set out evenly in the order in which they first appear.
        y: None leaves a gap.
        interval: half-widths, drawn as y ± interval.
        style: "dashed" for baselines, and "level" for one with no points to mark; "points" or
            "rings" for no line; "mark" for grey points of a shape of their own; "faint" for one of
            a crowd, which the legend leaves out.
        colour: any word. Series with the same one share a colour; by default, it is the label.
        notes: a remark for each point, or "", written at the foot of the plot.
    """

    label: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    interval: Sequence[float | None] | None = None
    style: Literal["solid", "dashed", "level", "points", "rings", "mark", "faint"] = "solid"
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
    """A plot of lines or points. A limit of None follows the data.

    Attributes:
        linear_below: an x and a y. The axes are logarithmic above these, so they can show 0.
    """

    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    linear_below: tuple[float, float] | None = None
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
    """One bar. `text` stands at its end, in place of the value. Baselines are grey."""

    label: str
    value: float
    text: str = ""
    is_baseline: bool = False


@dataclass(frozen=True, kw_only=True)
class Bars(Picture):
    """Horizontal bars from zero, the first on top."""

    bars: Sequence[Bar]

    def rows(self) -> list[Row]:
        return [{"name": bar.label, self.x_label or "value": bar.value} for bar in self.bars]


@dataclass(frozen=True, kw_only=True)
class Map(Picture):
    """Squares with their lower left `corners_m` [squares, 2], coloured from 0 to `top`."""

    side_m: float
    corners_m: FloatArray
    values: FloatArray
    value_label: str
    top: float

    def rows(self) -> list[Row]:
        return [
            {"x_m": x, "y_m": y, "side_m": self.side_m, self.value_label: value}
            for (x, y), value in zip(self.corners_m.tolist(), self.values.tolist(), strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Patterns(Picture):
    """Beam patterns, from their linear `gains` [beams, elevations, azimuths]."""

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


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table whose columns are its rows' keys. It is also saved as `stem`.csv, with every digit.

    Attributes:
        formats: a format such as ".1%" for a column's floats. Otherwise they get four digits.
        strong_rows: the places of the rows to emphasise.
        is_folded: whether the reader has to open it.
        is_narrow: whether it may stand beside a figure.
    """

    stem: str
    title: str
    rows: Sequence[Mapping[str, Any]]
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    strong_rows: Collection[int] = ()
    is_folded: bool = False
    is_narrow: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row))

    @property
    def shown_rows(self) -> Sequence[Mapping[str, Any]]:
        return self.rows[:_MAX_SHOWN_ROWS]

    @property
    def numeric_columns(self) -> set[str]:
        return {key for row in self.shown_rows for key in row if isinstance(row[key], int | float)}

    def cell(self, row: Mapping[str, Any], column: str) -> str:
        value = row.get(column)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, int | float):
            return "" if value is None else str(value)
        if isinstance(value, int):
            return f"{value:,}"
        usual = ",.0f" if abs(value) >= 1000 else "#.4g"
        return format(value, self.formats.get(column, usual))


Block = Picture | Table | str
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """A titled part of a page. Figures stand two abreast; tables and paragraphs take its width."""

    title: str
    blocks: Sequence[Block]
