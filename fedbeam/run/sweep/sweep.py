"""`fedbeam sweep`: runs every combination of the varied settings, and writes tables and a plot."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedbeam.errors import InputError, suggest
from fedbeam.files import ROUNDS_FILE
from fedbeam.report.drawing import save_figure
from fedbeam.report.spreadsheet import Row, write_csv
from fedbeam.run.sweep.folder import claim, with_stored
from fedbeam.run.sweep.runs import OnProgress, Outcome, run_all
from fedbeam.run.sweep.table import measures, summarise, sweep_figure
from fedbeam.settings.base import flag
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import SweepSettings

MAX_RUNS = 100_000
_NOT_OF_A_RUN = {"out", "resume", "in_process", "cores", "metrics", "ray"}


@dataclass(frozen=True)
class Cell:
    """One combination of values, as the user wrote them, with a run for each seed."""

    values: dict[str, str]
    runs: list[TrainSettings]


def sweep(settings: SweepSettings, on_progress: OnProgress) -> dict[str, Any]:
    """Run what is not yet finished, and report on the whole grid. It fails if every run does."""
    out, stored = settings.out, settings.out / "sweep.toml"
    if settings.resume:
        settings = with_stored(settings, stored)
    elif stored.exists() and any(out.glob(f"runs/*/{ROUNDS_FILE}")):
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


def make_grid(settings: SweepSettings) -> list[Cell]:
    """Return every combination. All are checked here, so a mistake shows before anything runs."""
    if settings.metrics:
        raise InputError("A sweep serves no --metrics: its runs would compete for the address.")
    axes = _axes(settings.vary or [])
    if (count := math.prod(map(len, axes.values())) * settings.seeds) > MAX_RUNS:
        raise InputError(f"That makes {count:,} runs; a sweep takes {MAX_RUNS:,} at most.")
    shared = {
        key: value
        for key, value in settings.given().items()
        if key in TrainSettings.model_fields.keys() - _NOT_OF_A_RUN
    }
    seeds = range(settings.seed, settings.seed + settings.seeds)
    origins = dict.fromkeys(axes, "--vary")
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        Cell(cell, [TrainSettings.parse(shared | cell | {"seed": seed}, origins) for seed in seeds])
        for cell in cells
    ]


def _axes(written: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in written:
        name, _, listed = text.partition("=")
        key = _checked_key(name.strip().lstrip("-").lower().replace("-", "_"))
        values = [value.strip() for value in listed.split(";" if ";" in listed else ",")]
        if not any(values):
            raise InputError(f"--vary should be a setting and values, like bits=2,4; got {text!r}.")
        if key in axes:
            raise InputError(f"--vary names {flag(key)} twice.")
        axes[key] = list(dict.fromkeys(filter(None, values)))
    return axes


def _checked_key(key: str) -> str:
    if key == "seed":
        raise InputError("--vary cannot take the seed: give their number with --seeds.")
    if key not in (keys := TrainSettings.model_fields.keys() - _NOT_OF_A_RUN):
        raise InputError(f"--vary: '{key}' is not a setting of a run.{suggest(key, keys)}")
    return key
