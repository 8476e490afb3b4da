"""The jobs of a server, on its disk.

ROOT/ID/job.json   written last, so a folder without one is no job
ROOT/ID/model.bundle
ROOT/ID/run-N/     a run folder
"""

import logging
import secrets
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bs_server.jobs.decay import Check
from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import DataShape
from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import BUNDLE_FILE, SUMMARY_FILE, restrict_folder, write_whole
from fedbeam.plurals import counted
from fedbeam.settings.commands import RunSettings
from fedbeam.tasks.choose import data_for

logger = logging.getLogger(__name__)

MAX_OPEN_JOBS = 100
"""For each owner."""
OPEN_STATES = ("queued", "running")
_RECORD = "job.json"


class Rollout(BaseModel):
    """A run's model as it was given to the UEs, at the Unix time `at`. See also `Release`."""

    model_config = ConfigDict(frozen=True)

    run: int
    at: float
    ticket: str = ""
    only_ues: tuple[str, ...] = ()


class Setback(BaseModel):
    """A run whose model scores below the standing one, and was rejected for that.

    With `replaced_job`, the standing model was that job's, and the new one has taken its place.
    """

    model_config = ConfigDict(frozen=True)

    run: int
    new: float | None = None
    standing: float | None = None
    replaced_job: str = ""

    @property
    def drop(self) -> float:
        return 0.0 if self.new is None or self.standing is None else self.standing - self.new

    def __str__(self) -> str:
        if self.new is None or self.standing is None:
            return (
                f"Run {self.run} was rejected, since no UE scored both it and the standing model."
            )
        scores = f"it scores {self.new:.3f} against {self.standing:.3f}"
        if self.replaced_job:
            return (
                f"Run {self.run} has replaced a better model of job {self.replaced_job}: {scores}."
            )
        return f"Run {self.run} was rejected: {scores} for the standing model."


