"""Which of a sheet's first lines names the columns, and where the rows begin."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from fedbeam.data.reading.tables.cells import is_no_reading, number

Cells = Sequence[str]

_UNIT = re.compile(r"[\[(]?(dbm?|mw|[mun]?s|m|deg|°|rad|m/s|km/h|-|)[\])]?", re.IGNORECASE)


def find_header(lines: Sequence[Cells]) -> tuple[list[str] | None, int]:
    """Return the columns' names, if there are any, and the index of the first line of data.

    The header is the line with the most names. Titles and comments above it are passed over, as is
    a line of units below it.
    """
    lengths = Counter(len(cells) for cells in lines if any(cells) and not is_comment(cells))
    width = max(lengths, key=lambda length: (lengths[length] * length, length), default=0)
    fullest = max((sum(map(bool, cells)) for cells in lines if len(cells) == width), default=0)
    named = {
        index: (abs(len(cells) - width) <= 1, len(set(filter(_is_name, cells))))
        for index, cells in enumerate(map(_uncommented, lines))
        if 2 * sum(map(_is_name, cells)) > max(fullest, sum(map(bool, cells)))
        and (len(cells) == width or not is_comment(lines[index]))
    }
    if named:
        start = max(named, key=named.__getitem__)
    else:
        start = next((i for i, cells in enumerate(lines) if not _is_note(cells, fullest)), 0)
        if not lines or not _numbers_name_beams(lines[start], lines[start + 1 :]):
            return None, start
    names, below = _uncommented(lines[start]), lines[start + 1 :]
    header = [f"{n:.15g}" if isinstance(n := number(name), float) else name for name in names]
    if below and 2 * len(set(header)) < len(header) and _numbers_name_beams(below[0], below[1:]):
        # One line names the quantity again and again, and the next one numbers the beams.
        return [
            f"{name} {tag}".strip() for name, tag in zip_longest(header, below[0], fillvalue="")
        ], start + 2
    if not below or not _are_units(below[0], below[1:]):
        return header, start + 1
    for column, unit in enumerate(below[0][: len(header)]):
        header[column] += f" ({unit})" if unit.strip("-") and _UNIT.fullmatch(unit) else ""
    return header, start + 2


def is_comment(cells: Cells) -> bool:
    """Tell a comment from a row, which may begin with a spreadsheet's #N/A or #DIV/0!."""
    return bool(cells) and re.match(r"#(?![A-Z/0]+[!?]|N/A)|%|```|sep=", cells[0]) is not None


def _uncommented(cells: Cells) -> Cells:
    if not is_comment(cells) or not cells[0].startswith(("#", "%")):
        return cells
    first = cells[0].lstrip("#% ")
    # In a line separated by spaces, numpy's "# " is a cell of its own.
    return [first, *cells[1:]] if first else cells[1:]


def _is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and number(cell) is None and not is_no_reading(cell)


def _is_note(cells: Cells, fullest: int) -> bool:
    """Tell a title, a comment or an empty line from a row, which has up to `fullest` cells."""
    filled = [cell for cell in cells if cell]
    is_short = bool(filled) and _is_name(filled[0]) and len(filled) <= min(2, fullest - 1)
    is_text = any(map(_is_name, filled)) and all(number(cell) is None for cell in filled)
    return not filled or is_comment(cells) or is_short or is_text


def _are_units(cells: Cells, below: Sequence[Cells]) -> bool:
    filled = {cell for cell in cells if cell}
    if any(re.search(r"\d", cell) for cell in filled) or not any(map(_UNIT.fullmatch, filled)):
        return False
    # A dash may as well be this log's mark for a beam not heard.
    return filled != {"-"} or not any("-" in line for line in below)


def _numbers_name_beams(cells: Cells, below: Sequence[Cells]) -> bool:
    """Tell whether a line's numbers are beams' numbers or angles, unlike the powers below them."""
    cells = [cell.rstrip("°") for cell in cells]
    columns = [column for column in range(len(cells)) if np.isfinite(_real(cells, column))]
    first = np.array([_real(cells, column) for column in columns])
    if len(first) < 2 or len(set(first)) < len(first):
        return False
    if [cells[column] for column in columns] == list(map(str, range(len(first)))):
        return True
    rows = [[_real(line, column) for column in columns] for line in below if any(line)]
    rest = np.array(rows, dtype=np.float64).reshape(-1, len(first))
    heard = rest[np.abs(rest) < 999]
    if len(first) < 3 or not len(heard):
        return bool(len(first) > 2 and (first == np.arange(1, len(first) + 1)).all())
    steps = np.diff(first)
    is_ordered = (steps > 0).all() or (steps < 0).all()
    is_even = np.ptp(steps) <= 0.02 * np.abs(steps).min()
    has_even_row = (np.abs(np.diff(rest, 2)).max(axis=1) < 1e-6).any()
    is_whole = (first % 1 == 0).all()
    low, high = np.percentile(heard, (2, 98))
    is_apart = not low - 0.2 * (high - low) <= np.median(first) <= high + 0.2 * (high - low)
    if not is_ordered:  # Then only whole numbers above powers in dBm can be names.
        return bool(is_whole and first.min() >= 0 and high < 0)
    is_long = len(first) >= 6
    counts_evenly = is_even and not has_even_row and (is_long or first[0] == 1 == steps[0])
    is_above_dbm = is_apart and first.max() > 0 > np.median(heard)
    is_above_linear = is_apart and is_whole and 0 <= low < high < 2
    are_symmetric_angles = is_long and np.allclose(first, -first[::-1])
    alone_is_whole = is_long and is_whole and (heard % 1 != 0).any()
    names_a_column = any(_is_name(c) and _real(below[0], i) > -np.inf for i, c in enumerate(cells))
    signs = counts_evenly, is_above_dbm, is_above_linear, are_symmetric_angles, alone_is_whole
    return any(signs) or names_a_column


def _real(cells: Cells, column: int) -> float:
    value = number(cells[column]) if column < len(cells) else None
    return value if isinstance(value, float) and np.isfinite(value) else np.nan
