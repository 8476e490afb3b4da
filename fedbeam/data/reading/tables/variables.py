"""Makes arrays of a table's columns. Only those that hold the data come out as numbers."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedbeam.data.reading import names
from fedbeam.data.reading.tables import cells, logs, roles
from fedbeam.data.reading.tables.roles import Role, Series
from fedbeam.data.reading.tables.sources import Table
from fedbeam.data.reading.variable import TEXT, Variable, unreadable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.settings.data import ReadSettings

_SAMPLE_ROWS = 100
_BLOCK_ROWS = 1 << 12


def table_variables(table: Table, settings: ReadSettings) -> list[Variable]:
    """Return the table's data, or each thing that could be, and its other columns as text."""
    if table.header is None or table.frame.width == 1:
        return [_bare_array(table)]
    header = table.header
    series = _listed_beams(header, settings) or roles.find_series(header)
    numbered = {column for each in series for column in each.columns}
    role: list[Role] = [
        "numbered" if column in numbered else roles.role_of(name)
        for column, name in enumerate(header)
    ]
    asked = {names.plain(name) for name in (settings.variable or "").split(",")}
    chosen = [each for each in series if each.name in asked] or roles.likeliest(series)
    # Beside many numbered columns, a `beam` and an `rsrp` are the serving beam's, and no long log.
    is_wide = any(len(each.columns) > (3 if each.rank > 1 else 5) for each in chosen)
    singles = [column for column in range(len(header)) if column not in numbered]
    if files := [column for column in singles if _lists_files(table, column, role[column])]:
        data = [_from_files(table, column) for column in files]
    elif log := not is_wide and logs.long_log(table, role, settings):
        table, *data = log
    else:
        data = [_from_series(table, each, series, role, settings) for each in chosen]
    used = {name for variable in data for name in variable.columns}
    others = [each for each in series if header[each.columns[0]] not in used]
    aside = [_text(table, each.name, each.columns) for each in others if each.rank or not files]
    rest = [c for c, name in enumerate(header) if name not in used and (c in singles or files)]
    taken = {variable.name for variable in data}
    variables = data + [
        replace(each, name=f"{each.name}_column") if each.name in taken else each
        for each in (*aside, *_other_columns(table, rest, settings))
    ]
    return [replace(each, left_out=(*table.left_out, *each.left_out)) for each in variables]


def _listed_beams(header: Sequence[str], settings: ReadSettings) -> list[Series]:
    """Return the columns that --beam-names lists, if it lists whole names."""
    listed = settings.beam_names or ()
    if not listed or not set(listed) <= set(header):
        return []
    return [Series("beam_power", tuple(map(header.index, listed)), listed)]


def _other_columns(table: Table, columns: list[int], settings: ReadSettings) -> Iterator[Variable]:
    header = table.header or []
    named = [name if column in columns else "" for column, name in enumerate(header)]
    if position := roles.position_columns(named, settings.read_rule == 1):
        yield _text(table, "position", position)
    times = [column for column in columns if names.is_time(header[column])]
    if times := [column for column in times if table.column(column).count()]:
        yield _time(table, times)
    for column in columns:
        name = _name(header[column])
        if column in position + times or not name or not table.column(column).count():
            continue
        if "loc" in names.words(name) and _lists_files(table, column, "power"):
            files = _from_files(table, column, may_lack=True)
            yield replace(
                files, name="position" if name.lower() == "unit2_loc" else name, dtype=TEXT
            )
        else:
            yield _text(table, name, [column])


def _name(written: str) -> str:
    return re.sub(r"[.,/]", "_", written)  # In a variable's name these stand for nesting and pairs.


def _variable(table: Table, name: str, columns: Sequence[int], **fields: Any) -> Variable:
    written = tuple(table.header[column] for column in columns) if table.header else ()
    fields.setdefault("shape", (len(table.frame), len(columns)))
    return Variable(path=table.path, name=name, columns=written, has_header=bool(written), **fields)


def _text(table: Table, name: str, columns: Sequence[int]) -> Variable:
    """Return columns that can be read as text, or as numbers with NaN for all else."""

    def fill(target: Array) -> None:
        for place, column in enumerate(columns):
            if target.dtype == TEXT:
                target[:, place] = table.texts(column).to_list()
            else:
                values, _ = cells.numbers(table.column(column), table.decimal_comma)
                target[:, place] = values.cast(pl.Float64).to_numpy()

    return _variable(table, name, columns, dtype=TEXT, fill=fill)


