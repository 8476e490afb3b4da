"""Has the UEs score the models in use on their new rows, and acts when one has decayed."""

import logging
import math
from collections.abc import Callable
from typing import Any, Protocol

from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.decay import Check, Score, has_decayed
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.store import Job, JobStore
from fedbeam.errors import TransientError
from fedbeam.jobs.releases import ModelId

logger = logging.getLogger(__name__)

MAX_CHECKS = 20
"""How many of a job's latest checks it keeps."""


class Scorer(Protocol):
    """Carries out the checks that the monitor decides on."""

    def check(self, job: Job, run: int) -> tuple[Score, Score] | None:
        """Return a model's score on new rows and the expected one, if any team reports."""


class Monitor:
    """Checks each model when that is due and some team has new rows. `clock` gives Unix time."""

    def __init__(
        self,
        store: JobStore,
        deployment: Deployment,
        clients: WaitingClients,
        scorer: Scorer,
        clock: Callable[[], float],
    ) -> None:
        self._store, self._deployment, self._clients = store, deployment, clients
        self._scorer, self._clock = scorer, clock
        self._tried_at: dict[ModelId, float] = {}

    def step(self) -> None:
        checked = [each for each in self._deployment.releases if each.check_every_s]
        self._tried_at = {r.model: self._tried_at.get(r.model, -math.inf) for r in checked}
        for release in checked:
            model, job = release.model, self._store[release.model.job]
            last_at = max([self._tried_at[model], *(each.at for each in job.checks_of(model.run))])
            is_due = self._clock() >= last_at + release.check_every_s
            if is_due and self._clients.new_rows.get(model):
                self._check(job, model)

    def _check(self, job: Job, model: ModelId) -> None:
        try:
            if scores := self._scorer.check(job, model.run):
                with self._store.lock:
                    self._record(self._store[job.id], model, *scores)
        except Exception as error:  # Whatever a submitted model has caused, the server goes on.
            logger.warning("The model of %s could not be checked: %s", model, error)
        self._tried_at[model] = self._clock()

    def _record(self, job: Job, model: ModelId, score: Score, expected: Score) -> None:
        earlier, now = job.checks_of(model.run), self._clock()
        check = Check(run=model.run, at=now, score=score, expected=expected)
        is_decayed = has_decayed([*earlier, check], job.max_drop)
        check = check.model_copy(update={"is_decayed": is_decayed})
        logger.log(
            logging.WARNING if is_decayed else logging.INFO,
            "The model of %s %s %.3f on %d new rows, against %.3f on its test rows.",
            *(model, "has decayed: it scores" if is_decayed else "scores", *score, expected.mean),
        )
        changes: dict[str, Any] = {"checks": (*job.checks, check)[-MAX_CHECKS:]}
        if is_decayed and not any(each.is_decayed for each in earlier):
            changes["num_decays"] = job.num_decays + 1
        # If a newer model is held back by a pin or as a canary, another run would not help.
        if is_decayed and job.on_decay and model.run == job.accepted_run:
            changes["due_at"] = min(job.due_at, now)
        try:
            self._store.amend(job.id, **changes)
        except TransientError:  # These rows cannot be scored again, so keep it in memory.
            self._store.amend(job.id, save=False, **changes)
