"""The metrics of a job server's queue and its models."""

import time
from collections import Counter
from typing import get_args

from bs_server.jobs.deployment import Deployment
from bs_server.jobs.scheduler import Scheduler
from bs_server.jobs.store import Job, JobStore
from fedbeam.metrics.exporter import Exporter

_STATES = get_args(Job.model_fields["state"].annotation)


def export_jobs(
    store: JobStore, deployment: Deployment, scheduler: Scheduler, exporter: Exporter
) -> None:
    def by_state() -> dict[str, int]:
        counts = Counter(job.state for job in store.all())
        return {state: counts[state] for state in _STATES}

    def overdue_s() -> dict[str, float]:
        now, longest = time.time(), {"queued": 0.0, "running": 0.0}
        for job in (job for job in store.all() if job.state in longest):
            longest[job.state] = max(longest[job.state], now - job.due_at)
        return longest

    def models() -> dict[str, int]:
        jobs, releases = store.all(), deployment.releases.listed
        return {
            "in_use": len(releases),
            "canary": sum(bool(each.only_ues) for each in releases),
            "pinned": sum(job.pinned is not None for job in jobs),
            "decayed": sum(len(deployment.decayed_runs(job)) for job in jobs),
        }

    exporter.add_gauge("models", "The models in use, and some kinds of those.", "state", models)
    exporter.add_gauge("jobs", "The jobs that the server keeps.", "state", by_state)
    meaning = "The longest time since the present run of an open job became due."
    exporter.add_gauge("job_overdue_seconds", meaning, "state", overdue_s)
    exporter.add_counter("job_failures", "Jobs that have failed.", lambda: scheduler.num_failures)
