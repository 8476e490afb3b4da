"""Rows as CSV, in which text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedbeam.files import replacing

Row = dict[str, Any]
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a column for every key that any row has."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, keys))
    writer.writerows([_inert(row.get(key)) for key in keys] for row in rows)
    with replacing(path, sync=False) as file:
        file.write(text.getvalue().encode(errors="replace"))


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows that `write_csv` has written, with every value as text."""

    def plain(text: str) -> str:
        return text[1:] if text and _inert(text[1:]) == text else text

    with path.open(encoding="utf-8", newline="") as file:
        return [{key: plain(text) for key, text in row.items()} for row in csv.DictReader(file)]


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(value) else value
