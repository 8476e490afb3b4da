"""Loads text, Excel, Parquet and data frames as one kind of table."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedbeam.data.reading import names
from fedbeam.data.reading.tables import cells
from fedbeam.data.reading.tables.header import find_header, is_comment
from fedbeam.data.reading.tables.roles import find_series
from fedbeam.data.reading.variable import MAX_BYTES, NoRowsError
from fedbeam.errors import InputError, suggest
from fedbeam.ndarrays import BoolArray, IntArray
from fedbeam.plurals import counted

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 100_000
_SAMPLE_LINES = 100
_BLOCK_BYTES = 2 * MAX_LINE_BYTES
# For text with no byte-order mark. The last takes any bytes, so no foreign note can stop a file.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_TOTALS = r"(?i)^\s*(grand )?(totals?|sum|mean|average)\s*:?\s*$"
_PLAIN_NUMBER = re.compile(r"(?i)[-+.\de]*\d[-+.\de]*|-inf|nan|")
_UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True, kw_only=True)
class Table:
    """The rows of a table, with its columns as they were written.

    Attributes:
        header: each column's name; None if the file names none.
        lines: the line of the file, counted from 1, on which each row stands.
        left_out: what was passed over, in words.
    """

    path: Path
    header: list[str] | None
    frame: pl.DataFrame
    lines: IntArray
    decimal_comma: bool = False
    left_out: list[str] = field(default_factory=list)

    def column(self, index: int) -> pl.Series:
        return self.frame.to_series(index)

    def texts(self, index: int) -> pl.Series:
        """Return a column's cells as text, with none of them null."""
        return self.column(index).cast(pl.String).fill_null("").str.strip_chars()

    def numbers(self, index: int) -> pl.Series:
        """Return a column that must hold numbers, with null for an empty cell or "no reading"."""
        values, unread = cells.numbers(self.column(index), self.decimal_comma)
        if unread.any():
            row = unread.arg_true()[0]
            raise InputError(
                f"{self.place(row, index)}: {self.texts(index)[row][:40]!r} is not a plain number "
                "such as -1234.5. For a beam not heard, leave the cell empty."
            )
        return values

    def place(self, row: int, column: int) -> str:
        name = repr(self.header[column]) if self.header else column + 1
        return f"{names.shown(self.path)}, line {self.lines[row]}, column {name}"

    def keeping(self, rows: BoolArray, others: str | None = None) -> "Table":
        """Return these rows. `others` says what the rest are, if that is worth telling."""
        if rows.all():
            return self
        note = [counted(int((~rows).sum()), others)] if others else []
        kept = self.frame.filter(pl.Series(rows))
        return replace(self, frame=kept, lines=self.lines[rows], left_out=self.left_out + note)


