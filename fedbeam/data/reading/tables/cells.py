"""What the cells of a table mean: numbers, words for "no reading", and times."""

import re
import unicodedata

import numpy as np
import polars as pl

from fedbeam.ndarrays import Array

# "<-140" is how a scanner says that a beam was below its floor.
NO_READING = (
    r"(?i)^(?:#?n/?a|n\.a\.|<na>|-?nan(?:\(ind\))?|null|none|nil|missing|unknown|unavailable|invalid|"
    r"no[ _]?(?:signal|data|reading)|not (?:available|heard|detected|measured)|"
    r"[-\u2013\u2014?.]{0,4}|n/?d|\\n|<\s*-?[\d.,]+)$"
)
# Pairs of a pattern and its replacement, which bring a number into the form that Python writes.
_SPELLINGS = (
    (r"^[\u2212\u2013]", "-"),
    (r"e\u2212", "e-"),
    (r"∞", "inf"),
    (r"\s*dbm?$", ""),
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-${1}${2}"),
    (r"(\d)[ '](\d{3})\b", "${1}${2}"),
)
_THOUSANDS = r"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{point}\d+)?$"
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", "")


def number(cell: str) -> float | complex | None:
    """Read one cell as a number, well enough to tell a row of data from a row of names."""
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement.replace("${", r"\g<").replace("}", ">"), text)
    if "," in text:  # Of several marks, all but the last group the thousands.
        text = re.sub(r"[.,](?=\d{3}[.,])", "", text).replace(",", ".")
    try:
        if re.search(r"[\d.]\s*[ij]\)?$", text):
            return complex(text.replace(" ", "").replace("+-", "-").replace("i", "j"))
        return None if "_" in text else float(text)
    except ValueError:
        return None


def is_no_reading(cell: str) -> bool:
    return re.match(NO_READING, cell.strip()) is not None


def numbers(column: pl.Series, decimal_comma: bool = False) -> tuple[pl.Series, pl.Series]:
    """Return a column as floats, null where it has none, and a mask of the cells not understood.

    A comma is a decimal point if the file's separator or another cell shows that it is.
    Otherwise `1,234` is not understood, as it could be either.
    """
    if column.dtype.is_numeric():
        return column, pl.repeat(False, len(column), eager=True)
    column = column.cast(pl.String)
    values = column.cast(pl.Float64, strict=False)
    odd = column.filter(values.is_null()).drop_nulls().unique()
    if odd.str.contains(",", literal=True).any():  # Then 1.234 may not be what it seems.
        odd = column.drop_nulls().unique()
    text = odd.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    unread = odd.filter(~text.str.contains(NO_READING))
    for pattern, replacement in _SPELLINGS:
        text = text.str.replace_all(pattern, replacement)
    parsed = _with_decimal_point(text, decimal_comma).cast(pl.Float64, strict=False)
    if len(odd):
        values = column.replace_strict(odd, parsed, default=values, return_dtype=pl.Float64)
    return values, values.is_null() & column.is_in(unread.implode()).fill_null(False)


def _with_decimal_point(text: pl.Series, decimal_comma: bool) -> pl.Series:
    has_comma = text.str.contains(r"\d,\d")
    commas_group = text.str.contains(_THOUSANDS.format(mark=",", point="."))
    if (has_comma & ~commas_group).any() or (decimal_comma and has_comma.any()):
        points_group = text.str.contains(_THOUSANDS.format(mark=".", point=","))
        plain = text.str.replace_all(".", "", literal=True).zip_with(points_group, text)
        return plain.str.replace(",", ".", literal=True)
    if text.str.contains(r"\d\.\d|,.*,").any():
        return text.str.replace_all(",", "", literal=True).zip_with(commas_group, text)
    return text


def seconds(cells: pl.Series | list[str]) -> Array | None:
    """Return dates as seconds since 1970, and clock times as seconds since midnight.

    Returns None unless they can be read in just one way. A date with no zone is taken as UTC.
    """
    column = pl.Series(cells)
    if isinstance(column.dtype, pl.Duration):
        return (column.dt.total_microseconds() / 1e6).to_numpy()
    text = column.cast(pl.String).str.strip_chars().str.replace(r"(\d)T(\d)", "${1} ${2}")
    text = text.str.replace(r"(:\d\d),(\d)", "${1}.${2}").str.replace(r" ?(Z|UTC)$", "")
    # Excel gives a clock time the date on which its calendar begins.
    text = text.str.replace(r"^(?:1899-12-3\d )?(\d\d?:\d\d)", "1970-01-01 ${1}")
    text = text.set(~text.str.contains(r"\d").fill_null(False), None)
    readings = []
    for date in _DATES:
        fits = [clock for clock in _CLOCKS if _parse(text.drop_nulls()[:50], date + clock).count()]
        parsed = pl.select(pl.coalesce(None, *(_parse(text, date + clock) for clock in fits)))
        if fits and parsed.to_series().count() == text.count():
            readings.append(parsed.to_series().dt.epoch("us").to_numpy() / 1e6)
    # Day first or month first makes no difference to a log of one day.
    spans = {float(np.nanmax(each) - np.nanmin(each)) // 1 for each in readings}
    return readings[0] if len(spans) == 1 else None


def _parse(text: pl.Series, form: str) -> pl.Series:
    parsed = text.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
    return parsed.set(parsed.dt.year().fill_null(0) < 1900, None)  # 01/02/24 is not in the year 1.
