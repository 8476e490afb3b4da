"""A whole sweep: its folder, its runs, its table and its plot."""

import itertools
from pathlib import Path
from typing import Any

from fedbeam.errors import InputError
from fedbeam.report.drawing import save_figure
from fedbeam.report.spreadsheet import Row, write_csv
from fedbeam.run.sweep.folder import claim, with_stored
from fedbeam.run.sweep.grid import Cell, make_grid
from fedbeam.run.sweep.plot import sweep_figure
from fedbeam.run.sweep.runs import OnProgress, Outcome, run_all
from fedbeam.run.sweep.table import measures, summarise
from fedbeam.settings.sweep import SweepSettings


def sweep(settings: SweepSettings, on_progress: OnProgress) -> dict[str, Any]:
    """Run what is not yet finished, and report on the whole grid. It fails if every run does."""
    out, stored = settings.out, settings.out / "sweep.toml"
    if settings.resume:
        settings = with_stored(settings, stored)
    elif stored.exists() and any(out.glob("runs/*/rounds.jsonl")):
        raise InputError(f"{out} already holds a sweep. Choose another --out, or add --resume.")
    grid = make_grid(settings)
    with claim(settings, stored):
        outcomes = run_all(
            [run for cell in grid for run in cell.runs],
            settings.out / "runs",
            num_workers=settings.workers,
            ray=settings.ray,
            on_progress=on_progress,
        )
        report = _report(settings, grid, outcomes)
    if outcomes[0].error and all(outcome.status == "failed" for outcome in outcomes):
        raise outcomes[0].error
    return report


def _report(settings: SweepSettings, grid: list[Cell], outcomes: list[Outcome]) -> dict[str, Any]:
    table, runs, remaining = list[Row](), list[Row](), iter(outcomes)
    for cell in grid:
        own = list(itertools.islice(remaining, len(cell.runs)))
        # The prefix keeps a setting such as `rounds` apart from the measure of that name.
        values = {f"set_{key}": text for key, text in cell.values.items()}
        table.append(values | summarise(own))
        for run, outcome in zip(cell.runs, own, strict=True):
            runs.append(values | {"seed": run.seed} | _run_row(outcome, settings.out))
    varied = list(grid[0].values)
    measure = settings.plot or ("gain" if any("gain" in row for row in table) else "top1")
    write_csv(settings.out / "table.csv", table)
    write_csv(settings.out / "runs.csv", runs)
    save_figure(sweep_figure(table, varied, measure), settings.out)
    return {
        "out": str(settings.out),
        "varied": varied,
        "plot": measure,
        "table": table,
        "runs": runs,
    }


def _run_row(outcome: Outcome, out: Path) -> Row:
    summary = outcome.summary
    return {
        "status": outcome.status,
        "folder": str(outcome.folder.relative_to(out)),
        "error": outcome.error and str(outcome.error),
        "parameters_sha256": summary and summary["parameters_sha256"],
        **(measures(summary) if summary else {}),
    }
