"""What a job server adds to its status and its metrics."""

from bs_server.fleet.curve import read_curve
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.service import JobService
from bs_server.jobs.store import Job, JobStore, Setback
from fedbeam.files import ROUNDS_FILE
from fedbeam.wire.v1 import fleet_pb2 as pb
from fedbeam.wire.v1 import jobs_pb2

_NUM_CLOSED_SHOWN = 10


def add_jobs(
    store: JobStore, deployment: Deployment, service: JobService, status: pb.Status, caller: str
) -> None:
    """Add the jobs as `fedbeam job list` shows them. Only a job's owner gets its curve."""
    jobs, server = store.all(), status.servers[0]
    closed = {job.id for job in [job for job in jobs if not job.is_open][-_NUM_CLOSED_SHOWN:]}
    for job in jobs:
        shown = service.describe(job, caller)
        if job.is_open or job.id in closed or shown.current_runs or job.pinned or shown.is_decayed:
            status.jobs.append(shown)
        if shown.is_decayed:
            status.troubles.append(_decay(job, shown, server.name))
        status.troubles.extend(setback_troubles(job, deployment.setback(job), caller, server.name))
    server.activity = "waiting for a job"
    for job in (job for job in jobs if job.state == "running"):
        server.activity = f"running job {job.id}"
        if job.owner == caller:
            log = store.run_path(job, job.runs + 1) / ROUNDS_FILE
            status.curve.extend(read_curve(log, server.metric))


def setback_troubles(
    job: Job, setback: Setback | None, caller: str, server: str
) -> list[pb.Trouble]:
    """Only a large drop is a trouble, and only a job's owner is told the scores."""
    if not (setback and setback.drop > job.max_drop and (job.is_open or setback.replaced_job)):
        return []
    text = f"Job {job.id} has trained a much worse model." + f" {setback}" * (caller == job.owner)
    advice = (
        "The UEs keep the model that they have. A UE may be sending harmful updates: a server with "
        "--validation sets it or its team aside."
    )
    if setback.replaced_job:
        advice = (
            f"The UEs now use it. `fedbeam job rollback {job.id}` brings the better one back, and "
            f"`fedbeam job pin {job.id}` keeps this one."
        )
    return [pb.Trouble(kind="worse", names=[job.id], server=server, text=text, advice=advice)]


def _decay(job: Job, shown: jobs_pb2.Job, server: str) -> pb.Trouble:
    text = f"The model of job {job.id} has decayed." + "".join(
        f" Run {each.run} scores {each.score:.3f} on new rows, and had {each.expected_score:.3f}."
        for each in shown.models
        if each.is_decayed
    )
    advice = f"The site may have changed. {job.owner} should train a new model."
    if job.pinned or job.canary:
        advice = f"{job.owner} should look at the job's pin or canary, with `fedbeam job list`."
    elif job.is_open and job.on_decay:
        advice = "The job trains again by itself. If this lasts, delete the UEs' old rows."
    return pb.Trouble(kind="decayed", names=[job.id], server=server, text=text, advice=advice)