def load_table(path: Path, sheet: str | None = None) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return _from_parquet(path)
        return _from_text(path) if suffix in (".csv", ".tsv", ".txt") else _from_excel(path, sheet)
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def frame_of(data: Any) -> pl.DataFrame:
    """Return a pandas or polars DataFrame, or a dict of columns, as a polars DataFrame."""
    if isinstance(data, pl.DataFrame):
        return data
    if not isinstance(data, Mapping) and (any(data.index.names) or data.index.dtype.kind in "mM"):
        unnamed = "time" if data.index.dtype.kind in "mM" else "index"
        levels = [name or unnamed for name in data.index.names]
        data = data.reset_index(names=levels, allow_duplicates=True)
    columns: list[pl.Series] = []
    for key, column in data.items():
        name = "_".join(map(str, key)) if isinstance(key, tuple) else str(key)
        while any(name == earlier.name for earlier in columns):  # polars needs distinct names.
            name += " "
        values = np.asarray(column)
        if values.dtype.hasobject and len(values) and isinstance(values[0], list | np.ndarray):
            values = np.stack(list(values)) if len(set(map(np.shape, values))) == 1 else values
        if values.ndim == 2:
            columns += frame_of(dict(_spread(name, values.T))).get_columns()
        elif values.dtype.kind == "c":  # Parquet has no complex numbers.
            columns += [pl.Series(f"{name}_re", values.real), pl.Series(f"{name}_im", values.imag)]
        elif values.dtype.kind in "mM":
            columns.append(pl.Series(name, values.astype(f"{values.dtype.kind}8[us]")))
        elif not values.dtype.hasobject:
            columns.append(pl.Series(name, values))
        else:
            texts = [None if str(cell) in ("None", "nan", "<NA>") else str(cell) for cell in values]
            columns.append(pl.Series(name, texts, pl.String))
    try:
        return pl.DataFrame(columns)
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def table_of(frame: pl.DataFrame, path: Path) -> Table:
    """A column of equally long lists becomes a column for each entry. Other nesting is left out."""
    columns: dict[str, pl.Series] = {}
    left_out = []
    for column in frame.get_columns():
        entries = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        is_list = isinstance(entries.dtype, pl.List) and entries.dtype.inner.is_numeric()
        if is_list and len(lengths := entries.list.len().drop_nulls().unique()) == 1:
            spread = (entries.list.get(index) for index in range(lengths.item()))
            columns |= dict(_spread(column.name, spread))
        elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            left_out.append(f"column '{column.name}'")
        else:
            columns[column.name] = column
    if not columns or frame.is_empty():
        raise NoRowsError(f"{names.shown(path)} has no rows of data.")
    lines = np.arange(1, len(frame) + 1)
    flat = pl.DataFrame(columns)
    return Table(path=path, header=flat.columns, frame=flat, lines=lines, left_out=left_out)


def _spread(name: str, entries: Any) -> Iterator[tuple[str, Any]]:
    return ((f"{name}_{index}", entry) for index, entry in enumerate(entries))


def _from_parquet(path: Path) -> Table:
    with path.open("rb") as file:
        scan = pl.scan_parquet(file)
        if scan.select(pl.len()).collect().item() * len(scan.collect_schema()) * 8 > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB.")
        return table_of(scan.collect(), path)


def _from_excel(path: Path, wanted: str | None) -> Table:
    """Read the sheet that is asked for, or the only one that has a table of numbers."""
    import fastexcel

    tables = {}
    try:
        book = fastexcel.read_excel(path)
        if wanted is not None and wanted not in book.sheet_names:
            raise InputError(f"{path} has no sheet '{wanted}'.{suggest(wanted, book.sheet_names)}")
        for name in [wanted] if wanted else book.sheet_names:
            texts, values = (
                book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
                for dtype in ("string", "float")
            )
            tables[name] = (
                _from_sheet(path, texts, values),
                sum(values.count().row(0) if values.width else ()),
            )
    except fastexcel.FastExcelError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    most = max((count for _, count in tables.values()), default=0)
    full = [name for name, (table, count) in tables.items() if table and 10 * count >= most]
    if len(full) > 1:
        raise InputError(f"{path} has tables on the sheets {', '.join(full)}. Choose with --sheet.")
    if not full or not (table := tables[full[0]][0]):
        raise NoRowsError(f"{path} has no rows of data.")
    others = [f"sheet '{name}'" for name in tables if name != full[0]]
    return replace(table, left_out=table.left_out + others)


def _from_sheet(path: Path, texts: pl.DataFrame, values: pl.DataFrame) -> Table | None:
    """As text, a number is rounded to nine decimals; as a number, the id 007 is 7. Use both."""
    exact = [
        value.cast(pl.String).zip_with(
            (text.cast(pl.Float64, strict=False) != value).fill_null(False), text
        )
        for text, value in zip(texts, values, strict=True)
        if text.count()
    ]
    grid = pl.DataFrame(exact)
    head = [[(cell or "").strip() for cell in row] for row in grid.head(_SAMPLE_LINES).rows()]
    header, start = find_header(head)
    lines = np.arange(start, len(grid)) + 1
    table = Table(path=path, header=header, frame=grid.slice(start), lines=lines)
    table = _without_notes(table.keeping(_is_filled(table.frame))) if len(lines) else table
    return table if len(table.lines) else None


