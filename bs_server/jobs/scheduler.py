"""Decides which job runs next, and what becomes of one that fails.

One job runs at a time: of those that have their UEs, the one that has waited longest. A failure
that may pass, such as an outage or a full disk, puts the job back in the queue for a pause that
doubles each time. Any other failure ends it.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.outcome import RunOutcome
from bs_server.jobs.store import Job, JobStore, Setback
from fedbeam.data.fit import describe, fits
from fedbeam.errors import FedbeamError, InputError, QuorumLostError, TransientError, is_transient
from fedbeam.federation.round import first_hyperparameters
from fedbeam.jobs.calls import Call, Fleet, JobOver
from fedbeam.plurals import counted
from fedbeam.settings.commands import RunSettings
from fedbeam.wire.limits import LONGEST_WAIT_S

logger = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 900.0
REDIAL_S = 2 * LONGEST_WAIT_S
"""After a restart or an outage, all UEs that are up have dialled again within this time."""
_SAVE_EVERY_S = 1.0
_NEVER_S, _NO_SUCH_RUN = 1e10, -1
_NO_RUN: dict[str, Any] = {"num_ues": 0, "last_round": {}, "started_from": None}


class Runner(Protocol):
    """Carries out the runs that the scheduler decides on."""

    def plan(self, job: Job) -> tuple[Call, RunSettings]:
        """Return a new call to the job's next run, and that run's settings."""

    def run(
        self,
        job: Job,
        call: Call,
        settings: RunSettings,
        on_round: Callable[[dict[str, Any]], None],
    ) -> RunOutcome | Setback:
        """Begin or resume the job's next run. Return a setback if its model is rejected."""


@dataclass(frozen=True)
class Eligibility:
    """How many UEs can serve a call. Each count is a part of the one before it."""

    call: Call
    num_connected: int
    num_fitting: int
    num_consenting: int
    num_able: int
    failure: str
    """Why one of the consenting UEs is not able."""

    @classmethod
    def of(cls, fleet: Fleet, call: Call) -> "Eligibility":
        consenting = {ue: num_ues for ue, num_ues in fleet.items() if ue.is_eligible(call)}
        failed = [ue for ue in consenting if ue.failed_ticket == call.ticket]
        return cls(
            call,
            num_connected=fleet.total(),
            num_fitting=sum(num_ues for ue, num_ues in fleet.items() if fits(ue.shape, call.shape)),
            num_consenting=sum(consenting.values()),
            num_able=sum(num_ues for ue, num_ues in consenting.items() if ue not in failed),
            failure=failed[0].failure if failed else "",
        )

    def shortage(self, num_needed: int) -> str:
        """Say why there are too few UEs, or nothing if there are enough."""
        if self.num_able >= num_needed:
            return ""
        if self.failure:
            num_failed, ues = (
                self.num_consenting - self.num_able,
                counted(self.num_consenting, "UE"),
            )
            return f"{num_failed} of {ues} cannot run it. {self.failure}"
        lack = (
            f"It needs {counted(num_needed, 'UE')} with {describe(self.call.shape)}; the data of "
            f"{self.num_fitting} of the {self.num_connected} connected fits."
        )
        if self.num_consenting < self.num_fitting:
            lack += f" --submitters lists {self.call.submitter} on {self.num_consenting} of those."
        return lack


@dataclass
class _DueRun:
    """What the scheduler remembers of a run from when it is due until it is finished."""

    plan: tuple[Call, RunSettings] | None = None
    short_since: float | None = None
    """Since when it has had too few UEs."""
    redialled_at: float = 0.0
    """When all UEs that were cut off will be back."""
    retry_at: float = 0.0
    pause_s: float = FIRST_PAUSE_S
    furthest_round: int = 0


