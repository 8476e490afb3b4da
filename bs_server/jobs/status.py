"""What a job server adds to its status and its metrics."""

from bs_server.fleet.curve import read_curve
from bs_server.jobs.service import job_message
from bs_server.jobs.store import JobStore
from fedbeam.files import ROUNDS_FILE
from fedbeam.wire.v1 import fleet_pb2 as pb

_NUM_CLOSED_SHOWN = 10


def add_jobs(store: JobStore, status: pb.Status, caller: str) -> None:
    """Add the jobs as `fedbeam job list` shows them. Only a job's owner gets its curve."""
    jobs, server = store.all(), status.servers[0]
    closed = {job.id for job in [job for job in jobs if not job.is_open][-_NUM_CLOSED_SHOWN:]}
    status.jobs.extend(job_message(job, caller) for job in jobs if job.is_open or job.id in closed)
    server.activity = "waiting for a job"
    for job in (job for job in jobs if job.state == "running"):
        server.activity = f"running job {job.id}"
        if job.owner == caller:
            log = store.run_path(job, job.runs + 1) / ROUNDS_FILE
            status.curve.extend(read_curve(log, server.metric))
