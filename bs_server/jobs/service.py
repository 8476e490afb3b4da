"""The gRPC service by which operators reach their jobs."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection

from bs_server.auth import Auth, Refusal
from bs_server.jobs.admission import admit
from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.runs import owners_copy
from bs_server.jobs.store import Job, JobStore
from fedbeam.data.dataset import DataShape
from fedbeam.errors import FedbeamError, InputError
from fedbeam.plurals import counted
from fedbeam.wire.serialization import shape_message
from fedbeam.wire.v1 import jobs_pb2 as pb
from fedbeam.wire.v1 import jobs_pb2_grpc

Context = grpc.aio.ServicerContext[Any, Any]
_SERVICE = pb.DESCRIPTOR.services_by_name["JobService"]
_WATCH_EVERY_S = 0.1


class _NotOwnerError(FedbeamError):
    """The caller has asked for another operator's job."""


class JobService(jobs_pb2_grpc.JobServiceServicer):
    """Answers operators. What touches the disk runs off the event loop, which also moves rounds."""

    def __init__(self, store: JobStore, clients: WaitingClients, auth: Auth) -> None:
        self._store, self._clients, self._auth = store, clients, auth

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
            job = await asyncio.to_thread(admit, caller, request.bundle, request.settings_json)
            job = await asyncio.to_thread(self._store.add, job, request.bundle)
            return pb.SubmitJobResponse(job=job_message(job, caller))

    async def ListJobs(self, _: object, context: Context) -> pb.ListJobsResponse:
        async with self._caller(context) as caller:
            jobs = await asyncio.to_thread(self._store.all)
            return pb.ListJobsResponse(jobs=[job_message(job, caller) for job in jobs])

    async def WatchJob(self, request: pb.WatchJobRequest, context: Context) -> None:
        sent = None
        while sent is None or sent.is_open:
            async with self._caller(context) as caller:
                if (job := self._store[request.id]) != sent:
                    await context.write(pb.WatchJobResponse(job=job_message(sent := job, caller)))
            await asyncio.sleep(_WATCH_EVERY_S * job.is_open)

    async def CancelJob(
        self, request: pb.CancelJobRequest, context: Context
    ) -> pb.CancelJobResponse:
        async with self._caller(context) as caller:
            job = self._own_job(request.id, caller)
            job = await asyncio.to_thread(self._store.update, job.id, state="cancelled", reason="")
            if job.state != "cancelled":
                raise InputError(f"Job {job.id} is over already: {job.state}.")
            return pb.CancelJobResponse(job=job_message(job, caller))

    async def FetchJob(self, request: pb.FetchJobRequest, context: Context) -> None:
        async with self._caller(context) as caller:
            job = self._own_job(request.id, caller)
            if not 1 <= (number := request.run or job.accepted_run) <= job.runs:
                lack = f"has finished {counted(job.runs, 'run')}, so it has no run {max(number, 1)}"
                raise InputError(f"Job {job.id} ({job.state}) {lack}. {job.reason}".strip())
            pieces = owners_copy(self._store.run_path(job, number))
            while piece := await asyncio.to_thread(next, pieces, None):
                await self._authenticate(context)  # A revocation also ends an open call.
                await context.write(pb.FetchJobResponse(path=piece[0], content=piece[1]))

    def _own_job(self, job_id: str, caller: str) -> Job:
        if (job := self._store[job_id]).owner != caller:
            raise _NotOwnerError(f"job {job.id} belongs to {job.owner}, not to {caller}")
        return job

    @asynccontextmanager
    async def _caller(self, context: Context) -> AsyncIterator[str]:
        """Yield the calling operator's name, and turn a failure into the call's status."""
        try:
            yield await self._authenticate(context)
        except _NotOwnerError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
        except (FedbeamError, OSError) as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])

    async def _authenticate(self, context: Context) -> str:
        verdict = self._auth.operator(context)
        if isinstance(verdict, Refusal):
            await context.abort(*verdict)
        return verdict.name


def job_message(job: Job, caller: str) -> pb.Job:
    """Describe a job. Only its owner is told its scores, and why it waits or has failed."""
    shown = job.model_dump(include=set(pb.Job.DESCRIPTOR.fields_by_name) - {"reason"})
    message = pb.Job(**shown, round=job.last_round.get("round", 0))
    if caller == job.owner:
        message.reason = job.reason
        message.round_json = json.dumps(job.last_round) if job.last_round else ""
    return message
