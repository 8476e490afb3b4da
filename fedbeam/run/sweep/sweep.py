"""`fedbeam sweep`: carries out the runs of a grid, and writes their tables and figures."""

import importlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from fedbeam.errors import InputError
from fedbeam.files import ROUNDS_FILE, write_whole
from fedbeam.report.spreadsheet import read_csv, write_csv
from fedbeam.run.folder import read_summary
from fedbeam.run.sweep.folder import SWEEP_FILE, claim, with_stored
from fedbeam.run.sweep.grid import TRAIN_SITE, make_grid
from fedbeam.run.sweep.runs import OnProgress, Status, run_all
from fedbeam.run.sweep.table import Trial, mean_tables, run_rows, score_rows
from fedbeam.run.sweep.views import sweep_figures, sweep_tables
from fedbeam.settings.sweep import SweepSettings

_RUNS_FILE = "runs.csv"
_CROSS_FILE = "cross_sites.json"
_FOR_THE_REPORT = "fedbeam.report.drawing", "fedbeam.report.markup", "scipy.special"
"""These take half a second to load, so they do that while the first runs are going."""


def sweep(settings: SweepSettings, on_progress: OnProgress) -> dict[str, Any]:
    """Run what is not yet finished, and report on the whole grid. It fails if every run does."""
    out, stored = settings.out, settings.out / SWEEP_FILE
    if settings.resume:
        settings = with_stored(settings, stored)
    elif stored.exists() and any(out.glob(f"runs/*/{ROUNDS_FILE}")):
        raise InputError(f"{out} already holds a sweep. Choose another --out, or add --resume.")
    grid = make_grid(settings)
    with claim(settings, stored), ThreadPoolExecutor(1) as background:
        if settings.cross_sites:
            from fedbeam.run.sweep import cross_sites  # It loads onnxruntime and the readers.

            grid = make_grid(settings, cross_sites.write_sites(settings))
        runs = [(cell.values, run) for cell in grid for run in cell.runs]
        background.map(importlib.import_module, _FOR_THE_REPORT)
        outcomes = run_all(
            [run for _, run in runs],
            out / "runs",
            num_workers=settings.workers,
            ray=settings.ray,
            on_progress=on_progress,
        )
        trials = [
            Trial(
                values=values,
                fold=run.fold,
                seed=run.seed,
                status=outcome.status,
                folder=outcome.folder.relative_to(out).as_posix(),
                error=str(outcome.error) if outcome.error else None,
                summary=outcome.summary,
            )
            for (values, run), outcome in zip(runs, outcomes, strict=True)
        ]
        if settings.cross_sites:
            across = {"format_version": 1, "runs": cross_sites.score_across(out, trials)}
            write_whole(out / _CROSS_FILE, json.dumps(across).encode())
        report = _write_report(settings, _with_other_sites(out, trials))
    if outcomes[0].error and all(outcome.status == "failed" for outcome in outcomes):
        raise outcomes[0].error
    return report


def read_sweep(out: Path) -> tuple[SweepSettings, list[Trial]]:
    """Return the settings and the runs of a sweep that has ended. Its data need not be at hand."""
    if not (out / _RUNS_FILE).is_file():
        raise InputError(f"The sweep in {out} has not ended. To finish it, resume it.")
    try:
        trials = [
            Trial(
                values={key[4:]: text for key, text in row.items() if key.startswith("set_")},
                fold=int(row["fold"]) if row.get("fold") else None,
                seed=int(row["seed"]),
                status=cast(Status, row["status"]),
                folder=row["folder"],
                error=row["error"] or None,
                summary=read_summary(out / row["folder"]) if row["status"] == "done" else None,
            )
            for row in read_csv(out / _RUNS_FILE)
        ]
        trials = _with_other_sites(out, trials)
    except (OSError, LookupError, TypeError, ValueError):
        trials = []
    if not trials or any(trial.status == "done" and not trial.summary for trial in trials):
        raise InputError(f"Some files of the sweep in {out} are damaged or gone. Resume it.")
    return with_stored(SweepSettings.parse({"out": out}), out / SWEEP_FILE), trials


def make_report(settings: SweepSettings, trials: Sequence[Trial]) -> dict[str, Any]:
    tables = mean_tables(settings, trials)
    has_gain = any("gain" in row for row in tables["table"])
    return {
        "out": str(settings.out),
        "varied": list(trials[0].values),
        "plot": settings.plot or ("gain" if has_gain else "top1"),
        **tables,
        "runs": run_rows(trials),
    }


def _with_other_sites(out: Path, trials: list[Trial]) -> list[Trial]:
    """After `cross_sites`, give each run's summary its model's results at every site."""
    if TRAIN_SITE not in trials[0].values:
        return trials
    found = json.loads((out / _CROSS_FILE).read_bytes())["runs"]
    return [
        replace(each, summary=each.summary and each.summary | {"sites": found[each.folder]})
        for each in trials
    ]


def _write_report(settings: SweepSettings, trials: Sequence[Trial]) -> dict[str, Any]:
    from fedbeam.report.drawing import save_figure
    from fedbeam.report.markup import as_latex, as_markdown

    out, report = settings.out, make_report(settings, trials)
    for name in ("table", "methods", "sites"):
        if report[name]:
            write_csv(out / f"{name}.csv", report[name])
    write_csv(out / "scores.csv", list(score_rows(trials)))
    for table in sweep_tables(report):
        write_whole(out / f"{table.stem}.md", as_markdown(table).encode())
        write_whole(out / f"{table.stem}.tex", as_latex(table).encode())
    for figure in sweep_figures(report):
        save_figure(figure, out)
    write_csv(out / _RUNS_FILE, report["runs"])  # Written last, it marks the sweep as ended.
    return report
