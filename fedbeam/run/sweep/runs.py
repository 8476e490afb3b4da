"""Carries out a list of runs, several at a time, leaving out those that are already finished."""

import functools
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedbeam.errors import DivergedError, require_extra, require_path
from fedbeam.run.folder import Summary, read_summary
from fedbeam.run.sweep.workers import LocalWorkers, Workers
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import dump_settings
from fedbeam.simulation.ray_cluster import joined

Status = Literal["done", "diverged", "failed"]
OnProgress = Callable[[int, int, "Outcome | None"], None]
"""Is given how many runs have ended, of how many, and the latest; first, None for the earlier."""
_NOT_OF_THE_RESULT = {"out", "resume", "in_process", "report"}


@dataclass(frozen=True)
class Outcome:
    """How the run in `folder` ended: with a summary, or with an error."""

    folder: Path
    summary: Summary | None = None
    error: Exception | None = None

    @property
    def status(self) -> Status:
        if self.error is None:
            return "done"
        return "diverged" if isinstance(self.error, DivergedError) else "failed"


def run_all(
    runs: Sequence[TrainSettings],
    folder: Path,
    *,
    num_workers: int | None = None,
    ray: str | None = None,
    on_progress: OnProgress = lambda num_ended, num_runs, latest: None,
) -> list[Outcome]:
    """Simulate each run in a subfolder of `folder`, and return the outcomes in the same order.

    A subfolder is named after its run's settings and the content of its input files. So another
    call, with this list or any other, reuses what is finished and resumes what was begun.
    The runs go to local processes, or to the Ray cluster whose head is at `ray`.
    """
    require_extra("server", "A sweep")
    names = [path.name for path in run_folders(runs, folder)]
    outcomes = {
        name: Outcome(folder / name, summary)
        for name in names
        if (summary := read_summary(folder / name))
    }
    due = {
        name: TrainSettings.of(run, out=folder / name, resume=True, in_process=True)
        for name, run in zip(names, runs, strict=True)
        if name not in outcomes
    }
    num_runs = len(outcomes) + len(due)
    on_progress(len(outcomes), num_runs, None)
    with _open_workers(ray, next((run.device for run in runs), None)) as workers:
        for name, ending in _carry_out(due, workers, num_workers):
            if isinstance(ending, Exception):
                outcomes[name] = Outcome(folder / name, error=ending)
            else:
                outcomes[name] = Outcome(folder / name, ending)
            on_progress(len(outcomes), num_runs, outcomes[name])
    return [outcomes[name] for name in names]


@contextmanager
def _open_workers(ray: str | None, device: str | None) -> Iterator[Workers]:
    if ray is None:
        with LocalWorkers() as workers:
            yield workers
    else:
        with joined(ray):
            from fedbeam.run.sweep.ray_workers import RayWorkers

            yield RayWorkers(device)


def _carry_out(
    due: dict[str, TrainSettings], workers: Workers, num_workers: int | None
) -> Iterator[tuple[str, Summary | Exception]]:
    waiting, num_going = deque(due.items()), 0
    while waiting or num_going:
        while waiting and num_going < (num_workers or workers.capacity):
            workers.start(*waiting.popleft())
            num_going += 1
        yield workers.next_ended()
        num_going -= 1


def run_folders(runs: Sequence[TrainSettings], folder: Path) -> list[Path]:
    """Return where `run_all` keeps each run."""

    @functools.cache
    def content(path: Path) -> bytes:
        digest = hashlib.sha256()
        for file in sorted(path.rglob("*")) if require_path(path).is_dir() else [path]:
            if file.is_file() and not file.resolve().is_relative_to(folder.resolve()):
                with file.open("rb") as opened:
                    digest.update(hashlib.file_digest(opened, "sha256").digest())
        return digest.digest()

    def name(run: TrainSettings) -> str:
        keys = run.model_fields_set - _NOT_OF_THE_RESULT
        values = run.given() | ({"model": run.own_model[0]} if run.own_model else {})
        paths = [value for key in sorted(keys) if isinstance(value := values[key], Path)]
        described = dump_settings(run, keys).encode() + b"".join(map(content, paths))
        return hashlib.sha256(described).hexdigest()[:16]

    return [folder / name(run) for run in runs]
