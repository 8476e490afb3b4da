"""The gRPC service by which operators reach their jobs."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_reflection.v1alpha import reflection

from bs_server.auth import Auth, Context, NotAllowedError, errors_as_status, require
from bs_server.jobs.admission import admit
from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.runs import owners_copy
from bs_server.jobs.scheduler import retrying
from bs_server.jobs.store import Job, JobStore
from fedbeam.data.dataset import DataShape
from fedbeam.errors import InputError
from fedbeam.jobs.releases import ModelId
from fedbeam.wire.serialization import shape_message
from fedbeam.wire.v1 import jobs_pb2 as pb
from fedbeam.wire.v1 import jobs_pb2_grpc

logger = logging.getLogger(__name__)

_SERVICE = pb.DESCRIPTOR.services_by_name["JobService"]
_WATCH_EVERY_S = 0.1
_DEPLOYING_S, _LOOK_EVERY_S = 5.0, 0.02


class JobService(jobs_pb2_grpc.JobServiceServicer):
    """Answers operators. What touches the disk runs off the event loop, which also moves rounds.

    Args:
        epsilon: what the server demands of every job.
    """

    def __init__(
        self,
        store: JobStore,
        deployment: Deployment,
        clients: WaitingClients,
        auth: Auth,
        epsilon: float | None,
    ) -> None:
        self._store, self._deployment, self._clients = store, deployment, clients
        self._auth, self._epsilon = auth, epsilon
        self._awaited = "", 0.0
        """The digest of the latest releases, and until when the UEs are waited for."""

    def add_to(self, server: grpc.aio.Server) -> None:
        jobs_pb2_grpc.add_JobServiceServicer_to_server(self, server)
        names = _SERVICE.full_name, "grpc.health.v1.Health", reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, server)

    async def DescribeData(self, _: object, context: Context) -> pb.DescribeDataResponse:
        async with self._caller(context) as caller:
            holders, trusting = Counter[DataShape](), Counter[DataShape]()
            for ue, num_ues in self._clients.fleet.items():
                holders[ue.shape] += num_ues
                trusting[ue.shape] += num_ues * (caller in ue.submitters)
            holdings = [
                pb.Holding(shape=shape_message(shape), num_ues=count, num_trusting=trusting[shape])
                for shape, count in holders.most_common()
            ]
            return pb.DescribeDataResponse(holdings=holdings)

    async def SubmitJob(
        self, request: pb.SubmitJobRequest, context: Context
    ) -> pb.SubmitJobResponse:
        async with self._caller(context) as caller:
            given = request.bundle, request.settings_json
            job = await asyncio.to_thread(admit, caller, *given, self._epsilon)
            job = await asyncio.to_thread(self._store.add, job, request.bundle)
            return pb.SubmitJobResponse(job=(await self._messages([job], caller))[0])

    async def ListJobs(self, _: object, context: Context) -> pb.ListJobsResponse:
        async with self._caller(context) as caller:
            jobs = await asyncio.to_thread(self._store.all)
            return pb.ListJobsResponse(jobs=await self._messages(jobs, caller))

    async def WatchJob(self, request: pb.WatchJobRequest, context: Context) -> None:
        sent = None
        while sent is None or sent.is_open:
            async with self._caller(context) as caller:
                if (job := self._store[request.id]) != sent:
                    (message,) = await self._messages([sent := job], caller)
                    await context.write(pb.WatchJobResponse(job=message))
            await asyncio.sleep(_WATCH_EVERY_S * job.is_open)

    async def CancelJob(
        self, request: pb.CancelJobRequest, context: Context
    ) -> pb.CancelJobResponse:
        async with self._caller(context) as caller:
            job = self._own_job(request.id, caller)
            job = await asyncio.to_thread(self._store.update, job.id, state="cancelled", reason="")
            if job.state != "cancelled":
                raise InputError(f"Job {job.id} is over already: {job.state}.")
            return pb.CancelJobResponse(job=(await self._messages([job], caller))[0])

    async def ChangeJob(
        self, request: pb.ChangeJobRequest, context: Context
    ) -> pb.ChangeJobResponse:
        async with self._caller(context) as caller:
            job = await asyncio.to_thread(self._change, request, caller)
            return pb.ChangeJobResponse(job=(await self._messages([job], caller))[0])

    async def FetchJob(self, request: pb.FetchJobRequest, context: Context) -> None:
        async with self._caller(context) as caller:
            job = self._own_job(request.id, caller)
            number = request.run or job.accepted_run or job.runs  # Its only model may be withdrawn.
            pieces = owners_copy(self._store.finished_run(job, number))
            while piece := await asyncio.to_thread(next, pieces, None):
                await require(self._auth.operator(context), context)  # It may have been revoked.
                await context.write(pb.FetchJobResponse(path=piece[0], content=piece[1]))

    def describe(self, job: Job, caller: str) -> pb.Job:
        """Only a job's owner is told its scores, and why it waits or has failed."""
        own = {"reason", "models", "setback"}
        message = pb.Job(
            **job.model_dump(include=set(pb.Job.DESCRIPTOR.fields_by_name) - own),
            round=job.last_round.get("round", 0),
            deployed_run=job.deployed_run,
            canary_run=job.canary.run if job.canary else 0,
            pinned_run=job.pinned_run,
            current_runs=self._deployment.current_runs(job),
            is_decayed=bool(self._deployment.decayed_runs(job)),
        )
        if caller == job.owner:
            message.reason, message.setback = job.reason, str(self._deployment.setback(job) or "")
            if (
                job.state == "queued"
                and job.on_decay
                and not job.every_s
                and job.due_at > time.time()
            ):
                message.reason = "Its next run starts when its model has decayed."
            message.round_json = json.dumps(job.last_round) if job.last_round else ""
            message.models.extend(self._model(job, n) for n in self._deployment.runs_in_use(job))
        return message

    def _model(self, job: Job, run: int) -> pb.ModelInUse:
        releases, own = self._deployment.releases, ModelId(job.id, run)
        holders = (
            num_ues
            for ue, num_ues in self._clients.fleet.items()
            if any(each.model == own for each in releases.foremost(ue.models))
        )
        model = pb.ModelInUse(run=run, num_ues=sum(holders))
        for check in job.checks_of(run)[-1:]:
            model.checked_at, model.is_decayed = check.at, check.is_decayed
            model.score, model.num_rows = check.score.mean, round(check.score.num_rows)
            model.expected_score = check.expected.mean
        return model

    async def _messages(self, jobs: list[Job], caller: str) -> list[pb.Job]:
        """Describe jobs once the connected UEs have deployed their models, or have had time to.

        So a script can use an agent's `model.onnx` as soon as `job watch` or `job pin` returns.
        """
        digest = await asyncio.to_thread(lambda: self._deployment.releases.digest)
        if digest != self._awaited[0]:
            self._awaited = digest, time.monotonic() + _DEPLOYING_S
        while self._awaited[0] == digest and time.monotonic() < self._awaited[1]:
            if all(ue.releases_digest in ("", digest) for ue in self._clients.fleet):
                break
            await asyncio.sleep(_LOOK_EVERY_S)
            digest = await asyncio.to_thread(lambda: self._deployment.releases.digest)
        return await asyncio.to_thread(lambda: [self.describe(job, caller) for job in jobs])

    def _change(self, request: pb.ChangeJobRequest, caller: str) -> Job:
        with self._store.lock:
            job, deployment = self._own_job(request.id, caller), self._deployment
            match request.action:
                case "retry":
                    changes = retrying(job, time.time())
                    self._store.check_has_room(caller)
                case "pin":
                    changes = deployment.pin(job, request.run)
                case "unpin":
                    changes = deployment.unpin(job)
                case "promote":
                    changes = deployment.promote(job)
                case "rollback":
                    changes = deployment.roll_back(job)
                case other:
                    raise InputError(f"{other!r:.80} is not an action that this server knows.")
            job = self._store.amend(job.id, **changes)
        logger.info("%s has asked for job %s: %s.", caller, job.id, request.action)
        return job

    def _own_job(self, job_id: str, caller: str) -> Job:
        if (job := self._store[job_id]).owner != caller:
            raise NotAllowedError(f"job {job.id} belongs to {job.owner}, not to {caller}")
        return job

    @asynccontextmanager
    async def _caller(self, context: Context) -> AsyncIterator[str]:
        """Yield the calling operator's name, and turn a failure into the call's status."""
        async with errors_as_status(context):
            yield (await require(self._auth.operator(context), context)).name
