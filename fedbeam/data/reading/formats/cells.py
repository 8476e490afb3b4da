"""What the cells of a text table mean: numbers, and the names in a header."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence

from fedbeam.data.reading.names import words

_POSITIONS = (
    ("x", "y", "z"),
    ("x", "y"),
    ("x_m", "y_m", "z_m"),
    ("x_m", "y_m"),
    ("lat", "lon"),
    ("latitude", "longitude"),
)


def parse_number(cell: str, decimal_comma: bool) -> float | complex | None:
    """Read a number as Python, MATLAB or a spreadsheet writes it. An empty cell is −inf."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-").replace("\N{INFINITY}", "inf")
    text = text.replace(",", ".") if decimal_comma else text
    try:
        if text.removesuffix(")").endswith(("i", "j")):
            return complex(text.replace(" ", "").replace("+-", "-").replace("i", "j"))
        return float(text) if text else -math.inf
    except ValueError:
        return None


def is_all_words(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and all(parse_number(cell, decimal_comma=True) is None for cell in filled)


def is_note(cells: Sequence[str], width: int) -> bool:
    """Tell a comment or a title from a row, which may begin with a spreadsheet's #DIV/0!."""
    return f"{cells[0]} ".startswith("# ") or (len(cells) < width and is_all_words(cells))


def counts_columns(cells: Sequence[str]) -> bool:
    """Tell whether a line is 0,1,2,…, which is how pandas heads columns with no names."""
    numbers = [cell.strip() for cell in cells if cell.strip()]
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))


def names_a_series(cells: Sequence[str]) -> bool:
    """Tell whether a line has names that differ only in a number, as beam_0 and beam_1 do."""
    names = [cell for cell in cells if parse_number(cell, decimal_comma=True) is None]
    return any(len({_numbers(names[i]) for i in found}) > 1 for found in _by_name(names).values())


def group_columns(header: Sequence[str]) -> dict[str, list[int]]:
    """Return the columns of each variable: numbered ones in their order, x and y as `position`."""
    groups = {
        name: sorted(columns, key=lambda column: _numbers(header[column]))
        for name, columns in _by_name(header).items()
    }
    for names in _POSITIONS:
        if "position" not in groups and all(len(groups.get(name, ())) == 1 for name in names):
            groups["position"] = [groups.pop(name)[0] for name in names]
    return groups


def numbering_fault(names: Sequence[str]) -> str | None:
    """Describe a repeat or a gap in sorted column names, which would shift every later beam."""
    for before, after in itertools.pairwise(names):
        low, high = _numbers(before), _numbers(after)
        if low == high and words(before) == words(after):
            return f"the columns '{before}' and '{after}' have the same name. Rename one."
        if low and high and low[:-1] == high[:-1] and high[-1] > low[-1] + 1:
            return f"a column is missing between '{before}' and '{after}'. Add an empty one."
    return None


def _by_name(header: Sequence[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for column, cell in enumerate(header):
        if cell_words := words(cell):
            groups["_".join(w for w in cell_words if not w.isdecimal()) or "columns"].append(column)
    return dict(groups)


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", name)))