def _numbers(table: Table, name: str, columns: Sequence[int]) -> Variable:
    """Return columns that must hold numbers. An empty cell, or a word such as N/A, is NaN."""
    written = [
        table.column(i)[:_SAMPLE_ROWS] for i in columns if table.column(i).dtype == pl.String
    ]
    likely = (cell for each in written for cell in each.filter(each.str.contains(r"[ij]\)?\s*$")))
    is_complex = any(isinstance(cells.number(cell), complex) for cell in likely)

    def fill(target: Array) -> None:
        if target.dtype == TEXT:  # A file of one column may hold labels.
            return _text(table, name, columns).fill(target)
        if is_complex:
            for place, column in enumerate(columns):
                target[:, place] = _complex(table, column)
            return None
        frame = pl.DataFrame([table.numbers(column) for column in columns])
        for start in range(0, len(frame), _BLOCK_ROWS):
            target[start : start + _BLOCK_ROWS] = frame.slice(start, _BLOCK_ROWS).to_numpy(
                order="c"
            )
        return None

    return _variable(table, name, columns, dtype=np.dtype("c8" if is_complex else "f8"), fill=fill)


def _complex(table: Table, column: int) -> list[float | complex | None]:
    texts = table.texts(column).to_list()
    values = list(map(cells.number, texts))
    if None in values:
        row = values.index(None)
        raise InputError(
            f"{table.place(row, column)}: {texts[row][:40]!r} is not a number such as 0.5-1.5j."
        )
    return values


def _bare_array(table: Table) -> Variable:
    """Return a table that names no beams as one array, less the columns that cannot be data."""
    name = "_".join(names.words(table.header[0])) if table.header else table.path.stem
    if table.frame.width == 1:
        is_text = all(cells.number(cell) is None for cell in table.texts(0)[:_SAMPLE_ROWS])
        return replace((_text if is_text else _numbers)(table, name, [0]), has_header=False)
    columns, strays = _without_strays(table, list(range(table.frame.width)))
    return replace(_numbers(table, name, columns), left_out=(*table.left_out, *strays))


