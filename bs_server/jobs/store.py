"""The jobs of a server, on its disk.

ROOT/ID/job.json   written last, so a folder without one is no job
ROOT/ID/model.bundle
ROOT/ID/run-N/     a run folder
"""

import logging
import secrets
import threading
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from fedbeam.errors import FedbeamError, InputError
from fedbeam.files import restrict_folder, write_whole

logger = logging.getLogger(__name__)

MAX_OPEN_JOBS = 100
"""For each owner."""
OPEN_STATES = ("queued", "running")


class Job(BaseModel):
    """A job as `job.json` holds it. The fields that operators see are explained in `jobs.proto`.

    `due_at` is when its next run may start, and its place in the queue. `num_ues` and `last_round`
    belong to the present run, once that has begun.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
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
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    reason: str = ""
    runs: int = 0
    accepted_run: int = 0
    num_ues: int = 0
    last_round: dict[str, Any] = {}

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES


class JobStore:
    """Holds all jobs, for any thread. A job that was running when the server stopped is queued."""

    def __init__(self, root: Path) -> None:
        self._root, self._lock = root, threading.Lock()
        self._jobs: dict[str, Job] = {}
        for record in root.glob("*/job.json"):
            try:
                job = Job.model_validate_json(record.read_bytes())
            except (OSError, ValidationError):
                logger.warning("%s is damaged, or of another release; it is left alone.", record)
                continue
            restrict_folder(record.parent)
            requeued = {"state": "queued", "reason": ""} if job.is_open else {}
            self._jobs[job.id] = job.model_copy(update=requeued)

    def __getitem__(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise InputError(f"There is no job {job_id!r:.80}. `fedbeam job list` shows them.")
        return self._jobs[job_id]

    def all(self) -> list[Job]:
        with self._lock:
            return sorted(self._jobs.values(), key=lambda job: job.submitted_at)

    def bundle_path(self, job: Job) -> Path:
        return self._root / job.id / "model.bundle"

    def run_path(self, job: Job, number: int) -> Path:
        return self._root / job.id / f"run-{number}"

    def add(self, job: Job, bundle: bytes) -> Job:
        """Store a job under a new id."""
        with self._lock:
            num_open = sum(each.is_open and each.owner == job.owner for each in self._jobs.values())
            if num_open >= MAX_OPEN_JOBS:
                raise FedbeamError(f"{job.owner} has {num_open} jobs open. Wait, or cancel some.")
            while not job.id or (self._root / job.id).exists():
                job = job.model_copy(update={"id": secrets.token_hex(4)})
            write_whole(self.bundle_path(job), bundle)
            self._write(job)
            self._jobs[job.id] = job
        return job

    def update(self, job_id: str, *, save: bool = True, **changes: Any) -> Job:
        """Change a job, unless it is over.

        The change shows only once it is on disk. `save=False` is for what a restart may forget.
        """
        with self._lock:
            if (job := self[job_id]).is_open:
                job = job.model_copy(update=changes)
                if save:
                    self._write(job)
                self._jobs[job_id] = job
            return job

    def _write(self, job: Job) -> None:
        write_whole(self._root / job.id / "job.json", job.model_dump_json(indent=2).encode())
