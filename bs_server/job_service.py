"""The gRPC service by which operators reach their jobs."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection

from bs_server.auth import Auth, Refusal
from fedbeam.data.dataset import DataShape
from fedbeam.errors import FedbeamError, InputError
from fedbeam.plurals import counted
from fedbeam.run.jobs.intake import admit
from fedbeam.run.jobs.store import Job, JobStore
from fedbeam.run.jobs.transfer import pieces_of
from fedbeam.wire.greeting import shape_message
from fedbeam.wire.jobs.lobby import Lobby
from fedbeam.wire.v1 import jobs_pb2 as pb

Context = grpc.aio.ServicerContext[Any, Any]
_SERVICE = pb.DESCRIPTOR.services_by_name["JobService"]
_WATCH_EVERY_S = 0.1


class _DeniedError(FedbeamError):
    pass


class JobService:
    """Each method is given the caller's name. The slow ones run off the loop that moves rounds."""

    def __init__(self, store: JobStore, lobby: Lobby, auth: Auth) -> None:
        self._store, self._lobby, self._auth = store, lobby, auth

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers = {
            "DescribeData": self._unary(self._describe, pb.DescribeDataRequest),
            "SubmitJob": self._unary(self._submit, pb.SubmitJobRequest),
            "ListJobs": self._unary(self._list, pb.ListJobsRequest),
            "CancelJob": self._unary(self._cancel, pb.CancelJobRequest),
            "WatchJob": self._streaming(self._watch, pb.WatchJobRequest),
            "FetchJob": self._streaming(self._fetch, pb.FetchJobRequest),
        }
        generic = grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)
        server.add_generic_rpc_handlers([generic])
        names = _SERVICE.full_name, "grpc.health.v1.Health", reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, server)

    def _describe(self, _: pb.DescribeDataRequest, caller: str) -> pb.DescribeDataResponse:
        holders, trusting = Counter[DataShape](), Counter[DataShape]()
        for attendee, num_ues in self._lobby.attendees.items():
            holders[attendee.shape] += num_ues
            trusting[attendee.shape] += num_ues * (caller in attendee.submitters)
        holdings = [
            pb.Holding(shape=shape_message(shape), num_ues=num_ues, num_trusting=trusting[shape])
            for shape, num_ues in holders.most_common()
        ]
        return pb.DescribeDataResponse(holdings=holdings)

    def _submit(self, request: pb.SubmitJobRequest, caller: str) -> pb.SubmitJobResponse:
        job = self._store.add(admit(caller, request.bundle, request.settings_json), request.bundle)
        return pb.SubmitJobResponse(job=_message(job, caller))

    def _list(self, _: pb.ListJobsRequest, caller: str) -> pb.ListJobsResponse:
        return pb.ListJobsResponse(jobs=[_message(job, caller) for job in self._store.all()])

    def _cancel(self, request: pb.CancelJobRequest, caller: str) -> pb.CancelJobResponse:
        job = self._store.update(self._own(request.id, caller).id, state="cancelled", reason="")
        if job.state != "cancelled":
            raise InputError(f"Job {job.id} is over already: {job.state}.")
        return pb.CancelJobResponse(job=_message(job, caller))

    async def _watch(self, request: pb.WatchJobRequest, caller: str) -> AsyncIterator[Any]:
        told = None
        while told is None or told.is_open:
            if (job := self._store[request.id]) != told:
                yield pb.WatchJobResponse(job=_message(told := job, caller))
            await asyncio.sleep(_WATCH_EVERY_S * job.is_open)

    async def _fetch(self, request: pb.FetchJobRequest, caller: str) -> AsyncIterator[Any]:
        job = self._own(request.id, caller)
        if not 1 <= (number := request.run or job.accepted_run) <= job.runs:
            lack = f"has finished {counted(job.runs, 'run')}, so it has no run {max(number, 1)}"
            raise InputError(f"Job {job.id} ({job.state}) {lack}. {job.reason}".strip())
        pieces = pieces_of(self._store.run_path(job, number))
        while piece := await asyncio.to_thread(next, pieces, None):
            yield piece

    def _own(self, job_id: str, caller: str) -> Job:
        if (job := self._store[job_id]).owner != caller:
            raise _DeniedError(f"job {job.id} belongs to {job.owner}, not to {caller}")
        return job

    def _unary(self, method: Callable[[Any, str], Any], request_type: Any) -> Any:
        async def handle(request: Any, context: Context) -> Any:
            async with _reporting(context):
                return await asyncio.to_thread(method, request, await self._caller(context))

        return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString, _encode)

    def _streaming(self, method: Callable[[Any, str], Any], request_type: Any) -> Any:
        async def handle(request: Any, context: Context) -> None:
            async with _reporting(context):
                async for response in method(request, await self._caller(context)):
                    await self._caller(context)  # A revocation also ends the calls that are open.
                    await context.write(response)

        return grpc.unary_stream_rpc_method_handler(handle, request_type.FromString, _encode)

    async def _caller(self, context: Context) -> str:
        verdict = self._auth.operator(context)
        if isinstance(verdict, Refusal):
            await context.abort(*verdict)
        return verdict.name


@asynccontextmanager
async def _reporting(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except _DeniedError as error:
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
    except InputError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
    except (FedbeamError, OSError) as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])


def _encode(response: Any) -> bytes:
    return bytes(response.SerializeToString())


def _message(job: Job, caller: str) -> pb.Job:
    shown = job.model_dump(include=set(pb.Job.DESCRIPTOR.fields_by_name) - {"reason"})
    message = pb.Job(**shown, round=job.last_round.get("round", 0))
    if caller == job.owner:
        message.reason = job.reason
        message.round_json = json.dumps(job.last_round) if job.last_round else ""
    return message
