"""CSV and other text tables: a line for each row. Numbered columns make one variable."""

import contextlib
import csv
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedbeam.data.reading.formats import cells as meaning
from fedbeam.data.reading.variable import TEXT, Variable, unreadable
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array

MAX_LINE_CHARACTERS = 1 << 20
_SAMPLE_LINES = 50
_BATCH_CELLS = 1 << 15

Line = tuple[int, list[str]]


@dataclass(frozen=True, kw_only=True)
class _Table:
    path: Path
    separator: str
    header: tuple[str, ...] = ()
    lines_above: int = 0
    keeps_bare_lines: bool = True

    def lines(self) -> Iterator[Line]:
        """Yield the number and cells of each line of data."""
        texts = _texts(self.path)
        if self.separator == " ":
            texts = (text.strip() for text in texts)
        reader = csv.reader(texts, delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                is_bare = not any(map(str.strip, cells))
                is_row = not is_bare or (self.keeps_bare_lines and len(cells) > 1)
                if is_row and reader.line_num > self.lines_above:
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}.") from None

    def number(self, cell: str) -> float | complex | None:
        return meaning.parse_number(cell, decimal_comma=self.separator == ";")

    def fill(self, columns: list[int], target: Array) -> None:
        lines = self.lines()
        step = max(1, _BATCH_CELLS // max(len(columns), len(self.header)))
        for start in range(0, len(target), step):
            batch = list(itertools.islice(lines, step))
            values = self._parse(batch, columns, target.dtype.kind)
            target[start : start + step] = values.reshape(-1, len(columns))

    def _parse(self, batch: list[Line], columns: list[int], kind: str) -> Array:
        texts = [cells[column] for _, cells in batch for column in columns]
        if kind == TEXT.kind:
            return np.array(texts, TEXT)
        convert = complex if kind == "c" else float
        with contextlib.suppress(ValueError):  # Plain numbers are read several times faster.
            values = np.array([convert(text or "-inf") for text in texts])
            if not np.isnan(values).any():
                return values
        return np.array([self._cell(line, column, kind) for line in batch for column in columns])

    def _cell(self, line: Line, column: int, kind: str) -> float | complex:
        number, cell = line[0], line[1][column]
        value = self.number(cell)
        if value is None or value != value or (isinstance(value, complex) and kind != "c"):
            name = repr(self.header[column]) if self.header else column + 1
            raise InputError(
                f"{self.path}, line {number}, column {name}: {cell[:40]!r} is not a plain "
                f"number such as {'0.5-1.5j' if kind == 'c' else '-1234.5'}."
            )
        return value


def variables(path: Path) -> Iterator[Variable]:
    table = _find_header(_Table(path=path, separator=_find_separator(path)))
    groups = meaning.group_columns(table.header)
    # In a table of nothing but powers, a line of empty cells is a row in which no beam was heard.
    table = replace(table, keeps_bare_lines=len(groups) <= 1)
    num_rows, width = _measure(table)
    sample = [cells for _, cells in itertools.islice(table.lines(), _SAMPLE_LINES)]
    for name, columns in (groups or {path.stem: list(range(width))}).items():
        if groups and (fault := meaning.numbering_fault([table.header[i] for i in columns])):
            yield unreadable(path, name, f"cannot be read: {fault}")
            continue
        is_complex = any(
            isinstance(table.number(row[i]), complex) for row in sample for i in columns
        )
        yield Variable(
            path=path,
            name=name,
            shape=(num_rows, len(columns)),
            dtype=np.dtype("c8" if is_complex else "f8" if len(columns) > 1 else TEXT),
            fill=functools.partial(table.fill, columns),
            has_header=bool(groups),
        )


def _texts(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            while text := file.readline(MAX_LINE_CHARACTERS + 1):
                if len(text) > MAX_LINE_CHARACTERS:
                    raise InputError(f"{path} has a line over the limit of 1 MiB.")
                yield text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None


def _find_separator(path: Path) -> str:
    sample = [text for text in itertools.islice(_texts(path), _SAMPLE_LINES) if text.strip()]
    most = (mark for mark in "\t;," if 2 * sum(mark in text for text in sample) > len(sample))
    return next(most, " ")


def _find_header(table: _Table) -> _Table:
    """Skip titles and comments, and take the column names if there are any."""
    sample = list(itertools.islice(table.lines(), _SAMPLE_LINES))
    width = max((len(cells) for _, cells in sample), default=0)
    above = len(list(itertools.takewhile(lambda line: meaning.is_note(line[1], width), sample)))
    for index, (number, cells) in enumerate(sample):
        names = cells[1:] if table.separator == " " and cells[0] == "#" else cells
        if meaning.names_a_series(names) or (index <= above and meaning.counts_columns(names)):
            return replace(table, header=tuple(map(str.strip, names)), lines_above=number)
    for number, cells in sample[above : above + 1]:
        if meaning.is_all_words(cells):
            return replace(table, header=tuple(map(str.strip, cells)), lines_above=number)
    return replace(table, lines_above=sample[above - 1][0] if above else 0)


def _measure(table: _Table) -> tuple[int, int]:
    """Count rows and columns, and refuse lines of another length."""
    num_rows, width, last_is_used = 0, len(table.header), False
    for number, cells in table.lines():
        width = width or len(cells)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{table.path}, line {number}: {len(cells)} cells, where the "
                f"{'header' if table.header else 'first row'} has {width}. Is the line cut "
                "short, or is there a title or a note beside the table?"
            )
        num_rows += 1
        last_is_used = last_is_used or bool(cells[width - 1].strip())
    if num_rows == 0:
        raise InputError(f"{table.path} has no rows of data.")
    # A separator at the end of each line adds an odd column; an even one is a beam never heard.
    return num_rows, width if last_is_used else width - width % 2