def _from_text(path: Path) -> Table:
    content, separator, decimal_comma = _plain_text(path)
    # polars fills a short line with empty cells, which would pass for beams not heard.
    widths = np.concatenate([[], *_widths(path, content, separator)]).astype(np.int64)
    sample = itertools.islice(io.BytesIO(content), _SAMPLE_LINES)
    head = [[cell.strip() for cell in line.decode().split(separator)] for line in sample]
    header, start = find_header(head)
    widths = widths[start:]
    if not widths.any():
        raise NoRowsError(f"{path} has no rows of data.")
    if widths.max() > MAX_COLUMNS or len(widths) * widths.max() > 16 * len(content):
        raise InputError(f"{path} has lines of {widths.max():,} cells: it is no table of data.")
    while header and not header[-1] and (widths[widths > 0] < len(header)).any():
        header.pop()  # A separator at the end of the header alone.
    width = len(header) if header else int(widths[widths > 0][0])
    body = [line for line in head[start:] if any(line)]
    series = [each.columns for each in find_series(header)] if header else [tuple(range(width))]
    likely = itertools.chain(*(columns for columns in series if len(columns) > 3))
    frame = _parse(content, separator, start, max(width, widths.max()), _numeric(body, likely))
    lines = np.arange(len(widths)) + start + 1
    table = Table(path=path, header=header, frame=frame, lines=lines, decimal_comma=decimal_comma)
    table = _without_notes(table.keeping(widths > 0))
    return _without_bare_lines(_rectangular(table, widths[table.lines - start - 1], width))


def _plain_text(path: Path) -> tuple[bytes, str, bool]:
    """Return a file as UTF-8 with no quotes, its separator, and whether commas are decimal."""
    if not (content := path.read_bytes()).isascii():
        from bs4.dammit import UnicodeDammit

        content = (UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or "").encode()
    content = content.rstrip(b"\0\x1a")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    first_lines = content[:MAX_LINE_BYTES].decode(errors="ignore").split("\n")[:_SAMPLE_LINES]
    sample = [line for line in first_lines if line.strip()]
    common = (mark for mark in "\t;,|" if 2 * sum(mark in line for line in sample) >= len(sample))
    separator = next(common, " ")
    if separator != " " and b'"' not in content:
        return content, separator, separator == ";"
    text = content.decode()
    lines = (line.strip() + "\n" if separator == " " else line for line in io.StringIO(text))
    reader, plain = csv.reader(lines, delimiter=separator, skipinitialspace=True), io.BytesIO()
    try:
        for row in reader:
            joined = _UNIT_SEPARATOR.join(row)
            # Blank lines make up for line breaks inside cells, so that lines keep their numbers.
            plain.write((joined.replace("\n", " ") + "\n" * (1 + joined.count("\n"))).encode())
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
    return plain.getvalue(), _UNIT_SEPARATOR, separator == ";"


def _widths(path: Path, content: bytes, separator: str) -> Iterator[IntArray]:
    """Yield the number of cells in each line, a block of lines at a time. A blank line has none."""
    start = 0
    while len(block := np.frombuffer(memoryview(content)[start : start + _BLOCK_BYTES], np.uint8)):
        ends = np.flatnonzero(block == ord("\n")) + 1
        if start + len(block) == len(content) or not len(ends):
            ends = np.union1d(ends, [len(block)])
        starts = np.concatenate([[0], ends[:-1]])
        if (ends - starts).max() > MAX_LINE_BYTES:
            raise InputError(f"{path} has a line over the limit of 1 MiB.")
        widths = np.add.reduceat(block[: ends[-1]] == ord(separator), starts, dtype=np.int32) + 1
        for line in np.flatnonzero(widths == 1).tolist():
            widths[line] = bool(content[start + starts[line] : start + ends[line]].strip())
        yield widths
        start += int(ends[-1])


def _numeric(sample: list[list[str]], columns: Iterable[int]) -> dict[int, str]:
    """Return those columns whose sample has only numbers and at most one word for "no reading".

    Each comes with that word. A column that lacks one is likely to have that of the others later.
    """
    words = {
        column: {
            line[column]
            for line in sample
            if line[column:] and not _PLAIN_NUMBER.fullmatch(line[column])
        }
        for column in columns
    }
    fit = [c for c, own in words.items() if len(own) < 2 and all(map(cells.is_no_reading, own))]
    usual = max((word for column in fit for word in words[column]), default="")
    return {column: max(words[column], default=usual) for column in fit}


