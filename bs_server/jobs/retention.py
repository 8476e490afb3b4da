"""Deletes old runs under a server's --keep-runs."""

import logging
from collections import defaultdict

from bs_server.jobs.deployment import Deployment
from bs_server.jobs.store import Job, JobStore

logger = logging.getLogger(__name__)


def delete_old_runs(store: JobStore, deployment: Deployment, num_kept: int) -> None:
    """Keep each operator's latest runs, and those whose models are needed. Delete the others.

    A job that is over goes with its last run. If it never had one, it counts as a run itself.
    """
    with store.lock:  # No operator can pin a run meanwhile.
        needed, jobs = deployment.needed(), store.all()
        runs = {job.id: store.stored_runs(job) for job in jobs}
        by_owner = defaultdict[str, list[tuple[float, str, int]]](list)
        for job in jobs:
            if job.is_open:
                runs[job.id].pop(job.runs + 1, None)  # It is under way.
            entries = runs[job.id] or ({} if job.is_open else {0: store.changed_at(job)})
            by_owner[job.owner] += [(at, job.id, number) for number, at in entries.items()]
        kept = defaultdict[str, set[int]](set)
        latest = (each[1:] for entries in by_owner.values() for each in sorted(entries)[-num_kept:])
        for job_id, number in (*latest, *needed):
            kept[job_id].add(number)
        for job in jobs:
            try:
                _keep_only(store, job, kept[job.id], set(runs[job.id]))
            except OSError as error:
                logger.warning("An old run of job %s cannot be deleted: %s", job.id, error)


def _keep_only(store: JobStore, job: Job, kept: set[int], stored: set[int]) -> None:
    """While a job exists it can be retried or come back into use, so the runs for that stay too."""
    if not (kept or job.is_open):
        store.delete(job)
        logger.info("Deleted job %s, under --keep-runs.", job.id)
        return
    for number in sorted(stored - kept - {job.accepted_run, job.deployed_run}):
        store.delete_run(job, number)
        logger.info("Deleted run %d of job %s, under --keep-runs.", number, job.id)
