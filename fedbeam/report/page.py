"""One HTML page that needs nothing else: no script, and no request."""

import functools
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from fedbeam.files import replacing
from fedbeam.report.drawing import save_figure
from fedbeam.report.figures import Picture, Section, Table
from fedbeam.report.spreadsheet import write_csv
from fedbeam.report.words import printable

FIGURES = "figures"


def write_page(path: Path, title: str, intro: Sequence[str], sections: Sequence[Section]) -> None:
    """Write the page, and into `figures/` beside it each figure and table on its own.

    The first paragraph of `intro` is set large. Empty sections are left out.
    """
    drawn, folder = dict[str, str](), path.parent / FIGURES
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Picture):
            drawn[block.stem] = save_figure(block, folder)
        elif isinstance(block, Table):
            write_csv(folder / f"{block.stem}.csv", block.rows)
    sections = [section for section in sections if section.blocks]
    html = template().render(title=title, intro=intro, sections=sections, drawn=drawn)
    with replacing(path, sync=False) as file:
        file.write(html.encode())


@functools.cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
    )
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def _printable(value: Any) -> Any:
    return printable(value) if type(value) is str else value
