"""Runs the jobs, one at a time: of those that have their UEs, the one that has waited longest."""

import logging
import math
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import FedbeamError
from fedbeam.learning.engine import first_hyperparameters
from fedbeam.plurals import counted
from fedbeam.run.jobs.runs import next_run
from fedbeam.run.jobs.store import Job, JobStore
from fedbeam.run.jobs.turnout import Turnout
from fedbeam.run.station import Station
from fedbeam.settings.commands import RunSettings
from fedbeam.tasks.choose import data_for
from fedbeam.wire.jobs.calls import Attendees, Call, JobOver
from fedbeam.wire.jobs.lobby import Lobby
from fedbeam.wire.limits import LONGEST_WAIT_S

logger = logging.getLogger(__name__)

_IDLE_S = 0.1


@dataclass
class _Plan:
    """What a job's next run asks for."""

    call: Call
    settings: RunSettings
    short_since: float | None = None


class Scheduler:
    def __init__(self, store: JobStore, lobby: Lobby, station: Station) -> None:
        self._store, self._lobby, self._station = store, lobby, station
        self._plans: dict[str, _Plan] = {}
        self._started_at = time.time()

    def run_forever(self) -> NoReturn:
        while True:
            self._lobby.receive(_IDLE_S)
            due = [job for job in self._store.all() if job.is_open and job.due_at <= time.time()]
            self._plans = {job.id: self._plans[job.id] for job in due if job.id in self._plans}
            any(self._attend_to(job) for job in sorted(due, key=lambda job: job.due_at))

    def _attend_to(self, job: Job) -> bool:
        """Run the job if it has its UEs, and return whether it had."""
        try:
            plan = self._plans[job.id] = self._plans.get(job.id) or self._plan(job)
            if not (settings := self._cast(job, plan)):
                return False
            del self._plans[job.id]
            with suppress(JobOver):
                _Turn(self._store, job, self._lobby, plan.call, settings).take(self._station)
        except Exception as error:  # Whatever a submitted model has caused, the next job runs.
            reason = str(error) if isinstance(error, FedbeamError) else repr(error)
            logger.warning("Job %s has failed: %s", job.id, reason)
            try:
                self._store.update(job.id, state="failed", reason=reason)
            except FedbeamError:  # With the disk full, it gets another try after a restart.
                self._store.update(job.id, state="failed", reason=reason, save=False)
        return True

    def _plan(self, job: Job) -> _Plan:
        own = self._station.settings
        settings = RunSettings.parse(
            job.settings | {"optimizer_timeout_s": own.optimizer_timeout_s}
        )
        # With one seed, a run that was rejected would be repeated exactly until new data came.
        settings = RunSettings.of(settings, seed=(settings.seed + job.runs) % 2**63)
        spec = Bundle.from_bytes(self._store.bundle_path(job).read_bytes()).manifest.spec
        shape = data_for(spec, settings.label)
        call = Call(secrets.token_hex(16), job.id, job.owner, not job.is_custom, shape)
        return _Plan(call, settings.with_defaults({"eval_every": 1} if own.optimizer else {}))

    def _cast(self, job: Job, plan: _Plan) -> RunSettings | None:
        """Return the run's settings if enough UEs are here. Without --ues, it takes them all."""
        settings, turnout = plan.settings, Turnout.of(self._lobby.attendees, plan.call)
        ues = job.num_ues or settings.given().get("ues")
        num_needed = math.ceil(settings.quorum * ues) if job.last_round and ues else ues
        shortage = turnout.shortage(num_needed or settings.participants or 1)
        if not shortage and (num_edges := self._lobby.num_edges(plan.call)) < settings.edges:
            shortage = f"It needs {counted(settings.edges, 'edge')} with UEs, and has {num_edges}."
        if shortage:
            self._note_shortage(job, plan, shortage)
            return None
        plan.short_since = None
        is_recovered = job.due_at < self._started_at
        if is_recovered and not ues and time.time() < self._started_at + 2 * LONGEST_WAIT_S:
            return None  # After a restart, not all have dialled again yet.
        return RunSettings.of(settings, ues=ues or turnout.num_willing)

    def _note_shortage(self, job: Job, plan: _Plan, shortage: str) -> None:
        """A job that has had its UEs once waits for them without limit: it holds up nobody."""
        plan.short_since = plan.short_since or time.monotonic()
        waited_s = time.monotonic() - plan.short_since
        if not (job.runs or job.num_ues) and waited_s > (plan.settings.patience_s or math.inf):
            raise FedbeamError(f"Gave up after {waited_s:.0f} s. {shortage}")
        self._store.update(job.id, reason=shortage, save=False)


class _Turn:
    """One job's hold on the lobby, until its run ends, it is cancelled or its UEs drop out."""

    def __init__(
        self, store: JobStore, job: Job, lobby: Lobby, call: Call, settings: RunSettings
    ) -> None:
        self._store, self._job, self._lobby = store, job, lobby
        self._call, self._settings = call, settings
        self._num_needed = settings.ues
        self._checked: Attendees | None = None

    def take(self, server: Station) -> None:
        job = self._store.update(
            self._job.id, state="running", reason="", num_ues=self._settings.ues
        )
        logger.info("Running job %s of %s.", job.id, job.owner)
        with (
            self._lobby.calling(self._call, self._supervise),
            server.for_job(self._settings, self._lobby) as station,
        ):
            summary = next_run(self._store, job, station, self._on_round)
        self._conclude(job, summary["accepted"])

    def _conclude(self, job: Job, is_accepted: bool) -> None:
        runs = job.runs + 1
        logger.info("Job %s has finished run %d of %d.", job.id, runs, job.repeat)
        changes: dict[str, Any] = {"state": "done"}
        if runs < job.repeat:
            due_at = time.time() + job.every_s
            changes = {"state": "queued", "due_at": due_at, "num_ues": 0, "last_round": {}}
        accepted_run = runs if is_accepted else job.accepted_run
        self._store.update(job.id, runs=runs, accepted_run=accepted_run, **changes)

    def _on_round(self, line: dict[str, Any], _: int) -> None:
        # The first is saved, so that after a restart the run is known to need only a quorum.
        self._store.update(self._job.id, last_round=line, save=line["round"] == 1)
        wanted = min(first_hyperparameters(self._settings).participants, self._settings.ues)
        self._num_needed = math.ceil(self._settings.quorum * wanted)

    def _supervise(self) -> None:
        if not self._store[self._job.id].is_open:
            raise JobOver
        if (attendees := self._lobby.attendees) is not self._checked:
            self._checked, turnout = attendees, Turnout.of(attendees, self._call)
            if turnout.failure and (shortage := turnout.shortage(self._num_needed)):
                raise FedbeamError(shortage)
