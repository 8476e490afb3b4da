"""What both reproductions do alike: claim a folder, carry out the runs, and write a summary."""

import json
import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import write_whole
from fedbeam.run.sweep.folder import as_stored, claim, place_runs, with_stored
from fedbeam.run.sweep.runs import Outcome, run_placed
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import StudySettings
from fedbeam_tools.progress import RunProgress, Work

S = TypeVar("S", bound=StudySettings)
K = TypeVar("K", bound=Hashable)
SUMMARY_VERSION = 1


@contextmanager
def claim_study(settings: S, name: str) -> Iterator[S]:
    """Lock a folder that is new, empty or this study's own, and yield the settings to go on with.

    Repeating a command continues it. Other settings would replace the results, and need `resume`.
    """
    out, stored = settings.out, settings.out / f"{name}.toml"
    if settings.resume:
        settings = with_stored(settings, stored)
    elif stored.exists() and stored.read_bytes() != as_stored(settings):
        raise InputError(
            f"{out} holds this reproduction with other settings, those of {stored.name}. "
            "Choose another --out, or add --resume to change them and reuse its runs."
        )
    with claim(settings, stored):
        yield settings


def run_study(
    settings: StudySettings,
    runs: Mapping[K, TrainSettings],
    effort: Callable[[TrainSettings], float] = lambda run: 1.0,
    keep_models: bool = True,
) -> dict[K, Outcome]:
    """Carry out the runs in their order. Divergence is a result, but any other failure is raised.

    `effort` is a run's expected time, in any unit: the estimate of the time left goes by it.
    Without `keep_models`, a finished run's folder keeps only its settings, log and summary.
    """
    device = {"device": settings.device} if settings.device else {}
    # Both papers' servers see each update.
    listed = [
        TrainSettings.of(run, report=False, plain_updates=True, **device) for run in runs.values()
    ]
    placed = place_runs(listed, settings.out / "runs")
    work = {folder: Work(effort(run), run.rounds) for folder, run in placed}

    def on_progress(num_ended: int, num_runs: int, latest: Outcome | None) -> None:
        if latest and latest.summary and not keep_models:
            _drop_models(latest.folder)
        progress(num_ended, num_runs, latest)

    with RunProgress(work) as progress:
        outcomes = run_placed(placed, settings.workers, settings.ray, on_progress)
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        kind = InputError if isinstance(failed[0].error, InputError) else FedbeamError
        raise kind(
            f"{len(failed)} of {len(outcomes)} runs failed; the same command tries them again. "
            f"The first, {failed[0].folder.name}: {failed[0].error}"
        )
    return dict(zip(runs, outcomes, strict=True))


def _drop_models(run: Path) -> None:
    shutil.rmtree(run / "checkpoints", ignore_errors=True)
    for model in run.glob("model.*"):
        model.unlink()


def write_results(out: Path, results: Mapping[str, Any]) -> dict[str, Any]:
    """Write `summary.json`, and return what it holds."""
    summary = {"format_version": SUMMARY_VERSION, **results, "out": str(out)}
    write_whole(out / "summary.json", json.dumps(summary, indent=2, allow_nan=False).encode())
    return summary
