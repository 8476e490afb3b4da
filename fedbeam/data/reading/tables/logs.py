"""Logs that list only the beams that were heard, and name each beside its power."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from fedbeam.data.reading import names
from fedbeam.data.reading.tables import cells, roles
from fedbeam.data.reading.tables.roles import Role, Series
from fedbeam.data.reading.tables.sources import Table
from fedbeam.data.reading.variable import NoRowsError, Variable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, IntArray
from fedbeam.settings.data import ReadSettings

# A log sweeps the beams in order if this share of its lines has a higher beam than the line before.
_IN_ORDER = 0.7


def long_log(
    table: Table, role: list[Role], settings: ReadSettings
) -> tuple[Table, Variable] | None:
    """Read a table with a line for each time and beam, if this is one.

    Returns the first line of each sweep, which stands for the row, and the powers.
    """
    header = table.header or []
    by_role = defaultdict(list)
    for column, each in enumerate(role):
        by_role[each].append(column)
    # Beside a beam's number, an angle either repeats it or is the user's own.
    beams = by_role["beam"] or by_role["angle"]
    powers = _called(header, [settings.variable]) or by_role["power"]
    if not beams or not powers:
        return None
    # Of like names, the serving beam's power is the one that stays the same through a sweep.
    power = max(powers, key=lambda c: (Series(header[c], (), ()).rank, _varies(table.column(c))))
    table = table.keeping(_names_a_beam(table.texts(beams[0])).to_numpy(), "beamless line")
    if table.frame.is_empty():
        raise NoRowsError(f"{names.shown(table.path)} has no line that names a beam.")
    table = table.keeping(_changes(table.frame.hash_rows()).to_numpy(), "repeated line")
    beam, beam_names = _beams([table.texts(column) for column in by_role["cell"] + beams])
    sources = settings.ue_from, settings.group_from, settings.site_from
    flagged = [source.name for source in sources if isinstance(source, Path)]
    has_sites = settings.site_from is None and settings.read_rule > 1
    sites = names.COLUMN_NAMES["site"] if has_sites else ()
    usual = [*names.COLUMN_NAMES["ue"], *names.COLUMN_NAMES["group"], *sites]
    owners = _called(header, [*usual, *flagged])
    moments = [by_role["sweep"], by_role["time"]]
    if not any(moments):  # Then whatever else is the same on several lines tells the sweep.
        others = (by_role["known"] + by_role["unknown"], by_role["aside"])
        moments = [[c for c in each if table.column(c).is_duplicated().any()] for each in others]
    row = _sweeps(table, beam, by_role["device"] + owners, moments, beams[0])
    firsts = np.zeros(len(row), dtype=np.bool_)
    firsts[np.unique(row, return_index=True)[1]] = True
    variable = _scattered(table, header[power], [power, *beams], [power], row, beam, beam_names)
    return table.keeping(firsts), variable


def strongest_few(table: Table, powers: Series, others: list[Series]) -> Variable | None:
    """Read columns such as ssb_id_1, rsrp_1, ssb_id_2, rsrp_2, whose numbers are only ranks."""
    for series in others:
        if series.tags != powers.tags or series == powers or not _holds_beams(table, series):
            continue
        labels = pl.concat([table.texts(column) for column in series.columns])
        is_named = _names_a_beam(labels)
        named, beam_names = _beams([labels.filter(is_named)])
        beam = np.full(len(labels), -1)
        beam[is_named.to_numpy()] = named
        row = np.tile(np.arange(len(table.frame)), len(series.columns))
        used = powers.columns + series.columns
        return _scattered(table, powers.name, used, powers.columns, row, beam, beam_names)
    return None


def _holds_beams(table: Table, series: Series) -> bool:
    if roles.role_of(series.name) not in ("beam", "angle"):
        return series.lists_beams
    values = cells.numbers(table.column(series.columns[0]))[0].drop_nulls()
    return series.lists_beams or bool(((values >= 0) & (values % 1 == 0)).all())


def _called(header: Sequence[str], wanted: Sequence[str | None]) -> list[int]:
    """Return the columns that have one of these names, however it is spelled."""
    plain = {names.plain(name) for name in wanted if name}
    return [column for column, name in enumerate(header) if names.plain(name) in plain]


def _changes(column: pl.Series) -> pl.Series:
    return column.ne_missing(column.shift())


def _varies(column: pl.Series) -> bool:
    return 2 * _changes(column).sum() > len(column)


def _names_a_beam(labels: pl.Series) -> pl.Series:
    none = (x for x in labels.unique() if cells.is_no_reading(x) or cells.number(x) == 2**31 - 1)
    return ~labels.is_in(list(none))


def _beams(columns: Sequence[pl.Series]) -> tuple[IntArray, tuple[str, ...]]:
    """Number each line's beam. Beam 3 of two cells is two beams, named as in `77_3`."""
    beam, parts = np.zeros(len(columns[0]), dtype=np.int64), [()]
    for column in reversed(columns):
        distinct = column.unique().to_list()
        tags = dict(zip(distinct, roles.tags_of(distinct), strict=True))
        ordered = sorted(set(tags.values()), key=names.beam_order)
        places = {label: ordered.index(tag) for label, tag in tags.items()}
        place = column.replace_strict(places, return_dtype=pl.Int64).to_numpy()
        pairs, finer = np.unique(place * len(parts) + beam, return_inverse=True)
        if len(pairs) > len(parts):  # A beam's angle beside its number adds nothing.
            beam = finer
            parts = [(ordered[pair // len(parts)], *parts[pair % len(parts)]) for pair in pairs]
    return beam, tuple(map("_".join, parts))


def _sweeps(
    table: Table, beam: IntArray, owners: list[int], moments: list[list[int]], beam_column: int
) -> IntArray:
    """Return each line's row: one for each UE and moment, or else for each pass over the beams.

    `moments` holds the sets of columns that may tell one sweep from the next, the likeliest first.
    """
    stream = _runs(table, owners)
    for columns in filter(None, moments):
        if any(table.texts(column).str.contains(cells.NO_READING).any() for column in columns):
            continue  # Such as a time on only the first line of each sweep.
        row = _runs(table, owners + columns)
        if len(row) < 1.5 * (row.max() + 1):  # Nearly every line has a moment of its own.
            continue
        if len(np.unique(row * (beam.max() + 1) + beam)) == len(row):
            return row
        stream = row  # Each moment holds several sweeps.
    if len(np.unique(stream * (beam.max() + 1) + beam)) == len(beam) and not any(moments):
        return stream
    row = np.empty_like(stream)
    order = np.argsort(stream, kind="stable")
    goes_on = np.diff(stream[order]) == 0
    rises = np.diff(beam[order]) > 0
    if not goes_on.any() or rises[goes_on].mean() < _IN_ORDER:
        raise InputError(
            f"{names.shown(table.path)} has a line for each '{(table.header or [])[beam_column]}', "
            "but nothing shows which lines belong to one sweep of the beams. Number the sweeps in "
            "a column 'sweep', in which no beam comes twice."
        )
    row[order] = np.concatenate([[0], np.cumsum(~(goes_on & rises))])
    return _in_order_of_appearance(row)


def _runs(table: Table, columns: list[int]) -> IntArray:
    """Give lines that agree in these columns one number."""
    if not columns:
        return np.zeros(len(table.frame), dtype=np.int64)
    keys = pl.DataFrame([table.texts(column) for column in set(columns)])
    keys = keys.select(pl.all().str.normalize("NFKC").str.replace_all(r"\s", " "))
    first = keys.with_row_index("#").select(pl.col("#").min().over(keys.columns)).to_series()
    return _in_order_of_appearance(first.to_numpy())


def _in_order_of_appearance(keys: Array) -> IntArray:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(firsts.argsort().argsort()[inverse])


def _scattered(
    table: Table,
    name: str,
    used: Sequence[int],
    powers: Sequence[int],
    row: IntArray,
    beam: IntArray,
    beam_names: tuple[str, ...],
) -> Variable:
    """Return powers [rows, beams] in which each cell of the columns goes to its row and beam."""

    def fill(target: Array) -> None:
        values = np.concatenate([table.numbers(c).cast(pl.Float64).to_numpy() for c in powers])
        target[...] = -np.inf
        values[np.isneginf(values)] = np.nan  # So that it differs from a beam with no line.
        target[row[beam >= 0], beam[beam >= 0]] = values[beam >= 0]

    return Variable(
        path=table.path,
        name="_".join(names.words(name)),
        shape=(int(row.max()) + 1, len(beam_names)),
        dtype=np.dtype("f8"),
        fill=fill,
        has_header=True,
        columns=tuple((table.header or [])[column] for column in used),
        beam_names=beam_names,
        omits_unheard=True,
    )
