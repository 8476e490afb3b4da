"""Decides which of the jobs' models the UEs hold: the newest, a canary, a pinned or an earlier one.

All of it is kept in each `job.json`. The releases that clients are sent follow from those.
"""

import functools
import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bs_server.jobs.decay import pooled
from bs_server.jobs.outcome import RunOutcome
from bs_server.jobs.store import Job, JobStore, Rollout, Setback
from fedbeam.data.dataset import DataShape
from fedbeam.errors import InputError
from fedbeam.federation.teams import Members
from fedbeam.files import MODEL_FILE
from fedbeam.jobs.releases import ModelId, Release, Releases
from fedbeam.run.folder import read_summary

logger = logging.getLogger(__name__)

MAX_ROLLBACKS = 100
"""How many earlier models a job remembers having deployed."""


def canary_ues(teams: Sequence[Members], share: float) -> tuple[str, ...]:
    """Return the UEs of a share of the teams: at least one team, and all only if there is one."""
    ordered = sorted(teams, key=lambda team: hashlib.sha256("&".join(team).encode()).digest())
    count = max(1, min(round(share * len(teams)), len(teams) - 1))
    return tuple(sorted(name for team in ordered[:count] for name in team))


class Deployment:
    """The models in use, and the operators' changes to them. Any thread may call it.

    A job's *rivals* are its owner's other jobs for the same shape of data. They share one file on
    each UE, which holds the pinned model, or else the newest.
    """

    def __init__(self, store: JobStore, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._listed_at = functools.lru_cache(1)(self._list)

    @property
    def releases(self) -> Releases:
        return self._listed_at(self._store.version)

    def model(self, model: ModelId) -> bytes | None:
        try:
            return (
                self._store.run_path(self._store[model.job], model.run) / MODEL_FILE
            ).read_bytes()
        except (OSError, InputError) as error:
            logger.debug("The model of %s cannot be read: %s", model, error)
            return None

    def runs_in_use(self, job: Job) -> list[int]:
        return [each.model.run for each in self.releases if each.model.job == job.id]

    def current_runs(self, job: Job) -> list[int]:
        """Return those of its runs in use whose place no rival's model has taken on all UEs."""
        return sorted(each.run for each in self._current(job) if each.job == job.id)

    def _current(self, job: Job) -> list[ModelId]:
        """Return the owner's models for a job's data: any canaries, and then the other UEs' one."""
        shape, current = self._store.shape(job), []
        for each in self.releases:
            if (each.submitter, each.shape) == (job.owner, shape):
                current.append(each.model)
                if not each.only_ues:
                    break
        return current

    def decayed_runs(self, job: Job) -> list[int]:
        """Return the runs whose models are being checked, and have failed their latest check."""
        checked = (r.model.run for r in self.releases if r.model.job == job.id and r.check_every_s)
        return [run for run in checked if any(c.is_decayed for c in job.checks_of(run)[-1:])]

    def needed(self) -> set[ModelId]:
        """Return the models in use, and those that a rollback or an unpinning would bring back."""
        in_use = {each.model for each in self.releases}
        # A job whose bundle cannot be read has no release, but its pin still holds.
        in_use |= {ModelId(job.id, job.pinned_run) for job in self._store.all() if job.pinned}
        needed = set(in_use)
        for job in map(self._store.__getitem__, {model.job for model in in_use}):
            rollouts = filter(None, [job.canary, *job.deployed[-2:]])
            needed |= {ModelId(job.id, each.run) for each in rollouts}
            if (job.pinned or len(job.deployed) < 2) and (rival := self._newest_rival(job)):
                needed.add(ModelId(rival.id, rival.deployed_run))
        return needed

    def accepting(self, job: Job, ticket: str, teams: Sequence[Members]) -> dict[str, Any]:
        """Return the changes by which a job's next run becomes its newest model.

        A first model is for all UEs even under --canary, or the others would have none.
        """
        rollout = Rollout(run=job.runs + 1, at=self._clock(), ticket=ticket)
        if job.canary_share and teams and (job.deployed or self._newest_rival(job)):
            rollout = rollout.model_copy(update={"only_ues": canary_ues(teams, job.canary_share)})
            return {"accepted_run": rollout.run, "canary": rollout}
        return {"accepted_run": rollout.run} | _deploying(job, rollout)

    def step_down(self, job: Job, outcome: RunOutcome) -> Setback | None:
        """Return a setback if a job's next model is about to replace a rival's much better one.

        That is not prevented. The owner may want a smaller model, and the two test scores may
        come from different rows.
        """
        for model in self._current(job)[-1:]:
            if (rival := self._store[model.job]).id == job.id or rival.pinned or job.pinned:
                return None
            with suppress(OSError, ValueError):  # The rival's damaged files must not stop this job.
                theirs = RunOutcome.read(self._store.run_path(rival, model.run))
                if outcome.tested and theirs.tested and outcome.metric == theirs.metric:
                    new, old = (pooled([*each.tested.values()]).mean for each in (outcome, theirs))
                    if old - new > job.max_drop:
                        run = job.runs + 1
                        return Setback(run=run, new=new, standing=old, replaced_job=rival.id)
        return None

    def setback(self, job: Job) -> Setback | None:
        """A worse model is no setback once it is withdrawn or replaced, or its owner pins it."""
        if (setback := job.setback) and setback.replaced_job:
            return setback if setback.run in self.current_runs(job) and not job.pinned else None
        return setback

    # Each of these returns the changes that an operator's command makes to a job.

    def pin(self, job: Job, run: int) -> dict[str, Any]:
        if not (run := run or job.pinned_run or job.deployed_run):
            raise InputError(f"Job {job.id} has no deployed model to pin. Name a run with --run.")
        summary = read_summary(self._store.finished_run(job, run))
        if not (summary and summary["accepted"]):
            raise InputError(
                f"Run {run} of job {job.id} was worse than the model before it, so no UE gets it."
            )
        return {"pinned": Rollout(run=run, at=self._clock())}

    def unpin(self, job: Job) -> dict[str, Any]:
        if not job.pinned:
            raise InputError(f"Job {job.id} has no pinned model.")
        return {"pinned": None}

    def promote(self, job: Job) -> dict[str, Any]:
        _refuse_if_pinned(job)
        if not job.canary:
            raise InputError(f"Job {job.id} has no canary to promote.")
        return _deploying(job, job.canary.model_copy(update={"only_ues": (), "at": self._clock()}))

    def roll_back(self, job: Job) -> dict[str, Any]:
        """Withdraw the canary, or else the deployed model. Training goes on from what is left."""
        _refuse_if_pinned(job)
        if not (job.canary or job.deployed):
            raise InputError(f"Job {job.id} has no model to roll back.")
        earlier = job.deployed if job.canary else job.deployed[:-1]
        earlier = tuple(each for each in earlier if self._store.has_run(job, each.run))
        if not (earlier or self._newest_rival(job)):
            raise InputError(
                f"The server has no earlier model of {job.owner}'s for this data, so job {job.id} "
                "cannot be rolled back."
            )
        accepted_run = earlier[-1].run if earlier else 0
        return {"canary": None, "deployed": earlier, "accepted_run": accepted_run}

    def _newest_rival(self, job: Job) -> Job | None:
        shape = self._store.shape(job)
        rivals = [
            each
            for each in self._store.all()
            if each.deployed and each.owner == job.owner and each.id != job.id
            if self._store.shape(each) == shape
        ]
        return max(rivals, key=lambda each: each.deployed[-1].at, default=None)

    def _list(self, _version: int) -> Releases:
        """List the models of open jobs, pinned ones, and those that no rival's has replaced."""
        rollouts = [
            (job, rollout)
            for job in self._store.all()
            for rollout in ([job.pinned] if job.pinned else [job.canary, *job.deployed[-1:]])
            if rollout
        ]
        rollouts.sort(key=lambda pair: (pair[0].pinned_run > 0, pair[1].at), reverse=True)
        listed, taken = [], defaultdict[str, set[DataShape]](set)
        for job, rollout in rollouts:
            if (shape := self._store.shape(job)) is None:
                continue
            if job.is_open or job.pinned or shape not in taken[job.owner]:
                every_s = job.check_every_s if job.state != "cancelled" else 0.0
                model, ues = ModelId(job.id, rollout.run), frozenset(rollout.only_ues)
                listed.append(Release(model, job.owner, shape, rollout.ticket, ues, every_s))
            if not rollout.only_ues:
                taken[job.owner].add(shape)
        releases = Releases("", tuple(listed))
        return replace(releases, digest=hashlib.sha256(releases.encode()).hexdigest()[:16])


def _deploying(job: Job, rollout: Rollout) -> dict[str, Any]:
    return {"canary": None, "deployed": (*job.deployed[-MAX_ROLLBACKS:], rollout)}


def _refuse_if_pinned(job: Job) -> None:
    if job.pinned:
        raise InputError(
            f"Job {job.id} is pinned to run {job.pinned_run}. Pin another run, or unpin it first."
        )