def _without_strays(table: Table, columns: list[int]) -> tuple[list[int], list[str]]:
    """Leave out the unnamed columns at either end that hold ids, times, places or labels."""
    if len(columns) < 5 or len(table.frame) < 3:
        return columns, []
    sample = table.frame.gather_every(-(-len(table.frame) // _SAMPLE_ROWS))
    parsed = [cells.numbers(sample.to_series(column), table.decimal_comma) for column in columns]
    values = np.column_stack([numbers.cast(pl.Float64).to_numpy() for numbers, _ in parsed])
    values[np.isinf(values)] = np.nan
    is_text = [bool(unread.all()) for _, unread in parsed]
    kept = list(range(len(columns)))

    def is_stray(place: int) -> bool:
        follows_stray = 0 < place == kept[0]
        return (
            (is_text[place] and not all(is_text))
            or (follows_stray and _is_longitude(values[:, place - 1], values[:, place]))
            or _is_stray(values[:, place], values[:, [other for other in kept if other != place]])
        )

    for end in (0, -1, 0):  # A label in front shows only once the strays at the back are gone.
        while len(kept) > 4 and is_stray(kept[end]):
            kept.pop(end)
    strays = [column for place, column in enumerate(columns) if place not in kept]
    notes = [f"column {column + 1} (it holds no powers)" for column in strays]
    return [columns[place] for place in kept], notes


def _is_longitude(before: Array, column: Array) -> bool:
    """A western longitude looks like a power in dBm, but like the latitude it hardly changes."""
    return bool(0 < np.ptp(before) < 0.2 and 0 < np.ptp(column) < 0.2 and column.max() < 0)


def _is_stray(column: Array, others: Array) -> bool:
    """Tell whether a column of numbers holds something other than a beam's powers."""
    if not np.isfinite(column).all() or not np.isfinite(others).any():
        return False
    level, is_whole = np.nanmedian(others), (column % 1 == 0).all()
    if np.ptp(column) == 0 and is_whole:  # This may be the mark of a beam that is never heard.
        return False
    heard = np.nan_to_num(others, nan=-np.inf)
    offsets = column - heard.argmax(axis=1)
    is_serving = len(column) >= 8 and (column == heard.max(axis=1)).all()
    is_label = len(column) >= 8 and max(np.mean(offsets == 0), np.mean(offsets == 1)) >= 0.9
    counts_up = len(column) >= 8 and is_whole and (np.diff(column) > 0).all()
    counts_up = counts_up and not (np.diff(others, axis=0) > 0).all()
    is_among_db = column.min() >= 0 and level < -30
    is_among_linear = is_whole and column.max() >= 2 and 0 < level < 1 and (others % 1 > 0).any()
    is_time = counts_up and column[0] >= 0
    return bool(is_label or is_serving or is_time or is_among_db or is_among_linear)


def _from_series(
    table: Table, series: Series, others: list[Series], role: list[Role], settings: ReadSettings
) -> Variable:
    header, columns, tags = table.header or [], series.columns, series.tags
    # pandas renames a second beam_3 to beam_3.1. Beside other fractions, 3.1 is an angle.
    has_fractions = "." in "".join(tags).replace(".1", "")
    plain = tags if has_fractions else [tag.removesuffix(".1") for tag in tags]
    if repeats := [place for place in range(1, len(tags)) if plain[place] == plain[place - 1]]:
        first, second = (header[columns[repeats[0] - back]] for back in (1, 0))
        reason = f"cannot be read: the columns '{first}' and '{second}' have the same name."
        return unreadable(table.path, series.name, reason)
    if reported := logs.strongest_few(table, series, others):
        return reported
    variable = replace(_numbers(table, series.name, columns), beam_names=series.beam_names)
    if series.beam_names is None:
        kept, strays = _without_strays(table, list(columns))
        variable = replace(_numbers(table, series.name, kept), left_out=tuple(strays))
    is_turned = (settings.axes or "").startswith(("beam", "antenna"))
    lists_beams = role[0] in ("beam", "angle") and table.column(0).is_unique().all()
    if is_turned:
        tags = tuple(roles.tags_of(table.texts(0).to_list()))
        return replace(variable, beam_names=tags if lists_beams else None)
    if lists_beams and series.rank < 2 and not settings.axes and len(table.frame) > 3:
        reason = (
            f"seems to have a line for each beam, as its first column is '{header[0]}'. "
            "If so add --axes beam,row; if not, --axes row,beam."
        )
        return unreadable(table.path, series.name, reason)
    return variable


def _time(table: Table, columns: list[int]) -> Variable:
    """Return the first column that can be read as times; a date and a clock time make one."""
    header = table.header or []
    by_name = {names.plain(header[column]): column for column in columns}
    choices = [(header[column], table.column(column)) for column in columns]
    if {"date", "time"} <= by_name.keys():
        date, clock = table.texts(by_name["date"]), table.texts(by_name["time"])
        both = date.str.strip_suffix(" 00:00:00") + " " + clock.str.replace(r"^1899\S+ ", "")
        choices = [("time", both), *sorted(choices, key=lambda choice: "date" in choice[0].lower())]

    def fill(target: Array) -> None:
        for name, column in choices:
            if (times := _seconds(table, name, column)) is not None:
                target[:, 0] = times
                return
        raise InputError(
            "its times cannot be read in just one way; write them as 2024-01-31 12:00:00, or as "
            "seconds under the name time_s"
        )

    variable = _variable(table, "time_s", columns, dtype=TEXT, fill=fill)
    return replace(variable, shape=(len(table.frame), 1))


def _seconds(table: Table, name: str, column: pl.Series) -> Array | None:
    if column.dtype.is_temporal():
        return cells.seconds(column)
    if column.dtype == pl.String:  # A unit in the cells outweighs one in the name.
        units = column.str.extract(r"\d ?([mun]?s)\s*$").drop_nulls().unique()
        if len(units) == 1:
            name, column = units[0], column.str.replace(r" ?[mun]?s\s*$", "")
    values, unread = cells.numbers(column, table.decimal_comma)
    if unread.any():
        return cells.seconds(column)
    return names.in_seconds(name, values.cast(pl.Float64).to_numpy(), may_count_days=True)


def _lists_files(table: Table, column: int, role: Role) -> bool:
    """Tell a column of paths, such as DeepSense has to each sample's powers and position."""
    is_text = role == "power" and table.column(column).dtype == pl.String
    return is_text and bool(table.texts(column)[:_SAMPLE_ROWS].str.ends_with(".txt").any())


def _from_files(table: Table, column: int, may_lack: bool = False) -> Variable:
    """Return a row for each file that the column names. The files lie in the table's folder."""
    folder, paths = table.path.parent, table.texts(column).to_list()

    @functools.lru_cache(maxsize=1)
    def read(written: str) -> Array:
        relative = Path(written.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts or not (folder / relative).is_file():
            raise ValueError(f"is no file in {folder}")
        return np.array(re.findall(rb"[^\s,;]+", (folder / relative).read_bytes()), np.float64)

    def rows(width: int | None = None) -> Iterator[Array | None]:
        for row, written in enumerate(paths):
            try:
                if len(values := read(written)) != (width or len(values)):
                    raise ValueError(f"holds {len(values)} numbers, and the first file {width}")
                yield values
            except (ValueError, OSError) as error:
                if not may_lack:
                    raise InputError(f"{table.place(row, column)}: {written!r}: {error}.") from None
                yield None

    def fill(target: Array) -> None:
        for row, values in enumerate(rows(width)):
            target[row] = np.nan if values is None else values

    width = next((len(values) for values in rows() if values is not None), 2)
    name = _name((table.header or [])[column])
    shape = (len(paths), width)
    return _variable(table, name, [column], shape=shape, dtype=np.dtype("f8"), fill=fill)
