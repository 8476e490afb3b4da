"""What a page is made of, as plain data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedbeam.report.figures import Picture

_MAX_SHOWN_ROWS = 120


@dataclass(frozen=True, kw_only=True)
class Table:
    """Its columns are the keys of its rows. It is also saved as `stem`.csv, with every digit.

    Attributes:
        formats: a format such as ".1%" for a column's numbers. Otherwise a float gets four digits.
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
        usual = ",.0f" if isinstance(value, int) or abs(value) >= 1000 else "#.4g"
        return format(value, self.formats.get(column, usual))


Block = Picture | Table | str
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """Figures stand two abreast where there is room; tables and paragraphs take the whole width."""

    title: str
    blocks: Sequence[Block]