def _parse(
    content: bytes, mark: str, start: int, width: int, numeric: dict[int, str]
) -> pl.DataFrame:
    """Read the `numeric` columns as numbers if all their cells are, which is thrice as fast."""
    schema = {str(i): pl.Float64 if i in numeric else pl.String for i in range(width)}
    words = {str(column): word for column, word in numeric.items() if word}
    scan = pl.scan_csv(
        content,
        has_header=False,
        separator=mark,
        quote_char=None,
        skip_lines=start,
        schema=schema,
        null_values=words or None,
        missing_columns="insert",
        raise_if_empty=False,
    )
    try:
        frame = scan.cast({pl.Float64: pl.Float32}).collect(engine="streaming")
    except pl.exceptions.ComputeError:
        if not numeric:
            raise
    else:
        if not words or _is_filled(frame).all():  # A line of such words is not an empty one.
            return frame
    return _parse(content, mark, start, width, {})


def _is_filled(frame: pl.DataFrame) -> BoolArray:
    """Mark the rows in which some cell is not empty."""
    has_text = pl.col(pl.String).str.contains(r"\S").fill_null(False)
    filled = pl.any_horizontal(has_text, pl.exclude(pl.String).is_not_null())
    return frame.select(filled).to_series().to_numpy()


def _without_notes(table: Table) -> Table:
    """Leave out comments, repeats of the header, and totals or a remark below the rows."""
    is_note = np.zeros(len(table.lines), dtype=np.bool_)
    first = table.column(0)
    if first.dtype == pl.String:
        for row in first.str.contains("^[#%`]").arg_true():
            others = [str(cell) for cell in table.frame.row(row)[1:] if cell is not None]
            is_note[row] = is_comment([first[row]]) and all(cells.number(c) is None for c in others)
    named = [(table.column(i), name) for i, name in enumerate(table.header or ()) if name]
    if named and all(column.dtype == pl.String for column, _ in named):
        repeats = pl.select(
            pl.all_horizontal(
                column.is_in([name, name.partition(" (")[0]]) for column, name in named
            )
        )
        is_note |= repeats.to_series().fill_null(False).to_numpy()
    for row in range(max(1, len(is_note) - 3), len(is_note)):
        texts = [cell for cell in table.frame.row(row) if isinstance(cell, str)]
        is_note[row] |= any(re.match(_TOTALS, text) for text in texts)
        is_alone = table.frame.width > 2 and table.frame[row].count().sum_horizontal().item() == 1
        is_note[row] |= is_alone and bool(texts) and texts[0].count(" ") > 1
    return table.keeping(~is_note, "comment or summary line")


def _rectangular(table: Table, widths: IntArray, width: int) -> Table:
    """Refuse lines of another length, and drop the empty columns that stray separators make."""
    frame = table.frame
    is_long = _is_filled(frame[:, width:]) if frame.width > width else np.False_
    if (is_odd := (is_long | (widths < width)) & _is_filled(frame)).any():
        row = is_odd.argmax()
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {counted(widths[row], 'cell')}, where the "
            f"{'header' if table.header else 'first row'} has {width}. Is the line cut short, "
            "or is there a title or a note beside the table?"
        )
    # An empty last column comes from a separator at the end of each line, or from a beam that is
    # never heard. Codebooks have an even number of beams, which tells the two apart.
    if not table.header and width > 1 and not _is_filled(frame[:, width - 1 : width]).any():
        width -= width % 2
    return replace(table, frame=frame[:, :width])


def _without_bare_lines(table: Table) -> Table:
    """Between rows of nothing but powers, a line of empty cells is one with no beam heard."""
    is_filled, header = _is_filled(table.frame), table.header
    if not is_filled.any():
        raise NoRowsError(f"{table.path} has no rows of data.")
    if not header or any(
        len(each.columns) == sum(map(bool, header)) for each in find_series(header)
    ):
        is_filled = np.logical_or.accumulate(is_filled[::-1])[::-1]
    return table.keeping(is_filled, "empty line")
