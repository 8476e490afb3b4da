"""An operator's calls to a job server."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from fedbeam.errors import FedbeamError, InputError
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.address import Address
from fedbeam.settings.jobs import OperatorSettings
from fedbeam.wire.grpc_client import Dialler, require_loopback
from fedbeam.wire.v1 import jobs_pb2 as pb

logger = logging.getLogger(__name__)

_SERVICE = pb.DESCRIPTOR.services_by_name["JobService"].full_name
_TIMEOUT_S = 30.0
# For a bundle's upload, and for the server to compile a built-in model to compare it with.
_SUBMIT_TIMEOUT_S = 900.0
_REDIAL_S = 0.5


class NoLinkError(FedbeamError):
    """The server cannot be reached, which may pass."""


class Operator:
    def __init__(self, settings: OperatorSettings) -> None:
        self.address = Address.parse(settings.server)
        if settings.certs is None:
            require_loopback(self.address, "operator", "NAME")
        certs = CertsFolder(settings.certs, ["operator"]) if settings.certs else None
        self._dialler = Dialler(self.address, certs, proxy=settings.proxy)

    def holdings(self) -> list[pb.Holding]:
        return list(self._ask("DescribeData", pb.DescribeDataRequest()).holdings)

    def submit(self, bundle: bytes, settings_json: str) -> pb.Job:
        request = pb.SubmitJobRequest(bundle=bundle, settings_json=settings_json)
        job: pb.Job = self._ask("SubmitJob", request, _SUBMIT_TIMEOUT_S).job
        return job

    def jobs(self) -> list[pb.Job]:
        return list(self._ask("ListJobs", pb.ListJobsRequest()).jobs)

    def cancel(self, job_id: str) -> pb.Job:
        job: pb.Job = self._ask("CancelJob", pb.CancelJobRequest(id=job_id)).job
        return job

    def fetch(self, job_id: str, run: int | None) -> Iterator[pb.FetchJobResponse]:
        return self._listen("FetchJob", pb.FetchJobRequest(id=job_id, run=run))

    def watch(self, job_id: str) -> Iterator[pb.Job]:
        """Yield the job until it is over. Once it has been seen, a lost server is waited for."""
        job, is_lost = None, False
        while job is None or job.state in ("queued", "running"):
            try:
                for response in self._listen("WatchJob", pb.WatchJobRequest(id=job_id)):
                    job, is_lost = response.job, False
                    yield job
            except NoLinkError as error:
                if job is None:
                    raise
                if not is_lost:
                    logger.info("%s Trying again.", error)
                is_lost = True
                time.sleep(_REDIAL_S)

    def _ask(self, method: str, request: Any, timeout_s: float = _TIMEOUT_S) -> Any:
        with self._channel() as channel:
            return channel.unary_unary(*_signature(method, request))(request, timeout=timeout_s)

    def _listen(self, method: str, request: Any) -> Iterator[Any]:
        with self._channel() as channel:
            yield from channel.unary_stream(*_signature(method, request))(request)

    @contextmanager
    def _channel(self) -> Iterator[grpc.Channel]:
        try:
            with self._dialler.open_channel() as channel:
                yield channel
        except grpc.RpcError as error:
            raise self._explained(error) from None

    def _explained(self, error: grpc.RpcError) -> FedbeamError:
        match error.code():
            case grpc.StatusCode.INVALID_ARGUMENT:
                return InputError(error.details())
            case grpc.StatusCode.FAILED_PRECONDITION:
                return FedbeamError(error.details())
            case grpc.StatusCode.UNIMPLEMENTED:
                return InputError(f"{self.address} takes no jobs: it is no root with --jobs.")
        return NoLinkError(f"No answer from {self.address}: {self._dialler.explain(error)}.")


def _signature(method: str, request: Any) -> tuple[str, Any, Any]:
    response_type = getattr(pb, f"{method}Response")
    return f"/{_SERVICE}/{method}", type(request).SerializeToString, response_type.FromString
