"""Tables as Markdown and as LaTeX, in which text stays text."""

import re
from collections.abc import Callable

from tabulate import tabulate

from fedbeam.report.figures import Table
from fedbeam.report.words import printable

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&~$@:]|(?<=www)\.")
# After the end of a row, LaTeX takes a bracket or a star for an option of that line break.
_AFTER_LINE_BREAK = re.compile(r"^ *(?=[\[*])", re.MULTILINE)
_NUMERIC = re.compile(r"[-+\d.,± ]*")
_PLUS_MINUS = r"$\pm$"


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", text)

    return f"{escaped(table.title)}\n\n{laid_out(table, 'pipe', escaped)}\n"


def as_latex(table: Table) -> str:
    """Return a `tabular` for the package booktabs, with the title as a comment."""
    text = _AFTER_LINE_BREAK.sub(" {}", laid_out(table, "latex_booktabs"))
    text = re.sub(r"(?<= )-(?=[\d ])", "$-$", text).replace("|", r"\textbar{}")
    return f"% {printable(table.title)}\n{text.replace('±', _PLUS_MINUS)}\n"


def laid_out(table: Table, form: str, escaped: Callable[[str], str] = str) -> str:
    """Return the table in one of tabulate's formats. It escapes LaTeX and HTML, but no Markdown."""
    columns = table.columns
    cells = [[escaped(printable(table.cell(row, key))) for key in columns] for row in table.rows]
    sides = [
        "right" if all(map(_NUMERIC.fullmatch, each)) else "left"
        for each in zip(*cells, strict=True)
    ]
    headers = [escaped(printable(key)).strip() for key in columns]
    return str(tabulate(cells, headers, form, colalign=sides, disable_numparse=True))
