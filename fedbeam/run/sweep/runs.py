"""Carries out a list of runs, several at a time, leaving out those that are already finished."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedbeam.errors import DivergedError, require_extra
from fedbeam.run.folder import Summary, read_summary
from fedbeam.run.sweep.folder import PlacedRun, place_runs
from fedbeam.run.sweep.workers import LocalWorkers, Workers
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.ray_cluster import joined

Status = Literal["done", "diverged", "failed"]
OnProgress = Callable[[int, int, "Outcome | None"], None]
"""Is told how many runs have ended, how many there are, and how the latest one ended.

The first call counts the runs that were finished before, and has None for the latest.
"""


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

    Another call, with this list or any other, reuses the runs that are finished and resumes those
    that were begun. The runs go to local processes, or to the Ray cluster whose head is at `ray`.
    """
    require_extra("server", "A sweep")
    return run_placed(place_runs(runs, folder), num_workers, ray, on_progress)


def run_placed(
    runs: Sequence[PlacedRun], num_workers: int | None, ray: str | None, on_progress: OnProgress
) -> list[Outcome]:
    """Carry out the unfinished ones among runs that `place_runs` has given their folders."""
    folders = {run.folder.name: run.folder for run in runs}
    outcomes = {
        name: Outcome(folder, summary)
        for name, folder in folders.items()
        if (summary := read_summary(folder))
    }
    due = {run.folder.name: run.settings for run in runs if run.folder.name not in outcomes}
    on_progress(len(outcomes), len(folders), None)
    with _open_workers(ray, next((run.settings.device for run in runs), None)) as workers:
        for name, ending in _carry_out(due, workers, num_workers):
            if isinstance(ending, Exception):
                outcomes[name] = Outcome(folders[name], error=ending)
            else:
                outcomes[name] = Outcome(folders[name], ending)
            on_progress(len(outcomes), len(folders), outcomes[name])
    return [outcomes[run.folder.name] for run in runs]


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
