"""An operator's calls to a job server."""

import itertools
import logging
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from fedbeam.errors import FedbeamError, InputError, require_empty
from fedbeam.files import SUMMARY_FILE, replacing
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.network import Address, OperatorSettings
from fedbeam.wire.grpc_client import Dialler, require_loopback
from fedbeam.wire.renewal import keep_renewed
from fedbeam.wire.v1 import jobs_pb2 as pb
from fedbeam.wire.v1.jobs_pb2_grpc import JobServiceStub

logger = logging.getLogger(__name__)

TIMEOUT_S = 30.0
_SUBMIT_TIMEOUT_S = 900.0  # A bundle's upload may be slow.
_REDIAL_S = 0.5
# No part starts with a dot or a slash, so none leads out of the folder.
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class NoLinkError(FedbeamError):
    """The server cannot be reached, which may pass."""


class Operator:
    """A client of JobService, which raises this library's errors in place of gRPC's."""

    lacking = "takes no jobs: it is no root with --jobs"
    """What is said of a server that does not have the service."""

    def __init__(self, settings: OperatorSettings) -> None:
        self.address = Address.parse(settings.server)
        if settings.certs is None:
            require_loopback(self.address, "operator", "NAME")
        keep_renewed(settings.certs)
        certs = CertsFolder(settings.certs, ["operator"]) if settings.certs else None
        self._dialler = Dialler(self.address, certs, proxy=settings.proxy)

    def holdings(self) -> list[pb.Holding]:
        """Return how many of the connected UEs hold each shape of data."""
        with self._service() as service:
            return list(service.DescribeData(pb.DescribeDataRequest(), TIMEOUT_S).holdings)

    def submit(self, bundle: bytes, settings_json: str) -> pb.Job:
        request = pb.SubmitJobRequest(bundle=bundle, settings_json=settings_json)
        with self._service() as service:
            job: pb.Job = service.SubmitJob(request, _SUBMIT_TIMEOUT_S).job
        return job

    def jobs(self) -> list[pb.Job]:
        with self._service() as service:
            return list(service.ListJobs(pb.ListJobsRequest(), TIMEOUT_S).jobs)

    def cancel(self, job_id: str) -> pb.Job:
        with self._service() as service:
            job: pb.Job = service.CancelJob(pb.CancelJobRequest(id=job_id), TIMEOUT_S).job
        return job

    def change(self, job_id: str, action: str, run: int | None = None) -> pb.Job:
        """Do one of the actions that `jobs.proto` lists, such as "rollback"."""
        request = pb.ChangeJobRequest(id=job_id, action=action, run=run)
        with self._service() as service:
            job: pb.Job = service.ChangeJob(request, TIMEOUT_S).job
        return job

    def fetch(self, job_id: str, run: int | None, out: Path) -> None:
        with self._service() as service:
            receive_files(service.FetchJob(pb.FetchJobRequest(id=job_id, run=run)), out)

    def watch(self, job_id: str) -> Iterator[pb.Job]:
        """Yield the job until it is over. Once it has been seen, a lost server is waited for."""
        job, is_lost = None, False
        while job is None or job.state in ("queued", "running"):
            try:
                with self._service() as service:
                    for response in service.WatchJob(pb.WatchJobRequest(id=job_id)):
                        job, is_lost = response.job, False
                        yield job
            except NoLinkError as error:
                if job is None:
                    raise
                if not is_lost:
                    logger.info("%s Trying again.", error)
                is_lost = True
                time.sleep(_REDIAL_S)

    @contextmanager
    def _service(self) -> Iterator[JobServiceStub]:
        with self.channel() as channel:
            yield JobServiceStub(channel)

    @contextmanager
    def channel(self) -> Iterator[grpc.Channel]:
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
                return InputError(f"{self.address} {self.lacking}.")
        return NoLinkError(f"No answer from {self.address}: {self._dialler.explain(error)}.")


def receive_files(pieces: Iterable[pb.FetchJobResponse], out: Path) -> None:
    """Write a run's files into the empty folder `out`, and leave it empty if that fails."""
    require_empty(out)
    try:
        for name, parts in itertools.groupby(pieces, key=lambda piece: piece.path):
            if not _PATH.fullmatch(name):
                raise FedbeamError(f"The server sent a file with the invalid name {name!r:.80}.")
            with replacing(out / name) as file:
                file.writelines(part.content for part in parts)
        if not (out / SUMMARY_FILE).exists():
            raise FedbeamError("The server sent a run with no summary.json.")
    except BaseException:
        for path in out.glob("*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise
