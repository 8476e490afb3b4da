"""What Python callers get back: results as DataFrames, and figures that show in a notebook."""

import functools
import html
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbeam.bundle.export import stored_tensors
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.errors import InputError, require_extra, require_path
from fedbeam.files import MODEL_FILE, SUMMARY_FILE
from fedbeam.report.figures import Block, Picture, Table
from fedbeam.report.site_table import site_table
from fedbeam.report.words import SCORES, left_out, method_title, score_columns, score_format
from fedbeam.run.bundles import read_bundle
from fedbeam.run.folder import read_rounds, read_summary
from fedbeam.run.sweep.table import score_rows, scores_by_method
from fedbeam.tasks.metrics import MODEL

if TYPE_CHECKING:
    from pandas import DataFrame

    from fedbeam.models.user_modules.compiler import StateDict


class Plot:
    """A figure. A notebook shows it when it is the last value of a cell."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def __repr__(self) -> str:
        return f"Plot({self._picture.title!r})"

    def _repr_svg_(self) -> str:
        from fedbeam.report.drawing import as_svg

        return as_svg(self._picture)

    @property
    def data(self) -> "DataFrame":
        """The numbers that are drawn."""
        return _frame(self._picture.rows())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the figure in the format of the name's suffix, such as .pdf, .svg or .png."""
        from fedbeam.report.drawing import drawn

        with drawn(self._picture) as sheet:
            sheet.savefig(path)


class Result:
    """What every result has: tables and figures, which a notebook shows."""

    @functools.cached_property
    def figures(self) -> dict[str, Plot]:
        """Each figure, by the name that its file has in the folder."""
        require_extra("service", "A figure")
        return {each.stem: Plot(each) for each in self._blocks() if isinstance(each, Picture)}

    def to_markdown(self, name: str | None = None) -> str:
        """Return a table of the main scores as Markdown: the first, or the one of this name."""
        table = self._table(name)
        from fedbeam.report.markup import as_markdown

        return as_markdown(table)

    def to_latex(self, name: str | None = None) -> str:
        """Return the same table as a LaTeX `tabular`, for the package booktabs."""
        table = self._table(name)
        from fedbeam.report.markup import as_latex

        return as_latex(table)

    def _repr_html_(self) -> str:
        require_extra("tables", "A table")
        from fedbeam.report.markup import laid_out

        shown = [table for table in self._tables() if len(table.rows) == len(table.shown_rows)]
        parts = [f"<p>{html.escape(each.title)}</p>{laid_out(each, 'html')}" for each in shown]
        return "".join(parts) or html.escape(repr(self))

    def _table(self, name: str | None) -> Table:
        require_extra("tables", "A table")
        tables = {table.stem: table for table in self._tables()}
        if (name := name or next(iter(tables))) not in tables:
            raise InputError(f"This result has no table '{name}'. Choose from {', '.join(tables)}.")
        return tables[name]

    def _tables(self) -> Sequence[Table]:
        raise NotImplementedError

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError


class Evaluation(Result):
    """A model's scores beside those of its baselines: what `fedbeam.evaluate` returns.

    Attributes:
        summary: all that the command prints with `--json`.
    """

    def __init__(self, summary: dict[str, Any]) -> None:
        self.summary = summary

    def __repr__(self) -> str:
        return f"Evaluation(model={self.summary['model']!r})"

    @property
    def test(self) -> dict[str, float]:
        """The model's scores on the test rows: `top1`, `top3` and, for beams, `gain`, `loss_db`."""
        return dict(self.summary["test"])

    @property
    def baselines(self) -> dict[str, dict[str, float]]:
        """The same scores of other methods on the same rows, by method."""
        return dict(self.summary["baselines"])

    @property
    def table(self) -> "DataFrame":
        """Every score, with a row for the model and for each baseline."""
        methods = scores_by_method(self.summary)
        return _frame([{"method": name} | scores for name, scores in methods.items()], "method")

    @property
    def sites(self) -> "DataFrame":
        """Every score of the model at each site, worst first, and as METHOD_KEY the baselines'."""
        rows = [
            {"site": site}
            | {
                key if method == MODEL else f"{method}_{key}": value
                for method, scores in scores_by_method(results).items()
                for key, value in scores.items()
            }
            for site, results in self.summary.get("sites", {}).items()
        ]
        return _frame(rows, "site")

    def _tables(self) -> Sequence[Table]:
        methods = scores_by_method(self.summary)
        columns = score_columns(methods, SCORES)
        rows = [
            {"method": method_title(name)} | {columns[key]: scores.get(key) for key in columns}
            for name, scores in methods.items()
        ]
        formats = {title: score_format(key) for key, title in columns.items()}
        title = " ".join([*left_out(self.summary), "The model beside its baselines"])
        tables = [Table(stem="table", title=title, rows=rows, formats=formats)]
        if sites := self.summary.get("sites"):
            tables.append(site_table(sites))
        return tables

    def _blocks(self) -> Iterable[Block]:
        from fedbeam.report.record import Scoring
        from fedbeam.report.results import result_blocks

        return result_blocks(Scoring.model_validate(self.summary))


class TrainResult(Evaluation):
    """A finished run: what `fedbeam.train` returns, or any run folder, opened later.

    Attributes:
        summary: the content of `summary.json` in the run's `folder`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        file = require_path(self.folder / SUMMARY_FILE)
        if not (summary := read_summary(self.folder)):
            raise InputError(f"{file} is damaged. Delete it and resume the run.")
        super().__init__(summary)

    def __repr__(self) -> str:
        return f"TrainResult(folder={self.folder!r})"

    def __fspath__(self) -> str:
        """Let a result stand for its folder, as in `init=result`."""
        return str(self.folder)

    @functools.cached_property
    def rounds(self) -> list[dict[str, Any]]:
        """The lines of `rounds.jsonl`."""
        return read_rounds(self.folder)

    @property
    def history(self) -> "DataFrame":
        """A row for each round, with columns such as `loss` and `validation_gain`."""
        return _frame(self.rounds, "round")

    @functools.cached_property
    def predictor(self) -> BeamPredictor:
        return BeamPredictor(self.folder)

    def state_dict(self) -> "StateDict":
        """Return the trained values, for `load_state_dict` of the module that was trained."""
        require_extra("server", "A state_dict")
        from fedbeam.models.user_modules.compiler import state_dict

        return state_dict(read_bundle(self.folder), stored_tensors(self.folder / MODEL_FILE))

    def _blocks(self) -> Iterable[Block]:
        from fedbeam.report.record import read_record
        from fedbeam.report.run_page import run_sections

        return (block for each in run_sections(read_record(self.folder)) for block in each.blocks)


class SweepResult(Result):
    """A sweep that has ended: what `fedbeam.sweep` returns, or its folder, opened later.

    Each DataFrame has the columns of the CSV file of the same name.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from fedbeam.run.sweep.sweep import make_report, read_sweep

        self.folder = Path(folder)
        settings, self._trials = read_sweep(self.folder)
        self._report = make_report(settings, self._trials)

    def __repr__(self) -> str:
        return f"SweepResult(folder={self.folder!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def table(self) -> "DataFrame":
        """A row for each combination: the model's means, and its difference to the baseline."""
        return _frame(self._report["table"])

    @property
    def methods(self) -> "DataFrame":
        """Every mean score of each method, and the model's difference to it."""
        return _frame(self._report["methods"])

    @property
    def sites(self) -> "DataFrame":
        """As `table`, with a row for each site, worst first."""
        return _frame(self._report["sites"])

    @property
    def runs(self) -> "DataFrame":
        """A row for each run, with its folder and its error, if any."""
        return _frame(self._report["runs"])

    @property
    def scores(self) -> "DataFrame":
        """Every score of each method in each run, before any averaging."""
        return _frame(list(score_rows(self._trials)))

    def _tables(self) -> Sequence[Table]:
        from fedbeam.run.sweep.views import sweep_tables

        return sweep_tables(self._report)

    def _blocks(self) -> Iterable[Block]:
        from fedbeam.run.sweep.views import sweep_figures

        return sweep_figures(self._report)


def _frame(rows: Sequence[Mapping[str, Any]], index: str | None = None) -> "DataFrame":
    """Nested values become columns. Varied settings and absent intervals become numbers."""
    require_extra("tables", "A DataFrame")
    import pandas as pd

    frame = pd.json_normalize(list(rows), sep="_")
    for column in frame.filter(regex="^set_(?!train_site$)|_ci95$"):
        with suppress(ValueError):
            frame[column] = pd.to_numeric(frame[column])
    return frame.set_index(index) if index and rows else frame