class Scheduler:
    """Runs the jobs of a store on the waiting clients. `clock` gives Unix time.

    A job with masks does not start with fewer than `min_team` UEs.
    """

    def __init__(
        self,
        store: JobStore,
        deployment: Deployment,
        clients: WaitingClients,
        runner: Runner,
        clock: Callable[[], float],
        min_team: int = 1,
    ) -> None:
        self._store, self._clients, self._runner, self._clock = store, clients, runner, clock
        self._deployment, self._started_at, self._min_team = deployment, clock(), min_team
        self._due: dict[str, _DueRun] = {}
        self.num_failures = 0

    def step(self) -> None:
        """Run the next job that can run, if any, until that run is finished or has failed."""
        now = self._clock()
        jobs = [job for job in self._store.all() if job.is_open and job.due_at <= now]
        self._due = {job.id: self._due.get(job.id) or self._new_due_run(job) for job in jobs}
        for job in sorted(jobs, key=lambda job: job.due_at):
            if now < (due := self._due[job.id]).retry_at:
                continue
            try:
                if job.started_from not in (None, job.accepted_run):
                    job, due.plan = self._discard_run(job), None
                call, settings = due.plan = due.plan or self._runner.plan(job)
                if not (num_ues := self._recruit(job, due, call, settings)):
                    continue
                with suppress(JobOver):
                    self._run(job, due, call, RunSettings.of(settings, ues=num_ues))
                del self._due[job.id]
            except Exception as error:  # Whatever a submitted model has caused, the next job runs.
                self._handle_failure(job, due, error)
            return

    def _discard_run(self, job: Job) -> Job:
        """Give up the run that is under way, after a rollback or the retry of a failed job."""
        self._store.delete_run(job, job.runs + 1)
        num_restarts = job.num_restarts + 1
        return self._store.update(job.id, state="queued", num_restarts=num_restarts, **_NO_RUN)

    def _new_due_run(self, job: Job) -> _DueRun:
        is_from_before_restart = job.submitted_at < self._started_at
        return _DueRun(redialled_at=self._started_at + REDIAL_S * is_from_before_restart)

    def _recruit(self, job: Job, due: _DueRun, call: Call, settings: RunSettings) -> int:
        """Return how many UEs the run is for if it can start now, and otherwise 0."""
        now, eligibility = self._clock(), Eligibility.of(self._clients.fleet, call)
        if job.last_round:  # A run that is under way goes on with a quorum of its UEs.
            num_ues, num_needed = job.num_ues, math.ceil(settings.quorum * job.num_ues)
        else:
            num_ues = settings.given().get("ues", 0)
            num_needed = num_ues or max(
                settings.participants or 1,
                1 if settings.plain_updates else self._min_team * (settings.edges or 1),
            )
        shortage = eligibility.shortage(num_needed)
        if not shortage and (num_edges := self._clients.num_edges(call)) < settings.edges:
            shortage = f"It needs {counted(settings.edges, 'edge')} with UEs, and has {num_edges}."
        self._store.update(job.id, reason=shortage, save=False)
        if not shortage:
            due.short_since = None
            return num_ues or (eligibility.num_able if now >= due.redialled_at else 0)
        due.short_since = due.short_since or now
        if job.runs or job.num_ues:  # It has had its UEs before, so this is an outage.
            due.redialled_at = now + REDIAL_S
        elif job.repeat == 1 and now - due.short_since > (settings.patience_s or math.inf):
            raise FedbeamError(f"Gave up after {now - due.short_since:.0f} s. {shortage}")
        return 0

    def _run(self, job: Job, due: _DueRun, call: Call, settings: RunSettings) -> None:
        started_from = job.accepted_run
        self._store.update(job.id, state="running", num_ues=settings.ues, started_from=started_from)
        num_participants = min(first_hyperparameters(settings).participants, settings.ues)
        checked_fleet, saved_at = None, -math.inf

        def supervise() -> None:
            """End the run if the job was cancelled or rolled back, or too few UEs can run it."""
            nonlocal checked_fleet
            if not _is_still_wanted(latest := self._store[job.id]):
                raise JobOver
            if self._clients.fleet is checked_fleet:
                return
            eligibility = Eligibility.of(checked_fleet := self._clients.fleet, call)
            quorum = math.ceil(settings.quorum * num_participants)
            shortage = eligibility.shortage(quorum if latest.last_round else settings.ues)
            if shortage and eligibility.failure:
                # If these UEs have run the model before, it is not the model that is at fault.
                raise (TransientError if job.runs else FedbeamError)(shortage)

        def on_round(line: dict[str, Any]) -> None:
            nonlocal saved_at
            if save := self._clock() >= saved_at + _SAVE_EVERY_S:
                saved_at = self._clock()
            self._store.update(job.id, last_round=line, save=save)
            if line["round"] > due.furthest_round:
                due.furthest_round, due.pause_s = line["round"], FIRST_PAUSE_S

        logger.info("Running job %s of %s.", job.id, job.owner)
        with self._clients.calling(call, supervise):
            outcome = self._runner.run(job, call, settings, on_round)
        with self._store.lock:
            if _is_still_wanted(latest := self._store[job.id]):
                self._conclude(latest, outcome)

    def _conclude(self, job: Job, outcome: RunOutcome | Setback) -> None:
        runs = job.runs + 1
        logger.info("Job %s has finished run %d of %d.", job.id, runs, job.repeat)
        changes: dict[str, Any] = {"state": "done"}
        if runs < job.repeat:
            pause_s = job.every_s or _NEVER_S * job.on_decay
            changes = {"state": "queued", "due_at": self._clock() + pause_s} | _NO_RUN
        if isinstance(outcome, Setback):
            changes["setback"] = outcome
        else:
            changes |= self._deployment.accepting(job, outcome.ticket, outcome.teams)
            is_for_all = "deployed" in changes
            changes["setback"] = self._deployment.step_down(job, outcome) if is_for_all else None
        if setback := self._store.update(job.id, runs=runs, **changes).setback:
            level = logging.WARNING if setback.drop > job.max_drop else logging.INFO
            logger.log(level, "Job %s: %s", job.id, setback)

    def _handle_failure(self, job: Job, due: _DueRun, error: Exception) -> None:
        reason = str(error) if isinstance(error, FedbeamError | OSError) else repr(error)
        logger.warning("Job %s cannot go on: %s", job.id, reason)
        if isinstance(error, QuorumLostError):  # Its message names UEs, which no owner may learn.
            reason = "Too few UEs have answered."
        if not is_transient(error):
            try:
                self._store.update(job.id, state="failed", reason=reason)
                self.num_failures += 1
                del self._due[job.id]
                return
            except TransientError as disk:  # A restart would run it again, so it has not failed.
                reason += f" {disk}"
        reason += f" It is tried again after a pause of {due.pause_s:.0f} s."
        self._store.update(job.id, state="queued", reason=reason, save=False)
        due.plan, due.retry_at = None, self._clock() + due.pause_s
        due.pause_s = min(2 * due.pause_s, LONGEST_PAUSE_S)


def _is_still_wanted(job: Job) -> bool:
    """Return whether a job's present run has been neither cancelled nor overtaken by a rollback."""
    return job.state == "running" and job.started_from == job.accepted_run


def retrying(job: Job, now: float) -> dict[str, Any]:
    """Return the changes that queue a job again.

    A cancelled run goes on from its checkpoint. A failed one begins anew, since its checkpoint
    would lead to the same failure.
    """
    if job.state not in ("failed", "cancelled"):
        raise InputError(f"Job {job.id} is {job.state}. Only a failed or cancelled one is retried.")
    queued = {"state": "queued", "reason": "", "due_at": now}
    return queued | ({"started_from": _NO_SUCH_RUN} if job.state == "failed" else {})