class Job(BaseModel):
    """A job as `job.json` holds it. The fields that operators see are explained in `jobs.proto`.

    Attributes:
        due_at: when its next run may start, and its place in the queue.
        num_ues, last_round: of the present run, once that has begun.
        started_from: the `accepted_run` with which the present run began. If the two differ, that
            run begins anew. `num_restarts` counts how often it has, and goes into the seed.
        deployed: the models that all UEs were given and that were not rolled back, oldest first.
        setback: that of its latest finished run, if it had one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1, 2] = 2
    id: str = ""
    owner: str
    model: str
    is_custom: bool
    settings: dict[str, Any]
    submitted_at: float
    due_at: float
    repeat: int
    every_s: float
    rounds: int
    canary_share: float = 0.0
    check_every_s: float = 0.0
    max_drop: float = 0.0
    on_decay: bool = False
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    reason: str = ""
    runs: int = 0
    accepted_run: int = 0
    num_ues: int = 0
    last_round: dict[str, Any] = Field(default_factory=dict)
    started_from: int | None = None
    num_restarts: int = 0
    deployed: tuple[Rollout, ...] = ()
    canary: Rollout | None = None
    pinned: Rollout | None = None
    checks: tuple[Check, ...] = ()
    num_decays: int = 0
    setback: Setback | None = None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def deployed_run(self) -> int:
        return self.deployed[-1].run if self.deployed else 0

    @property
    def pinned_run(self) -> int:
        return self.pinned.run if self.pinned else 0

    def checks_of(self, run: int) -> list[Check]:
        return [check for check in self.checks if check.run == run]


class JobStore:
    """Holds all jobs, for any thread. A job that was running when the server stopped is queued.

    Attributes:
        lock: is held by whoever bases a change on what it has read.
        version: grows with every change but that of a job's round or reason.
    """

    def __init__(self, root: Path) -> None:
        self._root, self.lock, self.version = root, threading.RLock(), 0
        self._jobs: dict[str, Job] = {}
        self._shapes: dict[str, DataShape] = {}
        for record in root.glob(f"*/{_RECORD}"):
            try:
                job = _upgraded(Job.model_validate_json(record.read_bytes()))
            except (OSError, ValidationError):
                logger.warning("%s is damaged, or of another release; it is left alone.", record)
                continue
            restrict_folder(record.parent)
            requeued = {"state": "queued", "reason": ""} if job.is_open else {}
            self._jobs[job.id] = job.model_copy(update=requeued)

    def __getitem__(self, job_id: str) -> Job:
        if (job := self._jobs.get(job_id)) is None:
            raise InputError(f"There is no job {job_id!r:.80}. `fedbeam job list` shows them.")
        return job

    def all(self) -> list[Job]:
        with self.lock:
            return sorted(self._jobs.values(), key=lambda job: job.submitted_at)

    def add(self, job: Job, bundle: bytes) -> Job:
        """Store a job under a new id."""
        with self.lock:
            self.check_has_room(job.owner)
            while not job.id or (self._root / job.id).exists():
                job = job.model_copy(update={"id": secrets.token_hex(4)})
            write_whole(self.bundle_path(job), bundle)
            self._write(job)
            self._jobs[job.id] = job
        return job

    def check_has_room(self, owner: str) -> None:
        num_open = sum(each.is_open and each.owner == owner for each in self.all())
        if num_open >= MAX_OPEN_JOBS:
            raise FedbeamError(f"{owner} has {num_open} jobs open. Wait, or cancel some.")

    def update(self, job_id: str, *, save: bool = True, **changes: Any) -> Job:
        """Change a job, unless it is over."""
        with self.lock:
            job = self[job_id]
            return self.amend(job_id, save=save, **changes) if job.is_open else job

    def amend(self, job_id: str, *, save: bool = True, **changes: Any) -> Job:
        """Change a job in any state.

        The change shows only once it is on disk. `save=False` is for what a restart may forget.
        """
        with self.lock:
            job = self[job_id].model_copy(update=changes)
            if save:
                self._write(job)
            self._jobs[job_id] = job
            self.version += not changes.keys() <= {"last_round", "reason"}
            return job

    def delete(self, job: Job) -> None:
        """Its record goes last, so a job that a crash has left half deleted is deleted again."""
        with self.lock:
            for number in self.stored_runs(job):
                self.delete_run(job, number)
            self.bundle_path(job).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(self._root / job.id)
            del self._jobs[job.id]
            self._shapes.pop(job.id, None)
            self.version += 1

    def changed_at(self, job: Job) -> float:
        return _changed_at(self._root / job.id / _RECORD)

    def _write(self, job: Job) -> None:
        write_whole(self._root / job.id / _RECORD, job.model_dump_json(indent=2).encode())

    # A job's model and its runs

    def bundle_path(self, job: Job) -> Path:
        return self._root / job.id / BUNDLE_FILE

    def bundle(self, job: Job) -> Bundle:
        return Bundle.from_bytes(self.bundle_path(job).read_bytes())

    def shape(self, job: Job) -> DataShape | None:
        """Return the data that a job is for, or None if its bundle is damaged or gone."""
        if job.id not in self._shapes:
            with suppress(InputError, OSError):
                self._shapes[job.id] = shape_of(self.bundle(job), job)
        return self._shapes.get(job.id)

    def run_path(self, job: Job, number: int) -> Path:
        return self._root / job.id / f"run-{number}"

    def has_run(self, job: Job, number: int) -> bool:
        return (self.run_path(job, number) / SUMMARY_FILE).is_file()

    def finished_run(self, job: Job, number: int) -> Path:
        """Return the folder of a run that an operator has named, or say why there is none."""
        if not 1 <= number <= job.runs:
            lack = f"has finished {counted(job.runs, 'run')}, so it has no run {max(number, 1)}"
            raise InputError(f"Job {job.id} ({job.state}) {lack}. {job.reason}".strip())
        if not self.has_run(job, number):
            raise InputError(f"Run {number} of job {job.id} has been deleted.")
        return self.run_path(job, number)

    def stored_runs(self, job: Job) -> dict[int, float]:
        """Return when each run that has a folder came to an end. It is 0 for a half deleted one."""
        names = (path.name.removeprefix("run-") for path in (self._root / job.id).glob("run-*"))
        return {
            number: _changed_at(self.run_path(job, number) / SUMMARY_FILE)
            if number <= job.runs
            else self.changed_at(job)
            for number in map(int, filter(str.isdecimal, names))
        }

    def delete_run(self, job: Job, number: int) -> None:
        """Its summary goes first, so what a crash leaves behind does not pass for a whole run."""
        (self.run_path(job, number) / SUMMARY_FILE).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self.run_path(job, number))


def shape_of(bundle: Bundle, job: Job) -> DataShape:
    label = job.settings.get("label", RunSettings.model_fields["label"].default)
    return data_for(bundle.manifest.spec, label, bundle.beam_names)


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0.0


def _upgraded(job: Job) -> Job:
    """Under format 1, all UEs were given each accepted model."""
    if job.format_version == 2:
        return job
    deployed = (Rollout(run=job.accepted_run, at=job.submitted_at),) if job.accepted_run else ()
    return job.model_copy(update={"format_version": 2, "deployed": deployed})
